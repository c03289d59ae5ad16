"""Fits a preprocessor on the training rows alone, and applies it without copying large data."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from torch import Tensor

from .._data import disk
from .._data.features import (
    View,
    chunks,
    count_rows,
    disk_arrays,
    indexable,
    is_named_inputs,
    read_numbers,
    read_table,
    take,
    view,
)
from .._data.joining import Apart, join_numbers
from .._data.sample import Sample
from .._data.schema import Layout, Schema
from .._data.table import Table
from .._data.target_spec import TargetSpec
from .._memory import has_room
from .prepared import Prepared
from .transformer import TablePreparation
from .trend import Trend

ROWS_TO_FIT_ON = 20_000
_MOST_CELLS_KEPT_CONDENSED = 2**23


def unfitted(preprocessor: Any, layout: Layout) -> Any:
    """Return a copy of the preprocessor, to be fitted on an X of this layout."""
    preprocessor = clone(preprocessor, safe=False)
    if type(preprocessor) is TablePreparation:
        preprocessor._expect(layout)
    return preprocessor


def read_for(preprocessor: Any, X: Any, name: str = "X") -> Any:
    """Check X, and return it in the form that the preprocessor, or else the module, takes."""
    if preprocessor is None:
        return read_numbers(X, name)
    return X if is_users(preprocessor) else read_table(X, name)


def read_like(schema: Schema, preprocessor: Any, X: Any, name: str = "X") -> Any:
    """As `read_for`, and hold X to the layout of the first fit."""
    if not is_users(preprocessor) and getattr(X, "ndim", 2) < 2:
        read_for(preprocessor, X, name)  # explains a 1-D array best
    schema.check(X, name)
    return read_for(preprocessor, X, name)


def is_users(preprocessor: Any) -> bool:
    """Whether the preprocessor takes X and y as the user gave them, as a subclass of ours does."""
    return preprocessor is not None and type(preprocessor) is not TablePreparation


def trend_of(preprocessor: Any) -> Trend | None:
    return preprocessor._trend if type(preprocessor) is TablePreparation else None


def fit_transform(
    preprocessor: Any, train: Sample, target: TargetSpec, rng: np.random.Generator
) -> Any:
    """Fit the preprocessor, and return the module's inputs for the training rows."""
    X, n_rows = train.features, len(train.y)
    if preprocessor is None:
        return view(X, train.rows)
    if arrays := disk_arrays(X):
        room = disk.WINDOW_BYTES // 8 // sum(array.row_bytes for array in arrays)
        return _fit_on_some(preprocessor, train, target, min(max(room, 64), ROWS_TO_FIT_ON), rng)
    if is_users(preprocessor):
        try:
            return _fit_users(preprocessor, train, target.decode(train.y))
        except MemoryError as error:
            error.add_note(
                "The preprocessor's output does not fit in memory. Is an ID column being one-hot "
                "encoded? Drop it, or set sparse_output=True or max_categories."
            )
            raise
    if isinstance(X, Table) and X.is_numeric and n_rows > ROWS_TO_FIT_ON:
        return _fit_on_some(preprocessor, train, target, ROWS_TO_FIT_ON, rng)
    return _whole_if_short(preprocessor._fit_lazily(train.own_features, train.y))


def _fit_on_some(
    preprocessor: Any, train: Sample, target: TargetSpec, count: int, rng: np.random.Generator
) -> Any:
    X, n_rows = train.features, len(train.y)
    some = train.subset(np.sort(rng.choice(n_rows, min(count, n_rows), replace=False)))
    if is_users(preprocessor):
        preprocessor.fit(some.own_features, target.decode(some.y))
    else:
        rows = view(X, train.rows)
        blocks = (rows[span] for span in chunks(rows)) if count < n_rows else None
        preprocessor.set_params(drop_constant=preprocessor.drop_constant and blocks is None)
        preprocessor._fit(some.own_features, some.y, blocks)
    return transform(preprocessor, X, train.rows)


def _fit_users(preprocessor: Any, train: Sample, y: np.ndarray) -> Any:
    if not isinstance(X := train.features, Apart):
        return _checked(preprocessor.fit_transform(train.own_X, y), len(y))
    n_first = count_rows(X.first)
    first = _checked(preprocessor.fit_transform(X.first, y[:n_first]), n_first)
    return join_numbers(first, transform(preprocessor, X.second))


def _whole_if_short(inputs: Any) -> Any:
    is_short = isinstance(inputs, Prepared) and inputs.shape[0] <= ROWS_TO_FIT_ON
    return inputs[:] if is_short and has_room(2 * inputs.nbytes) else inputs


def for_many_passes(inputs: Any, X: Any) -> Any:
    """Look up the levels and dates of a table once, if the result is small enough to keep."""
    if not isinstance(inputs, Prepared) or X.is_numeric:
        return inputs
    is_small = inputs.shape[0] * X.shape[1] <= _MOST_CELLS_KEPT_CONDENSED
    return inputs.condensed() if is_small else inputs


def transform(
    preprocessor: Any, X: Any, rows: np.ndarray | None = None, protect: bool = True
) -> Any:
    """Return the module's inputs for these rows of an X that `read_for` returned.

    With `protect`, the user's preprocessor gets a copy, as it may work in place.
    """
    if preprocessor is None:
        return view(X, rows)
    if not is_users(preprocessor):
        if isinstance(X, Table) and preprocessor.sparse_scale_ is None and not disk_arrays(X):
            return _whole_if_short(preprocessor._prepared(X, rows))
        if (X.shape[0] if rows is None else len(rows)) > ROWS_TO_FIT_ON or disk_arrays(X):
            return view(X, rows, preprocessor._transform)
        return preprocessor._transform(X if rows is None else X[rows])
    if disk_arrays(X):
        if is_named_inputs(X):
            raise ValueError("A dict of arrays on disk takes no preprocessor. Set it to None.")
        return view(X, rows, partial(transform, preprocessor, protect=False))
    if rows is not None or protect:
        X = take(X, np.arange(count_rows(X)) if rows is None else rows)
    return _checked(preprocessor.transform(X), count_rows(X))


def transform_batch(preprocessor: Any, x: Any) -> Any:
    """Return the module's inputs for a batch of items."""
    parts = x.values() if isinstance(x, dict) else [x]
    if preprocessor is None and all(isinstance(part, Tensor) for part in parts):
        return x
    inputs = transform(preprocessor, read_for(preprocessor, indexable(x)))
    return inputs[:] if isinstance(inputs, View | Prepared) else inputs


def _checked(transformed: Any, n_rows: int) -> Any:
    name = "The preprocessor's output"
    numbers = read_numbers(indexable(transformed), name)
    if (returned := count_rows(numbers, name)) != n_rows:
        raise ValueError(f"{name} has {returned} rows for {n_rows}; it must keep every row.")
    return numbers
