"""Run this file to store the small fits that the present format lacks. Never replace one."""

import copy
import json
import pickle
import shutil
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import EpochScoring, LRScheduler
from torch import nn

from sklearn_estop import (
    MLP,
    EarlyStoppingClassifier,
    EarlyStoppingCV,
    EarlyStoppingRegressor,
    EarlyStoppingSearchCV,
    StoppingDisplay,
    TablePreparation,
    rules,
)
from sklearn_estop._storage import FORMAT

FOLDER = Path(__file__).parent / "stored"

_rows = np.arange(90)
NUMBERS = np.c_[np.sin(_rows), np.cos(3 * _rows)]
LABELS = np.where(NUMBERS.sum(axis=1) > 0, "yes", "no")
VALUES = 100 + NUMBERS @ [3, -2] + np.sin(7 * _rows)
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
EVERY_KIND = pd.DataFrame(
    {
        "number": np.where(_rows % 11 == 0, np.nan, NUMBERS[:, 0]),
        "count": _rows % 7,
        "flag": _rows % 3 == 0,
        "number as text": [f" {row % 9}.5" for row in _rows],
        "few levels": [[None, "a", "b"][row % 3] for row in _rows],
        "many levels": [f"level {row % 15}" for row in _rows],
        "category": pd.Categorical(_rows % 4),
        "date": pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(_rows * 31, "h"),
        "date as text": [f"2024-03-{row % 28 + 1:02}" for row in _rows],
        "duration": pd.to_timedelta(_rows % 5, "min"),
        "id": [f"customer {row}" for row in _rows],
        "constant": 1.0,
        "empty": np.nan,
    }
)
SPARSE = sparse.csr_array(np.c_[NUMBERS, np.eye(90)[:, :4]] * 5)

_STOPS = {"lr": 0.1, "patience": 2, "min_delta": 0.05, "random_state": 0}
_BUILT_IN = _STOPS | {"module__hidden_layer_sizes": 2}
_HALVING = [LRScheduler("StepLR", step_size=2, gamma=0.5), EpochScoring("r2")]
_DESCENT = {"optimizer": torch.optim.SGD, "optimizer__momentum": 0.5, "validation_fraction": None}
#: By name: what is fitted, its X and its y.
CASES = {
    "classifier": (EarlyStoppingClassifier(**_BUILT_IN), MIXED, LABELS),
    "regressor": (
        EarlyStoppingRegressor(
            nn.Linear(2, 1), callbacks=[LRScheduler("StepLR", step_size=5)], **_STOPS
        ),
        NUMBERS,
        VALUES,
    ),
    "rules": (
        EarlyStoppingClassifier(
            rules=[
                *(rules.Patience(3, smoothing=0.5), rules.Target(2), rules.SuccessiveIncreases(2)),
                *(rules.GeneralizationLoss(5), rules.ProgressQuotient(5), rules.Divergence()),
                *(rules.Tol(1e-9), rules.GradTol(1e-9), rules.ParamTol(1e-9)),
                *(rules.MaxIter(99), rules.MaxTime(999)),
            ],
            scoring="neg_log_loss",
            **_BUILT_IN,
        ),
        NUMBERS,
        LABELS,
    ),
    "search": (
        EarlyStoppingSearchCV(EarlyStoppingClassifier(**_BUILT_IN), {"patience": [1, 3]}, cv=2),
        NUMBERS,
        LABELS,
    ),
    "sparse": (EarlyStoppingRegressor(**_BUILT_IN), SPARSE, VALUES),
    "refit": (EarlyStoppingRegressor(refit=True, **_BUILT_IN), NUMBERS, VALUES),
    # Its rows are known by their hashes, and the last bit of a sine differs between machines.
    "partial_fit": (EarlyStoppingRegressor(**_BUILT_IN), NUMBERS.round(9), VALUES.round(9)),
    "preprocessor": (
        EarlyStoppingRegressor(
            MLP, preprocessor=make_pipeline(TablePreparation(), StandardScaler()), **_BUILT_IN
        ),
        MIXED,
        VALUES,
    ),
    "columns": (EarlyStoppingClassifier(**_BUILT_IN), EVERY_KIND, LABELS.astype(object)),
    "multilabel": (
        EarlyStoppingClassifier(MLP(2, 2, 2), preprocessor=None, **_STOPS),
        NUMBERS,
        NUMBERS > 0,
    ),
    "converged": (
        EarlyStoppingRegressor(
            nn.Bilinear(2, 2, 2), callbacks=_HALVING[:1], tol=0.02, **_DESCENT | _STOPS
        ),
        {"input1": NUMBERS, "input2": NUMBERS[::-1]},
        np.c_[VALUES, NUMBERS[:, 0]],
    ),
    "counts": (
        EarlyStoppingRegressor(criterion=nn.PoissonNLLLoss, callbacks=_HALVING, **_BUILT_IN),
        NUMBERS,
        np.round(VALUES - 95),
    ),
    "preparation": (TablePreparation(), EVERY_KIND, VALUES),
}
#: Those that format 1 could not store.
NEW_IN_FORMAT_2 = {
    "tags": (
        EarlyStoppingClassifier(nn.Conv1d(1, 2, 1), micro_batch_size=8, **_STOPS),
        NUMBERS[:, None],
        np.where(NUMBERS > 0.9, -100, NUMBERS > 0),
    ),
    "folds": (EarlyStoppingCV(EarlyStoppingClassifier(**_BUILT_IN), 2), NUMBERS, LABELS),
    "steps": (EarlyStoppingRegressor(check_every=2, **_BUILT_IN), NUMBERS, VALUES),
    "items": (
        EarlyStoppingRegressor(nn.Conv1d(1, 2, 1), collate_fn=np.stack, **_STOPS),
        list(NUMBERS[:, None]),
        np.stack([NUMBERS, 9 * NUMBERS], axis=1),
    ),
}
CASES |= NEW_IN_FORMAT_2


