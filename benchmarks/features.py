"""Milliseconds for each public feature, with five epochs, on two sizes of table."""

import copy
import pickle
import tempfile
import warnings
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import onnxruntime
from one_row import onnx_inputs
from sklearn.exceptions import ConvergenceWarning
from tables import REPORT
from timing import race, show

from sklearn_estop import (
    EarlyStoppingClassifier,
    EarlyStoppingCV,
    EarlyStoppingRegressor,
    StoppingDisplay,
    rules,
    to_onnx,
)


def features(X, y, folder):
    def fit(data=None, **params):
        model = EarlyStoppingClassifier(max_iter=5, random_state=0, **params)
        return model.fit(X, y, **(data or {}))

    def fit_regressor(loss):
        model = EarlyStoppingRegressor(criterion=loss, criterion__quantile=0.9, random_state=0)
        return model.set_params(max_iter=5).fit(X.drop(columns="distance"), X["distance"])

    fitted, rows = fit(), np.arange(len(y))
    folds = EarlyStoppingCV(fitted).fit(X, y)
    to_onnx(fitted, X, path := f"{folder}/model.onnx")
    new, used = (onnxruntime.InferenceSession(path) for _ in range(2))
    feed = onnx_inputs(new, X)
    used.run(None, feed)  # a session takes its memory in the first two calls
    curve = 1 / (1 + rows)
    return {
        "fit": fit,
        "fit, sample_weight": partial(fit, {"sample_weight": 1 + rows % 3}),
        "fit, groups": partial(fit, {"groups": rows // 4}),
        "fit, scoring": partial(fit, scoring="roc_auc"),
        "fit, grad_tol": partial(fit, grad_tol=1e-4),
        "fit, refit": partial(fit, refit=True),
        "fit, snapshot_dir": partial(fit, snapshot_dir=folder),
        "fit, warm_start": lambda: copy.copy(fitted).set_params(warm_start=True).fit(X, y),
        "fit, five folds": lambda: EarlyStoppingCV(fitted).fit(X, y),
        "fit, five folds, then all rows": lambda: EarlyStoppingCV(fitted, ensemble=False).fit(X, y),
        "fit, squared error": partial(fit_regressor, "squared_error"),
        "fit, Poisson loss": partial(fit_regressor, "poisson"),
        "fit, quantile loss": partial(fit_regressor, "quantile"),
        "partial_fit": lambda: copy.copy(fitted).partial_fit(X, y),
        "predict_proba": partial(fitted.predict_proba, X),
        "predict_proba, 1 row": partial(fitted.predict_proba, X[:1]),
        "predict_proba, five folds": partial(folds.predict_proba, X),
        "to_onnx": partial(to_onnx, fitted, X, path),
        "ONNX Runtime, second call": partial(new.run, None, feed),
        "ONNX Runtime, third call": partial(used.run, None, feed),
        "pickle and load": lambda: pickle.loads(pickle.dumps(fitted)),
        "StoppingDisplay": lambda: plt.close(StoppingDisplay.from_estimator(fitted).figure_),
        "replay, an epoch for each row": partial(rules.replay, [rules.Patience(5)], curve),
    }


def main():
    X, y = next(table for table in REPORT if table.name == "flights").load()
    rows = {}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        for size in (200, 100_000):
            chosen = np.random.default_rng(0).choice(len(y), size, replace=False)
            for name, taken in race(features(X.iloc[chosen], y[chosen], folder), 1).items():
                rows.setdefault(name, {})[f"{size:,} rows"] = 1000 * taken
    show("Feature, ms", rows)


if __name__ == "__main__":
    main()
