"""What the folds return together, for each kind of X and y."""

import pickle
import signal
import warnings

import h5py
import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy import sparse, special
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import accuracy_score, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from support import (
    At,
    Flow,
    Killed,
    Pairs,
    builtin_regressor,
    classes,
    classifier,
    counting_steps,
    fail,
    linear,
    may_not_learn,
    pad,
    regressor,
    state_of,
    values,
)
from torch import nn
from torch.utils.data import DataLoader

from sklearn_estop import EarlyStoppingCV, EarlyStoppingRegressor
from sklearn_estop._folds.length import Curve, best_length

pytestmark = may_not_learn
X, y = values(48)
LABELS = classes(48)[1]


def folds(kind=regressor, *module, ensemble=True, **params):
    return EarlyStoppingCV(kind(*module, **{"max_iter": 2} | params), 2, ensemble=ensemble)


@pytest.mark.parametrize("target", [y, y[:, None], np.c_[y, -y]], ids=["flat", "column", "two"])
def test_a_regressor_predicts_the_mean_and_the_spread(target):
    weight = np.linspace(1, 2, 48)
    fitted = folds().fit(X, target, weight)
    each = [member.predict(X) for member in fitted.estimators_]
    mean, std = fitted.predict(X, return_std=True)
    np.testing.assert_allclose([mean, std], [np.mean(each, axis=0), np.std(each, axis=0)])
    np.testing.assert_array_equal(fitted.predict(X), mean)
    assert fitted.score(X, target) == pytest.approx(r2_score(target, mean))
    oof = r2_score(target, fitted.oof_prediction_, sample_weight=weight)
    assert fitted.oof_score_ == pytest.approx(oof)
    assert not hasattr(fitted, "predict_proba")


@pytest.mark.parametrize(
    "target", [np.array(list("abc"))[LABELS], LABELS > 0, X > 0], ids=["three", "two", "multilabel"]
)
def test_a_classifier_predicts_from_the_mean_probabilities(target):
    fitted = folds(classifier, class_weight="balanced").fit(X, target)
    mean = np.mean([member.predict_proba(X) for member in fitted.estimators_], axis=0)

    def labels(proba):
        return proba > 0.5 if target.ndim == 2 else fitted.classes_[proba.argmax(axis=1)]

    np.testing.assert_allclose(fitted.predict_proba(X), mean)
    np.testing.assert_allclose(fitted.predict_log_proba(X), np.log(mean))
    np.testing.assert_array_equal(fitted.predict(X), labels(mean), strict=True)
    decisions = {2: special.logit(mean[:, 1]), 3: np.log(mean), 4: special.logit(mean)}
    np.testing.assert_allclose(fitted.decision_function(X), decisions[mean.shape[1]], atol=1e-9)
    assert fitted.score(X, target) == accuracy_score(target, labels(mean))
    assert fitted.oof_score_ == accuracy_score(target, labels(fitted.oof_prediction_))
    with pytest.raises(ValueError, match="return_std=True needs a regressor"):
        fitted.predict(X, return_std=True)


def test_a_label_for_each_token():
    rng = np.random.default_rng(0)
    texts = [rng.integers(1, 7, size) for size in rng.integers(2, 9, 24)]
    tags = [text % 3 for text in texts]
    fitted = folds(classifier, nn.Embedding(7, 3), collate_fn=pad).fit(texts, tags)
    each = [np.concatenate(member.predict_proba(texts)) for member in fitted.estimators_]
    np.testing.assert_allclose(np.concatenate(fitted.predict_proba(texts)), np.mean(each, axis=0))
    for result in (fitted.predict(texts), fitted.oof_prediction_, fitted.decision_function(texts)):
        assert list(map(len, result)) == list(map(len, texts))
    truth = np.concatenate(tags)
    assert fitted.score(texts, tags) == (np.concatenate(fitted.predict(texts)) == truth).mean()
    assert fitted.oof_score_ == (np.concatenate(fitted.oof_prediction_).argmax(1) == truth).mean()


class Named(nn.Linear):
    def __init__(self):
        super().__init__(4, 1)

    def forward(self, x):
        return super().forward(x)


