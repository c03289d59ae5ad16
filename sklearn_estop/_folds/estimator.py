"""The estimator: check, read, split, train the folds, and hold the result."""

from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from .. import _storage
from .._data.targets import read_weights
from .._estimators.base import BaseEarlyStopping
from .._estimators.scoring import score_of, true_codes
from .._loading.sources import given_y
from .._search.grouping import final_step
from ..rules._rule import is_count, require
from .ensemble import Ensemble
from .length import best_length
from .splits import make_splits
from .summary import out_of_fold, warn_once_each
from .training import Problem, Trained


def _classifies(self: EarlyStoppingCV) -> bool:
    return bool(is_classifier(self))


class EarlyStoppingCV(MetaEstimatorMixin, BaseEstimator):
    """Train one model for each fold, stopped on that fold's held-out rows, and average them.

    It is a classifier or a regressor, as its estimator is.

    Parameters
    ----------
    estimator : EarlyStoppingClassifier, EarlyStoppingRegressor, or a Pipeline that ends in one
        The folds replace its own validation split, and its ``random_state`` seeds them all. A
        Pipeline's earlier steps are fitted on each fold's training rows alone.
    cv : int, splitter or iterable of (train, test), default=5
        A number of folds shuffles the rows and stratifies them by class. It divides neither a
        group nor the copies of a row.
    ensemble : bool, default=True
        Predict the mean of the folds' models. If False, their mean validation curve chooses a
        length, and one model is trained on all rows for it.
    n_jobs : int, optional
        The folds to train at a time, through joblib.

    Attributes
    ----------
    estimators_ : list of estimators
        The model of each fold.
    estimator_ : estimator
        With ``ensemble=False``, the model that predicts.
    n_iter_, best_iter_ : ndarray of shape (n_folds,)
        The epochs that each fold ran, and the one whose weights it returned.
    stop_reason_ : list of StopReason
        What ended each fold.
    oof_prediction_ : ndarray with n_samples rows
        Each row's values or probabilities, from the folds that held it out; NaN if none did.
    oof_score_ : float
        The accuracy or R² of those. It flatters a little, as the same rows chose the stops.
    classes_ : ndarray of shape (n_classes,)
        A classifier's labels, which all its models share.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str
        Their names, if X was a frame.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingCV
    >>> clf = EarlyStoppingClassifier(patience=2, min_delta=0.05, random_state=0)
    >>> EarlyStoppingCV(clf, cv=3).fit(*load_wine(return_X_y=True)).oof_prediction_.shape
    (178, 3)
    """

    # Dropping it would leak, so routing delivers it without being asked.
    __metadata_request__fit = {"groups": True}  # noqa: RUF012
    _trains_folds = True  # for the search, which cannot import this class

    def __init__(
        self, estimator: Any, cv: Any = 5, *, ensemble: bool = True, n_jobs: int | None = None
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.ensemble = ensemble
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Train the folds. If that fails or is interrupted, an earlier fit stays as it was.

        Parameters
        ----------
        X : array-like, frame, sparse matrix, dict of arrays or Dataset
            Also an array on disk, or a list of items for ``collate_fn``; but no stream.
        y : array-like with n_samples rows, optional
            Not needed where the items of X are ``(x, y)``.
        sample_weight : array-like of shape (n_samples,), optional
            Weights training, validation and `oof_score_`.
        groups : array-like of shape (n_samples,), optional
            No group has rows on both sides of a fold.

        Returns
        -------
        self
        """
        self._check_parameters()
        problem = Problem.read(self.estimator, X, y, sample_weight, groups)
        data, hashes = problem.data, problem.hashes
        splits = make_splits(self.cv, problem.settings, data, hashes, problem.groups)
        folds = Parallel(self.n_jobs)(map(delayed(problem.fit_fold), range(len(splits)), splits))
        fitted = _attributes(problem, folds)
        fitted["oof_prediction_"], fitted["oof_score_"] = out_of_fold(problem, splits, folds)
        if not self.ensemble:
            largest = max((fold.recipe for fold in folds), key=lambda recipe: recipe.n_rows)
            recipe = replace(largest, history=max((f.recipe.history for f in folds), key=len))
            fitted["estimator_"] = problem.fit_all(recipe, best_length([f.curve for f in folds]))
        self.__dict__ = {k: v for k, v in vars(self).items() if not k.endswith("_")} | fitted
        warn_once_each(folds)
        return self

    def _check_parameters(self) -> None:
        final, cv = final_step(self.estimator), self.cv
        allowed = (
            "an EarlyStoppingClassifier or EarlyStoppingRegressor, alone or last in a Pipeline"
        )
        require(isinstance(final, BaseEarlyStopping), "estimator", self.estimator, allowed)
        splits = (hasattr(cv, "split") or np.iterable(cv)) and not isinstance(cv, str | type)
        require(is_count(cv, 2) or splits, "cv", cv, "an int >= 2, a splitter or a list of splits")
        is_flag = isinstance(self.ensemble, bool | np.bool_)
        require(is_flag, "ensemble", self.ensemble, "True or False")
        if final.refit:
            raise ValueError(
                "refit=True would train each fold on its held-out rows. Set refit=False, and for "
                "one model on all rows pass ensemble=False to EarlyStoppingCV."
            )
        if final.warm_start:
            raise ValueError(
                "warm_start=True has nothing to continue, as each fold starts afresh. Set it to "
                "False. To start every fold from trained weights, pass them as the module."
            )
        if isinstance(cv, Integral) and final.validation_split != "random":
            raise ValueError(
                f"cv={cv} shuffles the rows, against validation_split={final.validation_split!r}. "
                "Pass a splitter as cv, such as TimeSeriesSplit for rows in order of time."
            )
        if type(final).fit is not BaseEarlyStopping.fit:
            raise TypeError(
                f"{type(final).__name__} has a fit of its own, which the folds would not call. "
                "Move its work to an earlier step of a Pipeline, or to a callback."
            )

    def _ensemble(self) -> Ensemble:
        check_is_fitted(self)
        return Ensemble([self.estimator_] if hasattr(self, "estimator_") else self.estimators_)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the mean values, or the labels with the highest mean probability.

        With `return_std`, a regressor also returns the standard deviation among its models. That
        shows where they disagree, and is far smaller than the error of a prediction.
        """
        ensemble = self._ensemble()
        if not return_std:
            return ensemble.target.decode(ensemble.codes(ensemble.mean(ensemble.answers(X))))
        if is_classifier(self) or hasattr(self, "estimator_"):
            raise ValueError("return_std=True needs a regressor, fitted with ensemble=True.")
        values = ensemble.values(ensemble.answers(X))
        return values.mean(axis=0), values.std(axis=0)

    @available_if(_classifies)
    def predict_proba(self, X: Any) -> Any:
        """Return the mean probabilities, with the classes in the order of `classes_`."""
        ensemble = self._ensemble()
        return ensemble.unpadded(ensemble.mean(ensemble.answers(X)))

    @available_if(_classifies)
    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of `predict_proba`, computed without underflow."""
        ensemble = self._ensemble()
        return ensemble.unpadded(ensemble.log_proba(ensemble.answers(X)))

    @available_if(_classifies)
    def decision_function(self, X: Any) -> Any:
        """Return `predict_log_proba`, or the log-odds if y is binary or multilabel."""
        ensemble = self._ensemble()
        return ensemble.unpadded(ensemble.decisions(ensemble.answers(X)))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy or R², as the estimator does. The items of X may carry y."""
        ensemble, y = self._ensemble(), given_y(X, y)
        if final_step(self.estimators_[0])._suits_usual_metric(y):
            metric = accuracy_score if is_classifier(self) else r2_score
            return float(metric(y, self.predict(X), sample_weight=sample_weight))
        in_order = y is not None or sample_weight is not None
        answers = [list(each) for each in ensemble.answers(X, in_order)]
        truth = true_codes(ensemble.first, answers[0], y)
        weight = read_weights(sample_weight, len(truth), "sample_weight")
        return score_of(ensemble.target, truth, ensemble.codes(ensemble.mean(answers)), weight)

    def get_metadata_routing(self) -> MetadataRequest:
        """Unless a request for weights has been set here, follow that of the estimator."""
        request = super().get_metadata_routing()
        if isinstance(final := final_step(self.estimator), BaseEarlyStopping):
            for method in ("fit", "score"):
                own, inner = (getattr(r, method) for r in (request, final.get_metadata_routing()))
                if own.requests["sample_weight"] is None:
                    own.add_request(param="sample_weight", alias=inner.requests["sample_weight"])
        return request

    def __sklearn_tags__(self) -> Tags:
        tags = get_tags(final_step(self.estimator))
        if isinstance(self.estimator, Pipeline):
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return _storage.stamped(dict(vars(self)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_storage.upgraded("estimator", state))


def _attributes(problem: Problem, folds: list[Trained]) -> dict[str, Any]:
    finals, layout = [final_step(fold.estimator) for fold in folds], problem.data.schema.layout
    found = {
        "estimators_": [fold.estimator for fold in folds],
        "n_iter_": np.array([final.n_iter_ for final in finals]),
        "best_iter_": np.array([final.best_iter_ for final in finals]),
        "stop_reason_": [final.stop_reason_ for final in finals],
        "classes_": getattr(finals[0], "classes_", None),
        "n_features_in_": layout.n_features,
        "feature_names_in_": np.array(layout.names, object) if layout.feature_names else None,
    }
    return {name: value for name, value in found.items() if value is not None}
