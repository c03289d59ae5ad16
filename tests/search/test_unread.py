"""Cross-validation over a Dataset and over dicts, with nothing read whole."""

from functools import partial

import numpy as np
import pytest
import torch
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from skorch.helper import SliceDataset, SliceDict
from support import Pairs, classes, classifier, linear, may_not_learn
from torch import nn

from sklearn_estop import EarlyStoppingSearchCV

X, LABELS = classes(90)
ORDER = np.argsort(LABELS, kind="stable")
X, LABELS = X[ORDER], LABELS[ORDER]
GRID = {"max_iter": [1, 3]}
pytestmark = may_not_learn


class Unreadable(SliceDataset):
    def __array__(self, dtype=None):
        raise AssertionError("read whole")


class Halves(nn.Linear):
    def forward(self, left, right):
        return super().forward(torch.cat([left, right], 1))


def scores(kind, module, *data, **options):
    search = kind(classifier(module), GRID, **{"cv": 2} | options).fit(*data)
    return search.cv_results_["mean_test_score"].tolist()


@pytest.mark.parametrize("kind", [GridSearchCV, EarlyStoppingSearchCV])
def test_skorchs_helpers_give_the_scores_of_the_arrays(kind):
    expected = scores(GridSearchCV, linear, X, LABELS, scoring="neg_log_loss")
    for module, data in (
        (linear, Unreadable(Pairs(X, LABELS))),
        (partial(Halves, 4, 3), SliceDict(left=X[:, :2], right=X[:, 2:])),
    ):
        assert scores(kind, module, data, LABELS, scoring="neg_log_loss") == expected


@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
@pytest.mark.parametrize(
    ("module", "data"),
    [
        (linear, (Pairs(X, LABELS),)),
        (linear, (Pairs(X), LABELS)),
        (linear, (SliceDataset(both := Pairs(X, LABELS)), SliceDataset(both, 1))),
        (partial(Halves, 4, 3), ({"left": X[:, :2], "right": X[:, 2:]}, LABELS)),
    ],
)
def test_our_search_needs_no_helper_and_stratifies_by_the_items(module, data, scoring):
    expected = scores(GridSearchCV, linear, X, LABELS, scoring=scoring)
    assert scores(EarlyStoppingSearchCV, module, *data, scoring=scoring) == expected


def test_cross_val_score_may_leave_y_to_the_items():
    folds = KFold(2, shuffle=True, random_state=0)
    found = cross_val_score(classifier(), Unreadable(Pairs(X, LABELS)), cv=folds)
    assert found.tolist() == cross_val_score(classifier(), X, LABELS, cv=folds).tolist()


def test_workers_run_inside_a_parallel_search():
    model = classifier(num_workers=1, max_iter=1)
    found = cross_val_score(
        model, SliceDataset(Pairs(X)), LABELS, cv=2, n_jobs=2, error_score="raise"
    )
    assert found.tolist() == cross_val_score(model, X, LABELS, cv=2).tolist()
