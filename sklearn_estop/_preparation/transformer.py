"""Turns a table as it comes into the inputs of the built-in module."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils.sparsefuncs import inplace_column_scale

from .. import _storage
from .._data.features import indexable, read_numbers, read_table
from .._data.table import Table, read_array
from .column_kinds import Kind, kind_of
from .encoders import CategoryEncoder, NumberEncoder, calendar_features

_ENCODERS = {"numbers_": NumberEncoder, "categories_": CategoryEncoder}


class TablePreparation(TransformerMixin, BaseEstimator):
    """The built-in module's preprocessor. Pass it as `preprocessor` to use it with your own.

    Takes numbers, booleans, categories, text categories and dates, with missing values, and
    returns float32 columns of moderate size. A sparse matrix is only rescaled.

    Parameters
    ----------
    drop_constant : bool, default=True
        Leave out columns that never vary. Turn it off when fitting on a part of the rows.
    """

    def __init__(self, drop_constant: bool = True) -> None:
        self.drop_constant = drop_constant

    def fit(self, X: Any, y: Any = None) -> "TablePreparation":
        """Learn the columns' kinds, scales and levels."""
        self._fit(_read(X), y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and transform with each row's own target kept out of its encoding."""
        table = _read(X)
        categories = self._fit(table, y)
        return self.transform(table) if sparse.issparse(table) else self._joined(table, categories)

    def transform(self, X: Any) -> Any:
        """Return the prepared columns."""
        table = _read(X)
        if table.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {table.shape[1]} columns, but {self.n_features_in_} were fitted."
            )
        if self.sparse_scale_ is not None:
            if not sparse.issparse(table):
                table = sparse.csr_array(read_numbers(table.numbers(range(table.shape[1]))))
            scaled = table.astype(np.float64)
            inplace_column_scale(scaled, 1 / self.sparse_scale_)
            return scaled
        if sparse.issparse(table):
            table = read_array(table.toarray())
        return self._joined(table, self.categories_.transform(table))

    def _fit(self, table: Any, y: Any) -> list[np.ndarray]:
        """Fit the encoders, and return the cross-fitted encoding of the categories."""
        self.n_features_in_ = table.shape[1]
        self.sparse_scale_ = None
        if sparse.issparse(table):
            self.sparse_scale_ = MaxAbsScaler().fit(table.astype(np.float64)).scale_
            return []
        kinds = [kind_of(table, position) for position in range(table.shape[1])]
        self.positions_ = {str(k): [at for at, kind in enumerate(kinds) if kind is k] for k in Kind}
        self.numbers_ = NumberEncoder(self._numbers(table), self.drop_constant)
        self.categories_ = CategoryEncoder(self.positions_[Kind.CATEGORY])
        return self.categories_.fit_transform(table, y)

    def _numbers(self, table: Table) -> np.ndarray:
        numbers = table.numbers(self.positions_[Kind.NUMBER])
        if dates := self.positions_[Kind.DATE]:
            return np.hstack([numbers, calendar_features(table.numbers(dates, dates=True))])
        return numbers

    def _joined(self, table: Table, categories: list[np.ndarray]) -> np.ndarray:
        parts = [*self.numbers_.transform(self._numbers(table)), *categories]
        if not any(part.shape[1] for part in parts):  # nothing varies: the module learns a constant
            return np.zeros((table.shape[0], 1), dtype=np.float32)
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return _storage.stamped(state | {k: vars(state[k]) for k in _ENCODERS if k in state})

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = _storage.upgraded("preparation", state)
        for name in _ENCODERS.keys() & state.keys():
            encoder: Any = object.__new__(_ENCODERS[name])
            vars(encoder).update(state[name])
            state[name] = encoder
        super().__setstate__(state)


def _read(X: Any) -> Any:
    return X if isinstance(X, Table) else read_table(indexable(X))
