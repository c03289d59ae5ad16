"""Large matrix products go to oneDNN, and give what torch's default kernels give."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from torch import nn

from sklearn_estop import MLP, EarlyStoppingRegressor
from sklearn_estop._training import internals, products

pytestmark = pytest.mark.skipif(not products._HAS_ONEDNN, reason="this torch has no oneDNN")


def fit_and_predict(estimator, X, y, wide_vectors):
    with (
        patch.multiple(products, _WIDE_VECTORS=wide_vectors, _MULTIPLICATIONS=1),
        patch.object(internals, "onednn_linear", wraps=internals.onednn_linear) as kernel,
    ):
        fitted = clone(estimator).fit(X, y)
        in_fit = kernel.call_count
        predictions = fitted.predict(X)
    return fitted, predictions, (in_fit, kernel.call_count - in_fit)


def problem(module, n_features, n_outputs, **params):
    generator = np.random.default_rng(0)
    X = generator.standard_normal((256, n_features))
    y = X @ generator.standard_normal((n_features, n_outputs))
    settings = {"optimizer": torch.optim.SGD, "lr": 0.02, "max_iter": 3, "random_state": 0}
    off = {"patience": None, "tol": None, "preprocessor": None}
    return EarlyStoppingRegressor(module, **settings, **off, **params), X, y


@given(
    widths=st.tuples(st.integers(1, 40), st.integers(1, 40), st.integers(1, 3)),
    batch_size=st.integers(7, 32),
    bias=st.booleans(),
    built_in=st.booleans(),
)
def test_a_fit_agrees_with_the_default_kernels(widths, batch_size, bias, built_in):
    def module():
        if built_in:
            return MLP(widths[0], widths[2], widths[1], "tanh")
        return nn.Sequential(nn.Linear(*widths[:2], bias), nn.Tanh(), nn.Linear(*widths[1:]))

    case = problem(module, widths[0], widths[2], batch_size=batch_size)
    fast, fast_predictions, calls = fit_and_predict(*case, wide_vectors=True)
    plain, plain_predictions, plain_calls = fit_and_predict(*case, wide_vectors=False)
    assert calls[0] > 20
    assert calls[1]
    assert plain_calls == (0, 0)
    np.testing.assert_allclose(fast.loss_curve_, plain.loss_curve_, rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(fast.validation_scores_, plain.validation_scores_, 1e-4, 1e-6)
    np.testing.assert_allclose(fast_predictions, plain_predictions, atol=1e-4)


class OwnForward(nn.Linear):
    def forward(self, X):
        return super().forward(X)


@pytest.mark.parametrize("module", [nn.Linear(4, 1).double(), OwnForward(4, 1)])
def test_other_modules_keep_the_default_kernels(module):
    assert fit_and_predict(*problem(module, 4, 1), wide_vectors=True)[2] == (0, 0)


def test_gradients_flow_through_a_forward_pass_in_training_mode():
    estimator, X, y = problem(nn.Linear(4, 1), 4, 1)
    net = estimator.fit(X, y).net_
    with patch.multiple(products, _WIDE_VECTORS=True, _MULTIPLICATIONS=1):
        net.forward(X, training=True).sum().backward()
    np.testing.assert_allclose(net.module_.weight.grad[0], X.sum(axis=0), atol=1e-3)
