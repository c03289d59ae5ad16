"""Lets a search decide when a fit ends, though it calls that `fit` through a Pipeline."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from .._training.hooks import Hook
from ..rules._settings import StopSettings
from .run import Run


@dataclass(frozen=True)
class Takeover:
    """`stop` and `check_every` stand in for the estimator's own, and `watch` makes its hook."""

    estimator: object
    stop: StopSettings
    check_every: Any
    watch: Callable[[Run], Hook]

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    @staticmethod
    def of(estimator: object) -> Takeover | None:
        current = _CURRENT.get()
        return current if current is not None and current.estimator is estimator else None


_CURRENT: ContextVar[Takeover | None] = ContextVar("takeover", default=None)
