"""Sessions in order, and the rounds that keep a probe apart from its own session's references.

The day swap (NPL, Tables 16 and 18) takes references from one session and probes from another.
Sessions are counted for each person, since people need not attend on the same days. In round 1
everyone is enrolled from their first session that has a reference, in round 2 from their second,
and so on. A probe is searched once, in the round after that of its own session.
"""

from dataclasses import dataclass

import polars as pl

from faceaudit.inputs.values import DAY, day_readings, natural, split_stamps
from faceaudit.notes import Note, for_board

_DAY_FIRST = for_board(
    "day_first",
    "The sessions' dates could have the day or the month first, which changes their order. They "
    "were read with the day first.",
    "To be sure, write them as 2022-07-31.",
)


@dataclass(frozen=True)
class Round:
    """The manifest's rows that are searched with, and enrolled, in one round."""

    probes: pl.Expr
    references: pl.Expr


def in_order(sessions: pl.Series) -> tuple[pl.Series, list[Note]]:
    """Sessions numbered from 1: by time if all are dates, else by name. And a note of any doubt."""
    names = sessions.drop_nulls().unique()
    stamps = split_stamps(names.str.to_lowercase())
    times = stamps["time"] - stamps["offset"].fill_null(0)
    orders = [(days * DAY + times).rank("dense") for days in day_readings(stamps["day"])]
    if orders[0].has_nulls():
        names = pl.Series(sorted(names, key=natural), dtype=pl.String)
        orders = [pl.int_range(1, len(names) + 1, eager=True)]
    numbers = sessions.replace_strict(names, orders[0], default=None, return_dtype=pl.Int64)
    return numbers, [] if orders[0].equals(orders[-1]) else [_DAY_FIRST]


def rounds_for(manifest: pl.DataFrame, *, swap: bool) -> tuple[list[Round], list[Note]]:
    """The rounds, and notes on them. There is one unless a swap keeps some pair apart."""
    is_probe, is_reference = pl.col("role") == "probe", pl.col("role") == "reference"
    together = [Round(is_probe, is_reference)]
    if "session" not in manifest.columns:
        return together, []
    numbers, notes = in_order(manifest["session"])
    manifest = manifest.with_columns(session=numbers)
    references = manifest.filter(is_reference).select(
        "subject",
        "session",
        "_row",
        _turn=pl.col("session").fill_null(0).rank("dense").over("subject") - 1,
    )
    references = references.with_columns(_turns=pl.col("_turn").max().over("subject") + 1)
    sessions = references.drop("_row").unique()
    probes = (
        manifest.filter(is_probe)
        .select("subject", "session", "_row")
        .join(sessions, ["subject", "session"], "left")
    )
    apart = probes.filter(pl.col("_turns") > 1).height
    kept = probes["_turns"].count() - (apart if swap else 0)
    warning = for_board(
        "same_session",
        "{n:probe/probes} met a reference from the same session, which flatters the system.",
        n=kept,
    )
    notes += [warning] if kept else []
    if not (swap and apart):
        return together, notes

    def rows(frame: pl.DataFrame, where: pl.Expr) -> pl.Expr:
        return pl.col("_row").is_in(frame.filter(where)["_row"].implode())

    own_round = ((pl.col("_turn") + 1) % pl.col("_turns")).fill_null(0)
    return [
        Round(
            rows(probes, own_round == turn),
            rows(references, turn % pl.col("_turns") == pl.col("_turn")),
        )
        for turn in probes.select(own_round.unique().sort()).to_series()
    ], notes
