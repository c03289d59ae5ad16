"""Are the defaults safe for a user's module, in short fits and in fine-tuning? Test log loss."""

import statistics
import warnings

import peers
import torch
from deep_modules import film_titles, minilm, mnist, split, table
from epoch import SmallCNN
from sklearn.exceptions import ConvergenceWarning
from timing import show

from sklearn_estop import EarlyStoppingClassifier


def compare(module, X, y, usual_lr, train_size, seeds, **params):
    settings = {
        "defaults": {},
        "no averaging": {"weight_averaging": False},
        "usual Adam": {"weight_averaging": False, "optimizer": torch.optim.Adam, "lr": usual_lr},
    }
    errors = {name: [] for name in settings}
    for seed in range(seeds):
        X_train, y_train, X_test, y_test = split(X, y, train_size, None, seed)
        for name, options in settings.items():
            model = EarlyStoppingClassifier(module, random_state=seed, **params, **options)
            errors[name].append(peers.error(model.fit(X_train, y_train), X_test, y_test, True))
    return {name: statistics.geometric_mean(values) for name, values in errors.items()}


def main():
    cases = {
        "CNN, MNIST": (SmallCNN, *mnist(), 1e-3, 0.6, 2),
        "dense, hpc_data": (peers.UserNet, *table("hpc_data"), 1e-3, 0.75, 5),
    }
    rows = {}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for name, case in cases.items():
            for epochs in (1, 2, 5):
                rows[f"{name}, {epochs} epoch(s)"] = compare(*case, max_iter=epochs)
            rows[f"{name}, to the stop"] = compare(*case)
        for epochs in (1, 4):
            case = minilm, *film_titles(), 2e-5, 600, 2
            rows[f"MiniLM, film titles, {epochs} epoch(s)"] = compare(*case, max_iter=epochs)
    show("Test log loss", rows)


if __name__ == "__main__":
    main()
