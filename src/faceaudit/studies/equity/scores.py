"""A black box's score files and their truth, as one row for each search.

The truth is the right answer of each search: who is in the probe, and which gallery ids are that
person's. It is a table of ``probe``, ``subject``, ``mate`` and attributes, with a row for each
mate. A format that names subjects has it within.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from faceaudit.errors import InputError, Problem, Problems, refuse
from faceaudit.inputs.grid import names_in
from faceaudit.inputs.score_files import (
    ATTACKS,
    KEY_FILE,
    SEARCH_FORMATS,
    Reader,
    as_tables,
    read_grids,
    reader_of,
    score_files,
)
from faceaudit.inputs.subjects import (
    HOW,
    check_listed,
    id_notes,
    join_attributes,
    read_subjects,
    with_near,
    write_alike,
)
from faceaudit.inputs.tables import A_TABLE, ROW, Row, Table, about, read_table, without_missing
from faceaudit.memory import Input
from faceaudit.notes import Note, for_board, for_referee
from faceaudit.studies.equity.candidate_lists import (
    FILE,
    OF_LISTS,
    OUTCOME,
    CandidateLists,
    read_lists,
    searches_of,
)
from faceaudit.studies.equity.options import EquityOptions
from faceaudit.text import listing

TRUTH = ("probe", "subject", "mate")
PROBE, SUBJECT, MATE = map(pl.col, TRUTH)
COLUMNS = ("subject", "probe", *OUTCOME, ROW, *OF_LISTS)
BLIND_ID = "x[0-9a-f]{20}"

FEW_ALIKE = 2
"""So many absent mates may differ from another gallery id only in case or zeros by chance."""

FEW_UNSEEN = 20
"""A poor system may list none of so many mates, in any search; past it, the ids do not match."""


@dataclass(frozen=True)
class SearchRows:
    """Searches as a table or a score file gave them: one row of ``frame`` each, in order.

    It has the ``COLUMNS``, but for ``OF_LISTS`` in a table's, then the ``attributes`` as text.
    ``ranked`` says whether the file has ranks; if so, a mate with no rank was not on the list.
    """

    frame: pl.DataFrame
    attributes: list[str]
    notes: list[Note]
    ranked: bool = True


def read_scores(options: EquityOptions, recipe: str | None = None) -> SearchRows:
    """One attempt for each search of ``--scores``, in the order of the truth, or else of the files.

    A blind trial's lists are read through its key, for the gallery of a ``recipe`` if one is named.
    """
    format, path = options.format, options.truth
    if format is None:
        fix = f"Add --format: {listing(SEARCH_FORMATS, 'or')}."
        raise refuse("The scores' layout was not named.", fix)
    reader = reader_of(SEARCH_FORMATS, format, options.probes_in_rows)
    if path is None and format not in ("bob", "matrix"):
        own = "pyeer's file of 'query true_template', or " if format == "pyeer" else ""
        raise refuse(
            f"The {format} format does not say which candidate is the right one.",
            f"Add --truth, with {own}a table of probe, subject and mate.",
        )
    problems = Problems()
    lists = problems.attempt(lambda: _read_lists(options, reader, format))
    read_truth = _read_pyeer_truth if format == "pyeer" else _read_truth
    given = problems.attempt(lambda: read_truth(path)) if path else None
    people = read_subjects(options.subjects, problems)
    if lists is None or problems:
        raise InputError(*problems)
    lists = replace(lists, length=options.list_length, gallery_size=options.gallery_size)
    key = path.resolve().with_name(KEY_FILE) if isinstance(path, Path) else None
    if given and key and key.is_file() and _strangers(lists, given).height:
        from faceaudit.studies.equity.black_box import unblinded  # It loads what copies pictures.

        lists = unblinded(lists, key, recipe)

    truth, notes = _matched_truth(given, lists) if given else (_truth_within(lists), [])
    probes = _one_row_each(truth)
    if people is not None:
        check_listed(probes, people, problems)
    joined = join_attributes(probes, people, COLUMNS, problems)
    problems.raise_any()
    attempts, remarks = searches_of(lists, truth.frame, leave_one_out=options.leave_one_out)
    frame = attempts.join(joined.frame, on="probe", maintain_order="left")
    source = "The truth" if given else "The score file"
    notes += about(source, [*probes.notes, *id_notes(frame["subject"])])
    notes = [*lists.notes, *notes, *remarks, *joined.notes]
    return SearchRows(frame[*COLUMNS, *joined.attributes], joined.attributes, notes)


def _read_lists(options: EquityOptions, reader: Reader, format: str) -> CandidateLists:
    """The files' lists. If they cannot be read, any format that does fit is named."""
    try:
        return read_lists(score_files(options.scores), reader, format, options.lower_is_closer)
    except InputError as error:
        first = error.problems[0]
        fitting = [name for name in SEARCH_FORMATS if first.file and _starts_as(first.file, name)]
        if not fitting or format in fitting:
            raise
        what = f"This file could be read as {fitting[0]}, though not as {format}."
        other = Problem(what, f"If that is its layout, use --format {fitting[0]}.", first.file)
        raise InputError(first, other) from error


