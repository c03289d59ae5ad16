"""Reads frames and arrays of mixed values into one form, whichever library they came from."""

import datetime
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np

from .._memory import require_room
from .cells import SECONDS_A_DAY, as_text, days_since_1970, parse_date, parse_number
from .columnar import MISSING, MOST_MATRIX_ROWS, Columnar, code_type, take_rows
from .frames import column_names, factorized, plain_cells, plain_kinds

_WORKING_BYTES_A_ROW = 8
_EPOCH = np.datetime64(0, "us")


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

    @cached_property
    def _translations(self) -> dict[Hashable, tuple[np.ndarray, np.ndarray]]:
        return {}

    def translate(
        self, codes: np.ndarray, meaning: Callable[[str], float], key: Hashable, missing: float
    ) -> np.ndarray:
        """Map codes to what their levels mean, asking once for each level under one `key`."""
        levels = self.levels or ()
        if key not in self._translations:  # the last place is for missing values
            size = len(levels) + 1
            self._translations[key] = np.full(size, missing), np.arange(size) < len(levels)
        meanings, unasked = self._translations[key]
        if (is_new := unasked.take(codes)).any():
            new = np.unique(codes[is_new])
            meanings[new] = [meaning(levels[code]) for code in new.tolist()]
            unasked[new] = False
        return meanings.take(codes)


@dataclass(frozen=True)
class Table:
    """A matrix with NaN for missing values, and what its columns mean."""

    values: Any  # an array, a `Columnar` or a `DiskArray`
    columns: Sequence[Column]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def is_numeric(self) -> bool:
        return not any(column.levels is not None or column.is_date for column in self.columns)

    def __getitem__(self, rows: np.ndarray | slice) -> Table:
        if isinstance(self.values, Columnar):
            return Table(self.values.subset(rows), self.columns)
        return Table(take_rows(self.values, rows), self.columns)

    def codes(self, position: int) -> np.ndarray:
        """Return each row's position in the column's levels, or `MISSING`."""
        if isinstance(self.values, Columnar):
            return self.values.cells(position).astype(np.intp)
        return np.fmax(self.values[:, position], MISSING).astype(np.intp)

    @cached_property
    def _counts(self) -> dict[int, np.ndarray]:
        return {}

    def level_counts(self, position: int) -> np.ndarray:
        """Count the rows in which the value is missing, and then those of each level."""
        if position not in self._counts:
            n_levels = len(self.columns[position].levels or ())
            self._counts[position] = np.bincount(self.codes(position) + 1, minlength=n_levels + 1)
        return self._counts[position]

    def used_levels(self, position: int) -> list[str]:
        """Return the levels that occur in these rows."""
        levels = self.columns[position].levels or []
        return [levels[code] for code in np.flatnonzero(self.level_counts(position)[1:]).tolist()]

    def translate(
        self,
        position: int,
        meaning: Callable[[str], float],
        key: Hashable,
        missing: float = math.nan,
    ) -> np.ndarray:
        """Map a column's levels to the type of `missing`. Numbers are read as their text.

        `key` names the `meaning`, so that other rows of the same table reuse its answers.
        """
        if (column := self.columns[position]).levels is not None:
            return column.translate(self.codes(position), meaning, key, missing)
        values = self.values[:, position]
        present, translated = ~np.isnan(values), np.full(len(values), missing)
        used, inverse = np.unique(values[present], return_inverse=True)
        texts: Any = map(as_text, used.tolist())
        translated[present] = np.array([meaning(text) for text in texts])[inverse]
        return translated

    def numbers(
        self,
        positions: Sequence[int],
        dates: bool = False,
        is_blank: Mapping[int, Callable[[str], bool]] | None = None,
    ) -> np.ndarray:
        """Return these columns as float64, reading any text in them as numbers or dates.

        `is_blank` has, for some positions, a test for further texts that count as missing.
        """
        numbers = self.values[:, positions].astype(np.float64, copy=False)
        for at, position in enumerate(positions):
            column = self.columns[position]
            if column.levels is not None:
                how = dates, (is_blank or {}).get(position)
                numbers[:, at] = self.translate(position, _strictly(column, *how), how)
            elif column.is_date != dates and not np.isnan(numbers[:, at]).all():
                found, needed = ("numbers", "dates") if dates else ("dates", "numbers")
                raise ValueError(_wrong_type(column, found, needed))
        return numbers


