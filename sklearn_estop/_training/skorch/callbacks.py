"""Copies skorch's callbacks, and tells which of them listen to batches."""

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


def rebind_schedulers(callbacks: list[tuple[str, Callback]], old: Any, new: Any) -> None:
    """Give each `LRScheduler` a copy of its schedule that refers to `new` in place of `old`."""
    for _, callback in callbacks:
        if isinstance(callback, builtin.LRScheduler):
            callback.lr_scheduler_ = copy.deepcopy(callback.lr_scheduler_, {id(old): new})


def listens(callback: Callback, hook: str, training: bool) -> bool:
    """Whether calling this hook can have any effect."""
    if getattr(getattr(callback, hook), "__func__", None) is getattr(Callback, hook):
        return False
    if type(callback) is builtin.LRScheduler:
        return training and callback.step_every == "batch"
    if type(callback) in (builtin.EpochScoring, builtin.BatchScoring):
        return bool(callback.on_train) == training
    return True


def follows_batches(callback: Callback, training: bool) -> bool:
    return any(listens(callback, hook, training) for hook in BATCH_HOOKS[:2])


def needs_batch_rows(callback: Callback, training: bool) -> bool:
    """Whether the history must have a row for each batch, as in skorch."""
    reads_rows = isinstance(callback, builtin.PassthroughScoring)
    return reads_rows or follows_batches(callback, training)


def reads_batches(callback: Callback, training: bool) -> bool:
    """Whether it may read a batch's loss or y, for which a GPU must wait."""
    follows_clock = type(callback) is builtin.LRScheduler and not isinstance(
        callback.lr_scheduler_, ReduceLROnPlateau
    )
    return needs_batch_rows(callback, training) and not follows_clock


def steers_steps(callback: Callback) -> bool:
    """Whether it sets the step size, or counts on the steps being those of the optimizer."""
    is_scheduler = isinstance(callback, builtin.LRScheduler)
    return is_scheduler or any(listens(callback, hook, True) for hook in BATCH_HOOKS)


def classes_of(callbacks: list[Any]) -> list[type]:
    """They are as the user gave them: each an instance or a class, perhaps after a name."""
    items = (item[1] if isinstance(item, tuple | list) else item for item in callbacks)
    return [item if isinstance(item, type) else type(item) for item in items]


def may_steer(callbacks: list[Any]) -> bool:
    """Whether any of the user's callbacks may change the course of training later on."""
    steering = builtin.LRScheduler, builtin.ParamMapper
    return any(issubclass(k, steering) or not _is_builtin(k) for k in classes_of(callbacks))


def may_edit_weights(callback: Callback) -> bool:
    return not _is_builtin(type(callback)) or isinstance(callback, builtin.ParamMapper)


def may_change_the_net_between_batches(callback: Callback) -> bool:
    is_own = not _is_builtin(type(callback))
    return is_own and any(listens(callback, hook, True) for hook in BATCH_HOOKS)


def _is_builtin(kind: type) -> bool:
    return kind.__module__.startswith("skorch.callbacks")
