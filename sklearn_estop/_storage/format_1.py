"""Upgrades format 1, whose pickles named private classes, to format 2."""

import math
import pkgutil
import sys
from contextlib import suppress
from dataclasses import fields
from types import ModuleType
from typing import Any

from torch import nn

from .._data.schema import Layout
from .._mlp import MLP
from ..rules._convergence import Tolerance
from ..rules._generalisation import Patience
from ..rules._monitor import as_rules
from ..rules._record import Epoch
from ..rules._settings import StopSettings
from .plain import optimizer_state, to_plain

# Each path that has gone, and what stands for it. None is a shell.
_MOVED = {
    "_data.column_kinds": {"Kind": "sklearn_estop._preparation.column_kinds:Kind"},
    "_data.earlier_split": {"EarlierSplit": None},
    "_data.encoders": {"CategoryEncoder": None, "NumberEncoder": None},
    "_data.layout": {"Layout": None},
    "_data.preparation": {"TablePreparation": "sklearn_estop:TablePreparation"},
    "_training.inputs": {"InputTypes": None},
    "_training.mlp": {"GatedLinear": "sklearn_estop:MLP.GatedLinear", "MLP": "sklearn_estop:MLP"},
    "_training.net": {"Net": "sklearn_estop._training.skorch.net:Net"},
    "_training.probe": {"Profile": None},
    "_training.task": {"Ending": "sklearn_estop._model.activation:Activation", "Task": None},
}
_NEW_PARAMETERS = {
    **dict.fromkeys(("collate_fn", "augment", "micro_batch_size")),
    "num_workers": 0,
    "precision": "float32",
    "check_every": "auto",
    "resume": False,
}


class _Shell:
    """Takes the attributes of an object whose class has gone."""


class _GoneModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        classes: Any = _MOVED[self.__name__.removeprefix("sklearn_estop.")]
        if name not in classes:
            raise AttributeError(name)
        return pkgutil.resolve_name(classes[name]) if classes[name] else _Shell


for _path in _MOVED:
    sys.modules[f"sklearn_estop.{_path}"] = _GoneModule(f"sklearn_estop.{_path}")


def _preparation(state: dict[str, Any]) -> dict[str, Any]:
    if "sparse_scaler_" in state:
        state["sparse_scale_"] = getattr(state.pop("sparse_scaler_"), "scale_", None)
    if "positions_" in state:
        state["positions_"] = {str(kind): at for kind, at in state["positions_"].items()}
        state |= {name: vars(state[name]) for name in ("numbers_", "categories_")}
    return state


def _net(state: dict[str, Any]) -> dict[str, Any]:
    given, profile, optimizer = state.pop("given_"), state.pop("profile_"), state["optimizer_"]
    routed = {name: value for name, value in given.items() if "__" in name}
    settings = {name: value for name, value in given.items() if name not in routed}
    if settings["module"] is MLP:
        settings["module"] = None
    inputs = vars(profile.types) | {"row_floats": profile.row_floats}
    inputs["device"] = state.pop("home_", inputs["device"])
    head = {"n_outputs": profile.width, "activation": str(profile.ending)}
    parts = [
        part for part in (state["module_"], state["criterion_"]) if isinstance(part, nn.Module)
    ]
    del state["lowest_losses_"]
    return {
        "module": state["module_"],
        "inputs": to_plain(inputs),
        "head": vars(state.pop("task")) | head,
        "settings": settings | {"routed": routed},
        **{name: state.pop(name) for name in ("n_features", "n_rows", "batch_size")},
        "criterion": state["criterion_"],
        "optimizer": to_plain(optimizer_state(optimizer, [*nn.ModuleList(parts).parameters()])),
        "callbacks": state["callbacks_"],
        "optimizer_stand_in": optimizer,
        "history": list(state["history_"]),
        "attributes": state,  # a net takes only those that it has not made itself
    }


def _estimator(state: dict[str, Any]) -> dict[str, Any]:
    state = _NEW_PARAMETERS | state
    with suppress(TypeError, ValueError):  # parameters may have been set to anything
        if state["patience"] == "auto" and state["validation_fraction"] is not None:
            longer = Patience("auto", state["min_delta"])  # what "auto" meant
            state |= {"patience": None, "rules": [longer, *as_rules(state["rules"])]}
    if "net_" not in state:
        return state
    net = state.pop("net_").__getstate__()  # it has upgraded itself, as has the preprocessor
    history, n_iter = state.pop("history_"), state.pop("n_iter_")
    validated = state.pop("validation_scores_") is not None
    norm, path = net["attributes"].pop("initial_grad_norm_", None), state.pop("snapshot_path_")
    report = {
        "history": history,
        "n_iter": n_iter,
        "best_iter": state.pop("best_iter_"),
        **dict.fromkeys(("n_steps", "best_step")),  # they were not counted
        "best_score": state.pop("best_validation_score_"),
        "reason": str(state.pop("stop_reason_")),
        "message": state.pop("stop_message_"),
        "validated": validated,
        "scored": state["scoring"] != "loss",
        "initial_grad_norm": norm,
        "snapshot_path": path and str(path),
        **_replay(state, _last_epochs(history, n_iter, norm), validated),
    }
    split = state.pop("_earlier_split", None)
    layout = vars(state.pop("_layout"))
    if hasattr(state["preprocessor_"], "_expect"):  # our own, which did not know the names
        state["preprocessor_"]._expect(Layout(**layout | {"n_features": None}))
    state["_fitted"] = {
        "layout": layout | {"n_features": state.pop("n_features_in_", None)},
        "target": {
            "shape": state.pop("_target_shape"),
            "classes": state.pop("classes_", None),
            "label_dtype": str(state.pop("_label_dtype")) if "_label_dtype" in state else None,
        },
        "has_pairs": False,
        "preprocessor": state.pop("preprocessor_"),
        "net": net,
        "seed": state.pop("_seed"),
        "split": split and vars(split),
        "validation_indices": state.pop("validation_indices_"),
        "report": report,
        "refitted": state.pop("_was_refitted", False),
    }
    return {k: v for k, v in state.items() if k not in ("loss_curve_", "feature_names_in_")}


def _last_epochs(history: dict[str, list], n_iter: int, norm: float | None) -> list[Epoch]:
    rows = [dict(zip(history, row, strict=True)) for row in zip(*history.values(), strict=True)]
    earlier = (row.get("valid_score", math.nan) for row in rows[:-n_iter])
    incumbent = max(filter(math.isfinite, earlier), default=None)
    return [
        Epoch(
            number,
            row["train_loss"],
            valid_score=row.get("valid_score"),
            best_before=incumbent,
            grad_ratio=row.get("grad_norm", math.nan) / (norm or math.nan),
            param_change=row.get("param_change"),
        )
        for number, row in enumerate(rows[-n_iter:], 1)
    ]


def _replay(params: dict[str, Any], epochs: list[Epoch], validated: bool) -> dict[str, Any]:
    """Format 1 did not store what the rules saw, so work it out from the stored parameters."""
    with suppress(TypeError, ValueError):  # they may have been set to anything since the fit
        stops = {field.name: params[field.name] for field in fields(StopSettings)}
        stops["rules"] = [
            r for r in as_rules(stops["rules"]) if isinstance(r, Patience | Tolerance)
        ]
        monitor = StopSettings(**stops).monitor(validated)
        for epoch in epochs:
            monitor.update(epoch)
        return {"waited": monitor.waited(epochs[-1]), "measures": monitor.measures(len(epochs))}
    return {"waited": 0, "measures": {}}


UPGRADES = {"estimator": _estimator, "net": _net, "preparation": _preparation}
