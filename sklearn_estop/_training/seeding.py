"""Lends the process-wide generators and threads to one fit at a time."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from enum import IntEnum

import numpy as np
import torch

# Dropout and initialisers draw from the global generators, which threads share.
_GENERATORS_IN_USE = threading.RLock()


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep torch to one thread, so that sums round alike in every process."""
    threads = torch.get_num_threads()
    if threads == 1:
        yield
        return
    try:
        torch.set_num_threads(1)
        yield
    finally:
        torch.set_num_threads(threads)


class Purpose(IntEnum):
    """Each purpose has its own stream, so that draws for one never shift another's."""

    SPLIT = 0
    PREPARE = 1
    BUILD = 2
    BEGIN = 3
    SHUFFLE = 4
    TRAIN = 5
    WATCH = 6


class Seeds:
    """Derives every random stream of a fit from one integer."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self._seed = seed
        self._gpus = [device] if device.type == "cuda" else []

    def generator(self, purpose: Purpose, epoch: int = 0) -> np.random.Generator:
        return np.random.default_rng([self._seed, purpose, epoch])

    @contextmanager
    def globally(
        self, purpose: Purpose, epoch: int = 0, torch_only: bool = False
    ) -> Iterator[None]:
        """Seed the generators of torch, NumPy and Python, and put them back afterwards."""
        seed = int(np.random.SeedSequence([self._seed, purpose, epoch]).generate_state(1)[0])
        with _GENERATORS_IN_USE, nullcontext() if torch_only else _numpy_and_python_seeded(seed):
            generators = self._torch_generators()
            states = [generator.get_state() for generator in generators]
            try:
                for generator in generators:
                    generator.manual_seed(seed)
                yield
            finally:
                for generator, state in zip(generators, states, strict=True):
                    generator.set_state(state)

    def _torch_generators(self) -> list[torch.Generator]:
        generators = [torch.default_generator]
        for gpu in self._gpus:
            current = torch.cuda.current_device()  # also creates the generators
            generators.append(
                torch.cuda.default_generators[current if gpu.index is None else gpu.index]
            )
        return generators


@contextmanager
def _numpy_and_python_seeded(seed: int) -> Iterator[None]:
    numpy_state, python_state = np.random.get_state(legacy=False), random.getstate()
    try:
        np.random.seed(seed)
        random.seed(seed)
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
