"""Names a run's loss and scorer, for the axes of a plot."""

from functools import partial
from typing import Any

from torch import nn

from .._training.criteria import kind_of
from .._training.skorch.net import Net

_KNOWN: dict[type, str] = {
    nn.MSELoss: "Squared error",
    nn.L1Loss: "Absolute error",
    nn.CrossEntropyLoss: "Cross-entropy",
    nn.BCEWithLogitsLoss: "Binary cross-entropy",
    nn.BCELoss: "Binary cross-entropy",
}


def loss_name(criterion: Any, net: Net) -> str:
    if criterion is None:
        # Columns of y with different scales have no common unit.
        is_mixed = (scale := net.head_.scale) is not None and scale.min() < scale.max()
        return loss_name(net.criterion_, net) + " (y standardised)" * bool(is_mixed)
    if isinstance(criterion, str):
        name = criterion.replace("_", " ").capitalize()
        return name if name.endswith("error") else f"{name} loss"
    return _KNOWN.get(kind_of(criterion)) or _own_name(criterion) or "Loss"


def score_name(scoring: Any) -> str:
    if isinstance(scoring, str):
        return scoring
    # `make_scorer` keeps its metric private. Without those names, the scorer's own will do.
    name = _own_name(getattr(scoring, "_score_func", scoring)) or "score"
    return f"neg_{name}" if getattr(scoring, "_sign", 1) == -1 else name


def _own_name(code: Any) -> str | None:
    if isinstance(code, partial):
        return _own_name(code.func)
    name = getattr(code, "__name__", type(code).__name__)
    return None if name == "<lambda>" else name
