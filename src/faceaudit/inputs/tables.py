"""The one reader of tables. Every cell is text until a caller asks for numbers or yes and no."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import polars as pl

from faceaudit.errors import Problem, Problems, refuse
from faceaudit.inputs.grids import ROW, Grid, column_name, read_grid, width_of
from faceaudit.text import count

__all__ = ["ROW", "Table", "column_name", "read_table"]

SHOWN = 20
MISSING = ["na", "n/a", "#n/a", "null", "nan"]
YES_NO = {
    **dict.fromkeys(["yes", "y", "true", "t", "1", "1.0"], True),
    **dict.fromkeys(["no", "n", "false", "f", "0", "0.0"], False),
}
BLANKS = " \t\r\n\u00a0\u2009\u200b\u202f\u3000\ufeff"
# 1,234 or 1.234: a thousand and more in one country, one and a bit in another.
TWO_READINGS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
# A spreadsheet saves a long id as 1.23457E+15, which gives different people one id.
ROUNDED_ID = r"^\d[.,]\d{1,5}E\+\d\d$"
ID_COLUMNS = ("subject", "probe", "candidate")

Row = dict[str, Any]
Wording = str | Callable[[Row], str]


def row_problems(path: Path, rows: pl.DataFrame, what: Wording, fix: Wording) -> list[Problem]:
    """A problem for each of the first ``SHOWN`` rows, and one that counts the rest.

    ``what`` and ``fix`` are sentences, or functions that make one from a row.
    """

    def say(wording: Wording, row: Row) -> str:
        return wording if isinstance(wording, str) else wording(row)

    found = [
        Problem(say(what, row), say(fix, row), path, None if path.is_dir() else row[ROW])
        for row in rows.head(SHOWN).iter_rows(named=True)
    ]
    return found + and_more(path, rows.height)


def and_more(path: Path, total: int) -> list[Problem]:
    """The problem that stands for those of one kind past the first ``SHOWN``, if there are any."""
    rest = Problem(f"... and {total - SHOWN:,} more like this.", "Mend them in the same way.", path)
    return [rest] if total > SHOWN else []


def without_missing(text: pl.Expr) -> pl.Expr:
    """Null in place of the usual spellings of "no value". Not for ids: NA may be someone."""
    return pl.when(~text.str.to_lowercase().is_in(MISSING)).then(text)


@dataclass(frozen=True)
class Table:
    """A table's rows, in file order: trimmed text or null, with the integer column ``ROW``.

    A column with values but no name is ``_column_N``. Each of ``notes`` ends a sentence that the
    caller starts with its word for the table. The parsers add a problem for each cell that they
    cannot read, and give null for it, as they do for an empty cell or an absent column.
    """

    path: Path
    frame: pl.DataFrame
    notes: list[str] = field(default_factory=list)

    def text(self, column: str) -> pl.Expr:
        """A column's text, or nulls where the table has no such column."""
        if column in self.frame.columns:
            return pl.col(column)
        return pl.repeat(None, pl.len(), dtype=pl.String).alias(column)

    def other_columns(self, known: Sequence[str]) -> list[str]:
        """The user's named columns that are not among ``known``."""
        return [name for name in self.frame.columns if name not in known and name[0] != "_"]

    def problems(self, where: pl.Expr | pl.Series, what: Wording, fix: Wording) -> list[Problem]:
        return row_problems(self.path, self.frame.filter(where), what, fix)

    def given(self, column: str) -> pl.Series:
        """A column's text, null where it is absent, empty, or spelled as missing."""
        return self.frame.select(without_missing(self.text(column))).to_series()

    def numbers(self, column: str, problems: Problems) -> pl.Series:
        """A column as float64. A decimal comma is read where the column shows that it is one."""
        text = self.given(column)
        value = _as_float(text)
        comma, point = (text.str.contains(mark, literal=True) for mark in ",.")
        doubtful = text.str.contains(TWO_READINGS)
        plain = value.is_not_null() & ~doubtful
        if not (plain & comma).any():
            unclear = doubtful & comma
        else:
            unclear = doubtful if (plain & point).any() else doubtful & point
        problems += self.problems(
            unclear,
            lambda row: f"The {column} {row[column]!r} could have a decimal or a thousands mark.",
            "Write the column with decimal points and no thousands marks.",
        )
        problems += self.problems(
            text.is_not_null() & value.is_null(),
            lambda row: f"The {column} {row[column]!r} is not a number.",
            "Write a plain number such as 0.75, with no unit or thousands mark.",
        )
        return value.set(unclear, None).fill_nan(None)

    def whole_numbers(self, column: str, problems: Problems) -> pl.Series:
        """A column as int64. 7.0 is 7; 7.000 is refused, since it may be seven thousand."""
        text = self.given(column)
        number = _as_float(text.str.replace_all(r"\s(\d{3})\b", "$1"))
        unfit = (number != number.floor()) | text.str.contains(TWO_READINGS)
        value = number.cast(pl.Int64, strict=False).set(unfit, None)
        problems += self.problems(
            text.is_not_null() & value.is_null(),
            lambda row: f"The {column} {row[column]!r} is not a plain whole number.",
            "Write digits only, such as 180000, with no decimals or thousands marks.",
        )
        return value

    def yes_no(self, column: str, problems: Problems) -> pl.Series:
        """A column as booleans, from yes/no, y/n, true/false, t/f or 1/0 in any case."""
        text = self.given(column).str.to_lowercase()
        value = text.replace_strict(YES_NO, default=None, return_dtype=pl.Boolean)
        problems += self.problems(
            text.is_not_null() & value.is_null(),
            lambda row: f"The column {column!r} holds {row[column]!r}.",
            "Write yes or no.",
        )
        return value


