"""`warm_start` and `partial_fit` go on from the fitted model, and change nothing else."""

import copy
import pickle

import numpy as np
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning
from skorch.callbacks import LRScheduler
from support import (
    At,
    Stateful,
    Trajectory,
    callback,
    classes,
    classifier,
    dense,
    fail,
    poison,
    regressor,
    seeded,
    state_of,
    values,
)
from torch import nn, optim

X, Y = values()
ALL_ROWS = {"validation_fraction": None}
SETTINGS = {
    "default optimizer": {"optimizer": None},
    "momentum": {"optimizer": optim.SGD, "optimizer__momentum": 0.9},
    "adagrad": {"optimizer": optim.Adagrad},
    "lbfgs": {"optimizer": optim.LBFGS, "optimizer__max_iter": 2, "batch_size": -1},
    "steps": {"callbacks": [LRScheduler("StepLR", step_size=1, gamma=0.5)]},
    "by batch": {"callbacks": [LRScheduler("CosineAnnealingLR", T_max=30, step_every="batch")]},
    "plateau": {"callbacks": [LRScheduler("ReduceLROnPlateau", patience=2, threshold=0.9)]},
}


def pickled(estimator):
    return pickle.loads(pickle.dumps(estimator))


@pytest.mark.parametrize("between", [lambda same: same, pickled], ids=["live", "pickled"])
@pytest.mark.parametrize("name", SETTINGS)
def test_two_calls_equal_one_long_one(name, between):
    settings = ALL_ROWS | SETTINGS[name] | {"module": seeded(Stateful)}
    long = regressor(max_iter=6, **settings).fit(X, Y)
    twice = between(regressor(max_iter=3, warm_start=True, **settings).fit(X, Y)).fit(X, Y)
    assert state_of(twice.module_) == state_of(long.module_)
    assert (twice.n_iter_, twice.best_iter_) == (3, 6)
    for column in ("epoch", "train_loss", "lr"):
        assert twice.history_[column] == long.history_[column]


@pytest.mark.parametrize("name", [name for name in SETTINGS if name != "default optimizer"])
def test_each_partial_fit_is_one_epoch(name):
    settings = ALL_ROWS | SETTINGS[name]
    stepwise = regressor(**settings)
    for _ in range(4):
        stepwise.partial_fit(X, Y)
    assert state_of(stepwise.module_) == state_of(regressor(**settings).fit(X, Y).module_)
    assert (stepwise.n_iter_, stepwise.best_iter_, stepwise.validation_scores_) == (1, 4, None)


def test_partial_fit_learns_from_chunks_that_lack_a_class():
    X, y = classes(400)
    estimator = classifier().partial_fit(X[y < 2], y[y < 2], classes=[0, 1, 2])
    assert 2 not in estimator.predict(X)
    for chunk in np.split(np.arange(400), 5):
        estimator.partial_fit(X[chunk], y[chunk])
    assert np.mean(estimator.predict(X[y == 2]) == 2) > 0.5


@pytest.mark.parametrize("averaging", [False, True])
@pytest.mark.parametrize("on_disk", [False, True])
def test_the_earlier_best_still_counts_and_patience_starts_afresh(averaging, on_disk, tmp_path):
    settings = {"weight_averaging": averaging, "snapshot_dir": tmp_path if on_disk else None}
    estimator = regressor(patience=3, max_iter=99, lr=0.05, warm_start=True, **settings).fit(X, Y)
    first = copy.deepcopy(estimator)
    estimator.set_params(lr=0.0).fit(X, Y)  # ties with the earlier best in every epoch
    assert (estimator.stop_reason_, estimator.n_iter_) == ("patience", 3)
    assert estimator.validation_scores_ == [
        *first.validation_scores_,
        *[first.best_validation_score_] * 3,
    ]
    assert estimator.best_iter_ == first.best_iter_
    assert state_of(estimator.module_) == state_of(first.module_)
    np.testing.assert_array_equal(estimator.validation_indices_, first.validation_indices_)


def test_a_later_best_is_numbered_by_the_whole_history():
    estimator = regressor(max_iter=2, lr=0.005, warm_start=True).fit(X, Y).fit(X, Y)
    assert estimator.best_iter_ == 4 == np.argmax(estimator.validation_scores_) + 1
    assert estimator.net_.history[:, "epoch"] == estimator.history_["epoch"]


def test_the_earlier_best_is_scored_on_the_new_validation_rows():
    estimator = regressor(warm_start=True).fit(X, Y, X_val=X, y_val=Y)
    with pytest.warns(UserWarning, match="y_val seems to be in other units"):
        estimator.set_params(lr=0.0).fit(X, Y, X_val=X, y_val=Y + 10)
    error = np.mean((estimator.predict(X) - Y - 10) ** 2)
    assert estimator.best_validation_score_ == pytest.approx(-error, 1e-5)


