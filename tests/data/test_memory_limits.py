"""Requests that cannot fit in memory are refused early, and sparse data stays sparse."""

import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
from scipy import sparse
from sklearn.preprocessing import FunctionTransformer
from support import classifier, clean_classes, clean_values, linear, may_not_learn, regressor
from torch import nn

from sklearn_estop import TablePreparation
from sklearn_estop._memory import has_room


@pytest.fixture
def small_machine(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=2**26))


def wide(n_rows, n_columns):
    X = sparse.random_array((n_rows, n_columns), density=5 / n_columns, rng=0, format="csr")
    return X, np.arange(n_rows) % 2


class TakesDenseRows(nn.Linear):
    pass


@pytest.mark.parametrize("ids", [np.arange(1000), [f"id{row}" for row in range(1000)]])
def test_an_id_as_the_label(ids):
    with pytest.raises(ValueError, match="1000 classes in 1000 rows, so it looks like an ID"):
        classifier(None).fit(clean_values(1000)[0], ids)


def test_an_id_as_a_feature_is_left_out():
    X, y = clean_values(300)
    table = pd.DataFrame(X).add_prefix("x")
    with_ids = table.assign(customer=[f"id{row}" for row in range(300)])
    with pytest.warns(UserWarning, match="'customer' has a different text in nearly every row"):
        fitted = regressor(None).fit(with_ids, y)
    expected = regressor(None).fit(table, y).predict(table)
    np.testing.assert_array_equal(fitted.predict(with_ids), expected)


def test_a_built_in_module_too_large_for_any_machine_is_never_built():
    with pytest.raises(MemoryError, match=r"module's [\d,]+ weights would take .* GiB"):
        classifier(None, module__hidden_layer_sizes=1000).fit(*wide(10, 2**31))
    with pytest.raises(MemoryError, match="module__hidden_layer_sizes"):
        classifier(None, module__hidden_layer_sizes=(10**7, 10**7)).fit(*clean_classes())


def test_a_preprocessor_that_runs_out_of_memory_is_named():
    huge = FunctionTransformer(lambda X: np.zeros((len(X), 2**50)))
    with pytest.raises(MemoryError, match="ID column being one-hot encoded"):
        classifier(preprocessor=huge).fit(*clean_classes())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such limit")
def test_a_limit_on_the_address_space_counts(monkeypatch):
    limit = psutil.Process().memory_info().vms + 2**28
    monkeypatch.setattr(psutil.Process, "rlimit", lambda *_: (limit, limit))
    assert has_room(2**27)
    assert not has_room(2**29)


@pytest.mark.usefixtures("small_machine")
class TestOnASmallMachine:
    def test_a_module_that_is_too_large_to_train(self):
        with pytest.raises(MemoryError, match="4,000,002 weights"):
            classifier(linear).fit(*wide(10, 2_000_000))

    def test_a_sparse_batch_that_is_too_large_when_dense(self):
        model = classifier(TakesDenseRows(100_000, 2), batch_size=-1, validation_fraction=0.2)
        with pytest.raises(MemoryError, match=r"\(160, 100000\).*Lower batch_size"):
            model.fit(*wide(200, 100_000))

    @may_not_learn
    def test_too_many_one_hot_columns_at_once(self):
        levels = pd.Categorical.from_codes(np.arange(20_000) % 40, [f"l{n}" for n in range(40)])
        table, y = pd.DataFrame({f"c{n}": levels for n in range(30)}), levels.codes % 2
        model = classifier(
            None, module__hidden_layer_sizes=(), validation_fraction=None, max_iter=1
        )
        assert model.set_params(batch_size=500).fit(table, y).score(table[:40], y[:40]) == 1
        for request in (TablePreparation().fit_transform, model.set_params(batch_size=-1).fit):
            with pytest.raises(MemoryError, match="20,000 rows at once, as 1,200 columns"):
                request(table, y)

    def test_too_many_rows(self):
        with pytest.raises(MemoryError, match="Splitting and shuffling 2,000,000 rows"):
            regressor(None).fit(np.zeros((2_000_000, 1), np.int8), np.zeros(2_000_000))
        days = pd.DataFrame(np.broadcast_to(np.datetime64(0, "s"), (10**6, 10)), copy=False)
        with pytest.raises(MemoryError, match="Reading 1,000,000 rows of 10 columns"):
            TablePreparation().fit(days)

    def test_too_many_probabilities(self):
        fitted = classifier().fit(*clean_classes(400, 100))
        X = np.zeros((50_000, 4))
        with pytest.raises(MemoryError, match="50,000 rows and 100 columns"):
            fitted.predict_proba(X)
        assert fitted.predict(X).shape == (50_000,)

    def test_too_many_labels(self):
        with pytest.raises(MemoryError, match=r"y of shape \(100, 1000000\)"):
            classifier().fit(clean_values()[0], wide(100, 1_000_000)[0])


@pytest.mark.parametrize("module", [None, linear, TakesDenseRows(20_000, 2)])
@may_not_learn
def test_a_sparse_matrix_is_never_dense_as_a_whole(module):
    X, y = wide(2000, 20_000)
    model = classifier(module, max_iter=1, batch_size=64).fit(X[:50], y[:50])  # imports
    tracemalloc.start()
    try:
        model.fit(X, y).predict_proba(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * 2000 * 20_000 / 5
