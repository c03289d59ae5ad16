"""The regressor's losses by name, against scikit-learn's metrics and linear models."""

import pickle
from functools import partial
from unittest import mock

import numpy as np
import pytest
import skops.io
import torch
from sklearn import metrics
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import GammaRegressor, PoissonRegressor, QuantileRegressor
from sklearn.utils import get_tags
from skorch.scoring import loss_scoring
from support import (
    Pairs,
    assert_same_fit,
    builtin_regressor,
    classifier,
    compare,
    counting_steps,
    dense,
    linear,
    regressor,
    seeded,
)
from torch import nn

from sklearn_estop import EarlyStoppingRegressor
from sklearn_estop._fast.tape import Tape
from sklearn_estop._training import step

LEVEL = 0.8
METRICS = {
    "absolute_error": metrics.mean_absolute_error,
    "quantile": partial(metrics.mean_pinball_loss, alpha=LEVEL),
    "poisson": metrics.mean_poisson_deviance,
    "gamma": metrics.mean_gamma_deviance,
}
every_loss = pytest.mark.parametrize("name", METRICS)
robust_losses = pytest.mark.parametrize("name", ["absolute_error", "quantile"])

rng = np.random.default_rng(0)
X = rng.normal(size=(240, 4)).astype(np.float32)
Y = np.exp(0.6 * X[:, 0] - 0.3 * X[:, 1] + 0.2 * rng.normal(size=240))
WEIGHTS = rng.uniform(0.1, 3, size=240)


def named(name, module=dense, **params):
    quick = {"max_iter": 2, "batch_size": 60, "lr": 0.05}
    return regressor(module, criterion=name, criterion__quantile=LEVEL, **quick | params)


def assert_reports_the_metric(model, y, weight=None):
    held, metric = model.validation_indices_, METRICS[model.criterion]
    columns = (values.reshape(len(held), -1).T for values in (y[held], model.predict(X[held])))
    weight = None if weight is None else weight[held]
    expected = np.mean([metric(*pair, sample_weight=weight) for pair in zip(*columns, strict=True)])
    assert -model.best_validation_score_ == pytest.approx(expected, rel=1e-5)


def test_squared_error_is_the_default_by_another_name():
    default = regressor(max_iter=2, batch_size=60, lr=0.05).fit(X, Y)
    assert_same_fit(named("squared_error").fit(X, Y), default)


@every_loss
@pytest.mark.parametrize("module", [None, dense])
def test_the_unit_of_y_changes_nothing_but_the_unit(name, module):
    small, large = (named(name, module).fit(X, Y * unit, WEIGHTS) for unit in (1e-6, 1e9))
    np.testing.assert_allclose(small.predict(X) * 1e6, large.predict(X) / 1e9, rtol=1e-5)
    assert_reports_the_metric(small, Y * 1e-6, WEIGHTS)
    assert_reports_the_metric(large, Y * 1e9, WEIGHTS)


@every_loss
@pytest.mark.parametrize("shape", [(2,), (1, 2), (2, 1, 1)])
def test_each_output_has_its_own_unit(name, shape):
    y = np.c_[Y * 1e-3, 1e5 / Y].reshape(-1, *shape)
    model = named(name, lambda: nn.Sequential(nn.Linear(4, 2), nn.Unflatten(1, shape)), lr=0.1)
    ratios = model.fit(X, y).predict(X).mean(axis=0) / y.mean(axis=0)
    assert ((ratios > 0.5) & (ratios < 2)).all()
    assert_reports_the_metric(model, y)


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("poisson", PoissonRegressor(alpha=0)),
        ("gamma", GammaRegressor(alpha=0)),
        ("absolute_error", QuantileRegressor(alpha=0)),
        ("quantile", QuantileRegressor(alpha=0, quantile=LEVEL)),
    ],
)
def test_a_linear_module_reaches_the_minimum_of_scikit_learns_model(name, peer):
    y = np.floor(3 * Y) if name == "poisson" else Y  # some counts are 0
    ours = EarlyStoppingRegressor(linear, criterion=name, criterion__quantile=LEVEL, random_state=0)
    ours.set_params(validation_fraction=None, lr=0.2, batch_size=120, tol=1e-5, tol_patience=2)
    found, least = (
        METRICS[name](y, model.fit(X, y, WEIGHTS).predict(X), sample_weight=WEIGHTS)
        for model in (ours, peer)
    )
    assert found == pytest.approx(least, rel=3e-3)


