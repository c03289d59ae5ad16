"""An epoch of torch's L-BFGS on all rows, made to work on the float32 loss of unscaled columns."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._fast.private_api import BatchNorm
from ..._model.snapshot import leaving_no_trace
from ..batches import Batches
from ..passes import full_gradient
from ..skorch.net import Net

_FEW_WEIGHTS = 500
_EVALUATIONS = 25  # in an epoch
_HISTORY_FLOATS = 2**24
_ROUNDING = 1e-5  # of a loss, at most


class _Point(NamedTuple):
    value: float
    position: Tensor
    gradient: Tensor


def suits(net: Net, train: Batches) -> bool:
    """It needs a precise loss that depends on the weights alone, and pays where they are few."""
    module, weights = net.module_, net.trained_weights()
    layers = [layer for layer in module.modules() if any(True for _ in layer.parameters(False))]
    if not (
        (len(layers) == 1 or sum(w.numel() for w in module.parameters()) <= _FEW_WEIGHTS)
        and all(weight.dtype in (torch.float32, torch.float64) for weight in weights)
        and all(g["lr"] and not g["weight_decay"] for g in net.optimizer_.param_groups)
        and not any(isinstance(layer, BatchNorm) and layer.training for layer in module.modules())
        and not torch.is_autocast_enabled(net.inputs_.device.type)
    ):
        return False
    with leaving_no_trace(module, net.criterion_):
        first, second = (full_gradient(net, train, weights, True)[0] for _ in range(2))
    return math.isclose(first, second, rel_tol=1e-9)


def run_epoch(state: dict[str, Any], net: Net, train: Batches) -> None:
    """Leave the lowest point found in the net. After no gain, the next epoch starts afresh."""
    weights = net.trained_weights()
    if state.get("sizes") != (sizes := [weight.numel() for weight in weights]):
        state.clear()
        state.update(sizes=sizes, scale=_scale_of_weights(net, weights), solver={})
    scale, lows = state["scale"], list[_Point]()
    position = (_flat(weights) / scale).requires_grad_()

    def closure() -> Tensor:
        here = position.detach().clone()
        _assign(weights, here * scale)
        value, grads = full_gradient(net, train, weights, training=True)
        # Torch's thresholds are absolute, and would take a small loss for a flat one.
        unit = state.setdefault("unit", 1e-8 * abs(value) or 1.0)
        point = _Point(value / unit, here, _flat(grads) * scale / unit)
        if not (math.isfinite(value) and point.gradient.isfinite().all()):  # too long a step
            point = _Point(1e30, here, torch.zeros_like(here))
        elif lows:
            point = _without_rounding(point, lows[-1])
        if not lows or point.value < lows[-1].value:
            lows[1:] = [point]  # the first stays
        position.grad = point.gradient
        return torch.tensor(point.value, dtype=torch.float64)

    solver = torch.optim.LBFGS(
        [position],
        max_iter=_EVALUATIONS,
        max_eval=_EVALUATIONS,
        tolerance_grad=0.0,
        history_size=min(100, max(3, _HISTORY_FLOATS // len(scale))),
        line_search_fn="strong_wolfe",
    )
    solver.state[position] = state["solver"]
    solver.step(closure)
    _assign(weights, lows[-1].position * scale)
    if len(lows) == 1:
        state.clear()


def _without_rounding(point: _Point, known: _Point) -> _Point:
    """Rounding hides the gains along a narrow valley, but the slopes at both ends show them."""
    rise = float((known.gradient + point.gradient) @ (point.position - known.position)) / 2
    agrees = math.isclose(known.value + rise, point.value, rel_tol=_ROUNDING)
    return point._replace(value=known.value + rise) if agrees else point


def _scale_of_weights(net: Net, weights: list[Tensor]) -> Tensor:
    """Adam's second moments follow the scales of the columns, which L-BFGS is slow to learn."""
    moments = [net.optimizer_.state.get(w, {}).get("exp_avg_sq", 0 * w) for w in weights]
    sizes = _flat(moments).sqrt()
    typical = sizes[sizes > 0].median() if sizes.any() else 1.0
    return torch.where(sizes > 0, typical / sizes, 1.0).clamp(1e-6, 1e6)


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().cpu().double().flatten() for tensor in tensors])


@torch.no_grad()
def _assign(weights: list[Tensor], flat: Tensor) -> None:
    for weight, values in zip(weights, flat.split([w.numel() for w in weights]), strict=True):
        weight.copy_(values.view(weight.shape).to(weight.dtype))
