"""Every use of torch's private names. None is looked up on import.

The short cuts ask `available` first, and leave the work to the plain step if a name has gone.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

BatchNorm: Any = nn.BatchNorm1d.__base__  # of every kind

_LAYER_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
_LIST_KERNELS = ("_foreach_copy_", "_foreach_lerp_", "_foreach_norm")
_STORAGE_FUNCTIONS = ("_is_cow_tensor", "_data_address", "_construct_storage_from_data_pointer")


@cache
def available() -> bool:
    """Whether this torch has all that the functions below rely on."""
    layer, add = nn.Module(), torch.ops.aten.add.Tensor
    layer.weight = nn.Parameter(torch.ones(1))
    optimizer = AdamW.__new__(AdamW)
    optimizer.__setstate__({"defaults": {}, "param_groups": []})  # as unpickled: without dynamo
    try:
        has_hooks(layer), is_compiled(layer), has_step_hooks(optimizer), _interceptor()
        changes_its_arguments(add), out_variant(add)
        with below_autograd():
            pass
    except AttributeError, ImportError:
        return False
    return has_fused_kernels() and all(hasattr(torch, name) for name in _LIST_KERNELS)


def has_fused_kernels() -> bool:
    return hasattr(torch, "_fused_adam_") and hasattr(torch, "_fused_adamw_")


def fused_adam(decoupled: bool) -> Callable[..., None]:
    return torch._fused_adamw_ if decoupled else torch._fused_adam_


def copy_each(targets: list[Tensor], sources: list[Tensor]) -> None:
    if available() and targets:
        torch._foreach_copy_(targets, sources)
        return
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def lerp_each(targets: list[Tensor], ends: list[Tensor], share: float) -> None:
    if available() and targets:
        with below_autograd():
            torch._foreach_lerp_(targets, ends, share)
        return
    for target, end in zip(targets, ends, strict=True):
        target.lerp_(end.detach(), share)


def norm_each(tensors: list[Tensor]) -> list[Tensor]:
    return list(torch._foreach_norm(tensors) if available() else map(Tensor.norm, tensors))


def below_autograd() -> AbstractContextManager:
    """Like `no_grad`, but quicker to enter, and kernels skip autograd's layers altogether."""
    return torch._C._AutoDispatchBelowADInplaceOrView()


def intercepting(run: Callable[[Any, tuple, dict], Any]) -> AbstractContextManager:
    """Leave each kernel of this thread, the backward pass's too, to `run(operator, args, kw)`."""
    return _interceptor()(run)


@cache
def _interceptor() -> Any:
    from torch.utils._python_dispatch import TorchDispatchMode

    class Interceptor(TorchDispatchMode):
        def __init__(self, run: Callable[[Any, tuple, dict], Any]) -> None:
            super().__init__()
            self._run = run

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # or the first kernel imports dynamo, which takes over a second

        def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            return self._run(func, args, kwargs or {})

    return Interceptor


def has_onednn_linear() -> bool:
    return hasattr(torch.ops.mkldnn, "_linear_pointwise")  # not in every build


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if is_copy_on_write(weight) or (bias is not None and is_copy_on_write(bias)):
        weight, bias = for_reading([weight, bias])
    return torch.ops.mkldnn._linear_pointwise.default._op(x, weight, bias, "none", [], "")


def move_into(target: Tensor) -> Callable[[Tensor], None]:
    """Return a function that gives `target` and its views the values of a new tensor like it.

    Where torch can, the two trade their memory, so the new tensor must not be used again.
    """
    storage: Any = target.untyped_storage()
    can_trade = hasattr(storage, "_swap_data_ptr_") and storage.nbytes() == target.nbytes

    def move(new: Tensor) -> None:
        if can_trade and storage.resizable():  # or a NumPy array points into it
            storage._swap_data_ptr_(new.untyped_storage())
        else:
            target.copy_(new)

    return move


@cache
def has_copy_on_write() -> bool:
    return hasattr(torch, "_lazy_clone") and all(hasattr(torch._C, n) for n in _STORAGE_FUNCTIONS)


def is_ordinary(value: Any) -> bool:
    """Whether it is a dense, real tensor on the CPU: the kind that is copied on write here."""
    return (
        type(value) in (Tensor, nn.Parameter)
        and value.is_cpu
        and value.layout == torch.strided
        and not (value.is_nested or value.is_quantized or value.is_complex() or value.is_neg())
    )


