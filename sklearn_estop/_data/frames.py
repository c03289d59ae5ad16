"""Evens out the differences between the libraries that frames come from."""

from typing import Any

import narwhals as nw
import numpy as np


def is_frame(X: Any) -> bool:
    # Asking narwhals about an array takes as long as predicting one row.
    return not isinstance(X, np.ndarray) and nw.dependencies.is_into_dataframe(X)


def is_series(X: Any) -> bool:
    return nw.dependencies.is_into_series(X)


def column_names(frame: Any) -> list[Any]:
    # Ask the class: pandas answers with a column for any attribute of that column's name.
    return list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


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
