"""When the search shares a run, and when it must not."""

import gc
import threading
import weakref

import numpy as np
import pytest
import torch
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import Pipeline as SamplingPipeline
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from skorch import callbacks
from support import (
    NOISY_LABELS,
    NOISY_X,
    PATIENT,
    PINNED,
    compare,
    dropping,
    may_not_learn,
    patient_classifier,
)
from torch import nn

from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingSearchCV
from sklearn_estop._model.snapshot import Snapshot
from sklearn_estop._search.fold import Fold

X, LABELS = NOISY_X, NOISY_LABELS
PATIENCE = {"patience": [1, 3, 6]}
SHARED, SEPARATE = 2, 6  # runs, for three candidates on two splits


def under(prefix, grid=PATIENCE):
    return {f"{prefix}__{name}": values for name, values in grid.items()}


def test_one_run_for_each_split_and_value_of_the_other_parameters():
    found = compare(patient_classifier(), PATIENCE | {"lr": [0.02, 0.1], "min_delta": [0, 0.1]})
    assert found.runs == 2 * SHARED
    assert len(set(found.search.cv_results_["mean_test_score"])) > 2


def test_equal_values_in_separate_grids_share():
    grids = [{"patience": [p], "lr": [float("0.1")]} for p in PATIENCE["patience"]]
    assert compare(patient_classifier(), grids).runs == SHARED


def test_the_builtin_module_shares():
    estimator = patient_classifier(
        module=None, module__hidden_layer_sizes=(8,), weight_averaging=True
    )
    assert compare(estimator, PATIENCE).runs == SHARED


def test_without_a_random_state_the_candidates_share_one_draw():
    search = EarlyStoppingSearchCV(
        patient_classifier(random_state=None, max_iter=500), PATIENCE, cv=2
    )
    results = search.fit(X, LABELS).cv_results_
    np.testing.assert_array_equal(results["mean_n_iter"] - results["mean_best_iter"], [1, 3, 6])
    assert (np.diff(results["split0_best_iter"]) >= 0).all()


def test_nested_pipelines_share():
    inner = Pipeline([("pca", PCA(4)), ("net", patient_classifier())])
    outer = Pipeline([("scale", StandardScaler()), ("inner", inner)])
    assert compare(outer, under("inner__net"), refit=True).runs == SHARED + 1


def test_a_pipeline_with_a_sampler_shares():
    steps = [("more", RandomOverSampler(random_state=0)), ("net", patient_classifier())]
    rare = (LABELS == 1) & (np.arange(len(X)) % 2 == 0)
    assert compare(SamplingPipeline(steps), under("net"), y=rare).runs == SHARED


def test_another_steps_parameter_of_the_same_name_is_no_stop_parameter():
    pipeline = Pipeline([("pca", PCA(4)), ("net", patient_classifier())])
    assert compare(pipeline, under("net") | {"pca__tol": [0.0, 0.1]}).runs == 2 * SHARED


def test_a_grid_may_swap_the_final_step():
    grids = [
        {"net": [LogisticRegression()], "net__max_iter": [50, 100]},
        {"net": [patient_classifier(), patient_classifier(lr=0.2)], **under("net")},
    ]
    found = compare(Pipeline([("scale", StandardScaler()), ("net", "passthrough")]), grids)
    assert found.runs == 2 * SHARED
    assert np.isnan(found.search.cv_results_["mean_n_iter"]).tolist() == [True] * 2 + [False] * 6


@pytest.mark.parametrize("params", [{"verbose": 1}, {"max_time": 1e6}, {"scoring": "roc_auc"}])
def test_ways_of_watching_share(params):
    assert compare(patient_classifier(**params), PATIENCE).runs == SHARED


def test_snapshots_on_disk_share(tmp_path):
    assert compare(patient_classifier(snapshot_dir=tmp_path), PATIENCE).runs == SHARED


def test_the_estimators_own_refit_trains_separately():
    assert compare(patient_classifier(refit=True), PATIENCE).runs == 2 * SEPARATE


class Anneal(callbacks.Callback):
    def on_epoch_begin(self, net, **kwargs):
        net.optimizer_.param_groups[0]["lr"] = 0.1 * (1 - len(net.history) / net.max_epochs)


class Recalibrate(callbacks.Callback):
    def on_train_end(self, net, **kwargs):
        net.module_.append(nn.Hardtanh(-0.5, 0.5))


@pytest.mark.parametrize(
    ("callback", "grid", "runs"),
    [
        (callbacks.LRScheduler("StepLR", step_size=2), {"max_iter": [2, 4, 6]}, SHARED),
        (("clip", callbacks.GradientNormClipping(0.1)), {"max_iter": [2, 4, 6]}, SHARED),
        (callbacks.EpochScoring("accuracy"), PATIENCE, SHARED),
        (Anneal(), PATIENCE, SHARED),
        (Anneal(), {"max_iter": [2, 4, 6]}, SEPARATE),
        (("anneal", Anneal), {"max_iter": [2, 4, 6]}, SEPARATE),
        (Recalibrate(), PATIENCE, SEPARATE),
    ],
)
def test_callbacks_share_unless_they_can_see_the_end(callback, grid, runs):
    assert compare(patient_classifier(callbacks=[callback]), grid).runs == runs


