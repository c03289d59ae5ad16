"""`weight_averaging`: what is averaged, and that BatchNorm statistics match it."""

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback, Freezer, Unfreezer
from support import callback, flat_weights, regressor, seeded, state_of, values
from torch import nn, optim

from sklearn_estop._training.average import _MEMORY, _WARM_UP_STEPS

X, Y = values(120)
AVERAGED = {"weight_averaging": True, "validation_fraction": None}


class Steps(Callback):
    def __init__(self):
        self.weights = []

    def on_batch_end(self, net, training, **kwargs):
        if training:
            self.weights.append(flat_weights(net.module_))


def test_the_weights_returned_are_the_moving_average_of_the_steps():
    estimator = regressor(callbacks=[Steps()], **AVERAGED).fit(X, Y)
    steps, mean = callback(estimator).weights, 0.0
    for done, weights in enumerate(steps):
        mean += (weights - mean) / (1 + _MEMORY * done**2 / (done + _WARM_UP_STEPS))
    np.testing.assert_allclose(flat_weights(estimator.module_), mean, atol=1e-6)
    assert np.abs(mean - steps[-1]).max() > 1e-3


def test_averaging_removes_the_noise_of_a_large_step():
    def excess_error(averaging):
        settings = {"optimizer": optim.SGD, "lr": 0.1, "batch_size": 4, "max_iter": 10}
        estimator = regressor(lambda: nn.Linear(4, 1), validation_fraction=None, **settings)
        predicted = estimator.set_params(weight_averaging=averaging).fit(X, Y).predict(X)
        ones = np.c_[X, np.ones(len(X))]
        return np.mean((predicted - ones @ np.linalg.lstsq(ones, Y, rcond=None)[0]) ** 2)

    assert excess_error(True) < excess_error(False) / 5


def test_the_initial_weights_leave_no_trace():
    plain, averaged = (
        regressor(batch_size=-1, max_iter=1, weight_averaging=flag).fit(X, Y)
        for flag in (False, True)
    )
    np.testing.assert_allclose(averaged.predict(X), plain.predict(X), atol=1e-6)


def dense_with_norms():
    first = [nn.Linear(4, 8), nn.Dropout(0.5), nn.BatchNorm1d(8, momentum=0.01), nn.ReLU()]
    return nn.Sequential(*first, nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 1))


def convolutional():
    layers = [nn.Unflatten(1, (1, 2, 2)), nn.Conv2d(1, 3, 1), nn.BatchNorm2d(3), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(12, 1))


@pytest.mark.parametrize("build", [dense_with_norms, convolutional])
def test_batch_norm_statistics_are_those_of_the_average_on_the_training_rows(build):
    estimator = regressor(build, weight_averaging=True, lr=0.1).fit(X, Y)
    hidden = torch.from_numpy(np.delete(X, estimator.validation_indices_, axis=0))
    for layer, built in zip(estimator.module_, build(), strict=True):
        if hasattr(layer, "running_mean"):
            variance, mean = torch.var_mean(hidden.transpose(0, 1).flatten(1), dim=1)
            torch.testing.assert_close(layer.running_mean, mean, atol=0.02, rtol=0.02)
            torch.testing.assert_close(layer.running_var, variance, atol=0, rtol=0.03)
            assert layer.momentum == built.momentum
        hidden = layer(hidden).detach()


class FrozenNorm(nn.BatchNorm1d):
    def train(self, mode=True):
        return super().train(False)


def test_what_a_pretrained_module_keeps_frozen_stays_exactly_as_it_was():
    start = seeded(lambda: nn.Sequential(nn.Linear(4, 8), FrozenNorm(8), nn.Linear(8, 1)))
    start[1].running_mean.fill_(0.3)
    start[:2].requires_grad_(False)
    module = regressor(start, **AVERAGED).fit(X, Y).module_
    assert state_of(module[:2]) == state_of(start[:2])


def test_a_weight_that_is_unfrozen_later_is_averaged_from_then_on():
    callbacks = [Steps(), Freezer("0.weight"), Unfreezer("0.weight", at=3)]
    estimator = regressor(callbacks=callbacks, **AVERAGED).fit(X, Y)
    steps = np.array(callback(estimator).weights)[:, :32]
    returned = flat_weights(estimator.module_)[:32]
    assert np.abs(returned - steps[-1]).max() > 1e-3
    assert np.all((steps.min(0) <= returned) & (returned <= steps.max(0)))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(1, 4, batch_first=True), nn.LazyLinear(1)

    def forward(self, X):
        return self.head(self.lstm(X[..., None])[0][:, -1])


def parametrised():
    norms = nn.utils.parametrizations
    layers = norms.spectral_norm(nn.Linear(4, 8)), nn.Tanh(), norms.weight_norm(nn.Linear(8, 1))
    return nn.Sequential(*layers)


@pytest.mark.parametrize("build", [Recurrent, parametrised])
@pytest.mark.parametrize("on_disk", [False, True])
def test_any_module_returns_the_average_that_was_validated(build, on_disk, tmp_path):
    folder = tmp_path if on_disk else None
    averaged = regressor(build, weight_averaging=True, snapshot_dir=folder).fit(X, Y)
    held = averaged.validation_indices_
    error = np.mean((averaged.predict(X[held]) - Y[held]) ** 2)
    assert -error == pytest.approx(averaged.best_validation_score_, 1e-5)
    plain = regressor(build).fit(X, Y)
    assert averaged.loss_curve_ == plain.loss_curve_
    assert averaged.validation_scores_ != plain.validation_scores_
