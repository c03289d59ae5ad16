"""Applies the user's `augment` to a training batch."""

from collections.abc import Callable, Mapping

from torch import Tensor

from .batches import Batch
from .targets import Targets


def augmented(batch: Batch, augment: Callable, targets: Targets, has_y: bool) -> Batch:
    given = targets.natural(batch.y) if has_y else None
    result = augment(batch.x, given)
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if not (is_pair and isinstance(result[0], Tensor | Mapping)):
        raise TypeError(f"augment must return (x, y), as tensors; got {type(result).__name__}.")
    x, y = result
    x = dict(x) if isinstance(x, Mapping) else x
    if given is None:
        return batch._replace(x=x)
    if not isinstance(y, Tensor):
        raise TypeError(f"augment must return y as a tensor; got {type(y).__name__}.")
    if len(y) == len(batch.y):
        return Batch(x, targets.of_natural(y), batch.weight)
    if batch.weight is not None:
        raise ValueError(
            f"augment returned {len(y)} rows for {len(batch.y)}, so their weights are unknown. "
            "Keep the rows, or leave out sample_weight and class_weight."
        )
    return Batch(x, targets.of_natural(y), None)
