"""What the loop needs to know about skorch callbacks."""

import copy
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

import numpy as np
import torch
from skorch import callbacks as builtin
from skorch.callbacks import Callback
from torch.optim.lr_scheduler import ReduceLROnPlateau

BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_grad_computed")


def copy_callbacks(value: Any, copies: dict[int, Callback] | None = None) -> Any:
    """Copy callbacks and the containers in them, but share handles such as a writer or a trial.

    A callback that occurs twice, as the checkpoint of a `LoadInitState` does, is copied once.
    """
    copies = {} if copies is None else copies
    if isinstance(value, Callback):
        if id(value) not in copies:
            copies[id(value)] = copy.copy(value)
            vars(copies[id(value)]).update(copy_callbacks(vars(value), copies))
        return copies[id(value)]
    if type(value) in (list, tuple, set):
        return type(value)(copy_callbacks(item, copies) for item in value)
    if type(value) in (dict, defaultdict, OrderedDict):
        twin = value.copy()
        twin.update({key: copy_callbacks(item, copies) for key, item in value.items()})
        return twin
    if type(value) is torch.Tensor:
        return value.detach().clone()
    return copy.copy(value) if isinstance(value, np.ndarray | deque | Counter) else value


def begin_training(net: Any, **data: Any) -> None:
    """Call `on_train_begin`, and let a warm start's schedule go on where it stopped.

    skorch would rebuild it at the history's length, which repeats a decay and miscounts batches.
    """
    resumes = bool(net.history)
    for _, callback in net.callbacks_:
        if resumes and isinstance(callback, builtin.LRScheduler):
            if callback.lr_scheduler_ is not None:
                continue
            if callback.policy_ is not ReduceLROnPlateau:
                vars(callback).setdefault("last_epoch", -1)
        net.tell(callback, "on_train_begin", **data)


def drop_cached_batches(net: Any) -> None:
    """After an error, which skips `on_train_end`, leave no rows in the callbacks."""
    for _, callback in net.callbacks_:
        if isinstance(callback, builtin.EpochScoring):
            builtin.EpochScoring.on_train_end(callback, net)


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
