"""Reading a trial's logs: the passes, crowd, conditions and corrections, and a vendor's alerts.

Each is checked alone, and then against the passes. ``deployment`` shares the checks of single
columns, and the rule for which thresholds a log can speak for.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl

from faceaudit.core.groups import factors_of
from faceaudit.core.provenance import Origin
from faceaudit.core.record import MAIN
from faceaudit.errors import Problem, Problems, refuse
from faceaudit.inputs.subjects import (
    HOW,
    check_listed,
    is_date_of,
    join_attributes,
    near_fix,
    read_subjects,
    subject_ids,
    with_near,
)
from faceaudit.inputs.tables import A_TABLE, Table, about, read_table, without_missing
from faceaudit.inputs.values import SECOND, TOTAL, are_totals
from faceaudit.memory import Input
from faceaudit.notes import Note, for_board, for_referee
from faceaudit.studies.live.options import LiveOptions, Run
from faceaudit.studies.live.site import (
    HOUR,
    MIDDLE,
    MINUTE,
    WINDOW,
    Site,
    clashes,
    in_every_zone,
    site_of,
    with_conditions,
)

ALERT = ("time", "camera", "candidate", "score")
DEPLOYMENT_COLUMNS = ("date", *ALERT, "outcome", "people", *WINDOW)
"""Any other column of a deployment's tables is a factor."""

_OUTCOMES = ("hit", "mated", "false")
_TAKEN = (*ALERT, "people", "flag", "outcome")
"""Columns of the logs and the review sheet, which hold the factors beside them."""
_FURTHEST = 15 * MINUTE
"""Logs further apart than this are on different clocks. A short log may just miss by less."""
_PILED_UP = 8
"""With so many scores just inside the weakest and none as far outside, a log was cut there."""
_LONG = 100
"""A log with so many different scores would show such a cut."""


@dataclass(frozen=True)
class Trial:
    """All but the alerts. ``passes`` have their subjects' attributes and their conditions."""

    site: Site
    passes: pl.DataFrame
    attributes: list[str]
    environment: list[str]
    crowd: Table | None
    conditions: Table | None
    corrections: Table | None
    notes: list[Note]

    @property
    def occasion(self) -> list[str]:
        """The factors that say where and when someone passed, and not who."""
        return [*self.environment, "zone"]

    @property
    def is_volunteer(self) -> pl.Expr:
        """Whether an alert names someone who has a pass."""
        return pl.col("candidate").is_in(self.passes["subject"].unique().implode())


@dataclass(frozen=True, eq=False)
class Runs:
    """The alerts of each run, from a vendor or from video. Only video gives the last five."""

    logs: dict[Run, pl.DataFrame]
    thresholds: list[float]
    lower_is_closer: bool
    logged_from: float
    origin: Origin
    sizes: Mapping[Run, int | None]
    """Of each run's watchlist."""
    tracks: dict[str, int] = field(default_factory=dict)
    crowd: pl.DataFrame | None = None
    """An estimate from the tracks."""
    lost: pl.Series | None = None
    """For each pass, why the footage does not show it."""
    unenrolled: list[str] | None = None
    """The volunteers with no usable reference."""
    pictures: dict[tuple[str, int, str], bytes] = field(default_factory=dict)
    """Only under review: each alert's face, by its camera, logged time and candidate."""

    @property
    def sign(self) -> int:
        return -1 if self.lower_is_closer else 1


def read_trial(options: LiveOptions) -> Trial:
    site, problems = site_of(options), Problems()
    passes, crowd, conditions, corrections = (
        problems.attempt(partial(read, path, site)) if path else None
        for read, path in (
            (partial(_read_passes, seconds=options.pass_seconds), options.passes),
            (read_crowd, options.crowd),
            (_read_conditions, options.conditions),
            (_read_corrections, options.corrections),
        )
    )
    subjects = read_subjects(options.subjects, problems)
    if passes and subjects:  # Now, so that it is reported with the faults of the other tables.
        check_listed(passes, subjects, problems)
    environment = [*(conditions.other_columns(WINDOW) if conditions else []), *options.environment]
    for factor in factors_of([*options.by, *options.adjust_for, *environment]):
        if factor in _TAKEN:
            what = f"{factor!r} cannot be a factor: a log or the review sheet uses the name itself."
            fix = "If it is a column of your own, rename it. To compare places, group by zone."
            problems.append(Problem(what, fix, options.study))
    site.clock.check(problems)
    problems.raise_any()
    assert passes is not None
    for table in filter(None, (crowd, conditions)):
        problems += _never_overlaps(table.path, table.frame["start", "end"], passes.frame)
    walked = passes.with_frame(with_conditions(passes.frame, MIDDLE, conditions))
    reserved = "subject", "start", "end"
    joined = join_attributes(walked, subjects, reserved, problems, must_be_listed=False)
    notes = [*notes_of(passes, crowd, conditions, corrections), *joined.notes]
    environment = list(dict.fromkeys(environment))
    return Trial(
        site, joined.frame, joined.attributes, environment, crowd, conditions, corrections, notes
    )


