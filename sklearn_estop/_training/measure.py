"""Measures the net between epochs, without changing the path of its weights."""

import math
from collections.abc import Callable, Collection, Iterable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from .._fast.private_api import norm_each
from .._model.inputs import call
from .._model.predictor import evaluate
from ..rules._convergence import ratio
from ..rules._record import Epoch
from .batches import Batch, Batches, batch_sizes
from .loss import Loss
from .optimizers import l2_strength
from .seeding import Purpose, Seeds
from .skorch.net import Net
from .state import TrainState


class Evaluator:
    """Fills in the fields of an `Epoch`. Build it before the first step.

    `needs` names the costly fields that are wanted, and `score` scores the net's present weights.
    """

    def __init__(
        self,
        state: TrainState,
        loss: Loss,
        train: Batches,
        needs: Collection[str],
        score: Callable[[], float] | None,
        seeds: Seeds,
    ) -> None:
        self._state, self._net, self._loss, self._train = state, state.net, loss, train
        self._score, self._seeds = score, seeds
        self._loss_floor = _untrained_loss(state.net, train)
        self._wants_gradient = "grad_norm" in needs or "grad_ratio" in needs
        if self._wants_gradient and state.initial_grad_norm is None:
            state.initial_grad_norm = self._gradient_norm()
        if "param_change" in needs and state.previous_weights is None:
            state.previous_weights = _copy_weights(state.net)

    def after_training(self, loss: float, lr: float) -> Epoch:
        """Begin the record of an epoch, from the optimizer's own weights."""
        state, weights = self._state, _trained_weights(self._net)
        baseline = max(abs(state.first_loss or 0.0), self._loss_floor)
        size = self._gradient_norm() if self._wants_gradient else None
        # A norm is one fast pass, but it can overflow on finite weights.
        finite = math.isfinite(_norm(weights)) or all(w.isfinite().all() for w in weights)
        return Epoch(
            len(state.epochs) + 1,
            train_loss=loss,
            best_before=None if state.best is None else state.best.score,
            grad_norm=size,
            grad_ratio=None if size is None else ratio(size, state.initial_grad_norm or 0.0),
            param_change=self._movement(weights),
            loss_growth=loss / baseline if baseline else None,
            weights_finite=finite,
            lr=lr,
        )

    def validate(self, epoch: Epoch, valid: Batches, observed: bool = True) -> Epoch:
        """Add the validation figures of the weights that the net holds now."""
        net, score = self._net, None
        net.set_mode(training=False)
        with torch.no_grad():
            batches = valid.batches(batch_sizes(len(valid), net.inputs_.chunk_rows))
            loss, _ = net.run_batches(batches, self._evaluate, self._loss, False, observed)
        if self._score is not None:
            with self._seeds.globally(Purpose.WATCH):
                score = self._score() if epoch.weights_finite and math.isfinite(loss) else math.nan
        return replace(epoch, valid_loss=loss, valid_score=score)

    def _evaluate(self, batch: Batch) -> tuple[Any, Any]:
        output = evaluate(self._net.module_, batch.x)
        loss = self._loss(output, batch.y, batch.weight, training=False)
        return self._loss.reported(loss, output, batch.y, batch.weight), output

    def _movement(self, weights: list[Tensor]) -> float | None:
        """Return ‖w - w_prev‖ / ‖w‖ since the last call."""
        if (previous := self._state.previous_weights) is None:
            return None
        now = self._state.previous_weights = _copy_weights(self._net)
        return ratio(_norm(now[w] - previous[w] for w in weights if w in previous), _norm(weights))

    def _gradient_norm(self) -> float:
        """The norm of the mean loss's gradient on all rows, L2 penalty included, in eval mode."""
        net, train = self._net, self._train
        net.set_mode(training=False)
        if not (weights := _trained_weights(net)):
            return 0.0
        groups = net.optimizer_.param_groups
        strengths = {w: l2_strength(net.optimizer_, g) for g in groups for w in g["params"]}
        totals = [weight.detach() * strengths[weight] for weight in weights]
        # cuDNN has no backward pass for recurrent layers in eval mode.
        kernels = torch.backends.cudnn.flags(enabled=False) if weights[0].is_cuda else nullcontext()
        with self._seeds.globally(Purpose.WATCH), kernels:
            for batch in train.batches(batch_sizes(len(train), net.inputs_.chunk_rows)):
                loss = self._loss(call(net.module_, batch.x), batch.y, batch.weight, training=False)
                share = (net.batch_size if self._loss.sums else len(batch.y)) / len(train)
                grads = torch.autograd.grad(loss, weights, allow_unused=True)
                for total, grad in zip(totals, grads, strict=True):
                    if grad is not None:
                        total.add_(grad, alpha=share)
        return _norm(totals)


def _trained_weights(net: Net) -> list[Tensor]:
    groups = net.optimizer_.param_groups
    return [weight for group in groups for weight in group["params"] if weight.requires_grad]


def _copy_weights(net: Net) -> dict[Tensor, Tensor]:
    return {weight: weight.detach().clone() for weight in net.weights()}


@torch.no_grad()
def _norm(tensors: Iterable[Tensor]) -> float:
    listed = list(tensors)
    return math.hypot(*torch.stack(norm_each(listed)).tolist()) if listed else 0.0


def _untrained_loss(net: Net, train: Batches) -> float:
    """Roughly the loss of guessing, so that noise around a good start is not a blow-up."""
    if net.head_.kind != "values":
        return 1.0
    variance = float(train.y.reshape(len(train), -1).var(axis=0).mean())
    return variance if isinstance(net.criterion_, nn.MSELoss) else max(variance, variance**0.5)
