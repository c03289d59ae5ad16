"""Items of unequal size, and what goes wrong in reading items."""

import multiprocessing
import os
import pickle
from collections import UserDict
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from support import (
    At,
    Flow,
    Pairs,
    Watched,
    assert_same_fit,
    classes,
    classifier,
    may_not_learn,
    pad,
    regressor,
    seeded,
    state_of,
)
from torch import nn
from torch.utils.data import Subset

X, LABELS = classes(80)
RNG = np.random.default_rng(0)
TEXTS = [
    "".join(RNG.choice([*"abc"[label] * 6, *"xyzuvw"], 6 + row % 9))
    for row, label in enumerate(LABELS)
]
IDS = [[*text.encode()] for text in TEXTS]
pytestmark = may_not_learn


def bag(n_outputs):
    return nn.EmbeddingBag(128, n_outputs, padding_idx=0)


def tokenize(texts):
    return pad([[*text.encode()] for text in texts])


@pytest.mark.parametrize(
    ("data", "collate_fn"),
    [
        (TEXTS, tokenize),
        (tuple(TEXTS), tokenize),
        (np.array(TEXTS), tokenize),
        (pd.Series(TEXTS, index=range(80, 0, -1)), tokenize),
        (pl.Series(TEXTS), tokenize),
        (Pairs(TEXTS), tokenize),
        (pd.DataFrame({"text": TEXTS}), lambda rows: tokenize([row["text"] for row in rows])),
        ({"ids": IDS}, lambda rows: UserDict(input=pad([row["ids"] for row in rows]))),
        ([(text[:3], text[3:]) for text in TEXTS], lambda rows: tokenize(map("".join, rows))),
        ([torch.tensor(row) for row in IDS], pad),
        (IDS, lambda rows: pad(rows).numpy().astype(np.int16)),
        (IDS, lambda rows: pad(rows).tolist()),
    ],
)
def test_any_container_of_items_gives_the_fit_of_rows_padded_beforehand(data, collate_fn):
    found = classifier(bag, collate_fn=collate_fn).fit(data, LABELS)
    expected = classifier(bag).fit(pad(IDS), LABELS)
    assert_same_fit(found, expected, atol=1e-6)
    np.testing.assert_allclose(
        found.predict_proba(data), expected.predict_proba(pad(IDS)), atol=1e-6
    )


def test_each_batch_is_padded_by_itself():
    calls, rows = [], [*IDS[:-1], [97] * 500]
    classifier(Watched(bag(3), calls.append), collate_fn=pad, max_iter=1).fit(rows, LABELS)
    assert sum(x.shape[1] > 14 for training, x in calls if training) <= 1


def test_a_batch_need_not_be_laid_out_by_rows():
    def flat(rows):
        starts = np.cumsum([0, *map(len, rows[:-1])])
        return {"input": torch.tensor([i for row in rows for i in row]), "offsets": starts}

    make = partial(classifier, bag, optimizer=None, lr="auto")
    expected = make(collate_fn=pad).fit(IDS, LABELS)
    assert_same_fit(make(collate_fn=flat).fit(IDS, LABELS), expected, atol=1e-5)
    with pytest.raises(ValueError, match="cannot be cut to micro_batch_size, because its input"):
        make(collate_fn=flat, micro_batch_size=4).fit(IDS, LABELS)


def test_equal_texts_stay_on_one_side():
    texts = np.array([*TEXTS, *TEXTS[:40]])
    model = classifier(bag, collate_fn=tokenize).fit(texts.tolist(), np.r_[LABELS, LABELS[:40]])
    held = model.validation_indices_
    assert not {*texts[held]} & {*np.delete(texts, held)}


def test_a_pickle_goes_on_collating():
    model = classifier(bag, collate_fn=tokenize, refit=True)
    model.fit(TEXTS[:60], LABELS[:60], X_val=TEXTS[60:], y_val=LABELS[60:])
    assert (
        pickle.loads(pickle.dumps(model)).score(TEXTS, LABELS) == model.score(TEXTS, LABELS) > 0.7
    )


@pytest.mark.parametrize("module", [None, bag])
@pytest.mark.parametrize("texts", [TEXTS, np.array(TEXTS), pd.Series(TEXTS), Pairs(TEXTS)])
def test_strings_without_a_tokenizer_are_named(texts, module):
    with pytest.raises(ValueError, match=r"holds strings.*Pass a tokenizer as `collate_fn`"):
        classifier(module).fit(texts, LABELS)


@pytest.mark.parametrize(
    ("data", "collate_fn", "message"),
    [
        (IDS, None, "differ in length.*collate_fn"),
        (pd.Series(IDS), None, "differ in length.*collate_fn"),
        (Pairs(IDS), None, r"item 1 of X is a list of shape \(7,\).*collate_fn that pads"),
        (IDS, lambda rows: {"input": rows}, "has 'input', which is a list.*padding=True"),
        (IDS, lambda rows: (pad(rows), None), "is a tuple.*a tensor or a dict of tensors"),
        (Pairs([(1, 2, 3)] * 80), None, "has 3 parts.*item 0 of X"),
        (Pairs([object()] * 80), None, "item 0 of X is a object"),
        (Pairs([]), None, "0 sample"),
        (Pairs(X[:70]), None, "X has 70 rows, but y has 80"),
    ],
)
def test_items_that_make_no_batch_are_named(data, collate_fn, message):
    with pytest.raises(ValueError, match=message):
        classifier(bag, collate_fn=collate_fn).fit(data, LABELS)


