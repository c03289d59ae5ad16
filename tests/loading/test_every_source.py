"""Each stop rule ends a fit, and a warm start continues it, as on arrays in memory."""

import numpy as np
import pytest
import zarr
from support import Flow, Pairs, assert_same_fit, classes, classifier, fit_quietly, linear

from sklearn_estop import rules

X, LABELS = classes(80)
HELD = {"X_val": X[60:], "y_val": LABELS[60:]}
X, LABELS = X[:60], LABELS[:60]
SOURCES = {
    "Dataset": lambda: ((Pairs(X, LABELS),), {}),
    "list": lambda: ((list(X), LABELS), {"collate_fn": np.stack}),
    "disk": lambda: ((zarr.array(X), LABELS), {}),
    "stream": lambda: ((Flow(X, LABELS),), {}),
}
STOPS = {
    "patience": {"patience": 1, "min_delta": 9.0},
    "tol": {"tol": 0.9, "tol_patience": 1},
    "grad_tol": {"grad_tol": 9.0, "tol_patience": 1},
    "param_tol": {"param_tol": 9.0, "tol_patience": 1},
    "max_iter": {},
    "max_time": {"max_time": 1e-9},
    "target": {"rules": [rules.Target(9.0)]},
}


@pytest.mark.parametrize(
    ("source", "reason"),
    [(s, r) for s in SOURCES for r in STOPS if (s, r) != ("stream", "grad_tol")],  # it is refused
)
def test_a_stop_and_a_warm_start_are_those_of_the_arrays(source, reason):
    # In one batch, a stream's order does not matter.
    params = {"batch_size": len(X), "warm_start": True, "weight_averaging": True} | STOPS[reason]
    data, loading = SOURCES[source]()
    found, expected = classifier(linear, **params, **loading), classifier(linear, **params)
    for _ in range(2):
        fit_quietly(found, *data, **HELD)
        fit_quietly(expected, X, LABELS, **HELD)
        assert found.stop_reason_ == reason
        assert found.n_iter_ == expected.n_iter_
        assert_same_fit(found, expected, atol=1e-6)
