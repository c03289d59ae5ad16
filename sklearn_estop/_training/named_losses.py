"""The regressor's losses by name. Each gives, cell by cell, the terms of scikit-learn's metric."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from .._data.targets import standardisation
from .._fast.plain import declare_plain
from .robust import fenced, robust_standardisation

Weight = np.ndarray | None


class NamedLoss(nn.Module):
    """The loss grows with the scale of y to the `power`, and takes the output through `link`.

    The best constant is the `quantile` of y, or without one its mean.
    """

    power: ClassVar[int] = 1
    link: ClassVar[str | None] = None
    quantile: float | None = None

    def __init__(self) -> None:
        super().__init__()
        self.reduction = "mean"  # which `Loss` takes; skorch's `loss_scoring` asks for it

    @staticmethod
    def check(y: np.ndarray, name: str) -> None:
        """Refuse a y for which the loss is undefined."""

    def scaling(self, y: np.ndarray, weight: Weight) -> tuple[np.ndarray, np.ndarray]:
        """Return a center and a scale under which an output of 0 predicts the best constant."""
        if self.quantile is None:
            return scaling_by_mean(y, weight)
        return robust_standardisation(y, weight, self.quantile)

    def least(self, y: np.ndarray, weight: Weight) -> float:
        """Return the part of the loss that is due to outliers, and the same for any sane model."""
        if self.quantile is None:
            return 0.0
        return self._mean(fenced(y, weight, self.quantile), y, weight)

    def of_best_constant(self, y: np.ndarray, weight: Weight) -> float:
        center, scale = self.scaling(y, weight)
        return self._mean(center if self.link is None else np.log(scale), y, weight)

    def _mean(self, output: np.ndarray, y: np.ndarray, weight: Weight) -> float:
        cells = self(*(torch.from_numpy(part.astype(np.float64)) for part in (output, y))).numpy()
        return float(np.average(np.nanmean(cells.reshape(len(y), -1), axis=1), weights=weight))


@declare_plain
class AbsoluteError(NamedLoss):
    quantile = 0.5

    def forward(self, output: Tensor, y: Tensor) -> Tensor:
        return (output - y).abs()


@declare_plain
class Pinball(NamedLoss):
    quantile: float

    def __init__(self, quantile: float) -> None:
        super().__init__()
        self.quantile = float(quantile)

    @property
    def share_of_step(self) -> float:
        """The jitter of the weights acts as noise in y, which pushes an outer quantile outwards."""
        return max(0.5, 4 * self.quantile * (1 - self.quantile))

    def forward(self, output: Tensor, y: Tensor) -> Tensor:
        above, below = self.quantile, self.quantile - 1  # the slopes on either side of the output
        return above * nn.functional.leaky_relu(y - output, below / above)


@declare_plain
class PoissonDeviance(NamedLoss):
    link = "exp"

    @staticmethod
    def check(y: np.ndarray, name: str) -> None:
        _refuse(y < 0, name, 'criterion="poisson" needs values >= 0', "squared_error")

    def forward(self, output: Tensor, y: Tensor) -> Tensor:
        return 2 * torch.addcmul(output.exp() - y, y, _log(y) - output)


@declare_plain
class GammaDeviance(NamedLoss):
    power, link = 0, "exp"

    @staticmethod
    def check(y: np.ndarray, name: str) -> None:
        instead = "squared_error" if (y < 0).any() else "poisson"
        _refuse(y <= 0, name, 'criterion="gamma" needs values > 0', instead)

    def forward(self, output: Tensor, y: Tensor) -> Tensor:
        log_ratio = _log(y) - output
        return 2 * (log_ratio.expm1() - log_ratio)


#: "squared_error" is the default criterion by another name, and so has no class here.
BY_NAME: dict[str, type[NamedLoss]] = {
    "absolute_error": AbsoluteError,
    "poisson": PoissonDeviance,
    "gamma": GammaDeviance,
    "quantile": Pinball,
}
NAMES = ("squared_error", *BY_NAME)


def scaling_by_mean(y: np.ndarray, weight: Weight) -> tuple[np.ndarray, np.ndarray]:
    """For a log link, under which y has to stay positive."""
    mean = standardisation(y, weight)[0]
    return np.zeros_like(mean), np.where(mean > 0, mean, 1.0)


def _log(y: Tensor) -> Tensor:
    return y.clamp(min=torch.finfo(y.dtype).tiny).log()


def _refuse(outside: np.ndarray, name: str, need: str, instead: str) -> None:
    if outside.any():
        rows = np.flatnonzero(outside.reshape(len(outside), -1).any(axis=1))
        raise ValueError(
            f"{need}, but {name} has others in {len(rows)} row(s), first at positions "
            f'{rows[:5].tolist()}. Correct or drop these rows, or use criterion="{instead}".'
        )