def fit(name):
    estimator, X, y = CASES[name]
    if name == "partial_fit":
        # Not on all rows, so that a warm start has some left to hold out.
        return clone(estimator).partial_fit(X[:40], y[:40]).partial_fit(X[:40], y[:40])
    return clone(estimator).fit(X, y)


def observe(name, fitted):
    """Return what a user can see of a stored object, as JSON would give it back."""
    _, X, y = CASES[name]
    if name == "preparation":
        return {"outputs": fitted.transform(X[:3]).tolist()}
    seen = {"outputs": getattr(fitted, "predict_proba", fitted.predict)(X)[:12].tolist()}
    if name == "folds":  # each of its models is stored as the other cases are
        names = ["n_iter_", "best_iter_", "stop_reason_", "oof_prediction_", "oof_score_"]
        seen |= {key: getattr(fitted, key) for key in [*names, "classes_", "n_features_in_"]}
        return json.loads(json.dumps(seen, default=np.ndarray.tolist))
    if name == "search":
        seen["stop_reasons"] = fitted.cv_results_["split0_stop_reason"].tolist()
        fitted = fitted.best_estimator_
    names = ["n_iter_", "best_iter_", "stop_reason_", "stop_message_", "history_"]
    names += ["best_validation_score_", "validation_indices_", "classes_", "feature_names_in_"]
    seen |= {key: getattr(fitted, key, None) for key in [*names, "n_features_in_"]}
    if name != "partial_fit":
        display = StoppingDisplay.from_estimator(fitted)
        seen |= {"patience_window": display.patience_window, "measures": display.measures}
        plt.close(display.figure_)
    # The losses to come depend on the stored moments, schedule, seed and split.
    warm = copy.deepcopy(fitted).set_params(warm_start=True)
    seen["trained_on"] = (warm.partial_fit if name == "refit" else warm.fit)(X, y).loss_curve_
    return json.loads(json.dumps(seen, default=np.ndarray.tolist))


def store():
    folder = FOLDER / f"format-{FORMAT}"
    folder.mkdir(exist_ok=True)
    for name in CASES:
        if not (path := folder / f"{name}.pkl").exists():
            path.write_bytes(pickle.dumps(fit(name)))
        if not (record := path.with_suffix(".json")).exists():
            record.write_text(json.dumps(observe(name, pickle.loads(path.read_bytes()))) + "\n")
    if not (path := folder / "parametrised.pkl").exists():  # format 1 could not store one
        normalised = nn.utils.parametrizations.weight_norm(nn.Linear(2, 1))
        fitted = EarlyStoppingRegressor(normalised, **_STOPS).fit(NUMBERS, VALUES)
        path.write_bytes(pickle.dumps(fitted))
        path.with_suffix(".json").write_text(
            json.dumps(fitted.predict(NUMBERS[:5]).tolist()) + "\n"
        )
    if not (folder / "regressor.pt").exists():
        _, X, y = CASES["regressor"]
        with tempfile.TemporaryDirectory() as snapshots:
            on_disk = clone(pickle.loads((folder / "regressor.pkl").read_bytes()))
            on_disk.set_params(snapshot_dir=snapshots).fit(X, y)
            shutil.copy(on_disk.snapshot_path_, folder / "regressor.pt")


if __name__ == "__main__":
    store()
