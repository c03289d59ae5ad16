"""Splitters and preprocessors are seeded through `random_state`, not the global generators."""

import random
from functools import partial

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import RFECV, SelectKBest, mutual_info_classif
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, ShuffleSplit
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler, TargetEncoder
from support import clean_values, regressor

from sklearn_estop import TablePreparation
from sklearn_estop._estimators import reading
from sklearn_estop._estimators.parameters import read_settings
from sklearn_estop._preparation.seeding import seed_parameters


class Drawn:
    def split(self, X, y, groups):
        order = np.random.permutation(len(y))
        yield order[20:], order[:20]


class InheritsASeed(Drawn, ShuffleSplit):
    pass


class Seeded:
    def __init__(self, random_state=None):
        self.random_state = random_state

    def split(self, X, y, groups):
        return ShuffleSplit(1, random_state=self.random_state).split(X)


def held(how, seed):
    settings = read_settings(regressor(validation_split=how, random_state=seed), None)
    data = reading.read(settings, None, *clean_values(), None)
    return reading.hold_out(settings, data, None, None).validation_indices.tolist()


@pytest.mark.parametrize("how", ["random", ShuffleSplit(1), KFold(4, shuffle=True), Seeded()])
def test_a_split_leaves_the_global_generators_alone(how, monkeypatch):
    before = np.random.get_state()[1:3]
    for module, name in [(np.random, "seed"), (np.random, "set_state"), (random, "seed")]:
        monkeypatch.delattr(module, name)
    assert held(how, 0) == held(how, 0) != held(how, 1)
    np.testing.assert_equal(np.random.get_state()[1:3], before)
    assert getattr(how, "random_state", None) is None


@pytest.mark.parametrize("how", [Drawn(), InheritsASeed()])
def test_a_splitter_that_draws_globally_is_reproducible(how):
    assert held(how, 0) == held(how, 0) != held(how, 1)


def test_a_splitters_own_seed_is_kept():
    assert held(ShuffleSplit(1, random_state=3), 0) == held(ShuffleSplit(1, random_state=3), 1)


def test_each_nested_random_state_gets_its_own_seed():
    def seeds(seed):
        union = make_union(PCA(), PCA(), PCA(random_state=7))
        steps = make_pipeline(union, RFECV(Ridge(), cv=KFold(shuffle=True)))
        assert not seed_parameters(steps, seed)
        parts = [*dict(union.transformer_list).values(), steps[1].estimator, steps[1].cv]
        return [part.random_state for part in parts]

    assert seeds(0) == seeds(0) != seeds(1)
    assert len(set(seeds(0)) - {None}) == 5
    assert seeds(0)[2] == 7


def test_a_frozen_step_is_the_users_own_and_stays_as_it_is():
    fitted = PCA().fit(clean_values()[0])
    seed_parameters(clone(make_pipeline(FrozenEstimator(fitted))), 0)
    assert fitted.random_state is None


class OwnScaler(StandardScaler):
    pass


@pytest.mark.parametrize(
    ("step", "may_draw"),
    [
        (None, False),
        (TablePreparation(), False),
        (OneHotEncoder(), False),
        (FunctionTransformer(np.log1p), False),
        (FunctionTransformer(np.ravel), False),
        (SelectKBest(), False),
        (SelectKBest(partial(mutual_info_classif, random_state=0)), False),
        (TargetEncoder(cv=KFold(shuffle=True)), False),
        (TargetEncoder(), True),
        (SelectKBest(mutual_info_classif), True),
        (FunctionTransformer(lambda X: X), True),
        (FunctionTransformer(np.random.permutation), True),
        (FunctionTransformer(np.apply_along_axis, kw_args={"func1d": random.choice}), True),
        (OwnScaler(), True),
    ],
)
def test_code_that_may_draw_globally_is_found(step, may_draw):
    nested = make_column_transformer(
        (make_pipeline(step), make_column_selector(dtype_include=float))
    )
    assert seed_parameters(step, 0) is seed_parameters(nested, 0) is may_draw
