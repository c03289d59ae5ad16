"""The skorch net: builds the module, criterion and optimizer, runs batches, talks to callbacks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import mul
from typing import Any

import torch
from skorch.callbacks import Callback, LRScheduler, PrintLog
from skorch.history import History
from torch import Tensor, nn

from ..._mlp import MLP
from ..._model.build import build_part
from ..._model.copying import rebound
from ..._model.head import Head
from ..._model.inputs import InputSpec
from ..._model.snapshot import Snapshot, leaving_no_trace
from ..._own_code import has_own_code
from ..._storage.plain import optimizer_state
from ...rules._record import Stop, StopReason
from ..auto import defaults
from ..batches import Batch
from ..criteria import kind_of
from ..loss import Loss, default_criterion, n_outputs_for
from ..named_losses import Pinball
from ..optimizers import build_optimizer, has_modes, load_groups, load_moments
from ..pinned_norms import norms_in_eval_mode, pin_norms
from ..settings import NetSettings
from ..tally import Tally
from .callbacks import copy_callbacks, needs_batch_rows, reads_batches, rebind_schedulers
from .portable import portable
from .predicting import PredictingNet
from .saved import SavedNet


class CallbackStop(Exception):
    """Carries the `KeyboardInterrupt` of a callback past code that handles Ctrl-C."""

    @property
    def stop(self) -> Stop:
        return Stop(StopReason.CALLBACK, f"the callback {self} asked to stop")


class Net(PredictingNet):
    """The estimators' `net_`. A `Trainer` trains it."""

    device: Any
    history: History
    prefixes_: list[str]
    callbacks_: list[tuple[str, Callback]]

    @classmethod
    def build(
        cls,
        settings: NetSettings,
        inputs: InputSpec,
        head: Head,
        n_features: int | None,
        n_rows: int | None,
        ready: dict[str, Any],
    ) -> Net:
        """Initialise a net. `ready` holds any module, criterion or callbacks that exist already."""
        params = settings.as_params()
        params |= copy_callbacks({k: v for k, v in params.items() if k.startswith("callbacks")})
        params |= {"module": MLP if settings.module is None else settings.module}
        net = cls(**params, train_split=None, verbose=0, device=str(inputs.device))
        net.settings_, net.inputs_, net.head_, net.ready_ = settings, inputs, head, ready
        net.n_features_, net.n_rows_ = n_features, n_rows
        net.initialize()
        net.verbose = int(any(isinstance(callback, PrintLog) for _, callback in net.callbacks_))
        net.built_ = {"built_", *(name for name in vars(net) if "__" not in name)}
        return net

    def save(self) -> SavedNet:
        callbacks, stand_in = copy_callbacks(self.callbacks_), list[None]()
        rebind_schedulers(callbacks, self.optimizer_, stand_in)
        for _, callback in callbacks:  # private functions of skorch's, which each run sets anew
            for name in vars(callback).keys() & {"X_indexing_", "y_indexing_"}:
                delattr(callback, name)
        routed = self.settings_.routed
        added = {name: value for name, value in vars(self).items() if self.is_added(name)}
        return SavedNet(
            predictor=self.predictor,
            settings=self.settings_,
            n_features=self.n_features_,
            n_rows=self.n_rows_,
            batch_size=self.batch_size,
            criterion=None if self._can_rebuild_criterion() else self.criterion_,
            optimizer=optimizer_state(self.optimizer_, self.weights()),
            callbacks=callbacks,
            optimizer_stand_in=stand_in,
            history=list(self.history),
            attributes={k: v for k, v in added.items() if k not in routed or v is not routed[k]},
        )

    @classmethod
    def restore(
        cls,
        saved: SavedNet,
        settings: NetSettings | None = None,
        device: torch.device | None = None,
        keep_moments: bool = True,
    ) -> Net:
        """Build a net on the objects in `saved`. Parts that `settings` change start afresh."""
        settings, old = settings or saved.settings, saved.predictor
        changed = settings.changed_since(saved.settings)
        if "module" in changed:
            raise ValueError(
                "module or one of its parameters has changed, so the earlier weights cannot be "
                "trained on. Call fit with warm_start=False."
            )
        parts = {"module": old.module, "criterion": saved.criterion, "callbacks": saved.callbacks}
        ready = {name: part for name, part in parts.items() if name not in changed}
        inputs = replace(old.inputs, device=device or old.inputs.device)
        net = cls.build(settings, inputs, old.head, saved.n_features, saved.n_rows, ready)
        net.history, net.batch_size = History(saved.history), saved.batch_size
        for name, value in saved.attributes.items():
            if net.is_added(name) and name.partition("__")[0] not in changed:
                setattr(net, name, value)

        optimizer, weights = net.optimizer_, net.weights()
        same_kind = type(optimizer).__name__ == saved.optimizer["class"]
        same_problem = same_kind and not changed & {"criterion", "optimizer"}
        if same_problem and not changed & {"lr", "callbacks"}:
            load_groups(optimizer, saved.optimizer, weights)
            rebind_schedulers(net.callbacks_, saved.optimizer_stand_in, optimizer)
        else:
            for _, callback in net.callbacks_:
                if isinstance(callback, LRScheduler):
                    callback.initialize()
        if same_problem and keep_moments:
            load_moments(optimizer, saved.optimizer, weights)
        moments = (part for w in weights for part in optimizer.state.get(w, {}).values())
        if inputs.device.type != "cpu" or any(torch.is_tensor(m) and not m.is_cpu for m in moments):
            optimizer.load_state_dict(optimizer.state_dict())  # follows the weights
        return net

    def is_added(self, name: str) -> bool:
        return name not in self.built_ and not name.startswith("callbacks__")

    def __getstate__(self) -> dict[str, Any]:
        return portable(self.save().to_plain(), {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = Net.restore(SavedNet.from_plain(state)).__dict__

    def fit(self, *args: Any, **kwargs: Any) -> Net:
        raise TypeError(
            "net_ cannot be trained directly, as the estimator prepares its inputs and targets. "
            "Call the estimator's fit with warm_start=True, or its partial_fit."
        )

    partial_fit = fit

    def initialize_callbacks(self) -> Net:
        if (ready := self.ready_.pop("callbacks", None)) is not None:
            self.callbacks_ = ready
            return self
        super().initialize_callbacks()
        names = [name for name, _ in self.callbacks_]
        for key, value in self.get_params_for("callbacks").items():
            if key.partition("__")[0] not in names and value is not None:
                raise ValueError(f"callbacks__{key} names no callback; the names are {names}.")
        return self

    def get_default_callbacks(self) -> list[Callback]:
        return []

    def initialize_module(self) -> Net:
        if (ready := self.ready_.pop("module", None)) is not None:
            self.module_ = ready
            return self
        sizes = {
            "n_features": self.n_features_,
            "n_outputs": n_outputs_for(self.head_, self.criterion),
        }
        options = self.get_params_for("module")
        copies = self.ready_["copies"] = dict[int, Any]()  # a criterion may refer to the module
        self.module_ = build_part("module", self.module, options, sizes, copies)
        if not isinstance(self.module_, nn.Module):
            raise TypeError(f"module must build a torch.nn.Module; it returned {self.module_!r}.")
        return self

    def initialize_criterion(self) -> Net:
        ready = self.ready_.pop("criterion", None)
        copies = self.ready_.pop("copies", {})
        self.criterion_ = self._new_criterion(copies) if ready is None else ready
        if "criterion" not in self.prefixes_:  # skorch registers modules, but not functions
            self.prefixes_ = [*self.prefixes_, "criterion"]
        return self

    def _our_criterion(self) -> type[nn.Module]:
        return default_criterion(self.head_) if self.criterion is None else kind_of(self.criterion)

    def _can_rebuild_criterion(self) -> bool:
        """Then it is not stored, and a pickle names none of our private classes."""
        if not isinstance(self.criterion, str | None):
            return False
        criterion, fresh = self.criterion_, self.settings_.named_loss or self._our_criterion()()
        if type(criterion) is not type(fresh):
            return False
        return vars(criterion) == vars(fresh.train(criterion.training))

    def _new_criterion(self, copies: dict[int, Any]) -> Any:
        options = self.get_params_for("criterion")
        given = self._our_criterion() if isinstance(self.criterion, str | None) else self.criterion
        if not isinstance(given, type | nn.Module):
            return rebound(partial(given, **options) if options else given, copies)
        criterion = build_part("criterion", given, options, {}, copies)
        weights = [weight for weight in self.module_.parameters() if weight.is_floating_point()]
        if weights and isinstance(criterion, nn.Module):
            criterion.to(weights[0].dtype)
        return criterion

    def initialize_optimizer(self, triggered_directly: None = None) -> Net:
        named = list(self.get_all_learnable_params())
        if not named:
            raise ValueError(f"The module {type(self.module_).__name__} has no weights to train.")
        (groups,), options = self.get_params_for_optimizer("optimizer", named)
        kind = self.optimizer
        if kind is None:
            share = self.criterion_.share_of_step if isinstance(self.criterion_, Pinball) else 1.0
            kind, groups, options = defaults.tuned_optimizer(
                self.module_, groups, options, self.n_rows_, share
            )
        elif options["lr"] == "auto":
            del options["lr"]
        embeddings = [m for m in self.module_.modules() if getattr(m, "sparse", None) is True]
        if self.optimizer is None:  # it takes dense gradients, whose values are the same
            for layer in embeddings:
                layer.sparse = not isinstance(layer, nn.Embedding | nn.EmbeddingBag)
        sparse_grads = any(layer.sparse for layer in embeddings)
        self.optimizer_ = build_optimizer(kind, groups, options, sparse_grads)
        return self

    def weights(self) -> list[Tensor]:
        """The module's and the criterion's, frozen ones too."""
        return [weight for _, weight in self.get_all_learnable_params()]

    def trained_weights(self) -> list[Tensor]:
        groups = self.optimizer_.param_groups
        return [weight for group in groups for weight in group["params"] if weight.requires_grad]

    def has_own_code(self) -> bool:
        return has_own_code([self.module_, self.criterion_, type(self.optimizer_), self.callbacks_])

    def set_mode(self, training: bool, pin: bool = True) -> None:
        for part in (self.module_, self.criterion_):
            if isinstance(part, nn.Module):
                part.train(training)
        if training and pin:
            self.pin_norms()

    def note_pinned_norms(self) -> None:
        """Remember the normalising layers that the user gave in eval mode."""
        if found := norms_in_eval_mode(self.module_):
            self.norms_in_eval_mode_ = found

    def pin_norms(self) -> None:
        pin_norms(self.module_, getattr(self, "norms_in_eval_mode_", {}))

    def set_optimizer_mode(self, training: bool) -> None:
        if has_modes(self.optimizer_):
            getattr(self.optimizer_, "train" if training else "eval")()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave training in mid-epoch, and go back as if nothing had happened."""
        parts = [part for part in (self.module_, self.criterion_) if isinstance(part, nn.Module)]
        modes = [(layer, layer.training) for part in parts for layer in part.modules()]
        # A change of mode may round the weights, as where it merges an adapter into them.
        with leaving_no_trace(self.module_, self.criterion_):
            self.set_optimizer_mode(training=False)
            yield
            self.set_optimizer_mode(training=True)
            self.set_mode(training=True)
        for layer, mode in modes:
            layer.training = mode

    def snapshot(self) -> Snapshot:
        return Snapshot(self.module_, self.criterion_)

    def notify(self, method_name: str, **cb_kwargs: Any) -> None:
        getattr(self, method_name)(self, **cb_kwargs)
        for _, callback in self.callbacks_:
            self.tell(callback, method_name, **cb_kwargs)

    def tell(self, callback: Callback, hook: str, **kwargs: Any) -> None:
        try:
            getattr(callback, hook)(self, **kwargs)
        except KeyboardInterrupt as request:
            raise CallbackStop(type(callback).__name__) from request

    def run_batches(
        self,
        batches: Iterable[Batch],
        step: Callable[[Batch], tuple[Any, Any]],
        loss: Loss,
        training: bool,
        observed: bool = True,
    ) -> Tally:
        """Stand in for `run_single_epoch`, with only the bookkeeping that a callback needs.

        `step` returns the loss, as a float or on a GPU as a tensor, and the module's output.
        Batches of no epoch are not `observed`. An epoch may come in several calls.
        """
        prefix = "train" if training else "valid"
        callbacks, unit = self.callbacks_ if observed else [], loss.units.factor or 1.0
        watched = any(needs_batch_rows(callback, training) for _, callback in callbacks)
        read = watched and any(reads_batches(callback, training) for _, callback in callbacks)
        losses, sizes, by_position = [], [], self.head_.by_position
        for batch in batches:
            size = batch.y.shape[0]
            if watched:
                target = loss.targets.for_callbacks(batch.y) if read else batch.y
                seen = {"batch": (batch.x, target), "training": training}
                self.notify("on_batch_begin", **seen)
            if callbacks and self.module_.training != training:
                self.set_mode(training)  # a callback has predicted
            value, output = step(batch)
            losses.append(value)
            sizes.append(loss.count(batch.y, batch.weight) if by_position else size)
            if watched:
                self.history.record_batch(
                    f"{prefix}_loss", unit * (float(value) if read else value)
                )
                self.history.record_batch(f"{prefix}_batch_size", size)
                self.notify(
                    "on_batch_end", loss=torch.as_tensor(unit * value), y_pred=output, **seen
                )
        if observed:
            count = f"{prefix}_batch_count"
            self.history.record(count, self.history[-1].get(count, 0) + len(sizes))
        if losses and torch.is_tensor(losses[0]):
            losses = torch.stack(losses).tolist()
            rows = self.history[-1]["batches"][-len(losses) :] if watched else []
            for row, value in zip(rows, losses, strict=False):
                row[f"{prefix}_loss"] = unit * value
        return Tally(losses if loss.sums else list(map(mul, losses, sizes)), sizes, unit)
