"""Takes a draft estimator from split data to fitted attributes."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import torch

from .._data import preprocessing
from .._data.sample import Sample
from .._training.interrupts import CtrlC
from .._training.mlp import MLP
from .._training.net import Net
from .._training.plan import Plan
from .._training.resuming import resumed
from .._training.rows import Rows
from .._training.run import Run
from .._training.seeding import Purpose, Seeds
from ..rules._record import Epoch, Stop, StopReason
from . import report
from .parameters import choose_device, is_routed
from .scoring import ValidationScorer

if TYPE_CHECKING:
    from .base import BaseEarlyStopping


class Referee(Protocol):
    """Decides when a run ends: a `Monitor`, or a search that follows several of them."""

    needs: set[str]

    def update(self, epoch: Epoch) -> Stop | None: ...


class Observer(Protocol):
    """Follows a run while it is entered, and may ask it to stop."""

    def __enter__(self) -> Any: ...
    def __exit__(self, *exception: Any) -> Any: ...
    def before_epoch(self) -> None: ...
    def see(self, epoch: Epoch) -> Stop | None: ...


class Fitting:
    """One run of training on `draft`, a private copy of the estimator.

    The user's `estimator` changes only in `publish`, all at once, so it never mixes two fits.
    """

    run: Run

    def __init__(
        self,
        estimator: "BaseEarlyStopping",
        draft: "BaseEarlyStopping",
        train: Sample,
        valid: Sample | None,
        started: float,
    ) -> None:
        self.estimator, self.draft, self.train, self.valid = estimator, draft, train, valid
        self._started = started
        self._device = choose_device(draft.device)
        self._seeds = Seeds(draft._seed, self._device)
        self._resumes_from = getattr(draft, "best_iter_", None)
        self._earlier_history = getattr(draft, "history_", {})

    def execute(self, referee: Referee, observers: list[Observer], **plan: Any) -> Stop:
        """Train until the referee or an observer says stop. `plan` overrides the `Plan`."""

        def before_epoch() -> None:
            for observer in observers:
                observer.before_epoch()

        def decide(epoch: Epoch) -> Stop | None:
            stops = [referee.update(epoch), *(observer.see(epoch) for observer in observers)]
            diverged = stops[0] is not None and stops[0].reason is StopReason.DIVERGED
            return stops[0] if diverged else next(filter(None, reversed(stops)), None)

        with torch.inference_mode(False), ExitStack() as stack:
            self.run = self._prepare(referee.needs, plan)
            for observer in observers:
                stack.enter_context(observer)
            try:
                stop = self.run.train(before_epoch, decide)
            finally:
                self._finish()
            if not self.has_result(stop):
                raise report.no_usable_epoch(stop)
        return stop

    def _finish(self) -> None:
        with CtrlC() as ctrl_c, ctrl_c.held_back():
            self.draft.__dict__.pop("_prepared", None)
            if self.run.restored and self.run.stop is not None:
                self.describe(self.run.stop)
                self.publish()

    def has_result(self, stop: Stop | None) -> bool:
        return stop is not None and self.run.kept(stop) is not None

    @contextmanager
    def as_if_ended(self, stop: Stop) -> Iterator[None]:
        """In mid-run, make the estimator for a while what it would be had `stop` ended the fit."""
        if (kept := self.run.kept(stop)) is None:
            raise report.no_usable_epoch(stop)
        with self.run.showing(kept.snapshot):
            self.describe(stop)
            self.publish()
            yield

    def describe(self, stop: Stop) -> None:
        """Set the draft's stop attributes."""
        draft, run, kept = self.draft, self.run, self.run.kept(stop)
        assert kept is not None
        draft.module_ = run.net.module_
        draft.history_ = report.extended_history(self._earlier_history, run.epochs)
        draft.n_iter_, draft.best_iter_, draft.stop_reason_ = (
            len(run.epochs),
            kept.epoch,
            stop.reason,
        )
        position = kept.epoch - run.epochs_before - 1
        best = run.epochs[position] if position >= 0 else None
        draft.stop_message_ = report.stop_message(
            stop, len(draft.history_["epoch"]), kept.epoch, best
        )
        draft.loss_curve_ = list(draft.history_["train_loss"])
        validated = self.valid is not None
        draft.validation_scores_ = (
            list(draft.history_.get("valid_score", [])) if validated else None
        )
        draft.best_validation_score_ = run.keeper.best_score if validated else None
        draft.snapshot_path_ = getattr(kept.snapshot, "path", None)

    def publish(self) -> None:
        self.estimator._adopt(self.draft)

    def _prepare(self, measures: set[str], overrides: dict[str, Any]) -> Run:
        draft, train, valid = self.draft, self.train, self.valid
        resumes = self._resumes_from is not None
        with (
            self._seeds.globally(Purpose.PREPARE)
            if draft.preprocessor_ is not None
            else nullcontext()
        ):
            if resumes:
                inputs = preprocessing.transform(draft.preprocessor_, train.features, train.rows)
            else:
                generator = self._seeds.generator(Purpose.PREPARE)
                labels = draft._decode(train.y) if draft._has_own_preprocessor() else train.y
                inputs = preprocessing.fit_transform(draft.preprocessor_, train, labels, generator)
        train_rows, valid_rows, score = Rows(inputs, train.y, train.weight), None, None
        if valid is not None:
            valid_inputs = preprocessing.transform(draft.preprocessor_, valid.features, valid.rows)
            valid_rows = Rows(valid_inputs, valid.y, valid.weight)
            if draft.scoring != "loss":
                draft._prepared = valid.own_X, valid_inputs
                score = partial(_score, draft, ValidationScorer(draft, valid))
        with self._seeds.globally(Purpose.BUILD):
            if resumes:
                failed = draft.stop_reason_ in (StopReason.DIVERGED, StopReason.ERROR)
                draft.net_ = resumed(draft.net_, self._net_parameters(), self._device, failed)
            else:
                draft.net_ = self._new_net(inputs, overrides.get("is_chunk", False))
        plan = {
            "batch_size": draft.batch_size,
            "averaging": valid is not None
            if draft.weight_averaging == "auto"
            else draft.weight_averaging,
            "compile": draft.compile,
            "measures": measures,
            "score": score,
            "snapshot_dir": draft.snapshot_dir,
            "started": self._started,
            "epochs_before": len(self._earlier_history.get("epoch", ())),
            "resumes_from": self._resumes_from,
        }
        self.plan = Plan(**plan | overrides)
        return Run(draft.net_, train_rows, valid_rows, self.plan, self._seeds)

    def _net_parameters(self) -> dict[str, Any]:
        draft = self.draft
        routed = {k: v for k, v in draft.get_params(deep=False).items() if is_routed(k)}
        return {
            "module": MLP if draft.module is None else draft.module,
            "criterion": draft.criterion,
            "optimizer": draft.optimizer,
            "lr": draft.lr,
            "max_epochs": draft.max_iter,
            "callbacks": list(draft.callbacks or []),
            **routed,
        }

    def _new_net(self, inputs: Any, is_chunk: bool) -> Net:
        shape: Any = getattr(inputs, "shape", ())
        n_features = shape[1] if len(shape) > 1 else None
        if n_features and self.draft._has_builtin_module():
            n_features = math.prod(shape[1:])
        return Net.build(
            self._net_parameters(),
            self._device,
            task=self.draft._task(self.train),
            n_features=n_features,
            n_rows=None if is_chunk else len(self.train.y),
        )


def _score(draft: "BaseEarlyStopping", scorer: ValidationScorer) -> float:
    draft.module_ = draft.net_.module_  # a callback may have rebuilt it
    return scorer()
