"""Large matrix products go to oneDNN, and give what torch's default kernels give."""

from unittest.mock import mock_open, patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from support import state_of
from torch import nn

from sklearn_estop import MLP, EarlyStoppingRegressor
from sklearn_estop._fast import onednn, private_api

pytestmark = pytest.mark.skipif(not private_api.has_onednn_linear(), reason="needs oneDNN")


def on_processor(gains):
    """Treat every product as large."""
    return patch.multiple(onednn, gains_here=lambda: gains, _MULTIPLICATIONS=1)


def fit_and_predict(estimator, X, y, gains):
    with (
        on_processor(gains),
        patch.object(private_api, "onednn_linear", wraps=private_api.onednn_linear) as kernel,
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
    fast, fast_predictions, calls = fit_and_predict(*case, gains=True)
    plain, plain_predictions, plain_calls = fit_and_predict(*case, gains=False)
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
    assert fit_and_predict(*problem(module, 4, 1), gains=True)[2] == (0, 0)


def text_problem(wrap=lambda module: module, **params):
    from transformers import BertConfig, BertForSequenceClassification

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 16, "num_attention_heads": 2}
    config = BertConfig(vocab_size=20, num_hidden_layers=1, num_labels=1, **sizes)
    ids = np.random.default_rng(0).integers(1, 20, (256, 6))
    estimator = problem(wrap(BertForSequenceClassification(config)), 1, 1, **params)[0]
    return estimator, {"input_ids": ids}, ids[:, 0] / 10


def with_lora(module):
    from peft import LoraConfig, get_peft_model

    return get_peft_model(module, LoraConfig(task_type="SEQ_CLS"))


def checkpointed(module):
    module.activation_checkpointing_enable()
    return module


@pytest.mark.parametrize("criterion", [None, "module"])
@pytest.mark.parametrize("wrap", [lambda module: module, with_lora, checkpointed])
def test_a_text_model_agrees_with_the_default_kernels(wrap, criterion):
    case = text_problem(wrap, criterion=criterion)
    fast, fast_predictions, calls = fit_and_predict(*case, gains=True)
    plain, plain_predictions, _ = fit_and_predict(*case, gains=False)
    assert calls[0] > 500  # more than validation makes
    assert calls[1]
    np.testing.assert_allclose(fast.loss_curve_, plain.loss_curve_, rtol=1e-4)
    np.testing.assert_allclose(fast_predictions, plain_predictions, atol=1e-4)


def test_a_text_model_with_a_layer_of_the_users_keeps_the_default_kernels():
    def with_own_head(module):
        module.classifier = OwnForward(8, 1)
        return module

    assert fit_and_predict(*text_problem(with_own_head), gains=True)[2] == (0, 0)


def test_gradients_flow_through_a_forward_pass_in_training_mode():
    estimator, X, y = problem(nn.Linear(4, 1), 4, 1)
    net = estimator.fit(X, y).net_
    with on_processor(gains=True):
        net.forward(X, training=True).sum().backward()
    np.testing.assert_allclose(net.module_.weight.grad[0], X.sum(axis=0), atol=1e-3)


@pytest.mark.parametrize("batch_size", [50, 128, -1])
def test_two_warm_calls_equal_one_long_one(batch_size):
    settings = {"batch_size": batch_size, "validation_fraction": None, "grad_tol": None}
    estimator, X, y = problem(None, 600, 1, module__hidden_layer_sizes=(300, 300), **settings)
    estimator.set_params(lr=0.002)
    with on_processor(gains=True):
        long = clone(estimator).set_params(max_iter=10).fit(X, y)
        twice = clone(estimator).set_params(max_iter=5, warm_start=True).fit(X, y).fit(X, y)
    assert state_of(twice.module_) == state_of(long.module_)


def test_torchs_own_switch_turns_it_off(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert fit_and_predict(*problem(nn.Linear(4, 1), 4, 1), gains=True)[2] == (0, 0)


@pytest.mark.parametrize(
    ("family", "name", "gains"),
    [(26, "AMD EPYC 9R45", True), (25, "AMD EPYC 9R14", False), (6, "Intel(R) Xeon(R)", False)],
)
def test_it_is_kept_to_the_processor_where_it_gains(family, name, gains):
    info = f"processor\t: 0\ncpu family\t: {family}\nmodel\t\t: 2\nmodel name\t: {name}\n"
    with patch.object(onednn.Path, "open", mock_open(read_data=info)):
        assert onednn.gains_here.__wrapped__() == gains
