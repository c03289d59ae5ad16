"""The tape, direct Adam and `compile` are held to the plain step."""

from collections import Counter
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from skorch.callbacks import Callback, Freezer, GradientNormClipping, LRScheduler, Unfreezer
from support import (
    At,
    classes,
    classifier,
    dense,
    may_not_learn,
    regressor,
    seeded,
    state_of,
    values,
)
from torch import nn, optim

from sklearn_estop import MLP
from sklearn_estop._fast.adam import DirectAdam
from sklearn_estop._fast.plain import _PLAIN
from sklearn_estop._fast.tape import Tape
from sklearn_estop._training import step
from sklearn_estop._training.named_losses import BY_NAME

X, Y = values(56)  # 42 to train on: five batches of 8 and one of 2
LABELS = classes(56)[1]
WEIGHTS = np.linspace(0.2, 3, len(X))
SHORT = {"batch_size": 8, "max_iter": 3}

LAYERS = {
    nn.Linear: [partial(nn.Linear, 6, 6), partial(nn.Linear, 6, 6, bias=False)],
    nn.Dropout: [partial(nn.Dropout, p, inplace) for p, inplace in [(0.3, 0), (0.3, 1), (0, 0)]],
    nn.BatchNorm1d: [
        partial(nn.BatchNorm1d, 6, **options)
        for options in ({}, {"affine": False}, {"track_running_stats": False})
    ],
    nn.LayerNorm: [partial(nn.LayerNorm, 6), partial(nn.LayerNorm, 6, elementwise_affine=False)],
    nn.GELU: [nn.GELU, partial(nn.GELU, "tanh")],
    nn.Softmax: [partial(nn.Softmax, 1)],
    nn.LogSoftmax: [partial(nn.LogSoftmax, 1)],
    nn.Sequential: [nn.Sequential],
    MLP.GatedLinear: [partial(MLP.GatedLinear, 6, 6)],
    MLP: [partial(MLP, 6, 6, dropout=0.2, hidden_layer_sizes=5)],
    **{kind: [kind] for kind in (nn.Identity, nn.Flatten, nn.Softplus, nn.Tanh, nn.Sigmoid)},
    **{
        kind: [kind, partial(kind, inplace=True)]
        for kind in (nn.ReLU, nn.LeakyReLU, nn.ELU, nn.SELU, nn.SiLU, nn.Mish)
    },
}
MULTILABEL = np.c_[LABELS > 0, X[:, 0] > 0].astype(int)
BY_CLASS = torch.tensor([1.0, 2.0, 0.5])
#: The criterion, its options, the target, the number of outputs and the module's last layer.
CRITERIA = [
    (nn.CrossEntropyLoss, {}, LABELS, 3, nn.Identity),
    (nn.CrossEntropyLoss, {}, LABELS > 0, 1, nn.Identity),
    (nn.CrossEntropyLoss, {}, LABELS, 3, partial(nn.Softmax, 1)),
    (nn.CrossEntropyLoss, {"weight": BY_CLASS, "label_smoothing": 0.1}, LABELS, 3, nn.Identity),
    (nn.CrossEntropyLoss, {"reduction": "sum"}, LABELS, 3, nn.Identity),
    (nn.NLLLoss, {"weight": BY_CLASS}, LABELS, 3, partial(nn.LogSoftmax, 1)),
    (nn.BCEWithLogitsLoss, {}, MULTILABEL, 2, nn.Identity),
    (nn.BCEWithLogitsLoss, {"pos_weight": torch.tensor([2.0])}, LABELS > 0, 1, nn.Identity),
    (nn.BCELoss, {}, LABELS > 0, 1, nn.Sigmoid),
    (nn.MSELoss, {}, Y, 1, nn.Identity),
    (nn.MSELoss, {"reduction": "sum"}, np.c_[Y, 3 * X[:, 0]], 2, nn.Identity),
    (nn.L1Loss, {}, Y, 1, nn.Identity),
    (nn.SmoothL1Loss, {"beta": 0.5}, Y, 1, nn.Identity),
    (nn.HuberLoss, {"delta": 0.5}, Y, 1, partial(nn.Flatten, 0)),
]
OPTIMIZERS = [
    {"optimizer": None},
    {"optimizer": optim.Adam, "optimizer__weight_decay": 0.1, "optimizer__amsgrad": True},
    {"optimizer": optim.AdamW, "optimizer__param_groups": [("*bias", {"lr": 0.001})]},
    {"optimizer": optim.SGD, "lr": 0.001},
    {"optimizer": optim.SGD, "lr": 0.001, "optimizer__momentum": 0.5, "optimizer__nesterov": True},
    {"optimizer": optim.RMSprop, "lr": 0.002},
    {"optimizer": optim.Adagrad},
    {"optimizer": optim.LBFGS, "optimizer__max_iter": 2, "lr": 0.001},
]
CALLBACKS = [
    None,
    [GradientNormClipping(0.1)],
    [LRScheduler("ExponentialLR", gamma=0.9, step_every="batch")],
    [Freezer("0.*"), Unfreezer("0.*", at=2)],
]


