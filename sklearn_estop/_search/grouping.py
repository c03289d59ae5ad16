"""Decides which candidates can share a run."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from numbers import Number
from typing import Any

from sklearn.base import clone
from sklearn.callback import ProgressBar
from sklearn.pipeline import Pipeline
from skorch import callbacks as builtin
from skorch.callbacks import Callback

from .._estimators.base import BaseEarlyStopping
from .._estimators.parameters import STOP_PARAMETERS, check_parameters
from .._estimators.routed import declared_parameters
from . import stock

# These neither read `max_epochs` nor leave a mark on the model when training ends.
_BLIND_TO_THE_END = (
    *(builtin.LRScheduler, builtin.GradientNormClipping, builtin.EarlyStopping),
    *(builtin.EpochScoring, builtin.BatchScoring, builtin.PassthroughScoring),
)


@dataclass(frozen=True)
class Candidate:
    """A point of the grid, and the stop parameters that it gives our estimator, if it can share."""

    index: int
    params: dict[str, Any]
    stops: dict[str, Any] = field(default_factory=dict)


def configured(base: Any, params: dict[str, Any]) -> Any:
    # The values may be estimators themselves.
    return clone(base).set_params(**clone(params, safe=False))


def final_step(estimator: Any) -> Any:
    return list(nesting(estimator))[-1][1]


def only_shows_progress(estimator: Any) -> bool:
    """Whether its scikit-learn callbacks can do without one fit for each candidate."""
    return all(type(callback) is ProgressBar for callback in stock.sklearn_callbacks(estimator))


def one_by_one(grid: list[dict[str, Any]]) -> list[list[Candidate]]:
    return [[Candidate(index, params)] for index, params in enumerate(grid)]


def group(base: Any, grid: list[dict[str, Any]]) -> list[list[Candidate]]:
    """Gather the candidates whose runs are prefixes of one another."""
    groups: dict[Hashable, list[Candidate]] = {}
    for index, params in enumerate(grid):
        steps = list(nesting(configured(base, params)))
        prefix, final = steps[-1]
        if not (all(_fits_as_usual(step) for _, step in steps) and _can_share(final)):
            groups[index] = [Candidate(index, params)]
            continue
        stops = {name: getattr(final, name) for name in STOP_PARAMETERS}
        free = {prefix + name for name in stops}
        path = frozenset((k, _identity(v)) for k, v in params.items() if k not in free)
        blind = all(kind in _BLIND_TO_THE_END for kind in _callback_classes(final))
        key = path, None if blind else final.max_iter
        groups.setdefault(key, []).append(Candidate(index, params, stops))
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
        check_parameters(final.get_params(deep=False), declared_parameters(type(final)))
    except (TypeError, ValueError):
        return False  # its own fit reports the error
    return not final.refit and not any(map(_depends_on_fit_bounds, _callback_classes(final)))


def _depends_on_fit_bounds(kind: type[Callback]) -> bool:
    acts_at_end = kind.on_train_end is not Callback.on_train_end and kind not in _BLIND_TO_THE_END
    return acts_at_end or issubclass(kind, builtin.LoadInitState)  # reads what other fits wrote


def _callback_classes(final: BaseEarlyStopping) -> Iterator[type[Callback]]:
    params = final.get_params(deep=False)
    listed = [item[1] if isinstance(item, tuple | list) else item for item in final.callbacks or ()]
    for item in listed + [v for k, v in params.items() if k.startswith("callbacks__")]:
        kind = item if isinstance(item, type) else type(item)
        if issubclass(kind, Callback):
            yield kind


def _identity(value: Any) -> Hashable:
    """Equal only for values that are sure to act alike: 1 is not 1.0 or True."""
    if isinstance(value, tuple | list):
        return type(value), *map(_identity, value)
    return (type(value), value) if isinstance(value, Number | str) else id(value)
