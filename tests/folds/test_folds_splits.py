"""Which rows each fold trains on, stops on and predicts."""

import numpy as np
import pytest
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from sklearn import model_selection
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, TargetEncoder
from support import Watched, classes, classifier, dense, may_not_learn, regressor, values

from sklearn_estop import EarlyStoppingCV

pytestmark = may_not_learn
X, y = values(60)
LABELS = classes(60)[1]


def fit(*data, cv=3, kind=regressor, groups=None, **params):
    return EarlyStoppingCV(kind(**{"max_iter": 1} | params), cv).fit(*data, groups=groups)


def held(fitted):
    return [member.validation_indices_ for member in fitted.estimators_]


def test_a_number_of_folds_shuffles_and_stratifies_a_sorted_table():
    labels = np.repeat([0, 1, 2], [30, 24, 6])
    folds = held(fit(X, labels, kind=classifier))
    assert sorted(np.concatenate(folds)) == list(range(60))
    assert [np.bincount(labels[rows]).tolist() for rows in folds] == [[10, 8, 2]] * 3
    assert all(np.ptp(rows) > 40 for rows in held(fit(X, np.sort(y))))


def test_copies_of_a_row_and_groups_stay_together_in_folds_of_like_size():
    originals = np.r_[np.arange(40), np.zeros(10, int), np.arange(1, 11)]
    for fitted in (fit(X[originals], y[originals]), fit(X, y, groups=originals)):
        assert sum(len(set(originals[rows])) for rows in held(fitted)) == 40
        assert [len(rows) for rows in held(fitted)] == [20] * 3


@pytest.mark.parametrize(
    "wrap", [lambda last: last, lambda last: make_pipeline("passthrough", last)]
)
def test_a_class_of_one_row_is_known_to_all_and_chooses_no_stop(wrap):
    labels = np.array(["b", "c", "d"])[LABELS]
    labels[7] = "a"
    fitted = EarlyStoppingCV(wrap(classifier(max_iter=1)), 3).fit(X, labels)
    assert [member.classes_.tolist() for member in fitted.estimators_] == [list("abcd")] * 3
    finals = [member[-1] if hasattr(member, "steps") else member for member in fitted.estimators_]
    assert not any(7 in final.validation_indices_ for final in finals)
    np.testing.assert_allclose(fitted.oof_prediction_.sum(axis=1), 1)


def test_rows_without_weight_change_nothing_and_are_predicted_with_their_group():
    weight, groups = (np.arange(60) % 5 > 0) * 1.0, np.arange(60) // 5
    live, wild = weight > 0, np.where(weight > 0, y, 1e6)
    weighted = fit(X, wild, weight, groups=groups)
    dropped = fit(X[live], y[live], weight[live], groups=groups[live])
    np.testing.assert_array_equal(weighted.predict(X), dropped.predict(X))
    assert weighted.oof_score_ == pytest.approx(dropped.oof_score_)
    rows = np.isin(groups, groups[held(weighted)[0]])
    expected = weighted.estimators_[0].predict(X[rows])
    np.testing.assert_array_equal(weighted.oof_prediction_[rows], expected)


@pytest.mark.parametrize(
    "cv",
    [model_selection.TimeSeriesSplit(3, gap=2), model_selection.ShuffleSplit(3, test_size=0.4)],
)
def test_test_rows_need_not_cover_the_table_once(cv):
    fitted = fit(X, y, cv=cv)
    each = np.ma.masked_all((3, 60))
    for row, member, rows in zip(each, fitted.estimators_, held(fitted), strict=True):
        row[rows] = member.predict(X[rows])
    mean = each.mean(axis=0)
    assert mean.mask.any()
    np.testing.assert_allclose(fitted.oof_prediction_, mean.filled(np.nan))
    assert fitted.oof_score_ == pytest.approx(r2_score(y[~mean.mask], mean.compressed()))
    np.testing.assert_array_equal(fit(X, y, cv=cv).oof_prediction_, fitted.oof_prediction_)


