"""The fitted model: all that prediction needs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from .._data import positions
from .._data.features import count_rows, indexable
from .._data.lazy import Lazy
from .._data.schema import Schema
from .._loading.items import Loading
from .._loading.sources import as_source
from .._loading.stream import Stream
from .._memory import require_room
from .._preparation import apply
from .head import joined, main_output
from .inputs import sliced
from .predictor import Predictor


class Answer(NamedTuple):
    """The module's prediction for a batch, with the `present` and `y` of collated items."""

    scores: Tensor
    present: np.ndarray | None = None
    y: Any = None


@dataclass(frozen=True)
class Model:
    """From X as users pass it, to labels, probabilities or values.

    In training, `known` pairs the X that the scorer passes in every epoch with a quicker way to
    its answers.
    """

    schema: Schema
    preprocessor: Any
    predictor: Predictor
    loading: Loading = Loading()
    known: tuple[Any, Callable[[], Iterable[Answer]]] | None = None

    def predict(self, X: Any) -> Any:
        head = self.predictor.head
        predicted = self.collect(head.predictions, self.answers(X, head.kind != "classes"))
        return self.schema.target.decode(predicted)

    def predict_proba(self, X: Any, log: bool = False) -> Any:
        return self._map(partial(self.predictor.head.probabilities, log=log), X)

    def decision_function(self, X: Any) -> Any:
        return self._map(self.predictor.head.decisions, X)

    def _map(self, function: Callable[[Tensor], np.ndarray], X: Any) -> Any:
        target, result = self.schema.target, self.collect(function, self.answers(X))
        if not target.is_ragged:
            return result
        cells = result.reshape(*result.shape[: len(target.shape) + 1], -1)
        return target.in_rows(result, ~np.isnan(cells).all(axis=-1))

    def collect(self, function: Callable[[Tensor], np.ndarray], answers: Iterable[Answer]) -> Any:
        """Apply one of the head's methods. A sequence's results come first, and padding last."""
        head, results, least = self.predictor.head, [], ()
        for scores, present, _ in answers:
            if not scores.ndim and not head.width:
                raise ValueError(
                    'The module returns only "loss". Add what it predicts to its dict.'
                )
            result = head.read(function, scores)
            if head.by_position and present is not None and result.shape[:2] == present.shape:
                result = joined([row[None, at] for row, at in zip(result, present, strict=True)])
                least = head.shape  # type: ignore[assignment]
            results.append(result)
        return joined(results, () if self.schema.target.is_ragged else least)

    def answers(self, X: Any, wide: bool = True, in_order: bool = True) -> Iterable[Answer]:
        """`wide` says that the result will hold a float for each output."""
        if self.known is not None and X is self.known[0]:
            return self.known[1]()
        X = as_source(X, self.loading, has_pairs=self.schema.has_pairs)
        if isinstance(X, Lazy):
            if isinstance(X, Stream) and in_order and not X.keeps_rows_in_order:
                raise ValueError(
                    "X is a DataLoader that shuffles or drops rows, so predictions could not be "
                    "matched to them. Pass its dataset, or set shuffle=False and drop_last=False."
                )
            return self.answer_batches(X)
        return self.answer_rows(self.read(X, wide))

    def read(self, X: Any, wide: bool = True) -> Any:
        """Check rows that are no items, and return them as the preprocessor takes them."""
        n_rows, width = count_rows(X), self.predictor.head.width
        if wide:
            what = f"A result of {n_rows:,} rows and {width:,} columns"
            require_room(2 * 8 * n_rows * width, what, "Predict a part of the rows at a time.")
        return apply.read_like(self.schema, self.preprocessor, X)

    def answer_rows(self, features: Any, protect: bool = False) -> Iterator[Answer]:
        return self.answer_inputs(apply.transform(self.preprocessor, features, protect=protect))

    def answer_inputs(self, inputs: Any) -> Iterator[Answer]:
        return (Answer(main_output(output)) for output in self.predictor.outputs(inputs))

    def targets_in(self, answers: Iterable[Answer]) -> np.ndarray:
        """Return the y that the items carried, as numbers."""
        ys = [answer.y for answer in answers]
        if any(y is None for y in ys):
            raise ValueError("y is None, and the items of X are not (x, y). Pass y.")
        read = [self.schema.target.read(y, "the y in X", may_miss=True) for y in ys]
        return positions.joined(read, np.nan if read[0].dtype.kind == "f" else positions.PADDING)

    def answer_batches(self, source: Any) -> Iterator[Answer]:
        inputs = self.predictor.inputs
        for number, (x, y, n_rows, present) in enumerate(source.batches(inputs.chunk_rows)):
            if not number and self.loading.collate_fn is None:
                self.schema.check(indexable(x), "X")
            x = apply.transform_batch(self.preprocessor, x)
            size = inputs.micro_batch_size or n_rows
            for start in range(0, n_rows, size):  # a loader's batch may be larger
                rows = slice(start, start + size)
                output = self.predictor.output(x if size >= n_rows else sliced(x, n_rows, rows))
                parts = (part if part is None else part[rows] for part in (present, y))
                yield Answer(main_output(output).detach().cpu(), *parts)