def test_items_without_y_need_one():
    with pytest.raises(ValueError, match="requires y to be passed"):
        classifier().fit(Pairs(X))
    with pytest.raises(ValueError, match=r"items of X are not \(x, y\)"):
        classifier().fit(X, LABELS).score(Pairs(X))


def unreadable(x, y):
    raise OSError("truncated file")


def spoiling_later(flag, spoil):
    """Item 41 goes bad once the file exists, which a worker process sees too."""
    return lambda row, x, y: spoil(x, y) if row == 41 and flag.exists() else (x, y)


def after_two_epochs(flag):
    return [At(2, lambda net: flag.touch())]


@pytest.mark.parametrize("num_workers", [0, 1])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (unreadable, r"Reading item 41 of X failed: OSError\('truncated file'\)"),
        (lambda x, y: (x[:3], y), r"item 41 of X is a ndarray of shape \(3,\)"),
        (lambda x, y: (x * np.nan, y), "NaN in item 41 of X"),
        (lambda x, y: (x, None), "no y in item 41 of X"),
        (lambda x, y: (x, 7), r"In item 41 of X: y has the labels \[7\]"),
    ],
)
def test_a_bad_item_is_named_and_the_best_weights_stay(tmp_path, spoil, message, num_workers):
    flag = tmp_path / "flag"
    model = classifier(callbacks=after_two_epochs(flag), num_workers=num_workers)
    with pytest.raises((RuntimeError, ValueError), match=message):
        model.fit(Subset(Pairs(X, LABELS, spoiling_later(flag, spoil)), range(80)))
    assert (model.stop_reason_, model.n_iter_) == ("error", 2)
    assert state_of(model.module_) == state_of(classifier(max_iter=2).fit(X, LABELS).module_)


def test_an_error_that_is_kept_keeps_no_worker_alive(tmp_path):
    flag, before = tmp_path / "flag", {*multiprocessing.active_children()}
    model = classifier(callbacks=after_two_epochs(flag), num_workers=1)
    with pytest.raises(RuntimeError) as kept:
        model.fit(Pairs(X, LABELS, spoiling_later(flag, unreadable)), X_val=X, y_val=LABELS)
    assert {*multiprocessing.active_children()} <= before
    kept.match("truncated file")


def test_a_worker_that_dies_is_named_and_the_best_weights_stay(tmp_path):
    flag = tmp_path / "flag"
    model = classifier(callbacks=after_two_epochs(flag), num_workers=1)
    held = {"X_val": X, "y_val": LABELS}
    with pytest.raises(RuntimeError, match="reads the Dataset died in epoch 3"):
        model.fit(Pairs(X, LABELS, spoiling_later(flag, lambda x, y: os._exit(9))), **held)
    assert state_of(model.module_) == state_of(
        classifier(max_iter=2).fit(X, LABELS, **held).module_
    )


class CutOff:
    """Arrives as a tensor does whose worker is gone before its memory has been fetched."""

    def __reduce__(self):
        return hang_up, ()


def hang_up():
    raise ConnectionResetError


def test_a_worker_that_dies_while_it_hands_a_batch_over_is_named_too(tmp_path):
    flag = tmp_path / "flag"
    model = classifier(callbacks=after_two_epochs(flag), num_workers=1)
    data = Pairs(X, LABELS, spoiling_later(flag, lambda x, y: (x, CutOff())))
    with pytest.raises(RuntimeError, match="reads the Dataset died in epoch 3"):
        model.fit(data, X_val=X, y_val=LABELS)
    assert model.n_iter_ == 2


def test_a_collate_fn_that_fails_on_no_single_item_has_its_batch_named():
    model = classifier(seeded(lambda: bag(3)), collate_fn=torch.tensor)
    with pytest.raises(RuntimeError, match=r"collate_fn failed on the items \[0, 1, 2, 3\] of X"):
        model.fit(IDS, LABELS)


def test_a_collate_fn_that_raises_is_named_and_the_best_weights_stay(tmp_path):
    flag = tmp_path / "flag"

    def collate(rows):
        return 1 / 0 if flag.exists() and IDS[41] in rows else pad(rows)

    model = classifier(seeded(lambda: bag(3)), collate_fn=collate, callbacks=after_two_epochs(flag))
    with pytest.raises(RuntimeError, match=r"collate_fn failed on item 41 of X, which is \[.*Zero"):
        model.fit(IDS, LABELS)
    assert (model.stop_reason_, model.best_iter_) == ("error", 2)


def test_a_bad_validation_item_is_found_before_training():
    calls, y = [], np.r_[X[:70, 0], np.nan, X[71:, 0]]
    with pytest.raises(ValueError, match="In item 70 of X_val: y contains NaN"):
        regressor(Watched(nn.Linear(4, 1), calls.append)).fit(X, X[:, 0], X_val=Pairs(X, y))
    assert not any(training for training, _ in calls)


def test_a_bad_item_of_a_stream_is_named():
    with pytest.raises(RuntimeError, match="Reading item 70 of X failed: zip"):
        classifier(validation_fraction=None).fit(Flow(X, LABELS[:70]))
