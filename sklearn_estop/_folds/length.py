"""Chooses a length of training from the folds' mean curve."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._estimators.run import Run


class Curve(NamedTuple):
    """A fold's score, higher for better, after so many `epochs`. `weight` is that of its rows."""

    epochs: np.ndarray
    scores: np.ndarray
    weight: float

    @classmethod
    def of(cls, run: Run) -> Curve:
        checks, valid = run.state.checks, run.data.valid
        assert valid is not None
        return cls(
            np.array([check.progress for check in checks], float),
            np.array([check.score for check in checks], float),
            len(valid.y) if valid.weight is None else valid.weight.sum(),
        )


def best_length(curves: Sequence[Curve]) -> float:
    """Return the epochs at which the mean score is highest.

    A fold that has stopped keeps its last score. That hides how it would have got worse, so the
    choice ends where most folds have stopped.
    """
    ends = sorted(curve.epochs[-1] for curve in curves)
    epochs = np.unique(np.concatenate([curve.epochs for curve in curves]))
    epochs = epochs[epochs <= ends[len(ends) // 2]]
    total = sum(curve.weight * np.interp(epochs, curve.epochs, curve.scores) for curve in curves)
    return float(epochs[np.where(np.isfinite(total), total, -np.inf).argmax()])
