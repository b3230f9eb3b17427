"""Slips of coverage: times, places and people that one table has and another lacks, or has twice.

A gap in a log reads as misses, and a gap in the passes or the crowd reads as false alerts. A crowd
that is counted twice reads as too few of them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import betaln, gammainc

from faceaudit.core.slips import Slip
from faceaudit.core.transactions import Transactions
from faceaudit.errors import refuse
from faceaudit.inputs.tables import ROW, Table, without_missing
from faceaudit.inputs.values import are_totals
from faceaudit.stats.coincidence import agreement
from faceaudit.studies.live.alert_counts import KEY, AlertCounter, places_in
from faceaudit.studies.live.logs import DEPLOYMENT_COLUMNS
from faceaudit.studies.live.options import LiveOptions, Run
from faceaudit.studies.live.site import HOUR, MINUTE, TIME, WINDOW, value_at

BY_CHANCE, NEVER = 1e-4, 1e-6
"""What sound logs would show less often than this is warned of, and refused."""
SIGHTING = "zone", "candidate", (TIME // MINUTE).alias("_minute")
"""Frames of one face are not separate pieces of evidence."""
_BUSY = 20
"""A log that has none of this many passes or sightings is taken to be missing."""
_UNCOUNTED = (
    " came where or when the crowd was not counted, in the zone {zones:few}. That can overstate "
    "the false alert rate."
)
_ALIGN = (
    "Make {crowd} and the log cover the same zones and hours, on one clock: check the dates, the "
    "timezone, and the zone and clock_offset of each [[camera]]."
)


def trial_coverage(
    options: LiveOptions, counter: AlertCounter, main: Transactions
) -> Iterator[Slip]:
    """A trial's logs, passes and crowd should cover the same zones, hours and volunteers."""
    for run, path in options.alert_logs.items():
        yield from _gaps(path.name, run, counter)
    if (crowd := counter.trial.crowd) is None:
        return
    false, seen = counter.false(counter.false_run()), crowd.frame["people"].sum()
    for threshold in main.thresholds:
        if (n := false.filter(main.accepts(threshold)).height) > seen:
            what = f"There are more false alerts ({n:,} at {threshold:g}) than crowd ({seen:,})."
            fix = "Check that this table covers every zone and hour, and the passes and clocks."
            raise refuse(what, fix, crowd.path)
    outside, raised = _outside(false, crowd), main.accepts(main.thresholds[0])
    if n := outside.filter(raised).height:
        what = "{n:false alert/false alerts}" + _UNCOUNTED
        certain = n >= max(5, false.filter(raised).height / 5)
        outside = outside.filter(raised)
    elif (n := outside.height) >= 5:
        what, certain = "{n:weak alert/weak alerts}" + _UNCOUNTED, False
    else:
        return
    zones, name = outside["zone"].unique().sort(), crowd.path.name
    yield Slip.of(
        "alerts_outside_crowd", what, _ALIGN, certain=certain, n=n, zones=zones, crowd=name
    )


def deployment_coverage(name: str, alerts: pl.DataFrame, crowd: Table | None) -> Iterator[Slip]:
    """A deployment's alerts and its crowd should cover the same sites and hours."""
    if alerts.is_empty():
        yield _empty(name)
    if alerts.is_empty() or crowd is None:
        return
    if (outside := _outside(alerts, crowd)).height:
        most = 2 * outside.height > alerts.height
        yield Slip.of(
            "alerts_outside_crowd",
            "From row {row} of {table}, {n:alert/alerts}" + _UNCOUNTED,
            _ALIGN,
            certain=most,
            row=outside[ROW][0],
            table=name,
            n=outside.height,
            zones=outside["zone"].unique().sort(),
            crowd=crowd.path.name,
        )
        if most:  # A silence would have the same cause.
            return
    if (n := alerts.height) > (seen := crowd.frame["people"].sum()):
        what = "There are more alerts ({n:,}) than crowd passes ({seen:,})."
        fix, table = "Check the counts in {table}.", crowd.path.name
        yield Slip.of("more_alerts_than_crowd", what, fix, n=n, seen=seen, table=table)
    yield from _silence(name, alerts, _crowd_as_witness(crowd, alerts))


def _outside(alerts: pl.DataFrame, crowd: Table) -> pl.DataFrame:
    """The alerts that are over a minute from every count of the crowd in their zone."""
    counts = crowd.frame.with_columns(
        pl.col("start") - MINUTE, pl.col("end") + MINUTE, _counted=pl.lit("yes")
    )
    return alerts.filter(value_at(alerts, TIME, counts, "_counted").is_null())


# Gaps in a log


