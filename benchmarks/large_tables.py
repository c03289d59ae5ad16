"""Memory and time on large tables, and how time grows with rows, levels and columns.

Times are the processor's, on one thread. Needs Linux.
"""

import re
import resource
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from timing import in_new_process, show, threads

from sklearn_estop import EarlyStoppingClassifier, TablePreparation

MB = 1e6


def labels(count, word="level"):
    return pd.array([f"{word} {number}" for number in range(count)], dtype="string")


def mixed(n_rows, copies=1, most_levels=10_000):
    """Return `copies` times 14 floats, 6 integers, 6 categoricals and 4 texts, and classes."""
    rng, columns = np.random.default_rng(0), []
    for _ in range(copies):
        for at in range(14):
            values = rng.standard_normal(n_rows) if at % 4 else rng.lognormal(size=n_rows)
            if at % 3 == 0:
                values[rng.random(n_rows) < 0.1] = np.nan
            columns.append(values)
        columns += [rng.integers(top, size=n_rows) for top in (10, 100, 1000) * 2]
        for count in (3, 5, 12, 40, 200, most_levels):
            codes = rng.integers(-1, count, size=n_rows)
            columns.append(pd.Categorical.from_codes(codes, labels(count)))
        columns += [
            labels(count).take(rng.integers(count, size=n_rows)) for count in (2, 8, 30, 999)
        ]
    score = columns[1] * columns[2] + columns[22].codes % 2 + rng.standard_normal(n_rows)
    frame = pd.DataFrame({f"x{at}": column for at, column in enumerate(columns)}, copy=False)
    return frame, (score > 0.5).astype(int)


def taken(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def ready_model():
    """Return a model for one epoch, after a fit that has paid for the imports."""
    warnings.simplefilter("ignore")
    model = EarlyStoppingClassifier(max_iter=1, random_state=0)
    return model.fit(*mixed(3000, most_levels=50))


def fit_and_predict(X, y, later=None):
    model = ready_model()
    with threads(1):
        fit = taken(model.fit, X, y)
        return {
            "fit, s": fit,
            "predict, s": taken(model.predict_proba, X if later is None else later),
        }


def memory_case(n_rows):
    X, y = mixed(n_rows)
    ready_model()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of making the frame
    before, size = psutil.Process().memory_info().rss, X.memory_usage(deep=True).sum()
    times = fit_and_predict(X, y)
    peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    extra = peak - before
    return {"frame, MB": size / MB, "extra MB": extra / MB, "% of it": 100 * extra / size, **times}


def rows_case(factor):
    return fit_and_predict(*mixed(20_000 * factor))


def columns_case(factor):
    return fit_and_predict(*mixed(25_000, copies=factor, most_levels=500))


def levels_case(factor):
    """Rows grow with the levels, four to each. At predict, every tenth row has an unseen level."""
    rng, count = np.random.default_rng(0), 5000 * factor
    codes = rng.integers(count, size=4 * count)
    X = pd.DataFrame({"x": rng.standard_normal(len(codes)), "shop": labels(count).take(codes)})
    later = X.assign(shop=X["shop"].mask(X.index % 10 == 0, labels(count, "new").take(codes)))
    return fit_and_predict(X, codes % 2, later)


def capped_case(spare_mb):
    """Say how requests end, and how soon, with this much address space left."""
    (X, y), model = mixed(1_000_000), ready_model()
    preparation = TablePreparation().fit(X[:20_000], y[:20_000])
    requests = {
        "fit": lambda: model.fit(X, y),
        "fit, batch_size=-1": lambda: model.set_params(batch_size=-1).fit(X, y),
        "TablePreparation.transform": lambda: preparation.transform(X),
    }
    print(f"\n{len(X):,} rows, with {spare_mb} MB of address space to spare:")
    with threads(1):
        limit = psutil.Process().memory_info().vms + int(spare_mb * MB)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        for name, request in requests.items():
            start, outcome = time.process_time(), "done"
            try:
                request()
            except MemoryError as error:
                outcome = str(error)
            print(f"- {name}, after {time.process_time() - start:.2f} s: {outcome}", flush=True)


def main():
    show("Mixed frame", {"5,000,000 rows, 30 columns": in_new_process(memory_case, 5_000_000)})
    for title, case in (
        ("Rows, from 20,000", rows_case),
        ("Levels, from 5,000", levels_case),
        ("Columns, from 30", columns_case),
    ):
        show(title, {f"{factor}x": case(factor) for factor in (1, 10, 100)})
    in_new_process(capped_case, 300)


if __name__ == "__main__":
    main()
