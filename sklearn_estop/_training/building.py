"""Builds a module or criterion that shares nothing with what the user passed."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType
from typing import Any

from torch import Tensor, nn


def build_part(name: str, given: Any, options: dict[str, Any], from_data: dict[str, Any]) -> Any:
    """Copy an instance, or call a class or factory with the sizes that its signature names."""
    if isinstance(given, nn.Module):
        if options:
            raise ValueError(
                f"{name}__{next(iter(options))} cannot be applied, because {name} is an instance "
                f"that is already built. Pass its class, {name}={type(given).__name__}, instead."
            )
        return copy_module(given, {})
    signature = inspect.signature(given)
    preset = given.keywords if isinstance(given, partial) else {}
    named = (from_data.keys() & signature.parameters.keys()) - preset.keys()
    options = {key: from_data[key] for key in named if from_data[key] is not None} | options
    try:
        signature.bind(**options)
    except TypeError as error:
        raise ValueError(
            f"Cannot build {name}={getattr(given, '__name__', given)}: {error}. Its arguments, "
            f"set as {name}__<name>, are {list(signature.parameters)}."
        ) from None
    built = given(**copy.deepcopy(options))
    # A factory may hand out the same layers every time, such as one pretrained body.
    return built if isinstance(given, type) else copy_module(built, {})


def copy_module(module: Any, memo: dict[int, Any]) -> Any:
    """Deep-copy a module, with two things that `copy.deepcopy` gets wrong put right.

    It refuses an activation that a layer has kept, and it leaves a lambda or hook that closes over
    a layer pointing at the original.
    """
    cells: list[tuple[CellType, CellType]] = []
    for value in _attributes(module):
        if isinstance(value, Tensor) and not value.is_leaf:
            memo[id(value)] = value.detach().clone()
        elif isinstance(value, FunctionType) and value.__closure__ and id(value) not in memo:
            closure = tuple(CellType() for _ in value.__closure__)
            twin = FunctionType(
                value.__code__, value.__globals__, value.__name__, value.__defaults__, closure
            )
            twin.__kwdefaults__, memo[id(value)] = value.__kwdefaults__, twin
            cells += zip(value.__closure__, closure, strict=True)
    copied = copy.deepcopy(module, memo)
    for cell, twin_cell in cells:
        with suppress(ValueError):  # an empty cell
            twin_cell.cell_contents = memo.get(id(cell.cell_contents), cell.cell_contents)
    return copied


def _attributes(module: Any) -> Iterator[Any]:
    for layer in module.modules() if isinstance(module, nn.Module) else ():
        for value in vars(layer).values():
            if isinstance(value, dict | list | tuple):  # hooks and buffers are in dicts
                yield from value.values() if isinstance(value, dict) else value
            else:
                yield value
