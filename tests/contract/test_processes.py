"""Fits share no state, whether they run one after another, in threads or in processes."""

import numpy as np
import pytest
import torch
from joblib import parallel_config
from sklearn.model_selection import cross_val_score, cross_validate
from support import dense, python, regressor, seeded, state_of, values
from torch import nn

X, Y = values()


@pytest.mark.parametrize("form", ["instance", "factory", "argument"])
def test_no_fold_starts_from_trained_weights(form):
    def build(body):
        given = {
            "instance": {"module": body},
            "factory": {"module": lambda: nn.Sequential(body)},
            "argument": {"module": lambda body: body, "module__body": body},
        }
        return regressor(**given[form])

    body = seeded(dense)
    scores = cross_val_score(build(body).fit(X, Y), X, Y, cv=2)
    assert state_of(body) == state_of(seeded(dense))
    np.testing.assert_array_equal(scores, cross_val_score(build(seeded(dense)), X, Y, cv=2))


def test_threads_give_the_serial_scores_and_share_a_snapshot_dir(tmp_path):
    estimator = regressor(module__dropout=0.3, snapshot_dir=tmp_path)
    with parallel_config("threading"):
        found = cross_validate(estimator, X, Y, cv=4, n_jobs=2, return_estimator=True)
    np.testing.assert_array_equal(found["test_score"], cross_val_score(estimator, X, Y, cv=4))
    for fitted in found["estimator"]:
        stored = torch.load(fitted.snapshot_path_, weights_only=True)["state_dict"]
        torch.testing.assert_close(stored, fitted.module_.state_dict(), atol=0, rtol=0)


def test_processes_give_the_serial_scores_for_a_class_defined_in_main(tmp_path):
    script = """
import sys
import numpy as np
from sklearn.datasets import make_regression
from sklearn.model_selection import cross_validate
from torch import nn
from sklearn_estop import EarlyStoppingRegressor

class Mine(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(5, 32), nn.Dropout(0.3), nn.Linear(32, 1))

    def forward(self, X):
        return self.layers(X)

X, y = make_regression(200, 5, random_state=0)
estimator = EarlyStoppingRegressor(Mine, max_iter=4, random_state=0, snapshot_dir=sys.argv[1])
serial = cross_validate(estimator, X, y, return_estimator=True)
parallel = cross_validate(estimator, X, y, return_estimator=True, n_jobs=2)
np.testing.assert_array_equal(serial["test_score"], parallel["test_score"])
for here, there in zip(serial["estimator"], parallel["estimator"]):
    np.testing.assert_array_equal(here.predict(X), there.predict(X))
print(len({fitted.snapshot_path_ for fitted in parallel["estimator"]}))
"""
    assert python("-c", script, tmp_path) == "5\n"


def test_a_fit_puts_the_number_of_threads_back():
    torch.set_num_threads(2)
    try:
        regressor().fit(X, Y)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_fit_trains_whatever_the_callers_gradient_mode(mode):
    with mode():
        found = regressor().fit(X, Y)
    assert found.loss_curve_ == regressor().fit(X, Y).loss_curve_
