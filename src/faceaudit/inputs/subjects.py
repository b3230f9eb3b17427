"""Subjects: their ids, the table of their attributes, and its join to a manifest or to attempts.

An id that a typist or a spreadsheet seems to have changed is named in a message, and never joined.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from faceaudit.errors import Problem, Problems
from faceaudit.inputs.tables import (
    A_TABLE,
    ROW,
    Row,
    Table,
    Wording,
    about,
    read_table,
    row_problems,
    without_missing,
    worded,
)
from faceaudit.inputs.values import plain_numbers
from faceaudit.memory import Input
from faceaudit.notes import Note, for_board, for_referee, if_any

SUBJECT = pl.col("subject")

HOW = "letter case, zeros or a spreadsheet's date format"
"""The ways in which two ids may differ and yet be one, to end a sentence."""

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
# What a spreadsheet writes for an id such as 1-2 or MAR1: 02-Jan, Mar-01, 2024-03-01.
_DATE = r"^(?:\d\d?-[a-z]{3}|[a-z]{3}-\d\d|\d{4}-\d\d-\d\d(?: 00:00:00)?|\d\d?/\d\d?/\d{4})$"


@dataclass(frozen=True)
class Attributed:
    """Rows in their order, with the ``attributes`` of both tables as clean text."""

    frame: pl.DataFrame
    attributes: list[str]
    notes: list[Note]


def subject_ids(table: Table) -> pl.Expr:
    """The subject column, with accents stored one way: macOS and Windows store them in two."""
    return table.text("subject").str.normalize("NFC")


def id_notes(subjects: pl.Series) -> list[Note]:
    """A note on ids that may be one person typed in two ways, if there are any."""
    alike = id_key(subjects.drop_nulls().unique()).is_duplicated().sum()
    note = for_board(
        "similar_subjects",
        "{table} has {n:,} subject ids that differ from another only in letter case or zeros; they "
        "count as different people.",
        table=A_TABLE,
        n=alike,
    )
    return if_any(note)


def read_subjects(path: Input | None, problems: Problems) -> Table | None:
    """The subjects table, if there is one that can be read. Its faults go to ``problems``."""
    if path is None:
        return None
    bids = {"participant_id": "subject"}
    table = problems.attempt(
        lambda: read_table(path, ("subject",), problems=problems, aliases=bids)
    )
    if table is None or "subject" not in table.frame.columns:
        return None
    problems += table.empty("subject", fix="Fill it in, or remove the row.")
    frame = table.frame.with_columns(subject_ids(table)).drop_nulls("subject")
    for name in table.other_columns(["subject"]):
        check_one_value(table.path, frame, name, problems)
    return table.with_frame(frame)


def check_listed(rows: Table, subjects: Table, problems: Problems) -> None:
    """Add a problem for each subject of ``rows`` who is not in the subjects table."""
    problems += unknown_ids(
        rows,
        "subject",
        subjects.frame["subject"],
        lambda row: f"Subject {row['subject']!r} is not in {subjects.path.name}.",
        "Add a row for this subject there; its attributes may be empty.",
    )


def unknown_ids(
    table: Table, column: str, known: pl.Series, what: Wording, fix: Wording
) -> list[Problem]:
    """A problem for each id that is not ``known``. The ``fix`` is for one that none is near."""
    absent = table.frame.select(column, ROW).filter(~pl.col(column).is_in(known.implode()))
    if absent.is_empty():
        return []
    firsts = with_near(absent.unique(column, keep="first").sort(ROW, column), column, known)
    return row_problems(table.path, firsts, what, near_fix(column, fix))


def join_attributes(
    rows: Table,
    subjects: Table | None,
    reserved: Sequence[str],
    problems: Problems,
    must_be_listed: pl.Expr | bool = True,
) -> Attributed:
    """Give each row its subject's attributes. Every column but the ``reserved`` is one.

    The subject of a row that ``must_be_listed`` must be in the subjects table, if there is one.
    What is wrong is raised, together with the ``problems`` found so far.
    """
    if subjects is not None:
        check_listed(Table(rows.path, rows.frame.filter(must_be_listed)), subjects, problems)
    people = subjects or Table(rows.path, rows.frame.select("subject", ROW).clear())
    own, theirs = rows.other_columns(reserved), people.other_columns(reserved)
    attributes = list(dict.fromkeys([*own, *theirs]))
    left_out = "The subjects table's column {column!r} was left out: it cannot be an attribute."
    notes = about("The subjects table", people.notes) + [
        for_referee("reserved_column", left_out, column=name)
        for name in people.other_columns(["subject", *theirs])
    ]
    frame, listed = rows.frame, people.frame.select("subject", *theirs)
    for name in attributes:
        labels = pl.concat([table[name] for table in (frame, listed) if name in table.columns])
        spellings = _usual_spellings(labels)
        clean = pl.col(name).replace_strict(spellings["label"], spellings["usual"], default=None)
        frame = frame.with_columns(clean) if name in own else frame
        listed = listed.with_columns(clean) if name in theirs else listed
        merged = spellings["tidy"].n_unique() - spellings["usual"].n_unique()
        wording = (
            "In {factor!r}, {n:spelling/spellings} that differed from a label only in letter case "
            "or spaces joined that label."
        )
        notes += if_any(for_referee("spellings_joined", wording, factor=name, n=merged))
    one_each = listed.group_by("subject").agg(pl.all().first(ignore_nulls=True))
    joined = frame.select("subject").join(one_each, on="subject", how="left", maintain_order="left")
    for name in theirs:
        if name in own:
            _check_agreement(Table(rows.path, frame), joined[name], people.path, problems)
        frame = frame.with_columns(
            joined[name].fill_null(frame[name]) if name in own else joined[name]
        )
    problems.raise_any()
    return Attributed(frame, attributes, notes)


def label_key(label: pl.Expr) -> pl.Expr:
    """Equal for labels that differ only in case or spaces, and null for a missing one."""
    return (
        without_missing(label).str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s", "")
    )


def _usual_spellings(labels: pl.Series) -> pl.DataFrame:
    """Each ``label``, its ``tidy`` form, and the ``usual`` one: commonest, then first in order."""
    tidy = pl.col("tidy")
    spellings = labels.alias("label").value_counts()
    spellings = spellings.filter(without_missing(pl.col("label")).is_not_null())
    text = spellings["label"].str.normalize("NFC").str.replace_all(r"\s+", " ")
    numbers = plain_numbers(text)
    if numbers.cast(pl.Float64, strict=False).null_count() == 0:
        # As a spreadsheet's copy of the table would give them: 1,75 is 1.75 and 3.0 is 3.
        text = numbers.str.replace(r"(\d)\.0$", "$1")
    return (
        spellings.with_columns(tidy=text)
        .sort(pl.col("count").sum().over("tidy"), tidy, descending=[True, False])
        .select("label", tidy, usual=tidy.first().over(label_key(tidy)))
    )


def _differ(one: pl.Expr, other: pl.Expr) -> pl.Expr:
    """Whether two values are both given and are neither the same label nor the same number."""
    same_number = one.cast(pl.Float64, strict=False) == other.cast(pl.Float64, strict=False)
    return (label_key(one) != label_key(other)) & ~same_number.fill_null(False)


def check_one_value(path: Input, frame: pl.DataFrame, name: str, problems: Problems) -> None:
    """Add a problem for each subject whose rows differ in the column ``name``."""
    repeats = Table(path, frame.filter(SUBJECT.is_duplicated()))
    given = repeats.with_columns(repeats.given(name))
    fix = "They are listed twice: keep one row for each subject."
    problems += given.conflicts("subject", name, fix, _differ)


def _check_agreement(rows: Table, listed: pl.Series, subjects: Input, problems: Problems) -> None:
    """Add a problem where a row and the subjects table give one attribute differently."""
    both = rows.frame.select("subject", ROW, here=listed.name, there=listed)
    problems += row_problems(
        rows.path,
        both.filter(_differ(pl.col("here"), pl.col("there"))),
        lambda row: (
            f"Subject {row['subject']!r} has {listed.name} {row['here']!r} here and "
            f"{row['there']!r} in {subjects.name}."
        ),
        "Correct one of them, or keep the column in one table only.",
    )


def id_key(ids: pl.Series) -> pl.Series:
    """Equal for ids that differ only in case, in leading zeros, or as 7.0 does from 7."""
    return ids.str.to_lowercase().str.replace(r"^0+(.)", "$1").str.replace(r"^(\d+)\.0$", "$1")


def with_near(rows: pl.DataFrame, column: str, others: pl.Series) -> pl.DataFrame:
    """``rows`` with ``near``: one of ``others`` that their id may once have been, if any is."""
    ids, others = rows[column], others.drop_nulls().unique().sort()

    def first_with(keys: pl.Series, their_keys: pl.Series) -> pl.Series:
        firsts = their_keys.arg_unique()
        found = keys.replace_strict(
            their_keys[firsts], others[firsts], default=None, return_dtype=pl.String
        )
        return found.set(keys.is_null(), None)

    near = first_with(id_key(ids), id_key(others))
    dates = first_with(_day_and_month(ids, as_date=True), _day_and_month(others, as_date=False))
    return rows.with_columns(near=near.fill_null(dates))


def near_fix(column: str, otherwise: Wording = "") -> Wording:
    """The fix for rows from ``with_near``, which says what became of one of two such ids."""

    def fix(row: Row) -> str:
        one, near = row[column], row["near"]
        if near is None:
            return worded(otherwise, row)
        if one.lower() == near.lower():
            return f"The other file has {near!r}: use the same letter case in both files."
        damage = "dropped leading zeros or made numbers of the ids"
        if is_date_of(one, near):
            damage = "made a date of one of them"
        return (
            f"The other file has {near!r}: a spreadsheet seems to have {damage}. Format the "
            "column as text, and write the ids alike in both files."
        )

    return fix


def is_date_of(one: str, near: str) -> bool:
    """Whether two ids that ``with_near`` paired differ by more than case and zeros."""
    return id_key(pl.Series([one, near])).n_unique() > 1


def _day_and_month(ids: pl.Series, *, as_date: bool) -> pl.Series:
    """For an id of a day and a month: the two in rising order, and whether it is written as a date.

    That last is turned round unless ``as_date``, so that 1-2 meets 02-Jan, and 01-Feb does not.
    """
    text = pl.col(ids.name).str.to_lowercase()
    months = [f"-{number}-" for number in range(1, 13)]
    numbers = text.str.replace("sept", "sep").str.replace_many(_MONTHS, months)
    no_year = numbers.str.replace(r"^\d{4}-|/\d{4}$", "")
    both = r"^-*(\d\d?)[-/]+(\d\d?)-*(?: 00:00:00)?$"
    pair = [no_year.str.extract(both, at).cast(pl.Int64, strict=False) for at in (1, 2)]
    key = pl.min_horizontal(pair), pl.max_horizontal(pair), text.str.contains(_DATE) == as_date
    return ids.to_frame().select(pl.concat_str(key, separator=" ")).to_series()
