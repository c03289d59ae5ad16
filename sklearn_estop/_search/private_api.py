"""The parts of `GridSearchCV` that scikit-learn keeps private, and that the search reuses.

No other file touches them. They are looked up on use, so a change cannot break the import, and
`tests/search/test_like_grid_search.py` fails when one of them changes.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.model_selection import GridSearchCV, _validation


def read_settings(search: GridSearchCV) -> Any:
    """Check the search's parameters, and return one scorer for all its metrics."""
    search._validate_params()
    return search._get_scorers()[0]


def named_scorers(scorer: Any) -> dict[str, Any] | None:
    """Return the scorers by name, if `scoring` listed several."""
    return getattr(scorer, "_scorers", None)


def route(search: GridSearchCV, X: Any, params: dict[str, Any]) -> tuple[Any, Any, Any]:
    """Divide the arguments of `fit` among the splitter, the estimator and the scorer."""
    routed = search._get_routed_params_for_fit(_validation._check_method_params(X, params))
    return routed.splitter.split, routed.estimator.fit, routed.scorer.score


def take_rows(estimator: Any, X: Any, y: Any, rows: Any, train: Any = None) -> tuple[Any, Any]:
    """Index X and y. A precomputed kernel also keeps only the columns of the `train` rows."""
    return _validation._safe_split(estimator, X, y, rows, train)


def take_params(X: Any, params: Mapping[str, Any], rows: np.ndarray) -> dict[str, Any]:
    """Index the parameters that have one entry for each row of X."""
    return _validation._check_method_params(X, params, rows)


def score(estimator: Any, X: Any, y: Any, scorer: Any, params: Any, error_score: Any) -> Any:
    return _validation._score(estimator, X, y, scorer, params, error_score)


def tabulate(
    search: GridSearchCV, candidates: list[dict[str, Any]], fits: list[dict[str, Any]]
) -> dict[str, Any]:
    """Report failed fits and build `cv_results_`, from one record per candidate and split."""
    _validation._warn_or_raise_about_fit_failures(fits, search.error_score)
    if callable(search.scoring):
        _validation._insert_error_scores(fits, search.error_score)
    return search._format_results(candidates, search.n_splits_, fits)


def best_index(search: GridSearchCV, metric: str, results: dict[str, Any]) -> int:
    return search._select_best_index(search.refit, metric, results)


def check_refit_names_a_metric(search: GridSearchCV, scores: dict[str, Any]) -> None:
    search._check_refit_for_multimetric(scores)
