"""One run that stands for the fits of several candidates."""

import copy
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sklearn.pipeline import Pipeline

from .._estimators.fit import Fit
from .._estimators.parameters import read_check_every, read_stop_settings
from .._estimators.run import Run
from .._estimators.takeover import Takeover
from .._training.hooks import Hook
from .._training.report import warn_if_unfinished
from .._training.state import TrainState
from ..rules._monitor import Monitor
from ..rules._record import Epoch, Stop, StopReason, strongest
from ..rules._settings import StopSettings
from .fold import Fold, Outcome
from .grouping import STOP_PARAMETERS, configured, final_step

_FREE = {"train_loss", "valid_loss"}  # measured in any case
_ALL_FAILED = Stop(StopReason.ERROR, "no candidate was left")


class SharedRun(Hook):
    """Scores each candidate at the moment that its own fit would have ended, and keeps no weights.

    `candidates` holds their points of the grid by index. `estimator` is set up as any of them.
    """

    def __init__(self, estimator: Any, candidates: dict[int, dict[str, Any]], fold: Fold) -> None:
        self._estimator, self._fold = estimator, fold
        self._finals = {index: copy.copy(final_step(estimator)) for index in candidates}
        for index, params in candidates.items():  # they share the module, which may be large
            own = final_step(configured(fold.problem.estimator, params))
            vars(self._finals[index]).update({name: getattr(own, name) for name in STOP_PARAMETERS})
        self._stops = {index: read_stop_settings(each) for index, each in self._finals.items()}
        self._asks = {index: read_check_every(each) for index, each in self._finals.items()}
        self._waiting: dict[int, Monitor] = {}
        self._fired: dict[int, Stop] = {}
        self._asked: Stop | None = None
        self._outcomes: dict[int, Outcome] = {}
        self._started, self._seconds_scoring = time.perf_counter(), 0.0
        self.needs: set[str] = set()

    def execute(self) -> dict[int, Outcome]:
        """Train, and return the outcomes by index. A candidate that has none needs its own run."""
        most = max(stop.max_iter for stop in self._stops.values())
        final = final_step(self._estimator)
        longest = StopSettings(most, max_time=final.max_time)
        every = "epoch" if "epoch" in self._asks.values() else final.check_every
        try:
            with Takeover(final, longest, every, self._watch).in_force():
                self._fold.fit(self._estimator)
        except Exception:
            # The cause may be a measurement that only other candidates had asked for.
            spared = {i for i, rules in self._waiting.items() if self.needs - _FREE - rules.needs}
            if failed := self._stops.keys() - self._outcomes.keys() - spared:
                self._outcomes |= dict.fromkeys(failed, self._fold.failure(self._fit_time()))
        return self._outcomes

    def _watch(self, run: Run) -> Hook:
        self._run = run
        for index, stop in self._stops.items():
            with self._failing_alone(index):
                self._waiting[index] = stop.monitor(run.state.validated, run.settings.curve)
                self.needs |= self._waiting[index].needs
        return self

    def on_epoch_begin(self, state: TrainState) -> None:
        if state.cadence.per_epoch != state.cadence.affordable:
            for index in [index for index in self._waiting if self._asks[index] == "auto"]:
                self._let_train_alone(index)  # it checks more often than the others

    def _let_train_alone(self, index: int) -> None:
        del self._waiting[index], self._stops[index]

    def on_records(self, state: TrainState, records: Sequence[Epoch]) -> None:
        outside = None if state.stop is self._asked else state.stop
        for index, monitor in list(self._waiting.items()):
            with self._failing_alone(index):
                if stop := strongest([self._fired.get(index), monitor.update(*records), outside]):
                    self._fired[index] = stop
        fired = [index for index in self._waiting if index in self._fired]
        if len(fired) == len(self._waiting) and state.stop is None:
            self._asked = self._fired[fired[-1]] if fired else _ALL_FAILED
            state.request_stop(self._asked)
        for index in fired:
            if not state.unchecked:
                with self._failing_alone(index):
                    self._settle(index, self._fired[index])
            elif state.stop is None:
                self._let_train_alone(index)  # its last check would be none of the others'

    def on_train_end(self, state: TrainState, failed: bool) -> None:
        if state.stop and not failed:  # a callback has asked to stop in mid-epoch
            for index in list(self._waiting):
                with self._failing_alone(index):
                    self._settle(index, state.stop)

    def _settle(self, index: int, stop: Stop) -> None:
        began, fit_time, monitor = time.perf_counter(), self._fit_time(), self._waiting.pop(index)
        del self._stops[index]
        try:
            fit = self._run.result_so_far(stop, monitor)
            ended = _ended(self._estimator, self._finals[index], fit)
        except TypeError:  # how `deepcopy` refuses a lock or an open file: it trains alone
            return
        assert fit.report is not None
        state = self._run.state
        warn_if_unfinished(fit.report, state.checks, monitor, state.constant_loss)
        self._outcomes[index] = Outcome.of(final_step(ended), self._fold.score(ended), fit_time)
        self._seconds_scoring += (seconds := time.perf_counter() - began)
        state.started += seconds  # it does not count against max_time

    def _fit_time(self) -> float:
        return time.perf_counter() - self._started - self._seconds_scoring

    @contextmanager
    def _failing_alone(self, index: int) -> Iterator[None]:
        """Treat an exception, such as a rule's, as that of this candidate's own fit."""
        try:
            yield
        except Exception:
            self._waiting.pop(index, None)
            self._outcomes[index] = self._fold.failure(self._fit_time())


def _ended(estimator: Any, final: Any, fit: Fit) -> Any:
    """Copy an estimator in mid-fit, with `final` holding `fit` as its last step."""
    if not isinstance(estimator, Pipeline):
        return final._holding(fit)
    *earlier, (name, last) = estimator.steps
    twin = copy.copy(estimator)
    twin.steps = [*copy.deepcopy(earlier), (name, _ended(last, final, fit))]
    return twin
