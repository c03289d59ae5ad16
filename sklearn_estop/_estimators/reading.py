"""Reads the arguments of `fit`, holds them to what was fitted, and splits them."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import validate_data

from .._data import preprocessing
from .._data.earlier_split import EarlierSplit
from .._data.features import count_rows, indexable, is_named_inputs
from .._data.layout import Layout, is_ragged
from .._data.sample import Sample, divide
from .._data.split import read_groups
from .._data.targets import read_weights
from .._training.mlp import MLP
from .._training.probe import require_room_to_train
from .._training.seeding import Purpose, Seeds
from . import report
from .parameters import choose_device
from .state import HasFittedState

_WIDE = 10_000


class ReadsData(HasFittedState, ABC):
    _layout: Layout
    _earlier_split: EarlierSplit
    validation_indices_: np.ndarray | None

    @abstractmethod
    def _encode(self, y: Any, name: str, first: bool, **options: Any) -> np.ndarray:
        """Check y and return it as the loss takes it. The `first` y defines the classes."""

    def _with_fixed_weights(self, sample: Sample) -> Sample:
        """Apply the weights that do not depend on the split."""
        return sample

    def _read(self, X: Any, y: Any, weight: Any, suffix: str = "", **target_options: Any) -> Sample:
        first = not suffix and not hasattr(self, "net_")
        X = indexable(X)
        n_rows = count_rows(X, f"X{suffix}")
        features = self._read_features(X, f"X{suffix}", first)
        encoded = self._encode(y, f"y{suffix}", first, **target_options)
        if len(encoded) != n_rows:
            raise ValueError(
                f"Found inconsistent numbers of samples: X{suffix} has {n_rows} rows, but "
                f"y{suffix} has {len(encoded)}."
            )
        if first:
            self._require_room_for_builtin_module(features)
            self._target_shape = encoded.shape[1:]
        elif encoded.shape[1:] != self._target_shape:
            raise ValueError(
                f"y{suffix} has shape {encoded.shape}, but the model is trained on targets of "
                f"shape {('n_rows', *self._target_shape)}."
            )
        weight = read_weights(weight, n_rows, f"sample_weight{suffix}")
        return self._with_fixed_weights(Sample(X, features, encoded, weight))

    def _read_features(self, X: Any, name: str, first: bool) -> Any:
        """Check X against the training data's layout, or record that layout."""
        # Arrays of the fitted shape are the common case, and validate_data is slow for one row.
        settled = not first and type(X) is np.ndarray and X.shape[1:] == self._layout.row_shape
        if not settled or hasattr(self, "feature_names_in_"):
            self._check_layout(X, name, first)
        return preprocessing.read_for(self.preprocessor_, X, name)

    def _check_layout(self, X: Any, name: str, first: bool) -> None:
        layout = Layout.of(X, name)
        if layout.row_shape == () and not self._has_own_preprocessor():
            preprocessing.read_for(self.preprocessor_, X, name)  # explains a 1-D array best
        if first:
            self._layout = layout
        else:
            self._layout.check(layout, name)
        if is_named_inputs(X) or (first and is_ragged(X)):
            return
        # scikit-learn refuses or ignores names that are not all text. The layout has checked them.
        checked = np.empty((1, *layout.row_shape)) if layout.has_odd_names else X
        try:
            validate_data(self, checked, reset=first, skip_check_array=True)
        except ValueError as error:
            message = str(error) if name == "X" else f"{name} does not match: {error}"
            if layout.names and sorted(layout.names) == sorted(self._layout.names):
                message += self._layout.difference(layout)  # scikit-learn does not say which
            raise ValueError(message) from None

    def _require_room_for_builtin_module(self, features: Any) -> None:
        """Other modules are checked once built, but building this one could be too much."""
        if self.module not in (None, MLP) or self._has_own_preprocessor():
            return
        sizes = {
            name.removeprefix("module__"): getattr(self, name)
            for name in {"module__hidden_layer_sizes"} & set(self._extra)
        }
        width = math.prod(getattr(features, "shape", ())[1:])
        if sizes or width > _WIDE:
            with torch.device("meta"):
                module = MLP(width, 1, **sizes)
            require_room_to_train(module, choose_device(self.device))

    def _read_validation(self, X: Any, y: Any, weight: Any) -> Sample | None:
        if X is None and y is None and weight is None:
            return None
        if X is None or y is None:
            raise ValueError(
                "X_val and y_val must be given together, and sample_weight_val needs both."
            )
        return self._read(X, y, weight, "_val").without_weightless_rows("sample_weight_val")

    def _split(
        self, sample: Sample, given: Sample | None, groups: Any
    ) -> tuple[Sample, Sample | None]:
        if getattr(self, "_was_refitted", False):
            raise ValueError(
                "warm_start cannot continue a refitted model, which has been trained on its "
                "validation rows. Set refit=False for a fit that you mean to continue."
            )
        if given is None and self.validation_fraction is not None:
            train, held = self._hold_out(sample, read_groups(groups, len(sample.y)))
        else:
            train, held = sample.without_weightless_rows(), None
        self._earlier_split = EarlierSplit.of(sample, held)
        self.validation_indices_ = None if held is None else self._earlier_split.held
        return train, held or given

    def _hold_out(self, sample: Sample, groups: np.ndarray | None) -> tuple[Sample, Sample | None]:
        how, stratify = self.validation_split, hasattr(self, "classes_")
        seeds = Seeds(self._seed, torch.device("cpu"))
        generator = seeds.generator(Purpose.SPLIT)
        with seeds.globally(Purpose.SPLIT):  # for a splitter without a random_state
            train, held = divide(sample, how, self.validation_fraction, groups, stratify, generator)
        if held is None:
            return train, None
        if hasattr(self, "_earlier_split"):
            return self._earlier_split.amend(sample, train, held, how, groups)
        if stratify and held.y.ndim == 1 and len(lost := np.setdiff1d(held.y, train.y)):
            report.warn(
                f"validation_split={how!r} holds out every row of the classes "
                f"{self.classes_[lost][:10].tolist()}, so they cannot be learnt. If the rows are "
                'sorted by class, use validation_split="random".',
                UserWarning,
            )
        return train, held
