"""Seeds a preprocessor through its parameters, which spares the global generators."""

import inspect
from collections.abc import Iterator
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import TargetEncoder

_KNOWN_PACKAGES = {"builtins", "numpy", "sklearn", "sklearn_estop"}


def seed_parameters(preprocessor: Any, seed: int) -> bool:
    """Set each `random_state` that is None, in place, each to a number of its own.

    Return whether some part might still draw from the global generators.
    """
    generator, may_draw = np.random.default_rng(seed), False
    for part, is_copy in _parts(preprocessor, True, set()):
        if getattr(part, "random_state", 0) is None and not isinstance(part, type):
            if is_copy:
                object.__setattr__(part, "random_state", int(generator.integers(2**31)))
            else:
                may_draw = True
        may_draw = may_draw or _may_draw(part)
    return may_draw


def _parts(value: Any, is_copy: bool, seen: set[int]) -> Iterator[tuple[Any, bool]]:
    """Yield all that a value holds, and whether `clone` has copied it."""
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, dict | list | tuple):
        children = list(value.values() if isinstance(value, dict) else value)
    elif hasattr(type(value), "get_params"):
        yield value, is_copy
        children = list(value.get_params(deep=False).values())
        is_copy = is_copy and not isinstance(value, FrozenEstimator)
    elif callable(value) or any(hasattr(type(value), name) for name in ("fit_transform", "split")):
        yield value, is_copy
        return
    else:
        return
    for child in children:
        yield from _parts(child, is_copy, seen)


def _may_draw(part: Any) -> bool:
    if isinstance(part, TargetEncoder) and isinstance(part.cv, Integral):
        return True  # it shuffles its folds, and has given up its own random_state
    given: dict[str, Any] = {}
    if isinstance(part, partial):
        part, given = part.func, part.keywords
    is_function = inspect.isroutine(part) or (callable(part) and hasattr(part, "__wrapped__"))
    home = getattr(part if is_function or isinstance(part, type) else type(part), "__module__", "")
    if (home or "").partition(".")[0] not in _KNOWN_PACKAGES or home.startswith("numpy.random"):
        return True
    if is_function and home.startswith("sklearn"):  # mutual_info_classif, for one
        takes_seed = "random_state" in inspect.signature(part).parameters
        return takes_seed and given.get("random_state") is None
    return False
