"""The search: plan the runs, make them, tabulate, refit."""

import time
from itertools import product
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.utils.parallel import Parallel, delayed

from .._data.frames import without_views
from .._estimators.sklearn_callbacks import Task, only_shows_progress
from . import private_api
from .fold import Fold, Outcome, Problem
from .grouping import configured, group
from .routing import with_groups
from .rows import labels_for, splittable, stand_in
from .shared_run import SharedRun


class EarlyStoppingSearchCV(GridSearchCV):
    """A `GridSearchCV` in which candidates that differ only in when they stop share one run.

    The stop parameters are ``patience``, ``min_delta``, ``min_iter``, ``tol``, ``grad_tol``,
    ``param_tol``, ``tol_patience``, ``max_iter`` and ``rules``, of an estimator of this package
    that stands alone or last in a Pipeline. Each candidate is scored with the weights that its
    own fit would have returned, so with an integer ``random_state`` the results are those of
    `GridSearchCV`. Where sharing would change a result, candidates are trained separately.

    The parameters, attributes and methods are those of
    :class:`~sklearn.model_selection.GridSearchCV`.

    Attributes
    ----------
    cv_results_ : dict of ndarray
        Also holds ``split{i}_n_iter``, ``mean_n_iter`` and ``std_n_iter``, the same for
        ``best_iter``, and ``split{i}_stop_reason``. They are NaN and None for a fit that
        failed, and for another kind of estimator. A fit time is the time that the run took to
        reach the candidate's end, so the fit times add up to more than the search took.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingSearchCV
    >>> clf = EarlyStoppingClassifier(patience=None, tol=None, random_state=0)
    >>> search = EarlyStoppingSearchCV(clf, {"max_iter": [2, 4, 8]}, cv=3)
    >>> search.fit(*load_wine(return_X_y=True)).cv_results_["mean_n_iter"]
    array([2., 4., 8.])
    """

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every candidate on every split, and refit the best.

        Parameters
        ----------
        X : array-like, frame, sparse matrix, dict of arrays or Dataset, with n_samples rows
            A ``Dataset`` or an array on disk is split without being read.
        y : array-like with n_samples rows, optional
        **params
            For the estimator's ``fit``, the scorer and the splitter, as in `GridSearchCV`.
            ``groups`` also reaches each fit's validation split, with or without metadata routing.

        Returns
        -------
        self
        """
        scorer = private_api.read_settings(self)
        X, y = splittable(without_views(X), without_views(y))
        params = {name: without_views(value) for name, value in params.items()}
        split_params, fit_params, score_params = private_api.route(self, stand_in(X), params)
        settings = scorer, score_params, self.error_score, self.return_train_score
        groups = None if get_config()["enable_metadata_routing"] else split_params.get("groups")
        problem = Problem(
            clone(self.estimator), X, y, fit_params, groups, *settings, self.scoring is not None
        )
        grid, splits = list(ParameterGrid(self.param_grid)), self._split(X, y, split_params)
        if not (grid and splits):
            raise ValueError(
                f"No fits were performed: param_grid has {len(grid)} candidates and cv has "
                f"{len(splits)} splits."
            )
        self.n_splits_ = len(splits)

        parts = [*self.get_params().values(), *(v for each in grid for v in each.values())]
        with Task.root(self, parts) as root, root.running(X, y, params):
            outcomes = self._evaluate(problem, grid, splits, root)
            records = [_record(outcome) for row in outcomes for outcome in row]
            results = private_api.tabulate(self, grid, records) | _stop_columns(outcomes)
            self._choose(results, records[0]["test_scores"])
            if self.refit:
                self._refit(problem, root.subtask("refit-with-best-params"))
            self.scorer_ = private_api.named_scorers(scorer) or scorer
            self.cv_results_ = results
        return self

    def _split(self, X: Any, y: Any, params: dict[str, Any]) -> list[Any]:
        y = labels_for(self.estimator, X, y)
        cv = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        return list(cv.split(stand_in(X), y, **params))

    def _evaluate(
        self, problem: Problem, grid: list[dict[str, Any]], splits: list[Any], root: Task
    ) -> list[list[Outcome]]:
        """Return the outcomes by candidate and split."""
        groups = [[index] for index in range(len(grid))]
        if only_shows_progress(self):  # other callbacks expect one fit for each candidate
            groups = group(problem.estimator, grid)
        runs = list(product(groups, range(len(splits))))
        if self.verbose:
            size = f"{len(splits)} folds for each of {len(grid)} candidates"
            print(f"Fitting {size}, in {len(runs)} runs")
        searching = root.subtask("search", max_subtasks=len(runs), sequential_subtasks=False)
        # All made beforehand: the tree must not grow while a part of it is being pickled.
        tasks = [
            searching.subtask("candidate-split-evaluation", task_id=i) for i in range(len(runs))
        ]
        labels = [f"[CV {i + 1}/{len(splits)}]" * (self.verbose > 1) for i in range(len(splits))]
        with searching.running():
            done = Parallel(n_jobs=self.n_jobs, pre_dispatch=self.pre_dispatch)(
                delayed(_evaluate_group)(
                    problem, {index: grid[index] for index in indices}, splits[i], task, labels[i]
                )
                for (indices, i), task in zip(runs, tasks, strict=True)
            )
        by_candidate: list[list[Outcome]] = [[] for _ in grid]
        for outcomes in done:  # a group's runs are in the order of the splits
            for index, outcome in outcomes.items():
                by_candidate[index].append(outcome)
        return by_candidate

    def _choose(self, results: dict[str, Any], first_scores: Any) -> None:
        self.multimetric_ = isinstance(first_scores, dict)
        if self.multimetric_:
            private_api.check_refit_names_a_metric(self, first_scores)
        if self.refit or not self.multimetric_:
            metric = self.refit if self.multimetric_ else "score"
            self.best_index_ = private_api.best_index(self, metric, results)
            self.best_params_ = results["params"][self.best_index_]
            if not callable(self.refit):
                self.best_score_ = results[f"mean_test_{metric}"][self.best_index_]

    def _refit(self, problem: Problem, task: Task) -> None:
        self.best_estimator_ = configured(problem.estimator, self.best_params_)
        params = with_groups(self.best_estimator_, problem.fit_params, problem.groups)
        started = time.perf_counter()
        task.fit(self.best_estimator_, problem.X, problem.y, params)
        self.refit_time_ = time.perf_counter() - started
        if hasattr(self.best_estimator_, "feature_names_in_"):
            self.feature_names_in_ = self.best_estimator_.feature_names_in_


def _evaluate_group(
    problem: Problem, candidates: dict[int, dict[str, Any]], split: Any, task: Task, label: str
) -> dict[int, Outcome]:
    """One job: a group of candidates on one split. With a `label`, print a line for each."""
    estimator = configured(problem.estimator, next(iter(candidates.values())))
    fold = Fold(problem, estimator, split, task)
    outcomes = SharedRun(estimator, candidates, fold).execute() if len(candidates) > 1 else {}
    for index, params in candidates.items():
        if index not in outcomes:
            alone = estimator if len(candidates) == 1 else configured(problem.estimator, params)
            outcomes[index] = fold.fit_and_score(alone)
        if label:
            print(label, _summary(params, outcomes[index]))
    return outcomes


def _summary(params: dict[str, Any], outcome: Outcome) -> str:
    test = outcome.scores.test
    scores = test if isinstance(test, dict) else {"score": test}
    parts = [
        ", ".join(f"{name}={value}" for name, value in sorted(params.items())),
        ", ".join(f"{name}={value:.3f}" for name, value in scores.items()),
        outcome.stop_reason and f"stopped by {outcome.stop_reason} after epoch {outcome.n_iter}",
        f"{outcome.fit_time:.1f} s",
    ]
    return "END " + "; ".join(filter(None, parts))


def _record(outcome: Outcome) -> dict[str, Any]:
    """Spell an outcome as scikit-learn does."""
    scores = outcome.scores
    record = {"test_scores": scores.test, "score_time": scores.seconds}
    record |= {"fit_time": outcome.fit_time, "fit_error": outcome.error}
    return record if scores.train is None else record | {"train_scores": scores.train}


def _stop_columns(outcomes: list[list[Outcome]]) -> dict[str, np.ndarray]:
    columns: dict[str, np.ndarray] = {}
    for name, dtype in (("n_iter", float), ("best_iter", float), ("stop_reason", object)):
        table = np.array([[getattr(each, name) for each in row] for row in outcomes], dtype=dtype)
        columns |= {f"split{i}_{name}": column for i, column in enumerate(table.T)}
        if dtype is float:
            columns |= {f"mean_{name}": table.mean(axis=1), f"std_{name}": table.std(axis=1)}
    return columns
