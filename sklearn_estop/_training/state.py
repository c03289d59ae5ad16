"""All that changes during a run."""

import copy
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from torch import Tensor

from .._model.snapshot import Snapshot
from ..rules._monitor import Monitor
from ..rules._record import Epoch, Stop, StopReason, strongest
from .auto.convergence import Convergence
from .average import Average
from .report import (
    ConstantLoss,
    NoUsableEpoch,
    Report,
    extended_history,
    no_usable_epoch,
    nothing_trained,
    stop_message,
)
from .skorch.net import Net
from .snapshot_file import FileSnapshot

_PLAIN_FIELDS = "convergence", "has_moved", "first_loss", "constant_loss", "initial_grad_norm"
_CONVERGED = StopReason.GRAD_TOL, StopReason.TOL, StopReason.PARAM_TOL
_FROM_OUTSIDE = StopReason.DIVERGED, StopReason.INTERRUPTED, StopReason.ERROR, StopReason.CALLBACK


@dataclass(frozen=True)
class Kept:
    """Weights that a fit may return."""

    epoch: int
    score: float | None
    snapshot: Snapshot


@dataclass(eq=False)
class TrainState:
    """`epochs` are this run's records, and `earlier` reports the runs that it continues.

    `start` is kept until the weights have moved and beaten it, and `last` only without validation.
    `first_loss` is the starting weights' training loss, mostly on the first batch alone.
    """

    net: Net
    monitor: Monitor
    validated: bool
    earlier: Report | None
    snapshot_dir: str | PathLike[str] | None
    epochs: list[Epoch] = field(default_factory=list)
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

    def keep_start(self, score: float | None) -> None:
        """Keep the starting weights. Those of a warm start are the best so far."""
        if self.earlier is None:
            self.start = self._take("start", 0, score)
        else:
            self.keep(self.earlier.best_iter, score, is_best=True)
            self.start = self.best

    def keep(self, epoch: int, score: float | None, is_best: bool) -> None:
        """Keep the net's present weights, where they could be the ones returned."""
        if is_best:
            self.best = self._take("best", epoch, score)
        if not self.validated:
            shared = is_best and self._folder is None
            self.last = self.best if shared else self._take("last", epoch, score)

    def take_back_last_epoch(self, best: Kept | None) -> None:
        """Forget its record, and make `best` the best again."""
        self.epochs.pop()
        if best is not None and best is not self.best and self._folder is not None:
            with self.showing(best.snapshot):  # its file has been replaced
                best = self._take("best", best.epoch, best.score)
        self.best = best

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

    def _take(self, name: str, epoch: int, score: float | None) -> Kept:
        parts = self.net.module_, self.net.criterion_
        if self._folder is None:
            return Kept(epoch, score, Snapshot(*parts))
        earlier = getattr(getattr(self, name), "snapshot", None)
        return Kept(epoch, score, FileSnapshot(*parts, self._folder / f"{name}.pt", epoch, earlier))

    @property
    def leader(self) -> Kept | None:
        """The best weights, or the starting ones while no epoch has beaten them."""
        start, best = self.start, self.best
        if start is None or start.score is None or best is None or best.score is None:
            return best
        return start if start.score >= best.score else best

    def returned(self, stop: Stop | None) -> Kept | None:
        """The weights to return after this stop, or None if no epoch is of use."""
        if stop is None or not self.epochs or self._was_idle(stop):
            return None
        return self.leader if self.validated or stop.reason is StopReason.DIVERGED else self.last

    def _was_idle(self, stop: Stop) -> bool:
        """Whether the weights never moved, though they were meant to and were not perfect."""
        if self.has_moved or self.epochs[-1].train_loss == 0 or stop.reason in _FROM_OUTSIDE:
            return False
        if not any(epoch.lr for epoch in self.epochs):
            return stop.reason in _CONVERGED
        return self.earlier is None  # a warm start may begin at a minimum

    def why_unusable(self, stop: Stop) -> NoUsableEpoch:
        return nothing_trained() if self.epochs and self._was_idle(stop) else no_usable_epoch(stop)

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
            raise self.why_unusable(stop)
        position = kept.epoch - self.epochs_before - 1
        returned = self.epochs[position] if position >= 0 else None
        if stop.reason in _CONVERGED and (halvings := self.convergence.halvings):
            stalls = f"once training had stalled at each of {halvings} larger step size(s)"
            stop = replace(stop, detail=f"{stop.detail}, {stalls}")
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
            snapshot_path=str(path) if path and path.exists() else None,
        )

    def state_dict(self) -> dict[str, Any]:
        """Copy the state between two epochs. Weights go by their places in the net."""
        weights, previous = self.net.weights(), self.previous_weights
        kept = {"start": self.start, "best": self.best, "last": self.last}
        return {
            "net": self.net.save().copy(),
            "epochs": list(self.epochs),
            "kept": {name: (k.epoch, k.score, k.snapshot.state()) for name, k in kept.items() if k},
            "average": self.average and self.average.state_dict(weights),
            **{name: copy.deepcopy(getattr(self, name)) for name in _PLAIN_FIELDS},
            "previous_weights": previous and [previous.get(weight) for weight in weights],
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
        vars(self).update({name: copy.deepcopy(state[name]) for name in _PLAIN_FIELDS})
        if state["average"]:
            self.average = Average.from_state_dict(state["average"], weights)
        if state["previous_weights"]:
            pairs = zip(weights, state["previous_weights"], strict=True)
            self.previous_weights = {weight: old for weight, old in pairs if old is not None}
