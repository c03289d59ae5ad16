"""Builds optimizers on their fused kernels, and restores their state."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Adagrad, Adam, AdamW, Optimizer

from .._fast.private_api import has_fused_kernels
from .._model.build import check_arguments

_DECAY_OUTSIDE_THE_GRADIENT = ("AdamW", "Adafactor", "Muon")


def build_optimizer(kind: Any, groups: list[dict], options: dict, sparse_grads: bool) -> Optimizer:
    check_arguments("optimizer", kind, groups, **options)
    weights = [weight for group in groups for weight in group["params"]]
    if not {"fused", "foreach", "differentiable"} & options.keys() and not sparse_grads:
        options = options | _fastest_kernel(kind, groups, options, weights)
    if kind not in (Adam, AdamW):
        return kind(groups, **options)
    # The decorator on `add_param_group` imports dynamo, which takes over a second.
    optimizer = kind.__new__(kind)
    optimizer.add_param_group = partial(inspect.unwrap(Optimizer.add_param_group), optimizer)
    optimizer.__init__(groups, **options)
    del optimizer.add_param_group
    return optimizer


def _fastest_kernel(kind: Any, groups: list[dict], options: dict, weights: list[Tensor]) -> dict:
    devices = ("cpu",) if kind is Adagrad else ("cpu", "cuda")
    fusable = has_fused_kernels() and all(
        weight.device.type in devices
        and weight.is_floating_point()
        and (torch.nn.parameter.is_lazy(weight) or weight.is_contiguous())
        for weight in weights
    )
    if kind is SGD and any(settings.get("momentum") for settings in (options, *groups)):
        return {"foreach": True}  # the fused kernel fails on a weight whose gradient starts late
    return {"fused": True} if fusable and kind in (Adam, AdamW, SGD, Adagrad) else {}


def has_modes(optimizer: Any) -> bool:
    """Whether it swaps other weights in for evaluation, as schedule-free ones do."""
    return all(callable(getattr(optimizer, name, None)) for name in ("train", "eval"))


def l2_strength(optimizer: Optimizer, group: dict) -> float:
    """Return the multiple of the weights that the optimizer adds to their gradient."""
    names = [kind.__name__ for kind in type(optimizer).__mro__]
    if group.get("decoupled_weight_decay") or set(names) & set(_DECAY_OUTSIDE_THE_GRADIENT):
        return 0.0
    return float(group.get("weight_decay", 0.0))


def load_groups(optimizer: Optimizer, saved: dict[str, Any], weights: Sequence[Tensor]) -> None:
    """Take on the groups of an `optimizer_state`, but keep the kernels chosen for this machine."""
    defaults = optimizer.defaults
    kernels = {name: defaults[name] for name in ("fused", "foreach") if name in defaults}
    optimizer.param_groups[:] = [
        defaults | group | kernels | {"params": [weights[place] for place in group["params"]]}
        for group in saved["groups"]
    ]


def load_moments(optimizer: Optimizer, saved: dict[str, Any], weights: Sequence[Tensor]) -> None:
    optimizer.state.update({weights[place]: state for place, state in saved["state"].items()})
    optimizer.state.update(saved["shared"])
