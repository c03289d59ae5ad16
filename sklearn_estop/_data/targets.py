"""The one place where y and the weights come in."""

import math
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.utils import column_or_1d
from sklearn.utils.class_weight import compute_sample_weight

from .._memory import require_room
from .._warnings import warn
from .cells import as_text
from .columnar import code_type
from .features import indexable
from .frames import factorized, is_frame, is_series
from .table import read_array, read_frame

_ID_LIKE_FROM_CLASSES = 200


def as_array(y: Any, name: str) -> np.ndarray:
    if y is None:
        raise ValueError(f"This estimator requires y to be passed, but the target {name} is None.")
    y = indexable(y)
    if sparse.issparse(y):
        what = f"As a dense array, {name} of shape {y.shape}"
        require_room(math.prod(y.shape) * (y.dtype.itemsize + 3), what, "Use fewer of its columns.")
        y = y.toarray()
    try:
        array = _sharing_texts(y)
    except ValueError as error:
        raise ValueError(
            f"The rows of {name} differ in shape. Pad them with NaN, and pass a criterion of your "
            "own that leaves those out."
        ) from error
    if array.dtype.kind == "U" and isinstance(y, list) and {*map(type, y)} - {str, np.str_}:
        array = np.array(y, dtype=object)  # or NaN among text would become the label "nan"
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    if not array.ndim or 0 in array.shape[1:]:
        raise ValueError(f"{name} must have a value in each row; got shape {array.shape}.")
    return array


def _sharing_texts(y: Any) -> np.ndarray:
    """As `np.asarray`, which would make a new string for each row of a pandas column."""
    is_pandas = nw.dependencies.is_pandas_series(y)
    if is_pandas and y.dtype.kind in "OU" and y.dtype != object and (found := factorized(y)):
        distinct, places = found
        if all(cell is None or type(cell) is str for cell in distinct):
            return np.array(distinct, dtype=object).take(places)
    return np.asarray(y)


def _refuse_missing(missing: np.ndarray, y: Any, name: str) -> None:
    if missing.any():
        column = y.name if is_series(y) else None
        if is_frame(y):
            first = int(missing.reshape(y.shape).any(axis=0).argmax())
            column = read_frame(y).columns[first].name
        where = "" if column in (None, "") else f" of column {column!r}"
        rows = np.flatnonzero(missing.reshape(len(missing), -1).any(axis=1))
        raise ValueError(
            f"{name} contains NaN, infinity or a blank in {len(rows)} row(s){where}, first at "
            f"positions {rows[:5].tolist()}. Drop these rows; in a file, empty lines and "
            "title or unit rows are common causes."
        )


def read_values(
    y: Any, name: str = "y", fix: str = "Correct or drop such rows.", may_miss: bool = False
) -> np.ndarray:
    """Read a regression target or weights as floats. One column becomes shape (n,)."""
    values = as_array(y, name)
    shape = values.shape if values.shape[1:] != (1,) else values.shape[:1]
    values = values.reshape(len(values), math.prod(values.shape[1:]))
    if values.dtype.kind not in "fiub":
        table = read_frame(y) if is_frame(y) else read_array(values)
        if is_series(y) and y.name not in (None, ""):
            table = replace(table, columns=[replace(table.columns[0], name=y.name)])
        try:
            values = table.numbers(range(table.shape[1]))
        except ValueError as error:
            cause = str(error).partition(", where")[0].partition(". Replace")[0]
            raise ValueError(f"{name} must hold numbers. {cause}. {fix}") from None
    if not may_miss:
        _refuse_missing(~np.isfinite(values), y, name)
    if values.dtype not in (np.float32, np.float64):
        values = values.astype(np.float64)
    return values.reshape(shape)


