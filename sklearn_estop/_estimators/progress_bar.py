"""The bar of `verbose=1`."""

from collections.abc import Iterator, Sequence

from .._training.hooks import Hook
from .._training.state import TrainState
from ..rules import Epoch


class ProgressBar(Hook):
    """Shows the losses, the best epoch and the patience left, and then `stop_message_`."""

    def __init__(self, max_iter: int) -> None:
        from tqdm.auto import tqdm

        # No time remaining: max_iter is a backstop that a fit seldom reaches.
        layout = "epoch {n}/{total} |{bar}| {elapsed}{postfix}"
        self._bar = tqdm(total=max_iter, bar_format=layout, miniters=0)

    def on_records(self, state: TrainState, records: Sequence[Epoch]) -> None:
        if (check := records[-1]).is_check:
            self._bar.set_postfix_str(", ".join(_figures(state, check)), refresh=False)
        self._bar.update(check.number - self._bar.n)

    def on_train_end(self, state: TrainState, failed: bool) -> None:
        if not failed:
            # A notebook paints an unfinished bar as a failure.
            self._bar.total = self._bar.n = state.epochs_begun
        self._bar.close()
        if state.stop and state.returned(state.stop):
            self._bar.write(state.report(state.stop, state.monitor).message)


def _figures(state: TrainState, check: Epoch) -> Iterator[str]:
    by_epoch = state.cadence.is_by_epoch
    if not by_epoch:
        yield f"step {check.step}"
    values = {"train": check.train_loss, "valid": check.valid_loss, "score": check.valid_score}
    yield from (f"{name} {value:.4g}" for name, value in values.items() if value is not None)
    if (best := state.leader) is not None:
        yield f"best epoch {best.epoch}" if by_epoch else f"best step {best.step}"
    if (left := state.monitor.patience_left(check)) is not None:
        yield f"patience left {left}"
