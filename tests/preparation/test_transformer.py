"""`TablePreparation` is a scikit-learn transformer like any other."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from support import TESTS, linear, may_not_learn, regressor

from sklearn_estop import TablePreparation

ROWS = np.arange(120)
FRAME = pd.DataFrame(
    {
        "size": np.where(ROWS % 9 == 0, np.nan, 1000 / (1 + ROWS)),
        "town": [[None, "Oslo", "missing"][row % 3] for row in ROWS],
        "town_Oslo": ROWS % 2,
        "shop": [f"s{row % 20}" for row in ROWS],
        "day": pd.date_range("2024-01-01", periods=120),
    }
)
Y = np.cos(ROWS) + ROWS % 3


@estimator_checks.parametrize_with_checks([TablePreparation()])
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        "dataframe_column_names_consistency",
        "get_feature_names_out_error",
        "transformer_get_feature_names_out",
        "transformer_get_feature_names_out_pandas",
        "set_output_transform",
        "set_output_transform_pandas",
        "set_output_transform_polars",
        "global_output_transform_pandas",
        "global_set_output_transform_polars",
    ],
)
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")  # they mix forms
def test_its_checks_of_names_and_output(check):
    getattr(estimator_checks, f"check_{check}")("TablePreparation", TablePreparation())


def test_names_say_what_each_column_is():
    out = TablePreparation().set_output(transform="pandas").fit(FRAME, Y).transform(FRAME)
    assert out.columns.is_unique
    for name, expected in {
        "size_missing": FRAME["size"].isna(),
        "town_Oslo_": FRAME["town"] == "Oslo",
        "shop_s9": FRAME["shop"] == "s9",
    }.items():
        np.testing.assert_array_equal(out[name], expected)
    assert out["shop_infrequent"].sum() == 8 * 6
    assert out["shop_target0"].corr(pd.Series(Y).groupby(FRAME["shop"]).transform("mean")) > 0.99
    assert out["size_linear"].corr(FRAME["size"].fillna(FRAME["size"].median())) > 0.999
    assert out["day_week_sin"].nunique() == 7


@pytest.mark.parametrize("names", [["a", "b"], [0, 1]])
def test_columns_are_held_to_their_names(names):
    frame = pd.DataFrame(np.c_[ROWS, Y], columns=names)
    alone = pickle.loads(pickle.dumps(TablePreparation().fit(frame)))
    for fitted in (alone, regressor(None).fit(frame, Y).preprocessor_):
        with pytest.raises(ValueError, match="must be in the same order"):
            fitted.transform(frame[names[::-1]])


def test_an_unfitted_one_says_so():
    with pytest.raises(NotFittedError):
        TablePreparation().transform(FRAME)


def test_it_is_a_part_of_other_transformers():
    columns = make_column_transformer(
        (TablePreparation(), ["town", "size"]), (StandardScaler(), ["town_Oslo"])
    )
    model = make_pipeline(columns, Ridge()).set_output(transform="pandas").fit(FRAME, Y)
    assert "tablepreparation__town_Oslo" in model[-1].feature_names_in_
    assert model.score(FRAME, Y) > 0.5


class Subclass(TablePreparation):
    def transform(self, X):
        return super().transform(X[FRAME.columns])


@pytest.mark.parametrize(
    "preprocessor",
    [
        TablePreparation(),
        TablePreparation().set_output(transform="polars"),
        make_pipeline(TablePreparation()),
        Subclass(),
    ],
)
def test_the_output_setting_changes_no_fit(preprocessor):
    expected = regressor(linear, preprocessor=TablePreparation()).fit(FRAME, Y).predict(FRAME)
    with config_context(transform_output="pandas"):
        found = regressor(linear, preprocessor=preprocessor).fit(FRAME, Y).predict(FRAME)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("X", [sparse.eye_array(120), np.arange(30_000.0)[:, None]])
@may_not_learn
def test_sparse_and_large_tables_ignore_it_too(X):
    with config_context(transform_output="pandas"):
        regressor(None, max_iter=1, batch_size=-1).fit(X, np.arange(X.shape[0])).predict(X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_one_stored_without_names_has_names_out():
    folder = TESTS / "storage/stored/format-1"
    alone, inside = (
        pickle.loads((folder / f"{n}.pkl").read_bytes()) for n in ("preparation", "columns")
    )
    names = alone.get_feature_names_out()
    assert len(names) == alone.transform(np.full((1, 13), np.nan)).shape[1]
    assert {"x0", "x0_missing", "x4_a"} <= {*names}
    assert {"number", "few levels_a"} <= {*inside.preprocessor_.get_feature_names_out()}
