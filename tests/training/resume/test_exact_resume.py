"""Killed at any moment and resumed, a fit ends as an unbroken one does."""

import os
import pickle
import random
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch import callbacks as builtin
from support import (
    TESTS,
    Flow,
    Killed,
    Pairs,
    Stateful,
    counting_steps,
    dense,
    dropping,
    linear,
    outcome,
    regressor,
    seeded,
    values,
)
from torch import nn, optim
from torch.utils.data import DataLoader

from sklearn_estop import EarlyStoppingRegressor, EarlyStoppingSearchCV, rules
from sklearn_estop._training.resume import store

X, Y = values(60)
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(autouse=True, scope="module")
def saving_at_every_record():
    with mock.patch.object(store, "_FOR_THE_STATE", (1e9, 1)), mock.patch.object(os, "fsync"):
        yield


def assert_resumes(estimator, *kills, data=(X, Y), between_steps=True, **fit_params):
    """Each kill comes after that share of the steps of an unbroken fit."""
    with counting_steps() as unbroken:
        expected = outcome(clone(estimator).fit(*data, **fit_params))
    pause = mock.patch.object(store, "_SECONDS_BETWEEN_STEPS", 0 if between_steps else 1e9)
    with tempfile.TemporaryDirectory() as folder, pause:
        estimator = clone(estimator).set_params(snapshot_dir=folder, resume=True)
        taken = 0
        for share in kills:
            with counting_steps(int(share * len(unbroken))) as steps, suppress(Killed):
                clone(estimator).fit(*data, **fit_params)
            taken += len(steps)
        with counting_steps() as steps:
            assert outcome(estimator.fit(*data, **fit_params)) == expected
    assert not between_steps or taken + len(steps) == len(unbroken)


class Noisy(nn.Module):
    """Has a counter that is no buffer, and draws from every kind of generator."""

    def __init__(self):
        super().__init__()
        self.inner, self.calls, self.rng = dense(dropout=0.2), 0, np.random.default_rng(0)

    def forward(self, x):
        if not self.training:
            return self.inner(x)
        self.calls += 1
        noise = np.random.normal() + random.random() + self.rng.normal() + self.calls % 3
        return self.inner(x + 0.1 * noise)


class Shrinking(builtin.Callback):
    """Edits a weight between batches, by a factor that it keeps."""

    def __init__(self):
        self.factors = [0.9]

    def on_batch_end(self, net, training, **kwargs):
        if training:
            self.factors.append(self.factors[-1] ** 0.9)
            next(net.module_.parameters()).data.mul_(self.factors[-1])


MODULES = [
    {"module": Stateful},
    {"module": Noisy},
    {"module": dropping, "module__norm": True},
    {"module": None},
]
OPTIMIZERS = [
    {"optimizer": None, "lr": "auto"},
    {"optimizer": optim.Adam, "lr": 0.1},
    {"optimizer": optim.SGD, "lr": 0.05, "optimizer__momentum": 0.9},
    {"optimizer": optim.LBFGS, "lr": 0.2, "optimizer__max_iter": 2, "batch_size": -1},
]
CALLBACKS = [
    [],
    [builtin.LRScheduler("StepLR", step_size=2, gamma=0.5)],
    [builtin.LRScheduler("LambdaLR", lr_lambda=lambda n: 0.9**n, step_every="batch")],
    [builtin.LRScheduler("ReduceLROnPlateau", patience=0, threshold=0.2)],
    [builtin.Freezer("*bias", at=2), builtin.EarlyStopping("train_loss", 2, threshold=0.2)],
    [Shrinking()],
]
STOPS = [
    {},
    {"patience": "auto"},
    {"patience": 2, "min_delta": 0.05},
    {"validation_fraction": None, "tol": 0.1, "grad_tol": 0.1, "param_tol": 0.01},
    {"rules": [rules.Patience(2, smoothing=0.5), rules.ProgressQuotient(1, strip=2)]},
]


