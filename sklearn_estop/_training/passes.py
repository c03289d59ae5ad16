"""Passes over all the rows of one side, a chunk at a time."""

from collections.abc import Iterator

import torch
from torch import Tensor

from .._model.inputs import call
from .batches import Batch, Batches, batch_sizes
from .loss import Loss
from .skorch.net import Net


def in_chunks(net: Net, rows: Batches) -> Iterator[Batch]:
    return rows.batches(batch_sizes(len(rows), net.inputs_.chunk_rows))


def full_gradient(
    net: Net, loss: Loss, train: Batches, weights: list[Tensor], training: bool
) -> tuple[float, list[Tensor]]:
    """Return the mean of the batches' losses on all rows, and its gradient."""
    values, totals = [], [torch.zeros_like(weight) for weight in weights]
    with torch.enable_grad():
        for batch in in_chunks(net, train):
            value = loss(call(net.module_, batch.x), batch.y, batch.weight, training)
            share = (net.batch_size if loss.sums else len(batch.y)) / len(train)
            values.append((value.detach(), share))
            grads = torch.autograd.grad(value, weights, allow_unused=True)
            for total, grad in zip(totals, grads, strict=True):
                if grad is not None:
                    total.add_(grad, alpha=share)
    return sum(float(value) * share for value, share in values), totals