def copy_on_write(tensor: Tensor) -> Tensor | None:
    """Return a copy that shares the tensor's memory until either is written to, if torch can."""
    try:
        return torch._lazy_clone(tensor) if has_copy_on_write() else None
    except RuntimeError:  # the memory is a file's, NumPy's or shared between processes
        return None


def is_copy_on_write(value: Any) -> bool:
    return has_copy_on_write() and is_ordinary(value) and torch._C._is_cow_tensor(value)


def same_memory(first: Any, second: Any) -> bool:
    """Whether one is a `copy_on_write` of the other, and neither has been written to since."""
    return is_copy_on_write(first) and is_copy_on_write(second) and _place(first) == _place(second)


def _place(tensor: Tensor) -> tuple[Any, ...]:
    address = torch._C._data_address(tensor)  # type: ignore[attr-defined]
    return address, tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()


def for_reading(values: list[Any]) -> list[Any]:
    """Spare tensors the copy that oneDNN or `torch.save` would set off, though they only read.

    The stand-ins do not own their memory. Drop them before the tensors change, and never write.
    """
    values, storages = list(values), dict[int, Any]()
    for at, value in enumerate(values):
        if is_copy_on_write(value):
            address, _, *layout = _place(value)
            if address not in storages:
                storages[address] = torch._C._construct_storage_from_data_pointer(
                    address, value.device, value.untyped_storage().nbytes()
                )
            values[at] = value.new_empty(0).set_(storages[address], *layout)
    return values


def changes_its_arguments(operator: Any) -> bool:
    return bool(operator._schema.is_mutable)


@cache
def out_variant(operator: Any) -> tuple[Any, list[str]] | None:
    """Find the overload that writes into given tensors, and the names of those arguments."""

    def inputs(overload: Any) -> list[tuple[str, str]]:
        return [(a.name, str(a.type)) for a in overload._schema.arguments if not a.is_out]

    for name in operator.overloadpacket.overloads():
        overload = getattr(operator.overloadpacket, name)
        outputs = [argument.name for argument in overload._schema.arguments if argument.is_out]
        generated = torch.Tag.generated in overload.tags  # only a call and a copy
        if outputs and not generated and inputs(overload) == inputs(operator):
            return overload._op, outputs
    return None


def has_hooks(layer: nn.Module) -> bool:
    return any(
        getattr(layer, f"_{name}") or getattr(nn.modules.module, f"_global_{name}")
        for name in _LAYER_HOOKS
    ) or any(
        weight is not None and (weight._backward_hooks or weight._post_accumulate_grad_hooks)
        for weight in layer._parameters.values()
    )


def is_compiled(layer: nn.Module) -> bool:
    return layer._compiled_call_impl is not None


def is_watched(module: nn.Module) -> bool:
    """Whether a hook may see what goes into or comes out of one of the built-in module's layers."""
    layers: list[Any] = [module] if available() else []
    for layer in layers:  # quicker than `modules()`, which one row's prediction would feel
        if layer._forward_hooks or layer._forward_pre_hooks:
            return True
        layers += layer._modules.values()
    return not layers


def has_step_hooks(optimizer: Optimizer) -> bool:
    from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

    own = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    return bool(own or _global_optimizer_pre_hooks or _global_optimizer_post_hooks)


def mark_as_stepped(optimizer: Any) -> None:
    """Tell schedulers what a call of `optimizer.step` would have."""
    optimizer._opt_called = True


def own_tensors(layer: nn.Module) -> dict[str, Tensor | None]:
    """The layer's parameters and buffers, with the unset ones, which no public method lists.

    It needs no gate: every pickle of a torch module holds these two names.
    """
    return {**layer._parameters, **layer._buffers}


def own_layers(layer: nn.Module) -> dict[str, nn.Module | None]:
    """The layers directly inside it, with the repeats that `named_children` leaves out."""
    return layer._modules


def gradient_hooks(weight: Tensor) -> list[tuple[Callable, Callable]]:
    """Pair each of a weight's hooks with the method that registers it. `deepcopy` drops them."""
    kinds: dict[Callable, Any] = {
        Tensor.register_hook: getattr(weight, "_backward_hooks", None),
        Tensor.register_post_accumulate_grad_hook: getattr(
            weight, "_post_accumulate_grad_hooks", None
        ),
    }
    return [(method, hook) for method, hooks in kinds.items() for hook in (hooks or {}).values()]
