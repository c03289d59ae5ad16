"""All that changes during a run."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from torch import Tensor

from ..rules._monitor import Monitor
from ..rules._record import Epoch, Stop, StopReason, strongest
from .average import Average
from .report import Report, extended_history, no_usable_epoch, stop_message
from .skorch.net import Net
from .snapshot import FileSnapshot, Snapshot


@dataclass(frozen=True)
class Kept:
    """Weights that a fit may return."""

    epoch: int
    score: float | None
    snapshot: Snapshot


@dataclass(eq=False)
class TrainState:
    """`epochs` are this run's records, and `earlier` reports the runs that it continues.

    `last` is kept only without validation. `first_loss` is that of the first batch.
    """

    net: Net
    monitor: Monitor
    validated: bool
    earlier: Report | None
    snapshot_dir: str | PathLike[str] | None
    epochs: list[Epoch] = field(default_factory=list)
    stop: Stop | None = None
    best: Kept | None = None
    last: Kept | None = None
    average: Average | None = None
    first_loss: float | None = None
    initial_grad_norm: float | None = None
    previous_weights: dict[Tensor, Tensor] | None = None

    def __post_init__(self) -> None:
        self._folder = None
        if self.snapshot_dir is not None:
            Path(self.snapshot_dir).mkdir(parents=True, exist_ok=True)
            self._folder = Path(tempfile.mkdtemp(prefix="fit-", dir=self.snapshot_dir)).resolve()
        if self.earlier is not None:
            self.initial_grad_norm = self.earlier.initial_grad_norm

    @property
    def epochs_before(self) -> int:
        return 0 if self.earlier is None else len(self.earlier.history["epoch"])

    @property
    def epochs_done(self) -> int:
        return self.epochs_before + len(self.epochs)

    def request_stop(self, stop: Stop | None) -> None:
        self.stop = strongest([self.stop, stop])

    def keep(self, epoch: int, score: float | None, is_best: bool) -> None:
        """Keep the net's present weights, where they could be the ones returned."""
        if is_best:
            self.best = self._take("best", epoch, score)
        if not self.validated:
            shared = is_best and self._folder is None
            self.last = self.best if shared else self._take("last", epoch, score)

    def _take(self, name: str, epoch: int, score: float | None) -> Kept:
        parts = self.net.module_, self.net.criterion_
        if self._folder is None:
            return Kept(epoch, score, Snapshot(*parts))
        return Kept(epoch, score, FileSnapshot(*parts, self._folder / f"{name}.pt", epoch))

    def returned(self, stop: Stop | None) -> Kept | None:
        """The weights to return after this stop, or None if no epoch is of use."""
        if stop is None or not self.epochs:
            return None
        return self.best if self.validated or stop.reason is StopReason.DIVERGED else self.last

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

    def report(self, stop: Stop, monitor: Monitor) -> Report:
        """Describe the run as ended by `stop`, under the rules of `monitor`."""
        if (kept := self.returned(stop)) is None:
            raise no_usable_epoch(stop)
        position = kept.epoch - self.epochs_before - 1
        returned = self.epochs[position] if position >= 0 else None
        path = getattr(kept.snapshot, "path", None)
        return Report(
            history=extended_history(self.earlier.history if self.earlier else {}, self.epochs),
            n_iter=len(self.epochs),
            best_iter=kept.epoch,
            best_score=kept.score if self.validated else None,
            reason=str(stop.reason),
            message=stop_message(stop, self.epochs_done, kept.epoch, returned),
            validated=self.validated,
            scored=self.epochs[-1].valid_score is not None,
            waited=monitor.waited(self.epochs[-1]),
            measures=monitor.measures(len(self.epochs)),
            initial_grad_norm=self.initial_grad_norm,
            snapshot_path=path and str(path),
        )

    def state_dict(self) -> dict[str, Any]:
        """Copy the state between two epochs. Weights go by their places in the net."""
        weights, previous = self.net.weights(), self.previous_weights
        kept = {"best": self.best, "last": self.last}
        return {
            "net": self.net.save().copy(),
            "epochs": list(self.epochs),
            "kept": {name: (k.epoch, k.score, k.snapshot.state()) for name, k in kept.items() if k},
            "average": self.average and self.average.state_dict(weights),
            "first_loss": self.first_loss,
            "initial_grad_norm": self.initial_grad_norm,
            "previous_weights": previous and [previous[weight] for weight in weights],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make a fresh state go on from there. The rules read the records again."""
        self.net = Net.restore(state["net"].copy())
        for epoch in state["epochs"]:
            self.epochs.append(epoch)
            self.request_stop(self.monitor.update(epoch))
        live, weights = self.net.snapshot(), self.net.weights()
        for name, (number, score, values) in state["kept"].items():
            live.restore(values)
            setattr(self, name, self._take(name, number, score))
        live.restore()
        self.first_loss, self.initial_grad_norm = state["first_loss"], state["initial_grad_norm"]
        if state["average"]:
            self.average = Average.from_state_dict(state["average"], weights)
        if state["previous_weights"]:
            self.previous_weights = dict(zip(weights, state["previous_weights"], strict=True))
