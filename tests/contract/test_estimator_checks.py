"""scikit-learn's own checks of the estimator contract."""

import pytest
import torch
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_estop import EarlyStoppingClassifier, EarlyStoppingRegressor

ESTIMATORS = [EarlyStoppingClassifier, EarlyStoppingRegressor]
EQUIVALENCE = [
    "check_sample_weight_equivalence_on_dense_data",
    "check_sample_weight_equivalence_on_sparse_data",
]

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore:Too few distinct rows"),
    pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning"),
]


@parametrize_with_checks(
    [kind() for kind in ESTIMATORS],
    expected_failed_checks=lambda _: dict.fromkeys(EQUIVALENCE, "the split is random"),
)
def test_defaults_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("check", EQUIVALENCE)
def test_weights_equal_repeated_rows_without_a_split(kind, check):
    estimator = kind(
        lambda n_features, n_outputs: torch.nn.Linear(n_features, n_outputs).double(),
        validation_fraction=None,
        batch_size=-1,
        max_iter=30,
    )
    getattr(estimator_checks, check)(kind.__name__, estimator)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_column_names_are_checked(kind):
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, kind(max_iter=2))
