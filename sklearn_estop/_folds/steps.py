"""Runs the earlier steps of a Pipeline through its own methods, and keeps what they hand on."""

import copy
from contextlib import nullcontext
from typing import Any, Self

from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

from .._preparation.seeding import seed_parameters
from .._search.grouping import final_step
from .._training.seeding import Purpose, Seeds


class _Outlet(BaseEstimator):
    """Stands in for the last step."""

    def fit(self, X: Any, y: Any = None) -> Self:
        self.received = X, y
        return self

    def predict(self, X: Any) -> Any:
        return X

    def __sklearn_is_fitted__(self) -> bool:
        return True


def _ending_in(estimator: Any, final: Any) -> Any:
    """Return a Pipeline with the same earlier steps, or `final` itself if there is none."""
    if not isinstance(estimator, Pipeline):
        return final
    *earlier, (name, last) = estimator.steps
    twin = copy.copy(estimator)
    twin.steps = [*earlier, (name, _ending_in(last, final))]
    return twin


def fit_earlier_steps(
    pipeline: Pipeline, X: Any, y: Any, metadata: dict[str, Any], seeds: Seeds
) -> tuple[Pipeline, Any, Any]:
    """Return the Pipeline with those steps fitted, and the X and y that its last step is due."""
    opened = _ending_in(pipeline, outlet := _Outlet())
    given = {name: value for name, value in metadata.items() if value is not None}
    routes = get_config()["enable_metadata_routing"]
    asked = get_routing_for_object(opened).consumes("fit", given) if routes else ()
    may_draw = seed_parameters(opened, seeds.number(Purpose.PREPARE, 1))
    with seeds.without_lock(Purpose.PREPARE) if may_draw else nullcontext():
        opened.fit(X, y, **{name: given[name] for name in asked})
    return _ending_in(opened, final_step(pipeline)), *outlet.received


def through_earlier_steps(estimator: Any, X: Any) -> Any:
    """Transform X as for a prediction, which samplers leave alone."""
    return _ending_in(estimator, _Outlet()).predict(X)
