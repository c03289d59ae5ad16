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
_CLEARLY_LESS, _FLATTERING = 0.7, 0.85  # shares of a squared error
_CONFIDENCE = 0.8  # the network can add to the logits, but would not learn to take from them


class LinearFit(NamedTuple):
    """Gives a score of about unit size for each target, which has a row in `weights`.

    `reading` has three rows: the offset and the slope that turn the scores into values of y, or
    into logits less those of the classes' shares; and the size of what is then left to learn.
    `left_out` has each row's scores under a fit without it, and `flatters` says that those are
    clearly worse than its own.
    """

    weights: np.ndarray
    intercepts: np.ndarray
    reading: np.ndarray
    left_out: np.ndarray
    flatters: bool


def fit_values(X: np.ndarray, y: np.ndarray) -> LinearFit | None:
    X, y, places = _without_copies(X, y.reshape(len(y), -1))
    center, scale = standardisation(y, None)
    if (fit := _good_ridge(X, targets := (y - center) / scale, _MOST_ERROR)) is None:
        return None
    error = np.sqrt(np.square(targets - fit.left_out).mean(axis=0)).clip(_LEAST_ERROR)
    return fit._replace(
        reading=np.array([center, scale, scale * error]), left_out=fit.left_out[places]
    )


def fit_classes(X: np.ndarray, y: np.ndarray) -> LinearFit | None:
    """Regress on each class's indicator, and learn from the left-out rows what a score means."""
    X, indicators, places = _without_copies(X, y[:, None] == distinct_labels(y))
    shares = indicators.mean(axis=0)
    targets = (indicators - shares) / indicators.std(axis=0)
    if (fit := _good_ridge(X, targets, _MOST_ERROR_OF_CLASSES)) is None:
        return None
    logistic = LogisticRegression(solver="newton-cholesky")
    logistic.fit(fit.left_out, indicators.argmax(axis=1))
    mixture, offsets = logistic.coef_, logistic.intercept_
    if len(shares) == 2:
        mixture, offsets = np.r_[-mixture, mixture] / 2, np.r_[-offsets, offsets] / 2
    offsets = offsets - np.log(shares) + np.log(shares).mean()
    slopes = (targets @ mixture.T).std(axis=0)
    reading = np.array([_CONFIDENCE * offsets, _CONFIDENCE * slopes, np.ones(len(shares))])
    mixture = mixture / slopes[:, None]
    left_out = fit.left_out[places] @ mixture.T
    return LinearFit(
        mixture @ fit.weights, mixture @ fit.intercepts, reading, left_out, fit.flatters
    )


def _without_copies(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A row is not left out while its copy stays in. Also return where each row has gone."""
    seen: dict[bytes, int] = {}
    originals = [seen.setdefault(X[at].tobytes() + y[at].tobytes(), at) for at in range(len(y))]
    rows, places = np.unique(originals, return_inverse=True)
    return X[rows], y[rows], places


def _good_ridge(design: np.ndarray, targets: np.ndarray, most_error: float) -> LinearFit | None:
    """Fit centred targets. The `reading` is left for the caller."""
    if len(design) < 3:
        return None
    means = design.mean(axis=0)
    X, y = torch.from_numpy(design - means), torch.from_numpy(targets)
    with one_thread():
        weights, residuals = _ridge(X, y)
        if not ((error := residuals.square().mean()) < _MOST_ERROR and weights.any()):
            return None
        # Again, with a larger penalty on the columns that mattered little, as the network would
        # have to undo their noisy weights. This fit has seen all rows, so it must win clearly.
        sizes = weights.norm(dim=0) * X.std(dim=0)
        sizes /= sizes.max()
        sparse, its_residuals = _ridge(X * sizes, y)
        if (its_error := its_residuals.square().mean()) < _CLEARLY_LESS * error:
            weights, residuals, error = sparse * sizes, its_residuals, its_error
        flatters = bool((y - X @ weights.T).square().mean() < _FLATTERING * error)
    if not error < most_error:
        return None
    intercepts = -(weights.numpy() * means).sum(axis=1)
    return LinearFit(
        weights.numpy(), intercepts, np.empty(0), targets - residuals.numpy(), flatters
    )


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
