"""The share of a fit of one minute that goes on `snapshot_dir` with `resume=True`."""

import tempfile
import time
import warnings
from contextlib import ExitStack
from unittest import mock

from epoch import data
from peers import dense
from timing import seconds, show, threads

from sklearn_estop import EarlyStoppingClassifier
from sklearn_estop._training.resume.identity import Identity
from sklearn_estop._training.resume.store import RunStore
from sklearn_estop._training.snapshot_file import FileSnapshot

SECONDS = 60
PARTS = {
    "the state": [(RunStore, "save")],
    "the best weights": [(FileSnapshot, "__init__")],
    "finding the run": [(Identity, "__init__"), (RunStore, "resume")],
}
#: The widths and the rows.
CASES = [((20, 64, 2), 5000), ((100, 512, 512, 10), 50_000), ((1000, 4000, 4000, 10), 4000)]


def timed(function, spent):
    def call(*arguments, **options):
        start = time.perf_counter()
        result = function(*arguments, **options)
        spent.append(time.perf_counter() - start)
        return result

    return call


def shares(widths, rows):
    """Two whole fits would differ by more than this, so the parts are timed within one."""
    spent = {name: [] for name in PARTS}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as patches:
        for name, places in PARTS.items():
            for owner, method in places:
                function = timed(getattr(owner, method), spent[name])
                patches.enter_context(mock.patch.object(owner, method, function))
        model = EarlyStoppingClassifier(dense(*widths), snapshot_dir=folder, resume=True)
        # A small step makes most checks the best so far, which costs most.
        model.set_params(lr=1e-6, patience=None, tol=None, max_iter=10**6, max_time=SECONDS)
        X, y = data(widths[:1], widths[-1], rows)
        whole = seconds(lambda: model.fit(X, y))
    found = {name: 100 * sum(times) / whole for name, times in spent.items()}
    return found | {"all": sum(found.values()), "epochs": model.n_iter_}


def main():
    with threads(1), warnings.catch_warnings(action="ignore"):
        rows = {f"{'-'.join(map(str, w))}, {n:,} rows": shares(w, n) for w, n in CASES}
    show("Saving, % of a fit", rows)


if __name__ == "__main__":
    main()
