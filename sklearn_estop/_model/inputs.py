"""Turns arrays into the tensors that a module takes."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from .._memory import require_room

Inputs = Tensor | dict[str, Tensor]

_CHUNK_BYTES = {"cpu": 8 * 2**20, "cuda": 512 * 2**20}
_SMALLEST_USUAL_BATCH = 16
#: The types that NumPy and torch share.
TORCH_TYPES = {
    np.dtype(name): getattr(torch, name)
    for name in (
        "bool",
        "uint8",
        "int8",
        "int16",
        "int32",
        "int64",
        "float16",
        "float32",
        "float64",
    )
}
_NUMPY = {torch_type: numpy_type for numpy_type, torch_type in TORCH_TYPES.items()}


def map_inputs(function: Callable[[Any], Any], X: Any) -> Any:
    return {k: function(v) for k, v in X.items()} if isinstance(X, Mapping) else function(X)


def n_rows(X: Any) -> int:
    return int((next(iter(X.values())) if isinstance(X, Mapping) else X).shape[0])


def call(module: nn.Module, x: Inputs, **labels: Tensor) -> Any:
    return module(**x, **labels) if isinstance(x, dict) else module(x, **labels)


def sliced(x: Any, total: int, rows: slice) -> Any:
    """Take some rows of a batch that has `total`."""
    parts = x if isinstance(x, dict) else {"x": x}
    for key, part in parts.items():
        if part.shape[:1] not in ((), (total,)):
            raise ValueError(
                f"A batch of {total} rows cannot be cut to micro_batch_size, because its {key} has "
                f"shape {tuple(part.shape)}. Set micro_batch_size=None, and lower batch_size."
            )
    return map_inputs(lambda part: part[rows] if part.shape else part, x)


@dataclass(frozen=True)
class InputSpec:
    """What the probe has learnt about calling a module.

    `row_floats` estimates a row's activations, and `most_rows` is the user's bound on a pass.
    `takes_floats` says that `float_dtype` serves for values that an integer input cannot hold.
    `needs_grad` says that `forward` differentiates. The last two are the estimator's parameters.
    """

    dtypes: torch.dtype | dict[str, torch.dtype]
    float_dtype: torch.dtype
    device: torch.device
    keep_sparse: bool = False
    row_floats: int = 1
    most_rows: int | None = None
    takes_floats: bool = False
    needs_grad: bool = False
    precision: str = "float32"
    micro_batch_size: int | None = None

    @property
    def batch_rows(self) -> int:
        """As many rows as take little memory, or else a small batch."""
        room = _CHUNK_BYTES.get(self.device.type, _CHUNK_BYTES["cpu"])
        rows = 32 * min(max(room // (32 * 4 * self.row_floats), 1), 256)
        return min(rows, self.most_rows or rows)

    @property
    def chunk_rows(self) -> int:
        """Rows to evaluate at once."""
        return min(rows := self.batch_rows, self.micro_batch_size or rows)

    @property
    def is_mixed(self) -> bool:
        return self.precision != "float32"

    def autocast(self) -> AbstractContextManager:
        if not self.is_mixed:
            return nullcontext()
        return torch.autocast(self.device.type, getattr(torch, self.precision))

    def limited_to(self, batch_size: int) -> InputSpec:
        """Keep passes to the size of a batch, where that was small for lack of memory."""
        free = replace(self, most_rows=None)
        is_bound = batch_size < _SMALLEST_USUAL_BATCH or batch_size < free.batch_rows == 32
        return replace(self, most_rows=batch_size) if is_bound else free

    def tensors(self, X: Any) -> Inputs:
        if isinstance(self.dtypes, dict):
            types = self.dtypes  # collate_fn may give some entries only now and then
            return {k: self._tensor(part, types.get(k, part.dtype)) for k, part in X.items()}
        return self._tensor(X, self.dtypes)

    def floats(self, values: np.ndarray) -> Tensor:
        return self._tensor(values, self.float_dtype)

    def _tensor(self, values: Any, dtype: torch.dtype) -> Tensor:
        if isinstance(values, Tensor):  # a collated batch, which is a copy already
            if dtype.is_floating_point or dtype == values.dtype:
                return values.to(self.device, dtype, self.device.type == "cuda")
            values = values.numpy(force=True)
        if not isinstance(values, np.ndarray):
            if self.keep_sparse:
                return _sparse_tensor(values).to(dtype).to(self.device)
            require_room(
                2 * math.prod(values.shape) * dtype.itemsize,
                f"Made dense for the module, a batch of shape {values.shape}",
                "Lower batch_size, or use the built-in module or an nn.Sequential that starts with "
                "nn.Linear: these take sparse batches.",
            )
            values = values.astype(_NUMPY.get(dtype, np.float64)).toarray()
        if not dtype.is_floating_point and not _holds(_NUMPY[dtype], values):
            if not self.takes_floats:
                what = f"values beyond {dtype}" if is_whole(values) else "fractions"
                raise ValueError(f"The module takes integer ids, but X holds {what}.")
            dtype = self.float_dtype
        # Always a copy: the user's array may be read-only, and a module may write to its input.
        copied: np.ndarray = np.array(values, dtype=_NUMPY.get(dtype, np.float64), order="C")
        # Only CUDA is done with a temporary by the time that the call returns.
        return torch.from_numpy(copied).to(self.device, dtype, self.device.type == "cuda")


def _holds(dtype: np.dtype, values: np.ndarray) -> bool:
    with np.errstate(invalid="ignore"):
        return np.can_cast(values.dtype, dtype) or bool((values.astype(dtype) == values).all())


def is_whole(values: Any) -> bool:
    values = values.data if sparse.issparse(values) else values
    return values.dtype.kind in "iu" or (values.dtype.kind == "f" and not (values % 1).any())


def _sparse_tensor(matrix: Any) -> Tensor:
    entries = matrix.tocoo()
    positions = torch.from_numpy(np.array([entries.row, entries.col], dtype=np.int64))
    values = torch.from_numpy(entries.data.astype(np.float64))
    return torch.sparse_coo_tensor(positions, values, matrix.shape, check_invariants=False)
