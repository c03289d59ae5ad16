"""A moving average of the weights, with BatchNorm statistics to match."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from .._fast.private_api import BatchNorm, copy_each, lerp_each
from .._model.inputs import call
from .._model.snapshot import Snapshot
from .batches import Batches
from .loss import Loss
from .seeding import Purpose, Seeds
from .skorch.net import Net

_BATCH_NORM_ROWS = 2048
# The average looks back over this share of the steps so far, which depends on neither `patience`
# nor `max_iter`. The share starts at zero, as lagging costs most while the weights move fast.
_MEMORY = 1 / 3
_WARM_UP_STEPS = 60


class Average:
    """Follows every weight that is, or at some time was, trained, unless a callback has edited it.

    An edit may be a constraint, such as pruning or a unit norm, which a mean would break.
    """

    def __init__(self, steps_done: int) -> None:
        self._steps = steps_done
        self._weights: list[Tensor] = []
        self._means: list[Tensor] = []
        self._spares: list[Tensor] = []
        self._edited: set[Tensor] = set()
        self._is_marked = self._has_half_precision = False
        self._statistics: dict[BatchNorm, Tensor] = {}

    def follow(self, weights: Iterable[Tensor]) -> None:
        known = {*self._weights, *self._edited}
        for weight in weights:
            if weight not in known:
                self._add(weight, weight)

    def _add(self, weight: Tensor, mean: Tensor) -> None:
        # In half precision, a small share of a step would be rounded away.
        self._has_half_precision |= weight.element_size() < 4
        self._weights.append(weight)
        self._means.append(_widened(mean.detach()).clone())
        self._spares.append(weight.detach().clone())

    def begin_epoch(self, module: nn.Module) -> None:
        """Note BatchNorm's statistics. Those that training leaves as they are stay so."""
        norms = (layer for layer in module.modules() if isinstance(layer, BatchNorm))
        self._statistics = {n: n.running_mean.clone() for n in norms if n.running_mean is not None}

    def update(self) -> None:
        share = 1 / (1 + _MEMORY * self._steps**2 / (self._steps + _WARM_UP_STEPS))
        self._steps += 1
        ends = list(map(_widened, self._weights)) if self._has_half_precision else self._weights
        lerp_each(self._means, ends, share)

    @torch.no_grad()
    def restart(self) -> None:
        copy_each(self._means, self._weights)

    @torch.no_grad()
    def mark(self) -> None:
        """Note the weights, before callbacks get to see them."""
        copy_each(self._spares, self._weights)
        self._is_marked = True

    def drop_edited(self) -> None:
        """Stop following the weights that have changed since the mark."""
        for place in reversed(range(len(self._weights))) if self._is_marked else ():
            if not torch.equal(self._weights[place], self._spares[place]):
                self._edited.add(self._weights.pop(place))
                del self._means[place], self._spares[place]
        self._is_marked = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Go on looking for the edits of callbacks after a check in mid-epoch."""
        was_marked = self._is_marked
        self.drop_edited()
        yield
        if was_marked:
            self.mark()

    @contextmanager
    def loaded(self, module: nn.Module, show_rows: Callable[[], None]) -> Iterator[None]:
        """Put the average into the module for a while. BatchNorm is measured in `show_rows`."""
        norms = [n for n, old in self._statistics.items() if not torch.equal(n.running_mean, old)]
        before = Snapshot(module) if norms else None  # other buffers may learn from the rows too
        self.mark()
        try:
            with torch.no_grad():
                copy_each(self._weights, self._means)
            if norms:
                _measure_batch_norms(module, norms, show_rows)
            yield
        finally:
            with torch.no_grad():
                copy_each(self._weights, self._spares)
            if before:
                before.restore()
            self._is_marked = False

    def state_dict(self, net: Net) -> dict[str, Any]:
        """Weights and layers go by their places in the net."""
        with self.paused():
            means, weights = dict(zip(self._weights, self._means, strict=True)), net.weights()
        return {
            "steps": self._steps,
            "means": [means.get(weight) for weight in weights],
            "edited": [place for place, weight in enumerate(weights) if weight in self._edited],
            "is_marked": self._is_marked,
            "statistics": [self._statistics.get(layer) for layer in net.module_.modules()],
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], net: Net) -> Average:
        average, weights = cls(state["steps"]), net.weights()
        for weight, mean in zip(weights, state["means"], strict=True):
            if mean is not None:
                average._add(weight, mean)
        average._edited = {weights[place] for place in state["edited"]}
        average._is_marked = state["is_marked"]
        pairs = zip(net.module_.modules(), state["statistics"], strict=True)
        average._statistics = {layer: mean for layer, mean in pairs if mean is not None}
        return average


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.element_size() < 4 else tensor


def _measure_batch_norms(module: nn.Module, norms: list[Any], show: Callable[[], None]) -> None:
    """Set the layers' statistics to those of the present weights, with dropout off."""
    module.eval()
    momenta = [layer.momentum for layer in norms]
    try:
        for layer in norms:
            layer.reset_running_stats()
            layer.momentum, layer.training = None, True  # a plain mean over the batches
        show()
    finally:
        for layer, momentum in zip(norms, momenta, strict=True):
            layer.momentum, layer.training = momentum, False


def show_training_rows(net: Net, loss: Loss, train: Batches, seeds: Seeds) -> None:
    """Run the module on the rows on which BatchNorm is measured, the same ones each time."""
    inputs, total = net.inputs_, min(len(train), _BATCH_NORM_ROWS)
    size = max(inputs.chunk_rows, min(net.batch_size, inputs.micro_batch_size or total))
    count = math.ceil(total / size)
    count = min(count, max(1, total // 2)) if size > 1 else count  # one row has no variance
    sizes = [min(size, total // count)] * count
    for x, y, _ in train.sample(sizes, seeds.generator(Purpose.WATCH)):
        with torch.set_grad_enabled(inputs.needs_grad), inputs.autocast():
            call(net.module_, x, **loss.labels(x, y))
