"""The invariants across calls: fit, partial_fit, warm starts, set_params, clone and pickling."""

import copy
import pickle
import random
import warnings

import numpy as np
import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from sklearn.base import clone
from skorch.callbacks import LRScheduler
from support import Stateful, clean_values, regressor, seeded, state_of
from torch import nn, optim

X, Y = clean_values(150)
spans = st.sampled_from([range(50), range(100), range(50, 100), range(100, 150), range(149, 0, -2)])
changes = st.sampled_from(
    [
        *({"warm_start": on} for on in (True, False)),
        *({"weight_averaging": on} for on in (True, False)),
        *({"validation_fraction": share} for share in (None, 0.2, 0.4)),
        *({"optimizer": None, "lr": "auto"}, {"optimizer": optim.SGD, "lr": 0.05}, {"lr": 0.3}),
        *({"criterion": nn.L1Loss}, {"criterion": None}),
        *({"patience": 1}, {"max_iter": 1}, {"batch_size": 7}, {"random_state": 1}),
        *({"scoring": "neg_median_absolute_error"}, {"scoring": "loss"}),
        {"callbacks": [LRScheduler("StepLR", step_size=2)]},
    ]
)


def generators():
    return pickle.dumps((torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()))


def outcome(estimator):
    report = estimator.loss_curve_, estimator.best_iter_, estimator.stop_message_
    return state_of(estimator.module_), estimator.predict(X).tobytes(), report


def validation_score(estimator, rows):
    errors = np.abs(estimator.predict(X[rows]) - Y[rows])
    if estimator.scoring != "loss":
        return -np.median(errors)
    return -np.mean(errors if estimator.criterion else errors**2)


class Calls(RuleBasedStateMachine):
    """`estimator` is pickled and copied between calls, and `twin` never is."""

    @initialize(own=st.booleans(), warm_start=st.booleans())
    def build(self, own, warm_start):
        self.given = seeded(Stateful)
        self.given_state = state_of(self.given)
        self.estimator = regressor(self.given if own else None, max_iter=3, warm_start=warm_start)
        self.twin, self.trained_on, self.published = clone(self.estimator), set(), []

    def call(self, method, rows):
        """Return whether it trained. A refusal must leave the estimator as it was."""
        before = outcome(self.estimator) if self.published else None
        refusals, drawn = [], generators()
        for each in (self.estimator, self.twin):
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                try:
                    getattr(each, method)(X[rows], Y[rows])
                except ValueError as error:
                    refusals.append(str(error))
        assert generators() == drawn
        if refusals:
            assert ["warm_start cannot hold out" in text for text in refusals] == [True, True]
            assert outcome(self.estimator) == before
            return False
        self.published.append((self.estimator.module_, state_of(self.estimator.module_)))
        return True

    @rule(rows=spans)
    def fit(self, rows):
        estimator, rows = self.estimator, np.array(rows)
        earlier = copy.copy(estimator) if self.published and estimator.warm_start else None
        if not self.call("fit", rows):
            return
        if earlier is None:
            self.trained_on = set()
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                assert outcome(clone(estimator).fit(X[rows], Y[rows])) == outcome(estimator)
        n_before = len(earlier.loss_curve_) if earlier else 0
        assert len(estimator.loss_curve_) == n_before + estimator.n_iter_
        held = (
            rows[:0]
            if estimator.validation_indices_ is None
            else rows[estimator.validation_indices_]
        )
        assert not self.trained_on & set(held)
        self.trained_on |= set(rows) - set(held)
        if len(held):
            best = estimator.best_validation_score_
            assert best == pytest.approx(validation_score(estimator, held), rel=1e-4, abs=1e-6)
            assert best >= np.nanmax(estimator.validation_scores_[n_before:])
            assert earlier is None or best >= validation_score(earlier, held) * (1 + 1e-4) - 1e-6

    @rule(rows=spans)
    def partial_fit(self, rows):
        assert self.call("partial_fit", np.array(rows))
        self.trained_on |= set(rows)
        assert self.estimator.best_iter_ == len(self.estimator.loss_curve_)

    @rule(params=changes)
    def set_params(self, params):
        before = outcome(self.estimator) if self.published else None
        for each in (self.estimator, self.twin):
            each.set_params(**params)
        assert before is None or outcome(self.estimator) == before

    @rule(how=st.sampled_from([lambda each: pickle.loads(pickle.dumps(each)), copy.deepcopy]))
    def store(self, how):
        self.estimator = how(self.estimator)

    @precondition(lambda self: len(self.published) > 2)
    @rule()
    def start_again(self):
        self.estimator, self.twin = clone(self.estimator), clone(self.twin)
        self.trained_on, self.published = set(), []
        assert not hasattr(self.estimator, "module_")

    @invariant()
    def storing_changes_nothing(self):
        assert not self.published or outcome(self.estimator) == outcome(self.twin)

    @invariant()
    def nothing_given_or_returned_earlier_changes(self):
        assert state_of(self.given) == self.given_state
        assert all(state_of(module) == state for module, state in self.published)


TestCalls = Calls.TestCase
TestCalls.settings = settings(max_examples=2 * settings().max_examples, stateful_step_count=12)
