"""Makes the user's own objects in stored state fit to be pickled, and loaded without a GPU."""

import copy
from itertools import chain
from typing import Any

from skorch.callbacks import Callback
from torch import Tensor, nn

from ..._model.copying import copy_module
from ..._storage.parametrized import allow_pickling


def portable(value: Any, memo: dict[int, Any]) -> Any:
    """Return the value, or a copy with its tensors on the CPU. `memo` keeps one object one."""
    if id(value) in memo:
        return memo[id(value)]
    if isinstance(value, nn.Module):
        allow_pickling(value)
        on_cpu = all(tensor.is_cpu for tensor in chain(value.parameters(), value.buffers()))
        return value if on_cpu else copy_module(value, memo).cpu()
    if isinstance(value, Tensor):
        return value if value.is_cpu else memo.setdefault(id(value), value.detach().cpu())
    if isinstance(value, Callback):
        memo[id(value)] = value  # it may refer to itself
        if (state := portable(vars(value), memo)) is not vars(value):
            memo[id(value)] = copy.copy(value)
            vars(memo[id(value)]).update(state)
        return memo[id(value)]
    if type(value) not in (dict, list, tuple):
        return value
    memo[id(value)] = value
    items = list(value.values() if isinstance(value, dict) else value)
    moved = [item if isinstance(item, float | str) else portable(item, memo) for item in items]
    if any(new is not old for new, old in zip(moved, items, strict=True)):
        is_dict = isinstance(value, dict)
        memo[id(value)] = dict(zip(value, moved, strict=True)) if is_dict else type(value)(moved)
    return memo[id(value)]