def _read_passes(path: Input, site: Site, seconds: float | None) -> Table:
    """A pass with no end lasts ``seconds``."""
    table = read_table(path, ("subject", "zone", "start"), ["end"])
    if (endless := table.given("end").is_null()).any():
        if seconds is None:
            fix = "Give it, or say how long a pass lasts in the study file, as pass_seconds = 20."
            if "end" not in table.frame.columns:
                raise refuse("There is no column 'end', for the end of each pass.", fix, path)
            table.check(endless, "This row has no end.", fix)
        what = (
            "{table} has {n:pass/passes} with no end, taken to last {seconds:g} s. If that is too "
            "short, a hit counts as a miss and a false alert."
        )
        ends = pl.when(endless).then("start").otherwise(table.text("end"))
        table = table.with_columns(end=ends).noted(
            for_board("passes_without_end", what, table=A_TABLE, n=endless.sum(), seconds=seconds)
        )
    problems = table.empty("subject", "zone")
    table = site.windows(table, problems, to_the_second=True).with_columns(
        subject_ids(table), pl.col("end") + endless.cast(pl.Int64) * round((seconds or 0) * SECOND)
    )
    problems += table.problems(
        ~pl.struct("subject", *WINDOW).is_first_distinct() & pl.col("start").is_not_null(),
        "This pass of {subject!r} is listed twice.".format_map,
        "Keep one row for each pass.",
    )
    problems.raise_any()
    return table


def read_crowd(path: Input, site: Site) -> Table:
    table = read_table(path, (*WINDOW, "people"))
    refuse_totals(table, site)
    problems = table.empty("zone")
    table = site.windows(with_people(table, problems), problems)
    problems.raise_any()
    return table


def _read_conditions(path: Input, site: Site) -> Table:
    """A row with no zone holds for every zone."""
    problems = Problems()
    table = site.windows(read_table(path, WINDOW), problems)
    problems.raise_any()
    return checked_conditions(in_every_zone(table, site.zones))


def _read_corrections(path: Input, site: Site) -> Table:
    table = read_table(path, (*ALERT[:3], "outcome", "reason"), may_be_empty=True)
    problems = table.empty("camera", "candidate")
    outcome = table.one_of("outcome", _OUTCOMES, problems)
    problems += table.problems(
        outcome.is_not_null() & table.frame["reason"].is_null(),
        "This correction has no reason.",
        "Say what review found: every correction is reported.",
    )
    table = site.logged(table.with_columns(outcome), problems)
    problems.raise_any()
    return table


def _never_overlaps(path: Input, times: pl.DataFrame, passes: pl.DataFrame) -> Iterator[Problem]:
    """A table whose ``times`` all lie long before or after the passes."""
    own, theirs = times.to_numpy(), passes["start", "end"].to_numpy()
    late, early = own.min() - theirs.max(), theirs.min() - own.max()
    if max(late, early) > _FURTHEST:
        yield Problem(
            f"These times never overlap those of the passes: they are "
            f"{max(late, early) / HOUR:,.1f} hours {'later' if late > 0 else 'earlier'}.",
            "Check the dates, and the study file's timezone, start and clock_offset.",
            path,
        )


# A vendor's alerts


def read_alert_logs(options: LiveOptions, site: Site) -> dict[Run, Table]:
    problems, paths = Problems(), options.alert_logs
    tables = {run: problems.attempt(partial(read_alerts, paths[run], site)) for run in paths}
    site.clock.check(problems)
    problems.raise_any()
    return {run: table for run, table in tables.items() if table}


def read_alerts(path: Input, site: Site) -> Table:
    table = read_table(path, ALERT, may_be_empty=True)
    problems = table.empty("camera", "candidate", table.given("score"))
    table = site.logged(table.with_columns(table.finite_numbers("score", problems)), problems)
    problems.raise_any()
    return table.with_frame(site.placed(table.frame))


def vendor_runs(options: LiveOptions, trial: Trial, tables: Mapping[Run, Table]) -> Runs:
    """Check each log against the passes, and find the thresholds that the logs can speak for."""
    problems, notes = Problems(), notes_of(*tables.values())
    for (_, kind), table in tables.items():
        if table.frame.is_empty():
            continue
        firsts = table.with_frame(table.frame.filter(pl.col("candidate").is_first_distinct()))
        watched = trial.passes["start", "end"]
        if kind == "filler_alerts":
            problems += firsts.problems(
                trial.is_volunteer,
                "The volunteer {candidate!r} is named in a run with fillers only.".format_map,
                "Give this log as alerts, or take the volunteers off that watchlist.",
            )
            watched = watched.vstack(trial.crowd.frame["start", "end"]) if trial.crowd else watched
        else:
            notes += _check_ids(firsts, trial.passes["subject"].unique(), problems)
        problems += _never_overlaps(table.path, table.frame.select("time"), watched)
    problems.raise_any()

    counted = [table for (_, kind), table in tables.items() if kind != "cohort_alerts"]
    thresholds, floor = reportable(options, counted, notes)
    logs = {run: table.frame for run, table in tables.items()}
    sizes = {(MAIN, "alerts"): options.watchlist_size}
    return Runs(logs, thresholds, options.lower_is_closer, floor, Origin(notes=notes), sizes)


