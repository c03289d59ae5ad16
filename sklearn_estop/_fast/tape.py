"""Records the kernels of one call and runs them again, in the same memory.

For small layers most of a step goes on Python, autograd's bookkeeping and allocation. A tape has
none of those, and no views either: a view of memory that never moves is taken only once. Torch
derives the gradients while the tape listens.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import onednn, private_api

# The functions of these names in `torch` take an operator's arguments, and parse them faster.
_BOUND_IN_TORCH = {
    *("add", "addcmul", "addmm", "baddbmm", "bmm", "cat", "clamp", "cos", "div", "mean", "mm"),
    *("mul", "neg", "sigmoid", "sin", "sub", "sum", "tanh"),
    *("_log_softmax", "_log_softmax_backward_data"),
}
_ELEMENTWISE = {
    *("add", "mul", "relu", "sigmoid", "tanh"),
    *("sigmoid_backward", "tanh_backward", "threshold_backward"),
}
_ONLY_MEMORY = {"empty", "empty_like", "_unsafe_view"}


class Tape:
    """Calls `function` once; afterwards `play` refills `results` from other inputs.

    `playable` is false if a tensor's value reached Python, where it may have steered a branch,
    or may have decided a shape.
    """

    def __init__(
        self, function: Callable[..., Any], inputs: Sequence[Tensor], use_onednn: bool = False
    ) -> None:
        self.playable, self._use_onednn = True, use_onednn
        self._inputs = [tensor.clone() for tensor in inputs]
        self._kernels: list[Callable[[], Any]] = []
        heard: list[tuple[Any, ...]] = []

        def listen(operator: Any, args: tuple, kwargs: dict) -> Any:
            result = onednn.run(operator, args, kwargs) if use_onednn else operator(*args, **kwargs)
            heard.append((operator, args, kwargs, result))
            return result

        with private_api.intercepting(listen):
            self.results = function(*self._inputs)
        overwritten = _inputs_to_overwrite(heard, self.results)
        for operator, *values in heard:
            if not operator.is_view:
                self._add(operator, *_detached(values, overwritten))

    def play(self, inputs: Sequence[Tensor]) -> None:
        with private_api.below_autograd():
            private_api.copy_each(self._inputs, list(inputs))
            for kernel in self._kernels:
                kernel()

    def _add(self, operator: Any, args: list, kwargs: dict, result: Any) -> None:
        name = operator.overloadpacket.__name__
        self.playable &= torch.Tag.dynamic_output_shape not in operator.tags
        if name in _ONLY_MEMORY or torch.Tag.inplace_view in operator.tags:
            self.playable &= torch.Tag.inplace_view not in operator.tags
            return
        outputs = result if isinstance(result, list) else [result]
        complete = all(isinstance(output, Tensor) for output in outputs)
        kernel: Callable[[], Any]
        if private_api.changes_its_arguments(operator):
            kernel = partial(operator, *args, **kwargs)
        elif not any(isinstance(output, Tensor) for output in outputs):
            self.playable = False
            return
        elif self._use_onednn and (product := onednn.product(operator, args, kwargs)):
            kernel = partial(_run_and_move, product, private_api.move_into(outputs[0]))
        elif name in _BOUND_IN_TORCH and operator is not torch.ops.aten.sum.default:  # no `out`
            kernel = partial(getattr(torch, name), *args, **kwargs, out=outputs[0])
        elif name == "ones_like":
            kernel = partial(outputs[0].fill_, 1)
        elif name == "relu":
            kernel = partial(torch.clamp_min, args[0], 0, out=outputs[0])
        elif complete and _keeps_shape(name) and (variant := private_api.out_variant(operator)):
            targets = dict(zip(variant[1], outputs, strict=True))
            kernel = partial(variant[0], *args, **kwargs, **targets)
        else:
            kernel = partial(_run_and_copy, partial(operator, *args, **kwargs), outputs)
        self._kernels.append(kernel)


def _keeps_shape(name: str) -> bool:
    # Losses that reduce use their output as scratch space of another shape.
    return not name.endswith(("_loss", "cross_entropy"))


def _run_and_move(kernel: Callable[[], Tensor], move: Callable[[Tensor], None]) -> None:
    move(kernel())


def _run_and_copy(kernel: Callable[[], Any], outputs: Sequence[Tensor | None]) -> None:
    result = kernel()
    for output, value in zip(
        outputs, [result] if isinstance(result, Tensor) else result, strict=True
    ):
        if output is not None:
            output.copy_(value)


def _inputs_to_overwrite(heard: list[tuple[Any, ...]], results: Any) -> dict[Any, Any]:
    """Map an elementwise result's storage to that of an input which nothing reads afterwards.

    That memory is still in the processor's cache.
    """
    reads = [_storages([args, kwargs]) for _, args, kwargs, _ in heard]
    last_use = {storage: at for at, read in enumerate(reads) for storage in read}
    kept, made, overwritten = set(_storages(results)), set[Any](), dict[Any, Any]()
    for at, (operator, args, _, result) in enumerate(heard):
        made |= set(_storages(result)).difference(reads[at], kept)
        if operator.overloadpacket.__name__ in _ELEMENTWISE and isinstance(args[0], Tensor):
            old, new = args[0].untyped_storage(), result.untyped_storage()
            is_spent = last_use[old] == at and reads[at].count(old) == 1
            if is_spent and {old, new} <= made and _layout(args[0]) == _layout(result):
                overwritten[new] = overwritten.get(old, old)
    return overwritten


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()


def _storages(value: Any) -> list[Any]:
    if isinstance(value, tuple | list | dict):
        items = value.values() if isinstance(value, dict) else value
        return [storage for item in items for storage in _storages(item)]
    return [value.untyped_storage()] if isinstance(value, Tensor) else []


def _detached(value: Any, overwritten: dict[Any, Any]) -> Any:
    if isinstance(value, tuple | list):
        return [_detached(item, overwritten) for item in value]
    if isinstance(value, dict):
        return {key: _detached(item, overwritten) for key, item in value.items()}
    if not isinstance(value, Tensor):
        return value
    if (storage := overwritten.get(value.untyped_storage())) is None:
        return value.detach()
    return value.new_empty(0).set_(storage, *_layout(value)[1:])
