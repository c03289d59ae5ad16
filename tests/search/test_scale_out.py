"""Searches and folds give the serial results in threads, in processes and on a Dask cluster."""

import os
from functools import partial
from unittest import mock

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from distributed import Client, LocalCluster
from joblib.externals.loky import get_reusable_executor
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import (
    NOISY_LABELS,
    NOISY_X,
    assert_same_results,
    builtin_classifier,
    may_not_learn,
    patient_classifier,
)

from sklearn_estop import EarlyStoppingCV, EarlyStoppingSearchCV

X, LABELS = NOISY_X, NOISY_LABELS
pytestmark = may_not_learn


@pytest.fixture(params=[EarlyStoppingSearchCV, GridSearchCV])
def kind(request):
    return request.param


def search(kind, scoring="neg_log_loss", **options):
    # Defined here, as in a notebook, so that the workers need not import this file.
    class WithDropout(torch.nn.Sequential):
        def __init__(self, n_features, n_outputs):
            first, last = torch.nn.Linear(n_features, 16), torch.nn.Linear(16, n_outputs)
            super().__init__(first, torch.nn.ReLU(), torch.nn.Dropout(0.3), last)

    pipeline = make_pipeline(StandardScaler(), patient_classifier(module=WithDropout, max_iter=500))
    grid = {"earlystoppingclassifier__patience": [1, 5], "earlystoppingclassifier__lr": [0.02, 0.1]}
    options = {"scoring": scoring, "cv": 3, "error_score": "raise"} | options
    return kind(pipeline, grid, **options).fit(X, LABELS)


@pytest.fixture(scope="module")
def processes():
    yield
    get_reusable_executor().shutdown()


@pytest.mark.usefixtures("processes")
@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_two_jobs_give_the_serial_results(kind, backend):
    with joblib.parallel_config(backend):
        assert_same_results(search(kind, n_jobs=2), search(kind))


@pytest.mark.usefixtures("processes")
def test_two_jobs_divide_the_cores(kind, monkeypatch):
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)

    def where(estimator, X, y):
        return {"threads": torch.get_num_threads(), "process": os.getpid()}

    results = search(kind, where, n_jobs=2, refit=False).cv_results_
    assert os.getpid() not in results["split0_test_process"]
    assert results["mean_test_threads"].max() <= max(1, joblib.cpu_count() // 2)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    options |= {"n_workers": 2, "threads_per_worker": 1, "memory_limit": None}
    options["local_directory"] = str(tmp_path_factory.mktemp("dask"))
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with mock.patch.dict(os.environ), LocalCluster(**options) as cluster:  # Dask sets variables
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)  # with one, joblib would not leave this process
        yield client


def test_a_dask_cluster_gives_the_serial_results(kind, client):
    def scorer(estimator, X, y):
        return {"loss": get_scorer("neg_log_loss")(estimator, X, y), "away": os.getpid() != here}

    here = os.getpid()
    with joblib.parallel_config("dask"):
        found = search(kind, scorer, n_jobs=-1, refit="loss").cv_results_
    assert found["mean_test_away"].all()
    for name, expected in search(kind).cv_results_.items():
        if name.endswith(("_test_score", "_iter", "_reason")):
            assert found[name.replace("score", "loss")].tolist() == expected.tolist()


@pytest.mark.parametrize("backend", ["threading", "loky", "dask"])
def test_folds_give_the_serial_results_and_warnings(backend, request):
    request.getfixturevalue("client" if backend == "dask" else "processes")
    frame = pd.DataFrame(X).assign(level=np.array(list("abc"))[np.arange(len(X)) % 3])
    estimator, found = builtin_classifier(max_iter=2, module__dropout=0.2), []
    for n_jobs in (1, 2):
        with joblib.parallel_config(backend), pytest.warns(ConvergenceWarning) as caught:
            folds = EarlyStoppingCV(estimator, 3, n_jobs=n_jobs).fit(frame, LABELS)
        told = [str(each.message) for each in caught if each.category is ConvergenceWarning]
        found.append((folds.oof_prediction_, folds.predict_proba(frame), told))
    np.testing.assert_equal(*found)


def test_the_results_survive_the_death_of_a_worker(client, tmp_path):
    def scorer(estimator, X, y, marker, here):
        # Midway: the first candidates are done, and a shared run has a candidate waiting.
        if os.getpid() != here and estimator[-1].lr == 0.1:
            try:
                with marker.open("x") as file:
                    file.write(str(os.getpid()))
                os._exit(1)
            except FileExistsError:
                pass
        return get_scorer("neg_log_loss")(estimator, X, y)

    marker = tmp_path / "died"
    scoring = partial(scorer, marker=marker, here=os.getpid())
    with joblib.parallel_config("dask"):
        found = search(EarlyStoppingSearchCV, scoring, n_jobs=-1)
    assert int(marker.read_text()) not in client.run(os.getpid).values()
    assert_same_results(found, search(EarlyStoppingSearchCV))
