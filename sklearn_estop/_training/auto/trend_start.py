"""Lets the built-in module start from a table's linear trend, and learn only what that misses."""

import numpy as np
import torch

from ..._preparation.trend import Trend
from ..batches import Batches
from ..skorch.net import Net

_LEAST_ERROR = 1e-6  # of y's spread: float32 shows no less
_ROWS_TO_COMPARE = 256
_DRIFT = 10


def build_on_the_trend(net: Net, train: Batches, trend: Trend | None) -> None:
    """Give a new module the trend, or suit one that has it to today's rows."""
    if trend is None:
        return
    module, is_new = net.module_, not net.head_.n_outputs
    if is_new and net.settings_.takes_a_trend:
        _start(net, trend)
    elif net.settings_.module is None and hasattr(module, "trend"):
        _follow_drift(net, train)
    else:
        return
    if net.settings_.optimizer is None and "optimizer__eps" not in net.settings_.routed:
        _, slope, gain = module.trend  # the gradients shrink with both the gain and the errors
        for group in net.optimizer_.param_groups:
            group["eps"] = net.optimizer_.defaults["eps"] * float((gain / slope).min()) ** 2


def _start(net: Net, trend: Trend) -> None:
    head = net.head_
    center, scale = (0.0, 1.0) if head.scale is None else (head.center, head.scale)
    slope = trend.y_scale / scale
    gain = slope * np.maximum(trend.error, _LEAST_ERROR)
    rows = np.array([(trend.y_center - center) / scale, slope, gain], np.float32)
    net.module_.register_buffer("trend", torch.from_numpy(rows).to(net.inputs_.device))


@torch.no_grad()
def _follow_drift(net: Net, train: Batches) -> None:
    """Where new rows lie far from the trend, give the layers the reach to make up for it."""
    module, head = net.module_, net.head_
    x, y = next(train.examples(_ROWS_TO_COMPARE, _ROWS_TO_COMPARE))
    y = y.reshape(len(y), -1)
    y = torch.from_numpy(y if head.scale is None else (y - head.center) / head.scale)
    line = module.line(net.inputs_.tensors(x))
    growth = (y.to(line) - line).square().mean(dim=0).sqrt() / module.trend[2]
    growth = torch.where(growth > _DRIFT, growth, 1)
    module.trend[2] *= growth
    module.layers[-1].weight /= growth[:, None]
    module.layers[-1].bias /= growth
