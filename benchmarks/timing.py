"""Side-by-side timing, and the tables that the benchmarks print."""

import gc
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

ALL_THREADS = torch.get_num_threads()


@contextmanager
def threads(count):
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count):
            yield
    finally:
        torch.set_num_threads(ALL_THREADS)


def seconds(function, collect=True):
    if collect:
        gc.collect()
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def in_new_process(function, *arguments, method="spawn"):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return pool.submit(function, *arguments).result()


def race(runners, repeats=5):
    """Return each runner's median time. They take turns, after one warm-up each."""
    rounds = [{name: seconds(run) for name, run in runners.items()} for _ in range(repeats + 1)]
    return {name: statistics.median(times[name] for times in rounds[1:]) for name in runners}


def speed_ups(times):
    """Return how many times faster "ours" is than each peer."""
    return {name: value / times["ours"] for name, value in times.items() if name != "ours"}


def rounded(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def show(title, rows, worst=None):
    """Print {row: {column: number}} as Markdown. `worst`, min or max, adds two summary rows."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    if worst is not None:
        values = {c: [row[c] for row in rows.values() if c in row] for c in columns}
        rows = rows | {
            "**geometric mean**": {c: statistics.geometric_mean(v) for c, v in values.items()},
            "**worst**": {c: worst(v) for c, v in values.items()},
        }
    lines = [[title, *columns], ["---"] * (len(columns) + 1)]
    for name, row in rows.items():
        lines.append([name, *(rounded(row[c]) if c in row else "" for c in columns)])
    print("", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)
