"""Remembers which rows have been trained on, in a fixed number of bytes.

It keeps the lowest hashes of those rows. Until there are more rows than places, that is all of
them. From then on it still gives a sure answer for each row whose hash is low enough, which is a
random sample of any table.
"""

import numpy as np

from .copies import hash_rows, likely_by_chance, parts_of
from .sample import Sample

_PLACES = 2048
_EMPTY = np.iinfo(np.uint32).max


def remember(lowest: np.ndarray | None, hashes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Add the rows with these hashes of X, and this y."""
    keys = _keys(hashes, y)
    if lowest is not None:
        keys = np.concatenate([lowest, keys[keys < lowest[-1]]])
    keys = np.sort(keys)
    keys = keys[np.r_[True, keys[1:] != keys[:-1]]][:_PLACES]
    return np.concatenate([keys, np.full(_PLACES - len(keys), _EMPTY, dtype=np.uint32)])


def recall(lowest: np.ndarray, hashes: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the rows that surely were trained on, and of those that surely were not."""
    keys = _keys(hashes, y)
    decided = keys <= lowest[-1]
    trained = decided.copy()
    trained[decided] = lowest[lowest.searchsorted(keys[decided])] == keys[decided]
    return trained, decided & ~trained


def match_by_chance(lowest: np.ndarray, sample: Sample, matches: np.ndarray) -> bool:
    """Whether the table has so few possible rows that new data would match as well."""
    n_trained = np.count_nonzero(lowest < _EMPTY) * (_EMPTY / max(1, int(lowest[-1])))
    some = np.flatnonzero(matches)
    some = some[:: 1 + len(some) // 200]
    parts = [*parts_of(sample.comparable()[0]), sample.y.reshape(len(sample.y), -1)]
    return likely_by_chance(parts, np.arange(len(sample.y)), some, n_trained).mean() > 0.5


def _keys(hashes: np.ndarray, y: np.ndarray) -> np.ndarray:
    keys = hashes + hash_rows(y.reshape(len(y), -1)) * np.uint64(0x9E3779B97F4A7C15)
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64, to spread them evenly
        keys ^= keys >> np.uint64(30)
        keys *= np.uint64(factor)
    return (keys >> np.uint64(32)).astype(np.uint32)