@contextmanager
def counting():
    calls = Counter()

    def counted(kind, name):
        original = getattr(kind, name)

        def method(*args):
            calls[kind] += 1
            return original(*args)

        return patch.object(kind, name, method)

    with counted(Tape, "play"), counted(DirectAdam, "step"):
        yield calls


def assert_as_plain(estimator, *data):
    """Fit with and without the short cuts, and return how often each ran."""
    with counting() as calls:
        quick = clone(estimator).fit(*data)
    with (
        counting() as plain_calls,
        patch.object(step, "is_plain", lambda _: False),
        patch.object(DirectAdam, "fits", lambda _: False),
    ):
        plain = clone(estimator).fit(*data)
    assert not plain_calls
    assert quick.loss_curve_ == plain.loss_curve_
    assert quick.validation_scores_ == plain.validation_scores_
    assert state_of(quick.module_) == state_of(plain.module_)
    return calls


def network(hidden, n_outputs=1, ending=nn.Identity):
    middle = [layer for make in hidden for layer in (nn.Linear(6, 6), make())]
    return nn.Sequential(nn.Linear(4, 6), *middle, nn.Linear(6, n_outputs), ending())


def estimator_for(case, module, **params):
    criterion, options, y = case[:3]
    make = regressor if y.dtype.kind == "f" else classifier
    return make(module, criterion=criterion(**options), **SHORT | params)


def test_every_plain_type_has_a_case():
    assert {*LAYERS, *(case[0] for case in CRITERIA), *BY_NAME.values()} == _PLAIN


@pytest.mark.parametrize("kind", LAYERS)
def test_each_layer(kind):
    for make in LAYERS[kind]:
        calls = assert_as_plain(regressor(seeded(partial(network, [make])), **SHORT), X, Y)
        assert calls == {Tape: 7, DirectAdam: 18}


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("case", CRITERIA, ids=lambda case: case[0].__name__)
def test_each_criterion(case, weights):
    module = seeded(lambda: network([nn.Tanh], *case[3:]))
    assert assert_as_plain(estimator_for(case, module), X, case[2], weights)[Tape] == 7


@pytest.mark.parametrize("name", BY_NAME)
@may_not_learn
def test_each_named_loss(name):
    module = seeded(lambda: network([nn.Tanh]))
    model = regressor(module, criterion=name, criterion__quantile=0.8, **SHORT)
    assert assert_as_plain(model, X, np.exp(Y / 3), WEIGHTS)[Tape] == 7


