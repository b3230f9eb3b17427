"""A CSV, xlsx or Parquet file as a grid, told by its content whatever its ending."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from faceaudit.errors import unreadable
from faceaudit.inputs.tables.delimited import text_grids
from faceaudit.inputs.tables.grid import Grid, check_size, joined
from faceaudit.inputs.tables.layout import Layout, find_layout
from faceaudit.inputs.tables.typed import parquet_grids, workbook_grid


def read_grid(
    path: Path, names: set[str], *, needs_header: bool = True, plain_tabs: bool = False
) -> Grid:
    """A whole file. ``names`` tell its header from a title.

    Unless it ``needs_header``, a file with none of ``names`` at its top has none. With
    ``plain_tabs``, text is split at tabs, and a quotation mark is a character like any other.
    """

    def lay_out(top: list[str]) -> Layout:
        layout = find_layout(top, names, needs_header)
        return replace(layout, separator="\t", quotes=False) if plain_tabs else layout

    return joined(list(read_batches(path, names, lay_out, needs_header=needs_header, whole=True)))


def read_batches(
    path: Path,
    names: set[str],
    lay_out: Callable[[list[str]], Layout],
    *,
    needs_header: bool = True,
    whole: bool = False,
) -> Iterator[Grid]:
    """A file in one or more batches. ``lay_out`` is given the top lines of a text file.

    A caller that will hold the ``whole`` file is refused one that is too large for that.
    """
    try:
        with path.open("rb") as file:
            start = file.read(4)
        if whole:
            check_size(path, size=path.stat().st_size)
        if start == b"PAR1":
            yield from parquet_grids(path, whole)
        elif start == b"PK\x03\x04":
            yield workbook_grid(path, names, needs_header)
        else:
            yield from text_grids(path, lay_out)
    except OSError as error:
        raise unreadable(path, error) from error
