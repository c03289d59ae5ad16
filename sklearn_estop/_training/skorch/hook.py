"""Shows a run to skorch's callbacks, as skorch's own loop would."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from skorch import callbacks as builtin
from torch.optim.lr_scheduler import ReduceLROnPlateau

from ..._model.snapshot import Snapshot
from ...rules._record import Epoch
from ..batches import Batches
from ..state import TrainState
from .callbacks import may_edit_weights
from .net import CallbackStop

# These save or score the weights, and so should see the validated ones.
_JUDGES = builtin.Checkpoint | builtin.EarlyStopping | builtin.EpochScoring


class SkorchCallbacks:
    """`lent_history` gives a run without validation the columns that its callbacks monitor."""

    def __init__(
        self, train: Batches, valid: Batches | None, lent_history: Sequence[dict] = ()
    ) -> None:
        self._data = {"X": train.source, "y": train.y}
        self._datasets = {"dataset_train": train, "dataset_valid": valid}
        self._lent_history = lent_history
        self._validated: Snapshot | None = None
        self._lowest: dict[str, float] = {}
        self.may_edit = False  # whether any may edit the weights, once training has begun

    def on_train_begin(self, state: TrainState) -> None:
        net = state.net
        resumes = bool(net.history)
        for _, callback in net.callbacks_:
            # skorch would rebuild a schedule at the history's length, which repeats a decay.
            if resumes and isinstance(callback, builtin.LRScheduler):
                if callback.lr_scheduler_ is not None:
                    continue
                if callback.policy_ is not ReduceLROnPlateau:
                    vars(callback).setdefault("last_epoch", -1)
            net.tell(callback, "on_train_begin", **self._data)
        self.may_edit = any(may_edit_weights(callback) for _, callback in net.callbacks_)

    def on_epoch_begin(self, state: TrainState) -> None:
        with self._edits_ending_the_average(state):
            state.net.notify("on_epoch_begin", **self._datasets)

    def record(self, state: TrainState, epoch: Epoch) -> None:
        """Write what skorch's default callbacks would, with the validated weights in the net."""
        net, lowest = state.net, self._lowest
        row: dict[str, Any] = net.history[-1]
        for name, loss in (("train_loss", epoch.train_loss), ("valid_loss", epoch.valid_loss)):
            if loss is not None:
                if name not in lowest:
                    lows = (old[name] for old in reversed(net.history) if old.get(f"{name}_best"))
                    lowest[name] = next(lows, math.inf)
                row[name], row[f"{name}_best"] = loss, loss < lowest[name]
                lowest[name] = min(lowest[name], loss)
        row["dur"] = epoch.seconds
        if epoch.valid_score is not None:
            row["valid_score"] = epoch.valid_score
            row["valid_score_best"] = _is_best_epoch(state, epoch)
        row["batches"] = row["batches"] or [{}]  # Checkpoint looks at the last one
        if epoch.number <= len(self._lent_history):
            row.update(self._lent_history[epoch.number - 1] | row)
        if state.average and any(isinstance(callback, _JUDGES) for _, callback in net.callbacks_):
            self._validated = net.snapshot()

    def on_epoch_end(self, state: TrainState) -> bool:
        """Return whether the callbacks have edited the weights."""
        validated, self._validated = self._validated, None
        before = state.net.snapshot() if self.may_edit else None
        with self._edits_ending_the_average(state):
            try:
                for _, callback in state.net.callbacks_:
                    shown = validated if isinstance(callback, _JUDGES) else None
                    with state.showing(shown) if shown else nullcontext():
                        state.net.tell(callback, "on_epoch_end", **self._datasets)
            except CallbackStop as request:
                state.request_stop(request.stop)
        return before is not None and before.weights_have_moved()

    @contextmanager
    def _edits_ending_the_average(self, state: TrainState) -> Iterator[None]:
        if average := state.average if self.may_edit else None:
            average.mark()
        yield
        if average:
            average.drop_edited()

    def on_train_end(self, state: TrainState, failed: bool) -> None:
        net, rows = state.net, state.net.history
        if state.open_epoch and rows and "dur" not in rows[-1]:  # a half-done epoch
            del rows[-1]
        if failed:  # only leave no rows of data in the callbacks
            for _, callback in net.callbacks_:
                if isinstance(callback, builtin.EpochScoring):
                    builtin.EpochScoring.on_train_end(callback, net)
        elif net.callbacks_ and (kept := state.returned(state.stop)):
            kept.snapshot.restore()
            try:
                with suppress(CallbackStop):
                    net.notify("on_train_end", **self._data)
            finally:
                net.history = rows  # a callback may have loaded that of a checkpoint


def _is_best_epoch(state: TrainState, epoch: Epoch) -> bool:
    """Callbacks do not get to see the checks within an epoch."""
    if len(state.checks) == len(state.epochs):
        return epoch.is_best
    return all(epoch.score > other.score for other in state.epochs if other.number < epoch.number)
