"""Remembers a split, so that a warm start does not validate on rows that it has trained on."""

import zlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from . import trained_rows
from .sample import Sample

# Short hashes collide now and then, so a few matches do not prove more.
_STRAY_MATCHES = 0.005


@dataclass(frozen=True, eq=False)
class SplitRecord:
    """Which rows the last `fit` held out: by position, and by hash in case they have moved since.

    `spent` has those of the hashes that `partial_fit` has trained on since. `trained` covers all
    calls; see `trained_rows`.
    """

    n_rows: int
    y_checksum: int
    held: np.ndarray
    held_hashes: np.ndarray
    spent: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint32))
    trained: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        sample: Sample,
        hashes: np.ndarray,
        train: Sample,
        valid: Sample | None,
        earlier: SplitRecord | None,
    ) -> SplitRecord:
        held = np.asarray([] if valid is None else valid.rows, dtype=np.intp)
        before = None if earlier is None else earlier.trained
        trained = trained_rows.remember(before, _own(hashes, train), train.y)
        return cls(len(sample.y), _checksum(sample.y), held, _short(hashes[held]), trained=trained)

    @classmethod
    def of_chunk(cls, sample: Sample, train: Sample, earlier: SplitRecord | None) -> SplitRecord:
        """Record a call of `partial_fit`, which holds nothing out."""
        if earlier is None or earlier._starts(sample):
            return cls.of(sample, sample.hashes(), train, None, earlier)
        hashes = _own(sample.hashes(), train)
        record = replace(earlier, trained=trained_rows.remember(earlier.trained, hashes, train.y))
        if len(earlier.held):
            spent = earlier.held_hashes[np.isin(earlier.held_hashes, _short(hashes))]
            return replace(record, spent=np.union1d(earlier.spent, spent))
        if earlier.trained is not None:
            seen, new = trained_rows.recall(earlier.trained, hashes, train.y)
            if seen.any() and not new.any():  # another pass over the same chunks
                return record
        # Chunks add up to one table, which is then known by position too.
        checksum = _checksum(sample.y, earlier.y_checksum)
        return replace(record, n_rows=earlier.n_rows + len(sample.y), y_checksum=checksum)

    def amend(
        self,
        sample: Sample,
        hashes: np.ndarray,
        train: Sample,
        valid: Sample,
        how: Any,
        groups: np.ndarray | None,
    ) -> tuple[Sample, Sample]:
        """Turn a fresh split of `sample` into one that respects the earlier calls."""
        in_train, in_valid = (_mask(side.rows, len(sample.y)) for side in (train, valid))
        by_time = how == "tail" or (how != "random" and not in_train[in_valid.argmax() :].any())
        in_train, in_valid = self._follow(sample, hashes, in_train, in_valid, by_time, groups)
        barred, overlaps = self._barred(sample, hashes, in_valid, by_time, groups)
        held = in_valid & ~barred
        if overlaps and how == "random" and not barred.all():
            # Few of the split's own choices may be left, so take up to half of the free rows.
            units = hashes if groups is None else groups
            share = min(0.5, (in_valid.sum() - held.sum()) / (~barred).sum())
            held |= ~barred & (units <= np.quantile(units[~barred], share, method="lower"))
        if not held.any():
            raise ValueError(
                "warm_start cannot hold out any of these rows, because the earlier fit has trained "
                "on them or on their groups. Pass X_val, set validation_fraction=None, or start "
                "afresh with warm_start=False."
            )
        if np.array_equal(held, _mask(valid.rows, len(held))):
            return train, valid
        return _sides(sample, (in_train | in_valid) & ~held, held)

    def _starts(self, sample: Sample) -> bool:
        """Whether the sample starts with the recorded rows. Their X may have been rescaled."""
        fits = len(sample.y) >= self.n_rows
        return fits and _checksum(sample.y[: self.n_rows]) == self.y_checksum

    def _follow(
        self,
        sample: Sample,
        hashes: np.ndarray,
        in_train: np.ndarray,
        in_valid: np.ndarray,
        by_time: bool,
        groups: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return both sides under the last split: it held out the same rows, or trained on none."""
        n_rows, short = len(sample.y), _short(hashes)
        if not self._starts(sample):
            held = None if by_time else self._find_held_rows(short, groups)
            return (in_train, in_valid) if held is None else (~held, held)
        was_held = _mask(self.held, n_rows)
        trained = (np.arange(n_rows) < self.n_rows) & ~was_held
        if sample.weight is not None:
            trained &= sample.weight > 0
        if not by_time and was_held.any() and not np.array_equal(in_valid, was_held):
            copies = np.isin(short, short[was_held]) & ~np.isin(short, short[trained])
            in_valid = _whole_groups(was_held | copies, groups)
            in_train = ~in_valid
        held = in_valid & ~_whole_groups(trained, groups)
        return (in_train | in_valid) & ~held, held

    def _find_held_rows(self, hashes: np.ndarray, groups: np.ndarray | None) -> np.ndarray | None:
        """Return where the held-out rows are now, or None if this is other data."""
        found = np.isin(hashes, self.held_hashes)
        # Many more than were held out: the table has few distinct rows, which new data repeats.
        if not found.any() or found.sum() > 2 * len(self.held):
            return None
        found = _whole_groups(found, groups)
        mostly_there = np.isin(self.held_hashes, hashes).mean() >= 0.25
        return found if mostly_there and not found.all() else None

    def _barred(
        self,
        sample: Sample,
        hashes: np.ndarray,
        in_valid: np.ndarray,
        by_time: bool,
        groups: np.ndarray | None,
    ) -> tuple[np.ndarray, bool]:
        """Return the rows that, by their values, must not be held out.

        Also say whether `in_valid` overlaps the trained rows, which bars all doubtful ones too.
        """
        nothing = np.zeros(len(hashes), dtype=bool)
        if self.trained is None:
            return nothing, False
        seen, new = trained_rows.recall(self.trained, hashes, sample.y)
        # The last split chose these knowingly, even where they equal a training row.
        was_held, spent = (np.isin(_short(hashes), h) for h in (self.held_hashes, self.spent))
        seen, new = seen & ~was_held, new & ~was_held
        known = seen | spent
        if not known.any() or trained_rows.match_by_chance(self.trained, sample, known):
            return nothing, False
        if (seen & in_valid).sum() <= _STRAY_MATCHES * (new & in_valid).sum():
            return _whole_groups(known, groups), False
        if by_time and (later := new & (np.arange(len(new)) > np.flatnonzero(seen)[-1])).any():
            new[later.argmax() :] = True
        return _whole_groups(known, groups) | ~_whole_groups(new | was_held, groups), True


def _mask(rows: np.ndarray | None, n_rows: int) -> np.ndarray:
    mask = np.zeros(n_rows, dtype=bool)
    mask[rows] = True
    return mask


def _checksum(y: np.ndarray, before: int = 0) -> int:
    return zlib.crc32(np.ascontiguousarray(y).data, before)


def _short(hashes: np.ndarray) -> np.ndarray:
    return (hashes >> np.uint64(32)).astype(np.uint32)


def _own(hashes: np.ndarray, side: Sample) -> np.ndarray:
    return hashes if side.rows is None else hashes[side.rows]


def _whole_groups(mask: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    return mask if groups is None else np.isin(groups, groups[mask])


def _sides(sample: Sample, train: np.ndarray, valid: np.ndarray) -> tuple[Sample, Sample]:
    return (
        sample.subset(train).without_weightless_rows(),
        sample.subset(valid).without_weightless_rows(),
    )
