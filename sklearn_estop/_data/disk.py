"""Arrays on disk, such as those of HDF5 and zarr, which are read a block of rows at a time."""

import copy
import math
from typing import Any

import numpy as np

#: The most that is held of an array at a time.
WINDOW_BYTES = 64 * 2**20
_BLOCK_BYTES = 2**20
_FEWEST_PIECES, _MOST_PIECES = 48, 1024
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_SORTED_FROM = 0.05  # the share of y's variance that lies between blocks


class DiskArray:
    """Gives any rows of a source that has a `shape` and slices of rows."""

    def __init__(self, source: Any) -> None:
        self._source, self._rows = source, None
        self.shape, self.dtype = tuple(source.shape), np.asarray(source[0:1]).dtype
        self.ndim = len(self.shape)
        self.row_bytes = max(1, math.prod(self.shape[1:]) * self.dtype.itemsize)
        # A store decodes a whole chunk for any one of its rows.
        chunk = (getattr(source, "chunks", None) or [None])[0]
        self.is_chunked = isinstance(chunk, int)
        chunk = chunk if self.is_chunked else 1
        wanted = min(_BLOCK_BYTES // self.row_bytes, len(self) // 16)
        most = max(1, WINDOW_BYTES // self.row_bytes)
        self.block_rows = min(chunk * max(1, wanted // chunk), most)
        self._last: tuple[int, Any] = -1, None

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        if isinstance(rows, int | np.integer):
            return self[np.array([range(len(self))[rows]])][0]
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        rows = rows if self._rows is None else self._rows[rows]
        result = np.empty((len(rows), *self.shape[1:]), self.dtype)
        order = np.argsort(rows)
        cuts = np.flatnonzero(np.diff(rows[order] // self.block_rows)) + 1
        # In the order asked for, the block that the next call begins with is read last.
        for places in sorted(np.split(order, cuts), key=np.min) if len(rows) else ():
            self._copy_block(rows, places, result)
        return result

    def _copy_block(self, rows: np.ndarray, places: np.ndarray, result: np.ndarray) -> None:
        start, block = self._read(int(rows[places[0]]), int(rows[places[-1]]))
        step = max(1, _BLOCK_BYTES // self.row_bytes)  # indexing makes a copy on the way
        for some in (places[at : at + step] for at in range(0, len(places), step)):
            result[some] = block[rows[some] - start].reshape(-1, *self.shape[1:])

    def _read(self, first: int, last: int) -> tuple[int, np.ndarray]:
        if not self.is_chunked:
            return first, np.asarray(self._source[first : last + 1])
        held = self._last  # folds in other threads may replace it
        if (start := first - first % self.block_rows) != held[0]:
            self._last = held = -1, None  # frees it first
            self._last = held = start, np.asarray(self._source[start : start + self.block_rows])
        return held

    @property
    def stored_rows(self) -> np.ndarray:
        return np.arange(len(self)) if self._rows is None else self._rows

    def subset(self, rows: np.ndarray) -> DiskArray:
        twin: Any = self.reshape(len(rows), *self.shape[1:])
        twin._rows = rows if self._rows is None else self._rows[rows]
        return twin

    def reshape(self, *shape: int) -> DiskArray:
        twin = copy.copy(self)
        twin.shape, twin.ndim, twin._last = shape, len(shape), (-1, None)
        return twin


def piece_rows(y: np.ndarray, stored_rows: np.ndarray, block_rows: int, window_rows: int) -> int:
    """Return how many neighbours to read together: a block, unless y shows that rows are sorted."""
    first = np.nan_to_num(y.reshape(len(y), -1)[:, 0].astype(np.float32))[np.argsort(stored_rows)]
    piece, blocks = block_rows, first[: len(y) - len(y) % block_rows].reshape(-1, block_rows)
    if len(blocks) < 2 or blocks.mean(axis=1).var() > _SORTED_FROM * first.var():
        n_classes = int(first.max()) + 1 if y.dtype.kind == "i" else 1
        piece = min(piece, window_rows // min(max(4 * n_classes, _FEWEST_PIECES), _MOST_PIECES))
    return max(1, min(piece, window_rows))


def spread_order(
    stored_rows: np.ndarray, piece: int, window_rows: int, rng: np.random.Generator
) -> np.ndarray:
    """Order rows by pieces of the file, so that each window has some from all over."""
    is_used = np.bincount(piece_of := stored_rows // piece) > 0
    n_pieces = int(is_used.sum())
    n_strata = max(1, window_rows * n_pieces // len(stored_rows))
    grid = np.arange(n_strata * math.ceil(n_pieces / n_strata)).reshape(n_strata, -1)
    rounds = rng.permuted(grid * n_pieces // grid.size, axis=1).T  # a piece of each stratum
    # In steps of the golden ratio, any part of a round is spread evenly too.
    turns = rounds[:, np.argsort(np.arange(n_strata) * _GOLDEN_RATIO % 1)].ravel()
    first_turn = np.zeros(len(is_used), np.int32)
    first_turn[is_used] = np.unique(turns, return_index=True)[1]
    return np.argsort(first_turn[piece_of], kind="stable")
