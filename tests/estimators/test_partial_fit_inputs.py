"""What partial_fit takes."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import classifier, clean_classes, clean_values, linear, regressor

X, CODES = clean_classes(200, 3)
LABELS = np.array(["a", "b", "c"])[CODES]


@pytest.mark.parametrize("module", [None, linear])
def test_the_first_chunk_may_hold_one_class(module):
    first = LABELS == "b"
    model = classifier(module).partial_fit(X[first], LABELS[first], classes=["c", "a", "b"])
    for _ in range(15):
        model.partial_fit(X, LABELS)
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert model.score(X, LABELS) > 0.8


def test_one_row_at_a_time():
    model = classifier()
    for row in range(200):
        model.partial_fit(X[[row]], LABELS[[row]], classes=["a", "b", "c"])
    assert model.score(X, LABELS) > 0.8


@pytest.mark.parametrize("module", [None, linear])
def test_a_scaling_learnt_from_one_row_is_warned_of_and_loses_no_column(module):
    X, y = clean_values(200)
    with pytest.warns(UserWarning, match="fixes the scaling.*only 1 row") as caught:
        model = regressor(module).partial_fit(X[:1], y[:1])
    assert caught[0].filename == __file__
    for _ in range(15):
        model.partial_fit(X, y)
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_later_frames_are_held_to_the_first(frame):
    def chunk(cities):
        return frame({"x": X[:20, 0], "city": cities * 10})

    model = regressor(None).partial_fit(chunk(["Oslo", "Rome"]), X[:20, 1])
    model.partial_fit(chunk(["Bern", None]), X[:20, 1])
    assert np.isfinite(model.predict(chunk(["Bern", "Rome"]))).all()
    with pytest.raises(ValueError, match="city"):
        model.partial_fit(frame({"x": X[:20, 0]}), X[:20, 1])


def test_multilabel_y_needs_no_classes():
    assert classifier().partial_fit(X, X[:, :3] > 0).predict(X).shape == (200, 3)


def test_mistakes_with_classes_are_named_and_leave_the_model_as_it_was():
    with pytest.raises(ValueError, match="classes must be passed on the first call"):
        classifier().partial_fit(X, LABELS)
    with pytest.raises(ValueError, match='"balanced" needs all of y'):
        classifier(class_weight="balanced").partial_fit(X, CODES, classes=[0, 1, 2])
    model = classifier().partial_fit(X, CODES, classes=[0, 1, 2])
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match=r"y has the labels \[3\]"):
        model.partial_fit(X, CODES + 1)
    with pytest.raises(ValueError, match="differs from the fitted"):
        model.partial_fit(X, CODES, classes=[0, 1, 2, 3])
    np.testing.assert_array_equal(model.predict_proba(X), before)
