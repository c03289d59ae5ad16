"""The loss: a criterion, given outputs and targets in the form that it expects, and weights."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .inputs import InputTypes
from .task import Ending, Task, main_output, one_logit_per_class

_BINARY = (nn.BCEWithLogitsLoss, nn.BCELoss, nn.SoftMarginLoss)
_ELEMENTWISE = (
    *_BINARY,
    *(nn.MSELoss, nn.L1Loss, nn.SmoothL1Loss, nn.HuberLoss, nn.MultiLabelSoftMarginLoss),
)


def default_criterion(task: Task) -> type[nn.Module]:
    by_kind = {"classes": nn.CrossEntropyLoss, "labels": nn.BCEWithLogitsLoss, "values": nn.MSELoss}
    return by_kind[task.kind]


def n_outputs_for(task: Task, criterion: object) -> int:
    kind = criterion if isinstance(criterion, type) else type(criterion)
    return task.output_widths[-1 if issubclass(kind, _BINARY) else 0]


class Objective:
    """Computes a batch's loss from the module's output.

    Weights are scaled over the whole data so that the mean of the batches' losses, by rows, is
    the weighted mean loss for any batch size.
    """

    def __init__(self, criterion: Any, task: Task, width: int, ending: Ending) -> None:
        self._criterion, self._task, self._width = criterion, task, width
        self._endings = {False: ending} | ({True: ending} if task.kind == "values" else {})
        self._per_row = _without_reduction(criterion)
        self.sums = getattr(criterion, "reduction", None) == "sum"
        self._takes_classes = (
            task.kind == "classes"
            and not isinstance(criterion, _ELEMENTWISE)
            and (width > 1 or isinstance(criterion, nn.CrossEntropyLoss | nn.NLLLoss))
        )
        self._predicted = self._adapter()
        # Under squared error on one scale, the reported loss is a multiple of the trained one.
        self.unit: float | None = 1.0
        if task.scale is not None:
            uniform = type(criterion) is nn.MSELoss and np.ptp(task.scale) == 0
            self.unit = float(task.scale[0]) ** 2 if uniform else None

    def target_tensor(self, y: np.ndarray, types: InputTypes) -> Tensor:
        if self._takes_classes:
            return torch.from_numpy(y.astype(np.int64)).to(types.device)
        if self._task.kind == "classes" and self._width > 1:
            y = y[:, None] == np.arange(self._width)
        y = y.reshape(len(y), -1)
        if self._task.scale is not None:
            y = (y - self._task.center) / self._task.scale
        return types.floats(2.0 * y - 1 if isinstance(self._criterion, nn.SoftMarginLoss) else y)

    def original_target(self, target: Tensor) -> Tensor:
        """Undo `target_tensor`, for callbacks that score."""
        if self._task.kind == "values":
            return torch.from_numpy(self._task.to_own_units(target.cpu().double().numpy()))
        if self._takes_classes:
            return target
        labels = (target > 0).long()
        if self._task.kind == "labels":
            return labels
        return labels[:, 0] if self._width == 1 else labels.argmax(1)

    def weight_unit(self, y: np.ndarray, weight: np.ndarray | None) -> float | None:
        """Return what to divide the rows' weights by, or None if all rows count alike."""
        by_class = getattr(self._criterion, "weight", None)
        if isinstance(self._criterion, nn.CrossEntropyLoss | nn.NLLLoss) and by_class is not None:
            # These divide by the sum of their class weights, which differs from batch to batch.
            counts = np.bincount(y, weight, minlength=len(by_class))
            if not self.sums and self._takes_classes:
                return float(counts @ by_class.cpu().double().numpy()) / len(y)
        return None if weight is None else float(weight.mean())

    def loss(self, output: Any, target: Tensor, weight: Tensor | None, training: bool) -> Tensor:
        return self._reduce(self._predicted(output, training), target, weight)

    @torch.no_grad()
    def loss_in_own_units(self, output: Any, target: Tensor, weight: Tensor | None) -> Tensor:
        """Return the loss on unscaled values, where `unit` cannot convert it."""
        scale, center = (
            torch.as_tensor(part, device=target.device)
            for part in (self._task.scale, self._task.center)
        )
        predicted = main_output(output).reshape(target.shape)
        return self._reduce(predicted * scale + center, target * scale + center, weight)

    def _reduce(self, predicted: Any, target: Tensor, weight: Tensor | None) -> Tensor:
        if weight is None:
            loss = self._criterion(predicted, target)
            return loss.mean() if loss.ndim else loss
        losses = self._per_row(predicted, target)
        if losses.shape[:1] != weight.shape:
            name = getattr(self._criterion, "__name__", type(self._criterion).__name__)
            raise ValueError(
                f"The criterion {name} gives one loss for a whole batch, so sample_weight and "
                "class_weight cannot be applied. Have it return one loss per row, or give it a "
                '`reduction` attribute or argument that does so when set to "none".'
            )
        weighted = losses * weight.reshape(-1, *[1] * (losses.ndim - 1))
        return weighted.sum() if self.sums else weighted.mean()

    def _adapter(self) -> Callable[[Any, bool], Any]:
        criterion = self._criterion
        if self._task.kind != "values":
            if isinstance(criterion, nn.CrossEntropyLoss):
                return self._class_logits
            if isinstance(criterion, nn.NLLLoss):
                return lambda *output: self._class_logits(*output).log_softmax(1)
            if isinstance(criterion, nn.BCELoss):
                return lambda *output: self._logits(*output).sigmoid()
            if isinstance(criterion, _BINARY):
                return self._logits
        if type(criterion).__module__.startswith("torch."):
            return self._table
        # The user's own criterion may want the rest of a tuple, as in skorch.
        return lambda output, _: self._table(output) if isinstance(output, Tensor) else output

    def _table(self, output: Any, training: bool = False) -> Tensor:
        output = main_output(output)
        return output if output.ndim == 2 else output.reshape(-1, self._width)

    def _logits(self, output: Any, training: bool) -> Tensor:
        output = self._table(output)
        if training not in self._endings:  # some modules add a softmax in one mode only
            self._endings[training] = Ending.of(output)
        return self._endings[training].undo(output)

    def _class_logits(self, output: Any, training: bool) -> Tensor:
        return one_logit_per_class(self._logits(output, training))


def _without_reduction(criterion: Any) -> Any:
    if hasattr(criterion, "reduction"):

        def per_row(*arguments: Any) -> Tensor:
            reduction, criterion.reduction = criterion.reduction, "none"
            try:
                return criterion(*arguments)
            finally:
                criterion.reduction = reduction

        return per_row
    if (
        not isinstance(criterion, nn.Module)
        and "reduction" in inspect.signature(criterion).parameters
    ):
        return partial(criterion, reduction="none")
    return criterion
