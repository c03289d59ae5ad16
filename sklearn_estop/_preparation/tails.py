"""Keeps the long tails of skewed columns linear, and tells them from outliers."""

from collections.abc import Iterable

import numpy as np

from .arrays import Array, constant, library, some_columns, zeroed

# Distances are from the median, in units of a column's scale.
_LONG_FROM = 5
_WILD_GAP = 8
_MOST_WILD = 0.01
_HEADROOM = 1.25
_HEIGHT = 5.0


def find_tails(
    sample: np.ndarray, center: np.ndarray, scale: np.ndarray, blocks: Iterable[np.ndarray]
) -> dict[str, np.ndarray]:
    """Return the columns with a long tail or wild values, and how far their other values reach.

    `sample` holds some of the rows, and `blocks` all. Reach and fence have a row for each side, and
    a value beyond its fence is wild.
    """
    reach, fence = _reach_and_fence(sample, center, scale)
    further: dict[int, list[np.ndarray]] = {}
    for block in blocks:
        outside = (block < center - reach[0]) | (block > center + reach[1])
        for at in np.flatnonzero(outside.any(axis=0)).tolist():
            further.setdefault(at, []).append(np.unique(block[outside[:, at], at]))
    for at, found in further.items():
        values = np.concatenate([sample[:, at], *found])[:, None]
        reach[:, [at]], fence[:, [at]] = _reach_and_fence(values, center[[at]], scale[[at]])
    furthest, fenced = reach.max(axis=0), np.isfinite(fence).any(axis=0)
    long = np.flatnonzero((furthest > _LONG_FROM * scale) | (fenced & (furthest > 0)))
    return {"columns": long, "reach": reach[:, long], "fence": fence[:, long]}


def encode_tails(deviations: Array, tails: dict[str, np.ndarray]) -> list[Array]:
    """Return the linear copies, and a mark for the wild values of columns that had some."""
    reach, fence = tails["reach"], tails["fence"]
    below, above, low_fence, high_fence, furthest = (
        constant(row, deviations) for row in (*_HEADROOM * reach, *fence, reach.max(axis=0))
    )
    wild = (deviations < -low_fence) | (deviations > high_fence)
    linear = deviations.clip(-below, above) / furthest * _HEIGHT
    linear = zeroed(linear, wild | library(deviations).isnan(deviations))
    return [linear, some_columns(wild, np.flatnonzero(has_wild_values(tails)))]


def has_wild_values(tails: dict[str, np.ndarray]) -> np.ndarray:
    return np.isfinite(tails["fence"]).any(axis=0)


def ordinary_range(column: np.ndarray, center: float) -> float:
    """Return the range, without wild values, of a column that mostly holds `center`."""
    distances = np.abs(column - center)
    if len(distinct := np.unique(distances[distances > 0])) < 3:
        return 0.0
    reach, _ = _reach_and_fence(column[:, None], np.array([center]), np.median(distinct)[None])
    return float(reach.sum())


def _reach_and_fence(
    values: np.ndarray, center: np.ndarray, scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Values are wild if they are few, and many times as far out as any other."""
    reach = np.fmax([center - np.fmin.reduce(values), np.fmax.reduce(values) - center], 0)
    fence = np.full_like(reach, np.inf)
    few = max(5, int(_MOST_WILD * len(values)))
    for side, at in np.argwhere(reach > _WILD_GAP * scale):
        distances = (values[:, at] - center[at]) * (1 if side else -1)
        outermost = np.unique(np.r_[0, distances[distances > 0]])[-few - 1 :]
        inner = np.maximum(outermost[:-1], scale[at])
        if len(gaps := np.flatnonzero(outermost[1:] > _WILD_GAP * inner)):
            reach[side, at] = outermost[gaps[0]]
            fence[side, at] = _WILD_GAP * inner[gaps[0]]
    return reach, fence
