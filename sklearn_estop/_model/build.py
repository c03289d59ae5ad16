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
    check_arguments(name, given, **options)
    built = given(**copy.deepcopy(options))
    # A factory may hand out the same layers every time, such as one pretrained body.
    return built if isinstance(given, type) else copy_module(built, {})


def check_arguments(name: str, build: Any, /, *positional: Any, **options: Any) -> None:
    """Name an option that `build` does not take, or one that it lacks."""
    signature = inspect.signature(build)
    try:
        signature.bind(*positional, **options)
    except TypeError as error:
        known = list(signature.parameters)[len(positional) :]
        unknown = "".join(f" with {name}__{key}" for key in options if key not in known)
        raise ValueError(
            f"Cannot build {name}={getattr(build, '__name__', build)}{unknown}: {error}. Its "
            f"arguments, set as {name}__<name>, are {known}."
        ) from None


def copy_module(module: Any, memo: dict[int, Any]) -> Any:
    """Deep-copy a module, with what `copy.deepcopy` gets wrong put right.

    It refuses an activation that a layer has kept, leaves a lambda or hook that closes over a layer
    pointing at the original, and makes a scripted module's weights functions of the original's.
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
    if isinstance(module, nn.Module):
        for weight, twin_weight in zip(module.parameters(), copied.parameters(), strict=True):
            if not twin_weight.is_leaf:
                memo[id(weight)] = twin_weight.detach_().requires_grad_()
    return copied


def _attributes(module: Any) -> Iterator[Any]:
    for layer in module.modules() if isinstance(module, nn.Module) else ():
        for value in vars(layer).values():
            if isinstance(value, dict | list | tuple):  # hooks and buffers are in dicts
                yield from value.values() if isinstance(value, dict) else value
            else:
                yield value
