"""Candidate lists that a system has just returned, read by the same rules as a score file's."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from faceaudit.inputs.scores.comparisons import read_comparisons
from faceaudit.inputs.scores.formats import FAILED, POSITION
from faceaudit.inputs.scores.outcomes import Lists, with_outcomes
from faceaudit.inputs.scores.ranking import rank_searches
from faceaudit.inputs.tables import ROW, Table


class Returned(NamedTuple):
    """One search. ``room`` is how many candidates it could have had; a failed one has None."""

    subject: str
    mated: bool
    candidates: Sequence[tuple[str, float]] | None
    room: int


def read_returned(
    searches: Sequence[Returned], lower_is_closer: bool
) -> tuple[pl.DataFrame, list[str]]:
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
