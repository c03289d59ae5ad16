"""`augment`, `micro_batch_size` and `precision`."""

import pickle
import random
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skorch.callbacks import EpochScoring, GradientNormClipping
from support import (
    Flow,
    Pairs,
    Watched,
    assert_same_fit,
    classes,
    classifier,
    dense,
    dropping,
    fit_quietly,
    linear,
    may_not_learn,
    regressor,
    seeded,
    values,
)
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingRegressor
from sklearn_estop._training import step

X, LABELS = classes(120)
VALUES = values(120)[1]
pytestmark = may_not_learn


@pytest.mark.parametrize("data", [(X, LABELS), (Pairs(X, LABELS),)])
def test_augment_reaches_the_training_steps_and_nothing_else(data):
    calls = []
    model = EarlyStoppingClassifier(
        Watched(dropping(4, 3, norm=True), calls.append),
        augment=lambda x, y: (x.add_(100), y),
        validation_fraction=0.25,
        batch_size=10,
        max_iter=2,
        grad_tol=1e-9,
        scoring="accuracy",
    )
    fit_quietly(model, *data).predict(X)
    augmented = [training for training, x in calls if x.mean() > 50]
    assert augmented == [True] * 18
    assert X.max() < 50


@pytest.mark.parametrize(
    ("make", "y", "params"),
    [
        (classifier, LABELS, {}),
        (classifier, LABELS > 0, {"criterion": nn.BCEWithLogitsLoss}),
        (classifier, LABELS > 0, {"criterion": nn.SoftMarginLoss}),
        (classifier, LABELS, {"criterion": nn.MSELoss}),
        (classifier, X > 0, {}),
        (regressor, 50 * VALUES + 300, {}),
        (regressor, 50 * VALUES[:, None], {}),
        (regressor, X * [1, 10, 100, 1000], {}),
    ],
)
def test_augment_sees_y_in_its_own_units(make, y, params):
    seen = []

    def note(x, y):
        seen.append(y)
        return x, y

    make = partial(make, batch_size=-1, validation_fraction=None, **params)
    assert_same_fit(make(augment=note).fit(X, y), make().fit(X, y), rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(seen[0], y.astype(float), rtol=1e-5, atol=1e-3)


def test_augment_may_change_y():
    def mirror(x, y):
        return torch.cat([x, -x]), torch.cat([y, 200 - y])

    inputs = np.abs(X)
    model = regressor(linear, augment=mirror, max_iter=60, lr=0.1).fit(inputs, 100 + inputs[:, 0])
    np.testing.assert_allclose(model.predict(-inputs), 100 - inputs[:, 0], atol=0.05)


@pytest.mark.parametrize("criterion", [None, nn.BCEWithLogitsLoss])
def test_mixup_is_reproduced_and_not_frozen_by_a_tape(criterion, monkeypatch):
    def mixup(x, y):
        share, y = np.random.beta(1, 1), functional.one_hot(y, 2).float()
        return tuple(share * part + (1 - share) * part.flip(0) for part in (x, y))

    make = partial(classifier, augment=mixup, criterion=criterion, max_iter=10)
    taped = make().fit(X, LABELS > 0)
    monkeypatch.setattr(step, "_TAPE_AFTER_STEPS", -1)
    assert_same_fit(taped, make().fit(X, LABELS > 0))
    assert taped.score(X, LABELS > 0) > 0.7


def test_a_tape_is_for_one_shape(monkeypatch):
    def crop(x, y):
        length = random.choice([1, 3])
        return x[:, :length], y[:, :length]

    series = X[:, :, None]
    make = partial(regressor, partial(dense, 1, 1), augment=crop, max_iter=8)
    taped = make().fit(series, series**2)
    monkeypatch.setattr(step, "_TAPE_AFTER_STEPS", -1)
    assert_same_fit(taped, make().fit(series, series**2))


@pytest.mark.parametrize(
    ("augment", "message"),
    [
        (lambda x, y: x, r"must return \(x, y\)"),
        (lambda x, y: (x, None), "y as a tensor"),
        (lambda x, y: (x[:2], y[:2]), "their weights are unknown"),
    ],
)
def test_an_augment_that_returns_something_else_is_named(augment, message):
    with pytest.raises((TypeError, ValueError), match=message):
        classifier(augment=augment).fit(X, LABELS, np.ones(120))


@given(
    size=st.integers(1, 20),
    weighted=st.booleans(),
    params=st.sampled_from(
        [
            {},
            {"batch_size": "auto"},
            {"criterion__weight": torch.tensor([1.0, 5.0, 0.2])},
            {"criterion__reduction": "sum"},
            {"criterion": lambda out, y: functional.cross_entropy(out, y, reduction="none")},
            {"optimizer": torch.optim.LBFGS, "optimizer__max_iter": 2, "batch_size": -1},
            {"weight_averaging": True, "grad_tol": 1e-9},
            {"callbacks": [GradientNormClipping(0.1), EpochScoring("accuracy", on_train=True)]},
        ]
    ),
)
def test_slices_of_a_batch_give_its_step(size, weighted, params):
    make = partial(classifier, **{"optimizer": torch.optim.SGD, "max_iter": 2} | params)
    data = X, LABELS, np.arange(1.0, 121) if weighted else None
    found, expected = (fit_quietly(make(micro_batch_size=most), *data) for most in (size, None))
    assert_same_fit(found, expected, atol=1e-5)
    for name in {"grad_norm"} & {*expected.history_}:
        assert found.history_[name] == pytest.approx(expected.history_[name], rel=1e-4)


@pytest.mark.parametrize("form", ["arrays", "items", "stream", "loader"])
@pytest.mark.parametrize(("most", "norm"), [(1, False), (3, True)])
def test_no_pass_has_more_rows(form, most, norm):
    data = {
        "items": Pairs(X, VALUES),
        "stream": Flow(X, VALUES),
        "loader": DataLoader(Pairs(X, VALUES), 40),
    }
    data, calls = (X, VALUES) if form == "arrays" else (data[form], None), []
    module = Watched(dropping(4, 1, norm=norm), calls.append)
    model = EarlyStoppingRegressor(module, micro_batch_size=most, max_iter=2, scoring="r2")
    model.set_params(grad_tol=1e-9 if form in ("arrays", "items") else None)
    assert len(fit_quietly(model, *data, X_val=data[0], y_val=data[1]).predict(data[0])) == 120
    assert max(len(x) for _, x in calls) == most


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_gives_the_weights_of_torchs_own_recipe(precision):
    module = seeded(lambda: dense(4, 3))
    model = classifier(
        module, precision=precision, batch_size=-1, validation_fraction=None, max_iter=12
    )
    model.set_params(optimizer__foreach=False, callbacks=[GradientNormClipping(0.1)]).fit(X, LABELS)
    optimizer = torch.optim.Adam(module.parameters(), 0.02)
    scaler = torch.GradScaler("cpu", enabled=precision == "float16")
    for _ in range(12):
        optimizer.zero_grad()
        with torch.autocast("cpu", getattr(torch, precision)):
            loss = functional.cross_entropy(module(torch.tensor(X)), torch.tensor(LABELS))
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(module.parameters(), 0.1)
        scaler.step(optimizer)
        scaler.update()
    torch.testing.assert_close(model.module_.state_dict(), module.state_dict(), rtol=0, atol=0)
    assert model.loss_curve_[-1] == loss.item()


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize(
    "params", [{}, {"micro_batch_size": 8}, {"criterion": lambda out, y: (out - y) ** 2}]
)
def test_mixed_precision_reaches_every_pass_and_loses_little(precision, params):
    types, fits = set(), []
    for name in ("float32", precision):
        module = seeded(lambda: dropping(4, 1, dropout=0.0, norm=True))
        module[-1].register_forward_hook(lambda layer, x, output: types.add(output.dtype))
        model = EarlyStoppingRegressor(
            module, precision=name, lr=0.01, max_iter=8, random_state=0, **params
        )
        fits.append(fit_quietly(model, X, VALUES))
    types.clear()
    assert fits[1].predict(X).dtype == np.float64
    assert types == {getattr(torch, precision)}
    assert {weight.dtype for weight in fits[1].module_.parameters()} == {torch.float32}
    assert fits[1].history_["valid_loss"] == pytest.approx(fits[0].history_["valid_loss"], rel=0.03)


def test_loss_scaling_keeps_small_gradients_and_skips_no_first_step():
    def scaled(factor):
        return lambda out, y: factor * functional.cross_entropy(out.float(), y)

    for factor in (1e-7, 1e4):
        make = partial(
            classifier, optimizer=torch.optim.SGD, lr=0.5 / factor, criterion=scaled(factor)
        )
        found, expected = (
            make(precision=p, batch_size=-1).fit(X, LABELS) for p in ("float16", "float32")
        )
        assert_same_fit(found, expected, rtol=0.02, atol=0.01)


def test_the_scale_of_the_loss_goes_on_after_a_pickle():
    model = regressor(precision="float16", scale_target=False).partial_fit(X, 1000 * VALUES)
    state = model.net_.loss_scaling_
    assert state["scale"] < 2**10
    later = pickle.loads(pickle.dumps(model)).partial_fit(X, VALUES).net_.loss_scaling_
    assert (later["scale"], later["_growth_tracker"]) == (
        state["scale"],
        state["_growth_tracker"] + 8,
    )


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (classifier(optimizer=torch.optim.LBFGS), "L-BFGS cannot follow"),
        (classifier(dense(4, 3).half()), "needs float32 weights"),
    ],
)
def test_what_float16_cannot_do_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.set_params(precision="float16").fit(X, LABELS)
