"""The training loop: train an epoch, measure it, keep its weights if they are the best."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

import numpy as np
import torch

from ..rules._record import Epoch, Stop, StopReason
from . import defaults, history
from .averaging import Average
from .callbacks import begin_training, drop_cached_batches, judges_weights
from .gauges import Gauges
from .internals import BatchNorm
from .interrupts import CtrlC
from .keeper import Keeper, Kept
from .layers import is_plain
from .net import CallbackStop, Net
from .objective import Objective
from .plan import Plan
from .probe import probe
from .rows import Rows, batch_sizes
from .seeding import Purpose, Seeds, one_thread
from .snapshot import Snapshot
from .step import Step

_INTERRUPTED = Stop(StopReason.INTERRUPTED, "it was interrupted")


class Run:
    """One call's training. However `train` ends, the net then holds the weights to return."""

    def __init__(self, net: Net, train: Rows, valid: Rows | None, plan: Plan, seeds: Seeds) -> None:
        self.net, self._train, self._valid, self._plan, self._seeds = net, train, valid, plan, seeds
        self.keeper = Keeper(net, plan.snapshot_dir, keeps_last=valid is None)
        self.epochs: list[Epoch] = []
        self.epochs_before = plan.epochs_before
        self.stop: Stop | None = None
        self.restored = False
        self._datasets = {"dataset_train": train, "dataset_valid": valid}
        self._ctrl_c = CtrlC()
        self._one_thread = self._only_torch_draws = False

    def train(
        self, before_epoch: Callable[[], None], decide: Callable[[Epoch], Stop | None]
    ) -> Stop:
        """Run epochs until `decide` returns a stop. Exceptions propagate, with `stop` set."""
        with self._ctrl_c, torch.enable_grad():
            try:
                self._begin()
                while self.stop is None:
                    before_epoch()
                    self.stop = self._run_epoch(decide)
            except CallbackStop as request:
                self.stop = _INTERRUPTED if self._ctrl_c.pressed else request.stop
            except KeyboardInterrupt:
                self.stop = _INTERRUPTED
                raise
            except BaseException as error:
                self.stop = Stop(StopReason.ERROR, f"{type(error).__name__} was raised")
                raise
            finally:
                self._end()
            if self._ctrl_c.pressed:
                raise KeyboardInterrupt
        return self.stop

    def kept(self, stop: Stop) -> Kept | None:
        """The weights to return after this stop, or None if no epoch is of use."""
        return self.keeper.choose(stop.reason is StopReason.DIVERGED) if self.epochs else None

    @contextmanager
    def showing(self, snapshot: Snapshot) -> Iterator[None]:
        """Put other weights into the net for a while."""
        live = self.net.snapshot()
        try:
            snapshot.restore()
            self.net.set_mode(training=False)
            yield
        finally:
            live.restore()

    @property
    def _epochs_done(self) -> int:
        return self.epochs_before + len(self.epochs)

    def _begin(self) -> None:
        net, plan, train = self.net, self._plan, self._train
        with self._seeded(Purpose.BEGIN):
            begin_training(net, X=train.source, y=train.y)
            if not hasattr(net, "profile_"):
                sample = train.read(np.linspace(0, len(train) - 1, min(len(train), 7), dtype=int))
                net.profile_ = probe(net.module_, sample, net.task, torch.device(net.device))
                net.task = net.task.suited_to(net.profile_.ending)
        self._rows_before, profile = len(net.history), net.profile_
        self._objective = objective = Objective(
            net.criterion_, net.task, profile.width, profile.ending
        )
        for rows in filter(None, (train, self._valid)):
            rows.serve_as(profile.types, objective)
        if plan.batch_size == "auto":
            net.batch_size = defaults.batch_size(len(train), profile, net.optimizer_)
        else:
            net.batch_size = len(train) if plan.batch_size == -1 else int(plan.batch_size)
        has_batch_norm = any(isinstance(layer, BatchNorm) for layer in net.module_.modules())
        self._sizes = batch_sizes(len(train), net.batch_size, lone_row=not has_batch_norm)
        self._one_thread = defaults.wants_one_thread(net.module_, profile, self._sizes[0])
        self._only_torch_draws = (
            not net.callbacks_
            and type(net.optimizer_).__module__.startswith("torch.")
            and all(map(is_plain, (net.module_, net.criterion_)))
        )
        self._average = None
        if plan.averaging:
            self._average = Average(net, train, self._seeds, self.epochs_before * len(self._sizes))
        self._step = Step(net, objective, self._average, train.weight is not None, plan.compile)
        with self._seeded(Purpose.WATCH):
            self._gauges = Gauges(net, objective, train, plan, self._seeds)
            if plan.resumes_from is not None:
                self._keep_incumbent(plan.resumes_from)

    def _keep_incumbent(self, epoch: int) -> None:
        """Enter a warm start's weights for the best, as scored on today's validation rows."""
        score = math.nan
        if self._valid is not None:
            with self.net.unobserved():
                score = Epoch(0, **self._gauges.of_validation(self._valid, True)).score
        self.keeper.offer(epoch, None if math.isnan(score) else score, is_best=True)

    def _run_epoch(self, decide: Callable[[Epoch], Stop | None]) -> Stop | None:
        net, began, asked = self.net, time.perf_counter(), None
        # Whatever watching draws from the generators, the next epoch is seeded afresh.
        with self._seeded(Purpose.TRAIN):
            net.notify("on_epoch_begin", **self._datasets)
            lr = float(net.optimizer_.param_groups[0].get("lr", math.nan))
            epoch, validated = self._watch(self._train_epoch(), lr, began)
            try:
                self._tell_epoch_end(validated)
            except CallbackStop as request:
                asked = request.stop
        decided = decide(epoch)
        if decided is not None and decided.reason is StopReason.DIVERGED:
            return decided
        return _INTERRUPTED if self._ctrl_c.pressed else asked or decided

    def _train_epoch(self) -> float:
        self.net.set_mode(training=True)
        self._step.begin_epoch()
        order = None
        if len(self._sizes) > 1:
            shuffler = self._seeds.generator(Purpose.SHUFFLE, self._epochs_done + 1)
            order = shuffler.permutation(len(self._train))
        batches = self._train.batches(self._sizes, order)
        return self.net.run_batches(batches, self._step, self._objective, True)

    def _watch(self, loss: float, lr: float, began: float) -> tuple[Epoch, Snapshot | None]:
        """Record the epoch and offer its weights. Return them too if a callback must see them."""
        measured = self._gauges.of_training(loss, self._step.first_loss or 0.0)
        with self._average.loaded() if self._average else nullcontext():
            if self._valid is not None:
                measured |= self._gauges.of_validation(self._valid, measured["weights_finite"])
            now = time.perf_counter()
            measured |= {"lr": lr, "seconds": now - began, "elapsed": now - self._plan.started}
            epoch = Epoch(len(self.epochs) + 1, best_before=self.keeper.best_score, **measured)
            with self._ctrl_c.held_back():
                if epoch.finite:
                    self.keeper.offer(self._epochs_done + 1, epoch.score, epoch.is_best)
                self.epochs.append(epoch)
                history.record(self.net, epoch, self._plan.earlier_history)
            judged = self._average and any(judges_weights(c) for _, c in self.net.callbacks_)
            return epoch, self.net.snapshot() if judged else None

    def _tell_epoch_end(self, validated: Snapshot | None) -> None:
        for _, callback in self.net.callbacks_:
            shown = validated if judges_weights(callback) else None
            with self.showing(shown) if shown else nullcontext():
                self.net.tell(callback, "on_epoch_end", **self._datasets)

    def _end(self) -> None:
        assert self.stop is not None
        if (kept := self.kept(self.stop)) is None:
            return
        net, rows = self.net, self.net.history
        del rows[self._rows_before + len(self.epochs) :]  # a half-done epoch
        try:
            if self.stop.reason is StopReason.ERROR:
                drop_cached_batches(net)
            elif net.callbacks_:
                kept.snapshot.restore()
                with self._seeded(Purpose.WATCH), suppress(CallbackStop):
                    net.notify("on_train_end", X=self._train.source, y=self._train.y)
        finally:  # last, as a callback may have loaded a checkpoint of its own choosing
            with self._ctrl_c.held_back():
                kept.snapshot.restore()
                net.history = rows
                net.module_.zero_grad()
                net.set_mode(training=False)
                self.restored = True

    @contextmanager
    def _seeded(self, purpose: Purpose) -> Iterator[None]:
        threads: AbstractContextManager = one_thread() if self._one_thread else nullcontext()
        with self._seeds.globally(purpose, self._epochs_done, self._only_torch_draws), threads:
            yield
