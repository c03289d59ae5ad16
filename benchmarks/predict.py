"""`predict_proba` on one row and on a million: how many times faster than peers."""

from functools import partial

from epoch import SHAPES, data, label, ours, sklearn_mlp, stock_skorch
from peers import dense
from timing import ALL_THREADS, race, show, speed_ups, threads


def repeat(function, X, times):
    for _ in range(times):
        function(X)


def main():
    for count in (1, ALL_THREADS):
        rows = {}
        for widths, batch_size in SHAPES:
            X, y = data(widths[:1], widths[-1], 1_000_000)
            small = X[:1000], y[:1000], batch_size, 1
            models = {
                "ours": ours(dense(*widths), *small),
                "skorch": stock_skorch(dense(*widths), *small),
                "MLP": sklearn_mlp(widths, *small),
            }
            row = rows[label(widths, batch_size)] = {}
            for size, part, times, repeats in (("1 row", X[:1], 500, 5), ("1M rows", X, 1, 1)):
                calls = {
                    k: partial(repeat, m.predict_proba, part, times) for k, m in models.items()
                }
                with threads(count):
                    ratios = speed_ups(race(calls, repeats))
                row |= {f"{size}: {peer}": ratio for peer, ratio in ratios.items()}
        show(f"predict_proba, {count} thread(s)", rows, min)


if __name__ == "__main__":
    main()
