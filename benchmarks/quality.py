"""Test error and fit time with defaults only, as ratios of ours to each peer's. Lower is better."""

import argparse
import ast
import statistics
import warnings
from collections import defaultdict
from functools import partial

import peers
import tables
from sklearn.exceptions import ConvergenceWarning
from timing import seconds, show, threads

from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingCV, EarlyStoppingRegressor

PEERS = {
    "mlp": peers.sklearn_mlp,
    "boosting": None,
    "skorch": None,
    "catboost": peers.CatBoost,
    "tabm": peers.TabM,
    "realmlp": peers.RealMLP,
}
MOST_ROWS = {"tabm": 1000, "realmlp": 3000}  # they take minutes on the larger tables


def measure(model, table, X, X_test, y, y_test):
    taken = seconds(partial(model.fit, X, y))
    return peers.error(model, X_test, y_test, table.classifies), taken


def compare(table, names, settings, folds):
    kind = EarlyStoppingClassifier if table.classifies else EarlyStoppingRegressor
    ratios = defaultdict(list)
    for seed, *split in table.splits():
        X, X_test, y, y_test = split
        model = kind(random_state=seed, **settings)
        built_in = measure(EarlyStoppingCV(model, folds) if folds else model, table, *split)
        for name in names:
            if len(y) > MOST_ROWS.get(name, len(y)):
                continue
            ours, given = built_in, split
            if name == "skorch":  # the same module and the same prepared columns on both sides
                prepare = peers.preparation().fit(X)
                given = prepare.transform(X), prepare.transform(X_test), y, y_test
                ours = measure(kind(peers.UserNet, random_state=seed, **settings), table, *given)
                shape = given[0].shape[1], y
                peer = peers.skorch_early_stopping(peers.UserNet, *shape, table.classifies, seed)
            elif name == "boosting":
                peer = peers.boosting(table.classifies, seed, X)
            else:
                peer = PEERS[name](table.classifies, seed)
            theirs = measure(peer, table, *given)
            ratios[f"{name} error"].append(ours[0] / theirs[0])
            ratios[f"{name} time"].append(ours[1] / theirs[1])
    return {column: statistics.geometric_mean(values) for column, values in ratios.items()}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["report", "tuning"], default="report")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=[*PEERS][:3])
    parser.add_argument("--folds", type=int, help="use EarlyStoppingCV, with so many")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--set", type=ast.literal_eval, default={}, help="{'patience': 20}, say")
    options = parser.parse_args(arguments)
    part = getattr(tables, options.part.upper())
    with (
        threads(options.threads),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        compare(tables.TUNING[7], options.peers, options.set, options.folds)  # a warm-up
        rows = {
            table.name: compare(table, options.peers, options.set, options.folds) for table in part
        }
    show(f"Quality, {options.part} tables", {name: row for name, row in rows.items() if row}, max)


if __name__ == "__main__":
    main()
