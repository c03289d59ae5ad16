"""Notices draws from the process-wide generators, and takes them back."""

import pickle
import random

import numpy as np
import torch


def state() -> bytes:
    """Return the state of NumPy's, Python's and torch's generator, in a form that compares."""
    torch_state = torch.get_rng_state().numpy()
    return pickle.dumps((np.random.get_state(legacy=False), random.getstate(), torch_state))


def restore(earlier: bytes) -> None:
    numpy_state, python_state, torch_state = pickle.loads(earlier)
    np.random.set_state(numpy_state)
    random.setstate(python_state)
    torch.set_rng_state(torch.from_numpy(torch_state))
