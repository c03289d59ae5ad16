"""Lets one piece of arithmetic serve arrays, in `fit` and `predict`, and tensors, in an export.

NumPy and torch spell operators, `clip` and most functions alike: take those from `library(x)`.
Here are the few that they spell differently. Such code must not branch on values or count rows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

Array = Any  # an ndarray or a Tensor


def library(x: Array) -> Any:
    return torch if isinstance(x, Tensor) else np


def constant(value: Any, like: Array) -> Array:
    """Make a fitted array an operand for `like`, in its own precision. Never cache the result.

    While torch exports, it is a stand-in without values.
    """
    if isinstance(like, Tensor):
        return torch.from_numpy(np.array(value)).to(like.device)
    return value


def as_type(x: Array, name: str) -> Array:
    return x.to(getattr(torch, name)) if isinstance(x, Tensor) else x.astype(name)


def some_columns(matrix: Array, positions: Any) -> Array:
    """Take columns by their distinct, ascending positions. All of them are not copied."""
    return matrix if len(positions) == matrix.shape[1] else columns_at(matrix, positions)


def columns_at(matrix: Array, positions: Any) -> Array:
    if not isinstance(matrix, Tensor):
        return matrix[:, positions]
    if not len(positions):  # torch.export cannot save an empty constant
        return matrix[:, :0]
    return matrix.index_select(1, constant(np.asarray(positions, np.int64), matrix))


def look_up(table: np.ndarray, codes: Array) -> Array:
    """Negative codes count from the end."""
    if isinstance(codes, Tensor):  # plain indexing is exported as seven operators
        return constant(table, codes).index_select(0, codes % len(table))
    return table.take(codes)


def zeroed(x: Array, where: Array) -> Array:
    """An array is changed in place."""
    if isinstance(x, Tensor):
        return x.masked_fill(where, 0)
    x[where] = 0
    return x


def side_by_side(parts: Sequence[Array], dtype: str) -> Array:
    """Join columns and matrices into a new matrix, stored row by row."""
    parts = [part if part.ndim == 2 else part[:, None] for part in parts]
    if isinstance(parts[0], Tensor):
        return torch.cat([as_type(part, dtype) for part in parts], 1)
    joined = np.empty((len(parts[0]), sum(part.shape[1] for part in parts)), dtype)
    return np.concatenate(parts, axis=1, out=joined)
