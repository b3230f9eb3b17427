"""The right answer of each search: who is in the probe, and which gallery ids are that person's.

A truth is a table of ``probe``, ``subject``, ``mate`` and attributes, with a row for each mate.
Score files of a format that names subjects have it within them.
"""

import re

import polars as pl

from faceaudit.errors import Problem, Problems, refuse
from faceaudit.inputs.grid import names_in
from faceaudit.inputs.score_files import ATTACKS, KEY_FILE, as_tables, read_grids
from faceaudit.inputs.subjects import HOW, near_fix, unknown_ids, with_near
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
from faceaudit.notes import Note, for_board, for_referee, if_any
from faceaudit.studies.equity.candidate_lists import FILE, CandidateLists

TRUTH = ("probe", "subject", "mate")
PROBE, SUBJECT, MATE = map(pl.col, TRUTH)
BLIND_ID = "x[0-9a-f]{20}"

FEW_ALIKE = 2
"""So many absent mates may differ from another gallery id only in case or zeros by chance."""

FEW_UNSEEN = 20
"""A poor system may list none of so many mates, in any search; past it, the ids do not match."""


def read_truth(path: Input) -> Table:
    """The table of right answers, checked. An empty mate marks a non-mated search."""
    table = read_table(path, TRUTH)
    # R and databases write NA or null for an empty cell; but NA may also be someone.
    mate = pl.when(MATE == SUBJECT).then(MATE).otherwise(without_missing(MATE))
    truth = table.with_columns(mate=mate)
    spelled = truth.frame["mate"].null_count() - table.frame["mate"].null_count()
    wording = "{table} has {n:mate/mates} written as NA or the like, read as no mate."
    return _checked(truth.noted(for_referee("mates_as_missing", wording, table=A_TABLE, n=spelled)))


def read_pyeer_truth(path: Input) -> Table:
    """pyeer's two columns, or the usual table. A subject is named by its first true template."""
    frames, columns = [], ("query", "true_template")
    for grid in read_grids(path, (*TRUTH, *columns), [columns]):
        if names_in(grid.header) & set(TRUTH):
            return read_truth(path)
        frames += [table.frame for table in as_tables(path, grid, columns)]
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


def _checked(table: Table) -> Table:
    """The truth, unless it lacks ids or contradicts itself."""
    table = table.with_columns(pl.col(TRUTH).str.normalize("NFC"))
    problems = table.empty("probe", fix="Give the search's id.")
    problems += table.empty("subject", fix="Give the id of the person in the probe.")
    problems.raise_any()
    problems += _contradictions(table)
    problems += table.problems(
        MATE.is_null() & MATE.is_not_null().any().over("probe"),
        lambda row: f"The probe {row['probe']!r} has no mate here, and one in another row.",
        "Remove one of the rows, or give the non-mated search an id of its own.",
    )
    problems.raise_any()
    return table


def _contradictions(truth: Table) -> list[Problem]:
    """A problem for each row that gives a probe or a mate another subject, or another attribute."""
    own = "Give each gallery id to one subject, and leave a non-mated search's mate empty."
    problems = truth.conflicts("probe", "subject", "Give each search an id of its own.")
    problems += truth.conflicts("mate", "subject", own)
    for name in truth.other_columns(TRUTH):
        problems += truth.conflicts("probe", name, "Give a probe the same value in all its rows.")
    return problems


def within(lists: CandidateLists) -> Table:
    """The truth of a format that names subjects: a probe is mated if its id is in the gallery."""
    enrolled = lists.candidates.cast(pl.String)
    frame = lists.probes.with_columns(mate=pl.when(SUBJECT.is_in(enrolled.implode())).then(SUBJECT))
    Problems(one for table in lists.by_file(frame) for one in _contradictions(table)).raise_any()
    # Among several files a row number means nothing, and a problem shows none for a folder.
    source = lists.files[0] if len(lists.files) == 1 else lists.files[0].parent
    alike = with_near(frame.filter(MATE.is_null()).unique("subject"), "subject", enrolled)
    note = for_board(
        "subjects_like_candidates",
        "{table} has {n:subject/subjects} whose id differs from one in the gallery only in {how}; "
        "their searches count as non-mated.",
        table=A_TABLE,
        n=alike["near"].count(),
        how=HOW,
    )
    return Table(source, frame.drop(FILE)).noted(note)


