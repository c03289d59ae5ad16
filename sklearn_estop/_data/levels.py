"""Finds the levels of later data among those that were fitted."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from .cells import meaning_of
from .columnar import MISSING
from .table import Column, Table

UNSEEN = -2


class Levels:
    """The codes of a category's levels.

    A level that is not found is looked up by what it says: a reader that sees only "007" or "True"
    in a column makes numbers of them, and people type "oslo" for "Oslo".
    """

    def __init__(self, codes: Mapping[str, int]) -> None:
        self.codes = codes

    def look_up(self, table: Table, position: int) -> np.ndarray:
        """Return the code of each row, or `UNSEEN`, or `MISSING`."""
        column = table.columns[position]
        return table.translate(position, lambda text: self.code_of(text, column), self, MISSING)

    def code_of(self, text: str, column: Column) -> int:
        if text in self.codes:
            return self.codes[text]
        if column.levels is None and self.are_words:
            found = "dates" if column.is_date else "numbers"
            raise ValueError(
                f"Column {column.name!r} holds {found}, but in fit it held text such as "
                f"{list(self.codes)[:3]}. Pass it as it was in fit."
            )
        return self._by_meaning.get(meaning_of(text), UNSEEN)

    @cached_property
    def _by_meaning(self) -> dict[float | str, int]:
        return {meaning_of(text): code for text, code in self.codes.items()}

    @cached_property
    def are_words(self) -> bool:
        return bool(self.codes) and all(isinstance(key, str) for key in self._by_meaning)
