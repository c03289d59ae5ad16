"""Tells the search's scikit-learn callbacks (`set_callbacks`) how far it has come."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from sklearn.callback import CallbackContext


@dataclass(frozen=True)
class Task:
    """A node in the tree of a search's work. `Task()` reports to no one."""

    search: Any = None
    context: CallbackContext | None = None

    @classmethod
    def root(cls, search: Any) -> "Task":
        return cls(search, search._init_callback_context(max_subtasks=1 + bool(search.refit)))

    def subtask(self, name: str, **options: Any) -> "Task":
        if self.context is None:
            return self
        return Task(self.search, self.context.subcontext(task_name=name, **options))

    @contextmanager
    def running(self, X: Any = None, y: Any = None, params: Any = None) -> Iterator[None]:
        if self.context is None:
            yield
            return
        weight = (params or {}).get("sample_weight")
        metadata = None if weight is None else {"sample_weight": weight}
        self.context.call_on_fit_task_begin(estimator=self.search, X=X, y=y, metadata=metadata)
        try:
            yield
        finally:
            self.context.call_on_fit_task_end(estimator=self.search, X=X, y=y, metadata=metadata)

    def fit(self, estimator: Any, X: Any, y: Any, params: dict[str, Any]) -> None:
        context = self.context
        handed_on = context.propagate_callback_context(estimator) if context else nullcontext()
        with handed_on, self.running(X, y, params):
            estimator.fit(*((X,) if y is None else (X, y)), **params)
