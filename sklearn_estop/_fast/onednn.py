"""Sends the large float32 matrix products of known modules to oneDNN, which comes with torch.

It rounds differently from torch's default library. So the choice follows the processor and the
shapes, never a timing or the number of a step, and a fit stays reproducible.
"""

import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from . import private_api
from .plain import is_from_libraries, is_plain

_MULTIPLICATIONS = 2**21  # below this, oneDNN's set-up outweighs the gain
_TEXT_FACTOR = 32  # such a model has many small kernels, each of which is intercepted too
_PRODUCTS = torch.ops.aten.mm.default, torch.ops.aten.addmm.default
_ZEN_5_EPYC = re.compile(r"cpu family\s*: 26\n.*\nmodel name\s*: AMD EPYC")


@cache
def gains_here() -> bool:
    """Whether this is the one processor on which it was measured to be faster."""
    try:
        with Path("/proc/cpuinfo").open() as info:
            return bool(_ZEN_5_EPYC.search(info.read(200))) and private_api.has_onednn_linear()
    except OSError:
        return False


def suits(module: nn.Module, x: Any) -> bool:
    """Whether the module is of stock layers, and has products large enough on this batch."""
    return has_large_products(module, x) and is_plain(module)


def has_large_products(module: nn.Module, x: Any) -> bool:
    return _is_on(x) and any(len(x) * w.numel() >= _MULTIPLICATIONS for w in module.parameters())


def suits_text_model(module: nn.Module, x: Any) -> bool:
    """The same for one of Hugging Face's models, whose products have a row for each token."""
    if not (isinstance(x, dict) and _is_on(ids := x.get("input_ids", ()))):
        return False
    least = _TEXT_FACTOR * _MULTIPLICATIONS / max(1, ids.numel())
    linear = (layer for layer in module.modules() if type(layer) is nn.Linear)
    return any(layer.weight.numel() >= least for layer in linear) and is_from_libraries(module)


def _is_on(x: Any) -> bool:
    return (
        isinstance(x, Tensor)
        and x.is_cpu
        and gains_here()
        and bool(torch.backends.mkldnn.enabled)
        and not torch.is_autocast_enabled("cpu")
    )


def _is_large(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    """Whether oneDNN can compute ``x @ weight.T + bias``, and is the faster way to."""
    return (
        len(x) * weight.numel() >= _MULTIPLICATIONS
        and all(m.ndim == 2 and m.dtype == torch.float32 and not m.is_sparse for m in (x, weight))
        and (bias is None or bias.ndim == 1)
    )


class LargeLayers(TorchFunctionMode):
    """Reroutes linear layers outside autograd, for less than it costs to intercept each kernel."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.linear and _is_large(*args):
            return private_api.onednn_linear(*args)
        return func(*args, **(kwargs or {}))


def product(operator: Any, args: Any, kwargs: dict) -> Callable[[], Tensor] | None:
    """Return oneDNN's form of a kernel, if that is a large product."""
    if operator not in _PRODUCTS or kwargs:
        return None
    *bias, x, right = args
    others = right.t(), *bias
    if not _is_large(x, *others):
        return None
    if x.is_contiguous() or not x.t().is_contiguous():
        return partial(private_api.onednn_linear, x, *others)
    laid_out = _transposer(x.t())  # as for a weight's gradient
    return lambda: private_api.onednn_linear(laid_out(), *others)


def _transposer(matrix: Tensor) -> Callable[[], Tensor]:
    """Return ``matrix.T.contiguous``, but several times as fast.

    Torch transposes number by number, except to shuffle the channels of a pixel.
    """
    (rows, columns), size = matrix.shape, matrix.numel()
    pixel = matrix.as_strided((1, size, 1, 1), (size, 1, size, size))
    return lambda: torch.native_channel_shuffle(pixel, rows).view(columns, rows)


def run(operator: Any, args: Any, kwargs: dict) -> Any:
    """Run a kernel, through oneDNN if it is a large product."""
    large = product(operator, args, kwargs)
    return large() if large else operator(*args, **kwargs)
