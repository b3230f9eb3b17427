"""The parts that a report is made of, and how they are set as HTML, LaTeX and Markdown.

All their text is plain. Users' text is escaped here and in the templates, and nowhere else.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING

from faceaudit.notes import printable
from faceaudit.report.background import start_svgs
from faceaudit.report.drawing import Panel
from faceaudit.report.phrases import NONE

if TYPE_CHECKING:
    from jinja2 import Environment

_MOST_ROWS = 150
"""About three printed pages."""


@dataclass(frozen=True)
class Point:
    """A line of detail, with a few words to set in bold before it."""

    lead: str
    text: str


@dataclass(frozen=True)
class Answer:
    """A finding, under the question that it answers."""

    question: str
    answer: str
    detail: str = ""
    points: Sequence[Point] = ()
    has_evidence: bool = True
    """False where it only says what an answer would take."""


@dataclass(frozen=True)
class TextTable:
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    """How many of the first columns are words; the rest are set as numbers. If there are several,
    the first is set as a heading over each run of rows that share it."""
    folded: bool = False
    """Closed, and left out of print, until asked for: for one that a file or a figure repeats."""

    def __bool__(self) -> bool:
        return bool(self.rows)

    @property
    def is_long(self) -> bool:
        """Whether it is folded, or so long that it would bury the rest of the page."""
        return self.folded or len(self.rows) > _MOST_ROWS


@dataclass(frozen=True)
class Figure:
    name: str
    """What ``Result.plot`` calls it, and ``figures/<name>-<n>.svg``. Never users' text."""
    title: str
    caption: str
    panels: Sequence[Panel]
    table: TextTable

    def __bool__(self) -> bool:
        return bool(self.panels or self.table)


@dataclass(frozen=True)
class Explorer:
    """Tables with the same columns, one for each threshold from lenient to strict."""

    tables: Sequence[TextTable]
    start: int
    """The one that shows first, and that prints."""


@dataclass(frozen=True)
class Glossary:
    entries: Sequence[Point]


@dataclass(frozen=True)
class Code:
    text: str


Block = str | TextTable | Figure | Explorer | Answer | Glossary | Code


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block | None]
    """One that this result has no data for may be None, or empty. It is then left out."""
    in_dossier: bool = True
    """False where a dossier says the same in its own place, or cannot print it."""


@dataclass(frozen=True)
class FirstPage:
    """The words of the first page, which the terminal shows too."""

    title: str
    facts: Sequence[Point]
    findings: Sequence[Answer]
    limits: Sequence[str]
    notes: Sequence[str] = ()
    planted: TextTable | None = None
    lines: Sequence[Point] = ()
    """Four, straight under the title: the two errors, who fares worst, and what is not known."""
    warnings: Sequence[str] = ()
    """Slips that may have changed the figures, and so stand above them."""


def filled(sections: Iterable[Section]) -> list[Section]:
    """The sections that have something in them, without their empty blocks."""
    return [
        replace(section, blocks=blocks)
        for section in sections
        if (blocks := [block for block in section.blocks if block])
    ]


def figures_in(sections: Iterable[Section]) -> list[Figure]:
    return [block for one in sections for block in one.blocks if isinstance(block, Figure)]


def start_painting(figures: Sequence[Figure]) -> Callable[[], dict[str, list[str]]]:
    """The function that this gives will finish, and give each figure's panels as SVG, by name."""
    finish = start_svgs([panel for figure in figures for panel in figure.panels])

    def by_name() -> dict[str, list[str]]:
        svgs = iter(finish())
        return {figure.name: [next(svgs) for _ in figure.panels] for figure in figures}

    return by_name


@cache
def environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined  # The terminal needs none.

    templates = Environment(
        loader=PackageLoader("faceaudit.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["kind"] = lambda block: type(block).__name__
    return templates


_LATEX = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "#$%&_{}"},
        # After the end of a row, a bare [ or * would be read as an argument.
        **{sign: f"{{{sign}}}" for sign in "[*"},
        "-": "-{}",
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        NONE: "---",
        "\N{MINUS SIGN}": "$-$",
        "\N{LESS-THAN OR EQUAL TO}": r"$\leq$",
        "\N{GREATER-THAN OR EQUAL TO}": r"$\geq$",
    }
)


def latex(table: TextTable) -> str:
    """A ``tabular`` that needs no package. All labels but the last are headings, to save width."""

    def escaped(text: str) -> str:
        return printable(text).translate(_LATEX)

    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(escaped, cells)) + r" \\"

    first = table.labels - 1
    width = len(table.columns) - first
    lines = [rf"\begin{{tabular}}{{l{'r' * (width - 1)}}}", r"\hline", line(table.columns[first:])]
    for labels, run in groupby(table.rows, lambda row: row[:first]):
        rows = [row[first:] for row in run]
        lines.append(r"\hline")
        if heading := ", ".join(label for label in labels if label != rows[0][0]):
            lines.append(rf"\multicolumn{{{width}}}{{l}}{{\textbf{{{escaped(heading)}}}}} \\")
        lines += map(line, rows)
    caption = rf"\multicolumn{{{width}}}{{l}}{{{escaped(table.caption)}.}} \\"
    return "\n".join([*lines, r"\hline", caption, r"\end{tabular}"])


def markdown(table: TextTable) -> str:
    """A table in GitHub's Markdown, padded so that it also reads as plain text."""

    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", printable(text))

    rows = [list(map(escaped, row)) for row in (table.columns, *table.rows)]
    columns = []
    for place, (name, *cells) in enumerate(zip(*rows, strict=True)):
        width = max(map(len, [name, *cells]))
        pad, rule = (str.ljust, "-") if place < table.labels else (str.rjust, ":")
        columns.append([pad(cell, width) for cell in (name, rule.rjust(width, "-"), *cells)])
    lines = [f"| {' | '.join(row)} |" for row in zip(*columns, strict=True)]
    return "\n".join([*lines, "", f"{escaped(table.caption)}."])
