"""Checks the parameters before training, and turns the stop parameters into rules."""

import difflib
import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from sklearn.metrics import get_scorer_names
from skorch.callbacks import Callback

from .. import rules
from ..rules._monitor import Monitor, as_rules
from ..rules._rule import is_count, is_number, require

ROUTED = ("module", "criterion", "optimizer", "callbacks")
#: These decide when a run ends, and have no effect on its path.
STOP_PARAMETERS = (
    *("patience", "min_delta", "min_iter", "tol", "grad_tol", "param_tol", "tol_patience"),
    *("max_iter", "rules"),
)
_AUTO_GRAD_TOL = 1e-4

_FOREIGN = {
    "max_epochs": "max_iter",
    "epochs": "max_iter",
    "n_epochs": "max_iter",
    "n_iter_no_change": "patience",
    "early_stopping_rounds": "patience",
    "early_stopping": "patience and validation_fraction (early stopping is on by default)",
    "train_split": "validation_fraction, validation_split, or X_val in fit",
    "validation_data": "X_val and y_val in fit",
    "monitor": "scoring",
    "mode": "scoring (a scorer's higher values are better)",
    "threshold": "min_delta",
    "min_epochs": "min_iter",
    "start_from_epoch": "min_iter",
    "load_best": "nothing: the best weights always come back",
    "restore_best_weights": "nothing: the best weights always come back",
    "learning_rate": "lr",
    "learning_rate_init": "lr",
    "solver": "optimizer",
    "alpha": "optimizer__weight_decay",
    "weight_decay": "optimizer__weight_decay",
    "momentum": "optimizer__momentum",
    "loss": "criterion",
    "hidden_layer_sizes": "module__hidden_layer_sizes",
    "activation": "module__activation",
    "dropout": "module__dropout",
    "seed": "random_state",
    "shuffle": "nothing: the training rows are shuffled in every epoch",
    "iterator_train__shuffle": "nothing: the training rows are shuffled in every epoch",
    "iterator_train__batch_size": "batch_size",
    "iterator_valid__batch_size": "nothing: validation chooses its own chunks",
}


def _is_flag(value: object) -> bool:
    return isinstance(value, bool | np.bool_)


def _among(value: object, *choices: str | None) -> bool:
    return (value is None or isinstance(value, str)) and value in choices


def _is_finite(value: Any) -> bool:
    return is_number(value) and math.isfinite(value)


def _is_callback(item: Any) -> bool:
    if isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], str):
        item = item[1]
    return isinstance(item, Callback) or (isinstance(item, type) and issubclass(item, Callback))


def _is_class_weight(value: Any) -> bool:
    tables = value if isinstance(value, list) else [value]
    return all(isinstance(t, Mapping) and all(map(_is_finite, t.values())) for t in tables)


_FLAG = _is_flag, "True or False"
_FLAG_OR_AUTO = lambda v: _is_flag(v) or _among(v, "auto"), 'True, False or "auto"'
_TOLERANCE = lambda v: v is None or _is_finite(v), "a number >= 0 or None"
_ALLOWED: dict[str, tuple[Callable[[Any], bool], str]] = {
    "module": (
        lambda v: v is None or callable(v),
        "None, or a torch.nn.Module instance, class or factory",
    ),
    "criterion": (lambda v: v is None or callable(v), "None, or a torch loss class or instance"),
    "optimizer": (
        lambda v: v is None or callable(v),
        "None or an optimizer class such as torch.optim.SGD (not an instance or a name)",
    ),
    "lr": (lambda v: _among(v, "auto") or _is_finite(v), 'a number >= 0 or "auto"'),
    "batch_size": (
        lambda v: _among(v, "auto") or (is_count(v, -1) and v != 0),
        'an int >= 1, -1 for the full batch, or "auto"',
    ),
    "callbacks": (
        lambda v: v is None or (isinstance(v, list | tuple) and all(map(_is_callback, v))),
        "None or a list of skorch callbacks (scikit-learn's go to set_callbacks)",
    ),
    "validation_fraction": (
        lambda v: v is None or (is_number(v) and 0 < v < 1),
        "a number between 0 and 1, both excluded, or None",
    ),
    "validation_split": (
        lambda v: (
            _among(v, "random", "tail") or (hasattr(v, "split") and not isinstance(v, str | type))
        ),
        '"random", "tail" or a scikit-learn splitter (the share is validation_fraction)',
    ),
    "scoring": (
        lambda v: callable(v) or _among(v, "loss") or _among(v, *get_scorer_names()),
        '"loss", a name from sklearn.metrics.get_scorer_names(), or scorer(estimator, X, y)',
    ),
    "patience": (lambda v: is_count(v) or _among(v, "auto", None), 'an int >= 1, "auto" or None'),
    "min_delta": (_is_finite, "a number >= 0"),
    "min_iter": (lambda v: is_count(v, 0), "an int >= 0"),
    "tol": _TOLERANCE,
    "grad_tol": (
        lambda v: _among(v, "auto", None) or _is_finite(v),
        'a number >= 0, "auto" or None',
    ),
    "param_tol": _TOLERANCE,
    "tol_patience": (is_count, "an int >= 1"),
    "max_iter": (is_count, "an int >= 1"),
    "max_time": (lambda v: v is None or (is_number(v) and v > 0), "seconds > 0, or None"),
    "weight_averaging": _FLAG_OR_AUTO,
    "refit": _FLAG,
    "preprocessor": (
        lambda v: (
            _among(v, "auto", None) or (hasattr(v, "fit_transform") and not isinstance(v, type))
        ),
        '"auto", None or a transformer instance',
    ),
    "scale_target": _FLAG_OR_AUTO,
    "class_weight": (
        lambda v: _among(v, "balanced", None) or _is_class_weight(v),
        'None, "balanced" or a dict of weights >= 0 by label',
    ),
    "snapshot_dir": (lambda v: v is None or isinstance(v, str | os.PathLike), "a path or None"),
    "compile": _FLAG,
    "warm_start": _FLAG,
    "random_state": (
        lambda v: v is None or is_count(v, 0) or isinstance(v, np.random.RandomState),
        "an int >= 0, a numpy.random.RandomState or None",
    ),
    "verbose": (lambda v: _is_flag(v) or is_count(v, 0), "a bool or an int >= 0"),
}


