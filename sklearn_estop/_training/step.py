"""One training step, with the short cuts that are safe for this module and these callbacks."""

from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import Any

import torch
from skorch.callbacks import Callback, GradientNormClipping
from skorch.utils import TeeGenerator
from torch import Tensor, nn

from .._fast import onednn
from .._fast.adam import DirectAdam
from .._fast.plain import fingerprint, is_plain
from .._fast.private_api import intercepting
from .._fast.tape import Tape
from .._model.inputs import Inputs, call
from .auto.defaults import keep_gates_fast
from .average import Average
from .batches import Batch
from .loss import Loss
from .skorch.callbacks import listens, may_change_the_net_between_batches, needs_batch_rows
from .skorch.net import Net

_TAPE_AFTER_STEPS = 8  # recording costs about as much as 20 small steps
_TAPE_FLOATS = 2**25  # a tape holds all of a step's activations
_NOTHING_TO_TRAIN = (
    "The loss does not depend on any trainable weight. Unfreeze a layer, and do not detach the "
    "module's output."
)


class Step:
    """Computes a batch's gradients and updates the weights.

    `weighted` says that the user gave weights. Without them the criterion reduces a training
    batch in its own way, as under skorch.
    """

    def __init__(
        self, net: Net, loss: Loss, average: Average | None, weighted: bool, compile: bool
    ) -> None:
        self._net, self._loss, self._average = net, loss, average
        self._weighted = weighted
        self._compiled = torch.compile(_loss_and_output) if compile else None
        self._can_tape = net.inputs_.device.type == "cpu" and not torch.is_autocast_enabled("cpu")
        self._callbacks = [callback for _, callback in net.callbacks_]
        self._grad_listeners = [c for c in self._callbacks if listens(c, "on_grad_computed", True)]
        self._shows_output = any(needs_batch_rows(c, True) for c in self._callbacks)
        self._may_edit = any(map(may_change_the_net_between_batches, self._callbacks))
        self._tapes: dict[int, Tape] = {}
        self._taped_for: Hashable = None
        self._sizes_seen: Counter[int] = Counter()
        self._planned = self._has_stepped = False

    def begin_epoch(self) -> None:
        """Choose the short cuts afresh if a callback may have changed anything."""
        if self._planned and not self._callbacks:
            return
        net, self._planned = self._net, True
        steady = not self._may_edit
        direct = steady and DirectAdam.fits(net.optimizer_)
        self._update: Callable = (DirectAdam(net.optimizer_) if direct else net.optimizer_).step
        self._named_weights = list(net.get_all_learnable_params())
        self._trained = [weight for _, weight in self._named_weights if weight.requires_grad]
        if not self._trained:
            raise ValueError(_NOTHING_TO_TRAIN)
        if self._average is not None:
            self._average.follow(self._trained)
        parts = net.module_, net.criterion_
        tapeable = steady and self._can_tape and not self._compiled and all(map(is_plain, parts))
        taped_for = fingerprint(*parts) if tapeable else None
        if taped_for != self._taped_for:
            self._taped_for = taped_for
            self._tapes.clear()
            self._sizes_seen.clear()
        self._clear_grads()

    def __call__(self, batch: Batch) -> tuple[Any, Any]:
        if not self._weighted and batch.weight is not None:
            batch = batch._replace(weight=None)
        reports: list[tuple[Any, Any]] = []

        def closure() -> Tensor:
            loss, output = self._gradients(batch)
            if not reports:  # L-BFGS calls again at other weights
                if self._shows_output and isinstance(output, Tensor):
                    output = output.detach().clone()  # a tape reuses it, and a callback may keep it
                reports.append((self._loss.reported(loss, output, batch.y, batch.weight), output))
            for callback in self._grad_listeners:
                self._show_gradients(callback, batch)
            return loss

        net, average = self._net, self._average
        if self._callbacks and net.optimizer is None:
            keep_gates_fast(net.module_, net.optimizer_.param_groups)
        if average is not None and self._may_edit:
            average.drop_edited()
        self._update(closure)
        if average is not None:
            average.update()
            if self._may_edit:
                average.mark()
        self._has_stepped = True
        return reports[0]

    def _show_gradients(self, callback: Callback, batch: Batch) -> None:
        # Clipping ignores the batch, and converting y would make a GPU wait.
        clips = type(callback) is GradientNormClipping
        self._net.tell(
            callback,
            "on_grad_computed",
            named_parameters=TeeGenerator(iter(self._named_weights)),
            batch=(batch.x, batch.y if clips else self._loss.original_target(batch.y)),
            training=True,
        )

    def _gradients(self, batch: Batch) -> tuple[Tensor, Any]:
        """Leave the batch's gradients in the weights' `grad`."""
        if (tape := self._tape_after(batch)) is not None:
            loss, output, grads = tape.results
            for weight, grad in zip(self._trained, grads, strict=True):
                weight.grad = grad
            return loss, output
        self._clear_grads()
        # The loss reads the module's activation off the first graph, which compiling hides.
        forward = self._compiled if self._compiled and self._has_stepped else _loss_and_output
        with intercepting(onednn.run) if self._uses_onednn(batch) else nullcontext():
            loss, output = forward(self._net.module_, self._loss, *batch)
            if not loss.requires_grad:
                raise ValueError(_NOTHING_TO_TRAIN)
            loss.backward()
        return loss.detach(), output

    def _uses_onednn(self, batch: Batch) -> bool:
        """The same before a tape is made as after, so the bits do not depend on when that is."""
        return self._taped_for is not None and onednn.suits(self._net.module_, batch.x)

    def _tape_after(self, batch: Batch) -> Tape | None:
        """Run the batch through its size's tape, if it has or has now earned one."""
        if self._taped_for is None:
            return None
        size = batch.y.shape[0]
        inputs: Any = batch[:2] if batch.weight is None else batch
        if (tape := self._tapes.get(size)) is not None:
            tape.play(inputs)
            return tape
        self._sizes_seen[size] += 1
        small = size * self._net.inputs_.row_floats <= _TAPE_FLOATS
        dense = isinstance(batch.x, Tensor) and not batch.x.is_sparse
        if self._sizes_seen[size] != _TAPE_AFTER_STEPS or not (small and dense):
            return None
        tape = Tape(self._differentiate, inputs, self._uses_onednn(batch))
        if tape.playable:
            self._tapes[size] = tape
        return tape

    def _differentiate(self, x: Tensor, y: Tensor, weight: Tensor | None = None) -> tuple[Any, ...]:
        loss, output = _loss_and_output(self._net.module_, self._loss, x, y, weight)
        grads = torch.autograd.grad(loss, self._trained, allow_unused=True)
        # Fused kernels pair a weight's memory with its gradient's, whatever the strides.
        laid_out = [
            grad
            if grad is None or grad.stride() == like.stride()
            else torch.empty_like(like).copy_(grad)
            for grad, like in zip(grads, self._trained, strict=True)
        ]
        return loss.detach(), output.detach(), laid_out

    def _clear_grads(self) -> None:
        for _, weight in self._named_weights:
            weight.grad = None


def _loss_and_output(
    module: nn.Module, loss: Loss, x: Inputs, y: Tensor, weight: Tensor | None
) -> tuple[Tensor, Any]:
    output = call(module, x)
    return loss(output, y, weight, training=True), output
