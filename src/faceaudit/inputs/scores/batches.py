"""A long table in batches, under the same rules for headers and cells as ``read_table``.

Score files add two things: spaces as a separator, and columns that are known by position alone.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import polars as pl

from faceaudit.errors import Problems, refuse
from faceaudit.inputs.grids import (
    BATCH_CELLS,
    BATCH_ROWS,
    HEADER_WITHIN,
    ROW,
    SAVE_AS,
    Cells,
    Grid,
    _as_text,
    _find_header,
    _find_layout,
    _gather,
    _numbered,
    _parse,
    _records,
    check_size,
    column_name,
    read_grid,
    unreadable,
    width_of,
)
from faceaudit.inputs.tables import MISSING, Table, row_problems, table_of
from faceaudit.text import count, listing

BATCH_CHARACTERS = 2**22
PARQUET_ROWS = 2**17
SPACE = " "
SPACES = re.compile("[ \t\u00a0]+")
SCORE = re.compile(rf"(?i)[+\-\u2212]?([\d.,]+(e[+-]?\d+)?|inf|{'|'.join(MISSING)})")

FRACTION = r"^[+-]?\d*[.,]\d*[1-9]\d*(e[+-]?\d+)?$"

Columns = Sequence[str]


@dataclass(frozen=True)
class Layout:
    """Where a text file's table starts. ``columns`` are given if no header names them."""

    separator: str
    skipped: int
    columns: Columns | None = None


def read_grids(path: Path, names: Iterable[str], bare: Sequence[Columns] = ()) -> Iterator[Grid]:
    """A file's cells in batches. A text file with no header may have one of the ``bare``
    layouts.
    """
    try:
        with path.open("rb") as file:
            start = file.read(4)
        if start == b"PK\x03\x04":
            yield read_grid(path, set(names))
        elif start == b"PAR1":
            yield from _without_short_batches(_parquet_grids(path))
        else:
            yield from _without_short_batches(_text_grids(path, set(names), bare))
    except OSError as error:
        raise unreadable(path, error) from error
    except UnicodeError as error:
        raise refuse("This file is not UTF-8 text, xlsx or Parquet.", SAVE_AS, path) from error


def read_tables(path: Path, required: Columns, bare: Sequence[Columns] = ()) -> Iterator[Table]:
    """The batches of a file whose header, or ``bare`` layout, has the ``required`` columns."""
    for grid in read_grids(path, required, bare):
        yield from tidied(path, grid, required)


def tidied(path: Path, grid: Grid, required: Columns) -> Iterator[Table]:
    """A batch as a table, unless it has no rows: a worker may have been given no searches."""
    problems = Problems()
    table = table_of(path, grid, required, problems=problems)
    if table.frame.height or not set(required) <= names_in(grid.header):
        problems.raise_any()
        yield table


def names_in(header: Cells) -> set[str]:
    return {column_name(cell) for cell in header if cell}


def _without_short_batches(grids: Iterator[Grid]) -> Iterator[Grid]:
    """Join a short batch to its neighbour: alone, it may not show that its commas are decimal."""
    held = next(grids)
    for grid in grids:
        if min(held.cells.height, grid.cells.height) < BATCH_ROWS // 2:
            cells = pl.concat([held.cells, grid.cells], how="diagonal")
            held = replace(held, cells=cells.select(pl.exclude(ROW), ROW))
        else:
            yield held
            held = grid
    yield held


def _parquet_grids(path: Path) -> Iterator[Grid]:
    try:
        scan = pl.scan_parquet(path.absolute(), glob=False).select(~pl.selectors.nested())
        rows = scan.select(pl.len()).collect().item()
        for first in range(0, max(rows, 1), PARQUET_ROWS):
            frame = pl.DataFrame(map(_as_text, scan.slice(first, PARQUET_ROWS).collect()))
            yield Grid(frame.columns, None, _numbered(frame).with_columns(pl.col(ROW) + first))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise refuse("This Parquet file is damaged.", "Write it again.", path) from error


def _text_grids(path: Path, names: set[str], bare: Sequence[Columns]) -> Iterator[Grid]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        top = list(islice(file, HEADER_WITHIN))
        file.seek(0)
        if any("\0" in line for line in top):
            raise refuse("This file is not UTF-8 text: it holds NUL bytes.", SAVE_AS, path)
        if not "".join(top).strip():
            raise refuse("This file is empty.", "Name the file that holds the rows.", path)
        layout, matches = _headed_layout(top, names)
        if bare and matches < 2:
            layout = _bare_layout(path, top, bare)
        spaced, row = layout.separator == SPACE, layout.skipped + 1
        list(islice(file, layout.skipped))
        header, header_row = layout.columns, None
        if header is None:
            line = _single_spaced(next(file)).removeprefix("# ") if spaced else next(file)
            header_row, header = next(_records(path, [line], layout.separator, row))
            row += 1
        for cells in _cells(path, file, layout.separator, row, len(header)):
            ordered = cells.select(pl.exclude(ROW), ROW)
            yield Grid(
                header,
                header_row,
                _whole_rows(path, ordered, header) if layout.columns else ordered,
            )


def _single_spaced(line: str) -> str:
    return SPACES.sub(SPACE, line).strip()


