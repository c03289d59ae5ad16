"""The classifier."""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from .._data import targets
from .._data.sample import Sample
from .._training.task import Task
from ..rules import Rule
from .base import BaseEarlyStopping
from .reference import with_shared_reference


@with_shared_reference
class EarlyStoppingClassifier(ClassifierMixin, BaseEarlyStopping):
    """Train any torch module as a classifier, stop at the right epoch, and keep the best weights.

    Handles binary, multiclass and multilabel targets.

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
        validation_fraction: float | None = 0.15,
        validation_split: Any = "random",
        scoring: str | Callable[..., float] = "loss",
        patience: int | Literal["auto"] | None = 8,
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
        snapshot_dir: str | PathLike[str] | None = None,
        device: Any = "cpu",
        compile: bool = False,
        warm_start: bool = False,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        **params: Any,
    ) -> None:
        self._store(locals())

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass over these rows, without validation or stopping rules.

        The first call needs `classes`, all the labels that will occur, and fits the preprocessor.
        """
        if self.class_weight == "balanced":
            raise ValueError(
                'class_weight="balanced" needs all of y, so partial_fit cannot use it. Pass a '
                "dict, for example from sklearn.utils.class_weight.compute_class_weight."
            )
        if classes is None and not hasattr(self, "net_") and np.shape(y)[1:] in ((), (1,)):
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return self._partial_fit(X, y, sample_weight, classes=classes)

    def predict(self, X: Any) -> np.ndarray:
        """Return labels of shape (n_samples,), or (n_samples, n_labels) for multilabel y."""
        return self._decode(self._map_scores("predictions", X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities of shape (n_samples, n_classes), in the order of `classes_`."""
        return self._map_scores("probabilities", X)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithm of `predict_proba`, computed without underflow."""
        return self._map_scores("probabilities", X, log=True)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return logits of shape (n_samples, n_classes), or log-odds (n_samples,) if binary."""
        return self._map_scores("decisions", X)

    def _encode(self, y: Any, name: str, first: bool, **options: Any) -> np.ndarray:
        labels, declared = targets.read_labels(y, name), options.get("classes")
        if declared is not None and labels.ndim == 1:
            declared = targets.find_classes(targets.read_labels(declared, "classes"))
            if first:
                self.classes_ = declared
            elif not np.array_equal(declared, self.classes_):
                raise ValueError(f"classes={declared} differs from the fitted {self.classes_}.")
        elif first:
            self.classes_ = targets.find_classes(labels)
            if labels.ndim == 1:
                targets.refuse_ids_as_classes(len(self.classes_), len(labels))
        if first:
            self._label_dtype = labels.dtype
        return targets.encode_labels(labels, self.classes_, name)

    def _decode(self, y: np.ndarray) -> np.ndarray:
        return self.classes_[y] if y.ndim == 1 else y.astype(self._label_dtype)

    def _task(self, train: Sample) -> Task:
        return Task("classes" if train.y.ndim == 1 else "labels", len(self.classes_))

    def _with_fixed_weights(self, sample: Sample) -> Sample:
        if self.class_weight in (None, "balanced"):
            return sample
        return sample.weighted_by(
            targets.weights_by_class(self.class_weight, self.classes_, sample.y)
        )

    def _weigh(self, train: Sample, valid: Sample | None) -> tuple[Sample, Sample | None]:
        if self.class_weight != "balanced":
            return train, valid

        def balanced(side: Sample) -> Sample:
            return side.weighted_by(targets.balanced_weights(side.y, train.y, train.weight))

        return balanced(train), None if valid is None else balanced(valid)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
