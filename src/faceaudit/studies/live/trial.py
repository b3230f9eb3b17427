"""A trial with volunteers: its passes, crowd, conditions and corrections, checked together."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from faceaudit.core.groups import factors_of
from faceaudit.core.provenance import Origin
from faceaudit.core.record import MAIN
from faceaudit.core.slips import Slip
from faceaudit.errors import Problem, Problems
from faceaudit.inputs.subjects import check_listed, join_attributes, label_key, read_subjects
from faceaudit.inputs.tables import ROW, Table, about, without_missing
from faceaudit.memory import Input
from faceaudit.notes import Note
from faceaudit.studies.live import logs
from faceaudit.studies.live.clock import SECOND, Clock
from faceaudit.studies.live.logs import ALERT, WINDOW, Post, Site
from faceaudit.studies.live.options import LiveOptions

MIDDLE = (pl.col("start") + pl.col("end")) // 2


def check_conditions(conditions: Table, problems: Problems) -> None:
    for name in conditions.other_columns(WINDOW):
        spells = _spells(conditions, name)
        value, end = label_key(pl.col(name)), pl.col("end")
        latest = end.cum_max()
        holding = pl.when(end == latest).then(value).forward_fill()
        clash = ((pl.col("start") < latest.shift()) & (value != holding.shift())).over("zone")
        problems += Table(conditions.path, spells).problems(
            clash,
            f"Another row gives this zone a different {name} for part of this time.",
            "Keep one value for each moment.",
        )


def with_conditions(rows: pl.DataFrame, moment: pl.Expr, conditions: Table | None) -> pl.DataFrame:
    """``rows`` with the conditions at ``moment``, where they have none of their own."""
    if conditions is None:
        return rows
    moments = rows.select("zone", _moment=moment).with_row_index("_at").sort("_moment")
    for name in conditions.other_columns(WINDOW):
        spells = _spells(conditions, name).select(
            "zone", "start", name, _until=pl.col("end").cum_max().over("zone")
        )
        found = moments.join_asof(
            spells, left_on="_moment", right_on="start", by="zone", check_sortedness=False
        ).sort("_at")
        value = found.select(pl.when(pl.col("_moment") <= pl.col("_until")).then(name)).to_series()
        rows = rows.with_columns(rows[name].fill_null(value) if name in rows.columns else value)
    return rows


def split_crowd(crowd: pl.DataFrame, conditions: Table | None) -> pl.DataFrame:
    """Counts that span a change of conditions, shared out by time as if the flow were even."""
    if conditions is None:
        return crowd
    changes = {
        zone: np.unique(spells.select("start", "end").to_numpy())
        for (zone,), spells in conditions.frame.group_by("zone")
    }
    pieces = []
    for at, (zone, start, end, people) in enumerate(crowd.select(*WINDOW, "people").iter_rows()):
        times = changes.get(zone, np.empty(0, np.int64))
        inside = times[np.searchsorted(times, start, "right") : np.searchsorted(times, end)]
        edges = [start, *inside.tolist(), end]
        passed = [0, *(round(people * (t - start) / (end - start)) for t in edges[1:-1]), people]
        pieces += [(at, edges[i], edges[i + 1], n) for i, n in enumerate(np.diff(passed).tolist())]
    cut = pl.DataFrame(pieces, dict.fromkeys(["_at", "start", "end", "people"], int), orient="row")
    return crowd[cut["_at"]].with_columns(*cut.drop("_at"))


def _spells(conditions: Table, name: str) -> pl.DataFrame:
    given = conditions.frame.select(*WINDOW, ROW, without_missing(pl.col(name)))
    return given.drop_nulls(name).sort("start", "end")


_FURTHEST = 15 * 60 * SECOND
"""Logs further apart than this are on different clocks. A short log may just miss by less."""

_TAKEN = (*ALERT, "people", "flag", "outcome")
"""Columns of the logs and the review sheet, which hold the factors beside them."""

Span = tuple[int, int]


@dataclass(frozen=True)
class Trial:
    """``passes`` have their subjects' attributes and their conditions."""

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


