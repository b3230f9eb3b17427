"""A table of searches that were run elsewhere: one row per attempt."""

from dataclasses import dataclass

import polars as pl

from faceaudit.errors import InputError, Problem, Problems
from faceaudit.inputs.subjects import (
    check_listed,
    id_notes,
    join_attributes,
    read_subjects,
    subject_ids,
)
from faceaudit.inputs.tables import A_TABLE, ROW, Table, about, read_table, without_missing
from faceaudit.inputs.values import TOTAL
from faceaudit.memory import Input
from faceaudit.notes import Note, for_board

REQUIRED = ("subject", "mated", "score")
OPTIONAL = ("probe", "acquired", "rank", "list_length", "gallery_size")


@dataclass(frozen=True)
class SearchRows:
    """Searches as a table or a score file gave them: one row of ``frame`` each, in order.

    Its columns are ``subject``, ``probe``, ``mated``, ``acquired``, ``score``, ``rank``,
    ``list_length``, ``gallery_size``, ``_row``, then the ``attributes`` as text. ``ranked`` says
    whether the file has ranks; if so, a mate with no rank was not on the list.
    """

    frame: pl.DataFrame
    attributes: list[str]
    notes: list[Note]
    ranked: bool


def read_transactions(path: Input, subjects: Input | None) -> SearchRows:
    """Read both files, or raise every problem of both at once."""
    problems = Problems()
    table = problems.attempt(lambda: read_table(path, REQUIRED, OPTIONAL, problems=problems))
    people = read_subjects(subjects, problems)
    if table is None:
        raise InputError(*problems)
    attempts = Table(path, _typed(table, problems))
    # One that could pass for an attempt is left to the checks that every audit runs.
    problems += attempts.problems(
        pl.col("subject").str.contains(TOTAL) & pl.col("mated").is_null(),
        "This is a row of totals.",
        "Remove it.",
    )
    _check_ranks(attempts, problems)
    _check_scores(attempts, table, problems)
    if people is not None:
        check_listed(attempts, people, problems)
    joined = join_attributes(attempts, people, (*REQUIRED, *OPTIONAL), problems)
    problems.raise_any()

    notes = [*table.notes, *id_notes(joined.frame["subject"])]
    named = joined.frame.drop_nulls("probe").drop(ROW)
    if repeats := named.height - named.n_unique():
        notes.append(
            for_board(
                "repeated_attempts",
                "{table} has {n:row/rows} repeating another, each counted as an attempt.",
                table=A_TABLE,
                n=repeats,
            )
        )
    ranked = "rank" in table.frame.columns
    mates = joined.frame.filter("mated")
    # A mate that has a score was on the list, so it cannot be that none of them was.
    if ranked and mates["score"].count() and not mates["rank"].count():
        notes.append(
            for_board(
                "no_ranks",
                "{table} has no rank in its rank column, so mates are judged by their scores "
                "alone.",
                table=A_TABLE,
            )
        )
        ranked = False
    notes = about("The transactions table", notes) + joined.notes
    return SearchRows(joined.frame, joined.attributes, notes, ranked)


def _typed(table: Table, problems: Problems) -> pl.DataFrame:
    """The table with numbers and booleans in place of text."""
    for name, text, fix in (
        ("subject", pl.col("subject"), "Give the id of the person in the probe."),
        ("mated", without_missing(pl.col("mated")), "Write yes or no."),
    ):
        if name in table.frame.columns:
            problems += table.problems(text.is_null(), f"The column {name!r} is empty here.", fix)
    mated = table.yes_no("mated", problems)
    acquired = table.yes_no("acquired", problems).fill_null(True)
    # Vendors put all manner of placeholders where a value has no meaning.
    meant = Table(
        table.path,
        table.frame.with_columns(
            score=pl.when(acquired).then(table.text("score")),
            rank=pl.when(mated.fill_null(True)).then(table.text("rank")),
        ),
    )
    return table.frame.select(
        subject_ids(table),
        table.text("probe"),
        mated,
        acquired,
        meant.numbers("score", problems),
        meant.whole_numbers("rank", problems),
        table.whole_numbers("list_length", problems),
        table.whole_numbers("gallery_size", problems),
        ROW,
        *table.other_columns((*REQUIRED, *OPTIONAL)),
    )


def _check_ranks(attempts: Table, problems: Problems) -> None:
    """Add a problem for each rank that cannot be."""
    rank = pl.col("rank")
    problems += attempts.problems(
        rank < 1,
        lambda row: f"The rank is {row['rank']}, but the best rank is 1.",
        "Add 1 to ranks that start at 0; leave the rank empty for a mate that is not on the list.",
    )
    problems += attempts.problems(
        (rank >= 1) & ~pl.col("acquired"),
        "The mate has a rank, but the probe was not acquired.",
        "Empty the rank, or set acquired to yes.",
    )
    _check_limit(attempts, "list_length", 0, problems)
    _check_limit(attempts, "gallery_size", 1, problems)


def _check_limit(attempts: Table, name: str, least: int, problems: Problems) -> None:
    """Check a column that bounds the rank, and must itself be at ``least`` so large."""
    problems += attempts.problems(
        pl.col(name) < least,
        lambda row: f"The {name} is {row[name]}.",
        f"Give a {name} of at least {least}, or leave it empty.",
    )
    problems += attempts.problems(
        (pl.col("rank") > pl.col(name)) & (pl.col(name) >= least),
        lambda row: f"The rank {row['rank']} is past the {name} of {row[name]}.",
        "Correct one of them; leave the rank empty for a mate that is not on the list.",
    )


def _check_scores(attempts: Table, typed_in: Table, problems: Problems) -> None:
    """Add a problem for each score that is infinite, or missing where others are given."""
    problems += attempts.problems(
        pl.col("score").is_infinite(),
        "The score is infinite.",
        "Give the real score, or leave it empty if the search returned none.",
    )
    # From the text, so that a score already refused is not reported again as absent.
    absent = typed_in.given("score").is_null()
    if attempts.frame["score"].count():
        problems += attempts.problems(
            pl.col("acquired") & pl.col("rank").is_not_null() & absent,
            "The mate has a rank but no score, while other rows have scores.",
            "Give its score, or empty the rank if the mate was not on the list.",
        )
    elif not problems and "rank" not in typed_in.frame.columns and attempts.frame["acquired"].any():
        problems.append(
            Problem("No row has a score or a rank.", "Fill in the scores.", attempts.path)
        )
