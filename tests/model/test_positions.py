"""A label for each token or pixel."""

import pickle
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, log_loss
from support import (
    Flow,
    Pairs,
    assert_same_fit,
    classifier,
    fit_quietly,
    may_not_learn,
    pad,
    prefers_trained_weights,
    seeded,
)
from torch import nn
from torch.nn import functional

from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingSearchCV
from sklearn_estop._estimators import given

RNG = np.random.default_rng(0)
TOKENS = [RNG.integers(1, 20, 2 + row % 7) for row in range(64)]
TAGS = [np.where(RNG.random(len(row)) < 0.2, -100, row % 3) for row in TOKENS]
PADDED = pad(TOKENS).numpy()
PADDED_TAGS = pad([row + 100 for row in TAGS]).numpy() - 100
IMAGES = RNG.normal(size=(48, 1, 5, 6)).astype(np.float32)
MASKS = np.digitize(IMAGES[:, 0], [-0.5, 0.5])
pytestmark = may_not_learn


class Tagger(nn.Module):
    def __init__(self, n_outputs=3, ending=lambda logits: logits):
        super().__init__()
        self.embed, self.head, self.ending = nn.Embedding(20, 8), nn.Linear(8, n_outputs), ending

    def forward(self, input_ids, attention_mask=None):
        return self.ending(self.head(self.embed(input_ids)))


def segmenter(n_outputs):
    return nn.Conv2d(1, n_outputs, 1)


def with_mask(rows, side="right", width=None):
    ids = pad(rows, side)
    ids = functional.pad(ids, (0, (width or ids.shape[1]) - ids.shape[1]))
    return {"input_ids": ids, "attention_mask": ids > 0}


@pytest.mark.parametrize(
    ("build", "X", "y", "axis"),
    [(Tagger, PADDED, PADDED_TAGS, -1), (partial(segmenter, 3), IMAGES, MASKS, 1)],
)
@pytest.mark.parametrize("weight", [None, torch.tensor([1.0, 3.0, 0.5])])
def test_the_weights_and_the_loss_are_those_of_plain_torch(build, X, y, axis, weight):
    module = seeded(build)
    model = classifier(
        module, batch_size=-1, scoring=prefers_trained_weights, criterion__weight=weight
    )
    model.set_params(optimizer=torch.optim.SGD, lr=0.5, micro_batch_size=9).fit(
        X, y, X_val=X, y_val=y
    )

    def loss():
        logits = module(torch.tensor(X)).movedim(axis, 1)
        return functional.cross_entropy(logits, torch.tensor(y), weight)

    optimizer = torch.optim.SGD(module.parameters(), 0.5)
    for epoch in range(4):
        optimizer.zero_grad()
        loss().backward()
        assert model.loss_curve_[epoch] == pytest.approx(loss().item(), rel=1e-5)
        optimizer.step()
    torch.testing.assert_close(model.module_.state_dict(), module.state_dict())
    assert model.history_["valid_loss"][-1] == pytest.approx(loss().item(), rel=1e-5)
    probabilities = module(torch.tensor(X)).movedim(axis, -1).softmax(-1).detach()
    np.testing.assert_allclose(model.predict_proba(X), probabilities, atol=1e-5)
    np.testing.assert_array_equal(model.predict(X), probabilities.argmax(-1))
    assert model.score(X, y) == np.mean((model.predict(X) == y)[y >= 0])


