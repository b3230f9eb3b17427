"""Subject ids and attributes: the subjects table, and its join to a manifest or transactions."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from faceaudit.errors import Problems
from faceaudit.inputs.ids import loose, with_near, write_alike
from faceaudit.inputs.tables import (
    A_TABLE,
    ROW,
    Row,
    Table,
    about,
    read_table,
    row_problems,
    without_missing,
)
from faceaudit.inputs.tables.numerals import plain_numbers
from faceaudit.memory import Input
from faceaudit.notes import Note, for_board, for_referee

SUBJECT = pl.col("subject")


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
    alike = loose(subjects.drop_nulls().unique()).is_duplicated().sum()
    note = for_board(
        "similar_subjects",
        "{table} has {n:,} subject ids that differ from another only in letter case or zeros; they "
        "count as different people.",
        table=A_TABLE,
        n=alike,
    )
    return [note] if alike else []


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
    problems += table.problems(
        SUBJECT.is_null(), "This row has no subject.", "Fill it in, or remove the row."
    )
    frame = table.frame.with_columns(subject_ids(table)).drop_nulls("subject")
    for name in table.other_columns(["subject"]):
        check_one_value(table.path, frame, name, problems)
    return Table(table.path, frame, table.notes)


def check_listed(rows: Table, subjects: Table, problems: Problems) -> None:
    """Add a problem for each subject of ``rows`` who is not in the subjects table."""
    absent = (
        rows.frame.select("subject", ROW)
        .filter(SUBJECT.is_not_null() & SUBJECT.is_first_distinct())
        .join(subjects.frame, on="subject", how="anti")
    )
    if absent.is_empty():
        return

    def fix(row: Row) -> str:
        if row["near"] is None:
            return "Add a row for this subject there; its attributes may be empty."
        return f"It has {row['near']!r}: {write_alike(row['subject'], row['near'])}"

    problems += row_problems(
        rows.path,
        with_near(absent.sort(ROW), "subject", subjects.frame["subject"]),
        lambda row: f"Subject {row['subject']!r} is not in {subjects.path.name}.",
        fix,
    )


def join_attributes(
    rows: Table, subjects: Table | None, reserved: Sequence[str], problems: Problems
) -> Attributed:
    """Give each row its subject's attributes. Every column but the ``reserved`` is one."""
    people = subjects or Table(rows.path, rows.frame.select("subject", ROW).clear())
    own, theirs = rows.other_columns(reserved), people.other_columns(reserved)
    attributes = list(dict.fromkeys([*own, *theirs]))
    notes = about("The subjects table", people.notes) + [
        for_referee(
            "reserved_column",
            "The subjects table's column {column!r} was left out: it cannot be an attribute.",
            column=name,
        )
        for name in people.other_columns(["subject", *theirs])
    ]
    frame, listed = rows.frame, people.frame.select("subject", *theirs)
    for name in attributes:
        labels = pl.concat([table[name] for table in (frame, listed) if name in table.columns])
        spellings = _usual_spellings(labels)
        clean = pl.col(name).replace_strict(spellings["label"], spellings["usual"], default=None)
        frame = frame.with_columns(clean) if name in own else frame
        listed = listed.with_columns(clean) if name in theirs else listed
        if merged := spellings["tidy"].n_unique() - spellings["usual"].n_unique():
            notes.append(
                for_referee(
                    "spellings_joined",
                    "In {factor!r}, {n:spelling/spellings} that differed from a label only in "
                    "letter case or spaces joined that label.",
                    factor=name,
                    n=merged,
                )
            )
    one_each = listed.group_by("subject").agg(pl.all().first(ignore_nulls=True))
    joined = frame.select("subject").join(one_each, on="subject", how="left", maintain_order="left")
    for name in theirs:
        if name in own:
            _check_agreement(Table(rows.path, frame), joined[name], people.path, problems)
        frame = frame.with_columns(
            joined[name].fill_null(frame[name]) if name in own else joined[name]
        )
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
    repeats = (
        frame.filter(SUBJECT.is_duplicated())
        .select("subject", ROW, value=without_missing(pl.col(name)))
        .drop_nulls("value")
        .with_columns(
            first=pl.col("value").first().over("subject"),
            first_row=pl.col(ROW).first().over("subject"),
        )
    )
    problems += row_problems(
        path,
        repeats.filter(_differ(pl.col("value"), pl.col("first"))),
        lambda row: (
            f"Subject {row['subject']!r} is listed twice: {name} is {row['value']!r} here and "
            f"{row['first']!r} in row {row['first_row']}."
        ),
        "Keep one row for each subject.",
    )


def _check_agreement(rows: Table, listed: pl.Series, subjects: Input, problems: Problems) -> None:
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
