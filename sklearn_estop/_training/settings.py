"""The estimator's parameters, checked and frozen for one call."""

from dataclasses import dataclass
from numbers import Number
from os import PathLike
from typing import Any, Literal

import numpy as np
import torch

from .._loading.items import Loading
from ..rules._auto_patience import Curve
from ..rules._settings import StopSettings
from .criteria import is_of_any_scale, is_own, kind_of, suits_a_trend
from .named_losses import BY_NAME, NamedLoss
from .optimizers import has_modes
from .skorch.callbacks import may_steer


@dataclass(frozen=True, eq=False)
class NetSettings:
    """What the skorch net is built from. None is a part's default.

    `routed` holds the parameters such as ``module__dropout``.
    """

    module: Any
    criterion: Any
    optimizer: Any
    lr: float | Literal["auto"]
    max_epochs: int
    callbacks: list[Any]
    routed: dict[str, Any]

    @property
    def has_own_criterion(self) -> bool:
        return self.criterion is not None and is_own(self.criterion)

    @property
    def named_loss(self) -> NamedLoss | None:
        """Build the criterion, if it is given by a name."""
        if not (isinstance(self.criterion, str) and self.criterion in BY_NAME):
            return None
        quantile = self.routed.get("criterion__quantile")
        return BY_NAME[self.criterion](*[] if quantile is None else [quantile])

    def takes_a_trend(self, classifies: bool) -> bool:
        """Whether the module can build on a linear fit: see `auto/trend_start.py`."""
        is_ours = self.module is None and self.optimizer is None
        return is_ours and (self.criterion is None or suits_a_trend(self.criterion, classifies))

    def check_y(self, y: np.ndarray, name: str = "y") -> None:
        if issubclass(kind := kind_of(self.criterion), NamedLoss):
            kind.check(y, name)

    def as_params(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "routed"} | self.routed

    def changed_since(self, earlier: NetSettings) -> set[str]:
        """Name the parts, such as "optimizer" or "lr", of which a parameter differs."""
        now, then = self.as_params(), earlier.as_params()
        differing = {name for name in now.keys() & then.keys() if not _same(now[name], then[name])}
        return {name.partition("__")[0] for name in differing | (now.keys() ^ then.keys())}


@dataclass(frozen=True, eq=False)
class Settings:
    """Most fields are the parameters of the same names.

    `preprocessor` is unfitted. `max_time` counts from `started`. `is_chunk` says that the rows are
    a part of the data, whose size is unknown. `seeks_minimum` is false for a run of a set length.
    """

    net: NetSettings
    stop: StopSettings
    classifies: bool
    seed: int
    started: float
    device: torch.device
    batch_size: int | Literal["auto"]
    weight_averaging: bool | Literal["auto"]
    compile: bool
    snapshot_dir: str | PathLike[str] | None
    resume: bool
    is_seeded: bool
    check_every: int | Literal["auto", "epoch"]
    validation_fraction: float | Literal["auto"] | None
    validation_split: Any
    scoring: Any
    preprocessor: Any
    class_weight: Any
    scale_target: bool | Literal["auto"]
    refit: bool
    loading: Loading
    augment: Any
    precision: str
    micro_batch_size: int | None
    is_chunk: bool = False
    seeks_minimum: bool = True

    @property
    def scales_target(self) -> bool:
        if self.scale_target != "auto":
            return self.scale_target
        # With their own module, criterion and optimizer, users get what plain torch would give.
        net = self.net
        is_ours = net.module is None or net.optimizer is None
        is_our_criterion = net.criterion is None or net.named_loss is not None
        return is_our_criterion or (is_ours and is_of_any_scale(net.criterion))

    @property
    def curve(self) -> Curve:
        """What the automatic patience may assume of the validation curve."""
        net = self.net
        steered = may_steer(net.callbacks) or any(k.startswith("callbacks") for k in net.routed)
        if steered or self.scoring != "loss" or self.weight_averaging not in ("auto", True):
            return Curve.STEERED
        is_ours = net.module is net.optimizer is None and net.lr == self.batch_size == "auto"
        is_ours &= not any(name.startswith("optimizer") for name in net.routed)
        return Curve.KNOWN if is_ours and not net.has_own_criterion else Curve.SMOOTH

    def averages(self, validated: bool, optimizer: Any) -> bool:
        if self.weight_averaging == "auto":
            return validated and not has_modes(optimizer)
        return self.weight_averaging


def _same(first: Any, second: Any) -> bool:
    """Objects keep their identity within a pickle, but numbers and strings do not."""
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(first[k], second[k]) for k in first)
    plain = isinstance(first, Number | str) and isinstance(second, Number | str)
    return first is second or (plain and first == second)
