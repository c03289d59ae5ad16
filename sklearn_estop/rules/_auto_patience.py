"""What the estimators' `patience="auto"` stands for. The benchmarks chose the figures."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from ._generalisation import Patience
from ._record import Epoch
from ._rule import counted, state

_EPOCHS = 8
# On a known curve, the run has levelled off once this last share of it has gained next to nothing.
_WINDOW = 0.4
_LEAST_CHECKS, _LEAST_EPOCHS = 2, 2
_LEAST_STEPS, _LEAST_OF_AN_EPOCH = 200, 0.5  # in place of those epochs, where they are long
_SMALL_GAIN, _LARGE_FROM_STEPS = 0.007, 50
_CLEARLY = 3  # times a small gain
# Overfitting is evident once the losses have parted by these shares.
_RISE, _FALL = 0.02, 0.1


class Curve(Enum):
    """What is known of a validation curve before it is seen."""

    KNOWN = auto()  # the built-in module as it was tuned
    SMOOTH = auto()  # the loss of averaged weights, which may have plateaus
    STEERED = auto()  # a schedule or a callback may turn it at any time, or it is noisy


class _Cut(NamedTuple):
    """A reason to stop sooner: after `allowed` checks since the check `since`."""

    since: int
    allowed: int
    clause: str


@dataclass
class AutoPatience(Patience):
    """Waits eight epochs for a gain, and less where the curve shows that none will come."""

    curve: Curve = Curve.STEERED
    _checks: list[Epoch] = state(default_factory=list)
    _bests: list[float] = state(default_factory=list)  # before the first check, and after each
    _level_from: int = state(default=0)
    _cut: _Cut | None = state(default=None)

    def fires(self, epoch: Epoch) -> bool:
        self._checks.append(epoch)
        self._cut = None
        super().fires(epoch)
        if self.curve is Curve.KNOWN:
            self._cut = self._levelling_off(epoch)
        elif self.curve is Curve.SMOOTH:
            self._cut = self._overfitting(epoch)
        if self._cut and self._left_after(self._cut, epoch) >= self._left_at_most(epoch):
            self._cut = None
        return self.left(epoch) == 0

    def _levelling_off(self, check: Epoch) -> _Cut | None:
        bests = self._bests
        if not bests:
            bests.append(-math.inf if check.best_before is None else check.best_before)
        bests.append(max(bests[-1], check.score))
        # More rows can measure a smaller gain.
        epoch_steps = check.step / check.progress
        share = _SMALL_GAIN * min(1.0, math.sqrt(_LARGE_FROM_STEPS / epoch_steps))
        size = abs(-bests[-1] - check.least_valid_loss)
        margin = max(self.min_delta, share * size)
        while bests[-1] - bests[self._level_from] > margin:
            self._level_from += 1
        if check.constant_loss is None or check.constant_loss + bests[-1] < _CLEARLY * share * size:
            return None  # it may not have begun to learn
        epochs = min(_LEAST_EPOCHS, max(_LEAST_OF_AN_EPOCH, _LEAST_STEPS / epoch_steps))
        allowed = max(_LEAST_CHECKS, _checks_in(epochs, check), round(_WINDOW * check.check))
        clause = f"had not improved by more than {margin:.2g} for {{}}"
        return _Cut(self._level_from, allowed, clause)

    def _overfitting(self, check: Epoch) -> _Cut | None:
        """A plateau holds both losses still, whereas here they part."""
        if not 0 < self._gained_at < check.check:
            return None
        best, previous = self._checks[self._gained_at - 1], self._checks[-2]
        if best.train_loss is None or check.train_loss is None:
            return None
        scores = best.score, previous.score, check.score
        lowest, before, now = (-score - check.least_valid_loss for score in scores)
        trained_then, trained_now = (
            t - check.least_loss for t in (best.train_loss, check.train_loss)
        )
        has_risen = now > max(lowest + _RISE * abs(lowest), before)
        if not (has_risen and trained_now < min(lowest, trained_then - _FALL * abs(trained_then))):
            return None
        clause = "had not improved for {}, and was rising while the training loss fell"
        return _Cut(self._gained_at, _checks_in(_LEAST_EPOCHS, check), clause)

    def _left_at_most(self, check: Epoch) -> int:
        return max(0, _checks_in(_EPOCHS, check) - super().waited(check))

    def _left_after(self, cut: _Cut, check: Epoch) -> int:
        return max(0, cut.allowed - (check.check - cut.since))

    def left(self, epoch: Epoch) -> int:
        return self._left_after(self._cut, epoch) if self._cut else self._left_at_most(epoch)

    def waited(self, epoch: Epoch) -> int:
        return epoch.check - self._cut.since if self._cut else super().waited(epoch)

    def explain(self, epoch: Epoch) -> str:
        if self._cut is None:
            return super().explain(epoch)
        waited = counted(self.waited(epoch), epoch.unit)
        return f"the validation loss {self._cut.clause.format(waited)}"


def _checks_in(epochs: float, check: Epoch) -> int:
    return max(1, round(epochs * check.check / check.progress))
