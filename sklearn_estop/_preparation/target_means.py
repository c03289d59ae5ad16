"""The mean of the target for each level of a category, as scikit-learn's `TargetEncoder` has it.

It is worked out from sums by level, so that no table of all rows is needed.
"""

from dataclasses import dataclass

import numpy as np

from .._data.targets import distinct_labels, standardisation

_ENCODED_TARGETS = 8
_FOLDS = 5


@dataclass(frozen=True)
class CrossFit:
    """Keeps a training row's own target out of its encoding.

    `folds` has each row's fold. Each of `means` has a row for each fold, learnt from the others.
    `trend` has each row's scores, likewise.
    """

    folds: np.ndarray
    means: list[np.ndarray]
    trend: np.ndarray | None = None

    def of_rows(self, rows: np.ndarray | slice) -> CrossFit:
        trend = None if self.trend is None else self.trend[rows]
        return CrossFit(self.folds[rows], self.means, trend)


def draw_folds(n_rows: int) -> np.ndarray:
    """Return the folds of `KFold(shuffle=True, random_state=0)`."""
    folds, order = np.empty(n_rows, np.int8), np.arange(n_rows, dtype=np.int32)
    np.random.RandomState(0).shuffle(order)
    for fold, rows in enumerate(np.array_split(order, _FOLDS)):
        folds[rows] = fold
    return folds


def target_columns(y: np.ndarray) -> list[np.ndarray]:
    """Return a few columns that describe y: its values, or its commonest classes."""
    if y.ndim == 1 and y.dtype.kind != "f":
        classes = distinct_labels(y)
        counts = np.bincount(classes.searchsorted(y))
        commonest = classes[np.argsort(-counts, kind="stable")]
        return [y == label for label in commonest[: 1 if len(classes) == 2 else _ENCODED_TARGETS]]
    return list(y.reshape(len(y), -1).T[:_ENCODED_TARGETS])


def means_by_code(
    codes: np.ndarray, n_codes: int, folds: np.ndarray, targets: list[np.ndarray]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each target, return its standardised means over all rows, and without each fold.

    Negative codes count from the end.
    """
    cells = codes % n_codes
    cells += np.multiply(folds, n_codes, dtype=cells.dtype)

    def summed(values: np.ndarray | None) -> np.ndarray:
        by_fold = np.bincount(cells, values, _FOLDS * n_codes).reshape(_FOLDS, n_codes)
        whole = by_fold.sum(axis=0)
        return np.vstack([whole, whole - by_fold])

    counts, found = summed(None), []
    for target in map(_standardised, targets):
        means = _shrunk_means(counts, summed(target), summed(np.square(target, out=target)))
        found.append((means[0].copy(), means[1:].astype(np.float32)))
    return found


def _standardised(target: np.ndarray) -> np.ndarray:
    values = target.astype(np.float64)
    if (missing := ~np.isfinite(values)).any():
        values[missing] = standardisation(values, None)[0]
    values -= values.mean()
    values /= np.sqrt(np.square(values).mean()) or 1.0
    return values


def _shrunk_means(counts: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """The fewer a level's rows and the more they vary, the nearer it stays to the overall mean."""

    def moments(n: np.ndarray, total: np.ndarray, square: np.ndarray) -> tuple[np.ndarray, ...]:
        return total / n, np.maximum(square / n - np.square(total / n), 0)

    with np.errstate(invalid="ignore", divide="ignore"):
        overall, spread = moments(*(a.sum(axis=1, keepdims=True) for a in (counts, sums, squares)))
        means, variances = moments(counts, sums, squares)
        trust = spread * counts / (spread * counts + variances)
        return np.where(np.isnan(trust), overall, trust * means + (1 - trust) * overall)
