"""Notices validation data that has missed a transformation which the training data went through.

Honest validation rows differ too: by chance, by site, or by being later. So only differences that
none of these explains count, and the bar is higher for a column that drifts along the rows.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from .._warnings import warn
from .copies import parts_of
from .sample import Sample
from .table import Table

_RUNS, _RUN_LENGTH = 40, 25
_MOST_COLUMNS = 64
_FEWEST_TRAINING_ROWS, _FEWEST_ROWS = 20, 5
_FEW_VALUES = 10
_BENDS = (np.log, np.log1p, np.log10, np.log2, np.sqrt)
# A gap between the ranges, in training ranges, and the factor between the spreads.
_CLEAR, _GROSS = (0.5, 4.0), (5.0, 40.0)


def warn_of_other_units(train: Sample, valid: Sample, has_values: bool) -> None:
    if len(train.y) < _FEWEST_TRAINING_ROWS or len(valid.y) < _FEWEST_ROWS:
        return
    if not (train.is_in_memory and valid.is_in_memory):
        return
    train, valid = _some_rows(train), _some_rows(valid)
    if has_values and (found := _evidence(train.y, valid.y)):
        warn(
            f"y_val seems to be in other units than y: {found.format('y', 'y_val')}. The stop and "
            "the best weights would then be wrong. TransformedTargetRegressor transforms y but not "
            "y_val: transform y_val alike, or leave out X_val and y_val to have rows held out."
        )
    for part, part_val in zip(*(parts_of(s.comparable()[0]) for s in (train, valid)), strict=True):
        if found := _evidence(part, part_val):
            warn(
                f"X_val seems to be in other units than X: {found.format('X', 'X_val')}. The stop "
                "and the best weights would then be wrong. A Pipeline transforms X_val only with "
                'transform_input=["X_val"]: set that, or pass the steps as `preprocessor`.'
            )
            return


def _some_rows(sample: Sample) -> Sample:
    """Take runs of neighbouring rows, in which a drift still shows."""
    rows = np.arange(min(len(sample.y), _RUNS * _RUN_LENGTH))
    if len(rows) < len(sample.y):
        starts = np.linspace(0, len(sample.y) - _RUN_LENGTH, _RUNS).astype(int)
        rows = (starts[:, None] + np.arange(_RUN_LENGTH)).ravel()
    some = sample.subset(rows)
    return Sample(features := some.own_features, features, some.y, None)


def _evidence(train: Any, valid: Any) -> str | None:
    """Describe a column that differs grossly, or one of many that differ clearly."""
    clear, n_telling = [], 0
    for name, first, second in _columns(train, valid):
        first, second = first[np.isfinite(first)], second[np.isfinite(second)]
        if len(first) < _FEWEST_TRAINING_ROWS or len(second) < _FEWEST_ROWS:
            continue
        strength = _strength(first, second)
        n_telling += bool(strength) or len(np.unique(first)) >= _FEW_VALUES
        if strength:
            where = (
                ""
                if name is None
                else f"in column {name!r}, ".replace("{", "{{").replace("}", "}}")
            )
            clear.append(
                f"{where}most of {{}} lies in {_span(first)}, and of {{}} in {_span(second)}"
            )
        if strength == 2:
            return clear[-1]
    return clear[0] if clear and 3 * len(clear) >= n_telling else None


def _span(values: np.ndarray) -> str:
    return "[{:.4g}, {:.4g}]".format(*np.quantile(values, [0.05, 0.95]))


def _columns(train: Any, valid: Any) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
    """Yield columns of numbers. The cells of images and of sparse matrices count as one."""
    tables = [part for part in (train, valid) if isinstance(part, Table)]
    train, valid = (part.values[:] if isinstance(part, Table) else part for part in (train, valid))
    if sparse.issparse(train) or sparse.issparse(valid):
        if all(table.is_numeric for table in tables):
            train, valid = (sparse.csr_array(part).data for part in (train, valid))
            yield None, _some_cells(train), _some_cells(valid)
    elif train.ndim != 2 or train.shape[1:] != valid.shape[1:]:
        if all(table.is_numeric for table in tables):
            yield None, _some_cells(train), _some_cells(valid)
    else:
        for at in range(0, train.shape[1], math.ceil(train.shape[1] / _MOST_COLUMNS)):
            if not any(t.columns[at].levels is not None or t.columns[at].is_date for t in tables):
                name = tables[0].columns[at].name if tables else at
                yield name, train[:, at].astype(float), valid[:, at].astype(float)


def _some_cells(values: np.ndarray) -> np.ndarray:
    count = min(values.size, _RUNS * _RUN_LENGTH)
    chosen = np.sort(np.random.default_rng(0).choice(values.size, count, replace=False))
    return values.flat[chosen].astype(float)


def _strength(in_order: np.ndarray, in_order_val: np.ndarray) -> int:
    """Return 0 if the columns may share their units, 1 if they clearly do not, and 2 if grossly."""
    train, valid = np.sort(in_order), np.sort(in_order_val)
    distance, noise = _distance(train, valid), math.sqrt(1 / len(train) + 1 / len(valid))
    if distance < max(0.2, 1.5 * noise):
        return 0
    varied = min(len(np.unique(train)), len(np.unique(valid))) >= _FEW_VALUES
    if varied and distance > 3 * noise and _is_bent(train, valid, min(distance / 3, 2 * noise)):
        return 2 if distance > 0.9 else 1
    drifts = _drifts(in_order) or _drifts(in_order_val)
    if drifts and _follows(in_order, in_order_val):
        return 0
    extends = _extends(train, valid)
    if not extends and _is_moved(train, valid, *_GROSS):
        return 2 if varied and not drifts else 1
    if _is_recoded(train, valid) or (distance > 2 * noise and _is_centred(valid, train, noise)):
        return 1  # no drift brings these about
    if drifts:
        return 0
    if distance > 2 * noise and _is_centred(train, valid, noise):
        return int(not extends or abs(valid.std() / train.std() - 1) < 0.1 + noise)
    return int(not extends and _is_moved(train, valid, *_CLEAR))


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    """The Kolmogorov-Smirnov distance of sorted values."""
    both = np.concatenate([first, second])
    shares = [side.searchsorted(both, "right") / len(side) for side in (first, second)]
    return float(np.abs(shares[0] - shares[1]).max())


def _is_bent(train: np.ndarray, valid: np.ndarray, within: float) -> bool:
    """Whether a logarithm or a root of one side makes the two alike."""
    with np.errstate(all="ignore"):
        pairs = (
            (one, bend(other)) for one, other in ((train, valid), (valid, train)) for bend in _BENDS
        )
        return any(
            np.isfinite(bent).all() and _distance(one.round(4), bent.round(4)) < within
            for one, bent in pairs
        )


def _ends(ordered: np.ndarray, share: float) -> tuple[float, float]:
    cut = int(share * len(ordered))
    return ordered[cut], ordered[-1 - cut]


def _extends(train: np.ndarray, valid: np.ndarray) -> bool:
    """Whether the validation values start where the training values end, as in a trend."""
    (low, high), (low_val, high_val) = _ends(train, 0.01), _ends(valid, 0.01)
    (early, late), near = _ends(train, 0.25), 0.25 * (high - low)
    rises = late < low_val < high + near and high_val > high
    falls = low - near < high_val < early and low_val < low
    return rises or falls


def _drifts(values: np.ndarray) -> bool:
    ranks = np.sort(values).searchsorted(values)
    centred = ranks - ranks.mean()
    alike = centred[1:] @ centred[:-1]
    return bool(alike > (0.1 + 1.5 / math.sqrt(len(ranks))) * (centred @ centred))


def _follows(train: np.ndarray, valid: np.ndarray) -> bool:
    """Whether the validation rows go on from the last training row by an ordinary step."""
    steps = [np.abs(np.diff(side)).mean() for side in (train[-_RUN_LENGTH:], valid[:_RUN_LENGTH])]
    return max(abs(valid[0] - train[-1]) / 8, max(steps) / 4) <= min(steps)


def _is_centred(centred: np.ndarray, positive: np.ndarray, noise: float) -> bool:
    """Whether one side is the other, a quantity that is never negative, less its mean."""
    if positive[0] < 0 or not positive.std() or abs(centred.mean()) >= 3 * noise * centred.std():
        return False
    shares = np.linspace(0.05, 0.95, 19)
    shapes = [(np.quantile(s, shares) - s.mean()) / s.std() for s in (centred, positive)]
    return bool(np.mean(centred < 0) > 0.25 and np.abs(shapes[0] - shapes[1]).mean() < 0.1 + noise)


def _is_moved(train: np.ndarray, valid: np.ndarray, gap: float, factor: float) -> bool:
    """Whether the validation values lie far off, or spread much more or less widely."""
    (low, high), (low_val, high_val) = _ends(train, 0.01), _ends(valid, 0.1)
    spread, spread_val = np.ptp(_ends(train, 0.1)), high_val - low_val
    if not spread:  # a constant or a rare flag
        return False
    if max(low_val - high, low - high_val) > gap * (high - low):
        return True
    outside = np.count_nonzero((valid < train[0]) | (valid > train[-1]))
    if spread_val > factor * spread and outside >= max(_FEWEST_ROWS, 0.25 * len(valid)):
        return True
    # Under a heavy tail a few rows can be close together, but only where most others are.
    covered = np.mean((train >= valid[0]) & (train <= valid[-1]))
    unlikely = covered < 0.3 and len(valid) * covered ** (len(valid) - 1) < 1e-5
    factor *= 2 * max(1, 20 / len(valid))  # a few rows may be neighbours in time
    if abs(np.median(valid)) > 0.25 * spread:  # smaller units would bring them near zero
        factor *= 10
    varied = len(np.unique(valid)) >= _FEWEST_ROWS
    return bool(varied and unlikely and factor * spread_val < spread)


def _is_recoded(train: np.ndarray, valid: np.ndarray) -> bool:
    """Whether both sides have the same few grades, such as ratings, on other scales."""
    grades, grades_val = (np.unique(side.astype(np.float32)) for side in (train, valid))
    if not 3 <= len(grades) == len(grades_val) <= min(_FEW_VALUES, len(valid) / 3):
        return False
    steps, steps_val = ((g - g[0]) / np.ptp(g) for g in (grades, grades_val))
    same_scale = math.isclose(np.ptp(grades), np.ptp(grades_val), rel_tol=0.01)
    return np.allclose(steps, steps_val, atol=1e-3) and not same_scale
