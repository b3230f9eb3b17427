"""A vendor's alert logs, checked against the passes and the thresholds."""

from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from faceaudit.core.provenance import Origin
from faceaudit.core.record import MAIN
from faceaudit.core.slips import warnings_of
from faceaudit.errors import Problem, Problems, refuse
from faceaudit.inputs.subjects import HOW, is_date_of, with_near, write_alike
from faceaudit.inputs.tables import Table, about
from faceaudit.notes import Note, for_board, for_referee
from faceaudit.studies.live.logs import read_alerts
from faceaudit.studies.live.options import RUNS, LiveOptions
from faceaudit.studies.live.slips import log_slips
from faceaudit.studies.live.trial import AlertLogs, Run, Trial, check_overlap, span_of

_PILED_UP = 8
"""With so many scores just inside the weakest and none as far outside, a log was cut there."""
_LONG = 100


def read_runs(options: LiveOptions, trial: Trial) -> AlertLogs:
    """Read the log of each run, and find the thresholds that the logs can speak for."""
    problems = Problems()
    paths: dict[Run, Path] = {
        (name, kind): path
        for name, holder in {MAIN: options, **options.watchlists}.items()
        for kind in RUNS
        if (path := getattr(holder, kind, None))
    }
    for name in options.watchlists.keys() - {name for name, _ in paths}:
        what = f"The watchlist {name!r} has no log."
        problems.append(Problem(what, "Give it alerts or filler_alerts.", options.study))
    read = {run: problems.attempt(partial(read_alerts, p, trial.site)) for run, p in paths.items()}
    trial.site.clock.check(problems)
    problems.raise_any()
    tables = {run: table for run, table in read.items() if table}
    slips = log_slips(options, trial, tables)
    warnings_of(slips)  # Refuse now what the checks below would misname.
    notes = []
    for (_, kind), table in tables.items():
        notes += about(table.path.name, table.notes)
        if table.frame.height:
            notes += _check_log(table, kind, trial, problems)
        elif kind != "filler_alerts":
            notes.append(
                for_board(
                    "empty_log",
                    "{table} holds no alerts, not even for a volunteer.",
                    "Check that the whole log was exported.",
                    table=table.path.name,
                )
            )
    problems.raise_any()

    counted = [table for (_, kind), table in tables.items() if kind != "cohort_alerts"]
    thresholds, floor = reportable(options, counted, notes)
    sizes = (
        dict.fromkeys([(MAIN, RUNS[0])], options.watchlist_size) if options.watchlist_size else {}
    )
    logs = {run: table.frame for run, table in tables.items()}
    return AlertLogs(
        logs, thresholds, options.lower_is_closer, floor, Origin(notes=notes), sizes, slips=slips
    )


def _check_log(table: Table, kind: str, trial: Trial, problems: Problems) -> list[Note]:
    volunteers = trial.passes["subject"].unique()
    firsts = Table(table.path, table.frame.filter(pl.col("candidate").is_first_distinct()))
    watched = trial.passes.select("start", "end")
    if kind == "filler_alerts":
        problems += firsts.problems(
            pl.col("candidate").is_in(volunteers.implode()),
            lambda row: f"The volunteer {row['candidate']!r} is named in a run with fillers only.",
            "Give this log as alerts, or take the volunteers off that watchlist.",
        )
        if trial.crowd:
            watched = pl.concat([watched, trial.crowd.frame.select("start", "end")])
    check_overlap(table.path, span_of(table.frame, "time", "time"), span_of(watched), problems)
    if kind == "filler_alerts":
        return []
    return _check_ids(firsts, volunteers, problems)


def _check_ids(firsts: Table, volunteers: pl.Series, problems: Problems) -> list[Note]:
    """Refuse candidates who seem to be volunteers under a changed id; note weaker signs.

    ``firsts`` has each candidate's first alert.
    """
    candidates = firsts.frame["candidate"]
    named = candidates.is_in(volunteers.implode())
    alike = with_near(firsts.frame.filter(~named), "candidate", volunteers).drop_nulls("near")
    if alike.is_empty():
        return []
    # Most ids, such as those from 100 up, come through a spreadsheet whole and must not hide it.
    lost_zeros = alike["near"].str.contains(r"^0\d+$") & (
        not candidates.str.contains(r"^0\d").any()
    )
    dated = pl.Series(map(is_date_of, alike["candidate"], alike["near"]), dtype=pl.Boolean)
    never_named = ~alike["near"].is_in(candidates.implode())
    problems += Table(firsts.path, alike).problems(
        lost_zeros | (dated & never_named) | (not named.any()),
        lambda row: (
            f"The candidate {row['candidate']!r} is no volunteer, but differs from one only "
            f"in {HOW}."
        ),
        lambda row: (
            f"The passes have {row['near']!r}: {write_alike(row['candidate'], row['near'])}"
        ),
    )
    return [
        for_board(
            "candidates_like_volunteers",
            "In {table}, {n:candidate/candidates} with an id like a volunteer's but for {how} "
            "counted as someone else.",
            table=firsts.path.name,
            n=alike.height,
            how=HOW,
        )
    ]


def reportable(
    options: LiveOptions, tables: list[Table], notes: list[Note]
) -> tuple[list[float], float]:
    """The thresholds that the logs reach, and the most lenient one that they speak for."""
    sign = options.sign
    operating, *others = (sign * threshold for threshold in options.threshold)
    scores = [np.unique(sign * table.frame["score"].to_numpy()) for table in tables]
    if options.logged_from is not None:
        floor = sign * options.logged_from
    else:
        # The runs share their thresholds (Table 14), so the longest log shows the cut best.
        seen = max(scores, key=len)
        weakest = float(seen[0]) if len(seen) else operating
        wanted = [operating, *(others if len(seen) >= _LONG else [])]
        near = [t for t in wanted if np.count_nonzero(seen <= 2 * weakest - t) < _PILED_UP]
        floor = min([weakest, *near])
        if operating < weakest and len(seen) < _LONG and floor <= operating:
            notes.append(
                for_board(
                    "log_floor_assumed",
                    "The weakest score logged is {score:g}. The figures hold only if the system "
                    "logged every alert from {threshold:g}.",
                    "Say so with logged_from.",
                    score=sign * weakest,
                    threshold=sign * operating,
                )
            )
    if operating < floor:
        raise refuse(
            f"The threshold {sign * operating:g} cannot be reported: the lowest that the system "
            f"logged is {sign * floor:g}.",
            "Use a stricter threshold or, if weaker alerts would have been logged, say from which "
            "score with logged_from.",
            options.study,
        )
    notes += [
        for_referee(
            "threshold_not_logged",
            "The threshold {threshold:g} cannot be reported: the lowest that the system logged is "
            "{floor:g}.",
            threshold=sign * threshold,
            floor=sign * floor,
        )
        for threshold in others
        if threshold < floor
    ]
    return list(dict.fromkeys(sign * t for t in (operating, *others) if t >= floor)), sign * floor