FORMS = {
    "pandas": lambda _: (pd.DataFrame(X, index=np.arange(48)[::-1]), pd.Series(y)),
    "polars": lambda _: (pl.DataFrame(X), pl.Series(y)),
    "sparse": lambda _: (sparse.coo_array(X), y),
    "tensor": lambda _: (torch.tensor(X), torch.tensor(y)),
    "dict": lambda _: ({"x": X}, y),
    "dataset": lambda _: (Pairs(X, y), None),
    "pairs": lambda _: (list(zip(X, y, strict=True)), None),
    "disk": lambda file: (file.create_dataset("X", data=X, chunks=(8, 4)), y),
}


@pytest.fixture(scope="module")
def of_array():
    return folds(regressor, Named, batch_size=-1, ensemble=False).fit(X, y)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_every_form_of_x_gives_the_result_of_an_array(form, in_pipeline, of_array, tmp_path):
    estimator = clone(of_array)
    expected = of_array.oof_prediction_, of_array.predict(X), of_array.score(X, y)
    if in_pipeline:
        estimator.estimator = make_pipeline("passthrough", estimator.estimator)
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        data = FORMS[form](file)
        found = estimator.fit(*data).oof_prediction_, estimator.predict(data[0])
        np.testing.assert_allclose(found, expected[:2], atol=1e-5)
        assert estimator.score(*data) == pytest.approx(expected[2], abs=1e-5)


def test_a_pipeline_takes_what_its_first_step_takes():
    texts = [f"word{label} filler{row % 5}" for row, label in enumerate(LABELS)]
    pipeline = make_pipeline(CountVectorizer(), classifier(linear, lr=0.3, max_iter=3))
    assert EarlyStoppingCV(pipeline, 2).fit(texts, LABELS).oof_score_ > 0.9


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_a_step_that_works_in_place_spoils_no_other_model(in_pipeline):
    def predictions(scaler):
        last = regressor(max_iter=1, preprocessor=None if in_pipeline else scaler)
        estimator = make_pipeline(scaler, last) if in_pipeline else last
        return EarlyStoppingCV(estimator, 2).fit(X + 5, y).predict(X + 5)

    np.testing.assert_array_equal(*(predictions(StandardScaler(copy=c)) for c in (True, False)))


def test_items_are_read_once_for_all_models_and_a_stream_only_for_predicting():
    fitted, items = folds().fit(X, y), Pairs(X, y)
    np.testing.assert_allclose(fitted.predict(items), fitted.predict(X), atol=1e-6)
    assert items.reads == list(range(48))
    shuffled = DataLoader(items, 8, shuffle=True)
    assert fitted.score(shuffled) == pytest.approx(fitted.score(X, y), abs=1e-6)
    with pytest.raises(ValueError, match="shuffles"):
        fitted.predict(shuffled)
    with pytest.raises(ValueError, match="cannot be split into folds"):
        fitted.fit(Flow(X, y))


def test_a_module_that_returns_only_its_loss_has_no_predictions():
    class Reconstructing(nn.Linear):
        def forward(self, x):
            return {"loss": (super().forward(x) - x).square().mean()}

    fitted = folds(regressor, Reconstructing(4, 4), criterion="module").fit(X)
    assert (len(fitted.estimators_), fitted.oof_prediction_) == (2, None)


def test_one_seed_reproduces_all_and_each_model_has_its_own():
    before = np.random.get_state()[1].copy(), torch.get_rng_state()
    same_rows = [(np.arange(30), np.arange(30, 48))] * 2
    first, again, other = (
        [state_of(member.module_) for member in fitted.estimators_]
        for seed in (1, 1, 2)
        for fitted in [folds(random_state=seed).set_params(cv=same_rows).fit(X, y)]
    )
    assert first == again != other
    assert first[0] != first[1]
    np.testing.assert_equal((np.random.get_state()[1], torch.get_rng_state().numpy()), before)


@pytest.mark.parametrize("check_every", ["epoch", 2])
def test_one_model_trains_on_all_rows_to_the_peak_of_the_mean_curve(check_every):
    # The folds peak at their second and sixth checks, and their mean at the fourth.
    scores = iter([-((check - peak) ** 2) for peak in (2, 6) for check in range(9)])
    options = {"max_iter": 8 if check_every == "epoch" else 2, "check_every": check_every}
    estimator = folds(scoring=lambda *_: next(scores), batch_size=3, ensemble=False, **options)
    final = estimator.fit(X, y).estimator_
    assert final.n_steps_ == (4 if check_every == "epoch" else 1) * 48 // 3
    assert final.validation_indices_ is None
    np.testing.assert_array_equal(estimator.predict(X), final.predict(X))
    assert not hasattr(
        estimator.set_params(ensemble=True, estimator=regressor()).fit(X, y), "estimator_"
    )


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([[1, 0], [1, 2, 5, 4], [1, 2, 5, 4]], 3),  # an early stop does not bound the others
        ([[1, 2, 1], [1, 2, 1], [1, 2, 3, 4, 99]], 2),  # nor does one long run draw them out
        ([[1, 2, np.nan], [1, 2, 3, 4], [1, 2, 3, 4]], 2),
    ],
)
def test_folds_of_unequal_length(scores, expected):
    curves = [Curve(np.arange(len(each)) + 1.0, np.array(each, float), 1) for each in scores]
    assert best_length(curves) == expected


