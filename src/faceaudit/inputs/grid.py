"""A table as a grid of text cells under a header, and the reading of a text file into one.

The header is the row that has the most of the names that a reader expects, and the separator is the
one under which it does. A file with no header is split so that most lines have the expected shape.
"""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from statistics import median_high
from typing import TextIO

import polars as pl

from faceaudit.errors import InputError, refuse
from faceaudit.memory import Input, column_name, export_of, or_map_columns
from faceaudit.notes import listing

ROW = "_row"
MAX_BYTES = 2 * 2**30
MAX_ROWS = 20_000_000
MAX_COLUMNS = 16_384
MAX_CELLS = 200_000_000
HEADER_WITHIN = 100
MAX_LINE = 2**21
BATCH_CHARACTERS = 2**22
BATCH_CELLS = 200_000
BATCH_ROWS = 200  # At the least, or a wide table would be all overhead.

BLANKS = " \t\r\n\u00a0\u2009\u200b\u202f\u3000\ufeff"
TRIMMED = pl.exclude(ROW).str.strip_chars(BLANKS).replace("", None)
"""A grid's cells without the blanks around them, and null where nothing else is left."""
UNTIDY = {*BLANKS, "'", "="}
"""Text with none of these has no blank to trim, and no spreadsheet's guard to take off."""
SEPARATORS = ",;\t|"
SPACE = " "
SPACES = re.compile("[ \t\u00a0]+")
MISSING = ["na", "n/a", "#n/a", "null", "nan"]
SCORE = re.compile(rf"(?i)[+\-\u2212]?([\d.,]+(e[+-]?\d+)?|inf|{'|'.join(MISSING)})")
FRACTION = r"^[+-]?\d*[.,]\d*[1-9]\d*(e[+-]?\d+)?$"
LAST_VALUE = ("score",)
"""The columns of a list of scores, whose lines may have anything before their last value."""
_FENCE = re.compile(r"(?<![^\r\n])```+ *\w*[ \t]*(?![^\r\n])")
_SAVE_AS = (
    'Save it as "CSV UTF-8" or as xlsx, or name its encoding, such as cp1252, with --encoding.'
)

Cells = Sequence[str | None]
Columns = Sequence[str]
Records = Iterator[tuple[range, list[str]]]
"""Each record's cells, after the numbers of the lines that it takes."""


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


def numbered(frame: pl.DataFrame, first: int = 1) -> pl.DataFrame:
    """A frame as a grid's cells: columns named by position, and rows counted from ``first``."""
    by_position = pl.DataFrame(column.alias(str(at)) for at, column in enumerate(frame))
    return by_position.with_columns(pl.int_range(first, first + frame.height).alias(ROW))


def names_in(header: Cells) -> set[str]:
    """A header's column names in their plain form."""
    return {column_name(cell) for cell in header if cell}


def width_of(cells: Cells) -> int:
    """The position of a row's last cell that is not blank."""
    return max((at for at, cell in enumerate(cells, 1) if cell and cell.strip()), default=0)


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


@dataclass(frozen=True)
class _Dialect:
    """The table starts after ``skipped`` lines: with a header, unless ``columns`` stand for one.

    The separator ``SPACE`` is any run of blanks.
    """

    separator: str
    skipped: int
    columns: Columns | None = None
    quotes: bool = True


def text_grids(path: Path, layout: Layout) -> Iterator[Grid]:
    """A text file in batches. The first has no rows, so that an empty table shows its header."""
    name = export_of(path).encoding or "UTF-8"
    codec = "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name
    try:
        with path.open(encoding=codec, newline="") as file:
            top = list(islice(_lines(path, file, 1), HEADER_WITHIN))
            if any("\0" in line for line in top):
                raise refuse(f"This file is not {name} text: it holds NUL bytes.", _SAVE_AS, path)
            dialect = _find_dialect(path, top, layout)
            file.seek(0)
            list(islice(file, dialect.skipped))
            header, header_row, row = dialect.columns, None, dialect.skipped + 1
            if header is None:
                records = _records(path, _lines(path, file, row), dialect, row)
                lines, header = next(records, (range(row, row), []))
                header_row, row = row, lines.stop
                if dialect.separator == SPACE and header[:1] == ["#"]:
                    header = header[1:]
            for cells, is_trimmed in _batches(path, file, dialect, row, len(header)):
                yield Grid(header, header_row, cells, is_text=True, is_trimmed=is_trimmed)
    except UnicodeError as error:
        raise refuse(f"This file is not {name} text, xlsx or Parquet.", _SAVE_AS, path) from error


