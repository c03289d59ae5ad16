"""What comes back is a model that training could have given, and has learnt nothing by watching."""

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback, Freezer, Unfreezer
from support import At, clean_values, dense, fit_quietly, may_not_learn, regressor, seeded, state_of
from torch import nn
from torch.nn.utils import prune

from sklearn_estop._training.average import Average

X, Y = clean_values(200)
averaging = pytest.mark.parametrize("averaging", [False, True])


def test_a_half_precision_average_keeps_moving():
    average, weight = Average(3000), torch.ones(1, dtype=torch.bfloat16)
    average.follow([weight])
    weight += 0.5
    for _ in range(3000):  # each moves it by less than bfloat16 can hold
        average.update()
    with average.loaded(nn.Identity(), show_rows=None):
        assert weight.item() == pytest.approx(1.5 - 0.5 / 2**3, abs=0.01)


def keep_two_a_row(weight):
    return weight * (weight.abs() >= weight.abs().topk(2).values[:, 1:])


class Projects(Callback):
    def __init__(self, project, hook):
        self.project, self.hook = project, hook

    def on_batch_end(self, net, training, **kwargs):
        self._act(net, training and self.hook == "batch")

    def on_epoch_end(self, net, **kwargs):
        self._act(net, self.hook == "epoch")

    def _act(self, net, now):
        if now and len(net.history) > 1:
            net.module_[0].weight.data = self.project(net.module_[0].weight.data)


@averaging
@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("hook", ["batch", "epoch"])
@pytest.mark.parametrize(
    "project", [keep_two_a_row, nn.functional.normalize, lambda weight: weight.clamp(-0.4, 0.4)]
)
def test_a_callbacks_constraint_holds_in_what_comes_back(
    project, hook, on_disk, averaging, tmp_path
):
    model = regressor(callbacks=[Projects(project, hook)], weight_averaging=averaging, max_iter=12)
    weight = (
        model.set_params(snapshot_dir=tmp_path if on_disk else None).fit(X, Y).module_[0].weight
    )
    torch.testing.assert_close(project(weight), weight)
    errors = (model.predict(X) - Y)[model.validation_indices_]
    assert -np.mean(errors**2) == pytest.approx(max(model.validation_scores_), rel=1e-4)
    if on_disk:
        assert torch.equal(torch.load(model.snapshot_path_)["state_dict"]["0.weight"], weight)


@averaging
def test_weights_from_before_torchs_pruning_are_not_mixed_with_its_mask(averaging):
    cut = At(6, lambda net: prune.l1_unstructured(net.module_[0], "weight", 0.9))
    model = regressor(callbacks=[cut], weight_averaging=averaging, max_iter=7).fit(X, Y)
    errors = (model.predict(X) - Y)[model.validation_indices_]
    assert -np.mean(errors**2) == pytest.approx(model.best_validation_score_, rel=1e-4)


def normed():
    body = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.BatchNorm1d(8, affine=False))
    return nn.Sequential(body, nn.Linear(8, 1))


class StaysInEvalMode(nn.Sequential):
    def train(self, mode=True):
        return super().train(False)


class SwitchesInForward(nn.Sequential):
    def forward(self, X):
        self.eval()
        return super().forward(X)


def without_momentum(module):
    module[0][1].momentum = module[0][2].momentum = 0.0


PINS = {
    "frozen": lambda module: module[0].requires_grad_(False).eval(),
    "frozen, all in eval mode": lambda module: module.eval()[0].requires_grad_(False),
    "singled out": lambda module: [norm.eval() for norm in module[0][1:]],
    "no momentum": without_momentum,
    "own train": lambda module: module.add_module("0", StaysInEvalMode(*module[0])),
    "own forward": lambda module: module.add_module("0", SwitchesInForward(*module[0])),
}


def statistics(fitted):
    return [norm.running_mean.abs().sum().item() for norm in list(fitted.module_[0])[1:]]


@averaging
@pytest.mark.parametrize("pin", PINS)
def test_pinned_statistics_stay(pin, averaging):
    module = seeded(normed)
    PINS[pin](module)
    fitted = regressor(module, weight_averaging=averaging, warm_start=True).fit(X + 2, Y)
    assert statistics(fitted) == statistics(fitted.fit(X + 2, Y)) == [0, 0]


@averaging
def test_callbacks_can_pin_and_release_them(averaging):
    def fitted(module, *callbacks):
        settings = {"weight_averaging": averaging, "validation_fraction": None}
        return regressor(module, callbacks=callbacks, **settings).fit(X + 2, Y)

    def pin(net):
        net.module_[0].eval()

    each_epoch = [At(epoch, pin, "on_epoch_begin") for epoch in range(1, 5)]
    assert statistics(fitted(normed, *each_epoch)) == [0, 0]
    pretrained = seeded(normed).eval()
    assert statistics(fitted(pretrained, Freezer("0.*"))) == [0, 0]
    assert statistics(fitted(pretrained, Freezer("0.*"), Unfreezer("0.*", at=4)))[0] > 0
    assert statistics(fitted(pretrained))[0] > 0


class Observes(nn.Sequential):
    """Learns in eval mode too: a buffer, a plain attribute, and the rows of an embedding."""

    def __init__(self):
        super().__init__(nn.Embedding(50, 4, max_norm=0.5), dense())
        self.register_buffer("largest", torch.ones(()))
        self.rows = 0

    def forward(self, X):
        self.largest.copy_(self.largest.max(X.abs().max()))
        self.rows += len(X)
        return self[1](X / self.largest + self[0](X[:, 0].abs().long()))


@averaging
@may_not_learn
@pytest.mark.parametrize("params", [{}, {"scoring": "r2"}, {"grad_tol": 1e-9}])
def test_watching_leaves_no_trace(params, averaging):
    model = regressor(Observes, weight_averaging=averaging, **params)
    far = np.where(np.arange(200)[:, None] == 0, 40.0, X)
    watched = fit_quietly(model, X, Y, X_val=far, y_val=Y).module_
    losses = model.loss_curve_
    assert watched.largest < 5
    assert watched.rows == 4 * len(X)
    assert watched[0].weight[40].norm() > 0.6
    assert fit_quietly(model, X, Y, X_val=X, y_val=Y).loss_curve_ == losses


class ScheduleFree(torch.optim.SGD):
    """In training mode its weights are far from those that it means."""

    def train(self):
        self._switch(True)

    def eval(self):
        self._switch(False)

    def _switch(self, training):
        group = self.param_groups[0]
        if group.get("training", False) != training:
            group["training"] = training
            group["params"][-1].data += 1 if training else -1

    def step(self, closure):
        assert self.param_groups[0]["training"]
        return super().step(closure)


def test_an_optimizer_with_modes_is_switched():
    settings = {"optimizer": ScheduleFree, "weight_averaging": "auto", "lr": 0.1}
    fitted = regressor(nn.Linear(4, 1), scale_target=False, warm_start=True, **settings)
    fitted.fit(X, Y + 9, X_val=X, y_val=Y + 8)
    assert fitted.module_.bias.item() == pytest.approx(8, abs=0.1)
    assert -fitted.best_validation_score_ < 0.05
    before = state_of(fitted.module_)
    assert state_of(fitted.partial_fit(X, Y + 9).module_) != before
    assert fitted.module_.bias.item() == pytest.approx(8, abs=0.1)
