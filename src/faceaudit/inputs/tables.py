"""The one reader of tables, and the writer of CSV that a spreadsheet opens safely.

A file or a data frame first becomes a ``Grid`` of cells. Here its columns are named, its cells
tidied and its shape checked, which gives a ``Table``. Every cell is text until a caller asks for
numbers, or yes and no.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from operator import ne
from typing import Any

import polars as pl

from faceaudit.errors import Problem, Problems, choose_from, refuse
from faceaudit.files import reading, refuse_pickle
from faceaudit.inputs.grid import (
    BLANKS,
    TRIMMED,
    Cells,
    Grid,
    Layout,
    check_size,
    joined,
    text_grids,
    width_of,
)
from faceaudit.inputs.grid import MISSING as MISSING
from faceaudit.inputs.grid import ROW as ROW
from faceaudit.inputs.typed import frame_grid, parquet_grids, workbook_grid
from faceaudit.inputs.values import plain_numbers
from faceaudit.memory import InMemory, Input, column_name, export_of, or_map_columns
from faceaudit.notes import Note, count, for_board, for_referee

SHOWN = 20
A_TABLE = "The table"
"""What a reader's note calls its table, until ``about`` names it."""

YES_NO = {
    **dict.fromkeys(["yes", "y", "true", "t", "1", "1.0"], True),
    **dict.fromkeys(["no", "n", "false", "f", "0", "0.0"], False),
}

Row = dict[str, Any]
Wording = str | Callable[[Row], str]
"""A sentence, or what makes one from a row, as ``"The rank is {rank}.".format_map`` does."""

# A spreadsheet or a float makes 1.23457E+15 of a long id, which gives different people one id.
ROUNDED_ID = r"^-?\d(?:[.,]\d+[eE]\+?|[eE]\+)\d\d$"
ID_COLUMNS = ("subject", "probe", "candidate", "mate")

_TEXT = pl.col(pl.String)

# An apostrophe goes before text that starts as a formula does, unless it is a plain number.
# It also goes before text that starts with one, so that reading can take exactly one off.
_RISKY = _TEXT.str.contains(r"^[=+\-@\t\r']") & ~_TEXT.str.contains(r"^-\d+(\.\d+)?$")