def _strictly(column: Column, dates: bool, is_blank: Callable[[str], bool] | None) -> Any:
    def parse(text: str) -> float:
        if is_blank is not None and is_blank(text):
            return math.nan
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


def read_frame(native: Any, keep_type: bool = False) -> Table:
    """With `keep_type`, a frame of numbers is one array of their type, however long it is."""
    names = keys = column_names(native) if nw.dependencies.is_pandas_dataframe(native) else []
    if {*map(type, names)} - {str} or len({*names}) < len(names):  # None, NaN or repeated
        native, keys = native.set_axis(range(len(names)), axis=1), list(range(len(names)))
    frame = nw.from_native(native, eager_only=True)
    names, keys = names or frame.columns, keys or frame.columns
    kinds, is_short = plain_kinds(native, frame.shape), len(frame) <= MOST_MATRIX_ROWS
    others = {at: frame.get_column(keys[at]) for at, kind in enumerate(kinds) if kind == "O"}
    dtypes = [series.dtype for series in others.values()]
    is_numeric = {*kinds} <= {*"fO"} and all(d.is_numeric() and d != nw.Decimal for d in dtypes)
    if is_numeric and (keep_type or is_short or not keys):
        values = np.asarray(native) if frame.implementation.is_pandas() else frame.to_numpy()
        if values.dtype.kind in "fiu":
            return Table(values, [Column(name) for name in names])
    require_room(
        len(frame) * (_WORKING_BYTES_A_ROW + sum(map(_least_bytes_copied, dtypes))),
        f"Reading {len(frame):,} rows of {len(keys):,} columns",
        "Use fewer rows or columns.",
    )
    if not is_short:
        every = (frame.get_column(key) for key in keys)
        read = (_read_series(name, s, s.dtype) for name, s in zip(names, every, strict=True))
        return join_columns(read, frame.shape)
    read_apart = {
        at: _read_series(names[at], series, dtype)
        for (at, series), dtype in zip(others.items(), dtypes, strict=True)
    }
    return _read_short(native, names, kinds, read_apart)


def _read_short(
    native: Any, names: list[Any], kinds: list[str], read: dict[int, tuple[Column, np.ndarray]]
) -> Table:
    """Add the plain columns in one call, as one for each takes longer than the work on few rows."""
    values, columns = np.empty((len(native), len(names)), order="F"), [*map(Column, names)]
    numbers, labels = ([at for at, k in enumerate(kinds) if k in some] for some in ("fb", "tc"))
    if numbers or labels:
        values[:, numbers], texts = plain_cells(native, numbers, labels)
        for at, cells in zip(labels, texts, strict=True):
            column, codes = _read_cells(names[at], cells)
            read[at] = replace(column, is_declared_category=kinds[at] == "c"), codes
    for at, (column, found) in read.items():
        columns[at], is_coded = column, column.levels is not None
        values[:, at] = np.where(found == MISSING, np.nan, found) if is_coded else found
    return Table(values, columns)


def _least_bytes_copied(dtype: Any) -> int:
    """Numbers stay where they are, a time becomes a float, and a label a small code."""
    return 8 if dtype.is_temporal() else int(not (dtype.is_numeric() or dtype == nw.Boolean))


def read_array(array: np.ndarray) -> Table:
    if array.dtype.kind in "fiub":
        return Table(array, [Column(position) for position in range(array.shape[1])])
    if array.dtype.kind in "Mm":  # in other units, `tolist` gives integers
        array = array.astype(f"{array.dtype.kind}8[us]")
    columns = (_read_cells(position, cells.tolist()) for position, cells in enumerate(array.T))
    return join_columns(columns, array.shape)


