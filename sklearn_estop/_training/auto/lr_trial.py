"""Chooses `lr="auto"` for the user's module, by trying single steps on a few training rows.

The size of a module does not say how far a step moves it; a trial does. The rate is the largest at
which one step changes no layer's output by much more than that output's size, and does no harm to
the loss on other rows. The step size benchmark chose the bounds.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from skorch.callbacks import Callback
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from ..._model.activation import watching_layers
from ..._model.head import main_output
from ..._model.inputs import map_inputs
from ..._model.snapshot import leaving_no_trace
from ..batches import Batch, Batches, in_slices
from ..loss import Loss
from ..passes import collecting_gradients
from ..seeding import Purpose, Seeds
from ..skorch.net import Net
from .defaults import AUTO_LR, count_weights, largest_lr

_MOST_CHANGE = 1.5
# Stacks of normalised layers, such as transformers, collapse under a change that others survive.
_MOST_NORMALISED_CHANGE = 0.33
# A small module soon repairs a larger change. Below this size, both bounds widen.
_LARGE_FROM_WEIGHTS, _MOST_LEEWAY = 1.5e6, 2.5
_MOST_HARM = 0.1
_NOISE_MARGIN = 3
_SMALLEST_LR = 1e-6
_BISECTIONS = 6
_MOST_ROWS = 128
# A layer that starts at or near zero is measured against this share of its input.
_LEAST_GAIN = 0.3
# Without normalisation, the outputs of fresh layers shrink with depth, and are meant to grow.
_LEAST_SIZE = 0.1


def choose_lr(net: Net, loss: Loss, train: Batches, seeds: Seeds) -> None:
    """Set the rate in the first epoch, and lower it if need be when layers are unfrozen."""
    groups = [group for group in net.optimizer_.param_groups if AUTO_LR in group]
    if not groups or (n_weights := count_weights(net.module_)) <= groups[0][AUTO_LR][1]:
        return
    before, tried_on = groups[0][AUTO_LR]
    schedules, lr = list(_schedules([callback for _, callback in net.callbacks_], set())), before
    if not _set_by_callback(groups[0], before, schedules):
        weights = [weight for group in groups for weight in group["params"] if weight.requires_grad]
        with leaving_no_trace(net.module_, net.criterion_):
            trial = _Trial(net, loss, train, seeds, weights)
            lr = trial.largest_safe_lr(before if tried_on else largest_lr(net.n_rows_))
    for place, group in enumerate(net.optimizer_.param_groups):
        if AUTO_LR in group:
            group[AUTO_LR] = lr, n_weights
            group.update({key: group[key] / before * lr for key in {"lr", "initial_lr"} & {*group}})
            for schedule in schedules:
                _rescale(schedule, place, lr / before)


class _Trial:
    """Steps along the sign of one batch's gradient, as Adam first does, and watches another."""

    def __init__(
        self, net: Net, loss: Loss, train: Batches, seeds: Seeds, weights: list[Tensor]
    ) -> None:
        self._net, self._loss, self._weights = net, loss, weights
        # Each pass gets the same dropout.
        self._seeded = partial(seeds.globally, Purpose.TRIAL, own_code=net.has_own_code())
        size = min(net.batch_size, len(train), _MOST_ROWS)
        with seeds.globally(Purpose.TRIAL, own_code=train.has_own_code):
            self._stepped, watched = train.sample([size, size], seeds.generator(Purpose.TRIAL))
        self._watched = in_slices(watched, net.inputs_.micro_batch_size)[0]
        self._lr, self._signs = 0.0, list[Tensor]()
        n_weights = sum(w.numel() for w in net.weights() if not nn.parameter.is_lazy(w))
        self._leeway = min(_MOST_LEEWAY, max(1.0, (_LARGE_FROM_WEIGHTS / n_weights) ** (1 / 3)))
        self._least_size = 0.0 if any(map(_normalises, net.module_.modules())) else _LEAST_SIZE

    def largest_safe_lr(self, upper: float) -> float:
        if not self._weights:
            return upper
        self._aim()
        self._move_to(_SMALLEST_LR)  # now gradients pass the layers that start at zero
        self._aim()
        self._note_the_start()
        if not math.isfinite(self._highest_loss) or self._is_safe(upper):
            return upper
        lower = _SMALLEST_LR
        for _ in range(_BISECTIONS):
            middle = math.sqrt(lower * upper)
            lower, upper = (middle, upper) if self._is_safe(middle) else (lower, middle)
        return lower

    def _note_the_start(self) -> None:
        """What differs between two passes at the same weights is not the step's doing."""
        (first, layers), (second, again) = self._watch(), self._watch()
        harm = _MOST_HARM * max(abs(first), 0.2) + _NOISE_MARGIN * abs(first - second)
        self._highest_loss = first + harm
        self._before = [
            (values, self._leeway * allowed + _NOISE_MARGIN * _change(values, other))
            for (values, allowed), (other, _) in zip(layers, again, strict=False)
        ]

    def _aim(self) -> None:
        with self._seeded(), collecting_gradients(self._weights) as grads:
            for part in in_slices(self._stepped, self._net.inputs_.micro_batch_size):
                if (value := self._forward(part)[0]).requires_grad:
                    value.backward()
        self._lr, self._signs = 0.0, [grad.nan_to_num().sgn() for grad in grads]

    @torch.no_grad()
    def _move_to(self, lr: float) -> None:
        for weight, sign in zip(self._weights, self._signs, strict=True):
            weight.add_(sign, alpha=self._lr - lr)
        self._lr = lr

    def _is_safe(self, lr: float) -> bool:
        self._move_to(lr)
        value, layers = self._watch()
        return value <= self._highest_loss and all(
            _change(now, then) <= allowed or not allowed
            for (now, _), (then, allowed) in zip(layers, self._before, strict=False)
        )

    def _watch(self) -> tuple[float, list[tuple[Tensor, float]]]:
        """Return the loss, and each layer's output with the change that it is allowed."""
        layers: list[tuple[Tensor, float]] = []

        def note(layer: nn.Module, arguments: Any, output: Any) -> None:
            output = output[0] if isinstance(output, tuple) and output else output
            if _is_dense(output) and any(True for _ in layer.parameters()):
                inputs = max((_size(x) for x in arguments if _is_dense(x)), default=0.0)
                size = max(_size(output), _LEAST_GAIN * inputs, self._least_size)
                most = _MOST_NORMALISED_CHANGE if _normalises(layer) else _MOST_CHANGE
                layers.append((output.detach().clone(), most * size))

        with self._seeded(), watching_layers(self._net.module_, note):
            value, output = self._forward(self._watched)
        output = main_output(output).detach()
        return value.item(), [*layers, (output, _MOST_CHANGE * max(_size(output), _LEAST_GAIN))]

    def _forward(self, batch: Batch) -> tuple[Tensor, Any]:
        x = map_inputs(Tensor.clone, batch.x)  # the module may write to them
        return self._loss.of(self._net.module_, x, batch.y, batch.weight, training=True)


