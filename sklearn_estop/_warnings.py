"""Warns at the line that called into the package."""

import inspect
import traceback
import warnings
from itertools import takewhile


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    stack = traceback.walk_stack(inspect.currentframe())
    callers = (frame.f_globals.get("__name__", "") for frame, _ in stack)
    inside = takewhile(lambda name: name.startswith("sklearn_estop."), callers)
    warnings.warn(message, category, stacklevel=len(list(inside)) + 1)
