"""The bar of `verbose=1`."""

from .._training.hooks import Hook
from .._training.state import TrainState
from ..rules import Epoch


class ProgressBar(Hook):
    """Shows the losses, the best epoch and the patience left, and then `stop_message_`."""

    def __init__(self, max_iter: int) -> None:
        from tqdm.auto import tqdm

        # No time remaining: max_iter is a backstop that a fit seldom reaches.
        self._bar = tqdm(total=max_iter, bar_format="epoch {n}/{total} |{bar}| {elapsed}{postfix}")

    def on_epoch_end(self, state: TrainState, epoch: Epoch) -> None:
        values = {"train": epoch.train_loss, "valid": epoch.valid_loss, "score": epoch.valid_score}
        figures = [f"{name} {value:.4g}" for name, value in values.items() if value is not None]
        if state.leader is not None:
            figures.append(f"best epoch {state.leader.epoch}")
        if (left := state.monitor.patience_left(epoch)) is not None:
            figures.append(f"patience left {left}")
        self._bar.set_postfix_str(", ".join(figures), refresh=False)
        self._bar.update()

    def on_train_end(self, state: TrainState, failed: bool) -> None:
        if not failed:
            self._bar.total = self._bar.n  # a notebook paints an unfinished bar as a failure
        self._bar.close()
        if state.stop and state.returned(state.stop):
            self._bar.write(state.report(state.stop, state.monitor).message)
