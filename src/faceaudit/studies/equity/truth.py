"""The right answer of each search: who is in the probe, and which gallery ids are that person's.

A truth is a table of ``probe``, ``subject``, ``mate`` and attributes, with a row for each mate.
"""

import re
from dataclasses import replace

import polars as pl

from faceaudit.errors import Problems, refuse
from faceaudit.inputs.grid import names_in
from faceaudit.inputs.score_files import KEY_FILE, as_tables, read_grids
from faceaudit.inputs.subjects import HOW, with_near, write_alike
from faceaudit.inputs.tables import (
    A_TABLE,
    ROW,
    Row,
    Table,
    read_table,
    row_problems,
    without_missing,
)
from faceaudit.memory import Input
from faceaudit.notes import Note, for_board, for_referee
from faceaudit.studies.equity.blind import BLIND_ID
from faceaudit.studies.equity.score_formats import FILE, Comparisons

TRUTH = ("probe", "subject", "mate")
PYEER_TRUTH = ("query", "true_template")
PROBE, SUBJECT, MATE = map(pl.col, TRUTH)

ONE_VALUE = "Give a probe the same value in all its rows."

FEW_ALIKE = 2
"""So many absent mates may differ from another gallery id only in case or zeros by chance."""

FEW_UNSEEN = 20
"""A poor system may list none of so many mates, in any search; past it, the ids do not match."""


def read_truth(path: Input) -> Table:
    """The table of right answers, checked. An empty mate marks a non-mated search."""
    table = read_table(path, TRUTH)
    # R and databases write NA or null for an empty cell; but NA may also be someone.
    mate = pl.when(MATE == SUBJECT).then(MATE).otherwise(without_missing(MATE))
    frame = table.frame.with_columns(mate=mate)
    notes = list(table.notes)
    if spelled := frame["mate"].null_count() - table.frame["mate"].null_count():
        notes.append(
            for_referee(
                "mates_as_missing",
                "{table} has {n:mate/mates} written as NA or the like, read as no mate.",
                table=A_TABLE,
                n=spelled,
            )
        )
    return _checked(Table(path, frame, notes))


def read_pyeer_truth(path: Input) -> Table:
    """pyeer's two columns, or the usual table. A subject is named by its first true template."""
    frames = []
    for grid in read_grids(path, (*TRUTH, *PYEER_TRUTH), [PYEER_TRUTH]):
        if names_in(grid.header) & set(TRUTH):
            return read_truth(path)
        frames += [table.frame for table in as_tables(path, grid, PYEER_TRUTH)]
    if not frames:
        raise refuse("No rows follow the header.", "Add the rows.", path)
    frame = pl.concat(frames).select(ROW, probe="query", mate="true_template")
    frame = frame.with_columns(subject=MATE.fill_null(PROBE))
    # Templates that share a query are one person's, and so are the queries that share them.
    while True:
        joined = frame.with_columns(SUBJECT.min().over("probe"))
        joined = joined.with_columns(SUBJECT.min().over(MATE.fill_null(PROBE)))
        if joined.equals(frame):
            return _checked(Table(path, frame))
        frame = joined


def truth_within(found: Comparisons) -> Table:
    """The truth of a format that names subjects: a probe is mated if its id is in the gallery."""
    enrolled = found.candidates.cast(pl.String)
    frame = found.probes.with_columns(mate=pl.when(SUBJECT.is_in(enrolled.implode())).then(SUBJECT))
    problems = Problems()
    for table in found.by_file(frame):
        problems += _differences(table, "probe", "subject", "Give each probe a label of its own.")
        for name in table.other_columns(TRUTH):
            problems += _differences(table, "probe", name, ONE_VALUE)
    problems.raise_any()
    # Among several files a row number means nothing, and a problem shows none for a folder.
    source = found.files[0] if len(found.files) == 1 else found.files[0].parent
    alike = with_near(frame.filter(MATE.is_null()).unique("subject"), "subject", enrolled)
    note = for_board(
        "subjects_like_candidates",
        "{table} has {n:subject/subjects} whose id differs from one in the gallery only in {how}; "
        "their searches count as non-mated.",
        table=A_TABLE,
        n=alike["near"].count(),
        how=HOW,
    )
    return Table(source, frame.drop(FILE), [note] if alike["near"].count() else [])


def check_searches(truth: Table, found: Comparisons) -> None:
    """Refuse searches whose right answer is not known."""
    strangers = found.probes.unique("probe", keep="first").join(truth.frame, on="probe", how="anti")
    if strangers.is_empty():
        return
    example = truth.frame["probe"][0]

    def fix(row: Row) -> str:
        if re.fullmatch(BLIND_ID, row["probe"]):
            return f"If the trial was blind, put its {KEY_FILE} in the truth's folder."
        if row["near"] is None:
            return f"Add it there, or write the ids alike: its first probe is {example!r}."
        return _write_alike(row, "probe")

    table, *_ = found.by_file(with_near(strangers, "probe", truth.frame["probe"]))
    what = f"is not in {truth.path.name}."
    Problems(
        row_problems(
            table.path, table.frame, lambda row: f"The search {row['probe']!r} {what}", fix
        )
    ).raise_any()


