"""A Dataset is read item by item in every epoch, and otherwise behaves as an array does."""

import pickle
import random
from collections import Counter
from functools import partial

import numpy as np
import pytest
import skorch.dataset
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import EpochScoring
from skorch.helper import SliceDataset
from support import (
    Pairs,
    Watched,
    assert_same_fit,
    classes,
    classifier,
    dropping,
    fit_quietly,
    linear,
    may_not_learn,
    prefers_trained_weights,
    regressor,
    values,
)
from torch import nn
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingRegressor

X, LABELS = classes(80)
VALUES = values(80)[1]
pytestmark = may_not_learn


class Bare:
    """What torch's DataLoader takes, though it is no Dataset."""

    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return X[row].tolist(), int(LABELS[row])


FORMS = {
    "pairs": lambda: (Pairs(X, LABELS), None),
    "x alone": lambda: (Pairs(X), LABELS),
    "y given twice": lambda: (Pairs(X, 0 * LABELS), LABELS),
    "tensors": lambda: (TensorDataset(torch.tensor(X), torch.tensor(LABELS)), None),
    "one tensor": lambda: (TensorDataset(torch.tensor(X)), LABELS),
    "doubles": lambda: (Pairs(X.astype(float), LABELS), None),
    "skorch": lambda: (skorch.dataset.Dataset(X, LABELS), None),
    "skorch, x alone": lambda: (skorch.dataset.Dataset(X), LABELS),
    "slice": lambda: (SliceDataset(Pairs(X, LABELS)), LABELS),
    "slice alone": lambda: (SliceDataset(Pairs(X, LABELS)), None),
    "two slices": lambda: (SliceDataset(both := Pairs(X, LABELS)), SliceDataset(both, 1)),
    "bare": lambda: (Bare(), None),
    "list of pairs": lambda: (list(zip(X, LABELS, strict=True)), None),
    "joined": lambda: (Pairs(X[:30], LABELS[:30]) + Pairs(X[30:], LABELS[30:]), None),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_form_gives_the_fit_of_the_arrays(form):
    make = partial(classifier, partial(dropping, norm=True), weight_averaging=True)
    expected, found = make().fit(X, LABELS), make().fit(*form())
    assert_same_fit(found, expected)
    np.testing.assert_array_equal(found.validation_indices_, expected.validation_indices_)
    np.testing.assert_array_equal(found.predict_proba(form()[0]), expected.predict_proba(X))
    assert found.score(*form()) == found.score(X, LABELS) == expected.score(X, LABELS)
    assert found.n_features_in_ == 4


@given(
    params=st.fixed_dictionaries(
        {},
        optional={
            "optimizer": st.sampled_from([None, torch.optim.SGD]),
            "lr": st.just("auto"),
            "batch_size": st.sampled_from(["auto", -1, 7]),
            "weight_averaging": st.just(True),
            "scoring": st.sampled_from(["accuracy", "neg_log_loss"]),
            "class_weight": st.sampled_from(["balanced", {"a": 3.0}]),
            "refit": st.just(True),
            "patience": st.just(1),
            "grad_tol": st.just(0.5),
            "param_tol": st.just(0.01),
            "validation_split": st.just("tail"),
            "preprocessor": st.just(StandardScaler()),
        },
    ),
    extra=st.sampled_from(
        [{}, {"sample_weight": np.arange(80.0) % 4}, {"groups": np.arange(80) // 4}]
    ),
    again=st.booleans(),
)
def test_any_setting_gives_the_fit_of_the_arrays(params, extra, again):
    y, fits = np.array([*"abc"])[LABELS], []
    for data in ((X, y), (Pairs(X, y),)):
        fits.append(fit_quietly(classifier(dropping, **params), *data, **extra))
        if again and "refit" not in params:
            fit_quietly(fits[-1].set_params(warm_start=True), *data, **extra)
    assert_same_fit(*fits)


def test_a_regressor_scales_y_by_training_rows_alone():
    held = regressor().fit(Pairs(X, VALUES)).validation_indices_
    spoilt = VALUES.copy()
    spoilt[held] += 1000
    fits = [regressor(scoring=prefers_trained_weights).fit(Pairs(X, y)) for y in (VALUES, spoilt)]
    np.testing.assert_array_equal(*(fit.predict(X) for fit in fits))
    assert_same_fit(regressor().fit(Pairs(X, 50 + VALUES)), regressor().fit(X, 50 + VALUES))


@pytest.mark.parametrize("kind", [EarlyStoppingClassifier, EarlyStoppingRegressor])
def test_the_built_in_module_prepares_items(kind):
    table = 1000 * X.astype(float) + 5
    y = LABELS if kind is EarlyStoppingClassifier else VALUES
    found = kind(random_state=0, validation_fraction=0.25).fit(Pairs(table, y))
    expected = kind(random_state=0, validation_fraction=0.25).fit(table, y)
    assert_same_fit(found, expected, atol=1e-5)
    assert found.score(Pairs(table, y)) == pytest.approx(expected.score(table, y))


def test_a_preprocessor_takes_a_dataset_of_texts():
    texts = [f"{'good' if label else 'bad'} film {row}" for row, label in enumerate(LABELS > 0)]
    model = classifier(linear, preprocessor=CountVectorizer(), max_iter=20)
    assert model.fit(Pairs(texts, LABELS > 0)).score(Pairs(texts, LABELS > 0)) == 1


def test_each_item_is_read_once_an_epoch():
    counts = []
    for max_iter in (2, 5):
        classifier(max_iter=max_iter).fit(dataset := Pairs(X, LABELS))
        counts.append(Counter(dataset.reads))
    assert counts[1] - counts[0] == dict.fromkeys(range(80), 3)


def flip_both(row, x, y):
    sign = random.choice([-1, 1])
    return sign * x, sign * y


@pytest.mark.parametrize("slices", [False, True])
def test_x_and_y_that_are_augmented_together_stay_together(slices):
    dataset = Pairs(X, X[:, 0], flip_both)
    data = (SliceDataset(dataset), SliceDataset(dataset, 1)) if slices else (dataset,)
    model = regressor(linear, max_iter=40, scoring="r2").fit(*data)
    assert min(model.best_validation_score_, model.score(*data)) > 0.99


def jitter(row, x, y):
    return x + random.random() + np.random.rand() + torch.rand(()).item(), y


@pytest.mark.parametrize("num_workers", [0, 2])
def test_one_integer_reproduces_a_random_dataset_whatever_watches(num_workers):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before, make = states(), partial(classifier, num_workers=num_workers, max_iter=2)
    fits = [
        fit_quietly(make(**watching), Pairs(X, LABELS, jitter))
        for watching in ({}, {"grad_tol": 0.0, "scoring": "accuracy"})
    ]
    assert fits[0].loss_curve_ == fits[1].loss_curve_
    assert states() == before


@pytest.mark.parametrize("num_workers", [0, 2])
@pytest.mark.parametrize("draw", [np.random.rand, random.random, lambda: float(torch.rand(()))])
def test_a_random_dataset_draws_afresh_to_train_and_alike_to_validate(draw, num_workers):
    calls, noise = [], Pairs(X, VALUES, lambda row, x, y: (np.full_like(x, draw()), y))
    model = regressor(Watched(nn.Linear(4, 1), calls.append), lr=0.0, max_iter=3)
    model.set_params(num_workers=num_workers, micro_batch_size=8).fit(noise)
    drawn = torch.cat([x[:, 0] for training, x in calls if training])
    assert len(drawn.unique()) == len(drawn) == 3 * 60
    assert {*model.validation_scores_} == {model.best_validation_score_}


def test_workers_give_the_same_fit():
    found = classifier(dropping, num_workers=2, max_iter=2).fit(dataset := Pairs(X, LABELS))
    assert_same_fit(found, classifier(dropping, max_iter=2).fit(X, LABELS))
    assert len(dataset.reads) < 3 * len(X), "this process has read them"


@pytest.mark.parametrize("oversample", ["subset", "joined"])
def test_an_item_that_is_drawn_twice_stays_on_one_side(oversample):
    base, extra = Pairs(X, LABELS), list(range(40))
    origins = np.r_[:80, extra]
    twice = (
        Subset(base, origins)
        if oversample == "subset"
        else ConcatDataset([base, Subset(base, extra)])
    )
    held = classifier().fit(twice).validation_indices_
    assert not {*origins[held]} & {*np.delete(origins, held)}


def test_a_warm_start_on_reordered_items_holds_out_the_same_ones():
    base, order = Pairs(X, VALUES), np.random.default_rng(0).permutation(80)
    model = regressor(warm_start=True).fit(base)
    held = model.validation_indices_
    assert {*order[model.fit(Subset(base, order)).validation_indices_]} <= {*held}


def test_validation_rows_may_come_in_either_form():
    expected = classifier().fit(X[:60], LABELS[:60], X_val=X[60:], y_val=LABELS[60:])
    train, valid = Pairs(X[:60], LABELS[:60]), Pairs(X[60:], LABELS[60:])
    assert_same_fit(classifier().fit(train, X_val=valid), expected)
    assert_same_fit(classifier().fit(train, X_val=X[60:], y_val=LABELS[60:]), expected)
    assert_same_fit(classifier().fit(X[:60], LABELS[:60], X_val=valid), expected)


def test_a_refit_joins_two_datasets_and_refuses_mixed_forms_before_training():
    train, valid = Pairs(X[:60], LABELS[:60]), Pairs(X[60:], LABELS[60:])
    expected = classifier(refit=True).fit(X[:60], LABELS[:60], X_val=X[60:], y_val=LABELS[60:])
    assert_same_fit(classifier(refit=True).fit(train, X_val=valid), expected)
    with pytest.raises(ValueError, match="refit=True trains on X and X_val together"):
        classifier(refit=True).fit(train, X_val=X[60:], y_val=LABELS[60:])


def test_partial_fit_takes_a_dataset():
    found = classifier().partial_fit(Pairs(X, LABELS), classes=[0, 1, 2])
    assert_same_fit(found, classifier().partial_fit(X, LABELS, classes=[0, 1, 2]))


@pytest.mark.parametrize("use_caching", [True, False])
def test_a_scoring_callback_sees_the_items(use_caching):
    scores = []
    for data in ((X, LABELS), (Pairs(X, LABELS),)):
        model = classifier(callbacks=[EpochScoring("accuracy", use_caching=use_caching)])
        scores.append(model.fit(*data).net_.history[:, "accuracy"])
    assert scores[0] == scores[1]


def test_the_fitted_estimator_keeps_no_item_and_pickles():
    model = classifier(scoring="accuracy").fit(Pairs(X, LABELS, lambda row, x, y: (x, y)))
    assert pickle.loads(pickle.dumps(model)).score(Pairs(X, LABELS)) == model.score(X, LABELS)


class Named(nn.Linear):
    def forward(self, left, right):
        return super().forward(torch.cat([left, right], 1))


@pytest.mark.parametrize("key", ["labels", "label"])
def test_dict_items_are_keyword_arguments_and_may_hold_y(key):
    items = [{"left": x[:2], "right": x[2:], key: y} for x, y in zip(X, LABELS, strict=True)]
    found = classifier(partial(Named, 4, 3)).fit(Pairs(items))
    assert_same_fit(found, classifier(linear).fit(X, LABELS))


def test_the_solver_for_small_modules_does_not_take_over_a_random_dataset():
    model = EarlyStoppingRegressor(
        linear, validation_fraction=None, lr=0.05, max_iter=40, random_state=0
    )
    assert max(fit_quietly(model, Pairs(X, VALUES, jitter)).history_["lr"]) < 1
    assert max(fit_quietly(model, Pairs(X, VALUES)).history_["lr"]) == 1
