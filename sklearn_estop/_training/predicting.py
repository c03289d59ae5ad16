"""The half of the net that predicts."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from skorch import NeuralNet
from skorch.dataset import Dataset
from torch import Tensor

from .inputs import map_inputs, n_rows
from .mlp import MLP
from .probe import Profile
from .products import evaluate
from .rows import Rows
from .task import Task, main_output


class PredictingNet(NeuralNet):
    """A `NeuralNet` that takes prepared inputs, and gives class numbers in place of labels."""

    task: Task
    profile_: Profile

    def forward_iter(self, X: Any, training: bool = False, device: Any = "cpu") -> Iterator[Any]:
        """Yield the module's output for each chunk of X."""
        if isinstance(X, Dataset):
            X = X.source if isinstance(X, Rows) else X.X
        X = np.asarray(X) if isinstance(X, list) else X
        if self.module_.training != training:
            self.module_.train(training)
        types, size = self.profile_.types, self.profile_.chunk_rows
        for start in range(0, n_rows(X), size):
            chunk = map_inputs(partial(_read, rows=slice(start, start + size)), X)
            with torch.set_grad_enabled(training):
                output = self._call_in_whole_tiles(types.tensors(chunk))
            yield _moved(output, device)

    def _call_in_whole_tiles(self, x: Any) -> Any:
        # Matrix kernels round a ragged last tile differently. Padded, a row's prediction is
        # the same alone as among others.
        if type(self.module_) is not MLP or x.is_sparse or not (missing := -len(x) % 32):
            return evaluate(self.module_, x)
        return self.module_(torch.cat([x, x.new_zeros(missing, *x.shape[1:])]))[:-missing]

    def map_scores(self, function: Callable[[Tensor], np.ndarray], X: Any) -> np.ndarray:
        """Apply `function` to the logits or values of each chunk, and join the results."""
        results = []
        for output in self.forward_iter(X, device="cpu"):
            scores = main_output(output).detach().reshape(-1, self.profile_.width)
            scores = self.profile_.ending.undo(scores)
            results.append(function(scores.float() if scores.element_size() < 4 else scores))
        return results[0] if len(results) == 1 else np.concatenate(results)

    def predict(self, X: Any) -> np.ndarray:
        return self.map_scores(self.task.predictions, X)

    def predict_proba(self, X: Any) -> np.ndarray:
        task = self.task
        return self.map_scores(task.predictions if task.kind == "values" else task.probabilities, X)

    def score(self, X: Any, y: Any) -> float:
        metric = r2_score if self.task.kind == "values" else accuracy_score
        return float(metric(y, self.predict(X)))

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(self.task.width)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.task.kind == "values":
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


def _read(values: Any, rows: slice) -> Any:
    values = values[rows]
    if isinstance(values, Tensor):
        return values.numpy(force=True)
    return values if sparse.issparse(values) else np.asarray(values)
