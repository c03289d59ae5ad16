"""Which rows are held out."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    GroupShuffleSplit,
    PredefinedSplit,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from support import classifier, clean_classes, clean_values, held_mask, may_not_learn, regressor

from sklearn_estop._data.copies import hash_rows
from sklearn_estop._data.split import random_split, read_groups, tail_split

fractions = st.floats(0.05, 0.5)
seeds = st.integers(0, 2**16)
class_sizes = st.lists(st.integers(1, 60), min_size=2, max_size=8)


def draw(X, labels, groups, fraction, seed):
    return random_split(
        X, None, hash_rows(X), labels, groups, fraction, np.random.default_rng(seed)
    )


@settings(max_examples=200)
@given(class_sizes, fractions, seeds)
def test_every_class_trains_and_is_held_out_in_proportion(sizes, fraction, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    held = draw(clean_values(len(labels))[0], labels, None, fraction, seed)
    assert set(labels[~held]) == set(labels)
    if min(sizes) * fraction >= 1:
        assert held.sum() == math.ceil(round(fraction * len(labels), 6))
        assert np.abs(np.bincount(labels[held]) - fraction * np.array(sizes)).max() < 2


@settings(max_examples=200)
@given(st.integers(2, 40), st.integers(2, 5), fractions, seeds)
@example(n_groups=2, n_classes=2, fraction=0.5, seed=5)
@example(n_groups=25, n_classes=5, fraction=0.0546875, seed=996)
def test_no_group_is_divided_and_every_class_trains(n_groups, n_classes, fraction, seed):
    rng = np.random.default_rng(seed)
    groups, labels = rng.integers(n_groups, size=120), rng.integers(n_classes, size=120)
    shuffled = draw(clean_values(120)[0], labels, groups, fraction, seed)
    for held in (shuffled, tail_split(120, groups, fraction)):
        assert held.any()
        assert not set(groups[held]) & set(groups[~held])
        excess, largest = held.sum() - 120 * fraction, np.bincount(groups).max()
        # The random split holds out a group for each class, even if that is more than was asked.
        one_for_each_class = held is shuffled and len(set(groups[held])) <= n_classes
        assert abs(excess) <= 2 * largest or (excess > 0 and one_for_each_class)
    assert set(labels[~shuffled]) == set(labels)


@given(st.integers(60, 300), fractions, seeds)
def test_copies_of_a_row_stay_on_one_side(n_rows, fraction, seed):
    X, y = clean_classes(n_rows, seed=seed)
    source = np.random.default_rng(seed).integers(n_rows, size=2 * n_rows)
    held = draw(X[source], y[source], None, fraction, seed)
    assert not set(source[held]) & set(source[~held])
    assert held.mean() == pytest.approx(fraction, abs=0.05)


def with_text(X):
    frame = pd.DataFrame(X).add_prefix("x").assign(sign=np.where(X[:, 0] > 0, "up", "down"))
    return frame.assign(x1=frame["x1"].where(X[:, 1] > -1))


@pytest.mark.parametrize(
    ("form", "options"),
    [
        (sparse.csr_array, {}),
        (with_text, {"module": None}),
        (with_text, {"preprocessor": FunctionTransformer(lambda frame: frame[["x0"]])}),
    ],
)
def test_oversampled_rows_are_found_in_any_form(form, options):
    X, y = clean_classes(100)
    source = np.r_[np.arange(100), np.tile(np.flatnonzero(y)[:10], 8)]
    held = held_mask(classifier(**options).fit(form(X[source]), y[source]), len(source))
    assert not set(source[held]) & set(source[~held])


@may_not_learn
def test_a_bootstrap_does_not_flatter_validation():
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(150, 20)), rng.integers(2, size=150)
    source = rng.integers(150, size=600)
    model = classifier(None, module__hidden_layer_sizes=64, max_iter=15, scoring="accuracy")
    model.fit(X[source], noise[source])
    assert model.loss_curve_[-1] < 0.1  # it has learnt the noise by heart
    assert model.best_validation_score_ < 0.75


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize(("n_bits", "repeats"), [(2, 3), (2, 50), (4, 10), (6, 4)])
@may_not_learn
def test_a_table_of_few_distinct_rows_trains_on_each(n_bits, repeats, form):
    X = np.tile((np.arange(2**n_bits)[:, None] >> np.arange(n_bits)) & 1, (repeats, 1))
    held = held_mask(classifier().fit(form(X), X[:, 0] ^ X[:, 1]), len(X))
    assert held.any()
    assert len(np.unique(X[~held], axis=0)) == 2**n_bits


@pytest.mark.parametrize(("make", "data"), [(classifier, clean_classes), (regressor, clean_values)])
def test_sorted_rows_do_as_well_as_shuffled_ones(make, data):
    (X, y), test = data(300), data(300, seed=1)
    order = y.argsort()
    by_target = make(max_iter=15).fit(X[order], y[order])
    assert by_target.score(*test) > make(max_iter=15).fit(X, y).score(*test) - 0.03
    assert 100 < by_target.validation_indices_.mean() < 200


@pytest.mark.parametrize("sizes", [[50, 1], [50, 2, 1], [2] * 20, [1] * 9 + [3]])
@may_not_learn
def test_rare_classes_are_all_in_training(sizes):
    y = np.repeat(np.arange(len(sizes)), sizes)
    fitted = classifier(validation_fraction=0.1).fit(clean_values(len(y))[0], y)
    assert set(y[~held_mask(fitted, len(y))]) == set(y)


def test_a_rare_label_of_multilabel_y_is_in_training():
    X, y = clean_classes(40)
    for row in range(0, 40, 4):
        labels = np.column_stack([y, np.arange(40) == row])
        assert row not in classifier(validation_fraction=0.5).fit(X, labels).validation_indices_


NUMBERS = np.arange(60) % 10


@pytest.mark.parametrize(
    "groups",
    [
        NUMBERS + 2**60,  # neighbours are equal as floats
        pd.Series(NUMBERS + 2**60, dtype="Int64", index=np.arange(60)[::-1]),
        pl.Series(NUMBERS + 2**60),
        [10**30 + int(number) for number in NUMBERS],
        np.array(["NA", "null", "é", "b", "c", "d", "e", "f", "g", "h"])[NUMBERS],
        pd.Categorical(NUMBERS),
        pd.Series(pd.to_datetime(NUMBERS, unit="D", utc=True)),
        NUMBERS.astype("datetime64[D]"),
        pd.DataFrame({"patient": NUMBERS}),
    ],
)
def test_groups_of_any_type_are_told_apart(groups):
    numbered = read_groups(groups, 60)
    np.testing.assert_array_equal(numbered[:, None] == numbered, NUMBERS[:, None] == NUMBERS)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (NUMBERS[:-1], r"groups must have shape \(60,\)"),
        (np.where(NUMBERS == 3, np.nan, NUMBERS), "missing value in row 3"),
        (["a", "b", np.nan] * 20, "missing value in row 2"),
        (pd.Series(["a", None] * 30), "missing value in row 1"),
        (np.zeros(60), "only one group"),
    ],
)
def test_unusable_groups_are_named(groups, message):
    with pytest.raises(ValueError, match=message):
        regressor().fit(*clean_values(60), groups=groups)


@pytest.mark.parametrize("routing", [False, True])
@may_not_learn
def test_groups_reach_the_split_through_a_pipeline_and_a_search(routing):
    X, y = clean_values(120)
    groups = np.arange(120) % 20
    group_of = dict(zip(y, groups, strict=True))
    sizes = []

    def count_rows_of_held_groups(estimator, X_held, y_held):
        sizes.extend(np.unique([group_of[value] for value in y_held], return_counts=True)[1])
        return 0.0

    model = regressor(scoring=count_rows_of_held_groups, max_iter=1, validation_fraction=0.2)
    pipeline = Pipeline([("scale", StandardScaler()), ("net", model)])
    search = GridSearchCV(pipeline, {"net__lr": [0.1]}, cv=GroupKFold(2), error_score="raise")
    with sklearn.config_context(enable_metadata_routing=routing):
        search.fit(X, y, groups=groups, **({} if routing else {"net__groups": groups}))
    assert sizes == [6] * (2 + 2 + 4) * 2  # the starting weights are scored too


@pytest.mark.parametrize("how", ["tail", TimeSeriesSplit(4)])
def test_a_time_series_validates_on_the_latest_rows_and_trains_on_all_others(how):
    X, y = clean_values(100)
    fitted = regressor(validation_split=how, validation_fraction=0.2).fit(X, y)
    by_hand = regressor().fit(X[:80], y[:80], X_val=X[80:], y_val=y[80:])
    np.testing.assert_array_equal(fitted.validation_indices_, np.arange(80, 100))
    np.testing.assert_array_equal(fitted.predict(X), by_hand.predict(X))


@may_not_learn
def test_a_class_that_is_only_in_the_tail_is_named():
    with pytest.warns(UserWarning, match=r"every row of the classes \['late'\]"):
        classifier(validation_split="tail").fit(clean_values()[0], ["a", "b"] * 45 + ["late"] * 10)


def test_a_splitter_must_respect_groups_and_fill_both_sides():
    X, y = clean_values(60)
    fitted = regressor(validation_split=GroupShuffleSplit(1)).fit(X, y, groups=NUMBERS)
    assert len(set(NUMBERS[fitted.validation_indices_])) == 2
    with pytest.raises(ValueError, match="puts a group on both sides"):
        regressor(validation_split=ShuffleSplit(1)).fit(X, y, groups=NUMBERS)
    with pytest.raises(ValueError, match="one side of the split empty"):
        regressor(validation_split=PredefinedSplit([-1] * 60)).fit(X, y)


@pytest.mark.parametrize(("make", "y"), [(regressor, [1.0]), (classifier, [0, 1, 2])])
def test_too_few_rows_are_all_trained_on_with_a_warning(make, y):
    with pytest.warns(UserWarning, match="Too few distinct rows") as caught:
        fitted = make().fit(clean_values(len(y))[0], y)
    assert caught[0].filename == __file__
    assert fitted.validation_indices_ is None
    assert fitted.validation_scores_ is None


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (classifier(scoring="roc_auc"), np.arange(30) == 0),
        (classifier(scoring="neg_log_loss"), np.r_[np.arange(29) % 2, 2]),
        (classifier(scoring="f1"), np.arange(30) % 3),
        (regressor(scoring="r2", validation_fraction=0.01), np.arange(30.0)),
        (regressor(scoring="accuracy"), np.arange(30) / 7),
    ],
)
def test_a_scorer_that_is_undefined_on_the_held_out_rows_is_named(model, y):
    with pytest.raises(ValueError, match=f"scoring='{model.scoring}' is undefined on the"):
        model.fit(clean_values(30)[0], y)