def check_mates(truth: Table, found: Comparisons) -> list[Note]:
    """Refuse mates that the score file seems to call by other ids; give notes on weaker signs."""
    listed = found.candidates.cast(pl.String)
    scored_probes = truth.frame.join(found.probes, on="probe", how="semi")
    mates = (
        scored_probes.drop_nulls("mate").sort(ROW).unique("mate", keep="first").select("mate", ROW)
    )
    absent = mates.filter(~MATE.is_in(listed.implode()))
    if absent.is_empty() or listed.is_empty():
        return []
    others = listed.filter(~listed.is_in(truth.frame["mate"].implode()))
    alike = with_near(absent, "mate", others).drop_nulls("near").sort(ROW)
    none_listed = absent.height == mates.height
    if alike.height > FEW_ALIKE or none_listed:
        Problems(
            row_problems(
                truth.path,
                alike,
                lambda row: f"The mate {row['mate']!r} is nowhere in the score file.",
                lambda row: _write_alike(row, "mate"),
            )
        ).raise_any()
    if none_listed and mates.height > FEW_UNSEEN:
        raise refuse(
            f"None of the {mates.height:,} mates is on any list.",
            f"Give each mate by its gallery id: the score file has ids such as {listed.min()!r}, "
            f"and this file such as {mates['mate'].min()!r}.",
            truth.path,
        )
    if none_listed:
        return [
            for_board(
                "no_mate_listed",
                "No mate is on any list.",
                "Check that the truth gives mates by their gallery ids.",
            )
        ]
    note = for_board(
        "mates_like_candidates",
        "For {n:mate/mates} on no list, the score file has an id that differs only in {how}; it "
        "counts as another person's.",
        n=alike.height,
        how=HOW,
    )
    return ([note] if alike.height else []) + _never_listed(scored_probes, listed)


def _never_listed(scored_probes: pl.DataFrame, listed: pl.Series) -> list[Note]:
    """Someone left out of the gallery, or enrolled under any other id, looks like a miss."""
    people = (
        scored_probes.drop_nulls("mate").group_by("subject").agg(MATE.is_in(listed.implode()).any())
    )
    unseen = people.filter(~MATE).height
    if not unseen:
        return []
    return [
        for_board(
            "never_listed",
            "No list in any search names {n:,} of the {people:,} enrolled people, so all their "
            "searches are misses.",
            "Check that they were enrolled, under the truth's ids.",
            n=unseen,
            people=people.height,
        )
    ]


def _checked(table: Table) -> Table:
    """The truth, unless it lacks ids or contradicts itself."""
    table = replace(table, frame=table.frame.with_columns(pl.col(TRUTH).str.normalize("NFC")))
    problems = Problems()
    problems += table.problems(PROBE.is_null(), "This row has no probe.", "Give the search's id.")
    problems += table.problems(
        SUBJECT.is_null(), "This row has no subject.", "Give the id of the person in the probe."
    )
    problems.raise_any()
    problems += _differences(table, "probe", "subject", "Give each search an id of its own.")
    own = "Give each gallery id to one subject, and leave a non-mated search's mate empty."
    problems += _differences(table, "mate", "subject", own)
    problems += table.problems(
        MATE.is_null() & MATE.is_not_null().any().over("probe"),
        lambda row: f"The probe {row['probe']!r} has no mate here, and one in another row.",
        "Remove one of the rows, or give the non-mated search an id of its own.",
    )
    for name in table.other_columns(TRUTH):
        problems += _differences(table, "probe", name, ONE_VALUE)
    problems.raise_any()
    return table


def _differences(table: Table, key: str, name: str, fix: str) -> Problems:
    """A problem for each row that gives a ``key`` another value in the column ``name``."""
    first = pl.col(name).first(ignore_nulls=True).over(key)
    rows = table.frame.drop_nulls(key).with_columns(_first=first)
    return Problems(
        row_problems(
            table.path,
            rows.filter(pl.col(name) != pl.col("_first")),
            lambda row: (
                f"The {key} {row[key]!r} has the {name} {row[name]!r} here and "
                f"{row['_first']!r} above."
            ),
            fix,
        )
    )


def _write_alike(row: Row, column: str) -> str:
    """The fix for an id that the other file seems to write in another way."""
    return f"The other file has {row['near']!r}: {write_alike(row[column], row['near'])}"
