"""Deep copies of all that a module has learnt, in memory or on disk."""

import copy
import io
import os
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .._fast.private_api import own_tensors

FORMAT_VERSION = 1
_EXTRA = "_extra_state"  # the key that torch's own state_dict uses


class Snapshot:
    """The parameters, buffers and extra state of a module and its criterion at one moment."""

    def __init__(self, module: nn.Module, criterion: object = None) -> None:
        self._layers = dict(_named_layers(module, criterion))
        self._keep(self._live_state())

    def _keep(self, state: dict[str, Any]) -> None:
        self._state = _deep_copy(state)

    def state(self) -> dict[str, Any]:
        return self._state

    @torch.no_grad()
    def restore(self, state: dict[str, Any] | None = None) -> None:
        """Write the state, or another snapshot's, in place, which keeps tied weights tied."""
        state = self.state() if state is None else state
        for prefix, layer in self._layers.items():
            for name, live in own_tensors(layer).items():
                kept = state.get(prefix + name, live)
                if live is not None and kept is not None and _same_layout(live, kept):
                    live.copy_(kept)
                elif isinstance(live, nn.Parameter):
                    live.data = live.data if kept is None else kept.clone()
                else:  # a buffer that the module has since set, unset or resized
                    setattr(layer, name, None if kept is None else kept.clone())
            if prefix + _EXTRA in state:
                layer.set_extra_state(copy.deepcopy(state[prefix + _EXTRA]))

    def _live_state(self) -> dict[str, Any]:
        state: dict[str, Any] = {}
        for prefix, layer in self._layers.items():
            for name, tensor in own_tensors(layer).items():
                if tensor is None or not nn.parameter.is_lazy(tensor):
                    state[prefix + name] = None if tensor is None else tensor.detach()
            if type(layer).get_extra_state is not nn.Module.get_extra_state:
                state[prefix + _EXTRA] = layer.get_extra_state()
        return state


class FileSnapshot(Snapshot):
    """A snapshot in a file that is replaced atomically and loads with `weights_only=True`."""

    def __init__(self, module: nn.Module, criterion: object, path: Path, epoch: int) -> None:
        self.path = path
        self._header = {"format_version": FORMAT_VERSION, "epoch": epoch}
        super().__init__(module, criterion)

    def _keep(self, state: dict[str, Any]) -> None:
        # Extra state of the user's own classes would make the whole file unsafe to load.
        public = self._layers[""].state_dict()
        pickled = {
            key: pickle.dumps(value)
            for key, value in (public | state).items()
            if key.endswith(_EXTRA) and not _loads_safely(value)
        }
        contents = {
            **self._header,
            "state_dict": {key: value for key, value in public.items() if key not in pickled},
            "state": {key: value for key, value in state.items() if key not in pickled},
            "pickled_extra_state": pickled,
        }
        unfinished = self.path.with_suffix(".partial")
        try:
            with unfinished.open("wb") as file:
                torch.save(contents, file)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(self.path)
        except (OSError, RuntimeError) as error:  # torch reports a short write as the latter
            raise OSError(
                f"Could not write the snapshot {self.path} ({error.__context__ or error}). Any "
                "earlier one is intact. Free some space, or choose another snapshot_dir."
            ) from error
        finally:
            unfinished.unlink(missing_ok=True)

    def state(self) -> dict[str, Any]:
        contents = torch.load(self.path, weights_only=True)
        pickled = contents["pickled_extra_state"]
        return contents["state"] | {key: pickle.loads(value) for key, value in pickled.items()}


def _deep_copy(state: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value.clone() if isinstance(value, Tensor) else copy.deepcopy(value)
        for key, value in state.items()
    }


def _named_layers(module: nn.Module, criterion: object) -> Iterator[tuple[str, nn.Module]]:
    roots = {"": module} | ({"criterion_": criterion} if isinstance(criterion, nn.Module) else {})
    for prefix, root in roots.items():
        for name, layer in root.named_modules(prefix=prefix):
            yield (f"{name}." if name else ""), layer


def _same_layout(live: Tensor, kept: Tensor) -> bool:
    expanded = live.layout == torch.strided and 0 in live.stride()  # cannot be written to
    return live.shape == kept.shape and live.dtype == kept.dtype and not expanded


def _loads_safely(value: object) -> bool:
    buffer = io.BytesIO()
    torch.save(value, buffer)
    buffer.seek(0)
    return not torch.serialization.get_unsafe_globals_in_checkpoint(buffer)
