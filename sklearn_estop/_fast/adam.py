"""Calls Adam's fused kernel without the Python around it."""

from collections.abc import Callable
from itertools import compress

import torch
from torch import Tensor
from torch.optim import Adam, AdamW, Optimizer

from . import private_api


class DirectAdam:
    """Does what `step` of a fused Adam or AdamW does, on that optimizer's own state."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self._bound: dict[int, tuple[list[bool], Callable[[list[Tensor]], None]]] = {}
        private_api.mark_as_stepped(optimizer)

    @staticmethod
    def fits(optimizer: Optimizer) -> bool:
        return (
            type(optimizer) in (Adam, AdamW)
            and private_api.available()
            and not private_api.has_step_hooks(optimizer)
            and all(
                group["fused"]
                and not group["capturable"]
                and not torch.is_tensor(group["lr"])
                and len({weight.dtype for weight in group["params"]}) == 1
                for group in optimizer.param_groups
            )
        )

    def step(self, closure: Callable[[], Tensor]) -> None:
        closure()
        for position, group in enumerate(self._optimizer.param_groups):
            grads = [weight.grad for weight in group["params"]]
            active = [grad is not None for grad in grads]
            if position not in self._bound or self._bound[position][0] != active:
                self._bound[position] = active, self._bind(group)
            if any(active):
                with private_api.below_autograd():
                    self._bound[position][1](list(compress(grads, active)))

    def _bind(self, group: dict) -> Callable[[list[Tensor]], None]:
        weights = [weight for weight in group["params"] if weight.grad is not None]
        if any(weight.grad.is_sparse for weight in weights):
            raise ValueError(
                "The module has sparse gradients, which Adam cannot use. Build its embeddings "
                "with sparse=False, or pass optimizer=torch.optim.SparseAdam or SGD."
            )
        states = [self._optimizer.state[weight] for weight in weights]
        names = ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * group["amsgrad"]]
        for weight, state in zip(weights, states, strict=True):
            if not state:
                state["step"] = torch.zeros((), dtype=torch.float32, device=weight.device)
                state.update({name: torch.zeros_like(weight) for name in names})
        # As views of one tensor, all the step counts rise in one call.
        counts = torch.stack([state["step"] for state in states]) if states else torch.zeros(0)
        one, steps = counts.new_ones(()), counts.unbind()
        for state, step in zip(states, steps, strict=True):
            state["step"] = step
        moments = [[state[name] for state in states] for name in names] + [[]] * (3 - len(names))
        decoupled = group.get("decoupled_weight_decay", type(self._optimizer) is AdamW)
        kernel = private_api.fused_adam(decoupled)

        def update(grads: list[Tensor]) -> None:
            counts.add_(one)
            kernel(
                weights,
                grads,
                *moments,
                steps,
                lr=group["lr"],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                amsgrad=group["amsgrad"],
                maximize=group["maximize"],
            )

        return update
