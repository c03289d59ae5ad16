"""Finds the form in which the user's own criterion takes y: as given, unless it fails on that.

An output of shape (n, 1) against a y of shape (n,) counts as failing. Torch would compare every
row with every other, and train in silence towards the mean.
"""

import warnings
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..._model.head import Head, main_output
from ..._model.probe import Example
from ..._model.snapshot import leaving_no_trace
from ..skorch.net import Net


def choose_form(net: Net, example: Example) -> Head:
    heads = [replace(net.head_, form=form) for form in ("given", "floats", "table")]
    net.set_mode(training=False)
    faults = []
    with leaving_no_trace(net.module_, net.criterion_), warnings.catch_warnings(action="ignore"):
        for head in heads:
            faults.append(_count_faults(net, head, example))
            if not faults[-1]:
                break
    return heads[faults.index(min(faults))]


def _count_faults(net: Net, head: Head, example: Example) -> float:
    loss = net.new_loss(head)
    x, target = net.inputs_.tensors(example.x), loss.targets.tensor(example.y)
    try:
        with _Mismatches(len(target)) as mismatches:
            value, output = loss.of(net.module_, x, target, None, training=False)
        if main_output(output).requires_grad:  # some types fail only on the way back
            torch.autograd.grad(value, main_output(output), allow_unused=True)
    except AssertionError, IndexError, RuntimeError, TypeError, ValueError:
        return float("inf")
    return mismatches.count


class _Mismatches(TorchFunctionMode):
    """Counts results that pair each row with each other row by accident of their shapes."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self._rows, self.count = rows, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        by_row = [a for a in args if isinstance(a, Tensor) and a.size()[:1] == (self._rows,)]
        if func in (Tensor.t, Tensor.T.__get__):  # type: ignore[attr-defined]
            self.count += args[0].ndim == 1  # written for a column
        elif len({part.ndim for part in by_row}) > 1:
            first = result[0] if isinstance(result, tuple) and result else result
            is_square = isinstance(first, Tensor) and first.shape[1:].count(self._rows) > 0
            grew = is_square and all(first.numel() > part.numel() for part in by_row)
            self.count += grew or getattr(func, "__name__", "").endswith("_loss")
        return result
