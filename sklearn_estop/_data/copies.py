"""Finds rows that are copies of one another, as oversampling and the bootstrap make them.

A copy of a training row flatters validation, so copies stay on one side of the split. Rows that
repeat because the table has few possible rows are different: fresh data repeats them as well.
"""

from typing import Any

import numpy as np
from scipy import sparse

from .features import chunks
from .table import Table

_FEW_DISTINCT_ROWS = 32
_MANY_REPEATS = 15
_EXPECTED_BY_CHANCE = 0.5


def find_repeats(X: Any, rows: np.ndarray | None) -> tuple[np.ndarray, np.ndarray] | None:
    """Return, for each of `rows`, the position of its first equal, and whether it is a copy.

    None means that all rows differ.
    """
    parts = [_values(part) for part in (X.values() if type(X) is dict else [X])]
    hashes = _hash_rows(parts)
    hashes = hashes if rows is None else hashes[rows]
    ordered = np.sort(hashes)
    repeated_hashes = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
    del ordered
    if not len(repeated_hashes):
        return None
    repeated = np.flatnonzero(np.isin(hashes, repeated_hashes))
    _, first, inverse = np.unique(hashes[repeated], return_index=True, return_inverse=True)
    n_rows, n_single = len(hashes), len(hashes) - len(repeated)
    del hashes
    originals = np.arange(n_rows, dtype=np.int32)
    originals[repeated] = repeated[first][inverse]
    is_copy = np.zeros(n_rows, dtype=bool)
    n_distinct = n_single + len(first)
    few = n_distinct <= max(_FEW_DISTINCT_ROWS, n_rows / _MANY_REPEATS)
    if not (few and n_single <= 0.02 * n_rows):
        everyone = np.arange(n_rows) if rows is None else rows
        is_copy[repeated] = ~_likely_by_chance(parts, everyone, everyone[repeated[first]])[inverse]
    return originals, is_copy


def _values(X: Any) -> Any:
    return X.values if isinstance(X, Table) else X


def _hash_rows(parts: list[Any]) -> np.ndarray:
    generator = np.random.default_rng(0)
    hashes = np.zeros(parts[0].shape[0], dtype=np.uint64)
    for part in parts:
        if sparse.issparse(part):
            hashes += (part @ generator.uniform(1, 2, part.shape[1]) + 0.0).view(np.uint64)
            continue
        factors = generator.integers(2**63, size=part[0].size, dtype=np.uint64) * np.uint64(2) + 1
        for span in chunks(part):
            # Adding zero makes -0.0 and 0.0 one value.
            cells = np.add(part[span], 0.0, dtype=np.float64, order="C").reshape(-1, len(factors))
            bits = cells.view(np.uint64)
            bits ^= bits >> np.uint64(32)  # round numbers differ only in their high bits
            hashes[span] += bits @ factors
    return hashes


def _likely_by_chance(parts: list[Any], everyone: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Whether each row would be expected to occur if the columns were drawn independently."""
    expected = np.full(len(rows), float(len(everyone)))
    for part in parts:
        if sparse.issparse(part):
            density = (part[everyone] != 0).sum(axis=0) / len(everyone)
            expected *= np.exp((part[rows] != 0) @ np.log(np.asarray(density).ravel() + 1e-300))
            continue
        for cell in np.ndindex(part.shape[1:]):
            column = part[:, *cell]
            ordered, values = np.sort(column[everyone]), column[rows]
            equals = np.searchsorted(ordered, values, "right") - np.searchsorted(ordered, values)
            expected *= equals / len(everyone)
            if expected.max() < _EXPECTED_BY_CHANCE:
                break
    return expected >= _EXPECTED_BY_CHANCE