@dataclass(frozen=True)
class Table:
    """A table's rows, in file order: trimmed text or null, with the integer column ``ROW``.

    A column with values but no name is ``_column_N``. The ``notes`` are for the caller to pass
    through ``about``. The parsers add a problem for each cell that they cannot read, and give null
    for it, as they do for an empty cell or an absent column.
    """

    path: Input
    frame: pl.DataFrame
    notes: list[Note] = field(default_factory=list)

    def with_frame(self, frame: pl.DataFrame) -> "Table":
        """The same file and notes, with other rows or columns."""
        return replace(self, frame=frame)

    def with_columns(self, *columns: Any, **named: Any) -> "Table":
        return self.with_frame(self.frame.with_columns(*columns, **named))

    def noted(self, *notes: Note) -> "Table":
        """With more notes, but for those whose count ``n`` is zero."""
        return replace(self, notes=[*self.notes, *(one for one in notes if one.facts.get("n", 1))])

    def text(self, column: str) -> pl.Expr:
        """A column's text, or nulls where the table has no such column."""
        if column in self.frame.columns:
            return pl.col(column)
        return pl.repeat(None, pl.len(), dtype=pl.String).alias(column)

    def cells(self, column: str) -> pl.Series:
        """The values of ``text``."""
        return self.frame.select(self.text(column)).to_series()

    def given(self, column: str) -> pl.Series:
        """A column's text, null where it is absent, empty, or spelled as missing."""
        return self.frame.select(without_missing(self.text(column))).to_series()

    def has(self, column: str) -> bool:
        """Whether any row has a value in a column."""
        return column in self.frame.columns and self.frame[column].count() > 0

    def other_columns(self, known: Sequence[str]) -> list[str]:
        """The user's named columns that are not among ``known``."""
        return [name for name in self.frame.columns if name not in known and name[0] != "_"]

    # Checks of rows

    def problems(self, where: pl.Expr | pl.Series, what: Wording, fix: Wording) -> list[Problem]:
        """A problem for each row ``where`` something is wrong, as ``row_problems`` words them."""
        return row_problems(self.path, self.frame.filter(where), what, fix)

    def check(self, where: pl.Expr | pl.Series, what: Wording, fix: Wording) -> None:
        """Refuse the table at once if it has such ``problems``."""
        Problems(self.problems(where, what, fix)).raise_any()

    def empty(self, *columns: str | pl.Series, fix: str = "Fill it in.") -> Problems:
        """A problem for each empty cell of these columns, or of those that the table has.

        In an id or a place, "NA" may be a name. Where it is no value, pass the column as ``given``.
        """
        found = (
            self.frame.get_column(c, default=None) if isinstance(c, str) else c for c in columns
        )
        return Problems(
            problem
            for cells in found
            if cells is not None and cells.has_nulls()
            for problem in self.problems(cells.is_null(), f"This row has no {cells.name}.", fix)
        )

    def conflicts(
        self, key: str, column: str, fix: str, differ: Callable[[pl.Expr, pl.Expr], pl.Expr] = ne
    ) -> list[Problem]:
        """A problem for each row whose ``key`` has another value of ``column`` further up."""
        rows = self.frame.drop_nulls([key, column])
        first = rows.with_columns(_was=pl.first(column).over(key), _in=pl.first(ROW).over(key))
        return self.with_frame(first).problems(
            differ(pl.col(column), pl.col("_was")),
            lambda row: (
                f"The {key} {row[key]!r} has the {column} {row[column]!r} here and "
                f"{row['_was']!r} in row {row['_in']}."
            ),
            fix,
        )

    # Parsers of columns

    def numbers(self, column: str, problems: Problems) -> pl.Series:
        """A column as float64. A decimal comma is read where the column shows that it is one.

        86.3% is 0.863, as it is in the workbook that a spreadsheet would save.
        """
        cells = self.cells(column)
        value = cells.cast(pl.Float64, strict=False).fill_nan(None)
        if value.count() == cells.count():  # The rest is slower, and few files need it.
            return value
        text = self.given(column)
        if (per_cent := text.str.ends_with("%")).any():
            plain = plain_numbers(text.str.replace(r"(.)\s*%$", "$1").str.strip_chars_end())
            # Not a division, after which a score might fall a last digit short of its threshold.
            value = (plain + "e-2").cast(pl.Float64, strict=False)
            problems += self._unlike_per_cents(column, per_cent, value)
        else:
            plain = plain_numbers(text)
            value = plain.cast(pl.Float64, strict=False)
        fix = "Write a plain number such as 0.75, with no unit."
        problems += self._unread(column, text, plain, value, "a number", fix)
        return value.fill_nan(None)

    def finite_numbers(self, column: str, problems: Problems) -> pl.Series:
        """``numbers`` that cannot be infinite, such as scores."""
        value = self.numbers(column, problems)
        fix = f"Give the real {column}, or nan if there is none."
        problems += self.problems(value.is_infinite(), f"The {column} is infinite.", fix)
        return value

    def whole_numbers(self, column: str, problems: Problems) -> pl.Series:
        """A column as int64. 7.0 is 7 and 1,200 is 1200; 7.000 may be either kind."""
        cells = self.cells(column)
        if (value := cells.cast(pl.Int64, strict=False)).count() == cells.count():
            return value
        text = self.given(column)
        plain = plain_numbers(text, whole_in=self.frame)
        number = plain.cast(pl.Float64, strict=False)
        value = number.cast(pl.Int64, strict=False).set(number != number.floor(), None)
        fix = "Write digits only, such as 180000."
        problems += self._unread(column, text, plain, value, "a plain whole number", fix)
        return value

    def yes_no(self, column: str, problems: Problems) -> pl.Series:
        """A column as booleans, from yes/no, y/n, true/false, t/f or 1/0 in any case."""
        if not self.has(column):
            return pl.Series(column, dtype=pl.Boolean).clear(self.frame.height)
        if (cells := self.frame[column]).dtype == pl.Boolean:
            return cells
        meant = {word: YES_NO.get(word.lower()) for word in cells.unique().drop_nulls()}
        value = cells.replace_strict(meant, default=None, return_dtype=pl.Boolean)
        if None in meant.values():
            problems += self.problems(
                self.given(column).is_not_null() & value.is_null(),
                lambda row: f"The column {column!r} holds {row[column]!r}.",
                "Write yes or no.",
            )
        return value

    def one_of(self, column: str, choices: Sequence[str], problems: Problems) -> pl.Series:
        """A column in lower case, whose cells must be among the ``choices`` or empty."""
        text, article = self.cells(column).str.to_lowercase(), "an" if column[0] in "aeiou" else "a"
        problems += self.problems(
            ~text.is_in(choices),
            lambda row: f"{row[column]!r} is not {article} {column}.",
            lambda row: choose_from(row[column].lower(), choices),
        )
        return text

    def _unlike_per_cents(
        self, column: str, per_cent: pl.Series, value: pl.Series
    ) -> list[Problem]:
        """Cells and thresholds that lack the sign, and so may be on either scale."""
        found = self.problems(
            ~per_cent & (value != 0),
            lambda row: f"The {column} {row[column]!r} has no % sign, and others in its column do.",
            "Write them all in one way: 86.3% or 0.863.",
        )
        thresholds = export_of(self.path).thresholds if column == "score" else ()
        return found + [
            Problem(
                f"A threshold of {one:g} is on the wrong scale: the scores have a % sign, "
                "and 86.3% is read as 0.863.",
                f'Give the threshold as "{one:g}%" or {one / 100:g}.',
                self.path,
            )
            for one in thresholds
            if one > 1 and not (value >= one).any()
        ]

    def _unread(
        self, column: str, text: pl.Series, plain: pl.Series, value: pl.Series, what: str, fix: str
    ) -> list[Problem]:
        """The cells that have two readings, and then those that are not ``what`` they should be."""
        if value.count() == text.count():
            return []
        return self.problems(
            text.is_not_null() & plain.is_null(),
            lambda row: f"The {column} {row[column]!r} could have a decimal or a thousands mark.",
            "Write the column with decimal points and no thousands marks.",
        ) + self.problems(
            plain.is_not_null() & value.is_null(),
            lambda row: f"The {column} {row[column]!r} is not {what}.",
            fix,
        )


