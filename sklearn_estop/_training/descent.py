"""Moves the weights: by steps on batches, or near a minimum by L-BFGS."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice

from .._fast.private_api import BatchNorm
from .auto import defaults, lbfgs
from .auto.convergence import Convergence
from .auto.lr_trial import choose_lr
from .auto.rare_classes import calm_the_steps
from .average import Average
from .batches import Batch, Batches, batch_sizes
from .loss import Loss
from .measure import Evaluator
from .seeding import Purpose, Seeds
from .settings import Settings
from .state import TrainState
from .step import Step
from .tally import Tally


class Descent:
    """Decides nothing about stopping. Build it once the module has been probed."""

    def __init__(
        self, settings: Settings, state: TrainState, train: Batches, loss: Loss, seeds: Seeds
    ) -> None:
        self._state, self._train, self._loss, self._seeds = state, train, loss, seeds
        net, asked = state.net, settings.batch_size
        net.batch_size = defaults.batch_size(asked, len(train), net.inputs_, net.optimizer_)
        calm_the_steps(net, train, chooses_batch_size=asked == "auto")
        has_batch_norm = any(isinstance(layer, BatchNorm) for layer in net.module_.modules())
        self._sizes = batch_sizes(len(train), net.batch_size, lone_row=not has_batch_norm)
        self.wants_one_thread = defaults.wants_one_thread(net.module_, net.inputs_, self._sizes[0])
        self._converges = (
            settings.seeks_minimum and not state.validated and Convergence.applies_to(net)
        )
        if settings.augment is not None or train.is_stream or net.inputs_.is_mixed:
            state.convergence.suits_lbfgs = False  # its passes would be of another loss
        if settings.averages(state.validated, net.optimizer_) and state.average is None:
            state.average = Average(state.epochs_before * len(self._sizes))
        self._step = Step(net, loss, state.average, train.weight is not None, settings)

    @property
    def epoch_steps(self) -> int:
        return len(self._sizes)

    def begin_epoch(self) -> None:
        state, net = self._state, self._state.net
        choose_lr(net, self._loss, self._train, self._seeds)
        self._step.begin_epoch()
        if self._converges:
            state.convergence.plan(net, self._train, state.epochs)
        if state.convergence.solver is None:
            if state.average:
                state.average.begin_epoch(net.module_)
            self._batches = self._shuffled_batches()

    def skip(self, n_steps: int) -> None:
        """Enter an epoch of which another process has taken so many steps."""
        self._step.begin_epoch()
        self._batches = self._shuffled_batches()
        deque(islice(self._batches, n_steps), maxlen=0)

    def _shuffled_batches(self) -> Iterator[Batch]:
        shuffler = self._seeds.generator(Purpose.SHUFFLE, self._state.epochs_done + 1)
        return self._train.epoch(self._sizes, shuffler)

    def advance(self, most: float, must_pause: Callable[[], bool], evaluator: Evaluator) -> bool:
        """Take steps, and return whether the epoch is over. One of L-BFGS counts as one step."""
        state, net = self._state, self._state.net
        convergence, groups = state.convergence, net.optimizer_.param_groups
        if convergence.solver is not None:
            lbfgs.run_epoch(convergence.solver, net, self._train)
            if state.average:
                state.average.restart()
            loss = evaluator.mean_loss(self._train, training=True, observed=True)
            state.count(Tally([loss], [1], lr=1.0))
            return True
        with convergence.shrunk_step(groups) if convergence.halvings else nullcontext():
            lr = float(groups[0].get("lr", math.nan))
            batches = self._next_batches(most, must_pause)
            trained = net.run_batches(batches, self._step, self._loss, True)
        self._step.end_epoch()
        state.count(replace(trained, lr=lr))
        if state.first_loss is None:
            state.first_loss = trained.first
        if self._is_over and state.average:
            state.average.drop_edited()
        return self._is_over

    def _next_batches(self, most: float, must_pause: Callable[[], bool]) -> Iterator[Batch]:
        assert self._state.open_epoch is not None
        left = self.epoch_steps - len(self._state.open_epoch.tally)
        last = None if self._train.is_stream else left  # a stream shows its end only when read
        self._is_over = False
        for count, batch in enumerate(self._batches, 1):
            yield batch
            if count != last and (count >= most or must_pause()):
                return
        self._is_over = True

    def drop_batches(self) -> None:
        """End any workers of an epoch that was cut short."""
        self._batches = iter(())