def _empty(name: str) -> Slip:
    fix = "Check that the whole log was exported."
    return Slip.of("empty_log", "{table} holds no alerts.", fix, table=name)


def _gaps(name: str, run: Run, counter: AlertCounter) -> Iterator[Slip]:
    """Set one of a trial's logs against all else that shows when people were passing."""
    trial, logs, (watchlist, kind) = counter.trial, counter.runs.logs, run
    if (log := logs[run]).is_empty():
        yield from [_empty(name)] * (kind != "filler_alerts")
        return
    walks = trial.passes.select(ROW, *WINDOW, who="subject", n=1)
    if kind != "filler_alerts":
        yield from _never_named(name, counter.logs[run], trial.passes)
        yield from _silence(name, log, _Witness(walks), walks)
    if kind == "cohort_alerts":
        return
    if trial.crowd:
        crowd = _crowd_as_witness(trial.crowd, log.filter(~trial.is_volunteer))
        yield from _silence(name, log, crowd, walks)
    seen = log.select(*KEY, "time")
    if kind == "filler_alerts" and (watchlist, "alerts") in logs:
        # Fillers are on both watchlists, so both runs should name them.
        seen = seen.vstack(logs[watchlist, "alerts"].filter(~trial.is_volunteer)[seen.columns])
    sightings = seen.group_by(SIGHTING).agg(start=TIME.min(), end=TIME.max(), n=1)
    sightings = sightings.with_columns(pl.lit(0).alias(ROW), who="candidate")
    for camera in trial.site.cameras.values():
        others = _Witness(sightings.filter(zone=camera.zone), camera.name)
        # One camera may have been switched off while the others kept watch, so this only warns.
        yield from (Slip(s.note) for s in _silence(name, log.filter(camera=camera.name), others))


def _never_named(name: str, log: pl.DataFrame, passes: pl.DataFrame) -> Iterator[Slip]:
    """More volunteers than chance would hide, though some people are missed again and again."""
    candidates = log["candidate"].unique()
    people = passes.group_by("subject").len()
    is_named = pl.col("subject").is_in(candidates.implode())
    named, unnamed = people.filter(is_named), people.filter(~is_named)
    if unnamed.is_empty():
        return
    missed = empty_passes(log, passes.filter(is_named)).height
    rate = min(0.9, (missed + 1) / (int(named["len"].sum()) - named.height + 2))
    a, b = 6 * rate, 6 * (1 - rate)  # People's own rates of misses follow a beta distribution.
    expected = np.exp(betaln(a + people["len"].to_numpy(), b) - betaln(a, b)).sum()
    prefixed = candidates.str.extract(r"[\W_](.+)$").is_in(unnamed["subject"].implode()).any()
    rare = gammainc(unnamed.height, expected) < 20 * BY_CHANCE
    if prefixed or rare or (named.is_empty() and people.height >= 3):
        what = "{table} never names {n:,} of {of:volunteer/volunteers}, so their passes are misses."
        fix = "Check that they were on the watchlist, under the passes' ids."
        certain, n = named.is_empty() and people.height >= 10, unnamed.height
        yield Slip.of("never_named", what, fix, certain=certain, table=name, n=n, of=people.height)


def empty_passes(log: pl.DataFrame, passes: pl.DataFrame) -> pl.DataFrame:
    """The passes in which no alert names the volunteer."""
    walks = passes.select(*WINDOW, candidate="subject")
    first, stop = places_in(log, walks, *KEY)
    return walks.filter(first == stop)


class _Witness(NamedTuple):
    """What shows when a log had the chance to alert: passes, the crowd, or others' sightings."""

    rows: pl.DataFrame
    """Windows, each with its row, ``n`` chances, and ``who`` passed if that is known."""
    name: str = ""
    """Of the crowd's table, or of the camera that others' sightings bear witness against."""
    alerts: pl.DataFrame | None = None
    """For a crowd, its ``alerts`` in each ``zone``. Otherwise a window with an alert counts one."""


def _crowd_as_witness(crowd: Table, alerts: pl.DataFrame) -> _Witness:
    rows = crowd.frame.select(ROW, *WINDOW, who=None, n="people").filter(pl.col("n") > 0)
    raised = alerts.select(SIGHTING).unique().group_by("zone").len("alerts")
    return _Witness(rows, crowd.path.name, raised)


