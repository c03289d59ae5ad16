"""Lets a parametrised layer be pickled, which torch refuses. Pickles name these functions."""

import copy
from collections import OrderedDict
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize

# A local function, which only reads the checkpoints of the older `weight_norm`.
_UNPICKLABLE_HOOK = "_weight_norm_compat_hook"


def allow_pickling(module: nn.Module) -> None:
    """Torch makes a class for each parametrised layer, so no other layer is affected."""
    kinds: list[Any] = [type(m) for m in module.modules() if parametrize.is_parametrized(m)]
    for kind in kinds:
        kind.__reduce_ex__ = _reduce


def _reduce(layer: Any, protocol: int) -> tuple[Any, ...]:
    kind: Any = parametrize.type_before_parametrizations(layer)
    state = {name: _without_local_hook(value) for name, value in kind.__getstate__(layer).items()}
    return empty_layer, (kind, list(layer.parametrizations)), state


def _without_local_hook(value: Any) -> Any:
    if type(value) is not OrderedDict:
        return value
    kept = copy.copy(value)
    for key, hook in value.items():
        if getattr(getattr(hook, "hook", None), "__name__", None) == _UNPICKLABLE_HOOK:
            del kept[key]
    return kept


def empty_layer(kind: type[nn.Module], names: list[str]) -> nn.Module:
    """Return a layer whose class computes the named tensors, to take the stored attributes."""
    layer = object.__new__(kind)
    nn.Module.__init__(layer)
    for name in names:
        layer.register_buffer(name, torch.zeros(1))
        parametrize.register_parametrization(layer, name, nn.Identity(), unsafe=True)
    allow_pickling(layer)
    return layer
