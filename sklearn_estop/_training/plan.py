"""What the estimator asks of one run."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any


@dataclass(frozen=True)
class Plan:
    """How to train and what to measure.

    `score` scores the net's present weights on the validation rows. A warm start follows
    `epochs_before` epochs, and the net holds the weights of epoch `resumes_from`.
    `earlier_history` lends a run without validation the columns that its callbacks monitor.
    `is_chunk` says that the rows are a part of the data, whose size is unknown.
    """

    batch_size: int | str
    averaging: bool
    compile: bool
    measures: Collection[str]
    score: Callable[[], float] | None
    snapshot_dir: str | PathLike[str] | None
    started: float
    epochs_before: int = 0
    resumes_from: int | None = None
    earlier_history: Sequence[dict[str, Any]] = ()
    is_chunk: bool = False