def _as_float(text: pl.Series) -> pl.Series:
    return text.str.replace_many({",": ".", "\u2212": "-"}).cast(pl.Float64, strict=False)


def read_table(
    path: Path,
    required: Sequence[str] = (),
    optional: Sequence[str] = (),
    *,
    problems: Problems | None = None,
    aliases: Mapping[str, str] | None = None,
    may_be_empty: bool = False,
) -> Table:
    """Read a CSV, TSV, xlsx or Parquet file, whose header has the ``required`` columns.

    ``optional`` columns help to find the header, and are not added where absent. A caller with
    checks of its own passes ``problems``: faults that leave the rest readable, a missing column
    among them, are then added there and not raised. A column named as a key of ``aliases`` stands
    in for the one named as its value, where that is absent.
    """
    grid = read_grid(path, {*required, *optional, *(aliases or ())})
    return table_of(path, grid, required, optional, problems, aliases, may_be_empty)


def table_of(
    path: Path,
    grid: Grid,
    required: Sequence[str] = (),
    optional: Sequence[str] = (),
    problems: Problems | None = None,
    aliases: Mapping[str, str] | None = None,
    may_be_empty: bool = False,
) -> Table:
    """A grid as ``read_table`` would give it."""
    width = width_of(grid.header)
    if not width:
        raise refuse("This table is empty.", "Give it a header and at least one row.", path)
    names = [
        column_name(cell or "") or f"_column_{at}" for at, cell in enumerate(grid.header[:width], 1)
    ]
    for alias, name in (aliases or {}).items():
        if alias in names and name not in names:
            names[names.index(alias)] = name
    cells = _tidy(grid, width)
    found = Problems(_header_problems(path, grid, names, required, optional))
    if cells.is_empty() and not may_be_empty:
        found.append(Problem("No rows follow the header.", "Add the rows.", path, grid.header_row))
    if beyond := cells.columns[width:-1]:
        found += row_problems(
            path,
            cells.filter(pl.any_horizontal(pl.col(beyond).is_not_null())),
            f"This row has a value past the header's {count(width, 'column')}.",
            "Put quotes around a value that holds the separator, or name the extra column.",
        )
    kept = {
        name: column
        for name, column in zip(names, cells, strict=False)
        if name[0] != "_" or column.count()
    }
    frame = pl.DataFrame({**kept, ROW: cells[ROW]})
    for name in ID_COLUMNS:
        if name in kept and name in (*required, *optional):
            found += _rounded_ids(Table(path, frame), name)
    if problems is None:
        found.raise_any()
    else:
        problems += found
    return Table(path, frame, _notes(grid, frame, names, [*required, *optional]))


