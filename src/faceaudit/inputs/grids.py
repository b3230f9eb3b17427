"""The cells of a CSV, xlsx or Parquet file as text, and where its header is."""

import csv
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median_high

import fastexcel
import polars as pl

from faceaudit.errors import InputError, refuse

ROW = "_row"
MAX_BYTES = 2 * 2**30
MAX_ROWS = 20_000_000
MAX_COLUMNS = 16_384
MAX_CELLS = 200_000_000
HEADER_WITHIN = 100
SEPARATORS = ",;\t|"
BATCH_CELLS = 200_000
BATCH_ROWS = 200  # At the least, or a wide table would be all overhead.
SAVE_AS = 'Save it as "CSV UTF-8" or as xlsx.'
_STATED_CORNER = re.compile(rb'<dimension ref="\w+:([A-Z]{1,7})(\d{1,10})"')
_CELL_PLACE = re.compile(rb""" r=["']([A-Z]{1,7})(\d{1,10})""")

Cells = Sequence[str | None]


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


def column_name(text: str) -> str:
    """The plain form of a column's name: "Image Type" and "image-type" are ``image_type``."""
    text = re.sub(r"^'([=+\-@'])", r"\1", text)  # Guarded from a spreadsheet, as a cell may be.
    words = re.sub(r"[\s_\-\u200b\ufeff]+", "_", unicodedata.normalize("NFC", text).lower())
    # Templates star their required columns, and scripts comment their header out.
    return words.strip("_*#^")


def read_grid(
    path: Path, names: set[str], *, needs_header: bool = True, plain_tabs: bool = False
) -> Grid:
    """Read a file by its content, whatever its ending. ``names`` tell its header from a title.

    Unless it ``needs_header``, a file with none of ``names`` at its top has none. With
    ``plain_tabs``, text is split at tabs, and a quotation mark is a character like any other.
    """
    try:
        with path.open("rb") as file:
            start = file.read(4)
        check_size(path, size=path.stat().st_size)
        if start == b"PAR1":
            return _read_parquet(path)
        if start == b"PK\x03\x04":
            return _read_workbook(path, names, needs_header)
        return _read_text(path, names, needs_header, plain_tabs)
    except OSError as error:
        raise unreadable(path, error) from error


def unreadable(path: Path, error: OSError) -> InputError:
    return refuse(
        f"This cannot be opened ({error.strerror or error}).",
        "Check its name, and that you may read it.",
        path,
    )


def check_size(path: Path, *, size: int = 0, rows: int = 0, columns: int = 0) -> None:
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
    """How far a row reaches: the position of its last cell that is not blank."""
    return max((at for at, cell in enumerate(cells, 1) if cell and cell.strip()), default=0)


def _find_header(rows: Sequence[Cells], names: set[str]) -> tuple[tuple[int, int], int]:
    """How well the likeliest header fits, and its index among ``rows``.

    It is the first row with the most of ``names`` that is as wide as the rows usually are.
    """
    widths = [width_of(row) for row in rows]
    usual = median_high([width for width in widths if width] or [0])
    fits = [
        (len(names & {column_name(cell) for cell in row if cell}), min(width, usual))
        for row, width in zip(rows, widths, strict=True)
    ]
    return (max(fits), fits.index(max(fits))) if fits else ((0, 0), 0)


def _read_text(path: Path, names: set[str], needs_header: bool, plain_tabs: bool) -> Grid:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            top = list(islice(file, HEADER_WITHIN))
            if any("\0" in line for line in top):
                raise refuse("This file is not UTF-8 text: it holds NUL bytes.", SAVE_AS, path)
            separator, skipped, has_header = _find_layout(top, names, needs_header)
            file.seek(0)
            lines = islice(file, skipped, None)
            records = (
                enumerate((line.split("\t") for line in lines), skipped + 1)
                if plain_tabs
                else _records(path, lines, separator, skipped + 1)
            )
            header_row, header = next(records, (None, [])) if has_header else (None, [])
            return Grid(header, header_row, _gather(path, records, len(header)), is_text=True)
    except UnicodeError as error:
        raise refuse("This file is not UTF-8 text, xlsx or Parquet.", SAVE_AS, path) from error


def _find_layout(top: list[str], names: set[str], needs_header: bool) -> tuple[str, int, bool]:
    """The separator that fits best, the number of lines to skip, and whether a header follows."""
    declared = re.match(r'"?sep=(.)"?\s*$', top[0], re.IGNORECASE) if top else None
    # Line by line, so that a stray quote in a title cannot hide the header.
    lines = [line[: csv.field_size_limit()] for line in (["", *top[1:]] if declared else top)]
    found = {
        separator: _find_header([next(_parse([line], separator)) for line in lines], names)
        for separator in (declared[1] if declared and declared[1] in SEPARATORS else SEPARATORS)
    }
    best = max(found, key=lambda separator: found[separator][0])
    (matches, _), above = found[best]
    return (best, above, True) if matches or needs_header else (best, int(bool(declared)), False)


def _parse(lines: Iterable[str], separator: str, *, strict: bool = False) -> Iterator[list[str]]:
    # Not polars' parser: it cannot say which rows are ragged, nor take a space before a quote.
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _records(
    path: Path, lines: Iterable[str], separator: str, row: int
) -> Iterator[tuple[int, list[str]]]:
    """Each record, with the line on which it starts."""
    taken: list[str] = []

    def take() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line
        taken.append("")  # Only a quote that is still open asks for a line past the last.

    try:
        for record in _parse(take(), separator):
            if len(taken) > 1:
                # A cell may hold line breaks, but a stray quote must not swallow rows.
                list(_parse(taken, separator, strict=True))
            yield row, record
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


