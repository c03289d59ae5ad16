"""The training loop: take steps, check the weights, ask the rules, until one says stop."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial

import torch

from .._loading.items import is_dead_worker
from .._own_code import has_own_code
from .._threads import one_thread
from ..rules._record import Epoch, Stop, StopReason
from .auto.first_look import look_at_module
from .auto.named_start import start_at_the_constant
from .auto.rare_classes import start_at_the_prior
from .auto.trend_start import untrained
from .average import show_training_rows
from .batches import Batches
from .cadence import choose_cadence
from .checker import Checker
from .descent import Descent
from .hooks import Hook
from .interrupts import CtrlC
from .measure import Evaluator, UndefinedScore
from .resume.store import RunStore
from .seeding import Purpose, Seeds
from .settings import Settings
from .skorch.hook import SkorchCallbacks
from .skorch.net import CallbackStop
from .state import OpenEpoch, TrainState

_INTERRUPTED = Stop(StopReason.INTERRUPTED, "it was interrupted")
_DEAD_WORKER = (
    "A process that reads the Dataset died in epoch {}. It may have run out of memory, or crashed "
    "on an item: with num_workers=0 the item is read in this process."
)


@dataclass(eq=False)
class Trainer:
    """Advances a state until it has a stop. What it adds of its own follows from the state.

    skorch's `callbacks` may steer training, so they run inside its random stream. The other
    `hooks` run outside it. A `store` keeps the state on disk.
    """

    settings: Settings
    state: TrainState
    train: Batches
    valid: Batches | None
    score: Callable[[], float] | None
    callbacks: SkorchCallbacks
    hooks: Sequence[Hook]
    store: RunStore | None = None
    _ctrl_c: CtrlC = field(default_factory=CtrlC)
    _one_thread: bool = False
    _own_code: bool = True

    def run(self, publish: Callable[[], None]) -> None:
        """However it ends, put any weights that are of use into the net, and call `publish`."""
        state = self.state
        with ExitStack() as ending, self._ctrl_c, torch.inference_mode(False), torch.enable_grad():
            if torch.is_autocast_enabled(device := self.settings.device.type):
                # Its cache would hold the first cast of each weight until the caller's block ends.
                ending.enter_context(torch.autocast(device, cache_enabled=False))
            for hook in self.hooks:
                ending.push(partial(_end_hook, hook, state))
                hook.on_train_begin(state)
            try:
                self._begin()
                with self._threads() if not self.hooks else nullcontext():  # once is cheaper
                    self._start_or_resume()
                    self._ctrl_c.patient = True
                    self._train_until_stopped()
                    self._wind_up()
            except CallbackStop as request:
                state.request_stop(request.stop)
            except KeyboardInterrupt:
                state.request_stop(_INTERRUPTED)
                raise
            except BaseException as error:
                state.request_stop(Stop(StopReason.ERROR, f"{type(error).__name__} was raised"))
                if is_dead_worker(error):
                    if self._ctrl_c.pressed:  # it reaches the workers too
                        raise KeyboardInterrupt from None
                    error.add_note(_DEAD_WORKER.format(state.epochs_done + 1))
                raise
            finally:
                self._ctrl_c.patient = False
                self._heed_ctrl_c()
                self._end(publish)
            if self._ctrl_c.pressed:
                raise KeyboardInterrupt
            if state.returned(state.stop) is None:
                raise state.why_unusable(state.stop or _INTERRUPTED)

    def _begin(self) -> None:
        state, net, settings, train = self.state, self.state.net, self.settings, self.train
        self._seeds = Seeds(settings.seed, settings.device)
        sides = list(filter(None, (train, self.valid)))
        self._own_code = net.has_own_code() or has_own_code(settings.scoring)
        self._own_code |= settings.augment is not None or any(s.has_own_code for s in sides)
        with self._seeded(Purpose.BEGIN):
            if not net.head_.n_outputs:
                start_at_the_prior(net, train)
                start_at_the_constant(net, train)
            self.callbacks.on_train_begin(state)
            look_at_module(net, train, settings)
        self._loss = loss = net.new_loss()
        for side in sides:
            side.bind(net.inputs_, loss)
        self._descent = Descent(settings, state, train, loss, self._seeds)
        self._one_thread = self._descent.wants_one_thread
        epoch_steps = self._descent.epoch_steps
        state.cadence = choose_cadence(
            settings, net.module_, train, self.valid, epoch_steps, self.callbacks.may_edit
        )

    def _start_or_resume(self) -> None:
        state, train = self.state, self.train
        needs = state.monitor.needs.union(*(hook.needs for hook in self.hooks))
        watching = partial(self._seeds.globally, Purpose.WATCH, own_code=self._own_code)
        with self._seeded(Purpose.WATCH):
            sides = train, self.valid
            self._evaluator = Evaluator(state, self._loss, *sides, needs, self.score, watching)
            if self.store and self.store.resume(state, self._evaluator, self.callbacks):
                self._descent = Descent(self.settings, state, train, self._loss, self._seeds)
            else:
                with untrained(state.net) if state.earlier is None else nullcontext():
                    self._measure_start()
        show_rows = partial(show_training_rows, state.net, self._loss, train, self._seeds)
        parts = self._evaluator, self.valid, self.callbacks, show_rows, self._ctrl_c
        self._checker = Checker(state, *parts)
        if state.open_epoch is not None:
            for hook in self.hooks:
                hook.on_epoch_begin(state)
            if state.stop is None:
                with self._seeded(Purpose.TRAIN):
                    self._descent.skip(len(state.open_epoch.tally))

    def _measure_start(self) -> None:
        """Score the starting weights on today's validation rows, and keep them."""
        state, score = self.state, None
        if self.valid is not None:
            state.constant_loss = self._evaluator.constant_loss(self.valid)
            # A scorer may be undefined on untrained weights. If it stays so, a check says it.
            with suppress(UndefinedScore) if state.earlier is None else nullcontext():
                score = self._evaluator.validate(Epoch(0), self.valid, observed=False).score
        state.keep_start(None if score is None or math.isnan(score) else score)

    def _train_until_stopped(self) -> None:
        state, is_over = self.state, self.state.stop is not None
        deadline = state.monitor.max_time
        while not is_over:
            records = self._advance()
            self._tell(records, ends_epoch=state.open_epoch is None)
            # The rule on time reads a record, and without one the last check will make it.
            is_late = not records and time.perf_counter() - state.started >= deadline
            is_over = is_late or self._ctrl_c.pressed or state.stop is not None
            if self.store:
                self.store.save(state, is_last=is_over)
        self._heed_ctrl_c()

    def _advance(self) -> list[Epoch]:
        """Train up to a check, the end of the epoch or a pause, and return any new records."""
        state, cadence = self.state, self.state.cadence
        if (epoch := state.open_epoch) is None:
            for hook in self.hooks:
                hook.on_epoch_begin(state)
        # Whatever watching draws from the generators, training goes on from its own state.
        with self._seeded(Purpose.TRAIN):
            if epoch is not None:
                self._seeds.go_on_from(epoch.generators, self._own_code)
            elif (epoch := self._begin_epoch()) is None:
                return []
            most = cadence.steps_to_check(state.steps, len(epoch.tally))
            due = state.steps + most
            if self._descent.advance(most, self._pause_signal(), self._evaluator):
                is_check = state.steps == due or (not cadence.every and bool(state.unchecked))
                return self._checker.end_epoch(is_check, is_whole=True)
            epoch.generators = self._seeds.states(self._own_code)
            return self._checker.check_in_mid_epoch() if state.steps == due else []

    def _begin_epoch(self) -> OpenEpoch | None:
        """Return None if a callback calls it off."""
        state, net = self.state, self.state.net
        state.open_epoch = OpenEpoch()
        net.set_optimizer_mode(training=True)
        net.set_mode(training=True, pin=False)  # callbacks may yet freeze or unfreeze layers
        try:
            self.callbacks.on_epoch_begin(state)
        except CallbackStop as request:
            state.request_stop(request.stop)
            state.open_epoch = None
            del net.history[-1]
            net.set_optimizer_mode(training=False)
            return None
        state.epochs_begun += 1
        if not net.module_.training:  # a callback has predicted
            net.set_mode(training=True)
        net.pin_norms()
        self._descent.begin_epoch()
        return state.open_epoch

    def _pause_signal(self) -> Callable[[], bool]:
        ctrl_c, until = self._ctrl_c, self.state.started + self.state.monitor.max_time
        until = min(until, self.store.next_save) if self.store else until
        return lambda: ctrl_c.pressed or time.perf_counter() >= until

    def _tell(self, records: list[Epoch], ends_epoch: bool) -> None:
        state = self.state
        state.request_stop(state.monitor.update(*records))
        for hook in self.hooks:
            if records:
                hook.on_records(state, records)
            if ends_epoch:
                hook.on_epoch_end(state)

    def _wind_up(self) -> None:
        """Check the steps since the last check, and end an epoch that the stop cuts short."""
        state = self.state
        self._descent.drop_batches()
        with self._seeded(Purpose.WATCH):
            if cuts_short := state.open_epoch is not None:
                records = self._checker.end_epoch(bool(state.unchecked), is_whole=False)
            else:
                records = self._checker.check() if state.unchecked else []
        self._tell(records, ends_epoch=cuts_short)

    def _end(self, publish: Callable[[], None]) -> None:
        state, net = self.state, self.state.net
        if state.stop is None or (kept := state.returned(state.stop)) is None:
            return
        try:
            net.set_optimizer_mode(training=False)
            with self._seeded(Purpose.WATCH) if net.callbacks_ else nullcontext():
                self.callbacks.on_train_end(state, state.stop.reason is StopReason.ERROR)
            with suppress(OSError) if state.stop.reason is StopReason.ERROR else nullcontext():
                state.write_out(kept)
        finally:  # last, as a callback may have loaded a checkpoint of its own choosing
            with self._ctrl_c.held_back():
                kept.snapshot.restore()
                net.module_.zero_grad()
                net.set_mode(training=False)
                publish()

    def _heed_ctrl_c(self) -> None:
        """A callback, or code that it calls, may have swallowed the `KeyboardInterrupt`."""
        self.state.request_stop(_INTERRUPTED if self._ctrl_c.pressed else None)

    @contextmanager
    def _seeded(self, purpose: Purpose) -> Iterator[None]:
        with self._seeds.globally(purpose, self.state.epochs_done, self._own_code), self._threads():
            yield

    def _threads(self) -> AbstractContextManager:
        return one_thread() if self._one_thread else nullcontext()


def _end_hook(hook: Hook, state: TrainState, error_type: type | None, *_: object) -> None:
    hook.on_train_end(state, failed=error_type is not None)