def test_changed_parameters_take_effect():
    halving = [LRScheduler("StepLR", step_size=1, gamma=0.5)]
    estimator = regressor(max_iter=2, warm_start=True, **ALL_ROWS).fit(X, Y)
    for change in ({"lr": 0.4}, {"callbacks": halving}, {"lr": 0.8}, {"callbacks": None}):
        estimator.set_params(**change).fit(X, Y)
    assert estimator.history_["lr"] == [0.02, 0.02, 0.4, 0.4, 0.4, 0.2, 0.8, 0.4, 0.8, 0.8]
    assert {state["step"].item() for state in estimator.net_.optimizer_.state.values()} == {40}
    for delta in (1.0, 0.1):
        estimator.set_params(criterion=nn.HuberLoss(delta=delta), optimizer=optim.SGD).fit(X, Y)
        assert estimator.net_.criterion_.delta == delta
    assert type(estimator.net_.optimizer_) is optim.SGD


@pytest.mark.parametrize("change", [{"module": seeded(dense, 1)}, {"module__dropout": 0.5}])
def test_another_module_is_refused(change):
    module = dense if "module__dropout" in change else seeded(dense)
    estimator = regressor(module, warm_start=True).fit(X, Y)
    with pytest.raises(ValueError, match="warm_start=False"):
        estimator.set_params(**change).fit(X, Y)


@pytest.mark.parametrize("fraction", [None, 0.25])
def test_training_goes_on_after_divergence(fraction):
    callbacks = [At(3, poison, "on_epoch_begin")]
    estimator = regressor(warm_start=True, callbacks=callbacks, validation_fraction=fraction)
    with pytest.warns(ConvergenceWarning, match="diverged"):
        estimator.fit(X, Y)
    assert estimator.fit(X, Y).stop_reason_ == "max_iter"
    assert estimator.loss_curve_[-1] < estimator.loss_curve_[1]


def test_a_warm_start_that_diverges_at_once_keeps_the_earlier_weights():
    estimator = regressor(warm_start=True, callbacks=[At(5, poison, "on_epoch_begin")]).fit(X, Y)
    before = state_of(estimator.module_), estimator.best_iter_
    with pytest.warns(ConvergenceWarning, match="diverged"):
        estimator.fit(X, Y)
    assert (state_of(estimator.module_), estimator.best_iter_) == before


def fitted_state(estimator):
    net = estimator.net_
    moments = [state["exp_avg"].tolist() for state in net.optimizer_.state.values()]
    recorded = copy.deepcopy((list(net.history), estimator.history_, callback(estimator).states))
    return state_of(estimator.module_), moments, recorded, estimator.stop_message_, net.lr


@pytest.mark.parametrize("call", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("change", "error"),
    [
        (
            {
                "callbacks": [
                    Trajectory(),
                    At(5, poison, "on_epoch_begin"),
                    At(5, fail, "on_epoch_begin"),
                ]
            },
            ZeroDivisionError,
        ),
        ({"lr": 0.5, "optimizer__no_such_option": 1}, ValueError),
    ],
)
def test_a_call_that_completes_no_epoch_leaves_the_estimator_as_it_was(call, change, error):
    estimator = regressor(warm_start=True, callbacks=[Trajectory()]).fit(X, Y)
    before = fitted_state(estimator)
    with pytest.raises(error):
        getattr(estimator.set_params(**change), call)(X, Y)
    assert fitted_state(estimator) == before


@pytest.mark.parametrize("call", ["fit", "partial_fit"])
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled])
def test_going_on_leaves_an_earlier_copy_alone(call, duplicate):
    estimator = regressor(warm_start=True, callbacks=[Trajectory()], lr=0.005).fit(X, Y)
    earlier = duplicate(estimator)
    before = fitted_state(earlier)
    getattr(estimator, call)(X, Y)
    assert fitted_state(earlier) == before
    assert len(callback(estimator).states) == len(estimator.loss_curve_) > 4
    assert state_of(getattr(earlier, call)(X, Y).module_) == state_of(estimator.module_)


def test_an_optimizer_may_keep_state_that_belongs_to_no_weight():
    class CountsSteps(torch.optim.SGD):
        def step(self, closure):
            self.state["steps"] = self.state.get("steps", torch.zeros(())) + 1
            return super().step(closure)

    fitted = regressor(optimizer=CountsSteps, warm_start=True).fit(X, Y).fit(X, Y)
    steps = sum(fitted.net_.history[:, "train_batch_count"])
    assert fitted.net_.optimizer_.state["steps"] == steps
