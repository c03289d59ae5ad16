"""The file gives in ONNX Runtime what `predict` does. An export takes seconds, so there are few."""

import json
import pickle
import sys

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pytest
import torch
from onnx import TensorProto, helper
from onnxruntime import InferenceSession
from support import ROOT, fit_quietly
from torch import nn

from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingCV, EarlyStoppingRegressor, to_onnx
from sklearn_estop._data.cells import as_text, parse_date, parse_number
from sklearn_estop._export import onnx_table
from sklearn_estop._export.members import Source
from sklearn_estop._preparation.column_kinds import Kind

QUICK = {"max_iter": 3, "lr": 0.01, "random_state": 0}


def mixed(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "offset": 1e9 + rng.normal(size=n_rows),
            "values": rng.lognormal(0, 2, n_rows),  # the output's name
            "_0_0": rng.integers(0, 9, n_rows),  # that of our first node
            "yes/no": pd.array(rng.random(n_rows) < 0.5, "boolean"),
            "town": rng.choice([" Oslo", "Bergen", "Tromsø", "Mo i Rana"], n_rows),
            "shop": rng.choice([f"s{at}" for at in range(30)], n_rows),
            "grade": pd.Categorical(rng.choice([1, 2, 5], n_rows)),
            "sold": pd.Timestamp(0) + pd.to_timedelta(rng.uniform(0, 2e9, n_rows), "s"),
            "price €": rng.normal(size=n_rows).round(2).astype(str),
            "id": [f"row {seed} {at}" for at in range(n_rows)],
            "constant": 1.0,
        }
    )
    X.loc[:2, "values"] = 1e12
    y = 1e9 + X["offset"] + (X["town"] == "Bergen") + X["shop"].str.len()
    return X.mask(rng.random(X.shape) < 0.1), y


def run(session, X):
    def cells(column, is_text):
        if column.dtype.kind == "M":
            column = (column - pd.Timestamp(0)).dt.total_seconds()
        return (column.to_numpy(object) if is_text else column.astype(float).to_numpy())[:, None]

    feed = {
        given.name: cells(X.iloc[:, at], given.type == "tensor(string)")
        for at, given in enumerate(session.get_inputs())
    }
    return session.run(None, feed)[0]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    X, y = mixed(400, 0)
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    with pytest.warns(UserWarning, match="like an ID"):
        fitted = fit_quietly(EarlyStoppingRegressor(**QUICK), X, y)
    before = pickle.dumps(fitted)
    to_onnx(fitted, X.head(20), path)
    assert pickle.dumps(fitted) == before
    return fitted, path


def test_a_mixed_frame(exported):
    (fitted, path), (X, y) = exported, mixed(3000, 1)
    X.loc[::5, "town"] = np.resize(["Bodø", "BERGEN", "Tromsø  ", "", "N/A", "mo i rana"], 600)
    X.loc[::6, "shop"], X.loc[7, "values"], X.loc[8, "_0_0"] = "new", -1e300, 1e6
    X["grade"] = X["grade"].cat.rename_categories({5: 7})
    session, expected = InferenceSession(path), fitted.predict(X)
    assert [given.name for given in session.get_inputs()] == list(X)
    assert expected.std() > 0.1 * y.std()
    for rows in (slice(None), slice(0), *(slice(at, at + 1) for at in range(30))):
        np.testing.assert_allclose(run(session, X[rows]), expected[rows], 0, 1e-4 * y.std())

    with pytest.raises(Exception, match="'price €' holds text that is no number"):
        run(session, X.assign(**{"price €": "1,5"}))
    onnx.checker.check_model(path)
    assert str(ROOT).encode() not in path.read_bytes()
    assert list(path.parent.iterdir()) == [path]


def test_folds_whose_levels_differ_from_a_polars_frame(tmp_path):
    X = pl.DataFrame({"": ["rare", *["a", "b", None] * 20], "flag": [None, *[True, False] * 30]})
    y = np.resize(["x", "y", "z"], 61)
    fitted = fit_quietly(EarlyStoppingCV(EarlyStoppingClassifier(**QUICK), cv=2), X, y)
    to_onnx(fitted, X, tmp_path / "model.onnx")
    session = InferenceSession(tmp_path / "model.onnx")
    feed = {"x0": X[""].to_numpy()[:, None], "flag": X[["flag"]].cast(pl.Float64).to_numpy()}
    np.testing.assert_allclose(session.run(None, feed)[0], fitted.predict_proba(X), atol=1e-5)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["x", "y", "z"]


