"""X in any ordinary form gives the model of the clean array."""

from collections import UserDict

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from support import (
    classifier,
    clean_classes,
    clean_values,
    linear,
    may_not_learn,
    regressor,
    seeded,
)
from torch import nn

both_modules = pytest.mark.parametrize("module", [None, linear], ids=["built-in", "own"])
# Whole numbers, which every type holds exactly.
X = np.random.default_rng(0).integers(0, 12, (80, 4)).astype(np.float32)
Y = (X[:, 0] > X[:, 1]).astype(int)
NAMES = list("abcd")
SHUFFLED_INDEX = np.random.default_rng(0).permutation(80)

FORMS = {
    **{
        dtype: lambda X, dtype=dtype: X.astype(dtype)
        for dtype in ("float64", "float16", "longdouble", ">f8", "int64", "uint8", "object", "str")
    },
    "lists": lambda X: X.tolist(),
    "tuples": lambda X: tuple(map(tuple, X)),
    "list of arrays": list,
    "Fortran order": np.asfortranarray,
    "negative strides": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "masked": np.ma.masked_invalid,
    "tensor": torch.tensor,
    "tensor with grad": lambda X: torch.tensor(X, requires_grad=True),
    "bfloat16": lambda X: torch.tensor(X).bfloat16(),
    "pandas": lambda X: pd.DataFrame(X, columns=NAMES, index=SHUFFLED_INDEX),
    "nullable": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "Float32", 2: "UInt8"}),
    "Arrow types": lambda X: pd.DataFrame(X).convert_dtypes(dtype_backend="pyarrow"),
    "pandas objects": lambda X: pd.DataFrame(X).astype(object),
    "pandas sparse": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    "mixed names": lambda X: pd.DataFrame(X, columns=["a", 1, 2.5, None]),
    "blank names": lambda X: pd.DataFrame(X.astype(object), columns=["", None, np.nan, 0]),
    "two-level names": lambda X: pd.DataFrame(
        X, columns=pd.MultiIndex.from_product([["a", "b"], [1, 2]])
    ),
    "polars": lambda X: pl.DataFrame(X, schema=NAMES).cast({"a": pl.Int8, "b": pl.Decimal(8, 2)}),
    "Arrow table": lambda X: pa.table(dict(zip(NAMES, X.T, strict=True))),
}


@both_modules
@pytest.mark.parametrize("form", FORMS)
def test_any_form_gives_the_model_of_the_clean_array(form, module):
    model, given = classifier(module, scoring="accuracy", lr=0.1), FORMS[form](X)
    expected = model.fit(X, Y).predict_proba(X)
    np.testing.assert_array_equal(model.fit(given, Y).predict_proba(given), expected)


@both_modules
def test_booleans_are_zeros_and_ones(module):
    flags = np.c_[np.random.default_rng(0).random((80, 11)) > 0.5, Y > 0]
    expected = classifier(module).fit(1.0 * flags, Y).predict_proba(1.0 * flags)
    for given in (flags, pd.DataFrame(flags).astype("boolean"), pl.DataFrame(flags)):
        fitted = classifier(module).fit(given, Y)
        np.testing.assert_array_equal(fitted.predict_proba(given), expected)


@both_modules
def test_a_read_only_memmap(module, tmp_path):
    np.save(tmp_path / "X.npy", X)
    np.save(tmp_path / "y.npy", Y.astype(np.float32))
    mapped, y = (np.load(tmp_path / name, mmap_mode="r") for name in ("X.npy", "y.npy"))
    np.testing.assert_array_equal(
        regressor(module).fit(mapped, y, y + 1).predict(mapped),
        regressor(module).fit(X, Y, Y + 1).predict(X),
    )


def test_series_go_by_position_not_by_index():
    y, weight = (pd.Series(column, index=SHUFFLED_INDEX) for column in (Y, X[:, 2]))
    np.testing.assert_array_equal(
        classifier().fit(X, y, weight).predict_proba(X),
        classifier().fit(X, Y, X[:, 2]).predict_proba(X),
    )


@both_modules
@pytest.mark.parametrize("names", [NAMES, [10, 20, 30, 40], ["a", 20, "c", 40]])
def test_missing_or_moved_columns_are_named(module, names):
    frame = pd.DataFrame(X, columns=names)
    fitted = classifier(module).fit(frame, Y)
    with pytest.raises(ValueError, match=rf"(?s)missing.*{names[3]}|{names[3]}.*missing"):
        fitted.predict(frame[names[:3]])
    with pytest.raises(ValueError, match=rf"(?s)same order.*'{names[3]}', '{names[2]}'"):
        fitted.predict(frame[[*names[:2], names[3], names[2]]])


def test_moved_columns_are_named_after_their_names_became_text():
    frame = pd.DataFrame(X)
    with pytest.raises(ValueError, match=r"have moved: \['1', '0'\]"):
        classifier().fit(frame, Y).predict(frame.rename(columns=str)[list("1023")])


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_any_sparse_format(layout, kind):
    given = getattr(sparse, f"{layout}_{kind}")(X)
    np.testing.assert_array_equal(
        classifier().fit(given, Y).predict_proba(given), classifier().fit(X, Y).predict_proba(X)
    )
    fitted = classifier(None).fit(given, Y)
    np.testing.assert_allclose(fitted.predict_proba(given), fitted.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "layers"),
    [
        ((2, 6), [nn.Conv1d(2, 2, 6), nn.Flatten()]),
        ((1, 4, 4), [nn.Conv2d(1, 2, 4), nn.Flatten()]),
    ],
)
@may_not_learn
def test_sequences_and_images_keep_their_shape(shape, layers):
    images = np.random.default_rng(0).integers(0, 256, (80, *shape), dtype=np.uint8)
    fitted = classifier(nn.Sequential(*layers), lr=1e-5).fit(images, Y)
    logits = fitted.module_(torch.tensor(images).float()).detach().numpy()
    np.testing.assert_allclose(fitted.decision_function(images), np.diff(logits)[:, 0], atol=1e-3)
    assert classifier(None).fit(images, Y).predict(images).shape == (80,)


