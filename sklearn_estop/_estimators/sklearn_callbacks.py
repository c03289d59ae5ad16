"""Every use of the experimental `sklearn.callback`, which is imported only once one is set."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import get_routing_for_object

from .._data.sample import Sample
from .._training.hooks import Hook
from .._training.state import TrainState
from ..rules._record import Stop, StopReason
from .fit import Fit
from .run import Run

_BEGIN, _END = "on_fit_task_begin", "on_fit_task_end"
_ASKED = Stop(StopReason.CALLBACK, "a scikit-learn callback asked to stop")


def _api() -> Any:
    import sklearn.callback

    return sklearn.callback


def set_callbacks(estimator: Any, callbacks: tuple[Any, ...]) -> None:
    _api().CallbackSupportMixin.set_callbacks(estimator, *callbacks)


def receive_callbacks(estimator: Any, callbacks: Any) -> None:
    """From 1.10 on, a meta-estimator propagates its callbacks by this private method."""
    _api().CallbackSupportMixin._set_callbacks(estimator, callbacks)


def callbacks_of(estimator: Any) -> list[Any]:
    # scikit-learn has no public way to ask. A meta-estimator's callbacks arrive here too.
    return getattr(estimator, "_skl_callbacks", [])


def only_shows_progress(estimator: Any) -> bool:
    return all(type(callback) is _api().ProgressBar for callback in callbacks_of(estimator))


def _metadata(estimator: Any, hook: str, weight: Any, held: Any = None) -> dict[str, Any] | None:
    """Under routing, callbacks get what they ask for, from 1.10 on. `held` gives the held rows."""
    offered = {} if weight is None else {"sample_weight": weight}
    callbacks = callbacks_of(estimator)
    if get_config()["enable_metadata_routing"] and hasattr(callbacks, "get_metadata_routing"):
        routing = get_routing_for_object(callbacks)
        offered |= held() if held and routing.consumes(hook, ["X_val"]) else {}
        offered = {name: offered[name] for name in routing.consumes(hook, offered)}
    return offered or None


@contextmanager
def _root_context(estimator: Any, max_subtasks: int) -> Iterator[Any]:
    """Set the callbacks up, and tear them down afterwards."""
    api = _api()
    try:
        yield api.CallbackSupportMixin._init_callback_context(estimator, max_subtasks=max_subtasks)
    finally:
        api.with_callbacks(lambda _: None)(estimator)


class SklearnCallbacks(Hook):
    """Reports a run as one task, "fit", with a subtask for each epoch."""

    def __init__(self, estimator: Any, run: Run, holding: Callable[[Fit], Any]) -> None:
        self._estimator, self._run, self._holding = estimator, run, holding
        self._teardown, train = ExitStack(), run.data.train
        # scikit-learn calls a function only for a callback that asks for its value.
        arguments = {"estimator": estimator, "X": lambda: train.own_X, "y": lambda: self._y(train)}
        self._at_begin, self._at_end = (
            arguments | {"metadata": _metadata(estimator, hook, train.weight, self._held)}
            for hook in (_BEGIN, _END)
        )

    def _y(self, side: Sample) -> Any:
        return self._run.data.schema.target.decode(side.y) if side.knows_y else None

    def _held(self) -> dict[str, Any]:
        if (valid := self._run.data.valid) is None:
            return {}
        rows = {"X_val": valid.own_X, "y_val": self._y(valid), "sample_weight_val": valid.weight}
        return {name: value for name, value in rows.items() if value is not None}

    def on_train_begin(self, state: TrainState) -> None:
        root = _root_context(self._estimator, self._run.settings.stop.max_iter)
        self._fit = self._teardown.enter_context(root).call_on_fit_task_begin(**self._at_begin)

    def on_epoch_begin(self, state: TrainState) -> None:
        self._epoch = self._fit.subcontext("epoch").call_on_fit_task_begin(**self._at_begin)

    def on_epoch_end(self, state: TrainState) -> None:
        def so_far() -> dict[str, Any] | None:
            if state.returned(_ASKED) is None:
                return None
            # scikit-learn sets these on a copy of the estimator, which may hold an older fit.
            return {"__dict__": vars(self._holding(self._run.result_so_far(_ASKED, state.monitor)))}

        if self._epoch.call_on_fit_task_end(**self._at_end, reconstruction_attributes=so_far):
            state.request_stop(_ASKED)

    def on_train_end(self, state: TrainState, failed: bool) -> None:
        with self._teardown:
            if not failed:
                final: Any = None if self._run.settings.refit else {}  # a refit is yet to come
                self._fit.call_on_fit_task_end(**self._at_end, reconstruction_attributes=final)


@dataclass(frozen=True)
class Task:
    """A node in the tree of a search's work. `Task()` reports to no one."""

    search: Any = None
    context: Any = None

    @classmethod
    @contextmanager
    def root(cls, search: Any, parts: list[Any]) -> Iterator[Task]:
        """There is a tree only if the search, or one of the `parts` that it fits, has callbacks."""
        heard = any(map(callbacks_of, [search, *parts]))
        with _root_context(search, 1 + bool(search.refit)) if heard else nullcontext() as context:
            yield cls(search, context)

    def subtask(self, name: str, **options: Any) -> Task:
        if self.context is None:
            return Task()
        return Task(self.search, self.context.subcontext(task_name=name, **options))

    @contextmanager
    def running(self, X: Any = None, y: Any = None, params: Any = None) -> Iterator[None]:
        if self.context is None:
            yield
            return
        weight, given = (
            (params or {}).get("sample_weight"),
            {"estimator": self.search, "X": X, "y": y},
        )
        self.context.call_on_fit_task_begin(
            **given, metadata=_metadata(self.search, _BEGIN, weight)
        )
        try:
            yield
        finally:
            self.context.call_on_fit_task_end(
                **given, metadata=_metadata(self.search, _END, weight)
            )

    def fit(self, estimator: Any, X: Any, y: Any, params: dict[str, Any]) -> None:
        context = self.context
        handed_on = context.propagate_callback_context(estimator) if context else nullcontext()
        with handed_on, self.running(X, y, params):
            estimator.fit(*((X,) if y is None else (X, y)), **params)
