"""Runs a module on prepared inputs, a chunk at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from .._fast import onednn
from .._mlp import MLP
from .head import Head
from .inputs import Inputs, InputSpec, call, map_inputs, n_rows

_TILE = 32  # rows


@dataclass(frozen=True)
class Predictor:
    """A module, how to feed it and how to read it. Classes go by their numbers."""

    module: nn.Module
    inputs: InputSpec
    head: Head

    def outputs(self, X: Any, training: bool = False) -> Iterator[Any]:
        """Yield the module's output for each chunk of X."""
        if self.module.training != training:
            self.module.train(training)
        size, with_grad = self.inputs.chunk_rows, training or self.inputs.needs_grad
        for start in range(0, n_rows(X), size):
            rows = map_inputs(partial(_read, rows=slice(start, start + size)), X)
            with torch.inference_mode(False) if with_grad else torch.no_grad():  # so, grad is on
                x = self.inputs.tensors(rows)
                output = call(self.module, x) if with_grad else _in_whole_tiles(self.module, x)
            yield output


def evaluate(module: nn.Module, x: Inputs) -> Any:
    """Call a module outside training."""
    if n_rows(x) >= _TILE and onednn.suits(module, x):
        with onednn.LargeLayers():
            return module(x)
    return call(module, x)


def _in_whole_tiles(module: nn.Module, x: Any) -> Any:
    # Matrix kernels round a ragged last tile differently. scikit-learn checks that a row's
    # prediction is the same alone as among others, which padding ensures.
    if type(module) is not MLP or x.is_sparse or not (missing := -len(x) % _TILE):
        return evaluate(module, x)
    return module(torch.cat([x, x.new_zeros(missing, *x.shape[1:])]))[:-missing]


def _read(values: Any, rows: slice) -> Any:
    values = values[rows]
    if isinstance(values, Tensor):
        return values.numpy(force=True)
    return values if sparse.issparse(values) else np.asarray(values)
