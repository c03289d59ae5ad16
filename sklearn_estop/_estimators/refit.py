"""Trains afresh on all rows, for the length that validation chose."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from sklearn.exceptions import ConvergenceWarning

from .._training.report import NoUsableEpoch
from .._training.settings import Settings
from .._training.skorch.callbacks import follows_batches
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


@dataclass(frozen=True)
class Recipe:
    """What a validated run on `n_rows` settled, and a run on all rows follows.

    `most_steps` bounds an epoch. `history` has the columns that callbacks monitor.
    """

    n_rows: int
    batch_size: int
    most_steps: int | None
    averages: bool
    history: list[dict]

    @classmethod
    def of(cls, run: Run) -> Recipe:
        net = run.state.net
        # A callback may follow a schedule of so many steps.
        counts_steps = any(follows_batches(callback, True) for _, callback in net.callbacks_)
        most_steps = run.state.cadence.epoch_steps if counts_steps else None
        averages = run.settings.averages(True, net.optimizer_)
        return cls(len(run.data.train.y), int(net.batch_size), most_steps, averages, net.history)

    def train(
        self, settings: Settings, data: Data, epochs: float, publish: Callable[[Fit], None]
    ) -> Run:
        """Train for `epochs`, the last of which may be a part of one."""
        n_rows, length = len(data.train.y), math.ceil(epochs)
        batch_size = max(self.batch_size, math.ceil(n_rows / (self.most_steps or n_rows)))
        settings = replace(
            settings,
            stop=StopSettings(max_iter=length),
            check_every="epoch",
            batch_size=-1 if self.batch_size >= self.n_rows else batch_size,
            weight_averaging=self.averages,
            seeks_minimum=False,
        )
        if epochs < length:
            steps = math.ceil(epochs * math.ceil(n_rows / batch_size))
            stop = StopSettings(max_iter=length, rules=(_FirstCheck(),))
            settings = replace(settings, stop=stop, check_every=steps)
        run = Run(settings, None, data)
        with suppress(NoUsableEpoch):  # the caller reads the run's stop
            run.train(publish, lent_history=self.history)
        return run


def refit(chosen: Run, fit: Fit, data: Data) -> Fit:
    """Return the new model, with the report of the run that chose its length."""
    assert fit.report is not None
    state, length, results = chosen.state, fit.report.best_iter, list[Fit]()
    best = state.leader and state.check_of(state.leader)
    epochs = state.epochs_before + best.progress if best else length
    run = Recipe.of(chosen).train(chosen.settings, data, epochs, results.append)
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
