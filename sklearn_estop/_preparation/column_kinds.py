"""Decides what a column holds, and refuses to guess where a guess could be wrong."""

import math
import re
from collections.abc import Sequence
from enum import StrEnum
from itertools import islice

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
_ZERO_PADDED = re.compile(r"0\d+")
_DIGITS_AND_LETTERS = re.compile(r"(?=.*\d)(?=.*[^\W\d])\w+(-\w+)*")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_FORMATTED_DATE = re.compile(
    rf"(\d{{1,4}}[/.-]\d{{1,2}}[/.-]|\d\d?[ .-]+{_MONTH}[ -]|{_MONTH} \d\d?,? )"
    r"\d{2,4}(,?[ T].*)?",
    re.IGNORECASE,
)


class Kind(StrEnum):
    NUMBER = "number"
    DIGITS = "digits"  # whole numbers as text, among which a word may turn up
    DATE = "date"
    CATEGORY = "category"
    IDENTIFIER = "identifier"


def kind_of(table: Table, position: int) -> Kind:
    column = table.columns[position]
    if column.kind is not None:
        return Kind(column.kind)
    if column.levels is None:
        return Kind.DATE if column.is_date else Kind.NUMBER
    # Like a dtype, the kind goes by the whole column, so that it does not depend on the split.
    if not column.is_declared_category:
        if column.starts:
            return Kind.DATE
        if not _are_codes(column.levels):
            if all(parse_number(level) is not None for level in column.levels):
                digits = column.levels and all(map(_is_digits_or_blank, column.levels))
                return Kind.DIGITS if digits else Kind.NUMBER
            if all(parse_date(level) is not None for level in column.levels):
                return Kind.DATE
            _refuse_misread_text(column.name, column.levels)
        _warn_of_levels_spelt_twice(column.name, column.levels)
    counts = table.level_counts(position)[1:]
    if np.count_nonzero(counts) > max(50, 0.95 * counts.sum()):
        warn(
            f"Column {column.name!r} has a different text in nearly every row, like an ID or free "
            "text, so it is left out. Drop it, or encode it with your own `preprocessor`."
        )
        return Kind.IDENTIFIER
    return Kind.CATEGORY


def is_word(text: str) -> bool:
    """Whether a text is a label, and not a number or date in any spelling, or a formula's error."""
    formatted = _FORMATTED_NUMBER.fullmatch(text) or _FORMATTED_DATE.fullmatch(text)
    return not (formatted or text.startswith("#")) and parse_number(text) is None


def _is_digits_or_blank(text: str) -> bool:
    return text.isdecimal() or math.isnan(parse_number(text) or 0)


def _are_codes(levels: Sequence[str]) -> bool:
    """Nobody writes a quantity as 007 or 136A. One decimal or sign speaks against codes."""
    return all(
        text.isalnum() or _is_digits_or_blank(text) or is_word(text) for text in levels
    ) and any(
        _ZERO_PADDED.fullmatch(text) or (_DIGITS_AND_LETTERS.fullmatch(text) and is_word(text))
        for text in levels
    )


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
        unlike = (text for text in levels if not pattern.fullmatch(text) and parse(text) is None)
        most = len(levels) // 10 if len(levels) > _FEW_LEVELS else 0
        if next(islice(unlike, most, None), None) is None:
            odd = [text for text in levels if parse(text) is None][:3]
            raise ValueError(
                f"Column {name!r} looks like {what}, but holds text such as {odd} that cannot be "
                f"read as such: {fix}. If these are labels, give the column a categorical type."
            )
