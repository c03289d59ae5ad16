"""A `TrainState` as plain data, and the way back into a net that has just been built."""

from dataclasses import replace
from typing import Any

from skorch.history import History
from torch import Tensor, nn

from ..._fast.private_api import for_reading, same_memory
from ..._model.snapshot import live_state, named_layers
from ..._storage.plain import optimizer_state
from ...rules._record import Epoch
from ..auto.convergence import Convergence
from ..average import Average
from ..optimizers import load_groups, load_moments
from ..report import ConstantLoss
from ..skorch.net import Net
from ..state import Kept, OpenEpoch, TrainState
from ..tally import Tally
from .attributes import attributes_of, is_data, restore_attributes

_NUMBERS = "steps", "epochs_begun", "has_moved", "first_loss", "initial_grad_norm"
_OF_TORCH = {*vars(nn.Module()), "state", "param_groups", "defaults"}


def contents_of(state: TrainState, others: list[Any]) -> dict[str, Any]:
    """Shares its tensors with the state. `others` are more objects whose attributes count."""
    net, previous, epoch = state.net, state.previous_weights, state.open_epoch
    kept = {"start": state.start, "best": state.best, "last": state.last}
    weights, layers = net.weights(), _layers(net)
    live = live_state(dict(named_layers(net.module_, net.criterion_)))[0]
    return {
        **{name: getattr(state, name) for name in _NUMBERS},
        "records": [vars(record) for record in state.records],
        "unchecked": vars(state.unchecked),
        "open_epoch": epoch and {"tally": vars(epoch.tally), "generators": epoch.generators},
        "constant_loss": state.constant_loss and tuple(state.constant_loss),
        "convergence": vars(state.convergence),
        "previous_weights": previous and [previous.get(weight) for weight in weights],
        "average": state.average and state.average.state_dict(net),
        "kept": {name: _as_data(each, live) for name, each in kept.items() if each},
        "outline": _outline(net),
        "tensors": dict(zip(live, for_reading(list(live.values())), strict=True)),
        "trained": [weight.requires_grad for weight in weights],
        "modes": [layer.training for layer in layers],
        "optimizer": optimizer_state(net.optimizer_, weights),
        "history": [{k: v for k, v in row.items() if is_data(v)} for row in net.history],
        "net": attributes_of(net, skipped={name for name in vars(net) if not net.is_added(name)}),
        "holders": [attributes_of(holder, _OF_TORCH) for holder in _holders(net, others)],
    }


def _as_data(kept: Kept, live: dict[str, Any]) -> tuple[Any, ...]:
    """Frozen weights, which a snapshot shares with the module, are written once."""
    tensors = {
        key: value
        for key, value in kept.snapshot.state().items()
        if not (isinstance(value, Tensor) and same_memory(live.get(key), value))
    }
    return kept.epoch, kept.step, kept.score, tensors


def records_in(contents: dict[str, Any]) -> list[Epoch]:
    """Each call has the whole of `max_time`."""
    return [replace(Epoch(**record), elapsed=0.0) for record in contents["records"]]


def fits(contents: dict[str, Any], net: Net) -> bool:
    """Whether the run had the same layers and tensors when it was saved as when it began."""
    return bool(contents["outline"] == _outline(net))


def load(contents: dict[str, Any], state: TrainState, others: list[Any]) -> None:
    """The rules read the records again."""
    net, weights = state.net, state.net.weights()
    for record in records_in(contents):
        state.add(record)
        state.request_stop(state.monitor.update(record))
    vars(state).update({name: contents[name] for name in _NUMBERS})
    state.unchecked = Tally(**contents["unchecked"])
    if epoch := contents["open_epoch"]:
        state.open_epoch = OpenEpoch(Tally(**epoch["tally"]), epoch["generators"])
    state.constant_loss = contents["constant_loss"] and ConstantLoss(*contents["constant_loss"])
    state.convergence = Convergence(**contents["convergence"])
    if previous := contents["previous_weights"]:
        pairs = zip(weights, previous, strict=True)
        state.previous_weights = {weight: old for weight, old in pairs if old is not None}
    _load_net(contents, net, others)
    snapshot = net.snapshot()
    for name, (number, step, score, tensors) in contents["kept"].items():
        snapshot.restore(contents["tensors"] | tensors)
        setattr(state, name, state.take(name, number, step, score))
    if state.start and state.best and state.start.step == state.best.step:
        state.start = state.best  # of a warm start
    snapshot.restore(contents["tensors"])
    state.average = contents["average"] and Average.from_state_dict(contents["average"], net)


def _load_net(contents: dict[str, Any], net: Net, others: list[Any]) -> None:
    weights = net.weights()
    for weight, is_trained in zip(weights, contents["trained"], strict=True):
        weight.requires_grad_(is_trained)
    load_groups(net.optimizer_, contents["optimizer"], weights)
    load_moments(net.optimizer_, contents["optimizer"], weights)
    net.history = History(contents["history"])
    restore_attributes(net, contents["net"])
    for holder, saved in zip(_holders(net, others), contents["holders"], strict=True):
        restore_attributes(holder, saved)
    for layer, mode in zip(_layers(net), contents["modes"], strict=True):
        layer.training = mode


def _layers(net: Net) -> list[nn.Module]:
    return [layer for _, layer in named_layers(net.module_, net.criterion_)]


def _holders(net: Net, others: list[Any]) -> list[Any]:
    callbacks = (callback for _, callback in net.callbacks_)
    return [*_layers(net), net.criterion_, net.optimizer_, *callbacks, *others]


def _outline(net: Net) -> list[Any]:
    layers = dict(named_layers(net.module_, net.criterion_))
    shapes = [tuple(weight.shape) for weight in net.weights() if not nn.parameter.is_lazy(weight)]
    kinds = [(name, type(layer).__name__) for name, layer in layers.items()]
    return [kinds, shapes, list(live_state(layers)[0])]
