"""A net's state apart from the net: what a warm start continues from, and a pickle holds."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from ..._model.activation import Activation
from ..._model.build import copy_module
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

    def copy(self) -> "SavedNet":
        """Return a state that can be trained on without changing this one."""
        memo: dict[int, Any] = {}
        return replace(
            self,
            predictor=replace(self.predictor, module=copy_module(self.predictor.module, memo)),
            criterion=copy_module(self.criterion, memo),
            optimizer=copy.deepcopy(self.optimizer),
            callbacks=copy_callbacks(self.callbacks),
        )

    def to_plain(self) -> dict[str, Any]:
        module, inputs, head = self.predictor.module, self.predictor.inputs, self.predictor.head
        criterion, memo = self.criterion, dict[int, Any]()
        if inputs.device != _CPU:
            module, criterion = copy_module(module, memo).cpu(), copy_module(criterion, memo)
            criterion = criterion.cpu() if isinstance(criterion, nn.Module) else criterion
        state = {name: value for name, value in vars(self).items() if name != "predictor"}
        return stamped(state) | {
            "module": plain.module_to_plain(module),
            "inputs": plain.to_plain(vars(inputs)),
            "head": vars(head) | {"activation": str(head.activation)},
            "settings": dict(vars(self.settings)),
            "criterion": criterion,
            "optimizer": plain.to_plain(self.optimizer),
            "history": [row | {"batches": row["batches"][-1:]} for row in self.history],
        }

    @classmethod
    def from_plain(cls, stored: dict[str, Any]) -> "SavedNet":
        """The module returns to its GPU on a machine that has it."""
        state = upgraded("net", stored)
        inputs, head = InputSpec(**plain.from_plain(state.pop("inputs"))), state.pop("head")
        if inputs.device.type != "cuda" or (inputs.device.index or 0) >= torch.cuda.device_count():
            inputs = replace(inputs, device=_CPU)
        state["predictor"] = Predictor(
            plain.module_from_plain(state.pop("module")).to(inputs.device),
            inputs,
            Head(**head | {"activation": Activation(head["activation"])}),
        )
        state["settings"] = NetSettings(**state["settings"])
        return cls(**state | {"optimizer": plain.from_plain(state["optimizer"])})
