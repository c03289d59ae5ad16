"""scikit-learn's `set_callbacks`."""

import pickle

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.callback import AutoPropagatedCallbackMixin, FitCallback, ProgressBar, ScoringMonitor
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import builtin_classifier

from sklearn_estop import EarlyStoppingSearchCV

X, y = make_classification(200, flip_y=0.3, random_state=0)
y = np.array(["no", "yes"])[y]


class Recorder(FitCallback):
    """Notes every hook, and asks to stop after `stop_at` epochs."""

    def __init__(self, stop_at=None):
        self.stop_at, self.events = stop_at, []

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(f"begin {context.task_name}")

    def on_fit_task_end(self, estimator, context):
        self.events.append(f"end {context.task_name}")
        return context.task_name == "epoch" and context.task_id + 1 == self.stop_at


class Propagated(AutoPropagatedCallbackMixin, Recorder):
    max_propagation_depth = None


def test_each_epoch_is_a_task():
    recorder = Recorder()
    clf = builtin_classifier().set_callbacks(recorder).fit(X, y)
    epochs = ["begin epoch", "end epoch"] * clf.n_iter_
    assert recorder.events == ["setup", "begin fit", *epochs, "end fit", "teardown"]


def test_a_callback_can_stop_the_fit():
    clf = builtin_classifier().set_callbacks(Recorder(stop_at=2)).fit(X, y)
    assert (clf.stop_reason_, clf.n_iter_) == ("callback", 2)
    assert clf.best_iter_ == np.argmax(clf.validation_scores_) + 1


@pytest.mark.parametrize("hook", ["on_fit_task_begin", "on_fit_task_end"])
def test_teardown_follows_an_error(hook):
    def fail(self, estimator, context):
        raise LookupError

    recorder = type("Failing", (Recorder,), {hook: fail})()
    clf = builtin_classifier().set_callbacks(recorder)
    with pytest.raises(LookupError):
        clf.fit(X, y)
    assert recorder.events.count("teardown") == 1
    assert clf.set_callbacks().fit(X, y).stop_reason_ == "patience"


def test_scoring_monitor_scores_the_weighted_training_rows_and_changes_nothing():
    weight = np.linspace(0.5, 2, len(y))
    monitor = ScoringMonitor(scoring_train="neg_log_loss")
    clf = builtin_classifier().set_callbacks(monitor).fit(X, y, weight)
    rows = monitor.get_logs().train_scores
    scores = [row["neg_log_loss"] for row in rows if row["task_name"] == "epoch"]
    assert len(scores) == clf.n_iter_
    train = np.setdiff1d(np.arange(len(y)), clf.validation_indices_)
    expected = -log_loss(y[train], clf.predict_proba(X[train]), sample_weight=weight[train])
    assert scores[-1] == pytest.approx(expected)
    assert clf.loss_curve_ == builtin_classifier().fit(X, y, weight).loss_curve_


@pytest.mark.parametrize("kind", [None, EarlyStoppingSearchCV])
def test_under_routing_a_callback_gets_only_the_weights_that_it_asks_for(kind):
    with config_context(enable_metadata_routing=True):
        model = builtin_classifier().set_fit_request(sample_weight=True)
        if kind:
            model = kind(model.set_score_request(sample_weight=True), {"patience": [1]}, cv=2)
        model.set_callbacks(recorder := Recorder()).fit(X, y, sample_weight=np.ones(len(y)))
    assert recorder.events[-1] == "teardown"


def test_under_routing_a_monitor_can_ask_for_the_held_out_rows():
    with config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val="neg_log_loss")
        monitor.set_on_fit_task_end_request(X_val=True, y_val=True)
        clf = builtin_classifier().set_callbacks(monitor).fit(X, y)
    last = monitor.get_logs().val_scores[-1]["neg_log_loss"]
    assert last == pytest.approx(clf.best_validation_score_, rel=1e-5)


def test_a_kept_estimator_is_the_fit_that_stopped_there():
    class Keep(Recorder):
        def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
            kept.append(fitted_estimator)

    kept = []
    clf = builtin_classifier(lr=0.002).set_callbacks(Keep()).fit(X, y)
    assert clf.best_iter_ > 2
    for epoch in (2, clf.n_iter_ - 1):
        stopped = builtin_classifier(lr=0.002).set_callbacks(Recorder(stop_at=epoch)).fit(X, y)
        assert kept[epoch - 1].n_iter_ == epoch
        np.testing.assert_array_equal(kept[epoch - 1].predict_proba(X), stopped.predict_proba(X))


def test_callbacks_survive_clone_and_pickle():
    clf = builtin_classifier().set_callbacks(Recorder(stop_at=2)).fit(X, y)
    for twin in (clone(clf), pickle.loads(pickle.dumps(clf))):
        assert twin.fit(X, y).stop_reason_ == "callback"


def test_a_pipeline_propagates_its_callback():
    recorder = Propagated(stop_at=2)
    pipeline = (
        make_pipeline(StandardScaler(), builtin_classifier()).set_callbacks(recorder).fit(X, y)
    )
    assert (pipeline[-1].stop_reason_, pipeline[-1].n_iter_) == ("callback", 2)
    assert recorder.events.count("setup") == recorder.events.count("teardown") == 1
    assert pipeline[-1].fit(X, y).stop_reason_ == "patience"


@pytest.mark.parametrize("kind", [GridSearchCV, EarlyStoppingSearchCV])
def test_a_search_propagates_its_callback(kind):
    recorder = Propagated(stop_at=2)
    search = (
        kind(builtin_classifier(), {"patience": [3, 4]}, cv=2).set_callbacks(recorder).fit(X, y)
    )
    assert search.best_estimator_.stop_reason_ == "callback"
    assert recorder.events.count("end epoch") == 2 * (2 * 2 + 1)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda clf: clf,
        lambda clf: make_pipeline(StandardScaler(), clf),
        lambda clf: GridSearchCV(clf, {"patience": [1, 2]}, cv=2),
        lambda clf: EarlyStoppingSearchCV(clf, {"patience": [1, 2]}, cv=2),
    ],
    ids=["alone", "pipeline", "grid", "shared"],
)
def test_progress_bar_reaches_the_end(wrap, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    wrap(builtin_classifier()).set_callbacks(ProgressBar()).fit(X, y)
    lines = capsys.readouterr().out.splitlines()
    assert any("EarlyStoppingClassifier - fit" in line for line in lines)
    assert all("100%" in line for line in lines)
