"""Encodes numbers, dates and categories. The constants were chosen by the quality benchmark.

Methods that take an `Array` also run on tensors, in an export: see `arrays.py`.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from .._data.features import chunks
from .._data.levels import Levels
from .._data.table import Table
from .arrays import Array, as_type, constant, library, look_up, side_by_side, some_columns, zeroed
from .tails import encode_tails, find_tails, has_wild_values, ordinary_range
from .target_means import CrossFit, draw_folds, means_by_code, target_columns

_MOST_ONE_HOT_LEVELS = 48
_ROWS_FOR_QUANTILES = 10_000
_SQUASH_AT = 3.5
# The most ramps of a column and of the table, and their height. On many rows, each costs more time.
_RAMPS_OF_FEW_ROWS, _RAMPS_OF_MANY_ROWS = (32, 256, 0.17), (16, 400, 0.23)


class NumberEncoder:
    """Scales by median and quartiles, squashes the tails, and marks missing values.

    Each column is also spread over ramps, each rising from 0 to 1 between two neighbouring
    quantiles, which let a small network draw the sharp bends that trees find. A column with a long
    tail also gets a linear copy. `numbers` is an array or a `View`. If it is a sample of the rows,
    `blocks` yields them all.
    """

    tails: dict[str, np.ndarray] | None = None

    def __init__(
        self, numbers: Any, drop_constant: bool, blocks: Iterable[np.ndarray] | None = None
    ) -> None:
        n_rows = numbers.shape[0]
        low, high, has_missing = _extremes(numbers)
        self.marked = np.flatnonzero(has_missing & ~np.isnan(low))
        self._is_empty = np.isnan(low)
        spread = np.nan_to_num(high - low)
        self.kept = np.flatnonzero((spread > 0) | (not drop_constant))
        if not len(self.kept):
            return
        some: Any = slice(None)
        if n_rows > _ROWS_FOR_QUANTILES:
            some = np.random.default_rng(0).choice(n_rows, _ROWS_FOR_QUANTILES, replace=False)
            blocks = blocks or (numbers[span] for span in chunks(numbers))
        sample = numbers[some][:, self.kept]
        sample[:, np.isnan(sample).all(axis=0)] = 0.0
        self._fit_scale(sample, spread[self.kept])
        kept_blocks = (some_columns(block, self.kept) for block in blocks or ())
        tails = find_tails(sample, self.center, self.scale, kept_blocks)
        if len(tails["columns"]):
            self.tails = tails
        squashed = self._squash(sample)
        self.mean = squashed.mean(axis=0)
        self._fit_ramps(squashed - self.mean, n_rows, max(1, spread.astype(bool).sum()))

    def condense(self, numbers: Array) -> list[Array]:
        """Return the outputs, with one copy of a column in place of all its ramps."""
        marks = library(numbers).isnan(some_columns(numbers, self.marked))
        if not len(self.kept):
            return [marks]
        centred = self._squash(some_columns(numbers, self.kept))
        centred -= constant(self.mean, centred)
        parts = [centred, marks, some_columns(centred, self._ramped[0])]
        if self.tails is None:
            return parts
        long = self.tails["columns"]
        deviations = some_columns(numbers, self.kept[long]) - constant(self.center[long], numbers)
        return [*parts, *encode_tails(deviations, self.tails)]

    def repeats(self) -> list[int]:
        """Count the outputs that each condensed column stands for."""
        if not len(self.kept):
            return [1] * len(self.marked)
        n_tails = 0 if self.tails is None else (1 + has_wild_values(self.tails)).sum()
        counts = self._ramped[1].tolist()
        return [*[1] * (len(self.kept) + len(self.marked)), *counts, *[1] * n_tails]

    @property
    def ramp_span(self) -> slice:
        """Where the ramps are among the outputs."""
        first = len(self.kept) + len(self.marked)
        return slice(first, first + (len(self.ramp_column) if len(self.kept) else 0))

    def make_ramps(self, copies: Tensor) -> Tensor:
        """Turn each row into a ramp, in place. Torch is quicker than NumPy on a strided view."""
        start, slope, mean, height = (constant(part, copies) for part in self._ramp_arrays)
        return copies.sub_(start).mul_(slope).clamp_(0, 1).sub_(mean).mul_(height)

    @cached_property
    def _ramped(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(self.ramp_column, return_counts=True)

    @cached_property
    def _ramp_arrays(self) -> list[np.ndarray]:
        arrays = self.ramp_start, self.ramp_slope, self.ramp_mean, self.ramp_height
        return [np.array(array, np.float32).reshape(-1, 1) for array in arrays]

    def names(self, columns: Sequence[str]) -> list[str]:
        marks = [f"{columns[at]}_missing" for at in self.marked.tolist()]
        if not (kept := [columns[at] for at in self.kept.tolist()]):
            return marks
        steps = np.arange(len(self.ramp_column)) - self.ramp_column.searchsorted(self.ramp_column)
        ramps = [f"{kept[at]}_ramp{n}" for at, n in zip(self.ramp_column, steps, strict=True)]
        if self.tails is None:
            return [*kept, *marks, *ramps]
        long = self.tails["columns"]
        outliers = [f"{kept[at]}_outlier" for at in long[has_wild_values(self.tails)]]
        return [*kept, *marks, *ramps, *(f"{kept[at]}_linear" for at in long), *outliers]

    def _fit_scale(self, sample: np.ndarray, spread: np.ndarray) -> None:
        percentile: Any = np.nanpercentile if np.isnan(sample).any() else np.percentile
        low, self.center, high = percentile(sample, [25, 50, 75], axis=0)
        self.scale = high - low
        # The quartiles coincide, but for rounding, in a column that mostly holds one value.
        for at in np.flatnonzero(self.scale <= 1e-14 * np.abs(self.center)):
            whole = ordinary_range(sample[:, at], self.center[at]) or spread[at]
            self.scale[at] = whole / 2 or 1.0
        # A tight middle must not flatten the rest, but a few wild values must not set the scale.
        tame = np.clip((sample - self.center) / self.scale, -50, 50)
        self.scale *= np.maximum(1, 0.5 * np.nanstd(tame, axis=0))

    @np.errstate(over="ignore")  # it is clipped
    def _squash(self, numbers: Array) -> Array:
        xp = library(numbers)
        exact = numbers - constant(self.center, numbers)
        exact /= constant(self.scale, numbers)
        scaled = as_type(exact.clip(-1e9, 1e9), "float32")
        scaled = zeroed(scaled, xp.isnan(scaled))
        return scaled / xp.sqrt(1 + xp.square(scaled / _SQUASH_AT))

    def _fit_ramps(self, centred: np.ndarray, n_rows: int, n_columns: int) -> None:
        is_short = n_rows <= _ROWS_FOR_QUANTILES
        most, in_all, height = _RAMPS_OF_FEW_ROWS if is_short else _RAMPS_OF_MANY_ROWS
        count = min(most, in_all // n_columns)
        ranks = np.linspace(0, len(centred) - 1, count + 1).round().astype(int)
        knots = np.sort(centred, axis=0)[ranks].T
        rises = np.diff(knots, axis=1)
        real = rises > 1e-5
        real &= real.sum(axis=1, keepdims=True) > 1  # one ramp would repeat the column
        self.ramp_column = np.nonzero(real)[0]
        self.ramp_start, self.ramp_slope = knots[:, :-1][real], 1 / rises[real]
        ramps = np.ascontiguousarray(centred).repeat(real.sum(axis=1), axis=1)
        self.ramp_mean = ((ramps - self.ramp_start) * self.ramp_slope).clip(0, 1).mean(axis=0)
        # Lower ramps are learnt later, which suits few rows and many columns.
        self.ramp_height = float(height * (min(n_rows, 50_000) / 2000 * 15 / n_columns) ** 0.3)


def _extremes(numbers: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's lowest and highest value, and whether it misses any."""
    low = high = np.full(numbers.shape[1], np.nan)
    has_missing = np.zeros(numbers.shape[1], dtype=bool)
    for block in (numbers[span] for span in chunks(numbers)):
        low, high = np.fmin(low, np.fmin.reduce(block)), np.fmax(high, np.fmax.reduce(block))
        has_missing |= np.isnan(block).any(axis=0)
    return low, high, has_missing


