"""Failures, warnings and outside stops reach each candidate as they would in its own fit."""

import signal
import warnings

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from support import (
    NOISY_LABELS,
    NOISY_X,
    At,
    ask_to_stop,
    compare,
    fail,
    patient_classifier,
    poison,
)
from torch import nn

from sklearn_estop import EarlyStoppingSearchCV, rules

X, LABELS = NOISY_X, NOISY_LABELS
# As rules, since under a user's callback a grid over max_iter would not share a run.
EPOCHS = {"rules": [[rules.MaxIter(n)] for n in (2, 4, 6)]}


class Broken(rules.Rule):
    def fires(self, epoch):
        return 1 / (2 - epoch.number) > 5


def budgeted(*callbacks):
    return patient_classifier(callbacks=list(callbacks), patience=30)


def kinds(found):
    return sorted(kind.__name__ for kind, _ in found.warnings.elements())


def failed(found):
    return np.isnan(found.search.cv_results_["mean_test_score"]).tolist()


@pytest.mark.parametrize(
    ("grid", "params"),
    [
        ({"patience": [0, 2, 3]}, {}),
        ({"rules": [[Broken()], None, []]}, {}),
        ({"rules": [[rules.GeneralizationLoss(1)], None, []]}, {"validation_fraction": None}),
    ],
)
def test_a_bad_candidate_fails_alone(grid, params):
    found = compare(patient_classifier(max_iter=8, **params), grid)
    assert failed(found) == [True, False, False]
    assert kinds(found).count("FitFailedWarning") == 1
    assert found.runs <= 4


def test_the_failure_names_its_cause():
    search = EarlyStoppingSearchCV(
        patient_classifier(), {"rules": [None, [Broken()]]}, error_score=0, cv=2
    )
    with pytest.warns(
        FitFailedWarning, match="(?s)2 fits failed out of a total of 4.*ZeroDivision"
    ):
        search.fit(X, LABELS)
    with pytest.raises(ZeroDivisionError):
        search.set_params(error_score="raise").fit(X, LABELS)


def test_a_search_in_which_every_fit_fails_raises():
    search = EarlyStoppingSearchCV(patient_classifier(), {"patience": [1, 2]}, cv=2)
    with pytest.raises(ValueError, match=r"(?s)All the 4 fits failed.*NaN"):
        search.fit(np.full_like(X, np.nan), LABELS)


def test_a_scorer_that_fails_for_one_candidate():
    def picky(estimator, X, y):
        return 1 / (estimator.n_iter_ - 4)

    found = compare(budgeted(), EPOCHS, scoring=picky)
    assert failed(found) == [False, True, False]
    search = EarlyStoppingSearchCV(
        patient_classifier(patience=None, tol=None), EPOCHS, scoring=picky, error_score="raise"
    )
    with pytest.raises(ZeroDivisionError):
        search.fit(X, LABELS)


def test_an_error_in_training_fails_the_candidates_that_would_have_reached_it():
    found = compare(budgeted(At(4, fail)), EPOCHS)
    assert failed(found) == [False, True, True]
    assert found.runs == 2


@pytest.mark.parametrize(
    ("callback", "reasons", "n_iter"),
    [
        (At(3, ask_to_stop), ["max_iter", "callback", "callback"], [2, 3, 3]),
        (At(4, ask_to_stop), ["max_iter", "callback", "callback"], [2, 4, 4]),
        (At(6, ask_to_stop), ["max_iter", "max_iter", "callback"], [2, 4, 6]),
        (At(5, ask_to_stop, "on_epoch_begin"), ["max_iter", "max_iter", "callback"], [2, 4, 4]),
        (At(4, poison, "on_epoch_begin"), ["max_iter", "diverged", "diverged"], [2, 4, 4]),
    ],
)
def test_a_run_that_ends_early_ends_the_waiting_candidates(callback, reasons, n_iter):
    found = compare(budgeted(callback), EPOCHS)
    assert found.search.cv_results_["split0_stop_reason"].tolist() == reasons
    assert found.search.cv_results_["mean_n_iter"].tolist() == n_iter
    assert found.runs == 2


def test_each_candidate_warns_for_itself():
    found = compare(patient_classifier(max_iter=3), {"patience": [20, 30, None], "tol": [None]})
    assert kinds(found) == ["ConvergenceWarning"] * 4  # without any rule, max_iter is no surprise
    assert found.runs == 2


def test_a_warning_turned_into_an_error_fails_only_its_candidate():
    search = EarlyStoppingSearchCV(
        patient_classifier(), {"max_iter": [1, 200]}, cv=2, error_score=-1
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*reached max_iter", ConvergenceWarning)
        warnings.simplefilter("ignore", FitFailedWarning)
        scores = search.fit(X, LABELS).cv_results_["mean_test_score"]
    assert scores[0] == -1
    assert scores[1] > 0.5


@pytest.mark.parametrize("where", ["callback", "scorer"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.usefixtures("default_ctrl_c")
def test_ctrl_c_ends_the_search(where):
    presses = []

    def press(*args):
        presses.append(None)
        signal.raise_signal(signal.SIGINT)

    estimator = budgeted(At(3, press)) if where == "callback" else budgeted()
    search = EarlyStoppingSearchCV(estimator, EPOCHS, scoring=press if where == "scorer" else None)
    with pytest.raises(KeyboardInterrupt):
        search.fit(X, LABELS)
    assert len(presses) == 1
    assert not hasattr(search, "cv_results_")


class NoGradientInEvalMode(nn.Linear):
    def forward(self, X):
        output = super().forward(X)
        return output if self.training else output.detach()


def test_a_measurement_that_fails_spares_the_candidates_that_do_not_need_it():
    estimator = patient_classifier(NoGradientInEvalMode(6, 2))
    assert failed(compare(estimator, {"grad_tol": [None, 1e-3]})) == [False, True]
