"""The shape of one row of X and the names of its columns, which later data must match."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from .features import is_frame, is_named_inputs


@dataclass(frozen=True)
class Layout:
    """`row_shape` is a dict for a dict of arrays, and None for a list.

    `has_odd_names` says that the `names` are not all text, so scikit-learn will not check them.
    """

    row_shape: Any
    names: list[str]
    has_odd_names: bool

    @classmethod
    def of(cls, X: Any, name: str) -> "Layout":
        names = list(getattr(X, "column_names", X.columns)) if is_frame(X) else []
        if repeated := [column for column, count in Counter(names).items() if count > 1]:
            raise ValueError(
                f"{name} has several columns named {repeated}. Rename or drop the duplicates."
            )
        odd = any(type(column) is not str for column in names)
        return cls(_row_shape(X), [str(column) for column in names], odd)

    def check(self, new: "Layout", name: str) -> None:
        """Refuse a layout that differs from this one, which was fitted."""
        if not _agree(new.row_shape, self.row_shape):
            raise ValueError(
                f"The rows of {name} have the layout {new.row_shape}, but the model was fitted on "
                f"{self.row_shape}."
            )
        # Where only one has names of text, scikit-learn warns, and columns go by position.
        odd = [self.has_odd_names, new.has_odd_names]
        comparable = all(odd) or (any(odd) and {*self.names} == {*new.names})
        if comparable and self.names != new.names:
            raise ValueError(
                f"{name} must have the columns of fit, in the same order. {self.difference(new)}"
            )

    def difference(self, new: "Layout") -> str:
        fitted, given = self.names, new.names
        if {*fitted} == {*given}:
            moved = [now for then, now in zip(fitted, given, strict=False) if then != now]
            return f"These have moved: {moved[:10]}."
        missing, unseen = sorted({*fitted} - {*given}), sorted({*given} - {*fitted})
        return f"Columns missing: {missing[:10]}; not seen in fit: {unseen[:10]}."


def is_ragged(X: Any) -> bool:
    """Whether X is a list of rows of several lengths, which only a preprocessor can take."""
    return isinstance(X, list) and len({len(row) for row in X if hasattr(row, "__len__")}) > 1


def _row_shape(X: Any) -> Any:
    if is_named_inputs(X):
        return {key: _row_shape(part) for key, part in X.items()}
    return tuple(X.shape[1:]) if hasattr(X, "shape") else None


def _agree(shape: Any, fitted: Any) -> bool:
    """Later axes may differ: sequences and images can have another length."""
    if isinstance(shape, dict) or isinstance(fitted, dict):
        return type(shape) is type(fitted) and shape.keys() == fitted.keys()
    return None in (shape, fitted) or len(shape) == len(fitted)
