"""Targets of any shape, the user's own criterion, and a module that computes its loss."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import r2_score
from support import (
    Pairs,
    assert_same_fit,
    classifier,
    clean_classes,
    clean_values,
    linear,
    may_not_learn,
    regressor,
    seeded,
)
from torch import nn
from torch.nn import functional

X, VALUES = clean_values()
LABELS = clean_classes(n_classes=3)[1]
SERIES = np.random.default_rng(0).normal(size=(100, 6, 2)).astype(np.float32)
pytestmark = may_not_learn


@pytest.mark.parametrize("criterion", [None, nn.HuberLoss])
@pytest.mark.parametrize(
    ("module", "inputs", "y"),
    [
        (partial(nn.Linear, 2, 2), SERIES, SERIES * [1000, 0.01] + [5000, 0]),
        (None, X, X[:, :, None] * [1.0, 50]),
        (
            partial(nn.Conv2d, 3, 3, 1),
            SERIES.reshape(-1, 3, 2, 2),
            90 * SERIES.reshape(-1, 3, 2, 2) + 255,
        ),
        (partial(nn.Conv2d, 1, 1, 1), SERIES[:, None], SERIES - 7),
    ],
)
def test_y_of_any_shape_is_predicted_in_that_shape_and_its_units(module, inputs, y, criterion):
    model = regressor(
        module, criterion=criterion, optimizer=None, max_iter=40, lr=0.03, scoring="r2"
    )
    predicted, held = model.fit(inputs, y).predict(inputs), model.validation_indices_
    assert predicted.shape == y.shape
    assert model.score(inputs, y) == r2_score(y.reshape(100, -1), predicted.reshape(100, -1))
    assert model.best_validation_score_ == pytest.approx(model.score(inputs[held], y[held]))
    assert model.score(inputs, y) > 0.85
    loss = (criterion or nn.MSELoss)()(
        torch.tensor(predicted[held]), torch.tensor(y[held]).double()
    )
    assert model.history_["valid_loss"][model.best_iter_ - 1] == pytest.approx(
        loss.item(), rel=0.02, abs=1e-6
    )


def test_a_forecast_may_have_another_length_and_come_from_a_dataset():
    make = partial(regressor, partial(nn.Linear, 2, 2))
    model = make().fit(Pairs(SERIES[:80], 3 * SERIES[:80]))
    assert_same_fit(model, make().fit(SERIES[:80], 3 * SERIES[:80]))
    np.testing.assert_allclose(
        model.predict(SERIES[:, :4]), model.predict(SERIES)[:, :4], atol=1e-5
    )


def test_an_output_with_swapped_axes_is_refused():
    with pytest.raises(
        ValueError, match=r"returned shape \(7, 6, 2\), but y has shape \(7, 2, 6\)"
    ):
        regressor(nn.Linear(2, 2)).fit(SERIES, SERIES.transpose(0, 2, 1))


@pytest.mark.parametrize(
    "y",
    [VALUES, VALUES[:, None], LABELS, np.where(X > 1, np.nan, X), SERIES, pd.DataFrame(X[:, :2])],
)
def test_own_criterion_gets_the_output_and_y_as_they_are(y):
    seen = []

    def criterion(output, target):
        seen.append((output.shape[1:], target))
        return output.square().mean()

    model = regressor(nn.Linear(4, 5), criterion=criterion, validation_fraction=None, batch_size=-1)
    assert model.fit(X, y).predict(X).shape == (100, 5)
    expected = torch.tensor(np.array(y))
    assert seen[-1][0] == (5,)
    torch.testing.assert_close(
        seen[-1][1], expected if y is LABELS else expected.float(), equal_nan=True
    )


@pytest.mark.parametrize("y", [VALUES, VALUES[:, None]], ids=["flat", "column"])
@pytest.mark.parametrize("squeezed", [False, True])
@pytest.mark.parametrize("batch_size", [1, 16])
@pytest.mark.parametrize(
    "criterion",
    [
        lambda out, y: (out - y).square().mean(),
        lambda out, y: functional.mse_loss(out, y),
        lambda out, y: (out.flatten() - y.flatten()).square(),
        lambda out, y: (out[:, 0] - y[:, 0]).square(),
    ],
)
def test_rows_are_never_broadcast_against_each_other(criterion, batch_size, squeezed, y):
    module = seeded(lambda: nn.Sequential(nn.Linear(4, 1), nn.Flatten(0 if squeezed else 1)))
    make = partial(regressor, module, batch_size=batch_size, scale_target=False, max_iter=2)
    assert_same_fit(make(criterion=criterion).fit(X, y), make().fit(X, y), atol=1e-5)


@pytest.mark.parametrize(
    "gaps",
    [lambda out, y: (out - out.T) - (y - y.T), lambda out, y: (out - out[:, 0]) - (y[:, None] - y)],
)
def test_a_loss_on_pairs_of_rows_is_left_so(gaps):
    model = regressor(linear, criterion=lambda *pair: gaps(*pair).square().mean(), max_iter=30)
    assert np.std(model.fit(X, VALUES).predict(X) - VALUES) < 0.2


def test_whole_numbers_become_floats_where_the_criterion_fails_on_them():
    found = regressor(criterion=lambda out, y: functional.huber_loss(out, y)).fit(X, LABELS)
    assert_same_fit(found, regressor(criterion=nn.HuberLoss).fit(X, LABELS))


def masked_error(output, y):
    return (output - y)[~y.isnan()].square().mean()


@pytest.mark.parametrize("module", [linear, None])
@pytest.mark.parametrize("scale_target", ["auto", True])
def test_missing_targets_are_left_to_the_criterion_and_out_of_the_score(module, scale_target):
    y = np.c_[VALUES, X[:, 0]]
    holed = np.where(np.random.default_rng(0).random(y.shape) < 0.3, np.nan, y)
    model = regressor(module, criterion=masked_error, scale_target=scale_target, max_iter=30)
    predicted = model.fit(X, holed).predict(X)
    known = [~np.isnan(column) for column in holed.T]
    each = [r2_score(y[rows, at], predicted[rows, at]) for at, rows in enumerate(known)]
    assert model.score(X, holed) == pytest.approx(np.mean(each))
    assert min(each) > 0.8
    with pytest.raises(ValueError, match="y contains NaN"):
        regressor(module).fit(X, holed)


@pytest.mark.parametrize("mark", [np.nan, -1, -100])
@pytest.mark.parametrize("module", [linear, None])
def test_a_multilabel_y_may_have_missing_labels(mark, module):
    def criterion(output, y):
        return functional.binary_cross_entropy_with_logits(output[y >= 0], y[y >= 0])

    y = np.where(np.random.default_rng(0).random(X.shape) < 0.3, mark, X > 0)
    model = classifier(module, criterion=criterion, max_iter=30).fit(X, y)
    assert np.mean(model.predict(X) == (X > 0)) > 0.85
    assert 0.85 < model.score(X, y) <= 1


def test_predictions_that_are_not_like_y_have_no_score():
    model = regressor(nn.Linear(4, 3), criterion=lambda out, y: (out - y[:, None]).abs())
    with pytest.raises(ValueError, match=r"cannot be compared.*`scoring`"):
        model.fit(X, VALUES).score(X, VALUES)


class OwnLoss(nn.Linear):
    def __init__(self, n_outputs, judge):
        super().__init__(4, n_outputs)
        self.judge = judge

    def forward(self, x, labels=None):
        logits = super().forward(x)
        return {"logits": logits} | ({} if labels is None else {"loss": self.judge(logits, labels)})


@pytest.mark.parametrize(
    ("make", "y", "judge"),
    [
        (classifier, np.array([*"abc"])[LABELS], functional.cross_entropy),
        (classifier, X[:, :3] > 0, functional.binary_cross_entropy_with_logits),
        (partial(regressor, scale_target=False), VALUES, functional.mse_loss),
        (partial(regressor, scale_target=False), LABELS, functional.mse_loss),
    ],
)
@pytest.mark.parametrize("params", [{}, {"micro_batch_size": 5, "optimizer": None, "lr": "auto"}])
def test_a_module_may_compute_its_loss(make, y, judge, params):
    found = make(OwnLoss, module__judge=judge, criterion="module", **params).fit(X, y)
    expected = make(linear, **params).fit(X, y)
    assert_same_fit(found, expected, atol=1e-5)
    assert found.score(X, y) == pytest.approx(expected.score(X, y), abs=1e-4)


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.decode = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        rebuilt = self.decode(code := self.encode(x))
        return {"loss": functional.mse_loss(rebuilt, x), "rebuilt": rebuilt, "code": code}


@pytest.mark.parametrize("data", [X, Pairs(X)])
def test_it_needs_no_y(data):
    model = regressor(Autoencoder, criterion="module", max_iter=40, refit=True).fit(
        data, X_val=data
    )
    model = pickle.loads(pickle.dumps(model))
    assert r2_score(X, model.predict(data)) > 0.99
    assert model.partial_fit(data).n_iter_ == 1
    with pytest.raises(ValueError, match="trained without y"):
        model.score(X)
    assert regressor(Autoencoder, criterion="module").fit(data).validation_indices_.size == 25


def test_a_forward_that_needs_its_labels_can_be_trained():
    class Strict(OwnLoss):
        def forward(self, x, labels):
            return super().forward(x, labels)

    params = {"module__judge": functional.cross_entropy, "criterion": "module"}
    assert_same_fit(*(classifier(kind, **params).fit(X, LABELS) for kind in (Strict, OwnLoss)))


def test_a_module_that_returns_no_loss_or_one_for_all_weighted_rows_is_named():
    class Lossless(OwnLoss):
        def forward(self, x, labels=None):
            return super().forward(x)

    model = classifier(Lossless, module__judge=functional.cross_entropy, criterion="module")
    with pytest.raises(TypeError, match='a tensor under "loss"'):
        model.fit(X, LABELS)
    with pytest.raises(ValueError, match="criterion module gives one loss for a whole batch"):
        model.set_params(module=OwnLoss).fit(X, LABELS, np.arange(1, 101))


def test_a_hook_reads_one_embedding_for_each_row():
    model, embeddings = classifier(None).fit(X, LABELS), []
    with model.module_.layers[-2].register_forward_hook(lambda *call: embeddings.append(call[-1])):
        logits = model.decision_function(X)
    expected = model.module_.layers[-1](torch.cat(embeddings)).detach()
    np.testing.assert_allclose(logits, expected, atol=1e-5)
