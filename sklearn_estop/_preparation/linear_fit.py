"""Fits ridge regression, and keeps it only if it predicts the rows that it leaves out well.

The benchmarks chose the figures.
"""

from typing import NamedTuple

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from .._data.targets import distinct_labels, standardisation
from .._threads import one_thread

# Shares of the variance that a fit may leave. Beyond them, the network does as well alone.
_MOST_ERROR, _MOST_ERROR_OF_CLASSES = 0.5, 0.3
_LEAST_ERROR = 1e-6  # of y's spread: float32 shows no less
_CONFIDENCE = 0.8  # the network can add to the logits, but would not learn to take from them


class LinearFit(NamedTuple):
    """Gives a score of about unit size for each target, which has a row in `weights`.

    `reading` has three rows: the offset and the slope that turn the scores into values of y, or
    into logits less those of the classes' shares; and the size of what is then left to learn.
    """

    weights: np.ndarray
    intercepts: np.ndarray
    reading: np.ndarray


def fit_values(X: np.ndarray, y: np.ndarray) -> LinearFit | None:
    X, y = _without_copies(X, y.reshape(len(y), -1))
    center, scale = standardisation(y, None)
    if (found := _good_ridge(X, (y - center) / scale, _MOST_ERROR)) is None:
        return None
    weights, residuals = found
    error = np.sqrt(np.square(residuals).mean(axis=0)).clip(_LEAST_ERROR)
    return _centred(X, weights, [center, scale, scale * error])


def fit_classes(X: np.ndarray, y: np.ndarray) -> LinearFit | None:
    """Regress on each class's indicator, and learn from the left-out rows what a score means."""
    X, indicators = _without_copies(X, y[:, None] == distinct_labels(y))
    shares = indicators.mean(axis=0)
    targets = (indicators - shares) / indicators.std(axis=0)
    if (found := _good_ridge(X, targets, _MOST_ERROR_OF_CLASSES)) is None:
        return None
    weights, residuals = found
    logistic = LogisticRegression(solver="newton-cholesky")
    logistic.fit(targets - residuals, indicators.argmax(axis=1))
    mixture, offsets = logistic.coef_, logistic.intercept_
    if len(shares) == 2:
        mixture, offsets = np.r_[-mixture, mixture] / 2, np.r_[-offsets, offsets] / 2
    offsets = offsets - np.log(shares) + np.log(shares).mean()
    slopes = (targets @ mixture.T).std(axis=0)
    reading = [_CONFIDENCE * offsets, _CONFIDENCE * slopes, np.ones(len(shares))]
    return _centred(X, (mixture[:, :, None] * weights).sum(axis=1) / slopes[:, None], reading)


def _centred(X: np.ndarray, weights: np.ndarray, reading: list[np.ndarray]) -> LinearFit:
    return LinearFit(weights, -(weights * X.mean(axis=0)).sum(axis=1), np.array(reading))


def _without_copies(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A row is not left out while its copy stays in."""
    first = {(a.tobytes(), b.tobytes()): row for row, (a, b) in enumerate(zip(X, y, strict=True))}
    rows = list(first.values())
    return X[rows], y[rows]


def _good_ridge(
    design: np.ndarray, targets: np.ndarray, most_error: float
) -> tuple[np.ndarray, np.ndarray] | None:
    if len(design) < 3:
        return None
    X, y = torch.from_numpy(design - design.mean(axis=0)), torch.from_numpy(targets)
    with one_thread():
        weights, residuals = _ridge(X, y)
        if not (residuals.square().mean() < _MOST_ERROR and weights.any()):
            return None
        # Again, with a larger penalty on the columns that mattered little. The network would have
        # to undo their small, noisy weights.
        sizes = weights.norm(dim=0) * X.std(dim=0)
        sizes /= sizes.max()
        weights, residuals = _ridge(X * sizes, y)
        is_good = residuals.square().mean() < most_error
    return ((weights * sizes).numpy(), residuals.numpy()) if is_good else None


def _ridge(X: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Return each target's weights under its best penalty, and the leave-one-out residuals.

    Unlike `RidgeCV`, it can be kept to one thread, and so gives every process the same bits.
    """
    is_long = X.shape[0] >= X.shape[1]
    squares, vectors = torch.linalg.eigh(X.T @ X if is_long else X @ X.T)
    is_real = squares > 1e-13 * squares[-1]
    squares, vectors = squares[is_real, None], vectors[:, is_real]
    basis = X @ (vectors / squares.T.sqrt()) if is_long else vectors
    kept = squares / (squares + torch.logspace(-6, 4, 21, dtype=X.dtype, device=X.device))
    parts = basis.T @ y
    residuals = y.T[:, :, None] - basis @ (parts.T[:, :, None] * kept)  # by target, row and penalty
    residuals /= 1 - 1 / len(X) - basis.square() @ kept
    best = residuals.square().mean(dim=1).argmin(dim=1)
    weights = X.T @ (basis @ (parts * kept[:, best] / squares))
    return weights.T, residuals.take_along_dim(best[:, None, None], 2)[:, :, 0].T
