"""`refit=True` trains afresh on every row, and goes on describing the run that chose the length."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import Callback, Checkpoint, EarlyStopping, EpochScoring, LRScheduler
from support import (
    ask_to_stop,
    classes,
    classifier,
    fail,
    poison,
    regressor,
    state_of,
    values,
)
from torch.optim.lr_scheduler import OneCycleLR

X, Y = values()
X_VAL, Y_VAL = values(20, seed=1)
STOPS = {"patience": 2, "max_iter": 99, "lr": 0.05}
DESCRIBING = ("n_iter_", "best_iter_", "stop_reason_", "stop_message_", "validation_scores_")


@pytest.mark.parametrize("averaging", [False, True])
@pytest.mark.parametrize("batch_size", [16, -1])
@pytest.mark.parametrize("groups", [None, np.arange(len(Y)) // 4], ids=["rows", "groups"])
def test_it_equals_a_fit_of_the_chosen_length_on_all_rows(averaging, batch_size, groups):
    shared = {"weight_averaging": averaging, "batch_size": batch_size}
    shared |= STOPS | {"preprocessor": StandardScaler()}
    chosen = regressor(**shared).fit(X, Y, groups=groups)
    refitted = regressor(**shared, refit=True).fit(X, Y, groups=groups)
    whole = regressor(**shared | {"max_iter": chosen.best_iter_}, validation_fraction=None)
    np.testing.assert_array_equal(refitted.predict(X_VAL), whole.fit(X, Y).predict(X_VAL))
    assert refitted.preprocessor_.n_samples_seen_ == len(X)
    assert refitted.module_ is refitted.net_.module_
    for name in (*DESCRIBING, "loss_curve_", "best_validation_score_"):
        assert getattr(refitted, name) == getattr(chosen, name)
    np.testing.assert_array_equal(refitted.validation_indices_, chosen.validation_indices_)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_the_rows_of_x_val_are_trained_on_with_their_weights(form):
    y, y_val, weights = classes()[1], classes(20, seed=1)[1], np.linspace(0, 2, 20)
    shared = STOPS | {"module": None, "lr": 0.01, "class_weight": "balanced"}
    refitted = classifier(**shared, refit=True)
    refitted.fit(form(X), y, X_val=form(X_VAL), y_val=y_val, sample_weight_val=weights)
    whole = classifier(**shared | {"max_iter": refitted.best_iter_}, validation_fraction=None)
    whole.fit(form(np.r_[X, X_VAL]), np.r_[y, y_val], np.r_[np.ones(len(y)), weights])
    np.testing.assert_array_equal(refitted.predict_proba(form(X)), whole.predict_proba(form(X)))


def test_callbacks_that_monitor_validation_repeat_their_decisions(tmp_path):
    callbacks = [
        EpochScoring("r2", lower_is_better=False),
        LRScheduler("ReduceLROnPlateau", "valid_loss", patience=0, threshold=0.1, factor=0.8),
        Checkpoint("r2_best", dirname=str(tmp_path)),
        EarlyStopping(patience=3),
    ]
    estimator = regressor(callbacks=callbacks, refit=True, max_iter=99, lr=0.01).fit(X, Y)
    rates = estimator.history_["lr"][: estimator.best_iter_]
    assert estimator.net_.history[:, "event_lr"] == rates
    assert rates[-1] < rates[0]


def test_the_snapshot_file_holds_the_refitted_weights(tmp_path):
    estimator = regressor(**STOPS, refit=True, snapshot_dir=tmp_path).fit(X, Y)
    stored = torch.load(estimator.snapshot_path_, weights_only=True)["state_dict"]
    torch.testing.assert_close(stored, estimator.module_.state_dict(), atol=0, rtol=0)


class InTheRefit(Callback):
    def __init__(self, epoch, action):
        self.epoch, self.action = epoch, action

    def on_epoch_begin(self, net, dataset_valid, **kwargs):
        if dataset_valid is None and len(net.history) == self.epoch:
            self.action(net)


@pytest.mark.parametrize("epoch", [1, 2])
@pytest.mark.parametrize("action", [poison, ask_to_stop, fail])
def test_a_refit_that_does_not_finish_keeps_the_model_from_before(epoch, action):
    estimator = regressor(**STOPS, refit=True, callbacks=[InTheRefit(epoch, action)])
    with (
        pytest.raises(ZeroDivisionError)
        if action is fail
        else pytest.warns(ConvergenceWarning, match="refit stopped")
    ):
        estimator.fit(X, Y)
    assert state_of(estimator.module_) == state_of(regressor(**STOPS).fit(X, Y).module_)


def test_a_refitted_model_takes_partial_fit_but_no_warm_start():
    estimator = regressor(**STOPS, refit=True, warm_start=True).fit(X, Y)
    with pytest.raises(ValueError, match="refit=False"):
        estimator.fit(X, Y)
    before = estimator.n_iter_
    assert estimator.partial_fit(X, Y).best_iter_ == len(estimator.loss_curve_) == before + 1


@pytest.mark.parametrize("batch_size", [5, 16, 60])
def test_a_schedule_of_steps_is_not_overrun(batch_size):
    X, y = values(100)
    steps = 4 * -(-75 // batch_size)
    cycle = LRScheduler(OneCycleLR, max_lr=0.01, total_steps=steps, step_every="batch")
    fitted = regressor(callbacks=[cycle], batch_size=batch_size, refit=True).fit(X, y)
    assert fitted.best_iter_ == 4
    assert 0.8 * steps <= sum(fitted.net_.history[:, "train_batch_count"]) <= steps
