"""The estimators inside scikit-learn's meta-estimators and inspection tools."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import loguniform
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import (
    BaggingClassifier,
    BaggingRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss, recall_score
from sklearn.model_selection import (
    HalvingGridSearchCV,
    KFold,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
    cross_val_predict,
    learning_curve,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support import builtin_classifier, builtin_regressor

from sklearn_estop import EarlyStoppingRegressor


def draw(n_rows, seed):
    """Column 0 acts as a square, column 1 linearly and column 2 not at all."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n_rows, 3))
    values = X[:, 0] ** 2 + 0.5 * X[:, 1] + 0.1 * rng.normal(size=n_rows)
    return X, values, np.where(values > 1.2, "high", "low")


X, VALUES, LABELS = draw(400, 0)
X_NEW, VALUES_NEW, LABELS_NEW = draw(600, 1)


def test_a_pipeline_equals_its_steps():
    pipeline = make_pipeline(StandardScaler(), builtin_classifier()).fit(X, LABELS)
    scaler = StandardScaler().fit(X)
    alone = builtin_classifier().fit(scaler.transform(X), LABELS)
    np.testing.assert_array_equal(
        pipeline.predict_proba(X_NEW), alone.predict_proba(scaler.transform(X_NEW))
    )
    assert pipeline.score(X_NEW, LABELS_NEW) > 0.9


@pytest.mark.parametrize("output", ["sparse", "default", "pandas", "polars"])
def test_a_column_transformer_in_each_output_format(output):
    frame = pd.DataFrame({"x": X[:, 1], "side": np.where(X[:, 0] > 0, "right", "left")})
    y = X[:, 1] + 3 * (X[:, 0] > 0)
    encoder = OneHotEncoder(sparse_output=output == "sparse")
    columns = ColumnTransformer(
        [("number", StandardScaler(), ["x"]), ("level", encoder, ["side"])], sparse_threshold=1
    )
    pipeline = make_pipeline(columns, builtin_regressor())
    if output != "sparse":
        pipeline.set_output(transform=output)
    assert pipeline.fit(frame, y).score(frame, y) > 0.98
    if output in ("pandas", "polars"):
        assert list(pipeline[-1].feature_names_in_) == list(columns.get_feature_names_out())


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_the_global_output_setting_does_not_change_the_model(output):
    frame = pd.DataFrame(X, columns=list("abc")).assign(level=np.where(X[:, 2] > 0, "up", "down"))
    with config_context(transform_output=output):
        found = builtin_regressor().fit(frame, VALUES).predict(frame)
    np.testing.assert_array_equal(found, builtin_regressor().fit(frame, VALUES).predict(frame))


def test_a_random_search_reaches_the_module_and_the_stop_parameters():
    space = {
        "module__hidden_layer_sizes": [(4,), (32,)],
        "lr": loguniform(5e-3, 5e-2),
        "patience": [2, 5],
    }
    search = RandomizedSearchCV(builtin_regressor(), space, n_iter=4, cv=2, random_state=0).fit(
        X, VALUES
    )
    assert len(set(search.cv_results_["mean_test_score"])) == 4
    alone = builtin_regressor(**search.best_params_).fit(X, VALUES)
    np.testing.assert_array_equal(search.predict(X_NEW), alone.predict(X_NEW))
    assert search.score(X_NEW, VALUES_NEW) > 0.9


@pytest.mark.parametrize(
    "budget",
    [
        {"resource": "n_samples", "min_resources": 200},
        {"resource": "max_iter", "min_resources": 10, "max_resources": 20},
    ],
)
def test_a_halving_search_drops_the_useless_step_sizes(budget):
    estimator = builtin_regressor(patience=None, tol=None, max_iter=20)
    grid = {"lr": [1e-7, 1e-6, 1e-5, 0.02]}
    search = HalvingGridSearchCV(estimator, grid, factor=2, cv=2, random_state=0, **budget)
    search.fit(X, VALUES)
    assert search.n_candidates_ == [4, 2]
    assert search.best_params_["lr"] == 0.02


def test_cross_val_predict_equals_a_fit_for_each_fold():
    found = cross_val_predict(builtin_classifier(), X, LABELS, cv=KFold(2), method="predict_proba")
    for train, test in KFold(2).split(X):
        alone = builtin_classifier().fit(X[train], LABELS[train])
        np.testing.assert_array_equal(found[test], alone.predict_proba(X[test]))


@pytest.mark.parametrize("incremental", [False, True])
def test_the_learning_curve_rises(incremental):
    options = {"train_sizes": [0.1, 1.0], "cv": 2, "exploit_incremental_learning": incremental}
    _, _, scores = learning_curve(builtin_regressor(batch_size=8), X, VALUES, **options)
    assert scores[1].mean() > max(0.3, scores[0].mean())


