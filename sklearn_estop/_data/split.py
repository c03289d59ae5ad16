"""Chooses the validation rows."""

import copy
import inspect
import math
import warnings
from collections import deque
from typing import Any

import numpy as np

from .cells import as_text
from .columnar import code_type
from .copies import find_repeats


def read_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    """Number the groups from zero."""
    if groups is None:
        return None
    given = np.asarray(groups)
    if given.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"groups must have shape ({n_rows},), one for each row; got {given.shape}."
        )
    if given.dtype.kind not in "fiubMm":
        # As text, so that 7 and "7 " are one group. "NA" is a name like any other.
        texts = [
            as_text(cell) or (cell.strip() if isinstance(cell, str) else "")
            for cell in np.asarray(groups, dtype=object).ravel().tolist()
        ]
        given = np.array(texts, dtype=np.dtypes.StringDType())
    missing = given == "" if given.dtype.kind == "T" else given != given
    if missing.any():
        row = np.flatnonzero(missing)[0]
        raise ValueError(f"groups has a missing value in row {row}. Give every row a group.")
    return np.unique(given.ravel(), return_inverse=True)[1]


def random_split(
    X: Any,
    rows: np.ndarray | None,
    hashes: np.ndarray,
    classes: np.ndarray | None,
    groups: np.ndarray | None,
    fraction: float,
    generator: np.random.Generator,
) -> np.ndarray:
    """Return a mask over `rows` (all if None) that holds out about `fraction` of them.

    It is stratified by `classes`, and leaves each class in training. A group is never divided,
    and neither are the copies of a row. `hashes`, `classes` and `groups` describe `rows`.
    """
    units, must_train, n_rows = groups, None, len(hashes)
    if groups is None and (repeats := find_repeats(X, rows, hashes)) is not None:
        originals, is_copy = repeats
        positions = np.arange(n_rows, dtype=originals.dtype)
        units = np.where(is_copy, originals, positions)
        must_train = originals[~is_copy & (originals != positions)]
    strata = np.zeros(n_rows, dtype=np.int8) if classes is None else classes
    if units is None:
        return _draw(strata, None, fraction, generator)

    sizes = np.bincount(units)
    unit_strata = np.zeros(len(sizes), dtype=strata.dtype)
    counts = np.bincount(strata)
    ranks = np.unique(-counts, return_inverse=True)[1].astype(code_type(len(counts)))
    commonest_first = np.argsort(ranks[strata], kind="stable")  # quick for small types
    unit_strata[units[commonest_first]] = strata[commonest_first]  # a unit's rarest class wins
    if must_train is not None:
        sizes[must_train] = 0
    free = np.flatnonzero(sizes)
    held = np.zeros(len(sizes), dtype=bool)
    share = min(1.0, fraction * n_rows / max(1, int(sizes.sum())))
    held[free] = _draw(unit_strata[free], sizes[free], share, generator)
    if not held.any() and len(free) > 1:  # each stratum had one unit, which may mix classes
        held[free[0]] = True
    held_counts = np.bincount(strata[held[units]], minlength=len(counts))
    for lost in np.flatnonzero((held_counts == counts) & (counts > 0)):
        held[units[np.argmax(strata == lost)]] = False
    return held[units]


def _draw(
    strata: np.ndarray, sizes: np.ndarray | None, fraction: float, generator: np.random.Generator
) -> np.ndarray:
    """Pick units from each stratum, carrying what rounding leaves over to the next."""
    held = np.zeros(len(strata), dtype=bool)
    order = generator.permutation(np.arange(len(strata), dtype=np.int32))
    order = order[np.argsort(strata[order], kind="stable")]
    members = [m for m in np.split(order, np.cumsum(np.bincount(strata))[:-1]) if len(m)]
    total = len(strata) if sizes is None else int(sizes.sum())
    wanted, owed = _held_count(total, fraction), 0.0
    for units in sorted(members, key=len):
        filled = None if sizes is None else np.concatenate([[0], np.cumsum(sizes[units])])
        owed += wanted * (len(units) if filled is None else filled[-1]) / total
        count = round(owed) if filled is None else int(np.abs(filled - owed).argmin())
        # Scorers such as ROC AUC need every class, where there is room for all.
        at_least = len(members) <= wanted and (len(units) > 2 or len(members) == 1)
        count = min(max(count, int(at_least)), len(units) - 1)
        held[units[:count]] = True
        owed -= count if filled is None else filled[count]
    if not held.any() and members and len(largest := max(members, key=len)) > 1:
        held[largest[0]] = True
    return held


def _held_count(n_rows: int, fraction: float) -> int:
    return math.ceil(round(fraction * n_rows, 6))


def tail_split(n_rows: int, groups: np.ndarray | None, fraction: float) -> np.ndarray:
    """Return a mask of the last rows, or of the groups that start last."""
    wanted = _held_count(n_rows, fraction)
    if groups is None:
        return np.arange(n_rows) >= max(1, n_rows - wanted)
    names, starts, sizes = np.unique(groups, return_index=True, return_counts=True)
    latest_first = np.argsort(-starts)[:-1]
    count = np.searchsorted(np.cumsum(sizes[latest_first]), wanted) + 1
    return np.isin(groups, names[latest_first[:count]])


def seeded(how: Any, seed: int) -> tuple[Any, bool]:
    """Return a seeded copy of a splitter, and whether it may still draw from a global generator."""
    splitter = copy.deepcopy(how)
    if getattr(splitter, "random_state", 0) is None:
        object.__setattr__(splitter, "random_state", seed)  # it may be a frozen dataclass
    if isinstance(how, str) or _is_scikit_learns(kind := type(how)):
        return splitter, False
    # A random_state that a class only inherits says nothing of its own draws.
    declares = "random_state" in inspect.signature(kind.__init__).parameters
    has_own = declares and hasattr(how, "random_state") and not _is_scikit_learns(kind.__init__)
    return splitter, not has_own


def _is_scikit_learns(code: Any) -> bool:
    return getattr(code, "__module__", "").startswith("sklearn.")


def splitter_split(
    splitter: Any, X: Any, y: np.ndarray, groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the training and validation rows of a scikit-learn splitter's last split."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")  # checked below
        last = deque(splitter.split(X, y, groups), maxlen=1)
    if not last or not all(map(len, last[0])):
        raise ValueError(f"validation_split={splitter!r} left one side of the split empty.")
    train, valid = (np.arange(len(y))[side] for side in last[0])
    fix = 'such as GroupShuffleSplit, or validation_split="random"'
    refuse_overlap(train, valid, groups, f"validation_split={splitter!r}", fix)
    return train, valid


def refuse_overlap(
    train: np.ndarray, valid: np.ndarray, groups: np.ndarray | None, splitter: str, fix: str
) -> None:
    if np.isin(valid, train).any():
        raise ValueError(f"{splitter} puts some rows on both sides.")
    if groups is not None and np.isin(groups[valid], groups[train]).any():
        raise ValueError(
            f"{splitter} puts a group on both sides. Use a splitter that reads groups, {fix}."
        )
