"""A moving average of the weights, with BatchNorm statistics to match."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from .inputs import call
from .internals import BatchNorm, copy_each, lerp_each
from .rows import Batch

# The average looks back over this share of the steps so far. It depends on neither `patience`
# nor `max_iter`, and it follows the weights closely while they still move fast.
_MEMORY = 1 / 8


class Average:
    """Follows every weight that is, or at some time was, trained."""

    def __init__(self, steps_done: int = 0) -> None:
        self._steps = steps_done
        self._weights: list[Tensor] = []
        self._means: list[Tensor] = []

    def follow(self, weights: Iterable[Tensor]) -> None:
        known = set(map(id, self._weights))
        for weight in weights:
            if weight.requires_grad and id(weight) not in known:
                self._weights.append(weight)
                self._means.append(weight.detach().clone())

    def update(self) -> None:
        share = 1 / (1 + _MEMORY * self._steps)
        self._steps += 1
        with torch.no_grad():
            lerp_each(self._means, self._weights, share)

    @torch.no_grad()
    def load(self) -> None:
        """Overwrite the weights with their average."""
        copy_each(self._weights, self._means)


def learning_batch_norms(module: nn.Module) -> list[BatchNorm]:
    """The BatchNorm layers whose statistics training moves. Call it in training mode."""
    layers = (layer for layer in module.modules() if isinstance(layer, BatchNorm))
    return [layer for layer in layers if layer.training and layer.track_running_stats]


@torch.no_grad()
def measure_batch_norms(
    module: nn.Module, layers: list[BatchNorm], batches: Iterable[Batch]
) -> None:
    """Set the layers' statistics to those of the present weights, with dropout off."""
    module.eval()
    momenta = [layer.momentum for layer in layers]
    try:
        for layer in layers:
            layer.reset_running_stats()
            layer.momentum, layer.training = None, True  # a plain mean over the batches
        for batch in batches:
            call(module, batch.x)
    finally:
        for layer, momentum in zip(layers, momenta, strict=True):
            layer.momentum, layer.training = momentum, False
