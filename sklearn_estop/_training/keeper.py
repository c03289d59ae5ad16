"""Keeps the weights that a fit would return if it ended now."""

import tempfile
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from .net import Net
from .snapshot import FileSnapshot, Snapshot


@dataclass(frozen=True)
class Kept:
    epoch: int
    snapshot: Snapshot


class Keeper:
    """Holds the best epoch's weights and, without validation, the last one's too."""

    def __init__(self, net: Net, directory: str | PathLike[str] | None, keeps_last: bool) -> None:
        self.best: Kept | None = None
        self.last: Kept | None = None
        self.best_score: float | None = None
        self._net = net
        self._keeps_last = keeps_last
        self.folder: Path | None = None
        if directory is not None:
            Path(directory).mkdir(parents=True, exist_ok=True)
            self.folder = Path(tempfile.mkdtemp(prefix="fit-", dir=directory)).resolve()

    def offer(self, epoch: int, score: float | None, is_best: bool) -> None:
        """Keep the net's present weights, where they could be the ones returned."""
        if is_best:
            self.best, self.best_score = self._take("best", epoch), score
        if self._keeps_last:
            self.last = self.best if is_best and not self.folder else self._take("last", epoch)

    def choose(self, diverged: bool) -> Kept | None:
        return self.last if self._keeps_last and not diverged else self.best

    def _take(self, name: str, epoch: int) -> Kept:
        parts = self._net.module_, self._net.criterion_
        if self.folder is None:
            return Kept(epoch, Snapshot(*parts))
        return Kept(epoch, FileSnapshot(*parts, self.folder / f"{name}.pt", epoch))
