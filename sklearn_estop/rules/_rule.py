"""The interface of a rule, and the checks of its arguments."""

from abc import ABC, abstractmethod
from dataclasses import field
from numbers import Integral, Real
from typing import Any, ClassVar

from ._record import Epoch


class Rule(ABC):
    """Base class of the rules: set `name` and write `fires`.

    Each run works on its own deep copy, so a rule may keep state in its attributes and the
    object that you pass never changes.

    Attributes
    ----------
    name : str
        Becomes ``stop_reason_``. The class name unless set.
    needs : tuple of str
        Fields of `Epoch` that the rule reads. Naming ``"grad_ratio"`` or ``"param_change"``
        has them measured; naming ``"valid_loss"`` refuses a fit without validation rows.
    counts_epochs : bool
        Read the end of each epoch in place of each check. Naming ``"grad_ratio"``,
        ``"grad_norm"`` or ``"param_change"`` in `needs` implies it.
    """

    name: str = ""
    needs: ClassVar[tuple[str, ...]] = ()
    counts_epochs: ClassVar[bool] = False

    @abstractmethod
    def fires(self, epoch: Epoch) -> bool:
        """Read the next record, and say whether to stop after it."""

    def explain(self, epoch: Epoch) -> str:
        """Give the figures that made the rule fire, as a clause for ``stop_message_``."""
        what, value = epoch.monitored
        return f"the rule {self.name or type(self).__name__} fired at a {what} of {value:.4g}"


def state(**default: Any) -> Any:
    """Declare a dataclass field that holds a run's progress rather than a setting."""
    return field(init=False, repr=False, compare=False, **default)


def counted(count: float, unit: str) -> str:
    return f"{count:g} {unit}{'s' * (count != 1)}"


def is_count(value: object, minimum: int = 1) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum


def is_number(value: object, minimum: float = 0.0) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and float(value) >= minimum


def require(holds: bool, name: str, value: object, allowed: str) -> None:
    if not holds:
        raise ValueError(f"{name} must be {allowed}; got {name}={value!r}.")
