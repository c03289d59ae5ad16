"""The default patience against patience=8, on curves that stand still before they fall again."""

import statistics
import warnings
from functools import partial

import numpy as np
import peers
import torch
from deep_modules import SmallCNN, mnist
from sklearn.datasets import load_digits
from skorch.callbacks import LRScheduler
from timing import show, threads
from torch import nn
from torch.optim import lr_scheduler

from sklearn_estop import EarlyStoppingClassifier

SEEDS = 5


def parity(bits, rows, easy_part=False):
    """No column says anything alone. With `easy_part`, one gives half of the answer at once."""
    X = np.random.default_rng(0).choice(np.float32([-1, 1]), (rows, 16))
    y = (X[:, :bits].prod(axis=1) > 0).astype(int)
    return X, y + 2 * (X[:, -1] > 0) * easy_part


def digits():
    X, y = load_digits(return_X_y=True)
    return (X / 16).astype(np.float32), y


def images():
    X, y = mnist()
    rows = np.random.default_rng(0).permutation(len(y))[:2500]
    return X[rows], y[rows]


def sigmoids(n_features, n_outputs):
    hidden = [layer for _ in range(3) for layer in (nn.Linear(32, 32), nn.Sigmoid())]
    return nn.Sequential(nn.Linear(n_features, 32), nn.Sigmoid(), *hidden, nn.Linear(32, n_outputs))


def schedule(policy, **options):
    return {
        "module": peers.UserNet,
        "callbacks": [LRScheduler(getattr(lr_scheduler, policy), **options)],
    }


SGD = {"optimizer": torch.optim.SGD, "optimizer__momentum": 0.9}
CASES = {
    "parity of 6 bits": (partial(parity, 6, 8000), {"module": peers.UserNet}),
    "parity after an easy gain": (partial(parity, 6, 8000, True), {"module": peers.UserNet}),
    "parity, built-in module": (partial(parity, 5, 8000), {}),
    "parity after an easy gain, built-in module": (partial(parity, 5, 8000, True), {}),
    "four sigmoid layers": (digits, {"module": sigmoids}),
    "small steps of SGD": (digits, {"module": peers.UserNet, "lr": 0.003, **SGD}),
    "CNN": (images, {"module": SmallCNN}),
    "warm-up of 10 epochs": (digits, schedule("LinearLR", start_factor=1e-4, total_iters=10)),
    "a tenth every 6 epochs": (digits, schedule("StepLR", step_size=6) | SGD | {"lr": 0.2}),
    "cosine restarts": (digits, schedule("CosineAnnealingWarmRestarts", T_0=5)),
}


def compare(load, params):
    X, y = load()
    cut, ratios = 3 * len(y) // 4, []
    for seed in range(SEEDS):
        fits = [
            EarlyStoppingClassifier(patience=patience, max_iter=100, random_state=seed, **params)
            for patience in ("auto", 8)
        ]
        ours, theirs = (peers.error(f.fit(X[:cut], y[:cut]), X[cut:], y[cut:], True) for f in fits)
        ratios.append((ours, theirs, fits[0].n_steps_ / fits[1].n_steps_))
    ours, theirs, steps = zip(*ratios, strict=True)
    return {
        "test log loss": statistics.fmean(ours),
        "with patience=8": statistics.fmean(theirs),
        "worst excess": max(np.subtract(ours, theirs)),
        "share of its steps": statistics.geometric_mean(steps),
    }


def main():
    with threads(1), warnings.catch_warnings(action="ignore"):
        show("Plateaus and schedules", {name: compare(*case) for name, case in CASES.items()})


if __name__ == "__main__":
    main()
