"""Fits and scores candidates on one train-test split."""

import time
import traceback
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._estimators.base import BaseEarlyStopping
from .._estimators.sklearn_callbacks import Task
from ..rules import StopReason
from . import private_api
from .grouping import final_step, trains_folds
from .routing import with_groups
from .rows import for_scorer, stand_in, take_rows


@dataclass(frozen=True)
class Problem:
    """What all the fits of a search have in common. `groups` is None under metadata routing."""

    estimator: Any
    X: Any
    y: Any
    fit_params: dict[str, Any]
    groups: Any
    scorer: Any
    score_params: dict[str, Any]
    error_score: Any
    return_train_score: bool
    has_own_scoring: bool


@dataclass(frozen=True)
class Scores:
    """Numbers, or dicts of numbers by metric. `train` is None unless it was asked for."""

    test: Any
    train: Any
    seconds: float


@dataclass(frozen=True)
class Outcome:
    """How one candidate fared on one split. `error` is the traceback of a failed fit."""

    scores: Scores
    fit_time: float
    n_iter: float = np.nan
    best_iter: float = np.nan
    stop_reason: StopReason | None = None
    error: str | None = None

    @classmethod
    def of(cls, final: Any, scores: Scores, fit_time: float) -> Outcome:
        if trains_folds(final):
            return cls(scores, fit_time, final.n_iter_.mean(), final.best_iter_.mean())
        if not isinstance(final, BaseEarlyStopping):
            return cls(scores, fit_time)
        return cls(scores, fit_time, final.n_iter_, final.best_iter_, final.stop_reason_)


class Fold:
    """One split's rows. The first fit on them reports to `task`."""

    def __init__(self, problem: Problem, estimator: Any, split: Any, task: Task) -> None:
        self.problem, self._task = problem, task
        X, y, (train, test) = problem.X, problem.y, map(np.asarray, split)
        self._train = take_rows(estimator, X, y, train)
        self._test = take_rows(estimator, X, y, test, train)
        self._scored_train = self._train
        if problem.has_own_scoring:
            self._test = for_scorer(*self._test)
            if problem.return_train_score:
                self._scored_train = for_scorer(*self._train)
        X = stand_in(X)
        fit_params = with_groups(estimator, problem.fit_params, problem.groups)
        self._fit_params = private_api.take_params(X, fit_params, train)
        self._train_params = private_api.take_params(X, problem.score_params, train)
        self._test_params = private_api.take_params(X, problem.score_params, test)

    def fit(self, estimator: Any) -> None:
        task, self._task = self._task, Task()
        task.fit(estimator, *self._train, self._fit_params)

    def score(self, estimator: Any) -> Scores:
        scorer, on_error = self.problem.scorer, self.problem.error_score
        started = time.perf_counter()
        test = private_api.score(estimator, *self._test, scorer, self._test_params, on_error)
        seconds, train = time.perf_counter() - started, None
        if self.problem.return_train_score:
            train = private_api.score(
                estimator, *self._scored_train, scorer, self._train_params, on_error
            )
        return Scores(test, train, seconds)

    def fit_and_score(self, estimator: Any) -> Outcome:
        """Give a candidate a run of its own, as `GridSearchCV` does."""
        started = time.perf_counter()
        try:
            self.fit(estimator)
        except Exception:
            return self.failure(time.perf_counter() - started)
        seconds = time.perf_counter() - started
        return Outcome.of(final_step(estimator), self.score(estimator), seconds)

    def failure(self, fit_time: float) -> Outcome:
        """Record the exception that is being handled, or raise it if `error_score` says so."""
        if (failed := self.problem.error_score) == "raise":
            raise
        if metrics := private_api.named_scorers(self.problem.scorer):
            failed = dict.fromkeys(metrics, failed)
        scores = Scores(failed, failed if self.problem.return_train_score else None, 0.0)
        return Outcome(scores, fit_time, error=traceback.format_exc())
