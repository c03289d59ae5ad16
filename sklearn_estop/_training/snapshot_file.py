"""A snapshot on disk."""

import io
import os
import pickle
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import nn

from .._fast.private_api import for_reading
from .._model.frozen import frozen_copy
from .._model.snapshot import EXTRA, Snapshot
from .files import write_whole

FORMAT_VERSION = 1


class FileSnapshot(Snapshot):
    """Its file is replaced atomically, and loads with `weights_only=True`.

    It holds the file open, and so outlasts a cleaner that deletes the folder. `earlier` is the
    snapshot whose file it replaces.
    """

    def __init__(
        self, module: nn.Module, criterion: object, path: Path, epoch: int, earlier: Any = None
    ) -> None:
        self.path, self._earlier = path, earlier
        self._file: BinaryIO
        self._header = {"format_version": FORMAT_VERSION, "epoch": epoch}
        super().__init__(module, criterion)

    def _keep(self, state: dict[str, Any]) -> None:
        # Extra state of the user's own classes would make the whole file unsafe to load.
        public = self._layers[""].state_dict()
        pickled = {
            key: pickle.dumps(value)
            for key, value in (public | state).items()
            if key.endswith(EXTRA) and not _loads_safely(value)
        }
        # These take no memory, and save reading the frozen weights back.
        copies = {key: frozen_copy(state[key], only_if_free=True) for key in self._frozen}
        self._state = {key: copy for key, copy in copies.items() if copy}
        values = iter(for_reading([*public.values(), *state.values()]))
        public, state = ({key: next(values) for key in part} for part in (public, state))
        contents = {
            **self._header,
            "state_dict": {key: value for key, value in public.items() if key not in pickled},
            "state": {key: value for key, value in state.items() if key not in pickled},
            "pickled_extra_state": pickled,
        }
        # Windows cannot replace an open file.
        release = getattr(self._earlier, "_release", None) if os.name == "nt" else None
        self._earlier, self._file = None, write_whole(self.path, contents, release)
        self._close = weakref.finalize(self, self._file.close)

    def _release(self) -> None:
        self._file.seek(0)
        self._file = io.BytesIO(self._file.read())
        self._close()

    def delete(self) -> None:
        self._close()
        self.path.unlink(missing_ok=True)

    def state(self) -> dict[str, Any]:
        self._file.seek(0)
        return _state_in(torch.load(self._file, weights_only=True))

    def _glance(self) -> dict[str, Any]:
        """Map the file if it still has a name, so that only what is looked at is read."""
        with suppress(OSError):  # a released file has no number
            number = self._file.fileno()
            for path in (Path(f"/proc/self/fd/{number}"), self.path):
                if path.exists() and os.path.samestat(path.stat(), os.fstat(number)):
                    with suppress(RuntimeError):  # not every file system can
                        mapped = torch.load(path, weights_only=True, mmap=True)
                        return _state_in(mapped) | super().state()
        return self.state() | super().state()


def _state_in(contents: dict[str, Any]) -> dict[str, Any]:
    pickled = contents["pickled_extra_state"]
    return contents["state"] | {key: pickle.loads(value) for key, value in pickled.items()}


def _loads_safely(value: object) -> bool:
    buffer = io.BytesIO()
    torch.save(value, buffer)
    buffer.seek(0)
    return not torch.serialization.get_unsafe_globals_in_checkpoint(buffer)
