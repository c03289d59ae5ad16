"""Passes over all the rows of one side, a chunk at a time."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from .batches import Batch, Batches
from .skorch.net import Net


def in_chunks(net: Net, rows: Batches) -> Iterator[Batch]:
    return rows.in_order(net.inputs_.chunk_rows)


def full_gradient(
    net: Net, train: Batches, weights: list[Tensor], training: bool
) -> tuple[float, list[Tensor]]:
    """Return the mean of the batches' losses on all rows, and its gradient, in full precision."""
    loss, values, total = net.new_loss(precision="float32"), [], 0.0
    with torch.enable_grad(), collecting_gradients(weights) as grads:
        for batch in in_chunks(net, train):
            value, _ = loss.of(net.module_, *batch, training)
            total += (count := len(batch.y) if loss.sums else loss.count(*batch[1:]))
            share = (net.batch_size if loss.sums else count) / len(train)
            values.append((value.detach(), share))
            (share * value).backward()
    if (factor := len(train) / (total or 1)) != 1:  # positions, whose number was not known
        grads = [factor * grad for grad in grads]
    return factor * sum(float(value) * share for value, share in values), grads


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
