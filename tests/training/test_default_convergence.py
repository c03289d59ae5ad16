"""With only `validation_fraction=None`, a fit reaches a minimum and says so."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_diabetes, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss, mean_poisson_deviance, mean_squared_error
from sklearn.preprocessing import scale
from skorch.callbacks import Freezer, LRScheduler
from support import clean_values, dropping, fit_quietly, linear, seeded, state_of, values
from torch import nn

from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingRegressor

ALL_ROWS = {"validation_fraction": None, "random_state": 0}
tables = pytest.mark.parametrize(
    ("n_rows", "correlation", "noise", "spread"),
    [
        (400, 0, 1, 0),
        (400, 0.99, 0.1, 0),
        (3000, 0.9999, 0.01, 0),
        (3000, 0.9, 0.5, 2),
        (30_000, 0.9, 1, 0),
    ],
)


def table(n_rows, correlation, noise, spread):
    """The columns' units differ by up to `10 ** (2 * spread)`."""
    rng = np.random.default_rng(0)
    common, own = rng.normal(size=(n_rows, 1)), rng.normal(size=(n_rows, 15))
    X = np.sqrt(correlation) * common + np.sqrt(1 - correlation) * own
    signal = scale(X @ rng.normal(size=15))
    X = (X + spread) * 10 ** rng.uniform(-spread, spread, 15)
    return X, signal + noise * rng.normal(size=n_rows), signal + rng.logistic(size=n_rows)


def assert_converged(fitted, loss, least):
    assert fitted.stop_reason_ in ("tol", "grad_tol")
    assert fitted.n_iter_ <= 300
    assert loss == pytest.approx(least, rel=1e-4)


@tables
def test_a_linear_module_finds_least_squares(n_rows, correlation, noise, spread):
    X, y, _ = table(n_rows, correlation, noise, spread)
    fitted = EarlyStoppingRegressor(linear, **ALL_ROWS).fit(X, y)
    least = mean_squared_error(y, LinearRegression().fit(scale(X), y).predict(scale(X)))
    assert_converged(fitted, mean_squared_error(y, fitted.predict(X)), least)


@tables
@pytest.mark.parametrize("edges", [[0], [-1, 1]], ids=["binary", "three classes"])
def test_a_linear_module_finds_logistic_regression(n_rows, correlation, noise, spread, edges):
    X, _, scores = table(n_rows, correlation, noise, spread)
    y, weight = np.digitize(scores, edges), np.linspace(1, 3, n_rows)
    fitted = EarlyStoppingClassifier(linear, **ALL_ROWS).fit(X, y, weight)
    exact = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10)
    least = log_loss(
        y, exact.fit(scale(X), y, weight).predict_proba(scale(X)), sample_weight=weight
    )
    assert_converged(fitted, log_loss(y, fitted.predict_proba(X), sample_weight=weight), least)


@pytest.mark.parametrize("mean", [0.5, 5000])
def test_a_linear_module_finds_poisson_regression(mean):
    X, y = clean_values(1000)
    counts = np.random.default_rng(0).poisson(mean * np.exp(y / 4))
    fitted = EarlyStoppingRegressor(linear, criterion=nn.PoissonNLLLoss, **ALL_ROWS).fit(X, counts)
    exact = PoissonRegressor(alpha=0, solver="newton-cholesky").fit(X, counts)
    losses = (mean_poisson_deviance(counts, model.predict(X)) for model in (fitted, exact))
    assert_converged(fitted, *losses)


@pytest.mark.parametrize(
    "params",
    [
        {"lr": 1e-6},
        {"batch_size": 7},
        {"weight_averaging": True},
        {"criterion": nn.MSELoss(reduction="sum")},
        {"module": None, "module__hidden_layer_sizes": (), "preprocessor": None},
    ],
)
def test_other_settings_reach_the_same_minimum(params):
    X, y = load_diabetes(return_X_y=True)
    fitted = EarlyStoppingRegressor(**{"module": linear} | ALL_ROWS | params).fit(X, y)
    least = mean_squared_error(y, LinearRegression().fit(X, y).predict(X))
    assert_converged(fitted, mean_squared_error(y, fitted.predict(X)), least)


def test_a_weight_that_is_frozen_late_stays_so():
    start, (X, y) = seeded(lambda: linear(4, 1)), values(200)
    model = EarlyStoppingRegressor(start, callbacks=[Freezer("bias", at=3)], **ALL_ROWS)
    early = fit_quietly(model.set_params(max_iter=2), X, y).module_.bias.item()
    assert model.set_params(max_iter=300).fit(X, y).module_.bias.item() == early


@pytest.mark.parametrize(
    ("kind", "load"),
    [(EarlyStoppingClassifier, load_wine), (EarlyStoppingRegressor, load_diabetes)],
)
def test_the_built_in_network_ends_below_the_loss_of_a_constant_step(kind, load):
    X, y = load(return_X_y=True)
    fitted = kind(**ALL_ROWS).fit(X, y)
    assert fitted.stop_reason_ in ("tol", "grad_tol")
    constant = kind(callbacks=[LRScheduler("StepLR", step_size=9999)], max_iter=500, **ALL_ROWS)
    level = np.median(fit_quietly(constant, X, y).loss_curve_[-50:])
    assert fitted.loss_curve_[-1] < max(level, 2e-4)  # separable classes reach about zero


def test_a_shrunk_step_is_reported_and_does_not_outlast_the_call():
    X, y = load_diabetes(return_X_y=True)
    fitted = EarlyStoppingRegressor(warm_start=True, **ALL_ROWS).fit(X, y)
    rates = fitted.history_["lr"]
    assert (
        f"stalled at each of {round(np.log2(rates[0] / rates[-1]))} larger" in fitted.stop_message_
    )
    assert fitted.partial_fit(X, y).history_["lr"][-1] == rates[0]


@pytest.mark.parametrize(
    "params",
    [{"optimizer": torch.optim.AdamW}, {"callbacks": [LRScheduler("StepLR", step_size=999)]}],
)
def test_a_named_optimizer_or_schedule_is_left_alone(params):
    model = EarlyStoppingRegressor(linear, lr=0.05, max_iter=60, **ALL_ROWS | params)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert set(model.fit(*values(200)).history_["lr"]) == {0.05}


def test_dropout_is_never_taken_for_a_fixed_function():
    model = EarlyStoppingRegressor(dropping, max_iter=80, **ALL_ROWS)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert max(model.fit(*values(200)).history_["lr"]) < 1


@pytest.mark.parametrize("module", [None, linear])
def test_the_path_does_not_depend_on_the_stop_parameters(module):
    X, y = values(100)
    stopped = EarlyStoppingRegressor(module, tol=1e-3, **ALL_ROWS).fit(X, y)
    assert len(set(stopped.history_["lr"])) > 1
    budget = {"tol": None, "grad_tol": None, "max_iter": stopped.n_iter_}
    fixed = EarlyStoppingRegressor(module, **ALL_ROWS | budget).fit(X, y)
    assert state_of(fixed.module_) == state_of(stopped.module_)
