"""Every use of torch's private names. `tests/test_internals.py` fails when one changes."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as _module
from torch.optim import Optimizer
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks
from torch.utils._python_dispatch import TorchDispatchMode

BatchNorm = nn.modules.batchnorm._BatchNorm
copy_each = torch._foreach_copy_
lerp_each = torch._foreach_lerp_
norm_each = torch._foreach_norm
fused_adam = torch._fused_adam_
fused_adamw = torch._fused_adamw_

_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")


class OperatorListener(TorchDispatchMode):
    """Sees each kernel that the current thread runs, those of the backward pass too."""

    def __init__(self, heard: Callable[[Any, tuple, dict, Any], None]) -> None:
        super().__init__()
        self._heard = heard

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first kernel imports dynamo, which takes over a second

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self._heard(func, args, kwargs or {}, result)
        return result


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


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


def own_tensors(layer: nn.Module) -> dict[str, Tensor | None]:
    """The layer's parameters and buffers, with the non-persistent and the unset ones."""
    return {**layer._parameters, **layer._buffers}


def has_hooks(layer: nn.Module) -> bool:
    return any(
        getattr(layer, f"_{name}") or getattr(_module, f"_global_{name}") for name in _HOOKS
    ) or any(
        weight is not None and (weight._backward_hooks or weight._post_accumulate_grad_hooks)
        for weight in layer._parameters.values()
    )


def has_step_hooks(optimizer: Optimizer) -> bool:
    own = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    return bool(own or _global_optimizer_pre_hooks or _global_optimizer_post_hooks)


def mark_as_stepped(optimizer: Any) -> None:
    """Tell schedulers what a call of `optimizer.step` would have."""
    optimizer._opt_called = True


def build_without_dynamo(kind: type[Optimizer], *args: Any, **kwargs: Any) -> Optimizer:
    """Build an optimizer without the import of dynamo that `add_param_group` sets off."""
    optimizer: Any = kind.__new__(kind)
    optimizer.add_param_group = partial(vars(Optimizer.add_param_group)["__wrapped__"], optimizer)
    optimizer.__init__(*args, **kwargs)
    del optimizer.add_param_group
    return optimizer
