"""A long table is read and prepared in blocks, with the values that a short one would get."""

import tracemalloc
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.model_selection import KFold
from sklearn.preprocessing import OneHotEncoder, TargetEncoder
from support import classifier, linear, may_not_learn

from sklearn_estop import TablePreparation
from sklearn_estop._data import features, frames, levels, table
from sklearn_estop._data.copies import hash_rows
from sklearn_estop._data.features import read_table
from sklearn_estop._preparation import apply, prepared, transformer
from sklearn_estop._training.batches import arrays


def mixed(n_rows):
    rng = np.random.default_rng(0)
    shop, gaps = rng.integers(60, size=n_rows), rng.random(n_rows) < 0.1
    frame = pd.DataFrame(
        {
            "income": np.where(gaps, np.nan, rng.lognormal(0, 2, n_rows)),
            "visits": pd.Series(rng.integers(9, size=n_rows), dtype="Int8").mask(gaps[::-1]),
            "balance": rng.integers(-128, 129, size=n_rows),
            "member": rng.random(n_rows) < 0.5,
            "size": pd.Categorical.from_codes(rng.integers(-1, 3, n_rows), ["S", "M", "L", "XL"]),
            "shop": pd.array([f"shop {n}" for n in range(60)], dtype="string").take(shop),
            "doors": rng.choice(["2", "4 ", "5", "?", None], n_rows),
            "day": pd.to_datetime(rng.integers(900, size=n_rows), unit="D"),
        }
    )
    return frame, pd.Series(["no", "yes", "maybe"], dtype="string").take(shop % 3 * ~gaps)


X, Y = mixed(600)


def in_blocks(monkeypatch):
    """Have a few hundred rows count as a long table of many blocks."""
    for module, name, value in [
        (table, "MOST_MATRIX_ROWS", 10),
        (transformer, "MOST_MATRIX_ROWS", 10),
        (apply, "ROWS_TO_FIT_ON", 10),
        (frames, "_FEWEST_ROWS_TO_FACTORIZE", 10),
        (features, "_CHUNK_CELLS", 1),
        (features, "_FEWEST_COLUMNAR_ROWS", 110),
        (prepared, "_EXPANDED_CELLS", 3000),
        (arrays, "_BLOCK_BYTES", 10_000),
    ]:
        monkeypatch.setattr(module, name, value)


def in_two_chunks(frame):
    return pa.concat_tables(
        [pa.table(part) for part in (frame[:250], frame[250:].reset_index(drop=True))]
    )


