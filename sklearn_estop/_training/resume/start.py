"""Tells whether two runs began from the same weights, or from two draws of the same kind."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .digest import tensor_digest

_SAMPLED = 512
_TOO_FEW_TO_JUDGE = 64

Sketch = dict[str, Any]


def sketch(tensor: Tensor) -> Sketch:
    flat = tensor.detach().to_dense().flatten()
    values = flat[:: max(1, len(flat) // _SAMPLED)].cpu()
    return {
        "digest": tensor_digest(tensor),
        "size": len(flat),
        "is_weight": isinstance(tensor, nn.Parameter),
        "values": torch.real(values).double().numpy(),
    }


def is_redrawn(now: list[Sketch], then: list[Sketch], is_seeded: bool) -> bool:
    """An instance that the user builds has other random weights in each process.

    Under a seed, that passes only for the lesser part of a module, such as a pretrained one's head.
    """
    changed = [(a, b) for a, b in zip(now, then, strict=True) if a["digest"] != b["digest"]]
    is_most = 2 * sum(a["size"] for a, _ in changed) > sum(a["size"] for a in now)
    return not (is_seeded and is_most) and all(_are_two_draws(a, b) for a, b in changed)


def _are_two_draws(first: Sketch, second: Sketch) -> bool:
    a, b = first["values"], second["values"]
    if len(a) < _TOO_FEW_TO_JUDGE:
        return bool(first["is_weight"])
    spreads, by_chance = sorted([a.std(), b.std()]), 6 / np.sqrt(len(a))
    if not spreads[1] < (1 + by_chance) * spreads[0]:
        return False
    has_same_mean = abs(a.mean() - b.mean()) < 1.5 * by_chance * spreads[1]
    return bool(has_same_mean and abs(np.corrcoef(a, b)[0, 1]) < by_chance)
