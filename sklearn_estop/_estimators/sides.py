"""Fits the preprocessor, and makes each side of the split a source of batches."""

from functools import partial
from typing import Any

import numpy as np

from .._data.features import disk_arrays
from .._data.lazy import Lazy
from .._data.sample import Sample
from .._loading.stream import Stream
from .._preparation import apply
from .._preparation.transformer import TablePreparation
from .._training.batches import Batches
from .._training.batches.arrays import ArrayBatches
from .._training.batches.disk import DiskBatches
from .._training.batches.items import ItemBatches, StreamBatches
from .._training.settings import Settings
from .reading import Data


def training_batches(settings: Settings, data: Data, rng: np.random.Generator | None) -> Batches:
    """With `rng`, the preprocessor is yet to be fitted."""
    side, preprocessor, target = data.train, data.preprocessor, data.schema.target
    if rng is None or preprocessor is None:
        return batches_of(settings, data, side)
    if not isinstance(side.features, Lazy):
        return _of_arrays(apply.fit_transform(preprocessor, side, target, rng), side)
    batches: Any = batches_of(settings, data, side)
    X, y = batches.rows_to_fit_on(apply.ROWS_TO_FIT_ON)
    if type(preprocessor) is TablePreparation and len(y) < len(side.y):
        preprocessor.set_params(drop_constant=False)
    some = Sample(X, apply.read_for(preprocessor, X), y, None)
    apply.fit_transform(preprocessor, some, target, rng)
    return batches


def batches_of(settings: Settings, data: Data, side: Sample) -> Batches:
    if not isinstance(side.features, Lazy):
        return _of_arrays(apply.transform(data.preprocessor, side.features, side.rows), side)
    prepare = partial(apply.transform_batch, data.preprocessor)
    read = data.schema.target.reader(may_miss=settings.net.has_own_criterion)

    def read_y(given: Any) -> np.ndarray:
        settings.net.check_y(y := read(given))
        return y

    if isinstance(side.features, Stream):
        batches: ItemBatches = StreamBatches(side, prepare, read_y, trains=side is data.train)
    else:
        batches = ItemBatches(side, prepare, read_y)
    if side is data.train:
        batches.learn_y()
    return batches


def _of_arrays(X: Any, side: Sample) -> Batches:
    X = apply.for_many_passes(X, side.features)
    return (DiskBatches if disk_arrays(X) else ArrayBatches)(X, side.y, side.weight)
