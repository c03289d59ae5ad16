"""Without metadata routing, our search still keeps groups apart in every fit's own split."""

import numpy as np
import pytest
import sklearn
from imblearn.pipeline import make_pipeline as make_resampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from support import (
    NOISY_LABELS,
    NOISY_VALUES,
    NOISY_X,
    assert_same_results,
    held_mask,
    patient_classifier,
    patient_regressor,
)

from sklearn_estop import EarlyStoppingSearchCV

X, LABELS = NOISY_X, NOISY_LABELS
GROUPS = np.arange(len(X)) % 15
OPTIONS = {"cv": GroupKFold(2), "scoring": "neg_log_loss", "error_score": "raise"}


def piped(last):
    return Pipeline([("scale", StandardScaler()), ("net", last)])


def divides_a_group(fitted, groups=GROUPS):
    held = held_mask(fitted, len(groups))
    return bool(set(groups[held]) & set(groups[~held]))


@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (patient_classifier(), {"patience": [1, 3]}),
        (piped(piped(patient_classifier())), {"net__net__patience": [1, 3]}),
        (piped(patient_classifier()), {"net": [patient_classifier(lr=0.1), LogisticRegression()]}),
    ],
    ids=["bare", "nested", "swapped"],
)
def test_it_equals_a_grid_search_with_routing(estimator, grid):
    ours = EarlyStoppingSearchCV(estimator, grid, **OPTIONS).fit(X, LABELS, groups=GROUPS)
    stock = GridSearchCV(estimator, grid, **OPTIONS)
    if "net" in grid:  # routing refuses to give groups to a Pipeline that has no use for them
        stock.set_params(param_grid={"net": grid["net"][:1]}, refit=False)
    with sklearn.config_context(enable_metadata_routing=True):
        stock.fit(X, LABELS, groups=GROUPS)
    assert ours.cv_results_["mean_test_score"][0] == stock.cv_results_["mean_test_score"][0]
    if stock.refit:
        assert_same_results(ours, stock)
        np.testing.assert_array_equal(ours.predict_proba(X), stock.predict_proba(X))


def test_a_candidate_that_brings_our_estimator_gets_them():
    search = EarlyStoppingSearchCV(piped(LogisticRegression()), {"net": [patient_classifier()]})
    search.set_params(**OPTIONS).fit(X, LABELS, groups=GROUPS.tolist())
    assert not divides_a_group(search.best_estimator_[-1])


def test_groups_under_the_steps_name_come_first():
    search = EarlyStoppingSearchCV(piped(patient_classifier()), {"net__patience": [1]}, **OPTIONS)
    own = np.arange(len(X)) // 9
    search.fit(X, LABELS, groups=GROUPS, net__groups=own)
    assert not divides_a_group(search.best_estimator_[-1], own)


def test_they_pass_a_transformed_target():
    model = TransformedTargetRegressor(patient_regressor(), transformer=StandardScaler())
    search = EarlyStoppingSearchCV(model, {"regressor__patience": [1]}, cv=GroupKFold(2))
    assert not divides_a_group(
        search.fit(X, NOISY_VALUES, groups=GROUPS).best_estimator_.regressor_
    )


def test_they_pass_a_wrapper_for_several_targets():
    search = EarlyStoppingSearchCV(MultiOutputRegressor(patient_regressor()), {}, cv=GroupKFold(2))
    fitted = search.fit(X, np.c_[NOISY_VALUES, -NOISY_VALUES], groups=GROUPS).best_estimator_
    assert not any(map(divides_a_group, fitted.estimators_))


def test_groups_that_cannot_follow_the_rows_are_named():
    model = make_resampling_pipeline(RandomUnderSampler(random_state=0), patient_classifier())
    with pytest.warns(UserWarning, match="groups cannot reach the validation split"):
        EarlyStoppingSearchCV(model, {}, **OPTIONS).fit(X, LABELS, groups=GROUPS)
