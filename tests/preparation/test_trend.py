"""Where a linear model explains most of y, the built-in module builds on it."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import dense

from sklearn_estop import (
    MLP,
    EarlyStoppingClassifier,
    EarlyStoppingCV,
    EarlyStoppingRegressor,
    TablePreparation,
    to_module,
)
from sklearn_estop._preparation.linear_fit import _ridge

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 4))
SUM = X @ [1.0, -2.0, 3.0, 0.0]
NOISE = RNG.normal(size=len(X))


def regressor(**params):
    return EarlyStoppingRegressor(**{"random_state": 0, "patience": 3} | params)


def has_trend(fitted):
    return hasattr(fitted.module_, "trend")


def skewed_sizes(rng, n_rows):
    sizes = rng.lognormal(0, 1, (n_rows, 3))
    return sizes, sizes @ [3, 1, 2] + rng.normal(0, 0.1, n_rows)


def spectra(rng, n_rows):
    """A faint band, under a baseline that varies a hundred times as much."""
    waves, amount = np.linspace(0, 1, 60), rng.normal(size=n_rows)
    baseline = rng.normal(size=(n_rows, 2)) @ [np.ones(60), waves]
    band = 0.01 * amount[:, None] * np.exp(-(((waves - 0.4) / 0.1) ** 2))
    return baseline + band + rng.normal(0, 0.002, (n_rows, 60)), amount


@pytest.mark.parametrize(
    ("make", "n_rows"), [(skewed_sizes, 40), (skewed_sizes, 400), (spectra, 150)]
)
def test_it_is_about_as_good_as_ridge_where_ridge_is_right(make, n_rows):
    rng = np.random.default_rng(0)
    train, (X_test, y_test) = make(rng, n_rows), make(rng, 100)
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-6, 3, 19)))
    ours, without, theirs = (
        root_mean_squared_error(y_test, model.fit(*train).predict(X_test))
        for model in (regressor(), regressor(preprocessor=TablePreparation()), ridge)
    )
    assert ours < 1.3 * theirs < without


@pytest.mark.parametrize("shape", [(30, 4), (12, 20)])
def test_the_residuals_are_those_of_scikit_learns_leave_one_out(shape):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=shape)
    y = inputs[:, :2] + rng.normal(size=(len(inputs), 2)) * [0.1, 1]
    inputs, y = inputs - inputs.mean(axis=0), y - y.mean(axis=0)
    weights, residuals = _ridge(torch.tensor(inputs), torch.tensor(y))
    ridge = RidgeCV(np.logspace(-6, 4, 21), alpha_per_target=True).fit(inputs, y)
    np.testing.assert_allclose(weights, ridge.coef_, atol=1e-5)
    np.testing.assert_allclose(residuals.square().mean(dim=0), -ridge.best_score_, rtol=1e-4)


@pytest.mark.parametrize("scale_target", ["auto", False])
def test_a_sum_with_levels_and_gaps_comes_out_exactly(scale_target):
    towns = np.arange(len(X)) % 40
    frame = pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 1] > 1, np.nan, X[:, 2])})
    frame["town"] = [f"town{number}" for number in towns]
    y = np.c_[1e3 + frame.a + frame.b.fillna(7) + np.sin(towns), -5 * frame.a]
    fitted = regressor(scale_target=scale_target, patience=1, min_delta=1).fit(frame[:300], y[:300])
    np.testing.assert_allclose(fitted.predict(frame[300:]), y[300:], atol=1e-3)
    assert list(fitted.preprocessor_.get_feature_names_out()[-2:]) == ["trend0", "trend1"]
    assert fitted.best_iter_ > 0


def test_a_size_far_beyond_a_few_skewed_rows_stays_on_the_line():
    sizes = np.random.default_rng(0).lognormal(0, 2, (100, 1))
    far = 6 * sizes.max()
    assert regressor().fit(sizes, 2 * sizes[:, 0]).predict([[far]]) == pytest.approx(2 * far, 1e-3)


def test_starting_weights_that_win_by_luck_still_follow_the_line():
    falling = itertools.count(0, -1)
    lucky = regressor(scoring=lambda *_: next(falling))
    with pytest.warns(ConvergenceWarning, match="starting weights"):
        lucky.fit(X, SUM + NOISE)
    assert lucky.best_iter_ == 0
    assert lucky.score(X, SUM) > 0.4


def test_with_many_columns_the_training_rows_are_no_easier_than_new_ones():
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(1300, 100))
    y = wide.sum(axis=1) + rng.normal(size=len(wide))
    preparation = TablePreparation(trend=True)
    seen = preparation.fit_transform(wide[:300], y[:300])[:, -1]
    new = preparation.transform(wide[300:])[:, -1]
    center, scale = y[:300].mean(), y[:300].std()
    error = root_mean_squared_error(y[:300], center + scale * seen)
    assert error == pytest.approx(root_mean_squared_error(y[300:], center + scale * new), rel=0.15)


def test_the_layers_still_learn_what_the_line_misses():
    bend = 0.01 * np.abs(X[:, 3])
    fitted = regressor().fit(X[:300], (SUM + bend)[:300])
    assert has_trend(fitted)
    assert root_mean_squared_error((SUM + bend)[300:], fitted.predict(X[300:])) < 0.3 * bend.std()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_classes_that_differ_in_a_faint_band_are_told_apart(n_classes):
    rng = np.random.default_rng(0)
    inputs, _ = spectra(rng, 400)
    y = np.arange(400) % n_classes
    inputs[np.arange(400), 5 + 20 * y] += 0.02
    fitted = EarlyStoppingClassifier(random_state=0, max_iter=3, patience=None, tol=None)
    logistic = make_pipeline(StandardScaler(), LogisticRegression())
    ours, theirs = (
        log_loss(y[200:], model.fit(inputs[:200], y[:200]).predict_proba(inputs[200:]))
        for model in (fitted, logistic)
    )
    assert ours < 0.1 < theirs


def test_a_warm_start_on_another_relation_is_not_held_to_the_old_line():
    model = regressor(warm_start=True, patience=None, tol=None, max_iter=15).fit(X, SUM)
    changed = SUM + 3 * X[:, 3]
    assert has_trend(model)
    assert model.fit(X, changed).score(X, changed) > 0.97


@pytest.mark.filterwarnings("ignore:.*starting weights")
def test_a_fitted_module_can_be_passed_to_another_fit():
    fitted = regressor().fit(X, SUM + NOISE / 10)
    assert has_trend(fitted)
    assert regressor(module=fitted.module_).fit(X, SUM + NOISE / 10).score(X, SUM) > 0.999


@pytest.mark.parametrize(
    "params",
    [
        {"optimizer": torch.optim.AdamW},
        {"module": dense, "preprocessor": TablePreparation(trend=True)},
        {"preprocessor": TablePreparation()},
        {"augment": lambda x, y: (x, y)},
        {"criterion": "poisson"},
    ],
)
def test_parts_of_your_own_get_no_trend(params):
    assert not has_trend(regressor(patience=None, tol=None, max_iter=2, **params).fit(X, SUM + 20))


def test_groups_and_copies_cannot_pass_for_a_trend():
    rng, groups = np.random.default_rng(0), np.arange(200) // 10
    wide, y = rng.normal(size=(20, 30))[groups], rng.normal(size=20)[groups]
    assert "trend0" not in TablePreparation(trend=True).fit(wide, y).get_feature_names_out()
    model, groups = regressor(patience=None, tol=None, max_iter=2), np.arange(len(X)) // 10
    assert has_trend(model.fit(X, SUM))
    assert not has_trend(model.fit(X, SUM, groups=groups))
    assert not any(map(has_trend, EarlyStoppingCV(model, 2).fit(X, SUM, groups=groups).estimators_))


def test_the_trend_goes_wherever_the_model_does(tmp_path):
    fitted = regressor(snapshot_dir=tmp_path).fit(X, SUM + NOISE)
    predicted, prepared = fitted.predict(X), torch.tensor(fitted.preprocessor_.transform(X))
    assert has_trend(fitted)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(X), predicted)
    np.testing.assert_allclose(to_module(fitted)(torch.tensor(X)).detach(), predicted, atol=1e-4)
    fresh = MLP(prepared.shape[1], 1)
    fresh.load_state_dict(torch.load(fitted.snapshot_path_)["state_dict"])
    assert torch.equal(fresh(prepared), fitted.module_(prepared))


@pytest.mark.parametrize("dtype", [float, object, "str"])
def test_a_word_in_a_column_that_was_empty_says_nothing(dtype):
    frame = pd.DataFrame({"a": X[:, 0], "note": pd.Series(np.nan, range(len(X)), dtype)})
    preparation = TablePreparation().fit(frame)
    later = frame.assign(note="late")
    np.testing.assert_array_equal(preparation.transform(later), preparation.transform(frame))
