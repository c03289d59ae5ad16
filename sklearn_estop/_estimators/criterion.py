"""Checks the `criterion` parameter, and reads the name of a loss."""

import difflib
from typing import Any

from .._training.named_losses import NAMES
from ..rules._rule import is_number, require

_QUANTILE = "criterion__quantile"
_ELSEWHERE = {
    **dict.fromkeys(("mse", "rmse", "l2"), "squared_error"),
    **dict.fromkeys(("mae", "l1", "median"), "absolute_error"),
    "pinball": "quantile",
}


def check_criterion(criterion: Any, routed: dict[str, Any], classifies: bool) -> None:
    name, quantile = criterion if isinstance(criterion, str) else None, routed.get(_QUANTILE)
    names = ("module",) if classifies else (*NAMES, "module")
    if not (criterion is None or callable(criterion) or name in names):
        quoted = ", ".join(f'"{allowed}"' for allowed in names)
        raise ValueError(
            f"criterion must be None, {quoted}, or a torch loss class, instance or function; got "
            f"criterion={criterion!r}.{_advice(name, classifies)}"
        )
    if name == "quantile":
        holds = is_number(quantile) and 0 < routed[_QUANTILE] < 1
        allowed = 'between 0 and 1, both excluded, under criterion="quantile" (0.5 is the median)'
        require(holds, _QUANTILE, quantile, allowed)
    elif criterion is None and quantile is not None and not classifies:
        raise ValueError(f'{_QUANTILE}={quantile!r} needs criterion="quantile"; it is None.')
    others = [key for key in routed if key.startswith("criterion__") and key != _QUANTILE]
    if name in NAMES and others:
        raise ValueError(
            f"{others[0]} cannot be applied to criterion={name!r}. The only option of a named loss "
            f"is {_QUANTILE}; for others, pass a torch loss class."
        )


def read_criterion(criterion: Any, routed: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """As in scikit-learn's boosting, other names ignore the quantile, so one grid can hold both."""
    name = criterion if isinstance(criterion, str) else None
    if name in NAMES and name != "quantile":
        routed = {key: value for key, value in routed.items() if key != _QUANTILE}
    return None if name == "squared_error" else criterion, routed


def _advice(name: str | None, classifies: bool) -> str:
    if name is None:
        return ""
    close = difflib.get_close_matches(name.lower(), [*NAMES, "module", *_ELSEWHERE], n=1)
    if classifies and close != ["module"]:
        return " Only EarlyStoppingRegressor takes losses by name; None is the log loss."
    return f' Did you mean "{_ELSEWHERE.get(close[0], close[0])}"?' if close else ""