@pytest.mark.parametrize(
    "form",
    [
        pd.DataFrame,
        pd.DataFrame.to_numpy,
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).cast({"size": pl.Enum(["XL", "S", "M", "L"])}),
        in_two_chunks,
        lambda frame: in_two_chunks(frame).to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_blocks_give_the_levels_hashes_and_values_of_the_whole(form, monkeypatch):
    def outputs():
        frame, fitted = form(X.assign(empty=pd.array([None] * 600, "string"))), TablePreparation()
        read = read_table(frame)
        arrays = hash_rows(read), fitted.fit_transform(frame, Y), fitted.transform(frame)
        return [column.levels for column in read.columns], *arrays

    whole = outputs()
    in_blocks(monkeypatch)
    np.testing.assert_equal(outputs(), whole)


@pytest.mark.parametrize(
    "cells",
    [
        ["a", "\udc80", "\udc81", None],
        [1, 1.0, " 1", True, b"b", np.nan, pd.NaT],
        pd.period_range("2020-01", periods=4, freq="M"),
    ],
)
def test_odd_cells_are_read_alike_in_a_long_column(cells):
    short = pd.DataFrame({"c": pd.Series(cells, dtype=getattr(cells, "dtype", object))})
    rows = np.arange(20_001) % len(short)
    expected, found = read_table(short), read_table(short.iloc[rows])
    assert list(found.columns) == list(expected.columns)
    np.testing.assert_array_equal(found.values[:], expected.values[rows])


@pytest.mark.parametrize(
    "ends", [(-128, 127), (-129, 0), (0, 128), (-5, -1), (-(2**63), 2**63 - 1)]
)
def test_long_columns_of_integers_keep_their_values(ends):
    values = np.resize(ends, 20_001)
    np.testing.assert_array_equal(read_table(pa.table({"n": values})).values[:, 0], values * 1.0)


def test_a_bad_cell_of_a_long_frame_is_located(monkeypatch):
    in_blocks(monkeypatch)
    with pytest.raises(ValueError, match="inf in column 'income', row 567"):
        read_table(X.assign(income=np.where(X.index == 567, np.inf, 1)))
    with pytest.raises(TypeError, match="Column 'tags' has a cell of unhashable"):
        read_table(X.assign(tags=[[1]] * 600))


@pytest.mark.parametrize(("resident_bytes", "kept_cells"), [(0, 0), (0, 2**20), (2**20, 0)])
@may_not_learn
def test_a_fit_in_blocks_is_the_fit_of_the_whole(resident_bytes, kept_cells, monkeypatch):
    def outputs():
        model = classifier(linear, preprocessor=TablePreparation(), max_iter=2, batch_size=50)
        model.set_params(refit=True).fit(X, Y, sample_weight=np.arange(600) % 7)
        return np.r_[model.loss_curve_, model.validation_indices_, model.predict_proba(X).ravel()]

    whole = outputs()
    in_blocks(monkeypatch)
    monkeypatch.setattr(arrays, "_RESIDENT_BYTES", resident_bytes)
    monkeypatch.setattr(apply, "_MOST_CELLS_KEPT_CONDENSED", kept_cells)
    # Matrix kernels round by where in its block a batch starts.
    np.testing.assert_allclose(outputs(), whole, rtol=1e-5)


@may_not_learn
def test_held_out_rows_do_not_reach_the_preparation(monkeypatch):
    in_blocks(monkeypatch)
    late = X.index >= 480
    frame = X.assign(income=X["income"].mask(late, 1e6), shop=X["shop"].mask(late, "new"))
    model = classifier(None, max_iter=1, validation_split="tail", validation_fraction=0.2)
    expected = TablePreparation().fit(frame[:480], np.unique(Y, return_inverse=True)[1][:480])
    found = model.fit(frame, Y).preprocessor_
    np.testing.assert_array_equal(found.transform(frame), expected.transform(frame))


def test_prepared_rows_can_be_indexed_like_an_array(monkeypatch):
    in_blocks(monkeypatch)
    fitted = TablePreparation().fit(X, Y)
    lazy, whole = apply.transform(fitted, read_table(X)), fitted.transform(X)
    for rows in (slice(590, 900), slice(None, None, -7), [3, -1, 3], X["member"].to_numpy()):
        np.testing.assert_array_equal(lazy[rows], whole[rows])


def test_each_level_is_looked_up_once_for_all_blocks(monkeypatch):
    fitted = TablePreparation().fit(X[["shop"]], Y)
    in_blocks(monkeypatch)
    with mock.patch.object(levels, "meaning_of", side_effect=levels.meaning_of) as calls:
        found = fitted.transform(X[["shop"]] + " new")
    assert calls.call_count == 60 + 60
    np.testing.assert_allclose(found, 0, atol=1e-6)


@pytest.mark.parametrize("n_levels", [12, 13, 14, 200])
def test_categories_are_encoded_as_by_scikit_learn(n_levels):
    rng = np.random.default_rng(n_levels)
    codes = rng.integers(-1, n_levels, size=(603, 2))
    y = rng.normal(size=(603, 2)) + codes % 3
    names = [f"l{n:03}" for n in range(n_levels)]
    frame = pd.DataFrame({at: pd.Categorical.from_codes(codes[:, at], names) for at in (0, 1)})
    hot = OneHotEncoder(max_categories=13, sparse_output=False).fit_transform(codes)
    encoder = TargetEncoder(target_type="continuous", cv=KFold(5, shuffle=True, random_state=0))
    crossed, whole = [hot], [hot]
    for target in ((y - y.mean(axis=0)) / y.std(axis=0)).T if n_levels > 12 else ():
        crossed.append(encoder.fit_transform(codes, target))
        whole.append(encoder.transform(codes))
    fitted = TablePreparation()
    np.testing.assert_allclose(fitted.fit_transform(frame, y), np.hstack(crossed), atol=1e-6)
    np.testing.assert_allclose(fitted.transform(frame), np.hstack(whole), atol=1e-6)


@may_not_learn
def test_a_long_mixed_frame_is_neither_copied_nor_prepared_whole(monkeypatch):
    monkeypatch.setattr(apply, "_MOST_CELLS_KEPT_CONDENSED", 0)
    numbers = np.random.default_rng(0).normal(size=(80_000, 30))
    frame = pd.DataFrame(numbers).assign(shop=pd.Categorical(np.arange(80_000) % 100))
    frame, y = frame.rename(columns=str), numbers[:, 0] > 0
    model = classifier(None, module__hidden_layer_sizes=(), max_iter=1, batch_size=512)
    model.fit(frame[:300], y[:300])  # imports

    def peak(n_rows):
        tracemalloc.start()
        try:
            assert model.fit(frame[:n_rows], y[:n_rows]).score(frame[:n_rows], y[:n_rows]) > 0.8
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(80_000) - peak(40_000) < numbers[40_000:].nbytes / 2
