"""Batches of arrays on disk."""

from collections.abc import Iterator
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import numpy as np

from ..._data import disk
from ..._data.features import View, disk_arrays, stored_rows
from ..._model.inputs import map_inputs
from ..._warnings import warn
from .arrays import ArrayBatches, in_groups, split
from .protocol import Batch

_TOO_MANY_READS = 8


class DiskBatches(ArrayBatches):
    """Shuffles within a window of rows, which is filled with pieces from all over the file."""

    def __init__(self, X: Any, y: np.ndarray, weight: np.ndarray | None = None) -> None:
        super().__init__(X, y, weight)
        arrays = disk_arrays(X)
        self._window_rows = max(1, disk.WINDOW_BYTES // sum(a.row_bytes for a in arrays))
        self._block_rows = min(array.block_rows for array in arrays)
        self._is_chunked = any(array.is_chunked for array in arrays)

    def _room(self) -> int:
        return 0

    def epoch(self, sizes: list[int], rng: np.random.Generator) -> Iterator[Batch]:
        if len(sizes) == 1:
            return super().epoch(sizes, rng)
        return self._by_window(sizes, self._spread(rng), rng)

    def sample(self, sizes: list[int], rng: np.random.Generator) -> Iterator[Batch]:
        if len(self) <= (count := max(self._window_rows, sum(sizes))):
            return super().sample(sizes, rng)
        chosen = np.sort(rng.choice(count, sum(sizes), replace=False))
        return self._by_window(sizes, self._spread(rng)[chosen], rng)

    def _spread(self, rng: np.random.Generator) -> np.ndarray:
        if len(self) <= self._window_rows:
            return np.arange(len(self))
        return disk.spread_order(stored_rows(self.source), self._piece, self._window_rows, rng)

    @cached_property
    def _piece(self) -> int:
        block = self._block_rows
        piece = disk.piece_rows(self.y, stored_rows(self.source), block, self._window_rows)
        if self._is_chunked and block >= _TOO_MANY_READS * piece:
            warn(
                "The rows of X are stored in order of y. To mix them, each chunk is decoded many "
                f"times an epoch, which is slow. Store them shuffled, or in chunks of {piece} rows."
            )
        return piece

    def _by_window(
        self, sizes: list[int], order: np.ndarray, rng: np.random.Generator
    ) -> Iterator[Batch]:
        count = len(sizes) if sum(sizes) <= self._window_rows else self._window_rows // sizes[0]
        for window_sizes, span in in_groups(sizes, max(1, count)):
            yield from self._shuffled(window_sizes, order[span], rng)

    def _shuffled(
        self, sizes: list[int], rows: np.ndarray, rng: np.random.Generator
    ) -> Iterator[Batch]:
        window = map_inputs(partial(_loaded, rows=rows), self.source)
        places = rng.permutation(len(rows))
        for block_sizes, span in self._blocks(sizes):
            x = map_inputs(itemgetter(places[span]), window)
            yield from split(self._tensors(x, rows[places[span]]), block_sizes)


def _loaded(part: Any, rows: np.ndarray) -> Any:
    return part.loaded(rows) if isinstance(part, View) else part[rows]
