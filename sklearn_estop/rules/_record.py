"""What is known about an epoch, and the names of the ways a fit ends."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any


class StopReason(StrEnum):
    """Why a fit ended. Members equal their strings: ``reason == "patience"``.

    Where several fire in one epoch, the first listed wins. `TARGET`, Prechelt's three and a user's
    own rules share a rank: among them, the order in ``rules`` decides.
    """

    DIVERGED = "diverged"
    INTERRUPTED = "interrupted"
    ERROR = "error"
    CALLBACK = "callback"
    PATIENCE = "patience"
    TARGET = "target"
    GENERALIZATION_LOSS = "generalization_loss"
    PROGRESS_QUOTIENT = "progress_quotient"
    SUCCESSIVE_INCREASES = "successive_increases"
    GRAD_TOL = "grad_tol"
    TOL = "tol"
    PARAM_TOL = "param_tol"
    MAX_TIME = "max_time"
    MAX_ITER = "max_iter"

    @classmethod
    def named(cls, name: str) -> "StopReason":
        """Return the member of this name, or an unlisted one for a user's rule."""
        if name in list(cls):
            return cls(name)
        reason = str.__new__(cls, name)
        reason._name_, reason._value_ = name.upper(), name
        return reason

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return StopReason.named, (self.value,)


@dataclass(frozen=True)
class Stop:
    """A reason, and the figures behind it as a clause of a sentence."""

    reason: StopReason
    detail: str


def strongest(stops: Iterable[Stop | None]) -> Stop | None:
    """Return the stop that `StopReason` ranks highest, and of equals the first."""
    return min(filter(None, stops), key=_rank, default=None)


def _rank(stop: Stop) -> int:
    reasons = list(StopReason)
    shared = reasons[reasons.index(StopReason.TARGET) : reasons.index(StopReason.GRAD_TOL)]
    has_own_rank = stop.reason in reasons and stop.reason not in shared
    return reasons.index(stop.reason if has_own_rank else StopReason.TARGET)


@dataclass(frozen=True)
class Epoch:
    """One epoch's record. Whatever was not measured is ``None``.

    Attributes
    ----------
    number : int
        Counts from 1 in each call of ``fit``.
    train_loss, valid_loss : float or None
        Weighted mean losses, in the units of y.
    valid_score : float or None
        The scorer's value; ``None`` under ``scoring="loss"``.
    best_before : float or None
        The highest `score` before this epoch, that of a warm start's weights included.
    grad_norm, grad_ratio : float or None
        The full-data gradient norm, and its ratio to that of the initial weights.
    param_change : float or None
        ``‖w - w_prev‖ / ‖w‖``.
    loss_growth : float or None
        `train_loss` as a multiple of an untrained model's loss.
    weights_finite : bool
        Whether no trained weight is NaN or infinite.
    lr : float or None
        The step size at the start of the epoch.
    seconds, elapsed : float
        Time taken by this epoch, and since ``fit`` was called.
    least_loss : float
        The training loss of perfect predictions, which is not zero under a Poisson loss.
    """

    number: int
    train_loss: float | None = None
    valid_loss: float | None = None
    valid_score: float | None = None
    best_before: float | None = None
    grad_norm: float | None = None
    grad_ratio: float | None = None
    param_change: float | None = None
    loss_growth: float | None = None
    weights_finite: bool = True
    lr: float | None = None
    seconds: float = 0.0
    elapsed: float = 0.0
    least_loss: float = 0.0

    @property
    def monitored(self) -> tuple[str, float]:
        """The name and value of what picks the best epoch."""
        if self.valid_score is not None:
            return "validation score", self.valid_score
        if self.valid_loss is not None:
            return "validation loss", self.valid_loss
        return "training loss", math.nan if self.train_loss is None else self.train_loss

    @property
    def score(self) -> float:
        """The monitored value, signed so that higher is better."""
        return -self.monitored[1] if self.valid_score is None else self.valid_score

    @property
    def finite(self) -> bool:
        """Whether the weights and the losses are all finite."""
        losses = (self.train_loss, self.valid_loss)
        return self.weights_finite and all(loss is None or math.isfinite(loss) for loss in losses)

    @property
    def is_best(self) -> bool:
        """Whether this is the best epoch so far. On a tie the earlier one stays."""
        usable = self.finite and not math.isnan(self.score)
        return usable and (self.best_before is None or self.score > self.best_before)
