"""Reads the arguments of `fit`, holds them to what was fitted, and splits them."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from .._data import targets, units
from .._data.fraction import auto_fraction
from .._data.sample import Sample, divide
from .._data.schema import Layout, Schema
from .._data.split import read_groups, seeded
from .._data.split_record import SplitRecord
from .._data.target_spec import TargetSpec
from .._loading.stream import Stream
from .._memory import require_room
from .._mlp import MLP
from .._model.probe import require_room_to_train
from .._preparation import apply
from .._preparation.rejoining import can_rejoin, rejoined
from .._training.seeding import Purpose, Seeds
from .._training.settings import Settings
from .._warnings import warn
from .fit import Fit
from .given import Given, look_at
from .target_kind import find_target

_WIDE = 10_000
_BYTES_A_ROW = 40
_FEWER_ROWS = "Fit on a sample of them, or pass them in parts to partial_fit."


@dataclass(frozen=True, eq=False)
class Data:
    """The rows of one run. `preprocessor` is fitted only if the run continues an earlier fit."""

    schema: Schema
    preprocessor: Any
    train: Sample
    valid: Sample | None = None
    split: SplitRecord | None = None
    validation_indices: np.ndarray | None = None


def for_stream(settings: Settings, X: Any, wants_split: bool) -> Settings:
    """Refuse what a stream cannot do, before it is read."""
    if wants_split and settings.validation_fraction is not None:
        raise ValueError(
            "X is an IterableDataset or a DataLoader, which cannot be split. Pass X_val, set "
            "validation_fraction=None, or pass a Dataset with a length."
        )
    if isinstance(X, DataLoader):
        if settings.batch_size not in ("auto", X.batch_size):
            raise ValueError(
                f"batch_size={settings.batch_size} cannot apply, as X is a DataLoader, which makes "
                'its own batches. Leave batch_size at "auto", or pass the loader\'s dataset.'
            )
        settings = replace(settings, batch_size=X.batch_size or "auto")
    is_auto = settings.stop.grad_tol == "auto"  # it would take a second pass in each epoch
    return replace(settings, stop=replace(settings.stop, grad_tol=None)) if is_auto else settings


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
        given = look_at(settings, X, y)
        sample = read_like(schema, preprocessor, settings, given, weight, "")
        return Data(schema, preprocessor, sample, split=earlier.split)

    given = look_at(settings, X, y)
    varies = settings.loading.collate_fn is not None  # from batch to batch
    layout = Layout(None, None, [], False) if varies else Layout.of(given.shown, "X")
    preprocessor = apply.unfitted(settings.preprocessor, layout)
    features = _features(given, partial(apply.read_for, preprocessor), preprocessor)
    inputs = None if preprocessor is not None else given.shown if given.first else features
    target = find_target(settings, given, inputs, classes)
    is_sequence = target.by_position or (
        len(target.shape) > 1 and layout.n_features in target.shape[:1]
    )
    if preprocessor is None and (is_sequence or isinstance(given.X, Stream)):
        layout = replace(layout, n_features=None)  # other rows may have another length
    if settings.net.module is None and not apply.is_users(preprocessor):
        _require_room_for_builtin_module(settings, given.shown if given.first else features)
    sample = _sample(target, settings, given, features, weight, "")
    return Data(Schema(layout, target, given.carries_y), preprocessor, sample)


def read_validation(settings: Settings, data: Data, X: Any, y: Any, weight: Any) -> Sample | None:
    if X is None and y is None and weight is None:
        return None
    given = None if X is None else look_at(settings, X, y, "_val")
    if given is None or (given.y is None and not data.schema.target.is_absent):
        raise ValueError(
            "X_val and y_val must be given together, unless the items of X_val are (x, y), and "
            "sample_weight_val needs both."
        )
    sample = read_like(data.schema, data.preprocessor, settings, given, weight, "_val")
    sample = sample.without_weightless_rows("sample_weight_val")
    units.warn_of_other_units(data.train.without_weightless_rows(), sample, not settings.classifies)
    if settings.refit and not can_rejoin(data.train, sample):
        raise ValueError(
            "refit=True trains on X and X_val together, so both must be in memory, or both a "
            "Dataset or list with y in the same place. Join them yourself and choose the "
            "validation rows with a PredefinedSplit, or set refit=False."
        )
    return sample


def _features(given: Given, read: Callable[[Any], Any], preprocessor: Any) -> Any:
    """Items stay unread. Of their first batch, only what is not yet tensors can be wrong."""
    if given.first is None:
        return read(given.X)
    if preprocessor is not None or isinstance(given.first.x, list):
        read(given.shown)
    return given.X


def read_like(
    schema: Schema, preprocessor: Any, settings: Settings, given: Given, weight: Any, suffix: str
) -> Sample:
    name = f"X{suffix}"
    if given.first is None:
        features = apply.read_like(schema, preprocessor, given.X, name)
    else:
        features = _features(given, partial(apply.read_for, preprocessor, name=name), preprocessor)
        if settings.loading.collate_fn is None:
            schema.check(given.shown, name)
    return _sample(schema.target, settings, given, features, weight, suffix)


def _sample(
    target: TargetSpec, settings: Settings, given: Given, features: Any, weight: Any, suffix: str
) -> Sample:
    n_rows, name = given.n_rows, f"y{suffix}"
    if target.is_absent and given.y is not None:
        raise ValueError(f"{name} is given, but the model is trained without y. Leave it out.")
    y = np.zeros(n_rows, np.float32)
    if not target.is_absent:
        read = target.read(given.y, name, settings.net.has_own_criterion)
        settings.net.check_y(read, name)
        y = read if given.knows_y else np.zeros(n_rows, np.int8)
    if len(y) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X{suffix} has {n_rows} rows, but "
            f"{name} has {len(y)}."
        )
    weight = targets.read_weights(weight, n_rows, f"sample_weight{suffix}")
    kind = given.carries_y, given.knows_y, target.by_position
    sample = Sample(given.X, features, y, weight, None, *kind)
    _refuse_weights_out_of_reach(settings, sample)
    if target.classes is None or settings.class_weight in (None, "balanced"):
        return sample
    return sample.weighted_by(targets.weights_by_class(settings.class_weight, target.classes, y))


def _refuse_weights_out_of_reach(settings: Settings, sample: Sample) -> None:
    is_stream = isinstance(sample.features, Stream)
    if is_stream and sample.weight is not None:
        raise ValueError(
            "Weights go by the numbers of the rows, which a stream does not have. Put them into y, "
            "for a criterion of your own, or pass a Dataset with a length."
        )
    has_row_labels = sample.knows_y and not sample.by_position and sample.y.dtype.kind == "i"
    if settings.class_weight is not None and (is_stream or not has_row_labels):
        raise ValueError(
            "class_weight weights each row by its labels, which cannot be done for a stream, a "
            "label for each position or missing labels. Give the criterion the weights, as in "
            "criterion__weight=torch.tensor([1.0, 5.0])."
        )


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
    sample, n_rows = data.train, len(data.train.y)
    require_room(_BYTES_A_ROW * n_rows, f"Splitting and shuffling {n_rows:,} rows", _FEWER_ROWS)
    hashes = sample.hashes()
    if given is None and settings.validation_fraction is not None:
        train, held = _divide(settings, data, hashes, read_groups(groups, len(sample.y)))
    else:
        train, held = sample.without_weightless_rows(), None
    return _with_sides(settings, data, hashes, train, held, given)


def fold(
    settings: Settings, data: Data, hashes: np.ndarray, train: np.ndarray, held: np.ndarray | None
) -> Data:
    """Split by the numbers of the rows, for a fresh preprocessor. `data` can serve again."""
    data = replace(data, preprocessor=apply.unfitted(settings.preprocessor, data.schema.layout))
    valid = None if held is None else data.train.subset(held)
    return _with_sides(settings, data, hashes, data.train.subset(train), valid)


def _with_sides(
    settings: Settings,
    data: Data,
    hashes: np.ndarray,
    train: Sample,
    held: Sample | None,
    given: Sample | None = None,
) -> Data:
    split = SplitRecord.of(data.train, hashes, train, held, data.split)
    indices = None if held is None else split.held
    return _balanced(
        settings, Data(data.schema, data.preprocessor, train, held or given, split, indices)
    )


def as_chunk(data: Data) -> Data:
    """Train on all the rows, as `partial_fit` does, and remember that for a later split."""
    train = data.train.without_weightless_rows()
    return replace(data, train=train, split=SplitRecord.of_chunk(data.train, train, data.split))


def _divide(
    settings: Settings, data: Data, hashes: np.ndarray, groups: np.ndarray | None
) -> tuple[Sample, Sample | None]:
    how, fraction = settings.validation_split, settings.validation_fraction or 0.0
    if fraction == "auto":
        fraction = auto_fraction(data.train, settings.classifies)
    classes, seeds = data.schema.target.classes, Seeds(settings.seed, torch.device("cpu"))
    generator = seeds.generator(Purpose.SPLIT)
    stratify = settings.classifies and not data.train.by_position
    copy, may_draw_globally = seeded(how, seeds.number(Purpose.SPLIT))
    with seeds.globally(Purpose.SPLIT) if may_draw_globally else nullcontext():
        train, held = divide(data.train, hashes, copy, fraction, groups, stratify, generator)
    if held is None:
        return train, None
    if data.split is not None:
        return data.split.amend(data.train, hashes, train, held, how, groups)
    if classes is None or held.y.ndim > 1:
        return train, held
    if len(lost := np.setdiff1d(targets.distinct_labels(held.y), targets.distinct_labels(train.y))):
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
