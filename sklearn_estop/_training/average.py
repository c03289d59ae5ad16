"""A moving average of the weights, with BatchNorm statistics to match."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from .._fast.private_api import BatchNorm, copy_each, lerp_each
from .._model.inputs import call
from .batches import Batch, Batches
from .seeding import Purpose, Seeds
from .skorch.net import Net
from .snapshot import Snapshot

_BATCH_NORM_ROWS = 2048
# The average looks back over this share of the steps so far, which depends on neither `patience`
# nor `max_iter`. The share starts at zero, as lagging costs most while the weights move fast.
_MEMORY = 1 / 3
_WARM_UP_STEPS = 60


class Average:
    """Follows every weight that is, or at some time was, trained."""

    def __init__(self, steps_done: int) -> None:
        self._steps = steps_done
        self._weights: list[Tensor] = []
        self._means: list[Tensor] = []
        self._spares: list[Tensor] = []
        self._norms: list[BatchNorm] = []

    def follow(self, weights: Iterable[Tensor], module: nn.Module) -> None:
        """Take on these weights, and the BatchNorm layers that learn. Call it in training mode."""
        norms = (layer for layer in module.modules() if isinstance(layer, BatchNorm))
        self._norms = [layer for layer in norms if layer.training and layer.track_running_stats]
        known = set(self._weights)
        for weight in weights:
            if weight not in known:
                self._add(weight, weight)

    def _add(self, weight: Tensor, mean: Tensor) -> None:
        self._weights.append(weight)
        self._means.append(mean.detach().clone())
        self._spares.append(torch.empty_like(weight))

    def update(self) -> None:
        share = 1 / (1 + _MEMORY * self._steps**2 / (self._steps + _WARM_UP_STEPS))
        self._steps += 1
        with torch.no_grad():
            lerp_each(self._means, self._weights, share)

    @contextmanager
    def loaded(self, module: nn.Module, sample: Iterable[Batch]) -> Iterator[None]:
        """Put the average into the module for a while. BatchNorm is measured on `sample`."""
        statistics = [Snapshot(layer) for layer in self._norms]
        with torch.no_grad():
            copy_each(self._spares, self._weights)
        try:
            with torch.no_grad():
                copy_each(self._weights, self._means)
                if self._norms:
                    self._measure_batch_norms(module, sample)
            yield
        finally:
            with torch.no_grad():
                copy_each(self._weights, self._spares)
            for snapshot in statistics:
                snapshot.restore()

    def _measure_batch_norms(self, module: nn.Module, sample: Iterable[Batch]) -> None:
        """Set the layers' statistics to those of the present weights, with dropout off."""
        module.eval()
        momenta = [layer.momentum for layer in self._norms]
        try:
            for layer in self._norms:
                layer.reset_running_stats()
                layer.momentum, layer.training = None, True  # a plain mean over the batches
            for batch in sample:
                call(module, batch.x)
        finally:
            for layer, momentum in zip(self._norms, momenta, strict=True):
                layer.momentum, layer.training = momentum, False

    def state_dict(self, weights: list[Tensor]) -> dict[str, Any]:
        means = {w: mean.clone() for w, mean in zip(self._weights, self._means, strict=True)}
        return {"steps": self._steps, "means": [means.get(weight) for weight in weights]}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], weights: list[Tensor]) -> "Average":
        average = cls(state["steps"])
        for weight, mean in zip(weights, state["means"], strict=True):
            if mean is not None:
                average._add(weight, mean)
        return average


def norm_batches(net: Net, train: Batches, seeds: Seeds) -> Iterator[Batch]:
    """Yield the training rows on which BatchNorm is measured, the same ones each time."""
    total = min(len(train), _BATCH_NORM_ROWS)
    count = math.ceil(total / max(net.inputs_.chunk_rows, net.batch_size))
    order = seeds.generator(Purpose.WATCH).choice(len(train), total, replace=False)
    yield from train.batches([total // count] * count, order)