@settings(max_examples=2 * settings().max_examples)
@given(
    hidden=st.lists(st.sampled_from([m for made in LAYERS.values() for m in made]), max_size=3),
    case=st.sampled_from(CRITERIA),
    optimizer=st.sampled_from(OPTIMIZERS),
    callbacks=st.sampled_from(CALLBACKS),
    traits=st.sets(st.sampled_from(["tied", "frozen", "double", "weighted", "averaged", "3-D"])),
)
@may_not_learn
def test_any_combination(hidden, case, optimizer, callbacks, traits):
    module = seeded(lambda: network([nn.Tanh, *hidden], *case[3:]))
    if "tied" in traits:
        module.insert(2, module[1])
    module[1].weight.requires_grad_("frozen" not in traits)
    inputs = X
    if "3-D" in traits:
        module.insert(1, nn.Flatten())
        module[0], inputs = seeded(lambda: nn.Linear(2, 3)), X.reshape(-1, 2, 2)
    module.to(torch.float64 if "double" in traits else torch.float32)
    if optimizer["optimizer"] is optim.LBFGS:
        callbacks = None  # it cannot take a changing set of gradients
    params = optimizer | {"callbacks": callbacks, "weight_averaging": "averaged" in traits}
    weights = WEIGHTS if "weighted" in traits else None
    calls = assert_as_plain(estimator_for(case, module, **params), inputs, case[2], weights)
    assert calls[Tape]
    assert bool(calls[DirectAdam]) == (optimizer["optimizer"] in (None, optim.Adam, optim.AdamW))


@pytest.mark.parametrize("batch_size", [1, 8, -1])
def test_the_built_in_module_with_any_batch_size(batch_size):
    estimator = classifier(None, optimizer=None, lr=0.005, batch_size=batch_size, max_iter=10)
    assert assert_as_plain(estimator, X[:28], LABELS[:28])[Tape]


def replace_activation(net):
    net.module_[1] = nn.ReLU()


def replace_weight(net):
    net.module_[0].weight.data = net.module_[0].weight.data * 0.5


