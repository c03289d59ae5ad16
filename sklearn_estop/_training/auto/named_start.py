"""Starts the built-in module near the best constant of a named loss."""

import numpy as np
import torch

from ..._data.targets import standardisation
from ..batches import Batches
from ..named_losses import NamedLoss
from ..skorch.net import Net

_NEARER = 0.2


@torch.no_grad()
def start_at_the_constant(net: Net, train: Batches) -> None:
    """These losses are lopsided, so a random start would be off to one side."""
    if net.settings_.module is not None or not isinstance(loss := net.criterion_, NamedLoss):
        return
    last, head = net.module_.layers[-1], net.head_
    start = head.constant(train.y, train.weight, len(last.bias), loss.quantile)
    last.bias.copy_(torch.from_numpy(start.ravel()))
    last.weight.mul_(_NEARER)
    if loss.link is not None:  # the logarithm of a y far from zero varies little
        mean, spread = standardisation(train.y, train.weight)
        last.weight.mul_(float(np.mean(spread / np.maximum(mean, spread))))
