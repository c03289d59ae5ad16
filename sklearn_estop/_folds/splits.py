"""Chooses each fold's rows."""

import heapq
import warnings
from contextlib import nullcontext
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv

from .._data.copies import find_repeats
from .._data.features import is_named_inputs
from .._data.sample import Sample, strata_of
from .._data.split import refuse_overlap, seeded
from .._estimators.reading import Data
from .._training.seeding import Purpose, Seeds
from .._training.settings import Settings
from .._warnings import warn


class Split(NamedTuple):
    """A fold predicts its `test` rows. Those that can choose its stop are `valid`."""

    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray


def make_splits(
    cv: Any, settings: Settings, data: Data, hashes: np.ndarray, groups: np.ndarray | None
) -> list[Split]:
    sample, seeds = data.train, Seeds(settings.seed, settings.device)
    if isinstance(cv, Integral):
        stratify = settings.classifies and not sample.by_position
        folds = _deal(sample, hashes, groups, int(cv), stratify, seeds.generator(Purpose.SPLIT))
        pairs = [(np.flatnonzero(folds != i), np.flatnonzero(folds == i)) for i in range(cv)]
    else:
        pairs = _ask(cv, sample, groups, seeds)
    splits = [_usable(sample, *pair, groups, number) for number, pair in enumerate(pairs)]
    if data.schema.target.classes is None or data.schema.target.shape:
        return splits
    return _without_unlearnt_classes(splits, sample.y, data.schema.target.classes, cv)


def _deal(
    sample: Sample,
    hashes: np.ndarray,
    groups: np.ndarray | None,
    n_folds: int,
    stratify: bool,
    generator: np.random.Generator,
) -> np.ndarray:
    """Return each row's fold. A group is never divided, and neither are the copies of a row."""
    live = sample.without_weightless_rows()
    rows = np.arange(len(sample.y)) if live.rows is None else live.rows
    units = np.arange(len(rows)) if groups is None else groups[rows]
    if groups is None and (repeats := find_repeats(*live.comparable(), hashes[rows])):
        originals, is_copy = repeats
        units = np.where(is_copy, originals, units)
    _, units, sizes = np.unique(units, return_inverse=True, return_counts=True)
    if len(sizes) < n_folds:
        what = "distinct row(s)" if groups is None else "group(s)"
        raise ValueError(
            f"cv={n_folds} needs something to hold out in each fold, but there are only "
            f"{len(sizes)} {what} (n_samples={len(rows)}). Lower cv."
        )
    unit_strata = np.zeros(len(sizes), int)
    if stratify:
        strata = strata_of(live.y)
        commonest_first = np.argsort(-np.bincount(strata)[strata], kind="stable")
        unit_strata[units[commonest_first]] = strata[commonest_first]  # the rarest class wins
    live_folds = _balance(sizes, unit_strata, n_folds, generator)[units]
    folds = np.arange(len(sample.y)) % n_folds
    if len(rows) < len(folds):  # a row without weight goes with its group or its equals
        keys = np.unique(hashes if groups is None else groups, return_inverse=True)[1]
        folds[keys[rows]] = live_folds
        folds = folds[keys]
    folds[rows] = live_folds
    return folds


def _balance(
    sizes: np.ndarray, strata: np.ndarray, n_folds: int, generator: np.random.Generator
) -> np.ndarray:
    """Give each unit, the largest first, to the fold that has least of its stratum, then of all."""
    order = generator.permutation(len(sizes))
    order = order[np.lexsort((-sizes[order], strata[order]))]
    folds = np.empty(len(sizes), int)
    if sizes.max() == 1:  # then that is taking turns
        folds[order] = np.arange(len(order)) % n_folds
        return folds
    loads, dealt = [(0, 0, fold) for fold in range(n_folds)], []
    for stratum in np.split(sizes[order], np.flatnonzero(np.diff(strata[order])) + 1):
        loads = sorted((0, total, fold) for _, total, fold in loads)
        for size in stratum.tolist():
            own, total, fold = loads[0]
            heapq.heapreplace(loads, (own + size, total + size, fold))
            dealt.append(fold)
    folds[order] = dealt
    return folds


def _ask(cv: Any, sample: Sample, groups: np.ndarray | None, seeds: Seeds) -> list[Any]:
    has_rows = sample.is_in_memory and not is_named_inputs(sample.X)
    X = sample.X if has_rows else np.empty((len(sample.y), 0))
    splitter, may_draw = seeded(check_cv(cv), seeds.number(Purpose.SPLIT))
    with warnings.catch_warnings(), seeds.globally(Purpose.SPLIT) if may_draw else nullcontext():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")  # `_usable` checks
        pairs = list(splitter.split(X, sample.y, groups))
    if not pairs:
        raise ValueError("cv gave no splits. An iterator serves one fit only: make it a list.")
    return pairs


def _usable(sample: Sample, train: Any, test: Any, groups: np.ndarray | None, number: int) -> Split:
    everyone = np.arange(len(sample.y), dtype=np.int32)
    try:
        train, test = (everyone[side] if len(side) else everyone[:0] for side in (train, test))
    except IndexError as error:
        raise ValueError(f"Fold {number} of cv names rows that X lacks: {error}.") from None
    fix = "such as GroupKFold, or a number of folds"
    refuse_overlap(train, test, groups, f"Fold {number} of cv", fix)
    valid = test
    if sample.weight is not None:
        train, valid = (side[sample.weight[side] > 0] for side in (train, test))
    if not (len(train) and len(valid)):
        raise ValueError(f"Fold {number} of cv has a side with no rows, or with no weight.")
    return Split(train, valid, test)


def _without_unlearnt_classes(
    splits: list[Split], y: np.ndarray, classes: np.ndarray, cv: Any
) -> list[Split]:
    """The loss on a class that training lacks only grows, and would end the fold at once."""
    result, lost = [], np.zeros(len(classes), bool)
    for split in splits:
        is_learnt = np.bincount(y[split.train], minlength=len(classes)) > 0
        known = is_learnt[y[split.valid]]
        lost[y[split.valid[~known]]] = True
        result.append(split._replace(valid=split.valid[known]) if known.any() else split)
    if lost.any() and not isinstance(cv, Integral):  # our own folds spread a class if they can
        warn(
            f"A fold of cv holds out every row of the classes {classes[lost][:10].tolist()}, so "
            "it cannot learn them. If the rows are sorted by class, pass a number of folds."
        )
    return result
