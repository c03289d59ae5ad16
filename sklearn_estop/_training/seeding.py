"""Lends the process-wide generators to one fit at a time."""

import os
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from joblib import parallel_config
from joblib.parallel import get_active_backend


class _Lending:
    """Dropout and initialisers draw from the global generators, which threads share."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.borrowers, self.give_back = 0, ExitStack()


_LENDING = _Lending()
if hasattr(os, "register_at_fork"):  # a child has none of the threads that could hold the lock
    os.register_at_fork(after_in_child=lambda: vars(_LENDING).update(vars(_Lending())))


class Purpose(IntEnum):
    """Each purpose has its own stream, so that draws for one never shift another's."""

    SPLIT = 0
    PREPARE = 1
    BUILD = 2
    BEGIN = 3
    SHUFFLE = 4
    TRAIN = 5
    WATCH = 6
    TRIAL = 7
    READ = 8


class Seeds:
    """Derives every random stream of a fit from one integer."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self._seed, self._device = seed, device

    def generator(self, purpose: Purpose, epoch: int = 0) -> np.random.Generator:
        return np.random.default_rng([self._seed, purpose, epoch])

    def number(self, purpose: Purpose, epoch: int = 0) -> int:
        return int(np.random.SeedSequence([self._seed, purpose, epoch]).generate_state(1)[0])

    @contextmanager
    def globally(self, purpose: Purpose, epoch: int = 0, own_code: bool = True) -> Iterator[None]:
        """Seed torch's generators for a while, and around the user's `own_code` the others too."""
        with _LENDING.lock, ExitStack() as undo:
            self._seed_generators(self.number(purpose, epoch), own_code, undo.callback)
            with _jobs_in_this_thread() if own_code else nullcontext():
                yield

    @contextmanager
    def without_lock(self, purpose: Purpose) -> Iterator[None]:
        """Seed all the generators for code that may wait for fits in other threads."""
        with _LENDING.lock, ExitStack() as unused:
            undo = unused if _LENDING.borrowers else _LENDING.give_back
            self._seed_generators(self.number(purpose), True, undo.callback)
            unused.pop_all()
            _LENDING.borrowers += 1
        try:
            yield
        finally:
            with _LENDING.lock:
                _LENDING.borrowers -= 1
                if not _LENDING.borrowers:
                    _LENDING.give_back.close()

    def states(self, own_code: bool) -> list[Any]:
        """Return how far the generators that `globally` seeds have got."""
        return [generator.get_state() for generator in self._generators(own_code)]

    def go_on_from(self, states: list[Any], own_code: bool) -> None:
        for generator, state in zip(self._generators(own_code), states, strict=True):
            if state is not None:
                generator.set_state(state)

    def _seed_generators(self, seed: int, own_code: bool, later: Callable[..., object]) -> None:
        for generator in self._generators(own_code):
            if (state := generator.get_state()) is not None:
                later(generator.set_state, state)
            generator.manual_seed(seed)

    def _generators(self, own_code: bool) -> list[Any]:
        generators: list[Any] = [torch.default_generator]
        if (device := self._device).type == "cuda":
            current = torch.cuda.current_device()  # also creates the generators
            index = current if device.index is None else device.index
            generators.append(torch.cuda.default_generators[index])
        elif device.type == "mps":
            mps = torch.mps
            generators.append(_Generator(_mps_state, mps.set_rng_state, mps.manual_seed))
        if own_code:
            numpy_state = partial(np.random.get_state, legacy=False)
            generators.append(_Generator(numpy_state, np.random.set_state, np.random.seed))
            generators.append(_Generator(random.getstate, random.setstate, random.seed))
        return generators


class _Generator(NamedTuple):
    """Another library's generator, under the names of torch's."""

    get_state: Callable[[], Any]
    set_state: Callable[[Any], None]
    manual_seed: Callable[[int], None]


def _mps_state() -> Any:
    with suppress(RuntimeError):  # a build of torch without that generator
        return torch.mps.get_rng_state()


def _jobs_in_this_thread() -> AbstractContextManager:
    """Inside a worker, joblib runs jobs in threads, where a fit would wait for our lock."""
    in_threads = getattr(get_active_backend()[0], "uses_threads", False)
    return parallel_config(backend="sequential") if in_threads else nullcontext()
