"""Only the same run is continued, and only from a whole file."""

import copy
import errno
from contextlib import suppress
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback, Checkpoint, LoadInitState, LRScheduler
from support import At, Killed, Pairs, counting_steps, dense, outcome, regressor, seeded, values
from torch import nn
from torch.nn.utils import prune

from sklearn_estop._training.resume import store

X, Y = values(60)
SCALE = 1.0
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def fit(tmp_path, monkeypatch):
    """Fits 12 steps in four epochs, or is killed in the third. Notes the steps taken."""
    monkeypatch.setattr(store, "_FOR_THE_STATE", (1e9, 1))

    def fit(killed=False, data=(X, Y), **params):
        estimator = regressor(snapshot_dir=tmp_path, resume=True, **params)
        with counting_steps(7 if killed else None) as steps, suppress(Killed):
            estimator.fit(*data)
        estimator.steps_taken = len(steps)
        return estimator

    return fit


def changed(array, row=41):
    array = array.copy()
    array[row] += 0.001
    return array


def powered(power):
    return lambda output, y: (output - y).abs().pow(power).mean()


def schedule(gamma):
    return {"callbacks": [LRScheduler("StepLR", step_size=3, gamma=gamma)]}


PAIRS = {
    "a cell": ({}, {"data": (changed(X), Y)}),
    "a target": ({}, {"data": (X, changed(Y))}),
    "a weight": ({"data": (X, Y, np.ones(60))}, {"data": (X, Y, changed(np.ones(60)))}),
    "the order": ({}, {"data": (X[::-1], Y[::-1])}),
    "an item": ({"data": (Pairs(X, Y),)}, {"data": (Pairs(changed(X), Y),)}),
    "the seed": ({}, {"random_state": 1}),
    "the rate": ({}, {"lr": 0.021}),
    "the checks": ({}, {"check_every": 3}),
    "averaging": ({}, {"weight_averaging": True}),
    "the scorer": ({}, {"scoring": "r2"}),
    "a figure that is measured": ({}, {"param_tol": 1e-9}),
    "a layer": ({}, {"module__dropout": 0.1}),
    "the optimizer": ({}, {"optimizer__betas": (0.8, 0.999)}),
    "a schedule": (schedule(0.5), schedule(0.6)),
    "a closure": ({"criterion": powered(2)}, {"criterion": powered(2.00001)}),
    "code": ({"augment": lambda x, y: (x + 1, y)}, {"augment": lambda x, y: (x - 1, y)}),
}


@pytest.mark.parametrize("name", PAIRS)
def test_other_data_or_settings_start_afresh_and_leave_the_run_to_its_owner(fit, name):
    first, second = PAIRS[name]
    fit(killed=True, **first)
    assert fit(**second).steps_taken == 12
    assert fit(**first).steps_taken == 6


def test_so_does_code_that_reads_another_global(fit, monkeypatch):
    def criterion(output, y):
        return SCALE * (output - y).square().mean()

    fit(killed=True, criterion=criterion)
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    with pytest.warns(UserWarning, match=r"state.pt is not continued.*another loss"):
        assert fit(criterion=criterion).steps_taken == 12


def test_so_does_a_data_set_that_reads_other_items(fit):
    def items(shift):
        return (Pairs(X, Y, lambda row, x, y: (x + shift * (row == 7), y)),)

    fit(killed=True, data=items(0))
    with pytest.warns(UserWarning, match="its items were others"):
        assert fit(data=items(1)).steps_taken == 12


class Annealing(Callback):
    def on_epoch_begin(self, net, **kwargs):
        net.optimizer_.param_groups[0]["lr"] = 0.1 * (1 - len(net.history) / (net.max_epochs + 1))


def test_max_iter_counts_where_a_callback_reads_it(fit):
    fit(callbacks=[Annealing()], max_iter=2)
    assert outcome(fit(callbacks=[Annealing()])) == outcome(
        regressor(callbacks=[Annealing()]).fit(X, Y)
    )


def wide():
    return nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 1))


def test_an_instance_may_be_drawn_anew_without_a_seed(fit):
    killed = fit(killed=True, module=seeded(wide, 1), random_state=None)
    resumed = fit(module=seeded(wide, 2), random_state=None)
    assert (resumed.steps_taken, resumed.loss_curve_[:2]) == (6, killed.loss_curve_)


