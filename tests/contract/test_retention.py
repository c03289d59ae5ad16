"""A fitted estimator holds on to no data, and fits leave nothing behind."""

import gc
import pickle
import sys
import weakref
from contextlib import suppress

import numpy as np
import pytest
import torch
from skorch.callbacks import BatchScoring, EpochScoring, LRScheduler
from support import At, fail, regressor, values

SETTINGS = {
    "plain": {},
    "built-in module": {"module": None, "optimizer": None, "lr": 0.001},
    "scorer": {"scoring": "r2"},
    "everything": {"weight_averaging": True, "refit": True, "snapshot_dir": "."},
    "callbacks": {"callbacks": [EpochScoring("r2"), LRScheduler("StepLR", step_size=1)]},
    "progress bar": {"verbose": 1},
}


@pytest.fixture
def without_collector(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("without_collector")
@pytest.mark.parametrize("name", SETTINGS)
def test_no_reference_cycle_keeps_the_data_or_the_weights_alive(name):
    regressor(**SETTINGS[name]).fit(*values())  # first-time imports keep frames
    X, y = values()
    estimator = regressor(**SETTINGS[name]).fit(X, y)
    data, module = weakref.ref(X), weakref.ref(estimator.module_)
    del X
    assert data() is None
    del estimator
    assert module() is None


def test_two_hundred_fits_do_not_grow_memory():
    def usage_after(n_fits):
        for _ in range(n_fits):
            regressor(max_iter=1, batch_size=4, scoring="r2", weight_averaging=True).fit(*values())
        gc.collect()
        tensors = sum(type(item) in (torch.Tensor, torch.nn.Parameter) for item in gc.get_objects())
        return tensors, sys.getallocatedblocks()

    (tensors, blocks), (later_tensors, later_blocks) = usage_after(30), usage_after(200)
    assert later_tensors == tensors
    assert later_blocks - blocks < 2000  # one fitted estimator takes several hundred


@pytest.mark.parametrize(
    "callbacks",
    [
        [],
        [EpochScoring("r2"), EpochScoring("r2", on_train=True), BatchScoring("r2")],
        [EpochScoring("r2", on_train=True), At(2, fail)],
    ],
    ids=["bare", "scoring", "failed"],
)
def test_a_pickles_size_is_set_by_the_weights_and_the_epochs(callbacks):
    def stored(n_rows):
        X, y = values(n_rows)
        estimator = regressor(batch_size=4, max_iter=2, callbacks=callbacks)
        with suppress(ZeroDivisionError):
            estimator.fit(X, y, X_val=X[:50], y_val=y[:50])
        blob = pickle.dumps(estimator)
        assert not any(np.float32(value).tobytes() in blob for value in X[:20].flat)
        return len(blob)

    assert stored(2000 if callbacks else 10_000) == pytest.approx(stored(50), rel=0.02)
