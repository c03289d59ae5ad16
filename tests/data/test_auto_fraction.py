"""How many rows `validation_fraction="auto"` holds out."""

import numpy as np
import pytest
from support import fit_quietly

from sklearn_estop import EarlyStoppingClassifier
from sklearn_estop._data.fraction import auto_fraction
from sklearn_estop._data.sample import Sample


def held(y, weight=None, classifies=True):
    return round(len(y) * auto_fraction(Sample(None, None, y, weight), classifies))


@pytest.mark.parametrize(("n_rows", "count"), [(200, 30), (100_000, 15_000), (1_600_000, 30_000)])
def test_it_is_fifteen_percent_and_less_of_large_data(n_rows, count):
    assert held(np.arange(n_rows) % 2) == held(np.zeros(n_rows), classifies=False) == count


@pytest.mark.parametrize(("n_rare", "count"), [(10_000, 80_000), (100, 240_000)])
def test_it_leaves_enough_rows_of_a_rare_class_or_label(n_rare, count):
    y = (np.arange(1_600_000) < n_rare).astype(int)
    assert held(y) == held(np.c_[y, 1 - y]) == count


def test_rows_of_little_weight_do_not_make_data_large():
    weight = np.where(np.arange(1_600_000) < 1000, 1.0, 1e-9)
    assert held(np.zeros(len(weight)), weight, classifies=False) == 240_000


def test_fit_holds_that_many_out():
    X = np.random.default_rng(0).normal(size=(160_000, 1))
    estimator = EarlyStoppingClassifier(preprocessor=None, max_time=1e-9, random_state=0)
    assert len(fit_quietly(estimator, X, X[:, 0] > 0).validation_indices_) == 16_871
