"""The search stands in for `GridSearchCV`, also where it leans on scikit-learn's private parts."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.callback import FitCallback, ProgressBar, ScoringMonitor
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import NOISY_LABELS, NOISY_X, compare, fit_watched, may_not_learn, patient_classifier

from sklearn_estop import EarlyStoppingSearchCV

X, LABELS = NOISY_X, NOISY_LABELS
PATIENCE = {"patience": [1, 3, 6]}


def test_it_takes_the_arguments_of_grid_search():
    assert str(inspect.signature(EarlyStoppingSearchCV)) == str(inspect.signature(GridSearchCV))


@parametrize_with_checks(
    [
        EarlyStoppingSearchCV(
            LogisticRegression(), {"alpha": [10.0, 1.0]}, cv=2, error_score="raise"
        )
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_refitted_search_predicts_and_survives_a_pickle():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    search = pickle.loads(
        pickle.dumps(compare(patient_classifier(), PATIENCE, frame, refit=True).search)
    )
    alone = patient_classifier(**search.best_params_).fit(frame, LABELS)
    np.testing.assert_array_equal(search.predict_proba(frame), alone.predict_proba(frame))
    assert search.feature_names_in_.tolist() == list("abcdef")
    assert search.score(frame, LABELS) == search.scorer_(alone, frame, LABELS)
    assert len(pd.DataFrame(search.cv_results_)) == 3


@may_not_learn
def test_it_nests_in_cross_validation():
    ours, stock = (
        cross_val_score(kind(patient_classifier(), PATIENCE, cv=2), X, LABELS, cv=2)
        for kind in (EarlyStoppingSearchCV, GridSearchCV)
    )
    np.testing.assert_array_equal(ours, stock)


def test_a_precomputed_kernel_is_cut_on_both_axes():
    found = compare(SVC(kernel="precomputed"), {"C": [0.1, 1]}, X @ X.T, scoring=None, refit=True)
    assert found.search.best_score_ > 0.5


def test_an_estimator_without_a_target():
    grid = {"n_clusters": [2, 5]}
    found = compare(KMeans(random_state=0), grid, y=None, scoring=None, refit=True)
    assert found.search.best_params_ == {"n_clusters": 5}


def test_a_scorer_that_returns_several_metrics_with_a_failing_candidate():
    def both(estimator, X, y):
        return {"accuracy": estimator.score(X, y), "thrift": -estimator.n_iter_}

    found = compare(
        patient_classifier(),
        {"patience": [0, 1, 3]},
        scoring=both,
        refit="thrift",
        return_train_score=True,
    )
    assert found.search.best_params_ == {"patience": 1}


def test_a_scorer_that_takes_no_weights_is_reported():
    scoring = {"plain": make_scorer(lambda y, found: accuracy_score(y, found)), "auc": "roc_auc"}
    weights = {"sample_weight": np.linspace(1, 2, len(X))}
    found = compare(patient_classifier(), PATIENCE, fit_params=weights, scoring=scoring)
    assert any("does not support sample_weight" in text for _, text in found.warnings)


def test_validation_rows_are_routed_and_transformed():
    given = {"X_val": X[70:], "y_val": LABELS[70:]}
    with sklearn.config_context(enable_metadata_routing=True):
        steps = [("scale", StandardScaler()), ("net", patient_classifier())]
        pipeline = Pipeline(steps, transform_input=["X_val"])
        found = compare(pipeline, {"net__patience": [1, 3]}, X[:70], LABELS[:70], given, refit=True)
    assert found.runs == 3
    assert found.search.best_estimator_[-1].validation_indices_ is None


def test_a_callable_refit_can_read_the_epochs():
    def quickest(results):
        return int(results["mean_n_iter"].argmin())

    search = EarlyStoppingSearchCV(
        patient_classifier(), {"patience": [5, 1, 3]}, cv=2, refit=quickest
    )
    assert search.fit(X, LABELS).best_estimator_.patience == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_jobs": "many"}, "'n_jobs' parameter"),
        ({"error_score": "ignore"}, "'error_score' parameter"),
        ({"scoring": ["accuracy", "roc_auc"]}, "refit must be set"),
        ({"scoring": lambda *_: {"a": 1.0}}, "refit must be set"),
        ({"param_grid": {"max_epochs": [1]}}, "use max_iter"),
        ({"param_grid": []}, "No fits were performed"),
        ({"cv": []}, "No fits were performed"),
    ],
)
def test_bad_settings_are_named(options, message):
    search = EarlyStoppingSearchCV(patient_classifier(), PATIENCE, cv=2).set_params(**options)
    with pytest.raises(ValueError, match=message):
        search.fit(X, LABELS)


def test_verbose_prints_a_line_for_each_candidate_and_split(capsys):
    search = EarlyStoppingSearchCV(patient_classifier(), PATIENCE, cv=2)
    search.fit(X, LABELS)
    assert capsys.readouterr().out == ""
    results = search.set_params(verbose=2).fit(X, LABELS).cv_results_
    header, first, *rest = capsys.readouterr().out.splitlines()
    assert header == "Fitting 2 folds for each of 3 candidates, in 2 runs"
    assert first.startswith(
        f"[CV 1/2] END patience=1; score={results['split0_test_score'][0]:.3f}; "
        f"stopped by patience after epoch {results['split0_n_iter'][0]:.0f}"
    )
    assert len(rest) == 5


class Listener(FitCallback):
    def __init__(self):
        self.ended = []

    def setup(self, estimator, context):
        pass

    def on_fit_task_begin(self, estimator, context):
        pass

    def on_fit_task_end(self, estimator, context):
        self.ended.append((context.task_name, context.task_id))

    def teardown(self, estimator, context):
        self.ended.append("teardown")


def test_its_callbacks_hear_what_those_of_grid_search_do():
    ours, stock = Listener(), Listener()
    EarlyStoppingSearchCV(patient_classifier(), PATIENCE, cv=2).set_callbacks(ours).fit(X, LABELS)
    GridSearchCV(patient_classifier(), PATIENCE, cv=2).set_callbacks(stock).fit(X, LABELS)
    assert ours.ended == stock.ended
    assert len(ours.ended) == 10


def test_a_progress_bar_does_not_prevent_sharing(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "250")
    pipeline = Pipeline([("scale", StandardScaler()), ("net", patient_classifier())])
    search = EarlyStoppingSearchCV(
        pipeline, {"net__patience": [1, 3]}, cv=2, scoring=lambda model, X, y: model.score(X, y)
    )
    assert fit_watched(search.set_callbacks(ProgressBar()), X, LABELS, {}).runs == 3
    assert "100%" in capsys.readouterr().out


def test_a_monitor_on_the_estimator_logs_every_candidates_fit():
    monitor = ScoringMonitor(scoring_train="accuracy")
    estimator = patient_classifier().set_callbacks(monitor)
    results = EarlyStoppingSearchCV(estimator, PATIENCE, cv=2, refit=False).fit(X, LABELS)
    logged = len(monitor.get_logs().train_scores)
    assert logged >= 2 * results.cv_results_["mean_n_iter"].sum()
