"""The three kinds of chart, laid out as panels of plain data. Lengths are in inches.

Every panel is as wide as a phone, so that its text stays readable there; a wide screen sets two
side by side. Importing matplotlib takes about as long as a small audit, so this does without it,
and ``background`` can leave ``painting`` to a second process, which imports little else.
"""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from unicodedata import east_asian_width

import numpy as np
from numpy.typing import ArrayLike

from faceaudit.notes import printable
from faceaudit.report.phrases import percent, rounded

WIDTH = 4.5
COLOURS = ("#0b62a4", "#c4500a", "#007f5f", "#9a4f87", "#1c2430", "#a87700", "#3a93c9", "#777777")
MOST_LINES = len(COLOURS)
_TITLE = 52  # letters
_LINE = 0.23
_LETTER = 0.071
_WIDEST_LABEL = 2.0
_VALUES = 0.62
_MOST_ROWS = 54
"""Of one line each, in a panel that is still legible on a printed page."""
_ABOVE = 0.42


@dataclass(frozen=True)
class Scale:
    label: str
    percent: bool = False
    log: bool = False
    anchor: float | None = None
    """A value that the axis must reach, so that a small gap does not look large."""
    deviate: bool = False
    """Rates spaced as normal deviates, as on a DET curve."""


@dataclass(eq=False)
class Panel:
    """One plot with its title, and the room around it."""

    title: str
    plot_height: float
    left: float
    right: float
    below: float

    def __post_init__(self) -> None:
        self.title = _short(self.title, _TITLE)
        self.height = _ABOVE + self.plot_height + self.below


def _short(label: str, letters: int = 26) -> str:
    """``label`` cut in the middle if it is long: labels often differ only at their ends."""
    label = printable(label)
    half = letters // 2
    return label if len(label) <= letters else f"{label[: half - 1]}…{label[-half:]}"


def _length(label: str) -> float:
    """About how long ``label`` is on the page. Capitals and East Asian letters are wide."""
    return _LETTER * sum(
        1.9 if east_asian_width(c) in "WF" else 1.45 if c.isupper() or c in "mw@…" else 1
        for c in label
    )


def _wrapped(label: str, width: float = _WIDEST_LABEL, most: int = 3) -> list[str]:
    """A group's label in a few lines, each narrow enough to leave room for the plot."""
    label = printable(label)
    letters = max(8, int(width * len(label) / (_length(label) or 1)))
    lines = textwrap.wrap(label, letters) or [""]
    return lines if len(lines) <= most else [*lines[: most - 1], f"…{label[1 - letters :]}"]


@dataclass(frozen=True)
class Dot:
    """A rate with its interval, or with ``note`` in their place."""

    label: str
    value: float | None
    low: float | None
    high: float | None
    note: str = ""


class Row(NamedTuple):
    """A heading, or a label with its rate or a note in the rate's place."""

    lines: list[str]
    indent: float = 0.005
    value: str | None = None
    """As it is printed. A heading has none."""
    dot: tuple[float, float, float] | None = None
    """The rate and its limits."""

    @property
    def height(self) -> float:
        """In rows of one line."""
        return 0.3 + 0.7 * len(self.lines)


class Dots(Panel):
    """Some rows of rates with their intervals, on a scale that has room for ``every`` dot."""

    def __init__(
        self, title: str, x: Scale, rows: list[Row], every: list[Dot], colour: str, guide: bool
    ) -> None:
        ends = [end for dot in every for end in (dot.low, dot.high) if end is not None] or [0, 1]
        ends += [] if x.anchor is None else [x.anchor]
        margin = 0.03 * (max(ends) - min(ends)) or 0.5
        self.x, self.limits = x, (min(ends) - margin, max(ends) + margin)
        self.rows, self.colour, self.guide = rows, colour, every[0].value if guide else None
        left = min(0.25 + max(_length(line) for dot in every for line in _wrapped(dot.label)), 2.9)
        width = WIDTH - left - _VALUES
        self.ticks = 4 if width > 2.2 else 2
        self.label_at = min(0.5, (WIDTH - left - _length(x.label) / 2) / width)
        """As a share of the axis. Under a narrow plot, a centred label would run off the panel."""
        super().__init__(title, _LINE * sum(row.height for row in rows), left, _VALUES, 0.55)