def _silence(
    name: str, log: pl.DataFrame, witness: _Witness, passes: pl.DataFrame | None = None
) -> Iterator[Slip]:
    """The one rule for a gap in a log: a stretch with no alert that chance does not explain.

    A log with few alerts gives no rate to judge by. So it is also warned of if it has nothing for a
    busy witness, or for a large part of the crowd on a day without volunteers' ``passes``.
    """
    if witness.rows.is_empty() or (stretches := _quiet_stretches(log, witness)).is_empty():
        return
    events = log.select("zone", "time")
    if passes is not None:
        events = events.vstack(passes.select("zone", time="start"))
    days = stretches.with_columns(pl.col("start") - 6 * HOUR, pl.col("end") + 6 * HOUR)
    first, stop = places_in(events, days, "zone")
    chance, n, whole_day = pl.col("chance"), pl.col("n"), pl.lit(first == stop)
    if witness.alerts is None:
        missing = (n == witness.rows.height) & (n >= _BUSY)
    else:
        has_hits = passes is not None and log["candidate"].is_in(passes["who"].implode()).any()
        missing = whole_day & (n >= witness.rows["n"].sum() / 8) & has_hits
    is_long = pl.col("end") - pl.col("start") > HOUR
    certain = (whole_day & (chance < BY_CHANCE)) | (is_long & (chance < NEVER**2))
    gaps = stretches.with_columns(certain=certain).filter((chance < 10 * BY_CHANCE) | missing)
    what = "{table} has a gap: no alert "
    if witness.alerts is not None:
        what += "at all in the zone {zone!r} while {n:,} of the crowd were counted, "
        what += "from row {row} of {name}."
    elif passes is not None:
        what += "at all in the zone {zone!r} during {n:,} passes in a row, "
        what += "from row {row} of the passes."
    else:
        what += "from the camera {name!r} while other cameras or runs raised {n:,} in a row."
    what += " If the log does not cover that time, misses are overstated and false alerts "
    what += "understated."
    fix = "Export the whole log again, or leave that time out of the other tables."
    for gap in gaps.sort(~pl.col("certain"), "chance", "start", "zone").head(1).to_dicts():
        facts = {"zone": gap["zone"], "n": gap["n"], "row": gap[ROW], "name": witness.name}
        yield Slip.of("silence", what, fix, certain=gap["certain"], table=name, **facts)


def _quiet_stretches(log: pl.DataFrame, witness: _Witness) -> pl.DataFrame:
    """Each run of windows with no alert, and the ``chance`` that a whole log would have one."""
    first, stop = places_in(log, witness.rows, "zone")
    placed = witness.rows.with_columns(next_alert=first, quiet=first == stop)
    quiet, n, alerts = pl.col("quiet"), pl.col("n"), pl.col("alerts")
    zones = placed.group_by("zone").agg(total=n.sum(), alerts=(~quiet).sum())
    # Someone who is missed once tends to be missed again, so people are counted and not passes.
    chances = pl.col("who").n_unique()
    if witness.alerts is not None:
        zones = zones.drop("alerts").join(witness.alerts, on="zone", how="left").fill_null(0)
        chances = n.sum() / 2  # A crowd's rate of alerts varies, so allow it to halve.
    span = pl.col(ROW).sort_by("start", ROW).first(), pl.min("start"), pl.max("end")
    runs = placed.filter(quiet).group_by("zone", "next_alert")
    stretches = runs.agg(n.sum(), *span, chances=chances).join(zones, on="zone")
    # A zone with nothing to go by is held to half the rate of the others.
    own = (alerts > 0) & (n < pl.col("total"))
    evidence = stretches.select(
        pl.when(own).then(alerts).otherwise(zones["alerts"].sum()).cast(float),
        pl.when(own).then("total").otherwise(zones["total"].sum()) - n,
        pl.when(own).then("chances").otherwise(pl.col("chances") / 2),
    )
    raised, rest, silent = evidence.to_numpy().T
    # The hypergeometric chance that every alert falls elsewhere, for each place the gap could be.
    unanswered = np.maximum(rest - raised, 0) + 1
    elsewhere = betaln(unanswered + silent, raised + 1e-9) - betaln(unanswered, raised + 1e-9)
    return stretches.with_columns(chance=np.minimum(raised + 1, placed.height) * np.exp(elsewhere))


# A crowd that is counted twice

_PERIOD = (*WINDOW, "_typed")
"""``_typed`` tells apart a deployment's hours that were widened to days, or sites made one."""
_PEOPLE = pl.col("people")


