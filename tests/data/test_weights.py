"""sample_weight and class_weight."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, log_loss, make_scorer
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight
from support import classifier, clean_classes, clean_values, held_mask, regressor
from torch import nn
from torch.nn import functional

X, Y = clean_classes(n_classes=3)
WEIGHT = np.random.default_rng(0).uniform(0.1, 5, 100)
BY_CLASS = np.array([1.0, 4.0, 0.5])


@pytest.mark.parametrize("sample_weight", [None, WEIGHT])
@pytest.mark.parametrize("class_weight", [None, dict(enumerate(BY_CLASS)), "balanced"])
def test_weights_reach_both_losses_and_the_scorer(sample_weight, class_weight):
    y = np.where(np.arange(100) < 40, 0, Y)
    model = classifier(class_weight=class_weight, scoring="accuracy", lr=0.0, max_iter=1)
    held = held_mask(model.fit(X, y, sample_weight), 100)
    weight = np.ones(100) if sample_weight is None else sample_weight
    if class_weight == "balanced":
        weight = weight / np.bincount(y[~held], weight[~held])[y]
    elif class_weight:
        weight = weight * BY_CLASS[y]
    for name, rows in (("train_loss", ~held), ("valid_loss", held)):
        expected = log_loss(y[rows], model.predict_proba(X[rows]), sample_weight=weight[rows])
        assert model.history_[name][0] == pytest.approx(expected, rel=1e-5)
    expected = accuracy_score(y[held], model.predict(X[held]), sample_weight=weight[held])
    assert model.best_validation_score_ == pytest.approx(expected)


def test_weights_steer_the_training():
    ones, y = np.ones((100, 1)), np.arange(100) % 2
    model = classifier(validation_fraction=None, batch_size=-1, max_iter=150)
    by_row = model.fit(ones, y, 1 + 3 * y).predict_proba(ones[:1])
    by_class = model.set_params(class_weight={1: 4}).fit(ones, y).predict_proba(ones[:1])
    np.testing.assert_allclose([by_row[0], by_class[0]], [[0.2, 0.8]] * 2, atol=0.005)


@pytest.mark.parametrize("class_weight", ["balanced", [{0: 1, 1: 3}, {0: 2, 1: 1}]])
def test_multilabel_class_weights_are_scikit_learns(class_weight):
    y = X[:, :2] > 0.5
    model = classifier(validation_fraction=None)
    expected = model.fit(X, y, compute_sample_weight(class_weight, y)).predict_proba(X)
    found = model.set_params(class_weight=class_weight).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_the_weights_of_X_val():
    X, y = clean_values()
    fitted = regressor().fit(X, y, X_val=X[:30], y_val=y[:30], sample_weight_val=WEIGHT[:30])
    expected = np.average((fitted.predict(X[:30]) - y[:30]) ** 2, weights=WEIGHT[:30])
    assert -fitted.best_validation_score_ == pytest.approx(expected, rel=1e-5)


@given(
    st.integers(0, 2**16),
    st.sampled_from(["random", "tail"]),
    st.sampled_from(
        [
            {"module": None},
            {"preprocessor": StandardScaler(), "refit": True},
            {"module": nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 1))},
        ]
    ),
)
def test_rows_of_weight_zero_might_as_well_be_absent(seed, how, options):
    X, y = clean_values()
    kept = np.random.default_rng(seed).random(100) < 0.7
    model = regressor(validation_split=how, **options)
    expected = model.fit(X[kept], y[kept], WEIGHT[kept]).predict(X)
    model.fit(np.where(kept[:, None], X, 1e6), np.where(kept, y, -1e9), WEIGHT * kept)
    np.testing.assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_the_scale_of_the_weights_does_not_matter(factor):
    np.testing.assert_allclose(
        classifier().fit(X, Y, factor * WEIGHT).predict_proba(X),
        classifier().fit(X, Y, WEIGHT).predict_proba(X),
        atol=1e-6,
    )


@pytest.mark.parametrize("sample_weight", [None, WEIGHT])
@pytest.mark.parametrize("criterion", [nn.CrossEntropyLoss, nn.NLLLoss, functional.cross_entropy])
@pytest.mark.parametrize("batch_size", [1, 7, -1])
def test_the_validation_loss_is_the_same_for_any_batch_size(batch_size, criterion, sample_weight):
    # More validation rows than are evaluated at once, sorted so that the chunks differ.
    X_val, y_val = clean_classes(9000, 3, seed=1)
    X_val, y_val = X_val[y_val.argsort()], np.sort(y_val)
    weight_val = None if sample_weight is None else np.resize(sample_weight, 9000)
    model = classifier(criterion=criterion, batch_size=batch_size, lr=0.0, max_iter=1)
    model.set_params(criterion__weight=torch.tensor(BY_CLASS).float())
    model.fit(X, Y, sample_weight, X_val=X_val, y_val=y_val, sample_weight_val=weight_val)
    weight = BY_CLASS[y_val] * (1 if weight_val is None else weight_val)
    expected = log_loss(y_val, model.predict_proba(X_val), sample_weight=weight)
    assert -model.best_validation_score_ == pytest.approx(expected, rel=1e-5)


class WholeBatchLoss(nn.Module):
    def forward(self, logits, target):
        return functional.cross_entropy(logits, target)


class IgnoresReduction(WholeBatchLoss):
    reduction = "mean"


def whole_batch_loss(logits, target):
    return functional.cross_entropy(logits, target)


@pytest.mark.parametrize("criterion", [WholeBatchLoss, IgnoresReduction, whole_batch_loss])
def test_a_criterion_that_cannot_be_weighted_is_named(criterion):
    assert classifier(criterion=criterion, max_iter=3).fit(X, Y).n_iter_ == 3
    with pytest.raises(ValueError, match=f"{criterion.__name__} gives one loss for a whole batch"):
        classifier(criterion=criterion).fit(X, Y, WEIGHT)
    with pytest.raises(ValueError, match="class_weight cannot be applied"):
        classifier(criterion=criterion, class_weight="balanced").fit(X, Y)


@pytest.mark.parametrize(
    "scoring", [lambda estimator, X, y: 0.0, make_scorer(lambda y, predicted: 0.0), "neg_max_error"]
)
def test_a_scorer_that_cannot_be_weighted_is_named(scoring):
    with pytest.raises(ValueError, match=r"scoring=.*sample_weight"):
        regressor(scoring=scoring).fit(X, Y, WEIGHT)


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (WEIGHT[1:], r"sample_weight must have shape \(100,\)"),
        (-WEIGHT, "Negative values.*sample_weight"),
        (0 * WEIGHT, "sample_weight must give some row a non-zero weight"),
        (pd.Series([1, None] * 50, dtype="Int64"), "sample_weight contains NaN"),
        (["heavy"] * 100, "sample_weight must hold numbers.*'heavy'"),
    ],
)
def test_unusable_weights_are_named(weight, message):
    with pytest.raises(ValueError, match=message):
        classifier().fit(X, Y, weight)


def test_a_class_weight_for_no_class_is_named():
    with pytest.raises(ValueError, match=r"class_weight names \['1'\]"):
        classifier(class_weight={"1": 2}).fit(X, Y)
