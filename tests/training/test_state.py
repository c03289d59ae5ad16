"""All that changes during a run is in its `TrainState`."""

import pytest
from skorch.callbacks import Freezer, LRScheduler
from support import Stateful, regressor, state_of, values
from torch import optim

from sklearn_estop import rules
from sklearn_estop._estimators import reading
from sklearn_estop._estimators.parameters import read_settings
from sklearn_estop._estimators.run import Run
from sklearn_estop._training.hooks import Hook

X, Y = values()
SETTINGS = {
    "patience": {"patience": 4, "lr": 0.3},
    "averaged": {"weight_averaging": True, "callbacks": [Freezer("last.bias", at=2)]},
    "scheduled": {"callbacks": [LRScheduler("StepLR", step_size=2, gamma=0.5)]},
    "converging": {
        "optimizer": optim.SGD,
        "optimizer__momentum": 0.5,
        "validation_fraction": None,
        "rules": [rules.GradTol(0.9, 5), rules.ParamTol(1e-9), rules.Tol(1e-9)],
    },
}


class Saves(Hook):
    def __init__(self):
        self.states = []

    def on_epoch_end(self, state, epoch):
        self.states.append(state.state_dict())


def train(estimator, saved=None):
    settings, fits, saves = read_settings(estimator, None), [], Saves()
    data = reading.hold_out(settings, reading.read(settings, None, X, Y, None), None, None)
    run = Run(settings, None, data)
    if saved is not None:
        run.state.load_state_dict(saved)
    run.train(fits.append, [saves])
    report, module = vars(fits[0].report), fits[0].model.predictor.module
    del report["history"]["seconds"]
    return repr(report), state_of(module), saves.states


@pytest.mark.parametrize("name", SETTINGS)
def test_a_run_goes_on_from_any_state_dict_to_the_same_bits(name):
    estimator = regressor(Stateful, **{"max_iter": 9} | SETTINGS[name])
    *unbroken, states = train(estimator)
    assert len(states) > 4
    for saved in states:
        *resumed, _ = train(estimator, saved)
        assert resumed == unbroken
