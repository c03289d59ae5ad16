"""Evens out the differences between the libraries that frames come from."""

import math
from typing import Any

import narwhals as nw
import numpy as np

_FEWEST_ROWS_TO_FACTORIZE = 2000
_MOST_CELLS_AS_OBJECTS = 4000


def is_frame(X: Any) -> bool:
    # Asking narwhals about an array takes as long as predicting one row.
    return not isinstance(X, np.ndarray) and nw.dependencies.is_into_dataframe(X)


def is_series(X: Any) -> bool:
    return nw.dependencies.is_into_series(X)


def column_names(frame: Any) -> list[Any]:
    if nw.dependencies.is_pandas_dataframe(frame):
        return frame.columns.tolist()  # many times as quick as iterating
    # Ask the class: a frame may answer with a column for any attribute of that column's name.
    return list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


def plain_kinds(frame: Any, shape: tuple[int, int]) -> list[str]:
    """Say which columns `plain_cells` can give, without a call for each.

    "f" is a number, "b" a boolean, "t" text and "c" a declared category. "O" is any other.
    """
    if nw.dependencies.is_pandas_dataframe(frame):
        pd = nw.dependencies.get_pandas()
        by_kind = {"f": "f", "i": "f", "u": "f", "b": "b"}
        by_type = {pd.StringDtype: "t", pd.CategoricalDtype: "c", np.dtypes.ObjectDType: "t"}
        labels = by_type if math.prod(shape) <= _MOST_CELLS_AS_OBJECTS else {}
        return [
            (isinstance(d, np.dtype) and by_kind.get(d.kind)) or labels.get(type(d), "O")
            for d in frame.dtypes.tolist()
        ]
    if nw.dependencies.is_polars_dataframe(frame):
        boolean = nw.dependencies.get_polars().Boolean
        return [
            "f" if d.is_float() or d.is_integer() else "b" if d == boolean else "O"
            for d in frame.dtypes
        ]
    return ["O"] * shape[1]


def plain_cells(frame: Any, numbers: list[int], labels: list[int]) -> tuple[np.ndarray, list]:
    """Return some columns as a float64 matrix, and others as lists of cells."""
    if labels:
        cells = frame.to_numpy(object)
        return cells[:, numbers].astype(np.float64), cells.T[labels].tolist()
    if nw.dependencies.is_pandas_dataframe(frame):
        return frame.take(numbers, axis=1).to_numpy(np.float64), []
    return frame[:, numbers].cast(nw.dependencies.get_polars().Float64).to_numpy(), []


def factorized(series: Any) -> tuple[list[Any], np.ndarray] | None:
    """Return the distinct cells of a column, and each row's place among them, by its library.

    The last cell is None, for missing values. No answer means that going cell by cell is as quick,
    or the only way.
    """
    if len(series) < _FEWEST_ROWS_TO_FACTORIZE:
        return None
    try:
        if (found := _factorize(series)) is None:
            return None
    except TypeError, ValueError, NotImplementedError:  # cells that are lists, for one
        return None
    distinct, places = found
    # An Arrow dictionary may have entries that no row uses, which must not become levels.
    is_used = np.zeros(len(distinct) + 1, dtype=bool)
    is_used[places] = True
    for unused in np.flatnonzero(~is_used[:-1]).tolist():
        distinct[unused] = None
    return [*distinct, None], places


def _factorize(series: Any) -> tuple[list[Any], np.ndarray] | None:
    if nw.dependencies.is_pandas_series(series):
        places, distinct = series.array.factorize()
        return distinct.tolist(), places
    if nw.dependencies.is_pyarrow_chunked_array(series):
        encoded = series.dictionary_encode().combine_chunks()
        places = encoded.indices.cast("int32").fill_null(-1)
        return encoded.dictionary.to_pylist(), places.to_numpy()
    pl = nw.dependencies.get_polars()
    if nw.dependencies.is_polars_series(series) and series.dtype in (
        pl.String,
        pl.Categorical,
        pl.Enum,
    ):
        distinct = series.unique().drop_nulls().cast(pl.String)
        places = series.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).fill_null(-1)
        return distinct.to_list(), places.to_numpy()
    return None


def without_views(X: Any) -> Any:
    """Copy Arrow's string and binary views to plain types, as Arrow cannot take rows of them."""
    if (pa := nw.dependencies.get_pyarrow()) is None:
        return X
    plain = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}

    def replaced(kind: Any) -> Any:
        if pa.types.is_dictionary(kind):
            return pa.dictionary(kind.index_type, replaced(kind.value_type), kind.ordered)
        return plain.get(str(kind), kind)

    if isinstance(X, pa.Table):
        schema = pa.schema([f.with_type(replaced(f.type)) for f in X.schema], X.schema.metadata)
        return X if schema == X.schema else X.cast(schema)
    if isinstance(X, pa.Array | pa.ChunkedArray):
        return X.cast(replaced(X.type))
    if (pd := nw.dependencies.get_pandas()) is None or not isinstance(X, pd.DataFrame | pd.Series):
        return X
    for at, dtype in enumerate([X.dtype] if X.ndim == 1 else X.dtypes.tolist()):
        if isinstance(dtype, pd.ArrowDtype) and replaced(old := dtype.pyarrow_dtype) != old:
            cells = pa.array(X.array if X.ndim == 1 else X.iloc[:, at].array).cast(replaced(old))
            if X.ndim == 1:
                return pd.Series(pd.arrays.ArrowExtensionArray(cells), X.index, name=X.name)
            X = X.copy(deep=False)
            X.isetitem(at, pd.arrays.ArrowExtensionArray(cells))
    return X
