"""Saves and restores the attributes of objects that a later process builds anew."""

import random
from collections import deque
from collections.abc import Collection
from typing import Any

import numpy as np
import torch

_GENERATORS = torch.Generator, np.random.Generator, np.random.RandomState, random.Random
_PLAIN = (type(None), bool, int, float, complex, str, bytes, *_GENERATORS)


def attributes_of(holder: Any, skipped: Collection[str] = ()) -> dict[str, dict[str, Any]]:
    """Take plain data as it is, and the `state_dict` of what has one. The rest are handles."""
    found = {k: v for k, v in getattr(holder, "__dict__", {}).items() if k not in skipped}
    states = {name: value.state_dict() for name, value in found.items() if _has_state(value)}
    return {
        "data": {name: value for name, value in found.items() if is_data(value)},
        "states": {name: state for name, state in states.items() if is_data(state)},
    }


def restore_attributes(holder: Any, saved: dict[str, dict[str, Any]]) -> None:
    live = getattr(holder, "__dict__", {})
    live.update(saved["data"])
    for name, state in saved["states"].items():
        if _has_state(live.get(name)):
            live[name].load_state_dict(state)


def _has_state(value: Any) -> bool:
    """An optimizer is saved apart, as loading its state would replace its groups."""
    has_methods = all(hasattr(type(value), name) for name in ("state_dict", "load_state_dict"))
    return has_methods and not isinstance(value, torch.optim.Optimizer)


def is_data(value: Any, depth: int = 8) -> bool:
    if type(value) in _PLAIN or isinstance(value, np.number | np.bool_):
        return True
    if type(value) is torch.Tensor:
        return not value.requires_grad
    if type(value) is np.ndarray:
        return not value.dtype.hasobject
    is_stock = depth and type(value).__module__ in ("builtins", "collections")
    if is_stock and isinstance(value, dict):
        factory = getattr(value, "default_factory", None)
        is_known = factory in (None, int, float, list, dict, set)
        return is_known and all(is_data(item, depth - 1) for item in value.items())
    if is_stock and isinstance(value, list | tuple | set | deque):
        return all(is_data(item, depth - 1) for item in value)
    return False
