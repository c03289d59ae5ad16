"""scikit-learn estimators that train any torch module, stop at the right epoch and say why."""

from . import rules
from ._display.display import StoppingDisplay
from ._estimators.classifier import EarlyStoppingClassifier
from ._estimators.regressor import EarlyStoppingRegressor
from ._export.module import to_module
from ._export.onnx_file import to_onnx
from ._folds.estimator import EarlyStoppingCV
from ._mlp import MLP
from ._preparation.transformer import TablePreparation
from ._search.search import EarlyStoppingSearchCV
from .rules import StopReason

__all__ = [
    "MLP",
    "EarlyStoppingCV",
    "EarlyStoppingClassifier",
    "EarlyStoppingRegressor",
    "EarlyStoppingSearchCV",
    "StopReason",
    "StoppingDisplay",
    "TablePreparation",
    "rules",
    "to_module",
    "to_onnx",
]

# A pickle names a class by its module, so files can move only if that is the public one.
for _name in {*__all__} - {"StopReason", "rules"}:
    globals()[_name].__module__ = __name__
MLP.GatedLinear.__module__ = __name__