@settings(max_examples=2 * settings().max_examples)
@given(
    *map(st.sampled_from, (MODULES, OPTIMIZERS, CALLBACKS, STOPS, ["auto", 2, 7])),
    st.booleans(),
    st.lists(st.floats(0.1, 0.9), min_size=1, max_size=2),
    st.booleans(),
)
def test_a_killed_fit_ends_with_the_same_bits_history_and_stop(
    module, optimizer, callbacks, stop, check_every, averaging, kills, between_steps
):
    params = {"callbacks": callbacks, "check_every": check_every, "weight_averaging": averaging}
    estimator = regressor(**module | optimizer | stop | params, max_iter=5)
    assert_resumes(estimator, *kills, between_steps=between_steps)


def jitter(row, x, y):
    return x + np.float32(0.1 * np.random.normal()), y


def shaken(x, y):
    return x + 0.1 * torch.randn_like(x), y


def half_frozen():
    return nn.Sequential(nn.Linear(4, 2048).requires_grad_(False), nn.Linear(2048, 1))


OTHERS = {
    "refit": {"refit": True, "check_every": 2},
    "lazy": {"module": lambda: nn.Sequential(nn.LazyLinear(8), nn.LazyBatchNorm1d(), dense(8))},
    "frozen": {"module": seeded(half_frozen)},
    "augment": {"augment": shaken},
    "float16": {"precision": "float16"},
    "scorer": {"scoring": "neg_mean_absolute_error"},
    "own criterion": {"criterion": lambda out, y: (out - y).abs().mean(), "scale_target": True},
    "a handle for each epoch": {"callbacks": [builtin.ProgressBar(batches_per_epoch=4)]},
    "L-BFGS finishes": {
        **{"module": linear, "optimizer": None, "lr": 0.2},
        **{"validation_fraction": None, "max_iter": 14},
    },
}


@pytest.mark.parametrize("name", OTHERS)
def test_so_does_one_with_other_options(name):
    assert_resumes(regressor(**OTHERS[name]), 0.45, 0.4)


def test_a_run_goes_on_within_the_last_stage_of_convergence(tmp_path):
    estimator = regressor(**OTHERS["L-BFGS finishes"])
    expected = outcome(clone(estimator).fit(X, Y))
    estimator.set_params(snapshot_dir=tmp_path, resume=True, max_iter=12).fit(X, Y)
    assert estimator.history_["lr"][-1] == 1
    assert outcome(estimator.set_params(max_iter=14).fit(X, Y)) == expected


SOURCES = {
    "frame": (pd.DataFrame(X).assign(kind=list("abc") * 20).rename(columns=str), Y),
    "random dataset": (Pairs(X, Y, jitter),),
    "stream": (Flow(X, Y),),
    "loader": (DataLoader(Pairs(X, Y), 16, shuffle=True),),
}


@pytest.mark.parametrize("name", SOURCES)
def test_so_does_one_on_other_data(name):
    estimator = regressor(None if name == "frame" else dropping)
    X_val = {"X_val": X[:9], "y_val": Y[:9]} if name in ("stream", "loader") else {}
    assert_resumes(estimator, 0.45, data=SOURCES[name], **X_val)


def test_so_does_a_warm_start(tmp_path):
    first = regressor(dropping, weight_averaging=True).fit(X, Y).set_params(warm_start=True)
    killed, resumed, unbroken = (pickle.loads(pickle.dumps(first)) for _ in range(3))
    with counting_steps(7), suppress(Killed):
        killed.set_params(snapshot_dir=tmp_path, resume=True).fit(X, Y)
    with counting_steps() as steps:
        resumed.set_params(snapshot_dir=tmp_path, resume=True).fit(X, Y)
    assert (outcome(resumed), len(steps)) == (outcome(unbroken.fit(X, Y)), 6)