def _starts_as(path: Input, format: str) -> bool:
    """Whether a file's first batch can be read in a format."""
    with suppress(InputError):
        for table in SEARCH_FORMATS[format](path):
            # Any table has the shape of a matrix; in a real one, nearly every cell is a number.
            numbers = table.numbers("score", Problems())
            return format != "matrix" or numbers.count() >= 0.75 * len(numbers)
    return False


def _read_truth(path: Input) -> Table:
    """The table of right answers, checked. An empty mate marks a non-mated search."""
    table = read_table(path, TRUTH)
    # R and databases write NA or null for an empty cell; but NA may also be someone.
    mate = pl.when(MATE == SUBJECT).then(MATE).otherwise(without_missing(MATE))
    frame, notes = table.frame.with_columns(mate=mate), list(table.notes)
    if spelled := frame["mate"].null_count() - table.frame["mate"].null_count():
        wording = "{table} has {n:mate/mates} written as NA or the like, read as no mate."
        notes.append(for_referee("mates_as_missing", wording, table=A_TABLE, n=spelled))
    return _checked(Table(path, frame, notes))


def _read_pyeer_truth(path: Input) -> Table:
    """pyeer's two columns, or the usual table. A subject is named by its first true template."""
    frames, columns = [], ("query", "true_template")
    for grid in read_grids(path, (*TRUTH, *columns), [columns]):
        if names_in(grid.header) & set(TRUTH):
            return _read_truth(path)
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
    table = replace(table, frame=table.frame.with_columns(pl.col(TRUTH).str.normalize("NFC")))
    problems = Problems()
    problems += table.problems(PROBE.is_null(), "This row has no probe.", "Give the search's id.")
    problems += table.problems(
        SUBJECT.is_null(), "This row has no subject.", "Give the id of the person in the probe."
    )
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

    def differences(key: str, name: str, fix: str) -> list[Problem]:
        first = pl.col(name).first(ignore_nulls=True).over(key)
        return Table(truth.path, truth.frame.drop_nulls(key).with_columns(_first=first)).problems(
            pl.col(name) != pl.col("_first"),
            lambda row: (
                f"The {key} {row[key]!r} has the {name} {row[name]!r} here and "
                f"{row['_first']!r} above."
            ),
            fix,
        )

    own = "Give each gallery id to one subject, and leave a non-mated search's mate empty."
    problems = differences("probe", "subject", "Give each search an id of its own.")
    problems += differences("mate", "subject", own)
    for name in truth.other_columns(TRUTH):
        problems += differences("probe", name, "Give a probe the same value in all its rows.")
    return problems


def _truth_within(lists: CandidateLists) -> Table:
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
    return Table(source, frame.drop(FILE), [note] if alike["near"].count() else [])


def _strangers(lists: CandidateLists, truth: Table) -> pl.DataFrame:
    """The searches of the score files that the truth does not have."""
    return lists.probes.unique("probe", keep="first").join(truth.frame, on="probe", how="anti")


def _matched_truth(truth: Table, lists: CandidateLists) -> tuple[Table, list[Note]]:
    """The truth, checked against the score files and with the attributes that they add; notes."""

    def fix(row: Row) -> str:
        if re.fullmatch(BLIND_ID, row["probe"]):
            return f"If the trial was blind, put its {KEY_FILE} in the truth's folder."
        if row["near"] is None:
            example = truth.frame["probe"][0]
            return f"Add it there, or write the ids alike: its first probe is {example!r}."
        return _write_alike(row, "probe")

    if (strangers := _strangers(lists, truth)).height:
        table, *_ = lists.by_file(with_near(strangers, "probe", truth.frame["probe"]))
        what = f"is not in {truth.path.name}."
        table.check(pl.lit(True), lambda row: f"The search {row['probe']!r} {what}", fix)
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
        within = _truth_within(lists)
        extra = within.frame.select("probe", *within.other_columns(truth.frame.columns))
        frame = truth.frame.join(extra, on="probe", how="left", maintain_order="left")
        truth = replace(truth, frame=frame)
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
    Table(truth.path, alike).check(
        pl.lit(alike.height > FEW_ALIKE or none_listed),
        lambda row: f"The mate {row['mate']!r} is nowhere in the score file.",
        lambda row: _write_alike(row, "mate"),
    )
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
    notes = [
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
    ]
    return [note for note in notes if note.facts["n"]]


def _write_alike(row: Row, column: str) -> str:
    """The fix for an id that the other file seems to write in another way."""
    return f"The other file has {row['near']!r}: {write_alike(row[column], row['near'])}"


def _one_row_each(truth: Table) -> Table:
    """Each probe once, with its subject and its attributes."""
    attributes = truth.other_columns((*TRUTH, *COLUMNS))
    frame = truth.frame.group_by("probe", maintain_order=True).agg(
        pl.col(name).first(ignore_nulls=True) for name in ("subject", ROW, *attributes)
    )
    wording = "{table} has a column {column!r}, which was left out: it cannot be an attribute."
    notes = [
        for_referee("reserved_column", wording, table=A_TABLE, column=name)
        for name in truth.other_columns((*TRUTH, *attributes))
    ]
    return Table(truth.path, frame, [*truth.notes, *notes])
