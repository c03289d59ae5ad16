"""Measures the net between steps, without changing the path of its weights."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._fast.plain import is_plain
from .._fast.private_api import norm_each
from .._model.activation import Activation
from .._model.inputs import InputSpec
from .._model.predictor import evaluate
from .._model.snapshot import leaving_no_trace
from ..rules._convergence import ratio
from ..rules._record import Epoch
from .batches import Batch, Batches
from .batches.arrays import ArrayBatches
from .criteria import is_own, kind_of
from .loss import Loss
from .named_losses import NamedLoss
from .optimizers import l2_strength
from .passes import full_gradient, in_chunks
from .report import ConstantLoss
from .skorch.net import Net
from .state import TrainState
from .tally import Tally

_ROBUST = nn.L1Loss, nn.SmoothL1Loss, nn.HuberLoss


class UndefinedScore(ValueError):
    """The scorer cannot judge these weights."""


class Evaluator:
    """Fills in the fields of an `Epoch`. Build it before the first step.

    `needs` names the costly fields that are wanted, and `score` scores the net's present weights.
    `watching` gives a random stream apart from training's.
    """

    def __init__(
        self,
        state: TrainState,
        loss: Loss,
        train: Batches,
        valid: Batches | None,
        needs: Collection[str],
        score: Callable[[], float] | None,
        watching: Callable[[], AbstractContextManager],
    ) -> None:
        self._state, self._net, self._loss, self._train = state, state.net, loss, train
        self._score, self._watching = score, watching
        self._least_loss = self._least_valid_loss = loss.least(train.y, train.weight)
        if valid is not None and valid.knows_y:
            self._least_valid_loss = loss.least(valid.y, valid.weight)
        self._loss_floor, criterion = _untrained_loss(state.net, train), state.net.criterion_
        # It stands in for a constant's loss where the items carry y, which is then not known.
        self._constant_estimate = self._loss_floor if type(criterion) is nn.MSELoss else None
        if isinstance(criterion, NamedLoss) and valid is not None and not valid.knows_y:
            self._constant_estimate = criterion.of_best_constant(train.y, train.weight)
        self._is_plain = not state.net.callbacks_ and all(map(is_plain, self._parts))
        self._needs_grad = state.net.inputs_.needs_grad
        if loss.units.is_unknown:
            self._calibrate_units()
        self._wants_gradient = "grad_norm" in needs or "grad_ratio" in needs
        if self._wants_gradient and train.is_stream:
            raise ValueError(
                "The gradient norm takes a pass of its own over X, but a stream is read once an "
                "epoch. Set grad_tol=None, and use no rule that reads it."
            )
        if self._wants_gradient and state.initial_grad_norm is None:
            state.initial_grad_norm = self._gradient_norm()
        if "param_change" in needs and state.previous_weights is None:
            state.previous_weights = _copy_weights(state.net)

    @property
    def _parts(self) -> tuple[nn.Module, Any]:
        return self._net.module_, self._net.criterion_

    def _untraced(self) -> AbstractContextManager:
        return nullcontext() if self._is_plain else leaving_no_trace(*self._parts)

    def _calibrate_units(self) -> None:
        net = self._net
        batch = next(self._train.in_order(min(net.batch_size, net.inputs_.chunk_rows, 32)))
        net.set_mode(training=False)
        with self._untraced():
            judge = partial(self._loss, weight=None, training=False)
            self._loss.units.calibrate(judge, self._loss.of(net.module_, *batch, False)[1], batch.y)

    def of_steps(self, tally: Tally) -> Epoch:
        """Begin the record of the steps since the last check, from the optimizer's own weights."""
        state, constant = self._state, self._state.constant_loss
        return Epoch(
            state.epochs_begun,
            train_loss=tally.mean,
            weights_finite=are_finite(self._net.trained_weights()),
            lr=tally.lr,
            least_loss=self._least_loss,
            least_valid_loss=self._least_valid_loss,
            check=len(state.checks) + 1,
            step=state.steps,
            progress=state.progress,
            constant_loss=constant.loss if constant else self._constant_estimate,
            is_whole_epoch=False,
        )

    def of_whole_epoch(self, tally: Tally) -> Epoch:
        loss = tally.mean_of_all("train")
        size = self._gradient_norm() if self._wants_gradient else None
        return replace(
            self.of_steps(tally),
            grad_norm=size,
            grad_ratio=None if size is None else ratio(size, self._state.initial_grad_norm or 0.0),
            param_change=self._movement(self._net.trained_weights()),
            loss_growth=self._growth(loss),
            progress=self._state.epochs_begun,
            is_whole_epoch=True,
        )

    def _growth(self, loss: float) -> float | None:
        """Return the training loss as a multiple of that of the starting weights."""
        state, least = self._state, self._least_loss

        def baseline() -> float:
            return max(abs((state.first_loss or 0.0) - least), self._loss_floor)

        if not state.epochs and state.start and 2 * baseline() < loss - least < math.inf:
            # The first batch may have lacked the few rows that make most of the loss.
            with self._watching(), state.showing(state.start.snapshot):
                state.first_loss = max(state.first_loss or 0.0, self.mean_loss(self._train))
        return (loss - least) / baseline() if baseline() else None

    def validate(self, epoch: Epoch, valid: Batches, observed: bool = True) -> Epoch:
        """Add the validation figures of the weights that the net holds now."""
        self._net.set_mode(training=False)
        # A random transform in the items draws alike at each check, or luck would pick the best.
        with self._watching() if valid.has_own_code else nullcontext():
            loss, score = self.mean_loss(valid, observed=observed), None
        if self._score is not None:
            with self._watching(), self._untraced():
                score = self._score() if epoch.weights_finite and math.isfinite(loss) else math.nan
        return replace(epoch, valid_loss=loss, valid_score=score)

    def mean_loss(self, rows: Batches, training: bool = False, observed: bool = False) -> float:
        """Return the loss to report on these rows, in the mode that the net is in."""
        tally = self._tally(in_chunks(self._net, rows), training, observed)
        return tally.mean_of_all("train" if training else "valid")

    def loss_of(self, batches: Iterable[Batch]) -> float | None:
        self._net.set_mode(training=False)
        return self._tally(batches, training=False, observed=False).mean

    def _tally(self, batches: Iterable[Batch], training: bool, observed: bool) -> Tally:
        step = partial(self._evaluate, training=training)
        with self._untraced():
            return self._net.run_batches(batches, step, self._loss, training, observed)

    def _evaluate(self, batch: Batch, training: bool) -> tuple[Any, Any]:
        try:
            with torch.set_grad_enabled(self._needs_grad):
                loss, output = self._loss.of(self._net.module_, *batch, training, evaluate)
        except RuntimeError as error:
            if self._needs_grad or "require grad" not in str(error):
                raise
            self._needs_grad = True  # the criterion differentiates, as a gradient penalty does
            return self._evaluate(batch, training)
        return self._loss.reported(loss, output, batch.y, batch.weight), output

    @torch.no_grad()
    def constant_loss(self, valid: Batches) -> ConstantLoss | None:
        """Judge always predicting the training mean or quantile, unless the loss is the user's."""
        net, head, y = self._net, self._net.head_, self._train.y
        if is_own(net.criterion_) or not (valid.knows_y and valid.y.shape[1:] == y.shape[1:]):
            return None
        loss = net.new_loss(replace(head, activation=Activation.LOGITS, class_axis=-1))
        targets = ArrayBatches(np.zeros((len(valid.y), 1), np.float32), valid.y, valid.weight)
        targets.bind(InputSpec(torch.float32, net.inputs_.float_dtype, net.inputs_.device), loss)
        quantile = net.criterion_.quantile if isinstance(net.criterion_, NamedLoss) else None
        constants = [head.constant(y, self._train.weight, head.n_outputs, quantile)]
        if head.kind == "values" and issubclass(kind_of(net.criterion_), _ROBUST):
            constants.append(head.constant(np.median(y, axis=0)[None], None, head.n_outputs))

        def step(row: Tensor, batch: Batch) -> tuple[Any, Any]:
            output = row.repeat(*batch.y.shape[: None if head.by_position else 1], *[1] * row.ndim)
            value = loss(output, batch.y, batch.weight, training=False)
            return loss.reported(value, output, batch.y, batch.weight), output

        steps = (partial(step, net.inputs_.floats(constant)) for constant in constants)
        tallies = (net.run_batches(in_chunks(net, targets), s, loss, False, False) for s in steps)
        return ConstantLoss(min(tally.mean_of_all("valid") for tally in tallies), len(valid))

    def _movement(self, weights: list[Tensor]) -> float | None:
        """Return ‖w - w_prev‖ / ‖w‖ since the last call."""
        if (previous := self._state.previous_weights) is None:
            return None
        now = self._state.previous_weights = _copy_weights(self._net)
        # A weight that was frozen until now has no copy, and counts as wholly new.
        return ratio(_norm(now[w] - previous.get(w, 0.0) for w in weights), _norm(weights))

    def _gradient_norm(self) -> float:
        """The norm of the mean loss's gradient on all rows, L2 penalty included, in eval mode."""
        net, train = self._net, self._train
        if not (weights := net.trained_weights()):
            return 0.0
        groups = net.optimizer_.param_groups
        strengths = {w: l2_strength(net.optimizer_, g) for g in groups for w in g["params"]}
        with self._watching(), self._untraced(), _without_cudnn(weights[0].is_cuda):
            # A forward that differentiates may keep its graph in training mode alone.
            net.set_mode(training=net.inputs_.needs_grad)
            _, grads = full_gradient(net, train, weights, net.inputs_.needs_grad)
        pairs = zip(weights, grads, strict=True)
        return _norm(
            g.add_(w.detach(), alpha=strengths[w]) if strengths[w] else g for w, g in pairs
        )


