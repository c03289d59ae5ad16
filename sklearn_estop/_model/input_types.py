"""Finds the types in which a module takes its inputs: as given, unless it fails on them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice, product
from typing import Any

import torch
from scipy import sparse
from torch import nn

from .._fast.plain import is_plain
from .._mlp import MLP
from .head import main_output
from .inputs import TORCH_TYPES, InputSpec, call, is_whole, map_inputs

_SPARSE_FROM_COLUMNS = 2000
_MOST_MIXTURES = 64
_NO_MEMORY = re.compile("(out of|allocate|not enough) memory")  # as the CPU and MPS say it
_REFUSALS = AssertionError, IndexError, RuntimeError, TypeError, ValueError


def choose_inputs(
    module: nn.Module, sample: Any, device: torch.device, labels: dict[str, torch.Tensor]
) -> InputSpec:
    """Try the module, in eval mode, on a few rows."""
    dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), torch.float32)
    is_wide = sparse.issparse(sample) and sample.shape[1] >= _SPARSE_FROM_COLUMNS
    floats = InputSpec(
        map_inputs(lambda _: dtype, sample), dtype, device, is_wide and _takes_sparse_input(module)
    )
    failures: list[Exception] = []

    def output_type(dtypes: Any, grad: bool = True) -> torch.dtype | None:
        try:
            x = replace(floats, dtypes=dtypes).tensors(sample)
            with torch.set_grad_enabled(grad):
                output = call(module, x, **labels)
        except _REFUSALS as error:
            if isinstance(error, torch.OutOfMemoryError) or _NO_MEMORY.search(str(error)):
                raise
            failures.append(error)
            return None
        try:
            return main_output(output).dtype
        except TypeError as error:
            raise ValueError(*error.args) from None

    for dtypes in _conversions(module, sample, dtype):
        if (result := output_type(dtypes)) is not None:
            break
    else:
        raise _explained(failures, sample)
    if is_plain(module):  # dense layers take one type alone
        return replace(floats, dtypes=dtypes)

    # A wider input can make a wider output, which the criterion may refuse.
    given = map_inputs(lambda part: _given_type(part, dtype, device), sample)
    if dtypes != given and output_type(given) == result:
        dtypes = given
    for key in given if isinstance(given, dict) else ():
        if dtypes[key] != given[key] and output_type(kept := dtypes | {key: given[key]}) == result:
            dtypes = kept
    return replace(
        floats,
        dtypes=dtypes,
        takes_floats=dtypes == floats.dtypes or output_type(floats.dtypes) is not None,
        needs_grad=output_type(dtypes, grad=False) is None,
    )


def _given_type(part: Any, dtype: torch.dtype, device: torch.device) -> torch.dtype:
    given = TORCH_TYPES.get(part.dtype, dtype if part.dtype.kind == "f" else torch.int64)
    return dtype if (given, device.type) == (torch.float64, "mps") else given


def _conversions(module: nn.Module, sample: Any, dtype: torch.dtype) -> Iterator[Any]:
    """Integers may be measurements or ids: yield the likelier reading first."""
    floats = map_inputs(lambda _: dtype, sample)
    kinds = {"i": torch.int64, "u": torch.int64, "b": torch.bool}
    by_kind = map_inputs(lambda part: kinds.get(part.dtype.kind, dtype), sample)
    as_ids = map_inputs(lambda part: torch.int64 if is_whole(part) else dtype, sample)
    exact = map_inputs(lambda part: TORCH_TYPES.get(part.dtype, dtype), sample)
    embeds = any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in module.modules())
    readings = [by_kind, floats, as_ids] if embeds else [floats, by_kind, as_ids]
    if isinstance(sample, Mapping):  # one entry may hold ids, and another counts
        choices = [dict.fromkeys([by_kind[k], dtype, as_ids[k], exact[k]]) for k in sample]
        mixed = islice(product(*choices), _MOST_MIXTURES)
        readings += [dict(zip(sample, dtypes, strict=True)) for dtypes in mixed]
    readings.append(exact)
    return (dtypes for at, dtypes in enumerate(readings) if dtypes not in readings[:at])


def _explained(failures: list[Exception], sample: Any) -> ValueError:
    shape = map_inputs(lambda part: ("n_rows", *part.shape[1:]), sample)
    # An id out of range shows only once the types are right.
    cause = next((error for error in failures if isinstance(error, IndexError)), failures[0])
    error = ValueError(
        f"The module failed on X of shape {shape}: {cause}. Check its input size; a "
        "module class whose constructor names `n_features` is given the number of columns."
    )
    error.__cause__ = cause
    return error


def _takes_sparse_input(module: nn.Module) -> bool:
    if type(module) is nn.Sequential:
        return _takes_sparse_input(module[0])
    return type(module) in (nn.Linear, MLP)
