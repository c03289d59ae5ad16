"""Reads numbers and dates from text in ONNX, in the commonest of the forms that `cells` reads."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from .._data.cells import BLANKS, SECONDS_A_DAY, TRUTH, as_text, parse_number
from .._preparation.column_kinds import Kind, is_word
from .onnx_graph import Graph

# The calendar repeats every 400 years.
_MONTH_STARTS = np.arange("0000-01", "0400-02", dtype="M8[M]").astype("M8[D]").astype(np.float64)
_CLOCK = r"\d+:[0-5]\d(:[0-5]\d(\.\d+)?)?"


class _Form(NamedTuple):
    pattern: str
    stand_in: str  # is parsed in the rows of another form
    parse: Callable[[Graph, str], str]


def stripped(graph: Graph, text: str) -> str:
    return _pieces(graph, text, "", 1)[0]


def in_any_case(texts: Iterable[str]) -> set[str]:
    cases = str, str.lower, str.upper, str.title, str.capitalize
    return {case(text) for text in texts for case in cases} | {"NaN", "NaT"}


def parsed(graph: Graph, text: str, kind: Kind, seen: set[str], name: str) -> str:
    """Return numbers or days. Forms but the usual one are read if they have been `seen`."""
    usual, *rarer = _DATES if kind is Kind.DATE else _NUMBERS
    forms = [usual, *(f for f in rarer if any(re.fullmatch(f.pattern, cell) for cell in seen))]
    any_form = "|".join(form.pattern for form in forms)
    known = BLANKS if kind is Kind.DATE else {*BLANKS, *TRUTH}
    words = {word: str(parse_number(as_text(word) or "nan")) for word in sorted(in_any_case(known))}
    for cell in sorted(seen - words.keys()):
        if not (re.fullmatch(any_form, cell, re.ASCII) or (kind is Kind.DIGITS and is_word(cell))):
            raise ValueError(
                f"Column {name!r} holds text such as {cell!r}, which the file could not read. In "
                "the example, convert the column to dates, durations or numbers."
            )
    # The cast fails on an unknown word, and the runtime's error then names the node.
    word = graph.look_up(text, words, "nan" if kind is Kind.DIGITS else "unreadable")
    word = graph.add("Where", _matches(graph, text, any_form), graph.constant("nan"), word)
    label = f"Column {name!r} holds text that is no {kind} ({len(graph.nodes)})"
    value = graph.add("Cast", word, to=TensorProto.DOUBLE, name=label)
    for pattern, stand_in, parse in forms:
        matches = _matches(graph, text, pattern)
        readable = graph.add("Where", matches, text, graph.constant(stand_in))
        value = graph.add("Where", matches, parse(graph, readable), value)
    return value


def _matches(graph: Graph, text: str, pattern: str) -> str:
    return graph.add("RegexFullMatch", text, pattern=pattern)


def _pieces(graph: Graph, text: str, delimiter: str, count: int) -> list[str]:
    """Split into `count` pieces. ONNX gives only as many as some row has, so more are added."""
    pieces = graph.add("StringSplit", text, delimiter=delimiter, maxsplit=count - 1, n_outputs=2)
    shape = graph.add("Shape", graph.add("Unsqueeze", text, [2]))
    padded = graph.add("Concat", pieces, graph.add("Expand", [""] * count, shape), axis=2)
    return [graph.add("Gather", padded, at, axis=2) for at in range(count)]


def _number(graph: Graph, text: str) -> str:
    return graph.add("Cast", text, to=TensorProto.DOUBLE)


def _seconds(graph: Graph, clock: str) -> str:
    """An empty text is 0."""
    parts = (graph.add("StringConcat", ["0"], part) for part in _pieces(graph, clock, ":", 3))
    numbers = _number(graph, graph.add("Concat", *parts, axis=1))
    return graph.add("MatMul", numbers, [[3600.0], [60.0], [1.0]])


def _days(graph: Graph, text: str, separator: str) -> str:
    date, after_space = _pieces(graph, text, " ", 2)
    date, after_t = _pieces(graph, date, "T", 2)
    time = _pieces(graph, graph.add("StringConcat", after_space, after_t), "Z", 2)[0]
    time, ahead = _pieces(graph, time, "+", 2)
    time, behind = _pieces(graph, time, "-", 2)
    seconds = graph.add("Add", _seconds(graph, time), _seconds(graph, behind))
    seconds = graph.add("Sub", seconds, _seconds(graph, ahead))

    year, month, day = (_number(graph, part) for part in _pieces(graph, date, separator, 3))
    cycles = graph.add("Floor", graph.add("Div", year, 400.0))
    months = graph.add("Add", graph.add("Mul", graph.add("Mod", year, 400.0, fmod=1), 12.0), month)
    months = graph.add("Cast", graph.add("Sub", months, 1.0), to=TensorProto.INT64)
    days = graph.add("Add", graph.add("Gather", _MONTH_STARTS - 1, months), day)
    days = graph.add("Add", days, graph.add("Mul", cycles, _MONTH_STARTS[-1] - _MONTH_STARTS[0]))
    return graph.add("Add", days, graph.add("Div", seconds, float(SECONDS_A_DAY)))


_NUMBERS = [
    _Form(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", "0", _number),
    _Form(_CLOCK, "0", _seconds),
]
_DATES = [
    _Form(
        rf"\d{{4}}[{mark}](0?[1-9]|1[0-2])[{mark}](0?[1-9]|[12]\d|3[01])"
        rf"([ T]{_CLOCK}(Z|[-+]\d\d(:\d\d)?)?)?",
        mark.join("111"),
        partial(_days, separator=mark),
    )
    for mark in "-/."
]
