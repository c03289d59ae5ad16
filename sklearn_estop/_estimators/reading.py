"""Reads the arguments of `fit`, holds them to what was fitted, and splits them."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from .._data import preprocessing
from .._data.features import count_rows, indexable, is_named_inputs
from .._data.sample import Sample, divide, divide_as_before
from .._data.split import read_groups
from .._data.targets import read_weights
from .._training.seeding import Purpose, Seeds
from .parameters import choose_device
from .state import HasFittedState


class ReadsData(HasFittedState, ABC):
    _input_shape: Any
    validation_indices_: np.ndarray | None
    _n_rows_split: int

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
        shape = _layout(X)
        # Arrays of the fitted shape are the common case, and validate_data is slow for one row.
        settled = not first and type(X) is np.ndarray and shape == self._input_shape
        if not settled or hasattr(self, "feature_names_in_"):
            if shape == () and not self._has_own_preprocessor():
                preprocessing.read_for(self.preprocessor_, X, name)  # explains a 1-D array best
            try:
                validate_data(self, X, reset=first, skip_check_array=True)
            except ValueError as error:
                raise ValueError(
                    f"{name} does not match: {error}" if name != "X" else error
                ) from None
        if first:
            self._input_shape = shape
        elif None not in (shape, self._input_shape) and not _agree(shape, self._input_shape):
            raise ValueError(
                f"The rows of {name} have the layout {shape}, but the model was fitted on "
                f"{self._input_shape}."
            )
        return preprocessing.read_for(self.preprocessor_, X, name)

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
        earlier, self.validation_indices_ = getattr(self, "validation_indices_", None), None
        if getattr(self, "_was_refitted", False):
            raise ValueError(
                "warm_start cannot continue a refitted model, which has been trained on its "
                "validation rows. Set refit=False for a fit that you mean to continue."
            )
        if given is not None or self.validation_fraction is None:
            return sample.without_weightless_rows(), given
        seeds = Seeds(self._seed, choose_device("cpu"))

        def fresh(part: Sample) -> tuple[Sample, Sample | None]:
            with seeds.globally(Purpose.SPLIT):  # for a splitter without a random_state
                how, share = self.validation_split, self.validation_fraction
                return divide(
                    part,
                    how,
                    share,
                    numbered,
                    hasattr(self, "classes_"),
                    seeds.generator(Purpose.SPLIT),
                )

        numbered = read_groups(groups, len(sample.y))
        if earlier is None:
            train, valid = fresh(sample)
        else:
            train, valid = divide_as_before(
                sample, earlier, self._n_rows_split, self.validation_split, numbered, fresh
            )
        self._n_rows_split = len(sample.y)
        if valid is not None:
            self.validation_indices_ = np.asarray(valid.rows, dtype=np.intp)
        return train, valid

    @abstractmethod
    def _encode(self, y: Any, name: str, first: bool, **options: Any) -> np.ndarray:
        """Check y and return it as the loss takes it. The `first` y defines the classes."""

    def _with_fixed_weights(self, sample: Sample) -> Sample:
        """Apply the weights that do not depend on the split."""
        return sample


def _layout(X: Any) -> Any:
    """Return the shape of one row, by key for a dict, or None if X does not tell."""
    if is_named_inputs(X):
        return {key: _layout(part) for key, part in X.items()}
    return tuple(X.shape[1:]) if hasattr(X, "shape") else None


def _agree(layout: Any, fitted: Any) -> bool:
    """Later axes may differ: sequences and images can have another length."""
    if isinstance(layout, dict) and isinstance(fitted, dict):
        return layout.keys() == fitted.keys()
    return type(layout) is type(fitted) and len(layout) == len(fitted)
