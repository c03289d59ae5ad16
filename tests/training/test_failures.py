"""Nothing is lost to an exception, Ctrl-C, a killed process or a full disk."""

import copy
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Callback
from support import TESTS, At, ask_to_stop, dense, fail, regressor, seeded, state_of, values
from torch import nn

from sklearn_estop import rules
from sklearn_estop._training.state import TrainState

X, Y = values()
NOISY = {"lr": 0.2, "max_iter": 20}
pytestmark = pytest.mark.usefixtures("default_ctrl_c")
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


def ctrl_c(net=None):
    signal.raise_signal(signal.SIGINT)


def after(calls, action):
    """Return a function that does nothing the first `calls` times."""
    counter = iter(range(10**6))
    return lambda *_: action(None) if next(counter) == calls else None


class Acting(nn.Sequential):
    def __init__(self, act):
        super().__init__(*dense())
        self.act = act

    def forward(self, X):
        if self.training:
            self.act()
        return super().forward(X)


class ActingRule(rules.Rule):
    def __init__(self, act):
        self.fires = act

    def fires(self, epoch): ...


def in_module(action):
    return {"module": Acting, "module__act": after(3 * 8 + 1, action)}


def in_scorer(action):
    act = after(1 + 8, action)  # the starting weights are scored too
    return {"scoring": lambda model, X, y: act() or model.score(X, y)}


PLACES = {
    "module": in_module,
    "scorer": in_scorer,
    "epoch begin": lambda action: {"callbacks": [At(9, action, "on_epoch_begin")]},
    "epoch end": lambda action: {"callbacks": [At(8, action)]},
    "rule": lambda action: {"rules": [ActingRule(after(7, action))]},
}
STEP_AFTER_CTRL_C = {"module": 26, "scorer": 27, "epoch begin": 25}


def assert_as_after_eight_epochs(estimator, reason, **params):
    expected = regressor(**NOISY | params | {"max_iter": 8}).fit(X, Y)
    assert (estimator.stop_reason_, estimator.n_iter_) == (reason, 8)
    assert estimator.best_iter_ == expected.best_iter_ < 8
    assert estimator.loss_curve_ == estimator.net_.history[:, "train_loss"] == expected.loss_curve_
    np.testing.assert_array_equal(estimator.predict(X), expected.predict(X))


@pytest.mark.parametrize("averaging", [False, True])
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("action", "raised", "reason"),
    [(fail, ZeroDivisionError, "error"), (ctrl_c, KeyboardInterrupt, "interrupted")],
)
def test_the_best_weights_so_far_stay_reachable(averaging, place, action, raised, reason):
    estimator = regressor(weight_averaging=averaging, **NOISY).fit(*values(60, seed=2))
    with pytest.raises(raised):
        estimator.set_params(**PLACES[place](action)).fit(X, Y)
    if action is fail or place not in STEP_AFTER_CTRL_C:
        assert_as_after_eight_epochs(estimator, reason, weight_averaging=averaging)
        return
    expected = regressor(weight_averaging=averaging, **NOISY | {"max_iter": 8}).fit(X, Y)
    assert (estimator.stop_reason_, estimator.n_steps_) == (reason, STEP_AFTER_CTRL_C[place])
    assert estimator.loss_curve_[:-1] == expected.loss_curve_
    np.testing.assert_array_equal(estimator.predict(X), expected.predict(X))


@pytest.mark.parametrize("place", ["epoch begin", "epoch end"])
def test_a_callbacks_keyboard_interrupt_is_a_request_to_stop(place):
    estimator = regressor(**NOISY, **PLACES[place](ask_to_stop)).fit(X, Y)
    assert_as_after_eight_epochs(estimator, "callback")


def test_ctrl_c_is_not_lost_in_code_that_swallows_it():
    def swallow(net):
        try:
            ctrl_c()
        except KeyboardInterrupt:
            return

    estimator = regressor(**NOISY, callbacks=[At(8, swallow)])
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(X, Y)
    assert_as_after_eight_epochs(estimator, "interrupted")


class AtTheEnd(Callback):
    def __init__(self, action):
        self.action = action

    def on_train_end(self, net, **kwargs):
        nn.init.zeros_(net.module_[0].weight)
        self.action(net)


@pytest.mark.parametrize(
    ("action", "raised"), [(fail, ZeroDivisionError), (ctrl_c, KeyboardInterrupt)]
)
def test_a_failure_after_training_propagates_and_keeps_the_result(action, raised):
    estimator = regressor(**NOISY | {"max_iter": 8}, callbacks=[AtTheEnd(action)])
    with pytest.raises(raised):
        estimator.fit(X, Y)
    assert_as_after_eight_epochs(estimator, "max_iter")


