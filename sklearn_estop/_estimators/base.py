"""What the classifier and the regressor share: parameters, the story of `fit`, and pickling."""

import copy
import inspect
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from .._data import preprocessing
from .._data.features import count_rows, indexable, is_named_inputs
from .._data.preparation import TablePreparation
from .._data.sample import Sample, divide, divide_as_before
from .._data.split import read_groups
from .._data.targets import read_weights
from .._training.callbacks import copy_callbacks
from .._training.mlp import MLP
from .._training.seeding import Purpose, Seeds
from .._training.task import Task
from ..rules import MaxIter
from ..rules._monitor import Monitor
from . import report
from .fitting import Fitting, Referee
from .notebook import ShowsStop
from .observers import observers_of
from .parameters import build_monitor, check_parameters, choose_device, is_routed, unknown_parameter
from .refit import refit_on_all_rows
from .sklearn_callbacks import SupportsCallbacks

PICKLE_FORMAT = 1
_PRIVATE_FITTED = (
    "_seed",
    "_input_shape",
    "_target_shape",
    "_label_dtype",
    "_n_rows_split",
    "_was_refitted",
)


@cache
def _declared_parameters(kind: type) -> tuple[str, ...]:
    arguments = inspect.signature(kind).parameters.values()
    return tuple(argument.name for argument in arguments if argument.kind != argument.VAR_KEYWORD)


def _is_fitted_attribute(name: str) -> bool:
    return (name.endswith("_") and not name.startswith("_")) or name in _PRIVATE_FITTED


