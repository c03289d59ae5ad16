"""The training loop: train an epoch, measure it, keep its weights if they are the best."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch import nn

from ..rules._convergence import ratio
from ..rules._record import Epoch, Stop, StopReason
from . import convergence, defaults
from .averaging import Average, learning_batch_norms, measure_batch_norms
from .callbacks import judges_weights
from .inputs import call
from .internals import BatchNorm
from .interrupts import CtrlC
from .keeper import Keeper, Kept
from .net import CallbackStop, Net
from .objective import Objective
from .probe import probe
from .rows import Batch, Rows, batch_sizes
from .seeding import Purpose, Seeds
from .snapshot import Snapshot
from .step import Step, report

_BATCH_NORM_ROWS = 2048


@dataclass(frozen=True)
class Plan:
    """How to train and what to measure.

    `score` scores the net's present weights on the validation rows. `resumes_from` is the epoch
    whose weights the net already holds. `earlier_history` lends a run without validation the
    columns that its callbacks monitor.
    """

    batch_size: int | str
    averaging: bool
    compile: bool
    measures: Collection[str]
    score: Callable[[], float] | None
    snapshot_dir: str | PathLike[str] | None
    started: float
    resumes_from: int | None = None
    earlier_history: Sequence[dict[str, Any]] = ()


class Run:
    """One call's training. However `train` ends, the net then holds the weights to return."""

    def __init__(self, net: Net, train: Rows, valid: Rows | None, plan: Plan, seeds: Seeds) -> None:
        self.net, self._train, self._valid, self._plan, self._seeds = net, train, valid, plan, seeds
        self.keeper = Keeper(net, plan.snapshot_dir, keeps_last=valid is None)
        self.epochs: list[Epoch] = []
        self.epochs_before = len(net.history)
        self.stop: Stop | None = None
        self._ctrl_c = CtrlC()
        self._one_thread = False

    def train(self, decide: Callable[[Epoch], Stop | None]) -> None:
        """Run epochs until `decide` returns a stop. Exceptions propagate, with `stop` set."""
        with self._ctrl_c, torch.inference_mode(False), torch.enable_grad():
            try:
                self._begin()
                while self.stop is None:
                    self.stop = self._run_epoch(decide)
            except CallbackStop as request:
                self.stop = self._stop_for(request)
            except BaseException as error:
                self.stop = _stop_after(error)
                raise
            finally:
                self._end()
            if self._ctrl_c.pressed and self.stop.reason is StopReason.INTERRUPTED:
                raise KeyboardInterrupt

    def kept(self, stop: Stop) -> Kept | None:
        return self.keeper.choose(diverged=stop.reason is StopReason.DIVERGED)

    @contextmanager
    def showing(self, snapshot: Snapshot) -> Iterator[None]:
        """Put other weights into the net for a while."""
        live = self._snapshot()
        try:
            snapshot.restore()
            self._set_training(False)
            yield
        finally:
            live.restore()

    def _begin(self) -> None:
        net, plan, train = self.net, self._plan, self._train
        with self._seeded(Purpose.BEGIN):
            net.notify("on_train_begin", X=train.source, y=train.y)
            if not hasattr(net, "profile_"):
                sample = train.read(np.linspace(0, len(train) - 1, min(len(train), 7), dtype=int))
                net.profile_ = probe(net.module_, sample, net.task, torch.device(net.device))
        profile = net.profile_
        self._objective = Objective(net.criterion_, net.task, profile.width, profile.ending)
        for rows in filter(None, (train, self._valid)):
            rows.serve_as(profile.types, self._objective)
        if plan.batch_size == "auto":
            net.batch_size = defaults.batch_size(len(train), profile, net.optimizer_)
        else:
            net.batch_size = len(train) if plan.batch_size == -1 else int(plan.batch_size)
        batch_rows = min(net.batch_size, len(train))
        self._one_thread = defaults.wants_one_thread(net.module_, profile, batch_rows)
        self._lone_row = not any(isinstance(layer, BatchNorm) for layer in net.module_.modules())
        self._average = None
        if plan.averaging:
            self._average = Average(self.epochs_before * math.ceil(len(train) / batch_rows))
        self._step = Step(
            net, self._objective, self._average, train.weight is not None, plan.compile
        )
        self._loss_floor = _untrained_loss(net, train)
        self._movement = convergence.Movement(net) if "param_change" in plan.measures else None
        with self._seeded(Purpose.WATCH):
            self._measure_gradient()
            if plan.resumes_from is not None:
                self._keep_incumbent(plan.resumes_from)

    def _keep_incumbent(self, epoch: int) -> None:
        """Enter a warm start's weights for the best, as scored on today's validation rows."""
        score = None
        if self._valid is not None:
            callbacks, self.net.callbacks_ = self.net.callbacks_, []
            try:
                score = Epoch(0, None, *self._validate()).score
            finally:
                self.net.callbacks_ = callbacks
        self.keeper.offer(epoch, None if score is None or math.isnan(score) else score, True)

    def _run_epoch(self, decide: Callable[[Epoch], Stop | None]) -> Stop | None:
        net, began = self.net, time.perf_counter()
        datasets = {"dataset_train": self._train, "dataset_valid": self._valid}
        with self._seeded(Purpose.TRAIN):
            net.notify("on_epoch_begin", **datasets)
            lr = float(net.optimizer_.param_groups[0].get("lr", math.nan))
            train_loss = self._train_epoch()
            # Whatever watching draws from the generators, the next epoch is seeded afresh.
            epoch, validated = self._watch(Epoch(len(self.epochs) + 1, train_loss, lr=lr), began)
            try:
                self._tell_epoch_end(validated, datasets)
                asked = None
            except CallbackStop as request:
                asked = self._stop_for(request)
        stop = decide(epoch)
        return stop if asked is None or (stop and stop.reason is StopReason.DIVERGED) else asked

    def _train_epoch(self) -> float:
        net, rows = self.net, self._train
        self._set_training(True)
        self._step.begin_epoch()
        if self._average is not None and (not self.epochs or net.callbacks_):
            self._average.follow(convergence.trained_weights(net))
        sizes = batch_sizes(len(rows), net.batch_size, self._lone_row)
        order = None
        if len(sizes) > 1:
            order = self._seeds.generator(Purpose.SHUFFLE, len(net.history)).permutation(len(rows))
        return net.run_batches(rows.batches(sizes, order), self._step, self._objective, True)

    def _watch(self, epoch: Epoch, began: float) -> tuple[Epoch, Snapshot | None]:
        """Complete the epoch's record, and offer its weights to the keeper."""
        norms = [] if self._lone_row else learning_batch_norms(self.net.module_)
        finite = convergence.are_finite(convergence.trained_weights(self.net))
        baseline = max(abs(self._step.first_loss or 0.0), self._loss_floor)
        measured: dict[str, Any] = {
            "weights_finite": finite,
            "loss_growth": ratio(epoch.train_loss or 0.0, baseline) if baseline else None,
            "param_change": self._movement.measure() if self._movement else None,
            "best_before": self.keeper.best_score,
            **self._measure_gradient(),
        }
        with self._averaged(norms):
            if self._valid is not None:
                measured["valid_loss"], measured["valid_score"] = self._validate(finite)
            now = time.perf_counter()
            epoch = replace(
                epoch, **measured, seconds=now - began, elapsed=now - self._plan.started
            )
            with self._ctrl_c.held_back():
                if epoch.finite:
                    self.keeper.offer(len(self.net.history), epoch.score, epoch.is_best)
                self._record(epoch)
            judged = self._average and any(judges_weights(c) for _, c in self.net.callbacks_)
            return epoch, self._snapshot() if judged else None

    @contextmanager
    def _averaged(self, norms: list[BatchNorm]) -> Iterator[None]:
        if self._average is None:
            yield
            return
        live = self._snapshot()
        try:
            self._average.load()
            if norms:
                measure_batch_norms(self.net.module_, norms, self._sample_batches())
            yield
        finally:
            live.restore()

    def _sample_batches(self) -> Iterator[Batch]:
        total = min(len(self._train), _BATCH_NORM_ROWS)
        count = math.ceil(total / max(self.net.profile_.chunk_rows, self.net.batch_size))
        order = self._seeds.generator(Purpose.WATCH).choice(len(self._train), total, replace=False)
        return self._train.batches([total // count] * count, order)

    def _validate(self, finite: bool = True) -> tuple[float, float | None]:
        net, objective, rows = self.net, self._objective, self._valid
        assert rows is not None

        def step(batch: Batch) -> tuple[Any, Any]:
            output = call(net.module_, batch.x)
            loss = objective.loss(output, batch.y, batch.weight, training=False)
            return report(objective, loss, output, batch), output

        self._set_training(False)
        with torch.no_grad():
            batches = rows.batches(batch_sizes(len(rows), net.profile_.chunk_rows))
            loss = net.run_batches(batches, step, objective, training=False)
        if self._plan.score is None:
            return loss, None
        if not (finite and math.isfinite(loss)):
            return loss, math.nan
        with self._seeded(Purpose.WATCH):
            return loss, self._plan.score()

    def _measure_gradient(self) -> dict[str, float]:
        if not {"grad_norm", "grad_ratio"} & set(self._plan.measures):
            return {}
        size = convergence.gradient_norm(self.net, self._objective, self._train)
        # Kept on the net, so that a warm start measures against the very first weights.
        initial = self.net.__dict__.setdefault("initial_grad_norm_", size)
        return {"grad_norm": size, "grad_ratio": ratio(size, initial)}

    def _record(self, epoch: Epoch) -> None:
        """Add the epoch to ours and to skorch's history, with the columns that skorch writes."""
        self.epochs.append(epoch)
        history = self.net.history
        row, lowest = history[-1], self.net.__dict__.setdefault("lowest_losses_", {})
        for name, loss in (("train_loss", epoch.train_loss), ("valid_loss", epoch.valid_loss)):
            if loss is not None:
                row[name], row[f"{name}_best"] = loss, loss < lowest.get(name, math.inf)
                lowest[name] = loss if row[f"{name}_best"] else lowest.get(name, math.inf)
        row["dur"] = epoch.seconds
        if epoch.valid_score is not None:
            row["valid_score"], row["valid_score_best"] = epoch.valid_score, epoch.is_best
        row["batches"] = row["batches"] or [{}]  # Checkpoint looks at the last one
        for earlier in self._plan.earlier_history[len(history) - 1 : len(history)]:
            row.update(earlier | row)

    def _tell_epoch_end(self, validated: Snapshot | None, datasets: dict[str, Any]) -> None:
        for _, callback in self.net.callbacks_:
            shown = validated if judges_weights(callback) else None
            with self.showing(shown) if shown else nullcontext():
                self.net.tell(callback, "on_epoch_end", **datasets)

    def _end(self) -> None:
        net = self.net
        assert self.stop is not None
        del net.history[self.epochs_before + len(self.epochs) :]  # a half-done epoch
        if (kept := self.kept(self.stop)) is None:
            return
        try:
            if net.callbacks_ and self.stop.reason is not StopReason.ERROR:
                kept.snapshot.restore()
                with self._seeded(Purpose.WATCH), suppress(CallbackStop):
                    net.notify("on_train_end", X=self._train.source, y=self._train.y)
        finally:  # last, as a callback may have loaded weights of its own choosing
            with self._ctrl_c.held_back():
                kept.snapshot.restore()
                net.module_.zero_grad()
                self._set_training(False)

    def _stop_for(self, request: CallbackStop) -> Stop:
        if self._ctrl_c.pressed:
            return _stop_after(KeyboardInterrupt())
        return Stop(StopReason.CALLBACK, f"the callback {request} asked to stop")

    def _snapshot(self) -> Snapshot:
        return Snapshot(self.net.module_, self.net.criterion_)

    def _set_training(self, training: bool) -> None:
        for part in (self.net.module_, self.net.criterion_):
            if isinstance(part, nn.Module):
                part.train(training)

    @contextmanager
    def _seeded(self, purpose: Purpose) -> Iterator[None]:
        with self._seeds.globally(purpose, len(self.net.history)):
            threads = torch.get_num_threads()
            if not self._one_thread or threads == 1:
                yield
                return
            try:
                torch.set_num_threads(1)
                yield
            finally:
                torch.set_num_threads(threads)


def _stop_after(error: BaseException) -> Stop:
    if isinstance(error, KeyboardInterrupt):
        return Stop(StopReason.INTERRUPTED, "it was interrupted")
    return Stop(StopReason.ERROR, f"{type(error).__name__} was raised")


def _untrained_loss(net: Net, rows: Rows) -> float:
    """Roughly the loss of guessing, so that noise around a good start is not a blow-up."""
    if net.task.kind != "values":
        return 1.0
    variance = float(rows.y.reshape(len(rows), -1).var(axis=0).mean())
    return variance if isinstance(net.criterion_, nn.MSELoss) else max(variance, variance**0.5)
