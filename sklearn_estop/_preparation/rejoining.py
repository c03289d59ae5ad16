"""Gathers the rows of a refit, each read as the run before it read them."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from .._data.columnar import MISSING, code_type
from .._data.joining import join_as_given, join_numbers
from .._data.levels import UNSEEN, Levels
from .._data.sample import Sample, joined
from .._data.table import Column, Table, join_columns
from .._loading.items import Items
from .._loading.sources import chained
from .apply import is_users
from .column_kinds import Kind
from .transformer import TablePreparation, as_sparse, as_table


def can_rejoin(train: Sample, valid: Sample) -> bool:
    one, other = train.features, valid.features
    if isinstance(one, Items) and isinstance(other, Items):
        kinds = [(s.carries_y, s.knows_y, s.features.unpacks) for s in (train, valid)]
        return kinds[0] == kinds[1]
    return train.is_in_memory and valid.is_in_memory


def rejoined(fitted: Any, parts: list[Sample]) -> Sample:
    """Return one sample for a fresh preprocessor. `fitted` is that of the run before."""
    if isinstance(parts[0].features, Items) and len(parts) > 1:
        return joined(parts, chained([(part.features, part.rows) for part in parts]))
    if not parts[0].is_in_memory:
        return parts[0]
    if fitted is None or is_users(fitted):
        if len(parts) == 1:
            return replace(parts[0])  # without its copy of X, which may have been changed in place
        if fitted is None:
            return joined(parts, join_numbers(*(part.own_features for part in parts)))
        return joined(parts, join_as_given(*(replace(part).own_X for part in parts)))
    if fitted.sparse_scale_ is not None:
        return joined(parts, reduce(join_numbers, (as_sparse(p.own_features) for p in parts)))
    all_numbers = len(fitted.positions_[Kind.NUMBER]) == fitted.n_features_in_
    if all_numbers and len(parts) == 1 and getattr(parts[0].features, "is_numeric", False):
        return parts[0]  # which may be large, and needs no copy
    return joined(parts, _join_tables(fitted, [as_table(part.own_features) for part in parts]))


def _join_tables(fitted: TablePreparation, tables: list[Table]) -> Table:
    # Digits come after numbers, which include them.
    kinds = {at: kind for kind in Kind for at in fitted.positions_.get(kind, ())}
    n_rows, blanks = sum(table.shape[0] for table in tables), fitted._blanks()

    def join(at: int, kind: Kind) -> tuple[Column, np.ndarray]:
        column = Column(tables[0].columns[at].name, is_date=kind is Kind.DATE, kind=kind)
        if kind is Kind.IDENTIFIER:
            return column, np.broadcast_to(np.nan, n_rows)
        if kind is Kind.CATEGORY:
            levels, codes = _join_levels(fitted.categories_.codes.get(at, {}), tables, at)
            return replace(column, levels=levels), codes
        parts = [table.numbers([at], column.is_date, blanks)[:, 0] for table in tables]
        return column, np.concatenate(parts)

    return join_columns((join(at, kinds[at]) for at in sorted(kinds)), (n_rows, len(kinds)))


def _join_levels(
    fitted: dict[str, int], tables: list[Table], at: int
) -> tuple[list[str], np.ndarray]:
    """Rows that found a fitted level keep it. The others' texts become new levels."""
    known, codes = Levels(fitted), dict(fitted)

    def look_up(table: Table) -> np.ndarray:
        def code_of(text: str) -> int:
            code = known.code_of(text, table.columns[at])
            return codes.setdefault(text, len(codes)) if code == UNSEEN else code

        return table.translate(at, code_of, code_of, MISSING)

    found = np.concatenate([look_up(table) for table in tables])
    levels = sorted(codes)
    ranks = np.full(len(levels) + 1, MISSING, code_type(len(levels)))  # the last stays so
    ranks[[codes[text] for text in levels]] = np.arange(len(levels))
    return levels, ranks[found]
