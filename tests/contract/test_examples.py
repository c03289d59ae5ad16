"""Runs the examples, and checks what they claim."""

import runpy
import sys
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from support import ROOT, may_not_learn

EXAMPLES = ROOT / "examples"


@pytest.fixture
def run(monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))

    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", lambda: plt.gcf().canvas.draw())
    yield run
    plt.close("all")


def test_quick_start_prints_the_stop_and_a_good_score(run, capsys):
    example = run("quick_start")
    output = capsys.readouterr().out
    assert example.clf.stop_message_ in output
    assert float(output.rpartition("Test accuracy:")[2]) > 0.94


def test_plot_stop_saves_a_picture_of_a_stop_by_patience(run, tmp_path):
    example = run("plot_stop", str(tmp_path / "stop.png"))
    assert example.reg.stop_reason_ == "patience"
    assert plt.imread(tmp_path / "stop.png").shape[:2] == (320, 640)


def test_slower_rules_spend_more_epochs_for_less_error(run):
    example = run("compare_rules")
    for points in example.results.values():
        epochs, excess = np.transpose(list(points.values()))
        assert (np.diff(epochs) > 0).all()
        assert len(points) == 1 or excess[-1] < excess[0]
    patience = example.results["Patience"]
    assert patience[1][1] > 3 * patience[30][1]
    assert patience[30][0] < example.EPOCHS / 2
    assert patience[30][1] < example.never_stopping + 5


def test_stopping_follows_the_closed_form_and_is_close_to_ridge(run):
    example = run("regularisation")
    assert len(example.stopped) == 3
    for T, shrinkage in example.stopped.items():
        np.testing.assert_allclose(shrinkage, example.closed_form[T], atol=1e-9)
        gaps = {other: abs(shrinkage - ridge).max() for other, ridge in example.ridge.items()}
        assert gaps[T] == min(gaps.values()) < 0.22


@may_not_learn
def test_the_best_validation_score_flatters_and_untouched_rows_do_not(run):
    example = run("validation_flatters")

    def standard_errors(gaps):
        return np.mean(gaps) / (np.std(gaps, ddof=1) / np.sqrt(len(gaps)))

    few, _, many = example.SIZES
    assert standard_errors(example.flattering[few]) > 4
    assert np.mean(example.flattering[few]) > 2 * np.mean(example.flattering[many]) > 0
    assert all(abs(standard_errors(gaps)) < 3.5 for gaps in example.honest.values())


def test_short_patience_quits_in_the_bump_and_min_iter_gets_past_it(run):
    example = run("double_descent")
    short, auto, warmed = example.fits.values()
    curve = warmed.history_["valid_loss"]
    first_low = curve[short.best_iter_ - 1]
    assert curve[0] > 1.1 * first_low
    assert max(curve[short.best_iter_ :]) > 1.1 * first_low
    assert min(curve) < first_low / 2
    assert short.stop_reason_ == auto.stop_reason_ == warmed.stop_reason_ == "patience"
    assert short.n_iter_ < auto.n_iter_ < warmed.min_iter < warmed.best_iter_
    short_error, auto_error, warmed_error = example.errors.values()
    assert warmed_error < short_error / 2
    assert auto_error == short_error
