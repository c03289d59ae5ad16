"""The estimators' stop parameters, and the rules that they stand for."""

from dataclasses import dataclass
from typing import Literal

from ._auto_patience import AutoPatience, Curve
from ._convergence import AutoGradTol, GradTol, MaxIter, MaxTime, ParamTol, Tol
from ._generalisation import Patience
from ._monitor import Monitor
from ._rule import Rule

_AUTO_GRAD_TOL = 1e-4


@dataclass(frozen=True)
class StopSettings:
    """These decide when a run ends, and have no effect on its path. All but the first are off."""

    max_iter: int
    patience: int | Literal["auto"] | None = None
    min_delta: float = 0.0
    min_iter: int = 0
    tol: float | None = None
    grad_tol: float | Literal["auto"] | None = None
    param_tol: float | None = None
    tol_patience: int = 1
    max_time: float | None = None
    rules: tuple[Rule, ...] = ()

    @property
    def counts_checks(self) -> bool:
        """Whether any rule may be a count of checks, which a user means as epochs by default."""
        return self.patience != "auto" or bool(self.rules)

    def monitor(self, validated: bool, curve: Curve = Curve.STEERED) -> Monitor:
        chosen = list(self.rules)
        for rule in chosen:
            if "valid_loss" in rule.needs and not validated:
                raise ValueError(
                    f"The rule {rule!r} reads the validation loss, but this fit holds no rows out. "
                    "Set validation_fraction, pass X_val, or remove the rule."
                )
        if validated and self.patience == "auto":
            chosen.insert(0, AutoPatience("auto", self.min_delta, curve=curve))
        elif validated and self.patience is not None:
            chosen.insert(0, Patience(self.patience, self.min_delta))
        if self.grad_tol == "auto" and not validated:
            chosen.append(AutoGradTol(_AUTO_GRAD_TOL, self.tol_patience))
        grad_tol = None if self.grad_tol == "auto" else self.grad_tol
        for kind, tol in ((GradTol, grad_tol), (Tol, self.tol), (ParamTol, self.param_tol)):
            if tol is not None:
                chosen.append(kind(tol, self.tol_patience))
        if self.max_time is not None:
            chosen.append(MaxTime(self.max_time))
        return Monitor([*chosen, MaxIter(self.max_iter)], self.min_iter)