def _find_dialect(path: Path, top: list[str], layout: Layout) -> _Dialect:
    """How a file is written, from its ``top`` lines.

    The separator is the one under which a header fits best, unless a line such as sep=; names one.
    Spaces are the last resort. With no header, it is the one under which most lines fit.
    """
    declared = re.match(r'"?sep=(.)"?\s*$', top[0], re.IGNORECASE) if top else None
    lines = ["", *top[1:]] if declared else top
    # The first wins a tie. With no names to go by, decimal commas split a row as often as its
    # real separator does.
    separators = SEPARATORS if layout.names else SEPARATORS[1:] + ","
    if declared and declared[1] in SEPARATORS:
        separators = declared[1]
    found = {mark: find_header(_split(lines, mark), layout.names) for mark in separators}
    separator = max(found, key=lambda mark: found[mark][0])
    (matches, _), above = found[separator]
    [header] = _split([top[above] if top else ""], separator)
    if layout.spaces:
        if not "".join(top).strip():
            raise refuse("This file is empty.", "Name the file that holds the rows.", path)
        (spaced_matches, _), spaced_above = find_header(_split(top, SPACE), layout.names)
        if spaced_matches > matches or width_of(header) < 2:
            separator, matches, above = SPACE, spaced_matches, spaced_above
    if layout.bare and matches < min(2, *map(len, layout.bare)):
        return _without_header(path, top, layout.bare)
    if layout.plain_tabs or (LAST_VALUE in layout.bare and len(header) == 1):
        separator = "\t"  # 0,75 is then one value.
    if matches or layout.needs_header:
        return _Dialect(separator, above, quotes=not layout.plain_tabs)
    return _Dialect(separator, 1 if declared else 0, [], quotes=not layout.plain_tabs)


def _without_header(path: Path, top: list[str], bare: Sequence[Columns]) -> _Dialect:
    """The separator and columns that most lines fit. The table starts below any title."""
    is_list = LAST_VALUE in bare
    split = {mark: _split(top, mark) for mark in (" ;|," if is_list else "\t;|, ")}
    fitting = Counter(
        {
            (mark, columns): sum(_fits(row, columns) for row in rows)
            for mark, rows in split.items()
            for columns in bare
        }
    )
    [((separator, columns), lines)] = fitting.most_common(1)
    if not lines and is_list:
        return _Dialect(SPACE, 0, columns)
    if not lines:
        expected = listing((repr(" ".join(columns)) for columns in bare), "or")
        fix = "Check the file and --format." + or_map_columns(path)
        raise refuse(f"The lines of this file are not {expected}.", fix, path)
    fit = [row for row in split[separator] if _fits(row, columns)]
    # Above scores that stand alone, "Scores of run 7" is a title, and not a score of 7.
    alone = median_high(map(len, fit)) == 1
    ids = {row[0] for row in fit if len(row) == 1 or not alone}
    for at, row in enumerate(split[separator]):
        # A faulty first row must not pass for a title: it has a known id, or holds a score.
        has_score = (
            top[at].lstrip(" +-.")[:1].isdigit()
            if is_list
            else len(row) > 2 and re.fullmatch(FRACTION, row[-1])
        )
        if has_score or (row and row[0] in ids):
            break
        if width_of(row) == len(columns) and "score" in names_in(row) and row[0][:1] != "#":
            what = "The columns of this header are not known."
            fix = f"Check --format, or name the columns {' '.join(columns)!r}."
            raise refuse(what, fix + or_map_columns(path), path, at + 1)
    if separator == SPACE and columns[-1] == "score" and row is fit[0] and _stands_out(fit):
        fix = "Delete it if it is a title. Otherwise write its score with a decimal point."
        raise refuse("This line may be a title that ends in a number.", fix, path, at + 1)
    return _Dialect(separator, at, columns)


def _stands_out(rows: list[list[str]]) -> bool:
    """Whether the first row shares no word with the rest, and is a whole number beyond them all."""
    (*words, number), *rest = rows
    scores = [float(row[-1].replace(",", ".")) for row in rest if re.fullmatch(FRACTION, row[-1])]
    if not (words and number.isdecimal() and len(scores) == len(rest) > 2):
        return False
    return float(number) > max(scores) and not any(set(words) & set(row) for row in rest)


def _fits(row: list[str], columns: Columns) -> bool:
    """Whether a row has a value for each column, and a number where the score should be."""
    if columns == LAST_VALUE:
        last = row[-1].strip() if row else ""
        return bool(SCORE.fullmatch(last)) and last.count(",") + last.count(".") < 2
    if width_of(row) != len(columns):
        return False
    return columns[-1] != "score" or bool(SCORE.fullmatch(row[len(columns) - 1].strip()))


def _split(lines: Iterable[str], separator: str) -> list[list[str]]:
    """Each line on its own, so that a stray quote in a title cannot hide the header."""
    return [next(_parse([line[: csv.field_size_limit()]], separator)) for line in lines]


