"""What holds for every fit, over generated modules, optimizers and stop settings."""

import pickle
import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.metrics import get_scorer
from skorch.callbacks import EpochScoring, Freezer, LRScheduler
from support import (
    At,
    Stateful,
    Trajectory,
    ask_to_stop,
    callback,
    fail,
    fit_quietly,
    may_not_learn,
    poison,
    regressor,
    seeded,
    state_of,
    values,
)
from torch import optim

from sklearn_estop import rules
from sklearn_estop._model.snapshot import Snapshot
from sklearn_estop._training.state import TrainState

X, Y = values(40)
kinds = st.sets(st.sampled_from(Stateful.KINDS)).map(sorted)
optimizers = st.sampled_from(
    [
        {"optimizer": None, "lr": 0.1},
        {"optimizer": optim.Adam, "lr": 0.2},
        {"optimizer": optim.SGD, "lr": 0.1, "optimizer__momentum": 0.9},
        {"optimizer": optim.RMSprop, "lr": 0.05},
        {"optimizer": optim.LBFGS, "lr": 0.2, "optimizer__max_iter": 2, "batch_size": -1},
    ]
)
stops = st.sampled_from(
    [
        {},
        {"patience": 1},
        {"patience": 2, "min_delta": 0.5},
        {"patience": 1, "min_iter": 4},
        {"tol": 0.5, "tol_patience": 2},
        {"grad_tol": 0.9, "tol_patience": 1},
        {"param_tol": 0.3, "tol_patience": 2},
        {"max_time": 1e-9},
        {"rules": [rules.GeneralizationLoss(1, strip=2)]},
        {"callbacks": [At(4, ask_to_stop)]},
        {"callbacks": [At(4, poison, "on_epoch_begin")]},
        {"callbacks": [At(4, fail)]},
    ]
)


@st.composite
def estimators(draw):
    """With weight averaging on and off, and with snapshots in memory and on disk."""
    estimator = regressor(
        Stateful,
        module__kinds=draw(kinds),
        weight_averaging=draw(st.booleans()),
        random_state=draw(st.integers(0, 99)),
        snapshot_dir=draw(st.sampled_from([None, "on disk"])),
        max_iter=6,
    )
    return estimator.set_params(**draw(optimizers))


@contextmanager
def folder_for(estimator):
    with tempfile.TemporaryDirectory() as folder:
        yield estimator.set_params(snapshot_dir=estimator.snapshot_dir and folder)


def fitted(estimator, **params):
    return fit_quietly(clone(estimator).set_params(**params), X, Y)


def check_the_best_comes_back(estimator, stop, scoring):
    with folder_for(estimator), suppress(ZeroDivisionError):
        fit_quietly(estimator.set_params(scoring=scoring, **stop), X, Y)
    curve, held = estimator.validation_scores_, estimator.validation_indices_
    scorer = get_scorer("neg_mean_squared_error" if scoring == "loss" else scoring)
    assert estimator.n_iter_ == len(curve)
    untrained = clone(estimator).set_params(lr=0.0, max_iter=1, grad_tol=None, snapshot_dir=None)
    with mock.patch.object(TrainState, "leader", property(lambda state: state.start)):
        curve = [fit_quietly(untrained, X, Y).best_validation_score_, *curve]
    assert scorer(estimator, X[held], Y[held]) == pytest.approx(np.nanmax(curve), 1e-5, 1e-6)
    assert estimator.best_validation_score_ == np.nanmax(curve)
    assert estimator.best_iter_ == np.nanargmax(curve)
    assert not any(layer.training for layer in estimator.module_.modules())


best_cases = given(estimators(), stops, st.sampled_from(["loss", "neg_median_absolute_error"]))


@settings(max_examples=3 * settings().max_examples)
@best_cases
def test_the_best_comes_back_whatever_ended_the_fit(estimator, stop, scoring):
    check_the_best_comes_back(estimator, stop, scoring)


def test_the_best_does_not_come_back_from_a_plain_state_dict(monkeypatch):
    def keep(self, state):
        self._state = self._layers[""].state_dict()

    monkeypatch.setattr(Snapshot, "_keep", keep)
    monkeypatch.setattr(Snapshot, "weights_have_moved", lambda snapshot: True)
    once = settings(phases=[Phase.generate], report_multiple_bugs=False)
    with pytest.raises(AssertionError):
        once(best_cases(check_the_best_comes_back))()


