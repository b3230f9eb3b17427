"""What every kind of table file is first read into: a grid of text cells under a header.

Here are the limits on its size, the rule that finds its header, and the renaming of a vendor's
headers to ours.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from statistics import median_high

import polars as pl

from faceaudit.errors import Problem, Problems, refuse
from faceaudit.memory import Input, export_of
from faceaudit.text import column_name

ROW = "_row"
MAX_BYTES = 2 * 2**30
MAX_ROWS = 20_000_000
MAX_COLUMNS = 16_384
MAX_CELLS = 200_000_000
HEADER_WITHIN = 100

BLANKS = " \t\r\n\u00a0\u2009\u200b\u202f\u3000\ufeff"

Cells = Sequence[str | None]
Columns = Sequence[str]


@dataclass(frozen=True)
class Layout:
    """What a reader expects of a file, from which its header and its separator are found."""

    names: Set[str]
    """The column names that tell its header from a title."""
    needs_header: bool = True
    """If not, a file with none of ``names`` at its top has no header."""
    spaces: bool = False
    """Whether spaces may separate the cells, as they do in most score files."""
    bare: Sequence[Columns] = ()
    """The columns that text with no header may have. ``score`` alone is each line's last value."""
    plain_tabs: bool = False
    """Whether text is split at tabs, with a quotation mark a character like any other."""


@dataclass(frozen=True)
class Grid:
    """A header as typed, and below it ``cells``: one text column a position, then ``ROW``.

    In a text file, a cell is null only where its row ended before it. ``error_cells`` counts
    the likes of #REF! in a workbook, which are null too. With no header, every row is in ``cells``.
    """

    header: Cells
    header_row: int | None
    cells: pl.DataFrame
    is_text: bool = False
    error_cells: int = 0
    is_trimmed: bool = False
    """Whether it is known that no cell has blanks around it, or a spreadsheet's guard."""


def joined(grids: Sequence[Grid]) -> Grid:
    """Batches of one file as one grid. Some may be wider than others."""
    cells = pl.concat([grid.cells for grid in grids], how="diagonal")
    is_trimmed = all(grid.is_trimmed for grid in grids)
    return replace(grids[0], cells=cells.select(pl.exclude(ROW), ROW), is_trimmed=is_trimmed)


def names_in(header: Cells) -> set[str]:
    """A header's column names in their plain form."""
    return {column_name(cell) for cell in header if cell}


def check_size(path: Input, *, size: int = 0, rows: int = 0, columns: int = 0) -> None:
    """Refuse a table that is past a limit, before memory is taken for it."""
    for count, limit, unit in (
        (size, MAX_BYTES, "bytes"),
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise refuse(
                f"This table is past the limit of {limit:,} {unit}.",
                "Remove the rows and columns that the audit does not need.",
                path,
            )


def width_of(cells: Cells) -> int:
    """The position of a row's last cell that is not blank."""
    return max((at for at, cell in enumerate(cells, 1) if cell and cell.strip()), default=0)


def find_header(rows: Sequence[Cells], names: Set[str]) -> tuple[tuple[int, int], int]:
    """How well the likeliest header fits, and its index among ``rows``.

    It is the first row with the most of ``names`` that is as wide as the rows usually are. Its fit
    is that number of names, then that width.
    """
    widths = [width_of(row) for row in rows]
    usual = median_high([width for width in widths if width] or [0])
    fits = [
        (len(names & names_in(row)) if names else 0, min(width, usual))
        for row, width in zip(rows, widths, strict=True)
    ]
    return (max(fits), fits.index(max(fits))) if fits else ((0, 0), 0)


def repeats_header(header: Cells) -> pl.Expr:
    """Whether a row of trimmed cells is the header again, as it is where files were joined."""
    return pl.all_horizontal(
        pl.nth(at).eq_missing(pl.lit((cell or "").strip(BLANKS) or None, pl.String))
        for at, cell in enumerate(header[: width_of(header)])
    )


def under_our_names(path: Input, grid: Grid) -> Grid:
    """A grid with the study file's ``[columns]`` applied to its header.

    A column that already had one of those names gains ``_as_exported``.
    """
    export = export_of(path)
    if not export.headers or (grid.header_row is not None and not grid.header):
        return grid
    typed = [(cell or "").strip() for cell in grid.header]
    places: dict[int, str] = {}
    problems = Problems()
    for name, theirs in export.headers.items():
        plain = column_name(theirs)
        found = [at for at, cell in enumerate(typed) if cell and cell == theirs.strip()] or [
            at for at, cell in enumerate(typed) if plain and column_name(cell) == plain
        ]
        if not found:
            there = ", ".join(repr(cell[:40]) for cell in typed[:20] if cell) or "none"
            why, fix = "there is no such column", f"Give one of its headers: {there}."
        elif len(found) > 1:
            why, fix = f"{len(found)} columns have that header", "Rename all but one."
        elif places.setdefault(found[0], name) != name:
            why, fix = f"so is {places[found[0]]}", "Give each name a column of its own."
        else:
            continue
        what = f"Under [columns.{export.table}], {name} is {theirs!r}, and {why}."
        problems.append(Problem(what, fix, path, grid.header_row))
    problems.raise_any()
    header = [
        places.get(at) or (f"{cell} as exported" if column_name(cell) in export.headers else cell)
        for at, cell in enumerate(typed)
    ]
    trimmed = grid.cells.select(pl.exclude(ROW).str.strip_chars(BLANKS).replace("", None))
    again = trimmed.select(repeats_header(typed)).to_series()
    return replace(grid, header=header, cells=grid.cells.filter(~again))
