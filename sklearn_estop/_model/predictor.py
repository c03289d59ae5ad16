"""Runs a module on prepared inputs, a chunk at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from .._data.features import spans
from .._fast import onednn
from .._fast.private_api import intercepting, is_watched
from .._mlp import MLP
from .._preparation.prepared import Prepared, ReadAhead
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
        readers = map_inputs(ReadAhead, X)
        for span in spans(n_rows(X), self.inputs.chunk_rows):
            rows = map_inputs(partial(_read, rows=span), readers)
            # Prepared rows are a new array, and as a tensor they are not copied again.
            yield self.output(torch.from_numpy(rows) if isinstance(X, Prepared) else rows, training)

    def output(self, batch: Any, training: bool = False) -> Any:
        if self.module.training != training:
            self.module.train(training)
        with_grad = training or self.inputs.needs_grad
        with torch.inference_mode(False) if with_grad else torch.no_grad():  # so, grad is on
            x = self.inputs.tensors(batch)
            with self.inputs.autocast():
                return call(self.module, x) if with_grad else self._in_whole_tiles(x)

    def _in_whole_tiles(self, x: Any) -> Any:
        # Matrix kernels round a ragged last tile differently. scikit-learn checks that a row's
        # prediction is the same alone as among others, which padding ensures.
        module, may_pad = self.module, self.inputs.micro_batch_size is None
        missing = -len(x) % _TILE if may_pad and type(module) is MLP and not x.is_sparse else 0
        if not missing or is_watched(module):  # a hook would see the padding
            return evaluate(module, x)
        return module(torch.cat([x, x.new_zeros(missing, *x.shape[1:])]))[:-missing]


def evaluate(module: nn.Module, x: Inputs, **labels: Tensor) -> Any:
    """Call a module outside training."""
    if isinstance(x, Tensor) and len(x) >= _TILE and onednn.suits(module, x):
        with onednn.LargeLayers():
            return module(x, **labels)
    if onednn.suits_text_model(module, x):
        with intercepting(onednn.run):
            return call(module, x, **labels)
    return call(module, x, **labels)


def _read(values: Any, rows: slice) -> Any:
    values = values[rows]
    if isinstance(values, Tensor):
        return values.numpy(force=True)
    return values if sparse.issparse(values) else np.asarray(values)