class ImageAndId(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.embedding = nn.Conv2d(1, 2, 4), nn.Embedding(5, 2)

    def forward(self, image, id):
        return self.convolution(image / 255).flatten(1) + self.embedding(id)


def test_a_users_module_with_named_inputs(tmp_path):
    rng = np.random.default_rng(0)
    X = {"id": rng.integers(0, 5, 40), "image": rng.integers(0, 255, (40, 1, 4, 4), np.uint8)}
    fitted = fit_quietly(EarlyStoppingClassifier(ImageAndId, **QUICK), X, X["id"] > 2)
    to_onnx(fitted, {key: part[:1] for key, part in X.items()}, tmp_path / "model.onnx")
    found = InferenceSession(tmp_path / "model.onnx").run(["probabilities"], X)[0]
    np.testing.assert_allclose(found, fitted.predict_proba(X), atol=1e-5)


class Branching(nn.Linear):
    def forward(self, X):
        return super().forward(X if X.sum() > 0 else -X)


def test_a_failure_is_explained_and_leaves_the_file_as_it_was(tmp_path, monkeypatch):
    X, path = np.arange(40.0).reshape(20, 2), tmp_path / "model.onnx"
    fitted = fit_quietly(EarlyStoppingRegressor(Branching(2, 1), **QUICK), X, X[:, 0])
    path.write_text("earlier")
    with pytest.raises(ValueError, match="cannot export the module, Branching"):
        to_onnx(fitted, X, path)
    with pytest.raises(ValueError, match="X has 1 features"):
        to_onnx(fitted, X[:, :1], path)
    with pytest.raises(TypeError, match="not a Dataset"):
        to_onnx(fitted, torch.utils.data.TensorDataset(torch.tensor(X)), path)
    with pytest.raises(FileNotFoundError, match="no folder"):
        to_onnx(fitted, X, tmp_path / "absent" / "model.onnx")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ImportError, match=r"pip install onnxscript"):
        to_onnx(fitted, X, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def read_in_onnx(texts, kind, levels=(), example=None):
    """Run only the nodes that read one column."""
    graph = onnx_table.reading(pd.DataFrame({"a": example or texts}), [Source(0, kind, levels)])
    output = helper.make_tensor_value_info(graph.outputs[0], TensorProto.DOUBLE, None)
    model = helper.make_model(
        helper.make_graph(graph.nodes, "reading", graph.inputs, [output]),
        opset_imports=[helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 4)],
        ir_version=10,
    )
    session, cells = InferenceSession(model.SerializeToString()), np.array(texts, object)[:, None]
    together = session.run(None, {"a": cells})[0]
    alone = [session.run(None, {"a": cell[None]})[0] for cell in cells]
    np.testing.assert_array_equal(np.concatenate(alone), together)
    assert session.run(None, {"a": cells[:0]})[0].shape == (0, 1)
    return together[:, 0]


NUMBERS = ["1", " -2.5 ", "+.5e3", "1000000000.123", "TRUE", "8:30", "100:00:01.5"]
DATES = [
    *("2016-01-31", "2016/1/31 8:30", "1900.3.1", "2000-02-29T23:59:59.25Z", "0400-12-31"),
    *("2024-06-01 12:00:00+05:30", "1969-12-31T00:00-08"),
]


@pytest.mark.parametrize(
    ("kind", "texts", "parse"),
    [(Kind.NUMBER, NUMBERS, parse_number), (Kind.DATE, DATES, parse_date)],
)
def test_text_is_read_as_in_python(kind, texts, parse):
    blanks = ["", "  ", "?", "NULL", "n/a", None, np.nan, pd.NA]
    expected = [*(parse(as_text(text)) for text in texts), *[np.nan] * len(blanks)]
    np.testing.assert_allclose(read_in_onnx(texts + blanks, kind), expected, rtol=1e-14)


def test_a_word_among_digits_is_missing():
    np.testing.assert_array_equal(read_in_onnx(["12", "many"], Kind.DIGITS), [12, np.nan])


def test_levels_are_found_by_what_they_say():
    texts = ["007", "7", "7.0", "None", "oSLo.", "other", "nan"]
    found = read_in_onnx(texts, Kind.CATEGORY, ("007", "None", "Oslo"))
    assert found.tolist() == [0, 0, 0, 1, 2, -2, -1]


def test_the_fit_says_that_a_column_missing_from_the_example_is_text():
    assert read_in_onnx(["b"], Kind.CATEGORY, ("a", "b"), example=[np.nan]) == 1


def test_text_that_the_file_could_not_read_is_refused():
    with pytest.raises(ValueError, match="'a' holds text such as '1 days 02:00:00'"):
        read_in_onnx(["1 days 02:00:00"], Kind.NUMBER)