def test_a_fold_trains_on_its_training_rows_alone():
    calls, train, test = [], np.arange(20), np.arange(30, 45)
    fit(X, y, cv=iter([(train, test)]), module=Watched(dense(), calls.append))
    trained = {row[0].item() for is_training, batch in calls if is_training for row in batch}
    assert trained == set(X[train, 0].tolist())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 1}, "cv must be an int >= 2"),
        ({"cv": "five"}, "cv must be an int >= 2"),
        ({"cv": []}, "no splits"),
        ({"cv": [([0, 1], [1, 2])]}, "some rows on both sides"),
        ({"cv": [([0, 1], [])]}, "a side with no rows"),
        ({"cv": [([0, 1], [60])]}, "rows that X lacks"),
        ({"groups": np.arange(60) % 2}, "only 2 group"),
        ({"cv": model_selection.KFold(2), "groups": np.arange(60) % 4}, "a group on both sides"),
        ({"validation_split": "tail"}, "such as TimeSeriesSplit"),
        ({"refit": True}, "pass ensemble=False"),
        ({"warm_start": True}, "nothing to continue"),
    ],
)
def test_what_would_leak_or_cannot_work_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit(X, y, **options)


def test_a_splitter_that_holds_out_a_whole_class_is_warned_of():
    with pytest.warns(UserWarning, match=r"every row of the classes \[0, 2\]"):
        fit(X, np.repeat([0, 1, 2], [10, 40, 10]), cv=model_selection.KFold(2), kind=classifier)


def test_selecting_among_noise_in_a_pipeline_fools_the_plain_estimator_but_not_the_folds():
    rng = np.random.default_rng(0)
    noise, target = rng.normal(size=(80, 3000)), rng.normal(size=80)
    last = regressor(scoring="r2", max_iter=6)
    pipeline = make_pipeline(SelectKBest(f_regression, k=30), last)
    assert EarlyStoppingCV(pipeline, 3).fit(noise, target).oof_score_ < 0.1
    assert pipeline.fit(noise, target)[-1].best_validation_score_ > 0.4


def test_the_held_out_y_has_no_effect_on_a_folds_steps_or_weights():
    levels, cv = np.arange(60)[:, None] % 20, [(np.arange(40), np.arange(40, 60))]
    calls = []
    last = regressor(Watched(dense(1), calls.append), max_iter=1, lr=0.001, weight_averaging=False)
    nested = make_pipeline(TargetEncoder(smooth=0.0), make_pipeline("passthrough", last))
    seen = []
    for target in (y, np.r_[y[:40], y[40:] + 5]):
        calls.clear()
        encoder = EarlyStoppingCV(nested, cv).fit(levels, target).estimators_[0][0]
        seen.append(np.concatenate([batch for is_training, batch in calls if is_training]))
    np.testing.assert_array_equal(*seen)
    # Cross-fitting gives the two rows of a level different values, as `transform` would not.
    assert len(np.unique(seen[0])) > len(np.unique(encoder.transform(levels))) == 20


def test_a_sampler_sees_the_training_rows_alone():
    labels, sizes, scored = (np.arange(60) < 12) * 1, [], []
    note = FunctionTransformer(lambda x: sizes.append(len(x)) or x)
    last = classifier(max_iter=1, scoring=lambda _, x, y: scored.append(np.bincount(y)) or 0.0)
    pipeline = make_sampling_pipeline(StandardScaler(), RandomOverSampler(), note, last)
    folds = EarlyStoppingCV(pipeline, 3).fit(X, labels)
    assert set(sizes) == {64, 20}
    assert {tuple(counts) for counts in scored} == {(16, 4)}
    assert folds.predict(X).shape == (60,)
    with pytest.raises(ValueError, match="sample_weight cannot follow the rows through a sampler"):
        folds.fit(X, labels, np.ones(60))
