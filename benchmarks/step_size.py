"""Is `lr="auto"` as good as the best of four fixed rates? Test log loss, and the trial's cost.

Pass the names of some cases to run only those.
"""

import statistics
import sys
import warnings
from itertools import batched
from unittest import mock

import peers
from deep_modules import CASES, split
from joblib import Parallel, delayed
from sklearn.exceptions import ConvergenceWarning
from timing import seconds, show, threads

from sklearn_estop import EarlyStoppingClassifier
from sklearn_estop._training import descent

RATES = 1e-5, 1e-4, 1e-3, 1e-2
MAX_ITER = 60


def fit(module, lr, seed, X, y, X_test, y_test):
    """Return the test loss, the rate, and the share of the time that went on choosing it."""
    model = EarlyStoppingClassifier(module, lr=lr, max_iter=MAX_ITER, random_state=seed)
    choose, trials = descent.choose_lr, []

    def timed(*arguments):
        trials.append(seconds(lambda: choose(*arguments), collect=False))

    with (
        threads(1),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        mock.patch.object(descent, "choose_lr", timed),
    ):
        total = seconds(lambda: model.fit(X, y))
        loss = peers.error(model, X_test, y_test, True)
    return loss, model.history_["lr"][0], sum(trials) / total


def compare(module, load, n_rows, seeds):
    data = {seed: list(split(*load(), n_rows, 1500, seed)) for seed in seeds}
    # Only the fits with lr="auto" are timed, so only they need the machine to themselves.
    losses, chosen, costs = zip(*(fit(module, "auto", s, *data[s]) for s in seeds), strict=True)
    fixed = Parallel(n_jobs=-1, max_nbytes=None)(
        delayed(fit)(module, lr, seed, *data[seed]) for lr in RATES for seed in seeds
    )
    means = {
        str(lr): statistics.geometric_mean(loss for loss, _, _ in fits)
        for lr, fits in zip(RATES, batched(fixed, len(seeds), strict=True), strict=True)
    }
    auto = statistics.geometric_mean(losses)
    return means | {
        "auto": auto,
        "auto / best": auto / min(means.values()),
        "rate chosen": statistics.geometric_mean(chosen),
        "trial, % of fit": 100 * statistics.mean(costs),
    }


def seeds_for(name):
    return (1, 2) if name.startswith(("ResNet", "MiniLM")) else (3, 4, 5)


def main():
    rows = {name: compare(*CASES[name], seeds_for(name)) for name in sys.argv[1:] or CASES}
    show("Test log loss", rows, worst=max)


if __name__ == "__main__":
    main()
