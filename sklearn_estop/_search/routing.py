"""Takes `groups` to each candidate's own validation split, where metadata routing does not."""

import inspect
from typing import Any

from sklearn.pipeline import Pipeline

from .._estimators.base import BaseEarlyStopping
from .._warnings import warn
from .grouping import trains_folds

# These hand their fit's arguments on as they are. By name, as importing them is slow.
_WRAPPERS = {
    "TransformedTargetRegressor": "regressor",
    "MultiOutputClassifier": "estimator",
    "MultiOutputRegressor": "estimator",
}


def with_groups(estimator: Any, params: dict[str, Any], groups: Any) -> dict[str, Any]:
    """Return the arguments of this candidate's `fit`. Groups that are among them already stay."""
    if groups is None:
        return params
    if (name := _argument(estimator)) is not None:
        return {name: groups} | params
    parts = [estimator, *estimator.get_params().values()]
    splits = any(isinstance(p, BaseEarlyStopping) and p.validation_fraction for p in parts)
    if splits and not any(key.rpartition("__")[2] in ("groups", "X_val") for key in params):
        warn(
            "groups cannot reach the validation split of the early-stopping estimator inside this "
            f"{type(estimator).__name__}, so that split may divide a group. Make the estimator "
            "the last step of a Pipeline that keeps every row, or enable metadata routing."
        )
    return params


def _argument(estimator: Any) -> str | None:
    """Return the name under which `estimator.fit` hands groups to an estimator of ours."""
    if isinstance(estimator, Pipeline):
        if any(hasattr(step, "fit_resample") for _, step in estimator.steps):
            return None
        name, last = estimator.steps[-1]
        return (inner := _argument(last)) and f"{name}__{inner}"
    if wrapped := _WRAPPERS.get(type(estimator).__name__):
        return _argument(getattr(estimator, wrapped))
    if isinstance(estimator, BaseEarlyStopping) or trains_folds(estimator):
        arguments = inspect.signature(estimator.fit).parameters.values()  # of a subclass, perhaps
        if any(each.name == "groups" or each.kind is each.VAR_KEYWORD for each in arguments):
            return "groups"
    return None
