"""The regressor."""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags

from ..rules import Rule
from .base import BaseEarlyStopping
from .docstrings import with_shared_reference


@with_shared_reference
class EarlyStoppingRegressor(MultiOutputMixin, RegressorMixin, BaseEarlyStopping):
    """Train any torch module as a regressor, stop at the right epoch, and keep the best weights.

    Handles a y of any shape.

    Parameters
    ----------
    {parameters}
    scale_target : bool or "auto", default="auto"
        Standardise y while training. ``"auto"`` scales under the default criterion, a named one
        and torch's regression losses, unless the module's output is in the units of y already.
        Predictions stay in those units, and so do reported losses and `min_delta` where the
        criterion allows.

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_estop import EarlyStoppingRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> EarlyStoppingRegressor(random_state=0).fit(X, y).predict(X[:3]).shape
    (3,)
    """

    def __init__(
        self,
        module: Any = None,
        *,
        criterion: Any = None,
        optimizer: Any = None,
        lr: float | Literal["auto"] = "auto",
        batch_size: int | Literal["auto"] = "auto",
        callbacks: Sequence[Any] | None = None,
        validation_fraction: float | Literal["auto"] | None = "auto",
        validation_split: Any = "random",
        scoring: str | Callable[..., float] = "loss",
        check_every: int | Literal["auto", "epoch"] = "auto",
        patience: int | Literal["auto"] | None = "auto",
        min_delta: float = 0.0,
        min_iter: int = 0,
        tol: float | None = 1e-6,
        grad_tol: float | Literal["auto"] | None = "auto",
        param_tol: float | None = None,
        tol_patience: int = 3,
        max_iter: int = 1000,
        max_time: float | None = None,
        rules: Sequence[Rule] | None = None,
        weight_averaging: bool | Literal["auto"] = "auto",
        refit: bool = False,
        preprocessor: Any = "auto",
        scale_target: bool | Literal["auto"] = "auto",
        collate_fn: Callable[[list[Any]], Any] | None = None,
        augment: Callable[[Any, Any], tuple[Any, Any]] | None = None,
        num_workers: int = 0,
        precision: Literal["float32", "bfloat16", "float16"] = "float32",
        micro_batch_size: int | None = None,
        snapshot_dir: str | PathLike[str] | None = None,
        resume: bool = False,
        device: Any = "cpu",
        compile: bool = False,
        warm_start: bool = False,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        **params: Any,
    ) -> None:
        self._store(locals())

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass over these rows, without validation or stopping rules.

        The first call fits the preprocessor and the scaling of y.
        """
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """Return values in the shape of y; under your own criterion, the module's first output."""
        return self._model().predict(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean R² of the columns of y, where known. The items of X may carry y."""
        return self._score(super().score, X, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags, name = super().__sklearn_tags__(), self.criterion
        tags.target_tags.positive_only = isinstance(name, str) and name in ("poisson", "gamma")
        return tags