def row_problems(path: Input, rows: pl.DataFrame, what: Wording, fix: Wording) -> list[Problem]:
    """A problem for each of the first ``SHOWN`` rows, and one that counts the rest."""
    found = [
        Problem(worded(what, row), worded(fix, row), path, None if path.is_dir() else row[ROW])
        for row in rows.head(SHOWN).iter_rows(named=True)
    ]
    return found + and_more(path, rows.height)


def worded(wording: Wording, row: Row) -> str:
    return wording if isinstance(wording, str) else wording(row)


def and_more(path: Input, total: int) -> list[Problem]:
    """The problem that stands for those of one kind past the first ``SHOWN``, if there are any."""
    rest = Problem(f"... and {total - SHOWN:,} more like this.", "Mend them in the same way.", path)
    return [rest] if total > SHOWN else []


def about(table: str, notes: Sequence[Note]) -> list[Note]:
    """A reader's notes, with the caller's words for the table or the name of its file."""
    return [replace(note, facts={**note.facts, "table": table}) for note in notes]


def without_missing(text: pl.Expr) -> pl.Expr:
    """Null in place of the usual spellings of "no value". Not for ids: NA may be someone."""
    return pl.when(~text.str.to_lowercase().is_in(MISSING)).then(text)


def read_table(
    path: Input,
    required: Sequence[str] = (),
    optional: Sequence[str] = (),
    *,
    problems: Problems | None = None,
    aliases: Mapping[str, str] | None = None,
    may_be_empty: bool = False,
) -> Table:
    """Read a CSV, TSV, xlsx or Parquet file, or a data frame, that has the ``required`` columns.

    ``optional`` columns help to find the header, and are not added where absent. A caller with
    checks of its own passes ``problems``: faults that leave the rest readable, a missing column
    among them, are then added there and not raised. A column named as a key of ``aliases`` stands
    in for the one named as its value, where that is absent.
    """
    grid = read_grid(path, Layout({*required, *optional, *(aliases or ())}))
    return table_of(path, grid, required, optional, problems, aliases, may_be_empty)


def read_grid(path: Input, layout: Layout) -> Grid:
    """A whole file's cells, for a caller that must see them before it can name the columns."""
    grids, rows, columns = [], 0, 0
    for grid in read_batches(path, layout, whole=True):
        grids.append(grid)
        rows, columns = rows + grid.cells.height, max(columns, grid.cells.width - 1)
        check_size(path, rows=rows, columns=columns)
    return joined(grids)


def read_batches(path: Input, layout: Layout, *, whole: bool = False) -> Iterator[Grid]:
    """A file in one or more batches, under our column names. Its first bytes tell its kind.

    A caller that will hold the ``whole`` file is refused one that is too large for that.
    """
    theirs = map(column_name, export_of(path).headers.values())
    layout = replace(layout, names={*layout.names, *filter(None, theirs)})
    if isinstance(path, InMemory):
        yield _under_our_names(path, frame_grid(path, layout))
        return
    refuse_pickle(path)
    with reading(path):
        with path.open("rb") as file:
            start = file.read(4)
        if whole:
            check_size(path, size=path.stat().st_size)
        if start == b"PAR1":
            grids = parquet_grids(path, whole)
        elif start == b"PK\x03\x04":
            grids = iter([workbook_grid(path, layout)])
        else:
            grids = text_grids(path, layout)
        yield from (_under_our_names(path, grid) for grid in grids)


