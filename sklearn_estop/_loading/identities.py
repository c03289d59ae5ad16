"""Tells which items are copies of one another, without reading a `Dataset`."""

import hashlib
from collections.abc import Iterable, Mapping
from numbers import Number
from typing import Any

import numpy as np
from skorch.helper import SliceDataset
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset

from .._data.features import indexable


def of_dataset(dataset: Any) -> np.ndarray:
    """An item goes by its place in the data set that it was first drawn from."""
    return _columns(_origins(dataset, {}) * np.uint64(0x9E3779B97F4A7C15))


def of_items(items: Iterable[Any]) -> np.ndarray:
    """An item goes by its contents."""
    objects: dict[int, Any] = {}
    digests = (hashlib.blake2b(_spelt(item, objects), digest_size=8).digest() for item in items)
    return _columns(np.frombuffer(b"".join(digests), np.uint64))


def _columns(hashes: np.ndarray) -> np.ndarray:
    # In one column, equal values would look like chance.
    return hashes.view(np.uint16).reshape(-1, 4)


def _origins(dataset: Any, bases: dict[int, int]) -> np.ndarray:
    if isinstance(dataset, Subset | SliceDataset):
        indices = dataset.indices if isinstance(dataset, Subset) else dataset.indices_
        return _origins(dataset.dataset, bases)[np.asarray(indices)]
    if isinstance(dataset, ConcatDataset):
        return np.concatenate([_origins(part, bases) for part in dataset.datasets])
    base = abs(hash((bases.setdefault(id(dataset), len(bases)), len(dataset))))
    return np.arange(len(dataset), dtype=np.uint64) + np.uint64(base)


def _spelt(item: Any, objects: dict[int, Any]) -> bytes:
    if isinstance(item, Mapping):
        item = list(item.items())
    if isinstance(item, list | tuple):
        if all(type(part) in (int, float, str) for part in item):
            return ascii(item).encode()
        return b"[%b]" % b",".join(_spelt(part, objects) for part in item)
    if isinstance(item, Tensor):
        item = indexable(item.to_dense())
    if isinstance(item, np.ndarray):
        return _spelt(item.tolist(), objects) if item.dtype == object else item.tobytes()
    if isinstance(item, str | bytes | Number | None):
        return ascii(item).encode()
    return b"<%d>" % objects.setdefault(id(item), (len(objects), item))[0]  # only itself
