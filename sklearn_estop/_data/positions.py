"""Targets with a label for each position of a row, such as tags of tokens and masks of pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import targets
from .features import indexable

#: The label that no loss or score counts, as in torch.
IGNORED = -100
#: Fills up the shorter rows of y, so that their lengths can still be told.
PADDING = -101


def as_array(y: Any) -> np.ndarray:
    """Return labels as one array, with rows of unequal size padded."""
    rows = y if isinstance(y, list | tuple) else targets.as_array(y, "y")
    is_listed = isinstance(rows, list | tuple) or (rows.dtype == object and rows.ndim == 1)
    if is_listed and len(rows) and np.ndim(indexable(rows[0])):
        return joined([_row(row)[None] for row in rows], PADDING)
    return targets.as_array(rows, "y")


def _row(row: Any) -> np.ndarray:
    array = np.asarray(indexable(row))
    return np.array(row, dtype=object) if array.dtype.kind in "UT" else array


def joined(blocks: Sequence[np.ndarray], fill: float, least: tuple[int, ...] = ()) -> np.ndarray:
    """Concatenate blocks of rows, padded to the largest row, and to the `least` shape."""
    shapes = {block.shape[1:] for block in blocks}
    if len({len(shape) for shape in shapes}) > 1:
        raise ValueError(f"The rows of y must have equal numbers of axes; got {sorted(shapes)}.")
    shape = tuple(map(max, zip(*shapes, strict=True)))
    shape = (*map(max, shape, least), *shape[len(least) :])
    if shapes == {shape}:
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
    dtype = np.result_type(np.int8, *{block.dtype for block in blocks if block.size})
    result, start = np.full((sum(map(len, blocks)), *shape), fill, dtype), 0
    for block in blocks:
        result[start : (start := start + len(block)), *map(slice, block.shape[1:])] = block
    return result


def distinct(labels: np.ndarray) -> set[Any]:
    return set((labels if labels.dtype == object else np.unique(labels)).ravel().tolist())


def placed(codes: np.ndarray, present: np.ndarray | None) -> np.ndarray:
    """Pad a batch's labels as its x is padded, if there is one for each position of x.

    `present` marks the positions of x that are no padding.
    """
    if present is not None and codes.ndim == 2:
        lengths = present.sum(axis=1)
        own = np.arange(codes.shape[1]) < lengths[:, None]
        fits = lengths.max() <= codes.shape[1] and (codes[own] != PADDING).all()
        if fits and (codes[~own] < 0).all():
            result = np.full(present.shape, IGNORED, codes.dtype)
            result[present] = codes[own]
            return result
    is_padding = codes == PADDING
    if not is_padding.any():
        return codes
    return np.maximum(codes[:, *extent(~is_padding.all(axis=0))], IGNORED)


def extent(present: np.ndarray) -> list[slice]:
    return [slice(where.max(initial=-1) + 1) for where in np.nonzero(present)]


def labelled(predicted: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return the predictions at the positions that have a label, in their order."""
    places = np.nonzero(codes >= 0)
    fits = len(predicted) == len(codes) and all(
        at.max(initial=0) < size for at, size in zip(places, predicted.shape, strict=False)
    )
    if not fits or (predicted.dtype.kind == "i" and (predicted[places] == PADDING).any()):
        raise ValueError(
            f"y of shape {codes.shape} has labels at positions for which there is no prediction; "
            f"those have shape {predicted.shape}. Give each position of x one label."
        )
    return predicted[places]
