"""The share of an epoch that goes on validation, the rules and the snapshot."""

import time

from epoch import SHAPES, data, label
from peers import dense
from timing import ALL_THREADS, show, threads

from sklearn_estop import EarlyStoppingClassifier
from sklearn_estop._training.skorch.net import Net

EPOCHS = 8


def share_of_watching(widths, batch_size, rows):
    """Count all that happens between one pass over the training rows and the next."""
    spans, run_batches = [], Net.run_batches

    def timed(net, batches, step, objective, training, *observed):
        start = time.perf_counter()
        loss = run_batches(net, batches, step, objective, training, *observed)
        if training:
            spans.append((start, time.perf_counter()))
        return loss

    Net.run_batches = timed
    try:
        # A small step keeps every epoch the best so far, so that each takes a snapshot.
        model = EarlyStoppingClassifier(
            dense(*widths), batch_size=batch_size, lr=1e-5, max_iter=EPOCHS, patience=None, tol=None
        ).fit(*data(widths[:1], widths[-1], rows))
    finally:
        Net.run_batches = run_batches
    assert model.best_iter_ == EPOCHS
    training = sum(end - start for start, end in spans[1:-1])
    return 100 * (1 - training / (spans[-1][0] - spans[1][0]))


def main():
    cases = [(*shape, 10_000) for shape in SHAPES]
    cases += [((20, 64, 2), 32, 1000), ((1000, 2700, 2700, 10), 128, 3000)]
    rows = {f"{label(*case[:2])}, {case[2]:,} rows": {} for case in cases}
    for count in (1, ALL_THREADS):
        with threads(count):
            for row, case in zip(rows.values(), cases, strict=True):
                row[f"{count} thread(s)"] = share_of_watching(*case)
    show("Watching, % of an epoch", rows)


if __name__ == "__main__":
    main()
