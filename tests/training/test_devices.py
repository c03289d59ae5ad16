"""Devices. What needs a GPU skips without one."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from skorch.callbacks import GradientNormClipping, LRScheduler
from support import At, Stateful, regressor, seeded, values

from sklearn_estop._training import batches
from sklearn_estop._training.step import Step

X, Y = values(200)
gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def test_auto_takes_a_gpu_where_there_is_one():
    weight = next(regressor(device="auto").fit(X, Y).module_.parameters())
    assert weight.is_cuda == torch.cuda.is_available()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])
def test_data_that_does_not_fit_moves_in_blocks_with_the_same_result(device, monkeypatch):
    data = X, Y, np.linspace(1, 2, len(Y))
    resident = regressor(device=device).fit(*data)
    monkeypatch.setattr(batches, "_RESIDENT_BYTES", 0)
    monkeypatch.setattr(batches, "_BLOCK_BYTES", 1000)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    assert regressor(device=device).fit(*data).loss_curve_ == resident.loss_curve_


@gpu
@pytest.mark.parametrize("averaging", [False, True])
def test_a_gpu_agrees_with_the_cpu(averaging, tmp_path):
    module = seeded(lambda: Stateful(["tied", "buffer", "extra"]))
    settings = {"weight_averaging": averaging, "snapshot_dir": tmp_path}
    on_cpu, on_gpu = (regressor(module, device=d, **settings).fit(X, Y) for d in ("cpu", "cuda"))
    np.testing.assert_allclose(on_gpu.predict(X), on_cpu.predict(X), atol=1e-3)


@gpu
def test_a_seed_reproduces_dropout_and_spares_the_gpus_generator():
    before = torch.cuda.get_rng_state()
    first, second = (regressor(module__dropout=0.3, device="cuda").fit(X, Y) for _ in range(2))
    assert first.loss_curve_ == second.loss_curve_
    assert torch.equal(torch.cuda.get_rng_state(), before)


@gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("y", [Y, np.c_[Y, 9 * Y]], ids=["one scale", "two scales"])
def test_no_step_after_the_first_epoch_synchronises(monkeypatch, y):
    call, mode = Step.__call__, ["default"]

    def strict(step, batch):
        torch.cuda.set_sync_debug_mode(mode[-1])
        try:
            return call(step, batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Step, "__call__", strict)
    callbacks = [At(1, lambda net: mode.append("error")), GradientNormClipping(1.0)]
    estimator = regressor(device="cuda", weight_averaging=True, callbacks=callbacks)
    assert estimator.fit(X, y, np.linspace(1, 2, len(y))).n_iter_ == 4


@gpu
def test_fitted_on_a_gpu_and_loaded_without_one(tmp_path):
    callbacks = [LRScheduler("StepLR", step_size=1)]
    estimator = regressor(None, lr=0.001, device="cuda", callbacks=callbacks).fit(X, Y)
    (tmp_path / "stored").write_bytes(pickle.dumps((estimator, X, Y, estimator.predict(X))))
    script = """
import pickle, sys, numpy
estimator, X, y, expected = pickle.load(open(sys.argv[1], "rb"))
numpy.testing.assert_allclose(estimator.predict(X), expected, atol=1e-3)
estimator.set_params(device="cpu", warm_start=True).fit(X, y)
"""
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", script, tmp_path / "stored"], env=hidden, check=True)
    assert next(estimator.module_.parameters()).is_cuda
    assert next(pickle.loads(pickle.dumps(estimator)).module_.parameters()).is_cuda
