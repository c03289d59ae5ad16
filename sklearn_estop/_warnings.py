"""Warns at the line that called into the package, or keeps warnings for another process."""

import inspect
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from itertools import takewhile
from typing import NamedTuple


class Held(NamedTuple):
    """`origin` is the file and line that warned."""

    message: str
    category: type[Warning]
    origin: tuple[str, int]


_HELD: ContextVar[list[Held] | None] = ContextVar("held_warnings", default=None)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    if (held := _HELD.get()) is not None:
        caller = sys._getframe(1)
        held.append(Held(message, category, (caller.f_code.co_filename, caller.f_lineno)))
        return
    stack = traceback.walk_stack(inspect.currentframe())
    callers = (frame.f_globals.get("__name__", "") for frame, _ in stack)
    inside = takewhile(lambda name: name.startswith("sklearn_estop."), callers)
    warnings.warn(message, category, stacklevel=len(list(inside)) + 1)


@contextmanager
def held_back() -> Iterator[list[Held]]:
    """Collect our warnings. Others' too on the main thread, as threads share their filters."""
    held: list[Held] = []
    is_main = threading.current_thread() is threading.main_thread()
    token = _HELD.set(held)
    try:
        with warnings.catch_warnings(record=True) if is_main else nullcontext(()) as caught:
            yield held
    finally:
        _HELD.reset(token)
    held += [
        Held(str(each.message), each.category, (each.filename, each.lineno)) for each in caught
    ]
