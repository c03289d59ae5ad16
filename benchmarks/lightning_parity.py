"""Do the same loss curves stop at the same epoch under Lightning's `EarlyStopping`?

Each curve is logged, one value an epoch, in a real `Trainer`, and read by `rules.replay`.

    python benchmarks/lightning_parity.py
"""

import argparse
import logging
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import EarlyStopping

from sklearn_estop import rules

EPOCHS = 30


@dataclass(frozen=True)
class Case:
    shape: str
    curve: list[float]
    patience: int
    min_delta: float


class Playback(lightning.LightningModule):
    """Learns nothing, and reports a recorded validation loss."""

    def __init__(self, curve: list[float]) -> None:
        super().__init__()
        self.curve = curve
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        return self.weight * batch.sum()

    def validation_step(self, batch: torch.Tensor) -> None:
        self.log("val_loss", torch.tensor(self.curve[self.current_epoch]), batch_size=1)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.0)


def under_lightning(case: Case) -> tuple[int, bool]:
    """Return the epochs run, and whether early stopping ended them."""
    stopping = EarlyStopping("val_loss", min_delta=case.min_delta, patience=case.patience)
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=EPOCHS,
        callbacks=[stopping],
        num_sanity_val_steps=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    batches = torch.utils.data.DataLoader(torch.zeros(1))
    trainer.fit(Playback(case.curve), batches, batches)
    return trainer.current_epoch, trainer.should_stop


def under_replay(case: Case) -> tuple[int, bool]:
    found = rules.replay(rules.Patience(case.patience, case.min_delta), case.curve)
    return found.n_iter, found.stop_reason is not None


def cases(count: int, seed: int) -> Iterator[Case]:
    rng, t = np.random.default_rng(seed), np.arange(EPOCHS)
    for number in range(count):
        noise = rng.normal(size=EPOCHS)
        overfit = 2 * np.exp(-t / rng.uniform(2, 8)) + rng.uniform(0, 0.04) * t + 0.03 * noise
        shapes = {
            "overfitting": overfit,
            "negative": overfit - 5,
            "random walk": np.cumsum(0.2 * noise - 0.1),
            "ties": np.round(4 * overfit) / 4,
            "flat": np.full(EPOCHS, rng.integers(-1, 2)),
            "creeping": 2 - t / 64,
            "NaN": np.where(t < rng.integers(1, 12), overfit, np.nan),
            "infinite": np.where(t < rng.integers(1, 12), overfit, np.inf),
        }
        shape = list(shapes)[number % len(shapes)]
        # Lightning compares in float32, which is exact for multiples of 1/1024.
        curve = np.round(1024 * shapes[shape]) / 1024
        min_delta = rng.choice([0, 0, 1 / 64, 1 / 16, 1 / 4])
        yield Case(shape, curve.tolist(), int(rng.integers(1, 9)), float(min_delta))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--curves", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")

    tally: Counter[str] = Counter()
    for case in cases(options.curves, options.seed):
        theirs, ours = under_lightning(case), under_replay(case)
        tally.update(agree=theirs == ours, stopped=theirs[1])
        if theirs != ours:
            print(f"(epochs, stopped) is {theirs} in Lightning and {ours} in replay: {case}")
    print(
        f"{tally['agree']} of {options.curves} curves stop at the same epoch as under Lightning "
        f"{lightning.__version__}, which ended {tally['stopped']} of them early."
    )
    return int(tally["agree"] != options.curves)


if __name__ == "__main__":
    sys.exit(main())
