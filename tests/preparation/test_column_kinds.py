"""Codes, dates and periods are read as what they are, under any column name and storage type."""

import pickle
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import classifier, clean_values, linear, may_not_learn, regressor

from sklearn_estop import EarlyStoppingSearchCV, TablePreparation
from sklearn_estop._data import levels

DAYS = pd.date_range("2016-01-01 08:30", periods=60, freq="11D")
NUMBERS = [str(n) for n in range(100, 140)]


def prepared(cells, later=None):
    fitted = TablePreparation().fit(pd.DataFrame({"c": cells}))
    return fitted.transform(pd.DataFrame({"c": cells if later is None else later}))


@pytest.mark.parametrize(
    "codes",
    [
        [f"{7 * n:05d}" for n in range(40)],
        ["02134", *NUMBERS],
        ["02134", "abroad", *NUMBERS],
        ["136A", *NUMBERS],
        ["C-17", "?", *range(100, 140)],
    ],
)
def test_codes_are_levels(codes):
    expected = prepared(pd.Categorical(list(map(str, codes)) * 3))
    np.testing.assert_array_equal(prepared(codes * 3), expected)


@pytest.mark.parametrize("odd", [["1,5"], ["unknown"], ["136A", "1.5"], ["007", "#REF!"]])
def test_other_text_among_numbers_is_still_refused(odd):
    with pytest.raises(ValueError, match="Column 'c' looks like numbers"):
        prepared([*odd, *NUMBERS])


def test_a_word_among_digits_is_unseen_and_a_misspelt_number_is_not():
    cylinders = ["4", "6", "8"] * 20
    found = prepared(cylinders, ["rotary", "4A", None, "4"])
    np.testing.assert_array_equal(found, prepared(cylinders, [None, None, None, 4]))
    with pytest.raises(ValueError, match="Column 'c' holds the text '1,5'"):
        prepared(cylinders, ["1,5"])


@pytest.mark.parametrize(
    "spelling", ["{0:%Y/%m/%d %H:%M}", "{0:%Y.%m.%d %H:%M:%S}", "{0.year}/{0.month}/{0.day} 8:30"]
)
def test_a_date_that_starts_with_its_year(spelling):
    np.testing.assert_allclose(
        prepared(list(map(spelling.format, DAYS))), prepared(DAYS), atol=1e-5
    )


@pytest.mark.parametrize("dtype", [None, object])
@pytest.mark.parametrize("freq", ["M", "Q", "Y", "W", "D", "h"])
def test_periods_are_the_dates_of_their_starts(freq, dtype):
    periods = pd.Series([*pd.period_range("2001-01-01", periods=80, freq=freq), pd.NaT])
    starts, periods = periods.dt.start_time, periods.astype(dtype or periods.dtype)
    expected = prepared(starts[:60], starts)
    np.testing.assert_allclose(prepared(periods[:60], periods), expected, atol=1e-5)


NAMES = ["detach", "column_names", "shape", "ndim", "layout", "name", "keys", "columns", "dtype"]
NAMES += ["toarray", "tocsr", "fit", "schema", "iloc", "size", "device", "values", "dtypes"]


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, pa.table])
@may_not_learn
def test_a_column_may_have_the_name_of_an_attribute(form):
    X, y = clean_values(40, len(NAMES))
    frame = form(dict(zip(NAMES, X.T, strict=True)))
    for module in (None, linear):
        fitted = regressor(module, refit=True, scoring="r2").fit(
            frame, frame, X_val=frame, y_val=frame
        )
        expected = (
            regressor(module, refit=True, scoring="r2").fit(X, X, X_val=X, y_val=X).predict(X)
        )
        np.testing.assert_allclose(fitted.predict(frame), expected, atol=1e-4)
        assert fitted.feature_names_in_.tolist() == NAMES
    series = pd.Series(y[: len(NAMES)], index=NAMES)
    regressor(linear).fit(X[: len(NAMES)], series, series.abs())


@pytest.mark.parametrize("in_pandas", [False, True])
@may_not_learn
def test_arrow_string_views(in_pandas):
    plain = pa.table({"town": ["a", "b", None] * 20, "x": range(60), "y": ["no", "yes"] * 30})
    views = plain.cast(
        pa.schema({"town": pa.string_view(), "x": pa.int64(), "y": pa.string_view()})
    )

    def outputs(table):
        X, y = table.select(["town", "x"]), table["y"]
        if in_pandas:
            frame = table.to_pandas(types_mapper=pd.ArrowDtype)
            X, y = frame[["town", "x"]], frame["y"]
        model = classifier(None, scoring="accuracy")
        search = EarlyStoppingSearchCV(model, {"max_iter": [1, 2]}, cv=2, error_score="raise")
        return model.fit(X, y).predict_proba(X), search.fit(X, y).predict_proba(X)

    np.testing.assert_array_equal(outputs(views), outputs(plain))


def test_the_levels_are_indexed_by_meaning_once():
    fitted = TablePreparation().fit([[f"s{n % 500}"] for n in range(1500)])
    stored = pickle.dumps(fitted)
    with mock.patch.object(levels, "meaning_of", side_effect=levels.meaning_of) as calls:
        for n in range(10):
            fitted.transform([[f"new {n}"]])
    assert calls.call_count == 500 + 10
    assert pickle.dumps(fitted) == stored
