"""Lists of people by id, name or both, as face data sets publish them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import polars as pl

from faceaudit.errors import Problem, Problems, choose_from, refuse
from faceaudit.inputs.grid import BLANKS, Grid, Layout, names_in
from faceaudit.inputs.subjects import check_one_value
from faceaudit.inputs.tables import (
    A_TABLE,
    ROW,
    Table,
    read_grid,
    table_of,
    without_missing,
)
from faceaudit.memory import InMemory, Input, or_map_columns
from faceaudit.notes import Note, for_board, for_referee

# Each in order of preference. An id that a data set gave is worth more than the user's own.
PUBLISHED_IDS = ("mid", "freebase_mid", "freebase_id", "class_id")
IDS = ("subject", "subject_id", *PUBLISHED_IDS, "person_id", "identity", "id")
NAMES = ("full_name", "name", "person_name", "names")
GIVEN_NAMES = ("first_name", "given_name", "forename")
FAMILY_NAMES = ("last_name", "family_name", "surname")
HEADERS = {*IDS, *NAMES, *GIVEN_NAMES, *FAMILY_NAMES}

MAX_NAME = 1000
# What tells an id from a name: one word with a digit in it, or the look of a Freebase id.
ID = r"(?:[^\s\d(]*\d\S*|/?[mg][./][0-9a-z_]+)"
FREEBASE_ID = r"^/?[mg][./]\d[0-9a-z_]*$"
LANGUAGE = r"@[A-Za-z]{2,3}(?:-[A-Za-z0-9]+)*"
MS_CELEB_ROW = rf'(?m)^[^\t\n"]+\t"[^\t\n]*"{LANGUAGE}\s*$'.encode()
ADD_HEADER = "Add a header that calls the ids 'subject' and the names 'name'."


@dataclass(frozen=True)
class NameList:
    """One row of ``frame`` per row of the file; a person may have several.

    ``subject`` is the person: the id as typed or, where there are no ids, the name. ``id`` is what
    may be matched with another list. It and ``name`` may be null. ``kept`` has one row for each
    person, in order: ``subject`` and the columns asked for.
    """

    path: Input
    frame: pl.DataFrame
    kept: pl.DataFrame
    notes: list[Note]


def read_names(path: Input, keep: Sequence[str] = ()) -> NameList:
    """Read a table of ids and names, with or without a header, or a bare list of either."""
    table = _read(path)
    subject, names = _first(table, IDS), _names(table)
    if subject is None and names is None:
        raise refuse("There is no column of ids, and none of whole names.", ADD_HEADER, path)
    notes = list(table.notes)
    if names is None and subject is not None and not _mostly(subject, f"^{ID}$"):
        names = _untagged(subject)
        notes.append(
            for_referee(
                "ids_as_names",
                "{table} has no column 'name', so its {column!r} was read as names too.",
                table=A_TABLE,
                column=subject.name,
            )
        )
    nothing = pl.lit(None, pl.String)
    ids = _first(table, (*PUBLISHED_IDS, *IDS))
    if names is not None and _mostly(names, FREEBASE_ID):
        subject, ids, names = names if subject is None else subject, names, None
        notes.append(
            for_referee(
                "names_as_ids",
                "{table} has Freebase ids where names were expected; they were read as ids.",
                table=A_TABLE,
            )
        )
    frame = table.frame.select(
        ROW,
        subject=names if subject is None else subject,
        id=nothing if ids is None else ids,
        name=nothing if names is None else without_missing(pl.lit(names)),
    ).with_columns(pl.col("subject", "id").str.normalize("NFC"))
    if subject is None and (repeats := frame.height - frame["subject"].n_unique()):
        notes.append(
            for_board(
                "repeated_names",
                "{table} has no ids, and repeats a name on {n:row/rows}; each name is one person.",
                table=A_TABLE,
                n=repeats,
            )
        )
    rows = Table(path, frame)
    problems = Problems()
    problems += rows.problems(
        pl.col("subject").is_null(),
        f"This row has no {'name' if subject is None else subject.name}.",
        "Fill it in, or remove the row.",
    )
    problems += rows.problems(
        pl.col("name").str.len_chars() > MAX_NAME,
        f"This name is past the limit of {MAX_NAME:,} characters.",
        "Give one name on each row.",
    )
    kept = _kept(table, frame["subject"], keep, problems)
    problems.raise_any()
    return NameList(path, frame, kept, notes)


def _read(path: Input) -> Table:
    grid = read_grid(path, Layout(HEADERS, needs_header=False, plain_tabs=_is_ms_celeb(path)))
    if HEADERS & names_in(grid.header):
        return table_of(path, grid)
    return _without_header(path, grid)


def _is_ms_celeb(path: Input) -> bool:
    """Its quotes are no CSV's: they end before the cell does, and a backslash escapes one."""
    if isinstance(path, InMemory):
        return False
    with suppress(OSError), path.open("rb") as file:
        return bool(re.search(MS_CELEB_ROW, file.read(2**14)))
    return False