@pytest.mark.parametrize(
    ("data", "collate_fn"),
    [
        ((TOKENS, TAGS), pad),
        (([row.tolist() for row in TOKENS], [row.tolist() for row in TAGS]), pad),
        ((TOKENS, PADDED_TAGS), pad),
        ((Pairs(TOKENS, TAGS),), pad),
        ((Pairs(TOKENS, [torch.tensor(row) for row in TAGS]),), with_mask),
        ((TOKENS, TAGS), partial(with_mask, side="left")),
        ((TOKENS, TAGS), partial(with_mask, width=16)),
    ],
)
@pytest.mark.parametrize("is_large", [False, True])
def test_padding_by_batch_gives_the_fit_of_padding_once(data, collate_fn, is_large, monkeypatch):
    monkeypatch.setattr(given, "_MOST_LABELS", 0 if is_large else 10**6)
    make = partial(classifier, Tagger, scoring="f1_macro", validation_split="tail")
    found, expected = make(collate_fn=collate_fn).fit(*data), make().fit(PADDED, PADDED_TAGS)
    assert_same_fit(found, expected, atol=1e-6)
    assert found.score(*data) == expected.score(PADDED, PADDED_TAGS)
    if isinstance(data[-1], np.ndarray):
        assert found.predict(TOKENS[:2]).shape == (2, 8)
        np.testing.assert_array_equal(found.predict(TOKENS) == -100, PADDED == 0)
    else:
        assert [row.shape for row in found.predict_proba(TOKENS)] == [(len(r), 3) for r in TOKENS]
        np.testing.assert_array_equal(
            np.concatenate(found.predict(TOKENS)), expected.predict(PADDED)[PADDED > 0]
        )


@pytest.mark.parametrize("is_ragged", [False, True])
def test_tags_may_be_text(is_ragged):
    names = {-100: -100, 0: "B", 1: "I", 2: "O"}
    X, y = (TOKENS, TAGS) if is_ragged else (PADDED, PADDED_TAGS)
    y = [[names[tag] for tag in row] for row in y]
    model = pickle.loads(
        pickle.dumps(
            classifier(Tagger(ending=nn.Identity()), collate_fn=pad, max_iter=20, lr=0.1).fit(X, y)
        )
    )
    assert model.classes_.tolist() == ["B", "I", "O"]
    assert model.predict([np.array([3, 4, 5])])[0][:3].tolist() == ["B", "I", "O"]
    assert model.score(X, y) == 1


@pytest.mark.parametrize(
    "ending",
    [
        lambda z: z.transpose(1, 2),
        lambda z: {"logits": z},
        lambda z: z.softmax(-1),
        lambda z: z.log_softmax(-1).permute(0, 2, 1).contiguous(),
    ],
)
@pytest.mark.parametrize("length", [3, 8], ids=["as long as there are classes", "longer"])
def test_the_classes_may_be_second_or_last(ending, length):
    X, y = PADDED[:, :length], PADDED_TAGS[:, :length]
    found, expected = (classifier(m).fit(X, y) for m in (partial(Tagger, ending=ending), Tagger))
    np.testing.assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=1e-4)


def test_a_mask_with_as_many_rows_and_columns_as_classes():
    X, y = IMAGES[:, :, :3, :3], MASKS[:, :3, :3]
    assert classifier(segmenter, lr=0.3, max_iter=30).fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize(
    ("module", "criterion", "y"),
    [
        (segmenter, None, MASKS > 0),
        (segmenter, nn.BCEWithLogitsLoss, (MASKS > 0).astype(np.float32)),
        (nn.Conv2d(1, 1, 1), None, 255 * (MASKS > 0).astype(np.uint8)),
        (nn.Conv2d(1, 1, 1), nn.BCEWithLogitsLoss, (IMAGES > -0.5).astype(int)),
        (nn.Sequential(nn.Conv2d(1, 1, 1), nn.Sigmoid()), nn.BCELoss, MASKS > 0),
    ],
)
def test_a_binary_mask(module, criterion, y):
    model = classifier(module, criterion=criterion, lr=0.3, max_iter=20).fit(IMAGES, y)
    predicted = model.predict(IMAGES)
    assert (predicted.shape, model.predict_proba(IMAGES).shape) == (y.shape, (*y.shape, 2))
    assert model.score(IMAGES, y) == np.mean(predicted == y) > 0.95
    assert model.predict(np.tile(IMAGES, 2)).shape[-1] == 12


def test_the_output_tells_binary_tags_from_multilabel():
    y = PADDED % 2
    assert classifier(Tagger).fit(PADDED, y).predict_proba(PADDED).shape == (64, 8, 2)
    flat = partial(Tagger, 1, lambda z: z[..., 0])
    assert classifier(flat).fit(PADDED, y).predict_proba(PADDED).shape == (64, 8)


