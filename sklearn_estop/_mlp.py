"""The built-in module."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from .rules._rule import is_count, is_number, require

_ACTIVATIONS = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "selu": nn.SELU,
    "mish": nn.Mish,
    "tanh": nn.Tanh,
    "logistic": nn.Sigmoid,
    "identity": nn.Identity,
}


class MLP(nn.Module):
    """A multi-layer perceptron that returns logits or values. The estimators' default module.

    Each input has a learnt gate, a factor that lets the first layer drop a useless column fast.

    Parameters
    ----------
    n_features, n_outputs : int
        The estimators fill these in from the data.
    hidden_layer_sizes : int or sequence of int, default=(96, 96)
        ``()`` gives a linear model.
    activation : str or callable, default="relu"
        ``"relu"``, ``"gelu"``, ``"silu"``, ``"selu"``, ``"mish"``, ``"tanh"``, ``"logistic"``,
        ``"identity"``, or a module class such as ``torch.nn.ELU``.
    dropout : float in [0, 1), default=0.0
        Applied after each hidden layer.

    Attributes
    ----------
    trend : Tensor of shape (3, n_outputs)
        Only where the table has a linear trend, whose scores are then the last inputs. The output
        is ``trend[0] + trend[1] * those inputs + trend[2] * the layers' output``.
    """

    trend: Tensor

    class GatedLinear(nn.Linear):
        """A linear layer with a learnt factor for each input. Nested, for a public path."""

        def __init__(self, in_features: int, out_features: int) -> None:
            super().__init__(in_features, out_features)
            self.gates = nn.Parameter(torch.ones(in_features))

        def forward(self, input: Tensor) -> Tensor:
            # Gating the weights spares the input's gradient, and keeps sparse input sparse.
            return nn.functional.linear(input, self.weight * self.gates, self.bias)

    def __init__(
        self,
        n_features: int,
        n_outputs: int,
        hidden_layer_sizes: int | Sequence[int] = (96, 96),
        activation: str | Callable[[], nn.Module] = "relu",
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        given = hidden_layer_sizes
        sizes = [*given] if hasattr(given, "__iter__") else [given]
        require(all(map(is_count, sizes)), "hidden_layer_sizes", given, "ints >= 1")
        make = _ACTIVATIONS.get(activation) if isinstance(activation, str) else activation
        builds = callable(make) and not isinstance(make, nn.Module)
        require(builds, "activation", activation, f"a module class or one of {list(_ACTIVATIONS)}")
        require(is_number(dropout) and dropout < 1, "dropout", dropout, "a number in [0, 1)")
        assert make is not None

        widths = [n_features, *map(int, sizes)]
        self.layers = nn.Sequential()
        for n_in, n_out in pairwise(widths):
            linear = (nn.Linear if self.layers else MLP.GatedLinear)(n_in, n_out)
            nn.init.kaiming_uniform_(linear.weight, a=0.7)
            self.layers.extend([linear, make(), *[nn.Dropout(dropout)] * bool(dropout)])
        self.layers.append(nn.Linear(widths[-1], n_outputs))

    @property
    def gates(self) -> Tensor | None:
        """The factor of each input, or None for a linear model."""
        return getattr(self.layers[0], "gates", None)

    def forward(self, X: Tensor) -> Tensor:
        X = X.flatten(1)
        if not hasattr(self, "trend"):
            return self.layers(X)
        return self.line(X) + self.trend[2] * self.layers(X)

    def line(self, X: Tensor) -> Tensor:
        """The part of the output that comes straight from the last inputs, under a `trend`."""
        return self.trend[0] + self.trend[1] * X[:, -self.trend.shape[1] :]

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """As torch's, and a new module takes on the `trend` of a fitted one."""
        if "trend" in state_dict and not hasattr(self, "trend"):
            self.register_buffer("trend", state_dict["trend"].to(self.layers[-1].bias, copy=True))
        return super().load_state_dict(state_dict, *args, **kwargs)
