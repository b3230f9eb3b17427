"""Where a text file's table starts, and what parts its cells."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from faceaudit.inputs.tables.grid import find_header

SEPARATORS = ",;\t|"
SPACE = " "
SPACES = re.compile("[ \t\u00a0]+")


@dataclass(frozen=True)
class Layout:
    """The table starts after ``skipped`` lines: with a header, unless ``columns`` stand for one.

    The separator ``SPACE`` is any run of blanks.
    """

    separator: str
    skipped: int
    columns: Sequence[str] | None = None
    quotes: bool = True


def find_layout(top: list[str], names: set[str], needs_header: bool = True) -> Layout:
    """The separator under which the header fits best, unless a line such as sep=; names one."""
    declared = re.match(r'"?sep=(.)"?\s*$', top[0], re.IGNORECASE) if top else None
    lines = ["", *top[1:]] if declared else top
    # The first wins a tie. With no names to go by, decimal commas split a row as often as its
    # real separator does.
    separators = SEPARATORS if names else SEPARATORS[1:] + ","
    if declared and declared[1] in SEPARATORS:
        separators = declared[1]
    found = {mark: find_header(split_lines(lines, mark), names) for mark in separators}
    best = max(found, key=lambda mark: found[mark][0])
    (matches, _), above = found[best]
    if matches or needs_header:
        return Layout(best, above)
    return Layout(best, 1 if declared else 0, columns=[])


def split_lines(lines: Iterable[str], separator: str) -> list[list[str]]:
    """Each line on its own, so that a stray quote in a title cannot hide the header."""
    return [next(parse([line[: csv.field_size_limit()]], separator)) for line in lines]


def parse(lines: Iterable[str], separator: str, *, strict: bool = False) -> Iterator[list[str]]:
    # Not polars' parser: it cannot say which rows are ragged, nor take a space before a quote.
    if separator == SPACE:
        lines = (SPACES.sub(SPACE, line).strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
