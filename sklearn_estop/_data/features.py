"""The one place where X comes in."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from .columnar import Columnar, take_rows
from .disk import DiskArray
from .frames import is_frame, is_series, without_views
from .table import Table, read_array, read_frame

_CHUNK_CELLS = 2**18
_FEWEST_COLUMNAR_ROWS = 1024
_LARGEST = float(np.finfo(np.float32).max)


def is_named_inputs(X: Any) -> bool:
    return isinstance(X, Mapping) and not sparse.issparse(X)  # the DOK format is a dict


def indexable(X: Any) -> Any:
    """Return X as it is, or in the nearest form whose rows can be taken. Copies no array."""
    if isinstance(X, np.ma.MaskedArray):
        return np.ma.filled(X.astype(float), np.nan)
    if isinstance(X, np.ndarray):
        return np.asarray(X)
    if isinstance(X, list | DiskArray):
        return X
    if hasattr(type(X), "detach"):  # a tensor
        return _of_tensor(X.detach().cpu())
    if sparse.issparse(X):
        X = X.tocsr()
        if not X.has_canonical_format:  # SciPy would put it in order in place, on first use
            X = X.copy()
            X.sum_duplicates()
        return X
    if is_named_inputs(X):
        return {key: indexable(part) for key, part in X.items()}
    if is_frame(X) or is_series(X):
        return without_views(X)
    return list(X) if isinstance(X, tuple) else np.asarray(X)


def _of_tensor(X: Any) -> Any:
    if "sparse" in str(X.layout):
        entries = X.to_sparse_coo().coalesce()
        return sparse.csr_array((entries.values().numpy(), entries.indices().numpy()), X.shape)
    is_half = X.is_floating_point() and X.element_size() < 4  # NumPy has no bfloat16
    return (X.float() if is_half else X).numpy()


def count_rows(X: Any, name: str = "X") -> int:
    if is_named_inputs(X):
        counts = {key: count_rows(part, f"{name}[{key!r}]") for key, part in X.items()}
        if len(set(counts.values())) != 1:
            raise ValueError(
                f"The entries of {name} must have equal numbers of rows; got {counts}."
            )
        return next(iter(counts.values()))
    if getattr(X, "shape", None) == ():
        raise TypeError(
            f"{name} must be an array, a frame, a sparse matrix, a dict of arrays or a torch "
            f"Dataset; got {type(X.item()).__name__}. Pass the data itself: collect a lazy frame, "
            "put one text in a list, and wrap a generator in an IterableDataset."
        )
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def take(X: Any, rows: np.ndarray | slice) -> Any:
    if is_named_inputs(X):
        return {key: take(part, rows) for key, part in X.items()}
    if isinstance(X, np.ndarray | Table | DiskArray) or sparse.issparse(X):
        return X[rows]
    return _safe_indexing(X, rows)  # documented by scikit-learn, despite its name


def take_unread(X: Any, rows: np.ndarray) -> Any:
    """As `take`, but what is on disk stays there."""
    if is_named_inputs(X):
        return {key: take_unread(part, rows) for key, part in X.items()}
    return X.subset(rows) if isinstance(X, DiskArray) else take(X, rows)


def disk_arrays(X: Any) -> list[DiskArray]:
    """Return the parts of X that are on disk."""
    if is_named_inputs(X):
        return [array for part in X.values() for array in disk_arrays(part)]
    if isinstance(X, Table | View):
        return disk_arrays(X.values if isinstance(X, Table) else X.source)
    return [X] if isinstance(X, DiskArray) else []


def stored_rows(X: Any) -> np.ndarray:
    """Return where in the file each row lies, of an X that has a part on disk."""
    if is_named_inputs(X):
        return stored_rows(next(part for part in X.values() if disk_arrays(part)))
    if isinstance(X, View):
        return stored_rows(X.source)[slice(None) if X.rows is None else X.rows]
    return disk_arrays(X)[0].stored_rows


def read_table(X: Any, name: str = "X") -> Any:
    """Read X for table preparation: a `Table`, or a sparse matrix. NaN is allowed."""
    if is_named_inputs(X):
        raise ValueError(
            f"{name} is a dict, which the built-in module cannot take. Pass a frame, or your own "
            "module with one argument of `forward` for each key."
        )
    if isinstance(X, Table):
        return X
    if sparse.issparse(X):
        return read_numbers(X, name)
    table = read_frame(X) if is_frame(X) else read_array(_flattened(_as_array(X, name)))
    _check_size(table, name)
    _check_finite(table.values, name, table, allow_nan=True)
    return table


def read_numbers(X: Any, name: str = "X", flat: bool = False) -> Any:
    """Read X for a module: finite numbers, in an array, a sparse matrix or a dict of arrays."""
    if is_named_inputs(X):
        return {key: read_numbers(part, f"{name}[{key!r}]", True) for key, part in X.items()}
    table = None
    if is_frame(X):
        table = read_frame(X, keep_type=True)
        X = table.values[:] if table.is_numeric else table.numbers(range(table.shape[1]))
    elif not sparse.issparse(X):
        X = _as_array(X, name, flat)
        if X.dtype.kind not in "fiub":
            cells = read_array(_flattened(X))
            X = cells.numbers(range(cells.shape[1])).reshape(X.shape)
    elif X.ndim == 1:
        _as_array(X.toarray(), name)
    _check_size(X, name)
    _check_finite(X, name, table, allow_nan=False)
    return X


def _as_array(X: Any, name: str, flat: bool = False) -> Any:
    try:
        array: Any = X if isinstance(X, DiskArray) else np.asarray(X)
    except ValueError as error:
        raise ValueError(
            f"The rows of {name} differ in length or shape. Pad them, or pass a `collate_fn` "
            "that pads each batch."
        ) from error
    if array.dtype.kind == "U" and isinstance(X, list):
        array = np.array(X, dtype=object)
    if array.ndim == 1 and len(array) and isinstance(array[0], str) and not flat:
        raise ValueError(
            f"{name} holds strings, and nothing is set to turn them into numbers. Pass a tokenizer "
            "as `collate_fn`, or a `preprocessor` such as TfidfVectorizer. Reshape your data with "
            "X.reshape(-1, 1) if it is one column of categories."
        )
    if array.ndim == 1 and len(array) and array.dtype == object and np.ndim(array[0]):
        return _as_array(list(array), name, flat)  # a column of sequences
    if array.ndim < 2 and not (flat and array.ndim):
        raise ValueError(
            f"Expected a 2D array for {name}, got shape {array.shape}. Reshape your data with "
            "X.reshape(-1, 1) if it has one feature, or X.reshape(1, -1) if it is one row."
        )
    return array


def _flattened(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported. Pass the real and imaginary parts apart.")
    return array.reshape(len(array), int(np.prod(array.shape[1:])))


def _check_size(X: Any, name: str) -> None:
    if 0 in X.shape:
        missing = "feature(s)" if X.shape[0] else "sample(s)"
        raise ValueError(
            f"{name} has 0 {missing} (shape={X.shape}) while a minimum of 1 is required. If "
            "it comes from a file, check the separator, the line ends and the header row."
        )


def chunk_rows(X: Any) -> int:
    """Return so few rows that temporary copies of them do not matter."""
    size = max(1, _CHUNK_CELLS // max(1, math.prod(X.shape[1:])))
    while isinstance(X, View | Table):
        X = X.source if isinstance(X, View) else X.values
    # Each column costs a call, so ever fewer rows would make wide tables quadratic.
    return max(size, _FEWEST_COLUMNAR_ROWS) if isinstance(X, Columnar) else size


def chunks(X: Any, n_rows: int | None = None) -> Iterator[slice]:
    return spans(n_rows or X.shape[0], chunk_rows(X))


def spans(n_rows: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, n_rows, size))


def _check_finite(X: Any, name: str, table: Table | None, allow_nan: bool) -> None:
    values = X.data if sparse.issparse(X) else X
    if values.dtype.kind == "c":
        _flattened(values)
    if values.dtype.kind != "f" or (isinstance(values, Columnar) and not values.has_infinity()):
        return
    for span in chunks(values):
        chunk = values[span]
        # Prepared tables are rescaled first; anything else must survive a cast to float32.
        if allow_nan:
            bad = np.isinf(chunk)
        elif chunk.itemsize > 4:
            bad = ~(np.abs(chunk) <= _LARGEST)
        else:
            bad = ~np.isfinite(chunk)
        if not bad.any():
            continue
        first = np.argwhere(bad)[0]
        value, row, column = chunk[tuple(first)], span.start + first[0], int(first[1:2].sum())
        if sparse.issparse(X):
            row, column = np.searchsorted(X.indptr, row, side="right") - 1, X.indices[row]
        where = f"column {table.columns[column].name if table else int(column)!r}, row {row}"
        if np.isnan(value):
            raise ValueError(
                f"{name} contains NaN ({where}), which the module cannot take. Drop the row or "
                "column, or fill it, for example with preprocessor=SimpleImputer()."
            )
        raise ValueError(
            f"{name} contains infinity or a value too large for float32 ({value} in {where}). "
            "Replace it, or drop the row."
        )


@dataclass(frozen=True)
class View:
    """Some rows of a large array, read and transformed only when they are asked for."""

    source: Any
    rows: np.ndarray | None
    shape: tuple[int, ...]
    transform: Callable[[Any], Any] | None = None

    def __getitem__(self, rows: np.ndarray | slice) -> Any:
        part = take_rows(self.source, rows if self.rows is None else self.rows[rows])
        return part if self.transform is None else self.transform(part)

    def loaded(self, rows: np.ndarray) -> View:
        """Read these rows now, and go on transforming them only when they are asked for."""
        source = self.source[rows if self.rows is None else self.rows[rows]]
        return View(source, None, (len(rows), *self.shape[1:]), self.transform)


def view(X: Any, rows: np.ndarray | None, transform: Callable[[Any], Any] | None = None) -> Any:
    if is_named_inputs(X):
        return {key: view(part, rows) for key, part in X.items()}
    if rows is None and transform is None:
        return X
    row_shape = X.shape[1:] if transform is None else transform(X[:1]).shape[1:]
    return View(X, rows, (X.shape[0] if rows is None else len(rows), *row_shape), transform)
