"""Makes the records of a run: validates the weights, and keeps them if they are the best."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

from ..rules._record import Epoch
from .batches import Batches
from .interrupts import CtrlC
from .measure import Evaluator, are_finite
from .skorch.hook import SkorchCallbacks
from .state import TrainState
from .tally import Tally


@dataclass(eq=False)
class Checker:
    """`show_rows` runs the module on training rows, to measure BatchNorm for the average."""

    state: TrainState
    evaluator: Evaluator
    valid: Batches | None
    callbacks: SkorchCallbacks
    show_rows: Callable[[], None]
    ctrl_c: CtrlC
    _checked_at: float = field(default_factory=time.perf_counter)
    _ended_at: float = field(default_factory=time.perf_counter)

    def check_in_mid_epoch(self) -> list[Epoch]:
        average = self.state.average
        with average.paused() if average else nullcontext(), self.state.net.paused():
            return self.check()

    def check(self) -> list[Epoch]:
        steps = self.state.unchecked
        records = self._record(self.evaluator.of_steps(steps), steps, ends_epoch=False)
        self._move_on(is_check=True)
        return records

    def end_epoch(self, is_check: bool, is_whole: bool) -> list[Epoch]:
        """Show the epoch to skorch's callbacks. Its weights are those that they leave."""
        state, measure = self.state, self.evaluator
        assert state.open_epoch is not None
        state.net.set_optimizer_mode(training=False)
        epoch = (measure.of_whole_epoch if is_whole else measure.of_steps)(state.open_epoch.tally)
        epoch, steps, best = replace(epoch, is_check=is_check), state.unchecked, state.best
        records = self._record(epoch, steps, ends_epoch=True)
        if self.callbacks.on_epoch_end(state) and are_finite(state.net.weights()):
            # The last check of a run must leave weights that can be put back.
            is_check |= not (is_whole or best is None or best.snapshot.fits_the_module())
            if is_check:
                with self.ctrl_c.held_back():
                    state.take_back(len(records), best)
                    records = self._record(replace(epoch, is_check=True), steps, ends_epoch=False)
        state.open_epoch = None
        self._move_on(is_check)
        self._ended_at = time.perf_counter()
        return records

    def _move_on(self, is_check: bool) -> None:
        if is_check:
            self.state.drop_start_if_beaten()
            self.state.unchecked, self._checked_at = Tally(), time.perf_counter()

    def _record(self, epoch: Epoch, steps: Tally, ends_epoch: bool) -> list[Epoch]:
        state = self.state
        if state.start and not state.has_moved:
            state.has_moved = state.start.snapshot.weights_have_moved()
        if self.callbacks.may_edit:
            state.drop_unusable_weights()
        epoch = replace(epoch, best_before=state.best.score if state.best else None)
        is_judged = epoch.is_check or bool(state.net.callbacks_)
        average = state.average if is_judged else None
        with average.loaded(state.net.module_, self.show_rows) if average else nullcontext():
            if self.valid is not None and is_judged:
                epoch = self.evaluator.validate(epoch, self.valid, observed=ends_epoch)
            now = time.perf_counter()
            epoch = replace(epoch, seconds=now - self._ended_at, elapsed=now - state.started)
            records = self._as_check_and_epoch(epoch, steps, now)
            with self.ctrl_c.held_back():
                if epoch.is_check and records[-1].finite:
                    state.keep(records[-1])
                for record in records:
                    state.add(record)
                if ends_epoch:
                    self.callbacks.record(state, epoch)
        return records

    def _as_check_and_epoch(self, epoch: Epoch, steps: Tally, now: float) -> list[Epoch]:
        """One record serves as both, where the steps since the last check are those of an epoch."""
        whole = self.state.open_epoch if epoch.is_whole_epoch else None
        if not epoch.is_check or (whole and len(steps) == len(whole.tally)):
            return [epoch] if whole else []
        check = replace(epoch, train_loss=steps.mean, lr=steps.lr, is_whole_epoch=False)
        check = replace(check, seconds=now - self._checked_at)
        return [replace(epoch, is_check=False), check] if whole else [check]
