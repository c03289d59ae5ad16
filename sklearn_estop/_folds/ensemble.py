"""Predicts with several models at once."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import tee
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import special
from sklearn.pipeline import Pipeline

from .._data import positions
from .._data.features import count_rows, take_unread
from .._data.lazy import Lazy
from .._loading.items import Items, Loading
from .._loading.sources import as_source
from .._loading.stream import Stream
from .._model.model import Answer, Model
from .._search.grouping import final_step
from .steps import through_earlier_steps

#: For each model, its answer to each batch.
Answers = Iterable[Iterable[Answer]]


class Ensemble:
    """Fitted estimators or Pipelines with one target. Results are padded, as in `Model.collect`."""

    def __init__(self, estimators: Sequence[Any]) -> None:
        self._estimators = estimators
        self._models: list[Model] = [final_step(each)._model() for each in estimators]
        self.first = self._models[0]
        self.target = self.first.schema.target

    def answers(self, X: Any, in_order: bool = True) -> Answers:
        first, models = self.first, self._models
        if isinstance(self._estimators[0], Pipeline):
            inputs = (through_earlier_steps(each, _own_copy(X)) for each in self._estimators)
            return (
                model.answers(x, in_order=in_order) for model, x in zip(models, inputs, strict=True)
            )
        source: Any = as_source(X, first.loading, has_pairs=first.schema.has_pairs)
        if not isinstance(source, Items | Stream):
            features = first.read(source)
            return (model.answer_rows(features, protect=True) for model in models)
        first.answers(X, in_order=in_order)  # reads nothing yet, but refuses a shuffled stream
        # Items are read once: that is slow, and may give another draw each time.
        copies = tee(source.batches(first.predictor.inputs.chunk_rows), len(models))
        sources = [SimpleNamespace(batches=lambda _, copy=copy: copy) for copy in copies]
        in_step = zip(*map(Model.answer_batches, models, sources), strict=True)
        return list(zip(*in_step, strict=True))

    def _each(self, method: str, answers: Answers, **options: Any) -> Iterator[np.ndarray]:
        for model, own in zip(self._models, answers, strict=True):
            yield model.collect(partial(getattr(model.predictor.head, method), **options), own)

    def values(self, answers: Answers) -> np.ndarray:
        """Return a regressor's predictions, model by model."""
        return np.stack(list(self._each("predictions", answers)))

    def mean(self, answers: Answers) -> np.ndarray:
        """Return the mean values or probabilities."""
        method = "predictions" if self.target.classes is None else "probabilities"
        return reduce(np.add, self._each(method, answers)) / len(self._models)

    def log_proba(self, answers: Answers) -> np.ndarray:
        return self._log_mean(self._each("probabilities", answers, log=True))

    def decisions(self, answers: Answers) -> np.ndarray:
        """Return the log-odds of the mean probability, or for several classes its logarithm."""
        head = self.first.predictor.head
        if head.kind == "classes" and head.width > 2:
            return self.log_proba(answers)
        odds = self._each("decisions", answers)
        yes, no = self._log_mean(special.log_expit([each, -each]) for each in odds)
        return yes - no

    def _log_mean(self, logarithms: Iterable[np.ndarray]) -> np.ndarray:
        with np.errstate(invalid="ignore"):  # padding is NaN
            return reduce(np.logaddexp, logarithms) - np.log(len(self._models))

    def codes(self, mean: np.ndarray) -> np.ndarray:
        """Turn what `mean` returns into values, class numbers or a 0/1 matrix."""
        if (kind := self.first.predictor.head.kind) == "values":
            return mean
        if kind == "labels":
            return self.first.predictor.head.labels(mean, 0.5)
        return np.where(np.isnan(mean).all(axis=-1), positions.PADDING, mean.argmax(axis=-1))

    def unpadded(self, result: np.ndarray) -> Any:
        """Return a list of rows, if y came as one."""
        cells = result.reshape(*result.shape[: len(self.target.shape) + 1], -1)
        is_ragged = self.target.is_ragged
        return self.target.in_rows(result, ~np.isnan(cells).all(axis=-1)) if is_ragged else result


def _own_copy(X: Any) -> Any:
    """A step may work in place, and the next model needs X as it was."""
    source = as_source(X, Loading())
    return X if isinstance(source, Lazy) else take_unread(source, np.arange(count_rows(source)))
