"""Has the optimiser finished, failed or run out of budget?"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from ._record import Epoch, StopReason
from ._rule import Rule, counted, is_count, is_number, require, state

# Multiples of an untrained model's loss. Adam can spike a thousandfold and recover.
_EXPLODED = 1e4
_RAISED = 3.0
_RAISED_EPOCHS = 5


def _is_raised(epoch: Epoch) -> bool:
    return epoch.loss_growth is not None and epoch.loss_growth > _RAISED


@dataclass
class Divergence(Rule):
    """A loss or weight is not finite, or the training loss has blown up. Always on.

    Blown up means 10,000 times an untrained model's loss, or over 3 times it for five
    epochs without falling.
    """

    name = StopReason.DIVERGED
    _raised: list[float] = state(default_factory=list)

    def fires(self, epoch: Epoch) -> bool:
        growth = epoch.loss_growth or 0.0
        if not epoch.is_whole_epoch:  # a few steps may spike
            return not epoch.finite
        self._raised = [*self._raised, growth][-_RAISED_EPOCHS:] if _is_raised(epoch) else []
        stuck = len(self._raised) == _RAISED_EPOCHS and growth > 0.99 * max(self._raised)
        return not epoch.finite or growth > _EXPLODED or stuck

    def explain(self, epoch: Epoch) -> str:
        for kind, loss in (("training", epoch.train_loss), ("validation", epoch.valid_loss)):
            if loss is not None and not math.isfinite(loss):
                return f"the {kind} loss became {loss}"
        if not epoch.weights_finite:
            return "a weight became NaN or infinite"
        return (
            f"the training loss blew up to {epoch.train_loss:.4g}, "
            f"{epoch.loss_growth:.3g} times an untrained model's"
        )


@dataclass
class Tolerance(Rule):
    """Fires when a measure stays below `tol` for `patience` epochs in a row."""

    tol: float
    patience: int = 3
    counts_epochs = True
    _subject: ClassVar[str]
    _value: float | None = state(default=None)
    _streak: int = state(default=0)

    def __post_init__(self) -> None:
        require(is_number(self.tol), "tol", self.tol, "a number >= 0")
        require(is_count(self.patience), "patience", self.patience, "an int >= 1")

    @abstractmethod
    def measure(self, epoch: Epoch) -> float | None:
        """Read the next epoch, and return the figure that is compared with `tol`."""

    @property
    def value(self) -> float:
        """The figure of the last epoch read, or NaN if there was none."""
        return math.nan if self._value is None else self._value

    def fires(self, epoch: Epoch) -> bool:
        self._value = self.measure(epoch)
        self._streak = self._streak + 1 if self._holds(epoch) else 0
        return self._streak >= self.patience

    def _holds(self, epoch: Epoch) -> bool:
        # A model that is stuck far above where it began has not converged.
        return self._value is not None and self._value < self.tol and not _is_raised(epoch)

    def explain(self, epoch: Epoch) -> str:
        return (
            f"{self._subject} ({self._value:.3g}) stayed below {self.name}={self.tol:g} "
            f"for {counted(self._streak, 'epoch')}"
        )


@dataclass
class GradTol(Tolerance):
    """The full-data gradient norm over its initial value is below `tol` for `patience` epochs."""

    name = StopReason.GRAD_TOL
    needs = ("grad_ratio",)
    _subject = "the gradient norm relative to its initial value"

    def measure(self, epoch: Epoch) -> float | None:
        return epoch.grad_ratio


@dataclass
class Tol(Tolerance):
    """``|L_prev - L| / max(|L_prev|, min(1, |L_first|)) < tol`` for `patience` epochs.

    L is the training loss, above that of perfect predictions. The absolute value keeps a rising
    loss from passing as converged, and the floor does the same for a loss on a tiny scale.
    """

    name = StopReason.TOL
    needs = ("train_loss",)
    _subject = "the relative change of the training loss"
    _floor: float = state(default=1.0)
    _previous: float | None = state(default=None)

    def measure(self, epoch: Epoch) -> float | None:
        loss = None if epoch.train_loss is None else epoch.train_loss - epoch.least_loss
        previous, self._previous = self._previous, loss
        if loss is None:
            return None
        if previous is None:
            self._floor = min(1.0, abs(loss))
            return None
        return ratio(abs(previous - loss), max(abs(previous), self._floor))


@dataclass
class AutoGradTol(GradTol):
    """Also waits while the loss changes by more than `tol`, as it can in a narrow valley."""

    _change: Tol = state(default_factory=lambda: Tol(0.0))

    def _holds(self, epoch: Epoch) -> bool:
        return (self._change.measure(epoch) or 0.0) < self.tol and super()._holds(epoch)


@dataclass
class ParamTol(Tolerance):
    """``‖w - w_prev‖ / ‖w‖`` over an epoch is below `tol` for `patience` epochs."""

    name = StopReason.PARAM_TOL
    needs = ("param_change",)
    _subject = "the relative change of the weights"

    def measure(self, epoch: Epoch) -> float | None:
        return epoch.param_change


@dataclass
class MaxTime(Rule):
    """Stop after the first step that ends `seconds` or more into the fit."""

    seconds: float
    name = StopReason.MAX_TIME

    def __post_init__(self) -> None:
        require(is_number(self.seconds), "seconds", self.seconds, "a number >= 0")

    def fires(self, epoch: Epoch) -> bool:
        return epoch.elapsed >= self.seconds

    def explain(self, epoch: Epoch) -> str:
        return f"{epoch.elapsed:.3g} s had used up max_time={self.seconds:g}"


@dataclass
class MaxIter(Rule):
    """Stop after `epochs` epochs."""

    epochs: int
    name = StopReason.MAX_ITER
    counts_epochs = True

    def __post_init__(self) -> None:
        require(is_count(self.epochs), "epochs", self.epochs, "an int >= 1")

    def fires(self, epoch: Epoch) -> bool:
        return epoch.number >= self.epochs

    def explain(self, epoch: Epoch) -> str:
        return f"it reached max_iter={self.epochs}"


def ratio(size: float, reference: float) -> float:
    """Divide, taking nothing out of nothing as no change."""
    if reference == 0:
        return 0.0 if size == 0 else math.inf
    return size / reference
