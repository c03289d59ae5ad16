"""Rules that end a fit, and `replay` to try them on a recorded curve."""

from ._convergence import Divergence, GradTol, MaxIter, MaxTime, ParamTol, Tol
from ._generalisation import (
    GeneralizationLoss,
    Patience,
    ProgressQuotient,
    SuccessiveIncreases,
    Target,
)
from ._monitor import Replay, replay
from ._record import Epoch, StopReason
from ._rule import Rule

__all__ = [
    "Divergence",
    "Epoch",
    "GeneralizationLoss",
    "GradTol",
    "MaxIter",
    "MaxTime",
    "ParamTol",
    "Patience",
    "ProgressQuotient",
    "Replay",
    "Rule",
    "StopReason",
    "SuccessiveIncreases",
    "Target",
    "Tol",
    "replay",
]

for _name in __all__:  # the path that pickles name
    globals()[_name].__module__ = __name__