def calendar_names(columns: Sequence[str]) -> list[str]:
    turns = [f"_{span}_{wave}" for wave in ("sin", "cos") for span in ("year", "week", "day")]
    return [column + suffix for suffix in ("", *turns) for column in columns]


def calendar_features(days: Array) -> Array:
    """Return the date itself, and its place in the year, the week and the day."""
    xp = library(days)
    year, full_turn = (constant(np.float64(value), days) for value in (365.2425, 2 * np.pi))
    turns = xp.concatenate([days / year, xp.floor(days) / 7, days], axis=1) % 1
    waves = xp.sin(full_turn * turns), xp.cos(full_turn * turns)
    return xp.round(xp.concatenate([days, *waves], axis=1) * 1e6) / 1e6


class CategoryEncoder:
    """One-hot encodes the common levels. Columns with more also get the target's mean by level.

    It gives what scikit-learn's `OneHotEncoder` and `TargetEncoder` would, but learns it from
    counts by level, a column at a time. Arrays by code end in `UNSEEN`, -2, and `MISSING`, -1.
    """

    def __init__(self, positions: list[int]) -> None:
        self.positions = positions

    def fit(self, table: Table, y: Any) -> CrossFit | None:
        """Return what encodes these same rows without their own targets, if any are used."""
        varied = [at for at in self.positions if np.count_nonzero(table.level_counts(at)) > 1]
        self.codes = {
            at: {level: code for code, level in enumerate(table.used_levels(at))} for at in varied
        }
        if not self.codes:
            return None
        # A level needs many rows before a weight of its own beats the target's mean.
        most = min(_MOST_ONE_HOT_LEVELS, max(12, table.shape[0] // 300))
        self._fit_indicators([table.level_counts(at) for at in varied], most)
        self.means: list[tuple[int, np.ndarray]] = []
        wide = {at: column for at, column in enumerate(varied) if len(self.codes[column]) > most}
        return self._fit_means(table, wide, np.asarray(y)) if wide and y is not None else None

    def read(self, table: Table) -> list[np.ndarray]:
        """Return the codes of each column that is used."""
        return [levels.look_up(table, position) for position, levels in self._levels.items()]

    def places(self, codes: list[Array]) -> list[Array]:
        """Return each column's indicator. `width` stands for none."""
        return [look_up(self.hot_columns[at], column) for at, column in enumerate(codes)]

    def target_means(self, codes: list[Array], cross_fit: CrossFit | None = None) -> list[Array]:
        if cross_fit is None:
            return [look_up(means, codes[at]) for at, means in self.means]
        pairs = zip(self.means, cross_fit.means, strict=True)
        return [by_fold[cross_fit.folds, codes[at]] for (at, _), by_fold in pairs]

    def condense(
        self, codes: list[np.ndarray], n_rows: int, cross_fit: CrossFit | None
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the outputs, with one zero in place of all indicators, and which these are."""
        if not self.codes:
            return [], np.empty((n_rows, 0), np.int32)
        zeros = np.zeros(n_rows, np.float32)
        places = side_by_side(self.places(codes), "int32")
        return [zeros, *self.target_means(codes, cross_fit)], places

    def repeats(self) -> list[int]:
        """Count the outputs that each condensed column stands for."""
        return [self.width, *[1] * len(self.means)] if self.codes else []

    def set_indicators(self, repeated: np.ndarray, places: np.ndarray, n_after: int) -> None:
        """Set them in place, in rows that end in this encoder's outputs and `n_after` others."""
        if self.codes:
            row_width = repeated.shape[1]
            first = row_width - self.width - len(self.means) - n_after
            firsts = np.arange(first, repeated.size, row_width)
            is_seen = places < self.width
            repeated.put((places + firsts[:, None])[is_seen], 1)

    def names(self, columns: Sequence[str]) -> list[str]:
        if not self.codes:
            return []
        names = [columns[position] for position in self.codes]
        hot: dict[int, str] = {}
        for name, levels, places in zip(names, self.codes.values(), self.hot_columns, strict=True):
            for level, place in zip([*levels, "unseen", "missing"], places, strict=True):
                hot[place] = f"{name}_{'infrequent' if place in hot else level}"
        n_wide = len({at for at, _ in self.means})
        means = [f"{names[at]}_target{n // n_wide}" for n, (at, _) in enumerate(self.means)]
        return [*(hot[place] for place in range(self.width)), *means]

    @cached_property
    def _levels(self) -> dict[int, Levels]:
        return {position: Levels(codes) for position, codes in self.codes.items()}

    def _fit_indicators(self, level_counts: list[np.ndarray], most: int) -> None:
        """Number the indicators, with the missing value's first and the rare levels' last."""
        self.width, self.hot_columns = 0, []
        for counts in level_counts:
            counts = np.r_[counts[0], counts[1:][counts[1:] > 0]]
            seen = np.flatnonzero(counts)
            common = np.sort(seen[np.argsort(counts[seen], kind="stable")[-most:]])
            places = np.where(counts > 0, self.width + len(common), -1)
            places[common] = self.width + np.arange(len(common))
            self.hot_columns.append(np.r_[places[1:], -1, places[0]])
            self.width += min(len(seen), most + 1)
        for places in self.hot_columns:
            places[places < 0] = self.width

    def _fit_means(self, table: Table, wide: dict[int, int], y: np.ndarray) -> CrossFit:
        folds, targets = draw_folds(table.shape[0]), target_columns(y)
        by_column = []
        for position in wide.values():
            codes = self._levels[position].look_up(table, position)
            by_column.append(means_by_code(codes, len(self.codes[position]) + 2, folds, targets))
        cross_fit = CrossFit(folds, [])
        for by_target in zip(*by_column, strict=True):
            for at, (means, by_fold) in zip(wide, by_target, strict=True):
                self.means.append((at, means))
                cross_fit.means.append(by_fold)
        return cross_fit
