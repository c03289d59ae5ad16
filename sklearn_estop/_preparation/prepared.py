"""Prepares the rows of a large table only when they are asked for.

It takes two steps. Condensing goes column by column, so it is done for thousands of rows at once,
and gives a few numbers for each cell. Expanding makes ramps and indicators of those, which are many
times as large, so it is done for a batch or a few at a time.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.columnar import take_rows
from .._data.features import spans
from .._memory import require_room

Parts = list[np.ndarray]
Rows = np.ndarray | slice

_EXPANDED_CELLS = 2**21


@dataclass(frozen=True)
class Prepared:
    """Answers like the float32 matrix of prepared rows, always with an array of its own."""

    shape: tuple[int, int]
    condense: Callable[[Rows], Parts]
    expand: Callable[[Parts], np.ndarray]
    #: How many rows are worth condensing together, or None if all have been.
    window_rows: int | None

    @property
    def nbytes(self) -> int:
        return 4 * self.shape[0] * self.shape[1]

    def __getitem__(self, rows: Rows) -> np.ndarray:
        if not isinstance(rows, slice) or rows.step:  # a callback may index in any way
            rows = self._numbered(rows)
        n_rows, width = self._count(rows), self.shape[1]
        if n_rows <= (size := max(1, _EXPANDED_CELLS // width)):
            return self.expand(self.condense(rows))
        require_room(
            4 * n_rows * width,
            f"Preparing {n_rows:,} rows at once, as {width:,} columns with text one-hot encoded,",
            "Transform a part of the rows at a time, or in a fit lower batch_size.",
        )
        result = np.empty((n_rows, width), np.float32)
        reader = ReadAhead(self, self._numbered(rows))
        for span in spans(n_rows, size):
            result[span] = reader[span]
        return result

    def condensed(self, rows: Rows = slice(None)) -> Prepared:
        """Condense these rows now, and go on expanding them only when they are asked for."""
        windows = [self.condense(window) for window in self._windows(rows)]
        parts = [np.concatenate(p) if len(p) > 1 else p[0] for p in zip(*windows, strict=True)]
        return Prepared((len(parts[0]), self.shape[1]), _Kept(parts), self.expand, None)

    def _windows(self, rows: Rows) -> Iterator[Rows]:
        if self.window_rows is None or (n_rows := self._count(rows)) <= self.window_rows:
            return iter([rows])
        return map(self._numbered(rows).__getitem__, spans(n_rows, self.window_rows))

    def _count(self, rows: Rows) -> int:
        return len(range(self.shape[0])[rows] if isinstance(rows, slice) else rows)

    def _numbered(self, rows: Rows) -> np.ndarray:
        if isinstance(rows, slice):
            return np.arange(*rows.indices(self.shape[0]))
        return np.flatnonzero(rows) if (rows := np.asarray(rows)).dtype == bool else rows


@dataclass(frozen=True)
class _Kept:
    parts: Parts

    def __call__(self, rows: Rows) -> Parts:
        return [take_rows(part, rows) for part in self.parts]


class ReadAhead:
    """Gives span after span of the rows of any array, as they stand or in this `order`.

    Of a `Prepared`, it condenses the rows of the next spans too.
    """

    def __init__(self, source: Any, order: np.ndarray | None = None) -> None:
        self._source, self._order = source, order
        self._window_rows = source.window_rows if isinstance(source, Prepared) else None
        self._start = self._stop = 0

    def __getitem__(self, span: slice) -> Any:
        size = span.stop - span.start
        if self._window_rows is None or 2 * size > self._window_rows:
            return take_rows(self._source, self._rows(span))
        if not self._start <= span.start < span.stop <= self._stop:
            self._start, self._stop = span.start, span.start + self._window_rows // size * size
            self._window = self._source.condensed(self._rows(slice(self._start, self._stop)))
        return self._window[span.start - self._start : span.stop - self._start]

    def _rows(self, span: slice) -> Rows:
        return span if self._order is None else self._order[span]
