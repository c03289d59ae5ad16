"""Test error and epochs on the tuning tables with one default changed, as ratios to the default."""

import warnings

import numpy as np
import peers
import torch
from sklearn.exceptions import ConvergenceWarning
from tables import TUNING
from timing import show, threads

from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingRegressor

CHANGES = {
    "weight_averaging=False": {"weight_averaging": False},
    "torch's Adam": {"optimizer": torch.optim.Adam},
    "betas (0.9, 0.999)": {"optimizer__betas": (0.9, 0.999)},
    "no weight decay": {"optimizer__weight_decay": 0.0},
    "batch_size=256": {"batch_size": 256},
    "patience=4": {"patience": 4},
    "patience=8": {"patience": 8},
    "patience=16": {"patience": 16},
    "validation_fraction=0.1": {"validation_fraction": 0.1},
    "validation_fraction=0.2": {"validation_fraction": 0.2},
    "two layers of 192": {"module__hidden_layer_sizes": (192, 192)},
    "standardised and one-hot inputs": {"preprocessor": peers.preparation()},
    "refit=True": {"refit": True},
}


def measure(cases, params):
    results = []
    for classifies, (seed, X, X_test, y, y_test) in cases:
        kind = EarlyStoppingClassifier if classifies else EarlyStoppingRegressor
        model = kind(random_state=seed, **params).fit(X, y)
        results.append([peers.error(model, X_test, y_test, classifies), model.n_iter_])
    return np.exp(np.log(results).mean(axis=0))


def main():
    cases = [(table.classifies, split) for table in TUNING for split in table.splits()]
    with threads(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        default = measure(cases, {})
        ratios = {name: measure(cases, params) / default for name, params in CHANGES.items()}
    show("Change", {name: {"error": r[0], "epochs": r[1]} for name, r in ratios.items()})


if __name__ == "__main__":
    main()
