"""The `verbose` progress bar."""

import re
from functools import partial

import numpy as np
import pytest
from sklearn.datasets import make_classification
from skorch.callbacks import Callback
from support import builtin_classifier
from tqdm import tqdm

from sklearn_estop import EarlyStoppingCV
from sklearn_estop._estimators import progress_bar

X, y = make_classification(200, flip_y=0.3, random_state=0)


def last_bar(output):
    return output.err.strip().split("\r")[-1]


def test_silent_by_default(capsys):
    builtin_classifier().fit(X, y)
    assert capsys.readouterr() == ("", "")


def test_shows_the_last_epoch_and_ends_with_the_message(capsys):
    clf = builtin_classifier(verbose=1, scoring="accuracy").fit(X, y)
    output = capsys.readouterr()
    last = {name: column[-1] for name, column in clf.history_.items()}
    assert last_bar(output).startswith(f"epoch {clf.n_iter_}/")
    assert last_bar(output).endswith(
        f"train {last['train_loss']:.4g}, valid {last['valid_loss']:.4g}, "
        f"score {last['valid_score']:.4g}, best epoch {clf.best_iter_}, patience left 0"
    )
    assert output.out == clf.stop_message_ + "\n"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("min_iter", "left"), [(0, 6), (30, 25)])
def test_patience_left_counts_down_and_heeds_the_warm_up(capsys, min_iter, left):
    scores = iter([0.0] + [0.5] * 5)
    flat = {"scoring": lambda *_: next(scores), "patience": 10, "max_iter": 5}
    builtin_classifier(verbose=1, min_iter=min_iter, **flat).fit(X, y)
    assert last_bar(capsys.readouterr()).endswith(f"best epoch 1, patience left {left}")


def test_without_validation_there_is_no_patience(capsys):
    builtin_classifier(
        verbose=1, validation_fraction=None, tol=None, grad_tol=None, max_iter=2
    ).fit(X, y)
    assert re.search(r", train [\d.]+, best epoch 2$", last_bar(capsys.readouterr()))


def test_the_bar_does_not_change_the_fit():
    quiet, loud = (builtin_classifier(verbose=v, module__dropout=0.2).fit(X, y) for v in (0, 1))
    np.testing.assert_array_equal(quiet.predict_proba(X), loud.predict_proba(X))


def test_an_error_closes_the_bar_and_says_what_was_kept(capsys):
    class Fail(Callback):
        def on_epoch_begin(self, net, **kwargs):
            if len(net.history) == 3:
                raise LookupError

    with pytest.raises(LookupError):
        builtin_classifier(verbose=1, max_iter=200, callbacks=[Fail()]).fit(X, y)
    output = capsys.readouterr()
    assert last_bar(output).startswith("epoch 2/200")
    assert "LookupError was raised" in output.out


def test_the_bar_shows_the_run_and_not_parameters_set_since(capsys):
    def change(estimator, X, y):
        clf.set_params(min_iter=99, patience=50)
        return 0.5 * bool(estimator.net_.history)

    clf = builtin_classifier(verbose=1, scoring=change)
    assert clf.fit(X, y).n_iter_ == 6
    assert last_bar(capsys.readouterr()).endswith("best epoch 1, patience left 0")


@pytest.mark.parametrize("options", [{}, {"check_every": 2, "scoring": "neg_log_loss"}])
def test_the_patience_stays_visible_in_80_columns(capsys, monkeypatch, options):
    monkeypatch.setattr(progress_bar, "_tqdm", lambda: partial(tqdm, ncols=79, mininterval=0))
    EarlyStoppingCV(builtin_classifier(verbose=1, patience=2, **options), 2).fit(X, y)
    shown = [line.strip() for line in re.split("[\r\n]", capsys.readouterr().err) if "," in line]
    assert {line[:7] for line in shown} == {"fold 0:", "fold 1:"}
    assert all(re.search(r"(valid|score) -?[\d.]+,.* patience left \d$", line) for line in shown)
