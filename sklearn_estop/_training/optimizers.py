"""Builds optimizers on their fused kernels, and calls Adam's without the Python around it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Adagrad, Adam, AdamW, Optimizer

from . import internals
from .building import check_arguments

_DECAY_OUTSIDE_THE_GRADIENT = ("AdamW", "Adafactor", "Muon")


def build_optimizer(kind: Any, groups: list[dict], options: dict, sparse_grads: bool) -> Optimizer:
    check_arguments("optimizer", kind, groups, **options)
    weights = [weight for group in groups for weight in group["params"]]
    if not {"fused", "foreach", "differentiable"} & options.keys() and not sparse_grads:
        options = options | _fastest_kernel(kind, groups, options, weights)
    if kind in (Adam, AdamW):
        return internals.build_without_dynamo(kind, groups, **options)
    return kind(groups, **options)


def _fastest_kernel(kind: Any, groups: list[dict], options: dict, weights: list[Tensor]) -> dict:
    devices = ("cpu",) if kind is Adagrad else ("cpu", "cuda")
    fusable = all(
        weight.device.type in devices
        and weight.is_floating_point()
        and (torch.nn.parameter.is_lazy(weight) or weight.is_contiguous())
        for weight in weights
    )
    if kind is SGD and any(settings.get("momentum") for settings in (options, *groups)):
        return {"foreach": True}  # the fused kernel fails on a weight whose gradient starts late
    return {"fused": True} if fusable and kind in (Adam, AdamW, SGD, Adagrad) else {}


def l2_strength(optimizer: Optimizer, group: dict) -> float:
    """Return the multiple of the weights that the optimizer adds to their gradient."""
    names = [kind.__name__ for kind in type(optimizer).__mro__]
    if group.get("decoupled_weight_decay") or set(names) & set(_DECAY_OUTSIDE_THE_GRADIENT):
        return 0.0
    return float(group.get("weight_decay", 0.0))


class DirectAdam:
    """Does what `step` of a fused Adam or AdamW does, on that optimizer's own state."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self._bound: dict[int, tuple[list[bool], Callable[[list[Tensor]], None]]] = {}
        internals.mark_as_stepped(optimizer)

    @staticmethod
    def fits(optimizer: Optimizer) -> bool:
        return (
            type(optimizer) in (Adam, AdamW)
            and not internals.has_step_hooks(optimizer)
            and all(
                group["fused"]
                and not group["capturable"]
                and not torch.is_tensor(group["lr"])
                and len({weight.dtype for weight in group["params"]}) == 1
                for group in optimizer.param_groups
            )
        )

    def step(self, closure: Callable[[], Tensor]) -> None:
        closure()
        for position, group in enumerate(self._optimizer.param_groups):
            grads = [weight.grad for weight in group["params"]]
            active = [grad is not None for grad in grads]
            if position not in self._bound or self._bound[position][0] != active:
                self._bound[position] = active, self._bind(group)
            if any(active):
                with torch.no_grad():
                    self._bound[position][1]([grad for grad in grads if grad is not None])

    def _bind(self, group: dict) -> Callable[[list[Tensor]], None]:
        weights = [weight for weight in group["params"] if weight.grad is not None]
        if any(weight.grad.is_sparse for weight in weights):
            raise ValueError(
                "The module has sparse gradients, which Adam cannot use. Build its embeddings "
                "with sparse=False, or pass optimizer=torch.optim.SparseAdam or SGD."
            )
        states = [self._optimizer.state[weight] for weight in weights]
        names = ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * group["amsgrad"]]
        for weight, state in zip(weights, states, strict=True):
            if not state:
                state["step"] = torch.zeros((), dtype=torch.float32, device=weight.device)
                state.update({name: torch.zeros_like(weight) for name in names})
        # As views of one tensor, all the step counts rise in one call.
        counts = torch.stack([state["step"] for state in states]) if states else torch.zeros(0)
        one, steps = counts.new_ones(()), counts.unbind()
        for state, step in zip(states, steps, strict=True):
            state["step"] = step
        moments = [[state[name] for state in states] for name in names] + [[]] * (3 - len(names))
        decoupled = group.get("decoupled_weight_decay", type(self._optimizer) is AdamW)
        kernel: Any = internals.fused_adamw if decoupled else internals.fused_adam

        def update(grads: list[Tensor]) -> None:
            counts.add_(one)
            kernel(
                weights,
                grads,
                *moments,
                steps,
                lr=group["lr"],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                amsgrad=group["amsgrad"],
                maximize=group["maximize"],
            )

        return update
