"""The skorch net: builds the module, criterion and optimizer, runs batches, talks to callbacks."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import mul
from typing import Any

import torch
from skorch.callbacks import Callback, LRScheduler
from skorch.history import History
from torch import nn

from ..rules._record import Stop, StopReason
from . import defaults
from .building import build_part, copy_module
from .callbacks import copy_callbacks, needs_batch_rows
from .objective import Objective, default_criterion, n_outputs_for
from .optimizers import build_optimizer
from .predicting import PredictingNet
from .rows import Batch
from .snapshot import Snapshot
from .task import Task


class CallbackStop(Exception):
    """Carries the `KeyboardInterrupt` of a callback past code that handles Ctrl-C."""

    @property
    def stop(self) -> Stop:
        return Stop(StopReason.CALLBACK, f"the callback {self} asked to stop")


class Net(PredictingNet):
    """The estimators' `net_`. A `Run` trains it."""

    device: Any
    history: History
    prefixes_: list[str]
    callbacks_: list[tuple[str, Callback]]
    given_: dict[str, Any]  # the estimator's own objects, to tell which a warm start has changed
    lowest_losses_: dict[str, float]
    initial_grad_norm_: float

    def __init__(
        self, *args: Any, task: Task, n_features: int | None, n_rows: int | None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.task, self.n_features, self.n_rows = task, n_features, n_rows

    @classmethod
    def build(cls, params: dict[str, Any], device: torch.device, **data: Any) -> "Net":
        """Initialise a net from the estimator's parameters and what `__init__` asks of the data."""
        options: Any = {"train_split": None, "verbose": 0, "device": device}
        net = cls(**params | _own_callbacks(params), **options, **data)
        net.given_, net.lowest_losses_ = params, {}
        return net.initialize()

    def fork(self) -> "Net":
        """Return a net that can be trained or moved without changing this one."""
        twin, memo = object.__new__(Net), dict[int, Any]()
        twin.__dict__.update(
            vars(self),
            module_=copy_module(self.module_, memo),
            criterion_=copy_module(self.criterion_, memo),
            optimizer_=copy.deepcopy(self.optimizer_, memo),
            callbacks_=copy_callbacks(self.callbacks_),
            history_=History(self.history),
            lowest_losses_=dict(self.lowest_losses_),
            virtual_params_=dict(self.virtual_params_),
        )
        for _, callback in twin.callbacks_:
            if isinstance(callback, LRScheduler):
                callback.lr_scheduler_ = copy.deepcopy(callback.lr_scheduler_, memo)
        return twin

    def renew(self, part: str) -> "Net":
        """Build the "callbacks", "criterion" or "optimizer" again, from the parameters."""
        if part == "callbacks":
            self.__dict__.update(_own_callbacks(self.given_))
        getattr(self, f"initialize_{part}")()
        if part == "criterion" and isinstance(self.criterion_, nn.Module):
            self.criterion_.to(self.device)
        return self

    def fit(self, *args: Any, **kwargs: Any) -> "Net":
        raise TypeError(
            "net_ cannot be trained directly, as the estimator prepares its inputs and targets. "
            "Call the estimator's fit with warm_start=True, or its partial_fit."
        )

    partial_fit = fit

    def initialize_callbacks(self) -> "Net":
        super().initialize_callbacks()
        names = [name for name, _ in self.callbacks_]
        for key, value in self.get_params_for("callbacks").items():
            if key.partition("__")[0] not in names and value is not None:
                raise ValueError(f"callbacks__{key} names no callback; the names are {names}.")
        return self

    def get_default_callbacks(self) -> list[Callback]:
        return []

    def initialize_module(self) -> "Net":
        sizes = {
            "n_features": self.n_features,
            "n_outputs": n_outputs_for(self.task, self.criterion),
        }
        options = self.get_params_for("module")
        self.module_ = build_part("module", self.module, options, sizes)
        if not isinstance(self.module_, nn.Module):
            raise TypeError(f"module must build a torch.nn.Module; it returned {self.module_!r}.")
        return self

    def initialize_criterion(self) -> "Net":
        options = self.get_params_for("criterion")
        given = default_criterion(self.task) if self.criterion is None else self.criterion
        if isinstance(given, type | nn.Module):
            criterion = build_part("criterion", given, options, {})
        else:
            criterion = partial(given, **options) if options else given
        weights = [weight for weight in self.module_.parameters() if weight.is_floating_point()]
        if weights and isinstance(criterion, nn.Module):
            criterion.to(weights[0].dtype)
        self.criterion_ = criterion
        if "criterion" not in self.prefixes_:  # skorch registers modules, but not functions
            self.prefixes_ = [*self.prefixes_, "criterion"]
        return self

    def initialize_optimizer(self, triggered_directly: None = None) -> "Net":
        named = list(self.get_all_learnable_params())
        if not named:
            raise ValueError(f"The module {type(self.module_).__name__} has no weights to train.")
        (groups,), options = self.get_params_for_optimizer("optimizer", named)
        kind = self.optimizer
        if kind is None:
            kind, groups, options = defaults.tuned_optimizer(
                self.module_, groups, options, self.n_rows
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

    def set_mode(self, training: bool) -> None:
        for part in (self.module_, self.criterion_):
            if isinstance(part, nn.Module):
                part.train(training)

    def snapshot(self) -> Snapshot:
        return Snapshot(self.module_, self.criterion_)

    @contextmanager
    def unobserved(self) -> Iterator[None]:
        """Hide batches that belong to no epoch from the callbacks and the history."""
        callbacks, history = self.callbacks_, self.history
        self.callbacks_, self.history = [], History([{"batches": []}])
        try:
            yield
        finally:
            self.callbacks_, self.history = callbacks, history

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
        objective: Objective,
        training: bool,
    ) -> float:
        """Stand in for `run_single_epoch`, with only the bookkeeping that a callback needs.

        `step` returns the loss, as a float or on a GPU as a tensor, and the module's output.
        """
        prefix = "train" if training else "valid"
        watched = any(needs_batch_rows(callback, training) for _, callback in self.callbacks_)
        observed, unit = bool(self.callbacks_), objective.unit or 1.0
        losses, sizes = [], []
        for batch in batches:
            size = batch.y.shape[0]
            if watched:
                seen = {
                    "batch": (batch.x, objective.original_target(batch.y)),
                    "training": training,
                }
                self.notify("on_batch_begin", **seen)
            if observed and self.module_.training != training:
                self.set_mode(training)  # a callback has predicted
            loss, output = step(batch)
            losses.append(loss)
            sizes.append(size)
            if watched:
                self.history.record_batch(f"{prefix}_loss", unit * float(loss))
                self.history.record_batch(f"{prefix}_batch_size", size)
                self.notify(
                    "on_batch_end", loss=torch.as_tensor(unit * loss), y_pred=output, **seen
                )
        self.history.record(f"{prefix}_batch_count", len(sizes))
        if torch.is_tensor(losses[0]):
            losses = torch.stack(losses).tolist()
        totals = losses if objective.sums else map(mul, losses, sizes)
        return unit * sum(totals) / sum(sizes)

    def move_to(self, device: torch.device) -> None:
        """Move the weights and the optimizer's state."""
        if device == torch.device(self.device):
            return
        for part in (self.module_, self.criterion_):
            if isinstance(part, nn.Module):
                part.to(device)
        self.optimizer_.load_state_dict(self.optimizer_.state_dict())  # follows the weights
        self.device = device
        self.profile_ = replace(self.profile_, types=replace(self.profile_.types, device=device))

    def __getstate__(self) -> dict[str, Any]:
        # skorch would use plain pickle here, which cannot carry a class defined in a notebook.
        state = dict(vars(self))
        if (device := torch.device(self.device)).type != "cpu":
            on_cpu = self.fork()
            on_cpu.move_to(torch.device("cpu"))
            state = vars(on_cpu) | {"home_": device}
        state["history_"] = History({**row, "batches": row["batches"][-1:]} for row in self.history)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        home = self.__dict__.pop("home_", None)
        if (
            home is not None
            and home.type == "cuda"
            and (home.index or 0) < torch.cuda.device_count()
        ):
            self.move_to(home)


def _own_callbacks(params: dict[str, Any]) -> dict[str, Any]:
    return copy_callbacks({k: v for k, v in params.items() if k.startswith("callbacks")})
