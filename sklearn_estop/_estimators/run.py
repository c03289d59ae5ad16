"""Takes split data to a `Fit`: prepares it, builds or continues the net, and trains."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from .._data import targets
from .._data.lazy import Lazy
from .._data.target_spec import TargetSpec
from .._model.head import Head
from .._model.inputs import InputSpec
from .._model.model import Model
from .._model.predictor import Predictor
from .._own_code import has_own_code
from .._preparation import apply
from .._preparation.seeding import seed_parameters
from .._training.auto.trend_start import build_on_the_trend
from .._training.batches import Batches
from .._training.criteria import kind_of, link_for
from .._training.files import new_folder
from .._training.hooks import Hook
from .._training.loop import Trainer
from .._training.named_losses import scaling_by_mean
from .._training.report import Report
from .._training.resume.identity import Identity
from .._training.resume.store import RunStore
from .._training.seeding import Purpose, Seeds
from .._training.settings import NetSettings, Settings
from .._training.skorch.hook import SkorchCallbacks
from .._training.skorch.net import Net
from .._training.state import TrainState
from ..rules._monitor import Monitor
from ..rules._record import Stop, StopReason
from .fit import Fit, LazyNet
from .reading import Data
from .scoring import ValidationScorer
from .sides import batches_of, training_batches


class Run:
    """One call's data and state. `earlier` is the fit that it continues, which stays as it is."""

    def __init__(self, settings: Settings, earlier: Fit | None, data: Data) -> None:
        self.settings, self.data = settings, data
        self._refitted = earlier is not None and earlier.refitted
        monitor = settings.stop.monitor(data.valid is not None, settings.curve)
        seeds, valid = Seeds(settings.seed, settings.device), data.valid
        may_draw = apply.is_users(data.preprocessor) and seed_parameters(
            data.preprocessor, seeds.number(Purpose.PREPARE)
        )
        may_draw |= isinstance(data.train.features, Lazy)
        with torch.inference_mode(False):
            with seeds.without_lock(Purpose.PREPARE) if may_draw else nullcontext():
                rng = seeds.generator(Purpose.PREPARE) if earlier is None else None
                self._train = training_batches(settings, data, rng)
                self._valid = None if valid is None else batches_of(settings, data, valid)
                shown = None if earlier else next(self._train.examples(2, 2)).x
            with seeds.globally(Purpose.BUILD, own_code=has_own_code(settings.net)):
                if earlier is None:
                    net = _new_net(settings, data.schema.target, self._train, shown)
                else:
                    net = _go_on(settings, earlier)
            if net.head_.kind == "labels" and (earlier is None or net.head_.is_one_hot):
                is_one_hot = self._train.knows_y and targets.is_one_hot(self._train.y)
                net.head_ = replace(net.head_, is_one_hot=is_one_hot)
            build_on_the_trend(net, self._train, apply.trend_of(data.preprocessor))
        report = None if earlier is None else earlier.report
        self.state = TrainState(net, monitor, valid is not None, report, settings.started)
        self._store = None
        if settings.resume:
            sides = [(data.train, self._train), (valid, self._valid)]
            self._store = RunStore(settings, Identity(settings, data.schema, sides, net, report))
        elif settings.snapshot_dir is not None:
            self.state.folder = new_folder(settings.snapshot_dir)

    def train(
        self,
        publish: Callable[[Fit], None],
        hooks: Sequence[Hook] = (),
        holding: Callable[[Fit], Any] | None = None,
        lent_history: Sequence[dict] = (),
    ) -> None:
        """Call `publish` if an epoch is of use, also on the way out of an exception.

        `holding` returns an estimator that holds a fit, for the scorer.
        """
        state, score = self.state, None if holding is None else self._scorer(holding)
        callbacks = SkorchCallbacks(self._train, self._valid, lent_history)

        def publish_result() -> None:
            assert state.stop is not None
            report = state.report(state.stop, state.monitor)
            publish(self._fit(state.net.predictor, LazyNet(state.net), report))

        parts = self._train, self._valid, score, callbacks, hooks, self._store
        Trainer(self.settings, state, *parts).run(publish_result)

    def result_so_far(self, stop: Stop, monitor: Monitor) -> Fit:
        """Copy the fit that would be published if `stop` ended the run now."""
        report, kept = self.state.report(stop, monitor), self.state.returned(stop)
        assert kept is not None
        with self.state.showing(kept.snapshot):
            saved = self.state.net.save().copy()
        return self._fit(saved.predictor, LazyNet(saved), report)

    def _fit(
        self, predictor: Predictor, net: LazyNet, report: Report | None, known: Any = None
    ) -> Fit:
        data, seed = self.data, self.settings.seed
        model = Model(data.schema, data.preprocessor, predictor, self.settings.loading, known)
        return Fit(model, net, seed, data.split, data.validation_indices, report, self._refitted)

    def _scorer(self, holding: Callable[[Fit], Any]) -> Callable[[], float] | None:
        valid, batches, state = self.data.valid, self._valid, self.state
        if valid is None or batches is None or self.settings.scoring == "loss":
            return None

        def so_far(known: Any) -> Fit:
            return self._fit(state.net.predictor, LazyNet(state.net), None, known)

        return ValidationScorer(so_far, holding, self.settings.scoring, valid, batches.source)


