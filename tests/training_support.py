"""Data, modules and estimators that the tests of the training layer share."""

import warnings

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from skorch.callbacks import Callback
from torch import nn

from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingRegressor

#: Independent of the tuned defaults, with every rule off but the budget.
PINNED = {
    "optimizer": torch.optim.Adam,
    "lr": 0.02,
    "batch_size": 16,
    "validation_fraction": 0.25,
    "patience": None,
    "tol": None,
    "grad_tol": None,
    "max_iter": 4,
    "weight_averaging": False,
    "random_state": 0,
}


def values(n_rows=64, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4)).astype(np.float32)
    return X, (X @ [1.0, -1.0, 0.5, 0.0] + rng.normal(size=n_rows)).astype(np.float32)


def classes(n_rows=64, seed=0):
    X, y = values(n_rows, seed)
    return X, np.digitize(y, [-0.7, 0.7])


def dense(n_features=4, n_outputs=1, dropout=0.0):
    return nn.Sequential(
        nn.Linear(n_features, 8), nn.Tanh(), nn.Dropout(dropout), nn.Linear(8, n_outputs)
    )


def regressor(module=dense, **params):
    return EarlyStoppingRegressor(module, **PINNED | params)


def classifier(module=dense, **params):
    return EarlyStoppingClassifier(module, **PINNED | params)


def fit_quietly(estimator, *data, **fit_params):
    """Fit, where running out of epochs is not what the test is about."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return estimator.fit(*data, **fit_params)


def seeded(build, seed=0):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return build()


def state_of(module):
    """Copy all that a module holds, by other means than the snapshot's."""
    tensors = [*module.named_parameters(), *module.named_buffers()]
    state = {name: tensor.detach().numpy().tobytes() for name, tensor in tensors}
    extra = {k: repr(v) for k, v in module.state_dict().items() if k.endswith("_extra_state")}
    return state | extra


def flat_weights(module):
    return torch.cat([weight.detach().flatten() for weight in module.parameters()]).numpy()


def callback(estimator, position=0):
    return estimator.net_.callbacks_[position][1]


class Path(Callback):
    """Records the optimizer's own weights after each epoch."""

    def __init__(self):
        self.states = []

    def on_epoch_end(self, net, **kwargs):
        self.states.append(state_of(net.module_))


class At(Callback):
    """Calls `action(net)` in one hook of one epoch."""

    def __init__(self, epoch, action, hook="on_epoch_end"):
        self.epoch, self.action, self.hook = epoch, action, hook

    def on_epoch_begin(self, net, **kwargs):
        self._act(net, "on_epoch_begin")

    def on_epoch_end(self, net, **kwargs):
        self._act(net, "on_epoch_end")

    def _act(self, net, hook):
        if hook == self.hook and len(net.history) == self.epoch:
            self.action(net)


def ask_to_stop(net):
    raise KeyboardInterrupt


def fail(net):
    raise ZeroDivisionError


def poison(net):
    with torch.no_grad():
        next(net.module_.parameters()).fill_(torch.nan)


class Stateful(nn.Module):
    """Has each kind of state that is asked for, and its predictions depend on all of them."""

    KINDS = ("batch_norm", "dropout", "tied", "buffer", "rebound_buffer", "extra")

    def __init__(self, kinds=KINDS):
        super().__init__()
        self.kinds = kinds
        self.first, self.second, self.last = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 1)
        if "tied" in kinds:
            self.second.weight = self.first.weight
        self.norm = nn.BatchNorm1d(4) if "batch_norm" in kinds else nn.Identity()
        self.dropout = nn.Dropout(0.2 * ("dropout" in kinds))
        self.register_buffer("drift", torch.zeros(()), persistent=False)
        self.register_buffer("level", torch.zeros(()))
        self.extra = {"steps": [0]}

    def forward(self, X):
        hidden = self.dropout(self.norm(self.first(X)).tanh())
        if self.training:
            self.drift += 0.01 * ("buffer" in self.kinds)
            self.extra["steps"][0] += "extra" in self.kinds
            if "rebound_buffer" in self.kinds:
                self.level = 0.9 * self.level + 0.1 * hidden.detach().mean()
        offset = self.drift + self.level + 0.01 * self.extra["steps"][0]
        return self.last(self.second(hidden).tanh()) + offset

    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, state):
        self.extra = state
