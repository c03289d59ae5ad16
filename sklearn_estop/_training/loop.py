"""The training loop: train an epoch, measure it, keep its weights if they are the best."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

import torch

from .._fast.plain import is_plain
from .._fast.private_api import BatchNorm
from .._model.probe import probe
from ..rules._record import Epoch, Stop, StopReason
from . import defaults
from .average import Average, norm_batches
from .batches import Batches, batch_sizes
from .hooks import Hook
from .interrupts import CtrlC
from .loss import Loss
from .measure import Evaluator
from .report import no_usable_epoch
from .seeding import Purpose, Seeds, one_thread
from .settings import Settings
from .skorch.hook import SkorchCallbacks
from .skorch.net import CallbackStop
from .state import TrainState
from .step import Step

_INTERRUPTED = Stop(StopReason.INTERRUPTED, "it was interrupted")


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
    _only_torch_draws: bool = False

    def run(self, publish: Callable[[], None]) -> None:
        """However it ends, put any weights that are of use into the net, and call `publish`."""
        state = self.state
        with ExitStack() as ending, self._ctrl_c, torch.inference_mode(False), torch.enable_grad():
            for hook in self.hooks:
                ending.push(partial(_end_hook, hook, state))
                hook.on_train_begin(state)
            try:
                self._begin()
                while state.stop is None:
                    self._run_epoch()
            except CallbackStop as request:
                state.request_stop(request.stop)
            except KeyboardInterrupt:
                state.request_stop(_INTERRUPTED)
                raise
            except BaseException as error:
                state.request_stop(Stop(StopReason.ERROR, f"{type(error).__name__} was raised"))
                raise
            finally:
                self._heed_ctrl_c()
                self._end(publish)
            if self._ctrl_c.pressed:
                raise KeyboardInterrupt
            if state.returned(state.stop) is None:
                raise no_usable_epoch(state.stop or _INTERRUPTED)

    def _begin(self) -> None:
        state, net, settings, train = self.state, self.state.net, self.settings, self.train
        self._seeds = Seeds(settings.seed, settings.device)
        with self._seeded(Purpose.BEGIN):
            self.callbacks.on_train_begin(state)
            if not net.head_.n_outputs:
                found = probe(net.module_, train.example(), net.head_, torch.device(net.device))
                net.inputs_, net.head_ = found
        self._loss = loss = Loss(net.criterion_, net.head_)
        for side in filter(None, (train, self.valid)):
            side.bind(net.inputs_, loss)
        net.batch_size = defaults.batch_size(
            settings.batch_size, len(train), net.inputs_, net.optimizer_
        )
        has_batch_norm = any(isinstance(layer, BatchNorm) for layer in net.module_.modules())
        self._sizes = batch_sizes(len(train), net.batch_size, lone_row=not has_batch_norm)
        self._one_thread = defaults.wants_one_thread(net.module_, net.inputs_, self._sizes[0])
        self._only_torch_draws = (
            not net.callbacks_
            and type(net.optimizer_).__module__.startswith("torch.")
            and all(map(is_plain, (net.module_, net.criterion_)))
        )
        if settings.averages(state.validated) and state.average is None:
            state.average = Average(state.epochs_before * len(self._sizes))
        self._step = Step(net, loss, state.average, train.weight is not None, settings.compile)
        needs = state.monitor.needs.union(*(hook.needs for hook in self.hooks))
        with self._seeded(Purpose.WATCH):
            self._evaluator = Evaluator(state, loss, train, needs, self.score, self._seeds)
            if state.earlier is not None and state.best is None:
                self._keep_incumbent(state.earlier.best_iter)

    def _keep_incumbent(self, number: int) -> None:
        """Enter a warm start's weights for the best, as scored on today's validation rows."""
        epoch = Epoch(0)
        if self.valid is not None:
            epoch = self._evaluator.validate(epoch, self.valid, observed=False)
        self.state.keep(number, None if math.isnan(epoch.score) else epoch.score, is_best=True)

    def _run_epoch(self) -> None:
        state = self.state
        for hook in self.hooks:
            hook.on_epoch_begin(state)
        began = time.perf_counter()
        # Whatever watching draws from the generators, the next epoch is seeded afresh.
        with self._seeded(Purpose.TRAIN):
            self.callbacks.on_epoch_begin(state)
            lr = float(state.net.optimizer_.param_groups[0].get("lr", math.nan))
            epoch = self._check(self._evaluator.after_training(self._train_epoch(), lr), began)
            self.callbacks.on_epoch_end(state, epoch)
        state.request_stop(state.monitor.update(epoch))
        for hook in self.hooks:
            hook.on_epoch_end(state, epoch)
        self._heed_ctrl_c()

    def _train_epoch(self) -> float:
        state, order = self.state, None
        state.net.set_mode(training=True)
        self._step.begin_epoch()
        if len(self._sizes) > 1:
            shuffler = self._seeds.generator(Purpose.SHUFFLE, state.epochs_done + 1)
            order = shuffler.permutation(len(self.train))
        batches = self.train.batches(self._sizes, order)
        loss, first = state.net.run_batches(batches, self._step, self._loss, True)
        if state.first_loss is None:
            state.first_loss = first
        return loss

    def _check(self, epoch: Epoch, began: float) -> Epoch:
        """Validate the weights or their average, keep them if they are of use, and record it."""
        state, net = self.state, self.state.net
        sample = norm_batches(net, self.train, self._seeds)
        with state.average.loaded(net.module_, sample) if state.average else nullcontext():
            if self.valid is not None:
                epoch = self._evaluator.validate(epoch, self.valid)
            now = time.perf_counter()
            epoch = replace(epoch, seconds=now - began, elapsed=now - self.settings.started)
            with self._ctrl_c.held_back():
                if epoch.finite:
                    state.keep(state.epochs_done + 1, epoch.score, epoch.is_best)
                state.epochs.append(epoch)
                self.callbacks.record(state, epoch)
        return epoch

    def _end(self, publish: Callable[[], None]) -> None:
        state, net = self.state, self.state.net
        if state.stop is None or (kept := state.returned(state.stop)) is None:
            return
        try:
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
        threads: AbstractContextManager = one_thread() if self._one_thread else nullcontext()
        with self._seeds.globally(purpose, self.state.epochs_done, self._only_torch_draws), threads:
            yield


def _end_hook(hook: Hook, state: TrainState, error_type: type | None, *_: object) -> None:
    hook.on_train_end(state, failed=error_type is not None)