def is_routed(name: str) -> bool:
    """Whether the name is like `module__dropout`, which goes to a part of the net."""
    prefix, _, rest = name.partition("__")
    return prefix in ROUTED and bool(rest)


def unknown_parameter(name: str, known: Iterable[str]) -> ValueError:
    prefix, _, rest = name.partition("_")
    owner, _, nested = name.partition("__")
    # Names such as iterator_train__x resemble one another whatever x is.
    cutoff = 0.95 if nested else 0.7
    close = difflib.get_close_matches(name, [*known, *_FOREIGN], n=1, cutoff=cutoff)
    if name not in _FOREIGN and prefix in ROUTED and rest:
        advice = f"Did you mean {prefix}__{rest.lstrip('_')}, with two underscores?"
    elif nested and (meant := difflib.get_close_matches(owner, ROUTED, n=1, cutoff=0.7)):
        advice = f"Did you mean {meant[0]}__{nested}?"
    elif owner == "preprocessor":
        advice = "Set it on the preprocessor itself, or through set_params."
    elif close:
        advice = f"In its place use {_FOREIGN.get(close[0], close[0])}."
    else:
        advice = f"The parameters are {sorted(known)}."
    return ValueError(f"Invalid parameter {name!r}. {advice}")


def check_parameters(params: Mapping[str, Any], declared: Iterable[str]) -> None:
    declared = list(declared)
    for name, value in params.items():
        if name not in declared and not is_routed(name):
            raise unknown_parameter(name, declared)
        if name in _ALLOWED:
            holds, allowed = _ALLOWED[name]
            require(holds(value), name, value, allowed)
    as_rules(params.get("rules"))  # a subclass may declare fewer parameters
    choose_device(params.get("device", "cpu"))


def choose_device(device: Any) -> torch.device:
    if _among(device, "auto"):
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device)
        torch.empty(0, device=chosen)
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        raise ValueError(
            f'device must be "cpu", "auto" or a torch device that this machine has, such as '
            f'"cuda"; got device={device!r} ({error}).'
        ) from None
    return chosen


def build_monitor(params: Mapping[str, Any], validated: bool) -> Monitor:
    """Build the rules that the stop parameters stand for."""
    chosen = as_rules(params["rules"])
    for rule in chosen:
        if "valid_loss" in rule.needs and not validated:
            raise ValueError(
                f"The rule {rule!r} reads the validation loss, but this fit holds no rows out. "
                "Set validation_fraction, pass X_val, or remove the rule."
            )
    if validated and params["patience"] is not None:
        chosen.insert(0, rules.Patience(params["patience"], params["min_delta"]))
    tolerances = {
        rules.GradTol: params["grad_tol"],
        rules.Tol: params["tol"],
        rules.ParamTol: params["param_tol"],
    }
    if _among(params["grad_tol"], "auto"):
        tolerances[rules.GradTol] = None if validated else _AUTO_GRAD_TOL
    chosen += [
        rule(tol, params["tol_patience"]) for rule, tol in tolerances.items() if tol is not None
    ]
    if params["max_time"] is not None:
        chosen.append(rules.MaxTime(params["max_time"]))
    return Monitor([*chosen, rules.MaxIter(params["max_iter"])], params["min_iter"])
