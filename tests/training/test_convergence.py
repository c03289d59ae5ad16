"""A fit that says it has converged has reached the optimum."""

import numpy as np
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from skorch.callbacks import Freezer
from support import classes, classifier, flat_weights, regressor, seeded, values
from torch import nn, optim

X, Y = (array.astype(np.float64) for array in values(100))
ONES = np.c_[X, np.ones(len(X))]
WEIGHTS = np.linspace(0.2, 3, len(X))
TOLERANCES = {"tol": 1e-13, "grad_tol": 1e-6, "param_tol": 1e-7}
SOLVERS = {
    "descent": {"optimizer": optim.SGD, "lr": 0.3, "optimizer__momentum": 0.5},
    "lbfgs": {
        "optimizer": optim.LBFGS,
        "lr": "auto",
        "optimizer__line_search_fn": "strong_wolfe",
        "optimizer__tolerance_change": 1e-15,
    },
}
TO_THE_END = {"validation_fraction": None, "batch_size": -1, "max_iter": 2000}


def linear(n_features=4, n_outputs=1):
    return nn.Linear(n_features, n_outputs).double()


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", TOLERANCES)
def test_each_tolerance_finds_least_squares(name, solver):
    estimator = regressor(linear, **TO_THE_END, **SOLVERS[solver], **{name: TOLERANCES[name]})
    estimator.fit(X, Y, WEIGHTS)
    assert (estimator.stop_reason_, estimator.best_iter_) == (name, estimator.n_iter_)
    expected = LinearRegression().fit(X, Y, WEIGHTS).predict(X)
    np.testing.assert_allclose(estimator.predict(X), expected, atol=1e-4)
    assert estimator.validation_scores_ is estimator.best_validation_score_ is None


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", TOLERANCES)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_each_tolerance_finds_logistic_regression(name, solver, n_classes):
    y = classes(100)[1].clip(max=n_classes - 1)
    settings = SOLVERS[solver] | {"lr": 1.0, name: TOLERANCES[name]}
    estimator = classifier(linear, **TO_THE_END, **settings).fit(X, y)
    assert estimator.stop_reason_ == name
    expected = LogisticRegression(alpha=0, tol=1e-10, max_iter=1000).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(estimator.predict_proba(X), expected, atol=1e-4)


def test_weight_decay_converges_to_ridge():
    penalised = [("weight", {"weight_decay": 0.4})]
    settings = SOLVERS["descent"] | {"grad_tol": 1e-7, "optimizer__param_groups": penalised}
    estimator = regressor(linear, **TO_THE_END, **settings).fit(X, Y)
    assert estimator.stop_reason_ == "grad_tol"
    expected = Ridge(alpha=0.4 * len(X) / 2).fit(X, Y).predict(X)
    np.testing.assert_allclose(estimator.predict(X), expected, atol=1e-5)


