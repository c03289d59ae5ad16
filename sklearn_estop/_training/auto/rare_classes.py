"""Fits the built-in module's defaults to imbalanced classes."""

import math

import numpy as np
import torch

from ..batches import Batches
from ..skorch.net import Net

_RARE_BELOW = 0.05
_RARE_ROWS_IN_A_BATCH = 2.5
_FEWEST_BATCHES = 8
_FEW_RARE_ROWS = 100


@torch.no_grad()
def start_at_the_prior(net: Net, train: Batches) -> None:
    """Or the hidden layers are first spent on the base rates."""
    if net.settings_.module is not None or net.head_.kind == "values":
        return
    last = net.module_.layers[-1]
    prior = net.head_.constant(train.y, train.weight, len(last.bias))
    are_exclusive = net.head_.kind == "classes" and len(prior) > 1
    last.bias.copy_(torch.from_numpy(prior - are_exclusive * prior.mean()).to(last.bias.dtype))
    if _rare_share(net, train) is not None:
        last.weight.mul_(0.3)  # nearer still


def calm_the_steps(net: Net, train: Batches, chooses_batch_size: bool) -> None:
    """Adam takes a full step on a batch without one rare row, and learns a few rows by heart."""
    if (share := _rare_share(net, train)) is None:
        return
    if chooses_batch_size:
        wanted = min(round(_RARE_ROWS_IN_A_BATCH / share), len(train) // _FEWEST_BATCHES)
        net.batch_size = max(net.batch_size, min(wanted, net.inputs_.batch_rows, 1024))
    # The gradients of sparse columns, and of one label among many, are small with good reason.
    is_dense = train.y.ndim == 1 and not train.is_sparse
    if is_dense and not net.history and "optimizer__eps" not in net.settings_.routed:
        noise = math.sqrt(share / net.batch_size)
        eps = 0.6 * noise * min(1.0, _FEW_RARE_ROWS / (share * len(train)))
        for group in net.optimizer_.param_groups:
            group["eps"] = max(group["eps"], eps)


def _rare_share(net: Net, train: Batches) -> float | None:
    """Return the share of the rows outside the commonest class, or with the commonest label.

    It is None unless that share is small, and the module, criterion and optimizer are all ours.
    """
    settings = net.settings_
    is_ours = settings.module is settings.criterion is settings.optimizer is None
    if not is_ours or net.head_.kind == "values" or net.n_rows_ is None:
        return None
    if train.y.ndim == 2:
        share = np.average(train.y == 1, axis=0, weights=train.weight).max()
    else:
        counts = np.bincount(train.y, train.weight)
        share = 1 - counts.max() / counts.sum()
    return float(share) if 0 < share < _RARE_BELOW else None
