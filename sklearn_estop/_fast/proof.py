"""Proves from its bytecode that a user's `forward` does nothing in Python but call kernels.

The proof shows that the code can reach only tensors, constants, the module's own layers and known
functions, and has no instruction that stores outside its locals. Whatever is not listed here fails
it, as do the instructions of a later Python. A tensor's value that reaches Python, to steer a
branch, is for the `Tape` to notice.
"""

import dis
import math
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .plain import is_plain_layer
from .private_api import available, has_hooks, is_ordinary, own_tensors

#: As functions of `torch` or `torch.nn.functional`, and as methods of a tensor.
OPERATIONS = {
    *("linear", "matmul", "mm", "bmm", "einsum", "layer_norm", "normalize", "dropout"),
    *("relu", "relu_", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "glu", "softplus"),
    *("prelu", "relu6", "celu", "hardtanh", "hardswish", "hardsigmoid", "alpha_dropout"),
    *("tanh", "sigmoid", "logsigmoid", "softmax", "log_softmax"),
    *("add", "sub", "mul", "div", "neg", "abs", "pow", "square", "sqrt", "rsqrt"),
    *("exp", "log", "log1p", "sin", "cos", "clamp", "maximum", "minimum", "where"),
    *("sum", "mean", "var", "std", "amax", "amin", "cumsum"),
    *("zeros_like", "ones_like", "rand_like", "randn_like"),
    *("cat", "concat", "stack", "chunk", "split", "unbind", "clone", "detach", "contiguous"),
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "expand", "transpose", "permute", "t"),
    *("float", "double", "long", "to"),
}
_ATTRIBUTES = OPERATIONS | {"shape", "size", "dim", "ndim", "dtype", "device", "T", "append"}
_BUILTINS = (
    *(abs, enumerate, float, int, len, list, max, min, range, reversed, sum, tuple, zip),
    *(math.exp, math.log, math.sqrt),
)
_CONSTANTS = {
    *(type(None), bool, int, float, str, slice, torch.dtype, torch.device),
    *(np.int64, np.float32, np.float64),
}
_NAMESPACES = math, torch, nn, functional
_CONTAINERS = nn.ModuleList, nn.ModuleDict
_BASES = object, nn.Module, nn.Sequential
_NOT_IN_A_CALL = {
    *("__init__", "__repr__", "__annotate_func__", "__dict__", "__weakref__", "extra_repr"),
}
_LOCAL_INSTRUCTION = re.compile(
    r"(BINARY|UNARY|UNPACK|JUMP|POP_JUMP|RETURN|LIST)_\w+|(COMPARE|IS|CONTAINS)_OP|TO_BOOL"
    r"|BUILD_(TUPLE|LIST|SLICE|MAP|CONST_KEY_MAP)|LOAD_(CONST|SMALL_INT|CLOSURE)"
    r"|(PRE)?CALL|CALL_(KW|INTRINSIC_1|FUNCTION_EX)|KW_NAMES|PUSH_NULL"
    r"|(GET|FOR|POP)_ITER|END_FOR|YIELD_VALUE|RESUME|NOP|NOT_TAKEN|POP_TOP|COPY|SWAP"
    r"|MAKE_(CELL|FUNCTION)|SET_FUNCTION_ATTRIBUTE|COPY_FREE_VARS"
    r"|LOAD_(ASSERTION_ERROR|COMMON_CONSTANT)|RAISE_VARARGS|RERAISE"
)
_MISSING, _UNKNOWN = object(), object()


class _Unproven(Exception):
    pass


