"""Trains afresh on all rows, for the length that validation chose."""

import math
from contextlib import suppress
from dataclasses import replace

from sklearn.exceptions import ConvergenceWarning

from .._training.report import NoUsableEpoch
from .._training.skorch.callbacks import follows_batches
from .._training.state import TrainState
from .._warnings import warn
from ..rules import Epoch, Rule, StopReason
from ..rules._settings import StopSettings
from .fit import Fit
from .reading import Data
from .run import Run


class _FirstCheck(Rule):
    name = StopReason.MAX_ITER

    def fires(self, epoch: Epoch) -> bool:
        return True


def refit(chosen: Run, fit: Fit, data: Data) -> Fit:
    """Return the new model, with the report of the run that chose its length."""
    assert fit.report is not None
    state, n_rows, results = chosen.state, len(data.train.y), list[Fit]()
    length, batch_size = fit.report.best_iter, _batch_size(state, len(chosen.data.train.y), n_rows)
    settings = replace(
        chosen.settings,
        stop=StopSettings(max_iter=length),
        check_every="epoch",
        batch_size=batch_size,
        weight_averaging=chosen.settings.averages(True, state.net.optimizer_),
        seeks_minimum=False,
    )
    best = state.leader and state.check_of(state.leader)
    if best and best.progress < best.number:
        epochs = state.epochs_before + best.progress
        steps = math.ceil(epochs * math.ceil(n_rows / batch_size))
        stop = StopSettings(max_iter=length, rules=(_FirstCheck(),))
        settings = replace(settings, stop=stop, check_every=steps)
    run = Run(settings, None, data)
    with suppress(NoUsableEpoch):  # told below
        run.train(results.append, lent_history=state.net.history)
    ended = run.state.stop
    assert ended is not None
    is_short = ended.reason is not StopReason.MAX_ITER and len(run.state.epochs) < length
    if ended.reason is StopReason.DIVERGED or is_short:
        message = f"The refit stopped because {ended.detail}, so the model from before it is kept."
        warn(message, ConvergenceWarning)
        return fit
    (new,) = results
    report = replace(fit.report, snapshot_path=new.report.snapshot_path if new.report else None)
    return replace(fit, model=new.model, net=new.net, report=report, refitted=True)


def _batch_size(chosen: TrainState, rows_before: int, n_rows: int) -> int:
    net = chosen.net
    if net.batch_size >= rows_before:
        return -1
    if any(follows_batches(callback, True) for _, callback in net.callbacks_):
        # It may follow a schedule of so many steps, so an epoch must not have more than before.
        return max(net.batch_size, math.ceil(n_rows / chosen.cadence.epoch_steps))
    return int(net.batch_size)