def _without_header(path: Input, grid: Grid) -> Table:
    """Ids and then names, or one of the two alone, told by how the cells look."""
    text = pl.exclude(ROW)
    cells = grid.cells.with_columns(text.str.strip_chars(BLANKS).replace("", None))
    columns = [column for column in cells.iter_columns() if column.name != ROW and column.count()]
    if not columns:
        raise refuse("This list is empty.", "Give one person on each row.", path)
    cells = cells.select(*columns, ROW).filter(pl.any_horizontal(text.is_not_null()))
    first = cells.to_series(0)
    if _mostly(first, f"^{ID}$"):
        header = ["id", "name"][: len(columns)]
    elif len(columns) > 1 and not (grid.is_text and 2 * columns[1].count() <= cells.height):
        raise refuse("The columns of this table are not known.", ADD_HEADER, path, cells[ROW][0])
    else:
        # In a bare list, a comma is part of a name; or a space parts an id from one.
        line = cells.select(pl.concat_str(text, separator=", ", ignore_nulls=True)).to_series()
        header = ["id", "name"] if _mostly(line, rf"^{ID}\s") else ["name"]
        parts = line.str.extract_groups(r"^(\S+)\s*(.*)").struct.unnest()
        cells = (parts if "id" in header else line.to_frame()).with_columns(cells[ROW])
    if "name" in header and "id" in header:
        cells = _from_first_id(path, cells)
    # Columns that most rows have are left unread. One that few have is a name cut at its comma.
    unread = [c for c in cells.drop(ROW).get_columns()[2:] if 2 * c.count() > cells.height]
    named = [*header, *(f"column_{at}" for at in range(3, 3 + len(unread)))]
    table = table_of(
        path, replace(grid, header=named, cells=cells, is_text=False, is_trimmed=False)
    )
    note = for_referee(
        "no_header",
        "{table} has no known header, and was read as: {columns}.",
        table=A_TABLE,
        columns=", ".join(header),
    )
    return replace(table, notes=[note, *table.notes])


def _from_first_id(path: Input, cells: pl.DataFrame) -> pl.DataFrame:
    """The rows below any title. A header of unknown words is refused, not taken for a person."""
    start = cells.to_series(0).str.contains(f"^{ID}$").arg_true()[0]
    if start and cells.to_series(1)[start - 1]:
        row = cells[ROW][start - 1]
        raise refuse(
            "This row is neither a known header nor an id and name.",
            ADD_HEADER + or_map_columns(path),
            path,
            row,
        )
    return cells.slice(start)


def are_ids(names: pl.Series) -> bool:
    """Whether most of a column looks like ids, and not like people's names."""
    return _mostly(names, f"^{ID}$")


def _mostly(column: pl.Series, pattern: str) -> bool:
    return 2 * column.str.contains(pattern).sum() > column.count()


def _first(table: Table, names: Sequence[str]) -> pl.Series | None:
    """The first of these columns that the table has."""
    return next((table.frame[name] for name in names if name in table.frame.columns), None)


def _names(table: Table) -> pl.Series | None:
    """Whole names: from one column, or joined from the given and the family name."""
    whole, given, family = (_first(table, names) for names in (NAMES, GIVEN_NAMES, FAMILY_NAMES))
    if whole is not None and whole.name == "name" and given is None and family is not None:
        raise refuse(
            f"Beside {family.name!r}, 'name' could be the first name or the whole.",
            "Rename it to 'first_name' or 'full_name'.",
            table.path,
        )
    if whole is not None:
        return _untagged(whole)
    if given is None or family is None:
        return None
    joined = pl.concat_str(pl.lit(given), pl.lit(family), separator=" ", ignore_nulls=True)
    return pl.select(joined.replace("", None)).to_series()


def _untagged(names: pl.Series) -> pl.Series:
    """MS-Celeb-1M's ``"Name"@en`` as ``Name``."""
    return names.str.replace(f'^"?(.*?)"?{LANGUAGE}$', "$1")


def _kept(
    table: Table, subjects: pl.Series, keep: Sequence[str], problems: Problems
) -> pl.DataFrame:
    """One row for each person, with the columns to ``keep``, in which their rows must agree."""
    columns = table.other_columns(["subject"])
    problems += [
        Problem(f"There is no column {name!r} to keep.", choose_from(name, columns), table.path)
        for name in keep
        if name not in columns
    ]
    frame = table.frame.select(subjects, ROW, *(name for name in keep if name in columns))
    for name in frame.columns[2:]:
        check_one_value(table.path, frame, name, problems)
    people = frame.drop(ROW).group_by("subject", maintain_order=True)
    return people.agg(pl.all().first(ignore_nulls=True))
