"""Tells a real Ctrl-C from the `KeyboardInterrupt` with which skorch's callbacks ask to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class CtrlC:
    """Notes SIGINT while it is entered, and can hold one back for a moment.

    While it is `patient`, the first is only noted, for the loop to find after its step.
    """

    def __init__(self) -> None:
        self.pressed = self.patient = False
        self._previous: Any = None
        self._held: list[tuple[Any, ...]] | None = None

    def __enter__(self) -> CtrlC:
        # Python delivers signals to the main thread alone.
        in_main = threading.current_thread() is threading.main_thread()
        if in_main and callable(signal.getsignal(signal.SIGINT)):
            self._previous = signal.signal(signal.SIGINT, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._previous is not None:
            signal.signal(signal.SIGINT, self._previous)

    @contextmanager
    def held_back(self) -> Iterator[None]:
        """Finish the block first, so that it cannot be left half done."""
        outer, self._held = self._held, []
        try:
            yield
        finally:
            held, self._held = self._held, outer
            if held:
                self._handle(*held[0])

    def _handle(self, *signal_and_frame: Any) -> None:
        if self._held is not None:
            self._held.append(signal_and_frame)
            return
        try:
            self._previous(*signal_and_frame)
        except KeyboardInterrupt:  # a program's own handler may choose to carry on
            is_first, self.pressed = not self.pressed, True
            if not (is_first and self.patient):
                raise
