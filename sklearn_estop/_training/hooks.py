"""The protocol of whatever watches a run."""

from collections.abc import Collection, Sequence
from typing import Protocol

from ..rules._record import Epoch
from .state import TrainState


class Hook(Protocol):
    """Reads the state, and may call its `request_stop`. `needs` is as in a `Rule`."""

    needs: Collection[str] = ()

    def on_train_begin(self, state: TrainState) -> None:
        return None

    def on_epoch_begin(self, state: TrainState) -> None:
        return None

    def on_records(self, state: TrainState, records: Sequence[Epoch]) -> None:
        """Called for an epoch's end, a check or both in turn, once the rules have read them."""
        return None

    def on_epoch_end(self, state: TrainState) -> None:
        """Also called for an epoch that a stop cuts short."""
        return None

    def on_train_end(self, state: TrainState, failed: bool) -> None:
        """Called however the run ends. `failed` says that an exception is on its way out."""
        return None
