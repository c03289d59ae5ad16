"""A stop reason is a claim: "best", "converged" and "diverged" must be true."""

import pickle
import warnings

import numpy as np
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ShuffleSplit
from support import classifier, clean_classes, clean_values, dense, linear, regressor, state_of
from torch import nn

from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingRegressor, StoppingDisplay, rules

X, Y = clean_classes(400, n_classes=3)
HELD = {"X_val": X[300:], "y_val": Y[300:]}


@pytest.fixture(scope="module")
def trained():
    return classifier(max_iter=15).fit(X[:300], Y[:300], **HELD)


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize(
    "params", [{}, {"weight_averaging": True}, {"refit": True}, {"scoring": "neg_log_loss"}]
)
def test_the_starting_weights_come_back_if_no_epoch_beats_them(trained, params, on_disk, tmp_path):
    model = classifier(trained.module_, patience=2, snapshot_dir=tmp_path if on_disk else None)
    with pytest.warns(ConvergenceWarning, match="returned the starting weights"):
        model.set_params(max_iter=9, **params).fit(X[:100], 2 - Y[:100], **HELD)
    assert (model.best_iter_, model.n_iter_, model.stop_reason_) == (0, 3, "patience")
    assert state_of(model.module_) == state_of(trained.module_)
    assert model.best_validation_score_ == pytest.approx(trained.best_validation_score_)
    if on_disk:
        stored = torch.load(model.snapshot_path_)
        torch.testing.assert_close(stored["state_dict"], trained.module_.state_dict())
    StoppingDisplay.from_estimator(pickle.loads(pickle.dumps(model))).figure_.clear()
    model.set_params(warm_start=True, refit=False, patience=None, max_iter=30)
    assert model.fit(X, Y, **HELD).best_iter_ > 3


def test_beaten_starting_weights_leave_no_file(tmp_path):
    classifier(snapshot_dir=tmp_path).fit(X, Y)
    assert [path.name for path in tmp_path.glob("*/*")] == ["best.pt"]


def test_a_scorer_may_be_undefined_on_the_starting_weights():
    def scorer(estimator, X, y):
        return estimator.score(X, y) if estimator.net_.history else np.nan

    assert classifier(scoring=scorer).fit(X, Y).best_iter_ > 0


@pytest.mark.parametrize("seed", range(4))
def test_a_fit_at_chance_level_says_so(seed):
    bits = np.random.default_rng(seed).integers(2, size=(1500, 7))
    parity, model = bits.sum(axis=1) % 2, EarlyStoppingClassifier(dense, random_state=seed)
    with pytest.warns(ConvergenceWarning, match="no better than a constant.*raise patience"):
        model.set_params(patience=3).fit(bits, parity)
    assert model.score(bits, parity) < 0.6


@pytest.mark.parametrize("criterion", [None, nn.L1Loss, nn.PoissonNLLLoss])
def test_a_regressor_is_held_to_a_constant_under_its_criterion(criterion):
    X, y = clean_values(3000)
    counts = np.random.default_rng(0).poisson(300 * np.exp(y / 4))
    model = EarlyStoppingRegressor(criterion=criterion, patience=2, random_state=0)
    with warnings.catch_warnings(action="error"):
        model.fit(X, counts)
    with pytest.warns(ConvergenceWarning, match="no better than a constant"):
        model.fit(X, counts[::-1])


class Rounds(nn.Linear):
    def forward(self, X):
        return super().forward(X).round()


class Borrows(nn.Linear):
    lender = nn.Linear(4, 1)

    def forward(self, X):
        return self.lender(X)


@pytest.mark.parametrize("fraction", [None, 0.2])
@pytest.mark.parametrize(
    "params",
    [
        {"module": Rounds(4, 1)},
        {"module": Borrows(4, 1)},
        {"module": nn.Linear(4, 1).bfloat16(), "lr": 1e-9},
        {"module": linear, "lr": 0.0, "patience": None},
    ],
)
def test_weights_that_never_moved_are_an_error(params, fraction):
    model = EarlyStoppingRegressor(validation_fraction=fraction, batch_size=-1, **params)
    with pytest.raises(ValueError, match="did not change any weight"):
        model.fit(*clean_values())
    assert not hasattr(model, "module_")


@pytest.mark.parametrize("module", [None, dense])
def test_a_fit_under_autocast_trains(module):
    with torch.autocast("cpu"):
        fitted = classifier(module, max_iter=15).fit(X, Y)
        assert fitted.score(X, Y) > 0.85
    assert fitted.loss_curve_[-1] < fitted.loss_curve_[0] / 2


@pytest.mark.parametrize("fraction", [None, 0.25])
def test_a_few_heavy_rows_are_no_divergence(fraction):
    X, _ = clean_values(4000)
    rare = np.arange(4000) % 250 == 0
    criterion = nn.BCEWithLogitsLoss(pos_weight=torch.tensor(1e4))
    model = classifier(linear, criterion=criterion, lr=1e-3, max_iter=8, batch_size=32)
    model.set_params(validation_fraction=fraction).fit(X, rare)
    assert model.stop_reason_ == "max_iter"
    assert min(model.loss_curve_) > 3


@pytest.mark.parametrize(
    "params",
    [{"scoring": "r2"}, {"validation_split": "tail"}, {"validation_split": ShuffleSplit(1)}],
)
def test_a_setting_for_validation_rows_that_do_not_exist_is_named(params):
    X, y = clean_values()
    model = regressor(validation_fraction=None, **params)
    with pytest.warns(UserWarning, match=f"{next(iter(params))}=.* has no effect"):
        model.fit(X, y)
    model.fit(X, y, X_val=X, y_val=y)


def test_an_iterator_of_rules_is_refused():
    with pytest.raises(ValueError, match="rules must be a list"):
        classifier(rules=iter([rules.Patience(1)])).fit(X, Y)


def test_a_new_scorer_judges_a_warm_start():
    def prefers_errors(estimator, X, y):
        return -estimator.score(X, y)

    model = classifier(warm_start=True).fit(X, Y)
    held, before = model.validation_indices_, model.best_iter_
    model.set_params(scoring=prefers_errors).fit(X, Y)
    assert model.best_validation_score_ == -model.score(X[held], Y[held])
    assert model.best_validation_score_ >= max(model.validation_scores_[4:])
    assert model.best_iter_ >= before


def test_rare_classes_beat_their_base_rate():
    ratios = []
    for seed in range(8):
        rng = np.random.default_rng(100 + seed)
        X = rng.normal(size=(14_000, 15))
        y = rng.random(14_000) < 1 / (1 + np.exp(5 - X[:, 3]))
        model = EarlyStoppingClassifier(random_state=seed).fit(X[:4000], y[:4000])
        ours = model.predict_log_proba(X[4000:])[np.arange(10_000), 1 * y[4000:]]
        rate = y[:4000].mean()
        ratios.append(ours.mean() / np.log(np.where(y[4000:], rate, 1 - rate)).mean())
    assert np.mean(ratios) < 1
