"""An `IterableDataset` or a `DataLoader`, which can only be read from start to end."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, RandomSampler, SubsetRandomSampler, WeightedRandomSampler

from .._data.features import indexable
from .._data.lazy import Lazy
from . import identities
from .collate import Collated, as_batch, collated, stacked_targets, unpacked
from .items import Loading

_ROWS_TO_KEEP, _BYTES_TO_KEEP = 4096, 64 * 2**20


class Stream(Lazy):
    """After a `survey`, it knows its length, and has `kept` some batches from all along it."""

    def __init__(self, source: Any, name: str, loading: Loading) -> None:
        self.source, self.name, self.loading = source, name, loading
        self.kept: list[Collated] = []
        self._n_rows = 0

    def __len__(self) -> int:
        return self._n_rows

    @property
    def identities(self) -> np.ndarray:
        return identities.of_dataset(range(len(self)))

    def as_given(self, rows: np.ndarray | None) -> Any:
        return self.source

    @property
    def keeps_rows_in_order(self) -> bool:
        if not isinstance(loader := self.source, DataLoader):
            return True
        sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
        shuffles = isinstance(sampler, RandomSampler | SubsetRandomSampler | WeightedRandomSampler)
        return not (shuffles or loader.drop_last)

    def survey(self, size: int) -> Iterator[Collated]:
        """Read it all. Whenever too much is kept, every other batch is dropped."""
        stride = 1
        for number, batch in enumerate(self.batches(size)):
            self._n_rows += batch.n_rows
            if number % stride == 0:
                self.kept.append(batch._replace(x=_copy(batch.x)))
                most = min(_ROWS_TO_KEEP / batch.n_rows, _BYTES_TO_KEEP / n_bytes(batch))
                if len(self.kept) > max(4, most):
                    self.kept, stride = self.kept[::2], 2 * stride
            yield batch

    def batches(self, size: int, lone_row: bool = True) -> Iterator[Collated]:
        """A loader's batches stay as they are. Without `lone_row`, a last item joins the others."""
        is_batched = isinstance(self.source, DataLoader)
        items, start = self._items("batch" if is_batched else "item"), 0
        if is_batched:
            yield from (self._from_loader(batch, number) for number, batch in enumerate(items))
            return
        waiting = list(islice(items, size + 2))
        while waiting:
            count = size + (not lone_row and len(waiting) == size + 1)
            xs, ys = zip(*map(unpacked, waiting[:count]), strict=True)
            name = partial(self._describe, start, len(xs))
            yield collated(xs, stacked_targets(ys), self.loading.collate_fn, name)
            waiting, start = [*waiting[count:], *islice(items, size)], start + count

    def _items(self, unit: str) -> Iterator[Any]:
        count = 0
        try:
            for item in self.source:
                yield item
                count += 1
        except Exception as error:
            raise RuntimeError(f"Reading {unit} {count} of {self.name} failed: {error}") from error
        if not count:
            again = " It has been read before, so its __iter__ must start afresh each time."
            raise ValueError(f"{self.name} gave no items.{again * bool(self._n_rows)}")

    def _describe(self, start: int, count: int, place: int | None) -> str:
        some = f"the items {start} to {start + count - 1}"
        return f"{some if place is None else f'item {start + place}'} of {self.name}"

    def _from_loader(self, batch: Any, number: int) -> Collated:
        where = f"batch {number} of {self.name}"
        is_pair = type(batch) is list and len(batch) == 2 and isinstance(batch[0], list | tuple)
        x, y = batch if is_pair else unpacked(batch)
        y = y if y is None else indexable(y)
        if isinstance(x, list | tuple) and (self.loading.collate_fn or isinstance(x[0], str)):
            return collated(x, y, self.loading.collate_fn, lambda _: where)
        x = as_batch(x, f"The x in {where}")
        first = next(iter(x.values())) if isinstance(x, dict) else x
        return Collated(x, y, len(first if y is None else y))


def n_bytes(batch: Collated) -> int:
    parts = batch.x.values() if isinstance(batch.x, Mapping) else [batch.x]
    return max(1, sum(getattr(part, "nbytes", 0) for part in (*parts, batch.y)))


def _copy(x: Any) -> Any:
    """A loader may use its memory again, and a worker's batch holds a file open."""
    if isinstance(x, dict):
        return {key: _copy(part) for key, part in x.items()}
    return x.clone() if hasattr(x, "clone") else x
