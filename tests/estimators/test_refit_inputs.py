"""A refit reads X and X_val as the run before it did."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.preprocessing import FunctionTransformer, MaxAbsScaler, OneHotEncoder
from support import clean_values, linear, regressor, seeded
from torch import nn

X, Y = clean_values(90)
SHOPS = np.r_[np.arange(60) % 6, np.arange(30) % 3 + 4]  # the last is only in X_val
CODES = np.array([f"{shop:03d}" for shop in SHOPS])
DAYS = pd.Series(pd.date_range("2024-01-01", periods=90))


def assert_refit_equals_a_fit_on(whole, first, second, module=None, **params):
    refitted = regressor(module, refit=True, **params).fit(
        first, Y[:60], X_val=second, y_val=Y[60:]
    )
    params |= {"max_iter": refitted.best_iter_, "validation_fraction": None}
    expected = regressor(module, **params).fit(whole, Y).predict(whole)
    np.testing.assert_allclose(refitted.predict(whole), expected, atol=1e-5)
    return refitted


def frame(cells, form=pd.DataFrame):
    return form({"c": cells})


@pytest.mark.parametrize(
    ("whole", "first", "second"),
    [
        (pd.Categorical(SHOPS), pd.Categorical(SHOPS[:60]), pd.Categorical(SHOPS[60:])),
        (pd.Categorical(SHOPS), pd.Categorical(SHOPS[:60]), SHOPS[60:]),
        (SHOPS, SHOPS[:60], pd.Categorical(SHOPS[60:])),
        ([*CODES[:60], *CODES[:30]], CODES[:60], SHOPS[:30]),
        (DAYS, DAYS[:60], DAYS[60:].dt.tz_localize("UTC")),
        (DAYS, DAYS[:60], DAYS[60:].astype(str)),
        ([*SHOPS[:89], np.nan], SHOPS[:60].astype(str), [*SHOPS[60:89].astype(str), "other"]),
    ],
)
def test_each_column_keeps_its_kind(whole, first, second):
    assert_refit_equals_a_fit_on(frame(whole), frame(first), frame(second))


@pytest.mark.parametrize("second", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("first", [pd.DataFrame, pl.DataFrame, pa.table])
def test_the_frames_may_come_from_different_libraries(first, second):
    parts = frame(SHOPS[:60], first), frame(SHOPS[60:].astype(float), second)
    for module in (None, linear):
        assert_refit_equals_a_fit_on(frame(SHOPS), *parts, module)


@pytest.mark.parametrize("module", [None, linear])
@pytest.mark.parametrize("second", [np.asarray, pd.DataFrame, sparse.csr_array, np.ndarray.tolist])
@pytest.mark.parametrize("first", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_the_form_of_x_decides(first, second, module):
    assert_refit_equals_a_fit_on(first(X), first(X[:60]), second(X[60:]), module)


def test_each_entry_of_a_dict_keeps_its_type():
    module = seeded(lambda: nn.Sequential(nn.Embedding(7, 1), nn.Flatten()))
    ids = SHOPS[:, None]
    parts = {"input": ids[:60]}, {"input": ids[60:].astype(np.uint64)}
    assert_refit_equals_a_fit_on({"input": ids}, *parts, module)


def by_type():
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer((one_hot, make_column_selector(dtype_include="category")))


def test_a_preprocessor_still_gets_categories():
    parts = (frame(pd.Categorical(rows)) for rows in (SHOPS, SHOPS[:60], SHOPS[60:]))
    assert_refit_equals_a_fit_on(*parts, linear, preprocessor=by_type())


@pytest.mark.parametrize(
    "form",
    [
        sparse.csr_array,
        lambda X: pl.DataFrame(X, orient="row"),
        lambda X: pa.table(dict(zip("abcd", X.T, strict=True))),
    ],
)
def test_a_preprocessor_is_fitted_on_both_parts(form):
    parts = form(X), form(X[:60]), form(X[60:])
    refitted = assert_refit_equals_a_fit_on(*parts, linear, preprocessor=MaxAbsScaler())
    assert refitted.preprocessor_.n_samples_seen_ == 90


@pytest.mark.parametrize("form", [pd.Series, pl.Series])
def test_a_series_stays_a_series(form):
    lengths = FunctionTransformer(lambda texts: np.c_[texts.str.contains("4").to_numpy()])
    parts = form(CODES), form(CODES[:60]), form(CODES[60:])
    assert_refit_equals_a_fit_on(*parts, linear, preprocessor=lengths)


def test_parts_of_different_types_reach_a_preprocessor_apart():
    seen = []

    def note(X):
        seen.append((len(X), X["c"].dtype.kind))
        return X.astype(float)

    parts = frame(SHOPS), frame(SHOPS[:60]), frame(SHOPS[60:].astype(str))
    assert_refit_equals_a_fit_on(*parts, linear, preprocessor=FunctionTransformer(note))
    assert seen[:4] == [(60, "i"), (30, "O")] * 2
