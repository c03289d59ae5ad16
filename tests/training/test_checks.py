"""Checks after a number of steps, and whatever goes on counting epochs."""

import math
import signal

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skorch.callbacks import Callback, EpochScoring, LRScheduler
from support import (
    NOISY_LABELS,
    NOISY_X,
    At,
    Flow,
    Stateful,
    Trajectory,
    ask_to_stop,
    callback,
    classifier,
    compare,
    counting_steps,
    dense,
    dropping,
    fit_quietly,
    may_not_learn,
    regressor,
    state_of,
    values,
)
from torch import nn

from sklearn_estop import EarlyStoppingRegressor, StoppingDisplay, rules
from sklearn_estop._training import cadence

X, Y = values()  # three steps an epoch
pytestmark = may_not_learn


class Merging(nn.Sequential):
    """A change of mode rounds its weights, as merging an adapter does."""

    def __init__(self):
        super().__init__(*dense(dropout=0.2))

    def train(self, mode=True):
        if mode != self.training:
            self[0].weight.data += 100 if mode else -100
        return super().train(mode)


class Clipping(Callback):
    def on_batch_end(self, net, **kwargs):
        next(net.module_.parameters()).data.clamp_(-0.4, 0.4)


@given(
    st.sampled_from([Stateful, dropping, Merging]),
    st.sampled_from([[], [Clipping()], [LRScheduler("StepLR", step_size=1, gamma=0.5)]]),
    st.integers(1, 13),
    st.booleans(),
)
def test_checks_leave_the_path_and_the_epochs_as_they_were(module, callbacks, every, averaging):
    params = {"callbacks": [Trajectory(), *callbacks], "weight_averaging": averaging}
    by_epoch = fit_quietly(regressor(module, **params), X, Y)
    by_step = fit_quietly(regressor(module, check_every=every, **params), X, Y)
    assert callback(by_step).states == callback(by_epoch).states
    for name in ("train_loss", "valid_loss", "train_batch_count"):
        assert by_step.net_.history[:, name] == by_epoch.net_.history[:, name]
    steps = sorted({*range(every, 13, every), 12})
    assert by_step.history_["step"] == steps
    assert by_step.history_["epoch"] == [math.ceil(step / 3) for step in steps]
    assert (by_step.n_iter_, by_step.n_steps_) == (4, 12)
    assert by_step.best_validation_score_ >= max(by_step.validation_scores_)


def test_the_best_check_comes_back_and_patience_counts_checks():
    weights, scores = [], iter([0, 1, 2, 3, 5, 4, 4, 4, 9])

    def scorer(model, X, y):
        weights.append(state_of(model.module_))
        return next(scores)

    fitted = regressor(check_every=2, patience=3, scoring=scorer, max_iter=9).fit(X, Y)
    assert (fitted.n_steps_, fitted.n_iter_, fitted.best_step_, fitted.best_iter_) == (14, 5, 8, 3)
    assert state_of(fitted.module_) == weights[4]
    assert fitted.stop_message_ == (
        "Stopped after step 14, in epoch 5, because the validation score had not improved for 3 "
        "checks, and returned the weights of step 8, in epoch 3 (validation score 5)."
    )
    assert rules.replay(rules.Patience(3), -np.array(fitted.validation_scores_)) == rules.Replay(
        7, 4, "patience"
    )


def test_a_row_has_the_training_loss_since_the_last_check():
    each, pairs, epochs = (regressor(check_every=n).fit(X, Y).loss_curve_ for n in (1, 2, "epoch"))
    np.testing.assert_allclose(pairs, np.reshape(each, (-1, 2)).mean(axis=1))
    np.testing.assert_allclose(epochs, np.reshape(each, (-1, 3)).mean(axis=1))


@pytest.mark.parametrize("every", [2, 7])
@pytest.mark.parametrize("stop", [{"tol": 0.2}, {"grad_tol": 0.5}, {"param_tol": 0.1}])
def test_tolerances_count_epochs(stop, every):
    found, expected = (regressor(max_iter=99, check_every=n, **stop) for n in (every, "epoch"))
    assert found.fit(X, Y).n_steps_ == expected.fit(X, Y).n_steps_ > 6
    assert found.stop_reason_ == expected.stop_reason_ == next(iter(stop))


def test_min_iter_counts_epochs():
    fitted = regressor(check_every=2, patience=1, min_delta=9, min_iter=3).fit(X, Y)
    assert (fitted.n_steps_, fitted.stop_reason_) == (10, "patience")


def test_an_epoch_that_is_cut_short_still_ends_for_callbacks():
    scoring = EpochScoring("neg_mean_squared_error", name="score")
    fitted = regressor(check_every=2, patience=1, min_delta=9, callbacks=[scoring]).fit(X, Y)
    assert fitted.net_.history[:, "train_batch_count"] == [3, 1]
    assert fitted.net_.history[-1, "score"] == pytest.approx(fitted.validation_scores_[-1], 1e-5)


def test_a_stream_is_checked_by_steps_too():
    found, expected = (regressor(check_every=n, batch_size=22) for n in (1, "epoch"))
    for estimator in (found, expected):
        estimator.fit(Flow(X, Y), X_val=X, y_val=Y)
    assert found.history_["step"] == list(range(1, 13))
    assert found.validation_scores_[2::3] == expected.validation_scores_


