"""Passes over all the rows of one side, a chunk at a time."""

from collections.abc import Iterator
from contextlib import contextmanager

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
    values = []
    with torch.enable_grad(), collecting_gradients(weights) as grads:
        for batch in in_chunks(net, train):
            value = loss(call(net.module_, batch.x), batch.y, batch.weight, training)
            share = (net.batch_size if loss.sums else len(batch.y)) / len(train)
            values.append((value.detach(), share))
            (share * value).backward()
    return sum(float(value) * share for value, share in values), grads


@contextmanager
def collecting_gradients(weights: list[Tensor]) -> Iterator[list[Tensor]]:
    """Fill the list with what `backward` adds up in the block, and put the weights' own back.

    `autograd.grad` would miss the layers inside a reentrant checkpoint.
    """
    before, collected = [weight.grad for weight in weights], list[Tensor]()
    try:
        for weight in weights:
            weight.grad = None
        yield collected
        collected += [torch.zeros_like(w) if w.grad is None else w.grad.to_dense() for w in weights]
    finally:
        for weight, grad in zip(weights, before, strict=True):
            weight.grad = grad
