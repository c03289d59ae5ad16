"""Holds the shape of a module's output to that of y."""

import math
from collections.abc import Collection

from torch import Tensor

from .activation import likely_class_axis
from .head import Head


def class_axis(output: Tensor, y_shape: tuple[int, ...], widths: Collection[int]) -> int | None:
    """Find the classes: second as in torch, or last as in Hugging Face. None is neither."""
    if output.ndim != len(y_shape) + 1:
        return None
    axes = [1, -1]
    for suits in (
        lambda axis: output.movedim(axis, -1).shape[:-1] == y_shape,
        lambda axis: output.shape[axis] in widths,
        lambda axis: axis == likely_class_axis(output),
    ):
        axes = list(filter(suits, axes)) or axes
    if len(axes) > 1 and output.movedim(1, -1).shape[:-1] == y_shape:
        raise ValueError(
            f"The module returned shape {tuple(output.shape)}, where either axis could hold the "
            "classes. End it in a linear layer or a convolution, or pad the rows by one position."
        )
    return axes[-1]


def check_output(output: Tensor, y_shape: tuple[int, ...], head: Head, is_free: bool) -> int:
    """Return the number of outputs for each row or position. A free regressor may have any."""
    rows, shape = y_shape[0], tuple(output.shape)
    if is_free and head.kind == "values" and not shape:
        return 1  # only a loss, or one row squeezed
    if shape[:1] != (rows,) and not (rows == 1 and output.ndim < 2):
        raise ValueError(
            f"The module returned shape {shape} for {rows} rows of X. "
            "It must return one row for each."
        )
    width = math.prod(shape) // rows
    if is_free and head.kind == "values":
        return width
    if head.by_position:
        *found, width = head.classes_last(output).shape
        if tuple(found) != y_shape and not is_free:
            raise misaligned(shape, y_shape)
    elif len(head.shape) > 1:
        if _long_axes(shape) == _long_axes(y_shape) or shape[1:] == (head.width,):
            return head.width
        raise ValueError(f"The module returned shape {shape}, but y has shape {y_shape}.")
    if width not in head.output_widths:
        what = {"values": "target column(s)"}.get(head.kind, head.kind)
        marks = " A label that is not to count must be -100." * head.by_position
        raise ValueError(
            f"The module has {width} output(s), but y has {head.width} {what}, which takes "
            f"{' or '.join(map(str, head.output_widths))}. Change its last layer, or name "
            f"`n_outputs` in its constructor to be given the number.{marks}"
        )
    return width


def misaligned(output_shape: tuple[int, ...], y_shape: tuple[int, ...]) -> ValueError:
    return ValueError(
        f"The module returned shape {output_shape} for labels of shape {y_shape}, but it must have "
        "the labels' axes and one for the classes. Give each position one label, with -100 for "
        "special tokens and the rest of a word, and cut the labels where x is cut."
    )


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape[1:] if size > 1]
