"""A fit does no harm to the rest of the process."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.model_selection import ShuffleSplit
from sklearn.preprocessing import FunctionTransformer
from skorch.callbacks import EpochScoring, GradientNormClipping, LRScheduler
from support import At, clean_values, dense, python, regressor, state_of
from torch import nn

X, Y = clean_values()


@pytest.mark.parametrize(
    "params",
    [
        {"optimizer": None, "lr": "auto", "refit": True},
        {"callbacks": [GradientNormClipping(1.0), LRScheduler("StepLR", step_size=1)]},
        {"callbacks": [EpochScoring("r2")], "scoring": "r2"},
        {"preprocessor": PCA(3, svd_solver="randomized"), "validation_split": ShuffleSplit(1)},
        {"module": nn.Sequential(nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 1, 4), nn.Flatten())},
    ],
)
def test_built_in_parts_never_seed_numpy_or_python(params):
    before = np.random.get_state()[1:3], random.getstate()
    with mock.patch("random.seed") as in_python, mock.patch("numpy.random.seed") as in_numpy:
        regressor(**{"module": None} | params).fit(X, Y)
    assert in_python.call_count == in_numpy.call_count == 0
    np.testing.assert_equal((np.random.get_state()[1:3], random.getstate()), before)


def jitter(X):
    return X + np.random.rand() + random.random()


class Jitters(nn.Linear):
    def forward(self, X):
        return super().forward(jitter(X) if self.training else X)


@pytest.mark.parametrize(
    "params", [{"module": partial(Jitters, 4, 1)}, {"preprocessor": FunctionTransformer(jitter)}]
)
def test_the_users_own_draws_are_reproduced(params):
    first, before = regressor(**params).fit(X, Y), random.getstate()
    assert state_of(regressor(**params).fit(X, Y).module_) == state_of(first.module_)
    assert random.getstate() == before


def test_a_preprocessor_or_scorer_may_wait_for_other_fits():
    script = """
import faulthandler; faulthandler.dump_traceback_later(100, exit=True)
import joblib
from concurrent.futures import ThreadPoolExecutor
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import FunctionTransformer
from support import *
X, y = clean_values()
def in_a_thread(rows):
    ThreadPoolExecutor().submit(regressor().fit, X, y).result()
    return rows
def in_jobs(*_):
    return cross_val_score(regressor(), X, y, cv=2, n_jobs=2).mean()
with joblib.parallel_config(backend="threading"):  # as inside a worker
    model = regressor(preprocessor=FunctionTransformer(in_a_thread), scoring=in_jobs)
    print(model.fit(X, y).n_iter_)
"""
    assert python("-c", script) == "4\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_beside_a_fit_can_fit():
    script = """
import os, signal, threading
from support import *
torch.set_num_threads(1)
fitting, forked = threading.Event(), threading.Event()
pause = At(1, lambda net: (fitting.set(), forked.wait()))
threading.Thread(target=regressor(callbacks=[pause]).fit, args=clean_values()).start()
fitting.wait()
if not os.fork():
    signal.alarm(60)
    os._exit(regressor().fit(*clean_values()).n_iter_)
forked.set()
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert python("-c", script) == "4\n"


def test_predict_beside_a_refit_sees_one_fit_or_the_other():
    model = regressor(None, max_iter=2).fit(X, Y)
    expected = [model.predict(X), clone(model).fit(9 * X + 5, -Y).predict(X)]
    seen, done = [], threading.Event()

    def predict():
        while not done.is_set():
            seen.append(model.predict(X))

    with ThreadPoolExecutor() as pool:
        predicting = pool.submit(predict)
        for data in [(9 * X + 5, -Y), (X, Y)] * 3:
            model.fit(*data)
        done.set()
        predicting.result()
    assert seen
    assert all(any(np.array_equal(found, each) for each in expected) for found in seen)


def test_a_thread_that_first_uses_torch_during_a_fit_gets_all_its_threads():
    counts = []

    def count(net):
        with ThreadPoolExecutor() as pool:
            counts.extend([torch.get_num_threads(), pool.submit(torch.get_num_threads).result()])

    torch.set_num_threads(2)
    try:
        regressor(dense, callbacks=[At(2, count)]).fit(X, Y)
        assert [*counts, torch.get_num_threads()] == [1, 2, 2]
    finally:
        torch.set_num_threads(1)
