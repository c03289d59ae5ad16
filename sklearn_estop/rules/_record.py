"""What is known about a check or an epoch, and the names of the ways a fit ends."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any


class StopReason(StrEnum):
    """Why a fit ended. Members equal their strings: ``reason == "patience"``.

    Where several fire at once, the first listed wins. `TARGET`, Prechelt's three and a user's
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
    def named(cls, name: str) -> StopReason:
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
    """The record of a check, which is mostly of one epoch. Whatever was not measured is ``None``.

    Attributes
    ----------
    number : int
        The epoch that was last begun. It counts from 1 in each call of ``fit``.
    train_loss, valid_loss : float or None
        Weighted mean losses, in the units of y. The training loss is since the last check.
    valid_score : float or None
        The scorer's value; ``None`` under ``scoring="loss"``.
    best_before : float or None
        The highest `score` before this check, that of a warm start's weights included.
    grad_norm, grad_ratio : float or None
        The full-data gradient norm, and its ratio to that of the initial weights.
    param_change : float or None
        ``‖w - w_prev‖ / ‖w‖``.
    loss_growth : float or None
        `train_loss` as a multiple of an untrained model's loss.
    weights_finite : bool
        Whether no trained weight is NaN or infinite.
    lr : float or None
        The step size when training went on after the last check.
    seconds, elapsed : float
        Time since the last check, and since ``fit`` was called.
    least_loss, least_valid_loss : float
        The part of the training and of the validation loss that no model removes: the constant
        term of ``PoissonNLLLoss``, or what outliers add to a named absolute or quantile loss.
    check, step : int
        The checks and the optimizer's steps of this call so far. `check` defaults to `number`.
    progress : float
        The epochs done, with the share of one that is under way. It defaults to `number`.
    constant_loss : float or None
        The validation loss of a model that ignores X, or an estimate of it.
    is_check, is_whole_epoch : bool
        Both hold unless checks and epochs differ. Then the end of each epoch has a record of its
        own, with the figures of that epoch, for the rules that count epochs.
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
    check: int = 0
    step: int = 0
    progress: float = 0.0
    constant_loss: float | None = None
    is_check: bool = True
    is_whole_epoch: bool = True
    least_valid_loss: float = 0.0

    def __post_init__(self) -> None:
        for name in ("check", "progress"):
            object.__setattr__(self, name, getattr(self, name) or self.number)

    @property
    def unit(self) -> str:
        """What a count of checks is called in a message."""
        return "epoch" if self.check == self.progress else "check"

    @property
    def monitored(self) -> tuple[str, float]:
        """The name and value of what picks the best check."""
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
        """Whether this is the best check so far. On a tie the earlier one stays."""
        usable = self.finite and not math.isnan(self.score)
        return usable and (self.best_before is None or self.score > self.best_before)
