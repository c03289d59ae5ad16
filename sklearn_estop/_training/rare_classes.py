"""Fits the built-in module's defaults to imbalanced classes."""

import math

import numpy as np
import torch

from .batches import Batches
from .skorch.net import Net

_RARE_BELOW = 0.05
_RARE_ROWS_IN_A_BATCH = 2.5
_FEWEST_BATCHES = 8
_FEW_RARE_ROWS = 100


@torch.no_grad()
def start_at_the_prior(net: Net, train: Batches) -> None:
    """Or the hidden layers are first spent on the base rates."""
    bias = net.module_.layers[-1].bias
    prior = net.head_.constant(train.y, train.weight, len(bias))
    are_exclusive = net.head_.kind == "classes" and len(bias) > 1
    bias.copy_(torch.from_numpy(prior - are_exclusive * prior.mean()).to(bias.dtype))


def calm_the_steps(net: Net, train: Batches, chooses_batch_size: bool) -> None:
    """Adam takes a full step on a batch without one rare row, and learns a few rows by heart."""
    settings = net.settings_
    is_ours = settings.module is settings.criterion is settings.optimizer is None
    if not is_ours or net.head_.kind == "values" or net.n_rows_ is None:
        return
    if not 0 < (share := _rare_share(train)) < _RARE_BELOW:
        return
    if chooses_batch_size:
        wanted = min(round(_RARE_ROWS_IN_A_BATCH / share), len(train) // _FEWEST_BATCHES)
        net.batch_size = max(net.batch_size, min(wanted, net.inputs_.chunk_rows, 1024))
    # The gradients of sparse columns, and of one label among many, are small with good reason.
    is_dense = train.y.ndim == 1 and not train.is_sparse
    if is_dense and not net.history and "optimizer__eps" not in settings.routed:
        net.module_.layers[-1].weight.data.mul_(0.3)  # nearer to the prior
        noise = math.sqrt(share / net.batch_size)
        for group in net.optimizer_.param_groups:
            eps = 0.6 * noise * min(1.0, _FEW_RARE_ROWS / (share * len(train)))
            group["eps"] = max(group["eps"], eps)


def _rare_share(train: Batches) -> float:
    """The share of the rows outside the commonest class, or of those with the commonest label."""
    if train.y.ndim == 2:
        return float(np.average(train.y, axis=0, weights=train.weight).max())
    counts = np.bincount(train.y, train.weight)
    return float(1 - counts.max() / counts.sum())
