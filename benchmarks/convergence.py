"""With only `validation_fraction=None`: how near the minimum does a fit end, and how soon?"""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDClassifier, SGDRegressor
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.preprocessing import scale
from skorch.callbacks import LRScheduler
from tables import REPORT
from timing import race, show, threads
from torch import nn

from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingRegressor

ALL_ROWS = {"validation_fraction": None, "random_state": 0}
#: Rows, columns, and the correlation of each pair of columns.
SHAPES = [(400, 10, 0), (400, 30, 0.99), (5000, 60, 0.9), (20_000, 25, 0.999), (100_000, 20, 0.9)]


def linear(n_features, n_outputs):
    return nn.Linear(n_features, n_outputs)


def data(n_rows, n_columns, correlation):
    rng = np.random.default_rng(7)
    common, own = rng.normal(size=(n_rows, 1)), rng.normal(size=(n_rows, n_columns))
    X = np.sqrt(correlation) * common + np.sqrt(1 - correlation) * own
    signal = scale(X @ rng.normal(size=n_columns))
    return X, signal + 0.3 * rng.normal(size=n_rows), 2 * signal + rng.logistic(size=n_rows) > 0


def compare(models, exact, X, y, loss):
    times = race({name: lambda m=model: m.fit(X, y) for name, model in models.items()}, repeats=3)
    least, row = loss(exact.fit(X, y)), {"epochs": models["ours"].n_iter_}
    assert models["ours"].stop_reason_ in ("tol", "grad_tol")
    for name, model in models.items():
        row |= {f"{name}, ms": 1e3 * times[name], f"{name}, gap": abs(loss(model) / least - 1)}
    return row


def linear_rows(shape):
    X, values, labels = data(*shape)
    regressors = {
        "ours": EarlyStoppingRegressor(linear, **ALL_ROWS),
        "SGDRegressor": SGDRegressor(penalty=None, random_state=0),
    }
    classifiers = {
        "ours": EarlyStoppingClassifier(linear, **ALL_ROWS),
        "SGDClassifier": SGDClassifier("log_loss", penalty=None, random_state=0),
        "LogisticRegression": LogisticRegression(alpha=0, max_iter=1000),
    }
    newton = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12)
    return (
        compare(
            regressors,
            LinearRegression(),
            X,
            values,
            lambda m: mean_squared_error(values, m.predict(X)),
        ),
        compare(classifiers, newton, X, labels, lambda m: log_loss(labels, m.predict_proba(X))),
    )


def network_row(X, y, classifies):
    """Set the last training loss beside that of 1,000 epochs at a step that never shrinks."""
    kind = EarlyStoppingClassifier if classifies else EarlyStoppingRegressor
    constant = LRScheduler("StepLR", step_size=1, gamma=1.0)
    ours, steady = (kind(callbacks=c, **ALL_ROWS).fit(X, y) for c in (None, [constant]))
    first = ours.loss_curve_[0]
    return {
        "epochs": ours.n_iter_,
        "ended by a tolerance": ours.stop_reason_ in ("tol", "grad_tol"),
        "last loss / first": ours.loss_curve_[-1] / first,
        "the same at a constant step": np.median(steady.loss_curve_[-20:]) / first,
    }


def main():
    with threads(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        rows = {"{:,} x {}, correlation {}".format(*shape): linear_rows(shape) for shape in SHAPES}
        for place, title in enumerate(("Least squares", "Logistic regression")):
            show(title, {name: pair[place] for name, pair in rows.items()})
        loaded = {table: table.load() for table in REPORT}
        small = {table: rows for table, rows in loaded.items() if len(rows[1]) < 10_000}
        show(
            "The built-in network",
            {t.name: network_row(*r, t.classifies) for t, r in small.items()},
        )


if __name__ == "__main__":
    main()
