"""An IterableDataset or a DataLoader is iterated as it is, once an epoch."""

from functools import partial

import numpy as np
import pytest
import torch
from support import (
    Flow,
    Pairs,
    Watched,
    classes,
    classifier,
    dense,
    dropping,
    fit_quietly,
    linear,
    may_not_learn,
    pad,
    regressor,
    seeded,
    values,
)
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingSearchCV
from sklearn_estop._loading import stream

X, LABELS = classes(97)
VALUES = values(97)[1]
pytestmark = may_not_learn


@pytest.mark.parametrize("as_loader", [False, True])
def test_a_stream_gives_the_weights_of_a_plain_loop(as_loader):
    loader = DataLoader(Pairs(X, LABELS), batch_size=16)
    module = seeded(lambda: dense(4, 3))
    model = classifier(
        module,
        optimizer__foreach=False,
        validation_fraction=None,
        batch_size="auto" if as_loader else 16,
    )
    model.fit(loader if as_loader else Flow(X, LABELS))
    optimizer = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(4):
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(x), y).backward()
            optimizer.step()
    torch.testing.assert_close(model.module_.state_dict(), module.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("validated", [False, True])
def test_the_defaults_read_it_once_an_epoch_and_once_before(validated):
    train, held = Flow(X, LABELS), {"X_val": Flow(X, LABELS)} if validated else {}
    model = EarlyStoppingClassifier(partial(dropping, norm=True), max_iter=30, random_state=0)
    fit_quietly(model.set_params(validation_fraction=None), train, **held)
    assert train.passes == model.n_iter_ + 1
    assert model.score(Flow(X, LABELS)) == model.score(X, LABELS) > 0.55


def test_classes_that_come_late_are_found_and_little_is_kept(monkeypatch):
    monkeypatch.setattr(stream, "_ROWS_TO_KEEP", 100)
    rows = np.repeat(np.argsort(LABELS), 10)
    source = stream.Stream(Flow(X[rows], LABELS[rows]), "X", stream.Loading())
    assert sum(batch.n_rows for batch in source.survey(10)) == len(source) == 970
    assert len(source.kept) <= 10
    assert {label for batch in source.kept for label in batch.y} == {0, 1, 2}
    model = classifier(validation_fraction=None, max_iter=1).fit(Flow(X[rows], LABELS[rows]))
    assert model.classes_.tolist() == [0, 1, 2]


def test_a_shuffled_validation_loader_is_scored_rightly_but_not_predicted():
    valid = DataLoader(Pairs(X, 100 * VALUES), batch_size=10, shuffle=True)
    model = regressor(scoring="r2").fit(X, 100 * VALUES, X_val=valid)
    assert model.best_validation_score_ == pytest.approx(model.score(X, 100 * VALUES), rel=1e-5)
    assert model.score(valid) == pytest.approx(model.best_validation_score_, rel=1e-5)
    with pytest.raises(ValueError, match="shuffles or drops rows"):
        model.predict(valid)
    np.testing.assert_allclose(model.predict(DataLoader(Pairs(X), 5)), model.predict(X), atol=1e-4)


def test_the_built_in_module_and_the_scale_of_y_work_on_a_stream():
    model = regressor(None, max_iter=10).fit(
        Flow(50 * X, 500 + VALUES), X_val=Flow(50 * X, 500 + VALUES)
    )
    assert model.score(50 * X, 500 + VALUES) > 0.6
    before = model.best_validation_score_
    model.set_params(warm_start=True).fit(
        Flow(50 * X, 500 + VALUES), X_val=50 * X, y_val=500 + VALUES
    )
    assert model.best_validation_score_ >= before - 1e-5


def test_a_loaders_own_padding_and_batches_stay():
    rows = [[label + 1] * (1 + row % 5) for row, label in enumerate(LABELS)]

    def collate(items):
        return pad([x for x, _ in items]), torch.tensor([y for _, y in items])

    calls = []
    module = seeded(lambda: Watched(nn.EmbeddingBag(4, 3, padding_idx=0), calls.append))
    loader = DataLoader(Pairs(rows, LABELS), batch_size=3, collate_fn=collate)
    model = classifier(module, batch_size="auto").fit(loader, X_val=loader)
    assert {tuple(x.shape) for training, x in calls if training} == {(3, 3), (3, 4), (3, 5), (1, 2)}
    assert model.score(loader) == 1


def test_collate_fn_takes_the_texts_of_a_loader():
    texts = ["ab"[int(label > 0)] * (1 + row % 3) for row, label in enumerate(LABELS)]
    model = classifier(partial(nn.EmbeddingBag, 99, 2, padding_idx=0), batch_size="auto", lr=0.2)
    model.set_params(collate_fn=lambda texts: pad([[*text.encode()] for text in texts]))
    loader = DataLoader(Pairs(texts, LABELS > 0), batch_size=8)
    assert model.fit(loader, X_val=loader).predict(["aa", "b"]).tolist() == [False, True]


class Once(IterableDataset):
    def __init__(self):
        self.items = zip(X, LABELS, strict=True)

    def __iter__(self):
        return self.items


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({"validation_fraction": 0.2}, {}, "cannot be split. Pass X_val"),
        ({}, {"y": LABELS}, "leave y out"),
        ({}, {"sample_weight": np.ones(97)}, "Weights go by the numbers of the rows"),
        ({"class_weight": "balanced"}, {}, "criterion__weight"),
        ({"grad_tol": 0.1}, {}, "a stream is read once an epoch"),
        ({"refit": True}, {"X_val": Flow(X, LABELS)}, "refit=True trains on X and X_val"),
        ({}, {"X": Flow([], [])}, "X gave no items"),
        ({}, {"X": Once()}, "must start afresh each time"),
        ({}, {"X": DataLoader(Pairs(X, LABELS), 8)}, "batch_size=16 cannot apply"),
    ],
)
def test_what_a_stream_cannot_do_is_refused_before_any_step(params, arguments, message):
    calls = []
    model = classifier(
        Watched(linear(4, 3), calls.append), **{"validation_fraction": None} | params
    )
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": Flow(X, LABELS)} | arguments)
    assert not any(training for training, _ in calls)


def test_a_search_refuses_a_stream():
    with pytest.raises(ValueError, match="cannot be split into folds"):
        EarlyStoppingSearchCV(classifier(), {"patience": [1, 2]}).fit(Flow(X, LABELS))
