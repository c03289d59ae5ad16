"""scikit-learn estimators that train any torch module, stop at the right epoch and say why."""

from . import rules
from ._data.preparation import TablePreparation
from ._display import StoppingDisplay
from ._estimators.classifier import EarlyStoppingClassifier
from ._estimators.regressor import EarlyStoppingRegressor
from ._search import EarlyStoppingSearchCV
from ._training.mlp import MLP
from .rules import StopReason

__all__ = [
    "MLP",
    "EarlyStoppingClassifier",
    "EarlyStoppingRegressor",
    "EarlyStoppingSearchCV",
    "StopReason",
    "StoppingDisplay",
    "TablePreparation",
    "rules",
]
