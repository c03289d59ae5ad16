"""Keeps a chore, such as writing to disk, to a share of a fit's time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Allowance:
    """The chore may take `seconds`, and `share` of the time since `started`.

    `cost` is what it took last, or at first a guess.
    """

    started: float
    seconds: float
    share: float
    cost: float
    _spent: float = 0.0

    @property
    def due_from(self) -> float:
        """When there is room for it once more, and then a last time."""
        return self.started + (self._spent + 2 * self.cost - self.seconds) / self.share

    @property
    def is_due(self) -> bool:
        return time.perf_counter() >= self.due_from

    @contextmanager
    def spending(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.cost = time.perf_counter() - began
        self._spent += self.cost
