"""Decides which candidates can share a run."""

from collections.abc import Hashable, Iterator
from dataclasses import fields
from numbers import Number
from typing import Any

from sklearn.base import clone
from sklearn.pipeline import Pipeline
from skorch import callbacks as builtin
from skorch.callbacks import Callback

from .._estimators.base import BaseEarlyStopping
from .._estimators.parameters import check_parameters, read_stop_settings
from .._estimators.sklearn_callbacks import only_shows_progress
from .._training.skorch.callbacks import classes_of
from ..rules._settings import StopSettings

STOP_PARAMETERS = {field.name for field in fields(StopSettings)} - {"max_time"}
# These neither read `max_epochs` nor leave a mark on the model when training ends.
_BLIND_TO_THE_END = (
    *(builtin.LRScheduler, builtin.GradientNormClipping, builtin.EarlyStopping),
    *(builtin.EpochScoring, builtin.BatchScoring, builtin.PassthroughScoring),
)


def configured(base: Any, params: dict[str, Any]) -> Any:
    # The values may be estimators themselves.
    return clone(base).set_params(**clone(params, safe=False))


def final_step(estimator: Any) -> Any:
    return list(nesting(estimator))[-1][1]


def trains_folds(estimator: Any) -> bool:
    """Whether it is an `EarlyStoppingCV`."""
    return hasattr(type(estimator), "_trains_folds")


def group(base: Any, grid: list[dict[str, Any]]) -> list[list[int]]:
    """Gather the indices of the candidates whose runs are prefixes of one another."""
    groups: dict[Hashable, list[int]] = {}
    for index, params in enumerate(grid):
        steps = list(nesting(configured(base, params)))
        prefix, final = steps[-1]
        key: Hashable = index
        if all(_fits_as_usual(step) for _, step in steps) and _can_share(final):
            free = {prefix + name for name in STOP_PARAMETERS}
            path = frozenset((k, _identity(v)) for k, v in params.items() if k not in free)
            blind = all(kind in _BLIND_TO_THE_END for kind in _callback_classes(final))
            key = path, None if blind else final.max_iter
        groups.setdefault(key, []).append(index)
    return list(groups.values())


def nesting(estimator: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the estimator, its last step, that step's last step, and their parameters' prefixes."""
    yield prefix, estimator
    if isinstance(estimator, Pipeline) and estimator.steps:
        name, last = estimator.steps[-1]
        yield from nesting(last, f"{prefix}{name}__")


def _fits_as_usual(step: Any) -> bool:
    """A subclass's own `fit` may go on working once training has ended."""
    home = getattr(getattr(step, "fit", None), "__module__", None)
    known = ("sklearn.pipeline", "imblearn.pipeline", BaseEarlyStopping.__module__)
    return home in known and only_shows_progress(step)


def _can_share(final: Any) -> bool:
    if not isinstance(final, BaseEarlyStopping):
        return False
    try:
        check_parameters(final)
        read_stop_settings(final)
    except TypeError, ValueError:
        return False  # its own fit reports the error
    if final.refit or final.resume:  # the latter continue one another's runs instead
        return False
    return not any(map(_depends_on_fit_bounds, _callback_classes(final)))


def _depends_on_fit_bounds(kind: type[Callback]) -> bool:
    acts_at_end = kind.on_train_end is not Callback.on_train_end and kind not in _BLIND_TO_THE_END
    return acts_at_end or issubclass(kind, builtin.LoadInitState)  # reads what other fits wrote


def _callback_classes(final: BaseEarlyStopping) -> list[type[Callback]]:
    params = final.get_params(deep=False)
    routed = [(name, value) for name, value in params.items() if name.startswith("callbacks__")]
    kinds = classes_of([*(final.callbacks or ()), *routed])
    return [kind for kind in kinds if issubclass(kind, Callback)]


def _identity(value: Any) -> Hashable:
    """Equal only for values that are sure to act alike: 1 is not 1.0 or True."""
    if isinstance(value, tuple | list):
        return type(value), *map(_identity, value)
    return (type(value), value) if isinstance(value, Number | str) else id(value)
