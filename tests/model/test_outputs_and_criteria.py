"""How a module's output is read, and what each kind of criterion is given."""

from functools import partial

import numpy as np
import pytest
import torch
from support import classifier, clean_classes, clean_values, linear, regressor
from torch import nn
from torch.nn import functional


class Ends(nn.Linear):
    def __init__(self, width, ending=lambda logits: logits):
        super().__init__(4, width)
        self.ending = ending

    def forward(self, X):
        return self.ending(super().forward(X))


def probabilities(X, y, width, ending=lambda logits: logits, **params):
    model = classifier(partial(Ends, width, ending), **params)
    return model.fit(X, y).predict_proba(X)


@pytest.mark.parametrize(
    "criterion", [None, nn.NLLLoss, functional.nll_loss, functional.cross_entropy]
)
@pytest.mark.parametrize(
    "ending",
    [
        lambda z: z,
        lambda z: z.softmax(-1),
        lambda z: z.log_softmax(-1),
        lambda z: z.log_softmax(-1).exp(),
        lambda z: z.exp() / z.exp().sum(1, keepdim=True),
        lambda z: z.sigmoid(),
        lambda z: (z.softmax(-1), "extra"),
        lambda z: {"logits": z},
    ],
)
def test_any_ending_gives_the_probabilities_of_logits(ending, criterion):
    X, y = clean_classes(n_classes=3)
    found = probabilities(X, y, 3, ending, criterion=criterion)
    np.testing.assert_allclose(found, probabilities(X, y, 3), atol=1e-4)


@pytest.mark.parametrize(
    "criterion",
    [None, nn.BCELoss, nn.BCEWithLogitsLoss(), nn.SoftMarginLoss, functional.binary_cross_entropy],
)
@pytest.mark.parametrize(
    ("width", "ending"),
    [
        (1, lambda z: z),
        (1, lambda z: z.sigmoid().squeeze()),
        (1, functional.logsigmoid),
        (2, lambda z: z),
        (2, lambda z: z.softmax(1)),
    ],
)
def test_any_binary_ending_gives_the_probabilities_of_logits(width, ending, criterion):
    found = probabilities(*clean_classes(), width, ending, criterion=criterion)
    np.testing.assert_allclose(found, probabilities(*clean_classes(), width), atol=1e-4)


def test_a_multilabel_module_may_end_in_a_sigmoid():
    X = clean_values()[0]
    y = X[:, :3] > 0
    np.testing.assert_allclose(
        probabilities(X, y, 3, torch.sigmoid), probabilities(X, y, 3), atol=1e-4
    )


def test_small_positive_logits_are_not_taken_for_probabilities():
    X, y = clean_classes()
    fitted = classifier(Ends(1, lambda z: 0.5 + z / 100)).fit(X, y)
    logits = fitted.module_(torch.tensor(X).float()).detach().numpy()[:, 0]
    np.testing.assert_allclose(fitted.decision_function(X), logits, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "n_classes", "message"),
    [
        (classifier(Ends(5)), 3, r"5 output\(s\), but y has 3 classes"),
        (classifier(Ends(1)), 3, r"1 output\(s\), but y has 3 classes"),
        (regressor(Ends(2)), 3, r"2 output\(s\), but y has 1 target"),
        (classifier(nn.Linear(7, 2)), 2, r"failed on X of shape \('n_rows', 4\)"),
        (classifier(Ends(1, lambda z: z.softmax(1))), 2, "Remove the softmax"),
        (classifier(Ends(1, lambda z: z.log_softmax(1))), 2, "Remove the softmax"),
        (classifier(Ends(2, lambda z: z.softmax(0))), 2, "over the classes"),
        (classifier(Ends(2, lambda z: z.mean(0))), 2, "one row for each"),
        (classifier(Ends(2, lambda z: {"out": z})), 2, "returned dict"),
        (classifier(criterion__weight=torch.ones(2)), 3, "2 class weights, but y has 3"),
    ],
)
def test_a_module_or_criterion_that_does_not_suit_y_is_named(model, n_classes, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*clean_classes(n_classes=n_classes))


