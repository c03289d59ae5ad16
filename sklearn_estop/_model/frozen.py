"""One copy of a frozen tensor for all snapshots, which takes no memory until either is written to.

Torch's copy-on-write storage sees every write through torch, those to `.data` included.
"""

import inspect
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from .._fast.private_api import copy_on_write, is_ordinary, same_memory

_LEAST_BYTES = 4096  # below this, a copy is quicker than keeping track
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_LATEST: WeakValueDictionary[Any, FrozenCopy] = WeakValueDictionary()


class FrozenCopy:
    """`values` is a tensor's deep copy. Get one from `frozen_copy`."""

    def __init__(self, live: Tensor, values: Tensor) -> None:
        self._live, self.values = live, values

    def __del__(self) -> None:
        if same_memory(self._live, self.values):
            del self.values
            self._live.data_ptr()  # makes its storage an ordinary one again, without a copy


def is_frozen(tensor: Tensor, layer: nn.Module) -> bool:
    """Whether a layer's parameter or buffer is one for `frozen_copy`."""
    return (
        not tensor.requires_grad
        and is_ordinary(tensor)
        and _LEAST_BYTES <= tensor.nbytes == tensor.untyped_storage().nbytes()
        and not _resizes_tensors(type(layer))  # type: ignore[arg-type]
    )


def frozen_copy(live: Tensor, only_if_free: bool = False) -> FrozenCopy | None:
    """Return the latest copy if it still holds these bits, or else a new one."""
    key = live.untyped_storage(), live.dtype, live.shape, live.stride()
    latest = _LATEST.get(key)
    if latest and same_memory(live, latest.values):
        return latest
    # `numpy()` fixes a storage's size, and torch would not see a write through the array.
    free = copy_on_write(live) if live.untyped_storage().resizable() else None
    if free is None and only_if_free:
        return None
    bits = _INTEGERS[live.element_size()]  # as floats, 0 equals -0, and NaN nothing
    if latest and torch.equal(live.view(bits), latest.values.view(bits)):
        if free is not None:  # some code, such as pickling, reads as if it would write
            latest.values = free
        return latest
    latest = _LATEST[key] = FrozenCopy(live, live.clone() if free is None else free)
    return latest


@lru_cache(256)
def _resizes_tensors(kind: type) -> bool:
    """Torch cannot write to a copy-on-write storage once it has grown in place."""
    methods = (m for base in kind.__mro__ for m in vars(base).values() if inspect.isfunction(m))
    codes = (getattr(inspect.unwrap(method), "__code__", None) for method in methods)
    return any(code and {"resize_", "resize_as_"} & {*code.co_names} for code in codes)