def dots(
    title: str, x: Scale, blocks: Mapping[str, Sequence[Dot]], colour: str, *, guide: bool = True
) -> list[Panel]:
    """Rates with intervals, in blocks under headings. The first dot can set a ``guide`` line.

    More than would fit a printed page go into several panels, on one scale. A block that runs on
    has its heading again.
    """
    pages: list[list[Row]] = [[]]
    for heading, block in blocks.items():
        above = [Row([_short(heading, 44)])] if heading else []
        for place, dot in enumerate(block):
            row = _row(dot, 0.03 if heading else 0.005, x)
            if sum(one.height for one in (*pages[-1], *above, row)) > _MOST_ROWS:
                pages.append([])
            pages[-1] += [*above, row] if not place or not pages[-1] else [row]
    every = [dot for block in blocks.values() for dot in block]
    return [
        Dots(title + f" ({n} of {len(pages)})" * (len(pages) > 1), x, rows, every, colour, guide)
        for n, rows in enumerate(pages, 1)
    ]


def _row(dot: Dot, indent: float, x: Scale) -> Row:
    if dot.value is None or dot.low is None or dot.high is None:
        return Row(_wrapped(dot.label), indent, dot.note)
    value = percent(dot.value) if x.percent else rounded(dot.value, 4)
    return Row(_wrapped(dot.label), indent, value, (dot.value, dot.low, dot.high))


class Lines(Panel):
    """Curves. ``marked`` picks each one's points to mark; ``guide`` is a vertical line's place.

    A single curve is named only with ``legend``.
    """

    def __init__(
        self,
        title: str,
        x: Scale,
        y: Scale,
        series: Mapping[str, tuple[ArrayLike, ArrayLike]],
        *,
        marked: Mapping[str, Sequence[int]] = {},
        guide: float | None = None,
        steps: bool = False,
        legend: bool = False,
    ) -> None:
        self.x, self.y, self.guide, self.steps = x, y, guide, steps
        self.labels = [_short(name) for name in series]
        self.curves = [np.array(points, float) for points in series.values()]
        """Each has a row of x and a row of y."""
        self.marked = [list(marked.get(name, [])) for name in series] if marked else None
        longest = max(map(len, self.labels))
        self.columns = 3 if longest <= 9 else 2 if longest <= 19 else 1
        self.legend_rows = -(-len(series) // self.columns) if legend or len(series) > 1 else 0
        super().__init__(title, 2.2, 0.8, 0.2, 0.58 + 0.21 * self.legend_rows)


class HeatMap(Panel):
    """A grid of rates, each printed in its cell."""

    def __init__(
        self,
        title: str,
        rows: Sequence[str],
        columns: Sequence[str],
        rates: ArrayLike,
        axes_are: str,
    ) -> None:
        self.rates, self.axes_are = np.asarray(rates, float), textwrap.fill(axes_are, 64)
        self.columns = [printable(name) for name in columns]
        if max(map(_length, self.columns)) > 1.2:  # Too long to slant, so they go by number.
            numbers = {name: str(place) for place, name in enumerate(rows, 1)}
            self.columns = [numbers.get(name) or _short(name, 18) for name in columns]
            rows = [f"{number}. {name}" for name, number in numbers.items()]
        wrapped = [_wrapped(name, 1.7 if len(columns) < 6 else 1.2, 5) for name in rows]
        self.rows = ["\n".join(name) for name in wrapped]
        left = 0.2 + max(_length(line) for name in wrapped for line in name)
        longest = max(map(_length, self.columns))
        self.slanted = longest > (WIDTH - left) / len(columns) - 0.08
        height = max(0.36, 0.06 + 0.16 * max(map(len, wrapped)))
        super().__init__(title, height * len(rows), left, 0.05, 0.6 + 0.7 * longest * self.slanted)
