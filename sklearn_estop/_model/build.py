"""Builds a module or criterion that shares nothing with what the user passed."""

import inspect
from functools import partial
from typing import Any

from torch import nn

from .._fast.private_api import is_ordinary
from .copying import copy_module, copy_setting


def build_part(
    name: str, given: Any, options: dict[str, Any], from_data: dict[str, Any], memo: dict[int, Any]
) -> Any:
    """Copy an instance, or call a class or factory with the sizes that its signature names.

    Parts that share layers, as a criterion may with the module, share a `memo`.
    """
    if isinstance(given, nn.Module):
        if options:
            raise ValueError(
                f"{name}__{next(iter(options))} cannot be applied, because {name} is an instance "
                f"that is already built. Pass its class, {name}={type(given).__name__}, instead."
            )
        return copy_module(given, memo)
    signature = inspect.signature(given)
    preset = given.keywords if isinstance(given, partial) else {}
    named = (from_data.keys() & signature.parameters.keys()) - preset.keys()
    options = {key: from_data[key] for key in named if from_data[key] is not None} | options
    check_arguments(name, given, **options)
    built = given(**{key: copy_setting(value, memo) for key, value in options.items()})
    if not isinstance(given, type):  # a factory may hand out the same pretrained body every time
        return copy_module(built, memo)
    for weight in built.parameters() if isinstance(built, nn.Module) else ():
        if is_ordinary(weight) and not weight.untyped_storage().resizable():
            weight.data = weight.data.clone()  # a file's memory, which snapshots could not share
    return built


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