def test_weight_decay_converges_to_penalised_logistic_regression():
    y = classes(100)[1]
    penalised = [("weight", {"weight_decay": 0.05})]
    settings = SOLVERS["descent"] | {"grad_tol": 1e-6, "optimizer__param_groups": penalised}
    estimator = classifier(linear, **TO_THE_END, **settings).fit(X, y)
    assert estimator.stop_reason_ == "grad_tol"
    peer = LogisticRegression(alpha=0.05 * len(X), tol=1e-10).fit(X, y)
    np.testing.assert_allclose(estimator.predict_proba(X), peer.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("n_rows", [100, 9000], ids=["one chunk", "two chunks"])
@pytest.mark.parametrize(
    ("optimizer", "decay", "penalty"),
    [(optim.SGD, 0.0, 0.0), (optim.SGD, 0.1, 0.1), (optim.Adam, 0.1, 0.1), (optim.AdamW, 0.1, 0.0)],
)
def test_grad_norm_is_the_full_data_gradient_under_mini_batches(n_rows, optimizer, decay, penalty):
    X, y = (array.astype(np.float64) for array in values(n_rows))
    weights, ones = np.linspace(0.2, 3, n_rows), np.c_[X, np.ones(n_rows)]
    estimator = regressor(
        linear,
        optimizer=optimizer,
        optimizer__weight_decay=decay,
        batch_size=n_rows // 7,
        validation_fraction=None,
        scale_target=False,
        grad_tol=0.0,
        max_iter=2,
    )
    with pytest.warns(ConvergenceWarning, match="training loss was still improving"):
        estimator.fit(X, y, weights)
    w = flat_weights(estimator.module_)
    gradient = 2 * ones.T @ (weights * (ones @ w - y)) / weights.sum() + penalty * w
    assert estimator.history_["grad_norm"][-1] == pytest.approx(np.linalg.norm(gradient), 1e-9)


def test_grad_tol_is_relative_to_the_initial_gradient():
    start = seeded(linear)
    settings = {"optimizer": optim.SGD, "lr": 0.1, "scale_target": False, "grad_tol": 0.01}
    estimator = regressor(start, **TO_THE_END, **settings).fit(X, Y)
    initial = np.linalg.norm(2 * ONES.T @ (ONES @ flat_weights(start) - Y) / len(Y))
    below = np.array(estimator.history_["grad_norm"]) < 0.01 * initial
    assert below.tolist() == [False] * (estimator.n_iter_ - 3) + [True] * 3


def test_frozen_weights_do_not_keep_a_fit_from_converging():
    settings = SOLVERS["descent"] | {"grad_tol": 1e-6, "callbacks": [Freezer("bias")]}
    assert regressor(linear, **TO_THE_END, **settings).fit(X, Y).stop_reason_ == "grad_tol"


def test_param_change_is_the_relative_step():
    start = seeded(linear)
    settings = {"validation_fraction": None, "param_tol": 9.0, "tol_patience": 1}
    estimator = regressor(start, **settings).fit(X, Y)
    before, after = flat_weights(start), flat_weights(estimator.module_)
    expected = np.linalg.norm(after - before) / np.linalg.norm(after)
    assert estimator.history_["param_change"] == pytest.approx([expected])


@pytest.mark.parametrize("excess", [1.02, 1.2, 5, 100])
@pytest.mark.parametrize("fraction", [None, 0.25])
def test_too_large_a_step_diverges(excess, fraction):
    curvature = np.linalg.eigvalsh(2 * ONES.T @ ONES / len(X)).max()
    settings = {"optimizer": optim.SGD, "lr": excess * 2 / curvature, "tol": 1e-3}
    estimator = regressor(linear, **TO_THE_END | settings | {"validation_fraction": fraction})
    with pytest.warns(ConvergenceWarning, match="diverged.*lower lr"):
        estimator.fit(X, Y, **({"X_val": X[:30], "y_val": Y[:30]} if fraction else {}))
    assert estimator.stop_reason_ == "diverged"
    assert estimator.best_iter_ < estimator.n_iter_ < 200
    assert np.isfinite(estimator.predict(X)).all()


def test_a_spent_budget_is_no_success():
    settings = TO_THE_END | {"optimizer": optim.SGD, "lr": 1e-3, "tol": 1e-6, "max_iter": 5}
    with pytest.warns(ConvergenceWarning, match="still improving: .* Raise max_iter"):
        assert regressor(linear, **settings).fit(X, Y).stop_reason_ == "max_iter"


def test_a_loss_on_a_tiny_scale_does_not_pass_as_converged():
    settings = TO_THE_END | SOLVERS["descent"] | {"tol": 1e-8}
    usual, tiny = (regressor(linear, **settings).fit(X, Y * scale) for scale in (0.1, 1e-9))
    assert tiny.n_iter_ == usual.n_iter_ > 5


def test_a_module_that_starts_at_the_optimum_converges():
    start = linear()
    with torch.no_grad():
        start.weight.zero_(), start.bias.zero_()
    settings = {"grad_tol": 1e-4, "tol": 1e-6, "param_tol": 1e-6, "scale_target": False}
    estimator = regressor(start, **TO_THE_END, **settings).fit(X, np.zeros(len(X)))
    assert (estimator.stop_reason_, estimator.n_iter_) == ("grad_tol", 3)