@pytest.mark.parametrize("check_every", ["auto", 2])
@pytest.mark.parametrize(
    ("first", "second"),
    [({"patience": 1}, {"patience": 4}), ({"max_iter": 3}, {"max_iter": 6}), ({}, {})],
)
def test_a_finished_run_goes_on_as_a_longer_one_would(tmp_path, first, second, check_every):
    estimator = regressor(dropping, lr=0.1, max_iter=9, check_every=check_every)
    expected = clone(estimator).set_params(**second).fit(X, Y)
    estimator.set_params(snapshot_dir=tmp_path, resume=True)
    short = clone(estimator).set_params(**first).fit(X, Y)
    stored = short.snapshot_path_.read_bytes()
    with counting_steps() as steps:
        assert outcome(estimator.set_params(**second).fit(X, Y)) == outcome(expected)
    assert len(steps) == expected.n_steps_ - short.n_steps_
    assert first == second or short.snapshot_path_.read_bytes() == stored


def test_a_run_that_went_further_is_not_taken_for_a_shorter_one(tmp_path):
    estimator = regressor(snapshot_dir=tmp_path, resume=True, max_iter=6).fit(X, Y)
    assert outcome(estimator.set_params(max_iter=3).fit(X, Y)) == outcome(
        regressor(max_iter=3).fit(X, Y)
    )


def test_calls_that_max_time_cuts_off_add_up_to_the_whole_run(tmp_path):
    estimator = regressor(dropping, snapshot_dir=tmp_path, resume=True, max_time=1e-9)
    assert [estimator.fit(X, Y).n_steps_ for _ in range(4)] == [1, 2, 3, 4]
    expected = regressor(dropping).fit(X, Y)
    assert outcome(estimator.set_params(max_time=None).fit(X, Y)) == outcome(expected)


@pytest.mark.parametrize("kind", [GridSearchCV, EarlyStoppingSearchCV])
def test_each_fit_of_a_search_over_a_pipeline_goes_on_without_a_seed(tmp_path, kind):
    def search(**params):
        pipeline = make_pipeline(StandardScaler(), regressor(**params))
        grid = {"earlystoppingregressor__lr": [0.01, 0.1]}
        return kind(pipeline, grid, cv=2, error_score="raise").fit(X, Y)

    lasting = {"snapshot_dir": tmp_path, "resume": True, "random_state": None}
    with counting_steps(21), suppress(Killed):
        search(**lasting)
    with counting_steps() as steps:
        found = search(**lasting)
    (seed,) = (int(path.name) for path in (tmp_path / "seed").iterdir())
    with counting_steps() as unbroken:
        expected = search(random_state=seed)
    assert len(steps) == len(unbroken) - 20
    np.testing.assert_array_equal(*(s.cv_results_["mean_test_score"] for s in (found, expected)))
    np.testing.assert_array_equal(found.predict(X), expected.predict(X))


SCRIPT = """
import os, pickle, sys, warnings
from support import *
warnings.simplefilter("ignore", ConvergenceWarning)
folder, *deaths = sys.argv[1:]
estimator = EarlyStoppingRegressor(
    Stateful, snapshot_dir=folder, resume=True, max_iter=8, check_every=2, patience=None, tol=None
)
if not deaths:
    with counting_steps() as steps:
        print(pickle.dumps((outcome(estimator.fit(*values(60))), len(steps))).hex())
for death in deaths:
    if not (child := os.fork()):
        with counting_steps(7, lambda: os.kill(os.getpid(), int(death))):
            estimator.fit(*values(60))
        os._exit(0)
    assert os.waitpid(child, 0)[1] == int(death)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_new_process_goes_on_after_sigkill_and_sigterm(tmp_path):
    for deaths in ([signal.SIGKILL, signal.SIGTERM], []):
        command = [sys.executable, "-c", SCRIPT, tmp_path, *(str(int(d)) for d in deaths)]
        ran = subprocess.run(command, cwd=TESTS, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
    found, n_steps = pickle.loads(bytes.fromhex(ran.stdout))
    (seed,) = (int(path.name) for path in (tmp_path / "seed").iterdir())
    params = {"max_iter": 8, "check_every": 2, "patience": None, "tol": None, "random_state": seed}
    expected = EarlyStoppingRegressor(Stateful, **params).fit(X, Y)
    assert (found, n_steps) == (outcome(expected), expected.n_steps_ - 12)
