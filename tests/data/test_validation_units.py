"""Validation data in other units is named, and honest validation data is not."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler
from support import clean_values, linear, may_not_learn, regressor
from torch import nn

X, Y = clean_values(500)
LOG = FunctionTransformer(np.log, np.exp)
RATINGS = 1.0 + np.digitize(Y, [-1.5, -0.5, 0.5, 1.5])


def quick(module=linear):
    return regressor(module, max_iter=1, batch_size=-1)


@pytest.mark.parametrize(
    ("y", "transformer"),
    [
        (Y / 50, StandardScaler()),
        (Y * 50, StandardScaler()),
        (Y + 20, StandardScaler()),
        (Y + 5, StandardScaler(with_std=False)),
        (Y * 10, MinMaxScaler()),
        (np.exp(Y + 10), LOG),
        (np.exp(Y), LOG),
        (np.exp(Y + 2).round(), FunctionTransformer(np.log1p, np.expm1)),
        (RATINGS, StandardScaler()),
    ],
)
@may_not_learn
def test_a_target_that_missed_its_transformer(y, transformer):
    model = TransformedTargetRegressor(quick(), transformer=transformer)
    with pytest.warns(UserWarning, match="y_val seems to be in other units.*transform y_val"):
        model.fit(X[:400], y[:400], X_val=X[400:], y_val=y[400:])
    y_val = model.transformer_.transform(y[400:, None])
    model.fit(X[:400], y[:400], X_val=X[400:], y_val=y_val)


@pytest.mark.parametrize(
    ("raw", "step"),
    [
        (X * 30, StandardScaler()),
        (X / 30, StandardScaler()),
        (pd.DataFrame(X + 50), StandardScaler()),
        (X * 5, MinMaxScaler()),
        (np.exp(X), LOG),
        (
            X * [1000, 1, 1, 1],
            make_column_transformer((StandardScaler(), [0]), remainder="passthrough"),
        ),
    ],
)
@pytest.mark.parametrize("module", [None, linear])
@may_not_learn
def test_columns_that_missed_the_earlier_steps(raw, step, module):
    pipeline = Pipeline([("step", step), ("net", quick(module))], transform_input=None)
    with pytest.warns(UserWarning, match="X_val seems to be in other units.*transform_input"):
        pipeline.fit(raw[:400], Y[:400], net__X_val=raw[400:], net__y_val=Y[400:])


@pytest.mark.parametrize(
    "form", [sparse.csr_array, lambda X: X.reshape(-1, 2, 2), lambda X: {"input": X}]
)
@may_not_learn
def test_pixels_that_were_not_divided(form):
    pixels = np.random.default_rng(0).integers(256, size=(500, 4))
    model = quick(nn.Sequential(nn.Flatten(), nn.Linear(4, 1)))
    with pytest.warns(UserWarning, match="X_val seems to be in other units"):
        model.fit(form(pixels[:400] / 255), Y[:400], X_val=form(pixels[400:]), y_val=Y[400:])


@may_not_learn
def test_the_column_is_named():
    frame = pd.DataFrame({"town": ["a", "b"] * 250, "x": X[:, 1], "height {m}": 2 + X[:, 0] / 9})
    later = frame[400:] * [1, 1, 100]
    with pytest.warns(UserWarning, match="in column 'height {m}', most of X lies"):
        quick(None).fit(frame[:400], Y[:400], X_val=later, y_val=Y[400:])


HONEST = {
    "heavy tails": lambda t, rng: rng.standard_cauchy(len(t)),
    "skewed": lambda t, rng: rng.lognormal(0, 3, len(t)),
    "rare flag": lambda t, rng: 1.0 * (rng.random(len(t)) < 0.02),
    "counts": lambda t, rng: rng.poisson(2, len(t)),
    "trend": lambda t, rng: 100 * t + rng.normal(size=len(t)),
    "growth": lambda t, rng: np.exp(5 * t + 0.05 * rng.normal(size=len(t))),
    "decay": lambda t, rng: np.exp(-5 * t + 0.05 * rng.normal(size=len(t))),
    "season": lambda t, rng: np.sin(6 * t) + 0.05 * rng.normal(size=len(t)),
    "random walk": lambda t, rng: rng.normal(size=len(t)).cumsum(),
    "year": lambda t, rng: 2000 + np.floor(5 * t),
}


@pytest.mark.parametrize("n_rows", [1, 5, 30, 300])
@pytest.mark.parametrize("kind", HONEST)
@may_not_learn
def test_honest_validation_rows_raise_no_alarm(kind, n_rows):
    for seed in range(3):
        y = HONEST[kind](np.arange(300 + n_rows) / 300, np.random.default_rng(seed))
        quick().fit(y[:300, None], y[:300], X_val=y[300:, None], y_val=y[300:])
