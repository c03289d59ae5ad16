"""Reads frames and arrays of mixed values into one form, whichever library they came from."""

import datetime
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np

from .cells import SECONDS_A_DAY, as_text, days_since_1970, parse_date, parse_number


@dataclass(frozen=True)
class Column:
    """With `levels`, the column's values are positions in it. Dates are days since 1970.

    If the levels are periods, such as months, `starts` has the date on which each begins. `kind` is
    set where an earlier fit has settled what the column holds.
    """

    name: Hashable
    levels: Sequence[str] | None = None
    is_date: bool = False
    is_declared_category: bool = False
    starts: Mapping[str, float] | None = None
    kind: str | None = None


@dataclass(frozen=True)
class Table:
    """A matrix with NaN for missing values, and what its columns mean."""

    values: np.ndarray
    columns: Sequence[Column]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def is_numeric(self) -> bool:
        return not any(column.levels is not None or column.is_date for column in self.columns)

    def __getitem__(self, rows: np.ndarray | slice) -> "Table":
        return replace(self, values=self.values[rows])

    def used_levels(self, position: int) -> list[str]:
        """Return the levels that occur in these rows."""
        codes, levels = self.values[:, position], self.columns[position].levels or []
        return [levels[code] for code in np.unique(codes[~np.isnan(codes)]).astype(int)]

    def translate(self, position: int, meaning: Any) -> np.ndarray:
        """Map a column's levels to floats. A column of numbers is read as their text."""
        codes, levels = self.values[:, position], self.columns[position].levels
        present = ~np.isnan(codes)
        used, inverse = np.unique(codes[present], return_inverse=True)
        texts = map(as_text, used.tolist()) if levels is None else (levels[int(c)] for c in used)
        translated = np.full(len(codes), np.nan)
        translated[present] = np.array([meaning(text) for text in texts], dtype=float)[inverse]
        return translated

    def numbers(self, positions: Sequence[int], dates: bool = False) -> np.ndarray:
        """Return these columns as float64, reading any text in them as numbers or dates."""
        numbers = self.values[:, positions].astype(np.float64, copy=False)
        for at, position in enumerate(positions):
            column = self.columns[position]
            if column.levels is not None:
                numbers[:, at] = self.translate(position, _strictly(column, dates))
            elif column.is_date != dates and not np.isnan(numbers[:, at]).all():
                found, needed = ("numbers", "dates") if dates else ("dates", "numbers")
                raise ValueError(_wrong_type(column, found, needed))
        return numbers


def _strictly(column: Column, dates: bool) -> Any:
    def parse(text: str) -> float:
        if dates and column.starts:
            return column.starts[text]
        value = parse_date(text) if dates else parse_number(text)
        if value is None:
            found = f"the text {text!r}"
            raise ValueError(_wrong_type(column, found, "dates" if dates else "numbers"))
        if math.isinf(value):
            raise ValueError(f"Column {column.name!r} holds infinity. Replace it with a number.")
        return value

    return parse


def _wrong_type(column: Column, found: str, needed: str) -> str:
    return (
        f"Column {column.name!r} holds {found}, where {needed} are needed. Correct or drop the "
        "column, or encode it with `preprocessor` (the built-in module's own is "
        "sklearn_estop.TablePreparation()) or with a tokenizer as `collate_fn`."
    )


def read_frame(native: Any) -> Table:
    names = None
    if nw.dependencies.is_pandas_dataframe(native):  # its names may be None, NaN or repeated
        names = list(native.columns)
        if any(type(name) is not str for name in names) or len({*names}) < len(names):
            native = native.set_axis(range(len(names)), axis=1)
    frame = nw.from_native(native, eager_only=True)
    schema = frame.schema
    names = names or list(schema)
    if all(dtype.is_numeric() and dtype != nw.Decimal for dtype in schema.values()):
        values = np.asarray(native) if frame.implementation.is_pandas() else frame.to_numpy()
        if values.dtype.kind in "fiu":
            return Table(values, [Column(name) for name in names])
    return _join(map(_read_series, names, map(frame.get_column, schema)), frame.shape)


def read_array(array: np.ndarray) -> Table:
    if array.dtype.kind in "fiub":
        return Table(array, [Column(position) for position in range(array.shape[1])])
    if array.dtype.kind in "Mm":  # in other units, `tolist` gives integers
        array = array.astype(f"{array.dtype.kind}8[us]")
    columns = (_read_cells(position, cells.tolist()) for position, cells in enumerate(array.T))
    return _join(columns, array.shape)


def _join(read: Iterable[tuple[Column, np.ndarray]], shape: tuple[int, ...]) -> Table:
    values, columns = np.empty(shape, order="F"), []
    for position, (column, cells) in enumerate(read):
        values[:, position] = cells
        columns.append(column)
    return Table(values, columns)


def _read_series(name: Hashable, series: nw.Series) -> tuple[Column, np.ndarray]:
    dtype, present = series.dtype, ~series.is_null().to_numpy().astype(bool)
    column, values = Column(name), np.full(len(series), np.nan)
    known = series if present.all() else series.drop_nulls()
    if dtype.is_numeric() or dtype == nw.Boolean:
        values[present] = known.to_numpy()
    elif dtype in (nw.Datetime, nw.Date):
        column = replace(column, is_date=True)
        values[present] = known.dt.timestamp("us").to_numpy() / 1e6 / SECONDS_A_DAY
    elif dtype == nw.Duration:
        values[present] = known.to_numpy() / np.timedelta64(1, "s")
    else:
        column, values[present] = _read_cells(name, known.to_list())
        column = replace(column, is_declared_category=dtype in (nw.Categorical, nw.Enum))
    return column, values


def _read_cells(name: Hashable, cells: list[Any]) -> tuple[Column, np.ndarray]:
    try:
        distinct = dict.fromkeys(cells)
    except TypeError as error:
        raise TypeError(
            f"Column {name!r} has a cell of {error}. Each cell of the X argument must be a "
            "string, a date or a number: unpack or drop the column."
        ) from None
    texts = {
        cell: as_text(cell.total_seconds() if isinstance(cell, datetime.timedelta) else cell)
        for cell in distinct
    }
    levels = sorted({text for text in texts.values() if text is not None})
    positions: dict[str | None, float] = {text: at for at, text in enumerate(levels)}
    codes = {cell: positions.get(text, math.nan) for cell, text in texts.items()}
    column = Column(name, levels, starts=_starts(texts))
    return column, np.fromiter(map(codes.__getitem__, cells), float, len(cells))


def _starts(texts: dict[Any, str | None]) -> dict[str, float] | None:
    pandas = nw.dependencies.get_pandas()
    if pandas is None or not all(isinstance(c, pandas.Period) for c, t in texts.items() if t):
        return None
    return {text: days_since_1970(cell.start_time) for cell, text in texts.items() if text}
