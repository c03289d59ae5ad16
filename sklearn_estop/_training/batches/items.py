"""Batches of items, read from a `Dataset`, a list or a stream in every epoch."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from itertools import accumulate, cycle
from typing import Any

import numpy as np
from skorch.dataset import Dataset
from torch import Tensor

from ..._data import positions
from ..._data.features import indexable
from ..._data.joining import join_as_given
from ..._data.sample import Sample
from ..._loading.collate import Collated
from ..._loading.items import Items
from ..._loading.stream import Stream, n_bytes
from ..._model.inputs import InputSpec, map_inputs, sliced
from ..._model.probe import Example
from ..loss import Loss
from .protocol import Batch, IndexedBatches, evenly_spaced, in_slices

_ROWS_FOR_STATISTICS, _BYTES_FOR_STATISTICS = 1024, 32 * 2**20

ReadY = Callable[[Any], np.ndarray]


class ItemBatches(Dataset, IndexedBatches):
    """`prepare` applies the preprocessor to a batch. `read_y` numbers the y that items carry."""

    has_own_code = True

    def __init__(self, side: Sample, prepare: Callable[[Any], Any], read_y: ReadY) -> None:
        self._side, self._prepare, self._read_y = side, prepare, read_y
        self._items: Items = side.features
        self._rows = np.arange(len(side.y)) if side.rows is None else side.rows
        self.y, self.weight, self.knows_y = side.y, side.weight, side.knows_y
        self.source = self.X = self

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        x, y = self._example(*next(self._read([np.array([index])])))
        return map_inputs(lambda part: part[0], x), y[0]

    def learn_y(self) -> None:
        """Read the y of some rows, where it is not known."""
        if self.knows_y:
            return
        reads = self._some(min(_ROWS_FOR_STATISTICS, max(64, len(self) // 8)))
        self.y = self._joined_y(reads)
        self.weight = None if self.weight is None else self.weight[reads[0][1]]

    def rows_to_fit_on(self, most_rows: int) -> tuple[Any, np.ndarray]:
        """Return some rows of x, not yet prepared, and their y."""
        reads = self._some(most_rows)
        X = reduce(join_as_given, (indexable(collated.x) for collated, _ in reads))
        return X, self._joined_y(reads)

    def _some(self, most_rows: int) -> list[tuple[Collated, Any]]:
        row_bytes = n_bytes(self._items.read(self._rows[:1]))
        count = min(most_rows, max(16, _BYTES_FOR_STATISTICS // row_bytes))
        return list(self._read(evenly_spaced(len(self), count, count)))

    def _joined_y(self, reads: list[tuple[Collated, Any]]) -> np.ndarray:
        ys = [self._y(*read) for read in reads]
        return positions.joined(ys, np.nan if ys[0].dtype.kind == "f" else positions.IGNORED)

    def examples(self, most_rows: int, size: int) -> Iterator[Example]:
        reads = self._read(evenly_spaced(len(self), most_rows, size))
        return (self._example(*read) for read in reads)

    def bind(self, inputs: InputSpec, loss: Loss) -> None:
        self._inputs, self._loss = inputs, loss
        weight = self._side.weight
        if self.knows_y:
            self._weight_unit = loss.weight_unit(self.y, weight)
        else:
            self._weight_unit = None if weight is None else float(weight.mean())

    def _batches(self, sizes: list[int], order: np.ndarray | None) -> Iterator[Batch]:
        order = np.arange(len(self)) if order is None else order
        reads = self._read(np.split(order, list(accumulate(sizes[:-1]))), len(sizes) > 2)
        return (self._batch(*read) for read in reads)

    def _read(
        self, batches: list[np.ndarray], workers: bool = False
    ) -> Iterator[tuple[Collated, np.ndarray]]:
        rows = [self._rows[places] for places in batches]
        read = self._items.load(rows) if workers else map(self._items.read, rows)
        return zip(read, batches, strict=True)

    def _example(self, collated: Collated, places: Any) -> Example:
        return Example(indexable(self._prepare(collated.x)), self._y(collated, places))

    def _batch(self, collated: Collated, places: Any) -> Batch:
        weight = None
        if self._weight_unit is not None:
            given = self._side.weight
            given = np.ones(collated.n_rows) if given is None else given[places]
            weight = self._inputs.floats(given / self._weight_unit)
        target = self._loss.targets.tensor(self._y(collated, places))
        return Batch(self._inputs.tensors(self._prepare(collated.x)), target, weight)

    def _y(self, collated: Collated, places: Any) -> np.ndarray:
        if not self._side.carries_y:
            y = np.zeros(collated.n_rows) if places is None else self._side.y[places]
        else:
            try:
                y = self._read_y(collated.y)
            except (TypeError, ValueError) as error:
                where = self._where(places, self._first_bad(collated.y))
                raise ValueError(f"In {where}: {error}") from None
        return positions.placed(y, collated.present) if self._side.by_position else y

    def _first_bad(self, y: Any) -> int | None:
        for place in range(0 if y is None else len(y)):
            try:
                self._read_y(y[place : place + 1])
            except TypeError, ValueError:
                return place
        return None

    def _where(self, places: Any, place: int | None) -> str:
        return self._items.where(self._rows[places], place)


class StreamBatches(ItemBatches):
    """A training stream is read once an epoch. Whatever else is measured goes by what it `kept`."""

    is_stream = True

    def __init__(
        self, side: Sample, prepare: Callable[[Any], Any], read_y: ReadY, trains: bool
    ) -> None:
        super().__init__(side, prepare, read_y)
        self._stream: Stream = side.features
        self._trains = trains

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        raise TypeError(f"{self._stream.name} is a stream, whose items have no numbers.")

    def _some(self, most_rows: int) -> list[tuple[Collated, Any]]:
        return [(batch, None) for batch in self._stream.kept]

    def examples(self, most_rows: int, size: int) -> Iterator[Example]:
        for batch in self._stream.kept[: -(-most_rows // size)]:
            x, y = self._example(batch, None)
            yield Example(*_first_rows(x, y, size))

    def epoch(self, sizes: list[int], rng: np.random.Generator) -> Iterator[Batch]:
        return self._each(self._stream.batches(sizes[0], lone_row=sizes[-1] == 1))

    def in_order(self, size: int) -> Iterator[Batch]:
        batches = self._each(self._stream.kept if self._trains else self._stream.batches(size))
        most = self._inputs.micro_batch_size
        return (part for batch in batches for part in in_slices(batch, most))

    def sample(self, sizes: list[int], rng: np.random.Generator) -> Iterator[Batch]:
        kept = [self._stream.kept[at] for at in rng.permutation(len(self._stream.kept))]
        kept = [batch for batch in kept if batch.n_rows > 1] or kept
        for size, (x, y, weight) in zip(sizes, self._each(cycle(kept)), strict=False):
            x, y = _first_rows(map_inputs(Tensor.clone, x), y, size)
            yield Batch(x, y, weight if weight is None else weight[: len(y)])

    def _each(self, batches: Iterable[Collated]) -> Iterator[Batch]:
        return (self._batch(batch, None) for batch in batches)

    def _where(self, places: Any, place: int | None) -> str:
        return f"a batch of {self._stream.name}"


def _first_rows(x: Any, y: Any, count: int) -> tuple[Any, Any]:
    """A batch that is not laid out by rows, such as one of graphs, stays whole."""
    try:
        return sliced(x, len(y), slice(count)), y[:count]
    except ValueError:
        return x, y
