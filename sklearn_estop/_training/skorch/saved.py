"""A net's state apart from the net: what a warm start continues from, and a pickle holds."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..._model.activation import Activation
from ..._model.copying import copy_module
from ..._model.head import Head
from ..._model.inputs import InputSpec
from ..._model.predictor import Predictor
from ..._storage import plain, stamped, upgraded
from ..settings import NetSettings
from .callbacks import copy_callbacks

_CPU = torch.device("cpu")


@dataclass(frozen=True, eq=False)
class SavedNet:
    """Shares its tensors with the net that saved it, as a `state_dict` does.

    `criterion` is None where building it again gives the same. The schedulers in `callbacks` refer
    to `optimizer_stand_in`, in place of an optimizer. `attributes` are what callbacks have set.
    """

    predictor: Predictor
    settings: NetSettings
    n_features: int | None
    n_rows: int | None
    batch_size: int
    criterion: Any
    optimizer: dict[str, Any]
    callbacks: list[tuple[str, Any]]
    optimizer_stand_in: Any
    history: list[dict[str, Any]]
    attributes: dict[str, Any]

    def copy(self) -> SavedNet:
        """Return a state that can be trained on without changing this one."""
        memo: dict[int, Any] = {}
        return replace(
            self,
            predictor=replace(self.predictor, module=copy_module(self.predictor.module, memo)),
            criterion=copy_module(self.criterion, memo),
            optimizer=copy.deepcopy(self.optimizer),
            callbacks=copy_callbacks(self.callbacks),
        )

    def on(self, device: torch.device) -> SavedNet:
        """Return a copy that predicts on this device."""
        moved = self.copy()
        inputs = replace(moved.predictor.inputs, device=device)
        predictor = Predictor(moved.predictor.module.to(device), inputs, moved.predictor.head)
        return replace(moved, predictor=predictor)

    def to_plain(self) -> dict[str, Any]:
        module, inputs, head = self.predictor.module, self.predictor.inputs, self.predictor.head
        state = {name: value for name, value in vars(self).items() if name != "predictor"}
        return stamped(state) | {
            "module": plain.module_to_plain(module),
            "inputs": plain.to_plain(vars(inputs)),
            "head": vars(head) | {"activation": str(head.activation)},
            "settings": dict(vars(self.settings)),
            "optimizer": plain.to_plain(self.optimizer),
            "history": [row | {"batches": row["batches"][-1:]} for row in self.history],
        }

    @classmethod
    def from_plain(cls, stored: dict[str, Any]) -> SavedNet:
        """The module returns to its GPU on a machine that has it."""
        state = upgraded("net", stored)
        inputs, head = InputSpec(**plain.from_plain(state.pop("inputs"))), state.pop("head")
        if not _exists(inputs.device):
            inputs = replace(inputs, device=_CPU)
        state["predictor"] = Predictor(
            plain.module_from_plain(state.pop("module")).to(inputs.device),
            inputs,
            Head(**head | {"activation": Activation(head["activation"])}),
        )
        state["settings"] = NetSettings(**state["settings"])
        return cls(**state | {"optimizer": plain.from_plain(state["optimizer"])})


def _exists(device: torch.device) -> bool:
    backend = getattr(torch, device.type, None)
    return bool(backend and backend.is_available() and (device.index or 0) < backend.device_count())
