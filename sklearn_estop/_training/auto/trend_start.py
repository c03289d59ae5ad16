"""Lets the built-in module build on a table's linear trend, and learn only what that misses."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from ..._mlp import MLP
from ..._preparation.trend import Trend
from ..batches import Batches
from ..skorch.net import Net

_ROWS_TO_COMPARE = 256
_SHARE_AT_THE_START = 0.5
_DRIFT = 10  # times the error that the layers were scaled for


def build_on_the_trend(net: Net, train: Batches, trend: Trend | None) -> None:
    """Give a new module the trend, or suit one that has it to today's rows."""
    head, settings = net.head_, net.settings_
    classifies = head.kind != "values"
    if trend is None or not isinstance(net.module_, MLP):
        return
    has_every_class = len(trend.intercepts) == head.width
    if hasattr(net.module_, "trend"):
        if not classifies:
            _follow_drift(net, train)
    elif not head.n_outputs and has_every_class and settings.takes_a_trend(classifies):
        reading = trend.reading
        if head.scale is not None:
            reading = np.array([reading[0] - head.center, *reading[1:]]) / head.scale
        buffer = torch.tensor(reading, dtype=torch.float32, device=net.inputs_.device)
        net.module_.register_buffer("trend", buffer)
    has_our_eps = settings.optimizer is None and "optimizer__eps" not in settings.routed
    if hasattr(net.module_, "trend") and has_our_eps and not classifies:
        _, slope, gain = net.module_.trend  # the gradients shrink with both the gain and the errors
        for group in net.optimizer_.param_groups:
            group["eps"] = net.optimizer_.defaults["eps"] * float((gain / slope).min()) ** 2


@contextmanager
def untrained(net: Net) -> Iterator[None]:
    """Show the starting weights. With all of the trend, few checks of a linear table would win.

    A regressor keeps a part of the line, under layers at their full size: on a few validation rows
    the start can win by luck, and must not be useless then.
    """
    if net.settings_.module is not None or not hasattr(net.module_, "trend"):
        yield
        return
    trend = net.module_.trend
    learnt = trend.clone()
    if net.head_.kind == "values":
        trend[2] = trend[1]
        trend[1] *= _SHARE_AT_THE_START
    else:
        trend[:2] = 0
    try:
        yield
    finally:
        trend.copy_(learnt)


@torch.no_grad()
def _follow_drift(net: Net, train: Batches) -> None:
    """Where new rows lie far from the trend, give the layers the reach to make up for it."""
    module, head = net.module_, net.head_
    x, y = next(train.examples(_ROWS_TO_COMPARE, _ROWS_TO_COMPARE))
    y = y.reshape(len(y), -1)
    line = module.line(net.inputs_.tensors(x))
    target = torch.tensor(y if head.scale is None else (y - head.center) / head.scale).to(line)
    growth = (target - line).square().mean(dim=0).sqrt() / module.trend[2]
    growth = torch.where(growth > _DRIFT, growth, 1)
    module.trend[2] *= growth
    module.layers[-1].weight /= growth[:, None]
    module.layers[-1].bias /= growth
