"""Support for `sklearn.callback`, which is experimental."""

import copy
from typing import Any

from sklearn.callback import CallbackContext, CallbackSupportMixin, with_callbacks

from ..rules._record import Epoch, Stop, StopReason
from .fitting import Fitting

_ASKED = Stop(StopReason.CALLBACK, "a scikit-learn callback asked to stop")


class SupportsCallbacks(CallbackSupportMixin):
    """Adds `set_callbacks`."""


def has_callbacks(estimator: Any) -> bool:
    # scikit-learn has no public way to ask. A meta-estimator's callbacks arrive here too.
    return hasattr(estimator, "_skl_callbacks")


@with_callbacks
def _tear_down(estimator: Any) -> None:
    """Do nothing, so that the decorator tears down the callbacks that were set up."""


class CallbackTasks:
    """Reports a run as one task, "fit", with a subtask for each epoch."""

    def __init__(self, fitting: Fitting) -> None:
        self._fitting = fitting
        self._estimator: Any = fitting.estimator
        train = fitting.train
        # scikit-learn calls a function only for a callback that asks for its value.
        self._arguments = {
            "estimator": self._estimator,
            "X": lambda: train.own_X,
            "y": lambda: fitting.draft._decode(train.y),
            "metadata": None if train.weight is None else {"sample_weight": train.weight},
        }

    def __enter__(self) -> None:
        try:
            self._fit: CallbackContext = self._estimator._init_callback_context(
                max_subtasks=self._estimator.max_iter
            )
            self._fit.call_on_fit_task_begin(**self._arguments)
        except BaseException:
            _tear_down(self._estimator)
            raise

    def before_epoch(self) -> None:
        self._epoch = self._fit.subcontext("epoch").call_on_fit_task_begin(**self._arguments)

    def see(self, epoch: Epoch) -> Stop | None:
        asked = self._epoch.call_on_fit_task_end(
            **self._arguments, reconstruction_attributes=self._model_so_far
        )
        return _ASKED if asked else None

    def __exit__(self, error_type: Any, *_: Any) -> None:
        try:
            if error_type is None:
                final: Any = None if self._estimator.refit else {}  # a refit is yet to come
                self._fit.call_on_fit_task_end(**self._arguments, reconstruction_attributes=final)
        finally:
            _tear_down(self._estimator)

    def _model_so_far(self) -> dict[str, Any] | None:
        """Copy the model that a stop now would return, so that a callback may keep it."""
        if not self._fitting.has_result(_ASKED):
            return None
        with self._fitting.as_if_ended(_ASKED):
            net = copy.copy(self._estimator.net_)
            vars(net)["module_"] = copy.deepcopy(net.module_)  # skorch guards plain assignment
        return {"net_": net, "module_": net.module_}