def _normalises(layer: nn.Module) -> bool:
    """By name, as libraries of pretrained models have classes of their own."""
    return type(layer).__name__.endswith(("LayerNorm", "RMSNorm"))


def _is_dense(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.layout == torch.strided


def _size(values: Tensor) -> float:
    finite = values.detach().float().nan_to_num(0, 0, 0)  # masked logits are -inf
    return float(finite.norm()) / math.sqrt(max(1, values.numel()))


def _change(first: Tensor, second: Tensor) -> float:
    # The shapes differ in a layer that sees a varying part of the rows, as an expert does.
    return _size(first - second) if first.shape == second.shape else 0.0


def _schedules(value: Any, seen: set[int]) -> Iterator[Any]:
    """Yield torch's schedulers in callbacks, and those that they chain."""
    if id(value) in seen or not isinstance(value, LRScheduler | Callback | list | tuple):
        return
    seen.add(id(value))
    if isinstance(value, LRScheduler):
        yield value
    for item in value if isinstance(value, list | tuple) else vars(value).values():
        yield from _schedules(item, seen)


def _set_by_callback(group: dict, lr: float, schedules: list[Any]) -> bool:
    """Whether a callback names rates of its own, as cyclic schedules do, in place of factors."""
    if not schedules:
        return bool(group["lr"] != lr)
    has_own_peak = "max_lr" in group or any({"max_lr", "max_lrs"} & {*vars(s)} for s in schedules)
    return has_own_peak or not math.isclose(group.get("initial_lr", lr), lr)


def _rescale(schedule: Any, place: int, factor: float) -> None:
    if hasattr(schedule, "base_lrs"):
        schedule.base_lrs[place] *= factor
    schedule.get_last_lr()[place] = schedule.optimizer.param_groups[place]["lr"]
