"""Run this file to store small fits in the present format. Never replace an earlier format's."""

import json
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
from skorch.callbacks import LRScheduler

from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingRegressor
from sklearn_estop._estimators.state import PICKLE_FORMAT

FOLDER = Path(__file__).parent / "stored"
STOP_ATTRIBUTES = ["n_iter_", "best_iter_", "stop_reason_", "stop_message_", "history_"]

_rows = np.arange(90)
NUMBERS = np.c_[np.sin(_rows), np.cos(3 * _rows)]
MIXED = np.array(
    [
        [
            None if row % 11 == 0 else NUMBERS[row, 0],
            f"level {row % 15}",
            f"2024-03-{row % 28 + 1:02}",
        ]
        for row in _rows
    ],
    dtype=object,
)
DATA = {
    "classifier": (MIXED, np.where(NUMBERS.sum(axis=1) > 0, "yes", "no")),
    "regressor": (NUMBERS, 100 + NUMBERS @ [3, -2] + np.sin(7 * _rows)),
}


def outputs(estimator, X):
    return getattr(estimator, "predict_proba", estimator.predict)(X)


def store():
    folder = FOLDER / f"format-{PICKLE_FORMAT}"
    folder.mkdir(parents=True)
    shared = {"lr": 0.1, "patience": 2, "min_delta": 0.05, "random_state": 0}
    estimators = {
        "classifier": EarlyStoppingClassifier(module__hidden_layer_sizes=2, **shared),
        "regressor": EarlyStoppingRegressor(
            torch.nn.Linear(2, 1), callbacks=[LRScheduler("StepLR", step_size=5)], **shared
        ),
    }
    expected = {}
    for name, estimator in estimators.items():
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(estimator.fit(*DATA[name])))
        expected[name] = {key: getattr(estimator, key) for key in STOP_ATTRIBUTES}
        expected[name]["outputs"] = outputs(estimator, DATA[name][0][:12]).tolist()
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    with tempfile.TemporaryDirectory() as snapshots:
        on_disk = estimators["regressor"].set_params(snapshot_dir=snapshots)
        shutil.copy(on_disk.fit(*DATA["regressor"]).snapshot_path_, folder / "regressor.pt")


if __name__ == "__main__":
    store()
