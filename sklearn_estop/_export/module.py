"""The whole of a prediction as one torch module."""

import copy
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from .._model.copying import copy_module
from .._model.head import main_output
from .._model.inputs import Inputs, call
from .._preparation.arrays import columns_at, constant
from .._preparation.column_kinds import Kind
from .._preparation.transformer import TablePreparation
from .members import Member, Source, members_of, sources_of


def to_module(estimator: Any) -> nn.Module:
    """Return one torch module that predicts as the estimator does. `torch.export` takes it.

    Parameters
    ----------
    estimator : fitted estimator
        A classifier, a regressor or an `EarlyStoppingCV`, fitted on numbers. It may be the best
        of a search, or end a `Pipeline` after `TablePreparation`.

    Returns
    -------
    torch.nn.Module
        A copy, on the CPU and in eval mode. It takes X as a tensor, or a dict of them, and returns
        float64: what ``predict_proba`` does, or for a regressor ``predict``.
    """
    members = members_of(estimator)
    require_numbers(members, "A tensor holds only numbers: use to_onnx, with a frame.")
    return Exported(members)


def require_numbers(members: list[Member], fix: str) -> None:
    for member in members:
        for position, kind, _ in member.sources():
            if kind in (Kind.DATE, Kind.CATEGORY):
                name = member.preparations[0]._names_in(None)[position]
                raise ValueError(f"Column {name!r} was fitted as a {kind}. {fix}")


_in_its_place = attrgetter("position")


class Exported(nn.Module):
    """The mean of the members' predictions. `column_of` says where the input has a source."""

    def __init__(
        self, members: list[Member], column_of: Callable[[Source], int] = _in_its_place
    ) -> None:
        super().__init__()
        self.members = nn.ModuleList(_Prediction(member, column_of) for member in members)
        self.eval()

    def forward(self, X: Inputs) -> Tensor:
        first, *others = (member(X) for member in self.members)
        return torch.stack([first, *others]).mean(0) if others else first


class _Prediction(nn.Module):
    def __init__(self, member: Member, column_of: Callable[[Source], int]) -> None:
        super().__init__()
        predictor = member.model.predictor
        self.preparations = nn.Sequential()
        for number, preparation in enumerate(member.preparations):
            self.preparations.append(
                _Preparation(preparation, _in_its_place if number else column_of)
            )
        self.module = copy_module(predictor.module, {}).cpu()
        self.inputs, self.head = predictor.inputs, predictor.head

    def forward(self, X: Inputs) -> Tensor:
        X, dtypes = self.preparations(X), self.inputs.dtypes
        if isinstance(X, Mapping):
            X = {key: self._converted(part, dtypes[key]) for key, part in X.items()}  # type: ignore[index]
        else:
            X = self._converted(X, dtypes)
        return self.head.apply(self.head.expectation, main_output(call(self.module, X)))

    def _converted(self, x: Tensor, dtype: Any) -> Tensor:
        if x.is_floating_point() and self.inputs.takes_floats and not dtype.is_floating_point:
            dtype = self.inputs.float_dtype
        return x.to(dtype, copy=True)  # a module may write to its input


class _Preparation(nn.Module):
    def __init__(self, preparation: TablePreparation, column_of: Callable[[Source], int]) -> None:
        super().__init__()
        self.preparation, sources = copy.deepcopy(preparation), sources_of(preparation)
        self.width = preparation.n_features_in_ if column_of is _in_its_place else None
        self.numbers, self.dates, self.categories = (
            [column_of(source) for source in sources if source.kind in kinds]
            for kinds in ((Kind.NUMBER, Kind.DIGITS), (Kind.DATE,), (Kind.CATEGORY,))
        )

    def forward(self, X: Tensor) -> Tensor:
        cells = X.flatten(1).double()
        if self.width is not None and cells.shape[1] != self.width:
            raise ValueError(f"X has {cells.shape[1]} features, but the fit had {self.width}.")
        numbers = columns_at(cells, self.numbers)
        if (scale := self.preparation.sparse_scale_) is not None:
            return numbers / constant(scale, numbers)
        days = columns_at(cells, self.dates) if self.dates else None
        codes = [cells[:, at].long() for at in self.categories]
        return self.preparation._of_tensors(numbers, days, codes)
