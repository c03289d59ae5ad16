"""The classifier."""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from ..rules import Rule
from .base import BaseEarlyStopping
from .docstrings import with_shared_reference


@with_shared_reference
class EarlyStoppingClassifier(ClassifierMixin, BaseEarlyStopping):
    """Train any torch module as a classifier, stop at the right epoch, and keep the best weights.

    Handles binary, multiclass and multilabel targets, and a label for each token or pixel.

    Parameters
    ----------
    {parameters}
    class_weight : dict, list of dicts, "balanced" or None, default=None
        As in scikit-learn. Multiplies ``sample_weight``.

    Attributes
    ----------
    {attributes}
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn_estop import EarlyStoppingClassifier
    >>> clf = EarlyStoppingClassifier(patience=5, random_state=0).fit(*load_digits(return_X_y=True))
    >>> print(clf.stop_reason_, clf.n_iter_ - clf.best_iter_)
    patience 5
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
        class_weight: Any = None,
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

    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Make one pass over these rows, without validation or stopping rules.

        The first call needs `classes`, all the labels that will occur, and fits the preprocessor.
        """
        if self.class_weight == "balanced":
            raise ValueError(
                'class_weight="balanced" needs all of y, so partial_fit cannot use it. Pass a '
                "dict, for example from sklearn.utils.class_weight.compute_class_weight."
            )
        return self._partial_fit(X, y, sample_weight, classes)

    def predict(self, X: Any) -> np.ndarray:
        """Return labels, in the shape of y."""
        return self._model().predict(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities, with the classes along the last axis in the order of `classes_`."""
        return self._model().predict_proba(X)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithm of `predict_proba`, computed without underflow."""
        return self._model().predict_proba(X, log=True)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return logits of shape (n_samples, n_classes), or log-odds (n_samples,) if binary."""
        return self._model().decision_function(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy, over rows or labelled positions. The items of X may carry y."""
        return self._score(super().score, X, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
