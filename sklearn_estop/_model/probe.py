"""Tries a module on a few rows, to learn what it takes and gives before any training."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .._fast.plain import is_plain
from .._memory import require_room
from .activation import Activation, last_operation, watching_layers
from .head import Head, main_output
from .input_types import choose_inputs
from .inputs import InputSpec, call
from .output_shape import check_output, class_axis
from .snapshot import leaving_no_trace

_COPIES_OF_WEIGHTS = 5  # gradients, two moments, the best weights and one working copy


class Example(NamedTuple):
    """A few rows: the module's inputs, as arrays, and y as numbers."""

    x: Any
    y: np.ndarray


def probe(
    module: nn.Module,
    example: Example,
    head: Head,
    device: torch.device,
    is_free: bool = False,
    labels: dict[str, Tensor] | None = None,
) -> tuple[InputSpec, Head]:
    """`is_free` says that the user's own loss judges the output. `labels` go to `forward`."""
    rows = len(example.y)
    inputs, returned, floats = try_module(module, example, device, labels or {})
    if isinstance(returned, Mapping) and "logits" not in returned and not is_free:
        raise ValueError(
            f'The module returned {type(returned).__name__} without the key "logits". Return the '
            "prediction under that key, or alone."
        )
    output = main_output(returned)
    if head.by_position:
        head = replace(head, class_axis=class_axis(output, example.y.shape, head.output_widths))
    width = check_output(output, example.y.shape, head, is_free)
    require_room_to_train(module, device)
    activation = Activation.of_values(output) if head.kind == "values" else Activation.of(output)
    normalised = activation is Activation.SOFTMAX or last_operation(output).startswith("LogSoftmax")
    if normalised and (width == 1 or head.kind == "labels"):
        raise ValueError(
            "The module ends in a softmax, whose outputs must add up to 1, but here each output "
            "is a probability of its own. Remove the softmax, or use a sigmoid."
        )
    if normalised and head.kind == "classes":
        shares = output if activation is Activation.SOFTMAX else output.exp()
        shares = head.classes_last(shares) if head.by_position else shares
        if ((shares.reshape(-1, width).sum(1) - 1).abs() > 0.05).any():
            raise ValueError(
                "The module ends in a softmax, but a row's probabilities do not add up to 1. Take "
                f"the softmax over the classes, with dim={head.class_axis or -1}, or remove it."
            )
    return replace(inputs, row_floats=max(1, floats // rows)), head.suited_to(width, activation)


def try_module(
    module: nn.Module, example: Example, device: torch.device, labels: dict[str, Tensor]
) -> tuple[InputSpec, Any, int]:
    """Return the types that it takes, its output, and about how many values the pass holds."""
    module.eval()
    with nullcontext() if is_plain(module) else leaving_no_trace(module):
        inputs = choose_inputs(module, example.x, device, labels)
        return inputs, *_measured_call(module, inputs.tensors(example.x), labels, len(example.y))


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


def _measured_call(
    module: nn.Module, x: Any, labels: dict[str, Tensor], rows: int
) -> tuple[Any, int]:
    """Return the output, and about how many values the pass holds."""
    inputs = x.values() if isinstance(x, Mapping) else [x]
    sizes = [part.numel() for part in inputs if not part.is_sparse]

    def count(layer: nn.Module, args: Any, output: Any) -> None:
        first = output[0] if isinstance(output, tuple) and output else output
        sizes.append(first.numel() if isinstance(first, Tensor) else 0)

    with watching_layers(module, count), _LargestResult(rows) as largest, torch.enable_grad():
        output = call(module, x, **labels)
    return output, max(sum(sizes), largest.size)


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
