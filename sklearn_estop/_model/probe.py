"""Tries a module on a few rows, to learn what it takes and gives before any training."""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .._fast.plain import is_plain
from .._memory import require_room
from .activation import Activation, last_operation, watching_layers
from .head import Head, main_output
from .input_types import choose_inputs
from .inputs import InputSpec, call, n_rows
from .snapshot import leaving_no_trace

_COPIES_OF_WEIGHTS = 5  # gradients, two moments, the best weights and one working copy


def probe(
    module: nn.Module, sample: Any, head: Head, device: torch.device
) -> tuple[InputSpec, Head]:
    module.eval()
    with nullcontext() if is_plain(module) else leaving_no_trace(module):
        inputs = choose_inputs(module, sample, device)
        output, floats = _measured_call(module, inputs.tensors(sample), n_rows(sample))
    _check_shape(output, n_rows(sample), head)
    require_room_to_train(module, device)
    activation = Activation.of_values(output) if head.kind == "values" else Activation.of(output)
    width = output.numel() // n_rows(sample)
    normalised = activation is Activation.SOFTMAX or last_operation(output).startswith("LogSoftmax")
    if normalised and (width == 1 or head.kind == "labels"):
        raise ValueError(
            "The module ends in a softmax, whose outputs must add up to 1, but here each output "
            "is a probability of its own. Remove the softmax, or use a sigmoid."
        )
    if normalised and head.kind == "classes":
        shares = output if activation is Activation.SOFTMAX else output.exp()
        totals = shares.reshape(-1, width).sum(1)
        if ((totals - 1).abs() > 0.05).any():
            raise ValueError(
                "The module ends in a softmax, but a row's probabilities do not add up to 1. Take "
                "the softmax over the classes, with dim=-1, or remove it."
            )
    row_floats = max(1, floats // n_rows(sample))
    return replace(inputs, row_floats=row_floats), head.suited_to(width, activation)


def require_room_to_train(module: nn.Module, device: torch.device) -> None:
    """Works on a module built on the meta device too, whose weights take no memory yet."""
    trained = [weight for weight in module.parameters() if weight.requires_grad]
    if device.type == "cpu":
        require_room(
            _COPIES_OF_WEIGHTS * sum(weight.numel() * weight.element_size() for weight in trained),
            f"Training the module's {sum(weight.numel() for weight in trained):,} weights",
            "Use fewer columns (is one an encoded ID?), or a smaller module, for example with "
            "module__hidden_layer_sizes.",
        )


def _measured_call(module: nn.Module, x: Any, rows: int) -> tuple[Tensor, int]:
    """Return the output, and about how many values the pass holds."""
    inputs = x.values() if isinstance(x, Mapping) else [x]
    sizes = [part.numel() for part in inputs if not part.is_sparse]

    def count(layer: nn.Module, args: Any, output: Any) -> None:
        first = output[0] if isinstance(output, tuple) and output else output
        sizes.append(first.numel() if isinstance(first, Tensor) else 0)

    with watching_layers(module, count), _LargestResult(rows) as largest, torch.enable_grad():
        output = call(module, x)
    return main_output(output), max(sum(sizes), largest.size)


class _LargestResult(TorchFunctionMode):
    """Sees what no layer returns, such as a matrix of attention scores."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self._rows, self.size = rows, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        by_row = type(result) is Tensor and not result.is_nested and not result.is_sparse
        if by_row and result.shape[:1] == (self._rows,):
            self.size = max(self.size, result.numel())
        return result


def _check_shape(output: Tensor, rows: int, head: Head) -> None:
    if output.shape[:1] != (rows,) and not (rows == 1 and output.ndim < 2):
        raise ValueError(
            f"The module returned shape {tuple(output.shape)} for {rows} rows of X. "
            "It must return one row for each."
        )
    width = math.prod(output.shape) // rows
    if width not in head.output_widths:
        what = {"values": "target column(s)"}.get(head.kind, head.kind)
        raise ValueError(
            f"The module has {width} output(s), but y has {head.width} {what}, which takes "
            f"{' or '.join(map(str, head.output_widths))}. Change its last layer, or name "
            "`n_outputs` in its constructor to be given the number."
        )
