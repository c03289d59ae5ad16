"""A search over patience on real tables, and a search on two processes."""

from functools import partial

import peers
from sklearn.model_selection import GridSearchCV, KFold
from tables import REPORT
from timing import race, seconds, show, speed_ups, threads

from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingRegressor, EarlyStoppingSearchCV

PATIENCE = [2, 3, 5, 10, 15, 20]
FOLDS = KFold(5, shuffle=True, random_state=0)
TABLES = {table.name: table for table in REPORT}


def over_patience(table):
    """All three search the same module, on the same prepared columns."""
    X, y = table.load()
    X = peers.preparation().fit_transform(X)
    kind = EarlyStoppingClassifier if table.classifies else EarlyStoppingRegressor
    model, grid = kind(peers.UserNet, random_state=0), {"patience": PATIENCE}
    net = peers.skorch_early_stopping(peers.UserNet, X.shape[1], y, table.classifies, 0)
    name = (
        "callbacks__stop__patience" if table.classifies else "regressor__callbacks__stop__patience"
    )
    searches = {
        "ours": EarlyStoppingSearchCV(model, grid, cv=FOLDS),
        "GridSearchCV, our estimator": GridSearchCV(model, grid, cv=FOLDS),
        "GridSearchCV, skorch": GridSearchCV(net, {name: PATIENCE}, cv=FOLDS, error_score="raise"),
    }
    return speed_ups(race({k: partial(s.fit, X, y) for k, s in searches.items()}, repeats=1))


def on_two_processes():
    X, y = TABLES["diamonds"].load()
    grid = {"patience": PATIENCE, "lr": [0.002, 0.005, 0.01, 0.02]}
    search = EarlyStoppingSearchCV(EarlyStoppingRegressor(random_state=0), grid, cv=FOLDS)
    row, scores = {}, []
    for n_jobs in (1, 2):
        row[f"n_jobs={n_jobs}, s"] = seconds(partial(search.set_params(n_jobs=n_jobs).fit, X, y))
        scores.append(search.cv_results_["mean_test_score"].tolist())
    assert scores[0] == scores[1]
    return row | {"ratio": row["n_jobs=1, s"] / row["n_jobs=2, s"]}


def main():
    names = ["hpc_data", "wa_churn", "digits", "ames", "College"]
    with threads(1):
        show("Patience search", {name: over_patience(TABLES[name]) for name in names}, min)
    show("Two processes, workers' start included", {"diamonds": on_two_processes()})


if __name__ == "__main__":
    main()
