"""The parts that a report is made of. All their text is plain, and is escaped on the way out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from faceaudit.report.drawing import Panel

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


@dataclass(frozen=True)
class TextTable:
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    """How many of the first columns are words; the rest are set as numbers. If there are several,
    the first is set as a heading over each run of rows that share it."""
    folded: bool = False
    """Closed, and left out of print, until asked for: for a table that a saved file repeats."""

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
    """None stands for a block that this result has no data for."""


@dataclass(frozen=True)
class FirstPage:
    """The words of the first page, which the terminal shows too."""

    title: str
    facts: Sequence[Point]
    findings: Sequence[Answer]
    limits: Sequence[str]
    notes: Sequence[str] = field(default_factory=list)
    planted: TextTable | None = None
    lines: Sequence[Point] = ()
    """Four, straight under the title: the two errors, who fares worst, and what is not known."""
    warnings: Sequence[str] = ()
    """Slips that may have changed the figures, and so stand above them."""


def figures_in(chart: Figure | None, sections: Sequence[Section]) -> dict[str, Figure]:
    """A report's figures by name, in its order."""
    blocks = [chart, *(block for section in sections for block in section.blocks)]
    return {block.name: block for block in blocks if isinstance(block, Figure)}
