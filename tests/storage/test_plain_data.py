"""A pickle holds the parameters, the user's own objects and plain data."""

import copy
import io
import pickle
import pickletools
from unittest.mock import patch

import joblib
import numpy as np
import pytest
import skops.io
import torch
from sklearn.base import clone
from skorch.callbacks import Callback, LRScheduler
from stored_cases import CASES, FOLDER, NEW_IN_FORMAT_2, fit, observe
from support import At, builtin_regressor, dense, regressor, seeded, state_of, values
from torch import nn
from torch.nn.utils import prune

from sklearn_estop import EarlyStoppingRegressor, rules
from sklearn_estop._storage.plain import from_plain, to_plain
from sklearn_estop._training.skorch.net import Net

X, Y = values()
pytestmark = [
    pytest.mark.filterwarnings("ignore:Column 'id'"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
]


def paths_named(thing):
    # In this protocol each class or function stands in one opcode, with its module.
    opcodes = pickletools.genops(pickle.dumps(thing, protocol=3))
    return {path.replace(" ", ".") for opcode, path, _ in opcodes if opcode.name == "GLOBAL"}


@pytest.mark.parametrize("upgraded", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_it_names_no_private_path_of_ours_and_of_skorch_only_what_was_passed(name, upgraded):
    stored = FOLDER / f"format-{1 + (name in NEW_IN_FORMAT_2)}" / f"{name}.pkl"
    named = paths_named(pickle.loads(stored.read_bytes()) if upgraded else fit(name))
    ours = {path for path in named if path.startswith("sklearn_estop")}
    assert ours
    assert not [path for path in ours if "._" in path]
    assert {path for path in named if path.startswith("skorch")} <= paths_named(CASES[name][0])


def test_a_default_fit_names_only_its_own_class_and_numpy():
    named = {path for path in paths_named(fit("columns")) if not path.startswith("numpy")}
    assert named == {"sklearn_estop.EarlyStoppingClassifier"}


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in CASES
        if name not in ("regressor", "multilabel", "converged", *NEW_IN_FORMAT_2)
    ],
)
def test_a_fit_with_the_built_in_module_survives_skops(name):
    stored = skops.io.dumps(fitted := fit(name))
    untrusted = skops.io.get_untrusted_types(data=stored)
    np.testing.assert_equal(observe(name, skops.io.loads(stored, untrusted)), observe(name, fitted))
    if name in ("classifier", "columns", "sparse"):
        assert untrusted == [f"sklearn_estop.{type(fitted).__name__}"]


def test_loading_and_predicting_build_no_net_and_draw_no_random_number():
    fitted = builtin_regressor().fit(X, Y)
    stored, generator = pickle.dumps(fitted), torch.get_rng_state()
    with patch.object(Net, "__init__", side_effect=AssertionError):
        loaded = pickle.loads(stored)
        np.testing.assert_array_equal(loaded.predict(X), fitted.predict(X))
    assert loaded.net_ is loaded.net_
    assert loaded.net_.module_ is loaded.module_
    assert torch.equal(torch.get_rng_state(), generator)


def test_a_fit_opens_from_a_read_only_memory_map(tmp_path):
    fitted = builtin_regressor(warm_start=True).fit(X, Y)
    joblib.dump(fitted, tmp_path / "stored")
    loaded = joblib.load(tmp_path / "stored", mmap_mode="r")
    assert loaded.fit(X, Y).loss_curve_ == fitted.fit(X, Y).loss_curve_


def doubled(layer, inputs, output):
    return 2 * output


class Shifted(nn.ReLU):
    def forward(self, X):
        return super().forward(X) + 1


def tie(net):
    net.module_.layers[4].weight = net.module_.layers[2].weight


def prune_a_layer(net):
    prune.l1_unstructured(net.module_.layers[2], "weight", 0.5)


def hook_a_layer(net):
    net.module_.layers[2].register_forward_hook(doubled)


def swap_a_layer(net):
    net.module_.layers[1] = Shifted()


def freeze_a_layer(net):
    net.module_.layers[0].requires_grad_(False)


def add_a_buffer(net):
    net.module_.register_buffer("note", torch.ones(2))


def swap_the_criterion(net):
    net.criterion_ = nn.L1Loss()


@pytest.mark.parametrize(
    "change",
    [
        *(tie, prune_a_layer, hook_a_layer, swap_a_layer),
        *(freeze_a_layer, add_a_buffer, swap_the_criterion),
    ],
)
def test_what_a_callback_did_to_the_built_in_parts_is_stored(change):
    callbacks = [At(1, change, "on_epoch_begin")]
    fitted = regressor(None, module__hidden_layer_sizes=(4, 4, 4), callbacks=callbacks).fit(X, Y)
    loaded = pickle.loads(pickle.dumps(fitted))
    assert state_of(loaded.module_) == state_of(fitted.module_)
    assert type(loaded.net_.criterion_) is type(fitted.net_.criterion_)
    np.testing.assert_array_equal(loaded.predict(X), fitted.predict(X))
    assert loaded.partial_fit(X, Y).loss_curve_ == fitted.partial_fit(X, Y).loss_curve_


def test_moments_stay_with_their_weights_when_pruning_reorders_them():
    settings = {"callbacks": [At(1, prune_a_layer)], "validation_fraction": None}
    long = regressor(None, **settings).fit(X, Y)
    half = regressor(None, max_iter=2, warm_start=True, **settings).fit(X, Y)
    assert pickle.loads(pickle.dumps(half)).fit(X, Y).loss_curve_ == long.loss_curve_


class Tally(Callback):
    def on_train_begin(self, net, **kwargs):
        net.calls = getattr(net, "calls", 0) + 1


def test_what_a_callback_noted_on_the_net_is_stored():
    fitted = regressor(callbacks=[Tally()], warm_start=True).fit(X, Y)
    assert pickle.loads(pickle.dumps(fitted)).fit(X, Y).net_.calls == 2


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64, torch.int64])
def test_tensors_come_back_exactly(dtype):
    given = {"list": [torch.tensor([1.2345678912, -3e4]).to(dtype), 7], "scalar": torch.tensor(2.0)}
    assert not any(path.startswith("torch") for path in paths_named(to_plain(given)))
    torch.testing.assert_close(from_plain(to_plain(given)), given, rtol=0, atol=0)


def test_an_unfitted_estimator_and_a_shallow_copy_hold_the_same_parameters():
    estimator = regressor(seeded(dense), callbacks=[LRScheduler("StepLR", step_size=1)])
    assert not hasattr(pickle.loads(pickle.dumps(clone(estimator))), "net_")
    assert copy.copy(estimator.fit(X, Y)).module_ is estimator.module_


def test_the_built_in_module_can_be_saved_alone():
    module, file = builtin_regressor(preprocessor=None).fit(X, Y).module_, io.BytesIO()
    torch.save(module, file)
    file.seek(0)
    x = torch.from_numpy(X)
    assert torch.equal(torch.load(file, weights_only=False)(x), module(x))


def test_the_automatic_patience_of_format_1_keeps_its_meaning():
    state = vars(EarlyStoppingRegressor(patience="auto", min_delta=0.1, validation_fraction=0.2))
    opened = object.__new__(EarlyStoppingRegressor)
    opened.__setstate__({k: v for k, v in state.items() if k not in ("check_every", "resume")})
    assert (opened.patience, opened.rules) == (None, [rules.Patience("auto", 0.1)])
    assert (opened.check_every, opened.resume) == ("auto", False)
