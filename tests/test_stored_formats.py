"""What a release stored opens whole in every later one."""

import json
import pickle

import numpy as np
import pytest
import torch
from stored_formats import DATA, FOLDER, STOP_ATTRIBUTES, outputs

from sklearn_estop._estimators.state import PICKLE_FORMAT

pytestmark = [
    pytest.mark.parametrize("version", range(1, PICKLE_FORMAT + 1)),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
]


def load(version, name):
    folder = FOLDER / f"format-{version}"
    expected = json.loads((folder / "expected.json").read_text())[name]
    return pickle.loads((folder / f"{name}.pkl").read_bytes()), expected


@pytest.mark.parametrize("name", DATA)
def test_a_stored_estimator_predicts_and_says_why_it_stopped(version, name):
    estimator, expected = load(version, name)
    found = outputs(estimator, DATA[name][0][:12])
    np.testing.assert_allclose(found, expected["outputs"], rtol=1e-5)
    for attribute in STOP_ATTRIBUTES:
        assert getattr(estimator, attribute) == expected[attribute]


@pytest.mark.parametrize("name", DATA)
def test_a_stored_estimator_trains_on(version, name):
    estimator, expected = load(version, name)
    held_out = estimator.validation_indices_
    estimator.set_params(warm_start=True).fit(*DATA[name])
    assert len(estimator.loss_curve_) > expected["n_iter_"]
    np.testing.assert_array_equal(estimator.validation_indices_, held_out)


def test_a_stored_snapshot_holds_the_best_weights(version):
    estimator, expected = load(version, "regressor")
    contents = torch.load(FOLDER / f"format-{version}" / "regressor.pt", weights_only=True)
    assert contents["epoch"] == expected["best_iter_"]
    torch.testing.assert_close(contents["state_dict"], dict(estimator.module_.state_dict()))