def _rounded_ids(table: Table, column: str) -> list[Problem]:
    return table.problems(
        pl.col(column).str.contains(ROUNDED_ID),
        lambda row: f"The {column} {row[column]!r} is an id that a spreadsheet has rounded.",
        "Use the original file, or import the column as text and save it again.",
    )


def _tidy(grid: Grid, width: int) -> pl.DataFrame:
    """Trimmed cells, without empty rows or the repeated headers of files that were joined."""
    text = pl.exclude(ROW)
    cells = grid.cells.with_columns(text.str.strip_chars(BLANKS))
    # ="007" is how an export keeps a spreadsheet from dropping the zeros.
    guarded = [column.name for column in cells.drop(ROW) if column.str.starts_with('="').any()]
    cells = cells.with_columns(pl.col(guarded).str.replace(r'^="(.*)"$', "$1"))
    # '=A1 is how one, this program's among them, keeps a spreadsheet from running a formula.
    quoted = [column.name for column in cells.drop(ROW) if column.str.starts_with("'").any()]
    cells = cells.with_columns(pl.col(quoted).str.replace(r"^'([=+\-@'])", "$1"))
    cells = cells.with_columns(pl.when(text != "").then(text))
    header_again = pl.all_horizontal(
        pl.nth(at).eq_missing(pl.lit((cell or "").strip(BLANKS) or None, pl.String))
        for at, cell in enumerate(grid.header[:width])
    )
    return cells.filter(pl.any_horizontal(text.is_not_null()) & ~header_again)


def _header_problems(
    path: Path, grid: Grid, names: list[str], required: Sequence[str], optional: Sequence[str]
) -> list[Problem]:
    faults = [
        (f"{times} columns are named {name!r}.", "Rename or remove all but one.")
        for name, times in Counter(names).items()
        if times > 1
    ]
    spare = [name for name in names if name not in (*required, *optional) and name[0] != "_"]
    for name in required:
        if name not in names:
            near = get_close_matches(name, spare, n=1) or [n for n in spare if name in n.split("_")]
            header = ", ".join(repr(found[:40]) for found in names[:SHOWN])
            fix = f"Rename {near[0]!r} to {name!r}." if near else f"Add it to the header: {header}."
            faults.append((f"There is no column {name!r}.", fix))
    shown = [Problem(what, fix, path, grid.header_row) for what, fix in faults[:SHOWN]]
    return shown + and_more(path, len(faults))


def _notes(grid: Grid, frame: pl.DataFrame, names: list[str], known: list[str]) -> list[str]:
    notes = []
    if grid.error_cells:
        notes.append(
            f"is in a workbook with {count(grid.error_cells, 'error')} such as #REF!; "
            "a cell with an error is read as empty."
        )
    if grid.is_text:
        ended_early = grid.cells.filter(pl.nth(len(names) - 1).is_null())
        if short := ended_early.join(frame, on=ROW, how="semi").height:
            notes.append(
                f"has {count(short, 'row')} with fewer cells than the header; "
                "the last cells were read as empty."
            )
    spare = [name for name in names if name not in known]
    for name in known:
        if name not in names and (near := get_close_matches(name, spare, n=1, cutoff=0.85)):
            notes.append(f"has a column {near[0]!r}, which was not read as {name!r}.")
    return notes