@pytest.mark.parametrize("module", [linear, partial(Ends, 2)])
def test_pos_weight_is_a_weight_on_the_positive_class(module):
    X, y = clean_classes()
    fitted = classifier(
        module, criterion=nn.BCEWithLogitsLoss, criterion__pos_weight=torch.tensor([3.0])
    ).fit(X, y)
    held = fitted.validation_indices_
    losses = -fitted.predict_log_proba(X)[held, y[held]] * np.where(y[held], 3, 1)
    assert -fitted.best_validation_score_ == pytest.approx(losses.mean(), rel=1e-5)


@pytest.mark.parametrize("width", [1, 2])
def test_squared_error_on_classes_is_the_brier_score(width):
    X, y = clean_classes()
    fitted = classifier(partial(Ends, width), criterion=nn.MSELoss, max_iter=10).fit(X, y)
    errors = (fitted.predict_proba(X)[:, 1] - y)[fitted.validation_indices_]
    assert -fitted.best_validation_score_ == pytest.approx(np.mean(errors**2), rel=1e-5)
    assert fitted.score(X, y) > 0.9


@pytest.mark.parametrize(
    ("criterion", "link"),
    [
        (nn.PoissonNLLLoss, torch.exp),
        (nn.BCEWithLogitsLoss(), torch.sigmoid),
        (functional.cross_entropy, lambda z: z.softmax(1)),
    ],
)
def test_a_regressor_trained_on_logarithms_or_logits_predicts_y(criterion, link):
    X = clean_values()[0]
    y = link(torch.tensor(X[:, :2] / 2)).numpy()
    assert regressor(criterion=criterion, max_iter=40).fit(X, y).score(X, y) > 0.95


def test_a_module_that_returns_the_rate_is_not_exponentiated():
    X = clean_values()[0]
    y = np.exp(X[:, 0] / 2)
    model = regressor(partial(Ends, 1, torch.exp), criterion=nn.PoissonNLLLoss, max_iter=40)
    assert model.set_params(criterion__log_input=False).fit(X, y).score(X, y) > 0.95


def test_cross_entropy_is_refused_where_there_are_no_classes_to_choose_from():
    X, y = clean_values()
    with pytest.raises(ValueError, match=r"one value for each row\. Use MSELoss"):
        regressor(criterion=nn.CrossEntropyLoss).fit(X, y)
    with pytest.raises(ValueError, match=r"independent labels.*Use BCEWithLogitsLoss"):
        classifier(criterion=nn.CrossEntropyLoss).fit(X, X > 0)


class AbsoluteError(nn.Module):
    def forward(self, predicted, target):
        return (predicted - target).abs()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("scale_target", [False, True])
@pytest.mark.parametrize(
    ("criterion", "ending"),
    [
        (nn.L1Loss, torch.squeeze),
        (nn.L1Loss(reduction="sum"), torch.squeeze),
        (nn.L1Loss(reduction="none"), torch.squeeze),
        (functional.l1_loss, lambda z: (z, None)),
        (partial(functional.l1_loss, reduction="sum"), torch.squeeze),
        (AbsoluteError, torch.squeeze),
        (lambda output, target: (output[0] - target).abs(), lambda z: (z.squeeze(), None)),
    ],
)
def test_any_spelling_of_a_loss_reports_its_mean_by_row(criterion, ending, scale_target, weighted):
    X, y = clean_values()
    y, weight = 10 * y, np.arange(1.0, 101) if weighted else None
    model = regressor(partial(Ends, 1, ending), criterion=criterion, scale_target=scale_target)
    held = model.fit(X, y, weight).validation_indices_
    errors = np.abs(model.predict(X) - y)[held]
    expected = np.average(errors, weights=weight[held] if weighted else None)
    assert -model.best_validation_score_ == pytest.approx(expected, rel=1e-5)
    assert model.loss_curve_[-1] < model.loss_curve_[0] < 3 * np.abs(y).mean()