def test_so_may_the_head_of_a_pretrained_one_under_a_seed(fit):
    first, second = seeded(wide, 1), seeded(wide, 2)
    second[0] = first[0]
    fit(killed=True, module=first)
    assert fit(module=second).steps_taken == 6


@pytest.mark.parametrize("random_state", [0, None])
def test_other_starting_weights_start_afresh(fit, random_state):
    first = seeded(wide, 1)
    second = seeded(wide, 2) if random_state == 0 else copy.deepcopy(first)
    second[0].weight.data += 0.01
    fit(killed=True, module=first, random_state=random_state)
    with pytest.warns(UserWarning, match="began from other weights"):
        assert fit(module=second, random_state=random_state).steps_taken == 12


def test_a_run_whose_weights_were_renamed_starts_afresh(fit):
    callbacks = [At(1, lambda net: prune.l1_unstructured(net.module_[0], "weight", 0.5))]
    fit(killed=True, callbacks=callbacks)
    with pytest.warns(UserWarning, match="as pruning does"):
        assert outcome(fit(callbacks=callbacks)) == outcome(
            regressor(callbacks=callbacks).fit(X, Y)
        )


def flip_a_weight(whole, path):
    weights = torch.load(path, weights_only=False)["tensors"]["0.weight"].numpy().tobytes()
    return whole.replace(weights, bytes([weights[0] ^ 1]) + weights[1:])


@pytest.mark.parametrize(
    "spoil", [lambda whole, _: whole[: len(whole) // 2], lambda *_: b"", flip_a_weight]
)
def test_a_damaged_file_is_named_and_left_alone(fit, tmp_path, spoil):
    fit(killed=True)
    (path,) = tmp_path.glob("*/state.pt")
    path.write_bytes(spoilt := spoil(path.read_bytes(), path))
    estimator = regressor(snapshot_dir=tmp_path, resume=True)
    with pytest.raises(ValueError, match=rf"{path.parent.name}.state.pt cannot be read.*delete"):
        estimator.fit(X, Y)
    assert not hasattr(estimator, "module_")
    assert path.read_bytes() == spoilt


def test_a_full_disk_leaves_the_last_good_state(fit, tmp_path):
    def save_until_full(save, contents, file):
        if contents.get("steps") == 9:
            file.write(b"half a file")
            raise OSError(errno.ENOSPC, "No space left on device")
        save(contents, file)

    full = mock.patch.object(torch, "save", partial(save_until_full, torch.save))
    with full, pytest.raises(OSError, match=r"state.pt.*Free some space"):
        fit()
    assert not list(tmp_path.glob("*/*.partial"))
    resumed = fit()
    assert (resumed.steps_taken, outcome(resumed)) == (6, outcome(regressor().fit(X, Y)))


def test_saving_keeps_to_its_share_of_the_time_but_the_end_is_always_saved(fit, monkeypatch):
    for name in ("_FOR_THE_STATE", "_FOR_THE_WEIGHTS"):
        monkeypatch.setattr(store, name, (-1e9, 1))
    with mock.patch.object(store, "write_whole", side_effect=store.write_whole) as write:
        fitted = fit()
    assert (write.call_count, fit().steps_taken) == (1, 0)
    stored = torch.load(fitted.snapshot_path_)["state_dict"]
    torch.testing.assert_close(stored, fitted.module_.state_dict(), rtol=0, atol=0)


def test_resume_needs_a_folder():
    with pytest.raises(ValueError, match=r"resume=True needs a folder.*snapshot_dir"):
        regressor(resume=True).fit(X, Y)


def test_the_weights_that_load_init_state_loads_compete_as_starting_weights(tmp_path):
    checkpoint = Checkpoint(dirname=tmp_path, f_optimizer=None)
    callbacks = [checkpoint, LoadInitState(checkpoint)]
    first = regressor(dense, callbacks=callbacks, max_iter=9).fit(X, Y)
    second = regressor(dense, callbacks=callbacks, lr=3.0, max_iter=1).fit(X, Y)
    assert (second.best_iter_, second.best_validation_score_) == (0, first.best_validation_score_)
    np.testing.assert_array_equal(second.predict(X), first.predict(X))