@robust_losses
def test_how_wild_the_outliers_are_changes_neither_the_model_nor_the_stop(name):
    is_wild, fits = np.arange(len(Y)) % 12 == 0, []
    for size, offset in ((1e2, 0), (1e7, -1e6)):
        model = builtin_regressor(criterion=name, criterion__quantile=LEVEL)
        model.set_params(patience="auto", min_delta=0, lr="auto", module__hidden_layer_sizes=96)
        model.fit(X, Y + size * is_wild + offset)
        assert is_wild[model.validation_indices_].any()
        fits.append((model.n_iter_, model.predict(X) - offset))
    assert fits[0][0] == fits[1][0]
    np.testing.assert_allclose(fits[0][1], fits[1][1], atol=1e-3)
    assert metrics.r2_score(Y, fits[1][1]) > 0.6


def test_wild_outliers_do_not_make_the_training_loss_look_converged():
    y = Y + 1e9 * (np.arange(len(Y)) % 12 == 0)
    model = named("absolute_error", batch_size=-1, tol=1e-6, tol_patience=1, max_iter=6)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model.fit(X, y)


def test_a_y_of_mostly_zeros_has_a_scale():
    y = np.maximum(Y - np.quantile(Y, 0.85), 0)
    model = named("quantile").set_params(criterion__quantile=0.9)
    small, large = (model.fit(X, y * unit).predict(X) / unit for unit in (1e-6, 1e6))
    np.testing.assert_allclose(small, large, atol=1e-5)


@every_loss
@pytest.mark.parametrize("scale_target", ["auto", False])
def test_the_start_and_the_warning_go_by_the_best_constant(name, scale_target):
    blank, y = np.zeros_like(X), Y * 1e-3
    level = {"absolute_error": 0.5, "quantile": LEVEL}.get(name)
    best = np.average(y, weights=WEIGHTS)
    if level:
        best = np.quantile(y, level, weights=WEIGHTS, method="inverted_cdf")
    model = named(name, None, module__hidden_layer_sizes=(), preprocessor=None, lr=0.0, max_iter=1)
    model.set_params(scale_target=scale_target)
    with mock.patch("sklearn_estop._estimators.base.warn_if_unfinished") as judged:
        model.fit(blank, y, WEIGHTS, X_val=blank[:50], y_val=y[:50])
    np.testing.assert_allclose(model.predict(blank), best, rtol=1e-5)
    expected = METRICS[name](y[:50], np.full(50, best))
    assert judged.call_args.args[-1].loss == pytest.approx(expected, rel=1e-5)


def test_an_outer_quantile_takes_a_smaller_step_unless_one_is_given():
    def step_size(level, lr):
        model = named("quantile", None, optimizer=None, lr=lr).set_params(criterion__quantile=level)
        return model.partial_fit(X, Y).history_["lr"][0]

    assert step_size(0.9, "auto") == pytest.approx(step_size(0.5, "auto") / 2)
    assert step_size(0.9, 0.01) == 0.01


def test_a_quantile_of_noise_is_no_better_than_a_constant():
    model = builtin_regressor(criterion="quantile", criterion__quantile=0.9, patience=2)
    with pytest.warns(ConvergenceWarning, match="no better than a constant"):
        model.fit(X, Y[::-1])


@every_loss
def test_steps_are_taped_with_the_same_bits(name, monkeypatch):
    with mock.patch.object(Tape, "play", autospec=True, side_effect=Tape.play) as played:
        taped = named(name, max_iter=4).fit(X, Y, WEIGHTS)
    assert played.called
    monkeypatch.setattr(step, "_TAPE_AFTER_STEPS", 10**9)
    assert_same_fit(taped, named(name, max_iter=4).fit(X, Y, WEIGHTS))


@pytest.mark.parametrize("name", ["quantile", "gamma"])
def test_items_may_carry_y(name):
    model = named(name, refit=True).fit(Pairs(X, Y * 1e6))
    assert metrics.r2_score(Y, model.predict(X) / 1e6) > 0.3


def test_skorch_scores_the_loss_in_the_units_of_y():
    model = named("poisson").fit(X, Y * 100)
    expected = metrics.mean_poisson_deviance(Y * 100, model.predict(X))
    assert loss_scoring(model.net_, X, Y * 100) == pytest.approx(expected, rel=1e-5)


def test_a_stored_fit_names_no_private_class_and_trains_on():
    model = named("quantile", None, optimizer=None, warm_start=True).fit(X, Y, WEIGHTS)
    trusted = ["sklearn_estop.EarlyStoppingRegressor"]
    copies = pickle.loads(pickle.dumps(model)), skops.io.loads(skops.io.dumps(model), trusted)
    model.fit(X, Y, WEIGHTS)
    for loaded in copies:
        assert_same_fit(loaded.fit(X, Y, WEIGHTS), model)


