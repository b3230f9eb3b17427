"""Tables whose cells have types: workbooks, Parquet files, and pandas, polars or Arrow tables.

Each becomes a grid of the text that a person would have typed, so that it reads as a CSV file does.
"""

import hashlib
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence, Sized
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cache, partial
from itertools import chain
from numbers import Real
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import fastexcel
import numpy as np
import polars as pl

from faceaudit.errors import InputError, refuse
from faceaudit.inputs.grid import HEADER_WITHIN, Grid, Layout, check_size, find_header, numbered
from faceaudit.memory import InMemory, column_name, unmasked

PARQUET_ROWS = 2**17
_SHEET = re.compile(r"xl/worksheets/[^/]+\.xml")
_STATED_CORNER = re.compile(rb'<dimension ref="\w+:([A-Z]{1,7})(\d{1,10})"')
_CELL_PLACE = re.compile(rb""" r=["']([A-Z]{1,7})(\d{1,10})""")

GIVE_A_TABLE = "Give a file's path, a pandas, polars or Arrow table, or a dict of columns."
_TYPED = (Real, Decimal, date, time, timedelta, np.generic)
_NO_VALUE = ("NoneType", "NAType", "NaTType", "MaskedConstant")
# An Arrow stream can be read only once, and an audit may ask for its subjects table twice.
_READ: WeakKeyDictionary[InMemory, tuple[Grid, set[str]]] = WeakKeyDictionary()


def workbook_grid(path: Path, layout: Layout) -> Grid:
    """The visible sheet whose header fits best. Two that fit equally are refused."""
    try:
        error_cells = _survey_workbook(path)
        book = fastexcel.read_excel(path.read_bytes())
        sheets = {name: _read_sheet(book, name) for name in book.sheet_names}
    except (zipfile.BadZipFile, zlib.error, RuntimeError, fastexcel.FastExcelError) as error:
        what = "This file is not a whole xlsx workbook."
        raise refuse(what, "Save it again as xlsx or CSV.", path) from error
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
    cells = numbered(sheet := sheets[best])
    if not (matches or layout.needs_header):
        return Grid([], None, cells, error_cells=error_cells)
    return Grid(sheet.row(index), index + 1, cells.slice(index + 1), error_cells=error_cells)


def _survey_workbook(path: Path) -> int:
    """Check the limits before fastexcel allocates, and count the errors that it reads as empty."""
    error_cells = 0
    with zipfile.ZipFile(path) as archive:
        check_size(path, size=sum(part.file_size for part in archive.infolist()))
        for name in filter(_SHEET.fullmatch, archive.namelist()):
            xml = archive.read(name)
            error_cells += xml.count(b' t="e"')
            # By the cells too: the size that a sheet states may be absent or wrong.
            rows, letters = 0, set()
            for place in chain(_STATED_CORNER.finditer(xml), _CELL_PLACE.finditer(xml)):
                rows = max(rows, int(place[2]))
                letters.add(place[1])
            last = max(letters, key=lambda one: (len(one), one), default=b"")  # AB is column 28.
            columns = sum((code - 64) * 26**at for at, code in enumerate(reversed(last)))
            check_size(path, rows=rows, columns=columns)
    return error_cells


def _read_sheet(book: fastexcel.ExcelReader, name: str) -> pl.DataFrame:
    """A sheet as text from its row 1; nothing if it is hidden."""
    load = partial(book.load_sheet, name, header_row=None, skip_rows=0)
    sheet = load(dtypes="string")
    if sheet.visible != "visible" or not sheet.width:
        return pl.DataFrame()
    # Only a cell that is stored as a number can be read as true or false. One of text is null.
    as_booleans = cache(lambda: load(dtypes="boolean").to_polars())
    columns = []
    for text, number in zip(sheet.to_polars(), load(dtypes="float").to_polars(), strict=True):
        # fastexcel rounds a number to nine decimals in its text, which would tie scores.
        inexact = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        if (large := _may_be_rounded(number)).any():
            inexact |= large & as_booleans()[text.name].is_not_null()
        days = text.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1")
        columns.append(_as_text(number).zip_with(inexact, days))
    return pl.DataFrame(columns)


