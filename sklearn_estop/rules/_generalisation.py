"""Has more fitting stopped helping on held-out rows?"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from ._record import Epoch, StopReason
from ._rule import Rule, counted, is_count, is_number, require, state


@dataclass
class Patience(Rule):
    """Stop after `patience` checks in a row without a significant gain.

    Parameters
    ----------
    patience : int or "auto"
        ``"auto"`` waits 20 checks plus half the number of the last check that gained.
    min_delta : float, default=0.0
        A gain is significant if it beats the last significant best by more than this.
    smoothing : float in [0, 1), default=0.0
        Watch ``s = smoothing * s + (1 - smoothing) * value`` in place of the value.
        The check returned is still the best of the raw curve.
    """

    patience: int | Literal["auto"]
    min_delta: float = 0.0
    smoothing: float = 0.0
    name = StopReason.PATIENCE
    needs = ("valid_loss",)
    _smoothed: float | None = state(default=None)
    _to_beat: float | None = state(default=None)
    _gained_at: int = state(default=0)

    def __post_init__(self) -> None:
        is_known = is_count(self.patience) or self.patience == "auto"
        require(is_known, "patience", self.patience, 'an int >= 1 or "auto"')
        require(is_number(self.min_delta), "min_delta", self.min_delta, "a number >= 0")
        share = is_number(self.smoothing) and self.smoothing < 1
        require(share, "smoothing", self.smoothing, "a number in [0, 1)")

    def fires(self, epoch: Epoch) -> bool:
        if epoch.check == 1:
            self._to_beat = epoch.best_before
        score = epoch.score
        if self.smoothing and math.isfinite(score):
            if self._smoothed is not None:
                score = self._smoothed + (1 - self.smoothing) * (score - self._smoothed)
            self._smoothed = score
        gained = self._to_beat is None or score - self._to_beat > self.min_delta
        if gained and not math.isnan(score):
            self._to_beat, self._gained_at = score, epoch.check
        return self.left(epoch) == 0

    def left(self, epoch: Epoch) -> int:
        """Return how many more checks may pass without a gain."""
        allowed = 20 + self._gained_at // 2 if self.patience == "auto" else self.patience
        return max(0, allowed - self.waited(epoch))

    def waited(self, epoch: Epoch) -> int:
        """Return how many checks have passed since the last gain."""
        return epoch.check - self._gained_at

    def explain(self, epoch: Epoch) -> str:
        what = ("smoothed " if self.smoothing else "") + epoch.monitored[0]
        margin = f" by more than {self.min_delta:g}" if self.min_delta else ""
        return f"the {what} had not improved{margin} for {counted(self.waited(epoch), epoch.unit)}"


@dataclass
class Target(Rule):
    """Stop once the loss is at most `value`, or a scorer's value is at least `value`.

    Without validation rows it reads the training loss.
    """

    value: float
    name = StopReason.TARGET

    def __post_init__(self) -> None:
        require(is_number(self.value, -math.inf), "value", self.value, "a number")

    def fires(self, epoch: Epoch) -> bool:
        return epoch.score >= (-self.value if epoch.valid_score is None else self.value)

    def explain(self, epoch: Epoch) -> str:
        what, value = epoch.monitored
        return f"the {what} of {value:.4g} met the target of {self.value:g}"


@dataclass
class _LossRatio(Rule):
    """Fires when a figure built on the generalisation loss exceeds alpha at a strip's end."""

    alpha: float
    strip: int = 5
    _lowest: float = state(default=math.inf)
    _figure: float = state(default=0.0)

    def __post_init__(self) -> None:
        require(is_number(self.alpha), "alpha", self.alpha, "a number >= 0")
        require(is_count(self.strip), "strip", self.strip, "an int >= 1")

    def fires(self, epoch: Epoch) -> bool:
        loss = self._positive(epoch.valid_loss, "validation", epoch)
        self._lowest = min(self._lowest, loss)
        self._figure = self._measure(100 * (loss / self._lowest - 1), epoch)
        return epoch.check % self.strip == 0 and self._figure > self.alpha

    def explain(self, epoch: Epoch) -> str:
        return f"the {self.name.replace('_', ' ')} of {self._figure:.4g} exceeded {self.alpha:g}"

    @abstractmethod
    def _measure(self, generalization_loss: float, epoch: Epoch) -> float: ...

    def _positive(self, loss: float | None, kind: str, epoch: Epoch) -> float:
        if loss is None or loss <= 0:
            raise ValueError(
                f"{type(self).__name__} divides by losses, so it needs positive ones, but the "
                f"{kind} loss at epoch {epoch.number} is {loss}. Use Patience or "
                "SuccessiveIncreases, which take any sign."
            )
        return loss


@dataclass
class GeneralizationLoss(_LossRatio):
    """Prechelt's GL: the validation loss is over `alpha` percent above its lowest so far.

    Judged every `strip` checks. Needs positive losses.
    """

    name = StopReason.GENERALIZATION_LOSS
    needs = ("valid_loss",)

    def _measure(self, generalization_loss: float, epoch: Epoch) -> float:
        return generalization_loss


@dataclass
class ProgressQuotient(_LossRatio):
    """Prechelt's PQ: ``GL / P > alpha``, which forgives a rise while training still moves fast.

    ``P = 1000 * (mean / min - 1)`` of the strip's training losses. Judged every `strip`
    checks. Needs positive losses.
    """

    name = StopReason.PROGRESS_QUOTIENT
    needs = ("valid_loss", "train_loss")
    _train_losses: list[float] = state(default_factory=list)

    def _measure(self, generalization_loss: float, epoch: Epoch) -> float:
        self._train_losses.append(self._positive(epoch.train_loss, "training", epoch))
        del self._train_losses[: -self.strip]
        progress = 1000 * (fmean(self._train_losses) / min(self._train_losses) - 1)
        if progress <= 0:
            return math.inf if generalization_loss > 0 else 0.0
        return generalization_loss / progress


@dataclass
class SuccessiveIncreases(Rule):
    """Prechelt's UP: the validation loss rose from one strip's end to the next, `n` times running.

    A strip is `strip` checks.
    """

    n: int
    strip: int = 5
    name = StopReason.SUCCESSIVE_INCREASES
    needs = ("valid_loss",)
    _previous: float = state(default=math.inf)
    _rises: int = state(default=0)

    def __post_init__(self) -> None:
        require(is_count(self.n), "n", self.n, "an int >= 1")
        require(is_count(self.strip), "strip", self.strip, "an int >= 1")

    def fires(self, epoch: Epoch) -> bool:
        if epoch.check % self.strip or epoch.valid_loss is None:
            return False
        self._rises = self._rises + 1 if epoch.valid_loss > self._previous else 0
        self._previous = epoch.valid_loss
        return self._rises >= self.n

    def explain(self, epoch: Epoch) -> str:
        strips = f"{self._rises} strips of {counted(self.strip, epoch.unit)}"
        return f"the validation loss rose over {strips} in a row"