def matched(truth: Table, lists: CandidateLists) -> tuple[Table, list[Note]]:
    """The truth, checked against the score files and with the attributes that they add; notes."""

    def fix(row: Row) -> str:
        if re.fullmatch(BLIND_ID, row["probe"]):
            return f"If the trial was blind, put its {KEY_FILE} in the truth's folder."
        example = truth.frame["probe"][0]
        return f"Add it there, or write the ids alike: its first probe is {example!r}."

    def what(row: Row) -> str:
        return f"The search {row['probe']!r} is not in {truth.path.name}."

    for file in lists.by_file(lists.probes.join(truth.frame, on="probe", how="anti"))[:1]:
        Problems(unknown_ids(file, "probe", truth.frame["probe"], what, fix)).raise_any()
    is_scored = PROBE.is_in(lists.probes["probe"].implode())
    if any(note.kind == ATTACKS for note in lists.notes):
        # A probe that was set aside as an attack would otherwise count as a failed search.
        truth.check(
            ~is_scored,
            lambda row: f"The probe {row['probe']!r} has no scores, or only those of attacks.",
            "Take presentation attacks out of the truth. Give a failed search an empty score.",
        )
    notes = _check_mates(truth, is_scored, lists.candidates.cast(pl.String))
    if "subject" in lists.probes.columns:
        theirs = within(lists)
        extra = theirs.frame.select("probe", *theirs.other_columns(truth.frame.columns))
        truth = truth.with_frame(truth.frame.join(extra, "probe", "left", maintain_order="left"))
    return truth, notes


def _check_mates(truth: Table, is_scored: pl.Expr, listed: pl.Series) -> list[Note]:
    """Refuse mates that the score file seems to call by other ids; give notes on weaker signs."""
    scored = truth.frame.filter(is_scored).drop_nulls("mate")
    mates = scored.unique("mate", keep="first", maintain_order=True).select("mate", ROW)
    is_listed = MATE.is_in(listed.implode())
    absent = mates.filter(~is_listed)
    if absent.is_empty() or listed.is_empty():
        return []
    others = listed.filter(~listed.is_in(truth.frame["mate"].implode()))
    alike = with_near(absent, "mate", others).drop_nulls("near")
    none_listed = absent.height == mates.height
    if alike.height > FEW_ALIKE or none_listed:
        what = "The mate {mate!r} is nowhere in the score file."
        Problems(row_problems(truth.path, alike, what.format_map, near_fix("mate"))).raise_any()
    if none_listed and mates.height > FEW_UNSEEN:
        raise refuse(
            f"None of the {mates.height:,} mates is on any list.",
            f"Give each mate by its gallery id: the score file has ids such as {listed.min()!r}, "
            f"and this file such as {mates['mate'].min()!r}.",
            truth.path,
        )
    if none_listed:
        advice = "Check that the truth gives mates by their gallery ids."
        return [for_board("no_mate_listed", "No mate is on any list.", advice)]
    # Someone left out of the gallery, or enrolled under any other id, looks like a miss.
    people = scored.group_by("subject").agg(is_listed.any())
    return if_any(
        for_board(
            "mates_like_candidates",
            "For {n:mate/mates} on no list, the score file has an id that differs only in {how}; "
            "it counts as another person's.",
            n=alike.height,
            how=HOW,
        ),
        for_board(
            "never_listed",
            "No list in any search names {n:,} of the {people:,} enrolled people, so all their "
            "searches are misses.",
            "Check that they were enrolled, under the truth's ids.",
            n=people.filter(~MATE).height,
            people=people.height,
        ),
    )
