"""Decides from the first fit's y, and if need be from the module's output, what kind y is."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._data import positions, targets
from .._data.features import take
from .._data.target_spec import TargetSpec
from .._model.build import build_part
from .._model.head import main_output
from .._model.output_shape import class_axis
from .._model.probe import Example, try_module
from .._training.criteria import setting
from .._training.seeding import Purpose, Seeds
from .._training.settings import Settings
from .given import Given


def find_target(
    settings: Settings, given: Given, inputs: Any, declared: np.ndarray | None
) -> TargetSpec:
    """`inputs` are X as the module takes it, or None if a preprocessor comes between."""
    net = settings.net
    if not settings.classifies:
        if given.y is None and net.criterion == "module":
            return TargetSpec((), is_absent=True)
        return TargetSpec.of_values(given.y, net.has_own_criterion)
    labels = positions.as_array(given.y)
    if labels.shape[1:] in ((), (1,)):
        if settings.is_chunk and declared is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        labels = labels.ravel()
    elif net.module is not None:
        if target := _by_position(settings, given, labels, inputs, declared):
            return target
    elif labels.ndim > 2 or (labels == positions.PADDING).any():
        raise ValueError(
            "y has a label for each position of a row, which the built-in module cannot predict. "
            "Pass a module whose output has the axes of y and one for the classes."
        )
    # The user's own y has the names for a message. A column gets its warning when it is read again.
    y = labels if labels.ndim < len(getattr(given.y, "shape", "..")) else given.y
    return TargetSpec.of_labels(targets.read_labels(y, "y", net.has_own_criterion), declared)


def _by_position(
    settings: Settings, given: Given, labels: np.ndarray, inputs: Any, declared: Any
) -> TargetSpec | None:
    net, found = settings.net, given.labels or positions.distinct(labels)
    found |= set() if declared is None else set(declared.tolist())
    ignored = net.routed.get("criterion__ignore_index", setting(net.criterion, "ignore_index"))
    ignored = positions.IGNORED if ignored is None else ignored
    n_classes = max(2, len(found - {positions.IGNORED, positions.PADDING, ignored}))
    y, output = _first_rows(given, labels), None
    if inputs is not None:
        x = inputs if given.first else take(inputs, slice(len(y)))
        output = _peek(settings, Example(x, y), n_classes)
    is_table = labels.ndim == 2 and positions.PADDING not in found
    if is_table and not _has_positions(found, labels.shape[1], output, net.has_own_criterion):
        return None
    axis = None if output is None else class_axis(output, y.shape, (n_classes, 1))
    n_outputs = 0 if output is None or axis is None else output.shape[axis]
    return TargetSpec.of_positions(labels.shape[1:], found, ignored, n_outputs)


def _has_positions(found: set[Any], width: int, output: Tensor | None, may_miss: bool) -> bool:
    """A matrix of 0 and 1 is multilabel, unless the module has several outputs for each cell."""
    others = {label for label in found if label == label} - {0, 1}
    is_binary = all(may_miss and not isinstance(label, str) and label < 0 for label in others)
    if output is None:
        return not is_binary
    if math.prod(output.shape[1:]) == width:  # one logit for each cell
        return others == {positions.IGNORED} and not may_miss
    return output.ndim > 2


def _first_rows(given: Given, labels: np.ndarray) -> np.ndarray:
    """Return stand-ins for the first rows' labels, in the shape that their batch gives them."""
    first = labels[: 2 if given.first is None else given.first.n_rows]
    codes = np.where(first == positions.PADDING, positions.PADDING, 0)
    return positions.placed(codes, given.first and given.first.present)


def _peek(settings: Settings, example: Example, n_classes: int) -> Tensor | None:
    """Build a module only to see its output. If that fails, the real one will say why."""
    net = settings.net
    shape: Any = getattr(example.x, "shape", ())
    prefix, cpu = "module__", torch.device("cpu")
    options = {k.removeprefix(prefix): v for k, v in net.routed.items() if k.startswith(prefix)}
    sizes = {"n_features": shape[1] if len(shape) > 1 else None, "n_outputs": n_classes}
    needed = [{"labels": torch.from_numpy(example.y)}] * (net.criterion == "module")
    with Seeds(settings.seed, cpu).globally(Purpose.READ), torch.inference_mode(False):
        for labels in ({}, *needed):
            with suppress(TypeError, ValueError):
                module = build_part("module", net.module, options, sizes, {}).to(cpu)
                return main_output(try_module(module, example, cpu, labels)[1])
    return None
