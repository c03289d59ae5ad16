"""One run that stands for the fits of several candidates.

It only ever settles a candidate whose own fit would have succeeded in just that way. Anything
else, from a rule that raises to an error in training, leaves the candidate to a run of its own.
"""

import copy
import time
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any

from sklearn.callback import CallbackContext
from sklearn.metrics import get_scorer

from .._estimators import report
from .._estimators.classifier import EarlyStoppingClassifier
from .._estimators.fitting import Fitting
from .._estimators.parameters import build_monitor
from .._estimators.regressor import EarlyStoppingRegressor
from .._training.layers import is_plain
from ..rules._monitor import Monitor
from ..rules._record import Epoch, Stop, StopReason
from . import generators, stock
from .fold import Fold, Outcome, Scores
from .grouping import Candidate, final_step, nesting


@dataclass(frozen=True)
class _Ending:
    outcome: Outcome
    stop: Stop
    message: str
    had_rules: bool


class SharedRun:
    """The referee of the run: it scores each candidate at the moment that its rules fire.

    `estimator` is configured as any of the candidates. No candidate's weights are kept.
    """

    def __init__(self, estimator: Any, candidates: list[Candidate], fold: Fold) -> None:
        self._estimator, self._final, self._fold = estimator, final_step(estimator), fold
        self._stops = {candidate.index: candidate.stops for candidate in candidates}
        self._waiting: dict[int, Monitor] = {}
        self._ended: dict[int, _Ending] = {}
        self._known_scores: dict[Hashable, Scores] = {}
        self._only_predicts = _only_predicts(fold.problem.scorer, self._final)
        self._started, self._seconds_scoring = time.perf_counter(), 0.0
        self.needs: set[str] = set()
        self.scorer_drew = False

    def execute(self) -> dict[int, Outcome]:
        """Train, and return the outcomes of the candidates that it could settle, by index."""
        # Only a progress bar reads these, and no one candidate's patience is the run's.
        longest = max(stops["max_iter"] for stops in self._stops.values())
        self._final.set_params(max_iter=longest, patience=None, rules=None)
        self._final._referee = self._enter
        with suppress(Exception):
            self._fold.fit(self._estimator)
            self._follow_outside_stop(self._fitting.run.stop)
        outcomes = {}
        for index, ending in self._ended.items():
            epochs = self._fitting.run.epochs[: int(ending.outcome.n_iter)]
            with suppress(Warning):  # a filter that turns it into an error fails the fit
                report.warn_if_unfinished(ending.stop, ending.message, epochs, ending.had_rules)
                outcomes[index] = ending.outcome
        vars(self).pop("_fitting", None)  # both refer back to this object, and hold the data
        vars(self._final).pop("_referee", None)
        return outcomes

    def update(self, epoch: Epoch) -> Stop | None:
        epoch = replace(epoch, elapsed=epoch.elapsed - self._seconds_scoring)
        stop = None
        for index, monitor in list(self._waiting.items()):
            try:
                if (fired := monitor.update(epoch)) is None:
                    continue
                stop = fired
                self._settle(index, fired)
            except Exception:
                stop = stop or Stop(StopReason.ERROR, "a rule raised an exception")
            del self._waiting[index]
        return None if self._waiting else stop

    def _enter(self, fitting: Fitting) -> "SharedRun":
        self._fitting = fitting
        del self._final._referee  # a scorer gets an ordinary estimator
        for index, stops in self._stops.items():
            with suppress(ValueError):  # a rule that needs validation rows, without any
                params = vars(fitting.draft) | stops
                self._waiting[index] = build_monitor(params, fitting.valid is not None)
                self.needs |= self._waiting[index].needs
        return self

    def _follow_outside_stop(self, stop: Stop | None) -> None:
        if stop is None or stop.reason is not StopReason.CALLBACK:
            return
        # A callback outranks a rule that fired in the same epoch, but not if it spoke in the next.
        last = len(self._fitting.run.epochs)
        self._ended = {i: end for i, end in self._ended.items() if end.outcome.n_iter < last}
        for index in self._waiting:
            self._settle(index, stop)

    def _settle(self, index: int, stop: Stop) -> None:
        fitting, began = self._fitting, time.perf_counter()
        fit_time = began - self._started - self._seconds_scoring
        if not fitting.has_result(stop):
            return
        try:
            fitting.describe(stop)
            scores = self._score(index, stop)
        finally:
            self._seconds_scoring += time.perf_counter() - began
        outcome = Outcome.of(fitting.draft, scores, fit_time)
        had_rules = not self._waiting[index].has_only_budgets
        self._ended[index] = _Ending(outcome, stop, fitting.draft.stop_message_, had_rules)

    def _score(self, index: int, stop: Stop) -> Scores:
        draft = self._fitting.draft
        model = draft.best_iter_, _counters(draft.module_)
        if model in self._known_scores:
            return self._known_scores[model]
        with self._fitting.as_if_ended(stop):
            estimator = self._estimator
            if not (self._only_predicts and is_plain(draft.module_)):
                estimator = _copy(estimator)  # so that scoring cannot disturb the run
                final_step(estimator).set_params(**self._stops[index])
            before = generators.state()
            scores = self._fold.score(estimator)
        self.scorer_drew |= generators.state() != before
        if self._only_predicts and not self.scorer_drew:
            self._known_scores[model] = scores
        return scores


def _only_predicts(scorer: Any, final: Any) -> bool:
    """Whether the scores depend on nothing but the predictions, as scikit-learn's own do."""
    scorers = (stock.named_scorers(scorer) or {"": scorer}).values()
    home = type(get_scorer("accuracy")).__module__
    is_ours = type(final) in (EarlyStoppingClassifier, EarlyStoppingRegressor)
    return is_ours and all(type(each).__module__ == home for each in scorers)


def _copy(estimator: Any) -> Any:
    """Copy an estimator in mid-fit, but not its link to the tree of all the search's tasks."""
    values = (value for _, step in nesting(estimator) for value in vars(step).values())
    return copy.deepcopy(estimator, {id(v): v for v in values if isinstance(v, CallbackContext)})


def _counters(module: Any) -> Hashable:
    """The numbers in a module's attributes, which a snapshot leaves as they are."""
    layers = (vars(layer).values() for layer in module.modules())
    return tuple(value for values in layers for value in values if isinstance(value, Number))
