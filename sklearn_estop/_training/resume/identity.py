"""What makes two calls of `fit` the same run, apart from when they stop."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from ..._data.lazy import Lazy
from ..._data.sample import Sample
from ..._data.schema import Schema
from ..batches import Batch, Batches
from ..measure import Evaluator
from ..report import Report
from ..seeding import Purpose, Seeds
from ..settings import Settings
from ..skorch.net import Net
from .digest import Spelling, digest
from .start import is_redrawn, sketch

# These do not bear on the path, or show in the rows, the net or the cadence.
_LEFT_OUT = {
    *("stop", "started", "snapshot_dir", "resume", "is_seeded", "refit"),
    *("validation_fraction", "validation_split", "net", "check_every"),
}
_ITEMS_TO_READ = 256
_ROUNDING = 1e-4  # of a loss, between two machines


class Identity:
    """`key` covers the settings and the data. `evidence` has what can only be compared by degree.

    Build it before any callback has seen the net.
    """

    def __init__(
        self,
        settings: Settings,
        schema: Schema,
        sides: Sequence[tuple[Sample | None, Batches | None]],
        net: Net,
        earlier: Report | None,
    ) -> None:
        self._settings, self._net = settings, net
        self._sides = [(sample, batches) for sample, batches in sides if sample and batches]
        tensors = _starting_tensors(net)
        self._start = [sketch(tensor) for tensor in tensors]
        history = earlier and {k: v for k, v in earlier.history.items() if k != "seconds"}
        rows = [(s.hashes(), s.y, s.weight, list(_arrays_in(s.features))) for s, _ in self._sides]
        others = {name: value for name, value in vars(settings).items() if name not in _LEFT_OUT}
        parts = _net_settings(settings), net.module_, net.criterion_, others, schema, history, rows
        self.key = digest(parts, by_shape={id(tensor) for tensor in tensors})

    def evidence(self, evaluator: Evaluator) -> dict[str, Any]:
        """Read some items and judge the start, each twice, so as to disregard what is random."""
        seeds = Seeds(self._settings.seed, self._settings.device)
        lazy = [batches for side, batches in self._sides if isinstance(side.features, Lazy)]
        readings = []
        for _ in range(2):
            with seeds.globally(Purpose.READ):
                read = (self._some(side, _ITEMS_TO_READ, seeds) for side in lazy)
                items = [digest(batch) for batches in read for batch in batches]
                loss = evaluator.loss_of(self._some(self._sides[0][1], 32, seeds))
            readings.append((digest(items), loss))
        (items_read, loss), (items_again, loss_again) = readings
        return {
            "start": self._start,
            "items": items_read if items_read == items_again else None,
            "loss": loss if _are_close(loss, loss_again) else None,
        }

    def _some(self, side: Batches, n_rows: int, seeds: Seeds) -> Iterator[Batch]:
        size = min(len(side), self._net.batch_size, self._net.inputs_.chunk_rows, 32)
        if len(side) <= n_rows and not side.is_stream:
            return side.in_order(size)
        return side.sample([size] * (n_rows // size), seeds.generator(Purpose.READ))

    def difference(self, now: dict[str, Any], then: dict[str, Any]) -> str | None:
        """Say what keeps two runs of the same key from being one."""
        if now["items"] != then["items"]:
            return "its items were others, or came in another order"
        if [part["digest"] for part in now["start"]] == [part["digest"] for part in then["start"]]:
            if None in (now["loss"], then["loss"]) or _are_close(now["loss"], then["loss"]):
                return None
            return "the same starting weights had another loss, so some code computes otherwise"
        if is_redrawn(now["start"], then["start"], self._settings.is_seeded):
            return None
        return (
            "it began from other weights. If you pass an instance of a module, call "
            "torch.manual_seed before you build it, or pass its class"
        )


def _are_close(first: Any, second: Any) -> bool:
    return None not in (first, second) and math.isclose(first, second, rel_tol=_ROUNDING)


def _starting_tensors(net: Net) -> list[Tensor]:
    tensors = [*net.weights(), *net.module_.buffers()]
    return [tensor for tensor in tensors if not nn.parameter.is_lazy(tensor)]


def _net_settings(settings: Settings) -> dict[str, Any]:
    """The module and the criterion count as they were built."""
    params = settings.net.as_params()
    params = {k: v for k, v in params.items() if not k.startswith(("module", "criterion"))}
    callbacks = [value for name, value in params.items() if name.startswith("callbacks")]
    if not any(word == repr("max_epochs") for word in Spelling().of(callbacks)):
        del params["max_epochs"]
    return params


def _arrays_in(value: Any, depth: int = 4) -> Iterator[Any]:
    """Yield the arrays and the lists of text, such as file names, that a data set holds."""
    if isinstance(value, np.memmap) or not depth:
        return
    if isinstance(value, Lazy):
        yield from _arrays_in(getattr(value, "source", None))
    elif isinstance(value, Dataset | DataLoader):
        for part in vars(value).values():
            for item in part if isinstance(part, tuple) else [part]:
                is_text = isinstance(item, list) and item and isinstance(item[0], str)
                if is_text or type(item) in (np.ndarray, Tensor):
                    yield item
                yield from _arrays_in(item, depth - 1)
