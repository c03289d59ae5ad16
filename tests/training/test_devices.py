"""Devices. What needs a GPU skips without one."""

import os
import pickle
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
import zarr
from skorch.callbacks import GradientNormClipping, LRScheduler
from support import (
    At,
    Flow,
    Pairs,
    Stateful,
    classifier,
    dense,
    linear,
    may_not_learn,
    regressor,
    seeded,
    values,
)
from torch import nn

from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingRegressor
from sklearn_estop._estimators.parameters import choose_device
from sklearn_estop._training.batches import arrays
from sklearn_estop._training.seeding import Purpose, Seeds
from sklearn_estop._training.skorch.net import Net


def find_gpu():
    try:
        return torch.empty(0, device="cuda" if torch.cuda.is_available() else "mps").device.type
    except RuntimeError:
        return None


X, Y = values(200)
GPU = find_gpu()
gpu = pytest.mark.skipif(GPU is None, reason="needs a CUDA or MPS device")
cuda = pytest.mark.skipif(GPU != "cuda", reason="needs a CUDA device")
pytestmark = may_not_learn


@pytest.mark.parametrize(("has_cuda", "has_mps"), [(True, True), (False, True), (False, False)])
def test_auto_takes_a_gpu_where_there_is_one(monkeypatch, has_cuda, has_mps):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    monkeypatch.setattr(torch.mps, "is_available", lambda: has_mps)
    with mock.patch("torch.empty"):
        assert choose_device("auto").type == ["cpu", "mps", "cuda"][has_cuda + has_mps]


def test_the_generator_of_mps_is_seeded_and_put_back():
    seeds = Seeds(0, torch.device("mps"))
    with mock.patch("torch.mps") as mps, seeds.globally(Purpose.TRAIN):
        mps.manual_seed.assert_called_once_with(seeds.number(Purpose.TRAIN))
    mps.set_rng_state.assert_called_once_with(mps.get_rng_state())


@pytest.mark.parametrize("device", ["cpu", pytest.param(GPU, marks=gpu)])
def test_data_that_does_not_fit_moves_in_blocks_with_the_same_result(device, monkeypatch):
    data = X, Y, np.linspace(1, 2, len(Y))
    resident = regressor(device=device).fit(*data)
    monkeypatch.setattr(arrays, "_RESIDENT_BYTES", 0)
    monkeypatch.setattr(arrays, "_BLOCK_BYTES", 1000)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    assert regressor(device=device).fit(*data).loss_curve_ == resident.loss_curve_


@gpu
@pytest.mark.parametrize("averaging", [False, True])
def test_a_gpu_agrees_with_the_cpu(averaging, tmp_path):
    module = seeded(lambda: Stateful(["tied", "buffer", "extra"]))
    settings = {"weight_averaging": averaging, "snapshot_dir": tmp_path}
    on_cpu, on_gpu = (regressor(module, device=d, **settings).fit(X, Y) for d in ("cpu", GPU))
    np.testing.assert_allclose(on_gpu.predict(X), on_cpu.predict(X), atol=1e-3)


@gpu
@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({"module": dense}, np.c_[Y, 9 * Y]),
        ({"module": dense, "criterion": nn.HuberLoss}, 9 * Y),
        ({"criterion": nn.PoissonNLLLoss}, np.exp(Y / 2).round()),
        ({"module": dense, "criterion": lambda out, y: (out - y).abs(), "scale_target": True}, Y),
        ({"module": linear, "validation_fraction": None, "max_iter": 99}, Y),
        ({}, Y > 2.9),
    ],
)
def test_the_defaults_agree_with_the_cpu(params, y):
    kind = EarlyStoppingClassifier if y.dtype == bool else EarlyStoppingRegressor
    short = {"patience": None, "tol": None, "max_iter": 3, "random_state": 0}
    on_cpu, on_gpu = (
        kind(device=d, **short | params).fit(X.astype(float), y) for d in ("cpu", GPU)
    )
    assert on_gpu.loss_curve_[-1] == pytest.approx(on_cpu.loss_curve_[-1], rel=1e-2)


def flipped(x, y):
    return -x, -y


def error_where_known(output, y):
    return (output - y.nan_to_num()).square().mul(y.isfinite()).mean()


def tagger():
    return nn.Sequential(nn.Unflatten(1, (4, 1)), nn.Linear(1, 3))


