"""Tries a module on a few rows, to learn what it takes and gives before any training."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice, product
from typing import Any

import torch
from scipy import sparse
from torch import Tensor, nn

from .._memory import require_room
from .._mlp import MLP
from .activation import Activation, last_operation
from .head import Head, main_output
from .inputs import InputSpec, call, is_whole, map_inputs, n_rows

_SPARSE_FROM_COLUMNS = 2000
_COPIES_OF_WEIGHTS = 5  # gradients, two moments, the best weights and one working copy


def probe(
    module: nn.Module, sample: Any, head: Head, device: torch.device
) -> tuple[InputSpec, Head]:
    module.eval()
    failures = []
    for types in _candidate_types(module, sample, device):
        try:
            output, floats = _measured_call(module, types.tensors(sample))
            break
        except (RuntimeError, IndexError, TypeError) as error:
            failures.append(error)
    else:
        shape = map_inputs(lambda part: ("n_rows", *part.shape[1:]), sample)
        # An id out of range shows only once the types are right.
        cause = next((error for error in failures if isinstance(error, IndexError)), failures[0])
        raise ValueError(
            f"The module failed on X of shape {shape}: {cause}. Check its input size; a "
            "module class whose constructor names `n_features` is given the number of columns."
        ) from cause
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
    return replace(types, row_floats=row_floats), head.suited_to(width, activation)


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


def _candidate_types(module: nn.Module, sample: Any, device: torch.device) -> Iterator[InputSpec]:
    """Integers may be measurements or ids: yield the likelier reading first."""
    dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), torch.float32)
    stays_sparse = (
        sparse.issparse(sample)
        and sample.shape[1] >= _SPARSE_FROM_COLUMNS
        and _takes_sparse_input(module)
    )
    floats = InputSpec(map_inputs(lambda _: dtype, sample), dtype, device, stays_sparse)
    kept = {"i": torch.int64, "u": torch.int64, "b": torch.bool}
    as_given = map_inputs(lambda part: kept.get(part.dtype.kind, dtype), sample)
    as_ids = map_inputs(lambda part: torch.int64 if is_whole(part) else dtype, sample)
    embeds = any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in module.modules())
    readings = [as_given, floats.dtypes, as_ids] if embeds else [floats.dtypes, as_given]
    if isinstance(sample, Mapping):  # one entry may hold ids, and another counts
        choices = [dict.fromkeys([as_given[key], dtype, as_ids[key]]) for key in sample]
        mixed = islice(product(*choices), 64)
        readings += [dict(zip(sample, dtypes, strict=True)) for dtypes in mixed]
    for position, dtypes in enumerate(readings):
        if dtypes not in readings[:position]:
            yield replace(floats, dtypes=dtypes)


def _measured_call(module: nn.Module, x: Any) -> tuple[Tensor, int]:
    inputs = x.values() if isinstance(x, Mapping) else [x]
    sizes = [part.numel() for part in inputs if not part.is_sparse]

    def count(layer: nn.Module, args: Any, output: Any) -> None:
        first = output[0] if isinstance(output, tuple) and output else output
        sizes.append(first.numel() if isinstance(first, Tensor) else 0)

    layers = [layer for layer in module.modules() if not isinstance(layer, torch.jit.ScriptModule)]
    hooks = [layer.register_forward_hook(count) for layer in layers if not any(layer.children())]
    try:
        with torch.enable_grad():
            return main_output(call(module, x)), sum(sizes)
    finally:
        for hook in hooks:
            hook.remove()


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


def _takes_sparse_input(module: nn.Module) -> bool:
    if type(module) is nn.Sequential:
        return _takes_sparse_input(module[0])
    return type(module) in (nn.Linear, MLP)
