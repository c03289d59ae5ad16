"""Keeps float16's small gradients from vanishing, with torch's `GradScaler`."""

from collections.abc import Callable

import torch
from torch import Tensor

from .skorch.net import Net

_MOST_TRIES = 32


class LossScaling:
    """Its state lives on the net, so that it goes on in a warm start."""

    def __init__(self, net: Net) -> None:
        if isinstance(net.optimizer_, torch.optim.LBFGS):
            raise ValueError(
                'precision="float16" scales the loss, which L-BFGS cannot follow. Use "bfloat16" '
                'or "float32".'
            )
        if any(weight.dtype == torch.float16 for weight in net.trained_weights()):
            raise ValueError(
                'precision="float16" needs float32 weights. Call float() on the module, or set '
                'precision="float32" to train them as they are.'
            )
        self._net, self.scaler = net, torch.GradScaler(net.inputs_.device.type)
        if state := getattr(net, "loss_scaling_", None):
            self.scaler.load_state_dict(state)

    def step(self, closure: Callable[[], Tensor]) -> None:
        """A step that overflows is tried again, as a skipped one could pass for convergence."""
        for _ in range(_MOST_TRIES):
            before, loss = self.scaler.get_scale(), closure()
            self.scaler.step(self._net.optimizer_)
            self.scaler.update()
            if self.scaler.get_scale() >= before or not loss.isfinite():
                break

    def unscale(self) -> None:
        self.scaler.unscale_(self._net.optimizer_)

    def end_epoch(self) -> None:
        self._net.loss_scaling_ = self.scaler.state_dict()
