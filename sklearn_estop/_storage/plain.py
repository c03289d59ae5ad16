"""Spells torch's objects as plain data: dicts, lists, numbers, text and NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._mlp import MLP

_KIND = "torch type"


def to_plain(value: Any) -> Any:
    """Replace the tensors, dtypes and devices in nested containers."""
    if type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided:
        tensor = value.detach().cpu()
        array = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
        return {_KIND: "tensor", "values": array, "dtype": to_plain(value.dtype)}
    if isinstance(value, torch.dtype | torch.device):
        return {_KIND: type(value).__name__, "name": str(value).removeprefix("torch.")}
    return _map_items(to_plain, value)


def from_plain(value: Any) -> Any:
    """Undo `to_plain`. Tensors come back on the CPU."""
    kind = value.get(_KIND) if type(value) is dict else None
    if kind == "tensor":
        return torch.tensor(value["values"], dtype=from_plain(value["dtype"]), device="cpu")
    if kind == "dtype":
        return getattr(torch, value["name"])
    return torch.device(value["name"]) if kind == "device" else _map_items(from_plain, value)


def _map_items(function: Any, value: Any) -> Any:
    if type(value) is dict:
        return {key: function(item) for key, item in value.items()}
    return type(value)(map(function, value)) if type(value) in (list, tuple) else value


def module_to_plain(module: nn.Module) -> Any:
    """Describe the built-in module layer by layer. Any other is the user's own object.

    So is a built-in one that the description would not bring back whole, say with a hook on it.
    """
    if type(module) is MLP and all(_layer_class(type(m).__name__) for m in module.modules()):
        described = _describe(module)
        if _outline(module_from_plain(described)) == _outline(module):
            return described
    return module


def module_from_plain(stored: Any) -> nn.Module:
    if isinstance(stored, nn.Module):
        return stored
    layer = object.__new__(_layer_class(stored["class"]))
    nn.Module.__init__(layer)  # its own constructor would draw from the global generator
    vars(layer).update(stored["attributes"])
    for name, (values, trained) in stored["weights"].items():
        layer.register_parameter(name, nn.Parameter(from_plain(values), trained))
    for name, values in stored["buffers"].items():
        layer.register_buffer(name, from_plain(values))
    for name, child in stored["layers"].items():
        layer.add_module(name, module_from_plain(child))
    return layer


def _layer_class(name: str) -> Any:
    return {"MLP": MLP, "GatedLinear": MLP.GatedLinear}.get(name) or getattr(nn, name, None)


def _describe(layer: nn.Module) -> dict[str, Any]:
    weights = layer.named_parameters(recurse=False)
    return {
        "class": type(layer).__name__,
        "attributes": {k: v for k, v in vars(layer).items() if not k.startswith("_")},
        "weights": {name: (to_plain(weight), weight.requires_grad) for name, weight in weights},
        "buffers": to_plain(dict(layer.named_buffers(recurse=False))),
        "layers": {name: _describe(child) for name, child in layer.named_children()},
    }


def _outline(module: nn.Module) -> list[Any]:
    """The layers' types and attributes, with only the keys of their weights, hooks and parts."""
    return [name for name, _ in module.named_parameters()] + [
        (type(layer), {k: list(v) if isinstance(v, dict) else v for k, v in vars(layer).items()})
        for layer in module.modules()
    ]


def optimizer_state(optimizer: Any, weights: Sequence[Tensor]) -> dict[str, Any]:
    """Like `state_dict`, but a weight goes by its place in the module, which pruning can change."""
    places = {weight: place for place, weight in enumerate(weights)}
    return {
        "class": type(optimizer).__name__,
        "groups": [
            group | {"params": [places[w] for w in group["params"] if w in places]}
            for group in optimizer.param_groups
        ],
        "state": {places[w]: state for w, state in optimizer.state.items() if w in places},
        "shared": {key: state for key, state in optimizer.state.items() if isinstance(key, str)},
    }
