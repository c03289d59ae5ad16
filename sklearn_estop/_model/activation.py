"""Recognises a module's final activation, such as a softmax, and undoes it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from typing import Any

import torch
from torch import Tensor, nn


class Activation(StrEnum):
    """What a module applies last. Log-softmax values serve as logits."""

    LOGITS = "logits"
    SOFTMAX = "softmax"
    SIGMOID = "sigmoid"
    LOG_SIGMOID = "log-sigmoid"
    # A regressor's values may be confined to one sign, or to another range.
    POSITIVE = "positive"
    BOUNDED = "bounded"

    @classmethod
    def of_values(cls, output: Tensor) -> Activation:
        if last_operation(output, _RESHAPING).startswith(_POSITIVE):
            return cls.POSITIVE
        last = last_operation(output, _RESHAPING + _ARITHMETIC)
        return cls.BOUNDED if last.startswith(_BOUNDING) else cls.LOGITS

    @classmethod
    def of(cls, output: Tensor) -> Activation:
        """Read it off the autograd graph, as small logits look like probabilities."""
        last = last_operation(output)
        if last.startswith("LogSigmoid"):
            return cls.LOG_SIGMOID
        if last.startswith("Sigmoid"):
            return cls.SIGMOID
        if last.startswith("Softmax"):
            return cls.SOFTMAX
        # Written out by hand, or a mixture of softmaxes.
        if output.ndim == 2 and output.shape[1] > 1 and not last.startswith("Addmm"):
            sums_to_one = ((output.sum(1) - 1).abs() < 1e-5).all()
            if sums_to_one and (output >= 0).all():
                return cls.SOFTMAX
        return cls.LOGITS

    def undo(self, output: Tensor) -> Tensor:
        if self in (Activation.LOGITS, Activation.POSITIVE, Activation.BOUNDED):
            return output
        tiny = torch.finfo(output.dtype).tiny
        if self is Activation.LOG_SIGMOID:
            return output - (-output.expm1()).clamp_min(tiny).log()
        logs = output.clamp_min(tiny).log()
        if self is Activation.SOFTMAX:
            return logs
        return logs - (1 - output).clamp_min(torch.finfo(output.dtype).eps / 2).log()


_MOVING = ("Transpose", "Permute")
_RESHAPING = (
    *("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice"),
    *("Clone", "Alias", "ToCopy", *_MOVING),
)
_ARITHMETIC = ("AddB", "SubB", "Rsub", "MulB", "DivB", "NegB")
_POSITIVE = ("Relu", "Softplus", "ExpB", "Abs")
_BOUNDING = (
    *("Sigmoid", "Softmax", "LogSoftmax", "LogSigmoid", "Tanh", "Hardtanh", "Hardsigmoid"),
    *("Elu", "Clamp", *_POSITIVE),
)


def last_operation(output: Tensor, skipped: tuple[str, ...] = (*_RESHAPING, "Clamp")) -> str:
    """Name the last node of the autograd graph, passing over those that have one input."""
    node = output.grad_fn
    while node is not None and node.name().startswith(skipped):
        inputs = [source for source, _ in node.next_functions if source is not None]
        if len(inputs) != 1:
            break
        node = inputs[0]
    return "" if node is None else node.name()


def likely_class_axis(output: Tensor) -> int | None:
    """A convolution leaves its outputs second, and a linear layer last, unless they are moved."""
    after = (*_RESHAPING, "Softmax", "LogSoftmax", "Sigmoid", "Upsample", "AddB")
    unmoved = tuple(name for name in after if name not in _MOVING)
    is_moved = last_operation(output, unmoved).startswith(_MOVING)
    source = last_operation(output, after)
    if not source.startswith(("Convolution", "Addmm", "Mm")):
        return None
    return 1 if source.startswith("Convolution") != is_moved else -1


@contextmanager
def watching_layers(
    module: nn.Module, hook: Callable[[nn.Module, Any, Any], None]
) -> Iterator[None]:
    """Show the arguments and the output of each innermost layer to `hook`."""
    with ExitStack() as hooks:
        for layer in module.modules():
            if not any(layer.children()):
                hooks.enter_context(layer.register_forward_hook(hook))
        yield
