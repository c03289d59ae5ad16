"""Takes a first look at X and y in any of their forms, and finds the y that items carry."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data import positions
from .._data.features import count_rows, indexable
from .._data.lazy import Lazy
from .._loading.collate import Collated
from .._loading.sources import as_source, given_y
from .._loading.stream import Stream
from .._training.seeding import Purpose, Seeds
from .._training.settings import Settings

_FIRST_ROWS = 4
_ROWS_TO_KEEP_TOGETHER, _LABELS_TO_READ_TOGETHER = 32, 256
_MOST_LABELS = 2**23


@dataclass(frozen=True)
class Given:
    """`X` is as `as_source` returns it. Items have their `first` batch read.

    Where they carry y and it is too large or not needed whole, `y` is that of the first batch, and
    not `knows_y`. `labels` are then all the distinct ones.
    """

    X: Any
    y: Any
    n_rows: int
    first: Collated | None = None
    carries_y: bool = False
    knows_y: bool = True
    labels: set[Any] | None = None

    @property
    def shown(self) -> Any:
        """What the checks of X get to see."""
        return self.X if self.first is None else indexable(self.first.x)


def look_at(settings: Settings, X: Any, y: Any, suffix: str = "") -> Given:
    y = given_y(X, y)
    name, classifies = f"X{suffix}", settings.classifies
    source: Any = as_source(X, settings.loading, name, has_pairs=y is None)
    if not isinstance(source, Lazy):
        return Given(source, y, count_rows(source, name))
    with Seeds(settings.seed, settings.device).globally(Purpose.READ):
        return _look_at_items(source, y, classifies, suffix)


def _look_at_items(source: Any, y: Any, classifies: bool, suffix: str) -> Given:
    if isinstance(source, Stream):
        if y is not None:
            raise ValueError(
                f"X{suffix} is a stream, whose order may change, so y{suffix} cannot be matched to "
                f"it. Have it yield (x, y), and leave y{suffix} out."
            )
        batches: Iterable[Collated] = source.survey(_ROWS_TO_KEEP_TOGETHER)
        whole, labels = _read_labels(batch for batch in batches if classifies)
        first = source.kept[0]
    else:
        first = source.read(np.arange(min(len(source), _FIRST_ROWS)))
        wanted = classifies and y is None and first.y is not None
        batches = source.batches(_LABELS_TO_READ_TOGETHER, with_x=False) if wanted else ()
        whole, labels = _read_labels(batches)
    if y is not None or first.y is None:
        return Given(source, y, len(source), first)
    if whole is not None:
        return Given(source, whole, len(source), first, carries_y=True)
    return Given(source, first.y, len(source), first, True, False, labels)


def _read_labels(batches: Iterable[Collated]) -> tuple[np.ndarray | None, set[Any]]:
    """Return y, unless it is large, and the distinct labels."""
    blocks, labels, shapes, size = list[np.ndarray](), set[Any](), set(), 0
    for batch in batches:
        if batch.y is not None:
            block = positions.as_array(batch.y)
            shapes.add(block.shape[1:])
            if block.ndim > 1:
                labels |= positions.distinct(block)
                size += block.size
            blocks.append(block)
            if size > _MOST_LABELS:
                blocks.clear()
    labels |= {positions.PADDING} if len(shapes) > 1 else set()
    return positions.joined(blocks, positions.PADDING) if blocks else None, labels