def test_ctrl_c_waits_until_an_epoch_is_kept_and_recorded(monkeypatch):
    offer, act = TrainState.keep, after(7, ctrl_c)
    estimator = regressor(**NOISY)
    with monkeypatch.context() as patch:
        patch.setattr(TrainState, "keep", lambda *args: act() or offer(*args))
        with pytest.raises(KeyboardInterrupt):
            estimator.fit(X, Y)
    assert_as_after_eight_epochs(estimator, "interrupted")


def test_a_programs_own_handler_may_let_the_fit_go_on():
    heard = []
    signal.signal(signal.SIGINT, lambda *_: heard.append(1))
    try:
        estimator = regressor(callbacks=[At(2, ctrl_c)]).fit(X, Y)
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    assert (estimator.stop_reason_, heard) == ("max_iter", [1])


def test_ctrl_c_ends_a_search():
    begun = []
    callbacks = [At(1, lambda net: begun.append(1)), At(2, ctrl_c)]
    with pytest.raises(KeyboardInterrupt):
        GridSearchCV(regressor(callbacks=callbacks), {"lr": [0.1, 0.2]}).fit(X, Y)
    assert begun == [1]


@pytest.mark.parametrize(
    ("action", "raised"), [(fail, ZeroDivisionError), (ctrl_c, KeyboardInterrupt)]
)
def test_a_failure_in_the_first_epoch_leaves_the_earlier_fit_whole(action, raised):
    estimator = regressor().fit(X[:40], Y[:40])
    before = copy.copy(vars(estimator.set_params(callbacks=[At(1, action, "on_epoch_begin")])))
    with pytest.raises(raised):
        estimator.fit(X, Y + 100)
    assert vars(estimator).keys() == before.keys()
    assert all(vars(estimator)[name] is value for name, value in before.items())


@posix
@pytest.mark.parametrize("epoch", [7, 8])
def test_the_best_weights_outlast_their_folder(tmp_path, epoch):
    callbacks = [At(epoch, lambda net: shutil.rmtree(tmp_path / "kept")), At(8, ask_to_stop)]
    estimator = regressor(**NOISY, snapshot_dir=tmp_path / "kept", callbacks=callbacks).fit(X, Y)
    assert_as_after_eight_epochs(estimator, "callback")
    assert estimator.snapshot_path_ is None


@posix
def test_a_folder_that_has_gone_is_made_again(tmp_path):
    callbacks = [At(1, lambda net: shutil.rmtree(tmp_path / "kept"))]
    estimator = regressor(snapshot_dir=tmp_path / "kept", callbacks=callbacks).fit(X, Y)
    assert torch.load(estimator.snapshot_path_)["epoch"] == estimator.best_iter_ > 1


def run_script(body, folder):
    script = f"""
import os, resource, signal, sys, torch
from support import *
def fit(action):
    estimator = regressor(lr=0.005, max_iter=9, snapshot_dir=sys.argv[1], callbacks=[At(3, action)])
    try:
        estimator.fit(*values())
    except OSError as error:
        prediction = estimator.predict(values()[0])[0]
        print(estimator.stop_reason_, estimator.best_iter_, prediction, error)
{body}
"""
    command = [sys.executable, "-c", script, folder]
    return subprocess.run(command, cwd=TESTS, capture_output=True, text=True)


def assert_holds_the_third_epoch(path):
    stored, expected = torch.load(path, weights_only=True), regressor(lr=0.005, max_iter=3)
    module = seeded(dense)
    module.load_state_dict(stored["state_dict"])
    assert stored["epoch"] == 3
    assert state_of(module) == state_of(expected.fit(X, Y).module_)
    return expected


@posix
def test_the_last_complete_snapshot_survives_a_kill_in_mid_write(tmp_path):
    body = """
def die_while_saving(contents, file):
    file.write(b"half a file")
    file.flush()
    os.kill(os.getpid(), signal.SIGKILL)
def arm(net):
    torch.save = die_while_saving
fit(arm)
"""
    ran = run_script(body, tmp_path)
    assert ran.returncode == -signal.SIGKILL, ran.stderr
    assert_holds_the_third_epoch(*tmp_path.glob("*/best.pt"))


@posix
def test_the_last_complete_snapshot_survives_a_full_disk(tmp_path):
    ran = run_script(
        "fit(lambda net: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999)))", tmp_path
    )
    (path,) = tmp_path.glob("*/*")
    expected = assert_holds_the_third_epoch(path)
    assert ran.stdout.startswith(f"error 3 {expected.predict(X)[0]} Could not write"), ran.stderr
    assert "Free some space" in ran.stdout
