"""What kind of target y is, and how to turn it into numbers and back."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import positions, targets
from .positions import IGNORED, PADDING

_NOT_VALUES = "Correct such rows, or for labels use EarlyStoppingClassifier."


@dataclass(frozen=True, eq=False)
class TargetSpec:
    """The shape of one row of y, the type of its cells and, for a classifier, its classes.

    `is_column` says that y came as (n, 1). With `by_position`, each cell is a label of its own,
    unless it is `ignored`, and `is_ragged` says that the rows differed in size.
    """

    shape: tuple[int, ...]
    classes: np.ndarray | None = None
    label_dtype: str | None = None
    is_column: bool = False
    is_absent: bool = False
    by_position: bool = False
    is_ragged: bool = False
    ignored: int = IGNORED

    @classmethod
    def of_values(cls, y: Any, may_miss: bool) -> TargetSpec:
        shape = targets.read_values(y, "y", _NOT_VALUES, may_miss).shape[1:]
        given = targets.as_array(y, "y")
        return cls(shape, None, str(given.dtype), given.shape[1:] == (1,))

    @classmethod
    def of_labels(cls, labels: np.ndarray, declared: np.ndarray | None) -> TargetSpec:
        if declared is not None and labels.ndim == 1:
            return cls((), declared, str(labels.dtype))
        classes = targets.find_classes(labels)
        targets.warn_if_one_hot(labels)
        if labels.ndim == 1:
            targets.refuse_ids_as_classes(len(classes), len(labels))
        return cls(labels.shape[1:], classes, str(labels.dtype))

    @classmethod
    def of_positions(
        cls, shape: tuple[int, ...], found: set[Any], ignored: int, n_outputs: int
    ) -> TargetSpec:
        """Labels that number the module's outputs do so as in torch, also where some are unused."""
        if not (labels := found - {IGNORED, PADDING, ignored}):
            raise ValueError(f"No position has a label: all of y is {ignored}.")
        classes = targets.read_labels(list(labels))
        are_numbers = classes.dtype.kind in "fiu" and classes.min() >= 0
        if are_numbers and classes.max() < n_outputs and n_outputs > 1:
            classes = np.arange(n_outputs)
        classes = targets.find_classes(classes)
        kind = {"by_position": True, "is_ragged": PADDING in found}
        return cls(shape, classes, str(classes.dtype), ignored=ignored, **kind)

    @property
    def is_whole(self) -> bool:
        return self.label_dtype is not None and self.label_dtype.startswith(("int", "uint"))

    def read(self, y: Any, name: str, may_miss: bool = False) -> np.ndarray:
        """Return y as the loss takes it: values, class numbers or a 0/1 matrix."""
        if self.by_position:
            return self._encode_positions(positions.as_array(y), name)
        if self.classes is None:
            return self._checked(targets.read_values(y, name, _NOT_VALUES, may_miss), name)
        return self.encode(targets.read_labels(y, name, may_miss), name)

    def reader(self, may_miss: bool) -> Callable[[Any], np.ndarray]:
        """Return a `read` for batch after batch, which only looks up the labels that it knows."""
        known = [] if self.classes is None or self.shape else self.classes.tolist()
        codes = {label: code for code, label in enumerate(known)}

        def read(y: Any) -> np.ndarray:
            if codes:
                with suppress(KeyError, TypeError):
                    labels = y.tolist() if isinstance(y, np.ndarray) else y
                    return np.array([codes[label] for label in labels])
            return self.read(y, "y", may_miss)

        return read

    def encode(self, labels: np.ndarray, name: str) -> np.ndarray:
        assert self.classes is not None
        return targets.encode_labels(self._checked(labels, name), self.classes, name)

    def decode(self, y: np.ndarray) -> Any:
        if self.classes is None:
            return y
        if self.by_position:
            return self.in_rows(self._decode_positions(y), y != PADDING)
        return self.classes[y] if y.ndim == 1 else y.astype(self.label_dtype)

    def in_rows(self, padded: np.ndarray, present: np.ndarray) -> Any:
        """Return a list of rows without their padding, if y came as one."""
        if not self.is_ragged:
            return padded
        return [row[*positions.extent(mask)] for row, mask in zip(padded, present, strict=True)]

    def _checked(self, y: np.ndarray, name: str) -> np.ndarray:
        may_vary = self.by_position or len(self.shape) > 1  # as sequences and images do
        if y.shape[1:] != self.shape and not (may_vary and y.ndim == len(self.shape) + 1):
            raise ValueError(
                f"{name} has shape {y.shape}, but the model is trained on targets of shape "
                f"{('n_rows', *self.shape)}."
            )
        return y

    def _encode_positions(self, labels: np.ndarray, name: str) -> np.ndarray:
        assert self.classes is not None
        is_padding = self._checked(labels, name) == PADDING
        known = ~(is_padding | (labels == IGNORED) | (labels == self.ignored))
        codes = np.full(labels.shape, IGNORED, np.min_scalar_type(-len(self.classes)))
        codes[is_padding] = PADDING
        if known.any():
            read = targets.read_labels(labels[known], name)
            codes[known] = targets.encode_labels(read, self.classes, name)
        return codes

    def _decode_positions(self, codes: np.ndarray) -> np.ndarray:
        assert self.classes is not None
        labels = self.classes[np.maximum(codes, 0)]
        if not (codes == IGNORED).any() and (self.is_ragged or not (codes == PADDING).any()):
            return labels
        are_numbers = labels.dtype.kind in "fiub"
        labels = labels.astype(np.promote_types(labels.dtype, np.int8) if are_numbers else object)
        labels[codes < 0] = IGNORED
        return labels
