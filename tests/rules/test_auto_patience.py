"""Where the estimators' `patience="auto"` ends a curve, and what it assumes of which fit."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skorch.callbacks import GradientNormClipping, LRScheduler
from support import Trajectory, dense

from sklearn_estop import EarlyStoppingRegressor, rules
from sklearn_estop._estimators.parameters import read_settings
from sklearn_estop.rules._auto_patience import Curve
from sklearn_estop.rules._settings import StopSettings


def end(curve, valid, train=None, per_epoch=1, steps=20, constant=9.0):
    """Return the check at which it fires, and its explanation."""
    monitor, best = StopSettings(999, "auto").monitor(True, curve), None
    for check, (loss, trained) in enumerate(zip(valid, train or valid, strict=True), 1):
        place = {"check": check, "step": check * steps, "progress": check / per_epoch}
        number = math.ceil(check / per_epoch)
        record = rules.Epoch(number, trained, loss, None, best, constant_loss=constant, **place)
        best = record.score if record.is_best else best
        if stop := monitor.update(record):
            return check, stop.detail
    return None, None


CREEPING = [2.0, 1.5, 1.0, *(1 - 0.001 * np.arange(1, 40))]
PARTING = [2.0, 1.0, 1.02, 1.05, *[1.1] * 9], [2.0, 1.0, 0.8, 0.6, *[0.5] * 9]


def test_the_built_in_module_stops_once_the_last_part_of_the_run_has_gained_little():
    detail = "the validation loss had not improved by more than 0.007 for 2 epochs"
    assert end(Curve.KNOWN, CREEPING) == (5, detail)
    assert end(Curve.KNOWN, [*np.linspace(2, 1, 9), *CREEPING[3:]])[0] == 15


def test_on_large_data_it_heeds_smaller_gains_and_waits_half_an_epoch():
    assert end(Curve.KNOWN, CREEPING, per_epoch=10, steps=200) == (None, None)
    assert end(Curve.KNOWN, [2.0, 1.5, *[1.0] * 9], per_epoch=10, steps=200)[0] == 8


def test_it_waits_eight_epochs_for_a_model_that_is_no_better_than_a_constant():
    assert end(Curve.KNOWN, [1.0] * 40, constant=1.01)[0] == 9
    assert end(Curve.KNOWN, [1.0] * 40, constant=1.01, per_epoch=4)[0] == 33


def test_another_module_gets_eight_epochs_on_a_plateau_but_two_when_it_overfits():
    assert end(Curve.SMOOTH, CREEPING)[0] is None
    assert end(Curve.SMOOTH, [2.0, *[1.0] * 20])[0] == 10
    assert end(Curve.SMOOTH, PARTING[0])[0] == 10  # both losses rise
    check, detail = end(Curve.SMOOTH, *PARTING)
    assert (check, detail.endswith("was rising while the training loss fell")) == (4, True)


@given(st.lists(st.floats(0.5, 2), min_size=1, max_size=40))
def test_it_never_waits_longer_than_eight_epochs_and_under_a_schedule_no_less(losses):
    textbook = rules.replay(rules.Patience(8), losses)
    expected = textbook.n_iter if textbook.stop_reason else None
    assert end(Curve.STEERED, losses)[0] == expected
    for curve in (Curve.KNOWN, Curve.SMOOTH):
        assert (end(curve, losses)[0] or 99) <= (expected or 99)


@pytest.mark.parametrize(
    ("params", "curve"),
    [
        ({}, Curve.KNOWN),
        ({"module__hidden_layer_sizes": 8, "callbacks": [GradientNormClipping(1)]}, Curve.KNOWN),
        ({"module": dense}, Curve.SMOOTH),
        ({"optimizer": torch.optim.SGD}, Curve.SMOOTH),
        ({"lr": 1e-5}, Curve.SMOOTH),
        ({"callbacks": [("schedule", LRScheduler("StepLR", step_size=5))]}, Curve.STEERED),
        ({"callbacks": [Trajectory]}, Curve.STEERED),
        ({"weight_averaging": False}, Curve.STEERED),
        ({"scoring": "r2"}, Curve.STEERED),
    ],
)
def test_only_the_defaults_have_a_known_curve(params, curve):
    assert read_settings(EarlyStoppingRegressor(**params), None).curve is curve
