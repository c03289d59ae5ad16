"""Each loss by name, as ratios of ours to scikit-learn's boosting with that loss. Lower is better.

The test loss is the metric of the same name. Times are the process's, on one thread.
"""

import argparse
import ast
import statistics
import time
import warnings
from functools import partial

import numpy as np
import peers
import tables
from sklearn import metrics
from sklearn.exceptions import ConvergenceWarning
from tables import Table
from timing import show, threads

from sklearn_estop import EarlyStoppingRegressor

METRICS = {
    "squared_error": metrics.mean_squared_error,
    "absolute_error": metrics.mean_absolute_error,
    "gamma": metrics.mean_gamma_deviance,
    "poisson": metrics.mean_poisson_deviance,
    "quantile": metrics.mean_pinball_loss,
}
LOW, HIGH = 0.1, 0.9
MOST_ROWS = 6000
OTHER_VISITS = "nvisits", "ovisits", "novisits", "emergency", "hospital"
OTHER_BATTING = "id", "r", "h", "X2b", "X3b", "rbi"
COUNTS = {
    "tuning": [
        Table("AER/DoctorVisits", "visits", "values"),
        Table("AER/RecreationDemand", "trips", "values"),
        Table("COUNT/rwm5yr", "docvis", "values", ("id", "hospvis")),
        Table("AER/Medicaid1986", "visits", "values"),
        Table("plyr/baseball", "hr", "values", OTHER_BATTING),
    ],
    "report": [
        Table("AER/NMES1988", "visits", "values", OTHER_VISITS),
        Table("AER/PhDPublications", "articles", "values"),
        Table("Ecdat/DoctorContacts", "mdu", "values"),
        Table("COUNT/medpar", "los", "values"),
        Table("dslabs/us_contagious_diseases", "count", "values"),
    ],
}
EXPOSURES = {
    "Medicaid1986": "exposure",
    "baseball": "ab",
    "us_contagious_diseases": "population * weeks_reporting",
}


def amounts(part):
    """The regression tables whose target is positive, with that target as it comes."""
    found = [table for table in getattr(tables, part.upper()) if not table.classifies]
    found = [Table(table.source, table.target, "values", table.drop) for table in found]
    return [table for table in found if table.load()[1].min() > 0]


def splits(table):
    for seed, X, X_test, y, y_test in table.splits():
        yield seed, side(table, X[:MOST_ROWS], y[:MOST_ROWS]), side(table, X_test, y_test)


def side(table, X, y):
    """Return X, y and the weights. Counts with exposure become rates, weighted by it."""
    if table.name not in EXPOSURES:
        return X, y, None
    exposure = X.eval(EXPOSURES[table.name]).to_numpy(float)
    known = exposure > 0
    return X[known], y[known] / exposure[known], exposure[known]


def race(loss, quantile, seed, train, X_test, settings):
    """Return our predictions and time, and boosting's."""
    X, y, weight = train
    ours = EarlyStoppingRegressor(
        criterion=loss, criterion__quantile=quantile, random_state=seed, **settings
    )
    boosting = peers.boosting(False, seed, X)
    boosting[-1].set_params(loss=loss, quantile=quantile)
    results = []
    for model, prefix in ((ours, ""), (boosting, f"{boosting.steps[-1][0]}__")):
        start = time.process_time()
        model.fit(X, y, **{f"{prefix}sample_weight": weight})
        taken = time.process_time() - start
        results.append((model.predict(X_test), taken))
    return zip(*results, strict=True)


def compare(parts, loss, settings, quantiles=(None,)):
    errors, times, covered = [], [], []
    for seed, train, (X, y, weight) in parts:
        bounds = []
        for quantile in quantiles:
            predicted, taken = race(loss, quantile, seed, train, X, settings)
            metric = partial(METRICS[loss], **{"alpha": quantile} if quantile else {})
            ours, theirs = (metric(y, values, sample_weight=weight) for values in predicted)
            errors.append(ours / theirs)
            times.append(taken[0] / taken[1])
            bounds.append(np.array(predicted))
        covered.append(np.mean((bounds[0] <= y) & (y <= bounds[-1]), axis=1))
    row = {"test loss": statistics.geometric_mean(errors), "time": statistics.geometric_mean(times)}
    shares = dict(zip(("our coverage", "its coverage"), np.mean(covered, axis=0), strict=True))
    return row | shares if loss == "quantile" else row


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=list(COUNTS), default="report")
    parser.add_argument("--losses", nargs="+", choices=list(METRICS), default=list(METRICS))
    parser.add_argument("--set", type=ast.literal_eval, default={}, help="{'patience': 20}, say")
    options = parser.parse_args(arguments)
    positive, counts = (
        {table.name + " (exposure)" * (table.name in EXPOSURES): [*splits(table)] for table in part}
        for part in (amounts(options.part), COUNTS[options.part])
    )
    with threads(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        compare(next(iter(counts.values()))[:1], "poisson", options.set)  # a warm-up
        for loss in options.losses:
            quantiles = (LOW, HIGH) if loss == "quantile" else (None,)
            rows = {
                name: compare(parts, loss, options.set, quantiles)
                for name, parts in (counts if loss == "poisson" else positive).items()
            }
            show(f"{loss} at {LOW} and {HIGH}" if loss == "quantile" else loss, rows, max)


if __name__ == "__main__":
    main()