@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
def test_calibration_mends_a_timid_model(method):
    timid = builtin_classifier(
        optimizer=torch.optim.Adam, lr=0.002, patience=None, tol=None, max_iter=8
    )
    calibrated = CalibratedClassifierCV(timid, method=method, cv=3).fit(X, LABELS)
    before = log_loss(LABELS_NEW, clone(timid).fit(X, LABELS).predict_proba(X_NEW))
    assert log_loss(LABELS_NEW, calibrated.predict_proba(X_NEW)) < before


def test_threshold_tuning_finds_the_rare_class():
    rng = np.random.default_rng(0)
    y, y_new = (rng.logistic(size=len(v)) + v > 4.5 for v in (VALUES, VALUES_NEW))
    tuned = TunedThresholdClassifierCV(builtin_classifier(), scoring="balanced_accuracy", cv=2).fit(
        X, y
    )
    assert tuned.best_threshold_ < 0.5
    plain = recall_score(y_new, tuned.estimator_.predict(X_NEW))
    assert recall_score(y_new, tuned.predict(X_NEW)) > plain + 0.2


def test_stacking_leans_on_the_model_that_sees_the_square():
    stack = StackingRegressor([("net", builtin_regressor()), ("line", LinearRegression())], cv=2)
    net, line = stack.fit(X, VALUES).final_estimator_.coef_
    assert net > 0.9 > 0.1 > abs(line)
    stack = StackingClassifier(
        [("net", builtin_classifier()), ("line", LogisticRegression())], cv=2
    )
    assert stack.fit(X, LABELS).score(X_NEW, LABELS_NEW) > 0.9


@pytest.mark.parametrize("classify", [True, False])
def test_voting_averages_its_members(classify):
    make, y, method = (
        (builtin_classifier, LABELS, "predict_proba")
        if classify
        else (builtin_regressor, VALUES, "predict")
    )
    members = [(f"seed{seed}", make(random_state=seed)) for seed in range(2)]
    vote = VotingClassifier(members, voting="soft") if classify else VotingRegressor(members)
    first, second = (getattr(clone(member).fit(X, y), method)(X_NEW) for _, member in members)
    assert not np.allclose(first, second)
    found = getattr(vote.fit(X, y), method)(X_NEW)
    np.testing.assert_allclose(found, (first + second) / 2, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "make", "y", "y_new"),
    [
        (BaggingClassifier, builtin_classifier, LABELS, LABELS_NEW),
        (BaggingRegressor, builtin_regressor, VALUES, VALUES_NEW),
    ],
)
def test_bagging_validates_each_member_on_rows_of_its_own_bag(kind, make, y, y_new):
    bag = kind(make(), n_estimators=3, random_state=0).fit(X, y)
    assert bag.score(X_NEW, y_new) > 0.9
    assert len({member.random_state for member in bag.estimators_}) == 3
    for member, drawn in zip(bag.estimators_, bag.estimators_samples_, strict=True):
        assert set(member.validation_indices_) <= set(drawn)


def test_a_transformed_target():
    model = TransformedTargetRegressor(builtin_regressor(), func=np.log, inverse_func=np.exp)
    found = model.fit(X, np.exp(VALUES)).predict(X_NEW)
    assert np.median(np.abs(found / np.exp(VALUES_NEW) - 1)) < 0.15


@pytest.fixture(scope="module")
def fitted():
    return builtin_regressor().fit(pd.DataFrame(X, columns=["square", "line", "noise"]), VALUES)


def test_permutation_importance_ranks_the_columns(fitted):
    frame = pd.DataFrame(X_NEW, columns=fitted.feature_names_in_)
    found = permutation_importance(fitted, frame, VALUES_NEW, random_state=0).importances_mean
    assert found[0] > found[1] > 0.2 > 0.02 > abs(found[2])


def test_shap_names_the_columns_of_a_mixed_frame_and_finds_their_effects():
    import shap  # slow to import

    rng = np.random.default_rng(0)
    towns = rng.choice(["Oslo", "Bergen"], 400)
    frame = pd.DataFrame({"area": rng.normal(size=400), "town": towns, "noise": rng.random(400)})
    effects = np.c_[frame["area"], 3 * (towns == "Oslo"), np.zeros(400)]
    frame.loc[::7, "noise"] = np.nan
    model = EarlyStoppingRegressor(random_state=0).fit(frame, effects.sum(1) + rng.random(400))
    found = shap.KernelExplainer(model.predict, frame[:20], keep_index=True)(frame[20:25])
    assert found.feature_names == ["area", "town", "noise"]
    np.testing.assert_allclose(found.values, effects[20:25] - effects[:20].mean(0), atol=0.2)
    totals = found.base_values + found.values.sum(1)
    np.testing.assert_allclose(totals, model.predict(frame[20:25]), atol=1e-4)


def test_partial_dependence_recovers_the_square(fitted):
    frame = pd.DataFrame(X_NEW, columns=fitted.feature_names_in_)
    found = partial_dependence(fitted, frame, ["square"], grid_resolution=9)
    offset = found["average"][0] - found["grid_values"][0] ** 2
    assert np.ptp(offset) < 0.5  # of a range of over 3
