"""Moves the weights for one epoch: by steps on batches, or near a minimum by L-BFGS."""

import math
from contextlib import nullcontext

from .._fast.private_api import BatchNorm
from .auto import defaults, lbfgs
from .auto.convergence import Convergence
from .auto.lr_trial import choose_lr
from .auto.rare_classes import calm_the_steps
from .average import Average
from .batches import Batches, batch_sizes
from .loss import Loss
from .measure import Evaluator
from .seeding import Purpose, Seeds
from .settings import Settings
from .state import TrainState
from .step import Step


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

    def run_epoch(self, evaluator: Evaluator) -> tuple[float, float]:
        """Return the training loss, and the step size at the start."""
        state, net, train = self._state, self._state.net, self._train
        choose_lr(net, self._loss, train, self._seeds)
        self._step.begin_epoch()
        convergence, groups = state.convergence, net.optimizer_.param_groups
        if self._converges:
            convergence.plan(net, train, state.epochs)
        if convergence.solver is not None:
            lbfgs.run_epoch(convergence.solver, net, train)
            if state.average:
                state.average.restart()
            return evaluator.mean_loss(train, training=True, observed=True), 1.0
        with convergence.shrunk_step(groups) if convergence.halvings else nullcontext():
            lr = float(groups[0].get("lr", math.nan))
            return self._run_steps(), lr

    def _run_steps(self) -> float:
        state = self._state
        if state.average:
            state.average.begin_epoch(state.net.module_)
        shuffler = self._seeds.generator(Purpose.SHUFFLE, state.epochs_done + 1)
        batches = self._train.epoch(self._sizes, shuffler)
        loss, first = state.net.run_batches(batches, self._step, self._loss, True)
        self._step.end_epoch()
        if state.average:
            state.average.drop_edited()
        if state.first_loss is None:
            state.first_loss = first
        return loss
