"""What a release stored opens whole in every later one."""

import json
import pickle

import numpy as np
import pytest
import torch
from stored_cases import CASES, FOLDER, NEW_IN_FORMAT_2, NUMBERS, observe
from support import python

from sklearn_estop._storage import FORMAT

pytestmark = [
    pytest.mark.parametrize("version", range(1, FORMAT + 1)),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
]


def load(version, name):
    path = FOLDER / f"format-{version}" / f"{name}.pkl"
    return pickle.loads(path.read_bytes()), json.loads(path.with_suffix(".json").read_text())


@pytest.mark.parametrize("stored_again", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_a_stored_object_predicts_says_why_it_stopped_and_trains_on(version, name, stored_again):
    if version == 1 and name in NEW_IN_FORMAT_2:
        pytest.skip("format 1 could not store one")
    fitted, expected = load(version, name)
    found = observe(name, pickle.loads(pickle.dumps(fitted)) if stored_again else fitted)
    np.testing.assert_allclose(found.pop("outputs"), expected.pop("outputs"), rtol=1e-5)
    if "trained_on" in expected:  # processors round differently, and training adds that up
        np.testing.assert_allclose(found.pop("trained_on"), expected.pop("trained_on"), rtol=1e-4)
    np.testing.assert_equal(found, expected)


def test_a_stored_parametrised_module_predicts(version):
    if version == 1:
        pytest.skip("format 1 could not store one")
    fitted, expected = load(version, "parametrised")
    np.testing.assert_allclose(fitted.predict(NUMBERS[:5]), expected, rtol=1e-5)


def test_a_stored_snapshot_holds_the_best_weights(version):
    estimator, expected = load(version, "regressor")
    contents = torch.load(FOLDER / f"format-{version}" / "regressor.pt", weights_only=True)
    assert contents["epoch"] == expected["best_iter_"]
    torch.testing.assert_close(contents["state_dict"], dict(estimator.module_.state_dict()))


def test_a_stored_object_opens_before_the_package_is_imported(version):
    script = "import pickle, sys; print(type(pickle.load(open(sys.argv[1], 'rb'))))"
    opened = python("-c", script, FOLDER / f"format-{version}" / "preparation.pkl")
    assert opened == "<class 'sklearn_estop.TablePreparation'>\n"
