"""A ridge regression on a table's own columns, for the built-in module to build on.

A network on squashed columns needs many rows to draw a straight line, and never draws it exactly.
Sums, sizes that grow in proportion and the small differences within a spectrum all call for one.
"""

from dataclasses import dataclass

import numpy as np
import torch

from .._data.targets import standardisation
from .._threads import one_thread
from .arrays import Array, constant, library, look_up, zeroed

_FEWEST_ROWS, _MOST_ROWS, _MOST_TARGETS = 10, 20_000, 8
_MOST_LEVELS = 100  # of one column
_MOST_WORK = 2e9  # multiplications
_HEADROOM = 3
_PENALTIES = torch.logspace(-6, 4, 21, dtype=torch.float64)
# Shares of y's variance that a fit may leave. Beyond them, the network does as well alone.
_TO_GO_ON, _TO_KEEP = 0.5, 0.1


@dataclass
class Trend:
    """Predicts (y - y_center) / y_scale, and misses a new row's by about `error`.

    `effects` has a table for each category, with a row for each target and a column for each code.
    """

    center: np.ndarray
    reach: np.ndarray
    slopes: np.ndarray
    if_missing: np.ndarray
    effects: list[np.ndarray]
    intercept: np.ndarray
    y_center: np.ndarray
    y_scale: np.ndarray
    error: np.ndarray

    def predict(self, numbers: Array, codes: list[Array]) -> list[Array]:
        """Return a column for each target. Takes arrays or tensors: see `arrays.py`."""
        xp, reach = library(numbers), constant(self.reach, numbers)
        missing = xp.isnan(numbers)
        # A value far beyond those of the training rows may be a slip, and must not be multiplied.
        deviations = (numbers - constant(self.center, numbers)).clip(-reach, reach)
        columns = []
        for at, intercept in enumerate(self.intercept):
            slopes, if_missing = (constant(a[at], numbers) for a in (self.slopes, self.if_missing))
            column = xp.where(missing, if_missing, deviations * slopes).sum(1)
            for effects, code in zip(self.effects, codes, strict=True):
                column = column + look_up(effects[at], code)
            columns.append(column + constant(intercept, numbers))
        return columns


def may_have_trend(y: np.ndarray) -> bool:
    is_small = _FEWEST_ROWS <= len(y) <= _MOST_ROWS and y.ndim < 3 and y[0].size <= _MOST_TARGETS
    return is_small and y.dtype.kind == "f" and bool(np.isfinite(y).all())


def find_trend(
    numbers: np.ndarray, codes: list[np.ndarray], n_codes: list[int], y: np.ndarray
) -> Trend | None:
    """Return None unless a linear model explains most of y, in rows that it was not fitted on."""
    missing = np.isnan(numbers)
    marked = np.flatnonzero(missing.any(axis=0))
    levels = [_common_codes(code, count) for code, count in zip(codes, n_codes, strict=True)]
    widths = [numbers.shape[1], len(marked), *map(len, levels)]
    if not 0 < len(y) * sum(widths) * min(len(y), sum(widths)) <= _MOST_WORK:
        return None
    low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    varies = high > low
    center = np.where(varies, standardisation(numbers, None)[0], 0) if numbers.size else low
    deviations = zeroed(numbers - center, missing | ~varies)
    scale = np.where(varies, deviations.std(axis=0), 1)
    indicators = [
        code[:, None] % n == common for code, n, common in zip(codes, n_codes, levels, strict=True)
    ]
    design = np.hstack([deviations / scale, missing[:, marked], *indicators])
    means, y = design.mean(axis=0), y.reshape(len(y), -1)
    y_center, y_scale = standardisation(y, None)
    with one_thread():
        found = _sparse_ridge(
            torch.from_numpy(design - means), torch.from_numpy((y - y_center) / y_scale)
        )
    if found is None:
        return None
    weights, error = (part.numpy() for part in found)
    slopes, marks, *by_level = np.split(weights, np.cumsum(widths)[:-1], axis=1)
    effects = [_spread(*parts) for parts in zip(by_level, levels, n_codes, strict=True)]
    return Trend(
        center=center,
        reach=_HEADROOM * np.abs(deviations).max(axis=0),
        slopes=slopes / scale,
        if_missing=_spread(marks, marked, numbers.shape[1]),
        effects=effects,
        intercept=-(weights * means).sum(axis=1),
        y_center=y_center,
        y_scale=y_scale,
        error=np.sqrt(error),
    )


def _common_codes(codes: np.ndarray, n_codes: int) -> np.ndarray:
    counts = np.bincount(codes % n_codes, minlength=n_codes)
    return np.argsort(-counts, kind="stable")[: min(_MOST_LEVELS, np.count_nonzero(counts))]


def _spread(weights: np.ndarray, places: np.ndarray, width: int) -> np.ndarray:
    table = np.zeros((len(weights), width))
    table[:, places] = weights
    return table


def _sparse_ridge(X: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor] | None:
    """Fit twice, the second time with a larger penalty on the columns that mattered little.

    Their small, noisy weights would otherwise be the network's to undo.
    """
    weights, error = _ridge(X, y)
    if not error.mean() < _TO_GO_ON:
        return None
    sizes = weights.norm(dim=0) * X.std(dim=0)
    sizes /= sizes.max()
    weights, error = _ridge(X * sizes, y)
    return (weights * sizes, error) if error.mean() < _TO_KEEP else None


def _ridge(X: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each target's weights and leave-one-out squared error, under the best penalty."""
    is_long = X.shape[0] >= X.shape[1]
    squares, vectors = torch.linalg.eigh(X.T @ X if is_long else X @ X.T)
    is_real = squares > 1e-13 * squares[-1]
    squares, vectors = squares[is_real], vectors[:, is_real]
    basis = X @ (vectors / squares.sqrt()) if is_long else vectors
    kept = squares[:, None] / (squares[:, None] + _PENALTIES)
    left_out = 1 - 1 / len(X) - basis.square() @ kept
    parts = basis.T @ y
    residuals = y.T[:, :, None] - basis @ (parts.T[:, :, None] * kept)
    error, best = (residuals / left_out).square().mean(dim=1).min(dim=1)
    return (X.T @ (basis @ (parts * kept[:, best] / squares[:, None]))).T, error