def _gather(path: Path, records: Iterator[tuple[int, list[str]]], width: int) -> pl.DataFrame:
    """Records as a frame, built in batches so that few Python strings live at once."""
    check_size(path, columns=width)
    schema = pl.Schema({**{str(at): pl.String() for at in range(width)}, ROW: pl.Int64()})
    frames = [pl.DataFrame(schema=schema)]
    while True:
        # One flat list: a list for each row would keep the garbage collector busy.
        cells: list[str] = []
        rows, lengths = [], []
        for row, record in records:
            cells += record
            rows.append(row)
            lengths.append(len(record))
            if len(cells) + len(rows) >= max(BATCH_CELLS, width * BATCH_ROWS):
                break
        if not rows:
            return pl.concat(frames, how="diagonal").select(pl.exclude(ROW), ROW)
        width = max(width, *lengths)
        check_size(path, rows=rows[-1], columns=width)
        flat, length = pl.lit(pl.Series(cells, dtype=pl.String)), pl.col("length")
        start = length.cum_sum() - length
        columns = {
            str(at): flat.gather(pl.when(length > at).then(start + at)) for at in range(width)
        }
        frames.append(pl.DataFrame({ROW: rows, "length": lengths}).select(ROW, **columns))


def _read_workbook(path: Path, names: set[str], needs_header: bool) -> Grid:
    try:
        error_cells = _survey_workbook(path)
        book = fastexcel.read_excel(path.read_bytes())
        sheets = {name: _read_sheet(book, name) for name in book.sheet_names}
    except (zipfile.BadZipFile, zlib.error, RuntimeError, fastexcel.FastExcelError) as error:
        raise refuse(
            "This file is not a whole xlsx workbook.", "Save it again as xlsx or CSV.", path
        ) from error
    found = {
        name: _find_header(sheet.head(HEADER_WITHIN).rows(), names)
        for name, sheet in sheets.items()
        if sheet.height
    }
    if not found:
        return Grid([], None, pl.DataFrame())
    best = max(found, key=lambda name: found[name][0])
    (matches, _), index = found[best]
    rivals = [name for name, (fit, _) in found.items() if fit[0] == matches]
    if (matches or not needs_header) and len(rivals) > 1:
        raise refuse(
            f"The sheets {' and '.join(map(repr, rivals))} could each be this table.",
            "Hide or remove the other sheets, or save the right one as a file of its own.",
            path,
        )
    sheet = sheets[best]
    if not (matches or needs_header):
        return Grid([], None, _numbered(sheet), error_cells=error_cells)
    return Grid(
        sheet.row(index), index + 1, _numbered(sheet).slice(index + 1), error_cells=error_cells
    )


def _survey_workbook(path: Path) -> int:
    """Check the limits before fastexcel allocates, and count the errors that it reads as empty."""
    error_cells = 0
    with zipfile.ZipFile(path) as archive:
        check_size(path, size=sum(part.file_size for part in archive.infolist()))
        for name in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                xml = archive.read(name)
                error_cells += xml.count(b' t="e"')
                # By the cells too: the size that a sheet states may be absent or wrong.
                for places in (_STATED_CORNER, _CELL_PLACE):
                    rows, columns = _reach(places.finditer(xml))
                    check_size(path, rows=rows, columns=columns)
    return error_cells


def _reach(places: Iterable[re.Match[bytes]]) -> tuple[int, int]:
    """The last row and the last column among places such as B7."""
    rows, columns = 0, set()
    for place in places:
        columns.add(place[1])
        rows = max(rows, int(place[2]))
    widths = (sum((code - 64) * 26**at for at, code in enumerate(name[::-1])) for name in columns)
    return rows, max(widths, default=0)


def _read_sheet(book: fastexcel.ExcelReader, name: str) -> pl.DataFrame:
    """A sheet as text from its row 1; nothing if it is hidden."""
    sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
    if sheet.visible != "visible" or not sheet.width:
        return pl.DataFrame()
    # fastexcel rounds a number to nine decimals when it makes text of it, which would tie scores.
    exact = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    return pl.DataFrame(
        pl.select(
            pl.when(text.cast(pl.Float64, strict=False) != number)
            .then(_as_text(number))
            .otherwise(text.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1"))
            .alias(text.name)
        ).to_series()
        for text, number in zip(sheet.to_polars(), exact, strict=True)
    )


def _read_parquet(path: Path) -> Grid:
    try:
        scan = pl.scan_parquet(path.absolute(), glob=False)
        types = scan.collect_schema().dtypes()
        check_size(path, rows=scan.select(pl.len()).collect().item(), columns=len(types))
        flat = [at for at, dtype in enumerate(types) if not dtype.is_nested()]
        frame = pl.DataFrame(
            map(_as_text, pl.read_parquet(path.absolute(), columns=flat, glob=False))
        )
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise refuse(
            "This Parquet file is damaged, or has a column that cannot be read as text.",
            "Write it again, with columns of text and numbers.",
            path,
        ) from error
    return Grid(frame.columns, None, _numbered(frame))


def _as_text(column: pl.Series) -> pl.Series:
    """A typed column as a person would write it: 7.0 is "7", and NaN is an empty cell."""
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype.is_decimal():
        return column.cast(pl.String).str.replace(r"\.0+$", "")
    if column.dtype == pl.Duration:
        return column.dt.to_string()
    return column.cast(pl.String)


def _numbered(frame: pl.DataFrame) -> pl.DataFrame:
    by_position = pl.DataFrame(column.alias(str(at)) for at, column in enumerate(frame))
    return by_position.with_columns(pl.int_range(1, frame.height + 1).alias(ROW))
