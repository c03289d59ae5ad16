"""Deep copies of all that a module has learnt."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from .._fast.private_api import own_tensors, same_memory
from .frozen import FrozenCopy, frozen_copy, is_frozen

EXTRA = "_extra_state"  # the key that torch's own state_dict uses


class Snapshot:
    """The parameters, buffers and extra state of a module and its criterion at one moment."""

    def __init__(self, module: nn.Module, criterion: object = None) -> None:
        self._layers = dict(named_layers(module, criterion))
        state, self._frozen = live_state(self._layers)
        self._names = set(state)
        self._keep(state)

    def fits_the_module(self) -> bool:
        """Whether it has a value for each weight that its layers now have."""
        return self._weights().keys() <= self._names

    def _weights(self) -> dict[str, Tensor]:
        return {
            prefix + name: weight
            for prefix, layer in self._layers.items()
            for name, weight in layer.named_parameters(recurse=False)
            if not nn.parameter.is_lazy(weight)
        }

    def _keep(self, state: dict[str, Any]) -> None:
        self._state = {
            key: frozen_copy(value) if key in self._frozen else _copy(value)
            for key, value in state.items()
        }

    def state(self) -> dict[str, Any]:
        """Other snapshots may hold the same tensors, so do not write to them."""
        return {k: v.values if type(v) is FrozenCopy else v for k, v in self._state.items()}

    def _glance(self) -> dict[str, Any]:
        """The state, for a caller that keeps none of it."""
        return self.state()

    def weights_have_moved(self) -> bool:
        state = self._glance()
        return not all(
            name in state and _equal(weight, state[name])
            for name, weight in self._weights().items()
        )

    @torch.no_grad()
    def restore(self, state: dict[str, Any] | None = None) -> None:
        """Write the state, or another snapshot's, in place, which keeps tied weights tied."""
        state = self._glance() if state is None else state
        for prefix, layer in self._layers.items():
            for name, live in own_tensors(layer).items():
                kept = state.get(prefix + name, live)
                if kept is live or same_memory(live, kept):
                    continue
                if live is not None and kept is not None and _same_layout(live, kept):
                    live.copy_(kept)
                elif isinstance(live, nn.Parameter):
                    live.data = live.data if kept is None else kept.clone()
                else:  # a buffer that the module has since set, unset or resized
                    setattr(layer, name, None if kept is None else kept.clone())
            if prefix + EXTRA in state:
                layer.set_extra_state(copy.deepcopy(state[prefix + EXTRA]))


def live_state(layers: dict[str, nn.Module]) -> tuple[dict[str, Any], set[str]]:
    """Return the layers' state without copying it, and the keys of its frozen tensors."""
    state, frozen = dict[str, Any](), set[str]()
    for prefix, layer in layers.items():
        for name, tensor in own_tensors(layer).items():
            if tensor is None or not nn.parameter.is_lazy(tensor):
                state[prefix + name] = None if tensor is None else tensor.detach()
                if tensor is not None and is_frozen(tensor, layer):
                    frozen.add(prefix + name)
        if type(layer).get_extra_state is not nn.Module.get_extra_state:
            state[prefix + EXTRA] = layer.get_extra_state()
    return state, frozen


@contextmanager
def leaving_no_trace(module: nn.Module, criterion: object = None) -> Iterator[None]:
    """Undo what a module learns from the rows that it is shown, as a quantisation observer does.

    Plain attributes go back too, as one may say that a buffer is filled. Lazy layers stay built.
    """
    snapshot = Snapshot(module, criterion)
    attributes = {
        layer: dict(vars(layer))
        for _, layer in named_layers(module, criterion)
        if not isinstance(layer, LazyModuleMixin)
    }
    try:
        yield
    finally:
        for layer, before in attributes.items():
            now = vars(layer)
            kept = {name: before[name] for name in now if name in before}
            now.clear()
            now.update(kept)
        snapshot.restore()


def named_layers(module: nn.Module, criterion: object) -> Iterator[tuple[str, nn.Module]]:
    roots = {"": module} | ({"criterion_": criterion} if isinstance(criterion, nn.Module) else {})
    for prefix, root in roots.items():
        for name, layer in root.named_modules(prefix=prefix):
            yield (f"{name}." if name else ""), layer


def _copy(value: Any) -> Any:
    return value.clone() if isinstance(value, Tensor) else copy.deepcopy(value)


def _equal(live: Tensor, kept: Tensor) -> bool:
    return same_memory(live, kept) or torch.equal(live, kept.to(live.device))


def _same_layout(live: Tensor, kept: Tensor) -> bool:
    expanded = live.layout == torch.strided and 0 in live.stride()  # cannot be written to
    return live.shape == kept.shape and live.dtype == kept.dtype and not expanded