class Proof:
    """Get one from `prove`. It rests on the attributes and globals that the code reads."""

    def __init__(self, module: nn.Module) -> None:
        self._layers = set(module.modules())
        self._tensors = {id(t) for layer in self._layers for t in own_tensors(layer).values()}
        self._premises: dict[tuple[int, str], tuple[Any, str, Any]] = {}
        self._followed: set[Any] = set()
        own = [layer for layer in self._layers if not is_plain_layer(layer)]
        self.is_of_stock_layers = not own
        for layer in own:
            _require(_is_called_as_usual(layer))
            _require(all(t is None or is_ordinary(t) for t in own_tensors(layer).values()))
        for layer in own:  # only now is it safe to read their attributes
            if type(layer) not in _CONTAINERS:
                self._check_value(self._read(layer, "forward"))

    def holds(self) -> bool:
        """Whether all that the code reads is as it was. Quick enough for every step."""
        for owner, name, value in self._premises.values():
            now = _look_up(owner, name)
            if now is not value and not (type(now) is MethodType and now == value):
                return False
        return True

    def _read(self, owner: Any, name: str) -> Any:
        value = _look_up(owner, name)
        self._premises[id(owner), name] = owner, name, value
        return value

    def _is_layer(self, value: Any) -> bool:
        return issubclass(type(value), nn.Module) and value in self._layers

    def _check_value(self, value: Any) -> None:
        kind = type(value)
        if kind in _CONSTANTS or self._is_layer(value) or _is_known_function(value):
            return
        if kind in (tuple, torch.Size):
            for item in value:
                self._check_value(item)
        elif kind is MethodType and self._is_layer(value.__self__):
            is_stock = value.__func__ is nn.Sequential.forward or (
                is_plain_layer(value.__self__) and value == value.__self__.forward
            )
            if not is_stock:
                self._check_function(value.__func__, value.__self__)
        elif kind in (Tensor, nn.Parameter):
            _require(id(value) in self._tensors and not vars(value))
        else:
            self._check_function(value)

    def _check_function(self, function: Any, layer: nn.Module | None = None) -> None:
        _require(type(function) is FunctionType and not vars(function))
        if (function, layer) in self._followed:
            return
        self._followed.add((function, layer))
        code = function.__code__
        self._check_value(function.__defaults__)
        self._check_value(tuple((function.__kwdefaults__ or {}).values()))
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        known = {name: self._read(cell, "cell_contents") for name, cell in cells}
        if layer is not None and code.co_argcount:
            known[code.co_varnames[0]] = layer
        self._check_code(code, function, known)

    def _check_code(self, code: CodeType, function: Any, known: dict[str, Any]) -> None:
        """`known` has the variables whose values are certain: `self`, and those of a closure."""
        top = _UNKNOWN  # of the stack, followed through chains such as `torch.nn.functional.relu`
        for operation, argument in _instructions(code):
            if operation == "attribute" and (_is_namespace(top) or self._is_layer(top)):
                top = self._read(top, argument)
                continue
            if top is not _UNKNOWN:  # it may go anywhere from here
                self._check_value(top)
            top = _UNKNOWN
            if operation == "attribute":
                self._check_attribute_of_anything(argument)
            elif operation == "global":
                top = self._read(function.__globals__, argument)
                top = function.__builtins__.get(argument, top) if top is _MISSING else top
            elif operation == "load":
                top = known.get(argument, _UNKNOWN)
            elif operation == "store":
                _require(argument not in known and argument not in code.co_freevars)
            else:
                _require(operation == "local")
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                shared = {name: known[name] for name in inner.co_freevars if name in known}
                self._check_code(inner, function, shared)

    def _check_attribute_of_anything(self, name: str) -> None:
        """Its owner may be a tensor, or any of the layers."""
        values = [self._read(layer, name) for layer in self._layers if hasattr(layer, name)]
        if name not in _ATTRIBUTES:
            _require(bool(values) and not hasattr(Tensor, name))
        # Such as `to` and `append`. If one does change a layer, its fingerprint shows that.
        of_torch = [getattr(kind, name, None) for kind in (nn.Sequential, nn.ModuleList)]
        for value in values:
            if not (name in _ATTRIBUTES and getattr(value, "__func__", _MISSING) in of_torch):
                self._check_value(value)


def prove(module: object) -> Proof | None:
    """Return the proof that a call of the module, as it is now, only calls kernels."""
    try:
        return Proof(module) if isinstance(module, nn.Module) and available() else None
    except _Unproven:
        return None


def _require(condition: bool) -> None:
    if not condition:
        raise _Unproven


def _look_up(owner: Any, name: str) -> Any:
    if type(owner) is ModuleType:
        owner = vars(owner)  # torch imports some of its names on demand
    try:
        return owner[name] if type(owner) is dict else getattr(owner, name)
    except KeyError, AttributeError, ValueError:  # the last is an empty cell's
        return _MISSING


def _is_namespace(value: Any) -> bool:
    return any(value is namespace for namespace in _NAMESPACES)


def _is_known_function(value: Any) -> bool:
    return id(value) in _known_functions()


@cache
def _known_functions() -> dict[int, Any]:
    def is_torchs(function: Any) -> bool:  # and not a user's replacement
        if type(function) is FunctionType:
            return function.__globals__.get("__name__", "").startswith("torch.")
        return type(function) is BuiltinFunctionType

    found = (vars(space).get(name) for space in (torch, functional) for name in OPERATIONS)
    return {id(function): function for function in (*_BUILTINS, *filter(is_torchs, found))}


def _is_called_as_usual(layer: nn.Module) -> bool:
    """Whether nothing but `forward` replaces a part of torch's, and no attribute is computed."""
    kind = type(layer)
    own_classes = [] if kind in _CONTAINERS else [c for c in kind.__mro__ if c not in _BASES]
    for owner in (layer, *own_classes):
        for name, value in vars(owner).items():
            is_computed = hasattr(type(value), "__get__")
            if not (is_computed or callable(value)) or name in _NOT_IN_A_CALL:
                continue
            replaces = name.startswith("__") or hasattr(nn.Sequential, name)
            if replaces and (name != "forward" or owner is layer):
                return False
            if is_computed and type(value) not in (FunctionType, staticmethod):
                return False
    return not has_hooks(layer)


@lru_cache(256)
def _instructions(code: CodeType) -> list[tuple[str, Any]]:
    return list(_simplified(code))


def _simplified(code: CodeType) -> Iterator[tuple[str, Any]]:
    """Sort the instructions of each version of Python into the few kinds that matter."""
    for instruction in dis.get_instructions(code):
        name, argument = instruction.opname, instruction.argval
        if instruction.is_jump_target:  # another path may bring another value
            yield "local", None
        if name in ("LOAD_ATTR", "LOAD_METHOD"):
            yield "attribute", argument
        elif name == "LOAD_GLOBAL":
            yield "global", argument
        elif accesses := re.findall("(LOAD|STORE)_(?:FAST|DEREF)", name):  # some do two at once
            variables = argument if isinstance(argument, tuple) else [argument]
            yield from zip(map(str.lower, accesses), variables, strict=True)
        elif name != "EXTENDED_ARG":
            yield "local" if _LOCAL_INSTRUCTION.fullmatch(name) else "other", None
