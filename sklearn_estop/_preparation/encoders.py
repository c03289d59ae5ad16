"""Encodes numbers, dates and categories. The constants were chosen by the quality benchmark."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.model_selection import KFold
from sklearn.preprocessing import OneHotEncoder, TargetEncoder

from .._data.features import chunks
from .._data.levels import Levels
from .._data.table import Table
from .._data.targets import standardisation
from .tails import encode_tails, find_tails, has_wild_values, ordinary_range

MOST_RAMPS = 400
MOST_ONE_HOT_LEVELS = 48
MOST_RAMPS_A_COLUMN = 16
_ROWS_FOR_QUANTILES = 10_000
_SQUASH_AT = 3.5
_ENCODED_TARGETS = 8


class NumberEncoder:
    """Scales by median and quartiles, squashes the tails, and marks missing values.

    Each column is also spread over ramps, each rising from 0 to 1 between two neighbouring
    quantiles, which let a small network draw the sharp bends that trees find. A column with a long
    tail also gets a linear copy. If `numbers` is a sample of the rows, `blocks` yields them all.
    """

    tails: dict[str, np.ndarray] | None = None

    def __init__(
        self, numbers: np.ndarray, drop_constant: bool, blocks: Iterable[np.ndarray] | None = None
    ) -> None:
        missing = np.isnan(numbers)
        self.marked = np.flatnonzero(missing.any(axis=0) & ~missing.all(axis=0))
        spread = np.nan_to_num(np.fmax.reduce(numbers) - np.fmin.reduce(numbers))
        self.kept = np.flatnonzero((spread > 0) | (not drop_constant))
        if not len(self.kept):
            return
        sample = numbers
        if len(numbers) > _ROWS_FOR_QUANTILES:
            some = np.random.default_rng(0).choice(len(numbers), _ROWS_FOR_QUANTILES, replace=False)
            sample = numbers[some]
            blocks = blocks or (numbers[span] for span in chunks(numbers))
        sample = sample[:, self.kept]
        sample[:, np.isnan(sample).all(axis=0)] = 0.0
        self._fit_scale(sample, spread[self.kept])
        tails = find_tails(sample, self.center, self.scale, (b[:, self.kept] for b in blocks or ()))
        if len(tails["columns"]):
            self.tails = tails
        squashed = self._squash(sample)
        self.mean = squashed.mean(axis=0)
        self._fit_ramps(
            squashed - self.mean, n_rows=len(missing), n_columns=max(1, spread.astype(bool).sum())
        )

    def transform(self, numbers: np.ndarray) -> list[np.ndarray]:
        marks = np.isnan(numbers[:, self.marked])
        if not len(self.kept):
            return [marks]
        centred = self._squash(numbers[:, self.kept]) - self.mean
        ramps = self._ramps(centred)
        ramps -= self.ramp_mean
        ramps *= self.ramp_height
        if self.tails is None:
            return [centred, marks, ramps]
        long = self.tails["columns"]
        deviations = numbers[:, self.kept[long]] - self.center[long]
        return [centred, marks, ramps, *encode_tails(deviations, self.tails)]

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
        low, self.center, high = np.nanpercentile(sample, [25, 50, 75], axis=0)
        self.scale = high - low
        # The quartiles coincide, but for rounding, in a column that mostly holds one value.
        for at in np.flatnonzero(self.scale <= 1e-14 * np.abs(self.center)):
            whole = ordinary_range(sample[:, at], self.center[at]) or spread[at]
            self.scale[at] = whole / 2 or 1.0
        # A tight middle must not flatten the rest, but a few wild values must not set the scale.
        tame = np.clip((sample - self.center) / self.scale, -50, 50)
        self.scale *= np.maximum(1, 0.5 * np.nanstd(tame, axis=0))

    def _squash(self, numbers: np.ndarray) -> np.ndarray:
        scaled = ((numbers - self.center) / self.scale).clip(-1e9, 1e9).astype(np.float32)
        scaled[np.isnan(scaled)] = 0
        return scaled / np.sqrt(1 + np.square(scaled / _SQUASH_AT))

    def _fit_ramps(self, centred: np.ndarray, n_rows: int, n_columns: int) -> None:
        count = min(MOST_RAMPS_A_COLUMN, MOST_RAMPS // n_columns)
        ranks = np.linspace(0, len(centred) - 1, count + 1).round().astype(int)
        knots = np.sort(centred, axis=0)[ranks].T
        rises = np.diff(knots, axis=1)
        real = rises > 1e-5
        real &= real.sum(axis=1, keepdims=True) > 1  # one ramp would repeat the column
        self.ramp_column = np.nonzero(real)[0]
        self.ramp_start, self.ramp_slope = knots[:, :-1][real], 1 / rises[real]
        self.ramp_mean = self._ramps(centred).mean(axis=0)
        # Lower ramps are learnt later, which suits few rows and many columns.
        self.ramp_height = float(0.23 * (min(n_rows, 50_000) / 2000 * 15 / n_columns) ** 0.3)

    def _ramps(self, centred: np.ndarray) -> np.ndarray:
        ramps = centred.take(self.ramp_column, axis=1)
        ramps -= self.ramp_start
        ramps *= self.ramp_slope
        return ramps.clip(0, 1, out=ramps)


def calendar_names(columns: Sequence[str]) -> list[str]:
    turns = [f"_{span}_{wave}" for wave in ("sin", "cos") for span in ("year", "week", "day")]
    return [column + suffix for suffix in ("", *turns) for column in columns]


def calendar_features(days: np.ndarray) -> np.ndarray:
    """Return the date itself, and its place in the year, the week and the day."""
    turns = np.hstack([days / 365.2425, np.floor(days) / 7, days]) % 1
    return np.hstack([days, np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)]).round(6)


class CategoryEncoder:
    """One-hot encodes the common levels. Columns with more also get the target's mean by level.

    It keeps what scikit-learn's encoders learn as arrays indexed by level. These are quicker to
    apply, and their pickles do not depend on that library's version.
    """

    def __init__(self, positions: list[int]) -> None:
        self.positions = positions

    def fit_transform(self, table: Table, y: Any) -> list[np.ndarray]:
        self.codes = {}
        for position in self.positions:
            levels = table.used_levels(position)
            if len(levels) + np.isnan(table.values[:, position]).any() > 1:
                self.codes[position] = {level: code for code, level in enumerate(levels)}
        if not self.codes:
            return []
        codes = self._codes(table)
        # A level needs many rows before a weight of its own beats the target's mean.
        most = min(MOST_ONE_HOT_LEVELS, max(12, len(codes) // 300))
        self._fit_indicators(codes, most)
        self.means: list[tuple[int, np.ndarray]] = []
        wide = [at for at, levels in enumerate(self.codes.values()) if len(levels) > most]
        targets = list(_targets(np.asarray(y)).T) if wide and y is not None else []
        return [self._indicators(codes), *(self._fit_means(codes, wide, t) for t in targets)]

    def transform(self, table: Table) -> list[np.ndarray]:
        if not self.codes:
            return []
        codes = self._codes(table)
        return [self._indicators(codes), *(means[codes[:, [at]]] for at, means in self.means)]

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

    def _codes(self, table: Table) -> np.ndarray:
        """Number the levels as in training, with -1 for missing and `UNSEEN`, -2."""
        columns = [levels.look_up(table, at) for at, levels in self._levels.items()]
        return np.nan_to_num(np.column_stack(columns), nan=-1).astype(np.int32)

    def _by_code(self, at: int, default: float) -> np.ndarray:
        """Return an array with a cell for each code of a column. The negative ones come last."""
        return np.full(len([*self.codes.values()][at]) + 2, default)

    def _fit_indicators(self, codes: np.ndarray, most: int) -> None:
        encoder = OneHotEncoder(max_categories=most + 1).set_output(transform="default")
        hot = encoder.fit_transform(codes)
        self.width = hot.shape[1]
        self.hot_columns = [self._by_code(at, self.width) for at in range(codes.shape[1])]
        for at, columns in enumerate(hot.indices.reshape(codes.shape).T):
            self.hot_columns[at][codes[:, at]] = columns

    def _indicators(self, codes: np.ndarray) -> np.ndarray:
        hot = np.zeros((len(codes), self.width + 1), dtype=bool)  # the spare one takes the unseen
        for at, columns in enumerate(self.hot_columns):
            hot[np.arange(len(codes)), columns[codes[:, at]]] = True
        return hot[:, :-1]

    def _fit_means(self, codes: np.ndarray, wide: list[int], target: np.ndarray) -> np.ndarray:
        """Learn the means, and return them cross-fitted, without each row's own target."""
        encoder = TargetEncoder(target_type="continuous", cv=KFold(5, shuffle=True, random_state=0))
        encoded = encoder.set_output(transform="default").fit_transform(codes[:, wide], target)
        for at, levels, learnt in zip(wide, encoder.categories_, encoder.encodings_, strict=True):
            means = self._by_code(at, float(encoder.target_mean_))
            means[levels] = learnt
            self.means.append((at, means))
        return encoded


def _targets(y: np.ndarray) -> np.ndarray:
    """Return a few standardised columns that describe y: its values, or its commonest classes."""
    if y.ndim == 1 and y.dtype.kind != "f":
        classes, counts = np.unique(y, return_counts=True)
        commonest = classes[np.argsort(-counts, kind="stable")]
        y = y[:, None] == commonest[: 1 if len(classes) == 2 else _ENCODED_TARGETS]
    y = y.reshape(len(y), -1)[:, :_ENCODED_TARGETS].astype(np.float64)
    if (missing := ~np.isfinite(y)).any():
        y = np.where(missing, standardisation(y, None)[0], y)
    spread = y.std(axis=0)
    return (y - y.mean(axis=0)) / np.where(spread > 0, spread, 1)
