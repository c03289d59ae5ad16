"""Arrays on disk are read in blocks, never whole."""

import tracemalloc
from contextlib import nullcontext
from functools import partial

import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import StandardScaler
from support import (
    Watched,
    assert_same_fit,
    classes,
    classifier,
    clean_classes,
    dropping,
    linear,
    may_not_learn,
)
from torch import nn

from sklearn_estop import EarlyStoppingSearchCV
from sklearn_estop._data import disk

X, LABELS = classes(160)
pytestmark = may_not_learn


class Slices:
    """Has only a shape and slices of rows."""

    def __init__(self, array, chunks=None):
        self._array, self.shape, self.chunks, self.sizes = array, array.shape, chunks, []

    def __getitem__(self, rows):
        assert isinstance(rows, slice)
        self.sizes.append(len(part := self._array[rows].copy()))
        return part


@pytest.fixture(params=["hdf5", "hdf5 in chunks", "zarr", "slices"])
def store(request, tmp_path):
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        yield {
            "hdf5": lambda array: file.create_dataset(str(len(file)), data=array),
            "hdf5 in chunks": lambda a: file.create_dataset(str(len(file)), data=a, chunks=True),
            "zarr": lambda array: zarr.array(array, chunks=(50, *array.shape[1:])),
            "slices": Slices,
        }[request.param]


@pytest.mark.parametrize(
    "params",
    [
        {"module": partial(dropping, norm=True), "weight_averaging": True, "refit": True},
        {"module": None, "scoring": "accuracy", "refit": True},
        {"preprocessor": StandardScaler(), "class_weight": "balanced"},
    ],
)
def test_rows_that_fit_in_a_window_give_the_fit_of_the_array(store, params):
    found, expected = (
        classifier(**params).fit(store(X), store(LABELS)),
        classifier(**params).fit(X, LABELS),
    )
    assert_same_fit(found, expected, atol=1e-5)
    np.testing.assert_allclose(found.predict_proba(store(X)), expected.predict_proba(X), atol=1e-5)


class Two(nn.Linear):
    def forward(self, image, extra):
        return super().forward(image.flatten(1)) + extra[:, None]


def test_a_dict_may_mix_arrays_on_disk_and_in_memory(store):
    parts = {"image": X.reshape(-1, 2, 2), "extra": X[:, 0]}
    found = classifier(partial(Two, 4, 3)).fit(parts | {"image": store(parts["image"])}, LABELS)
    assert_same_fit(found, classifier(partial(Two, 4, 3)).fit(parts, LABELS))


@given(
    rows=st.lists(st.integers(0, 159), max_size=40),
    chunk=st.sampled_from([None, 1, 7, 500]),
    span=st.slices(160),
)
def test_any_rows_are_those_of_the_array(rows, chunk, span):
    array, rows = disk.DiskArray(Slices(X, chunk and (chunk, 2))), np.array(rows, dtype=int)
    np.testing.assert_array_equal(array[rows], X[rows])
    np.testing.assert_array_equal(array[span], X[span])
    np.testing.assert_array_equal(array.subset(rows)[::2], X[rows][::2])


@given(
    n_rows=st.integers(1, 3000),
    block=st.integers(1, 500),
    window=st.integers(1, 900),
    sort=st.booleans(),
)
def test_an_epoch_has_each_row_once(n_rows, block, window, sort):
    rng = np.random.default_rng(0)
    y = rng.integers(5, size=n_rows)
    stored = rng.choice(2 * n_rows, n_rows, replace=False)
    piece = disk.piece_rows(stored if sort else y, stored, block, window)
    order = disk.spread_order(stored, piece, window, rng)
    np.testing.assert_array_equal(np.sort(order), np.arange(n_rows))


@pytest.mark.parametrize("chunks", [None, (500, 4)])
def test_rows_in_order_of_class_are_mixed_in_every_batch(monkeypatch, chunks):
    monkeypatch.setattr(disk, "WINDOW_BYTES", 600 * 32)
    table, y = clean_classes(8000, n_classes=4)
    order, calls = np.argsort(y, kind="stable"), []
    table[:, 3] = y
    module = Watched(linear(4, 4), calls.append)
    with pytest.warns(UserWarning, match="in chunks of 12 rows") if chunks else nullcontext():
        classifier(module, batch_size=100, max_iter=1).fit(Slices(table[order], chunks), y[order])
    counts = np.array(
        [np.bincount(x[:, 3].long(), minlength=4) for training, x in calls if training]
    )
    assert counts.sum() == 6000
    assert counts.min() >= 10


def test_an_epoch_decodes_each_chunk_once_to_train_and_once_to_validate(monkeypatch):
    monkeypatch.setattr(disk, "WINDOW_BYTES", 600 * 32)
    table, y = clean_classes(8000, n_classes=4)
    sources = {epochs: Slices(table, (500, 4)) for epochs in (1, 3)}
    for epochs, source in sources.items():
        classifier(linear(4, 4), batch_size=100, max_iter=epochs).fit(source, y)
    an_epoch = (sum(sources[3].sizes) - sum(sources[1].sizes)) / 2
    assert an_epoch <= 2 * len(table)


@pytest.mark.parametrize("module", [None, partial(dropping, norm=True)])
def test_memory_follows_the_window_and_not_the_array(monkeypatch, module):
    monkeypatch.setattr(disk, "WINDOW_BYTES", 2**20)
    table = np.random.default_rng(0).normal(size=(40_000, 250))
    source, y = Slices(table), table[:, 0] > 0
    model = classifier(
        module, batch_size=500, micro_batch_size=500, max_iter=1, weight_averaging=True, refit=True
    )
    tracemalloc.start()
    try:
        assert model.fit(source, y).score(source, y) > 0.8
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < table.nbytes / 3


def test_copies_of_a_row_stay_on_one_side_and_nan_is_named():
    rows = np.r_[:160, :80]
    held = classifier().fit(Slices(X[rows]), LABELS[rows]).validation_indices_
    assert not {*rows[held]} & {*np.delete(rows, held)}
    with pytest.raises(ValueError, match=r"NaN \(column 0, row 160\)"):
        classifier().fit(Slices(np.r_[X, X * np.nan]), np.r_[LABELS, LABELS])


def test_a_search_splits_it_without_reading_a_fold():
    search = partial(EarlyStoppingSearchCV, classifier(), {"max_iter": [1, 2]}, cv=2)
    found = search().fit(source := Slices(X), LABELS).cv_results_["mean_test_score"]
    np.testing.assert_array_equal(found, search().fit(X, LABELS).cv_results_["mean_test_score"])
    assert max(source.sizes) <= len(X) / 16
