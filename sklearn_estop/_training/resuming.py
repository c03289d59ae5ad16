"""Continues a fitted net, on a copy, with the parameters that have changed since."""

from numbers import Number
from typing import Any

import torch
from skorch.callbacks import LRScheduler

from .net import Net


def resumed(earlier: Net, params: dict[str, Any], device: torch.device, failed: bool) -> Net:
    """Return a net that trains on from `earlier`, which stays as it is.

    `failed` says that the earlier run broke down, which may have left NaN in the optimizer.
    """
    before = earlier.given_
    names = before.keys() ^ params.keys()
    names |= {n for n in before.keys() & params.keys() if not _same(before[n], params[n])}
    changed = {name.partition("__")[0] for name in names}
    if "module" in changed:
        raise ValueError(
            "module or one of its parameters has changed, so the earlier weights cannot be "
            "trained on. Call fit with warm_start=False."
        )
    net = earlier.fork()
    net.move_to(device)
    for name in before.keys() - params.keys():
        net.__dict__.pop(name)
    net.__dict__.update({name: params[name] for name in names if name in params})
    net.given_ = params
    if "callbacks" in changed:
        net.renew("callbacks")
    if "criterion" in changed:
        net.renew("criterion")
    _carry_optimizer(net, changed, failed)
    return net


def _carry_optimizer(net: Net, changed: set[str], failed: bool) -> None:
    kept = net.optimizer_
    fresh = net.renew("optimizer").optimizer_
    if failed or changed & {"criterion", "optimizer"}:
        kept.state = fresh.state
    if changed & {"criterion", "optimizer", "lr", "callbacks"}:
        fresh.state = kept.state
        for _, callback in net.callbacks_:
            if isinstance(callback, LRScheduler):
                callback.initialize()
    else:
        # A copy of an optimizer lacks whatever its subclass added, such as L-BFGS's weight list.
        vars(kept).update(vars(fresh) | vars(kept))
        net.optimizer_ = kept


def _same(first: Any, second: Any) -> bool:
    """Objects keep their identity within a pickle, but numbers and strings do not."""
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(first[k], second[k]) for k in first)
    plain = isinstance(first, Number | str) and isinstance(second, Number | str)
    return first is second or (plain and first == second)
