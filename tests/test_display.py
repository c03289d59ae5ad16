"""StoppingDisplay."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import builtin_classifier, may_not_learn, python

from sklearn_estop import EarlyStoppingSearchCV, StoppingDisplay, rules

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
    display = StoppingDisplay.from_estimator(builtin_classifier().fit(X, y))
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
        np.testing.assert_array_equal(ax.collections[0].get_offsets(), points)
        np.testing.assert_array_equal(
            ax.collections[1].get_offsets()[0], points[search.best_index_]
        )
        assert [text.get_text() for text in ax.texts] == ["patience=1", "patience=3", "patience=9"]
    with pytest.raises(ValueError, match="score_name must be one of"):
        StoppingDisplay.from_search(search, score_name="f1")


def test_the_wrong_estimator_is_named():
    with pytest.raises(NotFittedError):
        StoppingDisplay.from_estimator(builtin_classifier())
    with pytest.raises(TypeError, match="got LogisticRegression"):
        StoppingDisplay.from_estimator(LogisticRegression().fit(X, y))
    with pytest.raises(TypeError, match="got GridSearchCV"):
        StoppingDisplay.from_search(GridSearchCV(LogisticRegression(), {"C": [1]}).fit(X, y))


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
    assert (after.measures["tol"][1], len(after.axes_)) == (1e-7, 3)
