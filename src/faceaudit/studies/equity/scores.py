"""Score files that other tools wrote, and lists from a running system, as one row for each search.

``score_formats`` reads the comparisons, ``truth`` says who each probe is, and ``ranking`` says what
each search's list shows. Pairs that a 1:1 protocol chose are no searches, and are refused.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from faceaudit.core.slips import share_above
from faceaudit.errors import InputError, Problem, Problems, choose_from, refuse
from faceaudit.inputs.score_files import ATTACKS, read_matrix, score_files
from faceaudit.inputs.subjects import check_listed, id_notes, join_attributes, read_subjects
from faceaudit.inputs.tables import A_TABLE, ROW, Table, about
from faceaudit.memory import Input
from faceaudit.notes import Note, for_board, for_referee
from faceaudit.studies.equity.blind import unblinded
from faceaudit.studies.equity.ranking import (
    OF_THE_MATE,
    Lists,
    check_lists,
    rank_searches,
    with_outcomes,
    without_mates,
)
from faceaudit.studies.equity.score_formats import (
    FAILED,
    POSITION,
    Comparisons,
    Reader,
    read_bob_searches,
    read_candidates,
    read_comparisons,
    read_frvt,
    read_pyeer,
)
from faceaudit.studies.equity.transactions import SearchRows
from faceaudit.studies.equity.truth import (
    TRUTH,
    check_mates,
    check_searches,
    read_pyeer_truth,
    read_truth,
    truth_within,
)

READERS: dict[str, Reader] = {
    "bob": read_bob_searches,
    "frvt": read_frvt,
    "pyeer": read_pyeer,
    "matrix": read_matrix,
    "candidates": read_candidates,
}
FORMATS = tuple(READERS)
NAME_SUBJECTS = ("bob", "matrix")
ALWAYS_LISTS = ("frvt", "candidates")
COLUMNS = (
    *("subject", "probe", "mated", "acquired", "score", "rank", "list_length", "gallery_size"),
    *(ROW, "reason", "candidate", "scores"),
)

USE_PAIRS = "Audit 1:1 comparisons with `faceaudit pairs`."
FEWEST = 20
"""Fewer searches than this, with their mates or without, show too little to go by."""


def read_scores(
    paths: Sequence[Input],
    format: str,
    *,
    truth: Input | None,
    subjects: Input | None,
    lower_is_closer: bool,
    list_length: int | None = None,
    gallery_size: int | None = None,
    probes_in_rows: bool = False,
    leave_one_out: bool = False,
    recipe: str | None = None,
) -> SearchRows:
    """One attempt for each search, in the order of the truth, or else of the files.

    Beside the columns of any attempt are ``reason``, why it was not acquired; and, for a non-mated
    search, its best ``candidate`` (by subject where that is known) and the ``scores`` of all its
    candidates, best first. ``list_length`` is the length that the system was asked for. With
    ``leave_one_out``, the searches come again as non-mated ones, each without its own person.
    A blind trial's lists are read through its key, for the gallery of a ``recipe`` if one is named.
    """
    _check_options(format, truth, list_length, gallery_size, probes_in_rows)
    problems = Problems()
    found = problems.attempt(lambda: _read(score_files(paths), format, probes_in_rows))
    reader = read_pyeer_truth if format == "pyeer" else read_truth
    given = problems.attempt(lambda: reader(truth)) if truth else None
    people = read_subjects(subjects, problems)
    if found is None or problems:
        raise InputError(*problems)
    if given and (opened := unblinded(found, given, recipe, lower_is_closer, list_length)):
        (found, list_length), format = opened, "candidates"
    answers, notes = _answers(found, given)
    probes = _one_row_each(answers)
    if people is not None:
        check_listed(probes, people, problems)
    joined = join_attributes(probes, people, COLUMNS, problems)
    problems.raise_any()

    ranked, candidates = rank_searches(found, answers.frame, lower_is_closer)
    lists = Lists(
        candidates,
        list_length,
        gallery_size,
        may_be_whole=format not in ALWAYS_LISTS,
        padded=format == "frvt",
        flat_fails=format == "matrix",
    )
    check_lists(ranked, found, lists)
    searches = probes.frame.select("subject", "probe", "mated", ROW)
    ranked = searches.join(ranked, on="probe", how="left", maintain_order="left")
    if lists.may_be_whole and list_length is None and gallery_size is None:
        check_not_chosen(ranked, found, lower_is_closer)
    attempts, remarks = with_outcomes(ranked, lists)
    attributes = [joined.frame[name] for name in joined.attributes]
    frame = attempts.select(COLUMNS).with_columns(attributes)
    whole = frame["list_length"].count() == 0 and frame["gallery_size"].count() > 0
    if leave_one_out:
        _check_leave_one_out(whole and candidates > 1, frame["mated"].all(), found.files[0])
        again = _left_out(attempts, without_mates(found, answers.frame), answers, lower_is_closer)
        frame = pl.concat([frame, again.with_columns(attributes)], how="vertical_relaxed")
        remarks.append(
            for_board(
                "leave_one_out",
                "The non-mated searches are the mated ones again, each with its own person left "
                "out of the gallery.",
            )
        )
    elif whole and candidates > 1 and frame["mated"].all():
        remarks.append(
            for_board(
                "all_mated",
                "Every probe is mated, so no search can show a false match.",
                "--leave-one-out repeats each search without its own person, as a non-mated one.",
            )
        )
    source = "The truth" if given else "The score file"
    notes += about(source, [*probes.notes, *id_notes(frame["subject"])])
    return SearchRows(frame, joined.attributes, [*notes, *remarks, *joined.notes], ranked=True)


def _check_leave_one_out(whole: bool, all_mated: bool, file: Input) -> None:
    """Refuse --leave-one-out unless every search is mated, and met the whole gallery."""
    if not whole:
        raise refuse(
            "--leave-one-out needs every probe's score against a whole gallery of several people.",
            "Give the full matrix, or drop --leave-one-out.",
            file,
        )
    if not all_mated:
        raise refuse("These scores already have non-mated searches.", "Drop --leave-one-out.", file)


def _left_out(
    attempts: pl.DataFrame, others: Comparisons, truth: Table, lower_is_closer: bool
) -> pl.DataFrame:
    """Mated ``attempts`` as non-mated ones. A search that failed as a whole fails again."""
    best = ("score", "candidate", "scores")
    ranked, _ = rank_searches(others, truth.frame, lower_is_closer, mated=False)
    ran = pl.col("acquired") | pl.col("reason").is_in(OF_THE_MATE)
    return (
        attempts.drop(best)
        .join(ranked.select("probe", *best), on="probe", how="left", maintain_order="left")
        .with_columns(
            pl.when(ran).then(pl.col("score", "candidate")),
            pl.when(~ran).then("reason"),
            pl.when(ran).then("scores").fill_null([]),
            pl.col("gallery_size") - pl.col("reason").ne_missing(OF_THE_MATE[1]).cast(pl.Int64),
            mated=False,
            acquired=ran,
            rank=None,
        )
        .select(COLUMNS)
    )


def _check_options(
    format: str,
    truth: Input | None,
    list_length: int | None,
    gallery_size: int | None,
    probes_in_rows: bool,
) -> None:
    """Refuse options that do not go with the format, before any file is read."""
    if format not in FORMATS:
        raise refuse(f"There is no score format {format!r}.", choose_from(format.lower(), FORMATS))
    if truth is None and format not in NAME_SUBJECTS:
        own = "pyeer's file of 'query true_template', or " if format == "pyeer" else ""
        raise refuse(
            f"The {format} format does not say which candidate is the right one.",
            f"Add --truth, with {own}a table of probe, subject and mate.",
        )
    if probes_in_rows and format != "matrix":
        raise refuse("Only a matrix can have its probes in rows.", "Drop --probes-in-rows.")
    for flag, size in (("--list-length", list_length), ("--gallery-size", gallery_size)):
        if size is not None and not 0 < size < 2**63:
            raise refuse(f"{flag} is {size}.", "Give a number of candidates, at least 1.")


def _read(files: list[Input], format: str, probes_in_rows: bool) -> Comparisons:
    """The files' comparisons. If they cannot be read, any format that does fit is named."""
    reader = partial(read_matrix, probes_in_rows=True) if probes_in_rows else READERS[format]
    try:
        return read_comparisons(files, reader)
    except InputError as error:
        first = error.problems[0]
        fitting = [name for name in FORMATS if first.file and _starts_as(first.file, name)]
        if not fitting or format in fitting:
            raise
        other = Problem(
            f"This file could be read as {fitting[0]}, though not as {format}.",
            f"If that is its layout, use --format {fitting[0]}.",
            first.file,
        )
        raise InputError(first, other) from error