CHANGES = {
    "dropout": lambda net: setattr(net.module_[2], "p", 0.6),
    "numpy number": lambda net: setattr(net.module_[2], "p", np.float32(0.15 * len(net.history))),
    "criterion": lambda net: setattr(net.criterion_, "delta", 0.1),
    "layer": replace_activation,
    "layer used twice": lambda net: net.module_.insert(3, net.module_[1]),
    "weight": replace_weight,
    "freezing": lambda net: net.module_[0].requires_grad_(False),
    "hook": lambda net: net.module_[0].register_forward_hook(lambda _, __, out: 2 * out),
    "gradient hook": lambda net: net.module_[0].weight.register_hook(torch.sign),
    "step size": lambda net: net.set_params(lr=0.2),
    "optimizer state": lambda net: net.optimizer_.state.clear(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_callback_can_change_anything_after_the_tape_was_made(change):
    callbacks = [At(2, CHANGES[change]), At(4, CHANGES[change])]
    estimator = regressor(criterion=nn.HuberLoss, module__dropout=0.2, batch_size=8, max_iter=5)
    unchanged = clone(estimator).fit(X, Y).loss_curve_
    assert assert_as_plain(estimator.set_params(callbacks=callbacks), X, Y)[Tape]
    assert estimator.fit(X, Y).loss_curve_[2] != unchanged[2]


class Counting(nn.Sequential):
    calls = 0

    def forward(self, X):
        self.calls += self.training
        return super().forward(X if X.sum() > 0 else -X)


class CountingLoss(nn.MSELoss):
    calls = 0

    def forward(self, predicted, target):
        self.calls += self.training
        return super().forward(predicted, target)


@may_not_learn
def test_a_forward_of_the_users_own_runs_at_every_step():
    estimator = regressor(lambda: nn.Sequential(Counting(*dense())), **SHORT)
    assert not assert_as_plain(estimator, X, Y)[Tape]
    assert estimator.set_params(validation_fraction=None).fit(X[:48], Y[:48]).module_[0].calls == 18


def test_a_criterion_subclass_runs_at_every_step():
    assert regressor(criterion=CountingLoss, **SHORT).fit(X, Y).net_.criterion_.calls == 18


def replace_forward(module, hook):
    layer = module[1]
    layer.forward = lambda x: hook() or x.tanh()


HOOKS = {
    "forward": lambda module, hook: module[1].register_forward_hook(hook),
    "before forward": lambda module, hook: module.register_forward_pre_hook(hook),
    "backward": lambda module, hook: module[3].register_full_backward_hook(hook),
    "before backward": lambda module, hook: module[3].register_full_backward_pre_hook(hook),
    "gradient": lambda module, hook: module[0].bias.register_hook(hook),
    "accumulated": lambda module, hook: module[0].bias.register_post_accumulate_grad_hook(hook),
    "global": lambda module, hook: nn.modules.module.register_module_forward_hook(hook),
    "replaced forward": replace_forward,
}


@pytest.mark.parametrize("name", HOOKS)
def test_hooks_run_at_every_step(name):
    heard, handles = [], []

    def register(net):
        handles.append(HOOKS[name](net.module_, lambda *_: heard.append(len(net.history))))

    try:
        with counting() as calls:
            callbacks = [At(1, register, "on_epoch_begin")]
            regressor(callbacks=callbacks, validation_fraction=None, **SHORT).fit(X, Y)
    finally:
        for handle in filter(None, handles):
            handle.remove()
    assert not calls[Tape]
    assert heard.count(3) >= 7


def test_optimizer_hooks_run_at_every_step():
    heard = []
    hook = At(1, lambda net: net.optimizer_.register_step_post_hook(lambda *_: heard.append(1)))
    regressor(callbacks=[hook], **SHORT).fit(X, Y)
    assert len(heard) == 12


class AnnealsEachBatch(Callback):
    def on_batch_begin(self, net, **kwargs):
        net.module_[2].p *= 0.9


def test_a_users_batch_callback_turns_the_short_cuts_off():
    estimator = regressor(module__dropout=0.5, callbacks=[AnnealsEachBatch()], **SHORT)
    assert not assert_as_plain(estimator, X, Y)


def test_a_cumulative_batch_norm_is_not_taped():
    module = seeded(lambda: network([partial(nn.BatchNorm1d, 6, momentum=None)]))
    assert not assert_as_plain(regressor(module, **SHORT), X, Y)[Tape]


class Branching(nn.Module):
    """Leaves a different weight without a gradient from step to step."""

    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(4, 1), nn.Linear(4, 1)

    def forward(self, X):
        return (self.left if X.sum() > 0 else self.right)(X)


def test_direct_adam_skips_weights_without_a_gradient():
    assert assert_as_plain(regressor(Branching, **SHORT), X, Y) == {DirectAdam: 18}


def test_a_tape_refuses_a_function_that_reads_a_value():
    assert Tape(lambda x: x * 2, [torch.ones(2)]).playable
    assert not Tape(lambda x: x * x.sum().item(), [torch.ones(2)]).playable


def test_a_tape_overwrites_only_what_is_spent():
    def function(x):
        kept, read_again, spent = x - 1, x - 2, x - 3
        return kept, kept.relu() - read_again.relu() - read_again - spent.relu().tanh() - x.relu()

    tape, x = Tape(function, [torch.zeros(5)]), torch.arange(5.0)
    for _ in range(2):
        tape.play([x])
        assert all(map(torch.equal, tape.results, function(x)))


@pytest.mark.parametrize("ending", [nn.Identity, nn.Sigmoid])
def test_compile_gives_the_plain_result(monkeypatch, ending):
    runs = []

    def backend(graph, inputs):
        return lambda *inputs: runs.append(1) or graph(*inputs)

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    module = seeded(lambda: network([nn.Tanh], 1, ending))
    plain, compiled = (
        classifier(module, compile=flag, callbacks=[Freezer("0.bias")], **SHORT).fit(X, LABELS > 0)
        for flag in (False, True)
    )
    assert len(runs) >= 17
    assert state_of(compiled.module_) == state_of(plain.module_)
