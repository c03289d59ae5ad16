"""What X and y looked like in the first fit, which later data must match."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._warnings import warn
from .features import is_named_inputs
from .frames import column_names, is_frame
from .target_spec import TargetSpec


@dataclass(frozen=True)
class Layout:
    """The columns of X. `row_shape` is a dict for a dict of arrays, and None for a list.

    `has_odd_names` says that the `names` are not all text, so they are no feature names.
    """

    row_shape: Any
    n_features: int | None
    names: list[str]
    has_odd_names: bool

    @classmethod
    def of(cls, X: Any, name: str) -> Layout:
        names = column_names(X) if is_frame(X) else []
        if repeated := [column for column, count in Counter(names).items() if count > 1]:
            raise ValueError(
                f"{name} has several columns named {repeated}. Rename or drop the duplicates."
            )
        odd = any(type(column) is not str for column in names)
        return cls(_row_shape(X), _count_features(X), [str(column) for column in names], odd)

    @property
    def feature_names(self) -> list[str]:
        return [] if self.has_odd_names else self.names

    def check(self, X: Any, name: str, owner: str) -> None:
        """Refuse an X of another layout, in the words that scikit-learn's checks look for."""
        if type(X) is np.ndarray and X.shape[1:] == self.row_shape and not self.names:
            return  # the common case, which must be quick for one row
        if self.feature_names and is_frame(X) and column_names(X) == self.names:
            return
        new = Layout.of(X, name)
        if not _agree(new.row_shape, self.row_shape):
            raise ValueError(
                f"The rows of {name} have the layout {new.row_shape}, but the model was fitted on "
                f"{self.row_shape}."
            )
        # Names of different kinds say nothing of each other, and then columns go by position.
        alike = self.has_odd_names == new.has_odd_names or {*self.names} == {*new.names}
        if self.names and new.names and alike and self.names != new.names:
            raise ValueError(f"{name} does not match the fit. {_difference(self, new)}")
        if self.feature_names and not new.feature_names:
            warn(
                f"{name} does not have valid feature names, but {owner} was fitted with feature "
                "names"
            )
        elif new.feature_names and not self.feature_names:
            warn(f"{name} has feature names, but {owner} was fitted without feature names")
        if self.n_features not in (None, new.n_features):
            raise ValueError(
                f"{name} does not match the fit. X has {new.n_features or 'no fixed number of'} "
                f"features, but {owner} is expecting {self.n_features} features as input."
            )


@dataclass(frozen=True)
class Schema:
    """`has_pairs` says that the items of X carried y."""

    layout: Layout
    target: TargetSpec
    has_pairs: bool = False

    def check(self, X: Any, name: str) -> None:
        kind = "Regressor" if self.target.classes is None else "Classifier"
        self.layout.check(X, name, f"EarlyStopping{kind}")


def _difference(fitted: Layout, new: Layout) -> str:
    lines = ["The feature names should match those that were passed during fit."]
    for what, names in (
        ("unseen at fit time", {*new.names} - {*fitted.names}),
        ("seen at fit time, yet now missing", {*fitted.names} - {*new.names}),
    ):
        if names:
            lines += [f"Feature names {what}:", *(f"- {name}" for name in sorted(names)[:10])]
    if len(lines) == 1:
        moved = [now for then, now in zip(fitted.names, new.names, strict=False) if then != now]
        lines.append("Feature names must be in the same order as they were in fit.")
        lines.append(f"These have moved: {moved[:10]}.")
    return "\n".join([*lines, ""])


def _count_features(X: Any) -> int | None:
    if isinstance(X, list):  # its rows may be texts, or differ in length
        rows = (row for row in X if not isinstance(row, str | bytes | dict))
        lengths = {len(row) for row in rows if hasattr(row, "__len__")}
        return lengths.pop() if len(lengths) == 1 else None
    return int(X.shape[1]) if len(getattr(X, "shape", ())) > 1 else None


def _row_shape(X: Any) -> Any:
    if is_named_inputs(X):
        return {key: _row_shape(part) for key, part in X.items()}
    return tuple(X.shape[1:]) if hasattr(X, "shape") else None


def _agree(shape: Any, fitted: Any) -> bool:
    """Later axes may differ: sequences and images can have another length."""
    if isinstance(shape, dict) or isinstance(fitted, dict):
        return type(shape) is type(fitted) and shape.keys() == fitted.keys()
    return None in (shape, fitted) or len(shape) == len(fitted)
