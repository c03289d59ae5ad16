"""What "auto" means for the optimizer, the step size, the batch size and the threads."""

import math
from typing import Any

import torch
from torch import nn

from .layers import is_plain
from .mlp import MLP
from .probe import Profile


def count_weights(module: nn.Module) -> int:
    trained = (weight for weight in module.parameters() if weight.requires_grad)
    return sum(weight.numel() for weight in trained if not nn.parameter.is_lazy(weight))


def optimizer(module: nn.Module, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the tuned optimizer, with the user's options on top of the tuned ones."""
    options = {"betas": (0.9, 0.95), "weight_decay": 0.01} | options
    if options["lr"] == "auto":
        # Falls with size, down to the 1e-5 to 1e-4 at which pretrained modules are fine-tuned.
        options["lr"] = min(0.01, 0.5 / math.sqrt(max(1, count_weights(module))))
        if isinstance(module, MLP):
            options["lr"] = 0.005
    return torch.optim.AdamW, options


def batch_size(n_rows: int, profile: Profile, optimizer: torch.optim.Optimizer) -> int:
    if isinstance(optimizer, torch.optim.LBFGS):
        return n_rows  # its curvature estimate needs the same function at every step
    by_rows = 2 ** round(math.log2(4 * math.sqrt(n_rows)))
    return min(max(32, min(by_rows, 1024)), profile.chunk_rows)


def wants_one_thread(module: nn.Module, profile: Profile, batch_rows: int) -> bool:
    """Whether a batch is so little work that more threads would gain little.

    Threads also change how sums are rounded, so one thread gives the same bits in any worker.
    """
    work = batch_rows * max(count_weights(module), 64 * profile.row_floats)
    return work <= (24e6 if is_plain(module) else 8e6)