def standardisation(y: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted mean and standard deviation of each column or channel, where known.

    Channels come last in a series, and second in an image.
    """
    axis = 1 if y.ndim > 3 else -1
    values = np.moveaxis(y[:, None] if y.ndim == 1 else y, axis, -1).astype(np.float64)
    values = values.reshape(-1, values.shape[-1])
    weights: Any = weight if weight is None else np.repeat(weight, len(values) // len(y))
    if (missing := ~np.isfinite(values)).any():
        values[missing] = 0.0
        weights = (~missing | missing.all(axis=0)) * (1.0 if weights is None else weights[:, None])
    center = np.average(values, axis=0, weights=weights)
    values -= center
    scale = np.sqrt(np.average(np.square(values, out=values), axis=0, weights=weights))
    constant = scale <= 4 * np.finfo(float).eps * np.abs(center)
    shape = (-1, *[1] * (y.ndim - 2) * (axis == 1))
    return center.reshape(shape), np.where(constant, 1.0, scale).reshape(shape)


def read_labels(y: Any, name: str = "y", may_miss: bool = False) -> np.ndarray:
    """Read class labels, of shape (n,), or a multilabel indicator, of shape (n, n_labels).

    If a label `may_miss`, NaN or a negative number in the indicator marks that.
    """
    labels = as_array(y, name)
    if labels.shape[1:] not in ((), (1,)):
        is_whole = labels.dtype.kind in "iub"
        indicator = labels if is_whole else read_values(y, name, may_miss=may_miss)
        known = (indicator == 0) | (indicator == 1)
        if labels.ndim > 2 or not (known | (may_miss & ~(indicator >= 0))).all():
            raise ValueError(
                f"A {name} of several columns must hold only 0 and 1 (multilabel). For several "
                "multiclass targets, wrap the estimator in MultiOutputClassifier. A label for each "
                "position takes a module of your own, whose output has one more axis than y."
            )
        if labels.dtype.kind in "fiub":
            return labels
        return indicator.astype(int) if known.all() else indicator
    labels = column_or_1d(labels, warn=True)
    if labels.dtype.kind in "OUT":
        cells = labels.tolist()
        distinct = set(cells)
        blank = {
            c for c in distinct if (not c.strip() if isinstance(c, str) else as_text(c) is None)
        }
        if blank:
            _refuse_missing(np.array([cell in blank for cell in cells]), y, name)
        texts = [isinstance(cell, str) for cell in distinct]
        if not any(texts):
            labels = np.array(cells)
        elif not all(texts):
            raise ValueError(f"{name} mixes text and numbers. Convert all its labels to one type.")
        else:
            _refuse_labels_spelt_twice(distinct, name)
    if labels.dtype.kind == "f":
        _refuse_missing(~np.isfinite(labels), y, name)
        if (labels % 1).any():
            raise ValueError(
                f"Unknown label type: {name} is continuous. Use EarlyStoppingRegressor, or "
                "convert the labels to integers or text."
            )
    return labels


def _refuse_labels_spelt_twice(labels: set[str], name: str) -> None:
    spellings: dict[str, str] = {}
    for label in sorted(labels):
        other = spellings.setdefault(unicodedata.normalize("NFC", label).strip(), label)
        if other != label:
            raise ValueError(
                f"{name} has the labels {other!a} and {label!a}, which differ only in spaces or in "
                "how an accent is stored. Spell them alike, for example with str.strip."
            )


def find_classes(labels: np.ndarray) -> np.ndarray:
    if labels.ndim == 2:
        return np.arange(labels.shape[1])
    classes = distinct_labels(labels)
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class, {classes.tolist()}; a classifier needs two or more."
        )
    return classes


def distinct_labels(labels: np.ndarray) -> np.ndarray:
    """As `np.unique`, which is several times slower on many rows of a few labels."""
    if labels.dtype == object:
        return np.unique(np.fromiter(set(labels.tolist()), object))
    are_numbered = labels.dtype.kind in "ib" and labels.min(initial=0) >= 0
    if are_numbered and int(labels.max(initial=0)) < len(labels):
        return np.flatnonzero(np.bincount(labels)).astype(labels.dtype)
    return np.unique(labels)


def is_one_hot(labels: np.ndarray) -> bool:
    return labels.ndim == 2 and len(labels) > 1 and bool((labels.sum(axis=1) == 1).all())


def warn_if_one_hot(labels: np.ndarray) -> None:
    if is_one_hot(labels):
        warn(
            "Each row of y has exactly one 1, like one-hot encoded classes, and so will each row "
            "of predict. But a y of several columns is trained as multilabel, so its probabilities "
            "need not sum to 1. For those, pass np.argmax(y, axis=1)."
        )


def refuse_ids_as_classes(n_classes: int, n_rows: int) -> None:
    if n_classes > max(_ID_LIKE_FROM_CLASSES, n_rows / 2):
        raise ValueError(
            f"y has {n_classes} classes in {n_rows} rows, so it looks like an ID or a quantity. "
            "Check that it is the right column, or use EarlyStoppingRegressor."
        )


def encode_labels(labels: np.ndarray, classes: np.ndarray, name: str = "y") -> np.ndarray:
    """Return positions in `classes`, in the smallest type that holds them."""
    if labels.ndim == 2:
        return labels.astype(np.int8 if ((labels == 0) | (labels == 1)).all() else np.float32)
    distinct = distinct_labels(labels)
    positions = {label: position for position, label in enumerate(classes.tolist())}
    if unseen := [label for label in distinct.tolist() if label not in positions]:
        raise ValueError(
            f"{name} has the labels {unseen[:10]}, which are not among the classes "
            f"{classes[:10].tolist()} that the model is trained on. Drop those rows, or train on "
            "rows of every class."
        )
    dtype = code_type(len(classes))
    if labels.dtype == object:
        return np.fromiter(map(positions.__getitem__, labels.tolist()), dtype, len(labels))
    codes = np.array([positions[label] for label in distinct.tolist()], dtype)
    return codes[np.searchsorted(distinct, labels)]


def read_weights(weight: Any, n_rows: int, name: str) -> np.ndarray | None:
    if weight is None:
        return None
    weight = indexable(weight)
    if getattr(weight, "shape", None) == ():
        weight = np.full(n_rows, weight)
    weight = read_values(weight, name).astype(np.float64, copy=False)
    if weight.shape != (n_rows,):
        raise ValueError(
            f"{name} must have shape ({n_rows},), one for each row; got {weight.shape}."
        )
    if (weight < 0).any():
        raise ValueError(f"Negative values in data passed to {name}; weights must be >= 0.")
    return weight


def weights_by_class(class_weight: Any, classes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return each row's weight under a dict of labels, or for multilabel y a list of dicts."""
    if y.ndim == 2:
        return compute_sample_weight(class_weight, y)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f'class_weight must be a dict or "balanced"; got {class_weight!r}.')
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    # As in scikit-learn, a spare key is fine once every class has one: a fold may lack a class.
    if unknown and not all(label in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown}, which are not among the classes {labels}.")
    return np.array([class_weight.get(label, 1.0) for label in labels], dtype=float)[y]


def balanced_weights(y: np.ndarray, y_train: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """Return weights for `y` that give each class of `y_train` the same total."""
    result = np.ones(len(y))
    for column, trained in zip(
        y.reshape(len(y), -1).T, y_train.reshape(len(y_train), -1).T, strict=True
    ):
        totals = np.bincount(trained, weight, minlength=int(column.max()) + 1)
        present = totals > 0
        result *= np.where(present, totals[present].mean() / np.where(present, totals, 1), 1)[
            column
        ]
    return result
