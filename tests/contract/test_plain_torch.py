"""A zoo of unusual modules and criteria, each against a plain torch loop."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytest
import torch
from support import Stateful, fit_quietly, may_not_learn, prefers_trained_weights, seeded
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingRegressor
from sklearn_estop._training.seeding import Purpose, Seeds

_rng = np.random.default_rng(0)
X = _rng.normal(size=(900, 4)).astype(np.float32)
VALUES = (X[:, 0] + np.sin(2 * X[:, 1]) + 0.5 * _rng.normal(size=900)).astype(np.float32)
LABELS = (VALUES > 0).astype(np.int64)
TRAIN, VALID, TEST = slice(320), slice(320, 450), slice(450, None)
BATCH = 32


def layers(first=None, middle=None, n_outputs=2):
    return nn.Sequential(first or nn.Linear(4, 16), middle or nn.Tanh(), nn.Linear(16, n_outputs))


class Calls(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x, **others):
        return self.function(self, x, *self.parts, **others)


def attend(module, x, embed, attention, head, padding):
    tokens = embed(x[:, :, None]) + torch.eye(4, 8)
    return head(attention(tokens, tokens, tokens, key_padding_mask=padding)[0].flatten(1))


def slope(module, x, energy):
    x = x.requires_grad_()
    return torch.autograd.grad(energy(x).sum(), x, create_graph=module.training)[0][:, :1]


def with_input(module, x, body):
    return body(x.requires_grad_()), x


def penalised(output, y):
    (gradient,) = torch.autograd.grad(output[0].sum(), output[1], create_graph=True)
    return functional.mse_loss(output[0], y) + 0.01 * gradient.square().mean()


def with_side_head(module, x, main, side):
    return (main(x), side(x)) if module.training else main(x)


class BothHeads(nn.CrossEntropyLoss):
    def forward(self, output, y):
        heads = output if isinstance(output, tuple) else [output]
        return sum(functional.cross_entropy(head, y) for head in heads)


class LearntNoise(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_variance = nn.Parameter(torch.zeros(()))

    def forward(self, output, y):
        return 2 + ((output - y).square() / self.log_variance.exp() + self.log_variance).mean()


def closure():
    body = layers()
    return Calls(lambda module, x, _: body(x), body)


def masked_gradient():
    module = layers()
    module[0].weight.register_hook(lambda gradient: gradient * torch.tensor([1, 1, 0, 1]))
    return module


def recomputed(module, x, first, rest):
    return checkpoint(rest, first(x), use_reentrant=True) if module.training else rest(first(x))


def tied():
    shared = nn.Linear(16, 16)
    return layers(middle=nn.Sequential(nn.Tanh(), shared, nn.Tanh(), shared))


def frozen_body():
    module = layers(nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16)))
    module[0].requires_grad_(False)
    return module


def pretrained():
    module = layers(n_outputs=1)
    optimizer = torch.optim.Adam(module.parameters(), 0.05)
    for _ in range(60):
        optimizer.zero_grad()
        functional.mse_loss(
            module(torch.tensor(X[:99]))[:, 0], torch.tensor(VALUES[:99])
        ).backward()
        optimizer.step()
    module[2].weight.data *= 30
    module[2].bias.data = 30 * module[2].bias.data + 200
    return module


def quantised():
    observer = torch.ao.quantization.FakeQuantize()
    return layers(middle=nn.Sequential(nn.Tanh(), observer))


@dataclass
class Animal:
    build: Any
    X: Any = field(default_factory=lambda: X)
    y: Any = field(default_factory=lambda: LABELS)
    criterion: Any = None

    def estimator(self, **params):
        kind = EarlyStoppingClassifier if self.y is LABELS else EarlyStoppingRegressor
        return kind(seeded(self.build), criterion=self.criterion, random_state=0, **params)

    def rows(self, rows):
        named = isinstance(self.X, dict)
        return {key: part[rows] for key, part in self.X.items()} if named else self.X[rows]

    def new_criterion(self):
        if self.criterion is None:
            return nn.CrossEntropyLoss() if self.y is LABELS else nn.MSELoss()
        return self.criterion() if isinstance(self.criterion, type) else self.criterion

    def loss(self, module, criterion, rows):
        x, y = self.rows(rows), torch.tensor(self.y[rows])
        x = x if isinstance(x, dict) else {None: x}
        tensors = {key: torch.tensor(part) for key, part in x.items()}
        output = module(tensors[None]) if None in x else module(**tensors)
        return criterion(output, y if self.y is LABELS else y[:, None])


IDS = (np.digitize(X, np.linspace(-1.5, 1.5, 7)) + 8 * np.arange(4)).astype(np.int32)
PIXELS = (127 + 40 * X).clip(0, 255).astype(np.uint8)
ZOO = {
    "orthogonal": Animal(lambda: layers(parametrizations.orthogonal(nn.Linear(4, 16)))),
    "weight norm": Animal(lambda: layers(parametrizations.weight_norm(nn.Linear(4, 16)))),
    "spectral norm": Animal(lambda: layers(parametrizations.spectral_norm(nn.Linear(4, 16)))),
    "lazy": Animal(lambda: layers(middle=nn.Sequential(nn.LazyBatchNorm1d(), nn.Tanh()))),
    "frozen": Animal(frozen_body),
    "masked gradient": Animal(masked_gradient),
    "checkpoint": Animal(lambda: Calls(recomputed, layers()[:1], layers()[1:])),
    "tied": Animal(tied),
    "closure": Animal(closure),
    "quantised": Animal(quantised),
    "state": Animal(lambda: Stateful(["batch_norm", "rebound_buffer"]), y=VALUES),
    "mask": Animal(
        lambda: Calls(
            attend, nn.Linear(1, 8), nn.MultiheadAttention(8, 2, batch_first=True), nn.Linear(32, 2)
        ),
        {"x": X, "padding": np.c_[np.zeros((900, 2), bool), X[:, 2:] > 0]},
    ),
    "ids": Animal(lambda: layers(nn.EmbeddingBag(32, 16, max_norm=3)), IDS),
    "pixels": Animal(lambda: Calls(lambda _, x, body: body((x >> 2) / 10 - 3), layers()), PIXELS),
    "half inputs": Animal(
        lambda: Calls(lambda _, x, body: body((x * 3).float()), layers()), X.astype(np.float16)
    ),
    "double": Animal(lambda: layers().double(), X.astype(float)),
    "tuple": Animal(lambda: Calls(with_side_head, layers(), layers()), criterion=BothHeads),
    "differentiates": Animal(lambda: Calls(slope, layers(n_outputs=1)), y=VALUES),
    "gradient penalty": Animal(
        lambda: Calls(with_input, layers(n_outputs=1)), y=VALUES, criterion=penalised
    ),
    "learnt criterion": Animal(lambda: layers(n_outputs=1), y=VALUES, criterion=LearntNoise),
    "Huber": Animal(lambda: layers(n_outputs=1), y=3 * VALUES + 2, criterion=nn.HuberLoss),
    "pretrained": Animal(pretrained, y=30 * VALUES + 200),
}
pytestmark = [
    pytest.mark.parametrize("animal", ZOO.values(), ids=ZOO),
    pytest.mark.filterwarnings("ignore:.*torch.ao.quantization is deprecated"),
    may_not_learn,
]


def plain_loop(animal, lr, n_epochs):
    """Yield the module and its criterion after each epoch, on our order of the rows."""
    module, criterion = seeded(animal.build), animal.new_criterion()
    weights = [*module.parameters(), *getattr(criterion, "parameters", list)()]
    optimizer = torch.optim.Adam(weights, lr)
    for epoch in range(1, n_epochs + 1):
        module.train()
        order = Seeds(0, None).generator(Purpose.SHUFFLE, epoch).permutation(TRAIN.stop)
        for rows in order.reshape(-1, BATCH):
            optimizer.zero_grad()
            animal.loss(module, criterion, rows).backward()
            optimizer.step()
        yield module, criterion


def fit(estimator, animal):
    held = {"X_val": animal.rows(VALID), "y_val": animal.y[VALID]}
    return fit_quietly(estimator, animal.rows(TRAIN), animal.y[TRAIN], **held)


def test_the_same_optimizer_and_batches_give_the_same_weights(animal):
    *_, (expected, _) = plain_loop(animal, 0.01, 3)
    estimator = animal.estimator(
        optimizer=torch.optim.Adam,
        optimizer__foreach=False,
        lr=0.01,
        batch_size=BATCH,
        max_iter=3,
        weight_averaging=False,
        scoring=prefers_trained_weights,
        **({} if animal.y is LABELS else {"scale_target": False}),
    )
    found = fit(estimator, animal).module_.state_dict()
    torch.testing.assert_close(found, expected.state_dict(), rtol=0, atol=0)


def test_the_defaults_are_not_much_worse(animal):
    def losses(module, criterion):
        return [animal.loss(module.eval(), criterion, rows).item() for rows in (VALID, TEST)]

    _, plain = min(losses(*parts) for lr in (1e-3, 1e-2) for parts in plain_loop(animal, lr, 30))
    fitted = fit(animal.estimator(max_iter=150), animal)
    held = {"X_val": animal.rows(TEST), "y_val": animal.y[TEST]}
    fitted.set_params(warm_start=True, lr=0.0, max_iter=1)
    fit_quietly(fitted, animal.rows(TRAIN), animal.y[TRAIN], **held)
    assert -fitted.best_validation_score_ < 1.1 * plain
    assert len(fitted.predict(animal.rows(TEST))) == 450
