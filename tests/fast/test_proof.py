"""A `forward` of the user's own is taped only if it is proven to do nothing but call kernels."""

import math
import random
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch
from sklearn.base import clone
from skorch.callbacks import GradientNormClipping
from support import At, may_not_learn, regressor, seeded, state_of, values
from torch import nn
from torch.nn import functional

from sklearn_estop._fast import onednn, private_api
from sklearn_estop._fast.proof import OPERATIONS, prove
from sklearn_estop._fast.tape import Tape
from sklearn_estop._training import step

pytestmark = may_not_learn
X, Y = values(48)
SHORT = {"batch_size": 8, "max_iter": 2, "validation_fraction": None}
SCALE, LOG = 1.0, []


class Parts(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.head = nn.Linear(4, 6), nn.Linear(6, 1)
        self.blocks = nn.ModuleList([nn.Linear(6, 6), nn.BatchNorm1d(6), nn.Dropout(0.2)])
        self.left, self.right = nn.Parameter(torch.ones(6)), nn.Parameter(torch.zeros(6))
        self.register_buffer("total", torch.zeros(()))
        self.activation, self.flag, self.calls, self.log = functional.gelu, False, 0, []

    def forward(self, X):
        return self.head(self.middle(self.first(X)))


def module_with(middle, **members):
    return seeded(type("Own", (Parts,), {"middle": middle, **members}))


def residual(self, h):
    for block in self.blocks:
        h = h + self.activation(block(h))
    return h


def halved(h, by=2):
    return h / math.sqrt(by)


def counts_in_a_buffer(self, h):
    total = self.total
    total += 1
    return h / total


PURE = {
    "method": lambda self, h: h.relu(),
    "namespace": lambda self, h: torch.nn.functional.dropout(h, 0.3, training=self.training),
    "loop": residual,
    "comprehension": lambda self, h: torch.stack([b(h) * self.left for b in self.blocks]).mean(0),
    "generator": lambda self, h: sum(self.blocks[i](h) for i in range(2)),
    "helper and global": lambda self, h: halved(h) * SCALE,
    "flag and shape": lambda self, h: h if self.flag or h.shape[1] > 6 else -h[:, :6],
    "one gradient for two weights": lambda self, h: h * (self.left + self.right),
    "counter in a buffer": counts_in_a_buffer,
}
READS_VALUES = {
    "branch": lambda self, h: h if h.sum() > 0 else -h,
    "number": lambda self, h: h * float(h.detach().mean()),
    "mask": lambda self, h: h + h[h > 0].sum(),
    "index": lambda self, h: h + h[:, [(h.sum() > 0).long()]],
}


def counts(self, h):
    self.calls += 1
    return h


def sets_a_global(self, h):
    global SCALE
    SCALE = 1.0
    return h


def with_a_closure():
    calls = 0

    def middle(self, h):
        nonlocal calls
        calls += 1
        return h

    return middle


def imports(self, h):
    from random import random

    return h * random()


def catches(self, h):
    try:
        return h.relu()
    except RuntimeError:
        return h


def hides_a_namespace(self, h):
    space = torch
    return space.relu(h)


IMPURE = {
    "counter": counts,
    "global": sets_a_global,
    "closure": with_a_closure(),
    "import": imports,
    "except": catches,
    "namespace in a variable": hides_a_namespace,
    "own list": lambda self, h: self.log.append(1) or h,
    "own list by another way": lambda self, h: [layer.log for layer in (self,)] and h,
    "global list": lambda self, h: LOG.append(1) or h,
    "default list": lambda self, h, log=[]: log.append(1) or h,
    "random": lambda self, h: h * random.random(),
    "numpy": lambda self, h: h * np.random.rand(),
    "print": lambda self, h: print(end="") or h,
    "values as a list": lambda self, h: h * h.tolist()[0][0],
    "hook": lambda self, h: h.register_hook(abs) and h,
    "mode": lambda self, h: self.first.eval() and h,
    "mode by another way": lambda self, h: [layer.eval() for layer in self.blocks] and h,
    "seed": lambda self, h: torch.manual_seed(0) and h,
    "impure helper": lambda self, h: counts(self, h),
    "in a comprehension": lambda self, h: sum([h * random.random() for _ in range(2)]),
    "either owner": lambda self, h: (self.log if self.flag else self.blocks).append(h),
}
MEMBERS = {
    "__call__": lambda self, X: self.forward(X),
    "__getitem__": lambda self, at: at,
    "train": lambda self, mode=True: nn.Module.train(self, mode),
    "noise": property(lambda self: random.random()),
}


def plays_of_a_fit_as_plain(estimator):
    with patch.object(Tape, "play", autospec=True, side_effect=Tape.play) as play:
        taped = clone(estimator).fit(X, Y)
    with patch.object(step, "_TAPE_AFTER_STEPS", -1):
        plain = clone(estimator).fit(X, Y)
    assert taped.loss_curve_ == plain.loss_curve_
    assert state_of(taped.module_) == state_of(plain.module_)
    return play.call_count


@pytest.mark.parametrize("name", PURE)
def test_a_pure_forward_is_taped(name):
    estimator = regressor(module_with(PURE[name]), callbacks=[GradientNormClipping(0.1)], **SHORT)
    assert plays_of_a_fit_as_plain(estimator) == 4


@pytest.mark.parametrize("name", READS_VALUES)
def test_a_forward_that_reads_values_is_not(name):
    module = module_with(READS_VALUES[name])
    assert prove(module)
    assert not Tape(module, [torch.from_numpy(X)]).playable


@pytest.mark.parametrize("name", IMPURE)
def test_python_state_and_effects_fail_the_proof(name):
    assert prove(module_with(IMPURE[name])) is None


@pytest.mark.parametrize("name", MEMBERS)
def test_code_that_runs_unasked_fails_the_proof(name):
    assert prove(module_with(residual, **{name: MEMBERS[name]})) is None


def test_hooks_and_replaced_parts_fail_the_proof(monkeypatch):
    module = module_with(lambda self, h: self.activation(torch.tanh(h)))
    assert prove(module)
    for layer in (module, module.first):
        with layer.register_forward_hook(print):
            assert prove(module) is None
    for owner, name in [(torch, "tanh"), (module, "activation"), (module, "forward")]:
        with monkeypatch.context() as patches:
            patches.setattr(owner, name, partial(torch.sin))
            assert prove(module) is None


def test_a_sparse_buffer_fails_the_proof():
    module = module_with(residual)
    module.register_buffer("graph", torch.eye(2).to_sparse())
    assert prove(module) is None


def test_a_forward_that_grows_its_own_layers_is_not_taped():
    def grows(self, h):
        blocks = self.blocks
        blocks += (self.head,)
        return h * len(blocks) / 10

    assert not plays_of_a_fit_as_plain(regressor(module_with(grows), **SHORT))


def test_a_flag_that_a_callback_sets_is_heeded():
    module = module_with(PURE["flag and shape"])
    callbacks = [At(2, lambda net: setattr(net.module_, "flag", True))]
    assert plays_of_a_fit_as_plain(
        regressor(module, callbacks=callbacks, **SHORT | {"max_iter": 4})
    )


def test_a_global_that_changes_within_an_epoch_is_heeded(monkeypatch):
    steps = []

    def augment(x, y):
        steps.append(None)
        monkeypatch.setitem(globals(), "SCALE", 2.0 if len(steps) % 12 == 10 else 1.0)
        return x, y

    module = module_with(PURE["helper and global"])
    assert plays_of_a_fit_as_plain(regressor(module, augment=augment, **SHORT)) == 1


def test_other_layers_of_torchs_are_proven_in_the_same_way():
    module = seeded(lambda: nn.Sequential(nn.Linear(4, 6), nn.PReLU(), nn.GLU(), nn.Linear(3, 1)))
    assert plays_of_a_fit_as_plain(regressor(module, **SHORT)) == 4


def test_an_output_with_more_parts_is_taped():
    module = module_with(None, forward=lambda self, X: (self.head(h := self.first(X).tanh()), h))
    assert plays_of_a_fit_as_plain(regressor(module, **SHORT)) == 4


@pytest.mark.skipif(not private_api.has_onednn_linear(), reason="needs oneDNN")
@pytest.mark.parametrize(("middle", "plays"), [(residual, 10), (READS_VALUES["branch"], 0)])
def test_onednn_serves_a_forward_that_can_be_taped_from_its_first_step(middle, plays):
    estimator = regressor(module_with(middle), **SHORT)
    default = clone(estimator).fit(X, Y).loss_curve_
    with (
        patch.multiple(onednn, gains_here=lambda: True, _MULTIPLICATIONS=1),
        patch.object(private_api, "onednn_linear", wraps=private_api.onednn_linear) as kernel,
    ):
        assert plays_of_a_fit_as_plain(estimator) == plays
        np.testing.assert_allclose(estimator.fit(X, Y).loss_curve_, default, rtol=1e-4)
    assert kernel.called == bool(plays)


ARGUMENTS = {
    **dict.fromkeys(["linear", "matmul", "mm"], lambda h: [h.tanh()]),
    **dict.fromkeys(["add", "sub", "mul", "div", "pow", "maximum", "minimum"], lambda h: [h.t()]),
    **dict.fromkeys(["softmax", "log_softmax", "cumsum", "unsqueeze", "var"], lambda _: [1]),
    **dict.fromkeys(["view", "reshape"], lambda _: [(-1,)]),
    **dict.fromkeys(["chunk", "split"], lambda _: [3]),
    "prelu": lambda h: [h[0]],
    "alpha_dropout": lambda _: [0.3, True],
    "layer_norm": lambda _: [(6,)],
    "clamp": lambda _: [-0.2, 0.2],
    "expand": lambda _: [2, 6, 6],
    "transpose": lambda _: [0, 1],
    "permute": lambda _: [(1, 0)],
    "to": lambda _: [torch.float64],
}
CALLS = {
    "bmm": lambda h: torch.bmm(h[None], h[None]),
    "einsum": lambda h: torch.einsum("ij,kj->ik", h, h),
    "where": lambda h: torch.where(h > 0, h, 1 - h),
    **{
        name: lambda h, name=name: getattr(torch, name)([h, 2 * h], 1)
        for name in ("cat", "concat", "stack")
    },
}


@pytest.mark.parametrize("name", sorted(OPERATIONS))
def test_each_operation_is_replayed_bit_for_bit(name):
    weight = torch.linspace(0.5, 1, 6, requires_grad=True)
    operation = next(
        getattr(o, name) for o in (functional, torch.Tensor, torch) if hasattr(o, name)
    )

    def differentiate(x):
        h = (x if name in ("log", "pow", "sqrt", "rsqrt") else x - 0.5) * weight
        result = (
            CALLS[name](h) if name in CALLS else operation(h, *ARGUMENTS.get(name, lambda _: [])(h))
        )
        loss = (result[1] if isinstance(result, tuple) else result).sin().sum() * weight.sum()
        return loss, *torch.autograd.grad(loss, weight)

    first, second = seeded(lambda: torch.rand(2, 6, 6))
    tape = Tape(differentiate, [first])
    assert tape.playable
    seeded(lambda: tape.play([second]))
    assert all(map(torch.equal, tape.results, seeded(lambda: differentiate(second))))