def _under_our_names(path: Input, grid: Grid) -> Grid:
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
    again = grid.cells.select(TRIMMED).select(_repeats_header(typed)).to_series()
    return replace(grid, header=header, cells=grid.cells.filter(~again))


def table_of(
    path: Input,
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
    cells = _tidy(grid)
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
    table = Table(path, pl.DataFrame({**kept, ROW: cells[ROW]}))
    for name in kept:
        if name in ID_COLUMNS or (name in required and name.endswith("id")):
            found += rounded_ids(table, name)
    if problems is None:
        found.raise_any()
    else:
        problems += found
    return table.noted(*_notes(grid, table.frame, names, [*required, *optional]))


def rounded_ids(table: Table, column: str) -> list[Problem]:
    """A problem for each id that has been rounded to the likes of 1.23457E+15."""
    return table.problems(
        pl.col(column).str.contains(ROUNDED_ID),
        lambda row: (
            f"The {column} {row[column]!r} is an id that a float or a spreadsheet has rounded."
        ),
        "Use the original file, or import the column as text (in pandas, with dtype=str).",
    )


def _tidy(grid: Grid) -> pl.DataFrame:
    """Trimmed cells, without empty rows or the repeated headers of files that were joined."""
    text, cells = pl.exclude(ROW), grid.cells
    if not grid.is_trimmed:
        cells = cells.with_columns(text.str.strip_chars(BLANKS))
        if cells.select(pl.any_horizontal(text.str.contains("""^(="|')""").any())).item():
            # Exports write ="007" to keep the zeros, and '=A1 to keep a formula from running.
            bare = text.str.replace(r'^="(.*)"$', "$1").str.replace(r"^'([=+\-@'])", "$1")
            cells = cells.with_columns(bare)
    cells = cells.with_columns(pl.when(text != "").then(text))
    return cells.filter(pl.any_horizontal(text.is_not_null()) & ~_repeats_header(grid.header))


def _repeats_header(header: Cells) -> pl.Expr:
    """Whether a row of trimmed cells is the header again, as it is where files were joined."""
    return pl.all_horizontal(
        pl.nth(at).eq_missing(pl.lit((cell or "").strip(BLANKS) or None, pl.String))
        for at, cell in enumerate(header[: width_of(header)])
    )


def _header_problems(
    path: Input, grid: Grid, names: list[str], required: Sequence[str], optional: Sequence[str]
) -> list[Problem]:
    """Columns that share a name, and required ones that are absent."""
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
            fix += or_map_columns(path, name)
            faults.append((f"There is no column {name!r}.", fix))
    shown = [Problem(what, fix, path, grid.header_row) for what, fix in faults[:SHOWN]]
    return shown + and_more(path, len(faults))


def _notes(grid: Grid, frame: pl.DataFrame, names: list[str], known: list[str]) -> list[Note]:
    """Cells that were read as empty, and columns that may be a ``known`` one misspelt."""
    errors = (
        "{table} is in a workbook with {n:error/errors} such as #REF!; a cell with an error is "
        "read as empty."
    )
    short = (
        "{table} has {n:row/rows} with fewer cells than the header; the last cells were read as "
        "empty."
    )
    similar = "{table} has a column {column!r}, which was not read as {name!r}."
    notes = [for_board("error_cells", errors, table=A_TABLE, n=grid.error_cells)]
    if grid.is_text:
        rows = grid.cells.filter(pl.nth(len(names) - 1).is_null()).join(frame, on=ROW, how="semi")
        notes.append(for_board("short_rows", short, table=A_TABLE, n=rows.height))
    spare = [name for name in names if name not in known]
    return notes + [
        for_referee("similar_column", similar, table=A_TABLE, column=near, name=name)
        for name in known
        if name not in names
        for near in get_close_matches(name, spare, n=1, cutoff=0.85)
    ]


def to_csv(table: pl.DataFrame) -> bytes:
    """CSV that a spreadsheet opens without running users' text as a formula."""
    safe = pl.when(_RISKY).then(_TEXT.str.replace("^", "'")).otherwise(_TEXT)
    header = pl.DataFrame({"name": table.columns}, {"name": pl.String}).select(safe)["name"]
    renamed = dict(zip(table.columns, header, strict=True))
    return table.with_columns(safe).rename(renamed).write_csv().encode()


def from_csv(content: bytes, schema: pl.Schema | None = None) -> pl.DataFrame:
    """The table that ``to_csv`` was given. With no ``schema``, every column is text."""
    table = pl.read_csv(content, schema_overrides=schema, infer_schema=False)
    table = table.rename(lambda name: name.removeprefix("'"))
    table = table.select(schema.names()) if schema else table
    return table.with_columns(_TEXT.str.strip_prefix("'"))
