"""One training step, with the short cuts that are safe for this module and these callbacks."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from skorch.callbacks import Callback, GradientNormClipping
from skorch.utils import TeeGenerator
from torch import Tensor

from .._fast import onednn
from .._fast.adam import DirectAdam
from .._fast.plain import fingerprint, is_plain
from .._fast.private_api import intercepting
from .._fast.proof import Proof, prove
from .._fast.tape import Tape
from .._model.head import main_output
from .._model.snapshot import leaving_no_trace
from .augment import augmented
from .auto.defaults import keep_gates_fast
from .average import Average
from .batches import Batch, in_slices
from .criteria import ModuleLoss
from .loss import Loss
from .precision import LossScaling
from .settings import Settings
from .skorch.callbacks import listens, may_change_the_net_between_batches, needs_batch_rows
from .skorch.net import Net

_TAPE_AFTER_STEPS = 8  # recording costs about as much as 20 small steps
_TAPE_AFTER_INTERCEPTED = 2  # for oneDNN, a step without a tape costs nearly as much as recording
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
        self, net: Net, loss: Loss, average: Average | None, weighted: bool, settings: Settings
    ) -> None:
        self._net, self._loss, self._average = net, loss, average
        self._weighted, self._augment = weighted, settings.augment
        self._compiled = torch.compile(Loss.of) if settings.compile else None
        is_stock = isinstance(net.criterion_, ModuleLoss) or is_plain(net.criterion_)
        self._may_intercept = is_stock and not settings.compile
        self._most_rows = net.inputs_.micro_batch_size
        self._scaling = LossScaling(net) if net.inputs_.precision == "float16" else None
        self._can_tape = net.inputs_.device.type == "cpu" and not torch.is_autocast_enabled("cpu")
        self._can_tape &= not (self._scaling or net.head_.by_position)
        self._callbacks = [callback for _, callback in net.callbacks_]
        self._grad_listeners = [c for c in self._callbacks if listens(c, "on_grad_computed", True)]
        self._shows_output = any(needs_batch_rows(c, True) for c in self._callbacks)
        self._may_edit = any(map(may_change_the_net_between_batches, self._callbacks))
        self._tapes: dict[Hashable, Tape] = {}
        self._proof: Proof | None = None
        self._taped_for: Hashable = None
        self._suits_onednn: dict[Hashable, bool] = {}
        self._sizes_seen: Counter[Hashable] = Counter()
        self._planned = self._has_stepped = False

    def begin_epoch(self) -> None:
        """Choose the short cuts afresh if a callback may have changed anything."""
        has_own_forward = self._proof is not None and not self._proof.is_of_stock_layers
        if self._planned and not (self._callbacks or has_own_forward):
            return
        net, self._planned = self._net, True
        steady = not self._may_edit
        direct = steady and DirectAdam.fits(net.optimizer_)
        self._update: Callable = (DirectAdam(net.optimizer_) if direct else net.optimizer_).step
        if self._scaling:
            self._update = self._scaling.step
        self._named_weights = list(net.get_all_learnable_params())
        self._trained = [weight for _, weight in self._named_weights if weight.requires_grad]
        if not self._trained:
            raise ValueError(_NOTHING_TO_TRAIN)
        if self._average is not None:
            self._average.follow(self._trained)
        self._plan_tapes()
        self._clear_grads()

    def _plan_tapes(self) -> None:
        """Drop the tapes if anything that they rest on has changed."""
        module, criterion = self._net.module_, self._net.criterion_
        may_tape = self._can_tape and not (self._may_edit or self._compiled) and is_plain(criterion)
        held = self._proof is not None and self._proof.holds()
        self._proof = prove(module) if may_tape else None
        taped_for = fingerprint(module, criterion) if self._proof else None
        if not held or taped_for != self._taped_for:
            self._taped_for = taped_for
            self._tapes.clear()
            self._sizes_seen.clear()
            self._suits_onednn.clear()

    def end_epoch(self) -> None:
        if self._scaling:
            self._scaling.end_epoch()

    def __call__(self, batch: Batch) -> tuple[Any, Any]:
        if not self._weighted and batch.weight is not None:
            batch = batch._replace(weight=None)
        if self._augment is not None:
            batch = augmented(batch, self._augment, self._loss.targets, self._net.head_.width > 0)
        reports: list[tuple[Any, Any]] = []

        def closure() -> Tensor:
            loss, reported, output = self._gradients(batch)
            if not reports:  # L-BFGS calls again at other weights
                if self._shows_output and isinstance(output, Tensor):
                    output = output.detach().clone()  # a tape reuses it, and a callback may keep it
                reports.append((reported, output))
            if self._scaling:
                self._scaling.unscale()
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
            batch=(batch.x, batch.y if clips else self._loss.targets.for_callbacks(batch.y)),
            training=True,
        )

    def _gradients(self, batch: Batch) -> tuple[Tensor, Any, Any]:
        """Leave the gradients in the weights. Return the loss, that to report, and the output."""
        if self._proof and not self._proof.holds():  # `augment` or a scorer may set a flag
            self._plan_tapes()
        if self._most_rows and batch.y.shape[0] > self._most_rows:
            return self._summed_gradients(batch)
        if (tape := self._tape_after(batch)) is not None:
            loss, output, grads = tape.results
            for weight, grad in zip(self._trained, grads, strict=True):
                weight.grad = grad
        else:
            self._clear_grads()
            loss, output = self._backward(batch)
        return loss, self._loss.reported(loss, output, batch.y, batch.weight), output

    def _summed_gradients(self, batch: Batch) -> tuple[Tensor, Any, Any]:
        self._clear_grads()
        judge, outputs = self._loss, []
        total: Any = 0.0
        reported, whole = 0.0, judge.count(*batch[1:]) or 1
        for part in in_slices(batch, self._most_rows):
            share = 1.0 if judge.sums else judge.count(*part[1:]) / whole
            loss, output = self._backward(part, share)
            total += share * loss
            reported += share * judge.reported(loss, output, part.y, part.weight)
            if self._shows_output:
                outputs.append(torch.atleast_1d(main_output(output).detach()))
        return total, reported, torch.cat(outputs) if outputs else None

    def _backward(self, batch: Batch, share: float = 1.0) -> tuple[Tensor, Any]:
        # The loss reads the module's activation off the first graph, which compiling hides.
        forward = self._compiled if self._compiled and self._has_stepped else Loss.of
        with intercepting(onednn.run) if self._uses_onednn(batch) else nullcontext():
            loss, output = forward(self._loss, self._net.module_, *batch, True)
            if not loss.requires_grad:
                raise ValueError(_NOTHING_TO_TRAIN)
            part = loss if share == 1 else share * loss
            (self._scaling.scaler.scale(part) if self._scaling else part).backward()
        return loss.detach(), output

    def _uses_onednn(self, batch: Batch) -> bool:
        """The same before a tape is made as after, so the bits do not depend on when that is."""
        net = self._net
        if net.inputs_.is_mixed:
            return False
        if self._proof is None or not isinstance(x := batch.x, Tensor):
            return self._may_intercept and onednn.suits_text_model(net.module_, batch.x)
        if (size := (x.shape, x.dtype)) not in self._suits_onednn:
            self._suits_onednn[size] = onednn.has_large_products(net.module_, x) and (
                self._proof.is_of_stock_layers or self._forward_is_playable(x)
            )
        return self._suits_onednn[size]

    def _forward_is_playable(self, x: Tensor) -> bool:
        """Without a tape to come, intercepting each kernel may cost more than oneDNN gains."""
        module = self._net.module_
        with leaving_no_trace(module), torch.random.fork_rng(devices=[]):
            return not x.is_sparse and Tape(module, [x]).playable

    def _tape_after(self, batch: Batch) -> Tape | None:
        """Run the batch through its shape's tape, if it has or has now earned one."""
        if self._taped_for is None or not isinstance(batch.x, Tensor):
            return None
        size = batch.x.shape, batch.x.dtype, batch.y.shape, batch.y.dtype
        inputs: Any = batch[:2] if batch.weight is None else batch
        if (tape := self._tapes.get(size)) is not None:
            tape.play(inputs)
            return tape
        self._sizes_seen[size] += 1
        small = len(batch.y) * self._net.inputs_.row_floats <= _TAPE_FLOATS
        if batch.x.is_sparse or not small:
            return None
        uses_onednn = self._uses_onednn(batch)
        wait = min(_TAPE_AFTER_STEPS, _TAPE_AFTER_INTERCEPTED) if uses_onednn else _TAPE_AFTER_STEPS
        if self._sizes_seen[size] != wait:
            return None
        tape = Tape(self._differentiate, inputs, uses_onednn)
        is_unchanged = fingerprint(self._net.module_, self._net.criterion_) == self._taped_for
        is_copied = isinstance(tape.results[1], Tensor) or not self._shows_output
        if tape.playable and is_unchanged and is_copied:
            self._tapes[size] = tape
        return tape

    def _differentiate(self, x: Tensor, y: Tensor, weight: Tensor | None = None) -> tuple[Any, ...]:
        loss, output = self._loss.of(self._net.module_, x, y, weight, training=True)
        grads = torch.autograd.grad(loss, self._trained, allow_unused=True)
        return loss.detach(), output, _as_backward_leaves(grads, self._trained)

    def _clear_grads(self) -> None:
        for _, weight in self._named_weights:
            weight.grad = None


def _as_backward_leaves(grads: Sequence[Tensor | None], weights: list[Tensor]) -> list[Any]:
    """Give each gradient its own memory, for clipping, and its weight's strides, for Adam."""
    laid_out, taken = [], set()
    for grad, weight in zip(grads, weights, strict=True):
        if grad is not None:
            if grad.stride() != weight.stride() or grad.untyped_storage() in taken:
                grad = torch.empty_like(weight).copy_(grad)
            taken.add(grad.untyped_storage())
        laid_out.append(grad)
    return laid_out
