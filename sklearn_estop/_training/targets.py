"""Turns y into the tensor that the criterion takes, and back."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._model.head import Head
from .._model.inputs import InputSpec, is_whole
from .criteria import BINARY, ELEMENTWISE, ModuleLoss, kind_of, setting


class Targets:
    """The user's code sees y as `natural`: class numbers, 0 and 1, or values in their own units."""

    def __init__(self, criterion: Any, head: Head, inputs: InputSpec) -> None:
        self._head, self._inputs, self._kind = head, inputs, kind_of(criterion)
        kind, width = self._kind, head.n_outputs
        self.takes_classes = (
            head.kind == "classes"
            and not issubclass(kind, ELEMENTWISE)
            and (width > 1 or issubclass(kind, nn.CrossEntropyLoss | nn.NLLLoss))
        )
        # A binary loss judges two outputs by their difference, so `pos_weight` keeps its meaning.
        pos_weight = setting(criterion, "pos_weight")
        self.takes_log_odds = (
            (head.kind, width) == ("classes", 2)
            and issubclass(kind, BINARY)
            and (pos_weight is None or pos_weight.numel() == 1)
        )
        self._is_flat = head.form != "table" and head.shape != (1,)
        self._keeps_integers = head.form == "given" and head.is_whole and head.scale is None
        self._keeps_integers &= head.kind == "values" or kind is ModuleLoss
        self._keeps_integers &= head.kind != "labels"

    def tensor(self, y: np.ndarray) -> Tensor:
        head, inputs = self._head, self._inputs
        if head.kind == "classes":
            codes = torch.from_numpy(y.astype(np.int64)).to(inputs.device)
            return codes.clamp_(min=-100) if head.by_position else self.of_classes(codes)
        y = y[:, None] if y.ndim == 1 and not self._is_flat else y
        if head.scale is not None:
            y = (y - head.center) / head.scale
        if self._keeps_integers and is_whole(y):
            return torch.from_numpy(y.astype(np.int64)).to(inputs.device)
        return self._signed(inputs.floats(y))

    def of_classes(self, y: Tensor) -> Tensor:
        """y holds class numbers, or shares of the classes, as mixup makes them."""
        if self.takes_classes or (self._keeps_integers and not y.is_floating_point()):
            return y
        width = self._head.n_outputs
        if width == 1 or self.takes_log_odds:
            y = y[:, -1] if y.ndim == 2 else y
            y = y if self._is_flat and width == 1 else y[:, None]
        elif y.ndim == 1:
            y = y[:, None] == torch.arange(width, device=y.device)
        return self._signed(y.to(self._inputs.float_dtype))

    def natural(self, target: Tensor) -> Tensor:
        head = self._head
        if head.kind == "values":
            target = target[:, 0] if target.shape[1:] == (1,) != head.shape else target
            return target if head.scale is None else target * self._scale(1) + self._scale(0)
        if head.by_position or not target.is_floating_point() or self.takes_classes:
            return target
        target = (target + 1) / 2 if issubclass(self._kind, nn.SoftMarginLoss) else target
        if head.kind == "labels":
            return target
        table = target.reshape(len(target), -1)
        return (table[:, 0] > 0.5).long() if table.shape[1] == 1 else table.argmax(1)

    def of_natural(self, y: Tensor) -> Tensor:
        head = self._head
        if head.kind == "classes":
            return y if head.by_position else self.of_classes(y)
        y = y[:, None] if y.ndim == 1 and not self._is_flat else y
        if head.scale is not None:
            y = (y - self._scale(0)) / self._scale(1)
        return y if self._keeps_integers else self._signed(y.to(self._inputs.float_dtype))

    def for_callbacks(self, target: Tensor) -> Tensor:
        """As `natural`, but exact, for callbacks that score."""
        if self._head.kind == "values":
            return torch.from_numpy(self._head.to_own_units(target.cpu().double().numpy()))
        natural = self.natural(target)
        return natural.round().long() if self._head.kind == "labels" else natural

    def _signed(self, y: Tensor) -> Tensor:
        return 2 * y - 1 if issubclass(self._kind, nn.SoftMarginLoss) else y

    def _scale(self, which: int) -> Tensor:
        values: Any = (self._head.center, self._head.scale)[which]
        return self._inputs.floats(values)
