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
    """Plain data about a finished run. `history` and the best cover earlier calls too.

    `scored` says that a scorer picked the best check. `waited` and `measures` are what the rules
    saw, as the `Monitor` gives them. The steps are None where a fit was stored without them.
    """

    history: dict[str, list]
    n_iter: int
    best_iter: int
    n_steps: int | None
    best_step: int | None
    best_score: float | None
    reason: str
    message: str
    validated: bool
    scored: bool
    waited: int
    measures: dict[str, tuple[list[float], float]]
    initial_grad_norm: float | None
    snapshot_path: str | None
    loss_name: str = "Loss"
    score_name: str = "score"


class ConstantLoss(NamedTuple):
    """The validation loss of a model that ignores X."""

    loss: float
    n_rows: int


def last_of(history: dict[str, list], counter: str) -> int:
    """Return the epochs or the steps that a history covers."""
    return int(history.get(counter, [0])[-1])


def extended_history(earlier: dict[str, list], checks: Sequence[Epoch]) -> dict[str, list]:
    """Append checks to a copy of the columns, with NaN where something was not measured."""
    epochs, steps = last_of(earlier, "epoch"), last_of(earlier, "step")
    added: dict[str, list[Any]] = {
        "epoch": [epochs + check.number for check in checks],
        "step": [steps + check.step for check in checks],
    }
    for name in ("train_loss", "lr", "seconds", "valid_loss", "grad_norm", "param_change"):
        values = [getattr(check, name) for check in checks]
        if name == "train_loss" or any(value is not None for value in values):
            added[name] = [math.nan if value is None else value for value in values]
            if name == "valid_loss":
                added["valid_score"] = [check.score for check in checks]
    before, now = [math.nan] * len(earlier.get("epoch", ())), [math.nan] * len(checks)
    return {name: earlier.get(name, before) + added.get(name, now) for name in earlier | added}


def moment(epoch: int, step: int | None) -> str:
    """Name a check. `step` is None at the end of the epoch."""
    return f"epoch {epoch}" if step is None else f"step {step}, in epoch {epoch}"


def stop_message(stop: Stop, last: str, returned: str | None, best: Epoch | None) -> str:
    """`last` and `returned` are moments. The starting weights have none."""
    stopped = f"Stopped after {last}{',' * (',' in last)} because {stop.detail}, and returned the"
    if returned is None:
        return f"{stopped} starting weights, which no epoch beat."
    figure = "" if best is None else " ({} {:.4g})".format(*best.monitored)
    return f"{stopped} weights of {returned}{figure}."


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
    report: Report, checks: Sequence[Epoch], monitor: Monitor, constant: ConstantLoss | None
) -> None:
    if report.reason == StopReason.DIVERGED:
        warn(f"Training diverged. {report.message} {_LIKELY_CAUSES}", ConvergenceWarning)
    elif not any(check.lr for check in checks):
        return  # with lr=0, the fit only measures
    elif report.best_iter == 0:
        advice = (
            "If they were trained already, or follow a linear trend, these rows may have nothing "
            "to add, or lr is too high. If not, the model is no better than a constant. "
            + _ON_A_PLATEAU
        )
        warn(f"{report.message} {advice}", ConvergenceWarning)
    elif report.reason in BUDGETS and not monitor.has_only_budgets:
        advice = f"{_still_moving(checks)} Raise {report.reason} to let it finish."
        warn(f"{report.message} {advice}", ConvergenceWarning)
    elif report.reason not in _ASKED_FOR and constant is not None:
        lowest = min(loss for loss in report.history["valid_loss"] if not math.isnan(loss))
        by_chance = min(0.1, 0.01 + 3 / constant.n_rows)  # the lowest of many is a little lucky
        if constant.loss - lowest < by_chance * abs(constant.loss - checks[-1].least_valid_loss):
            warn(
                f"{report.message} The model is no better than a constant: its validation loss of "
                f"{lowest:.4g} is not clearly below the {constant.loss:.4g} of always predicting "
                f"the same, on {constant.n_rows} rows. {_ON_A_PLATEAU}",
                ConvergenceWarning,
            )


def _still_moving(checks: Sequence[Epoch]) -> str:
    last = checks[-1]
    what, value = last.monitored
    if last.valid_loss is not None:
        gained = [check.check for check in checks if check.is_best]
        if waited := last.check - max(gained, default=0):
            earlier = f"{waited} {last.unit}(s) earlier"
            return f"The {what} was still improving {earlier}, and no rule had fired."
        return f"The {what} was still improving."
    trend = "improving" if last.is_best else "moving"
    before = f"from {checks[-2].monitored[1]:.6g} " if len(checks) > 1 else ""
    return f"The {what} was still {trend}: the last {last.unit} took it {before}to {value:.6g}."
