"""Finds the fitted models in an estimator, and refuses those that cannot be exported."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._estimators.base import BaseEarlyStopping
from .._folds.estimator import EarlyStoppingCV
from .._model.model import Model
from .._preparation.apply import is_users
from .._preparation.column_kinds import Kind
from .._preparation.transformer import TablePreparation


class Source(NamedTuple):
    """A column of X, and how it becomes a float: as a number, as days or as a code of `levels`."""

    position: int
    kind: Kind
    levels: tuple[str, ...] = ()


class Member(NamedTuple):
    """A model, and the preparations that X goes through before its module."""

    preparations: tuple[TablePreparation, ...]
    model: Model

    def sources(self) -> list[Source]:
        """Return what the model reads of a table."""
        if self.preparations:
            return sources_of(self.preparations[0])
        return [Source(at, Kind.NUMBER) for at in range(self.model.schema.layout.n_features or 0)]


def sources_of(preparation: TablePreparation) -> list[Source]:
    """Return the numbers, then the dates, then the categories."""
    if preparation.sparse_scale_ is not None:
        return [Source(at, Kind.NUMBER) for at in range(preparation.n_features_in_)]
    positions, digits = preparation.positions_, preparation._blanks()
    categories = preparation.categories_.codes
    return [
        *(Source(at, Kind.DIGITS if at in digits else Kind.NUMBER) for at in positions["number"]),
        *(Source(at, Kind.DATE) for at in positions["date"]),
        *(Source(at, Kind.CATEGORY, tuple(levels)) for at, levels in categories.items()),
    ]


def members_of(estimator: Any, before: tuple[TablePreparation, ...] = ()) -> list[Member]:
    """Return the models whose mean the estimator predicts."""
    if isinstance(estimator, Pipeline):
        return members_of(estimator[-1], (*before, *_preparations(estimator.steps[:-1])))
    if isinstance(estimator, BaseEarlyStopping):
        model = estimator._model()
        if model.loading.collate_fn is not None:
            raise ValueError(
                "A collate_fn is Python code, which cannot be exported. To export the model "
                "from collated batches on, export its module_ with torch."
            )
        return [Member((*before, *_preparations([("preprocessor", model.preprocessor)])), model)]
    if hasattr(type(estimator), "fit"):
        check_is_fitted(estimator)
    if hasattr(estimator, "best_estimator_"):
        return members_of(estimator.best_estimator_, before)
    if isinstance(estimator, EarlyStoppingCV):
        if hasattr(estimator, "estimator_"):
            return members_of(estimator.estimator_, before)
        return [member for one in estimator.estimators_ for member in members_of(one, before)]
    raise TypeError(
        f"{type(estimator).__name__} cannot be exported. Pass a fitted EarlyStoppingClassifier, "
        "EarlyStoppingRegressor or EarlyStoppingCV, a Pipeline that ends in one, or a search "
        "over one with refit=True."
    )


def _preparations(steps: list[tuple[str, Any]]) -> Iterator[TablePreparation]:
    for name, step in steps:
        if isinstance(step, Pipeline):
            yield from _preparations(step.steps)
        elif step is not None and step != "passthrough":
            if is_users(step):
                raise ValueError(
                    f"The {type(step).__name__} given as {name!r} cannot be exported: of "
                    "preprocessors and a Pipeline's steps, only TablePreparation can. Use that, "
                    "or transform X yourself and fit on the result."
                )
            yield step
