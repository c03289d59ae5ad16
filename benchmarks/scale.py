"""Memory and time per row on large data. Each case runs in a process of its own."""

import resource
import tempfile
from pathlib import Path

import numpy as np
import psutil
from peers import dense
from scipy import sparse
from timing import in_new_process, seconds, show

from sklearn_estop import EarlyStoppingClassifier

MB = 1e6


def measured_fit(module, X, y, epochs):
    """Return the seconds, and the megabytes by which the peak exceeds the data and the imports."""
    model = EarlyStoppingClassifier(module, max_iter=epochs, patience=None, tol=None)
    before = psutil.Process().memory_info().rss
    taken = seconds(lambda: model.fit(X, y))
    return taken, (1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / MB


def dense_case(path, mapped, built_in):
    X = np.load(path, mmap_mode="r" if mapped else None)
    y = (X[:, 0] + X[:, 1] * X[:, 2] > 0).astype(np.int64)  # also pages all of a memmap in
    taken, extra = measured_fit(None if built_in else dense(50, 128, 128, 2), X, y, 10)
    return {
        "µs per row and epoch": 1e6 * taken / (10 * len(X)),
        "extra MB": extra,
        "% of the data": 100 * extra * MB / X.nbytes,
    }


def sparse_case():
    X = sparse.random_array((100_000, 100_000), density=2e-4, dtype=np.float32, rng=0).tocsr()
    scores = X @ np.random.default_rng(0).standard_normal(X.shape[1])
    taken, extra = measured_fit(None, X, scores > 0, 2)
    return {"µs per row and epoch": 1e6 * taken / (2 * X.shape[0]), "extra MB": extra}


def write(path, rows):
    np.save(path, np.random.default_rng(0).standard_normal((rows, 50), dtype=np.float32))


def main():
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "X.npy"
        for size, places in ((200_000, ["RAM"]), (2_000_000, ["RAM", "memmap"])):
            in_new_process(write, path, size)
            for place in places:
                for module in ("built-in", "50-128-128-2"):
                    case = path, place == "memmap", module == "built-in"
                    rows[f"{module}, {size:,} rows, {place}"] = in_new_process(dense_case, *case)
    rows["built-in, sparse 100,000 by 100,000"] = in_new_process(sparse_case)
    show("Scale", rows)


if __name__ == "__main__":
    main()
