"""Scores a model: in `score`, and on the validation rows in training."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, check_scoring, r2_score

from .._data import positions
from .._data.lazy import Lazy
from .._data.sample import Sample
from .._data.target_spec import TargetSpec
from .._data.targets import read_weights
from .._loading.items import Items
from .._loading.sources import chained
from .._model.model import Answer, Model
from .._training.measure import UndefinedScore
from .by_cell import ByCell
from .fit import Fit


def default_score(model: Model, X: Any, y: Any, weight: Any) -> float:
    """Return the accuracy or R², over whatever in y is known. Without y, the items carry it."""
    target = model.schema.target
    answers = list(model.answers(X, wide=False, in_order=y is not None or weight is not None))
    codes = true_codes(model, answers, y)
    predicted = model.collect(model.predictor.head.predictions, answers)
    return score_of(target, codes, predicted, read_weights(weight, len(codes), "sample_weight"))


def true_codes(model: Model, answers: list[Answer], y: Any) -> np.ndarray:
    """Return as numbers the y that was given, or else that which the items carried."""
    if (target := model.schema.target).is_absent:
        raise ValueError("The model is trained without y, so it has no score. Pass `scoring`.")
    return model.targets_in(answers) if y is None else target.read(y, "y", may_miss=True)


def score_of(
    target: TargetSpec, codes: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None
) -> float:
    """Compare y with predictions. Both are values, class numbers or 0/1 matrices."""
    if target.by_position:
        weight = None if weight is None else weight[np.nonzero(codes >= 0)[0]]
        codes, predicted = codes[codes >= 0], positions.labelled(predicted, codes)
    truth, predicted = (a.reshape(len(a), -1) if a.ndim > 2 else a for a in (codes, predicted))
    if truth.shape != predicted.shape:
        raise ValueError(
            f"y has shape {truth.shape} and the predictions {predicted.shape}, so they cannot be "
            "compared. Score them with a function of your own, passed as `scoring`."
        )
    metric = r2_score if target.classes is None else accuracy_score
    known = np.isfinite(codes) if target.classes is None else codes >= 0
    if known.all():
        return float(metric(truth, predicted, sample_weight=weight))
    weights = np.ones(len(truth)) if weight is None else weight
    columns = zip(*(a.reshape(len(truth), -1).T for a in (truth, predicted, known)), strict=True)
    scores = [metric(t[k], p[k], sample_weight=weights[k]) for t, p, k in columns if k.sum() > 1]
    return float(np.mean(scores))


class ValidationScorer:
    """Calls the user's scorer as scikit-learn would: with an estimator, raw X and labels.

    `so_far` returns the fit with the present weights, and `holding` an estimator that holds it.
    `inputs` are the validation rows as the module takes them.
    """

    def __init__(
        self,
        so_far: Callable[[Any], Fit],
        holding: Callable[[Fit], Any],
        scoring: Any,
        valid: Sample,
        inputs: Any,
    ) -> None:
        self._so_far, self._holding, self._scoring = so_far, holding, scoring
        self._valid, self._inputs = valid, inputs
        self._scorer = check_scoring(scoring=scoring)
        self._target = so_far(None).model.schema.target
        is_read_later = self._target.is_absent or valid.carries_y
        self._y = None if is_read_later else self._target.decode(valid.y)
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
        *arguments, weights = self._arguments()
        try:
            score = float(self._scorer(*arguments, **weights))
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

    def _arguments(self) -> tuple[Any, Any, Any, dict[str, Any]]:
        valid, target, model = self._valid, self._target, self._so_far(None).model
        answers: Any = partial(model.answer_inputs, self._inputs)
        codes, y = valid.y, self._y
        if isinstance(items := valid.features, Lazy):
            # Read once, so that the predictions and y are of the same random draw and order.
            items = chained([(items, valid.rows)]) if isinstance(items, Items) else items
            answers = list(model.answer_batches(items)).__iter__
            if valid.carries_y:
                y = target.decode(codes := model.targets_in(answers()))
        # scikit-learn's metrics take a table at most.
        is_theirs = type(self._scorer).__module__.startswith("sklearn.")
        if is_theirs and (target.by_position or codes.ndim > 2):
            cells = ByCell(model, list(answers()), codes, valid.weight)
            return cells, None, cells.y, dict.fromkeys(self._weights, cells.weight)
        estimator = self._holding(self._so_far((valid.own_X, answers)))
        return estimator, valid.own_X, y, self._weights

    def _undefined(self, cause: str) -> ValueError:
        y, classes = self._valid.y, self._target.classes
        rows = f"{len(y)} validation row(s)"
        if classes is not None and not self._target.shape:
            rows += f", which hold {len(set(y))} of {len(classes)} classes"
        return UndefinedScore(
            f"scoring={self._scoring!r} is undefined on the {rows}: {cause.rstrip('.')}. "
            'Hold out more rows, pass X_val, or use scoring="loss".'
        )
