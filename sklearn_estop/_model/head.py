"""What a module is asked to predict, and how to read its output."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from scipy import special
from torch import Tensor

from .._data import positions
from .._preparation.arrays import Array, as_type, constant
from .activation import Activation


@dataclass(frozen=True, eq=False)
class Head:
    """`width` counts classes, labels or target columns. Values train as (y - center) / scale.

    `may_drop_scale` says that the scaling was our choice, not the user's. `link` names the method
    of a tensor that turns the module's output into values, where the criterion applies one.
    `n_outputs`, `activation` and `class_axis` describe the module, once it has been probed.

    `shape` is that of a row of y, where it is no flat list of values or labels, or is one column.
    A `width` of 0 says that there is no y. `form` is how the user's own criterion takes y and the
    output: as "given", with y as "floats", or both as a "table". `is_one_hot` says that each
    row that was trained on had exactly one of the labels.
    """

    kind: Literal["classes", "labels", "values"]
    width: int
    center: np.ndarray | None = None
    scale: np.ndarray | None = None
    may_drop_scale: bool = False
    link: Literal["exp", "sigmoid", "softmax"] | None = None
    n_outputs: int = 0
    activation: Activation = Activation.LOGITS
    shape: tuple[int, ...] = ()
    is_whole: bool = False
    class_axis: int | None = None
    form: Literal["given", "floats", "table"] = "table"
    is_one_hot: bool = False

    @property
    def by_position(self) -> bool:
        return self.kind == "classes" and bool(self.shape)

    def classes_last(self, output: Tensor) -> Tensor:
        """One logit for two classes may come without an axis of its own."""
        return output[..., None] if self.class_axis is None else output.movedim(self.class_axis, -1)

    def in_rows(self, output: Tensor) -> Tensor:
        """Shape an output as a table, or like a y of more axes. Any other stays as it is."""
        if self.n_outputs not in self.output_widths and output.ndim > 1:
            return output
        shape = self.shape if len(self.shape) > 1 and self.kind == "values" else (self.n_outputs,)
        if output.ndim == len(shape) + 1:
            return output
        return output.reshape(-1, *shape if self.n_outputs == self.width else [self.n_outputs])

    def suited_to(self, n_outputs: int, activation: Activation) -> Head:
        """Note what the module returns. If that is bounded, it cannot reach a standardised y."""
        center, scale = self.center, self.scale
        if self.may_drop_scale and center is not None and scale is not None:
            if activation is Activation.POSITIVE and self.link is None:
                center, scale = 0 * center, np.hypot(center, scale)
            elif activation in (Activation.POSITIVE, Activation.BOUNDED):
                center = scale = None
        return replace(self, center=center, scale=scale, n_outputs=n_outputs, activation=activation)

    def constant(
        self,
        y: np.ndarray,
        weight: np.ndarray | None,
        n_outputs: int,
        quantile: float | None = None,
    ) -> np.ndarray:
        """Return the output that predicts y's mean or `quantile`, or the shares of its classes."""
        if self.by_position:
            weight = None if weight is None else weight[np.nonzero(y >= 0)[0]]
            y = y[y >= 0]
        if self.kind == "classes":
            counts = np.bincount(y, weight, minlength=self.width)
            logs = np.log(np.maximum(counts / counts.sum(), 0.5 / len(y)))
            return logs if n_outputs > 1 else logs[1:] - logs[:1]
        y = y[:, None] if y.ndim == 1 else y
        if self.kind == "labels" and y.dtype.kind == "f":
            y = y == 1  # some are missing
        if quantile is None:
            mean = np.average(y, axis=0, weights=weight).astype(np.float64)
        else:
            mean = np.quantile(y, quantile, 0, weights=weight, method="inverted_cdf").astype(float)
        if self.scale is not None and self.center is not None:
            mean = (mean - self.center) / self.scale
        if self.kind == "labels" or self.link == "sigmoid":
            return special.logit(mean.clip(0.5 / len(y), 1 - 0.5 / len(y)))
        return mean if self.link is None else np.log(np.where(mean > 0, mean, 0.5 / len(y)))

    def read(self, function: Callable[[Tensor], np.ndarray], output: Any) -> np.ndarray:
        """Apply one of the methods below to an output's logits or values."""
        return self.apply(function, main_output(output).detach().cpu())

    def apply(self, function: Callable[[Tensor], Array], scores: Tensor) -> Array:
        scores = self.classes_last(scores) if self.by_position else self.in_rows(scores)
        scores = self.activation.undo(scores)
        scores = scores.float() if scores.element_size() < 4 else scores
        if not self.by_position:
            return function(scores)
        result = function(scores.reshape(-1, self.n_outputs))
        return result.reshape(*scores.shape[:-1], *result.shape[1:])

    def collect(self, function: Callable[[Tensor], np.ndarray], outputs: Iterable) -> np.ndarray:
        return joined([self.read(function, output) for output in outputs])

    @property
    def output_widths(self) -> tuple[int, ...]:
        return (2, 1) if self.kind == "classes" and self.width == 2 else (self.width,)

    def to_own_units(self, values: Array) -> Array:
        values = as_type(values, "float64")
        if self.scale is not None:
            values = values * constant(self.scale, values) + constant(self.center, values)
        return values[:, 0] if values.shape[1:] == (1,) else values

    def expectation(self, scores: Tensor) -> Tensor:
        """Return probabilities or values in y's units, as a tensor."""
        if self.kind == "values":
            return self.to_own_units(self._linked(scores))
        return self._probabilities(scores)

    def probabilities(self, logits: Tensor, log: bool = False) -> np.ndarray:
        # The softmax kernel is slow along a short last axis.
        if self.kind != "labels" and logits.shape[1] < 16 < logits.shape[0]:
            return np.ascontiguousarray(self._probabilities(logits, log, True).numpy())
        return self._probabilities(logits, log).numpy()

    def _probabilities(self, logits: Tensor, log: bool = False, turned: bool = False) -> Tensor:
        if self.kind == "labels":
            return (torch.nn.functional.logsigmoid if log else torch.sigmoid)(logits.double())
        logits, softmax = one_logit_per_class(logits), torch.log_softmax if log else torch.softmax
        if turned:
            return softmax(logits.T, 0, torch.float64).T
        return softmax(logits, 1, torch.float64)

    def _linked(self, scores: Tensor) -> Tensor:
        if self.link is None:
            return scores
        return scores.softmax(1) if self.link == "softmax" else getattr(scores, self.link)()

    def decisions(self, logits: Tensor) -> np.ndarray:
        binary = self.kind == "classes" and self.width == 2
        return (log_odds(logits.double())[:, 0] if binary else logits.double()).numpy()

    def labels(self, scores: np.ndarray, threshold: float) -> np.ndarray:
        if self.is_one_hot:
            return (np.arange(self.width) == scores.argmax(1, keepdims=True)).astype(np.int64)
        return (scores > threshold).astype(np.int64)

    def predictions(self, scores: Tensor) -> np.ndarray:
        """Return values, class numbers or a 0/1 matrix of labels."""
        if self.kind == "values":
            return self.to_own_units(self._linked(scores).numpy())
        if self.kind == "labels":
            return self.labels(scores.numpy(), 0)
        return one_logit_per_class(scores).numpy().argmax(1)


def joined(results: list[np.ndarray], least: tuple[int, ...] = ()) -> np.ndarray:
    """Join the results of batches. Shorter sequences are padded, with NaN where they are floats."""
    if len(results) == 1 and not least:
        return results[0]
    fill = np.nan if results[0].dtype.kind == "f" else positions.PADDING
    return positions.joined(results, fill, least)


def one_logit_per_class(logits: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits


def log_odds(logits: Tensor) -> Tensor:
    return logits if logits.shape[1] == 1 else logits[:, 1:] - logits[:, :1]


def main_output(output: Any) -> Tensor:
    """Pick the prediction: "logits", as in Hugging Face, or else the first, as in skorch."""
    if isinstance(output, Tensor):
        return output
    if isinstance(output, Mapping):
        for key in ("logits", *(key for key in output if key != "loss"), "loss"):
            if isinstance(output.get(key), Tensor):
                return output[key]
    if isinstance(output, tuple | list) and output and isinstance(output[0], Tensor):
        return output[0]
    raise TypeError(
        f"The module returned {type(output).__name__}. Its forward must return a tensor, a tuple "
        'that starts with one, or a mapping with the key "logits".'
    )