def are_finite(weights: list[Tensor]) -> bool:
    # A norm is one fast pass, but it can overflow on finite weights.
    return math.isfinite(_norm(weights)) or all(weight.isfinite().all() for weight in weights)


@contextmanager
def _without_cudnn(on_cuda: bool) -> Iterator[None]:
    """cuDNN has no backward pass for recurrent layers in eval mode.

    `cudnn.flags` would also read settings that torch refuses once `fp32_precision` is set.
    """
    enabled = torch.backends.cudnn.enabled
    try:
        torch.backends.cudnn.enabled = enabled and not on_cuda
        yield
    finally:
        torch.backends.cudnn.enabled = enabled


def _copy_weights(net: Net) -> dict[Tensor, Tensor]:
    return {weight: weight.detach().clone() for weight in net.trained_weights()}


@torch.no_grad()
def _norm(tensors: Iterable[Tensor]) -> float:
    listed = list(tensors)
    return math.hypot(*torch.stack(norm_each(listed)).tolist()) if listed else 0.0


def _untrained_loss(net: Net, train: Batches) -> float:
    """Roughly the loss of guessing, so that noise around a good start is not a blow-up."""
    if net.head_.kind != "values" or not net.head_.width:
        return 1.0
    if isinstance(criterion := net.criterion_, NamedLoss):
        return float(criterion.scaling(train.y, train.weight)[1].mean() ** criterion.power)
    known = np.isfinite(y := train.y)
    variance = float((y if known.all() else np.ma.masked_invalid(y)).var(axis=0).mean())
    return variance if isinstance(net.criterion_, nn.MSELoss) else max(variance, variance**0.5)
