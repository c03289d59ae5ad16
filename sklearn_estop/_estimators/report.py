"""Turns a run into fitted attributes, a sentence and, where it is due, a warning."""

import inspect
import math
import traceback
import warnings
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from ..rules._record import Epoch, Stop, StopReason

_LIKELY_CAUSES = (
    "The likely causes are too large a step (lower lr), inputs or targets on a large scale "
    "(standardise them), or a module or criterion that returns NaN."
)


def extended_history(earlier: dict[str, list], epochs: Sequence[Epoch]) -> dict[str, list]:
    """Append epochs to a copy of the columns, with NaN where only one part measured something."""
    before = len(earlier.get("epoch", ()))
    added: dict[str, list[Any]] = {"epoch": [before + epoch.number for epoch in epochs]}
    for name in ("train_loss", "lr", "seconds", "valid_loss", "grad_norm", "param_change"):
        if epochs and getattr(epochs[0], name) is not None:
            added[name] = [getattr(epoch, name) for epoch in epochs]
            if name == "valid_loss":
                added["valid_score"] = [epoch.score for epoch in epochs]
    return {
        name: earlier.get(name, [math.nan] * before) + added.get(name, [math.nan] * len(epochs))
        for name in earlier | added
    }


def stop_message(stop: Stop, last_iter: int, best_iter: int, best: Epoch | None) -> str:
    figure = "" if best is None else " ({} {:.4g})".format(*best.monitored)
    return (
        f"Stopped after epoch {last_iter} because {stop.detail}, and returned the weights of "
        f"epoch {best_iter}{figure}."
    )


class NoUsableEpoch(ValueError):
    """A run ended with no weights to return."""

    stop: Stop


def no_usable_epoch(stop: Stop) -> NoUsableEpoch:
    message = f"No epoch was completed, because {stop.detail}."
    if stop.reason is StopReason.DIVERGED:
        message = f"Training diverged before any epoch was usable: {stop.detail}. {_LIKELY_CAUSES}"
    error = NoUsableEpoch(message)
    error.stop = stop
    return error


def warn(message: str, category: type[Warning] = ConvergenceWarning) -> None:
    """Warn at the line that called into the package."""
    stack = traceback.walk_stack(inspect.currentframe())
    callers = (frame.f_globals.get("__name__", "") for frame, _ in stack)
    inside = takewhile(lambda name: name.startswith("sklearn_estop."), callers)
    warnings.warn(message, category, stacklevel=len(list(inside)) + 1)


def warn_if_unfinished(stop: Stop, message: str, epochs: Sequence[Epoch], had_rules: bool) -> None:
    if stop.reason is StopReason.DIVERGED:
        warn(f"Training diverged. {message} {_LIKELY_CAUSES}")
    elif had_rules and stop.reason in (StopReason.MAX_ITER, StopReason.MAX_TIME):
        advice = f"{_still_moving(epochs)} Raise {stop.reason} to let it finish."
        warn(f"{message} {advice}")


def _still_moving(epochs: Sequence[Epoch]) -> str:
    last = epochs[-1]
    what, value = last.monitored
    if last.valid_loss is not None:
        gained = [epoch.number for epoch in epochs if epoch.is_best]
        if waited := last.number - max(gained, default=0):
            return (
                f"The {what} was still improving {waited} epoch(s) earlier, and no rule had fired."
            )
        return f"The {what} was still improving."
    trend = "improving" if last.is_best else "moving"
    before = f"from {epochs[-2].monitored[1]:.6g} " if len(epochs) > 1 else ""
    return f"The {what} was still {trend}: the last epoch took it {before}to {value:.6g}."
