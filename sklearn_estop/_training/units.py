"""Relates the loss on a scaled y to the loss in the units of y."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._model.head import Head, main_output
from .criteria import DISTANCES, is_own, kind_of, without_reduction
from .named_losses import NamedLoss

Judge = Callable[[Any, Tensor], Tensor]


class Units:
    """`factor` turns the trained loss into the reported one. It is None where no one number does.

    With `judges_own_units`, only the module's output is scaled: the criterion gets it back in the
    units of y, so it means what the user meant. Otherwise it gets y scaled, as if by hand.
    """

    def __init__(self, criterion: Any, head: Head, is_default: bool) -> None:
        self.factor: float | None = 1.0
        self.judges_own_units = self.is_unknown = False
        self._head, self._on_device = head, dict[Any, tuple[Tensor, Tensor]]()
        if (scale := head.scale) is None:
            return
        kind, own = kind_of(criterion), is_own(criterion)
        self._is_distance = issubclass(kind, DISTANCES) and not own
        self._counts = issubclass(kind, nn.PoissonNLLLoss)
        one_scale = np.ptp(scale) == 0
        scales_freely = one_scale and kind in (nn.MSELoss, nn.L1Loss)
        if isinstance(criterion, NamedLoss):
            self._is_distance = criterion.link is None
            is_alike = one_scale or not criterion.power
            self.factor = float(scale.flat[0]) ** criterion.power if is_alike else None
        elif self._counts or (head.may_drop_scale and not is_default and not scales_freely):
            self.judges_own_units = True
            if self._is_distance:  # the loss of an error of one standard deviation
                error = torch.from_numpy(scale)
                self.factor = float(without_reduction(criterion)(error, 0 * error).mean())
            elif self._counts:
                self.factor = float(scale.mean())
        elif self._is_distance:
            power = 2 if issubclass(kind, nn.MSELoss | nn.HuberLoss) else 1
            self.factor = float(scale.flat[0]) ** power if one_scale else None
        else:
            self.is_unknown = bool(one_scale)

    def calibrate(self, judge: Judge, output: Any, target: Tensor) -> None:
        """Report the user's own criterion in the units of y, if it is a power of the error."""
        scale: Any = self._head.scale
        doubled = _with_prediction(output, 2 * main_output(output) + 1)
        growth = (judge(doubled, 2 * target + 1) / judge(output, target)).item()
        for power in (1, 2):
            if math.isclose(growth, 2**power, rel_tol=1e-3):
                self.factor = float(scale.flat[0]) ** power

    def unscaled(self, output: Any, target: Tensor) -> tuple[Any, Tensor]:
        """Return the output and the target in the units of y, up to an offset that cancels."""
        if target.device not in self._on_device:
            # Large counts have a large loss, of which only the last digits vary.
            dtype = torch.float32 if target.device.type == "mps" else torch.float64
            parts = torch.tensor(np.array([self._head.scale, self._head.center]), dtype=dtype)
            self._on_device[target.device] = tuple(parts.to(target.device))
        scale, center = self._on_device[target.device]
        predicted = main_output(output).reshape(target.shape)
        predicted = predicted + scale.log() if self._head.link == "exp" else predicted * scale
        target = target * scale
        if not (self._is_distance or self._counts):
            predicted, target = predicted + center, target + center
        return _with_prediction(output, predicted), target


def _with_prediction(output: Any, predicted: Tensor) -> Any:
    return (predicted, *output[1:]) if type(output) is tuple else predicted
