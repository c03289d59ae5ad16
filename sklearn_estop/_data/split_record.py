"""Remembers a split, so that a warm start does not validate on rows that it has trained on."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from .sample import Sample


@dataclass(frozen=True, eq=False)
class SplitRecord:
    """Which rows were held out: by position, and by hash in case they have moved since."""

    n_rows: int
    y_checksum: int
    held: np.ndarray
    held_hashes: np.ndarray

    @classmethod
    def of(cls, sample: Sample, valid: Sample | None) -> "SplitRecord":
        if valid is None:
            return cls(len(sample.y), _checksum(sample.y), np.empty(0, np.intp), np.empty(0))
        held = np.asarray(valid.rows, dtype=np.intp)
        return cls(len(sample.y), _checksum(sample.y), held, _short_hashes(valid))

    def amend(
        self, sample: Sample, train: Sample, valid: Sample, how: Any, groups: np.ndarray | None
    ) -> tuple[Sample, Sample]:
        """Turn a fresh split of `sample` into one that respects the earlier split."""
        n_rows = len(sample.y)
        in_train, in_valid = _mask(train.rows, n_rows), _mask(valid.rows, n_rows)
        by_time = how == "tail" or (how != "random" and not in_train[in_valid.argmax() :].any())
        if n_rows < self.n_rows or _checksum(sample.y[: self.n_rows]) != self.y_checksum:
            held = None if by_time else self._find_held_rows(sample, groups)
            return (train, valid) if held is None else _sides(sample, ~held, held)

        was_held = _mask(self.held, n_rows)
        trained = (np.arange(n_rows) < self.n_rows) & ~was_held
        if sample.weight is not None:
            trained &= sample.weight > 0
        if not by_time and was_held.any() and not np.array_equal(in_valid, was_held):
            hashes = _short_hashes(sample)
            copies = np.isin(hashes, hashes[was_held]) & ~np.isin(hashes, hashes[trained])
            in_valid = _whole_groups(was_held | copies, groups)
            in_train = ~in_valid
        elif not (in_valid & _whole_groups(trained, groups)).any():
            return train, valid
        held = in_valid & ~_whole_groups(trained, groups)
        if not held.any():
            raise ValueError(
                "warm_start cannot hold out any of these rows, because the earlier fit has trained "
                "on them or on their groups. Pass X_val, set validation_fraction=None, or start "
                "afresh with warm_start=False."
            )
        return _sides(sample, (in_train | in_valid) & ~held, held)

    def _find_held_rows(self, sample: Sample, groups: np.ndarray | None) -> np.ndarray | None:
        """Return where the held-out rows are now, or None if this is other data."""
        hashes = _short_hashes(sample)
        found = np.isin(hashes, self.held_hashes)
        # Many more than were held out: the table has few distinct rows, which new data repeats.
        if not found.any() or found.sum() > 2 * len(self.held):
            return None
        found = _whole_groups(found, groups)
        mostly_there = np.isin(self.held_hashes, hashes).mean() >= 0.25
        return found if mostly_there and not found.all() else None


def _mask(rows: np.ndarray | None, n_rows: int) -> np.ndarray:
    mask = np.zeros(n_rows, dtype=bool)
    mask[rows] = True
    return mask


def _checksum(y: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(y).data)


def _short_hashes(sample: Sample) -> np.ndarray:
    return (sample.hashes() >> np.uint64(32)).astype(np.uint32)


def _whole_groups(mask: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    return mask if groups is None else np.isin(groups, groups[mask])


def _sides(sample: Sample, train: np.ndarray, valid: np.ndarray) -> tuple[Sample, Sample]:
    return (
        sample.subset(train).without_weightless_rows(),
        sample.subset(valid).without_weightless_rows(),
    )
