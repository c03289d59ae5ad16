"""The same module, Adam, batch size and epochs through `fit`: how many times faster than peers."""

import copy
import warnings
from functools import partial

import numpy as np
import skorch
import torch
from peers import UserNet, dense
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from skorch.callbacks import EpochScoring, GradientNormClipping, LRScheduler
from timing import ALL_THREADS, race, show, speed_ups, threads
from torch import nn

from sklearn_estop import EarlyStoppingClassifier

ROWS, EPOCHS = 10_000, 5
SHAPES = [
    ((20, 64, 2), 32),
    ((30, 100, 3), 200),
    ((50, 128, 128, 5), 128),
    ((100, 512, 512, 10), 256),
    ((784, 256, 10), 128),
]
# Never looked at while tuning.
OTHER_SHAPES = [((8, 32, 32, 4), 64), ((300, 200, 50, 7), 100), ((60, 256, 256, 256, 3), 512)]
CALLBACKS = {
    "LRScheduler": lambda: LRScheduler("StepLR", step_size=2),
    "GradientNormClipping": lambda: GradientNormClipping(1.0),
    "EpochScoring": lambda: EpochScoring("accuracy", lower_is_better=False, on_train=True),
}


class SmallCNN(nn.Module):
    def __init__(self, n_outputs=10):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 8, 3), nn.Conv2d(8, 16, 3)
        self.head = nn.Linear(16 * 5 * 5, n_outputs)

    def forward(self, X):
        for layer in (self.first, self.second):
            X = nn.functional.max_pool2d(layer(X).relu(), 2)
        return self.head(X.flatten(1))


class SmallLSTM(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(8, 32, batch_first=True), nn.Linear(32, 3)

    def forward(self, X):
        return self.head(self.lstm(X)[0][:, -1])


def data(row_shape, n_classes, rows=ROWS):
    generator = np.random.default_rng(0)
    X = generator.standard_normal((rows, *row_shape), dtype=np.float32)
    scores = X.reshape(rows, -1)[:, :n_classes] + generator.standard_normal((rows, n_classes))
    return X, scores.argmax(axis=1)


def ours(module, X, y, batch_size, epochs=EPOCHS, **options):
    off = dict.fromkeys(("validation_fraction", "tol", "grad_tol"))
    settings = {"optimizer": torch.optim.Adam, "batch_size": batch_size, "max_iter": epochs}
    model = EarlyStoppingClassifier(module, **off | settings | options).fit(X, y)
    assert model.n_iter_ == epochs
    return model


def stock_skorch(module, X, y, batch_size, epochs=EPOCHS, **options):
    return skorch.NeuralNetClassifier(
        copy.deepcopy(module),
        criterion=nn.CrossEntropyLoss,
        optimizer=torch.optim.Adam,
        lr=1e-3,
        batch_size=batch_size,
        max_epochs=epochs,
        train_split=None,
        iterator_train__shuffle=True,
        verbose=0,
        **options,
    ).fit(X, y)


def by_hand(module, X, y, batch_size):
    module, X, y = copy.deepcopy(module), torch.from_numpy(X), torch.from_numpy(y)
    optimizer = torch.optim.Adam(module.parameters())
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(X)).split(batch_size):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(X[rows]), y[rows]).backward()
            optimizer.step()


def sklearn_mlp(widths, X, y, batch_size, epochs=EPOCHS):
    model = MLPClassifier(
        widths[1:-1], alpha=0, batch_size=batch_size, max_iter=epochs, n_iter_no_change=epochs
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(X, y)


def label(widths, batch_size):
    return f"{'-'.join(map(str, widths))}, batch {batch_size}"


def runners(module, X, y, batch_size):
    loops = {"ours": ours, "skorch": stock_skorch, "hand-written loop": by_hand}
    return {name: partial(loop, module, X, y, batch_size) for name, loop in loops.items()}


def dense_modules(shapes):
    rows = {}
    for widths, batch_size in shapes:
        X, y = data(widths[:1], widths[-1])
        peers = {"scikit-learn MLP": partial(sklearn_mlp, widths, X, y, batch_size)}
        times = race(runners(dense(*widths), X, y, batch_size) | peers)
        rows[label(widths, batch_size)] = speed_ups(times)
    return rows


def other_modules():
    cases = {
        "own forward": (UserNet(50, 5), *data((50,), 5), 128),
        "small CNN": (SmallCNN(), *data((1, 28, 28), 10, 2000), 64),
        "small LSTM": (SmallLSTM(), *data((20, 8), 3, 4000), 64),
    }
    return {name: speed_ups(race(runners(*case))) for name, case in cases.items()}


def with_callbacks():
    rows = {}
    for widths, batch_size in SHAPES:
        case = dense(*widths), *data(widths[:1], widths[-1]), batch_size
        row = rows[label(widths, batch_size)] = {}
        for name, make in CALLBACKS.items():
            loops = {"ours": ours, name: stock_skorch}
            timed = {k: partial(loop, *case, callbacks=[make()]) for k, loop in loops.items()}
            row |= speed_ups(race(timed, repeats=3))
    return rows


def main():
    for count in (1, ALL_THREADS):
        with threads(count):
            show(f"Dense, {count} thread(s)", dense_modules(SHAPES), min)
            show(f"Other dense shapes, {count} thread(s)", dense_modules(OTHER_SHAPES), min)
            show(f"Other modules, {count} thread(s)", other_modules())
            show(f"Against skorch with a callback, {count} thread(s)", with_callbacks(), min)


if __name__ == "__main__":
    main()
