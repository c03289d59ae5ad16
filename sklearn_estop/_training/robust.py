"""Where y lies and how far it spreads, by measures that a few wild values do not move."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._data.targets import standardisation

# An outlier is this many times as far from the median as are this share of the other values.
_FAR, _MOST = 4.0, 0.8


def robust_standardisation(
    y: np.ndarray, weight: np.ndarray | None, quantile: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the quantile of each column or channel, and its standard deviation when `fenced`."""
    tame = fenced(y, weight, quantile)
    scale = standardisation(tame, weight)[1]
    centers = [_quantile(*channel, quantile) for channel in _channels(y, weight)]
    return np.reshape(centers, scale.shape), scale


def fenced(y: np.ndarray, weight: np.ndarray | None, quantile: float) -> np.ndarray:
    """Return y with its outliers moved in, though never past the quantile that is sought."""
    bounds = np.array([_fences(*channel, quantile) for channel in _channels(y, weight)])
    return y.clip(*bounds.T.reshape(2, -1, *[1] * (y.ndim - 2) * (y.ndim > 3)))


def _fences(values: np.ndarray, weight: np.ndarray | None, quantile: float) -> tuple[float, float]:
    median, sought = _quantile(values, weight, [0.5, quantile])
    distances = np.abs(values - median)
    if not (apart := distances > 0).any():  # ties would give a y of mostly zeros no spread
        return median, median
    reach = _FAR * _quantile(distances[apart], weight if weight is None else weight[apart], _MOST)
    return min(median - reach, sought), max(median + reach, sought)


def _quantile(values: np.ndarray, weight: np.ndarray | None, level: Any) -> Any:
    return np.quantile(values, level, weights=weight, method="inverted_cdf")


def _channels(y: np.ndarray, weight: np.ndarray | None) -> Iterator[tuple[np.ndarray, Any]]:
    """Yield the known values and their weights. The channels are those of `standardisation`."""
    for channel in np.moveaxis(y[:, None] if y.ndim == 1 else y, 1 if y.ndim > 3 else -1, 0):
        known = np.isfinite(channel)  # rows of unequal length are padded with NaN
        weights = weight if weight is None else weight[known.nonzero()[0]]
        yield channel[known].astype(np.float64), weights
