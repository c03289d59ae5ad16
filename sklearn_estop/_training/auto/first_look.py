"""What a new net learns of its module and data before the first step."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._fast.plain import is_plain
from ..._model.probe import probe
from ..._model.snapshot import leaving_no_trace
from ..batches import Batches
from ..skorch.net import Net

_ROWS_TO_PROBE = 7
_ROWS_TO_COMPARE = 64


def look_at_module(net: Net, train: Batches, batch_size: int | str) -> None:
    net.note_pinned_norms()
    is_small = batch_size != "auto" and 0 < int(batch_size) < _ROWS_TO_PROBE
    sample, _ = train.example(int(batch_size) if is_small else _ROWS_TO_PROBE)
    net.inputs_, net.head_ = probe(net.module_, sample, net.head_, net.inputs_.device)
    limit_passes(net, batch_size)
    head = net.head_
    is_open = head.may_drop_scale and head.scale is not None and net.settings_.module is not None
    if is_open and _speaks_the_units_of_y(net, train):
        net.head_ = replace(head, center=None, scale=None)


def limit_passes(net: Net, batch_size: int | str) -> None:
    if batch_size in ("auto", -1) or (is_plain(net.module_) and net.inputs_.chunk_rows > 32):
        net.inputs_ = replace(net.inputs_, most_rows=None)
    else:
        net.inputs_ = net.inputs_.limited_to(int(batch_size))


@np.errstate(all="ignore")
def _speaks_the_units_of_y(net: Net, train: Batches) -> bool:
    """Whether the untrained output is nearer to y as it is than to y scaled.

    So it is in a pretrained module, and in a forecast that adds a change to the last value.
    """
    X, y = train.example(_ROWS_TO_COMPARE)
    head: Any = net.head_
    with leaving_no_trace(net.module_):
        unscaled = replace(head, center=None, scale=None)
        raw = unscaled.collect(unscaled.predictions, net.predictor.outputs(X)).reshape(len(y), -1)
    y = y.reshape(raw.shape)
    spread = np.where(y.std(axis=0) > 0, y.std(axis=0), head.scale)
    as_is, scaled = ((values - y) / spread for values in (raw, raw * head.scale + head.center))
    to_beat = min(_variance(y / spread), _variance(scaled))
    if len(y) >= _ROWS_TO_PROBE and _variance(as_is) < to_beat / 2:
        return True  # it follows y, though maybe from a distance
    size, error = np.sqrt(np.square(raw).mean()), np.square(as_is).mean()
    within_reach = size * max(10, size) > np.sqrt(np.square(y, dtype=float).mean())
    return bool(within_reach and error < np.square(scaled).mean() * (1 if error < 0.5 else 0.5))


def _variance(columns: np.ndarray) -> float:
    return float(columns.var(axis=0).mean())