class Tempered(EarlyStoppingClassifier):
    def fit(self, X, y):
        super().fit(X, y)
        with torch.no_grad():
            self.module_[-1].weight /= 2
        return self


class Frugal(EarlyStoppingClassifier):
    def score(self, X, y):
        return super().score(X, y) - self.n_iter_


def test_a_subclass_with_its_own_fit_trains_separately():
    assert compare(Tempered(dropping, **PINNED | PATIENT), PATIENCE).runs == SEPARATE


def test_a_subclass_with_its_own_score_is_scored_for_each_candidate():
    assert compare(Frugal(dropping, **PINNED | PATIENT), PATIENCE, scoring=None).runs == SHARED


class Counting(nn.Module):
    def __init__(self, n_features, n_outputs):
        super().__init__()
        self.linear, self.calls = nn.Linear(n_features, n_outputs), 0

    def forward(self, x):
        self.calls += 1
        return self.linear(x) * (1 + self.calls % 5)


def test_scoring_leaves_no_mark_on_a_module_that_counts_its_calls():
    assert compare(patient_classifier(module=Counting), PATIENCE).runs == SHARED


class Remembering(nn.Module):
    """Holds a tensor with a gradient history, which `copy.deepcopy` refuses."""

    def __init__(self, n_features, n_outputs):
        super().__init__()
        self.linear = nn.Linear(n_features, n_outputs)

    def forward(self, x):
        if self.training:
            self.penalty = self.linear.weight.square().sum()
        return self.linear(x)


def test_a_module_that_keeps_an_activation_shares():
    found = compare(patient_classifier(module=Remembering), PATIENCE)
    assert found.runs == SHARED
    assert np.isfinite(found.search.cv_results_["mean_test_score"]).all()


class Locked(nn.Linear):
    def __init__(self, n_features, n_outputs):
        super().__init__(n_features, n_outputs)
        self.lock = threading.Lock()


def test_a_module_that_cannot_be_copied_trains_separately():
    found = compare(patient_classifier(Locked), PATIENCE)
    assert found.runs == SHARED + SEPARATE
    assert np.isfinite(found.search.cv_results_["mean_test_score"]).all()


def test_a_scorer_that_changes_the_model_does_not_disturb_the_run():
    def after_adapting(estimator, X, y):
        estimator.module_[0].requires_grad_(False)
        return estimator.partial_fit(X, y).predict_proba(X)[np.arange(len(y)), y].mean()

    assert (
        compare(patient_classifier(), PATIENCE, scoring=after_adapting).runs == SHARED + 6
    )  # its own


@pytest.mark.parametrize("scoring", ["accuracy", lambda estimator, X, y: estimator.score(X, y)])
def test_copies_of_the_weights_do_not_pile_up_with_the_candidates(monkeypatch, scoring):
    alive, counts = weakref.WeakSet(), []
    keep, score = Snapshot.__init__, Fold.score

    def counting(fold, estimator):
        alive.add(estimator.module_)
        counts.append(len(alive))
        return score(fold, estimator)

    monkeypatch.setattr(Snapshot, "__init__", lambda own, *args: alive.add(own) or keep(own, *args))
    monkeypatch.setattr(Fold, "score", counting)
    estimator = patient_classifier(lr=0.002, patience=None, tol=None)

    def peak(n_candidates):
        gc.collect()
        counts.clear()
        grid, split = {"max_iter": range(1, n_candidates + 1)}, [(range(60), range(60, 90))]
        gc.disable()  # they must go without its help
        try:
            EarlyStoppingSearchCV(estimator, grid, cv=split, scoring=scoring, refit=False).fit(
                X, LABELS
            )
        finally:
            gc.enable()
        assert len(counts) == n_candidates
        return max(counts)

    assert peak(30) == peak(3)


@may_not_learn
def test_the_candidates_of_a_run_hold_one_copy_of_a_module_instance():
    class Large(nn.Linear):
        pass

    def count(estimator, X, y):
        gc.collect()
        return sum(type(each) is Large for each in gc.get_objects())

    def most(n_candidates):
        grid, split = {"patience": range(1, n_candidates + 1)}, [(range(60), range(60, 90))]
        estimator = patient_classifier(Large(6, 2), lr=0.5)
        search = EarlyStoppingSearchCV(estimator, grid, cv=split, scoring=count, refit=False)
        return search.fit(X, LABELS).cv_results_["mean_test_score"].max()

    assert most(5) == most(2)
