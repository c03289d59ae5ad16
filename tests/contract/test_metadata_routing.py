"""Weights, groups and validation rows reach the estimator through Pipelines and searches."""

import numpy as np
import pytest
import sklearn
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import NOISY_LABELS, NOISY_X, may_not_learn, patient_classifier

from sklearn_estop import EarlyStoppingSearchCV

X, LABELS = NOISY_X, NOISY_LABELS
WEIGHTS = np.linspace(0.1, 5, len(X))
GROUPS = np.arange(len(X)) % 15
SEARCHES = pytest.mark.parametrize("search", [GridSearchCV, EarlyStoppingSearchCV])


@pytest.fixture(autouse=True)
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def groups_on_both_sides(estimator, groups):
    held_out = np.isin(np.arange(len(groups)), estimator.validation_indices_)
    assert held_out.any()
    return len(set(groups[held_out]) & set(groups[~held_out]))


def test_sample_weight_passes_through_a_pipeline():
    scaler = StandardScaler().set_fit_request(sample_weight=False)
    pipeline = make_pipeline(scaler, patient_classifier().set_fit_request(sample_weight=True))
    found = pipeline.fit(X, LABELS, sample_weight=WEIGHTS)[-1].loss_curve_
    assert found == patient_classifier().fit(scaler.transform(X), LABELS, WEIGHTS).loss_curve_
    assert found != patient_classifier().fit(scaler.transform(X), LABELS).loss_curve_


def test_weights_that_were_not_requested_are_not_dropped_in_silence():
    with pytest.raises(UnsetMetadataPassedError, match="sample_weight"):
        make_pipeline(patient_classifier()).fit(X, LABELS, sample_weight=WEIGHTS)


def test_groups_reach_the_split_without_being_requested():
    pipeline = make_pipeline(StandardScaler(), patient_classifier())
    assert groups_on_both_sides(pipeline.fit(X, LABELS)[-1], GROUPS) > 0
    assert groups_on_both_sides(pipeline.fit(X, LABELS, groups=GROUPS)[-1], GROUPS) == 0


def test_cross_validation_gives_each_fit_its_own_rows_groups():
    options = {"params": {"groups": GROUPS}, "return_estimator": True, "return_indices": True}
    found = cross_validate(patient_classifier(), X, LABELS, cv=GroupKFold(3), **options)
    for estimator, train in zip(found["estimator"], found["indices"]["train"], strict=True):
        assert groups_on_both_sides(estimator, GROUPS[train]) == 0


@SEARCHES
def test_groups_reach_every_fit_of_a_search(search):
    def leaks(pipeline, X_test, y_test):
        in_train = ~np.isin(X[:, 0], X_test[:, 0])
        return groups_on_both_sides(pipeline[-1], GROUPS[in_train])

    pipeline = make_pipeline(StandardScaler(), patient_classifier())
    grid = {"earlystoppingclassifier__patience": [1, 3]}
    found = search(pipeline, grid, cv=GroupKFold(3), scoring=leaks).fit(X, LABELS, groups=GROUPS)
    assert found.cv_results_["mean_test_score"].tolist() == [0, 0]
    assert groups_on_both_sides(found.best_estimator_[-1], GROUPS) == 0


@pytest.mark.parametrize("search", [None, GridSearchCV, EarlyStoppingSearchCV])
@may_not_learn
def test_validation_rows_are_transformed_like_the_training_rows(search):
    raw = 50 * X + 1000
    model = make_pipeline(StandardScaler(), patient_classifier(), transform_input=["X_val"])
    if search:
        model = search(model, {"earlystoppingclassifier__patience": [1, 3]}, cv=2)
    given = {"y_val": LABELS[60:], "sample_weight_val": WEIGHTS[60:]}
    model.fit(raw[:60], LABELS[:60], X_val=raw[60:], **given)
    scaler, found = getattr(model, "best_estimator_", model)
    alone = patient_classifier(patience=found.patience)
    alone.fit(scaler.transform(raw[:60]), LABELS[:60], X_val=scaler.transform(raw[60:]), **given)
    assert found.validation_scores_ == alone.validation_scores_
    assert found.validation_indices_ is None
