"""Batches of arrays on disk."""

from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from ..._data import disk
from ..._data.features import View, disk_arrays
from ..._model.inputs import map_inputs
from .arrays import ArrayBatches, in_groups, split
from .protocol import Batch


class DiskBatches(ArrayBatches):
    """Shuffles within a window of rows, which is filled with pieces from all over the file."""

    def __init__(self, X: Any, y: np.ndarray, weight: np.ndarray | None = None) -> None:
        super().__init__(X, y, weight)
        arrays = disk_arrays(X)
        self._window_rows = max(1, disk.WINDOW_BYTES // sum(a.row_bytes for a in arrays))
        self._block_rows = min(array.block_rows for array in arrays)

    def _room(self) -> int:
        return 0

    def epoch(self, sizes: list[int], rng: np.random.Generator) -> Iterator[Batch]:
        if len(sizes) == 1:
            yield from super().epoch(sizes, rng)
            return
        order = self._spread(rng)
        for window_sizes, span in self._windows(sizes):
            yield from self._from_window(window_sizes, rng.permutation(order[span]))

    def sample(self, sizes: list[int], rng: np.random.Generator) -> Iterator[Batch]:
        if len(self) <= max(self._window_rows, sum(sizes)):
            yield from super().sample(sizes, rng)
            return
        order = self._spread(rng)[: max(self._window_rows, sum(sizes))]
        rows = rng.choice(order, sum(sizes), replace=False)
        for window_sizes, span in self._windows(sizes):
            yield from self._from_window(window_sizes, rows[span])

    def _spread(self, rng: np.random.Generator) -> np.ndarray:
        if len(self) <= self._window_rows:
            return np.arange(len(self))
        return disk.spread_order(self.y, self._block_rows, self._window_rows, rng)

    def _windows(self, sizes: list[int]) -> Iterator[tuple[list[int], slice]]:
        fits = sum(sizes) <= self._window_rows
        return in_groups(sizes, len(sizes) if fits else max(1, self._window_rows // sizes[0]))

    def _from_window(self, sizes: list[int], rows: np.ndarray) -> Iterator[Batch]:
        window = map_inputs(partial(_loaded, rows=rows), self.source)
        for block_sizes, span in self._blocks(sizes):
            x = map_inputs(itemgetter(span), window)
            yield from split(self._tensors(x, rows[span]), block_sizes)


def _loaded(part: Any, rows: np.ndarray) -> Any:
    return part.loaded(rows) if isinstance(part, View) else part[rows]
