"""The scaling of y, and what the user's criterion is given."""

import numpy as np
import pytest
import torch
from sklearn.metrics import mean_poisson_deviance
from sklearn.preprocessing import scale
from support import classifier, clean_classes, clean_values, dense, linear, regressor, state_of
from torch import nn
from torch.nn import functional

from sklearn_estop import EarlyStoppingRegressor

X, Y = clean_values(400)


class Forecasts(nn.Linear):
    def forward(self, past):
        return past[:, :1] + super().forward(past - past[:, :1])


class Stretched(nn.Linear):
    def forward(self, X):
        return 5000 + 300 * super().forward(X)


@pytest.mark.parametrize(
    ("module", "X", "y"),
    [
        (Forecasts(4, 1), 900 + 40 * X[:, :1] + X, 900 + 40 * X[:, 0] + Y),
        (Forecasts(4, 1), 400 * X[:, :1] + X, 400 * X[:, 0] + Y),
        (Forecasts(4, 1), (9 + X[:, :1] + X / 9) / 1e3, (9 + X[:, 0] + Y / 9) / 1e3),
        (Stretched(4, 1), X, 5000 + 300 * Y),
    ],
)
def test_a_module_whose_output_is_in_the_units_of_y_gets_y_as_it_is(module, X, y):
    auto, unscaled = (regressor(module, scale_target=how).fit(X, y) for how in ("auto", False))
    assert state_of(auto.module_) == state_of(unscaled.module_)


@pytest.mark.parametrize(("factor", "offset"), [(1e5, 0), (1e-4, 0), (1, 300)])
def test_a_fresh_module_still_gets_it_scaled(factor, offset):
    y = factor * Y + offset
    assert regressor(max_iter=10).fit(3 * X, y).score(3 * X, y) > 0.9


class WithVariance(nn.Linear):
    def forward(self, X):
        mean, spread = super().forward(X).chunk(2, 1)
        return mean, spread.exp()


def likelihood(output, y):
    return functional.gaussian_nll_loss(output[0], y, output[1])


@pytest.mark.parametrize(
    ("module", "criterion"),
    [
        (WithVariance(4, 2), likelihood),
        (dense, nn.HuberLoss),
        (dense, lambda output, y: (output - y).cosh().log()),
        (dense, lambda output, y: (output.exp() - y.exp()).abs()),
    ],
)
def test_scale_target_equals_scaling_by_hand(module, criterion):
    y = 100 * Y + 500
    by_hand = (y - y[:300].mean()) / y[:300].std()
    ours, theirs = (
        regressor(module, criterion=criterion, scale_target=scales, max_iter=15).fit(
            X[:300], values[:300], X_val=X[300:], y_val=values[300:]
        )
        for scales, values in ((True, y), (False, by_hand))
    )
    ratios = np.divide(ours.validation_scores_, theirs.validation_scores_)
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-3)
    np.testing.assert_allclose(scale(ours.predict(X)), scale(theirs.predict(X)), atol=1e-3)


@pytest.mark.parametrize("module", [None, dense])
@pytest.mark.parametrize("factor", [1e-4, 1e6])
@pytest.mark.parametrize("criterion", [nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss])
def test_torchs_distances_work_at_any_scale_and_keep_their_meaning(criterion, factor, module):
    y = factor * np.c_[Y + 5, 3 * X[:, 0]]
    model = EarlyStoppingRegressor(module, criterion=criterion, random_state=0, max_iter=30)
    assert model.set_params(patience=None, tol=None).fit(X, y).score(X, y) > 0.9
    held = model.validation_indices_
    expected = criterion()(torch.tensor(model.predict(X[held])), torch.tensor(y[held]))
    assert -model.best_validation_score_ == pytest.approx(expected.item(), rel=1e-3)


@pytest.mark.parametrize("mean", [0.3, 5e3, 5e6])
def test_counts_of_any_size(mean):
    X, _ = clean_values(2000)
    rates = mean * np.exp(X[:, 0] / 3)
    counts = np.random.default_rng(0).poisson(rates)
    fitted = EarlyStoppingRegressor(linear, criterion=nn.PoissonNLLLoss, random_state=0)
    held = fitted.fit(X, counts).validation_indices_
    predicted = fitted.predict(X[held])
    assert mean_poisson_deviance(rates[held], predicted) < 0.02 + 1e-5 * mean
    expected = np.mean(predicted - counts[held] * np.log(predicted))
    assert -fitted.best_validation_score_ == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (None, nn.PoissonNLLLoss),
        (nn.PoissonNLLLoss, None),
        (nn.L1Loss, nn.BCEWithLogitsLoss),
        (None, nn.PoissonNLLLoss(log_input=False)),
    ],
)
def test_a_warm_start_refuses_a_criterion_that_reads_the_output_otherwise(first, second):
    y = 1 / (1 + np.exp(-Y))
    fitted = regressor(criterion=first, warm_start=True).fit(X, y)
    before = fitted.predict(X)
    with pytest.raises(ValueError, match="new criterion reads its output"):
        fitted.set_params(criterion=second).fit(X, y)
    np.testing.assert_array_equal(fitted.predict(X), before)


def test_a_warm_start_gives_a_new_criterion_the_units_of_y():
    def relative_error(output, y):
        return (output / y - 1).abs()

    y = 100 + Y
    fitted = regressor(warm_start=True).fit(X, y).set_params(criterion=relative_error).fit(X, y)
    errors = np.abs(fitted.predict(X) / y - 1)[fitted.validation_indices_]
    assert -fitted.best_validation_score_ == pytest.approx(errors.mean(), rel=1e-4)


class Pair(nn.Linear):
    def forward(self, X):
        return super().forward(X).softmax(1), self.weight.abs().sum()


class Penalised(nn.CrossEntropyLoss):
    def forward(self, output, y):
        return super().forward(output[0].log(), y) + output[1] / 100


def test_a_subclass_of_a_torch_loss_gets_the_whole_output_as_it_is():
    X, y = clean_classes()
    fitted = classifier(Pair(4, 2), criterion=Penalised).fit(X, y)
    held = fitted.validation_indices_
    expected = Penalised()(fitted.module_(torch.tensor(X[held]).float()), torch.tensor(y[held]))
    assert -fitted.best_validation_score_ == pytest.approx(expected.item(), rel=1e-5)


def test_the_built_in_module_serves_a_subclass_as_it_would_its_base():
    class Same(nn.NLLLoss):
        def forward(self, output, y):
            return super().forward(output, y)

    ours, base = (classifier(None, criterion=c).fit(*clean_classes()) for c in (Same, nn.NLLLoss))
    assert ours.loss_curve_ == pytest.approx(base.loss_curve_)
