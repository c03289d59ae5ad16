"""The training loop: train an epoch, measure it, keep its weights if they are the best."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial

import torch

from .._loading.items import is_dead_worker
from .._own_code import has_own_code
from ..rules._record import Epoch, Stop, StopReason
from .auto.first_look import look_at_module
from .auto.rare_classes import start_at_the_prior
from .average import show_training_rows
from .batches import Batches
from .descent import Descent
from .hooks import Hook
from .interrupts import CtrlC
from .measure import Evaluator, UndefinedScore, are_finite
from .seeding import Purpose, Seeds
from .settings import Settings
from .skorch.callbacks import may_edit_weights
from .skorch.hook import SkorchCallbacks
from .skorch.net import CallbackStop
from .state import TrainState
from .threads import one_thread

_INTERRUPTED = Stop(StopReason.INTERRUPTED, "it was interrupted")
_DEAD_WORKER = (
    "A process that reads the Dataset died in epoch {}. It may have run out of memory, or crashed "
    "on an item: with num_workers=0 the item is read in this process."
)


@dataclass(eq=False)
class Trainer:
    """Advances a state until it has a stop. What it adds of its own follows from the state.

    skorch's `callbacks` may steer training, so they run inside its random stream. The other
    `hooks` run outside it.
    """

    settings: Settings
    state: TrainState
    train: Batches
    valid: Batches | None
    score: Callable[[], float] | None
    callbacks: SkorchCallbacks
    hooks: Sequence[Hook]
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
                    self._measure_start()
                    while state.stop is None:
                        self._run_epoch()
            except CallbackStop as request:
                state.request_stop(request.stop)
            except KeyboardInterrupt:
                state.request_stop(_INTERRUPTED)
                raise
            except BaseException as error:
                state.request_stop(Stop(StopReason.ERROR, f"{type(error).__name__} was raised"))
                if is_dead_worker(error):
                    error.add_note(_DEAD_WORKER.format(state.epochs_done + 1))
                raise
            finally:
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
            self.callbacks.on_train_begin(state)
            look_at_module(net, train, settings)
        self._loss = loss = net.new_loss()
        for side in sides:
            side.bind(net.inputs_, loss)
        self._descent = Descent(settings, state, train, loss, self._seeds)
        self._one_thread = self._descent.wants_one_thread
        self._may_edit = any(may_edit_weights(callback) for _, callback in net.callbacks_)

    def _measure_start(self) -> None:
        """Score the starting weights on today's validation rows, and keep them."""
        state, score = self.state, None
        needs = state.monitor.needs.union(*(hook.needs for hook in self.hooks))
        watching = partial(self._seeds.globally, Purpose.WATCH, own_code=self._own_code)
        with self._seeded(Purpose.WATCH):
            self._evaluator = Evaluator(state, self._loss, self.train, needs, self.score, watching)
            if state.epochs:
                return
            if self.valid is not None:
                state.constant_loss = self._evaluator.constant_loss(self.valid)
                # A scorer may be undefined on untrained weights. If it stays so, an epoch says it.
                with suppress(UndefinedScore) if state.earlier is None else nullcontext():
                    score = self._evaluator.validate(Epoch(0), self.valid, observed=False).score
            state.keep_start(None if score is None or math.isnan(score) else score)

    def _run_epoch(self) -> None:
        state = self.state
        for hook in self.hooks:
            hook.on_epoch_begin(state)
        began = time.perf_counter()
        # Whatever watching draws from the generators, the next epoch is seeded afresh.
        with self._seeded(Purpose.TRAIN):
            trained = self._evaluator.after_training(*self._train_epoch())
            if state.start and not state.has_moved:
                state.has_moved = state.start.snapshot.weights_have_moved()
            best = state.best
            epoch = self._check(trained, began, record=True)
            if self._end_epoch_for_callbacks(epoch) and are_finite(state.net.weights()):
                with self._ctrl_c.held_back():  # the epoch's weights are those that they leave
                    state.take_back_last_epoch(best)
                    epoch = self._check(trained, began, record=False)
            state.drop_start_if_beaten()
        state.request_stop(state.monitor.update(epoch))
        for hook in self.hooks:
            hook.on_epoch_end(state, epoch)
        self._heed_ctrl_c()

    def _train_epoch(self) -> tuple[float, float]:
        """Return the training loss, and the step size at the start."""
        net = self.state.net
        net.set_optimizer_mode(training=True)
        net.set_mode(training=True, pin=False)  # callbacks may yet freeze or unfreeze layers
        with self._edits_ending_the_average():
            self.callbacks.on_epoch_begin(self.state)
        if not net.module_.training:  # a callback has predicted
            net.set_mode(training=True)
        net.pin_norms()
        result = self._descent.run_epoch(self._evaluator)
        net.set_optimizer_mode(training=False)
        return result

    def _check(self, epoch: Epoch, began: float, record: bool) -> Epoch:
        """Validate the weights or their average, keep them if they are of use, and record it."""
        state, net = self.state, self.state.net
        if self._may_edit:
            state.drop_unusable_weights()
        epoch = replace(epoch, best_before=state.best.score if state.best else None)
        show_rows = partial(show_training_rows, net, self._loss, self.train, self._seeds)
        with state.average.loaded(net.module_, show_rows) if state.average else nullcontext():
            if self.valid is not None:
                epoch = self._evaluator.validate(epoch, self.valid, observed=record)
            now = time.perf_counter()
            epoch = replace(epoch, seconds=now - began, elapsed=now - self.settings.started)
            with self._ctrl_c.held_back():
                if epoch.finite:
                    state.keep(state.epochs_done + 1, epoch.score, epoch.is_best)
                state.epochs.append(epoch)
                if record:
                    self.callbacks.record(state, epoch)
        return epoch

    def _end_epoch_for_callbacks(self, epoch: Epoch) -> bool:
        """Return whether they have edited the weights."""
        before = self.state.net.snapshot() if self._may_edit else None
        with self._edits_ending_the_average():
            self.callbacks.on_epoch_end(self.state, epoch)
        return before is not None and before.weights_have_moved()

    @contextmanager
    def _edits_ending_the_average(self) -> Iterator[None]:
        if average := self.state.average if self._may_edit else None:
            average.mark()
        yield
        if average:
            average.drop_edited()

    def _end(self, publish: Callable[[], None]) -> None:
        state, net = self.state, self.state.net
        if state.stop is None or (kept := state.returned(state.stop)) is None:
            return
        try:
            net.set_optimizer_mode(training=False)
            with self._seeded(Purpose.WATCH) if net.callbacks_ else nullcontext():
                self.callbacks.on_train_end(state, state.stop.reason is StopReason.ERROR)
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