def test_labels_number_the_outputs_also_where_some_never_occur():
    model = classifier(Tagger(7), lr=0.1, max_iter=20)
    model.fit(PADDED, y := 2 * (PADDED % 3), X_val=PADDED, y_val=np.where(PADDED == 19, 5, y))
    assert model.classes_.tolist() == [*range(7)]
    assert model.score(PADDED, y) > 0.9


def test_the_criterions_own_ignore_index_counts():
    y = np.where(PADDED_TAGS < 0, 255, PADDED_TAGS).astype(np.uint8)
    found = classifier(Tagger, criterion=nn.CrossEntropyLoss(ignore_index=255)).fit(PADDED, y)
    assert_same_fit(found, expected := classifier(Tagger).fit(PADDED, PADDED_TAGS))
    assert found.score(PADDED, y) == expected.score(PADDED, PADDED_TAGS)


@pytest.mark.parametrize("weighted", [False, True])
def test_losses_and_scorers_go_by_labelled_positions(weighted):
    weight = np.arange(1.0, 65) if weighted else None
    model = classifier(Tagger, scoring="f1_macro").fit(PADDED, PADDED_TAGS, weight)
    held = model.validation_indices_
    rows, places = np.nonzero(PADDED_TAGS[held] >= 0)
    y, by_cell = PADDED_TAGS[held][rows, places], weight[held][rows] if weighted else None
    proba = model.predict_proba(PADDED[held])[rows, places]
    found = model.history_["valid_loss"][model.best_iter_ - 1], model.best_validation_score_
    expected = f1_score(y, proba.argmax(1), average="macro", sample_weight=by_cell)
    assert found == pytest.approx((log_loss(y, proba, sample_weight=by_cell), expected), rel=1e-5)


def test_a_scorer_of_ones_own_gets_y_as_it_was_given():
    def whole_rows(estimator, X, y):
        pairs = zip(estimator.predict(X), y, strict=True)
        return np.mean([(found == tags)[tags >= 0].all() for found, tags in pairs])

    model = classifier(Tagger, collate_fn=pad, scoring=whole_rows, lr=0.1, max_iter=15)
    assert model.fit(TOKENS, TAGS).best_validation_score_ == 1


def test_a_batch_without_labels_is_harmless():
    y = np.where(np.arange(64)[:, None] % 2, PADDED_TAGS, -100)
    assert np.isfinite(classifier(Tagger, batch_size=1, max_iter=1).fit(PADDED, y).loss_curve_[0])


def test_the_defaults_a_stream_a_refit_and_a_search_all_learn_the_tags():
    make = partial(EarlyStoppingClassifier, Tagger, collate_fn=pad, max_iter=40, random_state=0)
    fits = [
        fit_quietly(make(), Flow(TOKENS, TAGS), X_val=Flow(TOKENS, TAGS)),
        fit_quietly(make(refit=True), TOKENS[:50], TAGS[:50], X_val=TOKENS[50:], y_val=TAGS[50:]),
        fit_quietly(make(validation_fraction=None), TOKENS, TAGS),
        fit_quietly(fit_quietly(make(warm_start=True, max_iter=20), TOKENS, TAGS), TOKENS, TAGS),
        fit_quietly(EarlyStoppingSearchCV(make(), {"patience": [1, 2]}, cv=2), TOKENS, TAGS),
    ]
    assert min(fit.score(TOKENS, TAGS) for fit in fits) > 0.95


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (classifier(Tagger, collate_fn=pad), [row[1:] for row in TAGS], "each position one label"),
        (classifier(Tagger(2), collate_fn=pad), TAGS, r"2 output\(s\), but y has 3.*must be -100"),
        (classifier(Tagger, collate_fn=pad, class_weight="balanced"), TAGS, "criterion__weight"),
        (classifier(None, collate_fn=pad), TAGS, "built-in module cannot"),
        (classifier(Tagger, collate_fn=pad), [0 * row - 100 for row in TAGS], "all of y is -100"),
    ],
)
def test_what_cannot_work_is_named(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(TOKENS, y)