@given(estimators())
def test_later_steps_do_not_change_the_weights_that_were_kept(estimator):
    with folder_for(estimator):
        longer = fitted(estimator)
        shorter = fitted(estimator, max_iter=max(1, longer.best_iter_))
    assert state_of(longer.module_) == state_of(shorter.module_)


@given(estimators(), st.booleans())
def test_without_validation_the_last_weights_come_back_or_the_best_finite(estimator, diverges):
    callbacks = [Trajectory(), At(5 * diverges, poison, "on_epoch_begin")]
    with folder_for(estimator):
        found = fitted(estimator, validation_fraction=None, callbacks=callbacks)
        assert found.best_iter_ == (np.nanargmin(found.loss_curve_) + 1 if diverges else 6)
        there = fitted(estimator, validation_fraction=None, max_iter=found.best_iter_)
    assert state_of(found.module_) == state_of(there.module_)
    if not estimator.weight_averaging:
        assert state_of(found.module_) == callback(found).states[found.best_iter_ - 1]


def noisy_scorer(estimator, X, y):
    torch.rand(3), np.random.rand(), random.random()
    return estimator.score(X, y)


watching = st.sampled_from(
    [
        {"patience": 1},
        {"patience": 2, "min_delta": 0.1},
        {"max_iter": 3},
        {"grad_tol": 1e-9},
        {"param_tol": 1e-9},
        {"verbose": 1},
        {"scoring": noisy_scorer},
        {"weight_averaging": True},
        {"weight_averaging": False},
    ]
)


@settings(max_examples=2 * settings().max_examples)
@given(estimators(), watching)
def test_watching_changes_nothing(estimator, change):
    with folder_for(estimator.set_params(callbacks=[Trajectory()])):
        whole, watched = fitted(estimator), fitted(estimator, **change)
    n = watched.n_iter_
    assert callback(watched).states == callback(whole).states[:n]
    assert watched.loss_curve_ == whole.loss_curve_[:n]
    if "weight_averaging" not in change:
        assert watched.history_["valid_loss"] == whole.history_["valid_loss"][:n]


def global_generators():
    return pickle.dumps((torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()))


@may_not_learn
@given(estimators())
def test_one_integer_reproduces_a_fit_and_spares_the_global_generators(estimator):
    with folder_for(estimator.set_params(max_iter=3, scoring=noisy_scorer)):
        before = global_generators()
        serial = fitted(estimator)
        with ThreadPoolExecutor(2) as pool:
            threaded = list(pool.map(lambda twin: twin.fit(X, Y), map(clone, [estimator] * 2)))
        assert global_generators() == before
        torch.rand(1), np.random.rand(), random.random()
        again, other = fitted(estimator), fitted(estimator, random_state=100)
    for twin in (*threaded, again):
        assert state_of(twin.module_) == state_of(serial.module_)
        assert twin.validation_scores_ == serial.validation_scores_
    assert state_of(other.module_) != state_of(serial.module_)


class WritesToItsInput(Stateful):
    def forward(self, X):
        return super().forward(X.mul_(2))


@given(estimators(), st.booleans())
def test_nothing_passed_in_changes_and_a_fit_forgets_the_one_before(estimator, refit):
    module = seeded(lambda: WritesToItsInput(estimator.module__kinds))
    params = {k: v for k, v in estimator.get_params(deep=False).items() if k != "module__kinds"}
    callbacks = [Trajectory(), Freezer("last.bias", at=2), EpochScoring("r2")]
    callbacks.append(LRScheduler("StepLR", step_size=1))
    given_rules = [rules.Patience(2)]
    params |= {"module": module, "callbacks": callbacks, "rules": given_rules, "refit": refit}
    data = X.copy(), Y.copy(), np.linspace(0.5, 2, len(Y))

    def passed_in():
        grads = [weight.grad for weight in module.parameters()]
        return pickle.dumps(
            (state_of(module), module.training, grads, callbacks, given_rules, data)
        )

    before = passed_in()
    with folder_for(regressor(**params | {"max_iter": 3})) as used:
        fresh = fit_quietly(clone(used), *data)
        fit_quietly(fit_quietly(used, *values(30, seed=1)), *data).predict(data[0])
    assert passed_in() == before
    assert state_of(used.module_) == state_of(fresh.module_)
    assert used.validation_scores_ == fresh.validation_scores_
    assert used.stop_message_ == fresh.stop_message_
