"""No validation row reaches training, and nothing that is passed in changes."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, TargetEncoder
from support import (
    classifier,
    clean_classes,
    clean_values,
    held_mask,
    linear,
    prefers_trained_weights,
    regressor,
)

seeds = st.integers(0, 2**16)
splits = st.sampled_from(["random", "tail", ShuffleSplit(1, test_size=0.3), TimeSeriesSplit(3)])


def normalised(n_features, n_outputs):
    return torch.nn.Sequential(torch.nn.BatchNorm1d(n_features), linear(n_features, n_outputs))


@given(
    seeds,
    splits,
    st.sampled_from(
        [
            {"module": None},
            {"module": normalised},
            {"module": normalised, "weight_averaging": True},
            {"preprocessor": StandardScaler(), "grad_tol": 0.0},
        ]
    ),
    st.booleans(),
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_changing_the_validation_rows_changes_no_weight(seed, how, options, weighted):
    X, y = clean_values(60, seed=seed)
    weight = np.random.default_rng(seed).uniform(1, 2, 60) if weighted else None
    model = regressor(validation_split=how, random_state=seed, max_iter=1, **options)
    model.set_params(scoring=prefers_trained_weights)
    first = copy.deepcopy(model).fit(X, y, weight)
    held = held_mask(first, 60)
    other_X, other_y = np.where(held[:, None], 50 * X + 9, X), np.where(held, 1e3 - y, y)
    second = model.fit(other_X, other_y, weight * (1 + 9 * held) if weighted else None)
    assert second.history_["valid_loss"] != first.history_["valid_loss"]
    np.testing.assert_array_equal(second.predict(X), first.predict(X))


def test_the_levels_and_classes_of_validation_rows_change_no_weight():
    X, y = clean_classes(400)
    table = pd.DataFrame({"x": X[:, 0], "shop": [f"s{row % 70}" for row in range(400)]})
    model = classifier(None, validation_split="tail", max_iter=1, class_weight="balanced")
    model.set_params(scoring=prefers_trained_weights)
    expected = model.fit(table, y).predict_proba(table)
    changed = table.assign(shop=[*table["shop"][:320], *["a new one"] * 40, *["s1"] * 40])
    model.fit(changed, np.r_[y[:320], np.ones(80, int)])
    np.testing.assert_array_equal(model.predict_proba(table), expected)


def test_a_target_encoder_never_sees_a_validation_row():
    ids, y = np.arange(100)[:, None], clean_classes(100)[1]
    fitted = classifier(preprocessor=TargetEncoder()).fit(ids, y)
    np.testing.assert_array_equal(
        fitted.preprocessor_.categories_[0], np.flatnonzero(~held_mask(fitted, 100))
    )


def test_a_pipeline_transforms_X_val_like_X():
    (X, y), (X_val, y_val) = clean_values(80), clean_values(30, seed=1)
    X, X_val = 100 * X + 5, 100 * X_val + 5
    with sklearn.config_context(enable_metadata_routing=True):
        steps = [("scale", StandardScaler()), ("net", regressor())]
        pipeline = Pipeline(steps, transform_input=["X_val"]).fit(X, y, X_val=X_val, y_val=y_val)
    error = np.mean((pipeline.predict(X_val) - y_val) ** 2)
    assert -pipeline[-1].best_validation_score_ == pytest.approx(error, rel=1e-4)
    assert pipeline[-1].validation_indices_ is None


def test_validation_data_that_does_not_match_is_named():
    X, y = clean_classes(40)
    X = pd.DataFrame(X, columns=list("abcd"))
    for X_val, y_val, message in [
        (X.rename(columns={"d": "e"}), y, r"(?s)X_val does not match.*- e.*- d"),
        (X, y + 1, r"y_val has the labels \[2\]"),
        (X, y[:-1], "X_val has 40 rows, but y_val has 39"),
        (X, None, "must be given together"),
        (X, np.column_stack([y, y]), r"y_val has shape \(40, 2\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            classifier().fit(X, y, X_val=X_val, y_val=y_val)
    with pytest.raises(ValueError, match=r"X_val does not match.* 3 features.* 4"):
        classifier().fit(X.to_numpy(), y, X_val=X.to_numpy()[:, :3], y_val=y)


class WritesToItsInput(torch.nn.Linear):
    def forward(self, X):
        return super().forward(X.mul_(0.5))


def double_in_place(X):
    X *= 2
    return X


def unordered_csr(X):
    n_rows, width = X.shape
    columns = np.tile(np.arange(width)[::-1], n_rows)
    return sparse.csr_array((X[:, ::-1].ravel(), columns, np.arange(n_rows + 1) * width))


def contents(value):
    if sparse.issparse(value):
        value = value.data, value.indices, value.indptr
    return pickle.dumps(value.numpy() if torch.is_tensor(value) else value)


@given(
    st.sampled_from([np.array, np.float32, pd.DataFrame, torch.tensor, unordered_csr]),
    st.sampled_from(
        [
            {"module": None},
            {"module": WritesToItsInput(4, 1)},
            {"preprocessor": FunctionTransformer(double_in_place)},
        ]
    ),
    st.sampled_from(["split", "given", "none", "refit"]),
    st.sampled_from([np.float32, np.float64]),
)
def test_fit_leaves_the_data_as_it_was(form, options, validation, dtype):
    (X, y), (X_val, y_val) = clean_values(40), clean_values(20, seed=1)
    data = {"X": form(X), "y": y.astype(dtype), "sample_weight": np.arange(40, dtype=dtype)}
    if validation in ("given", "refit"):
        data |= {"X_val": form(X_val), "y_val": y_val, "sample_weight_val": np.arange(20.0)}
    else:
        data["groups"] = np.arange(40)[::-1] // 2
    before = {name: contents(value) for name, value in data.items()}
    fraction = None if validation == "none" else 0.2
    regressor(validation_fraction=fraction, refit=validation == "refit", **options).fit(**data)
    assert {name: contents(value) for name, value in data.items()} == before
