"""Measures the net between epochs, without changing the path of its weights."""

import math
from typing import Any

import torch
from torch import nn

from ..rules._convergence import ratio
from . import convergence, products
from .net import Net
from .objective import Objective
from .plan import Plan
from .rows import Batch, Rows, batch_sizes
from .seeding import Purpose, Seeds
from .step import report


class Gauges:
    """Gives the fields of an `Epoch`. Build it before the first step."""

    def __init__(
        self, net: Net, objective: Objective, train: Rows, plan: Plan, seeds: Seeds
    ) -> None:
        self._net, self._objective, self._train = net, objective, train
        self._score, self._seeds = plan.score, seeds
        self._loss_floor = _untrained_loss(net, train)
        self._movement = convergence.Movement(net) if "param_change" in plan.measures else None
        self._wants_gradient = bool({"grad_norm", "grad_ratio"} & set(plan.measures))
        # Kept on the net, so that a warm start measures against the very first weights.
        if self._wants_gradient and not hasattr(net, "initial_grad_norm_"):
            net.initial_grad_norm_ = self._gradient_norm()

    def of_training(self, loss: float, first_loss: float) -> dict[str, Any]:
        """Measure the optimizer's own weights, given the epoch's loss and the first batch's."""
        net, baseline = self._net, max(abs(first_loss), self._loss_floor)
        measured = {
            "train_loss": loss,
            "weights_finite": convergence.are_finite(convergence.trained_weights(net)),
            "loss_growth": loss / baseline if baseline else None,
            "param_change": self._movement.measure() if self._movement else None,
        }
        if self._wants_gradient:
            size = self._gradient_norm()
            measured |= {"grad_norm": size, "grad_ratio": ratio(size, net.initial_grad_norm_)}
        return measured

    def of_validation(self, rows: Rows, weights_finite: bool) -> dict[str, Any]:
        """Measure the weights that the net holds now."""
        net = self._net
        net.set_mode(training=False)
        with torch.no_grad():
            batches = rows.batches(batch_sizes(len(rows), net.profile_.chunk_rows))
            loss = net.run_batches(batches, self._evaluate, self._objective, False)
        if self._score is None:
            return {"valid_loss": loss}
        if not (weights_finite and math.isfinite(loss)):
            return {"valid_loss": loss, "valid_score": math.nan}
        with self._seeds.globally(Purpose.WATCH):
            return {"valid_loss": loss, "valid_score": self._score()}

    def _evaluate(self, batch: Batch) -> tuple[Any, Any]:
        output = products.evaluate(self._net.module_, batch.x)
        loss = self._objective.loss(output, batch.y, batch.weight, training=False)
        return report(self._objective, loss, output, batch), output

    def _gradient_norm(self) -> float:
        with self._seeds.globally(Purpose.WATCH):
            return convergence.gradient_norm(self._net, self._objective, self._train)


def _untrained_loss(net: Net, rows: Rows) -> float:
    """Roughly the loss of guessing, so that noise around a good start is not a blow-up."""
    if net.task.kind != "values":
        return 1.0
    variance = float(rows.y.reshape(len(rows), -1).var(axis=0).mean())
    return variance if isinstance(net.criterion_, nn.MSELoss) else max(variance, variance**0.5)
