"""EarlyStoppingCV among scikit-learn's tools."""

import numpy as np
import pytest
import sklearn
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from support import builtin_classifier, builtin_regressor, classifier, linear, regressor, values

from sklearn_estop import EarlyStoppingCV, EarlyStoppingSearchCV

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning"),
]
X, y = values(48)
GROUPS, WEIGHTS = np.arange(48) // 4, np.linspace(1, 3, 48)
QUICK = {"max_iter": 1, "lr": 0.1, "batch_size": -1, "weight_averaging": False}
QUICK |= {"module__hidden_layer_sizes": ()}
CHECKED = [EarlyStoppingCV(kind(**QUICK), 2) for kind in (builtin_classifier, builtin_regressor)]
EQUIVALENCE = [f"check_sample_weight_equivalence_on_{x}_data" for x in ("dense", "sparse")]


@estimator_checks.parametrize_with_checks(
    CHECKED,
    expected_failed_checks=lambda _: dict.fromkeys(
        EQUIVALENCE, "the built-in module's preparation counts rows"
    ),
)
def test_scikit_learns_checks_pass(estimator, check):
    if check.func.__name__.endswith(("_train", "_classes")):  # these want a model that has learnt
        estimator = sklearn.clone(estimator).set_params(
            estimator__max_iter=3, estimator__batch_size=16
        )
    check(estimator)


@pytest.mark.parametrize("kind", [classifier, regressor])
@pytest.mark.parametrize("check", EQUIVALENCE)
def test_weights_equal_repeated_rows_on_the_same_folds(kind, check):
    full_batch = kind(
        lambda n_features, n_outputs: linear(n_features, n_outputs).double(), batch_size=-1
    )
    getattr(estimator_checks, check)("EarlyStoppingCV", EarlyStoppingCV(full_batch))


@pytest.mark.parametrize("estimator", CHECKED, ids=["classifier", "regressor"])
def test_column_names_are_checked(estimator):
    estimator_checks.check_dataframe_column_names_consistency("EarlyStoppingCV", estimator)


def assert_got_groups_and_weights(fitted, rows):
    expected = sklearn.clone(fitted).fit(X[rows], y[rows], WEIGHTS[rows], groups=GROUPS[rows])
    np.testing.assert_array_equal(fitted.oof_prediction_, expected.oof_prediction_)


@pytest.mark.parametrize("asks", ["outer", "inner"])
def test_routing_delivers_groups_and_weights_that_either_estimator_asks_for(asks):
    with sklearn.config_context(enable_metadata_routing=True):
        folds = EarlyStoppingCV(regressor(max_iter=1), 2)
        params = {"groups": GROUPS, "sample_weight": WEIGHTS}
        options = {"cv": GroupKFold(2), "return_estimator": True, "return_indices": True}
        with pytest.raises(UnsetMetadataPassedError):
            cross_validate(folds, X, y, params=params, **options)
        asker = folds if asks == "outer" else folds.estimator
        asker.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        found = cross_validate(folds, X, y, params=params, **options)
    assert_got_groups_and_weights(found["estimator"][0], found["indices"]["train"][0])


def test_a_pipeline_and_a_search_pass_them_on_by_name():
    pipeline = Pipeline([("same", "passthrough"), ("cv", EarlyStoppingCV(regressor(), 2))])
    search = GridSearchCV(pipeline, {"cv__estimator__max_iter": [2]}, cv=2)
    fitted = search.fit(X, y, cv__groups=GROUPS, cv__sample_weight=WEIGHTS).best_estimator_[-1]
    assert fitted.n_iter_.tolist() == [2, 2]
    assert_got_groups_and_weights(fitted, slice(None))


def test_our_search_passes_groups_on_and_records_the_mean_epochs():
    folds, grid = EarlyStoppingCV(regressor(), 2), {"estimator__max_iter": [1, 2]}
    search = EarlyStoppingSearchCV(folds, grid, cv=GroupKFold(2))
    search.fit(X, y, groups=GROUPS, sample_weight=WEIGHTS)
    assert search.cv_results_["mean_n_iter"].tolist() == [1, 2]
    assert_got_groups_and_weights(search.best_estimator_, slice(None))


@pytest.mark.parametrize("routes", [False, True])
def test_an_earlier_step_gets_the_weights_only_if_it_asks(routes):
    with sklearn.config_context(enable_metadata_routing=routes):
        scaler = (
            StandardScaler().set_fit_request(sample_weight=True) if routes else StandardScaler()
        )
        folds = EarlyStoppingCV(make_pipeline(scaler, regressor(max_iter=1)), 2)
        member = folds.fit(X, y, WEIGHTS, groups=GROUPS).estimators_[0]
    train = np.delete(np.arange(48), member[-1].validation_indices_)
    expected = np.average(X[train], 0, WEIGHTS[train] if routes else None)
    np.testing.assert_allclose(member[0].mean_, expected, atol=1e-6)