def _starts_as(path: Input, format: str) -> bool:
    """Whether a file's first batch can be read in a format."""
    with suppress(InputError):
        for table in READERS[format](path):
            # Any table has the shape of a matrix; in a real one, nearly every cell is a number.
            numbers = table.numbers("score", Problems())
            return format != "matrix" or numbers.count() >= 0.75 * len(numbers)
    return False


def _answers(found: Comparisons, given: Table | None) -> tuple[Table, list[Note]]:
    """The truth, with the attributes that the score files add to it, and the notes so far."""
    if given is None:
        return truth_within(found), list(found.notes)
    check_searches(given, found)
    if any(note.kind == ATTACKS for note in found.notes):
        # A probe that was set aside as an attack would otherwise count as a failed search.
        Problems(
            given.problems(
                ~pl.col("probe").is_in(found.probes["probe"].implode()),
                lambda row: f"The probe {row['probe']!r} has no scores, or only those of attacks.",
                "Take presentation attacks out of the truth. Give a failed search an empty score.",
            )
        ).raise_any()
    notes = [*found.notes, *check_mates(given, found)]
    if "subject" not in found.probes.columns:
        return given, notes
    within = truth_within(found)
    extra = within.frame.select("probe", *within.other_columns(given.frame.columns))
    frame = given.frame.join(extra, on="probe", how="left", maintain_order="left")
    return Table(given.path, frame, given.notes), notes


