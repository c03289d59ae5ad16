"""Who follows a fit: the progress bar and scikit-learn's callbacks."""

from typing import Any

from ..rules import Epoch, Patience
from .fitting import Fitting, Observer
from .parameters import build_monitor
from .sklearn_callbacks import CallbackTasks, has_callbacks


def observers_of(fitting: Fitting) -> list[Observer]:
    observers: list[Observer] = []
    if fitting.draft.verbose:
        observers.append(ProgressBar(fitting))
    if has_callbacks(fitting.estimator):
        observers.append(CallbackTasks(fitting))
    return observers


class ProgressBar:
    """Shows the losses, the best epoch and the patience left, and then `stop_message_`."""

    def __init__(self, fitting: Fitting) -> None:
        self._fitting = fitting
        self._params = vars(fitting.draft)
        rules = build_monitor(self._params, validated=fitting.valid is not None).rules
        self._patiences = [rule for rule in rules if isinstance(rule, Patience)]

    def __enter__(self) -> None:
        from tqdm.auto import tqdm

        # No time remaining: max_iter is a backstop that a fit seldom reaches.
        layout = "epoch {n}/{total} |{bar}| {elapsed}{postfix}"
        self._bar = tqdm(total=self._params["max_iter"], bar_format=layout)

    def before_epoch(self) -> None:
        pass

    def see(self, epoch: Epoch) -> None:
        values = {"train": epoch.train_loss, "valid": epoch.valid_loss, "score": epoch.valid_score}
        figures = [f"{name} {value:.4g}" for name, value in values.items() if value is not None]
        if best := self._fitting.run.keeper.best:
            figures.append(f"best epoch {best.epoch}")
        if self._patiences:
            figures.append(f"patience left {self._patience_left(epoch)}")
        self._bar.set_postfix_str(", ".join(figures), refresh=False)
        self._bar.update()

    def __exit__(self, error_type: Any, *_: Any) -> None:
        if error_type is None:
            self._bar.total = self._bar.n  # a notebook paints an unfinished bar as a failure
        self._bar.close()
        if self._fitting.has_result(self._fitting.run.stop):
            self._bar.write(self._fitting.draft.stop_message_)

    def _patience_left(self, epoch: Epoch) -> int:
        for rule in self._patiences:
            rule.fires(epoch)
        left = min(rule.left(epoch) for rule in self._patiences)
        return max(left, self._params["min_iter"] - epoch.number)
