"""Decides what a column holds, and refuses to guess where a guess could be wrong."""

import re
from collections.abc import Sequence
from enum import StrEnum

import numpy as np

from .._data.cells import parse_date, parse_number, plain_spelling
from .._data.table import Table
from .._warnings import warn

_FEW_LEVELS = 12
_MANY_LEVELS = 300
_FORMATTED_NUMBER = re.compile(
    r"[-+(\u2212]?[$€£¥]?\s?[-+\u2212]?\d+([.,'\u2019\s]\d{2,3})*([.,]\d+)?([eE][-+]?\d+)?"
    r"\s?[-%$€£¥)]?"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_FORMATTED_DATE = re.compile(
    rf"(\d{{1,4}}[/.-]\d{{1,2}}[/.-]|\d\d?[ .-]+{_MONTH}[ -]|{_MONTH} \d\d?,? )"
    r"\d{2,4}(,?[ T].*)?",
    re.IGNORECASE,
)


class Kind(StrEnum):
    NUMBER = "number"
    DATE = "date"
    CATEGORY = "category"
    IDENTIFIER = "identifier"


def kind_of(table: Table, position: int) -> Kind:
    column = table.columns[position]
    if column.levels is None:
        return Kind.DATE if column.is_date else Kind.NUMBER
    # Like a dtype, the kind goes by the whole column, so that it does not depend on the split.
    if not column.is_declared_category:
        if all(parse_number(level) is not None for level in column.levels):
            return Kind.NUMBER
        if all(parse_date(level) is not None for level in column.levels):
            return Kind.DATE
        _refuse_misread_text(column.name, column.levels)
        _warn_of_levels_spelt_twice(column.name, column.levels)
    n_values = np.count_nonzero(~np.isnan(table.values[:, position]))
    if len(table.used_levels(position)) > max(50, 0.95 * n_values):
        warn(
            f"Column {column.name!r} has a different text in nearly every row, like an ID or free "
            "text, so it is left out. Drop it, or encode it with your own `preprocessor`."
        )
        return Kind.IDENTIFIER
    return Kind.CATEGORY


def _warn_of_levels_spelt_twice(name: object, levels: Sequence[str]) -> None:
    """They are not merged, as "mW" is not "MW". Among many levels such pairs occur by chance."""
    spellings: dict[str, str] = {}
    for level in levels if len(levels) <= _MANY_LEVELS else ():
        if (other := spellings.setdefault(plain_spelling(level), level)) != level:
            warn(
                f"Column {name!r} holds both {other!r} and {level!r}, which count as two levels. "
                "Spell them alike, or if they do differ, give the column a categorical type."
            )
            return


def _refuse_misread_text(name: object, levels: Sequence[str]) -> None:
    """As a category, a column of badly spelt numbers or dates would lose its order in silence."""
    for what, pattern, parse, fix in (
        ("dates", _FORMATTED_DATE, parse_date, "parse it as dates, saying whether days come first"),
        (
            "numbers",
            _FORMATTED_NUMBER,
            parse_number,
            "correct them, or read the file with the right decimal and thousands marks",
        ),
    ):
        alike = sum(bool(pattern.fullmatch(text)) or parse(text) is not None for text in levels)
        if alike >= (0.9 if len(levels) > _FEW_LEVELS else 1) * len(levels):
            odd = [text for text in levels if parse(text) is None][:3]
            raise ValueError(
                f"Column {name!r} looks like {what}, but holds text such as {odd} that cannot be "
                f"read as such: {fix}. If these are labels, give the column a categorical type."
            )