def parquet_grids(path: Path, whole: bool) -> Iterator[Grid]:
    """Its columns of plain values: ``whole``, or in batches."""
    try:
        scan = pl.scan_parquet(path.absolute(), glob=False)
        rows = scan.select(pl.len()).collect().item()
        step = max(rows, 1) if whole else PARQUET_ROWS
        check_size(path, rows=min(rows, step), columns=len(scan.collect_schema()))
        for first in range(0, max(rows, 1), step):
            batch = scan.select(~pl.selectors.nested()).slice(first, step).collect()
            frame = pl.DataFrame(map(_as_text, batch))
            yield Grid(frame.columns, None, numbered(frame, first + 1))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise refuse(
            "This Parquet file is damaged, or has a column that cannot be read as text.",
            "Write it again, with columns of text and numbers.",
            path,
        ) from error


def frame_grid(source: InMemory, layout: Layout) -> Grid:
    """Its columns of plain values. The others are left out, unless one is expected."""
    if layout.needs_header and isinstance(source.data, list | tuple):
        raise _no_table(source)
    if source not in _READ:
        _READ[source] = _read(source)
    grid, left_out = _READ[source]
    if needed := sorted(left_out & layout.names):
        raise refuse(
            f"The column {needed[0]!r} holds lists, arrays or other objects.",
            "Give it text, a number or a path in each row.",
            source,
        )
    return grid


def _no_table(source: InMemory) -> InputError:
    return refuse(f"This {type(source.data).__name__} is not a table.", GIVE_A_TABLE, source)


def _read(source: InMemory) -> tuple[Grid, set[str]]:
    """The grid, and the names of the columns left out. The content's hash goes on ``source``."""
    try:
        columns = [(name, _text(values)) for name, values in _columns(source)]
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
        raise refuse(f"This table cannot be read ({error}).", GIVE_A_TABLE, source) from error
    kept = [(name, text) for name, text in columns if text is not None]
    if len({len(text) for _, text in kept}) > 1:
        raise refuse("The columns differ in length.", "Give each one value a row.", source)
    cells = pl.DataFrame(text.alias(str(at)) for at, (_, text) in enumerate(kept))
    check_size(source, rows=cells.height, columns=cells.width)
    sha256 = hashlib.sha256()
    for name, text in sorted(kept, key=lambda column: column[0]):
        sha256.update(json.dumps([name, text.fill_null("").to_list()]).encode())
    source.sha256 = sha256.hexdigest()
    left_out = {column_name(name) for name, text in columns if text is None}
    return Grid([name for name, _ in kept], None, numbered(cells, first=0)), left_out


def _columns(source: InMemory) -> Iterator[tuple[str, Any]]:
    """Each column's name and values, with a pandas index first where it holds ids."""
    data = source.data.to_frame() if hasattr(source.data, "to_frame") else source.data
    if isinstance(data, list | tuple):
        yield "", data
    elif hasattr(data, "iloc"):
        # pandas offers the Arrow interface only through pyarrow, and refuses mixed columns there.
        header = {column_name(str(name)) for name in data.columns}
        for level, name in enumerate(data.index.names):
            index = data.index.get_level_values(level)
            if name is None and index.dtype.kind == "O":  # As the ids of a matrix's rows are.
                yield "", index
            elif name is not None and column_name(str(name)) not in header:
                yield str(name), index
        yield from ((str(name), values) for name, values in data.items())
    elif isinstance(data, dict):
        for name, values in data.items():
            if isinstance(values, str | bytes) or not hasattr(values, "__len__"):
                raise TypeError(f"{str(name)!r} is one value, not a column")
            yield str(name), values
    elif isinstance(data, pl.LazyFrame) or hasattr(data, "__arrow_c_stream__"):
        frame = data.collect() if isinstance(data, pl.LazyFrame) else pl.DataFrame(data)
        yield from frame.to_dict().items()
    else:
        raise _no_table(source)


