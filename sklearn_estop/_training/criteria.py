"""What is known of a criterion, be it a name, a class, an instance or a function."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from .._model.head import Head
from .named_losses import BY_NAME, NamedLoss

BINARY = (nn.BCEWithLogitsLoss, nn.BCELoss, nn.SoftMarginLoss)
DISTANCES = (nn.MSELoss, nn.L1Loss, nn.SmoothL1Loss, nn.HuberLoss)
ELEMENTWISE = (*BINARY, *DISTANCES, nn.MultiLabelSoftMarginLoss)
#: Those for which a classifier's output is converted.
ADAPTED = (*ELEMENTWISE, nn.CrossEntropyLoss, nn.NLLLoss)
_CLASS_OF_FUNCTION: dict[Any, type] = {
    functional.cross_entropy: nn.CrossEntropyLoss,
    functional.nll_loss: nn.NLLLoss,
    functional.binary_cross_entropy: nn.BCELoss,
    functional.binary_cross_entropy_with_logits: nn.BCEWithLogitsLoss,
    functional.soft_margin_loss: nn.SoftMarginLoss,
    functional.multilabel_soft_margin_loss: nn.MultiLabelSoftMarginLoss,
    functional.poisson_nll_loss: nn.PoissonNLLLoss,
    functional.mse_loss: nn.MSELoss,
    functional.l1_loss: nn.L1Loss,
    functional.smooth_l1_loss: nn.SmoothL1Loss,
    functional.huber_loss: nn.HuberLoss,
}


class ModuleLoss(nn.Module):
    """Stands for ``criterion="module"``."""

    def forward(self, output: Any, target: Tensor) -> Tensor:
        if not isinstance(output, Mapping) or not isinstance(output.get("loss"), Tensor):
            raise TypeError(
                'Under criterion="module", forward must return a dict with a tensor under "loss", '
                f"as Hugging Face models do when given `labels`; got {type(output).__name__}."
            )
        return output["loss"]


def kind_of(criterion: Any) -> type:
    """Return the criterion's class, or for one of torch's functions the class that calls it."""
    if isinstance(criterion, str):
        return ModuleLoss if criterion == "module" else BY_NAME.get(criterion, nn.MSELoss)
    if isinstance(criterion, partial):
        return kind_of(criterion.func)
    if inspect.isfunction(criterion):
        return _CLASS_OF_FUNCTION.get(criterion, object)
    return criterion if isinstance(criterion, type) else type(criterion)


def is_own(criterion: Any) -> bool:
    """Whether the user wrote what it computes, be it in a subclass of one of torch's losses."""
    kind = kind_of(criterion)
    is_torchs = getattr(kind, "forward", is_own).__module__.startswith("torch.")
    return not (is_torchs or issubclass(kind, NamedLoss))


def is_of_any_scale(criterion: Any) -> bool:
    """Whether it is a regression loss of torch's, on which we know the effect of y's units."""
    return issubclass(kind_of(criterion), (*DISTANCES, nn.PoissonNLLLoss)) and not is_own(criterion)


def suits_a_trend(criterion: Any, classifies: bool) -> bool:
    """Whether it is one of ours or torch's that takes a logit for each class, or y's own values."""
    kind = kind_of(criterion)
    if issubclass(kind, NamedLoss):
        return kind.link is None
    suitable = nn.CrossEntropyLoss if classifies else DISTANCES
    return issubclass(kind, suitable) and not is_own(criterion)


def setting(criterion: Any, name: str) -> Any:
    if isinstance(criterion, partial):
        return criterion.keywords.get(name)
    return getattr(criterion, name, None)


def link_for(criterion: Any, log_input: bool | None) -> Any:
    """Return the `Head.link` of a regression criterion that takes logits or logarithms."""
    kind = kind_of(criterion)
    if issubclass(kind, NamedLoss):
        return kind.link
    if issubclass(kind, nn.PoissonNLLLoss):
        return None if False in (log_input, setting(criterion, "log_input")) else "exp"
    if issubclass(kind, nn.CrossEntropyLoss):
        return "softmax"
    return "sigmoid" if issubclass(kind, nn.BCEWithLogitsLoss) else None


def class_weights(criterion: Any, head: Head) -> Tensor | None:
    chooses = issubclass(kind_of(criterion), nn.CrossEntropyLoss | nn.NLLLoss)
    if head.kind != "classes" or not chooses or is_own(criterion):
        return None
    weights = setting(criterion, "weight")
    if weights is not None and len(weights) != head.width:
        raise ValueError(
            f"The criterion has {len(weights)} class weights, but y has {head.width} classes. "
            "Give one for each class, or use class_weight."
        )
    return weights


def without_reduction(criterion: Any) -> Any:
    if hasattr(criterion, "reduction"):

        def per_row(*arguments: Any) -> Tensor:
            reduction, criterion.reduction = criterion.reduction, "none"
            try:
                return criterion(*arguments)
            finally:
                criterion.reduction = reduction

        return per_row
    if (
        not isinstance(criterion, nn.Module)
        and "reduction" in inspect.signature(criterion).parameters
    ):
        return partial(criterion, reduction="none")
    return criterion
