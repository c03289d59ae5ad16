"""Decides in which way an X is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
import skorch.dataset
from scipy import sparse
from skorch.helper import SliceDataset
from torch import Tensor
from torch.utils.data import ConcatDataset, DataLoader, Dataset, IterableDataset, Subset

from .._data.disk import DiskArray
from .._data.features import count_rows, indexable, is_named_inputs, take_unread
from .._data.frames import is_frame, is_series
from .collate import unpacked
from .items import Items, Loading
from .stream import Stream


def as_source(X: Any, loading: Loading, name: str = "X", has_pairs: bool = False) -> Any:
    """Return `Items`, a `Stream`, or rows in a form that can be indexed.

    `has_pairs` says that tuples in a list are (x, y), as they always are in a `Dataset`.
    """
    if type(X) is np.ndarray and loading.collate_fn is None:
        return X
    if is_stream(X):
        return Stream(X, name, loading)
    if isinstance(X, SliceDataset):
        return _counted(Items(_Sliced(X), name, loading, True, False, X.__getitem__))
    if is_dataset(X):
        is_bare = isinstance(X, skorch.dataset.Dataset) and X.y is None  # it makes up a y
        source = _Sliced(SliceDataset(X), with_y=False) if is_bare else X
        return _counted(Items(source, name, loading, True, False, partial(subset, X)))
    X = _with_disk_arrays(X)
    unpacks = has_pairs and isinstance(X, list) and bool(X) and _is_pair(X[0], loading)
    if loading.collate_fn is None and not unpacks:
        return X
    in_memory = not isinstance(X, DiskArray)
    return _counted(Items(_rows(X, name), name, loading, unpacks, in_memory, partial(subset, X)))


def is_stream(X: Any) -> bool:
    return isinstance(X, DataLoader | IterableDataset)


def is_dataset(X: Any) -> bool:
    """As for torch's `DataLoader`, a length and items are enough."""
    if isinstance(X, Dataset | SliceDataset) or hasattr(type(X), "__getitems__"):
        return not is_stream(X)
    is_other = isinstance(X, Sequence | Mapping) or hasattr(X, "shape") or hasattr(X, "__array__")
    return not is_other and hasattr(X, "__len__") and hasattr(X, "__getitem__") and not is_series(X)


def is_on_disk(X: Any) -> bool:
    if isinstance(X, np.ndarray | Tensor) or sparse.issparse(X) or is_frame(X) or is_series(X):
        return False
    shape = getattr(X, "shape", None)
    has_rows = isinstance(shape, tuple) and bool(shape) and isinstance(shape[0], int)
    return has_rows and hasattr(X, "__getitem__") and np.asarray(X[0:1]).dtype.kind in "fiub"


def subset(X: Any, rows: np.ndarray) -> Any:
    """Take rows of X without reading them."""
    if isinstance(X, SliceDataset):
        return X[rows]
    return Subset(X, rows.tolist()) if is_dataset(X) else take_unread(_with_disk_arrays(X), rows)


def given_y(X: Any, y: Any) -> Any:
    """Return None if y is skorch's slice of X's own items, which may be augmented together."""
    if type(X) is type(y) is SliceDataset and (X.idx, y.idx) == (0, 1):
        return None if X.dataset is y.dataset and np.array_equal(X.indices_, y.indices_) else y
    return DiskArray(y)[:] if not hasattr(y, "__array__") and is_on_disk(y) else y


def carried_y(dataset: Any) -> Any:
    """Read the y of all items, or return None if they have none."""
    ys = [batch.y for batch in as_source(dataset, Loading()).batches(256, with_x=False)]
    return None if ys[0] is None else [row for y in ys for row in y]


def chained(parts: list[tuple[Items, np.ndarray | None]]) -> Items:
    """Join some rows of each part."""
    chosen = [p.source if rows is None else Subset(p.source, rows.tolist()) for p, rows in parts]
    source: Any = ConcatDataset(chosen)
    name, take = "X and X_val together", partial(subset, source)
    return replace(parts[0][0], source=source, name=name, is_in_memory=False, take=take)


def _counted(items: Items) -> Items:
    if not hasattr(items.source, "__len__"):
        raise TypeError(f"{items.name} has no __len__. Give it one, or make it an IterableDataset.")
    if not len(items):
        raise ValueError(f"{items.name} has 0 sample(s), while a minimum of 1 is required.")
    return items


def _with_disk_arrays(X: Any) -> Any:
    if is_named_inputs(X):
        return {key: _with_disk_arrays(part) for key, part in X.items()}
    return DiskArray(X) if not isinstance(X, DiskArray) and is_on_disk(X) else indexable(X)


def _is_pair(item: Any, loading: Loading) -> bool:
    if isinstance(item, Mapping):
        return "labels" in item or "label" in item
    is_two = isinstance(item, tuple) and len(item) == 2
    return is_two and (loading.collate_fn is not None or not np.isscalar(item[0]))


def _rows(X: Any, name: str) -> Any:
    if is_frame(X):
        return nw.from_native(X).rows(named=True)
    if is_series(X):
        return nw.from_native(X, series_only=True).to_list()
    if is_named_inputs(X):
        return _Columns({key: _rows(part, name) for key, part in X.items()}, count_rows(X, name))
    if count_rows(X, name) and sparse.issparse(X):
        raise ValueError(f"{name} is a sparse matrix, which takes no collate_fn. Set it to None.")
    return X


@dataclass(frozen=True)
class _Columns:
    columns: dict[str, Any]
    n_rows: int

    def __len__(self) -> int:
        return self.n_rows

    def __getitem__(self, row: int) -> dict[str, Any]:
        return {key: column[row] for key, column in self.columns.items()}


class _Sliced(Subset):
    """The x of skorch's `SliceDataset`, with the y that its data set has beside it."""

    def __init__(self, sliced: SliceDataset, with_y: bool = True) -> None:
        super().__init__(sliced.dataset, sliced.indices_.tolist())
        self._sliced, self._with_y = sliced, with_y and sliced.idx == 0

    def __getitem__(self, row: Any) -> tuple[Any, Any]:
        item = self.dataset[self.indices[row]]
        if not isinstance(item, tuple | list):  # skorch would take the first row of x
            return unpacked(item)
        y = item[1] if self._with_y and len(item) == 2 else None
        return self._sliced.transform(item[self._sliced.idx]), y

    def __getitems__(self, rows: list[int]) -> list[Any]:
        return [self[row] for row in rows]
