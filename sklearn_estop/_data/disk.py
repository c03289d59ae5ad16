"""Arrays on disk, such as those of HDF5 and zarr, which are read a block of rows at a time."""

import copy
import math
from typing import Any

import numpy as np

#: The most that is held of an array at a time.
WINDOW_BYTES = 64 * 2**20
_BLOCK_BYTES = 2**20
_FEWEST_PIECES, _MOST_PIECES = 48, 1024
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
        self._is_chunked = isinstance(chunk, int)
        chunk = chunk if self._is_chunked else 1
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
        for places in np.split(order, cuts) if len(rows) else ():
            start, block = self._read(int(rows[places[0]]), int(rows[places[-1]]))
            result[places] = block[rows[places] - start].reshape(-1, *self.shape[1:])
        return result

    def _read(self, first: int, last: int) -> tuple[int, np.ndarray]:
        if not self._is_chunked:
            return first, np.asarray(self._source[first : last + 1])
        if (start := first - first % self.block_rows) != self._last[0]:
            self._last = -1, None  # frees it first
            self._last = start, np.asarray(self._source[start : start + self.block_rows])
        return self._last

    def subset(self, rows: np.ndarray) -> "DiskArray":
        twin: Any = self.reshape(len(rows), *self.shape[1:])
        twin._rows = rows if self._rows is None else self._rows[rows]
        return twin

    def reshape(self, *shape: int) -> "DiskArray":
        twin = copy.copy(self)
        twin.shape, twin.ndim, twin._last = shape, len(shape), (-1, None)
        return twin


def spread_order(
    y: np.ndarray, block_rows: int, window_rows: int, rng: np.random.Generator
) -> np.ndarray:
    """Order the rows in pieces of neighbours, so that each window has some from all over.

    A piece is a block, which is quickest to read, unless y shows that the rows are sorted.
    """
    piece, first = block_rows, np.nan_to_num(y.reshape(len(y), -1)[:, 0].astype(np.float32))
    blocks = first[: len(y) - len(y) % piece].reshape(-1, piece)
    if len(blocks) < 2 or blocks.mean(axis=1).var() > _SORTED_FROM * first.var():
        n_classes = int(first.max()) + 1 if y.dtype.kind == "i" else 1
        piece = min(piece, window_rows // min(max(4 * n_classes, _FEWEST_PIECES), _MOST_PIECES))
    piece = max(1, min(piece, window_rows))
    n_pieces, n_strata = math.ceil(len(y) / piece), window_rows // piece
    grid = np.arange(n_strata * math.ceil(n_pieces / n_strata)).reshape(n_strata, -1)
    pieces = rng.permuted(grid * n_pieces // grid.size, axis=1).T.ravel()
    pieces = pieces[np.sort(np.unique(pieces, return_index=True)[1])]
    rows = (pieces[:, None] * piece + np.arange(piece)).ravel()
    return rows[rows < len(y)]
