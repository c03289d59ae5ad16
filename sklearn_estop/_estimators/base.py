"""What the classifier and the regressor share: the story of `fit`, and of a prediction."""

import time
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._data import preprocessing
from .._data.features import count_rows, indexable
from .._data.preparation import TablePreparation
from .._data.sample import Sample
from .._memory import require_room
from .._training.task import Task
from ..rules import MaxIter
from ..rules._monitor import Monitor
from . import report
from .fitting import Fitting, Referee
from .notebook import ShowsStop
from .observers import observers_of
from .parameters import build_monitor
from .reading import ReadsData
from .refit import refit_on_all_rows
from .sklearn_callbacks import SupportsCallbacks

_ROWS_TO_LEARN_A_SCALE = 5


class BaseEarlyStopping(ShowsStop, SupportsCallbacks, ReadsData):
    # Dropping these would leak, so routing delivers them without being asked.
    __metadata_request__fit = dict.fromkeys(("groups", "X_val", "y_val", "sample_weight_val"), True)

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
        if not hasattr(draft, "net_"):
            draft._warn_if_scaled_by_few_rows(train)
        fitting = Fitting(self, draft, train, None, started)
        stop = fitting.execute(
            Monitor([MaxIter(1)]), [], averaging=False, snapshot_dir=None, is_chunk=True
        )
        report.warn_if_unfinished(stop, self.stop_message_, fitting.run.epochs, had_rules=False)
        return self

    def _warn_if_scaled_by_few_rows(self, train: Sample) -> None:
        if len(train.y) < _ROWS_TO_LEARN_A_SCALE and (
            isinstance(self.preprocessor_, TablePreparation) or self._task(train).scale is not None
        ):
            report.warn(
                "The first call of partial_fit fixes the scaling of the data for good, and it has "
                f"only {len(train.y)} row(s). Start with a larger chunk, or scale the data "
                "yourself and set preprocessor=None (and for a regressor scale_target=False).",
                UserWarning,
            )

    def _map_scores(self, function: str, X: Any, **options: Any) -> np.ndarray:
        """Run the module on X, and apply the task's method of this name to its scores."""
        if "net_" not in vars(self):
            check_is_fitted(self)
        # While training, the scorer passes the same validation rows in every epoch.
        raw, inputs = vars(self).get("_prepared", (None, None))
        if X is not raw or raw is None:
            X = indexable(X)
            self._require_room_for_result(function, count_rows(X))
            features = self._read_features(X, "X", first=False)
            inputs = preprocessing.transform(self.preprocessor_, features, protect=False)
        return self.net_.map_scores(partial(getattr(self.net_.task, function), **options), inputs)

    def _require_room_for_result(self, function: str, n_rows: int) -> None:
        task = self.net_.task
        if function != "predictions" or task.kind != "classes":
            what = f"A result of {n_rows:,} rows and {task.width:,} columns"
            require_room(2 * 8 * n_rows * task.width, what, "Predict a part of the rows at a time.")

    @abstractmethod
    def _decode(self, y: np.ndarray) -> np.ndarray:
        """Undo `_encode`."""

    @abstractmethod
    def _task(self, train: Sample) -> Task: ...

    def _weigh(self, train: Sample, valid: Sample | None) -> tuple[Sample, Sample | None]:
        """Apply the weights that depend on the training rows."""
        return train, valid

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        prepares = isinstance(self.preprocessor, str) and self._has_builtin_module()
        tags.input_tags.allow_nan = prepares or not isinstance(self.preprocessor, str | None)
        return tags