def _check_ids(firsts: Table, volunteers: pl.Series, problems: Problems) -> Iterator[Note]:
    """Refuse candidates who seem to be volunteers under a changed id; note weaker signs.

    ``firsts`` has each candidate's first alert.
    """
    candidates = firsts.frame["candidate"]
    named = candidates.is_in(volunteers.implode())
    alike = with_near(firsts.frame.filter(~named), "candidate", volunteers).drop_nulls("near")
    if alike.is_empty():
        return
    # Most ids, such as those from 100 up, come through a spreadsheet whole and must not hide it.
    has_zeros = candidates.str.contains(r"^0\d").any()
    lost_zeros = alike["near"].str.contains(r"^0\d+$") & (not has_zeros)
    dated = pl.Series(map(is_date_of, alike["candidate"], alike["near"]), dtype=pl.Boolean)
    never_named = ~alike["near"].is_in(candidates.implode())
    what = "The candidate {candidate!r} is no volunteer, but differs from one only in " + HOW + "."
    changed = lost_zeros | (dated & never_named) | (not named.any())
    problems += firsts.with_frame(alike).problems(changed, what.format_map, near_fix("candidate"))
    what = (
        "In {table}, {n:candidate/candidates} with an id like a volunteer's but for {how} counted "
        "as someone else."
    )
    name = firsts.path.name
    yield for_board("candidates_like_volunteers", what, table=name, n=alike.height, how=HOW)


def reportable(
    options: LiveOptions, tables: list[Table], notes: list[Note]
) -> tuple[list[float], float]:
    """The thresholds that the logs reach, and the most lenient one that they speak for."""
    sign = options.sign
    operating, *others = (sign * threshold for threshold in options.threshold)
    if options.logged_from is not None:
        floor = sign * options.logged_from
    else:
        # The runs share their thresholds (Table 14), so the longest log shows the cut best.
        seen = max((np.unique(sign * one.frame["score"].to_numpy()) for one in tables), key=len)
        weakest = float(seen[0]) if len(seen) else operating
        wanted = [operating, *(others if len(seen) >= _LONG else [])]
        near = [t for t in wanted if np.count_nonzero(seen <= 2 * weakest - t) < _PILED_UP]
        floor = min([weakest, *near])
        if floor <= operating < weakest and len(seen) < _LONG:
            what = (
                "The weakest score logged is {score:g}. The figures hold only if the system "
                "logged every alert from {threshold:g}."
            )
            facts = {"score": sign * weakest, "threshold": sign * operating}
            notes.append(for_board("log_floor_assumed", what, "Say so with logged_from.", **facts))
    what = "The threshold {at:g} cannot be reported: the lowest that the system logged is {end:g}."
    unreported = [
        for_referee("threshold_not_logged", what, at=sign * threshold, end=sign * floor)
        for threshold in (operating, *others)
        if threshold < floor
    ]
    if operating < floor:
        fix = (
            "Use a stricter threshold or, if weaker alerts would have been logged, say from which "
            "score with logged_from."
        )
        raise refuse(unreported[0].statement, fix, options.study)
    notes += unreported
    return list(dict.fromkeys(sign * t for t in (operating, *others) if t >= floor)), sign * floor


# What a trial's tables and a deployment's have in common


def with_people(crowd: Table, problems: Problems) -> Table:
    """With ``people`` as numbers, which every row must have."""
    problems += crowd.empty(crowd.given("people"))
    people = crowd.whole_numbers("people", problems)
    problems += crowd.problems(
        ~people.is_between(0, 10**10), "This is no count of people.", "Write 0 or more."
    )
    return crowd.with_columns(people)


def refuse_totals(crowd: Table, site: Site) -> None:
    """A row of totals has the word in place of its zone or times, or has neither."""
    zone, times = pl.col("zone"), pl.col("start", "end")
    named = zone.str.contains(TOTAL) | (are_totals(zone) & pl.col("start").is_null())
    says_so = named & ~zone.str.to_lowercase().is_in([name.lower() for name in site.zones])
    crowd.check(
        pl.any_horizontal(says_so, are_totals(times)) | pl.all_horizontal(pl.col(WINDOW).is_null()),
        "This row looks like a total, not a count in one zone and period.",
        "Remove it: the rows are added up.",
    )


def checked_conditions(table: Table) -> Table:
    """Refuse conditions that have two values at once."""
    names = table.other_columns(WINDOW)
    Problems(problem for name in names for problem in clashes(table, name)).raise_any()
    return table


def with_factors(frame: pl.DataFrame, factors: Sequence[str], *kept: str) -> pl.DataFrame:
    """Only the ``zone``, the ``kept`` columns, and those of the factors that the table has."""
    given = [pl.col(name).str.normalize() for name in factors if name in frame.columns]
    return frame.select("zone", *kept, *map(without_missing, given))


def notes_of(*tables: Table | None) -> list[Note]:
    """The reader's notes on these tables, each with its file's name."""
    return [note for table in filter(None, tables) for note in about(table.path.name, table.notes)]
