"""Finds the run that a call continues, and saves this one as often as is cheap."""

import time
import zipfile
from pathlib import Path
from typing import Any

import torch

from ..._warnings import warn
from ...rules._record import StopReason
from ..allowance import Allowance
from ..files import remove_unfinished, write_whole
from ..measure import Evaluator
from ..settings import Settings
from ..skorch.hook import SkorchCallbacks
from ..state import TrainState
from . import contents
from .digest import digest
from .identity import Identity

FORMAT_VERSION = 1
_FILE = "state.pt"
# Writing the state, and the best weights, may take so many seconds and such a share of the time.
_FOR_THE_STATE, _FOR_THE_WEIGHTS = (0.4, 0.02), (0.15, 0.005)
_LARGE_BYTES = 2**28  # such weights go to disk in any case, to spare memory
_BYTES_A_SECOND, _COPIES_IN_A_STATE = 3e8, 6  # until the first write has been timed
_SECONDS_BETWEEN_STEPS = 10  # the least between two saves that do not follow a record


class RunStore:
    """Runs of one identity take one path. Each set of stop parameters has its own folder."""

    def __init__(self, settings: Settings, identity: Identity) -> None:
        assert settings.snapshot_dir is not None
        self._settings, self._identity = settings, identity
        self._root = Path(settings.snapshot_dir).resolve()
        self._others = [settings.augment]
        self._header: dict[str, Any] = {"format_version": FORMAT_VERSION}
        self._saved_at = time.perf_counter()

    def resume(self, state: TrainState, evaluator: Evaluator, callbacks: SkorchCallbacks) -> bool:
        """Give the state its folder, and load the furthest run that leads to this one, if any."""
        evidence, stop = self._identity.evidence(evaluator), digest(self._settings.stop)
        self._header |= {"evidence": evidence, "stop": stop}
        prefix = f"run-{digest((self._identity.key, state.cadence))}"
        state.folder = self._root / f"{prefix}-{digest(self._header)}"
        self._allow_time(state)
        path, saved = self._furthest(sorted(self._root.glob(f"{prefix}-*/{_FILE}")), state)
        if path is None:
            return False
        if saved["stop"] == stop:
            state.folder, self._header["evidence"] = path.parent, saved["evidence"]
        if saved["open_epoch"]:
            callbacks.on_epoch_begin(state)  # for any handles that they open there
        contents.load(saved, state, self._others)
        remove_unfinished(state.folder)
        return True

    def _allow_time(self, state: TrainState) -> None:
        size = sum(weight.nbytes for weight in state.net.trained_weights())
        started, cost = self._settings.started, size / _BYTES_A_SECOND
        self._allowance = Allowance(started, *_FOR_THE_STATE, cost * _COPIES_IN_A_STATE)
        if size < _LARGE_BYTES:
            state.writing = Allowance(started, *_FOR_THE_WEIGHTS, cost)

    def _furthest(self, paths: list[Path], state: TrainState) -> tuple[Path | None, dict[str, Any]]:
        found: tuple[Path | None, dict[str, Any]] = None, {"steps": 0}
        passed_over = []
        for path in paths:
            saved = _read(path)
            why_not = self._identity.difference(self._header["evidence"], saved["evidence"])
            if not (why_not or contents.fits(saved, state.net)):
                why_not = "its layers or weights had been replaced, as pruning does"
            if why_not and not saved["is_finished"]:
                passed_over.append(f"The run in {path} is not continued, because {why_not}.")
            is_own = saved["stop"] == self._header["stop"]
            is_further = saved["steps"] + is_own > found[1]["steps"]
            if not why_not and is_further and self._leads_here(saved, state):
                found = path, saved
        if passed_over and found[0] is None:
            warn(f"{passed_over[0]} This fit starts afresh, and leaves that file as it is.")
        return found

    def _leads_here(self, saved: dict[str, Any], state: TrainState) -> bool:
        """Whether today's rules would have let it get so far, and can read its records."""
        if saved["needs"] != _costly(state):
            return False
        monitor = self._settings.stop.monitor(state.validated, self._settings.curve)
        records = contents.records_in(saved)
        return not any(monitor.update(each) for each in records if each.step < saved["steps"])

    @property
    def next_save(self) -> float:
        """When to pause between two steps, if no record has come by then."""
        return max(self._allowance.due_from, self._saved_at + _SECONDS_BETWEEN_STEPS)

    def save(self, state: TrainState, is_last: bool) -> None:
        reason = state.stop and state.stop.reason
        # A callback that has asked to stop will ask again, from an earlier state.
        if reason is StopReason.CALLBACK or not (is_last or self._allowance.is_due):
            return
        assert state.folder is not None
        is_finished = reason not in (None, StopReason.MAX_TIME)
        progress = {"is_finished": is_finished, "needs": _costly(state)}
        with self._allowance.spending():
            saved = self._header | progress | contents.contents_of(state, self._others)
            write_whole(state.folder / _FILE, saved).close()
        self._saved_at = time.perf_counter()


def _costly(state: TrainState) -> list[bool]:
    """Say which of the optional figures the records have."""
    needs = state.monitor.needs
    return [not needs.isdisjoint({"grad_norm", "grad_ratio"}), "param_change" in needs]


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            if (damaged := zipfile.ZipFile(file).testzip()) is not None:  # torch does not look
                raise ValueError(f"its part {damaged} is damaged")
            file.seek(0)
            saved: dict[str, Any] = torch.load(file, weights_only=False)
        if (version := saved["format_version"]) > FORMAT_VERSION:
            raise ValueError(f"its format {version} is that of a later sklearn_estop")
    except Exception as error:
        raise ValueError(
            f"The saved run {path} cannot be read ({error}), and nothing of it was loaded. Put a "
            "whole copy there, or delete it to start afresh."
        ) from error
    return saved
