"""The result of fitting, which an estimator swaps in whole, and its stored form."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._data.schema import Layout, Schema
from .._data.split_record import SplitRecord
from .._data.target_spec import TargetSpec
from .._model.model import Model
from .._preparation.transformer import TablePreparation
from .._training.report import Report
from .._training.skorch.net import Net
from .._training.skorch.saved import SavedNet
from ..rules import StopReason

#: The estimator's attributes that `Fit.attributes` may give.
ATTRIBUTES = {
    *("module_", "preprocessor_", "classes_", "n_features_in_", "feature_names_in_"),
    *("n_iter_", "best_iter_", "stop_reason_", "stop_message_", "history_", "loss_curve_"),
    *("validation_scores_", "best_validation_score_", "validation_indices_", "snapshot_path_"),
    *("n_steps_", "best_step_"),
}


class LazyNet:
    """A net, or its state until it is asked for. So loading and predicting build no optimizer."""

    def __init__(self, net: Net | SavedNet) -> None:
        self._net = net

    def get(self) -> Net:
        if isinstance(saved := self._net, SavedNet):
            self._net = net = Net.restore(saved)
            return net
        return saved

    def saved(self) -> SavedNet:
        return net if isinstance(net := self._net, SavedNet) else net.save()


@dataclass(frozen=True, eq=False)
class Fit:
    """The model predicts; the rest says how it came about, and lets training go on.

    Only the fit that a scorer sees in mid-epoch has no `report`.
    """

    model: Model
    net: LazyNet
    seed: int
    split: SplitRecord | None
    validation_indices: np.ndarray | None
    report: Report | None
    refitted: bool

    def attributes(self) -> dict[str, Any]:
        model, layout, report = self.model, self.model.schema.layout, self.report
        names = np.array(layout.names, dtype=object) if layout.feature_names else None
        optional = {
            "classes_": model.schema.target.classes,
            "n_features_in_": layout.n_features,
            "feature_names_in_": names,
        }
        found = {name: value for name, value in optional.items() if value is not None} | {
            "module_": model.predictor.module,
            "preprocessor_": model.preprocessor,
            "validation_indices_": self.validation_indices,
        }
        if report is None:
            return found
        return found | {
            "n_iter_": report.n_iter,
            "best_iter_": report.best_iter,
            "n_steps_": report.n_steps,
            "best_step_": report.best_step,
            "stop_reason_": StopReason.named(report.reason),
            "stop_message_": report.message,
            "history_": report.history,
            "loss_curve_": list(report.history["train_loss"]),
            "validation_scores_": list(report.history["valid_score"]) if report.validated else None,
            "best_validation_score_": report.best_score,
            "snapshot_path_": report.snapshot_path and Path(report.snapshot_path),
        }

    def on(self, device: torch.device) -> Fit:
        if device == self.model.predictor.inputs.device:
            return self
        saved = replace(self.net.saved(), predictor=self.model.predictor).on(device)
        return replace(
            self, model=replace(self.model, predictor=saved.predictor), net=LazyNet(saved)
        )

    def to_plain(self) -> dict[str, Any]:
        """Return plain data and the user's own objects."""
        model = self.model
        is_ours = type(preprocessor := model.preprocessor) is TablePreparation
        return {name: value for name, value in vars(self).items() if name != "model"} | {
            "layout": vars(model.schema.layout),
            "target": vars(model.schema.target),
            "has_pairs": model.schema.has_pairs,
            "preprocessor": preprocessor.__getstate__() if is_ours else preprocessor,
            "net": replace(self.net.saved(), predictor=model.predictor).to_plain(),
            "split": self.split and vars(self.split),
            "report": self.report and vars(self.report),
        }

    @classmethod
    def from_plain(cls, stored: dict[str, Any]) -> Fit:
        saved, preprocessor = SavedNet.from_plain(stored["net"]), stored["preprocessor"]
        if isinstance(preprocessor, dict):
            preprocessor = TablePreparation()
            preprocessor.__setstate__(stored["preprocessor"])
        layout, target = Layout(**stored["layout"]), TargetSpec(**stored["target"])
        schema = Schema(layout, target, stored["has_pairs"])
        return cls(
            Model(schema, preprocessor, saved.predictor),
            LazyNet(saved),
            stored["seed"],
            stored["split"] and SplitRecord(**stored["split"]),
            stored["validation_indices"],
            stored["report"] and Report(**stored["report"]),
            stored["refitted"],
        )
