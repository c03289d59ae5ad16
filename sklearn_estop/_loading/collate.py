"""Turns items into one batch."""

import reprlib
from collections.abc import Callable, Mapping, Sequence, Sized
from contextlib import suppress
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from .._data.features import indexable


class Collated(NamedTuple):
    """`x` is a tensor or a dict of tensors, unless it is text for a preprocessor.

    `y` is what the items carry, if anything. `present` marks the positions of padded sequences
    that hold something.
    """

    x: Any
    y: Any
    n_rows: int
    present: np.ndarray | None = None


def unpacked(item: Any) -> tuple[Any, Any]:
    """Return x and y. Hugging Face's data sets keep y in the dict, as "labels" or "label"."""
    if type(item) is tuple and len(item) == 2:
        return item
    is_list = type(item) is list and len(item) in (1, 2) and isinstance(item[0], _ARRAYS)
    if isinstance(item, tuple) or is_list:
        if len(item) > 2:
            raise ValueError(
                f"An item must be x or (x, y), but this one has {len(item)} parts. Give several "
                "inputs as one dict, and several targets as one array."
            )
        return item[0], item[1] if len(item) > 1 else None
    for key in ("labels", "label") if isinstance(item, Mapping) else ():
        if key in item:
            return {name: value for name, value in item.items() if name != key}, item[key]
    return item, None


_ARRAYS = Tensor, np.ndarray, Mapping


def collated(
    xs: Sequence[Any], y: Any, collate_fn: Callable | None, name: Callable[[int | None], str]
) -> Collated:
    """`name` says where an item is from, or with None the whole batch."""
    if collate_fn is None:
        x = _stacked(xs, name)
    else:
        x = as_batch(_call(collate_fn, xs, name), f"What collate_fn returned for {name(None)}")
    if _has_nan(x):  # which may be collate_fn's own padding
        for place, item in enumerate(xs):
            if _has_nan(item):
                raise ValueError(f"There is NaN in {name(place)}. Fill it, or drop the item.")
    return Collated(x, y, len(xs), None if collate_fn is None else _present(xs, x))


def stacked_targets(ys: Sequence[Any]) -> Any:
    """Return an array, a list if they differ in shape, or None."""
    if NoneType in map(type, ys):
        return None
    with suppress(RuntimeError, TypeError):
        return indexable(torch.stack(list(ys))) if isinstance(ys[0], Tensor) else list(ys)
    return [indexable(y) for y in ys]


def as_batch(x: Any, what: str) -> Any:
    """Return a tensor or a dict of tensors."""
    if isinstance(x, Mapping):
        return {key: _tensor(part, f"{what} has {key!r}, which") for key, part in x.items()}
    return _tensor(x, what)


def _tensor(values: Any, what: str) -> Tensor:
    if isinstance(values, Tensor):
        return values
    if not isinstance(values, tuple):
        with suppress(TypeError, ValueError, RuntimeError):
            return torch.from_numpy(np.array(values))
    raise ValueError(
        f"{what} is a {type(values).__name__} that cannot be made one tensor. A batch must be a "
        'tensor or a dict of tensors: call a tokenizer with padding=True, return_tensors="pt".'
    )


def _call(collate_fn: Callable, xs: Sequence[Any], name: Callable[[int | None], str]) -> Any:
    try:
        return collate_fn(list(xs))
    except Exception as error:
        bad = [place for place, x in enumerate(xs) if not _collates_alone(collate_fn, x)]
        where = name(None)
        if 0 < len(bad) < len(xs):
            where = f"{name(bad[0])}, which is {reprlib.repr(xs[bad[0]])}"
        raise RuntimeError(f"collate_fn failed on {where}: {error!r}") from error


def _collates_alone(collate_fn: Callable, x: Any) -> bool:
    with suppress(Exception):
        collate_fn([x])
        return True
    return False


def _stacked(xs: Sequence[Any], name: Callable[[int | None], str]) -> Any:
    first = xs[0]
    if all(isinstance(x, str) for x in xs):
        return list(xs)
    try:
        if isinstance(first, Mapping):
            return {key: _stacked([x[key] for x in xs], name) for key in first}
        if isinstance(first, Tensor):
            return default_collate(list(xs)).detach()
        array = np.array(xs)
        if array.dtype.kind in "fiub":
            return torch.from_numpy(array)
        if array.ndim > 1:  # rows of a table
            return np.array(xs, dtype=object)
    except KeyError, RuntimeError, TypeError, ValueError:
        pass
    forms = [_form(x) for x in xs]
    usual = max(forms, key=forms.count)
    odd = next((place for place, form in enumerate(forms) if form != usual), 0)
    others = f", and {name(forms.index(usual))} is {usual}" * (forms[odd] != usual)
    raise ValueError(
        f"The items cannot be stacked into a batch: {name(odd)} is {forms[odd]}{others}. Correct "
        "that item, or pass a collate_fn that pads or converts them."
    )


def _form(x: Any) -> str:
    if isinstance(x, Mapping):
        return f"a dict of { {key: _form(part) for key, part in x.items()} }"
    size = getattr(x, "shape", (len(x),) if isinstance(x, list | tuple) else None)
    return f"a {type(x).__name__}" + ("" if size is None else f" of shape {tuple(size)}")


def _has_nan(x: Any) -> bool:
    if isinstance(x, Mapping):
        return any(map(_has_nan, x.values()))
    if isinstance(x, Tensor):  # a sum is the quickest pass
        return x.is_floating_point() and bool(x.sum().isnan() and x.isnan().any())
    if isinstance(x, list | tuple):
        return any(map(_has_nan, x))
    return isinstance(x, float | np.floating | np.ndarray) and bool(np.any(x != x))


def _present(xs: Sequence[Any], x: Any) -> np.ndarray | None:
    """Go by the attention mask, or else take it that sequences were padded at the end."""
    if isinstance(x, Mapping) and getattr(x.get("attention_mask"), "ndim", 0) == 2:
        return x["attention_mask"].bool().numpy(force=True)
    if isinstance(xs[0], Mapping):
        xs = [next(iter(item.values())) for item in xs]
    padded = next(iter(x.values())) if isinstance(x, Mapping) else x
    has_length = isinstance(xs[0], Sized) and getattr(xs[0], "ndim", 1) > 0
    if not has_length or isinstance(xs[0], str) or padded.ndim < 2 or len(padded) != len(xs):
        return None
    lengths = [item.shape[0] if type(item) is Tensor else len(item) for item in xs]  # quicker
    return np.arange(padded.shape[1]) < np.array(lengths)[:, None]
