"""Where a fit stops, which epoch it returns, and what it says."""

import math
import pickle

import numpy as np
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning
from support import (
    At,
    Trajectory,
    ask_to_stop,
    callback,
    fail,
    poison,
    regressor,
    state_of,
    values,
)
from torch import nn

from sklearn_estop import rules

X, Y = values()


class Scripted(nn.MSELoss):
    """Trains as usual, and gives the listed validation losses, after a high one at the start."""

    def __init__(self, losses):
        super().__init__()
        self.losses = iter([99, *losses])

    def forward(self, predicted, target):
        if torch.is_grad_enabled():
            return super().forward(predicted, target)
        return torch.tensor(next(self.losses), dtype=torch.float64)


def scripted(losses, **params):
    settings = {"max_iter": len(losses), "callbacks": [Trajectory()]} | params
    return regressor(criterion=Scripted, criterion__losses=losses, **settings)


def scorer_of(scores):
    """The first is that of the starting weights."""
    remaining = iter(scores)
    return lambda *_: next(remaining)


def assert_ended(estimator, reason, n_iter, best_iter):
    assert (estimator.stop_reason_, estimator.n_iter_) == (reason, n_iter)
    assert estimator.best_iter_ == best_iter
    assert state_of(estimator.module_) == callback(estimator).states[best_iter - 1]
    assert {len(column) for column in estimator.history_.values()} == {n_iter}


def test_the_textbook_run():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        X, X_val, w = torch.randn(32, 20), torch.randn(200, 20), torch.randn(20, 1)
        y = X @ w + 1.5 * torch.randn(32, 1)
        y_val = X_val @ w + 1.5 * torch.randn(200, 1)
        module = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 1))
    estimator = regressor(
        module, lr=0.01, batch_size=-1, scale_target=False, patience=5, max_iter=200
    ).fit(X, y, X_val=X_val, y_val=y_val)
    losses = estimator.history_["valid_loss"]
    assert [losses[9], losses[19], losses[29]] == pytest.approx([12.250, 6.248, 5.472], abs=1e-3)
    assert (estimator.stop_reason_, estimator.n_iter_, estimator.best_iter_) == ("patience", 35, 30)
    error = np.mean((estimator.predict(X_val) - y_val.numpy()[:, 0]) ** 2)
    assert error == pytest.approx(5.472, abs=1e-3)
    assert estimator.stop_message_ == (
        "Stopped after epoch 35 because the validation loss had not improved for 5 epochs, and "
        "returned the weights of epoch 30 (validation loss 5.472)."
    )


def test_max_iter_before_patience_restores_the_best_and_warns():
    with pytest.warns(ConvergenceWarning, match="improving 2 epoch.* Raise max_iter") as caught:
        estimator = scripted([3, 1, 2, 2], patience=5).fit(X, Y)
    assert_ended(estimator, "max_iter", 4, 2)
    assert caught[0].filename == __file__


def test_max_time_restores_the_best_and_warns():
    with pytest.warns(ConvergenceWarning, match="Raise max_time"):
        assert_ended(scripted([3, 1], patience=5, max_time=1e-9).fit(X, Y), "max_time", 1, 1)


def test_a_budget_is_silent_when_every_other_rule_is_off():
    assert_ended(scripted([3, 1, 2]).fit(X, Y), "max_iter", 3, 2)


def test_min_delta_steers_patience_only():
    estimator = scripted([1.10, 0.95, 0.94, 0.93, 0.1], patience=2, min_delta=0.1).fit(X, Y)
    assert_ended(estimator, "patience", 4, 4)


@pytest.mark.parametrize("value", [-1.0, 0.0, 1.0])
@pytest.mark.parametrize("scorer", [False, True])
def test_a_flat_curve_returns_the_first_epoch(value, scorer):
    estimator = scripted([value] * 9, patience=3)
    if scorer:
        estimator = scripted(range(9, 0, -1), patience=3, scoring=scorer_of([-9] + [value] * 9))
    assert_ended(estimator.fit(X, Y), "patience", 4, 1)


def test_a_scorer_that_turns_nan_counts_as_no_gain():
    estimator = scripted([1] * 9, patience=2, scoring=scorer_of([0, 1, 2, math.nan, math.nan]))
    assert_ended(estimator.fit(X, Y), "patience", 4, 2)


