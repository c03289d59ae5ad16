"""`lr="auto"` for a module of the user's own."""

from functools import partial

import numpy as np
import pytest
import torch
from skorch.callbacks import Freezer, LRScheduler, Unfreezer
from support import At, Stateful, clean_classes, clean_values, may_not_learn, seeded, state_of
from torch import nn
from torch.optim import lr_scheduler

from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingRegressor

X, Y = clean_classes(200)
SHORT = {"patience": None, "tol": None, "max_iter": 1, "random_state": 0}
pytestmark = may_not_learn


def stack(width=1280, last=nn.Linear):
    hidden = [nn.Linear(4, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(*hidden, last(width, 2))


def rates(module=stack, **params):
    return EarlyStoppingClassifier(module, **SHORT | params).fit(X, Y).history_["lr"]


def test_the_rate_follows_what_a_step_does_and_not_the_number_of_weights():
    class WithLookUp(nn.Linear):
        def __init__(self):
            super().__init__(4, 2)
            self.table = nn.Embedding(200_000, 4)

        def forward(self, X):
            return super().forward(X + self.table((X[:, 0] > 0).long()))

    assert rates(WithLookUp) == rates(nn.Linear(4, 2)) > [4 * rates()[0]]


def test_it_does_not_matter_how_a_layer_was_frozen_or_sized():
    frozen = seeded(stack)
    by_callback = rates(frozen, callbacks=[Freezer("[02].*")])
    frozen[:4].requires_grad_(False)
    assert rates(frozen) == by_callback > rates()
    lazy = rates(partial(stack, last=lambda _, n_outputs: nn.LazyLinear(n_outputs)))
    assert lazy == pytest.approx(rates(), rel=0.5)


def test_a_head_that_starts_at_zero_neither_hides_the_body_nor_stalls_it():
    module = seeded(stack)
    usual = rates(module)[0]
    nn.init.zeros_(module[-1].weight), nn.init.zeros_(module[-1].bias)
    assert usual / 3 < rates(module)[0] < 0.6 * rates(nn.Linear(4, 2))[0]


def test_a_stack_of_normalised_layers_gets_a_smaller_rate():
    def blocks(norm):
        layers = [each for _ in range(4) for each in (nn.Linear(640, 640), norm(640), nn.ReLU())]
        return nn.Sequential(nn.Linear(4, 640), *layers, nn.Linear(640, 2))

    assert rates(partial(blocks, nn.LayerNorm))[0] < rates(partial(blocks, nn.Identity))[0] / 2


class MasksAClass(nn.Linear):
    def forward(self, X):
        logits = super().forward(X)
        return logits.masked_fill(torch.stack([X[:, 0] > 9, logits[:, 0] > -9], 1), -torch.inf)


class HasItsOwnNoise(nn.Linear):
    rng = np.random.default_rng(0)

    def forward(self, X):
        return super().forward(X + torch.tensor(self.rng.normal(0, 30, X.shape)).float())


def test_neither_masked_logits_nor_noise_pass_for_the_effect_of_a_step():
    assert rates(seeded(lambda: HasItsOwnNoise(4, 2))) > [1e-3]
    masked = EarlyStoppingClassifier(MasksAClass(4, 2), criterion=first_logit, **SHORT).fit(X, Y)
    assert masked.history_["lr"] == rates(nn.Linear(4, 2))


def first_logit(output, y):
    return nn.functional.binary_cross_entropy_with_logits(output[:, 0], y.float())


def test_unfreezing_lowers_the_rate():
    callbacks = [Freezer("[02].*"), Unfreezer("[02].*", at=3)]
    first, second, third, fourth = rates(callbacks=callbacks, max_iter=4)
    assert first == second > 2 * third == 2 * fourth


def warm_up(optimizer, last_epoch):
    parts = [lr_scheduler.ConstantLR(optimizer, 0.5, 1), lr_scheduler.ExponentialLR(optimizer, 0.5)]
    return lr_scheduler.SequentialLR(optimizer, parts, [1])


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        (LRScheduler("StepLR", step_size=1, gamma=0.5), [1, 0.5, 0.25]),
        (LRScheduler("LambdaLR", lr_lambda=lambda epoch: epoch / 2), [0, 0.5, 1]),
        (LRScheduler(warm_up), [0.5, 1, 0.5]),
    ],
)
def test_a_schedule_of_factors_starts_from_the_chosen_rate(schedule, factors):
    assert rates(callbacks=[schedule], max_iter=3) == pytest.approx(np.multiply(factors, rates()))


def set_lr(net):
    net.optimizer_.param_groups[0]["lr"] = 1e-4


@pytest.mark.parametrize(
    "params",
    [
        {"callbacks": [LRScheduler("CyclicLR", base_lr=1e-4, max_lr=1e-3)]},
        {"callbacks": [LRScheduler("WarmRestartLR", max_lr=1e-4)]},
        {"callbacks": [At(1, set_lr, "on_epoch_begin")]},
        {"optimizer__param_groups": [("0.*", {"lr": 1e-4})]},
    ],
)
def test_a_rate_that_the_user_names_is_kept(params):
    assert rates(**params) == pytest.approx([1e-4])


def test_the_trial_leaves_no_trace_and_is_made_once():
    module, data = seeded(Stateful), clean_values()
    tried = EarlyStoppingRegressor(module, warm_start=True, **SHORT).fit(*data)
    named = EarlyStoppingRegressor(module, lr=tried.history_["lr"][0], **SHORT).fit(*data)
    assert state_of(tried.module_) == state_of(named.module_)
    assert len(set(tried.fit(*data).partial_fit(*data).history_["lr"])) == 1


def test_the_validation_rows_have_no_say():
    def lr(X_val):
        model = EarlyStoppingClassifier(stack, **SHORT)
        return model.fit(X, Y, X_val=X_val, y_val=Y).history_["lr"]

    assert lr(X) == lr(-X)


@pytest.mark.parametrize("policy", ["CyclicLR", torch.optim.lr_scheduler.OneCycleLR])
def test_a_cyclic_schedule_keeps_the_gates_fast(policy):
    length = {"base_lr": 1e-3} if policy == "CyclicLR" else {"total_steps": 99}
    seen = []

    def note(optimizer, *_):
        seen.append([group["lr"] for group in optimizer.param_groups])

    listen = At(1, lambda net: net.optimizer_.register_step_pre_hook(note), "on_epoch_begin")
    rates(None, callbacks=[LRScheduler(policy, max_lr=0.01, step_every="batch", **length), listen])
    assert len({others for others, _ in seen}) > 5
    assert [gates / others for others, gates in seen] == pytest.approx([15] * len(seen))
