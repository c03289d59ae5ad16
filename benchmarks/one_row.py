"""Milliseconds to predict one row of a mixed frame: beside LightGBM, and in ONNX Runtime."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
from lightgbm import LGBMRegressor
from predict import repeat
from timing import race, show, threads

from sklearn_estop import EarlyStoppingCV, EarlyStoppingRegressor, to_onnx

#: Columns, rows to fit on, and calls to time.
SIZES = [(13, 2000, 100), (2000, 200, 10), (20_000, 40, 2)]


def table(n_columns, n_rows):
    """Four categories, a boolean, an integer and floats with gaps: types that LightGBM takes."""
    rng = np.random.default_rng(0)
    floats = rng.lognormal(size=(n_rows, n_columns - 6))
    floats[rng.random(floats.shape) < 0.05] = np.nan
    X = pd.DataFrame(floats).add_prefix("x")
    for n_levels in (2, 5, 12, 40):
        X[f"of{n_levels}"] = pd.Categorical(rng.integers(0, n_levels, n_rows).astype(str))
    X["flag"], X["count"] = rng.random(n_rows) < 0.5, rng.poisson(3, n_rows)
    return X, X["x0"].fillna(0) + X["flag"] + X["of5"].cat.codes + rng.normal(size=n_rows)


def onnx_inputs(session, X):
    return {
        given.name: X[[given.name]].to_numpy(object if "string" in given.type else float)
        for given in session.get_inputs()
    }


def in_onnx_runtime(estimator, row):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        to_onnx(estimator, row, path := Path(folder, "model.onnx"))
        session = onnxruntime.InferenceSession(path, options)
    feed = onnx_inputs(session, row)
    np.testing.assert_allclose(session.run(None, feed)[0], estimator.predict(row), atol=1e-4)
    return partial(session.run, None), feed


def main():
    warnings.simplefilter("ignore")  # of the short fits
    rows = {}
    for n_columns, n_rows, times in SIZES:
        X, y = table(n_columns, n_rows)
        ours = EarlyStoppingRegressor(max_iter=3, lr=0.003, random_state=0).fit(X, y)
        folds, row = EarlyStoppingCV(ours).fit(X, y), X.head(1)
        calls = {
            "ours": (ours.predict, row),
            "ours, polars": (ours.predict, pl.from_pandas(row)),
            "LightGBM": (LGBMRegressor(n_jobs=1, verbose=-1).fit(X, y).predict, row),
            "five folds": (folds.predict, row),
        }
        if n_columns == 13:
            calls["ONNX Runtime"] = in_onnx_runtime(ours, row)
            calls["five folds, ONNX Runtime"] = in_onnx_runtime(folds, row)
        with threads(1):
            seconds = race({name: partial(repeat, *call, times) for name, call in calls.items()})
        rows[f"{n_columns:,} columns"] = {name: 1000 * s / times for name, s in seconds.items()}
    show("one row, ms", rows)


if __name__ == "__main__":
    main()
