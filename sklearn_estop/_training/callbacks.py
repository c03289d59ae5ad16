"""What the loop needs to know about skorch callbacks."""

import copy
from typing import Any

import numpy as np
import torch
from skorch import callbacks as builtin
from skorch.callbacks import Callback

BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_grad_computed")


def copy_callbacks(value: Any) -> Any:
    """Copy callbacks and the containers in them, but share handles such as a writer or a trial."""
    if isinstance(value, Callback):
        twin = copy.copy(value)
        twin.__dict__.update(copy_callbacks(vars(value)))
        return twin
    if type(value) in (list, tuple, set):
        return type(value)(map(copy_callbacks, value))
    if type(value) is dict:
        return {key: copy_callbacks(item) for key, item in value.items()}
    return copy.deepcopy(value) if isinstance(value, np.ndarray | torch.Tensor) else value


def is_builtin(callback: Callback) -> bool:
    return type(callback).__module__.startswith("skorch.callbacks")


def listens(callback: Callback, hook: str, training: bool) -> bool:
    """Whether calling this hook can have any effect."""
    if getattr(getattr(callback, hook), "__func__", None) is getattr(Callback, hook):
        return False
    if type(callback) is builtin.LRScheduler:
        return training and callback.step_every == "batch"
    if type(callback) in (builtin.EpochScoring, builtin.BatchScoring):
        return bool(callback.on_train) == training
    return True


def needs_batch_rows(callback: Callback, training: bool) -> bool:
    """Whether the history must have a row for each batch, as in skorch."""
    reads_rows = isinstance(callback, builtin.PassthroughScoring)
    return reads_rows or any(listens(callback, hook, training) for hook in BATCH_HOOKS[:2])


def may_change_the_net_between_batches(callback: Callback) -> bool:
    return not is_builtin(callback) and any(listens(callback, hook, True) for hook in BATCH_HOOKS)


def judges_weights(callback: Callback) -> bool:
    """Whether the callback saves or scores the weights, and so should see the validated ones."""
    return isinstance(callback, builtin.Checkpoint | builtin.EarlyStopping | builtin.EpochScoring)
