"""A `Dataset` through the same module, Adam, batch size and epochs: how many times faster."""

import copy
import logging
import tempfile
import warnings
from functools import partial
from pathlib import Path

import lightning
import numpy as np
import skorch
import torch
from deep_modules import mnist
from epoch import SmallCNN, SmallLSTM, data
from peers import UserNet, dense
from PIL import Image
from timing import ALL_THREADS, race, show, speed_ups, threads
from torch import nn
from torch.utils.data import DataLoader, Dataset, default_collate

from sklearn_estop import EarlyStoppingClassifier

EPOCHS = 10
loss_of = nn.functional.cross_entropy


class Rows(Dataset):
    def __init__(self, X, y):
        self.X, self.y = [torch.from_numpy(row) for row in X], y.tolist()

    def __len__(self):
        return len(self.y)

    def __getitem__(self, row):
        return self.X[row], self.y[row]


class ImageFiles(Dataset):
    def __init__(self, folder, images, y):
        self.paths, self.y = [Path(folder, f"{row}.png") for row in range(len(y))], y.tolist()
        for path, image in zip(self.paths, images, strict=True):
            Image.fromarray((255 * image[0]).astype(np.uint8)).save(path)

    def __len__(self):
        return len(self.y)

    def __getitem__(self, row):
        pixels = torch.from_numpy(np.array(Image.open(self.paths[row])))
        return pixels[None] / 255, self.y[row]


def pad(sequences):
    return nn.utils.rnn.pad_sequence(sequences, batch_first=True)


def pad_pairs(items):
    return pad([x for x, _ in items]), default_collate([y for _, y in items])


def loader_options(pads, workers):
    return {"shuffle": True, "num_workers": workers, "collate_fn": pad_pairs if pads else None}


def ours(module, dataset, batch_size, pads, workers, gives_y=False):
    off = dict.fromkeys(("validation_fraction", "tol", "grad_tol"))
    model = EarlyStoppingClassifier(module, optimizer=torch.optim.Adam, lr=1e-3, **off)
    model.set_params(batch_size=batch_size, max_iter=EPOCHS, num_workers=workers)
    model.set_params(collate_fn=pad if pads else None)
    assert model.fit(dataset, dataset.y if gives_y else None).n_iter_ == EPOCHS


def by_hand(module, dataset, batch_size, *options):
    module = copy.deepcopy(module)
    optimizer = torch.optim.Adam(module.parameters())
    loader = DataLoader(dataset, batch_size, **loader_options(*options))
    for _ in range(EPOCHS):
        for x, y in loader:
            optimizer.zero_grad()
            loss_of(module(x), y).backward()
            optimizer.step()


def stock_skorch(module, dataset, batch_size, *options):
    skorch.NeuralNet(
        copy.deepcopy(module),
        nn.CrossEntropyLoss,
        torch.optim.Adam,
        lr=1e-3,
        max_epochs=EPOCHS,
        batch_size=batch_size,
        train_split=None,
        verbose=0,
        **{f"iterator_train__{name}": value for name, value in loader_options(*options).items()},
    ).fit(dataset)


class Lit(lightning.LightningModule):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def training_step(self, batch):
        return loss_of(self.module(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def under_lightning(module, dataset, batch_size, *options):
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=EPOCHS, barebones=True)
    loader = DataLoader(dataset, batch_size, **loader_options(*options))
    with warnings.catch_warnings(action="ignore"):
        trainer.fit(Lit(copy.deepcopy(module)), loader)


def cases(folder):
    """By name: the module, the data, the batch size, whether to pad, and the workers."""
    images, digits = (part[::4] for part in mnist())
    files = ImageFiles(folder, images, digits)
    steps, kinds = data((40, 8), 3, 2000)
    lengths = np.random.default_rng(0).integers(5, 41, len(steps))
    sequences = Rows([row[:length] for row, length in zip(steps, lengths, strict=True)], kinds)
    return {
        "20-64-2, batch 32": (dense(20, 64, 2), Rows(*data((20,), 2)), 32, False, 0),
        "784-256-10, batch 128": (dense(784, 256, 10), Rows(*data((784,), 10)), 128, False, 0),
        "own forward": (UserNet(50, 5), Rows(*data((50,), 5)), 128, False, 0),
        "LSTM, padded by batch": (SmallLSTM(), sequences, 64, True, 0),
        "CNN, images in memory": (SmallCNN(), Rows(images, digits), 64, False, 0),
        "CNN, PNG files": (SmallCNN(), files, 64, False, 0),
        "CNN, PNG files, one worker": (SmallCNN(), files, 64, False, 1),
    }


def compare(case):
    """Without y, `fit` first reads every item to find the classes, which no peer does."""
    loops = {"ours": partial(ours, gives_y=True), "hand-written loop": by_hand}
    loops |= {"skorch": stock_skorch, "Lightning": under_lightning, "without y": ours}
    times = race({name: partial(loop, *case) for name, loop in loops.items()})
    without_y = times.pop("without y")
    return speed_ups(times) | {"the loop, y left out": times["hand-written loop"] / without_y}


def main():
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as folder:
        for count in (1, ALL_THREADS):
            with threads(count):
                rows = {name: compare(case) for name, case in cases(folder).items()}
            show(f"A Dataset, {count} thread(s)", rows, min)


if __name__ == "__main__":
    main()
