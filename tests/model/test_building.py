"""Modules, criteria and optimizers of every form are built, copied and trained on."""

import pickle
from functools import partial

import numpy as np
import pytest
import torch
from support import dense, fit_quietly, regressor, seeded, state_of, values
from torch import nn, optim

X, Y = values()


class ClosesOverItself(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(4, 4), nn.Linear(4, 1)
        self.body.register_forward_hook(lambda _, __, out: setattr(self, "features", out))
        self.finish = lambda: self.head(self.features)

    def forward(self, X):
        self.body(X)
        return self.finish()


def test_a_module_that_deepcopy_mishandles_is_copied_whole():
    start = seeded(ClosesOverItself)
    before = state_of(start)
    long = regressor(start, validation_fraction=None).fit(X, Y)
    twice = regressor(start, validation_fraction=None, max_iter=2, warm_start=True)
    assert state_of(twice.fit(X, Y).fit(X, Y).module_) == state_of(long.module_)
    assert state_of(start) == before
    assert all(weight.grad is None for weight in start.parameters())
    assert all(state_of(long.module_)[name] != before[name] for name in before)


def test_the_default_optimizer_trains_a_sparse_embedding():
    ids = np.arange(64)[:, None] % 5
    sparse, plain = (
        regressor(partial(nn.EmbeddingBag, 5, 1, sparse=flag), optimizer=None).fit(ids, Y)
        for flag in (True, False)
    )
    assert state_of(sparse.module_) == state_of(plain.module_)


class LearntNoise(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_variance = nn.Parameter(torch.zeros(()))

    def forward(self, predicted, target):
        return (predicted - target).square() / self.log_variance.exp() + self.log_variance


def test_a_criterions_own_weights_are_trained_and_restored():
    estimator = regressor(criterion=LearntNoise, lr=0.2, patience=2, max_iter=99).fit(X, Y)
    held = estimator.validation_indices_
    criterion = estimator.net_.criterion_
    loss = criterion(torch.from_numpy(estimator.predict(X[held])), torch.from_numpy(Y[held]))
    assert criterion.log_variance != 0
    assert -loss.mean().item() == pytest.approx(estimator.best_validation_score_, 1e-5)


@pytest.mark.parametrize(
    "kind", [optim.Adadelta, optim.Adamax, optim.ASGD, optim.NAdam, optim.RAdam, optim.Rprop]
)
def test_any_optimizer_keeps_torchs_defaults_and_resumes_from_a_pickle(kind):
    settings = {"optimizer": kind, "lr": "auto", "validation_fraction": None, "grad_tol": 0.0}
    half = fit_quietly(regressor(max_iter=2, warm_start=True, **settings), X, Y)
    assert half.net_.optimizer_.defaults.items() >= kind([torch.ones(1)]).defaults.items()
    resumed = fit_quietly(pickle.loads(pickle.dumps(half)), X, Y)
    assert resumed.loss_curve_ == fit_quietly(regressor(**settings), X, Y).loss_curve_


def test_an_option_that_the_optimizer_lacks_is_named():
    with pytest.raises(ValueError, match=r"optimizer=Adam with optimizer__momentum.*'betas'"):
        regressor(optimizer__momentum=0.9).fit(X, Y)


def test_a_module_with_nothing_to_train_is_refused():
    with pytest.raises(ValueError, match="Unfreeze a layer"):
        regressor(dense().requires_grad_(False), weight_averaging=True, grad_tol=0.1).fit(X, Y)
