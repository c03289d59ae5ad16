"""Keeps in eval mode the BatchNorm layers that the user put there to pin their statistics."""

from torch import nn


def norms_in_eval_mode(module: nn.Module) -> dict[str, bool]:
    """Name them, and say of each whether it was singled out.

    Eval mode alone says little, as pretrained and fitted modules come in it as a whole.
    """
    return {
        name: module.get_submodule(name.rpartition(".")[0]).training
        for name, layer in module.named_modules()
        if getattr(layer, "track_running_stats", False) and not layer.training
    }


def pin_norms(module: nn.Module, given_in_eval_mode: dict[str, bool]) -> None:
    """Put back those that were singled out, and those that are frozen for now."""
    layers = dict(module.named_modules()) if given_in_eval_mode else {}
    for name, was_singled_out in given_in_eval_mode.items():
        if name in layers and (was_singled_out or _is_frozen(layers, name)):
            layers[name].eval()


def _is_frozen(layers: dict[str, nn.Module], name: str) -> bool:
    """A layer without weights goes by the nearest one around it that has some."""
    while name and not list(layers[name].parameters()):
        name = name.rpartition(".")[0]
    return not any(weight.requires_grad for weight in layers[name].parameters())