def test_a_warm_start_may_change_the_loss_but_not_the_link():
    model = named("squared_error", warm_start=True).fit(X, Y)
    for name in ("quantile", "absolute_error"):
        assert_reports_the_metric(model.set_params(criterion=name).fit(X, Y), Y)
    with pytest.raises(ValueError, match=r"trained to return values.*warm_start=False"):
        model.set_params(criterion="poisson").fit(X, Y)
    model = clone(model).fit(X, Y)
    assert_reports_the_metric(model.set_params(criterion="gamma").fit(X, Y), Y)


def test_a_run_resumes_exactly_and_only_under_its_own_quantile(tmp_path):
    model = named("quantile", snapshot_dir=tmp_path, resume=True).fit(X, Y)
    with counting_steps() as steps:
        model.set_params(max_iter=3).fit(X, Y)
    assert len(steps) == 3
    assert_same_fit(model, named("quantile", max_iter=3).fit(X, Y))
    with counting_steps() as steps:
        model.set_params(criterion__quantile=0.3).fit(X, Y)
    assert len(steps) == 9


def test_one_grid_holds_names_and_quantiles():
    grid = {"criterion": ["poisson", "quantile"], "criterion__quantile": [0.4, 0.7]}
    search = compare(named("gamma"), grid, X, Y, scoring="neg_mean_absolute_error").search
    scores = search.cv_results_["mean_test_score"]
    assert scores[0] == scores[1]
    assert len({*scores}) == 3


@pytest.mark.parametrize(("name", "bad"), [("poisson", -1.0), ("gamma", 0.0)])
def test_a_y_outside_the_domain_is_refused_wherever_it_comes_in(name, bad):
    y, model = np.where(np.arange(len(Y)) == 17, bad, Y), named(name)
    assert get_tags(model).target_tags.positive_only
    for call, where in [
        (partial(model.fit, X, y), r"but y has .* positions \[17\]"),
        (partial(model.fit, X, Y, X_val=X, y_val=y), "but y_val has"),
        (partial(clone(model).partial_fit(X, Y).partial_fit, X, y), "but y has"),
        (partial(model.fit, Pairs(X, y)), "item 17.*needs values"),
    ]:
        with pytest.raises(ValueError, match=where):
            call()


def test_counts_may_all_be_zero_in_a_chunk_alone():
    with pytest.raises(ValueError, match="needs a count above 0"):
        named("poisson").fit(X, 0 * Y)
    assert np.isfinite(named("poisson").partial_fit(X, 0 * Y).predict(X)).all()


def test_a_module_that_could_not_return_a_logarithm_is_refused():
    with pytest.raises(ValueError, match="Remove that last activation"):
        named("poisson", lambda: nn.Sequential(nn.Linear(4, 1), nn.Softplus())).fit(X, Y)


def test_a_module_that_speaks_the_units_of_y_is_not_rescaled_despite_outliers():
    module = seeded(lambda: nn.Linear(4, 1, bias=False))
    module.weight.data = torch.tensor([[100.0, 0, 0, 0]])
    y = 100 * X[:, 0] + Y + 1e6 * (np.arange(len(Y)) % 20 == 0)
    model = named("absolute_error", module, lr=0.0, max_iter=1).fit(X, y)
    np.testing.assert_allclose(model.predict(X), 100 * X[:, 0], rtol=1e-5)


@pytest.mark.parametrize(
    ("make", "params", "fix"),
    [
        (regressor, {"criterion": "poison"}, 'Did you mean "poisson"'),
        (regressor, {"criterion": "MAE"}, 'Did you mean "absolute_error"'),
        (classifier, {"criterion": "poisson"}, "Only EarlyStoppingRegressor"),
        (regressor, {"criterion": "quantile"}, "criterion__quantile must be between 0 and 1"),
        (regressor, {"criterion": "quantile", "criterion__quantile": 90}, "between 0 and 1.*=90"),
        (regressor, {"criterion__quantile": 0.9}, 'needs criterion="quantile"'),
        (regressor, {"criterion": "quantile", "criterion__alpha": 0.9}, "criterion__quantile"),
        (regressor, {"criterion": "gamma", "criterion__reduction": "sum"}, "torch loss class"),
        (regressor, {"quantile": 0.9}, "use criterion__quantile"),
    ],
)
def test_a_mistake_is_told_with_its_fix(make, params, fix):
    with pytest.raises(ValueError, match=fix):
        make(**params).fit(X, Y > 1)
