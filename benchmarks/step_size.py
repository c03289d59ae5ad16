"""Is `lr="auto"` as good as the best of four fixed rates? Test log loss, and the trial's cost.

Pass the names of some cases to run only those.
"""

import statistics
import sys
import warnings
from unittest import mock

import peers
from deep_modules import CASES, split
from sklearn.exceptions import ConvergenceWarning
from timing import seconds, show, threads

from sklearn_estop import EarlyStoppingClassifier
from sklearn_estop._training import descent

RATES = 1e-5, 1e-4, 1e-3, 1e-2
MAX_ITER = 60


def fit(module, X, y, lr, seed):
    """Return the fitted model, and the share of its time that went on choosing the rate."""
    model = EarlyStoppingClassifier(module, lr=lr, max_iter=MAX_ITER, random_state=seed)
    choose, trials = descent.choose_lr, []

    def timed(*arguments):
        trials.append(seconds(lambda: choose(*arguments), collect=False))

    with mock.patch.object(descent, "choose_lr", timed):
        total = seconds(lambda: model.fit(X, y))
    return model, sum(trials) / total


def compare(module, load, n_rows, seeds):
    losses, chosen, costs = {lr: [] for lr in (*RATES, "auto")}, [], []
    for seed in seeds:
        X, y, X_test, y_test = split(*load(), n_rows, 1500, seed)
        for lr, found in losses.items():
            model, cost = fit(module, X, y, lr, seed)
            found.append(peers.error(model, X_test, y_test, True))
        chosen.append(model.history_["lr"][0])
        costs.append(cost)
    means = {str(lr): statistics.geometric_mean(found) for lr, found in losses.items()}
    return means | {
        "auto / best": means["auto"] / min(means[str(lr)] for lr in RATES),
        "rate chosen": statistics.geometric_mean(chosen),
        "trial, % of fit": 100 * statistics.mean(costs),
    }


def seeds_for(name):
    return (1, 2) if name.startswith(("ResNet", "MiniLM")) else (3, 4, 5)


def main():
    with threads(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        rows = {name: compare(*CASES[name], seeds_for(name)) for name in sys.argv[1:] or CASES}
    show("Test log loss", rows, worst=max)


if __name__ == "__main__":
    main()
