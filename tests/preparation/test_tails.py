"""A skewed column is learnt over its whole range, and outliers stay harmless."""

import numpy as np
import pytest

from sklearn_estop import EarlyStoppingRegressor, TablePreparation


def sizes(n_rows, n_columns=1):
    return np.random.default_rng(2).lognormal(0, 1.5, (n_rows, n_columns))


pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize(("n_rows", "sign"), [(3000, 1), (3000, -1), (12_000, 1), (25_000, -1)])
def test_a_line_is_learnt_to_the_end_of_the_tail(n_rows, sign):
    X = sign * sizes(n_rows)
    far = sign * np.abs(X).max() * np.array([0.3, 0.6, 0.9])
    model = EarlyStoppingRegressor(random_state=0, max_iter=40).fit(X, 3 * X[:, 0])
    np.testing.assert_allclose(model.predict(far[:, None]), 3 * far, rtol=0.15)


def test_several_tails_add_up():
    X, slopes = sizes(4000, 3) * [1, -1, 100], np.array([1, 2, 0.01])
    far = np.diag(0.6 * np.abs(X).max(axis=0) * [1, -1, 1])
    model = EarlyStoppingRegressor(random_state=0, max_iter=60).fit(X, X @ slopes)
    np.testing.assert_allclose(model.predict(far), far @ slopes, rtol=0.15)


@pytest.mark.parametrize("zeros", [0, 0.8])
@pytest.mark.parametrize("wild", [[1e7, 1e9, 1e12], [999_999] * 60, [-9999] * 60])
def test_wild_values_leave_the_tail_learnt(wild, zeros):
    X = sizes(4000) * (np.arange(4000)[:, None] % 10 >= 10 * zeros)
    y, far = 3 * X[:, 0], 0.6 * X.max()
    X[: len(wild), 0] = wild
    model = EarlyStoppingRegressor(random_state=0, max_iter=60).fit(X, y)
    assert model.predict([[far]])[0] == pytest.approx(3 * far, rel=0.15)


def test_a_wild_value_at_predict_gives_a_moderate_answer():
    X = sizes(3000)
    model = EarlyStoppingRegressor(random_state=0, max_iter=40).fit(X, X[:, 0])
    assert np.abs(model.predict([[1e15], [-1e15]])).max() < 1.5 * X.max()


@pytest.mark.parametrize("n_rows", [15_000, 60_000])
def test_the_tail_ends_at_the_largest_row_and_not_at_that_of_a_sample(n_rows):
    X = sizes(n_rows, 8)
    model = EarlyStoppingRegressor(max_iter=1, batch_size=-1, validation_fraction=None)
    prepare = model.fit(X, X[:, 0]).preprocessor_.set_output(transform="pandas")
    ends = prepare.transform(X.max(axis=0)[None]).filter(like="_linear")
    np.testing.assert_allclose(ends, np.full((1, 8), 5), rtol=1e-5)


def test_short_tails_add_no_column():
    X = np.random.default_rng(0).normal(size=(5000, 4))
    names = TablePreparation().fit(np.c_[X, X > 2.5]).get_feature_names_out()
    assert not any(name.endswith(("_linear", "_outlier")) for name in names)
