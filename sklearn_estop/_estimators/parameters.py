"""Checks the parameters before training, and reads them into `Settings`."""

import difflib
import inspect
import math
import os
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer_names
from sklearn.utils import check_random_state
from skorch.callbacks import Callback

from .._loading.items import Loading
from .._mlp import MLP
from .._preparation.transformer import TablePreparation
from .._training.files import lasting_seed
from .._training.settings import NetSettings, Settings
from .._warnings import warn
from ..rules._monitor import as_rules
from ..rules._rule import is_count, is_number, require
from ..rules._settings import StopSettings
from .criterion import check_criterion, read_criterion
from .fit import Fit

ROUTED = ("module", "criterion", "optimizer", "callbacks")

_FOREIGN = {
    "max_epochs": "max_iter",
    "epochs": "max_iter",
    "n_epochs": "max_iter",
    "n_iter_no_change": "patience",
    "early_stopping_rounds": "patience",
    "early_stopping": "patience and validation_fraction (early stopping is on by default)",
    "train_split": "validation_fraction, validation_split, or X_val in fit",
    "validation_data": "X_val and y_val in fit",
    "val_check_interval": "check_every",
    "eval_steps": "check_every",
    "resume_from_checkpoint": "resume=True with snapshot_dir",
    "ckpt_path": "resume=True with snapshot_dir",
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
    "quantile": "criterion__quantile",
    "hidden_layer_sizes": "module__hidden_layer_sizes",
    "activation": "module__activation",
    "dropout": "module__dropout",
    "seed": "random_state",
    "shuffle": "nothing: the training rows are shuffled in every epoch",
    "iterator_train__shuffle": "nothing: the training rows are shuffled in every epoch",
    "iterator_train__batch_size": "batch_size",
    "iterator_valid__batch_size": "micro_batch_size, if validation's own chunks are too large",
    "iterator_train__collate_fn": "collate_fn, which gets the x of each item",
    "iterator_valid__collate_fn": "collate_fn, which gets the x of each item",
    "iterator_train__num_workers": "num_workers",
    "iterator_valid__num_workers": "num_workers",
    "data_collator": "collate_fn",
    "accumulate_grad_batches": "a larger batch_size, with micro_batch_size",
    "gradient_accumulation_steps": "a larger batch_size, with micro_batch_size",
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
        lambda v: _among(v, "auto", None) or (is_number(v) and 0 < v < 1),
        'a number between 0 and 1, both excluded, "auto" or None',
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
    "check_every": (
        lambda v: is_count(v) or _among(v, "auto", "epoch"),
        '"auto", "epoch" or a number of steps >= 1',
    ),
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
    "collate_fn": (lambda v: v is None or callable(v), "None or a function of a list of items"),
    "augment": (lambda v: v is None or callable(v), "None or a function from (x, y) to (x, y)"),
    "num_workers": (lambda v: is_count(v, 0), "an int >= 0"),
    "precision": (
        lambda v: _among(v, "float32", "bfloat16", "float16"),
        '"float32", "bfloat16" or "float16"',
    ),
    "micro_batch_size": (lambda v: v is None or is_count(v), "an int >= 1 or None"),
    "snapshot_dir": (lambda v: v is None or isinstance(v, str | os.PathLike), "a path or None"),
    "resume": _FLAG,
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


def declared_parameters(kind: type) -> list[str]:
    arguments = inspect.signature(kind).parameters.values()
    return [argument.name for argument in arguments if argument.kind != argument.VAR_KEYWORD]


def _routed_parameters(estimator: Any) -> dict[str, Any]:
    return {k: v for k, v in estimator.get_params(deep=False).items() if is_routed(k)}


def check_parameters(estimator: Any) -> None:
    declared = declared_parameters(type(estimator))
    for name, value in estimator.get_params(deep=False).items():
        if name not in declared and not is_routed(name):
            raise unknown_parameter(name, declared)
        if name in _ALLOWED:
            holds, allowed = _ALLOWED[name]
            require(holds(value), name, value, allowed)
    check_criterion(estimator.criterion, _routed_parameters(estimator), is_classifier(estimator))
    if estimator.resume and estimator.snapshot_dir is None:
        raise ValueError(
            "resume=True needs a folder to keep the run in, but snapshot_dir=None. Set "
            "snapshot_dir to a path."
        )


def choose_device(device: Any) -> torch.device:
    if _among(device, "auto"):
        device = next((gpu for gpu in ("cuda", "mps") if getattr(torch, gpu).is_available()), "cpu")
    try:
        chosen = torch.device(device)
        torch.empty(0, device=chosen)
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        raise ValueError(
            f'device must be "cpu", "auto" or a torch device that this machine has, such as '
            f'"cuda"; got device={device!r} ({error}).'
        ) from None
    return chosen


def has_builtin_module(estimator: Any) -> bool:
    return estimator.module is None or estimator.module is MLP or isinstance(estimator.module, MLP)


def warn_of_unused_validation_settings(settings: Settings) -> None:
    """For a fit that is asked to hold no rows out, and is given none."""
    for name, default in (("scoring", "loss"), ("validation_split", "random")):
        if not _among(value := getattr(settings, name), default):
            warn(
                f"{name}={value!r} has no effect, because validation_fraction=None holds no rows "
                f"out. Set validation_fraction to a share, or leave {name} at {default!r}."
            )


def read_stop_settings(estimator: Any) -> StopSettings:
    return StopSettings(
        max_iter=estimator.max_iter,
        patience=estimator.patience,
        min_delta=estimator.min_delta,
        min_iter=estimator.min_iter,
        tol=estimator.tol,
        grad_tol=estimator.grad_tol,
        param_tol=estimator.param_tol,
        tol_patience=estimator.tol_patience,
        max_time=estimator.max_time,
        rules=tuple(as_rules(estimator.rules)),
    )


def read_check_every(estimator: Any) -> Any:
    is_auto = _among(estimator.check_every, "auto")
    counts_epochs = is_auto and read_stop_settings(estimator).counts_checks
    return "epoch" if counts_epochs else estimator.check_every


def read_settings(
    estimator: Any, earlier: Fit | None, groups: Any = None, may_resume: bool = True
) -> Settings:
    """Check and freeze the parameters. A fit that continues another keeps its seed."""
    started = time.perf_counter()
    check_parameters(estimator)
    resumes = may_resume and bool(estimator.resume)
    seed = estimator.random_state if earlier is None else earlier.seed
    if not isinstance(seed, int | np.integer):
        is_open, seed = seed is None, check_random_state(seed).randint(2**31)
        seed = lasting_seed(estimator.snapshot_dir, seed) if is_open and resumes else seed
    criterion, routed = read_criterion(estimator.criterion, _routed_parameters(estimator))
    net = NetSettings(
        module=None if estimator.module is MLP else estimator.module,
        criterion=criterion,
        optimizer=estimator.optimizer,
        lr=estimator.lr,
        max_epochs=estimator.max_iter,
        callbacks=list(estimator.callbacks or []),
        routed=routed,
    )
    if (preprocessor := estimator.preprocessor) == "auto":
        # A trend is judged by leaving single rows out, which flatters it where they come in groups.
        trend = net.takes_a_trend(is_classifier(estimator)) and groups is estimator.augment is None
        trend |= hasattr(net.module, "trend")  # a fitted MLP reads it from its last inputs
        preprocessor = TablePreparation(trend=trend) if has_builtin_module(estimator) else None
    return Settings(
        net=net,
        stop=read_stop_settings(estimator),
        classifies=is_classifier(estimator),
        seed=int(seed),
        started=started,
        device=choose_device(estimator.device),
        batch_size=estimator.batch_size,
        weight_averaging=estimator.weight_averaging,
        compile=estimator.compile,
        snapshot_dir=estimator.snapshot_dir,
        resume=resumes,
        is_seeded=estimator.random_state is not None,
        check_every=read_check_every(estimator),
        validation_fraction=estimator.validation_fraction,
        validation_split=estimator.validation_split,
        scoring=estimator.scoring,
        preprocessor=preprocessor,
        class_weight=getattr(estimator, "class_weight", None),
        scale_target=getattr(estimator, "scale_target", False),
        refit=estimator.refit,
        loading=Loading(estimator.collate_fn, int(estimator.num_workers)),
        augment=estimator.augment,
        precision=estimator.precision,
        micro_batch_size=estimator.micro_batch_size and int(estimator.micro_batch_size),
    )
