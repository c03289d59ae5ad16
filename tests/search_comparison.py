"""Holds the shared search to `GridSearchCV`, and counts the runs that it makes."""

import re
import warnings
from collections import Counter
from dataclasses import dataclass
from unittest import mock

import numpy as np
from sklearn.datasets import make_classification, make_regression
from sklearn.model_selection import GridSearchCV
from torch import nn

from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingRegressor, EarlyStoppingSearchCV
from sklearn_estop._estimators.fitting import Fitting

X, LABELS = make_classification(90, 6, n_informative=4, flip_y=0.2, random_state=0)
VALUES = make_regression(90, 6, noise=30, random_state=0)[1] / 100 + X[:, 0]


def small_net(n_features, n_outputs, dropout=0.2, norm=False):
    middle = nn.BatchNorm1d(16) if norm else nn.Identity()
    return nn.Sequential(
        nn.Linear(n_features, 16), middle, nn.ReLU(), nn.Dropout(dropout), nn.Linear(16, n_outputs)
    )


PINNED = {
    "module": small_net,
    "lr": 0.05,
    "batch_size": 32,
    "validation_fraction": 0.3,
    "patience": 3,
    "max_iter": 40,
    "weight_averaging": False,
    "random_state": 0,
}


def classifier(**params):
    return EarlyStoppingClassifier(**PINNED | params)


def regressor(**params):
    return EarlyStoppingRegressor(**PINNED | params)


@dataclass
class Comparison:
    search: EarlyStoppingSearchCV
    runs: int
    warnings: Counter


def compare(estimator, grid, X=X, y=LABELS, fit_params=None, **options):
    """Fit both searches, check that they agree, and return ours."""
    options = {"cv": 2, "refit": False, "scoring": "neg_log_loss"} | options
    ours, stock = (
        fit_watched(kind(estimator, grid, **options), X, y, fit_params or {})
        for kind in (EarlyStoppingSearchCV, GridSearchCV)
    )
    assert_same_results(ours.search, stock.search)
    assert ours.warnings == stock.warnings
    return ours


def assert_same_results(ours, stock):
    for key, expected in stock.cv_results_.items():
        found = ours.cv_results_[key]
        if key == "params":
            assert found == expected
        elif key.startswith("param_"):
            assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())
        elif not key.endswith("_time"):
            np.testing.assert_array_equal(found, expected, err_msg=key, strict=True)
    assert _fitted_names(ours) == _fitted_names(stock)
    for name in ("best_params_", "best_index_", "best_score_", "n_splits_", "multimetric_"):
        np.testing.assert_equal(getattr(ours, name, None), getattr(stock, name, None))


def _fitted_names(search):
    return {name for name in vars(search) if name.endswith("_")}


def fit_watched(search, X, y, fit_params):
    with (
        warnings.catch_warnings(record=True) as caught,
        mock.patch.object(Fitting, "execute", autospec=True, side_effect=Fitting.execute) as runs,
    ):
        warnings.simplefilter("always")
        np.random.seed(0)
        search.fit(X, y, **fit_params)
    # Tracebacks and reprs name the search.
    texts = (re.split("Traceback|when fitting", str(w.message))[0] for w in caught)
    kinds = (w.category for w in caught)
    return Comparison(search, runs.call_count, Counter(zip(kinds, texts, strict=True)))
