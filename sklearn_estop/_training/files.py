"""Writes under `snapshot_dir`, so that a kill or a full disk leaves every file whole."""

import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import torch

_STALE_AFTER_SECONDS = 60


def new_folder(root: str | PathLike[str]) -> Path:
    Path(root).mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix="fit-", dir=root)).resolve()


def write_whole(path: Path, contents: Any, before_replacing: Callable | None = None) -> BinaryIO:
    """Replace a file atomically, and return it open for reading. Others may write it too."""
    unfinished = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        with ExitStack() as on_failure:
            path.parent.mkdir(parents=True, exist_ok=True)
            file = on_failure.enter_context(unfinished.open("w+b"))
            torch.save(contents, file)
            file.flush()
            os.fsync(file.fileno())
            if before_replacing:
                before_replacing()
            if os.name == "nt":  # it cannot rename an open file
                file.close()
            unfinished.replace(path)
            on_failure.pop_all()
    except (OSError, RuntimeError) as error:  # torch reports a short write as the latter
        raise OSError(
            f"Could not write the snapshot {path} ({error.__context__ or error}). Any earlier one "
            "is intact. Free some space, or choose another snapshot_dir."
        ) from error
    finally:
        with suppress(OSError):
            unfinished.unlink()
    return path.open("rb") if file.closed else file


def remove_unfinished(folder: Path) -> None:
    """Delete what a process was writing when it was killed."""
    for path in folder.glob("*.partial"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _STALE_AFTER_SECONDS:
                path.unlink()


def lasting_seed(root: str | PathLike[str], drawn: int) -> int:
    """Return the seed of the first fit that asked under this folder. It is a file's name."""
    home = Path(root) / "seed"
    if not any(home.glob("[0-9]*")):
        offer = new_folder(root)
        (offer / str(drawn)).touch()
        try:
            offer.rename(home)
        except OSError:  # another process was first
            shutil.rmtree(offer)
    seeds = [int(path.name) for path in home.glob("*") if path.name.isdigit()]
    if len(seeds) != 1:
        raise ValueError(
            f"{home} should hold one file, named by the seed of the runs beside it. Delete it to "
            "start them afresh, or choose another snapshot_dir."
        )
    return seeds[0]
