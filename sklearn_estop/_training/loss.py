"""The loss: a criterion, given outputs and targets in the form that it expects, and weights."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor, nn

from .._model.activation import Activation
from .._model.head import Head, log_odds, main_output, one_logit_per_class
from .._model.inputs import InputSpec
from .criteria import (
    BINARY,
    DISTANCES,
    ELEMENTWISE,
    class_weights,
    is_own,
    kind_of,
    setting,
    without_reduction,
)
from .units import Units


def default_criterion(head: Head) -> type[nn.Module]:
    by_kind = {"classes": nn.CrossEntropyLoss, "labels": nn.BCEWithLogitsLoss, "values": nn.MSELoss}
    return by_kind[head.kind]


def n_outputs_for(head: Head, criterion: object) -> int:
    return head.output_widths[-1 if issubclass(kind_of(criterion), BINARY) else 0]


class Loss:
    """Computes a batch's loss from the module's output.

    Weights are scaled over the whole data so that the mean of the batches' losses, by rows, is
    the weighted mean loss for any batch size. `is_default` says that we chose the criterion, and
    `is_built_in` that we chose the module, and so the form of its output.
    """

    def __init__(self, criterion: Any, head: Head, is_default: bool, is_built_in: bool) -> None:
        width, last = head.n_outputs, head.activation
        self._criterion, self._head, self._width = criterion, head, width
        self._activations = {False: last} | ({True: last} if head.kind == "values" else {})
        self._per_row = without_reduction(criterion)
        self._kind = kind = kind_of(criterion)
        _refuse_unsuited(kind, head)
        self.sums = setting(criterion, "reduction") == "sum"
        self._takes_classes = (
            head.kind == "classes"
            and not issubclass(kind, ELEMENTWISE)
            and (width > 1 or issubclass(kind, nn.CrossEntropyLoss | nn.NLLLoss))
        )
        # A binary loss judges two outputs by their difference, so `pos_weight` keeps its meaning.
        pos_weight = setting(criterion, "pos_weight")
        self._takes_log_odds = (
            (head.kind, width) == ("classes", 2)
            and issubclass(kind, BINARY)
            and (pos_weight is None or pos_weight.numel() == 1)
        )
        self._by_class = class_weights(criterion, head)
        self.is_own = is_own(criterion) and not (is_built_in and kind is not object)
        self._predicted = self._adapter()
        self.units = Units(criterion, head, is_default)

    def target_tensor(self, y: np.ndarray, inputs: InputSpec) -> Tensor:
        if self._takes_classes:
            return torch.from_numpy(y.astype(np.int64)).to(inputs.device)
        if self._head.kind == "classes" and self._width > 1 and not self._takes_log_odds:
            y = y[:, None] == np.arange(self._width)
        y = y.reshape(len(y), -1)
        if self._head.scale is not None:
            y = (y - self._head.center) / self._head.scale
        return inputs.floats(2.0 * y - 1 if issubclass(self._kind, nn.SoftMarginLoss) else y)

    def original_target(self, target: Tensor) -> Tensor:
        """Undo `target_tensor`, for callbacks that score."""
        if self._head.kind == "values":
            return torch.from_numpy(self._head.to_own_units(target.cpu().double().numpy()))
        if self._takes_classes:
            return target
        labels = (target > 0).long()
        if self._head.kind == "labels":
            return labels
        return labels[:, 0] if labels.shape[1] == 1 else labels.argmax(1)

    def weight_unit(self, y: np.ndarray, weight: np.ndarray | None) -> float | None:
        """Return what to divide the rows' weights by, or None if all rows count alike."""
        if self._by_class is not None and not self.sums:
            # Torch divides by the sum of these class weights, which differs from batch to batch.
            counts = np.bincount(y, weight, minlength=len(self._by_class))
            return float(counts @ self._by_class.cpu().double().numpy()) / len(y)
        return None if weight is None else float(weight.mean())

    def __call__(
        self, output: Any, target: Tensor, weight: Tensor | None, training: bool
    ) -> Tensor:
        if self.units.judges_own_units:
            return self._in_own_units(output, target, weight) / (self.units.factor or 1.0)
        return self._reduce(self._predicted(output, training), target, weight)

    def reported(self, loss: Tensor, output: Any, target: Tensor, weight: Tensor | None) -> Any:
        """Return the loss to record: a float, or off the CPU a tensor, to avoid waiting for it."""
        if self.units.factor is None:
            with torch.no_grad():
                loss = self._in_own_units(output, target, weight)
        return loss.item() if loss.is_cpu else loss.detach()

    def _in_own_units(self, output: Any, target: Tensor, weight: Tensor | None) -> Tensor:
        output, target = self.units.unscaled(output, target)
        return self._reduce(self._predicted(output, False), target, weight)

    def least(self, y: np.ndarray, weight: np.ndarray | None) -> float:
        """Return the loss of perfect predictions, which for counts is far from zero."""
        if self._kind is not nn.PoissonNLLLoss or setting(self._criterion, "full"):
            return 0.0
        rows = (y - special.xlogy(y, y.clip(0))).reshape(len(y), -1)
        return float(np.average(rows.sum(1) if self.sums else rows.mean(1), weights=weight))

    def _reduce(self, predicted: Any, target: Tensor, weight: Tensor | None) -> Tensor:
        if weight is None:
            loss = self._criterion(predicted, target)
            return loss.mean() if loss.ndim else loss
        losses = self._per_row(predicted, target)
        if losses.shape[:1] != weight.shape:
            named = getattr(self._criterion, "func", self._criterion)
            name = getattr(named, "__name__", type(named).__name__)
            raise ValueError(
                f"The criterion {name} gives one loss for a whole batch, so sample_weight and "
                "class_weight cannot be applied. Have it return one loss per row, or give it a "
                '`reduction` attribute or argument that does so when set to "none".'
            )
        weighted = losses * weight.reshape(-1, *[1] * (losses.ndim - 1))
        if setting(self._criterion, "reduction") == "batchmean":
            return weighted.sum() / len(weight)
        return weighted.sum() if self.sums else weighted.mean()

    def _adapter(self) -> Callable[[Any, bool], Any]:
        kind = self._kind
        if self.is_own and not self._takes_log_odds:
            return self._as_returned
        if self._head.kind != "values":
            if issubclass(kind, nn.CrossEntropyLoss):
                return self._class_logits
            if issubclass(kind, nn.NLLLoss):
                return lambda *output: self._class_logits(*output).log_softmax(1)
            if issubclass(kind, nn.BCELoss):
                return lambda *output: self._binary_logits(*output).sigmoid()
            if issubclass(kind, (*BINARY, nn.MultiLabelSoftMarginLoss)):
                return self._binary_logits
            if issubclass(kind, DISTANCES):  # the targets are 0 and 1
                return self._probabilities
        return self._table

    def _as_returned(self, output: Any, training: bool) -> Any:
        """The user's own criterion may want the rest of a tuple, as in skorch."""
        if type(output) is tuple:
            return (self._table(output), *output[1:])
        return self._table(output) if isinstance(output, Tensor) else output

    def _table(self, output: Any, training: bool = False) -> Tensor:
        output = main_output(output)
        return output if output.ndim == 2 else output.reshape(-1, self._width)

    def _logits(self, output: Any, training: bool) -> Tensor:
        output = self._table(output)
        if training not in self._activations:  # some modules add a softmax in one mode only
            self._activations[training] = Activation.of(output)
        return self._activations[training].undo(output)

    def _binary_logits(self, output: Any, training: bool) -> Tensor:
        logits = self._logits(output, training)
        return log_odds(logits) if self._takes_log_odds else logits

    def _probabilities(self, output: Any, training: bool) -> Tensor:
        logits = self._logits(output, training)
        exclusive = self._head.kind == "classes" and self._width > 1
        return logits.softmax(1) if exclusive else logits.sigmoid()

    def _class_logits(self, output: Any, training: bool) -> Tensor:
        return one_logit_per_class(self._logits(output, training))


def _refuse_unsuited(kind: type, head: Head) -> None:
    one_value = head.kind == "values" and head.width == 1
    if issubclass(kind, nn.CrossEntropyLoss | nn.NLLLoss) and (head.kind == "labels" or one_value):
        what = "one value" if one_value else "independent labels"
        raise ValueError(
            f"The criterion {kind.__name__} chooses one of several classes, but y has {what} for "
            f"each row. Use {default_criterion(head).__name__}, or leave criterion=None."
        )