def _split_top(top: list[str], separator: str) -> list[list[str]]:
    lines = map(_single_spaced, top) if separator == SPACE else top
    return [next(_parse([line[: csv.field_size_limit()]], separator)) for line in lines]


def _headed_layout(top: list[str], names: set[str]) -> tuple[Layout, int]:
    """The likeliest header, and how many of ``names`` it has. Spaces are the last resort."""
    separator, skipped, _ = _find_layout(top, names, needs_header=True)
    if separator == "," and not names:
        # With no names to go by, decimal commas split a row as often as its real separator does.
        fits = {mark: _find_header(_split_top(top, mark), names) for mark in ";\t|,"}
        separator = max(fits, key=lambda mark: fits[mark][0])
        skipped = fits[separator][1]
    (header,) = _split_top([top[skipped]], separator)
    matches = len(names & names_in(header))
    (spaced_matches, _), spaced_skipped = _find_header(_split_top(top, SPACE), names)
    if spaced_matches > matches or width_of(header) < 2:
        return Layout(SPACE, spaced_skipped), spaced_matches
    return Layout(separator, skipped), matches


def _bare_layout(path: Path, top: list[str], bare: Sequence[Columns]) -> Layout:
    """The separator and columns that most lines fit. The table starts below any title."""
    split = {separator: _split_top(top, separator) for separator in ("\t", ";", "|", ",", SPACE)}
    fitting = Counter(
        (separator, tuple(columns))
        for separator, rows in split.items()
        for columns in bare
        for row in rows
        if _fits(row, columns)
    )
    if not fitting:
        expected = listing((repr(" ".join(columns)) for columns in bare), "or")
        raise refuse(
            f"The lines of this file are not {expected}.", "Check the file and --format.", path
        )
    ((separator, columns), _), *_ = fitting.most_common()
    rows = split[separator]
    ids = {row[0] for row in rows if _fits(row, columns)}
    for at, row in enumerate(rows):
        # A faulty first row must not pass for a title: it has a known id, or ends in a score.
        if (row and row[0] in ids) or (len(row) > 2 and re.fullmatch(FRACTION, row[-1])):
            break
        if width_of(row) == len(columns) and "score" in names_in(row) and row[0][:1] != "#":
            raise refuse(
                "The columns of this header are not known.",
                f"Check --format, or name the columns {' '.join(columns)!r}.",
                path,
                at + 1,
            )
    return Layout(separator, at, columns)


def _fits(row: list[str], columns: Columns) -> bool:
    if width_of(row) != len(columns):
        return False
    return columns[-1] != "score" or bool(SCORE.fullmatch(row[len(columns) - 1].strip()))


def _whole_rows(path: Path, cells: pl.DataFrame, columns: Columns) -> pl.DataFrame:
    """The rows that are not comments. In a short one, no header says which value is missing."""
    rows = cells.filter(~pl.nth(0).str.contains(r"^#($|\s)").fill_null(False))
    short = rows.filter(pl.nth(len(columns) - 1).is_null(), pl.nth(0).str.strip_chars() != "")
    what = f"This row has fewer than {count(len(columns), 'value')}."
    Problems(row_problems(path, short, what, f"Write it as {' '.join(columns)!r}.")).raise_any()
    return rows


def _cells(
    path: Path, file: TextIO, separator: str, row: int, width: int
) -> Iterator[pl.DataFrame]:
    """The rest of a file as frames of cells, the first one empty. ``row`` is the next line's."""
    yield _gather(path, iter([]), width)
    size = max(BATCH_CHARACTERS, 10 * width * BATCH_ROWS)
    while text := file.read(size) + file.readline():
        lines = _plain_lines(text, separator)
        if lines is None:
            rest: Iterable[str] = chain(io.StringIO(text, newline=""), file)
            rest = map(_single_spaced, rest) if separator == SPACE else rest
            records, rows = (
                _records(path, rest, separator, row),
                max(BATCH_ROWS, BATCH_CELLS // (width + 1)),
            )
            while (batch := _gather(path, islice(records, rows), width)).height:
                yield batch
            return
        marks = lines.str.count_matches(separator, literal=True).to_numpy()
        widest = max(width, int(marks.max()) + 1)
        check_size(path, rows=row + len(lines) - 1, columns=widest)
        columns = lines.str.split_exact(separator, widest - 1).struct.unnest()
        columns.columns = [str(at) for at in range(widest)]
        yield columns.with_columns(pl.int_range(row, row + len(lines)).alias(ROW))
        row += len(lines)


def _plain_lines(text: str, separator: str) -> pl.Series | None:
    """Lines that can be split at every separator; None if quotes call for the slow CSV parser."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = pl.Series([text.removesuffix("\n")]).str.split("\n")[0]
    assert isinstance(lines, pl.Series)
    if separator == SPACE:
        if "\t" in text or "  " in text or "\u00a0" in text:
            lines = lines.str.replace_all(SPACES.pattern, SPACE)
        lines = lines.str.strip_chars(SPACE)
    if '"' not in text:
        return lines
    mark = rf"\x{ord(separator):02x}"
    cell = f'( *"[^"{mark}]*"|[^"{mark}]*)'
    if lines.str.contains(f"^{cell}({mark}{cell})*$").all():
        return lines.str.replace_all('"', "", literal=True)
    return None