def test_a_part_of_an_epoch_is_a_length_too():
    scores = iter([0, 1, 2, 3, 0] * 2)
    options = {"scoring": lambda *_: next(scores), "batch_size": 3, "check_every": 2}
    assert folds(max_iter=1, ensemble=False, **options).fit(X, y).estimator_.n_steps_ == 12


@pytest.mark.parametrize(("backend", "n_jobs"), [("loky", 1), ("threading", 2)])
def test_the_folds_warn_once_and_at_the_callers_line(backend, n_jobs):
    estimator = folds(patience=50).set_params(n_jobs=n_jobs)
    with joblib.parallel_config(backend), pytest.warns(ConvergenceWarning) as caught:
        estimator.fit(X, y)
    assert [each.filename for each in caught] == [__file__]
    assert str(caught[0].message).endswith("let it finish. (In fold 0, and likewise in 1.)")


def test_a_warning_of_another_library_comes_once_too():
    step = FunctionTransformer(lambda x: warnings.warn("old", FutureWarning, stacklevel=1) or x)
    with pytest.warns(FutureWarning, match="^old") as caught:
        EarlyStoppingCV(make_pipeline(step, regressor(max_iter=1)), 2).fit(X, y)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("action", "error"),
    [(fail, ZeroDivisionError), (lambda _: signal.raise_signal(signal.SIGINT), KeyboardInterrupt)],
)
@pytest.mark.usefixtures("default_ctrl_c")
def test_a_fit_that_breaks_off_leaves_the_earlier_one(action, error):
    fitted, calls = folds().fit(X, y), []
    before = fitted.predict(X)
    in_second_fold = At(2, lambda net: action(net) if calls else calls.append(1))
    with pytest.raises(error):
        fitted.set_params(estimator__callbacks=[in_second_fold]).fit(X[:, :2], -y)
    np.testing.assert_array_equal(fitted.predict(X), before)


def test_a_killed_fit_resumes_in_the_fold_that_it_was_in(tmp_path):
    estimator = folds(snapshot_dir=tmp_path, resume=True, random_state=None)
    with counting_steps(acts_after=5), pytest.raises(Killed):
        estimator.fit(X, y)
    with counting_steps() as steps:
        resumed = estimator.fit(X, y).predict(X)
    assert len(steps) == 4
    assert len({member.snapshot_path_ for member in estimator.estimators_}) == 2
    seed = int(next((tmp_path / "seed").iterdir()).name)
    np.testing.assert_array_equal(resumed, folds(random_state=seed).fit(X, y).predict(X))


def test_a_pickle_names_only_public_classes():
    frame = pd.DataFrame({"a": X[:, 0], "b": np.array(list("xyz"))[LABELS]})
    pipeline = make_pipeline("passthrough", builtin_regressor(min_delta=9, patience=1))
    fitted = EarlyStoppingCV(pipeline, 2, ensemble=False).fit(frame, y)
    stored = pickle.dumps(fitted)
    assert b"sklearn_estop._" not in stored
    loaded = pickle.loads(stored)
    np.testing.assert_array_equal(loaded.predict(frame), fitted.predict(frame))
    assert loaded.feature_names_in_.tolist() == ["a", "b"]


def test_other_estimators_are_refused():
    with pytest.raises(ValueError, match="estimator must be an EarlyStoppingClassifier or"):
        EarlyStoppingCV(Ridge()).fit(X, y)

    class Own(EarlyStoppingRegressor):
        def fit(self, X, y):
            return super().fit(X, np.log(y))

    with pytest.raises(TypeError, match="Own has a fit of its own"):
        EarlyStoppingCV(Own()).fit(X, y)