def site_of(options: LiveOptions) -> Site:
    problems, study = Problems(), options.study or Path()
    clock = Clock(options.timezone)
    cameras: dict[str, Post] = {}
    zones: dict[str, str] = {}
    names: dict[str, str] = {}
    for camera in options.camera:
        zone = zones.setdefault(logs.place_key(camera.zone), camera.zone)
        post = Post(zone, round(camera.clock_offset * SECOND), camera.timezone)
        # A camera may be listed once for each of its video files.
        name = names.setdefault(logs.place_key(camera.name), camera.name)
        if cameras.setdefault(name, post) != post or name != camera.name:
            what = f"The camera {camera.name!r} is listed twice, and not alike."
            problems.append(Problem(what, "Give each camera its own name.", options.study))
    if options.start is not None:
        clock.start = clock.moment(options.start, "start", study, problems)
    elif dated := [c for c in options.camera if not isinstance(c.start, float | None)]:
        clock.start = min(
            replace(clock, timezone=c.timezone or clock.timezone).moment(
                c.start, "start", study, problems
            )
            or 0
            for c in dated
        )
    problems.raise_any()
    return Site(cameras, clock)


def read_trial(options: LiveOptions, site: Site) -> Trial:
    problems = Problems()
    passes, crowd, conditions, corrections = (
        problems.attempt(partial(read, path, site)) if path else None
        for read, path in (
            (partial(logs.read_passes, seconds=options.pass_seconds), options.passes),
            (logs.read_crowd, options.crowd),
            (logs.read_conditions, options.conditions),
            (logs.read_corrections, options.corrections),
        )
    )
    subjects = read_subjects(options.subjects, problems)
    if passes and subjects:
        check_listed(passes, subjects, problems)
    if conditions:
        check_conditions(conditions, problems)
    environment = [*(conditions.other_columns(WINDOW) if conditions else []), *options.environment]
    problems.extend(
        Problem(
            f"{factor!r} cannot be a factor: a log or the review sheet uses that name itself.",
            "If it is a column of your own, rename it. To compare places, group by zone.",
            options.study,
        )
        for factor in factors_of([*options.by, *options.adjust_for, *environment])
        if factor in _TAKEN
    )
    site.clock.check(problems)
    problems.raise_any()
    assert passes is not None
    for table in filter(None, (crowd, conditions)):
        check_overlap(table.path, span_of(table.frame), span_of(passes.frame), problems)
    walked = replace(passes, frame=with_conditions(passes.frame, MIDDLE, conditions))
    joined = join_attributes(walked, subjects, ("subject", "start", "end"), problems)
    problems.raise_any()
    notes = [
        note
        for table in filter(None, (passes, crowd, conditions, corrections))
        for note in about(table.path.name, table.notes)
    ]
    return Trial(
        site,
        joined.frame,
        joined.attributes,
        list(dict.fromkeys(environment)),
        crowd,
        conditions,
        corrections,
        [*notes, *joined.notes],
    )


def span_of(frame: pl.DataFrame, start: str = "start", end: str = "end") -> Span:
    first, last = frame.select(first=pl.col(start).min(), last=pl.col(end).max()).row(0)
    return first, last


def check_overlap(path: Input, own: Span, passes: Span, problems: Problems) -> None:
    late, early = own[0] - passes[1], passes[0] - own[1]
    if max(late, early) > _FURTHEST:
        apart = (
            f"{max(late, early) / SECOND / 3600:,.1f} hours {'later' if late > 0 else 'earlier'}"
        )
        problems.append(
            Problem(
                f"These times never overlap those of the passes: they are {apart}.",
                "Check the dates, and the study file's timezone, start and clock_offset.",
                path,
            )
        )


Run = tuple[str, str]
"""A watchlist's name, and one of ``RUNS``."""


@dataclass(frozen=True, eq=False)
class AlertLogs:
    logs: dict[Run, pl.DataFrame]
    thresholds: list[float]
    lower_is_closer: bool
    logged_from: float
    origin: Origin
    sizes: dict[Run, int] = field(default_factory=dict)
    tracks: dict[str, int] = field(default_factory=dict)
    crowd: pl.DataFrame | None = None
    """An estimate from the tracks."""
    lost: pl.Series | None = None
    """For each pass, why the footage does not show it."""
    unenrolled: list[str] | None = None
    """The volunteers with no usable reference; None where a vendor did the enrolling."""
    pictures: dict[tuple[str, int, str], bytes] = field(default_factory=dict)
    """Only under review: each alert's face, by its camera, logged time and candidate."""
    slips: list[Slip] = field(default_factory=list)

    @property
    def sign(self) -> int:
        return -1 if self.lower_is_closer else 1


def log_name(run: Run) -> str:
    watchlist, kind = run
    return kind if watchlist == MAIN else f"{kind}.{watchlist}"
