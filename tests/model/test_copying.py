"""Whatever fits can also be cloned, searched and copied, and what torch can rebuild is pickled."""

import copy
import pickle
from functools import partial

import joblib
import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from support import clean_values, regressor, seeded, state_of
from torch import nn
from torch.nn.utils import parametrizations

X, Y = clean_values()
pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*:FutureWarning")


def nested(layer):
    def inner(x):
        return layer(x)

    return lambda x: inner(x)


def in_a_list(layer):
    layers = [layer]
    return lambda x: layers[0](x)


def by_method(layer):
    forward = layer.forward
    return lambda x: forward(x)


class Closes(nn.Module):
    def __init__(self, close=None):
        super().__init__()
        self.layer = nn.Linear(4, 1)
        self.run = (lambda x: self.layer(x)) if close is None else close(self.layer)

    def forward(self, x):
        return (self.run[0] if isinstance(self.run, list) else self.run)(x)


def hooked():
    module = nn.Sequential(nn.Linear(4, 1), nn.Identity())
    module[1].register_forward_hook(lambda _, x, y: y + module[0].bias)
    return module


PARAMETRISED = {
    "weight_norm": lambda: parametrizations.weight_norm(nn.Linear(4, 1)),
    "spectral_norm": lambda: nn.Sequential(parametrizations.spectral_norm(nn.Linear(4, 1))),
    "orthogonal": lambda: nn.Sequential(
        parametrizations.orthogonal(nn.Linear(4, 3)), nn.Linear(3, 1)
    ),
    "older weight_norm": lambda: nn.utils.weight_norm(nn.Linear(4, 1)),
}
MODULES = PARAMETRISED | {
    "closure": Closes,
    "nested closure": partial(Closes, nested),
    "list in a closure": partial(Closes, in_a_list),
    "method in a closure": partial(Closes, by_method),
    "closure in a list": partial(Closes, lambda layer: [lambda x: layer(x)]),
    "default argument": partial(Closes, lambda layer: lambda x, own=layer: own(x)),
    "partial": partial(Closes, lambda layer: partial(lambda x: layer(x))),
    "hook": hooked,
    "lazy": lambda: nn.Sequential(nn.LazyBatchNorm1d(), nn.LazyLinear(1)),
}


@pytest.mark.parametrize("name", MODULES)
def test_a_copy_trains_as_the_original_would_and_leaves_it_alone(name):
    given = seeded(MODULES[name])
    model = regressor(given)
    expected = model.fit(X, Y).predict(X)
    assert model.loss_curve_[-1] < model.loss_curve_[0]
    for twin in (clone(model), clone(clone(model)), copy.deepcopy(model), regressor(lambda: given)):
        np.testing.assert_array_equal(twin.fit(X, Y).predict(X), expected)
    before = state_of(model.module_)
    twin = copy.deepcopy(model).partial_fit(X, Y)
    assert state_of(model.module_) == before != state_of(twin.module_)
    assert all(weight.grad is None for weight in given.parameters())


def test_an_attribute_may_hold_itself():
    given = nn.Linear(4, 1)
    given.notes = {"before": []}
    given.notes["before"].append(given.notes)
    notes = pickle.loads(pickle.dumps(clone(regressor(given)).fit(X, Y))).module_.notes
    assert notes["before"][0] is notes is not given.notes


def test_a_module_in_a_grid_trains():
    given = seeded(Closes)
    search = GridSearchCV(regressor(), {"module": [given]}, cv=2, error_score="raise").fit(X, Y)
    np.testing.assert_array_equal(search.predict(X), regressor(given).fit(X, Y).predict(X))


class Shrinks(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, output, y):
        return (output - y).square().mean() + 9 * self.module.weight.square().sum()


@pytest.mark.parametrize(
    "params",
    [
        lambda module: {"criterion": Shrinks(module)},
        lambda module: {"criterion": Shrinks, "criterion__module": module},
        lambda module: {"criterion": lambda *pair: Shrinks(module)(*pair)},
    ],
)
def test_a_criterion_that_refers_to_the_module_follows_its_copy(params):
    given = seeded(lambda: nn.Linear(4, 1))
    model = regressor(given, max_iter=15, warm_start=True, **params(given))
    for twin in (clone(model), model, model):
        assert twin.fit(X, Y).module_.weight.abs().max() < 0.2
    assert given.weight.grad is None


@pytest.mark.parametrize("name", PARAMETRISED)
def test_a_parametrised_module_is_stored_fitted_or_not(name, tmp_path):
    model = regressor(seeded(PARAMETRISED[name]), warm_start=True)
    unfitted = pickle.loads(pickle.dumps(model))
    joblib.dump(model.fit(X, Y), tmp_path / "stored")
    generator = torch.get_rng_state()
    loaded = pickle.loads(pickle.dumps(joblib.load(tmp_path / "stored")))
    assert torch.equal(generator, torch.get_rng_state())
    for twin in (loaded, unfitted.fit(X, Y)):
        np.testing.assert_array_equal(twin.predict(X), model.predict(X))
    assert loaded.fit(X, Y).loss_curve_ == model.fit(X, Y).loss_curve_
