"""What a run reports: its history, why it stopped and, where it is due, a warning."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sklearn.exceptions import ConvergenceWarning

from .._warnings import warn
from ..rules._monitor import BUDGETS, Monitor
from ..rules._record import Epoch, Stop, StopReason

_LIKELY_CAUSES = (
    "The likely causes are too large a step (lower lr), inputs or targets on a large scale "
    "(standardise them), or a module or criterion that returns NaN."
)
_ON_A_PLATEAU = (
    "Either X says little about y, or training is on a plateau: raise patience or min_iter, "
    "or change lr."
)
_ASKED_FOR = (*BUDGETS, StopReason.CALLBACK, StopReason.TARGET)


@dataclass(frozen=True)
class Report:
    """Plain data about a finished run. `history` and `best_iter` cover earlier calls too.

    `scored` says that a scorer picked the best epoch. `waited` and `measures` are what the rules
    saw, as the `Monitor` gives them.
    """

    history: dict[str, list]
    n_iter: int
    best_iter: int
    best_score: float | None
    reason: str
    message: str
    validated: bool
    scored: bool
    waited: int
    measures: dict[str, tuple[list[float], float]]
    initial_grad_norm: float | None
    snapshot_path: str | None


class ConstantLoss(NamedTuple):
    """The validation loss of a model that ignores X."""

    loss: float
    n_rows: int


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
    if best_iter == 0:
        return (
            f"Stopped after epoch {last_iter} because {stop.detail}, and returned the starting "
            "weights, which no epoch beat."
        )
    figure = "" if best is None else " ({} {:.4g})".format(*best.monitored)
    return (
        f"Stopped after epoch {last_iter} because {stop.detail}, and returned the weights of "
        f"epoch {best_iter}{figure}."
    )


class NoUsableEpoch(ValueError):
    """A run ended with no weights to return."""


def no_usable_epoch(stop: Stop) -> NoUsableEpoch:
    if stop.reason is not StopReason.DIVERGED:
        return NoUsableEpoch(f"No epoch was completed, because {stop.detail}.")
    return NoUsableEpoch(
        f"Training diverged before any epoch was usable: {stop.detail}. {_LIKELY_CAUSES}"
    )


def nothing_trained() -> NoUsableEpoch:
    return NoUsableEpoch(
        "Training did not change any weight. Check that lr is large enough for the weights' "
        "precision, that the module's output depends on its own parameters and not on another "
        "module's, and that their gradients are not all zero, as they are behind a round or argmax."
    )


def warn_if_unfinished(
    report: Report, epochs: Sequence[Epoch], monitor: Monitor, constant: ConstantLoss | None
) -> None:
    if report.reason == StopReason.DIVERGED:
        warn(f"Training diverged. {report.message} {_LIKELY_CAUSES}", ConvergenceWarning)
    elif not any(epoch.lr for epoch in epochs):
        return  # with lr=0, the fit only measures
    elif report.best_iter == 0:
        advice = (
            "If they were trained already, these rows may have nothing to add, or lr is too high. "
            f"If not, the model is no better than a constant. {_ON_A_PLATEAU}"
        )
        warn(f"{report.message} {advice}", ConvergenceWarning)
    elif report.reason in BUDGETS and not monitor.has_only_budgets:
        advice = f"{_still_moving(epochs)} Raise {report.reason} to let it finish."
        warn(f"{report.message} {advice}", ConvergenceWarning)
    elif report.reason not in _ASKED_FOR and constant is not None:
        lowest = min(loss for loss in report.history["valid_loss"] if not math.isnan(loss))
        by_chance = min(0.1, 0.01 + 3 / constant.n_rows)  # the lowest of many is a little lucky
        if constant.loss - lowest < by_chance * abs(constant.loss - epochs[-1].least_loss):
            warn(
                f"{report.message} The model is no better than a constant: its validation loss of "
                f"{lowest:.4g} is not clearly below the {constant.loss:.4g} of always predicting "
                f"the same, on {constant.n_rows} rows. {_ON_A_PLATEAU}",
                ConvergenceWarning,
            )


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
