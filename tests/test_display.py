"""StoppingDisplay."""

import pickle
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer, mean_absolute_error
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import builtin_classifier, classifier, may_not_learn, python, regressor

from sklearn_estop import EarlyStoppingCV, EarlyStoppingSearchCV, StoppingDisplay, rules

X, y = make_classification(200, n_redundant=0, flip_y=0.3, random_state=0)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def linear(**params):
    descent = {"optimizer": torch.optim.SGD, "lr": 0.5, "batch_size": -1, "preprocessor": None}
    return builtin_classifier(
        module__hidden_layer_sizes=(), validation_fraction=None, **descent | params
    )


def lines(ax):
    return {line.get_label(): line for line in ax.lines}


def key(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_shows_the_curves_the_best_epoch_the_window_and_the_reason():
    clf = builtin_classifier(min_delta=0.0).fit(X, y)
    display = StoppingDisplay.from_estimator(clf)
    drawn = lines(display.ax_)
    assert list(drawn["training"].get_ydata()) == clf.loss_curve_
    assert list(drawn["validation"].get_ydata()) == clf.history_["valid_loss"]
    assert list(drawn["validation"].get_xdata()) == list(range(1, clf.n_iter_ + 1))
    assert drawn[f"returned: epoch {clf.best_iter_}"].get_xdata()[0] == clf.best_iter_
    (window,) = display.ax_.patches
    corners = window.get_patch_transform().transform(window.get_path().vertices)[:, 0]
    assert (corners.min(), corners.max()) == (clf.best_iter_, clf.n_iter_)
    assert display.ax_.get_title() == f"Stopped after epoch {clf.n_iter_}: patience"
    assert display.figure_.axes == display.axes_


def test_the_window_starts_at_the_last_significant_gain():
    scores = iter([0.0, 0.1, 0.5, 0.51, 0.52, 0.53, 0.54])
    clf = builtin_classifier(scoring=lambda *_: next(scores), min_delta=0.1, patience=4).fit(X, y)
    display = StoppingDisplay.from_estimator(clf)
    assert (display.patience_window, display.best_iter) == ((2, 6), 6)
    assert list(display.axes_[1].lines[0].get_ydata()) == clf.validation_scores_


def test_a_warm_start_shows_every_epoch_and_the_last_window():
    clf = builtin_classifier(warm_start=True, patience=4).fit(X, y).fit(X, y)
    last = len(clf.loss_curve_)
    display = StoppingDisplay.from_estimator(clf)
    assert display.patience_window == (last - 4, last)
    assert len(lines(display.ax_)["training"].get_xdata()) == last > clf.n_iter_


@pytest.mark.parametrize("name", ["tol", "grad_tol", "param_tol"])
def test_a_measure_crosses_its_tolerance_where_the_rule_saw_it(name):
    tolerances = dict.fromkeys(["tol", "grad_tol", "param_tol"]) | {name: 0.005}
    clf = linear(tol_patience=3, **tolerances).fit(X, y)
    display = StoppingDisplay.from_estimator(clf)
    measure, tolerance = display.axes_[-1].lines
    assert (clf.stop_reason_, display.patience_window) == (name, None)
    assert list(measure.get_ydata()[-4:] < tolerance.get_ydata()[0]) == [False, True, True, True]


def test_a_refit_keeps_the_gradient_curve():
    plain, refitted = (
        StoppingDisplay.from_estimator(builtin_classifier(grad_tol=1e-4, refit=refit).fit(X, y))
        for refit in (False, True)
    )
    np.testing.assert_array_equal(plain.measures["grad_tol"][0], refitted.measures["grad_tol"][0])


def test_odd_fits_can_be_drawn():
    class Dollars(rules.Rule):
        name = r"$\nonsense$"

        def fires(self, epoch):
            return True

    with pytest.warns(ConvergenceWarning, match="diverged"):
        diverged = linear(optimizer__weight_decay=10.0).fit(X, y)
    for clf in (
        diverged,
        linear(lr=1e-7).fit(X, y),
        builtin_classifier(rules=[Dollars()]).fit(X, y),
        builtin_classifier().fit(X, y).partial_fit(X, y),
    ):
        display = StoppingDisplay.from_estimator(clf)
        display.figure_.canvas.draw()
        assert display.ax_.get_title().endswith(clf.stop_reason_)


def test_draws_into_given_axes():
    display = StoppingDisplay.from_estimator(linear().fit(X, y))
    figure, (one, *two) = plt.subplots(3)
    assert display.plot(ax=one).axes_ == [one]
    assert display.plot(ax=two).axes_ == two
    assert display.figure_ is figure
    assert "tol = 1e-06" in lines(two[1])


def test_finds_the_estimator_in_a_pipeline_and_a_search():
    pipeline = make_pipeline(StandardScaler(), builtin_classifier()).fit(X, y)
    assert StoppingDisplay.from_estimator(pipeline).best_iter == pipeline[-1].best_iter_
    search = GridSearchCV(pipeline, {"earlystoppingclassifier__patience": [2]}, cv=2).fit(X, y)
    start, end = StoppingDisplay.from_estimator(search).patience_window
    assert end - start == 2


@may_not_learn
def test_from_search_shows_score_against_epochs():
    grid = {"earlystoppingclassifier__patience": [1, 3, 9], "standardscaler__with_std": [True]}
    search = EarlyStoppingSearchCV(
        make_pipeline(StandardScaler(), builtin_classifier()),
        grid,
        cv=2,
        scoring=["accuracy", "neg_log_loss"],
        refit="neg_log_loss",
    ).fit(X, y)
    for asked, metric in ((None, "neg_log_loss"), ("accuracy", "accuracy")):
        ax = StoppingDisplay.from_search(search, score_name=asked).ax_
        points = np.c_[search.cv_results_["mean_n_iter"], search.cv_results_[f"mean_test_{metric}"]]
        drawn = [line.get_xydata()[0] for line in ax.lines]
        np.testing.assert_array_equal(drawn, [*points, points[search.best_index_]])
        assert key(ax) == ["patience=1", "patience=3", "patience=9", "chosen"]
        assert ax.get_ylabel() == f"Mean test {metric}"
    with pytest.raises(ValueError, match="score_name must be one of"):
        StoppingDisplay.from_search(search, score_name="f1")


@may_not_learn
def test_candidates_look_different_though_they_end_alike_or_share_a_name():
    scorers = [lambda *_: 0.0, lambda *_: 1.0]
    grid = {"min_iter": [0, 1], "tol_patience": [1, 2, 3], "scoring": scorers}
    halves = [(np.arange(40), np.arange(40, 80))]
    search = EarlyStoppingSearchCV(classifier(max_iter=1), grid, cv=halves, refit=False)
    display = StoppingDisplay.from_search(search.fit(X[:, :4], y))
    drawn = display.ax_.lines[:-1]  # the last marks the chosen one
    assert len({(line.get_marker(), line.get_color()) for line in drawn}) == 12
    assert len({(*line.get_xydata()[0], line.get_markersize()) for line in drawn}) == 12
    assert len(set(display.labels)) == 12
    assert "min_iter=1, scoring=<lambda> #2" in key(display.ax_)
    assert display.ax_.get_ylabel() == "Mean test accuracy"


@may_not_learn
@pytest.mark.parametrize(
    ("params", "target", "labels"),
    [
        ({}, y, ["Squared error"]),
        ({}, np.c_[y, 9 * y], ["Squared error (y standardised)"]),
        ({"criterion": torch.nn.HuberLoss(), "scoring": "r2"}, y, ["HuberLoss", "Validation\nr2"]),
        (
            {"scoring": make_scorer(mean_absolute_error, greater_is_better=False)},
            y,
            ["Squared error", "Validation\nneg_mean_absolute_error"],
        ),
    ],
)
def test_the_axes_name_the_metrics(params, target, labels):
    fitted = pickle.loads(pickle.dumps(regressor(max_iter=1, **params).fit(X, target)))
    assert [ax.get_ylabel() for ax in StoppingDisplay.from_estimator(fitted).axes_] == labels


def test_a_validated_fit_shows_only_the_tolerances_that_it_came_near():
    far, near = (builtin_classifier(param_tol=tol).fit(X, y) for tol in (1e-9, 0.01))
    assert (far.stop_reason_, near.stop_reason_) == ("patience", "patience")
    assert [ax.get_ylabel() for ax in StoppingDisplay.from_estimator(far).axes_] == [
        "Cross-entropy"
    ]
    assert key(StoppingDisplay.from_estimator(near).axes_[1]) == ["param_tol = 0.01"]


def test_each_fold_has_a_curve_with_its_returned_epoch():
    folds = EarlyStoppingCV(builtin_classifier(patience=2), 2, ensemble=False)
    ax = StoppingDisplay.from_estimator(make_pipeline(StandardScaler(), folds).fit(X, y)).ax_
    for number, member in enumerate(folds.estimators_):
        line = lines(ax)[f"fold {number}: patience"]
        assert list(line.get_ydata()) == member.history_["valid_loss"]
        assert line.get_xdata()[line.get_markevery()].tolist() == [member.best_iter_]
    assert lines(ax)["length for all rows"].get_xdata()[0] == folds.estimator_.n_iter_


def test_the_wrong_estimator_is_named():
    with pytest.raises(NotFittedError):
        StoppingDisplay.from_estimator(builtin_classifier())
    with pytest.raises(TypeError, match="got LogisticRegression"):
        StoppingDisplay.from_estimator(LogisticRegression().fit(X, y))
    with pytest.raises(TypeError, match="got GridSearchCV"):
        StoppingDisplay.from_search(GridSearchCV(LogisticRegression(), {"alpha": [1]}).fit(X, y))


def test_missing_matplotlib_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        StoppingDisplay.from_estimator(builtin_classifier().fit(X, y))


def test_importing_the_package_does_not_import_matplotlib():
    code = "import sys, sklearn_estop; print('matplotlib' in sys.modules)"
    assert python("-c", code) == "False\n"


def test_it_shows_the_run_and_not_parameters_set_since():
    clf = builtin_classifier(scoring="accuracy", tol=1e-7).fit(X, y)
    before = StoppingDisplay.from_estimator(clf)
    clf.set_params(scoring="loss", patience=None, tol=0.5, min_delta=9, validation_fraction=None)
    after = StoppingDisplay.from_estimator(clf)
    assert after.patience_window == before.patience_window == (clf.n_iter_ - 5, clf.n_iter_)
    assert (after.measures["tol"][1], after.axes_[-1].get_ylabel()) == (
        1e-7,
        "Validation\naccuracy",
    )