def _parse(lines: Iterable[str], separator: str, *, strict: bool = False) -> Iterator[list[str]]:
    # Not polars' parser: it cannot say which rows are ragged, nor take a space before a quote.
    if separator == SPACE:
        lines = (SPACES.sub(SPACE, line).strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _lines(path: Path, file: TextIO, row: int) -> Iterator[str]:
    """The lines from ``row`` on. One past the limit is refused before the rest of it is read."""
    while line := file.readline(MAX_LINE + 1):
        if len(line) > MAX_LINE:
            raise _too_long(path, row)
        yield _unfenced(line)
        row += 1


def _unfenced(text: str) -> str:
    """With blank lines for the fences of Markdown, which come with a table copied from a page."""
    return _FENCE.sub("", text) if "```" in text else text


def _too_long(path: Path, row: int) -> InputError:
    return refuse(
        f"This line is past the limit of {MAX_LINE:,} characters.",
        "Check that the file is a table, with one row on each line.",
        path,
        row,
    )


def _breaks(text: str) -> int:
    """The number of line ends, of any system's kind."""
    return text.count("\n") + text.count("\r") - text.count("\r\n")


def _batches(
    path: Path, file: TextIO, dialect: _Dialect, row: int, width: int
) -> Iterator[tuple[pl.DataFrame, bool]]:
    """The rest of a file, whose next line is ``row``, and whether each batch needs no trimming.

    Polars splits it until a quote calls for the CSV parser.
    """
    check_size(path, columns=width)
    yield pl.DataFrame(schema={**{str(at): pl.String for at in range(width)}, ROW: pl.Int64}), True
    size = max(BATCH_CHARACTERS, 10 * width * BATCH_ROWS)
    while text := _unfenced(file.read(size) + file.readline(MAX_LINE + 1)):
        last = max(text.rfind("\n", 0, -2), text.rfind("\r", 0, -2)) + 1
        if len(text) - last > MAX_LINE:
            raise _too_long(path, row + _breaks(text[:last]))
        lines = _plain_lines(text, dialect)
        if lines is None:
            rest = _lines(path, file, row + _breaks(text))
            records = _records(path, chain(io.StringIO(text, newline=""), rest), dialect, row)
            yield from ((cells, False) for cells in _gathered(path, records, width))
            return
        marks = lines.str.count_matches(dialect.separator, literal=True).to_numpy()
        widest = max(width, int(marks.max()) + 1)
        check_size(path, rows=len(lines), columns=widest)
        columns = lines.to_frame()
        if widest > 1:
            columns = lines.str.split_exact(dialect.separator, widest - 1).struct.unnest()
        untidy = UNTIDY - {dialect.separator, "\r", "\n"}
        is_trimmed = not any(mark in text for mark in untidy)
        yield numbered(columns, row), is_trimmed
        row += len(lines)


def _plain_lines(text: str, dialect: _Dialect) -> pl.Series | None:
    """Lines that can be split at every separator; None if they call for the CSV parser."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = pl.Series([text.removesuffix("\n")]).str.split("\n")[0]
    assert isinstance(lines, pl.Series)
    if dialect.separator == SPACE:
        if "\t" in text or "  " in text or "\u00a0" in text:
            lines = lines.str.replace_all(SPACES.pattern, SPACE)
        lines = lines.str.strip_chars(SPACE)
    if not dialect.quotes:
        return lines
    if len(text) > (limit := csv.field_size_limit()):
        cells = lines.filter(lines.str.len_bytes() > limit).str.split(dialect.separator).explode()
        if (cells.str.len_chars() > limit).any():
            return None
    if '"' not in text:
        return lines
    mark = rf"\x{ord(dialect.separator):02x}"
    cell = f'( *"[^"{mark}]*"|[^"{mark}]*)'
    if lines.str.contains(f"^{cell}({mark}{cell})*$").all():
        return lines.str.replace_all('"', "", literal=True)
    return None


def _records(path: Path, lines: Iterable[str], dialect: _Dialect, row: int) -> Records:
    """The CSV parser's records from line ``row`` on. A quote that is left open is refused."""
    taken: list[str] = []

    def take() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line
        taken.append("")  # Only a quote that is still open asks for a line past the last.

    try:
        for record in _parse(take(), dialect.separator):
            if len(taken) > 1:
                # A cell may hold line breaks, but a stray quote must not swallow rows.
                list(_parse(taken, dialect.separator, strict=True))
            yield range(row, row + len(taken)), record
            row += len(taken)
            taken.clear()
    except csv.Error as error:
        raise refuse(
            "A quotation mark opens a cell here and is not closed, or the cell has more than "
            f"{csv.field_size_limit():,} characters.",
            "Remove the quotation mark or close it.",
            path,
            row,
        ) from error


def _gathered(path: Path, records: Records, width: int) -> Iterator[pl.DataFrame]:
    """Records as frames, each small enough that few Python strings live at once."""
    while True:
        # One flat list: a list for each row would keep the garbage collector busy.
        cells: list[str] = []
        rows, lengths = [], []
        for lines, record in records:
            cells += record
            rows.append(lines.start)
            lengths.append(len(record))
            if len(cells) + len(rows) >= max(BATCH_CELLS, width * BATCH_ROWS):
                break
        if not rows:
            return
        width = max(width, *lengths)
        check_size(path, rows=len(rows), columns=width)
        flat, length = pl.lit(pl.Series(cells, dtype=pl.String)), pl.col("length")
        start = length.cum_sum() - length
        columns = [
            flat.gather(pl.when(length > at).then(start + at)).alias(str(at)) for at in range(width)
        ]
        yield pl.DataFrame({ROW: rows, "length": lengths}).select(*columns, ROW)