class BaseEarlyStopping(ShowsStop, SupportsCallbacks, BaseEstimator, ABC):
    # Dropping these would leak, so routing delivers them without being asked.
    __metadata_request__fit = dict.fromkeys(("groups", "X_val", "y_val", "sample_weight_val"), True)

    module_: Any
    preprocessor_: Any
    _input_shape: Any
    validation_indices_: np.ndarray | None
    _n_rows_split: int

    #: Set by the search, to follow several candidates in one run.
    _referee: Callable[[Fitting], Referee] | None = None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train until a rule fires, and keep the best weights.

        After Ctrl-C or an exception in mid-training, the estimator holds this fit's best weights
        so far. If no epoch was completed, it stays as it was.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or dict of arrays, with n_samples rows
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), optional
            Weights the training loss, the validation loss and the scorer.
        groups : array-like of shape (n_samples,), optional
            No group has rows on both sides of the validation split.
        X_val, y_val, sample_weight_val : optional
            Validation data, in place of the split.

        Returns
        -------
        self
        """
        started = time.perf_counter()
        draft = self._draft(resume=self.warm_start)
        sample = draft._read(X, y, sample_weight)
        given = draft._read_validation(X_val, y_val, sample_weight_val)
        train, valid = draft._weigh(*draft._split(sample, given, groups))

        fitting = Fitting(self, draft, train, valid, started)
        monitor = build_monitor(vars(draft), validated=valid is not None)
        referee = monitor if self._referee is None else self._referee(fitting)
        stop = fitting.execute(referee, observers_of(fitting))
        if referee is monitor:
            epochs, had_rules = fitting.run.epochs, not monitor.has_only_budgets
            report.warn_if_unfinished(stop, self.stop_message_, epochs, had_rules)
        if self.refit and valid is not None:
            refit_on_all_rows(fitting, sample, given)
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, **target_options: Any) -> Self:
        started = time.perf_counter()
        draft = self._draft(resume=True)
        if isinstance(draft.preprocessor_, TablePreparation) and not hasattr(draft, "net_"):
            draft.preprocessor_.set_params(drop_constant=False)
        train = draft._read(X, y, sample_weight, **target_options).without_weightless_rows()
        draft.validation_indices_ = None
        fitting = Fitting(self, draft, train, None, started)
        stop = fitting.execute(Monitor([MaxIter(1)]), [], averaging=False, snapshot_dir=None)
        report.warn_if_unfinished(stop, self.stop_message_, fitting.run.epochs, had_rules=False)
        return self

    def _draft(self, resume: bool) -> Self:
        """Check the parameters, and return the copy of this estimator that a fit works on."""
        check_parameters(self.get_params(deep=False), _declared_parameters(type(self)))
        if resume and hasattr(self, "net_"):
            return copy.copy(self)
        draft = self._unfitted_copy()
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        draft._seed = int(seed)
        return draft

    def _unfitted_copy(self) -> Self:
        twin = copy.copy(self)
        twin._forget()
        if self.preprocessor == "auto":
            twin.preprocessor_ = TablePreparation() if self._has_builtin_module() else None
        else:
            twin.preprocessor_ = clone(self.preprocessor, safe=False)
        return twin

    def _forget(self) -> None:
        for name in [n for n in vars(self) if _is_fitted_attribute(n) and n not in self._extra]:
            delattr(self, name)

    def _adopt(self, draft: "BaseEarlyStopping") -> None:
        fitted = {name: value for name, value in vars(draft).items() if _is_fitted_attribute(name)}
        self._forget()
        self.__dict__.update(fitted)

    def _has_builtin_module(self) -> bool:
        return self.module is None or self.module is MLP or isinstance(self.module, MLP)

    def _has_own_preprocessor(self) -> bool:
        return not isinstance(self.preprocessor_, TablePreparation | None)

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

    def _map_scores(self, function: str, X: Any, **options: Any) -> np.ndarray:
        """Run the module on X, and apply the task's method of this name to its scores."""
        if "net_" not in vars(self):
            check_is_fitted(self)
        # While training, the scorer passes the same validation rows in every epoch.
        raw, inputs = vars(self).get("_prepared", (None, None))
        if X is not raw or raw is None:
            X = indexable(X)
            count_rows(X)
            inputs = preprocessing.transform(self.preprocessor_, self._read_features(X, "X", False))
        return self.net_.map_scores(partial(getattr(self.net_.task, function), **options), inputs)

    @abstractmethod
    def _encode(self, y: Any, name: str, first: bool, **options: Any) -> np.ndarray:
        """Check y and return it as the loss takes it. The `first` y defines the classes."""

    @abstractmethod
    def _decode(self, y: np.ndarray) -> np.ndarray:
        """Undo `_encode`."""

    @abstractmethod
    def _task(self, train: Sample) -> Task: ...

    def _with_fixed_weights(self, sample: Sample) -> Sample:
        """Apply the weights that do not depend on the split."""
        return sample

    def _weigh(self, train: Sample, valid: Sample | None) -> tuple[Sample, Sample | None]:
        """Apply the weights that depend on the training rows."""
        return train, valid

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's `locals()` as attributes, unchecked, as scikit-learn requires."""
        extra = arguments["params"]
        declared = {k: v for k, v in arguments.items() if k not in ("self", "params", "__class__")}
        self.__dict__.update(declared, **extra, _extra=tuple(extra))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters, with those such as ``module__dropout`` that have been set."""
        return super().get_params(deep) | {name: getattr(self, name) for name in self._extra}

    def set_params(self, **params: Any) -> Self:
        """Set parameters, including new ones such as ``module__dropout``."""
        declared = _declared_parameters(type(self))
        extra = {k: v for k, v in params.items() if is_routed(k) or k in self._extra}
        ordinary = {name: value for name, value in params.items() if name not in extra}
        for name in ordinary:
            if name.partition("__")[0] not in declared:
                raise unknown_parameter(name, declared)
        super().set_params(**ordinary)
        self.__dict__.update(extra, _extra=tuple(dict.fromkeys([*self._extra, *extra])))
        return self

    def __sklearn_clone__(self) -> Self:
        # `clone` would rebuild each callback from its attributes, which few of them allow.
        callbacks = {
            k: v for k, v in self.get_params(deep=False).items() if k.startswith("callbacks")
        }
        bare = copy.copy(self)
        bare.__dict__.update(dict.fromkeys(callbacks))
        twin = super(BaseEarlyStopping, bare).__sklearn_clone__()
        twin.__dict__.update(copy_callbacks(callbacks))
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "net_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        prepares = isinstance(self.preprocessor, str) and self._has_builtin_module()
        tags.input_tags.allow_nan = prepares or not isinstance(self.preprocessor, str | None)
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "_format": PICKLE_FORMAT}
        state.pop("module_", None)  # the net brings it, on the CPU
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state.pop("_format")) > PICKLE_FORMAT:
            raise ValueError(
                f"This estimator was stored in format {version}, and this release of "
                f"sklearn_estop reads up to {PICKLE_FORMAT}. Upgrade sklearn_estop."
            )
        super().__setstate__(state)
        if hasattr(self, "net_"):
            self.module_ = self.net_.module_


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