def _new_net(settings: Settings, target: TargetSpec, train: Batches, X: Any) -> Net:
    shape: Any = getattr(X, "shape", ())
    n_features = shape[1] if len(shape) > 1 else None
    if n_features and settings.net.module is None:
        n_features = math.prod(shape[1:])
    n_rows = None if settings.is_chunk else len(train)
    unprobed = InputSpec(torch.float32, torch.float32, settings.device)
    return Net.build(settings.net, unprobed, _head(settings, target, train), n_features, n_rows, {})


def _head(settings: Settings, target: TargetSpec, train: Batches) -> Head:
    y, classes, net = train.y, target.classes, settings.net
    if target.is_absent:
        return Head("values", 0)
    is_flat = len(target.shape) < 2 and not target.by_position
    shape = (1,) * target.is_column if is_flat else target.shape
    if classes is not None:
        is_multilabel = is_flat and bool(target.shape)
        return Head(
            "labels" if is_multilabel else "classes", len(classes), shape=shape, is_whole=True
        )
    center, scale, link = None, None, _link(net)
    if net.criterion == "poisson" and train.knows_y and not (settings.is_chunk or y.any()):
        raise ValueError(
            'criterion="poisson" needs a count above 0, but y is 0 in all the training rows. Check '
            "that it is the right column, or fit on more rows."
        )
    if settings.scales_target and (named := net.named_loss):
        center, scale = named.scaling(y, train.weight)
    elif settings.scales_target and issubclass(kind_of(net.criterion), nn.PoissonNLLLoss):
        center, scale = scaling_by_mean(y, train.weight)
    elif settings.scales_target and link is None:  # shares have their scale already
        center, scale = targets.standardisation(y, train.weight)
    head = Head("values", math.prod(target.shape), center, scale, settings.scale_target == "auto")
    return replace(head, link=link, shape=shape, is_whole=target.is_whole)


def _link(net: NetSettings) -> Any:
    return link_for(net.criterion, net.routed.get("criterion__log_input"))


def _go_on(settings: Settings, earlier: Fit) -> Net:
    head, link = earlier.model.predictor.head, _link(settings.net)
    is_centred = head.center is not None and head.center.any()
    counts = issubclass(kind_of(settings.net.criterion), nn.PoissonNLLLoss)
    if head.kind == "values" and (link != head.link or (counts and is_centred)):
        outputs = {None: "values", "exp": "logarithms"}.get(head.link, "logits")
        raise ValueError(
            f"The module was trained to return {outputs}, and the new criterion reads its output "
            "as something else. Keep the criterion, or call fit with warm_start=False."
        )
    # A run that broke down may have left NaN in the optimizer.
    failed = earlier.report and earlier.report.reason in (StopReason.DIVERGED, StopReason.ERROR)
    return Net.restore(earlier.net.saved().copy(), settings.net, settings.device, not failed)
