"""Says after which steps the weights are checked. It goes by sizes, and never by a clock."""

import math
from dataclasses import dataclass

from torch import nn

from .auto.defaults import count_weights
from .batches import Batches
from .settings import Settings

# A validation row costs a third of a training row, so checks add a seventh to training at most.
_TRAINED_ROWS_PER_VALIDATED = 2.5
_LEAST_STEPS, _LEAST_WORK = 50, 1e9  # between two checks; work is rows times weights
_MOST_CHECKS = 10


@dataclass(frozen=True)
class Cadence:
    """A check `every` so many steps, or else `per_epoch` of them, the last at the epoch's end.

    `affordable` is the number in an epoch that "auto" chooses.
    """

    epoch_steps: int
    every: int | None = None
    per_epoch: int = 1
    affordable: int = 1

    @property
    def is_by_epoch(self) -> bool:
        return self.every is None and self.per_epoch == 1

    def steps_to_check(self, in_run: int, in_epoch: int) -> float:
        """Count the steps up to the next check, unless that is at the end of the epoch."""
        if self.every:
            return self.every - in_run % self.every
        marks = (self.epoch_steps * part // self.per_epoch for part in range(1, self.per_epoch))
        return next((mark - in_epoch for mark in marks if mark > in_epoch), math.inf)


def choose_cadence(
    settings: Settings,
    module: nn.Module,
    train: Batches,
    valid: Batches | None,
    epoch_steps: int,
    may_edit: bool,
) -> Cadence:
    if not isinstance(settings.check_every, str):
        return Cadence(epoch_steps, every=int(settings.check_every))
    # A callback may put a constraint on the weights, which holds only at the end of an epoch.
    if valid is None or may_edit:
        return Cadence(epoch_steps)
    most = min(
        len(train) / (_TRAINED_ROWS_PER_VALIDATED * len(valid)),
        len(train) * count_weights(module) / _LEAST_WORK,
        epoch_steps / _LEAST_STEPS,
        _MOST_CHECKS,
    )
    affordable = max(1, int(most))
    per_epoch = affordable if settings.check_every == "auto" else 1
    return Cadence(epoch_steps, per_epoch=per_epoch, affordable=affordable)
