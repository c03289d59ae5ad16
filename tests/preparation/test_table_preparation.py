"""The built-in module takes tables as they come."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn import config_context
from sklearn.metrics import r2_score
from torch import nn

from sklearn_estop import MLP, EarlyStoppingClassifier, EarlyStoppingRegressor, TablePreparation


def table(n_rows, seed):
    rng = np.random.default_rng(seed)
    shop = rng.integers(1500, size=n_rows)
    frame = pd.DataFrame(
        {
            "income": np.exp(3 * rng.normal(size=n_rows)),
            "gaps": np.where(rng.random(n_rows) < 0.3, np.nan, rng.normal(size=n_rows)),
            "member": rng.random(n_rows) < 0.5,
            "size": pd.Categorical(rng.choice(["S", "M", "L"], n_rows)),
            "town": rng.choice(["Oslo", "Århus", None], n_rows),
            "shop": [f"shop {number}" for number in shop],
            "day": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(900, size=n_rows), "D"),
            "constant": 7,
        }
    )
    effects = {
        "income": np.log(frame["income"]) / 3,
        "gaps": 2.0 * frame["gaps"].isna(),
        "member": 2.0 * frame["member"],
        "size": 2.0 * (frame["size"] == "M"),
        "town": 2.0 * frame["town"].isna(),
        "shop": np.random.default_rng(99).normal(size=1500)[shop],
        "day": 2.0 * (frame["day"].dt.day_of_week >= 5),
    }
    return frame, effects


TRAIN, TEST = table(9000, 0), table(1000, 1)


@pytest.mark.parametrize("column", TRAIN[1])
def test_each_kind_of_column_is_learnt(column):
    columns = [column, "gaps" if column == "income" else "income", "constant"]
    model = EarlyStoppingRegressor(patience=2, min_delta=0.003, random_state=0)
    model.fit(TRAIN[0][columns], TRAIN[1][column])
    assert r2_score(TEST[1][column], model.predict(TEST[0][columns])) > 0.9


def test_pandas_and_polars_are_prepared_alike_under_any_output_setting():
    frame, y = TEST[0], sum(TEST[1].values())
    expected = TablePreparation().fit_transform(frame, y)
    with config_context(transform_output="pandas"):
        found = TablePreparation().fit_transform(pl.from_pandas(frame), y)
    np.testing.assert_array_equal(found, expected)


def test_constant_and_empty_columns_change_nothing():
    frame = TEST[0].drop(columns="constant")
    padded = frame.assign(zero=0.0, empty=np.nan, word="same")
    np.testing.assert_array_equal(*(TablePreparation().fit_transform(X) for X in (frame, padded)))


def test_an_unseen_level_gets_the_mean_and_no_indicator():
    frame, y = TRAIN[0][["size", "shop"]], TRAIN[1]["shop"]
    unseen = pd.DataFrame({"size": ["XL"], "shop": ["new"]})
    np.testing.assert_allclose(TablePreparation().fit(frame, y).transform(unseen), 0, atol=1e-6)


def test_a_rows_own_target_does_not_reach_its_encoding():
    noise = np.random.default_rng(0).normal(size=len(TRAIN[0]))
    prepared = TablePreparation().fit_transform(TRAIN[0][["shop"]], noise)
    assert prepared.shape[1] < 60
    assert abs(np.corrcoef(prepared[:, -1], noise)[0, 1]) < 0.05


@given(arrays(float, (30, 3), elements=st.floats(-1e30, 1e30) | st.just(np.nan)))
def test_any_numbers_come_out_finite_and_moderate(X):
    assert np.abs(TablePreparation().fit(X[:20]).transform(X)).max() <= 7


@pytest.mark.parametrize(("factor", "offset"), [(1e-20, 0), (1e20, 0), (1, 1e9)])
def test_units_do_not_matter(factor, offset):
    X = np.random.default_rng(0).normal(size=(200, 3)) * [1, 1, 0] + np.eye(200, 3)
    prepared = (TablePreparation().fit_transform(values) for values in (X, X * factor + offset))
    np.testing.assert_allclose(*prepared, atol=1e-4)


def test_one_wild_value_leaves_the_other_rows_apart():
    X = np.r_[np.linspace(-1, 1, 199), 1e12][:, None]
    assert TablePreparation().fit_transform(X)[:-1, 0].std() > 0.2


def test_the_module_follows_its_parameters():
    model = EarlyStoppingClassifier(
        module__hidden_layer_sizes=(5, 4), module__activation="tanh", module__dropout=0.25
    ).set_params(max_iter=1, patience=None, tol=None)
    layers = model.fit(TEST[0], TEST[0]["size"]).module_.layers
    assert [layer.out_features for layer in layers if isinstance(layer, nn.Linear)] == [5, 4, 3]
    assert [type(layer) for layer in layers[1:3]] == [nn.Tanh, nn.Dropout]
    assert layers[2].p == 0.25


def test_no_hidden_layer_is_a_linear_model():
    assert [type(layer) for layer in MLP(3, 2, ()).layers] == [nn.Linear]


@pytest.mark.parametrize(
    "bad", [{"hidden_layer_sizes": (8, 0)}, {"activation": "rulu"}, {"dropout": 1}], ids=str
)
def test_a_bad_module_parameter_is_named(bad):
    with pytest.raises(ValueError, match=f"got {next(iter(bad))}="):
        MLP(3, 2, **bad)
