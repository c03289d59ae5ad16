"""Draws the candidates of a search, so that each can be told from the others."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = [*"os^DvP<X>ph*"]
_MOST_COLOURS, _MOST_IN_A_COLUMN, _LONGEST_VALUE = 10, 18, 32


def differences(candidates: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """For each parameter that varies, return each candidate's ``name=value``, or "" if unset."""
    names = dict.fromkeys(name for params in candidates for name in params)
    values = {name: _describe([params.get(name, ...) for params in candidates]) for name in names}
    short = {name: name.rpartition("__")[2] for name in names if len(set(values[name])) > 1}
    uses = Counter(short.values())
    return [
        [value and f"{last if uses[last] == 1 else name}={value}" for value in values[name]]
        for name, last in short.items()
    ]


def _describe(values: list[Any]) -> list[str]:
    """Return short texts that differ where the values do."""
    texts: dict[str, str] = {}
    for value in values:
        if repr(value) not in texts:
            text = " ".join(str(getattr(value, "__name__", value)).split())
            text = re.sub(r"<(?:\S+\.)?(\w+) object at \w+>", r"\1", text)
            text = text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 1]}…"
            texts[repr(value)] = f"{text} #{len(texts) + 1}" if text in texts.values() else text
    return ["" if value is ... else texts[repr(value)] for value in values]


def joined(columns: Sequence[Sequence[str]], n_candidates: int) -> list[str]:
    return [", ".join(filter(None, (each[at] for each in columns))) for at in range(n_candidates)]


def draw_candidates(
    ax: Axes, points: np.ndarray, columns: Sequence[Sequence[str]], best_index: int | None
) -> None:
    """Shapes show as many parameters as there are shapes for, and colours the others."""
    from matplotlib import colormaps
    from matplotlib.lines import Line2D

    rest, shaped = sorted(columns, key=lambda column: len(set(column))), list[Sequence[str]]()
    while len(rest) > 1 and len(set(zip(*shaped, rest[0], strict=True))) <= len(_MARKERS):
        shaped.append(rest.pop(0))
    by_colour, by_shape = joined(rest, len(points)), joined(shaped, len(points))
    levels = list(dict.fromkeys(by_colour))
    many = colormaps["turbo"](np.linspace(0.05, 0.95, len(levels)))
    palette = many if len(levels) > _MOST_COLOURS else colormaps["tab10"].colors  # type: ignore[attr-defined]
    colours = dict(zip(levels, palette, strict=False))
    markers = dict(zip(dict.fromkeys(by_shape), cycle(_MARKERS)))

    hollow: dict[str, Any] = {"linestyle": "", "fillstyle": "none", "markeredgewidth": 1.6}
    earlier = Counter[tuple]()
    for point, colour, shape in zip(map(tuple, points), by_colour, by_shape, strict=True):
        size = 7 + 5 * earlier[point]  # candidates that ended alike lie within one another
        ax.plot(*point, marker=markers[shape], color=colours[colour], ms=size, **hollow)
        earlier[point] += 1
    key = [Line2D([], [], color=colour, lw=5, label=name) for name, colour in colours.items()]
    key += [Line2D([], [], color="0.3", marker=m, label=n, **hollow) for n, m in markers.items()]
    if best_index is not None:
        key += ax.plot(*points[best_index], "k.", markersize=5, label="chosen")
    ax.margins(0.1)
    legend = ax.legend(
        handles=[handle for handle in key if handle.get_label()],
        loc="upper left",
        bbox_to_anchor=(1, 1),
        fontsize="small",
        frameon=False,
        ncols=1 + (len(key) - 1) // _MOST_IN_A_COLUMN,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
