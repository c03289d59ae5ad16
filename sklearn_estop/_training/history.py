"""Writes an epoch into skorch's history, where callbacks read it."""

import math
from collections.abc import Sequence
from typing import Any

from ..rules._record import Epoch
from .net import Net


def record(net: Net, epoch: Epoch, earlier: Sequence[dict[str, Any]]) -> None:
    """Fill in the columns that skorch's default callbacks would, and the rest from `earlier`."""
    row, lowest = net.history[-1], net.lowest_losses_
    for name, loss in (("train_loss", epoch.train_loss), ("valid_loss", epoch.valid_loss)):
        if loss is not None:
            row[name], row[f"{name}_best"] = loss, loss < lowest.get(name, math.inf)
            if row[f"{name}_best"]:
                lowest[name] = loss
    row["dur"] = epoch.seconds
    if epoch.valid_score is not None:
        row["valid_score"], row["valid_score_best"] = epoch.valid_score, epoch.is_best
    row["batches"] = row["batches"] or [{}]  # Checkpoint looks at the last one
    if epoch.number <= len(earlier):
        row.update(earlier[epoch.number - 1] | row)
