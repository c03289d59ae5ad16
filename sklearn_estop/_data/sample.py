"""X, y and weights that have been read, and the two sides made of them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse

from .._warnings import warn
from . import positions, split
from .copies import hash_rows
from .disk import DiskArray
from .features import disk_arrays, is_named_inputs, take, take_unread
from .frames import is_frame
from .lazy import Lazy
from .table import Table, read_array, read_frame


@dataclass(frozen=True)
class Sample:
    """Some `rows` (all if None) of the user's X.

    `X` is as given and `features` is X as read; both are whole. `y` and `weight` cover `rows` only.

    With `carries_y`, each batch takes its y from the items. `y` then holds their labels as first
    read, or without `knows_y` only zeros.
    """

    X: Any
    features: Any
    y: np.ndarray
    weight: np.ndarray | None
    rows: np.ndarray | None = None
    carries_y: bool = False
    knows_y: bool = True
    by_position: bool = False

    @property
    def is_in_memory(self) -> bool:
        return not (isinstance(self.features, Lazy) or disk_arrays(self.features))

    def subset(self, chosen: np.ndarray) -> Sample:
        """Keep the rows at these positions, or under this mask."""
        if chosen.dtype == bool:
            chosen = np.flatnonzero(chosen).astype(np.int32)
        return replace(
            self,
            y=self.y[chosen],
            weight=None if self.weight is None else self.weight[chosen],
            rows=chosen if self.rows is None else self.rows[chosen],
        )

    def weighted_by(self, factor: np.ndarray) -> Sample:
        return replace(self, weight=factor if self.weight is None else self.weight * factor)

    def without_weightless_rows(self, name: str = "sample_weight") -> Sample:
        if self.weight is None or self.weight.all():
            return self
        if not self.weight.any():
            raise ValueError(f"{name} must give some row a non-zero weight, but all are zero.")
        return self.subset(self.weight > 0)

    def comparable(self) -> tuple[Any, np.ndarray | None]:
        """Return numbers that are equal where rows of X are, and these rows' places in them."""
        if isinstance(self.features, Lazy):
            return self.features.identities, self.rows
        if _is_comparable(self.features):
            return self.features, self.rows
        return _comparable(self.own_X), None

    def hashes(self) -> np.ndarray:
        """Return a number for each row, which equal rows share in any table."""
        return hash_rows(*self.comparable())

    @property
    def own_features(self) -> Any:
        return self.features if self.rows is None else take(self.features, self.rows)

    @cached_property
    def own_X(self) -> Any:
        """A copy of these rows of X, in the form that the user gave."""
        if isinstance(self.features, Lazy):
            return self.features.as_given(self.rows)
        return take_unread(self.X, np.arange(len(self.y)) if self.rows is None else self.rows)


def joined(parts: list[Sample], features: Any) -> Sample:
    """Return the rows of all `parts`, whose X has been joined into `features`."""
    weight = None
    if any(part.weight is not None for part in parts):
        weight = np.concatenate(
            [np.ones(len(p.y)) if p.weight is None else p.weight for p in parts]
        )
    y = positions.joined([part.y for part in parts], positions.PADDING)
    return replace(parts[0], X=features, features=features, y=y, weight=weight, rows=None)


def divide(
    sample: Sample,
    hashes: np.ndarray,
    how: Any,
    fraction: float,
    groups: np.ndarray | None,
    stratify: bool,
    generator: np.random.Generator,
) -> tuple[Sample, Sample | None]:
    """Split a sample into training and validation rows. `hashes` and `groups` cover all of X."""
    if not isinstance(how, str):
        has_rows = sample.is_in_memory and not is_named_inputs(sample.X)
        X = sample.X if has_rows else np.empty((len(sample.y), 0))
        train, valid = map(sample.subset, split.splitter_split(how, X, sample.y, groups))
        return train.without_weightless_rows(), valid.without_weightless_rows()
    sample = sample.without_weightless_rows()
    if sample.rows is not None:
        hashes, groups = hashes[sample.rows], None if groups is None else groups[sample.rows]
    if how == "tail":
        held = split.tail_split(len(sample.y), groups, fraction)
    else:
        classes = strata_of(sample.y) if stratify else None
        X = _comparable(sample.features)
        held = split.random_split(X, sample.rows, hashes, classes, groups, fraction, generator)
    if held.any():
        return sample.subset(~held), sample.subset(held)
    if groups is not None and len(set(groups)) == 1:
        raise ValueError(
            "groups has only one group, so none can be held out. Leave groups out, or pass X_val."
        )
    warn(
        f"Too few distinct rows or groups to hold any out (n_samples={len(sample.y)}): training on "
        "all of them, without validation. Pass X_val, or validation_fraction=None."
    )
    return sample, None


def strata_of(y: np.ndarray) -> np.ndarray:
    """Return the classes, or for multilabel y each row's rarest label."""
    if y.ndim == 1:
        return y
    y = y == 1  # a missing label may have any other value
    rarest_first = np.argsort(y.sum(axis=0), kind="stable")
    return np.where(y.any(axis=1), y[:, rarest_first].argmax(axis=1) + 1, 0)


def _is_comparable(X: Any) -> bool:
    if is_named_inputs(X):
        return all(map(_is_comparable, X.values()))
    if isinstance(X, np.ndarray | DiskArray):
        return X.dtype.kind in "fiub"
    return isinstance(X, Table) or sparse.issparse(X)


def _comparable(X: Any) -> Any:
    """Return numbers that are equal where rows of X are, whatever a preprocessor would take."""
    if is_named_inputs(X):
        return {key: _comparable(part) for key, part in X.items()}
    if isinstance(X, Lazy):
        return X.identities
    if _is_comparable(X):
        return X
    if is_frame(X) and not X.shape[1]:  # only an index
        return np.zeros((X.shape[0], 1))
    if isinstance(X, list) and not isinstance(X[0], str | bytes):
        with suppress(TypeError, ValueError, RuntimeError):  # ragged, or tensors with gradients
            numbers = np.asarray(X)
            if numbers.dtype.kind in "fiub" and numbers.size and numbers.ndim > 1:
                return numbers
    try:
        return (
            read_frame(X)
            if is_frame(X)
            else read_array(np.array(X, dtype=object).reshape(len(X), -1))
        )
    except TypeError, ValueError, RuntimeError:  # cells that are themselves lists or dicts
        rows = nw.from_native(X).rows() if is_frame(X) else X
        return read_array(np.array([[repr(row)] for row in rows], dtype=object))