def join_columns(read: Iterable[tuple[Column, np.ndarray]], shape: tuple[int, ...]) -> Table:
    """Make a table of columns of numbers, and of codes where they have levels."""
    if not (pairs := list(read)):
        return Table(np.empty(shape), [])
    columns, arrays = zip(*pairs, strict=True)
    values = Columnar(arrays, [column.levels is not None for column in columns])
    return Table(values if shape[0] > MOST_MATRIX_ROWS else values[:], columns)


def _read_series(name: Hashable, series: nw.Series, dtype: Any) -> tuple[Column, np.ndarray]:
    column = Column(name)
    is_plain = dtype.is_float() or dtype.is_integer() or dtype == nw.Boolean
    if is_plain and (values := series.to_numpy()).dtype.kind in "fiub":  # if it can, without a copy
        return column, values if series.implementation.is_pandas() else _narrowed(values)
    if not (is_plain or dtype in (nw.Decimal, nw.Datetime, nw.Date, nw.Duration)):
        column, codes = _read_labels(name, series)
        return replace(column, is_declared_category=dtype in (nw.Categorical, nw.Enum)), codes
    if dtype == nw.Datetime and (moments := series.to_numpy()).dtype.kind == "M":
        micros = (moments.astype("M8[us]", copy=False) - _EPOCH) / np.timedelta64(1, "us")
        return Column(name, is_date=True), micros / 1e6 / SECONDS_A_DAY
    values, (present, known) = np.full(len(series), np.nan), _without_nulls(series)
    if dtype in (nw.Datetime, nw.Date):
        column = replace(column, is_date=True)
        values[present] = known.dt.timestamp("us").to_numpy() / 1e6 / SECONDS_A_DAY
    elif dtype == nw.Duration:
        values[present] = known.to_numpy() / np.timedelta64(1, "s")
    else:
        values[present] = known.to_numpy()
    return column, values


def _narrowed(values: np.ndarray) -> np.ndarray:
    """A column that came in chunks has been copied, and of integers a smaller copy will do."""
    if values.dtype.kind != "i" or len(values) <= MOST_MATRIX_ROWS:
        return values
    return values.astype(np.min_scalar_type(min(int(values.min()), -1 - int(values.max()))))


def _without_nulls(series: nw.Series) -> tuple[np.ndarray, nw.Series]:
    present = ~series.is_null().to_numpy().astype(bool)
    return present, series if present.all() else series.drop_nulls()


def _read_labels(name: Hashable, series: nw.Series) -> tuple[Column, np.ndarray]:
    if (found := factorized(series.to_native())) is not None:
        distinct, places = found
        column, codes = _read_distinct(name, distinct)
        return column, codes.take(places)
    return _read_cells(name, series.to_list())


def _read_cells(name: Hashable, cells: list[Any]) -> tuple[Column, np.ndarray]:
    try:
        distinct = list(dict.fromkeys(cells))
    except TypeError:
        odd = next((cell for cell in cells if not isinstance(cell, Hashable)), ())
        raise TypeError(
            f"Column {name!r} has a cell of unhashable type {type(odd).__name__}. Each cell of the "
            "X argument must be a string, a date or a number: unpack or drop the column."
        ) from None
    column, codes = _read_distinct(name, distinct)
    by_cell = dict(zip(distinct, codes.tolist(), strict=True))
    return column, np.fromiter(map(by_cell.__getitem__, cells), codes.dtype, len(cells))


def _read_distinct(name: Hashable, cells: list[Any]) -> tuple[Column, np.ndarray]:
    texts = [as_text(c.total_seconds() if isinstance(c, datetime.timedelta) else c) for c in cells]
    levels = sorted({text for text in texts if text is not None})
    positions: dict[str | None, int] = {text: at for at, text in enumerate(levels)}
    codes = np.array([positions.get(text, MISSING) for text in texts], code_type(len(levels)))
    return Column(name, levels, starts=_starts(cells, texts)), codes


def _starts(cells: list[Any], texts: list[str | None]) -> dict[str, float] | None:
    if (pandas := nw.dependencies.get_pandas()) is None:
        return None
    starts = {}
    for cell, text in zip(cells, texts, strict=True):
        if text:
            if not isinstance(cell, pandas.Period):
                return None
            starts[text] = days_since_1970(cell.start_time)
    return starts