def as_scores(source: InMemory) -> pl.Series:
    """An array of any shape as the column ``score``, with the values that a table of it gives.

    So a float32 is the shortest decimal that stands for it, and ties with a threshold so typed.
    """
    data = source.data
    is_flat_list = isinstance(data, list | tuple) and not (data and np.ndim(data[0]))
    if is_flat_list and set(map(type, data)) <= {float, int, np.float64}:
        data = np.array(data, np.float64)
    elif not (is_flat_list or (hasattr(data, "isna") and data.ndim == 1)):
        data = np.asarray(unmasked(data)).ravel()
    if isinstance(data, np.ndarray) and data.dtype == np.float64:
        return pl.Series("score", np.asarray(data))
    if (text := _text(data)) is None:
        raise TypeError("its items are not numbers")
    return text.cast(pl.Float64).alias("score")


def _text(values: Any) -> pl.Series | None:
    """A column as text, or None if its cells are not plain values."""
    if isinstance(values, pl.Series) and values.dtype != pl.Object:
        return _typed(values)
    if isinstance(values, np.ma.MaskedArray):
        text = _text(values.data)
        return None if text is None else text.set(pl.Series(np.ma.getmaskarray(values)), None)
    if type(values).__module__.startswith("pyarrow"):
        return _typed(pl.Series(values))
    if isinstance(dtype := getattr(values, "dtype", None), np.dtype) and dtype.kind in "biuf":
        return _typed(pl.Series(np.asarray(values)))
    if (plain := getattr(dtype, "numpy_dtype", None)) is not None and plain.kind == "f":
        # As objects, pandas' nullable float32 would gain digits.
        return _typed(pl.Series(values.to_numpy(plain, na_value=np.nan)))
    if hasattr(values, "isna"):  # pandas has several marks for a missing value.
        values = np.where(values.isna(), None, values.astype(object))
    return _objects(list(values))


def _objects(cells: Sequence[Any]) -> pl.Series | None:
    """Python objects, perhaps of several types. Each reads as it would in a column of its type."""
    text = pl.repeat(None, len(cells), dtype=pl.String, eager=True)
    for kind in dict.fromkeys(map(type, cells)):
        if kind.__name__ in _NO_VALUE:
            continue
        own = [cell if type(cell) is kind else None for cell in cells]
        if not issubclass(kind, _TYPED):
            # A path, a UUID and a band from pandas.cut have a text form; a list or picture has not.
            has_text = kind.__str__ is not object.__str__ and not issubclass(kind, Sized)
            if not (has_text or issubclass(kind, str | bytes)):
                return None
            as_str: Callable[[Any], str] = bytes.decode if issubclass(kind, bytes) else str
            own = [None if cell is None else as_str(cell) for cell in own]
        if (part := _typed(pl.Series(own))) is None:
            return None
        text = text.fill_null(part)
    return text


def _typed(column: pl.Series) -> pl.Series | None:
    """A column of one type as text, or None if it holds lists or objects."""
    if column.dtype.is_nested() or column.dtype == pl.Object:
        return None
    if not isinstance(column.dtype, pl.Datetime):
        return _as_text(column)
    if column.dtype.time_zone:
        return column.dt.to_string("%F %T%.f%:z")
    # pandas has no type for a date alone, and writes none of these midnights to a CSV file.
    return column.dt.to_string("%F" if (column.dt.time() == time()).all() else "%F %T%.f")


def _as_text(column: pl.Series) -> pl.Series:
    """A typed column as a person would write it: 7.0 is "7", and NaN is an empty cell.

    A float too large to be exact has an exponent, so that an id which it rounded can be told.
    """
    if column.dtype.is_float():
        text = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        if (rounded := _may_be_rounded(column)).any():
            digits = text.str.extract(r"^-?(\d+)$").str.len_bytes()
            exponent = "e+" + (digits - 1).cast(pl.String).str.zfill(2)
            marked = text.str.replace(r"\d", "$0.") + exponent
            text = marked.zip_with(rounded & digits.is_not_null(), text)
        return text
    if column.dtype.is_decimal():
        return column.cast(pl.String).str.replace(r"\.0+$", "")
    if column.dtype == pl.Duration:
        return column.dt.to_string()
    return column.cast(pl.String)


def _may_be_rounded(floats: pl.Series) -> pl.Series:
    """Whether each is past the size up to which its type holds every whole number."""
    limit = 2.0 ** (np.finfo(floats.head(0).to_numpy().dtype).nmant + 1)
    return floats.abs().is_between(limit, np.inf, closed="left").fill_null(False)
