"""What `compile=True` costs at the start, and what it saves in each step."""

import os
import statistics
import tempfile

from epoch import SmallCNN, data, ours
from peers import UserNet, dense
from scale import in_new_process
from timing import show, threads
from torch import nn

BATCH = 100


class Gated(nn.Module):
    """Many small elementwise kernels, which a compiler can fuse."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Linear(50, 100) for _ in range(6))
        self.head = nn.Linear(50, 5)

    def forward(self, X):
        for block in self.blocks:
            value, gate = block(X / (X.square().mean(1, keepdim=True) + 1e-6).sqrt()).chunk(2, 1)
            X = X + value.tanh() * gate.sigmoid()
        return self.head(X)


CASES = {
    "nn.Sequential 50-128-128-5": (lambda: dense(50, 128, 128, 5), (50,), 5, 10_000),
    "the same with its own forward": (lambda: UserNet(50, 5), (50,), 5, 10_000),
    "six gated residual blocks": (Gated, (50,), 5, 10_000),
    "small CNN": (SmallCNN, (1, 28, 28), 10, 2000),
}


def measure(name):
    make, *shape = CASES[name]
    with threads(1):
        plain, compiled = (
            ours(make(), *data(*shape), BATCH, 8, compile=flag).history_["seconds"]
            for flag in (False, True)
        )
    start = compiled[0] - plain[0]
    before, after = (statistics.median(times) / (shape[-1] / BATCH) for times in (plain, compiled))
    row = {"compiling, s": start, "step, µs": 1e6 * before, "compiled, µs": 1e6 * after}
    return row | ({"pays from step": start / (before - after)} if after < before else {})


def main():
    rows = {}
    for name in CASES:
        with tempfile.TemporaryDirectory() as empty_cache:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = empty_cache
            rows[name] = in_new_process(measure, name)
    show("compile=True", rows)


if __name__ == "__main__":
    main()
