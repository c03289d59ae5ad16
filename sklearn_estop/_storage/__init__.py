"""The version of stored state. What a release has stored opens in every later one.

State is stored as plain data, so an upgrade is a function from one dict to another.
"""

from typing import Any, Literal

from . import format_1

FORMAT = 2
_UPGRADES = {1: format_1.UPGRADES}


def stamped(state: dict[str, Any]) -> dict[str, Any]:
    return state | {"_format": FORMAT}


def upgraded(kind: Literal["estimator", "net", "preparation"], state: dict[str, Any]) -> dict:
    """Return stored state of any format in the present one."""
    state = dict(state)
    if (stored := state.pop("_format", 1)) > FORMAT:
        raise ValueError(
            f"This {kind} was stored in format {stored}, and this release of sklearn_estop reads "
            f"up to {FORMAT}. Upgrade sklearn_estop."
        )
    for version in range(stored, FORMAT):
        state = _UPGRADES[version][kind](state)
    return state
