"""Splits the forms of X that scikit-learn would refuse, or would read whole."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_consistent_length, indexable

from .._data.features import count_rows, is_named_inputs
from .._loading.sources import carried_y, given_y, is_dataset, is_on_disk, is_stream, subset
from . import private_api


def _is_ours_to_split(X: Any) -> bool:
    return is_named_inputs(X) or is_dataset(X) or is_on_disk(X)


def refuse_stream(X: Any) -> None:
    if is_stream(X):
        raise ValueError(
            "X is an IterableDataset or a DataLoader, which cannot be split into folds. Pass a "
            "Dataset with a length."
        )


def splittable(X: Any, y: Any) -> tuple[Any, Any]:
    refuse_stream(X)
    if not _is_ours_to_split(X):
        return indexable(X, y)
    y = given_y(X, y)
    y = np.asarray(y) if is_dataset(y) or is_on_disk(y) else indexable(y)[0]
    check_consistent_length(stand_in(X), y)
    return X, y


def stand_in(X: Any) -> Any:
    """Return what has as many rows, for a splitter."""
    if not _is_ours_to_split(X):
        return X
    return np.empty((len(X) if is_dataset(X) else count_rows(X), 0))


def labels_for(estimator: Any, X: Any, y: Any) -> Any:
    """Return the y for the splitter. Folds of a `Dataset` are stratified by its items' labels."""
    if y is None and is_dataset(X) and is_classifier(estimator):
        first = carried_y(subset(X, np.arange(1)))
        return carried_y(X) if first and not np.ndim(first[0]) else None
    is_ragged = isinstance(y, list) and len({np.shape(row) for row in y}) > 1
    return None if is_ragged else y


def for_scorer(X: Any, y: Any) -> tuple[Any, Any]:
    """The estimator's own `score` finds y in the items, but a scorer must be given it."""
    return X, carried_y(X) if y is None and is_dataset(X) else y


def take_rows(estimator: Any, X: Any, y: Any, rows: Any, train: Any = None) -> tuple[Any, Any]:
    if not _is_ours_to_split(X):
        return private_api.take_rows(estimator, X, y, rows, train)
    return subset(X, rows), y if y is None else subset(y, rows)
