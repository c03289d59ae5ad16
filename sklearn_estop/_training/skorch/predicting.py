"""The methods of a skorch net that predict, which scoring callbacks call."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from skorch import NeuralNet
from skorch.dataset import Dataset
from torch import Tensor

from ..._mlp import MLP
from ..._model.head import Head
from ..._model.inputs import InputSpec, call, map_inputs
from ..._model.predictor import Predictor
from ..batches.arrays import ArrayBatches
from ..batches.items import ItemBatches
from ..loss import Loss


class PredictingNet(NeuralNet):
    """A `NeuralNet` that takes prepared inputs, and gives class numbers in place of labels."""

    inputs_: InputSpec
    head_: Head

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.module_, self.inputs_, self.head_)  # a callback may replace a part

    def new_loss(self, head: Head | None = None, precision: str | None = None) -> Loss:
        inputs = replace(self.inputs_, precision=precision) if precision else self.inputs_
        is_default, is_built_in = self.criterion is None, type(self.module_) is MLP
        return Loss(self.criterion_, head or self.head_, inputs, is_default, is_built_in)

    def infer(self, x: Any, **fit_params: Any) -> Any:
        """Call the module on a batch of skorch's own iterator, as `loss_scoring` does."""
        arrays = map_inputs(lambda part: torch.as_tensor(part).numpy(force=True), x)
        with torch.set_grad_enabled(torch.is_grad_enabled() or self.inputs_.needs_grad):
            return call(self.module_, self.inputs_.tensors(arrays))

    def get_loss(self, y_pred: Any, y_true: Any, X: Any = None, training: bool = False) -> Tensor:
        """Return the loss as the history has it, for class numbers or values in the units of y."""
        loss, y = self.new_loss(), torch.as_tensor(y_true).numpy(force=True)
        target = loss.targets.tensor(y)
        value = loss(y_pred := _moved(y_pred, target.device), target, None, training)
        if loss.units.factor is None:
            return torch.as_tensor(loss.reported(value, y_pred, target, None))
        return value * loss.units.factor

    def forward_iter(self, X: Any, training: bool = False, device: Any = "cpu") -> Iterator[Any]:
        """Yield the module's output for each chunk of X. Scoring callbacks swap in a cache."""
        predictor = self.predictor
        if isinstance(X, ItemBatches):
            outputs = (predictor.output(b.x, training) for b in X.in_order(self.inputs_.chunk_rows))
            return (_moved(output, device) for output in outputs)
        if isinstance(X, Dataset):
            X = X.source if isinstance(X, ArrayBatches) else X.X
        X = np.asarray(X) if isinstance(X, list) else X
        return (_moved(output, device) for output in predictor.outputs(X, training))

    def predict(self, X: Any) -> np.ndarray:
        return self.head_.collect(self.head_.predictions, self.forward_iter(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        if self.head_.kind == "values":
            return self.predict(X)
        return self.head_.collect(self.head_.probabilities, self.forward_iter(X))

    def score(self, X: Any, y: Any) -> float:
        metric = r2_score if self.head_.kind == "values" else accuracy_score
        return float(metric(y, self.predict(X)))

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(self.head_.width)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.head_.kind == "values":
            return replace(tags, estimator_type="regressor", regressor_tags=RegressorTags())
        return replace(tags, estimator_type="classifier", classifier_tags=ClassifierTags())


def _moved(output: Any, device: Any) -> Any:
    if isinstance(output, Tensor):
        return output.to(device)
    if isinstance(output, tuple | list):
        return tuple(_moved(part, device) for part in output)
    if isinstance(output, Mapping):
        return {key: _moved(part, device) for key, part in output.items()}
    return output
