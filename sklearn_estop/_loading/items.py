"""Items that can be read by their numbers."""

import multiprocessing
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader

from .._data.lazy import Lazy
from . import identities
from .collate import Collated, collated, stacked_targets, unpacked

_DEATH = "DataLoader worker (pid"  # as torch's error begins
_SECONDS_TO_DIE = 1


class Loading(NamedTuple):
    """The parameters that say how items become batches."""

    collate_fn: Callable | None = None
    num_workers: int = 0


@dataclass(frozen=True, eq=False)
class Items(Lazy):
    """`unpacks` says that an item may be (x, y). `take` gives some rows in the user's form."""

    source: Any
    name: str
    loading: Loading
    unpacks: bool
    is_in_memory: bool
    take: Callable[[np.ndarray], Any]

    def __len__(self) -> int:
        return len(self.source)

    @cached_property
    def identities(self) -> np.ndarray:
        if not self.is_in_memory:
            return identities.of_dataset(self.source)
        return identities.of_items(self._parts(self.source[row])[0] for row in range(len(self)))

    def as_given(self, rows: np.ndarray | None) -> Any:
        return self.take(np.arange(len(self)) if rows is None else rows)

    def batches(self, size: int, with_x: bool = True) -> Iterator[Collated]:
        """Read all the items in order."""
        return self.load(np.split(np.arange(len(self)), range(size, len(self), size)), with_x)

    def load(self, batches: list[np.ndarray], with_x: bool = True) -> Iterator[Collated]:
        """Read these batches of rows, in worker processes if there are several of both."""
        if not self.loading.num_workers or len(batches) < 2:
            return (self.read(rows, with_x) for rows in batches)
        return self._load_in_workers(batches, with_x)

    def read(self, rows: np.ndarray, with_x: bool = True) -> Collated:
        numbers = rows.tolist()
        items, name, pairs = self._fetch(numbers), partial(self._describe, numbers), list[Any]()
        try:
            pairs.extend(map(self._parts, items))
        except ValueError as error:
            raise ValueError(f"{error} It is {name(len(pairs))}.") from None
        xs, ys = zip(*pairs, strict=True)
        if (y := stacked_targets(ys)) is None and any(each is not None for each in ys):
            place = [each is None for each in ys].index(True)
            raise ValueError(f"There is no y in {name(place)}, though other items have one.")
        if not with_x:
            return Collated(None, y, len(numbers))
        return collated(xs, y, self.loading.collate_fn, name)

    def where(self, rows: np.ndarray, place: int | None = None) -> str:
        return self._describe(rows.tolist(), place)

    @property
    def _parts(self) -> Callable[[Any], tuple[Any, Any]]:
        return unpacked if self.unpacks else lambda item: (item, None)

    def _describe(self, rows: list[int], place: int | None) -> str:
        if place is not None:
            return f"item {rows[place]} of {self.name}"
        more = f" and {len(rows) - 64} more" * (len(rows) > 64)
        return f"the items {rows[:64]}{more} of {self.name}"

    def _fetch(self, rows: list[int]) -> list[Any]:
        source, items = self.source, list[Any]()
        if hasattr(source, "__getitems__"):
            with suppress(Exception):  # one at a time, the bad item can be named
                if len(together := source.__getitems__(rows)) == len(rows):
                    return together
        try:
            for row in rows:
                items.append(source[row])
        except Exception as error:
            failed = self._describe(rows, len(items))
            raise RuntimeError(f"Reading {failed} failed: {error!r}") from error
        return items

    def _load_in_workers(self, batches: list[np.ndarray], with_x: bool) -> Iterator[Collated]:
        # The workers' seeds come from a copy of the generator, so that dropout's draws stay put.
        generator = torch.Generator()
        generator.set_state(torch.get_rng_state())
        loader = DataLoader(
            _Reader(self, with_x),
            batch_size=None,
            sampler=batches,
            collate_fn=_unchanged,
            num_workers=min(self.loading.num_workers, len(batches)),
            generator=generator,
            multiprocessing_context=_start_method(),
        )
        done = 0
        try:
            for batch in _reporting_deaths(loader):
                yield batch
                done += 1
        except RuntimeError as error:
            if done < len(batches) and is_dead_worker(error):
                error.add_note(
                    f"The first batch that did not arrive is {self.where(batches[done])}."
                )
            raise


def _reporting_deaths(loader: DataLoader) -> Iterator[Collated]:
    try:
        yield from loader
    except (ConnectionError, EOFError, FileNotFoundError) as error:  # while it handed a batch over
        time.sleep(_SECONDS_TO_DIE)  # torch raises on a signal, which must not come later
        raise RuntimeError(f"{_DEATH} unknown) exited unexpectedly") from error
    except Exception as error:
        if not is_dead_worker(error):  # torch's frames would keep the workers alive with the error
            traceback.clear_frames(error.__traceback__)
        raise


def _start_method() -> str:
    """Linux forks, unless the program spawns: a fork server would import torch in every epoch.

    In one of joblib's workers the default is joblib's own, which torch cannot use.
    """
    may_fork = sys.platform == "linux" and multiprocessing.get_start_method(True) != "spawn"
    return "fork" if may_fork else "spawn"


def is_dead_worker(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and str(error).startswith(_DEATH)


@dataclass(frozen=True)
class _Reader(torch.utils.data.Dataset):
    items: Items
    with_x: bool

    def __getitem__(self, rows: np.ndarray) -> Collated:
        return self.items.read(rows, self.with_x)


def _unchanged(batch: Any) -> Any:
    return batch
