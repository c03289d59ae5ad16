"""The fitted model: all that prediction needs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from .._data.features import count_rows, indexable
from .._data.schema import Schema
from .._memory import require_room
from .._preparation import apply
from .predictor import Predictor


@dataclass(frozen=True)
class Model:
    """From X as users pass it, to labels, probabilities or values.

    In training, `prepared` pairs the X that the scorer passes in every epoch with its inputs.
    """

    schema: Schema
    preprocessor: Any
    predictor: Predictor
    prepared: tuple[Any, Any] | None = None

    def predict(self, X: Any) -> np.ndarray:
        head = self.predictor.head
        return self.schema.target.decode(self._map(head.predictions, X, head.kind != "classes"))

    def predict_proba(self, X: Any, log: bool = False) -> np.ndarray:
        return self._map(partial(self.predictor.head.probabilities, log=log), X)

    def decision_function(self, X: Any) -> np.ndarray:
        return self._map(self.predictor.head.decisions, X)

    def _map(self, function: Callable[[Tensor], np.ndarray], X: Any, wide: bool = True) -> Any:
        return self.predictor.head.collect(function, self.predictor.outputs(self._inputs(X, wide)))

    def _inputs(self, X: Any, wide: bool) -> Any:
        if self.prepared is not None and X is self.prepared[0]:
            return self.prepared[1]
        X = indexable(X)
        n_rows, width = count_rows(X), self.predictor.head.width
        if wide:
            what = f"A result of {n_rows:,} rows and {width:,} columns"
            require_room(2 * 8 * n_rows * width, what, "Predict a part of the rows at a time.")
        features = apply.read_like(self.schema, self.preprocessor, X)
        return apply.transform(self.preprocessor, features, protect=False)
