"""Puts together what the folds return: their predictions and their warnings."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._data import positions
from .._estimators.scoring import score_of
from .._warnings import Held, warn
from .ensemble import Ensemble
from .splits import Split
from .training import Problem, Trained


def out_of_fold(
    problem: Problem, splits: Sequence[Split], folds: Sequence[Trained]
) -> tuple[Any, float]:
    """Return each row's mean prediction by the folds that held it out, and the score of those."""
    predictions = [fold.predicted for fold in folds if fold.predicted is not None]
    if not predictions:
        return None, math.nan
    ensemble, rows = Ensemble([folds[0].estimator]), np.concatenate([s.test for s in splits])
    predicted = positions.joined(predictions, np.nan)
    tested, first, counts = np.unique(rows, return_index=True, return_counts=True)
    mean = np.zeros((len(problem.hashes), *predicted.shape[1:]))
    np.add.at(mean, rows, predicted)
    mean[tested] /= counts.reshape(-1, *[1] * (mean.ndim - 1))
    mean[np.setdiff1d(np.arange(len(mean)), tested, assume_unique=True)] = np.nan

    target, score = ensemble.target, math.nan
    padding = np.nan if target.classes is None else positions.PADDING
    truth = positions.joined([f.truth for f in folds if f.truth is not None], padding)[first]
    codes = ensemble.codes(mean[tested])
    if target.by_position or codes.shape == truth.shape:  # a user's criterion may take any output
        weight = None if problem.weight is None else problem.weight[tested]
        score = score_of(target, truth, codes, weight)
    return ensemble.unpadded(mean), score


def warn_once_each(folds: Sequence[Trained]) -> None:
    """Warnings from one line of code are one warning, though their figures differ."""
    found: dict[Any, dict[int, Held]] = defaultdict(dict)
    for number, fold in enumerate(folds):
        seen: dict[Any, list[str]] = defaultdict(list)
        for held in fold.warnings:
            if held.message not in (messages := seen[held.origin]):
                messages.append(held.message)
                found[held.origin, held.category, len(messages)][number] = held
    for by_fold in found.values():
        (number, first), *others = by_fold.items()
        alike = f", and likewise in {', '.join(str(other) for other, _ in others)}" * bool(others)
        warn(f"{first.message} (In fold {number}{alike}.)", first.category)
