"""What a module is asked to predict, and how to read its output."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Task:
    """`width` counts classes, labels or target columns. Values train as (y - center) / scale.

    `may_drop_scale` says that the scaling was our choice, not the user's. `link` names the method
    of a tensor that turns the module's output into values, where the criterion applies one.
    """

    kind: Literal["classes", "labels", "values"]
    width: int
    center: np.ndarray | None = None
    scale: np.ndarray | None = None
    may_drop_scale: bool = False
    link: Literal["exp", "sigmoid", "softmax"] | None = None

    def suited_to(self, ending: "Ending") -> "Task":
        """A module that bounds its output could not reach a standardised y."""
        if not self.may_drop_scale or self.center is None or self.scale is None:
            return self
        if ending is Ending.POSITIVE:
            return replace(self, center=0 * self.center, scale=np.hypot(self.center, self.scale))
        if ending is Ending.BOUNDED:
            return replace(self, center=None, scale=None)
        return self

    @property
    def output_widths(self) -> tuple[int, ...]:
        return (2, 1) if self.kind == "classes" and self.width == 2 else (self.width,)

    def to_own_units(self, values: np.ndarray) -> np.ndarray:
        values = values.astype(np.float64)
        if self.scale is not None:
            values = values * self.scale + self.center
        return values[:, 0] if self.width == 1 else values

    def probabilities(self, logits: Tensor, log: bool = False) -> np.ndarray:
        if self.kind == "labels":
            return (torch.nn.functional.logsigmoid if log else torch.sigmoid)(
                logits.double()
            ).numpy()
        logits, softmax = one_logit_per_class(logits), torch.log_softmax if log else torch.softmax
        if logits.shape[1] < 16 < logits.shape[0]:  # the kernel is slow along a short last axis
            return np.ascontiguousarray(softmax(logits.T, 0, torch.float64).numpy().T)
        return softmax(logits, 1, torch.float64).numpy()

    def decisions(self, logits: Tensor) -> np.ndarray:
        binary = self.kind == "classes" and self.width == 2
        return (log_odds(logits.double())[:, 0] if binary else logits.double()).numpy()

    def predictions(self, scores: Tensor) -> np.ndarray:
        """Return values, class numbers or a 0/1 matrix of labels."""
        if self.kind == "values":
            if self.link is not None:
                scores = (
                    scores.softmax(1) if self.link == "softmax" else getattr(scores, self.link)()
                )
            return self.to_own_units(scores.numpy())
        if self.kind == "labels":
            return (scores > 0).long().numpy()
        return one_logit_per_class(scores).numpy().argmax(1)


def one_logit_per_class(logits: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits


def log_odds(logits: Tensor) -> Tensor:
    return logits if logits.shape[1] == 1 else logits[:, 1:] - logits[:, :1]


def main_output(output: Any) -> Tensor:
    """Pick the prediction out of a tuple (as skorch does) or a Hugging Face output."""
    if isinstance(output, Tensor):
        return output
    if isinstance(output, Mapping) and "logits" in output:
        return output["logits"]
    if isinstance(output, tuple | list) and output and isinstance(output[0], Tensor):
        return output[0]
    raise TypeError(
        f"The module returned {type(output).__name__}. Its forward must return a tensor, a tuple "
        'that starts with one, or a mapping with the key "logits".'
    )


class Ending(StrEnum):
    """The last thing a module does. Log-softmax values serve as logits."""

    LOGITS = "logits"
    SOFTMAX = "softmax"
    SIGMOID = "sigmoid"
    LOG_SIGMOID = "log-sigmoid"
    # A regressor's values may be confined to one sign, or to another range.
    POSITIVE = "positive"
    BOUNDED = "bounded"

    @classmethod
    def of_values(cls, output: Tensor) -> "Ending":
        if last_operation(output, _RESHAPING).startswith(_POSITIVE):
            return cls.POSITIVE
        last = last_operation(output, _RESHAPING + _ARITHMETIC)
        return cls.BOUNDED if last.startswith(_BOUNDING) else cls.LOGITS

    @classmethod
    def of(cls, output: Tensor) -> "Ending":
        """Read the ending off the autograd graph, as small logits look like probabilities."""
        last = last_operation(output)
        if last.startswith("LogSigmoid"):
            return cls.LOG_SIGMOID
        if last.startswith("Sigmoid"):
            return cls.SIGMOID
        if last.startswith("Softmax"):
            return cls.SOFTMAX
        # Written out by hand, or a mixture of softmaxes.
        if output.ndim == 2 and output.shape[1] > 1 and not last.startswith("Addmm"):
            sums_to_one = ((output.sum(1) - 1).abs() < 1e-5).all()
            if sums_to_one and (output >= 0).all():
                return cls.SOFTMAX
        return cls.LOGITS

    def undo(self, output: Tensor) -> Tensor:
        if self in (Ending.LOGITS, Ending.POSITIVE, Ending.BOUNDED):
            return output
        tiny = torch.finfo(output.dtype).tiny
        if self is Ending.LOG_SIGMOID:
            return output - (-output.expm1()).clamp_min(tiny).log()
        logs = output.clamp_min(tiny).log()
        if self is Ending.SOFTMAX:
            return logs
        return logs - (1 - output).clamp_min(torch.finfo(output.dtype).eps / 2).log()


_RESHAPING = (
    *("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice"),
    *("Clone", "Alias", "ToCopy"),
)
_ARITHMETIC = ("AddB", "SubB", "Rsub", "MulB", "DivB", "NegB")
_POSITIVE = ("Relu", "Softplus", "ExpB", "Abs")
_BOUNDING = (
    *("Sigmoid", "Softmax", "LogSoftmax", "LogSigmoid", "Tanh", "Hardtanh", "Hardsigmoid"),
    *("Elu", "Clamp", *_POSITIVE),
)


def last_operation(output: Tensor, skipped: tuple[str, ...] = (*_RESHAPING, "Clamp")) -> str:
    """Name the last node of the autograd graph, passing over those that have one input."""
    node = output.grad_fn
    while node is not None and node.name().startswith(skipped):
        inputs = [source for source, _ in node.next_functions if source is not None]
        if len(inputs) != 1:
            break
        node = inputs[0]
    return "" if node is None else node.name()
