"""A digest of any settings, which is the same in every process that builds them alike."""

import hashlib
import re
import sys
import sysconfig
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import joblib
import numpy as np
import torch
from skorch.callbacks import Callback
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

_ADDRESS = re.compile(r"0x[0-9a-fA-F]+")
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def digest(value: Any, by_shape: Collection[int] = ()) -> str:
    """The tensors whose ids are in `by_shape` count without their values."""
    total = hashlib.blake2b(digest_size=8)
    for word in Spelling(by_shape).of(value):
        total.update(word.encode(errors="backslashreplace") + b"\0")
    return total.hexdigest()


def tensor_digest(tensor: Tensor) -> str:
    dense = tensor.detach().cpu().to_dense()
    dense = dense.dequantize() if dense.is_quantized else dense.resolve_conj()
    flat = dense.clone(memory_format=torch.contiguous_format).reshape(-1)
    return hashlib.sha1(flat.view(torch.uint8).numpy().data, usedforsecurity=False).hexdigest()


class Spelling:
    """Spells an object out as words: its class, the user's code in that, and all that it holds."""

    def __init__(self, by_shape: Collection[int] = ()) -> None:
        self._by_shape = by_shape
        self._seen: dict[int, tuple[int, Any]] = {}

    def of(self, value: Any, in_callback: bool = False) -> Iterator[str]:
        if isinstance(value, str | bytes | int | float | complex | None | np.generic):
            yield repr(value.item() if isinstance(value, np.generic) else value)
        elif isinstance(value, set | frozenset):
            yield from sorted(map(digest, value))
        elif id(value) in self._seen and not isinstance(value, tuple):
            yield f"again {self._seen[id(value)][0]}"
        else:
            if not isinstance(value, tuple):  # whether equal tuples are one object is chance
                self._seen[id(value)] = len(self._seen), value
            in_callback |= isinstance(value, Callback)
            yield f"{type(value).__name__}("
            for part in self._parts(value, in_callback):
                yield from self.of(part, in_callback)
            yield ")"

    def _parts(self, value: Any, in_callback: bool) -> list[Any]:
        if isinstance(value, Tensor):
            if nn.parameter.is_lazy(value):
                return []
            values = None if id(value) in self._by_shape else tensor_digest(value)
            return [str(value.dtype), *value.shape, value.requires_grad, values]
        if isinstance(value, dict):
            return list(value.items())
        if isinstance(value, list | tuple):
            return list(value)
        if (code := _code_in(value)) is not None:
            return code
        if hasattr(type(value), "__array__"):
            return [joblib.hash(np.asarray(value))]
        kind, library = type(value), type(value).__module__.partition(".")[0]
        if library in sys.stdlib_module_names and library != "__main__":
            return [kind, _ADDRESS.sub("", repr(value))]
        is_setting = isinstance(value, Callback | nn.Module) or callable(value) or _is_users(kind)
        if in_callback and not is_setting:  # a handle, such as a logger's, is new in each process
            return [kind]
        return [kind, _attributes(value)]


def _attributes(value: Any) -> Any:
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    found = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    found |= getattr(value, "__dict__", {})
    if not found:
        return _ADDRESS.sub("", repr(value))
    # Torch numbers hooks and their handles by a counter of the whole process.
    return {
        name: list(part.values()) if "hooks" in name and isinstance(part, Mapping) else part
        for name, part in found.items()
        if not isinstance(part, RemovableHandle)
    }


def _code_in(value: Any) -> list[Any] | None:
    """Return what defines a class or a function, leaving out the globals that it reads."""
    if isinstance(value, type):
        members = (m for kind in value.__mro__ if _is_users(kind) for m in vars(kind).values())
        return [value.__qualname__, *(m.__code__ for m in members if isinstance(m, FunctionType))]
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or () if CellType() != cell]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, cells]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    return [value.__name__] if isinstance(value, BuiltinFunctionType | ModuleType) else None


def _is_users(kind: type) -> bool:
    library = kind.__module__.partition(".")[0]
    path = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    is_known = library in sys.stdlib_module_names or library == "sklearn_estop"
    return library == "__main__" or not (is_known or path.startswith(_INSTALLED))