def test_min_iter_holds_patience_back():
    estimator = scripted([1, 2, 2, 2, 0.5, 2, 2], patience=1, min_iter=5).fit(X, Y)
    assert_ended(estimator, "patience", 6, 5)


@pytest.mark.parametrize("broken", [math.nan, math.inf, -math.inf])
def test_a_loss_that_is_not_finite_is_divergence(broken):
    with pytest.warns(ConvergenceWarning, match=f"validation loss became {broken}"):
        assert_ended(scripted([4, 3, broken, 1], min_iter=9).fit(X, Y), "diverged", 3, 2)


@pytest.mark.parametrize("fraction", [0.25, None])
def test_nan_from_the_first_epoch_is_an_error(fraction):
    estimator = regressor(callbacks=[At(1, poison, "on_epoch_begin")], validation_fraction=fraction)
    with pytest.raises(ValueError, match=r"diverged.*lower lr"):
        estimator.fit(X, Y)
    assert not hasattr(estimator, "module_")


@pytest.mark.parametrize("patience", [0, -1, 2.5, "5"])
def test_a_bad_patience_is_refused_before_training(patience):
    with pytest.raises(ValueError, match=f"patience={patience!r}"):
        regressor(patience=patience, callbacks=[At(1, fail, "on_epoch_begin")]).fit(X, Y)


class Third(rules.Rule):
    def fires(self, epoch):
        return epoch.number == 3


@pytest.mark.parametrize(
    ("rule", "reason", "words"),
    [
        (rules.Target(1), "target", "loss of 1 met the target"),
        (rules.GeneralizationLoss(150, strip=2), "generalization_loss", "loss of 200 exceeded 150"),
        (rules.ProgressQuotient(1e-3, strip=2), "progress_quotient", "exceeded 0.001"),
        (rules.SuccessiveIncreases(2, strip=1), "successive_increases", "2 strips"),
        (rules.Patience(2, smoothing=0.1), "patience", "smoothed validation loss"),
        (Third(), "Third", "the rule Third fired"),
    ],
)
def test_a_fit_stops_where_replay_does(rule, reason, words):
    losses = [2, 1, 2, 3, 4, 5, 6, 7]
    estimator = scripted(losses, rules=[rule]).fit(X, Y)
    replayed = rules.replay(rule, losses[: estimator.n_iter_], estimator.loss_curve_)
    assert_ended(estimator, reason, replayed.n_iter, replayed.best_iter)
    assert replayed.stop_reason == reason
    assert words in estimator.stop_message_


def test_the_automatic_patience_of_the_rule_grows_with_the_best_epoch():
    growing = [rules.Patience("auto")]
    estimator = scripted([4, 3, 2, 1] + [2] * 30, rules=growing, batch_size=-1).fit(X, Y)
    assert_ended(estimator, "patience", 26, 4)


def test_a_callback_outranks_patience_and_divergence_outranks_a_callback():
    stopping = {"patience": 1, "callbacks": [Trajectory(), At(2, ask_to_stop)]}
    assert_ended(scripted([1, 2], **stopping).fit(X, Y), "callback", 2, 1)
    with pytest.warns(ConvergenceWarning, match="diverged"):
        assert_ended(scripted([1, math.nan], **stopping).fit(X, Y), "diverged", 2, 1)


def test_the_flat_parameters_keep_the_order_of_the_reasons():
    firing = {"patience": 2, "rules": [Third()], "grad_tol": 9.0, "tol": 9.0, "param_tol": 9.0}
    for name in [*firing, "max_iter"]:
        estimator = scripted([1, 2, 2], tol_patience=2, min_iter=3, **firing)
        assert_ended(estimator.fit(X, Y), name.replace("rules", "Third"), 3, 1)
        firing.pop(name, None)


def test_a_pickle_keeps_the_predictions_and_the_stop():
    estimator = regressor(rules=[Third()]).fit(X, Y)
    loaded = pickle.loads(pickle.dumps(estimator))
    np.testing.assert_array_equal(loaded.predict(X), estimator.predict(X))
    names = ["n_iter_", "best_iter_", "stop_reason_", "stop_message_", "history_"]
    for name in [*names, "loss_curve_", "validation_scores_", "best_validation_score_"]:
        assert getattr(loaded, name) == getattr(estimator, name)
    assert loaded.module_ is loaded.net_.module_
