"""Finds rows that are copies of one another, as oversampling and the bootstrap make them.

A copy of a training row flatters validation, so copies stay on one side of the split. Rows that
repeat because the table has few possible rows are different: fresh data repeats them as well.
"""

import math
import zlib
from typing import Any

import numpy as np
from scipy import sparse

from .disk import DiskArray
from .features import chunks
from .table import Table

_FEW_DISTINCT_ROWS = 32
_MANY_REPEATS = 15
_EXPECTED_BY_CHANCE = 0.5


def find_repeats(
    X: Any, rows: np.ndarray | None, hashes: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return, for each of `rows`, the position of its first equal, and whether it is a copy.

    `hashes` are those of `rows`. None means that all rows differ.
    """
    ordered = np.sort(hashes)
    repeats = ordered[1:][ordered[1:] == ordered[:-1]]
    del ordered
    if not len(repeats):
        return None
    repeats = repeats[np.r_[True, repeats[1:] != repeats[:-1]]]
    inverse = repeats.searchsorted(hashes)
    repeated = np.flatnonzero(repeats.take(inverse, mode="clip") == hashes)
    inverse, first = inverse[repeated], np.full(len(repeats), len(hashes))
    np.minimum.at(first, inverse, repeated)
    n_rows, n_single = len(hashes), len(hashes) - len(repeated)
    originals = np.arange(n_rows, dtype=np.int32)
    originals[repeated] = first[inverse]
    is_copy = np.zeros(n_rows, dtype=bool)
    n_distinct = n_single + len(first)
    few = n_distinct <= max(_FEW_DISTINCT_ROWS, n_rows / _MANY_REPEATS)
    if not (few and n_single <= 0.02 * n_rows):
        everyone = np.arange(n_rows) if rows is None else rows
        by_chance = likely_by_chance(parts_of(X), everyone, everyone[first])
        is_copy[repeated] = ~by_chance[inverse]
    return originals, is_copy


def parts_of(X: Any) -> list[Any]:
    return [X[key] for key in sorted(X)] if type(X) is dict else [X]


def hash_rows(X: Any, rows: np.ndarray | None = None) -> np.ndarray:
    generator, parts = np.random.default_rng(0), parts_of(X)
    hashes = np.zeros(parts[0].shape[0] if rows is None else len(rows), dtype=np.uint64)
    for part in parts:
        if sparse.issparse(part):
            chosen = part if rows is None else part[rows]
            hashes += (chosen @ generator.uniform(1, 2, part.shape[1]) + 0.0).view(np.uint64)
            continue
        width = math.prod(part.shape[1:])
        factors = generator.integers(2**63, size=width, dtype=np.uint64) * np.uint64(2) + 1
        texts = _level_bits(part) if isinstance(part, Table) else {}
        others = [at for at in range(width) if at not in texts] if texts else slice(None)
        for span in chunks(part, len(hashes)):
            chosen = part[span if rows is None else rows[span]]
            for position, by_code in texts.items():
                hashes[span] += by_code.take(chosen.codes(position)) * factors[position]
            cells = chosen.values[:, others] if isinstance(part, Table) else chosen
            hashes[span] += _bits(cells).reshape(len(cells), -1) @ factors[others]
    return hashes


def _bits(numbers: np.ndarray) -> np.ndarray:
    cells = np.add(numbers, 0.0, dtype=np.float64)  # makes -0.0 and 0.0 one value
    bits = np.fmax(cells, -np.inf, out=cells).view(np.uint64)  # NaN has many bit patterns
    bits ^= bits >> np.uint64(32)  # round numbers differ only in their high bits
    return bits


def _level_bits(table: Table) -> dict[int, np.ndarray]:
    """A level's code depends on the other rows; its text does not. The last entry is for NaN."""
    return {
        position: _bits(np.array([*(zlib.crc32(ascii(t).encode()) for t in column.levels), np.nan]))
        for position, column in enumerate(table.columns)
        if column.levels is not None
    }


def likely_by_chance(
    parts: list[Any], everyone: np.ndarray, rows: np.ndarray, n_others: float | None = None
) -> np.ndarray:
    """Whether each row would be expected to occur if the columns were drawn independently.

    That is among `everyone`, or among `n_others` more rows, of which the row itself is not one.
    """
    expected = np.full(len(rows), float(len(everyone) if n_others is None else n_others))
    itself = n_others is not None
    for part in (part.values if isinstance(part, Table) else part for part in parts):
        if sparse.issparse(part):
            expected *= _chance_of_sparse_rows(part[everyone], np.searchsorted(everyone, rows))
            continue
        if isinstance(part, DiskArray):  # each column would take a pass over the file
            return np.zeros(len(rows), dtype=bool)
        for cell in np.ndindex(part.shape[1:]):
            column = part[:, *cell]
            ordered, values = np.sort(column[everyone]), column[rows]
            equals = np.searchsorted(ordered, values, "right") - np.searchsorted(ordered, values)
            expected *= (equals - itself) / len(everyone)
            if expected.max() < _EXPECTED_BY_CHANCE:
                break
    return expected >= _EXPECTED_BY_CHANCE


def _chance_of_sparse_rows(X: Any, rows: np.ndarray) -> np.ndarray:
    """Start from the chance of a row of zeros, and correct it for each entry. Overwrites X."""
    X.eliminate_zeros()
    n_rows = X.shape[0]
    zeros = np.maximum(n_rows - np.bincount(X.indices, minlength=X.shape[1]), 1)
    _, inverse, equals = np.unique(X.indices + 1j * X.data, return_inverse=True, return_counts=True)
    X.data = np.log(equals[inverse] / zeros[X.indices])
    return np.exp(np.log(zeros / n_rows).sum() + np.asarray(X[rows].sum(axis=1)).ravel())
