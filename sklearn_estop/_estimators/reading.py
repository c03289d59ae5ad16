"""Reads the arguments of `fit`, holds them to what was fitted, and splits them."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from .._data import targets, units
from .._data.features import count_rows, indexable
from .._data.sample import Sample, divide
from .._data.schema import Layout, Schema, TargetSpec
from .._data.split import read_groups, seeded
from .._data.split_record import SplitRecord
from .._mlp import MLP
from .._model.probe import require_room_to_train
from .._preparation import apply
from .._preparation.rejoining import rejoined
from .._training.seeding import Purpose, Seeds
from .._training.settings import Settings
from .._warnings import warn
from .fit import Fit

_WIDE = 10_000


@dataclass(frozen=True, eq=False)
class Data:
    """The rows of one run. `preprocessor` is fitted only if the run continues an earlier fit."""

    schema: Schema
    preprocessor: Any
    train: Sample
    valid: Sample | None = None
    split: SplitRecord | None = None
    validation_indices: np.ndarray | None = None


def read(
    settings: Settings, earlier: Fit | None, X: Any, y: Any, weight: Any, classes: Any = None
) -> Data:
    """Read the rows, all as training rows. The first fit's X and y define the schema."""
    if classes is not None:
        classes = targets.find_classes(targets.read_labels(classes, "classes"))
    if earlier is not None:
        schema, preprocessor = earlier.model.schema, earlier.model.preprocessor
        fitted: Any = schema.target.classes
        if not (classes is None or schema.target.shape or np.array_equal(classes, fitted)):
            raise ValueError(f"classes={classes} differs from the fitted {fitted}.")
        sample = _read_like(schema, preprocessor, settings, X, y, weight, "")
        return Data(schema, preprocessor, sample, split=earlier.split)

    count_rows(X := indexable(X))
    layout = Layout.of(X, "X")
    preprocessor = apply.unfitted(settings.preprocessor, layout)
    features = apply.read_for(preprocessor, X)
    y = _read_y(settings, y, "y")
    target = TargetSpec.of_labels(y, classes) if settings.classifies else TargetSpec(y.shape[1:])
    if settings.net.module is None and not apply.is_users(preprocessor):
        _require_room_for_builtin_module(settings, features)
    sample = _sample(target, settings, X, features, y, weight, "")
    return Data(Schema(layout, target), preprocessor, sample)


def read_validation(settings: Settings, data: Data, X: Any, y: Any, weight: Any) -> Sample | None:
    if X is None and y is None and weight is None:
        return None
    if X is None or y is None:
        raise ValueError(
            "X_val and y_val must be given together, and sample_weight_val needs both."
        )
    sample = _read_like(data.schema, data.preprocessor, settings, X, y, weight, "_val")
    sample = sample.without_weightless_rows("sample_weight_val")
    units.warn_of_other_units(data.train.without_weightless_rows(), sample, not settings.classifies)
    return sample


def _read_like(
    schema: Schema, preprocessor: Any, settings: Settings, X: Any, y: Any, weight: Any, suffix: str
) -> Sample:
    count_rows(X := indexable(X), f"X{suffix}")
    features = apply.read_like(schema, preprocessor, X, f"X{suffix}")
    y = _read_y(settings, y, f"y{suffix}")
    return _sample(schema.target, settings, X, features, y, weight, suffix)


def _read_y(settings: Settings, y: Any, name: str) -> np.ndarray:
    if settings.classifies:
        return targets.read_labels(y, name)
    return targets.read_values(
        y, name, "Correct such rows, or for labels use EarlyStoppingClassifier."
    )


def _sample(
    target: TargetSpec, settings: Settings, X: Any, features: Any, y: Any, weight: Any, suffix: str
) -> Sample:
    if len(y) != (n_rows := count_rows(X)):
        raise ValueError(
            f"Found inconsistent numbers of samples: X{suffix} has {n_rows} rows, but "
            f"y{suffix} has {len(y)}."
        )
    y = target.encode(y, f"y{suffix}")
    sample = Sample(X, features, y, targets.read_weights(weight, n_rows, f"sample_weight{suffix}"))
    if target.classes is None or settings.class_weight in (None, "balanced"):
        return sample
    return sample.weighted_by(targets.weights_by_class(settings.class_weight, target.classes, y))


def _require_room_for_builtin_module(settings: Settings, features: Any) -> None:
    """Other modules are checked once built, but building this one could be too much."""
    sizes = settings.net.routed.get("module__hidden_layer_sizes")
    width = math.prod(getattr(features, "shape", ())[1:])
    if sizes is not None or width > _WIDE:
        with torch.device("meta"):
            module = MLP(width, 1) if sizes is None else MLP(width, 1, sizes)
        require_room_to_train(module, settings.device)


def hold_out(settings: Settings, data: Data, given: Sample | None, groups: Any) -> Data:
    """Choose the validation rows: those `given`, a part of the training rows, or none."""
    sample = data.train
    if given is None and settings.validation_fraction is not None:
        train, held = _divide(settings, data, read_groups(groups, len(sample.y)))
    else:
        train, held = sample.without_weightless_rows(), None
    split = SplitRecord.of(sample, train, held, data.split)
    indices = None if held is None else split.held
    return _balanced(
        settings, Data(data.schema, data.preprocessor, train, held or given, split, indices)
    )


def as_chunk(data: Data) -> Data:
    """Train on all the rows, as `partial_fit` does, and remember that for a later split."""
    train = data.train.without_weightless_rows()
    return replace(data, train=train, split=SplitRecord.of_chunk(data.train, train, data.split))


def _divide(
    settings: Settings, data: Data, groups: np.ndarray | None
) -> tuple[Sample, Sample | None]:
    how, fraction = settings.validation_split, settings.validation_fraction or 0.0
    classes, seeds = data.schema.target.classes, Seeds(settings.seed, torch.device("cpu"))
    generator = seeds.generator(Purpose.SPLIT)
    copy, may_draw_globally = seeded(how, seeds.number(Purpose.SPLIT))
    with seeds.globally(Purpose.SPLIT) if may_draw_globally else nullcontext():
        train, held = divide(data.train, copy, fraction, groups, settings.classifies, generator)
    if held is None:
        return train, None
    if data.split is not None:
        return data.split.amend(data.train, train, held, how, groups)
    if classes is not None and held.y.ndim == 1 and len(lost := np.setdiff1d(held.y, train.y)):
        warn(
            f"validation_split={how!r} holds out every row of the classes "
            f"{classes[lost][:10].tolist()}, so they cannot be learnt. If the rows are "
            'sorted by class, use validation_split="random".'
        )
    return train, held


def all_rows(settings: Settings, data: Data, given: Sample | None) -> Data:
    """Return what was read, `given` too, as training rows for a fresh preprocessor."""
    parts = [data.train.without_weightless_rows(), *([] if given is None else [given])]
    preprocessor = apply.unfitted(settings.preprocessor, data.schema.layout)
    return _balanced(settings, Data(data.schema, preprocessor, rejoined(data.preprocessor, parts)))


def _balanced(settings: Settings, data: Data) -> Data:
    """Apply the class weights that depend on the training rows."""
    if settings.class_weight != "balanced":
        return data

    def weighted(side: Sample) -> Sample:
        return side.weighted_by(targets.balanced_weights(side.y, data.train.y, data.train.weight))

    return replace(data, train=weighted(data.train), valid=data.valid and weighted(data.valid))
