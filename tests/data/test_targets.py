"""y in any ordinary form."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy import sparse
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import log_loss
from support import classifier, clean_classes, clean_values, linear, regressor
from torch import nn

X, BINARY = clean_classes()
VALUES = clean_values()[1]


@pytest.mark.parametrize(
    "form",
    [np.array, list, pd.Series, pd.Categorical, pd.array, pl.Series],
    ids=lambda f: f.__name__,
)
@pytest.mark.parametrize(
    "labels", [["NA", "né"], [False, True], [-1, 1], [1, 2, 3], [0.0, 5.0], [2**60, 2**60 + 1]]
)
def test_labels_come_back_and_order_the_probabilities(labels, form):
    codes = clean_classes(n_classes=len(labels))[1]
    numbered = classifier().fit(X, codes)
    fitted = classifier().fit(X, form([labels[code] for code in codes]))
    assert fitted.classes_.tolist() == labels
    assert type(fitted.predict(X).tolist()[0]) is type(labels[0])
    assert fitted.predict(X).tolist() == [labels[code] for code in numbered.predict(X)]
    np.testing.assert_array_equal(fitted.predict_proba(X), numbered.predict_proba(X))


def test_the_order_and_spare_levels_of_a_categorical_do_not_matter():
    y = pd.Categorical.from_codes(BINARY, ["z", "a", "unused"])
    fitted = classifier(max_iter=10).fit(X, y)
    assert fitted.classes_.tolist() == ["a", "z"]
    assert np.mean(fitted.predict_proba(X).argmax(1) == 1 - BINARY) > 0.9


@pytest.mark.parametrize("form", [np.array, np.float64, sparse.csr_array, pd.DataFrame])
def test_multilabel(form):
    y = X[:, :3] > 0
    fitted = classifier(max_iter=10).fit(X, form(y))
    held, probabilities = fitted.validation_indices_, fitted.predict_proba(X)
    np.testing.assert_array_equal(fitted.predict(X), probabilities > 0.5)
    assert np.mean(fitted.predict(X) == y) > 0.9
    expected = log_loss(y[held].ravel(), probabilities[held].ravel())
    assert -fitted.best_validation_score_ == pytest.approx(expected, rel=1e-5)


def flat_output(n_features):
    return nn.Sequential(nn.Linear(n_features, 1), nn.Flatten(0))


@pytest.mark.parametrize("module", [linear, flat_output])
@pytest.mark.parametrize(
    "y", [VALUES, VALUES[:, None], pl.DataFrame({"y": VALUES}), VALUES.tolist()]
)
def test_one_target_is_never_broadcast(module, y):
    fitted = regressor(module).fit(X, y)
    held, predicted = fitted.validation_indices_, fitted.predict(X)
    assert predicted.shape == (100,)
    error = np.mean((predicted - VALUES)[held] ** 2)
    assert -fitted.best_validation_score_ == pytest.approx(error, rel=1e-5)


def test_a_column_of_labels_is_flattened_as_in_scikit_learn():
    with pytest.warns(DataConversionWarning):
        assert classifier().fit(X, BINARY[:, None]).predict(X).shape == (100,)


@pytest.mark.parametrize("module", [None, linear])
@pytest.mark.parametrize(("scale", "offset"), [(1e6, 0), (1e-6, 0), (1, 1e9)])
def test_the_units_of_y_do_not_matter(module, scale, offset):
    model = regressor(module, patience=3, tol=1e-6, max_iter=300)
    expected, n_iter = model.fit(X, VALUES).score(X, VALUES), model.n_iter_
    y = VALUES * scale + offset
    assert model.fit(X, y).score(X, y) == pytest.approx(expected, abs=1e-4)
    assert model.n_iter_ == n_iter


@pytest.mark.parametrize(("criterion", "distance"), [(None, np.square), (nn.L1Loss, np.abs)])
def test_losses_of_several_scaled_targets_are_in_their_own_units(criterion, distance):
    y = np.column_stack([1e3 * VALUES + 1e9, 1e-3 * X[:, 0], np.full(100, 7.0)])
    model = regressor(criterion=criterion, scale_target=True, max_iter=20).fit(X, y)
    errors = distance(model.predict(X) - y)
    assert -model.best_validation_score_ == pytest.approx(errors[model.validation_indices_].mean())
    assert np.corrcoef(model.predict(X)[:, 1], y[:, 1])[0, 1] > 0.99

    frozen = model.set_params(lr=0.0, max_iter=1, validation_fraction=None).fit(X, y)
    assert frozen.loss_curve_[0] == pytest.approx(distance(frozen.predict(X) - y).mean())


class TimesFive(nn.Module):
    def forward(self, X):
        return 5 * X.sigmoid()


@pytest.mark.parametrize(
    ("ending", "unit"), [(nn.Sigmoid(), 1), (TimesFive(), 1), (nn.Softplus(), 1), (nn.ReLU(), 1e6)]
)
def test_a_regression_module_with_a_bounded_output_can_reach_y(ending, unit):
    y = unit * ending(torch.tensor(VALUES)).numpy()
    model = regressor(lambda: nn.Sequential(nn.Linear(4, 1), ending), max_iter=30)
    assert model.fit(X, y).score(X, y) > 0.95


@pytest.mark.parametrize(
    ("make", "y", "message"),
    [
        (regressor, np.r_[VALUES[1:], np.nan], r"NaN.*positions \[99\]"),
        (regressor, np.r_[np.inf, VALUES[1:]], r"infinity.*positions \[0\]"),
        (regressor, pd.Series([None, *BINARY[1:]], dtype="Int64", name="price"), "column 'price'"),
        (regressor, pl.DataFrame({"a": VALUES, "b": [1.0, None] * 50}), "column 'b'"),
        (regressor, pd.Series(["1,5", "2"] * 50, name="price"), "'price' holds the text '1,5'"),
        (regressor, np.zeros((100, 2, 0)), "must have a value in each row"),
        (classifier, np.r_[BINARY[1:], np.nan], r"NaN.*positions \[99\]"),
        (classifier, ["a", "b", np.nan, "a"] * 25, "NaN.* in 25 row"),
        (classifier, pl.Series("kind", ["a", "b", None, " "] * 25), "50 row.*column 'kind'"),
        (classifier, pd.Series([True, False, None, True] * 25, dtype="boolean"), "in 25 row"),
        (classifier, ["a", 1] * 50, "mixes text and numbers"),
        (classifier, ["yes", "no", "yes ", "no"] * 25, "'yes' and 'yes '"),
        (classifier, ["n\u00e9", "ne\u0301"] * 50, "how an accent is stored"),
        (classifier, VALUES, "continuous. Use EarlyStoppingRegressor"),
        (classifier, np.ones(100), "only one class"),
        (classifier, np.column_stack([BINARY, 2 * BINARY]), "MultiOutputClassifier"),
    ],
)
def test_an_unusable_y_is_named(make, y, message):
    with pytest.raises(ValueError, match=message):
        make().fit(X, y)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.csr_array])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_one_hot_classes_are_named_and_stay_multilabel(form, n_classes):
    X, y = clean_classes(60, n_classes)
    one_hot = np.eye(n_classes, dtype=bool)[y]
    with pytest.warns(UserWarning, match=r"exactly one 1.*np.argmax\(y, axis=1\)"):
        fitted = classifier().fit(X, form(one_hot))
    likeliest = np.eye(n_classes, dtype=bool)[fitted.predict_proba(X / 9).argmax(axis=1)]
    np.testing.assert_array_equal(fitted.predict(X / 9), likeliest)
    one_hot[:30] = True
    for model in (classifier().fit(X, form(one_hot)), fitted.partial_fit(X, form(one_hot))):
        np.testing.assert_array_equal(model.predict(X / 9), model.predict_proba(X / 9) > 0.5)
