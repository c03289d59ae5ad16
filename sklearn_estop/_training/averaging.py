"""A moving average of the weights, with BatchNorm statistics to match."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from .inputs import call
from .internals import BatchNorm, copy_each, lerp_each
from .net import Net
from .rows import Batch, Rows
from .seeding import Purpose, Seeds
from .snapshot import Snapshot

_BATCH_NORM_ROWS = 2048
# The average looks back over this share of the steps so far, which depends on neither `patience`
# nor `max_iter`. The share starts at zero, as lagging costs most while the weights move fast.
_MEMORY = 1 / 3
_WARM_UP_STEPS = 60


class Average:
    """Follows every weight that is, or at some time was, trained."""

    def __init__(self, net: Net, train: Rows, seeds: Seeds, steps_done: int) -> None:
        self._net, self._train, self._seeds, self._steps = net, train, seeds, steps_done
        self._weights: list[Tensor] = []
        self._means: list[Tensor] = []
        self._spares: list[Tensor] = []
        self._norms: list[BatchNorm] = []

    def follow(self, weights: Iterable[Tensor]) -> None:
        """Take on these weights, and the BatchNorm layers that learn. Call it in training mode."""
        norms = (layer for layer in self._net.module_.modules() if isinstance(layer, BatchNorm))
        self._norms = [layer for layer in norms if layer.training and layer.track_running_stats]
        known = set(map(id, self._weights))
        for weight in weights:
            if id(weight) not in known:
                self._weights.append(weight)
                self._means.append(weight.detach().clone())
                self._spares.append(torch.empty_like(weight))

    def update(self) -> None:
        share = 1 / (1 + _MEMORY * self._steps**2 / (self._steps + _WARM_UP_STEPS))
        self._steps += 1
        with torch.no_grad():
            lerp_each(self._means, self._weights, share)

    @contextmanager
    def loaded(self) -> Iterator[None]:
        """Put the average into the net for a while."""
        statistics = [Snapshot(layer) for layer in self._norms]
        with torch.no_grad():
            copy_each(self._spares, self._weights)
        try:
            with torch.no_grad():
                copy_each(self._weights, self._means)
                if self._norms:
                    self._measure_batch_norms()
            yield
        finally:
            with torch.no_grad():
                copy_each(self._weights, self._spares)
            for snapshot in statistics:
                snapshot.restore()

    def _measure_batch_norms(self) -> None:
        """Set the layers' statistics to those of the present weights, with dropout off."""
        module = self._net.module_
        module.eval()
        momenta = [layer.momentum for layer in self._norms]
        try:
            for layer in self._norms:
                layer.reset_running_stats()
                layer.momentum, layer.training = None, True  # a plain mean over the batches
            for batch in self._sample():
                call(module, batch.x)
        finally:
            for layer, momentum in zip(self._norms, momenta, strict=True):
                layer.momentum, layer.training = momentum, False

    def _sample(self) -> Iterator[Batch]:
        net, n_rows = self._net, len(self._train)
        total = min(n_rows, _BATCH_NORM_ROWS)
        count = math.ceil(total / max(net.profile_.chunk_rows, net.batch_size))
        order = self._seeds.generator(Purpose.WATCH).choice(n_rows, total, replace=False)
        return self._train.batches([total // count] * count, order)
