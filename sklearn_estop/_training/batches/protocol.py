"""What the loop asks of one side of the split."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from ..._model.inputs import Inputs, InputSpec, sliced
from ..._model.probe import Example
from ..loss import Loss


class Batch(NamedTuple):
    x: Inputs
    y: Tensor
    weight: Tensor | None


class Batches(Protocol):
    """`source` and `y` are what skorch's callbacks are shown.

    Without `knows_y`, `y` and `weight` cover only some rows, which serve for statistics.
    """

    source: Any
    y: np.ndarray
    weight: np.ndarray | None
    is_sparse: bool = False
    is_stream: bool = False
    knows_y: bool = True
    has_own_code: bool = False

    def __len__(self) -> int:
        """Count the rows."""

    def examples(self, most_rows: int, size: int) -> Iterator[Example]:
        """Yield a few rows to try the module on, `size` at a time."""

    def bind(self, inputs: InputSpec, loss: Loss) -> None:
        """Fix the form of the tensors, before the first batch."""

    def epoch(self, sizes: list[int], rng: np.random.Generator) -> Iterator[Batch]:
        """Yield all the rows, in a new order."""

    def in_order(self, size: int) -> Iterator[Batch]:
        """Yield the rows as they stand, to measure something."""

    def sample(self, sizes: list[int], rng: np.random.Generator) -> Iterator[Batch]:
        """Yield random rows, in batches of at most these sizes."""


class IndexedBatches(Batches):
    """Rows that can be read in any order."""

    def epoch(self, sizes: list[int], rng: np.random.Generator) -> Iterator[Batch]:
        return self._batches(sizes, rng.permutation(len(self)) if len(sizes) > 1 else None)

    def in_order(self, size: int) -> Iterator[Batch]:
        return self._batches(batch_sizes(len(self), size), None)

    def sample(self, sizes: list[int], rng: np.random.Generator) -> Iterator[Batch]:
        return self._batches(sizes, rng.choice(len(self), sum(sizes), sum(sizes) > len(self)))

    @abstractmethod
    def _batches(self, sizes: list[int], order: np.ndarray | None) -> Iterator[Batch]:
        """Yield these rows, or all as they stand."""


def batch_sizes(total: int, size: int, lone_row: bool = True) -> list[int]:
    """Cut rows into batches. Without `lone_row`, a last row joins the batch before it."""
    full, rest = divmod(total, size)
    if rest == 1 and full and not lone_row:
        return [size] * (full - 1) + [size + 1]
    return [size] * full + [rest] * bool(rest)


def evenly_spaced(total: int, most_rows: int, size: int) -> list[np.ndarray]:
    rows = np.linspace(0, total - 1, min(total, most_rows), dtype=int)
    return np.split(rows, range(size, len(rows), size))


def in_slices(batch: Batch, most_rows: int | None) -> list[Batch]:
    """Cut a batch into equal parts, as BatchNorm could not take a last one of a single row."""
    total = batch.y.shape[0]
    if most_rows is None or total <= most_rows:
        return [batch]
    count = math.ceil(total / most_rows)
    spans = (slice(at * total // count, (at + 1) * total // count) for at in range(count))
    x, y, weight = batch
    return [
        Batch(sliced(x, total, s), y[s], weight if weight is None else weight[s]) for s in spans
    ]
