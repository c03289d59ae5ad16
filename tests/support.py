"""The data, modules, estimators and callbacks that the tests share."""

import re
import subprocess
import sys
import warnings
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.datasets import make_classification, make_regression
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Callback
from torch import nn
from torch.utils.data import Dataset, IterableDataset

from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingRegressor, EarlyStoppingSearchCV
from sklearn_estop._estimators.run import Run
from sklearn_estop._training.step import Step

TESTS = Path(__file__).parent
ROOT = TESTS.parent
# Looking for garbage among the libraries' objects takes much of a short script's time.
_COLLECT_SELDOM = "import atexit, gc; gc.set_threshold(200_000); atexit.register(gc.freeze)\n"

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
#: On top of those, for a fit that ends by patience.
PATIENT = {
    "lr": 0.05,
    "batch_size": 32,
    "validation_fraction": 0.3,
    "patience": 3,
    "tol": 1e-6,
    "grad_tol": "auto",
    "max_iter": 40,
}
#: The built-in module with its own optimizer and averaging, which also ends by patience.
BUILT_IN = {
    "module__hidden_layer_sizes": (32,),
    "lr": 0.02,
    "batch_size": 64,
    "validation_fraction": 0.2,
    "patience": 5,
    "min_delta": 0.002,
    "max_iter": 500,
    "random_state": 0,
}

#: For a test of something else, on rows from which a short fit may learn nothing.
may_not_learn = pytest.mark.filterwarnings("ignore:.*returned the starting weights")

#: A module overfits these within a few epochs.
NOISY_X, NOISY_LABELS = make_classification(90, 6, n_informative=4, flip_y=0.2, random_state=0)
NOISY_VALUES = make_regression(90, 6, noise=30, random_state=0)[1] / 100 + NOISY_X[:, 0]


def values(n_rows=64, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4)).astype(np.float32)
    return X, (X @ [1.0, -1.0, 0.5, 0.0] + rng.normal(size=n_rows)).astype(np.float32)


def classes(n_rows=64, seed=0):
    X, y = values(n_rows, seed)
    return X, np.digitize(y, [-0.7, 0.7])


def clean_values(n_rows=100, n_features=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    return X, X @ np.linspace(1, -1, n_features) + 0.1 * rng.normal(size=n_rows)


def clean_classes(n_rows=100, n_classes=2, seed=0):
    """The classes are of equal size."""
    X, y = clean_values(n_rows, seed=seed)
    return X, y.argsort().argsort() * n_classes // n_rows


def linear(n_features, n_outputs):
    return nn.Linear(n_features, n_outputs)


def dropping(n_features, n_outputs, dropout=0.2, norm=False):
    middle = nn.BatchNorm1d(16) if norm else nn.Identity()
    return nn.Sequential(
        nn.Linear(n_features, 16), middle, nn.ReLU(), nn.Dropout(dropout), nn.Linear(16, n_outputs)
    )


def dense(n_features=4, n_outputs=1, dropout=0.0):
    return nn.Sequential(
        nn.Linear(n_features, 8), nn.Tanh(), nn.Dropout(dropout), nn.Linear(8, n_outputs)
    )


def regressor(module=dense, **params):
    return EarlyStoppingRegressor(module, **PINNED | params)


def classifier(module=dense, **params):
    return EarlyStoppingClassifier(module, **PINNED | params)


def patient_regressor(module=dropping, **params):
    return regressor(module, **PATIENT | params)


def patient_classifier(module=dropping, **params):
    return classifier(module, **PATIENT | params)


def builtin_regressor(**params):
    return EarlyStoppingRegressor(**BUILT_IN | params)


def builtin_classifier(**params):
    return EarlyStoppingClassifier(**BUILT_IN | params)


def python(*arguments, cwd=TESTS):
    """Run a new interpreter, and return what it printed."""
    if arguments[0] == "-c":
        arguments = "-c", _COLLECT_SELDOM + arguments[1], *arguments[2:]
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def held_mask(fitted, n_rows):
    return np.isin(np.arange(n_rows), fitted.validation_indices_)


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


class Trajectory(Callback):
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


@dataclass
class Comparison:
    search: EarlyStoppingSearchCV
    runs: int
    warnings: Counter


def compare(estimator, grid, X=NOISY_X, y=NOISY_LABELS, fit_params=None, **options):
    """Fit our search and `GridSearchCV`, check that they agree, and return ours."""
    options = {"cv": 2, "refit": False, "scoring": "neg_log_loss"} | options
    ours, stock = (
        fit_watched(kind(estimator, grid, **options), X, y, fit_params or {})
        for kind in (EarlyStoppingSearchCV, GridSearchCV)
    )
    assert_same_results(ours.search, stock.search)
    assert ours.warnings == stock.warnings
    return ours


def assert_same_results(ours, stock):
    for key, expected in stock.cv_results_.items():
        found = ours.cv_results_[key]
        if key == "params":
            assert found == expected
        elif key.startswith("param_"):
            assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())
        elif not key.endswith("_time"):
            np.testing.assert_array_equal(found, expected, err_msg=key, strict=True)
    assert _fitted_names(ours) == _fitted_names(stock)
    for name in ("best_params_", "best_index_", "best_score_", "n_splits_", "multimetric_"):
        np.testing.assert_equal(getattr(ours, name, None), getattr(stock, name, None))


