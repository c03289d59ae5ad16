"""Batches of arrays in memory."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import repeat
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from scipy import sparse
from skorch.dataset import Dataset
from torch import Tensor

from ..._data.columnar import take_rows
from ..._data.features import spans
from ..._model.inputs import InputSpec, map_inputs, n_rows
from ..._model.probe import Example
from ..._preparation.prepared import Prepared, ReadAhead
from ..loss import Loss
from .protocol import Batch, IndexedBatches, evenly_spaced

_BLOCK_BYTES = 2 * 2**20
_RESIDENT_BYTES = 24 * 2**20


class ArrayBatches(Dataset, IndexedBatches):
    """Serves batches by slicing tensors, a block of rows at a time.

    `X` is anything with a `shape` that gives an array when indexed with rows, or a dict of such,
    so large data is read where it lies. `y`, in the units of the loss, is what callbacks see.
    """

    def __init__(self, X: Any, y: np.ndarray, weight: np.ndarray | None = None) -> None:
        self.source, self.y, self.weight = X, y, weight
        self._resident: Batch | None = None

    def __len__(self) -> int:
        return n_rows(self.source)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return map_inputs(lambda x: x[0], self.read(np.array([index]))), self.y[index]

    @property
    def X(self) -> Any:
        return self.read(slice(None))

    def read(self, rows: np.ndarray | slice) -> Any:
        return map_inputs(lambda part: take_rows(part, rows), self.source)

    def examples(self, most_rows: int, size: int) -> Iterator[Example]:
        return (Example(self.read(r), self.y[r]) for r in evenly_spaced(len(self), most_rows, size))

    def bind(self, inputs: InputSpec, loss: Loss) -> None:
        """Rows that fit on the device move there once."""
        self._inputs, self._loss = inputs, loss
        self._weight_unit = loss.weight_unit(self.y, self.weight)
        parts = self.source.values() if isinstance(self.source, Mapping) else [self.source]
        self._row_bytes = sum(4 * math.prod(part.shape[1:]) for part in parts) + 8 * self.y[0].size
        self.is_sparse = sparse.issparse(self.read(slice(1)))
        if not self.is_sparse and len(self) * self._row_bytes <= self._room():
            self._resident = self._tensors(self._whole(), slice(None))

    def _whole(self) -> Any:
        """A GPU may have room for more prepared rows than the host, so they go there in parts."""
        if not isinstance(self.source, Prepared):
            return self.read(slice(None))
        reader, size = ReadAhead(self.source), max(1, _BLOCK_BYTES // self._row_bytes)
        parts: Any = [self._inputs.tensors(reader[span]) for span in spans(len(self), size)]
        return torch.cat(parts)

    def _room(self) -> int:
        device = self._inputs.device
        return torch.cuda.mem_get_info(device)[0] // 3 if device.type == "cuda" else _RESIDENT_BYTES

    def _batches(self, sizes: list[int], order: np.ndarray | None) -> Iterator[Batch]:
        index: Any = order
        if self._resident is not None:
            # Indexing copies, so a module that writes to its input cannot change the data.
            index = torch.arange(len(self)) if order is None else torch.from_numpy(order)
            index = index.to(self._inputs.device)
        readers = map_inputs(partial(ReadAhead, order=order), self.source)
        for block_sizes, span in self._blocks(sizes):
            if self._resident is None:
                rows = span if order is None else order[span]
                block = self._tensors(map_inputs(itemgetter(span), readers), rows)
            else:
                block = _select(self._resident, index[span])
            yield from split(block, block_sizes)

    def _blocks(self, sizes: list[int]) -> Iterator[tuple[list[int], slice]]:
        count = 1 if self.is_sparse else max(1, _BLOCK_BYTES // (self._row_bytes * sizes[0]))
        return in_groups(sizes, count)

    def _tensors(self, x: Any, rows: np.ndarray | slice) -> Batch:
        y, weight = take_rows(self.y, rows), None
        if self._weight_unit is not None:
            given = np.ones(len(y)) if self.weight is None else self.weight[rows]
            weight = self._inputs.floats(given / self._weight_unit)
        if isinstance(self.source, Prepared):  # x is a new array, so it need not be copied
            x = x if isinstance(x, Tensor) else torch.from_numpy(x)
        return Batch(self._inputs.tensors(x), self._loss.targets.tensor(y), weight)


def in_groups(sizes: list[int], count: int) -> Iterator[tuple[list[int], slice]]:
    """Yield the sizes of `count` batches at a time, and the span of their rows."""
    start = 0
    for first in range(0, len(sizes), count):
        group = sizes[first : first + count]
        yield group, slice(start, start := start + sum(group))


def _select(batch: Batch, index: Tensor) -> Batch:
    x = map_inputs(lambda part: part.index_select(0, index), batch.x)
    weight = None if batch.weight is None else batch.weight.index_select(0, index)
    return Batch(x, batch.y.index_select(0, index), weight)


def split(block: Batch, sizes: list[int]) -> Iterator[Batch]:
    if len(sizes) == 1:
        return iter([block])
    x: Any = map_inputs(lambda part: part.split(sizes), block.x)
    if isinstance(x, dict):
        x = [dict(zip(x, parts, strict=True)) for parts in zip(*x.values(), strict=True)]
    weights = repeat(None) if block.weight is None else block.weight.split(sizes)
    return map(Batch, x, block.y.split(sizes), weights)