def _one_row_each(truth: Table) -> Table:
    """Each probe once, with whether it is mated, and its attributes."""
    attributes = truth.other_columns((*TRUTH, *COLUMNS))
    frame = truth.frame.group_by("probe", maintain_order=True).agg(
        pl.col(name).first(ignore_nulls=True) for name in ("subject", "mate", ROW, *attributes)
    )
    notes = [
        for_referee(
            "reserved_column",
            "{table} has a column {column!r}, which was left out: it cannot be an attribute.",
            table=A_TABLE,
            column=name,
        )
        for name in truth.other_columns((*TRUTH, *attributes))
    ]
    mated = frame.with_columns(mated=pl.col("mate").is_not_null()).drop("mate")
    return Table(truth.path, mated, [*truth.notes, *notes])


class CandidateList(NamedTuple):
    """One search. ``room`` is how many candidates it could have had; a failed one has None."""

    subject: str
    mated: bool
    candidates: Sequence[tuple[str, float]] | None
    room: int


def read_candidate_lists(
    searches: Sequence[CandidateList], lower_is_closer: bool
) -> tuple[pl.DataFrame, list[Note]]:
    """The outcome of each search, in order, with notes. A mate has its ``subject`` as its id."""
    rows: list[tuple[object, ...]] = []
    for number, search in enumerate(searches):
        found = search.candidates or []
        # Padded as FRVT's lists are, so that each says how long it might have been.
        padded = [*found, *[(None, None)] * (max(search.room, 1) - len(found))]
        failed = search.candidates is None
        rows += [(str(number), *entry, at, failed) for at, entry in enumerate(padded)]
    schema = {"probe": str, "candidate": str, "score": float, POSITION: int, FAILED: bool}
    table = Table(Path(), pl.DataFrame(rows, schema, orient="row").with_row_index(ROW, 1))
    truth = pl.DataFrame(
        [(str(number), one.subject, one.mated) for number, one in enumerate(searches)],
        {"probe": str, "subject": str, "mated": bool},
        orient="row",
    ).with_columns(mate=pl.when("mated").then("subject"))
    comparisons = read_comparisons([table.path], lambda _: iter([table]))
    ranked, people = rank_searches(comparisons, truth, lower_is_closer)
    lists = Lists(people, None, None, may_be_whole=False, padded=True, flat_fails=False)
    attempts, notes = with_outcomes(
        truth.join(ranked, on="probe", how="left", maintain_order="left"), lists
    )
    kept = ("mated", "acquired", "score", "rank", "list_length", "candidate", "scores")
    return attempts.select(kept), notes


def check_not_chosen(searches: pl.DataFrame, found: Comparisons, lower_is_closer: bool) -> None:
    """Refuse short lists that often lack the mate, and that no search would have returned.

    A search keeps its best candidates: so many of them, or those above a threshold. The first
    gives lists of one length. The second piles the wrong candidates' scores up against a floor.
    """
    ran = searches.filter(pl.col("people") > 0).with_columns(pl.col("listed").fill_null(False))
    listed, lacking = ran.filter("listed"), ran.filter(~pl.col("listed"))
    lengths, missed = ran["people"].to_numpy(), int(lacking["mated"].sum())
    if (
        min(listed.height, lacking.height) < FEWEST
        or np.median(lengths) > len(found.candidates) / 4
    ):
        return
    sign = -1 if lower_is_closer else 1
    rows = pl.concat(found.parts).select(pl.col("probe").cast(pl.String), pl.col("score") * sign)
    wrong = rows.join(lacking, on="probe", how="semi")["score"].drop_nulls()
    mates = listed["score"].drop_nulls() * sign
    if wrong.is_empty() or mates.is_empty():
        return
    often = missed >= 0.25 * (missed + listed.height)
    if lengths.max() == 1:
        # A protocol is often half mated; and a search that often fails has weak mates too.
        halves = listed.height == lacking.height and (often or len(found.candidates) == ran.height)
        mostly = missed > max(0.8 * listed.height, 25 * FEWEST)
        chosen = (halves or mostly) and share_above(mates, wrong) > (0.8 if halves else 0.95)
    else:
        low, middle, high = np.quantile(wrong.to_numpy(), [0.01, 0.5, 0.99])
        uneven = (lengths == lengths.max()).mean() < 0.25
        chosen = often and uneven and middle - low > 0.5 * (high - middle)
    if chosen:
        raise refuse(
            f"These are chosen pairs, not searches: a probe meets {lengths.mean():.3g} of "
            f"{len(found.candidates):,} people on average, and often not its mate.",
            f"{USE_PAIRS} If each probe's scores are its best candidates, give --list-length.",
            found.files[0],
        )
