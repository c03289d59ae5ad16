"""What snapshots and the average cost when most weights are frozen. It needs peft, and Linux."""

import copy
import multiprocessing
import os
import resource
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from deep_modules import minilm
from timing import in_new_process, race, show, threads
from torch import nn

from sklearn_estop import EarlyStoppingClassifier
from sklearn_estop._model import snapshot
from sklearn_estop._model.snapshot import Snapshot
from sklearn_estop._training.snapshot_file import FileSnapshot

MB, ROWS = 1e6, 48
RNG = np.random.default_rng(0)
TOKENS = {"input_ids": RNG.integers(1000, 2000, (ROWS, 8))}


def stack(layer, trained=1, depth=100):
    layers = [layer().requires_grad_(at >= depth - trained) for at in range(depth)]
    return [part for layer in layers for part in (layer, nn.Tanh())]


def dense(trained=1):
    return nn.Sequential(*stack(partial(nn.Linear, 512, 512), trained), nn.Linear(512, 2))


def conv():
    body = stack(partial(nn.Conv2d, 160, 160, 3, padding=1))
    return nn.Sequential(*body, nn.Flatten(), nn.Linear(640, 2))


def lora():
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(r=24, task_type="SEQ_CLS", target_modules=["query", "value"])
    return get_peft_model(minilm(2), config)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.LSTM(512, 512, 8, batch_first=True).requires_grad_(False)
        self.head = nn.Linear(512, 2)

    def forward(self, X):
        return self.head(self.body(X)[0][:, -1])


CASES = {
    "dense": (dense, RNG.standard_normal((ROWS, 512), np.float32)),
    "conv": (conv, RNG.standard_normal((ROWS, 160, 2, 2), np.float32)),
    "MiniLM, frozen body": (partial(minilm, 2, frozen=True), TOKENS),
    "MiniLM, LoRA": (lora, TOKENS),
    "LSTM": (Recurrent, RNG.standard_normal((ROWS, 2, 512), np.float32)),
}


def copying_all():
    return patch.object(snapshot, "is_frozen", lambda *_: False)


def peak_of_fit(name, way):
    """Return the peak in bytes, the module's size and the share of it that is trained."""
    build, X = CASES[name]
    module = build()
    model = EarlyStoppingClassifier(
        module, max_iter=3, patience=None, tol=None, batch_size=16, validation_fraction=0.25
    ).set_params(weight_averaging=way != "neither", random_state=0)
    with ExitStack() as context, threads(1):
        if way == "neither":
            context.enter_context(patch.object(snapshot, "live_state", lambda _: ({}, set())))
        elif way == "full copies":
            context.enter_context(copying_all())
        elif way == "snapshot_dir":
            model.set_params(snapshot_dir=context.enter_context(tempfile.TemporaryDirectory()))
        model.fit(X, np.arange(ROWS) % 2)
    size = sum(weight.nbytes for weight in module.parameters())
    trained = sum(weight.nbytes for weight in module.parameters() if weight.requires_grad)
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, size, trained / size


def memory(name):
    """Compare with a fit that has empty snapshots and no average."""

    def peak(way):
        fits = [in_new_process(peak_of_fit, name, way, method="forkserver") for _ in range(5)]
        return np.median(fits, axis=0)

    least, size, share = peak("neither")
    return {"MB": size / MB, "% trained": 100 * share} | {
        way: 100 * (peak(way)[0] - least) / size
        for way in ("in memory", "snapshot_dir", "full copies")
    }


def milliseconds(module, folder):
    kept = Snapshot(module)  # as the best one is, during a fit
    in_a_file = partial(FileSnapshot, module, None, Path(folder, "best.pt"), 1)

    def full_copy():
        with copying_all():
            Snapshot(module)

    runners = {"snapshot": partial(Snapshot, module), "restore": kept.restore}
    runners |= {"full copy": full_copy, "to a file": in_a_file, "from it": in_a_file().restore}
    return {name: 1000 * taken for name, taken in race(runners, repeats=3).items()}


def main():
    # Without this, glibc keeps freed tensors, by amounts that differ from run to run.
    os.environ |= {"MALLOC_MMAP_THRESHOLD_": "65536", "PYTHONWARNINGS": "ignore"}
    multiprocessing.set_forkserver_preload(["sklearn_estop", "skorch", "peft"])
    show("Added to the peak, % of the module", {name: memory(name) for name in CASES})
    builders = {f"dense, {n}% trained": partial(dense, n) for n in (1, 10, 50, 100)}
    builders |= {"MiniLM, LoRA": lambda: copy.deepcopy(lora())}  # as `fit` does
    with threads(1), tempfile.TemporaryDirectory() as folder:
        rows = {name: milliseconds(build(), folder) for name, build in builders.items()}
    show("Milliseconds", rows)


if __name__ == "__main__":
    main()
