"""A linear model of a table's own columns, for the built-in module to build on.

A network on squashed columns needs many rows to draw a straight line, and never draws it exactly.
Sums, sizes that grow in proportion and the small differences within a spectrum all call for one.
"""

from dataclasses import dataclass

import numpy as np

from .._data.targets import distinct_labels
from .arrays import Array, constant, library, look_up, zeroed
from .linear_fit import fit_classes, fit_values

_FEWEST_ROWS, _MOST_ROWS, _MOST_TARGETS = 10, 20_000, 8
_NARROW = 16  # columns and levels
_MOST_LEVELS = 100  # of one column
_MOST_MULTIPLICATIONS = 2e9


@dataclass
class Trend:
    """`effects` has a table for each category: a row for each target, a column for each code.

    `reading` is as in `LinearFit`.
    """

    center: np.ndarray
    reach: np.ndarray
    slopes: np.ndarray
    if_missing: np.ndarray
    effects: list[np.ndarray]
    intercepts: np.ndarray
    reading: np.ndarray

    def predict(self, numbers: Array, codes: list[Array]) -> list[Array]:
        """Return a column for each target. Takes arrays or tensors: see `arrays.py`."""
        xp, reach = library(numbers), constant(self.reach, numbers)
        missing = xp.isnan(numbers)
        # A value far beyond those of the training rows may be a slip, and must not be multiplied.
        deviations = (numbers - constant(self.center, numbers)).clip(-reach, reach)
        columns = []
        for at, intercept in enumerate(self.intercepts):
            slopes, if_missing = (constant(a[at], numbers) for a in (self.slopes, self.if_missing))
            column = xp.where(missing, if_missing, deviations * slopes).sum(1)
            for effects, code in zip(self.effects, codes, strict=True):
                column = column + look_up(effects[at], code)
            columns.append(column + constant(intercept, numbers))
        return columns


def may_have_trend(y: np.ndarray) -> bool:
    """Floats are values, and anything else is classes."""
    if not (y.ndim in (1, 2) and _FEWEST_ROWS <= len(y) <= _MOST_ROWS):
        return False
    if y.dtype.kind == "f":
        return y[0].size <= _MOST_TARGETS and bool(np.isfinite(y).all())
    return y.ndim == 1 and 1 < len(distinct_labels(y)) <= _MOST_TARGETS


def find_trend(
    numbers: np.ndarray, codes: list[np.ndarray], n_codes: list[int], y: np.ndarray
) -> tuple[Trend, np.ndarray | None] | None:
    """Return None unless a linear model explains most of y, in rows that it was not fitted on.

    With the trend come the rows' left-out scores, where it fits them much better than new ones.
    """
    missing = np.isnan(numbers)
    marked = np.flatnonzero(missing.any(axis=0))
    codes = [code.astype(int) % count for code, count in zip(codes, n_codes, strict=True)]
    levels = list(map(_commonest, codes))
    widths = [numbers.shape[1], len(marked), *map(len, levels)]
    if not 0 < len(y) * sum(widths) * min(len(y), sum(widths)) <= _MOST_MULTIPLICATIONS:
        return None
    varies = np.fmax.reduce(numbers) > np.fmin.reduce(numbers)
    center = np.nansum(numbers, axis=0) / np.maximum((~missing).sum(axis=0), 1)
    deviations = zeroed(numbers - center, missing | ~varies)
    scale = deviations.std(axis=0)
    scale[scale == 0] = 1
    indicators = (code[:, None] == common for code, common in zip(codes, levels, strict=True))
    design = np.hstack([deviations / scale, missing[:, marked], *indicators])
    if (fit := (fit_values if y.dtype.kind == "f" else fit_classes)(design, y)) is None:
        return None
    slopes, marks, *by_level = np.split(fit.weights, np.cumsum(widths)[:-1], axis=1)
    trend = Trend(
        center=center,
        reach=_reach(np.abs(deviations)),
        slopes=slopes / scale,
        if_missing=_spread(marks, marked, numbers.shape[1]),
        effects=[_spread(*parts) for parts in zip(by_level, levels, n_codes, strict=True)],
        intercepts=fit.intercepts,
        reading=fit.reading,
    )
    # Items and a warm start cannot use them, so a narrow table, which gains little, does without.
    return trend, fit.left_out if fit.flatters and sum(widths) > _NARROW else None


def _reach(distances: np.ndarray) -> np.ndarray:
    """The fewer the rows and the longer a tail, the further out an honest value may lie."""
    furthest, usual = np.quantile(distances, [1, 0.75], axis=0)
    by_tail = np.divide(furthest, usual, out=np.full_like(usual, np.inf), where=usual > 0)
    return furthest * np.minimum(by_tail.clip(4, 8), 1.25 + (1000 / len(distances)) ** 2)


def _commonest(codes: np.ndarray) -> np.ndarray:
    used, counts = np.unique(codes, return_counts=True)
    return used[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]]


def _spread(weights: np.ndarray, places: np.ndarray, width: int) -> np.ndarray:
    table = np.zeros((len(weights), width))
    table[:, places] = weights
    return table
