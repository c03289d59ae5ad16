"""Notices draws from the process-wide generators, and takes them back."""

import pickle
import random

import numpy as np
import torch

from .._training.seeding import _GENERATORS_IN_USE


def state() -> bytes:
    """Return the state of NumPy's, Python's and torch's generator, in a form that compares."""
    with _GENERATORS_IN_USE:  # a fit in another thread may have borrowed them
        states = np.random.get_state(legacy=False), random.getstate(), torch.get_rng_state().numpy()
    return pickle.dumps(states)


def restore(earlier: bytes) -> None:
    numpy_state, python_state, torch_state = pickle.loads(earlier)
    with _GENERATORS_IN_USE:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
        torch.set_rng_state(torch.from_numpy(torch_state))
