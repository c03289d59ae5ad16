"""Whatever the grid, the shared search reports what separate fits would."""

import warnings

import numpy as np
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from support import (
    NOISY_LABELS,
    NOISY_VALUES,
    NOISY_X,
    compare,
    patient_classifier,
    patient_regressor,
)

from sklearn_estop import EarlyStoppingSearchCV, rules

X, LABELS, VALUES = NOISY_X, NOISY_LABELS, NOISY_VALUES
STOP_VALUES = {
    "patience": [1, 2, 4, "auto", None],
    "min_delta": [0.0, 0.02, 0.3],
    "min_iter": [0, 3, 7],
    "tol": [None, 0.05, 0.5],
    "grad_tol": [None, "auto", 0.5],
    "param_tol": [None, 0.1],
    "tol_patience": [1, 2],
    "max_iter": [1, 3, 9],
    "rules": [None, [rules.SuccessiveIncreases(1, strip=2)], [rules.Patience(2, 0.1)]],
}
OTHER_VALUES = {"lr": [0.02, 0.2, 1e4], "module__dropout": [0.0, 0.3], "batch_size": [16, -1, 0]}
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(X)).astype(float)
GROUPS = np.arange(len(X)) // 3


@st.composite
def axes(draw, values, **sizes):
    names = draw(st.lists(st.sampled_from(sorted(values)), unique=True, **sizes))
    picks = {"min_size": 2, "max_size": 2, "unique_by": repr}
    return {name: draw(st.lists(st.sampled_from(values[name]), **picks)) for name in names}


def settings():
    return st.fixed_dictionaries(
        {
            "random_state": st.integers(0, 99),
            "max_iter": st.just(10),
            "module__norm": st.booleans(),
            "weight_averaging": st.booleans(),
            "validation_fraction": st.sampled_from([0.3, 0.3, 0.3, None]),
        }
    )


def last_of_the_best(results):
    ranks = next(column for name, column in results.items() if name.startswith("rank_"))
    return int(np.flatnonzero(ranks == 1)[-1])


def own_scorer(estimator, X, y, sample_weight=None):
    final = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    return estimator.score(X, y) - final.n_iter_ / 100 - final.max_iter / 1e4


@given(
    classify=st.booleans(),
    params=settings(),
    stops=axes(STOP_VALUES, min_size=1, max_size=2),
    others=axes(OTHER_VALUES, max_size=1),
    piped=st.booleans(),
    metrics=st.sampled_from(["default", "one", "several", "own"]),
    metadata=st.sampled_from(["none", "plain", "routed"]),
    refit=st.sampled_from([False, True, last_of_the_best]),
    error_score=st.sampled_from([np.nan, -7]),
    train_scores=st.booleans(),
)
def test_results_equal_those_of_grid_search(
    classify, params, stops, others, piped, metrics, metadata, refit, error_score, train_scores
):
    piped |= metadata == "plain"  # without routing, GridSearchCV passes groups on only by a prefix
    estimator = (patient_classifier if classify else patient_regressor)(**params)
    names = ["neg_log_loss", "accuracy"] if classify else ["r2", "neg_mean_absolute_error"]
    scorers = {name: get_scorer(name) for name in names}
    prefix = "net__" * piped
    # The second grid sets other names than the first, and always has fits that succeed.
    grids = [stops | others, {"patience": [1]}]
    grids = [{prefix + name: values for name, values in grid.items()} for grid in grids]
    fit_params = {
        "none": {},
        "plain": {f"{prefix}sample_weight": WEIGHTS, "groups": GROUPS, f"{prefix}groups": GROUPS},
        "routed": {"sample_weight": WEIGHTS, "groups": GROUPS},
    }[metadata]
    with sklearn.config_context(enable_metadata_routing=metadata == "routed"):
        scaler = StandardScaler()
        if metadata == "routed":
            estimator.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
            scaler.set_fit_request(sample_weight=False)
            for scorer in scorers.values():
                scorer.set_score_request(sample_weight=True)
        if piped:
            estimator = Pipeline([("scale", scaler), ("net", estimator)])
        scoring = {"one": scorers[names[0]], "several": scorers, "own": own_scorer}.get(metrics)
        found = compare(
            estimator,
            grids,
            y=LABELS if classify else VALUES,
            fit_params=fit_params,
            cv=2 if metadata == "none" else GroupKFold(2),
            scoring=scoring,
            refit=names[0] if metrics == "several" and refit is True else refit,
            error_score=error_score,
            return_train_score=train_scores,
        )
    if not others:
        assert found.runs == 2 + bool(refit)


@given(params=settings(), stops=axes(STOP_VALUES, min_size=1, max_size=2))
def test_stop_columns_are_the_attributes_of_separate_fits(params, stops):
    estimator, splits = patient_classifier(**params), list(KFold(2).split(X))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "(?s).*(fits failed|non-finite)")
        grids = [stops, {"patience": [2]}]
        results = EarlyStoppingSearchCV(estimator, grids, cv=splits, refit=False).fit(X, LABELS)
        results = results.cv_results_
        for row, candidate in enumerate(results["params"]):
            try:
                fits = [
                    clone(estimator).set_params(**candidate).fit(X[train], LABELS[train])
                    for train, _ in splits
                ]
            except ValueError:  # a rule that needs validation rows
                assert np.isnan(results["mean_n_iter"][row])
                assert results["split0_stop_reason"][row] is None
                continue
            for name in ("n_iter", "best_iter", "stop_reason"):
                expected = [getattr(fit, f"{name}_") for fit in fits]
                assert [results[f"split{i}_{name}"][row] for i in range(2)] == expected
                if name != "stop_reason":
                    assert results[f"mean_{name}"][row] == np.mean(expected)
                    assert results[f"std_{name}"][row] == np.std(expected)