@gpu
@pytest.mark.parametrize(
    ("params", "data"),
    [
        ({"module": dense, "augment": flipped, "micro_batch_size": 7}, (Pairs(X, Y),)),
        ({"scoring": "accuracy", "class_weight": "balanced"}, (Pairs(X, X[:, 0] > 0), X[:, 0] > 0)),
        ({"module": dense, "validation_fraction": None}, (Flow(X, Y),)),
        ({"module": dense, "collate_fn": np.stack}, (list(X), Y)),
        ({"module": dense}, (zarr.array(X), Y)),
        ({"module": tagger}, (X, np.where(X > 1, -100, np.digitize(X, [-0.5, 0.5])))),
        ({"module": dense, "criterion": error_where_known}, (X, np.where(X > 1, np.nan, X))),
    ],
)
def test_other_data_and_targets_agree_with_the_cpu(params, data):
    classifies = len(data) > 1 and data[1].dtype.kind != "f"
    make = classifier if classifies else regressor
    on_cpu, on_gpu = (make(**{"module": None} | params, device=d).fit(*data) for d in ("cpu", GPU))
    np.testing.assert_allclose(on_gpu.loss_curve_, on_cpu.loss_curve_, rtol=1e-2)
    assert on_gpu.score(*data) == pytest.approx(on_cpu.score(*data), abs=0.02)


@cuda
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_is_near_float32(precision):
    full, mixed = (regressor(device=GPU, precision=p).fit(X, Y) for p in ("float32", precision))
    np.testing.assert_allclose(mixed.loss_curve_, full.loss_curve_, rtol=0.05)


@gpu
def test_a_seed_reproduces_dropout_and_spares_the_gpus_generator():
    backend = getattr(torch, GPU)
    before = backend.get_rng_state()
    first, second = (regressor(module__dropout=0.3, device=GPU).fit(X, Y) for _ in range(2))
    assert first.loss_curve_ == second.loss_curve_
    assert torch.equal(backend.get_rng_state(), before)


@cuda
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("y", [Y, np.c_[Y, 9 * Y]], ids=["one scale", "two scales"])
def test_no_step_after_the_first_epoch_synchronises(monkeypatch, y):
    run, mode = Net.run_batches, ["default"]

    def strict(batches):
        for batch in batches:
            torch.cuda.set_sync_debug_mode(mode[-1])
            yield batch
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Net, "run_batches", lambda net, rows, *rest: run(net, strict(rows), *rest))
    callbacks = [At(1, lambda net: mode.append("error")), GradientNormClipping(1.0)]
    callbacks.append(LRScheduler("StepLR", step_size=9, step_every="batch"))
    estimator = regressor(device="cuda", weight_averaging=True, callbacks=callbacks)
    rows = estimator.fit(X, y, np.linspace(1, 2, len(y))).net_.history[-1, "batches"]
    assert {type(row["train_loss"]) for row in rows} == {float}


@cuda
@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="no fp32_precision here")
def test_the_gradient_norm_is_measured_whatever_the_precision_settings():
    convolutions = torch.backends.cudnn.conv
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        assert regressor(device="cuda", grad_tol=9.0).fit(X, Y).stop_reason_ == "grad_tol"
    finally:
        convolutions.fp32_precision = before
    assert torch.backends.cudnn.enabled


@gpu
def test_setting_the_device_moves_the_fitted_model():
    estimator = regressor(warm_start=True).fit(X, Y)
    expected = estimator.predict(X)
    for device in (GPU, "cpu"):
        assert next(estimator.set_params(device=device).module_.parameters()).device.type == device
        np.testing.assert_allclose(estimator.predict(X), expected, atol=1e-4)
        expected = estimator.fit(X, Y).predict(X)


@gpu
@pytest.mark.parametrize("given", [None, "module", "criterion"])
def test_fitted_on_a_gpu_and_loaded_without_one(tmp_path, given):
    model = EarlyStoppingClassifier(device=GPU, patience=None, tol=None, max_iter=2, random_state=0)
    model.set_params(callbacks=[LRScheduler("StepLR", step_size=1)])
    if given == "module":
        model.set_params(module=dense(4, 2).to(GPU))
    elif given == "criterion":
        model.set_params(criterion__weight=torch.ones(2, device=GPU))
    expected = model.fit(X, Y > 0).predict_proba(X)
    (tmp_path / "stored").write_bytes(pickle.dumps((model, X, Y > 0, expected)))
    script = """
import pickle, sys, numpy
model, X, y, expected = pickle.load(open(sys.argv[1], "rb"))
numpy.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-3)
model.set_params(device="cpu", warm_start=True).fit(X, y)
"""
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", script, tmp_path / "stored"], env=hidden, check=True)
    assert next(model.module_.parameters()).device.type == GPU
    if getattr(torch, GPU).is_available():
        assert next(pickle.loads(pickle.dumps(model)).module_.parameters()).device.type == GPU
