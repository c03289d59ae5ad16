"""Puts the rows of X and X_val together for a refit, and changes the type of none."""

from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse

from .features import is_named_inputs
from .frames import column_names, is_frame, is_series


@dataclass(frozen=True)
class Apart:
    """Rows in two parts, which one container could hold only by converting a part."""

    first: Any
    second: Any


def join_numbers(first: Any, second: Any) -> Any:
    """Join a module's inputs, in the form and if possible the type of the first."""
    if is_named_inputs(first):
        return {key: join_numbers(part, second[key]) for key, part in first.items()}
    if sparse.issparse(first):
        return sparse.vstack([sparse.csr_array(first), sparse.csr_array(second)], format="csr")
    if first.shape[1:] != second.shape[1:]:
        raise ValueError(
            f"refit=True trains on X and X_val together, but their rows have the shapes "
            f"{first.shape[1:]} and {second.shape[1:]}. Pad them alike, or set refit=False."
        )
    second = second.toarray() if sparse.issparse(second) else second
    with np.errstate(all="ignore"):
        alike = second.astype(first.dtype, copy=False)
    return np.concatenate([first, alike if np.array_equal(alike, second) else second])


def join_as_given(first: Any, second: Any) -> Any:
    """Join data for the user's preprocessor, or return it `Apart`."""
    if sparse.issparse(first) and sparse.issparse(second):
        return type(first)(sparse.vstack([first, second], format="csr"))
    if type(first) is not type(second):
        return Apart(first, second)
    if is_named_inputs(first):
        parts = {key: join_as_given(part, second[key]) for key, part in first.items()}
        if not any(isinstance(part, Apart) for part in parts.values()):
            return parts
    elif isinstance(first, list):
        return [*first, *second]
    elif isinstance(first, np.ndarray):
        if first.dtype.kind == second.dtype.kind and first.shape[1:] == second.shape[1:]:
            return np.concatenate([first, second])
    elif (joined := _join_frames(first, second)) is not None:
        return joined
    return Apart(first, second)


def _join_frames(first: Any, second: Any) -> Any:
    if is_frame(first) and column_names(first) != column_names(second):
        return None
    if (pd := nw.dependencies.get_pandas()) and isinstance(first, pd.DataFrame | pd.Series):
        return _join_pandas(pd, first, second)
    frames = [nw.from_native(part, allow_series=True) for part in (first, second)]
    if is_series(first):
        frames = [series.alias(frames[0].name).to_frame() for series in frames]
    if frames[0].to_native().schema != frames[1].to_native().schema:
        return None
    joined = nw.concat(frames)
    return (joined.get_column(joined.columns[0]) if is_series(first) else joined).to_native()


def _join_pandas(pd: Any, first: Any, second: Any) -> Any:
    if first.ndim == 1:
        joined = _join_pandas(pd, first.to_frame(0), second.to_frame(0))
        return None if joined is None else joined[0].rename(first.name)
    first, second = first.copy(deep=False), second.copy(deep=False)
    for at, (one, other) in enumerate(zip(first.dtypes, second.dtypes, strict=True)):
        if one.name == other.name == "category" and not one.ordered:
            if one.categories.dtype != other.categories.dtype:
                return None
            both = pd.CategoricalDtype(one.categories.union(other.categories, sort=False))
            for frame in (first, second):
                frame.isetitem(at, frame.iloc[:, at].cat.set_categories(both.categories))
        elif one != other:
            return None
    return pd.concat([first, second])
