"""Turns arrays into the tensors that a module takes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from .._memory import require_room

Inputs = Tensor | dict[str, Tensor]

_CHUNK_BYTES = {"cpu": 8 * 2**20, "cuda": 512 * 2**20}
_NUMPY = {torch.float32: np.float32, torch.int64: np.int64, torch.bool: np.bool_}


def map_inputs(function: Callable[[Any], Any], X: Any) -> Any:
    return {k: function(v) for k, v in X.items()} if isinstance(X, Mapping) else function(X)


def n_rows(X: Any) -> int:
    return int((next(iter(X.values())) if isinstance(X, Mapping) else X).shape[0])


def call(module: nn.Module, x: Inputs) -> Any:
    return module(**x) if isinstance(x, dict) else module(x)


@dataclass(frozen=True)
class InputSpec:
    """Each input's dtype, and its device. `row_floats` estimates a row's activations."""

    dtypes: torch.dtype | dict[str, torch.dtype]
    float_dtype: torch.dtype
    device: torch.device
    keep_sparse: bool = False
    row_floats: int = 1

    @property
    def chunk_rows(self) -> int:
        """Rows to evaluate at once. Independent of `batch_size`, so validation losses are too."""
        room = _CHUNK_BYTES.get(self.device.type, _CHUNK_BYTES["cpu"])
        return 32 * min(max(room // (32 * 4 * self.row_floats), 1), 256)

    def tensors(self, X: Any) -> Inputs:
        if isinstance(self.dtypes, dict):
            return {key: self._tensor(X[key], dtype) for key, dtype in self.dtypes.items()}
        return self._tensor(X, self.dtypes)

    def floats(self, values: np.ndarray) -> Tensor:
        return self._tensor(values, self.float_dtype)

    def _tensor(self, values: Any, dtype: torch.dtype) -> Tensor:
        if not isinstance(values, np.ndarray):
            if self.keep_sparse:
                return _sparse_tensor(values).to(self.device, dtype)
            require_room(
                2 * math.prod(values.shape) * dtype.itemsize,
                f"Made dense for the module, a batch of shape {values.shape}",
                "Lower batch_size, or use the built-in module or an nn.Sequential that starts with "
                "nn.Linear: these take sparse batches.",
            )
            values = values.astype(_NUMPY.get(dtype, np.float64)).toarray()
        if dtype == torch.int64 and values.dtype.kind == "f" and not is_whole(values):
            raise ValueError("The module takes integer ids, but X holds fractions.")
        # Always a copy: the user's array may be read-only, and a module may write to its input.
        copied: np.ndarray = np.array(values, dtype=_NUMPY.get(dtype, np.float64), order="C")
        return torch.from_numpy(copied).to(self.device, dtype, non_blocking=True)


def is_whole(values: Any) -> bool:
    values = values.data if sparse.issparse(values) else values
    return values.dtype.kind in "iu" or (values.dtype.kind == "f" and not (values % 1).any())


def _sparse_tensor(matrix: Any) -> Tensor:
    entries = matrix.tocoo()
    positions = torch.from_numpy(np.array([entries.row, entries.col], dtype=np.int64))
    values = torch.from_numpy(entries.data.astype(np.float64))
    return torch.sparse_coo_tensor(positions, values, matrix.shape, check_invariants=False)
