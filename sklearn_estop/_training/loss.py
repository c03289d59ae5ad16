"""The loss: a criterion, given outputs and targets in the form that it expects, and weights."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor, nn

from .._data.positions import IGNORED
from .._model.activation import Activation
from .._model.head import Head, log_odds, main_output, one_logit_per_class
from .._model.inputs import Inputs, InputSpec, call
from .._model.output_shape import misaligned
from .criteria import (
    ADAPTED,
    BINARY,
    DISTANCES,
    ModuleLoss,
    class_weights,
    is_own,
    kind_of,
    setting,
    without_reduction,
)
from .named_losses import NamedLoss
from .targets import Targets
from .units import Units


def default_criterion(head: Head) -> type[nn.Module]:
    by_kind = {"classes": nn.CrossEntropyLoss, "labels": nn.BCEWithLogitsLoss, "values": nn.MSELoss}
    return by_kind[head.kind]


def n_outputs_for(head: Head, criterion: object) -> int | None:
    return head.output_widths[-1 if issubclass(kind_of(criterion), BINARY) else 0] or None


class Loss:
    """Computes a batch's loss from the module's output.

    Weights are scaled over the whole data so that the mean of the batches' losses, by rows, is
    the weighted mean loss for any batch size. `is_default` says that we chose the criterion, and
    `is_built_in` that we chose the module, and so the form of its output.
    """

    def __init__(
        self, criterion: Any, head: Head, inputs: InputSpec, is_default: bool, is_built_in: bool
    ) -> None:
        self._criterion, self._head, self._inputs, last = criterion, head, inputs, head.activation
        self._activations = {False: last} | ({True: last} if head.kind == "values" else {})
        self._per_row = without_reduction(criterion)
        self._kind = kind = kind_of(criterion)
        _refuse_unsuited(kind, head)
        self.sums = setting(criterion, "reduction") == "sum"
        self.targets = Targets(criterion, head, inputs)
        self._by_class = class_weights(criterion, head)
        self.is_own = is_own(criterion) and not (is_built_in and issubclass(kind, ADAPTED))
        self._withstands_outliers = issubclass(kind, NamedLoss) and criterion.quantile is not None
        self._predicted = self._adapter()
        self.units = Units(criterion, head, is_default)

    def weight_unit(self, y: np.ndarray, weight: np.ndarray | None) -> float | None:
        """Return what to divide the rows' weights by, or None if all rows count alike."""
        if self._head.by_position:
            if weight is None:
                return None
            counts = np.where(y >= 0, self._class_factors[np.maximum(y, 0)], 0).reshape(len(y), -1)
            return float(np.average(weight, weights=counts.sum(axis=1) + 1e-12))
        if self._by_class is not None and not self.sums:
            # Torch divides by the sum of these class weights, which differs from batch to batch.
            return float(np.bincount(y, weight, self._head.width) @ self._class_factors) / len(y)
        return None if weight is None else float(weight.mean())

    @property
    def _class_factors(self) -> np.ndarray:
        if self._by_class is None:
            return np.ones(self._head.width)
        return self._by_class.cpu().double().numpy()

    def count(self, target: Tensor, weight: Tensor | None) -> float:
        """Return what a batch's loss is a mean over: rows, labelled positions or class weights."""
        by_class = self._by_class if self._head.by_position or weight is None else None
        if target.is_floating_point() or (by_class is None and not self._head.by_position):
            return target.shape[0]
        labels = target[target != IGNORED]
        return len(labels) if by_class is None or self.sums else float(by_class[labels].sum())

    def labels(self, x: Inputs, target: Tensor) -> dict[str, Tensor]:
        """Return what `forward` gets beside x."""
        if self._kind is not ModuleLoss or not self._head.width:
            return {}
        if isinstance(x, dict) and "labels" in x:
            raise ValueError('The batch has "labels" already, so y would be a second. Drop one.')
        return {"labels": target}

    def of(
        self,
        module: nn.Module,
        x: Inputs,
        target: Tensor,
        weight: Tensor | None,
        training: bool,
        call: Callable[..., Any] = call,
    ) -> tuple[Tensor, Any]:
        """Call the module, and return the loss and the output."""
        with self._inputs.autocast():
            output = call(module, x, **self.labels(x, target))
            if self.is_own and self._inputs.is_mixed:  # it may have layers, or run the module
                return self(output, target, weight, training).float(), output
        return self(output, target, weight, training), output

    def __call__(
        self, output: Any, target: Tensor, weight: Tensor | None, training: bool
    ) -> Tensor:
        if self._head.by_position:
            return self._over_positions(output, target, weight, training)
        if self.units.judges_own_units:
            return self._in_own_units(output, target, weight) / (self.units.factor or 1.0)
        predicted = self._predicted(output, training)
        if self._withstands_outliers and target.device.type != "mps":
            predicted = predicted.double()  # or one wild target would drown all change of the loss
        return self._reduce(predicted, target, weight)

    def _over_positions(
        self, output: Any, target: Tensor, weight: Tensor | None, training: bool
    ) -> Tensor:
        """Treat each labelled position as a row."""
        if not (count := self.count(target, weight)):
            return main_output(output).flatten()[:0].sum()  # where torch's mean would be NaN
        if self.is_own:
            return self._reduce(output, target, weight)
        scores = self._head.classes_last(output := main_output(output))
        if training not in self._activations:
            self._activations[training] = Activation.of(output)
        if target.is_floating_point():  # shares of the classes, from `augment`
            shares = self._head.classes_last(target).flatten(0, -2)
            return self._reduce(self._predicted(scores.flatten(0, -2), training), shares, None)
        if scores.shape[:-1] != target.shape:
            raise misaligned(tuple(output.shape), tuple(target.shape))
        places = (target.flatten() != IGNORED).nonzero()[:, 0]
        scores, labels = scores.flatten(0, -2), target.flatten()
        if len(places) < len(labels):
            scores, labels = scores[places], labels[places]
        predicted, labels = self._predicted(scores, training), self.targets.of_classes(labels)
        if weight is None:
            return self._reduce(predicted, labels, None)
        loss = self._reduce(predicted, labels, weight[places // target[0].numel()])
        return loss if self.sums else loss * len(places) / count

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
        """Return the part of the loss that training cannot remove, as with counts or outliers."""
        if isinstance(self._criterion, NamedLoss):
            return self._criterion.least(y, weight)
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
            name = getattr(named, "__name__", type(named).__name__).replace("ModuleLoss", "module")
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
        if self.is_own and not self.targets.takes_log_odds:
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
        if self._head.form != "table":
            return output
        if type(output) is tuple:
            return (self._table(output), *output[1:])
        return self._table(output) if isinstance(output, Tensor) else output

    def _table(self, output: Any, training: bool = False) -> Tensor:
        output = main_output(output)
        output = output.float() if self._inputs.is_mixed else output
        return self._head.in_rows(output)

    def _logits(self, output: Any, training: bool) -> Tensor:
        output = self._table(output)
        if training not in self._activations:  # some modules add a softmax in one mode only
            self._activations[training] = Activation.of(output)
        return self._activations[training].undo(output)

    def _binary_logits(self, output: Any, training: bool) -> Tensor:
        logits = self._logits(output, training)
        return log_odds(logits) if self.targets.takes_log_odds else logits

    def _probabilities(self, output: Any, training: bool) -> Tensor:
        logits = self._logits(output, training)
        exclusive = self._head.kind == "classes" and self._head.n_outputs > 1
        return logits.softmax(1) if exclusive else logits.sigmoid()

    def _class_logits(self, output: Any, training: bool) -> Tensor:
        return one_logit_per_class(self._logits(output, training))


def _refuse_unsuited(kind: type, head: Head) -> None:
    if issubclass(kind, NamedLoss) and kind.link and head.activation is Activation.POSITIVE:
        raise ValueError(
            'Under criterion="poisson" or "gamma" the module returns the logarithm of the '
            "prediction, but this one ends in a ReLU, softplus or exp, so it could predict nothing "
            "below 1. Remove that last activation."
        )
    one_value = head.kind == "values" and head.width == 1
    if issubclass(kind, nn.CrossEntropyLoss | nn.NLLLoss) and (head.kind == "labels" or one_value):
        what = "one value" if one_value else "independent labels"
        raise ValueError(
            f"The criterion {kind.__name__} chooses one of several classes, but y has {what} for "
            f"each row. Use {default_criterion(head).__name__}, or leave criterion=None."
        )
