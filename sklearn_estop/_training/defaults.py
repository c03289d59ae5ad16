"""What "auto" means for the optimizer, the step size, the batch size and the threads.

The quality benchmark chose the figures.
"""

import math
from typing import Any

import torch
from torch import nn

from .._fast.plain import is_plain
from .._mlp import MLP
from .._model.inputs import InputSpec

_GATE_SPEED = 15


def count_weights(module: nn.Module) -> int:
    trained = (weight for weight in module.parameters() if weight.requires_grad)
    return sum(weight.numel() for weight in trained if not nn.parameter.is_lazy(weight))


def tuned_optimizer(
    module: nn.Module, groups: list[dict], options: dict[str, Any], n_rows: int | None
) -> tuple[Any, list[dict], dict[str, Any]]:
    """Return AdamW, its parameter groups, and the user's options on top of the tuned ones.

    `n_rows` is None where the data comes in chunks.
    """
    tuned: dict[str, Any] = {"betas": (0.7, 0.99), "weight_decay": 0.01}
    gates = module.gates if isinstance(module, MLP) else None
    if gates is not None:
        tuned["eps"] = 1e-5
        if n_rows is not None:
            # Strong decay caps the weights, which is safe only on inputs of a known scale.
            # Batches grow with the root of the rows, so the decay per epoch is steady.
            tuned["weight_decay"] = 10 / math.sqrt(max(n_rows, 100))
    options = tuned | options
    if options["lr"] == "auto":
        options["lr"] = _step_size(module, n_rows)
    if gates is not None and len(groups) == 1:
        others = [weight for weight in groups[0]["params"] if weight is not gates]
        faster = {
            "lr": options["lr"] * _GATE_SPEED,
            "weight_decay": options["weight_decay"] / _GATE_SPEED,
        }
        groups = [groups[0] | {"params": others}, {"params": [gates], **faster}]
    return torch.optim.AdamW, groups, options


def _step_size(module: nn.Module, n_rows: int | None) -> float:
    by_rows = 1.0 if n_rows is None else (min(max(n_rows, 100), 10_000) / 2000) ** 0.25
    if isinstance(module, MLP):
        width = len(next(module.parameters()))
        return 0.007 * by_rows * math.sqrt(min(1.0, 128 / width))
    # Falls with size, to the 1e-5 to 1e-4 at which pretrained modules are fine-tuned.
    return 0.008 * by_rows * max(1.0, count_weights(module) / 20_000) ** -0.7


def batch_size(asked: int | str, n_rows: int, inputs: InputSpec, optimizer: Any) -> int:
    if asked != "auto":
        return n_rows if asked == -1 else int(asked)
    if isinstance(optimizer, torch.optim.LBFGS):
        return n_rows  # its curvature estimate needs the same function at every step
    by_rows = 8 * round(0.3 * math.sqrt(n_rows))
    return min(max(16, by_rows), 1024, inputs.chunk_rows)


def wants_one_thread(module: nn.Module, inputs: InputSpec, batch_rows: int) -> bool:
    """Whether a batch is so little work that more threads would gain little.

    Threads also change how sums are rounded, so one thread gives the same bits in any worker.
    """
    work = batch_rows * max(count_weights(module), 64 * inputs.row_floats)
    return work <= (24e6 if is_plain(module) else 8e6)
