"""Sends large float32 matrix products to oneDNN, which comes with torch.

On AMD processors torch's default library leaves AVX-512 unused, and takes twice as long. The choice
follows the processor and the shapes, never a timing, so that fits stay reproducible.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from . import internals
from .inputs import Inputs, call
from .layers import is_plain

_WIDE_VECTORS = torch.backends.cpu.get_cpu_capability() == "AVX512"
_HAS_ONEDNN = torch.backends.mkldnn.is_available()
_MULTIPLICATIONS = 2**21  # below this, oneDNN's set-up outweighs the gain
_ROWS = 32


def is_large(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    """Whether oneDNN can compute ``x @ weight.T + bias``, and is the faster way to."""
    return (
        _WIDE_VECTORS
        and _HAS_ONEDNN
        and x.shape[0] * weight.numel() >= _MULTIPLICATIONS
        and all(
            part.ndim == 2 and part.is_cpu and part.dtype == torch.float32 and not part.is_sparse
            for part in (x, weight)
        )
        and (bias is None or bias.ndim == 1)
    )


class _LargeProducts(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.linear and is_large(*args):
            return internals.onednn_linear(*args)
        return func(*args, **(kwargs or {}))


def evaluate(module: nn.Module, x: Inputs) -> Any:
    """Call the module, with oneDNN for the large products of a plain one outside autograd."""
    if (
        isinstance(x, Tensor)
        and x.shape[0] >= _ROWS
        and not torch.is_grad_enabled()
        and any(is_large(x, weight) for weight in module.parameters())
        and is_plain(module)
    ):
        with _LargeProducts():
            return module(x)
    return call(module, x)
