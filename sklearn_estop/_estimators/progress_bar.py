"""The bar of `verbose=1`."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

from .._training.hooks import Hook
from .._training.state import TrainState
from ..rules import Epoch

#: The figures that give way in a narrow terminal, the first one first.
_DISPENSABLE = ("train", "step", "best", "valid", "score")
_LEAST_BAR = "---"


class ProgressBar(Hook):
    """Shows the losses, the best epoch and the patience left, and then `stop_message_`."""

    def __init__(self, max_iter: int, label: str = "") -> None:
        # No time remaining: max_iter is a backstop that a fit seldom reaches.
        self._layout = label + "epoch {n}/{total} |{bar}| {elapsed}{postfix}"
        self._bar = _tqdm()(total=max_iter, bar_format=self._layout, miniters=0)
        self._n_dropped = 0  # it never falls, so that a figure does not come and go

    def on_records(self, state: TrainState, records: Sequence[Epoch]) -> None:
        if (check := records[-1]).is_check:
            text = self._what_fits(_figures(state, check), check.number)
            self._bar.set_postfix_str(text, refresh=False)
        self._bar.update(check.number - self._bar.n)

    def _what_fits(self, figures: dict[str, str], epoch: int) -> str:
        """tqdm would cut the line short, at the patience."""
        bar = self._bar
        elapsed = bar.format_interval(bar.format_dict["elapsed"])
        parts = {"n": epoch, "total": bar.total, "bar": _LEAST_BAR, "elapsed": elapsed}
        has_limit = bar.ncols and bar.ncols > 0 and not hasattr(bar, "container")  # of a widget
        room = (
            bar.ncols - len(self._layout.format(**parts, postfix=", ")) if has_limit else math.inf
        )
        while True:
            dropped = _DISPENSABLE[: self._n_dropped]
            text = ", ".join(figure for name, figure in figures.items() if name not in dropped)
            if len(text) <= room or dropped == _DISPENSABLE:
                return text
            self._n_dropped += 1

    def on_train_end(self, state: TrainState, failed: bool) -> None:
        if not failed:
            # A notebook paints an unfinished bar as a failure.
            self._bar.total = self._bar.n = state.epochs_begun
            if hasattr(self._bar, "container"):  # its widget keeps a total of its own
                self._bar.container.children[1].max = state.epochs_begun
        self._bar.close()
        if state.stop and state.returned(state.stop):
            self._bar.write(state.report(state.stop, state.monitor).message)


def _tqdm() -> Any:
    with warnings.catch_warnings():
        # A notebook without ipywidgets gets the text bar, which needs no apology.
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm

    return tqdm


def _figures(state: TrainState, check: Epoch) -> dict[str, str]:
    by_epoch = state.cadence.is_by_epoch
    figures = {} if by_epoch else {"step": f"step {check.step}"}
    values = {"train": check.train_loss, "valid": check.valid_loss, "score": check.valid_score}
    figures |= {name: f"{name} {value:.4g}" for name, value in values.items() if value is not None}
    if (best := state.leader) is not None:
        figures["best"] = f"best epoch {best.epoch}" if by_epoch else f"best step {best.step}"
    if (left := state.monitor.patience_left(check)) is not None:
        figures["patience"] = f"patience left {left}"
    return figures
