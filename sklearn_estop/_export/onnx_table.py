"""Reads a table's columns in ONNX, as `_data` does in Python: text has no place in torch.

ONNX can look text up, but hardly work on it. So Python reads the likely spellings beforehand.
"""

import math
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np

from .._data.cells import BLANKS, SECONDS_A_DAY, TRUTH, as_text, meaning_of
from .._data.columnar import MISSING
from .._data.features import read_table
from .._data.levels import UNSEEN, Levels
from .._data.table import Column
from .._preparation.column_kinds import Kind
from .members import Source
from .onnx_graph import Graph
from .onnx_text import in_any_case, parsed, stripped

_ANY_TEXT = Column("", levels=())


def reading(X: Any, sources: list[Source]) -> Graph:
    """Return the graph from an input for each column to a float64 matrix of the sources."""
    columns = read_table(X).columns
    names = _input_names(X, columns)
    graph, by_position = Graph(names), {source.position: source for source in sources}
    values, spellings = [], {}
    for at, (name, column) in enumerate(zip(names, columns, strict=True)):
        cells = [] if column.levels is None else _distinct_cells(X, at)
        if _is_text(column, cells, by_position.get(at)):
            spellings[at] = {str(cell).strip(" ") for cell in cells}
        values.append(graph.input(name, object if at in spellings else np.float64, [1]))
        if at in spellings and at in by_position:
            values[at] = stripped(graph, values[at])

    def read(source: Source) -> str:
        at, kind = source.position, source.kind
        if at in spellings:
            if kind is Kind.CATEGORY:
                return _codes_of_text(graph, values[at], source, spellings[at])
            return parsed(graph, values[at], kind, spellings[at], names[at])
        number = values[at]
        if kind is Kind.DATE or columns[at].is_date:
            number = graph.add("Div", number, float(SECONDS_A_DAY))
        return _codes_of_numbers(graph, number, source) if kind is Kind.CATEGORY else number

    if not sources:
        raise ValueError("The model uses no column of X, so there is nothing to export.")
    graph.outputs = [graph.add("Concat", *map(read, sources), axis=1)]
    return graph


def _input_names(X: Any, columns: Iterable[Column]) -> list[str]:
    given = ["" if isinstance(X, np.ndarray) else str(column.name) for column in columns]
    names = [name or f"x{at}" for at, name in enumerate(given)]
    if len({*names}) < len(names):
        raise ValueError(f"Each column needs a name of its own as text; got {names}. Rename them.")
    return names


def _distinct_cells(X: Any, position: int) -> list[Any]:
    if isinstance(X, np.ndarray):
        cells = X.reshape(len(X), -1)[:, position].tolist()
    elif nw.dependencies.is_pandas_dataframe(X):  # whose names may be anything
        cells = X.iloc[:, position].tolist()
    else:
        cells = nw.from_native(X, eager_only=True)[:, position].to_list()
    distinct = (c.decode(errors="replace") if isinstance(c, bytes) else c for c in {*cells})
    return [cell for cell in distinct if as_text(cell) is not None]


def _is_text(column: Column, cells: list[Any], source: Source | None) -> bool:
    """The example decides, and where it has only missing values, the fit."""
    if source is not None and source.kind is not Kind.CATEGORY:
        return any(isinstance(cell, str) for cell in cells)
    if cells:
        return not all(isinstance(cell, Real | Decimal | np.bool_) for cell in cells)
    return column.levels is not None or (source is not None and _levels(source).are_words)


def _levels(source: Source) -> Levels:
    return Levels({level: code for code, level in enumerate(source.levels)})


def _codes_of_text(graph: Graph, text: str, source: Source, spellings: set[str]) -> str:
    levels = _levels(source)
    numbers = [value for value in map(meaning_of, source.levels) if not isinstance(value, str)]
    likely = {
        *in_any_case([*source.levels, *BLANKS, *TRUTH]),
        *(unicodedata.normalize("NFD", level) for level in source.levels),
        *(spelt for value in numbers for spelt in (str(value), as_text(value) or "")),
        *spellings,
    }
    codes = {
        spelt: MISSING if (read := as_text(spelt)) is None else levels.code_of(read, _ANY_TEXT)
        for spelt in sorted(likely)
    }
    if "None" not in source.levels:  # what ONNX Runtime makes of Python's None
        codes["None"] = MISSING
    known = {spelt: float(code) for spelt, code in codes.items() if code != UNSEEN}
    return graph.look_up(text, known, float(UNSEEN))


def _codes_of_numbers(graph: Graph, number: str, source: Source) -> str:
    levels = _levels(source)
    codes = {
        value: float(levels.code_of(as_text(value) or "", _ANY_TEXT))
        for value in map(meaning_of, source.levels)
        if not isinstance(value, str)
    }
    return graph.look_up(number, codes | {math.nan: float(MISSING)}, float(UNSEEN))
