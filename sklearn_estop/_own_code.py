"""Tells the user's own code, which may do anything, from that of the libraries that we know."""

from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

_KNOWN = {
    *("builtins", "collections", "math", "numpy", "pathlib", "re"),
    *("torch", "skorch", "sklearn", "sklearn_estop"),
}


def has_own_code(value: Any, seen: set[int] | None = None) -> bool:
    """Whether the value is, or holds, a function, a class or an object from anywhere else."""
    seen = set() if seen is None else seen
    if isinstance(value, str | int | float | None) or id(value) in seen:
        return False
    seen.add(id(value))
    if isinstance(value, MethodType):
        return has_own_code(value.__func__, seen) or has_own_code(value.__self__, seen)
    is_code = isinstance(value, type | FunctionType | BuiltinFunctionType)
    if isinstance(value, partial):
        parts = [value.func, *value.args, *value.keywords.values()]
    elif ((value if is_code else type(value)).__module__ or "").partition(".")[0] not in _KNOWN:
        return True
    elif isinstance(value, dict | list | tuple | set):
        parts = list(value.values() if isinstance(value, dict) else value)
    else:
        parts = [] if is_code else list(getattr(value, "__dict__", {}).values())
    return any(has_own_code(part, seen) for part in parts)
