"""The cells of a workbook or a Parquet file, as the text that a person would have typed."""

import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import fastexcel
import polars as pl

from faceaudit.errors import refuse
from faceaudit.inputs.tables.grid import HEADER_WITHIN, ROW, Grid, Layout, check_size, find_header

PARQUET_ROWS = 2**17
_STATED_CORNER = re.compile(rb'<dimension ref="\w+:([A-Z]{1,7})(\d{1,10})"')
_CELL_PLACE = re.compile(rb""" r=["']([A-Z]{1,7})(\d{1,10})""")


def workbook_grid(path: Path, layout: Layout) -> Grid:
    """The visible sheet whose header fits best. Two that fit equally are refused."""
    try:
        error_cells = _survey_workbook(path)
        book = fastexcel.read_excel(path.read_bytes())
        sheets = {name: _read_sheet(book, name) for name in book.sheet_names}
    except (zipfile.BadZipFile, zlib.error, RuntimeError, fastexcel.FastExcelError) as error:
        raise refuse(
            "This file is not a whole xlsx workbook.", "Save it again as xlsx or CSV.", path
        ) from error
    found = {
        name: find_header(sheet.head(HEADER_WITHIN).rows(), layout.names)
        for name, sheet in sheets.items()
        if sheet.height
    }
    if not found:
        return Grid([], None, pl.DataFrame())
    best = max(found, key=lambda name: found[name][0])
    (matches, _), index = found[best]
    rivals = [name for name, (fit, _) in found.items() if fit[0] == matches]
    if (matches or not layout.needs_header) and len(rivals) > 1:
        raise refuse(
            f"The sheets {' and '.join(map(repr, rivals))} could each be this table.",
            "Hide or remove the other sheets, or save the right one as a file of its own.",
            path,
        )
    sheet = sheets[best]
    if not (matches or layout.needs_header):
        return Grid([], None, numbered(sheet), error_cells=error_cells)
    return Grid(
        sheet.row(index), index + 1, numbered(sheet).slice(index + 1), error_cells=error_cells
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
                    rows, columns = _last_place(places.finditer(xml))
                    check_size(path, rows=rows, columns=columns)
    return error_cells


def _last_place(places: Iterable[re.Match[bytes]]) -> tuple[int, int]:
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
            .then(as_text(number))
            .otherwise(text.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1"))
            .alias(text.name)
        ).to_series()
        for text, number in zip(sheet.to_polars(), exact, strict=True)
    )


def parquet_grids(path: Path, whole: bool) -> Iterator[Grid]:
    """Its columns of plain values: ``whole``, or in batches."""
    try:
        scan = pl.scan_parquet(path.absolute(), glob=False)
        rows = scan.select(pl.len()).collect().item()
        step = max(rows, 1) if whole else PARQUET_ROWS
        check_size(path, rows=min(rows, step), columns=len(scan.collect_schema()))
        for first in range(0, max(rows, 1), step):
            batch = scan.select(~pl.selectors.nested()).slice(first, step).collect()
            frame = pl.DataFrame(map(as_text, batch))
            yield Grid(frame.columns, None, numbered(frame, first + 1))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise refuse(
            "This Parquet file is damaged, or has a column that cannot be read as text.",
            "Write it again, with columns of text and numbers.",
            path,
        ) from error


def as_text(column: pl.Series) -> pl.Series:
    """A typed column as a person would write it: 7.0 is "7", and NaN is an empty cell."""
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype.is_decimal():
        return column.cast(pl.String).str.replace(r"\.0+$", "")
    if column.dtype == pl.Duration:
        return column.dt.to_string()
    return column.cast(pl.String)


def numbered(frame: pl.DataFrame, first: int = 1) -> pl.DataFrame:
    """A frame as a grid's cells: columns named by position, and rows counted from ``first``."""
    by_position = pl.DataFrame(column.alias(str(at)) for at, column in enumerate(frame))
    return by_position.with_columns(pl.int_range(first, first + frame.height).alias(ROW))
