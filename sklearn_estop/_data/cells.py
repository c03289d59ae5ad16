"""Reads one cell: as text, as a number or as a date."""

import datetime
import math
import re
import unicodedata
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

_BLANK = {"", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat"}
# Among numbers these stand for a missing value. Among words they may be a level.
_BLANK_AMONG_NUMBERS = {"none", "?", "-", "--", "."}
BLANKS = _BLANK | _BLANK_AMONG_NUMBERS
TRUTH = {"true": 1.0, "false": 0.0}
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)(?!\d)(.*)")
_ONE_DIGIT_HOUR = re.compile(r"^([ T])(?=\d:)")
_DURATION = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
SECONDS_A_DAY = 86_400


def plain_spelling(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".")


def meaning_of(text: str) -> float | str:
    value = parse_number(text)
    value = parse_date(text) if value is None else value
    return plain_spelling(text) if value is None or math.isnan(value) else value


def parse_number(text: str) -> float | None:
    """Read a number, a truth value, or a time of day or duration as seconds."""
    lowered = text.lower()
    if lowered in _BLANK_AMONG_NUMBERS:
        return math.nan
    if clock := _DURATION.fullmatch(text):
        days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
        return days * SECONDS_A_DAY + hours * 3600 + minutes * 60 + seconds
    try:
        return None if "_" in text else float(TRUTH.get(lowered, text))
    except ValueError:
        return None


def parse_date(text: str) -> float | None:
    if text.lower() in _BLANK_AMONG_NUMBERS:
        return math.nan
    if not (parts := _YEAR_FIRST.fullmatch(text)):
        return None
    year, _, month, day, time = parts.groups()
    time = _ONE_DIGIT_HOUR.sub(r"\g<1>0", time)
    try:
        moment = datetime.datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}{time}")
    except ValueError:
        return None
    return days_since_1970(moment)


def days_since_1970(moment: datetime.datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp() / SECONDS_A_DAY


def as_text(value: Any) -> str | None:
    """Spell a cell so that 1, 1.0 and " 1" agree. None stands for a missing one."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    if type(value) is not str and isinstance(value, Real | Decimal) and math.isfinite(value):
        whole = int(value)  # type: ignore[arg-type]
        return str(whole) if value == whole else repr(float(value))
    text = "" if value is None else unicodedata.normalize("NFC", str(value)).strip()
    return None if text.lower() in _BLANK else text
