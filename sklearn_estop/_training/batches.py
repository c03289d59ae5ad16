"""Where batches come from: the protocol, and its form for arrays."""

import math
from collections.abc import Iterator, Mapping
from itertools import repeat
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from scipy import sparse
from skorch.dataset import Dataset
from torch import Tensor

from .._model.inputs import Inputs, InputSpec, map_inputs, n_rows
from .loss import Loss

_BLOCK_BYTES = 2 * 2**20
_RESIDENT_BYTES = 24 * 2**20


class Batch(NamedTuple):
    x: Inputs
    y: Tensor
    weight: Tensor | None


class Batches(Protocol):
    """One side of the split. `source` and `y` are what skorch's callbacks are shown."""

    source: Any
    y: np.ndarray
    weight: np.ndarray | None
    is_sparse: bool

    def __len__(self) -> int:
        """Count the rows."""

    def example(self, most_rows: int) -> tuple[Any, np.ndarray]:
        """Return a few rows of X and y, to try the module on."""

    def bind(self, inputs: InputSpec, loss: Loss) -> None:
        """Fix the form of the tensors, before the first batch."""

    def batches(self, sizes: list[int], order: np.ndarray | None = None) -> Iterator[Batch]:
        """Yield batches of the given sizes, taking the rows in `order` or as they stand."""


class ArrayBatches(Dataset):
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
        return map_inputs(lambda part: part[rows], self.source)

    def example(self, most_rows: int) -> tuple[Any, np.ndarray]:
        rows = np.linspace(0, len(self) - 1, min(len(self), most_rows), dtype=int)
        return self.read(rows), self.y[rows]

    def bind(self, inputs: InputSpec, loss: Loss) -> None:
        """Rows that fit on the device move there once."""
        self._inputs, self._loss = inputs, loss
        self._weight_unit = loss.weight_unit(self.y, self.weight)
        parts = self.source.values() if isinstance(self.source, Mapping) else [self.source]
        self._row_bytes = sum(4 * math.prod(part.shape[1:]) for part in parts) + 8 * self.y[0].size
        room = _RESIDENT_BYTES
        if inputs.device.type == "cuda":
            room = torch.cuda.mem_get_info(inputs.device)[0] // 3
        self.is_sparse = sparse.issparse(self.read(slice(1)))
        if not self.is_sparse and len(self) * self._row_bytes <= room:
            self._resident = self._load(slice(None))

    def batches(self, sizes: list[int], order: np.ndarray | None = None) -> Iterator[Batch]:
        per_block = 1 if self.is_sparse else max(1, _BLOCK_BYTES // (self._row_bytes * sizes[0]))
        index: Any = order
        if self._resident is not None:
            # Indexing copies, so a module that writes to its input cannot change the data.
            index = torch.arange(len(self)) if order is None else torch.from_numpy(order)
            index = index.to(self._inputs.device)
        start = 0
        for first in range(0, len(sizes), per_block):
            block_sizes = sizes[first : first + per_block]
            span = slice(start, start := start + sum(block_sizes))
            if self._resident is None:
                block = self._load(span if order is None else order[span])
            else:
                block = _select(self._resident, index[span])
            yield from _split(block, block_sizes)

    def _load(self, rows: np.ndarray | slice) -> Batch:
        weight = None
        if self._weight_unit is not None:
            given = np.ones(len(self.y[rows])) if self.weight is None else self.weight[rows]
            weight = self._inputs.floats(given / self._weight_unit)
        target = self._loss.target_tensor(self.y[rows], self._inputs)
        return Batch(self._inputs.tensors(self.read(rows)), target, weight)


def batch_sizes(total: int, size: int, lone_row: bool = True) -> list[int]:
    """Cut rows into batches. Without `lone_row`, a last row joins the batch before it."""
    full, rest = divmod(total, size)
    if rest == 1 and full and not lone_row:
        return [size] * (full - 1) + [size + 1]
    return [size] * full + [rest] * bool(rest)


def _select(batch: Batch, index: Tensor) -> Batch:
    x = map_inputs(lambda part: part.index_select(0, index), batch.x)
    weight = None if batch.weight is None else batch.weight.index_select(0, index)
    return Batch(x, batch.y.index_select(0, index), weight)


def _split(block: Batch, sizes: list[int]) -> Iterator[Batch]:
    if len(sizes) == 1:
        return iter([block])
    x: Any = map_inputs(lambda part: part.split(sizes), block.x)
    if isinstance(x, dict):
        x = [dict(zip(x, parts, strict=True)) for parts in zip(*x.values(), strict=True)]
    weights = repeat(None) if block.weight is None else block.weight.split(sizes)
    return map(Batch, x, block.y.split(sizes), weights)
