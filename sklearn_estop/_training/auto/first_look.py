"""What a new net learns of its module and data before the first step."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..._fast.plain import is_plain
from ..._model.head import Head
from ..._model.inputs import InputSpec
from ..._model.probe import Example, probe
from ..._model.snapshot import leaving_no_trace
from ..batches import Batches
from ..criteria import ModuleLoss, is_own
from ..named_losses import NamedLoss
from ..robust import fenced
from ..settings import Settings
from ..skorch.net import Net
from .target_form import choose_form

_ROWS_TO_PROBE = 7
_ROWS_TO_COMPARE = 64


def look_at_module(net: Net, train: Batches, settings: Settings) -> None:
    """A net that has been trained before is only fitted to today's parameters."""
    batch_size, most_rows = settings.batch_size, settings.micro_batch_size
    size = min(_ROWS_TO_PROBE, most_rows or _ROWS_TO_PROBE)
    size = min(size, int(batch_size)) if batch_size not in ("auto", -1) else size
    is_new, is_free = not net.head_.n_outputs, net.new_loss().is_own
    if is_new:
        net.note_pinned_norms()
        net.inputs_, net.head_ = _probe(net, next(train.examples(size, size)))
    net.inputs_ = replace(net.inputs_, precision=settings.precision, micro_batch_size=most_rows)
    if batch_size in ("auto", -1) or (is_plain(net.module_) and net.inputs_.batch_rows > 32):
        net.inputs_ = replace(net.inputs_, most_rows=None)
    else:
        net.inputs_ = net.inputs_.limited_to(int(batch_size))
    head = net.head_
    is_open = head.may_drop_scale and head.scale is not None and net.settings_.module is not None
    if is_new and is_open and _speaks_the_units_of_y(net, train):
        net.head_ = replace(head, center=None, scale=None)
    size = size if most_rows else max(size, 2)  # one row would hide a mismatch of shapes
    if is_free:
        net.head_ = choose_form(net, next(train.examples(size, size)))
    else:
        net.head_ = replace(net.head_, form="table")


def _probe(net: Net, example: Example) -> tuple[InputSpec, Head]:
    arguments = net.module_, example, net.head_, net.inputs_.device, is_own(net.criterion_)
    try:
        return probe(*arguments)
    except ValueError:
        if not (isinstance(net.criterion_, ModuleLoss) and net.head_.width):
            raise
    # A decoder, for one, cannot run without its labels.
    labels = net.new_loss(replace(net.head_, form="given")).targets.tensor(example.y)
    return probe(*arguments, {"labels": labels})


@np.errstate(all="ignore")
def _speaks_the_units_of_y(net: Net, train: Batches) -> bool:
    """Whether the untrained output is nearer to y as it is than to y scaled.

    So it is in a pretrained module, and in a forecast that adds a change to the last value.
    """
    head: Any = net.head_
    unscaled, size = replace(head, center=None, scale=None), net.inputs_.chunk_rows
    with leaving_no_trace(net.module_):
        pairs = [
            (unscaled.read(unscaled.predictions, net.predictor.output(x)), y)
            for x, y in train.examples(_ROWS_TO_COMPARE, size)
        ]
    shape = pairs[0][1].shape[1:] or (1,)
    alike = (pair for pair in pairs if pair[1].shape[1:] == pairs[0][1].shape[1:])
    raw, y = (
        np.concatenate(side).reshape(-1, math.prod(shape)) for side in zip(*alike, strict=True)
    )
    center, scale = (np.broadcast_to(part, shape).ravel() for part in (head.center, head.scale))
    if isinstance(named := net.criterion_, NamedLoss) and named.quantile is not None:
        # Outliers would hide which is nearer, and a center far from the mean would look wrong.
        y = fenced(y, None, 0.5)
        center = y.mean(axis=0)
    spread = np.where(y.std(axis=0) > 0, y.std(axis=0), scale)
    as_is, scaled = ((values - y) / spread for values in (raw, raw * scale + center))
    to_beat = min(_variance(y / spread), _variance(scaled))
    if len(y) >= _ROWS_TO_PROBE and _variance(as_is) < to_beat / 2:
        return True  # it follows y, though maybe from a distance
    size, error = np.sqrt(np.square(raw).mean()), np.square(as_is).mean()
    within_reach = size * max(10, size) > np.sqrt(np.square(y, dtype=float).mean())
    return bool(within_reach and error < np.square(scaled).mean() * (1 if error < 0.5 else 0.5))


def _variance(columns: np.ndarray) -> float:
    return float(columns.var(axis=0).mean())
