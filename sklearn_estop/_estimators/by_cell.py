"""Shows predictions of any shape to scikit-learn's metrics, which take a table at most."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import ClassifierTags, RegressorTags, Tags, TargetTags

from .._data import positions
from .._model.model import Answer, Model


class ByCell:
    """Stands for an estimator that has answered. Each labelled position is a row of `y`."""

    def __init__(
        self, model: Model, answers: list[Answer], codes: np.ndarray, weight: np.ndarray | None
    ) -> None:
        self._model, self._answers, self._codes = model, answers, codes
        self._head, target = model.predictor.head, model.schema.target
        self._flat, self.classes_ = replace(target, by_position=False), target.classes
        if target.by_position:
            codes = codes[mask := codes >= 0]
            weight = None if weight is None else weight[np.nonzero(mask)[0]]
        # A matrix of labels may have marks for missing ones, which its own type need not hold.
        self.y = self._flat.decode(codes) if codes.ndim == 1 else codes.reshape(len(codes), -1)
        self.weight = weight

    def predict(self, X: None = None) -> np.ndarray:
        predicted = self._collect(self._head.predictions)
        return self._flat.decode(predicted) if predicted.ndim == 1 else predicted

    def predict_proba(self, X: None = None) -> np.ndarray:
        return self._collect(self._head.probabilities)

    def _collect(self, function: Callable[[Any], np.ndarray]) -> np.ndarray:
        result = self._model.collect(function, self._answers)
        if self._head.by_position:
            return positions.labelled(result, self._codes)
        return result.reshape(len(result), -1) if result.ndim > 2 else result

    def __sklearn_tags__(self) -> Tags:
        if self.classes_ is None:
            return Tags("regressor", TargetTags(True), regressor_tags=RegressorTags())
        return Tags("classifier", TargetTags(True), classifier_tags=ClassifierTags())
