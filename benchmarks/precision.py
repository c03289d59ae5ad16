"""`precision="bfloat16"` against our float32, for the same epochs of wide dense modules."""

import statistics
import warnings
from functools import partial

import torch
from deep_modules import mnist, split
from epoch import label
from peers import dense
from sklearn.metrics import log_loss
from timing import ALL_THREADS, race, show, threads

from sklearn_estop import EarlyStoppingClassifier

SHAPES = [
    ((784, 512, 512, 10), 256),
    ((784, 1024, 1024, 10), 512),
    ((784, 2048, 2048, 10), 256),
    ((784, 2048, 2048, 2048, 10), 1024),
]
EPOCHS, SEEDS = 6, 3


def fit(widths, batch_size, X, y, precision, seed=0):
    model = EarlyStoppingClassifier(partial(dense, *widths), lr=5e-4, batch_size=batch_size)
    model.set_params(precision=precision, max_iter=EPOCHS, patience=None, random_state=seed)
    with warnings.catch_warnings(action="ignore"):
        return model.fit(X, y)


def without_onednn(fit):
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        fit("float32")


def compare(widths, batch_size, X, y, X_test, y_test):
    fitted, row = partial(fit, widths, batch_size, X, y), {}
    runners = {precision: partial(fitted, precision) for precision in ("bfloat16", "float32")}
    for count in (1, ALL_THREADS):
        with threads(count):
            times = race(runners | {"plain": partial(without_onednn, fitted)}, repeats=1)
        row[f"{count} thread(s)"] = times["float32"] / times["bfloat16"]
        row[f"{count}, float32 without oneDNN"] = times["plain"] / times["bfloat16"]
    mixed, full = (
        statistics.mean(log_loss(y_test, run(s).predict_proba(X_test)) for s in range(SEEDS))
        for run in runners.values()
    )
    return row | {"test loss, % of float32's": 100 * mixed / full}


def main():
    images, digits = mnist()
    data = list(split(images.reshape(len(images), -1), digits, 4000, 1000, seed=0))
    show("Times as fast", {label(*shape): compare(*shape, *data) for shape in SHAPES}, min)


if __name__ == "__main__":
    main()