def counted_twice(crowd: Table) -> Iterator[Slip]:
    """The one rule for a crowd: its rows are added up, so no two may hold the same people.

    Rows that may do so close every gate. They are refused if their sums bear that out.
    """
    frame = crowd.frame.with_columns(crowd.text("_typed"))
    labels = crowd.other_columns([*WINDOW, "people"])
    attributes = crowd.other_columns(DEPLOYMENT_COLUMNS)
    signs = [*_repeats(frame, labels), *_second_splits(frame, attributes)]
    # An hour may end as the next begins, and a tally may have a row for each person.
    early = pl.col("start") < pl.col("end").cum_max().shift()
    overlaps = early.over("zone", "_typed", *attributes, order_by="start") & (_PEOPLE > 1)
    signs.append((frame.filter(overlaps)[ROW], False))
    if found := [(rows.min(), certain) for rows, certain in signs if len(rows)]:
        row, certain = max(found, key=lambda sign: sign[1])
        what = (
            "{table} may give the same people twice: rows seem to overlap, repeat or total others, "
            "from row {row}. People counted twice understate the false alert rate."
        )
        fix = (
            "All rows are added up, so remove totals and copies. Keep one breakdown, or give a row "
            "for each combination of groups."
        )
        facts = {"table": crowd.path.name, "row": row}
        yield Slip.of("crowd_counted_twice", what, fix, certain=certain, closes_gates=True, **facts)


def _repeats(crowd: pl.DataFrame, labels: list[str]) -> Iterator[tuple[pl.Series, bool]]:
    """The rows that may be copies or totals, by each sign, and whether that sign is certain."""
    row, alike = pl.struct(*_PERIOD, "people", *labels), labels or "zone"
    again = ~row.is_first_distinct() & (_PEOPLE > 1)
    total = pl.any_horizontal(False, *map(are_totals, map(pl.col, labels))).fill_null(False)
    named = total & _PEOPLE.ge(_PEOPLE.filter(~total).max().over(_PERIOD))
    # A site may be called All Saints, so its name alone is not enough.
    site, twice = are_totals(pl.col("zone")), 2 * _PEOPLE.sum().over("zone")
    all_sites = site & ~site.all() & (twice >= _PEOPLE.sum())
    half = (_PEOPLE.sum() == 2 * _PEOPLE) & (pl.len() > 2) & (_PEOPLE >= 20)
    crowd = crowd.with_columns(_half=half.over(_PERIOD), _parts=_parts_summed(crowd, labels))
    for suspect, sure in (
        (again, row.is_duplicated().all() & (again.sum() >= 2)),
        (named, True),
        (all_sites, twice == _PEOPLE.sum()),
        (pl.col("_half").all().over(alike), pl.len().over(alike) >= 3),
        (pl.col("_parts") > 0, pl.col("_parts") >= 3),
    ):
        found = crowd.with_columns(_sure=sure).filter(suspect)
        yield found[ROW], found["_sure"].any()


def _parts_summed(crowd: pl.DataFrame, labels: list[str]) -> pl.Series:
    """For each row, how many shorter rows within its window it is the sum of, or 0."""
    start, end, people = (crowd[name].to_numpy() for name in ("start", "end", "people"))
    zone = crowd["zone"].rank("dense").to_numpy()
    group = crowd.select("zone", *labels).to_struct().rank("dense").to_numpy()
    windows = crowd.select(WINDOW).unique().sort("end", "start", descending=[False, True])
    spanning = windows.filter(pl.col("start") <= pl.col("start").cum_max().shift().over("zone"))
    rows = crowd.select(WINDOW).with_row_index().join(spanning, on=WINDOW, how="semi")["index"]
    parts = np.zeros(crowd.height, int)
    for at in rows.sort().head(500):
        within = (start >= start[at]) & (end <= end[at]) & (end - start < end[at] - start[at])
        for same in (within & (group == group[at]), within & (zone == zone[at]), within):
            if same.sum() >= 2 and people[same].sum() == people[at] > 0:
                parts[at] = same.sum()
    return pl.Series(parts)


def _second_splits(crowd: pl.DataFrame, attributes: list[str]) -> Iterator[tuple[pl.Series, bool]]:
    """As `_repeats`, for one period's people in two breakdowns, such as ethnicity and gender.

    With a column for each, no row has all the period's columns filled. However they are laid out,
    the two add up alike, more often than chance explains.
    """
    # A tally may rightly have a row for each person, with whatever could be seen of them.
    crowd = crowd.filter(_PEOPLE.max().over(_PERIOD) > 1)
    filled = [
        without_missing(one).is_not_null() & ~are_totals(one) for one in map(pl.col, attributes)
    ]
    has_all = pl.all_horizontal(True, *(one | ~one.any() for one in filled))
    yield crowd.filter(~has_all.any().over(_PERIOD))[ROW], True
    for order in ([ROW], [*filled, ROW]):
        periods = crowd.sort(order).group_by(_PERIOD, maintain_order=True).agg(ROW, "people")
        found = agreement([(0, n) for n in own] for own in periods["people"].to_list())
        if found and (found.beyond_chance or found.everywhere):
            yield periods[ROW][found.block].slice(found.row, 1), found.beyond_chance
