"""Measures the weights and the full-data gradient, for the convergence rules."""

import math
from collections.abc import Iterable
from contextlib import nullcontext

import torch
from torch import Tensor

from ..rules._convergence import ratio
from .inputs import call
from .internals import norm_each
from .net import Net
from .objective import Objective
from .optimizers import l2_strength
from .rows import Rows, batch_sizes


def trained_weights(net: Net) -> list[Tensor]:
    groups = net.optimizer_.param_groups
    return [weight for group in groups for weight in group["params"] if weight.requires_grad]


@torch.no_grad()
def norm(tensors: Iterable[Tensor]) -> float:
    listed = list(tensors)
    return math.hypot(*torch.stack(norm_each(listed)).tolist()) if listed else 0.0


def are_finite(weights: list[Tensor]) -> bool:
    # A norm is one fast pass, but it can overflow on finite weights.
    return math.isfinite(norm(weights)) or all(weight.isfinite().all() for weight in weights)


def gradient_norm(net: Net, objective: Objective, rows: Rows) -> float:
    """The norm of the mean loss's gradient over all rows, L2 penalty included, without dropout."""
    net.set_mode(training=False)
    if not (weights := trained_weights(net)):
        return 0.0
    strengths = {
        id(weight): l2_strength(net.optimizer_, group)
        for group in net.optimizer_.param_groups
        for weight in group["params"]
    }
    totals = [weight.detach() * strengths[id(weight)] for weight in weights]
    # cuDNN has no backward pass for recurrent layers in eval mode.
    with torch.backends.cudnn.flags(enabled=False) if weights[0].is_cuda else nullcontext():
        for batch in rows.batches(batch_sizes(len(rows), net.profile_.chunk_rows)):
            loss = objective.loss(call(net.module_, batch.x), batch.y, batch.weight, training=False)
            share = (net.batch_size if objective.sums else len(batch.y)) / len(rows)
            grads = torch.autograd.grad(loss, weights, allow_unused=True)
            for total, grad in zip(totals, grads, strict=True):
                if grad is not None:
                    total.add_(grad, alpha=share)
    return norm(totals)


class Movement:
    """Measures ‖w - w_prev‖ / ‖w‖ from one call to the next."""

    def __init__(self, net: Net) -> None:
        self._net = net
        self._previous = self._copy()

    def measure(self) -> float:
        previous, self._previous = self._previous, self._copy()
        keys = [id(weight) for weight in trained_weights(self._net)]
        now = [self._previous[key] for key in keys]
        moved = norm(self._previous[key] - previous[key] for key in keys if key in previous)
        return ratio(moved, norm(now))

    def _copy(self) -> dict[int, Tensor]:
        return {id(w): w.detach().clone() for _, w in self._net.get_all_learnable_params()}
