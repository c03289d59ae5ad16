"""Scores the model in training on the validation rows."""

import inspect
import math
from collections.abc import Callable
from typing import Any

from sklearn.metrics import check_scoring

from .._data.sample import Sample
from .._data.schema import TargetSpec


class ValidationScorer:
    """Calls the user's scorer as scikit-learn would: with an estimator, raw X and labels.

    `estimator` returns one that holds the present weights.
    """

    def __init__(
        self, estimator: Callable[[], Any], scoring: Any, valid: Sample, target: TargetSpec
    ) -> None:
        self._estimator, self._scoring, self._valid = estimator, scoring, valid
        self._scorer = check_scoring(scoring=scoring)
        self._y, self._classes = target.decode(valid.y), target.classes
        self._weights = {} if valid.weight is None else {"sample_weight": valid.weight}
        self._has_worked = False
        try:
            inspect.signature(self._scorer).bind(None, None, None, **self._weights)
        except TypeError as error:
            extra = ", sample_weight=None" * bool(self._weights)
            raise ValueError(
                f"scoring={scoring!r} must have the signature "
                f"scorer(estimator, X, y{extra}), but: {error}. sklearn.metrics.make_scorer "
                "turns a metric into a scorer."
            ) from None

    def __call__(self) -> float:
        try:
            score = float(
                self._scorer(self._estimator(), self._valid.own_X, self._y, **self._weights)
            )
        except TypeError as error:
            if not (self._weights and "sample_weight" in str(error)):
                raise
            raise ValueError(
                f"scoring={self._scoring!r} takes no sample_weight, so it would ignore "
                'sample_weight and class_weight. Choose a metric that does, or scoring="loss".'
            ) from error
        except ValueError as error:
            if self._has_worked:
                raise
            raise self._undefined(str(error)) from error
        if math.isnan(score) and not self._has_worked:
            raise self._undefined("it returned NaN")
        self._has_worked = True
        return score

    def _undefined(self, cause: str) -> ValueError:
        rows = f"{len(self._y)} validation row(s)"
        if self._classes is not None and self._y.ndim == 1:
            rows += f", which hold {len(set(self._y))} of {len(self._classes)} classes"
        return ValueError(
            f"scoring={self._scoring!r} is undefined on the {rows}: {cause.rstrip('.')}. "
            'Hold out more rows, pass X_val, or use scoring="loss".'
        )
