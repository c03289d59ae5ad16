"""Deep-copies a module, with what `copy.deepcopy` gets wrong put right.

It refuses a lazy buffer and an activation that a layer has kept, and drops the hooks on weights.
It makes a scripted module's weights functions of the original's, and leaves a lambda or hook that
closes over a layer pointing at the original.
"""

import copy
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import Tensor, nn

from .._fast.private_api import gradient_hooks


def copy_module(module: Any, memo: dict[int, Any]) -> Any:
    """Copy a module. A function comes to refer to the copies in `memo`."""
    if not isinstance(module, nn.Module):
        return rebound(copy.deepcopy(module, memo), memo)
    if id(module) in memo:
        return memo[id(module)]
    for tensor in _tensors([vars(layer) for layer in module.modules()], set()):
        if isinstance(tensor, nn.UninitializedBuffer):
            like: dict[str, Any] = {"device": tensor.data.device, "dtype": tensor.data.dtype}
            memo[id(tensor)] = type(tensor)(**like)
        elif not tensor.is_leaf:
            memo[id(tensor)] = tensor.detach().clone()
    copied = copy.deepcopy(module, memo)
    for weight, twin in zip(module.parameters(), copied.parameters(), strict=True):
        if not twin.is_leaf:
            memo[id(weight)] = twin.detach_().requires_grad_()
        for register, hook in gradient_hooks(weight) if twin.requires_grad else ():
            register(twin, rebound(hook, memo))
    for layer in copied.modules():
        _adopt_closures(layer, memo)
    for layer in copied.modules():
        rebound(vars(layer), memo, in_place=True)
    return copied


def copy_setting(value: Any, memo: dict[int, Any]) -> Any:
    """Copy an argument of a constructor, which may be or hold modules."""
    if type(value) in (list, tuple):
        return type(value)(copy_setting(item, memo) for item in value)
    return copy_module(value, memo)


def _tensors(value: Any, seen: set[int]) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict | list | tuple) and id(value) not in seen:
        seen.add(id(value))
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item, seen)


def _adopt_closures(layer: nn.Module, memo: dict[int, Any]) -> None:
    """A plain deep copy, such as `clone` makes of a grid's values, closes over its original."""
    for name, function in vars(layer).items():
        for cell in function.__closure__ or () if isinstance(function, FunctionType) else ():
            with suppress(ValueError):  # an empty cell
                owner = cell.cell_contents
                if type(owner) is type(layer) and vars(owner).get(name) is function:
                    memo.setdefault(id(owner), layer)


def rebound(value: Any, memo: dict[int, Any], in_place: bool = False) -> Any:
    """Return the value, or where it refers to something in `memo`, a twin that refers to the copy.

    A list or dict that is a copy itself may be changed `in_place`.
    """
    if isinstance(value, str | int | float | None):
        return value
    if id(value) in memo and memo[id(value)] is not value:
        return memo[id(value)]
    if isinstance(value, FunctionType):
        return _rebound_function(value, memo)
    if isinstance(value, MethodType) and id(value.__self__) in memo:
        return MethodType(value.__func__, memo[id(value.__self__)])
    if type(value) is partial:
        parts = value.func, value.args, value.keywords
        function, args, keywords = twins = rebound(parts, memo)
        return value if twins is parts else partial(function, *args, **keywords)
    if not (isinstance(value, dict) or type(value) in (list, tuple)):
        return value
    if not value or id(value) in (under_way := memo.setdefault(id(rebound), set())):
        return value  # it may hold itself
    under_way.add(id(value))
    items = value.items() if isinstance(value, dict) else enumerate(value)
    changed = {k: new for k, old in items if (new := rebound(old, memo, in_place)) is not old}
    under_way.remove(id(value))
    if not changed:
        return value
    if isinstance(value, tuple):
        return tuple(changed.get(place, item) for place, item in enumerate(value))
    twin = value if in_place else copy.copy(value)
    for key, item in changed.items():
        twin[key] = item
    return twin


def _rebound_function(function: FunctionType, memo: dict[int, Any]) -> FunctionType:
    cells = function.__closure__ or ()
    if not (cells or function.__defaults__ or function.__kwdefaults__):
        return function
    closure = tuple(CellType() for _ in cells)
    twin = FunctionType(function.__code__, function.__globals__, function.__name__, None, closure)
    memo[id(function)] = twin  # first, as it may call itself
    memo.setdefault(id(memo), []).append(function)  # keeps its id in use, as `deepcopy` does
    twin.__defaults__ = rebound(function.__defaults__, memo)
    twin.__kwdefaults__ = rebound(function.__kwdefaults__, memo)
    twin.__dict__.update(vars(function))
    differs = twin.__defaults__ is not function.__defaults__
    differs |= twin.__kwdefaults__ is not function.__kwdefaults__
    for cell, twin_cell in zip(cells, closure, strict=True):
        with suppress(ValueError):  # an empty cell
            twin_cell.cell_contents = rebound(cell.cell_contents, memo)
            differs |= twin_cell.cell_contents is not cell.cell_contents
    memo[id(function)] = twin if differs else function
    return memo[id(function)]