@pytest.mark.parametrize("form", ["int64", "uint8", "float64", "lists", "nullable", "tensor"])
def test_token_ids_reach_an_embedding(form):
    def module():
        return nn.Sequential(nn.Embedding(12, 3), nn.Flatten(), nn.Linear(12, 2))

    fitted = classifier(module, max_iter=20).fit(FORMS[form](X), Y)
    assert fitted.loss_curve_[-1] < fitted.loss_curve_[0] / 2


def test_fractions_are_not_rounded_into_ids():
    fitted = classifier(seeded(lambda: nn.EmbeddingBag(12, 2))).fit(X.astype(int), Y)
    with pytest.raises(ValueError, match="integer ids, but X holds fractions"):
        fitted.predict(X + 0.5)


def test_ids_beyond_the_embedding_are_named_as_the_cause():
    with pytest.raises(ValueError, match="index out of range"):
        classifier(nn.Embedding(3, 2)).fit(X, Y)


class SeveralInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.dense = nn.Embedding(12, 2), nn.Linear(2, 2)

    def forward(self, ids, counts, mask):
        return self.embed(ids).masked_fill(mask[:, None], 0) + self.dense(counts)


@pytest.mark.parametrize("mapping", [dict, UserDict])
def test_each_entry_of_a_dict_gets_the_type_that_it_needs(mapping):
    whole = X.astype(int)
    given = mapping(ids=pd.Series(whole[:, 2]), counts=whole[:, :2].tolist(), mask=X[:, 3] > 5)
    fitted = classifier(SeveralInputs, max_iter=20, scoring="accuracy").fit(given, Y)
    assert fitted.score(given, Y) > 0.85
    with pytest.raises(ValueError, match=r"layout.*'ids'.*fitted on.*'mask'"):
        fitted.predict({"ids": whole[:, 2]})
    with pytest.raises(ValueError, match="equal numbers of rows"):
        fitted.predict({**given, "ids": whole[1:, 2]})


def test_a_float64_module_trains_in_float64():
    X = 1 + 1e-10 * clean_values()[0]  # all ones in float32
    fitted = regressor(lambda: nn.Linear(4, 1).double()).fit(X, clean_values()[1])
    assert fitted.module_.weight.dtype == torch.float64
    assert len(set(fitted.predict(X))) == len(X)


@pytest.mark.parametrize("form", [np.array, pd.DataFrame, sparse.csr_array, torch.tensor])
@pytest.mark.parametrize(
    ("module", "value", "word"),
    [
        (None, np.inf, "infinity"),
        (linear, -np.inf, "infinity"),
        (linear, 1e300, "too large"),
        (linear, np.nan, "NaN"),
    ],
)
def test_a_value_that_is_not_finite_is_located(form, module, value, word):
    broken = X.astype(float)
    broken[7, 2] = value
    with pytest.raises(ValueError, match=f"{word}.*column 2, row 7"):
        classifier(module).fit(form(broken), Y)
    with pytest.raises(ValueError, match=f"{word}.*column 2, row 7"):
        classifier(module).fit(X, Y).predict(form(broken))


def test_a_preprocessor_may_take_what_the_module_cannot():
    texts = ["good film" if label else "bad film" for label in Y]
    assert classifier(preprocessor=CountVectorizer()).fit(texts, Y).score(texts, Y) == 1
    holes = np.where(X > 10, np.nan, X)
    assert classifier(preprocessor=SimpleImputer()).fit(holes, Y).predict(holes).shape == (80,)
    ragged = [[1] * (1 + 3 * label) for label in Y]
    lengths = FunctionTransformer(lambda rows: [[len(row) - 2] for row in rows])
    fitted = classifier(preprocessor=lengths, max_iter=10).fit(ragged, Y)
    assert [fitted.predict([row])[0] for row in ([1], [1] * 4)] == [0, 1]


@both_modules
@pytest.mark.parametrize(
    ("given", "message"),
    [
        (X[:, 0], "Reshape your data"),
        (sparse.coo_array(X[:, 0]), "Reshape your data"),
        (X + 1j, "Complex data"),
        (X[:, :0], "0 feature"),
        (X[1:], "X has 79 rows, but y has 80"),
        ([[1, 2], [3]] * 40, "differ in length"),
        (pd.DataFrame(X, columns=list("abca")), r"several columns named \['a'\]"),
        (pl.LazyFrame(X), "got LazyFrame"),
        (iter(X), "must be an array"),
    ],
)
def test_what_cannot_be_read_is_named(module, given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        classifier(module).fit(given, Y)


@pytest.mark.parametrize("n_rows", [15, 16, 17, 33])
def test_batch_norm_trains_whatever_rows_are_left_over(n_rows):
    def module():
        return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Linear(3, 2))

    model = classifier(module, batch_size=16)
    fitted = model.fit(X[:n_rows], Y[:n_rows], X_val=X[-1:], y_val=Y[-1:])
    assert fitted.loss_curve_[-1] < fitted.loss_curve_[0]


@pytest.mark.parametrize("module", [None, linear, nn.LazyLinear(2)])
def test_an_earlier_step_may_change_the_number_of_columns(module):
    grid = {"pca__n_components": [1, 3]}
    search = GridSearchCV(make_pipeline(PCA(), classifier(module)), grid, cv=2, error_score="raise")
    best = search.fit(*clean_classes()).best_estimator_
    assert best[-1].n_features_in_ == search.best_params_["pca__n_components"]
