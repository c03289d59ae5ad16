"""A warm start never validates on a row that has been trained on."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import classifier, clean_classes, clean_values, regressor

SHUFFLED = ["random", ShuffleSplit(1, test_size=0.2)]
BY_TIME = ["tail", TimeSeriesSplit(4)]


def held(fitted):
    return set(fitted.validation_indices_.tolist())


@pytest.mark.parametrize("how", SHUFFLED + BY_TIME)
def test_the_same_rows_give_the_same_split_even_without_a_seed(how):
    model = classifier(validation_split=how, warm_start=True, random_state=None)
    first = held(model.fit(*clean_classes()))
    assert held(pickle.loads(pickle.dumps(model)).fit(*clean_classes())) == first


@given(
    st.sampled_from(SHUFFLED + BY_TIME),
    st.lists(st.integers(0, 40), min_size=1, max_size=3),
    st.sampled_from([0.1, 0.2, 0.5]),
)
def test_appending_rows_never_holds_out_a_trained_one(how, additions, later_fraction):
    X, y = clean_values(200)
    model, n_rows = regressor(validation_split=how, warm_start=True, max_iter=1), 60
    first = held(model.fit(X[:n_rows], y[:n_rows]))
    trained = set(range(n_rows)) - first
    for added in additions:
        n_rows += added
        now = held(model.set_params(validation_fraction=later_fraction).fit(X[:n_rows], y[:n_rows]))
        assert not now & trained
        assert n_rows - 1 in now if how in BY_TIME else now == first
        trained |= set(range(n_rows)) - now


@pytest.mark.parametrize("how", ["random", "tail"])
def test_appended_rows_follow_their_groups(how):
    (X, y), groups = clean_values(150), np.r_[np.arange(100) % 10, np.zeros(40, int), np.arange(10)]
    model = regressor(validation_split=how, warm_start=True)
    first = groups[model.fit(X[:100], y[:100], groups=groups[:100]).validation_indices_]
    assert held(model.fit(X, y, groups=groups)) == set(np.flatnonzero(np.isin(groups, first)))


def test_appended_copies_of_held_out_rows_are_not_trained_on():
    X, y = clean_values()
    model = regressor(warm_start=True)
    first = held(model.fit(X, y))
    model.fit(np.r_[X, X], np.r_[y, y])
    assert held(model) == first | {row + 100 for row in first}


def test_the_split_survives_an_earlier_step_that_is_fitted_again():
    X, y = clean_values(130)
    pipeline = make_pipeline(StandardScaler(), regressor(warm_start=True))
    first = held(pipeline.fit(X[:100], y[:100])[-1])
    assert held(pipeline.fit(X, y)[-1]) == first


@pytest.mark.parametrize("rows", [np.arange(100)[::-1], np.arange(20, 130), np.arange(0, 100, 2)])
def test_held_out_rows_are_found_after_they_have_moved(rows):
    X, y = clean_values(130)
    # The appended level sorts first, and so renumbers the others.
    table = pd.DataFrame({"x": X[:, 0], "kind": ["b", "c"] * 50 + ["a"] * 30})
    model = regressor(None, warm_start=True)
    first = held(model.fit(table[:100], y[:100]))
    model.fit(table.iloc[rows], y[rows])
    assert set(rows[model.validation_indices_]) == first & set(rows)


def test_other_data_gets_a_split_of_its_own():
    model = classifier(warm_start=True, validation_fraction=0.2).fit(*clean_classes(100))
    X, y = clean_classes(300, seed=1)
    assert np.bincount(y[model.fit(X, y).validation_indices_]).tolist() == [30, 30]


def test_rows_that_were_all_trained_on_cannot_be_held_out():
    model = regressor(warm_start=True, validation_fraction=None).fit(*clean_values())
    with pytest.raises(ValueError, match="the earlier fit has trained on them"):
        model.set_params(validation_fraction=0.2).fit(*clean_values())
