"""Takes the default optimizer to a minimum of the training loss, where no rows are held out.

The noise of mini-batches keeps the loss from settling. So once it stalls, a small or linear module
is finished by L-BFGS on all rows, and any other has its step halved. Both go by the losses so far,
and so by none of the stop parameters.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from ...rules._record import Epoch
from ..batches import Batches
from ..skorch.callbacks import steers_steps
from ..skorch.net import Net
from . import lbfgs

# A stall is a relative gain for each epoch below this, between two windows of that many epochs.
_STALL_FOR_LBFGS = 1e-2, 3
_STALL_FOR_HALVING = 1e-3, 5
_MOST_HALVINGS = 24


@dataclass
class Convergence:
    """`halvings` were made by epoch `since`. `solver` is the state of L-BFGS, once it has begun."""

    suits_lbfgs: bool | None = None
    halvings: int = 0
    since: int = 0
    solver: dict[str, Any] | None = field(default=None, repr=False)

    @staticmethod
    def applies_to(net: Net) -> bool:
        return net.optimizer is None and not any(steers_steps(c) for _, c in net.callbacks_)

    def plan(self, net: Net, train: Batches, epochs: Sequence[Epoch]) -> None:
        """Decide how the next epoch trains."""
        losses = [(epoch.train_loss or 0.0) - epoch.least_loss for epoch in epochs]
        if self.solver is None and self.suits_lbfgs is not False:
            if _has_stalled(losses, 0.0, *_STALL_FOR_LBFGS):
                self.suits_lbfgs = lbfgs.suits(net, train)
                self.solver = {} if self.suits_lbfgs else None
        elif losses and self.solver is None and self.halvings < _MOST_HALVINGS:
            # The bound falls too, so that the slower progress of a small step is no stall.
            gain, window = _STALL_FOR_HALVING
            floor = abs(losses[0]) / 10
            if _has_stalled(losses[self.since :], floor, gain / 2 ** (self.halvings / 2), window):
                self.halvings, self.since = self.halvings + 1, len(epochs)

    @contextmanager
    def shrunk_step(self, groups: list[dict]) -> Iterator[None]:
        """Only for the epoch, so that a warm start begins at the full step."""
        rates = [group["lr"] for group in groups]
        try:
            for group in groups:
                group["lr"] = group["lr"] / 2**self.halvings
            yield
        finally:
            for group, rate in zip(groups, rates, strict=True):
                group["lr"] = rate


def _has_stalled(losses: Sequence[float], floor: float, gain: float, window: int) -> bool:
    if len(losses) < 2 * window:
        return False
    before, now = fmean(losses[-2 * window : -window]), fmean(losses[-window:])
    return before - now < gain * window * max(abs(before), floor)