def _fitted_names(search):
    return {name for name in vars(search) if name.endswith("_")}


def fit_watched(search, X, y, fit_params):
    with (
        warnings.catch_warnings(record=True) as caught,
        mock.patch.object(Run, "train", autospec=True, side_effect=Run.train) as runs,
    ):
        warnings.simplefilter("always")
        np.random.seed(0)
        search.fit(X, y, **fit_params)
    # Tracebacks and reprs name the search.
    texts = (re.split("Traceback|when fitting", str(w.message))[0] for w in caught)
    kinds = (w.category for w in caught)
    return Comparison(search, runs.call_count, Counter(zip(kinds, texts, strict=True)))


def prefers_trained_weights(estimator, X, y, sample_weight=None):
    """A scorer by which the last epoch is the best, whatever the validation rows say."""
    return len(estimator.net_.history)


class Pairs(Dataset):
    """Notes which items are read. `spoil(row, x, y)` may change one."""

    def __init__(self, X, y=None, spoil=None):
        self.X, self.y, self.spoil, self.reads = X, y, spoil, []

    def __len__(self):
        return len(self.X)

    def __getitem__(self, row):
        self.reads.append(row)
        x, y = self.X[row], None if self.y is None else self.y[row]
        x, y = (x, y) if self.spoil is None else self.spoil(row, x, y)
        return x if self.y is None else (x, y)


class Flow(IterableDataset):
    def __init__(self, X, y):
        self.X, self.y, self.passes = X, y, 0

    def __iter__(self):
        self.passes += 1
        return zip(self.X, self.y, strict=True)


def pad(sequences, side="right"):
    rows = [torch.as_tensor(sequence) for sequence in sequences]
    return nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side=side)


def assert_same_fit(found, expected, **tolerance):
    """Bit for bit, unless a tolerance is given."""
    tolerance = {"rtol": 0, "atol": 0} | tolerance
    weights = found.module_.state_dict(), expected.module_.state_dict()
    torch.testing.assert_close(*weights, **tolerance)
    assert (found.best_iter_, found.stop_reason_) == (expected.best_iter_, expected.stop_reason_)
    for name in {"train_loss", "valid_score"} & {*expected.history_}:
        np.testing.assert_allclose(found.history_[name], expected.history_[name], **tolerance)


class Watched(nn.Module):
    """Tells `note` the mode and the input of each call. Copies share a list's `append`."""

    def __init__(self, inner, note):
        super().__init__()
        self.inner, self.note = inner, note

    def forward(self, x):
        self.note((self.training, x.detach().clone()))
        return self.inner(x)


class Killed(BaseException):
    """Nothing is saved on its way out, so it leaves on disk what a signal would."""


def _kill():
    raise Killed


@contextmanager
def counting_steps(acts_after=None, action=_kill):
    """Yield a list that grows with each step, and act once it has that many."""
    steps, take = [], Step.__call__

    def counted(step, batch):
        if len(steps) == acts_after:
            action()
        steps.append(len(batch.y))
        return take(step, batch)

    with mock.patch.object(Step, "__call__", counted):
        yield steps


def outcome(fitted):
    """All that a fit tells, apart from its times."""
    history = {name: column for name, column in fitted.history_.items() if name != "seconds"}
    told = fitted.stop_message_, fitted.n_iter_, fitted.n_steps_, fitted.best_step_, history
    return repr(told), fitted.net_.history[:, "train_loss"], state_of(fitted.module_)
