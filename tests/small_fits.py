"""Small data and quick estimators, pinned so that tuning the defaults does not move the tests."""

import numpy as np
import torch

from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingRegressor

# With every rule off, running out of epochs raises no warning.
PINNED = {
    "optimizer": torch.optim.Adam,
    "lr": 0.05,
    "batch_size": 32,
    "max_iter": 3,
    "patience": None,
    "tol": None,
    "grad_tol": None,
    "validation_fraction": 0.2,
    "weight_averaging": False,
    "random_state": 0,
}


def linear(n_features, n_outputs):
    return torch.nn.Linear(n_features, n_outputs)


def classifier(module=linear, **params):
    return EarlyStoppingClassifier(module, **_pinned(module) | params)


def regressor(module=linear, **params):
    return EarlyStoppingRegressor(module, **_pinned(module) | params)


def _pinned(module):
    return PINNED | ({"module__hidden_layer_sizes": (8,), "lr": 0.02} if module is None else {})


def values(n_rows=100, n_features=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    return X, X @ np.linspace(1, -1, n_features) + 0.1 * rng.normal(size=n_rows)


def classes(n_rows=100, n_classes=2, seed=0):
    X, y = values(n_rows, seed=seed)
    return X, y.argsort().argsort() * n_classes // n_rows


def held_mask(fitted, n_rows):
    return np.isin(np.arange(n_rows), fitted.validation_indices_)
