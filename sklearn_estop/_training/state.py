"""All that changes during a run."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from .._model.snapshot import Snapshot
from ..rules._monitor import Monitor
from ..rules._record import Epoch, Stop, StopReason, strongest
from .allowance import Allowance
from .auto.convergence import Convergence
from .average import Average
from .cadence import Cadence
from .report import (
    ConstantLoss,
    NoUsableEpoch,
    Report,
    extended_history,
    last_of,
    moment,
    no_usable_epoch,
    nothing_trained,
    stop_message,
)
from .skorch.net import Net
from .snapshot_file import FileSnapshot
from .tally import Tally

_CONVERGED = StopReason.GRAD_TOL, StopReason.TOL, StopReason.PARAM_TOL
_FROM_OUTSIDE = StopReason.DIVERGED, StopReason.INTERRUPTED, StopReason.ERROR, StopReason.CALLBACK


@dataclass(frozen=True)
class Kept:
    """Weights that a fit may return. The epoch and the step count earlier calls too."""

    epoch: int
    step: int | None
    score: float | None
    snapshot: Snapshot


@dataclass
class OpenEpoch:
    """An epoch under way. `generators` say how far its random streams have got."""

    tally: Tally = field(default_factory=Tally)
    generators: list[Any] = field(default_factory=list)


@dataclass(eq=False)
class TrainState:
    """`records` are this run's, and `earlier` reports the runs that it continues.

    `start` is kept until the weights have moved and beaten it, and `last` only without validation.
    `first_loss` is the starting weights' training loss, mostly on the first batch alone.
    `unchecked` has the steps since the last check. `max_time` counts from `started`.
    Weights are kept in `folder`, if there is one, and as often as `writing` allows.
    """

    net: Net
    monitor: Monitor
    validated: bool
    earlier: Report | None
    started: float
    folder: Path | None = None
    writing: Allowance | None = None
    cadence: Cadence = Cadence(epoch_steps=1)
    records: list[Epoch] = field(default_factory=list)
    checks: list[Epoch] = field(default_factory=list)
    epochs: list[Epoch] = field(default_factory=list)
    steps: int = 0
    epochs_begun: int = 0
    open_epoch: OpenEpoch | None = None
    unchecked: Tally = field(default_factory=Tally)
    stop: Stop | None = None
    start: Kept | None = None
    best: Kept | None = None
    last: Kept | None = None
    average: Average | None = None
    convergence: Convergence = field(default_factory=Convergence)
    has_moved: bool = False
    first_loss: float | None = None
    constant_loss: ConstantLoss | None = None
    initial_grad_norm: float | None = None
    previous_weights: dict[Tensor, Tensor] | None = None

    def __post_init__(self) -> None:
        self._history = {} if self.earlier is None else self.earlier.history
        self.epochs_before = last_of(self._history, "epoch")
        self._steps_before = last_of(self._history, "step")
        if self.earlier is not None:
            self.initial_grad_norm = self.earlier.initial_grad_norm

    @property
    def epochs_done(self) -> int:
        return self.epochs_before + len(self.epochs)

    @property
    def progress(self) -> float:
        """The epochs of this run, with the share of one that is under way."""
        if (epoch := self.open_epoch) is None:
            return self.epochs_begun
        done = len(epoch.tally)  # a stream may be longer than it was
        return self.epochs_begun - 1 + done / max(self.cadence.epoch_steps, done + 1)

    def request_stop(self, stop: Stop | None) -> None:
        self.stop = strongest([self.stop, stop])

    def count(self, trained: Tally) -> None:
        assert self.open_epoch is not None
        self.steps += len(trained)
        self.open_epoch.tally.extend(trained)
        self.unchecked.extend(trained)

    def add(self, record: Epoch) -> None:
        self.records.append(record)
        if record.is_check:
            self.checks.append(record)
        if record.is_whole_epoch:
            self.epochs.append(record)

    def take_back(self, count: int, best: Kept | None) -> None:
        """Forget the last records, and make `best` the best again."""
        records = self.records[: len(self.records) - count]
        self.records, self.checks, self.epochs = [], [], []
        for record in records:
            self.add(record)
        if best is not None and best is not self.best and self.folder is not None:
            with self.showing(best.snapshot):  # its file has been replaced
                best = self.take("best", best.epoch, best.step, best.score)
        self.best = best

    def keep_start(self, score: float | None) -> None:
        """Keep the starting weights. Those of a warm start are the best so far."""
        if self.earlier is None:
            self.start = self.take("start", 0, 0, score)
        else:
            self._keep(self.earlier.best_iter, self.earlier.best_step, score, is_best=True)
            self.start = self.best

    def keep(self, check: Epoch) -> None:
        """Keep the net's present weights, where they could be the ones returned."""
        epoch, step = self.epochs_before + check.number, self._steps_before + check.step
        self._keep(epoch, step, check.score, check.is_best)

    def _keep(self, epoch: int, step: int | None, score: float | None, is_best: bool) -> None:
        if is_best:
            self.best = self.take("best", epoch, step, score)
        if not self.validated:
            shared = is_best and self.folder is None
            self.last = self.best if shared else self.take("last", epoch, step, score)

    def drop_unusable_weights(self) -> None:
        """Pruning, for one, renames weights, after which earlier ones cannot be put back."""
        if self.best and not self.best.snapshot.fits_the_module():
            self.best = None
        if self.start and not self.start.snapshot.fits_the_module():
            self.has_moved = True
            self._drop_start()

    def drop_start_if_beaten(self) -> None:
        if self.has_moved and self.start and self.leader is not self.start:
            self._drop_start()

    def _drop_start(self) -> None:
        if self.start and self.earlier is None and isinstance(self.start.snapshot, FileSnapshot):
            self.start.snapshot.delete()
        self.start = None

    def take(self, name: str, epoch: int, step: int | None, score: float | None) -> Kept:
        """Copy the net's present weights, to stand as the start, the best or the last."""
        parts = self.net.module_, self.net.criterion_
        if self.folder is None or (self.writing and not self.writing.is_due):
            return Kept(epoch, step, score, Snapshot(*parts))
        earlier = getattr(getattr(self, name), "snapshot", None)
        with self.writing.spending() if self.writing else nullcontext():
            snapshot = FileSnapshot(*parts, self.folder / f"{name}.pt", epoch, earlier)
        return Kept(epoch, step, score, snapshot)

    def write_out(self, kept: Kept) -> None:
        """Give the weights that are returned their file, if they have had to wait for it."""
        if self.writing and not isinstance(kept.snapshot, FileSnapshot):
            name = next(name for name in ("last", "best", "start") if getattr(self, name) is kept)
            self.writing = None
            with self.showing(kept.snapshot):
                setattr(self, name, self.take(name, kept.epoch, kept.step, kept.score))

    @property
    def leader(self) -> Kept | None:
        """The best weights, or the starting ones while no check has beaten them."""
        start, best = self.start, self.best
        if start is None or start.score is None or best is None or best.score is None:
            return best
        return start if start.score >= best.score else best

    def returned(self, stop: Stop | None) -> Kept | None:
        """The weights to return after this stop, or None if no check is of use."""
        if stop is None or not self.checks or self._was_idle(stop):
            return None
        return self.leader if self.validated or stop.reason is StopReason.DIVERGED else self.last

    def _was_idle(self, stop: Stop) -> bool:
        """Whether the weights never moved, though they were meant to and were not perfect."""
        if self.has_moved or self.checks[-1].train_loss == 0 or stop.reason in _FROM_OUTSIDE:
            return False
        if not any(check.lr for check in self.checks):
            return stop.reason in _CONVERGED
        return self.earlier is None  # a warm start may begin at a minimum

    def why_unusable(self, stop: Stop) -> NoUsableEpoch:
        return nothing_trained() if self.checks and self._was_idle(stop) else no_usable_epoch(stop)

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

    def check_of(self, kept: Kept) -> Epoch | None:
        """Return the record of these weights, unless they are from before this run."""
        if kept.epoch <= self.epochs_before:
            return None
        return next(check for check in self.checks if self._steps_before + check.step == kept.step)

    def _moment(self, epoch: int, step: int | None, check: Epoch | None) -> str:
        return moment(epoch, step if check and check.progress < check.number else None)

    def report(self, stop: Stop, monitor: Monitor) -> Report:
        """Describe the run as ended by `stop`, under the rules of `monitor`."""
        if (kept := self.returned(stop)) is None:
            raise self.why_unusable(stop)
        if stop.reason in _CONVERGED and (halvings := self.convergence.halvings):
            stalls = f"once training had stalled at each of {halvings} larger step size(s)"
            stop = replace(stop, detail=f"{stop.detail}, {stalls}")
        history, last = extended_history(self._history, self.checks), self.checks[-1]
        best, path = self.check_of(kept), getattr(kept.snapshot, "path", None)
        ended = self._moment(last_of(history, "epoch"), last_of(history, "step"), last)
        returned = self._moment(kept.epoch, kept.step, best) if kept.epoch else None
        return Report(
            history=history,
            n_iter=last.number,
            best_iter=kept.epoch,
            n_steps=last.step,
            best_step=kept.step,
            best_score=kept.score if self.validated else None,
            reason=str(stop.reason),
            message=stop_message(stop, ended, returned, best),
            validated=self.validated,
            scored=last.valid_score is not None,
            waited=monitor.waited(last),
            measures=monitor.measures(len(self.checks)),
            initial_grad_norm=self.initial_grad_norm,
            snapshot_path=str(path) if path and path.exists() else None,
        )