def test_max_time_ends_a_fit_after_a_step_and_a_last_check():
    fitted = regressor(max_time=1e-9).fit(X, Y)
    assert (fitted.stop_reason_, fitted.n_iter_, fitted.n_steps_) == ("max_time", 1, 1)
    assert fitted.validation_scores_ == regressor(check_every=1).fit(X, Y).validation_scores_[:1]


@pytest.mark.parametrize(("presses", "steps"), [(1, [3, 5]), (2, [3])])
@pytest.mark.usefixtures("default_ctrl_c")
def test_so_does_ctrl_c_and_a_second_ends_it_at_once(presses, steps):
    def press():
        for _ in range(presses):
            signal.raise_signal(signal.SIGINT)

    estimator = regressor()
    with counting_steps(4, press), pytest.raises(KeyboardInterrupt):
        estimator.fit(X, Y)
    assert (estimator.stop_reason_, estimator.history_["step"]) == ("interrupted", steps)


def test_divergence_within_an_epoch_returns_the_best_check():
    def spoil(x, y):
        batches.append(x)
        return (x, y * torch.nan) if len(batches) == 5 else (x, y)

    batches = []
    with pytest.warns(match="diverged"):
        fitted = regressor(check_every=1, augment=spoil).fit(X, Y)
    assert (fitted.n_steps_, fitted.best_step_) == (5, 4)


def test_a_warm_start_counts_on():
    fitted = regressor(check_every=2, max_iter=1, warm_start=True).fit(X, Y).fit(X, Y)
    assert (fitted.history_["step"], fitted.history_["epoch"]) == ([2, 3, 5, 6], [1, 1, 2, 2])
    assert (fitted.n_steps_, fitted.best_step_, fitted.best_iter_) == (3, 6, 2)


def test_refit_trains_for_the_same_share_of_epochs():
    scores = iter([0, 1, 2, 1, 1, 1, 1])
    estimator = regressor(check_every=2, refit=True, scoring=lambda *_: next(scores))
    with counting_steps() as steps:
        assert estimator.fit(X, Y).best_step_ == 4
    assert len(steps) == 12 + math.ceil(4 / 3 * 4)


@pytest.mark.parametrize(
    ("params", "steps"),
    [
        ({}, [50, 100, 150]),
        ({"check_every": "epoch"}, [150]),
        ({"patience": 5}, [150]),
        ({"rules": [rules.Patience(5)]}, [150]),
        ({"callbacks": [Trajectory()]}, [150]),
        ({"module": dense}, [150]),
    ],
)
def test_auto_checks_within_an_epoch_only_where_no_count_of_epochs_is_meant(
    params, steps, monkeypatch
):
    monkeypatch.setattr(cadence, "_LEAST_WORK", 1e5)
    estimator = EarlyStoppingRegressor(batch_size=2, max_iter=1, random_state=0, **params)
    fit_quietly(estimator, *values(300), X_val=X[:9], y_val=Y[:9])
    assert estimator.history_["step"] == steps


@pytest.mark.parametrize(
    ("grid", "runs"),
    [
        ({"patience": [1, 3, "auto"], "check_every": [3]}, 2),
        ({"max_iter": [1, 2], "check_every": [3]}, 4),  # the first ends between two checks
        ({"min_iter": [1, 2], "check_every": [3], "max_time": [1e-9]}, 2),
    ],
)
def test_a_search_shares_runs_by_checks(grid, runs):
    estimator = classifier(dropping, lr=0.1, max_iter=7, batch_size=20)
    assert compare(estimator, grid, NOISY_X, NOISY_LABELS).runs == runs


def test_the_bar_and_the_plot_go_by_steps(capsys):
    fitted = regressor(check_every=2, patience=2, min_delta=9, tol=1e-9, verbose=1).fit(X, Y)
    shown = capsys.readouterr().err
    assert "step 6, train" in shown
    assert "best step 6, patience left 0" in shown
    display = StoppingDisplay.from_estimator(fitted)
    assert display.ax_.lines[0].get_xdata().tolist() == [2, 4, 6]
    assert (display.axes_[-1].get_xlabel(), display.patience_window) == ("Step", (2, 6))
    assert display.ax_.lines[-1].get_xdata()[0] == fitted.best_step_
    plt.close(display.figure_)


def test_a_candidate_that_checks_more_often_than_the_others_trains_alone(monkeypatch):
    monkeypatch.setattr(cadence, "_LEAST_WORK", 1)
    monkeypatch.setattr(cadence, "_LEAST_STEPS", 1)
    estimator = classifier(dropping, lr=0.1, max_iter=12, validation_fraction=0.1)
    assert compare(estimator, {"patience": ["auto", 1, 2]}).runs == 4


def test_a_callback_that_calls_an_epoch_off_leaves_a_last_check():
    callbacks = [At(3, ask_to_stop, "on_epoch_begin")]
    fitted = regressor(check_every=99, callbacks=callbacks).fit(X, Y)
    assert (fitted.stop_reason_, fitted.n_iter_, len(fitted.net_.history)) == ("callback", 2, 2)
    assert fitted.validation_scores_ == regressor().fit(X, Y).validation_scores_[1:2]
