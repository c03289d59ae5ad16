"""What "auto" means for the optimizer, the step size, the batch size and the threads.

The quality benchmark chose the figures.
"""

import math
from typing import Any

import torch
from torch import nn

from ..._fast.plain import is_plain
from ..._mlp import MLP
from ..._model.inputs import InputSpec

#: In a parameter group: its automatic rate, and the number of trained weights that it was tried on.
AUTO_LR = "auto_lr"
_GATE_SPEED = 15


def count_weights(module: nn.Module) -> int:
    trained = (weight for weight in module.parameters() if weight.requires_grad)
    return sum(weight.numel() for weight in trained if not nn.parameter.is_lazy(weight))


def tuned_optimizer(
    module: nn.Module, groups: list[dict], options: dict[str, Any], n_rows: int | None, share: float
) -> tuple[Any, list[dict], dict[str, Any]]:
    """Return AdamW, its parameter groups, and the user's options on top of the tuned ones.

    `n_rows` is None where the data comes in chunks. The built-in module takes `share` of its rate.
    """
    # Decay is safe only on weights and inputs of a known kind and scale.
    tuned: dict[str, Any] = {"betas": (0.7, 0.99), "weight_decay": 0.0}
    gates = module.gates if isinstance(module, MLP) else None
    if gates is not None:
        # Batches grow with the root of the rows, so the decay per epoch is steady.
        decay = 0.01 if n_rows is None else 10 / math.sqrt(max(n_rows, 100))
        tuned |= {"eps": 1e-5, "weight_decay": decay}
    options = tuned | options
    if options["lr"] == "auto" and isinstance(module, MLP):
        width = len(next(module.parameters()))
        by_rows = _by_rows(n_rows) * _for_many_rows(n_rows)
        options["lr"] = 0.007 * by_rows * math.sqrt(min(1.0, 128 / width)) * share
    elif options["lr"] == "auto":
        # This stands only where a callback sets the rate, and no trial is made.
        size = max(1.0, count_weights(module) / 20_000)
        options["lr"] = lr = largest_lr(n_rows) * size**-0.7
        groups = [group if "lr" in group else group | {AUTO_LR: (lr, 0)} for group in groups]
    if gates is not None and len(groups) == 1:
        others = [weight for weight in groups[0]["params"] if weight is not gates]
        faster = {
            "lr": options["lr"] * _GATE_SPEED,
            "weight_decay": options["weight_decay"] / _GATE_SPEED,
        }
        groups = [groups[0] | {"params": others}, {"params": [gates], **faster}]
    return torch.optim.AdamW, groups, options


def largest_lr(n_rows: int | None) -> float:
    return 0.01 * _by_rows(n_rows)


def _by_rows(n_rows: int | None) -> float:
    return 1.0 if n_rows is None else (min(max(n_rows, 100), 10_000) / 2000) ** 0.25


def _for_many_rows(n_rows: int | None) -> float:
    """Over thousands of large steps the weights wander, and their average is blurred."""
    return min(1.0, max(0.2, ((n_rows or 1) / 100_000) ** -0.6))


def keep_gates_fast(module: nn.Module, groups: list[dict]) -> None:
    """Undo what a scheduler does that gives every group of the default optimizer one rate."""
    has_gates = isinstance(module, MLP) and len(groups) == 2
    if has_gates and groups[1]["params"][0] is module.gates and groups[1]["lr"] == groups[0]["lr"]:
        groups[1]["lr"] = groups[0]["lr"] * _GATE_SPEED


def batch_size(asked: int | str, n_rows: int, inputs: InputSpec, optimizer: Any) -> int:
    if asked != "auto":
        return n_rows if asked == -1 else int(asked)
    if isinstance(optimizer, torch.optim.LBFGS):
        return n_rows  # its curvature estimate needs the same function at every step
    by_rows = 8 * round(0.3 * math.sqrt(n_rows))
    return min(max(16, by_rows), 1024, inputs.batch_rows)


def wants_one_thread(module: nn.Module, inputs: InputSpec, batch_rows: int) -> bool:
    """Whether a batch is so little work that more threads would gain little.

    Threads also change how sums are rounded, so one thread gives the same bits in any worker.
    """
    work = batch_rows * max(count_weights(module), 64 * inputs.row_floats)
    return work <= (24e6 if is_plain(module) else 8e6)
