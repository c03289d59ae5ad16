"""Trains one model on some of the rows: those of a fold, or all."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from .._data.lazy import Lazy
from .._data.sample import Sample
from .._data.split import read_groups
from .._data.targets import read_weights
from .._estimators import reading
from .._estimators.fit import Fit
from .._estimators.given import look_at
from .._estimators.parameters import read_settings
from .._estimators.reading import Data
from .._estimators.refit import Recipe
from .._estimators.run import Run
from .._estimators.scoring import true_codes
from .._loading.items import Loading
from .._loading.sources import given_y, subset
from .._search.grouping import final_step
from .._search.rows import refuse_stream
from .._training.seeding import Purpose, Seeds
from .._training.settings import Settings
from .._warnings import Held, held_back, warn
from ..rules import StopReason
from .ensemble import Ensemble
from .length import Curve
from .splits import Split
from .steps import fit_earlier_steps, through_earlier_steps


@dataclass(frozen=True, eq=False)
class Trained:
    """A fold's model, with its values or probabilities for the test rows, and their y."""

    estimator: Any
    curve: Curve
    recipe: Recipe
    predicted: np.ndarray | None
    truth: np.ndarray | None
    warnings: list[Held]


@dataclass(frozen=True, eq=False)
class Problem:
    """What the folds have in common. `data` is read once, and `y` and `weight` are the user's."""

    estimator: Any
    settings: Settings
    data: Data
    hashes: np.ndarray
    y: Any
    weight: np.ndarray | None
    groups: np.ndarray | None

    @classmethod
    def read(cls, estimator: Any, X: Any, y: Any, weight: Any, groups: Any) -> Problem:
        settings = read_settings(final_step(estimator), None, groups)
        if isinstance(estimator, Pipeline):  # X is for its first step, and may be anything
            settings = replace(settings, preprocessor=FunctionTransformer(), loading=Loading())
        refuse_stream(X)
        data = reading.read(settings, None, X, y, weight)
        n_rows, y = len(data.train.y), given_y(X, y)
        weight, groups = read_weights(weight, n_rows, "sample_weight"), read_groups(groups, n_rows)
        return cls(estimator, settings, data, data.train.hashes(), y, weight, groups)

    def fit_fold(self, number: int, split: Split) -> Trained:
        with held_back() as warnings:
            estimator, settings, data = self._set_up(number + 1, split.train, split.valid)
            run = final_step(estimator)._train(settings, None, data, f"fold {number}: ")
            tested = self._test(estimator, run, split)
        return Trained(estimator, Curve.of(run), Recipe.of(run), *tested, warnings)

    def fit_all(self, recipe: Recipe, epochs: float) -> Any:
        live = self.data.train.without_weightless_rows()
        rows = np.arange(len(live.y)) if live.rows is None else live.rows
        estimator, settings, data = self._set_up(0, rows, None)
        final, results = final_step(estimator), list[Fit]()
        run = recipe.train(settings, data, epochs, results.append)
        if not results:
            assert run.state.stop is not None
            raise run.state.why_unusable(run.state.stop)
        final._accept(run, results[0])
        final._warn_if_unfinished(run)
        if final.stop_reason_ is not StopReason.DIVERGED and final.n_iter_ < epochs:
            warn(f"The fit on all rows was to last {epochs:g} epochs. {final.stop_message_}")
        return estimator

    def _set_up(
        self, number: int, train: np.ndarray, valid: np.ndarray | None
    ) -> tuple[Any, Settings, Data]:
        """Return a copy of the estimator with a seed of its own, and what its run needs."""
        estimator, device = clone(self.estimator), self.settings.device
        seed = Seeds(self.settings.seed, device).number(Purpose.BUILD, number)
        final = final_step(estimator).set_params(random_state=seed)
        if final is estimator:
            settings = read_settings(final, None, self.groups)
            return final, settings, reading.fold(settings, self.data, self.hashes, train, valid)

        X, y, weight = self._rows(train)
        groups = None if self.groups is None else self.groups[train]
        metadata = {"sample_weight": weight, "groups": groups}
        estimator, X, y = fit_earlier_steps(estimator, X, y, metadata, Seeds(seed, device))
        if weight is not None and _resamples(estimator):
            raise ValueError(
                "sample_weight cannot follow the rows through a sampler. Leave one of the two "
                'out: class_weight="balanced" does the work of oversampling.'
            )
        settings, target = read_settings(final, None, self.groups), self.data.schema.target
        classes = target.classes if target.by_position or not target.shape else None
        data, held = reading.read(settings, None, X, y, weight, classes), None
        if valid is not None:
            held = self._read_held_rows(estimator, settings, data, valid)
        whole = replace(settings, validation_fraction=None)
        data = reading.hold_out(whole, data, held, None)
        return estimator, settings, replace(data, validation_indices=valid)

    def _read_held_rows(
        self, pipeline: Pipeline, settings: Settings, data: Data, rows: np.ndarray
    ) -> Sample:
        X, y, weight = self._rows(rows)
        given = look_at(settings, through_earlier_steps(pipeline, X), y)
        return reading.read_like(data.schema, data.preprocessor, settings, given, weight, "")

    def _rows(self, rows: np.ndarray) -> tuple[Any, Any, np.ndarray | None]:
        y = None if self.y is None else subset(self.y, rows)
        weight = None if self.weight is None else self.weight[rows]
        return self.data.train.subset(rows).own_X, y, weight

    def _test(self, estimator: Any, run: Run, split: Split) -> tuple[Any, Any]:
        """Return the values or probabilities of the test rows, and their y as numbers."""
        if self.data.schema.target.is_absent:  # the module may return nothing but its loss
            return None, None
        alone, valid = Ensemble([estimator]), run.data.valid
        assert valid is not None
        assert run._valid is not None
        has_items = isinstance(valid.features, Lazy)
        if not has_items and len(split.valid) == len(split.test):  # they are prepared already
            return alone.mean([alone.first.answer_inputs(run._valid.source)]), valid.y
        (X, y, _), seeds = self._rows(split.test), Seeds(run.settings.seed, run.settings.device)
        with seeds.without_lock(Purpose.READ) if has_items else nullcontext():
            answers = [list(each) for each in alone.answers(X)]
        return alone.mean(answers), true_codes(alone.first, answers[0], y)


def _resamples(estimator: Any) -> bool:
    if not isinstance(estimator, Pipeline):
        return hasattr(estimator, "fit_resample")
    return any(_resamples(step) for _, step in estimator.steps)
