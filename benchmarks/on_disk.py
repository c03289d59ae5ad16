"""A 2 GB array in HDF5 and zarr against the same in RAM. Each case has a process of its own."""

import resource
import tempfile
import warnings
from pathlib import Path

import h5py
import numpy as np
import psutil
import zarr
from peers import dense
from scale import MB
from sklearn.metrics import log_loss
from timing import in_new_process, seconds, show

from sklearn_estop import EarlyStoppingClassifier

ROWS, COLUMNS, CLASSES, EPOCHS, BLOCK = 1_000_000, 500, 10, 5, 50_000
SHAPE = {"shape": (ROWS, COLUMNS), "dtype": "float32"}
CENTRES = 0.1 * np.random.default_rng(0).standard_normal((CLASSES, COLUMNS), np.float32)


def labels(is_sorted):
    y = np.random.default_rng(1).integers(CLASSES, size=ROWS)
    return np.sort(y) if is_sorted else y


def rows_of(y, seed):
    return CENTRES[y] + np.random.default_rng(seed).standard_normal((len(y), COLUMNS), np.float32)


def opened(store, path, writes=False):
    """Chunks and compression are each library's default, unless the name says otherwise."""
    if not store.startswith("zarr"):
        file = h5py.File(path, "w" if writes else "r")
        return file.create_dataset("X", **SHAPE) if writes else file["X"]
    options = {} if store == "zarr" else {"chunks": (2000, COLUMNS), "compressors": None}
    return zarr.create_array(path, **SHAPE, **options) if writes else zarr.open_array(path)


def write(store, path, is_sorted):
    array, y = opened(store, path, writes=True), labels(is_sorted)
    for start in range(0, ROWS, BLOCK):
        array[start : start + BLOCK] = rows_of(y[start : start + BLOCK], seed=start)


def measured_fit(store, path, is_sorted, built_in):
    X, y = opened(store, path), labels(is_sorted)
    X = X[:] if store == "RAM" else X
    module = None if built_in else dense(COLUMNS, 256, 256, CLASSES)
    model = EarlyStoppingClassifier(module, max_iter=EPOCHS, patience=None, random_state=0)
    before = psutil.Process().memory_info().rss
    with warnings.catch_warnings(action="ignore"):
        taken = seconds(lambda: model.fit(X, y))
    extra = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    y_test = np.arange(BLOCK) % CLASSES
    loss = log_loss(y_test, model.predict_proba(rows_of(y_test, seed=ROWS)))
    share = 100 * extra / (4 * ROWS * COLUMNS)
    return {"seconds": taken, "extra MB": extra / MB, "% of the data": share, "test loss": loss}


def measure(store, is_sorted=False, built_in=False):
    with tempfile.TemporaryDirectory() as folder:
        case = store, Path(folder, "X"), is_sorted
        in_new_process(write, *case)
        return in_new_process(measured_fit, *case, built_in)


def main():
    for built_in, stores in ((False, ["HDF5", "zarr, plain rows", "zarr"]), (True, ["HDF5"])):
        rows = {"RAM": measure("RAM", built_in=built_in)}
        for store in stores:
            rows[store] = measure(store, built_in=built_in)
            rows[f"{store}, sorted by class"] = measure(store, True, built_in)
        for row in rows.values():
            row["time / RAM's"] = row["seconds"] / rows["RAM"]["seconds"]
        show("The built-in module" if built_in else f"{COLUMNS}-256-256-{CLASSES}", rows)


if __name__ == "__main__":
    main()
