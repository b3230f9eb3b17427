"""A text file's cells, in batches."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import polars as pl

from faceaudit.errors import refuse
from faceaudit.inputs.tables.grid import HEADER_WITHIN, ROW, Grid, check_size
from faceaudit.inputs.tables.layout import SPACE, SPACES, Layout, parse

BATCH_CHARACTERS = 2**22
BATCH_CELLS = 200_000
BATCH_ROWS = 200  # At the least, or a wide table would be all overhead.
_SAVE_AS = 'Save it as "CSV UTF-8" or as xlsx.'

Records = Iterator[tuple[range, list[str]]]
"""Each record's cells, after the numbers of the lines that it takes."""


def text_grids(path: Path, lay_out: Callable[[list[str]], Layout]) -> Iterator[Grid]:
    """The first grid has no rows, so that a file with none still shows its header."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            top = list(islice(file, HEADER_WITHIN))
            if any("\0" in line for line in top):
                raise refuse("This file is not UTF-8 text: it holds NUL bytes.", _SAVE_AS, path)
            layout = lay_out(top)
            file.seek(0)
            list(islice(file, layout.skipped))
            header, header_row, row = layout.columns, None, layout.skipped + 1
            if header is None:
                lines, header = next(_records(path, file, layout, row), (range(row, row), []))
                header_row, row = row, lines.stop
                if layout.separator == SPACE and header[:1] == ["#"]:
                    header = header[1:]
            for cells in _batches(path, file, layout, row, len(header)):
                yield Grid(header, header_row, cells, is_text=True)
    except UnicodeError as error:
        raise refuse("This file is not UTF-8 text, xlsx or Parquet.", _SAVE_AS, path) from error


def _batches(
    path: Path, file: TextIO, layout: Layout, row: int, width: int
) -> Iterator[pl.DataFrame]:
    """The rest of a file, whose next line is ``row``. Polars splits it until a quote forbids."""
    check_size(path, columns=width)
    yield pl.DataFrame(schema={**{str(at): pl.String for at in range(width)}, ROW: pl.Int64})
    size = max(BATCH_CHARACTERS, 10 * width * BATCH_ROWS)
    while text := file.read(size) + file.readline():
        lines = _plain_lines(text, layout)
        if lines is None:
            records = _records(path, chain(io.StringIO(text, newline=""), file), layout, row)
            yield from _gathered(path, records, width)
            return
        marks = lines.str.count_matches(layout.separator, literal=True).to_numpy()
        widest = max(width, int(marks.max()) + 1)
        check_size(path, rows=row + len(lines) - 1, columns=widest)
        columns = lines.str.split_exact(layout.separator, widest - 1).struct.unnest()
        columns.columns = [str(at) for at in range(widest)]
        yield columns.with_columns(pl.int_range(row, row + len(lines)).alias(ROW))
        row += len(lines)


def _plain_lines(text: str, layout: Layout) -> pl.Series | None:
    """Lines that can be split at every separator; None if they call for the CSV parser."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = pl.Series([text.removesuffix("\n")]).str.split("\n")[0]
    assert isinstance(lines, pl.Series)
    if layout.separator == SPACE:
        if "\t" in text or "  " in text or "\u00a0" in text:
            lines = lines.str.replace_all(SPACES.pattern, SPACE)
        lines = lines.str.strip_chars(SPACE)
    if not layout.quotes:
        return lines
    if len(text) > (limit := csv.field_size_limit()):
        cells = lines.filter(lines.str.len_bytes() > limit).str.split(layout.separator).explode()
        if (cells.str.len_chars() > limit).any():
            return None
    if '"' not in text:
        return lines
    mark = rf"\x{ord(layout.separator):02x}"
    cell = f'( *"[^"{mark}]*"|[^"{mark}]*)'
    if lines.str.contains(f"^{cell}({mark}{cell})*$").all():
        return lines.str.replace_all('"', "", literal=True)
    return None


def _records(path: Path, lines: Iterable[str], layout: Layout, row: int) -> Records:
    taken: list[str] = []

    def take() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line
        taken.append("")  # Only a quote that is still open asks for a line past the last.

    try:
        for record in parse(take(), layout.separator):
            if len(taken) > 1:
                # A cell may hold line breaks, but a stray quote must not swallow rows.
                list(parse(taken, layout.separator, strict=True))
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
        check_size(path, rows=rows[-1], columns=width)
        flat, length = pl.lit(pl.Series(cells, dtype=pl.String)), pl.col("length")
        start = length.cum_sum() - length
        columns = [
            flat.gather(pl.when(length > at).then(start + at)).alias(str(at)) for at in range(width)
        ]
        yield pl.DataFrame({ROW: rows, "length": lengths}).select(*columns, ROW)
