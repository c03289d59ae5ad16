"""Parameters are checked before training, and routed ones behave like any other."""

import inspect
import pickle
import re

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import GradientNormClipping
from support import classifier, clean_classes, regressor
from torch import nn

from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingRegressor
from sklearn_estop._storage import FORMAT

X, Y = clean_classes()
BAD = {
    "module": ["mlp", 3],
    "criterion": ["mse"],
    "optimizer": ["adam", torch.optim.SGD([torch.zeros(1)])],
    "lr": [-1, "0.1", np.nan, None],
    "batch_size": [0, -2, 2.5, True, None],
    "callbacks": [GradientNormClipping(1), [print]],
    "validation_fraction": [0, 1, 10, "0.1"],
    "validation_split": [0.2, "last", KFold],
    "scoring": ["acuracy", ["r2"], None],
    "check_every": [0, 0.25, "step", None, True],
    "resume": ["yes", None],
    "patience": [0, -1, 2.5, "5", True],
    "min_delta": [-0.1, None, np.inf],
    "min_iter": [-1, 1.5],
    "tol": [-1, "auto"],
    "grad_tol": [-1, "off"],
    "param_tol": [-1, np.nan],
    "tol_patience": [0, None],
    "max_iter": [0, 1e3, None],
    "max_time": [0, "1h"],
    "rules": ["patience", [5]],
    "weight_averaging": [0.99, "yes"],
    "refit": ["accuracy", 1],
    "preprocessor": ["scale", StandardScaler],
    "class_weight": ["auto", {0: -1}, np.ones(2)],
    "scale_target": [None, "yes"],
    "collate_fn": ["pad"],
    "augment": [["flip"], True],
    "num_workers": [-1, None, 1.0],
    "precision": [16, "bf16", torch.bfloat16],
    "micro_batch_size": [0, "auto"],
    "snapshot_dir": [True],
    "device": ["gpu", "cuda:99", None],
    "compile": ["yes"],
    "warm_start": [None],
    "random_state": [-1, 0.5, np.random.default_rng(0)],
    "verbose": [-1, "all"],
}


def never_built():
    raise AssertionError("training has begun")


def test_every_parameter_has_a_bad_value_below():
    kinds = EarlyStoppingClassifier, EarlyStoppingRegressor
    declared = {name for kind in kinds for name in inspect.signature(kind).parameters}
    assert declared - {"params"} == set(BAD)


@pytest.mark.parametrize(("name", "value"), [(n, v) for n, bad in BAD.items() for v in bad])
def test_a_bad_value_is_named_with_what_is_allowed(name, value):
    model = (regressor if name == "scale_target" else classifier)(never_built)
    with pytest.raises(ValueError, match=rf"{name} must be .*got {name}={re.escape(repr(value))}"):
        model.set_params(**{name: value}).fit(X, Y)


def test_numpy_scalars_from_a_grid_are_accepted():
    params = {"max_iter": np.int64(2), "lr": np.float32(0.1), "batch_size": np.int32(16)}
    assert classifier(**params, random_state=np.int64(1), refit=np.False_).fit(X, Y).n_iter_ == 2


@pytest.mark.parametrize(
    ("name", "ours"),
    [
        ("max_epochs", "max_iter"),
        ("n_iter_no_change", "patience"),
        ("early_stopping", "validation_fraction"),
        ("module_hidden", "module__hidden"),
        ("optimizer_momentum", "optimizer__momentum"),
        ("hidden_layer_sizes", "module__hidden_layer_sizes"),
        ("learning_rate_init", "lr"),
        ("train_split", "validation_split"),
        ("patiance", "patience"),
        ("modul__hidden", "module__hidden"),
        ("iterator_train__batch_size", "batch_size"),
        ("xyz", "'patience'"),
    ],
)
def test_a_foreign_or_mistyped_parameter_points_to_ours(name, ours):
    with pytest.raises(ValueError, match=f"Invalid parameter '{name}'.*{ours}"):
        classifier(never_built, **{name: 1}).fit(X, Y)
    with pytest.raises(ValueError, match=f"Invalid parameter '{name}'.*{ours}"):
        classifier().set_params(**{name: 1})


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"module": None, "module__hiden": 3}, "'hiden'.*hidden_layer_sizes"),
        ({"module": nn.Linear(4, 2), "module__bias": False}, "module__bias.*instance"),
        ({"criterion__smoothing": 0.1}, "'smoothing'.*label_smoothing"),
        ({"optimizer__momentum": 0.9}, "momentum"),
        ({"callbacks__clip__gradient_clip_value": 1}, "clip"),
        ({"preprocessor__with_mean": False}, "preprocessor='auto' has no parameters"),
    ],
)
def test_a_routed_parameter_with_nowhere_to_go_is_named(params, message):
    with pytest.raises(ValueError, match=message):
        classifier().set_params(**params).fit(X, Y)


ROUTED = {
    "module__hidden_layer_sizes": (3,),
    "criterion__label_smoothing": 0.125,
    "optimizer__eps": 0.25,
    "callbacks__clip__gradient_clip_value": 0.5,
}


def clipping(**params):
    return classifier(None, callbacks=[("clip", GradientNormClipping(9))], **params)


def as_trained(fitted):
    net = fitted.net_
    first_layer = next(part for part in net.module_.modules() if isinstance(part, nn.Linear))
    found = (
        (first_layer.out_features,),
        net.criterion_.label_smoothing,
        net.optimizer_.param_groups[0]["eps"],
        dict(net.callbacks_)["clip"].gradient_clip_value,
    )
    return dict(zip(ROUTED, found, strict=True))


@pytest.mark.parametrize("given", [clipping(**ROUTED), clipping().set_params(**ROUTED)])
@pytest.mark.parametrize("copied", [clone, lambda model: pickle.loads(pickle.dumps(model))])
def test_routed_parameters_survive_and_arrive(given, copied):
    model = copied(given)
    assert ROUTED.items() <= model.get_params().items()
    for name, value in ROUTED.items():
        assert f"{name}={value}" in model.__repr__(N_CHAR_MAX=5000)
    assert as_trained(model.fit(X, Y)) == ROUTED
    assert model.callbacks[0][1].gradient_clip_value == 9


def test_routed_parameters_in_a_grid_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), clipping())
    grid = {f"earlystoppingclassifier__{name}": [value] for name, value in ROUTED.items()}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, Y)
    assert as_trained(search.best_estimator_[-1]) == ROUTED
    assert "optimizer__eps" not in pipeline[-1].get_params()


def test_the_preprocessors_parameters_can_be_set():
    model = classifier().set_params(preprocessor=StandardScaler(), preprocessor__with_mean=False)
    assert clone(model).fit(X, Y).preprocessor_.with_mean is False


def test_a_pickle_of_a_newer_format_is_refused(monkeypatch):
    fitted = classifier().fit(X, Y)
    with monkeypatch.context() as patch:
        patch.setattr("sklearn_estop._storage.FORMAT", FORMAT + 1)
        stored = pickle.dumps(fitted)
    with pytest.raises(ValueError, match=rf"format {FORMAT + 1}.*Upgrade sklearn_estop"):
        pickle.loads(stored)
