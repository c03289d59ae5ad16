"""Which modules are known to do nothing in Python but call kernels."""

from collections.abc import Hashable
from numbers import Number

from torch import Tensor, nn

from .._mlp import MLP
from .private_api import available, has_hooks, is_compiled, own_layers, own_tensors

# Exact types: a subclass may have a forward of its own.
_PLAIN = {
    *(MLP, MLP.GatedLinear, nn.Sequential, nn.Linear, nn.Identity, nn.Flatten, nn.Dropout),
    *(nn.BatchNorm1d, nn.LayerNorm),
    *(nn.ReLU, nn.LeakyReLU, nn.ELU, nn.SELU, nn.GELU, nn.SiLU, nn.Mish, nn.Softplus),
    *(nn.Tanh, nn.Sigmoid, nn.Softmax, nn.LogSoftmax),
    *(nn.CrossEntropyLoss, nn.NLLLoss, nn.BCEWithLogitsLoss, nn.BCELoss),
    *(nn.MSELoss, nn.L1Loss, nn.SmoothL1Loss, nn.HuberLoss),
}
_LIBRARIES = "torch.nn.modules.", "transformers.", "peft."


def declare_plain[Layer: type[nn.Module]](kind: Layer) -> Layer:
    """For our own classes in the folders above this one."""
    _PLAIN.add(kind)
    return kind


def is_plain(module: object) -> bool:
    if not (isinstance(module, nn.Module) and available()):
        return False
    return all(map(is_plain_layer, module.modules()))


def is_plain_layer(layer: nn.Module) -> bool:
    """The same for one layer, whatever those inside it are."""
    return (
        type(layer) in _PLAIN
        # A replaced or compiled forward, or a setting that can change in place.
        and not any(callable(value) or isinstance(value, Tensor) for value in vars(layer).values())
        and getattr(layer, "momentum", 0) is not None  # or BatchNorm counts batches in Python
        and not has_hooks(layer)
    )


def is_from_libraries(module: nn.Module) -> bool:
    """Whether all its layers are torch's or Hugging Face's, whose kernels can be intercepted."""
    return available() and all(
        type(layer).__module__.startswith(_LIBRARIES)
        and not ("forward" in vars(layer) or is_compiled(layer))
        for layer in module.modules()
    )


def fingerprint(*modules: nn.Module) -> Hashable:
    """All that decides which kernels stock layers run, and on which memory."""
    return tuple(
        (
            layer,
            *(_settings(layer) if type(layer) in _PLAIN else ()),
            *own_layers(layer).items(),
            *(tensor is None or _outline(tensor) for tensor in own_tensors(layer).values()),
        )
        for module in modules
        for layer in module.modules()
    )


def _settings(layer: nn.Module) -> list[Hashable]:
    return [value for value in vars(layer).values() if isinstance(value, Number | str | tuple)]


def _outline(tensor: Tensor) -> Hashable:
    # Not `data_ptr`, which copies a weight that shares its memory with a snapshot.
    return tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.requires_grad
