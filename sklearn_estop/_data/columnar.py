"""Keeps a long table as its columns came, so that reading a frame copies little of it."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

#: Up to this many rows, a table is one matrix, which is quicker to work on.
MOST_MATRIX_ROWS = 20_000
MISSING = -1


class Columnar:
    """Answers like a float64 matrix, with NaN for missing values, but builds only what is asked.

    Each of `arrays` has its own type. Where `is_coded`, it holds codes, or `MISSING`.
    """

    dtype, ndim = np.dtype(np.float64), 2

    def __init__(self, arrays: Sequence[np.ndarray], is_coded: Sequence[bool]) -> None:
        self._arrays, self._is_coded = arrays, is_coded
        self._rows: Any = slice(0, len(arrays[0]))
        self.shape = len(arrays[0]), len(arrays)

    def subset(self, rows: np.ndarray | slice) -> Columnar:
        """Choose rows by their numbers or by a slice without a step, and read none."""
        twin = copy.copy(self)
        if isinstance(self._rows, np.ndarray):
            twin._rows = self._rows[rows]
        elif isinstance(rows, slice):
            start, stop, _ = rows.indices(self.shape[0])
            twin._rows = slice(self._rows.start + start, self._rows.start + stop)
        else:
            twin._rows = np.add(rows, self._rows.start, dtype=np.intp)
        twin.shape = (stop - start if type(twin._rows) is slice else len(twin._rows)), self.shape[1]
        return twin

    def cells(self, position: int) -> np.ndarray:
        """Return a column in its own type. It may be the user's memory."""
        return take_rows(self._arrays[position], self._rows)

    def __getitem__(self, key: Any) -> np.ndarray:
        rows, positions = key if isinstance(key, tuple) else (key, slice(None))
        if isinstance(positions, slice):
            positions = range(self.shape[1])[positions]
        if isinstance(positions, int):
            return self[rows, [positions]][:, 0]
        chosen = self.subset(rows)
        matrix = np.empty((chosen.shape[0], len(positions)), order="F")
        for column, position in zip(matrix.T, positions, strict=True):
            column[:] = cells = chosen.cells(position)
            if self._is_coded[position]:
                column[cells == MISSING] = np.nan
        return matrix

    def has_infinity(self) -> bool:
        floats = (at for at, array in enumerate(self._arrays) if array.dtype.kind == "f")
        return any(np.isinf(self.cells(at)).any() for at in floats)


def take_rows(array: Any, rows: np.ndarray | slice) -> Any:
    """`take` is quicker than indexing, but would first copy an array in any other order."""
    is_plain = type(array) is np.ndarray and array.flags.c_contiguous and array.flags.aligned
    if is_plain and isinstance(rows, np.ndarray) and rows.dtype != bool:
        return array.take(rows, axis=0)
    return array[rows]


def code_type(n_levels: int) -> np.dtype:
    """Return the smallest type for the codes of so many levels, and for negative marks."""
    return np.min_scalar_type(-max(1, n_levels))
