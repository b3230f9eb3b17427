"""Slips of coverage: times, places and people that one table has and another lacks.

A gap in a log reads as misses, and a gap in the passes or the crowd reads as false alerts.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import betaln, gammainc

from faceaudit.core.record import MAIN
from faceaudit.core.slips import Slip
from faceaudit.core.transactions import MATED, Transactions
from faceaudit.errors import Problems, refuse
from faceaudit.inputs.subjects import read_subjects
from faceaudit.inputs.tables import ROW, Table
from faceaudit.notes import for_board
from faceaudit.studies.live.alerts import CLOSENESS, KEY, OWN, AlertCounter
from faceaudit.studies.live.clock import HOUR, MINUTE, SECOND
from faceaudit.studies.live.logs import ALERT, WINDOW
from faceaudit.studies.live.options import LiveOptions
from faceaudit.studies.live.trial import Trial

BY_CHANCE, NEVER = 1e-4, 1e-6
"""What sound logs would show less often than this is warned of, and refused."""
_BUSY = 20
"""A log that has none of this many passes or sightings is taken to be missing."""
SIGHTING = "zone", "candidate", (pl.col("time") // MINUTE).alias("_minute")
"""Frames of one face are not separate pieces of evidence."""
_TIME = pl.col("time")
_OUTSIDE = (
    " came where or when the crowd was not counted, in the zone {zones:few}. That can overstate "
    "the false alert rate."
)
_SAME_HOURS = (
    "Make {crowd} and the log cover the same zones and hours, on one clock: check the dates, the "
    "timezone, and the zone and clock_offset of each [[camera]]."
)


def is_volunteer(trial: Trial) -> pl.Expr:
    return pl.col("candidate").is_in(trial.passes["subject"].unique().implode())


def _outside_of(alerts: pl.DataFrame, windows: pl.DataFrame) -> pl.Series:
    """Whether each alert is over a minute from all of its zone's windows."""
    spans = windows.sort("start").select(
        "zone", pl.col("start") - MINUTE, pl.col("end").cum_max().over("zone") + MINUTE
    )
    ordered = alerts.select("zone", "time").with_row_index().sort("time")
    found = ordered.join_asof(
        spans, left_on="time", right_on="start", by="zone", check_sortedness=False
    ).sort("index")
    return (found["time"] > found["end"]).fill_null(True)


def check_crowd(transactions: Transactions, table: Table) -> None:
    """Refuse more false alerts than there were people to raise them."""
    for threshold in transactions.thresholds:
        raised = transactions.accepts(threshold)
        sums = transactions.table.filter(~MATED).select(raised.sum(), pl.col("crowd_passes").sum())
        false, crowd = sums.row(0)
        if false > crowd:
            raise refuse(
                f"There are more false alerts ({false:,} at {threshold:g}) than crowd ({crowd:,}).",
                "Check that the crowd table covers every zone and hour, and the passes and clocks.",
                table.path,
            )


def uncounted_alerts(
    counter: AlertCounter, transactions: Transactions, crowd: Table
) -> Iterator[Slip]:
    """A trial's false alerts at a place or time for which there is no count of the crowd."""
    false = counter.false(counter.false_run())
    raised = transactions.accepts(transactions.thresholds[0])
    outside = false.filter(_outside_of(false, crowd.frame))
    if (counted := outside.filter(raised).height) or outside.height >= 5:
        note = for_board(
            "alerts_outside_crowd",
            ("{n:false alert/false alerts}" if counted else "{n:weak alert/weak alerts}")
            + _OUTSIDE,
            _SAME_HOURS,
            n=counted or outside.height,
            zones=sorted(outside["zone"].unique()),
            crowd=crowd.path.name,
        )
        yield Slip(note, certain=counted >= max(5, false.filter(raised).height / 5))


def deployment_coverage(name: str, alerts: pl.DataFrame, crowd: Table) -> Iterator[Slip]:
    """A deployment's alerts and its crowd should cover the same sites and hours."""
    outside = alerts.filter(_outside_of(alerts, crowd.frame))
    if outside.height:
        most = 2 * outside.height > alerts.height
        note = for_board(
            "alerts_outside_crowd",
            "From row {row} of {table}, {n:alert/alerts}" + _OUTSIDE,
            _SAME_HOURS,
            row=outside[ROW][0],
            table=name,
            n=outside.height,
            zones=sorted(outside["zone"].unique()),
            crowd=crowd.path.name,
        )
        yield Slip(note, certain=most)
        if most:  # A silence would have the same cause.
            return
    if alerts.height > (seen := crowd.frame["people"].sum()):
        yield Slip(
            for_board(
                "more_alerts_than_crowd",
                "There are more alerts ({n:,}) than crowd passes ({seen:,}).",
                "Check the counts in {crowd}.",
                n=alerts.height,
                seen=seen,
                crowd=crowd.path.name,
            )
        )
    yield from _silence(name, alerts, _crowd_as_witness(crowd, alerts))


def _never_named(name: str, log: pl.DataFrame, passes: pl.DataFrame) -> Iterator[Slip]:
    """More volunteers than chance would hide, though some people are missed again and again."""
    candidates = log["candidate"].unique()
    people = passes.group_by("subject").len()
    is_named = pl.col("subject").is_in(candidates.implode())
    named, unnamed = people.filter(is_named), people.filter(~is_named)
    if unnamed.is_empty():
        return
    walked = int(named["len"].sum())
    missed = empty_passes(log, passes.filter(is_named)).height
    rate = min(0.9, (missed + 1) / (walked - named.height + 2))
    a, b = 6 * rate, 6 * (1 - rate)
    expected = np.exp(betaln(a + people["len"].to_numpy(), b) - betaln(a, b)).sum()
    prefixed = candidates.str.extract(r"[\W_](.+)$").is_in(unnamed["subject"].implode()).any()
    rare = gammainc(unnamed.height, expected) < 20 * BY_CHANCE
    if prefixed or rare or (named.is_empty() and people.height >= 3):
        yield Slip(
            for_board(
                "never_named",
                "{table} never names {n:,} of {people:volunteer/volunteers}, so all their passes "
                "are misses.",
                "Check that they were on the watchlist, under the passes' ids.",
                table=name,
                n=unnamed.height,
                people=people.height,
            ),
            certain=named.is_empty() and people.height >= 10,
        )


def empty_passes(log: pl.DataFrame, passes: pl.DataFrame) -> pl.DataFrame:
    """The passes in which no alert names the volunteer."""
    walks = passes.select("zone", "start", "end", candidate="subject").sort("start")
    found = walks.join_asof(
        log.select(*KEY, "time").sort("time"),
        left_on="start",
        right_on="time",
        by=KEY,
        strategy="forward",
        check_sortedness=False,
    )
    return found.filter((found["time"] > found["end"]).fill_null(True)).drop("time")


def log_gaps(options: LiveOptions, counter: AlertCounter) -> Iterator[Slip]:
    """Set each of a trial's logs against all else that shows when people were passing."""
    trial, logs = counter.trial, counter.runs.logs
    walks = trial.passes.select(ROW, *WINDOW, who="subject", n=1)
    passes = _Witness(walks)
    for (watchlist, kind), log in logs.items():
        if log.is_empty():
            continue
        name = getattr(options.watchlists.get(watchlist, options), kind).name
        if kind != "filler_alerts":
            yield from _never_named(name, counter.logs[watchlist, kind], trial.passes)
            yield from _silence(name, log, passes, walks)
        if kind == "cohort_alerts":
            continue
        if trial.crowd:
            crowd = _crowd_as_witness(trial.crowd, log.filter(~is_volunteer(trial)))
            yield from _silence(name, log, crowd, walks)
        seen = log
        if kind == "filler_alerts" and (watchlist, "alerts") in logs:
            # Fillers are on both watchlists, so both runs should name them.
            fillers = logs[watchlist, "alerts"].filter(~is_volunteer(trial))
            seen = pl.concat(one.select("zone", *ALERT) for one in (log, fillers))
        for camera, post in trial.site.cameras.items():
            sightings = seen.filter(zone=post.zone).group_by(SIGHTING)
            rows = sightings.agg(start=_TIME.min(), end=_TIME.max(), n=1).with_columns(
                pl.lit(0).alias(ROW), who="candidate"
            )
            yield from _silence(name, log.filter(camera=camera), _Witness(rows, camera=camera))


class _Witness(NamedTuple):
    """What shows when a log had the chance to alert: passes, the crowd, or others' sightings."""

    rows: pl.DataFrame
    """Windows, each with its row, ``n`` chances, and ``who`` passed if that is known."""
    alerts: pl.DataFrame | None = None
    """For a crowd, its ``alerts`` in each ``zone``. Otherwise a window with an alert counts one."""
    camera: str = ""
    """For sightings, the one camera whose alerts are checked."""
    file: str = ""
    """The name of the crowd's table."""


def _crowd_as_witness(crowd: Table, alerts: pl.DataFrame) -> _Witness:
    rows = crowd.frame.select(ROW, *WINDOW, who=None, n="people").filter(pl.col("n") > 0)
    raised = alerts.select(SIGHTING).unique().group_by("zone").len("alerts")
    return _Witness(rows, raised, file=crowd.path.name)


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
        events = pl.concat([events, passes.select("zone", time="start")])
    days = stretches.with_columns(pl.col("start") - 6 * HOUR, pl.col("end") + 6 * HOUR)
    stretches = stretches.with_columns(whole_day=_alerts_within(days, events)["quiet"])

    chance, n, whole_day = pl.col("chance"), pl.col("n"), pl.col("whole_day")
    if witness.alerts is None:
        missing = (n == witness.rows.height) & (n >= _BUSY)
    else:
        has_hits = passes is not None and log["candidate"].is_in(passes["who"].implode()).any()
        missing = whole_day & (n >= witness.rows["n"].sum() / 8) & has_hits
    is_long = pl.col("end") - pl.col("start") > HOUR
    certain = (whole_day & (chance < BY_CHANCE)) | (is_long & (chance < NEVER**2))
    gaps = stretches.filter((chance < 10 * BY_CHANCE) | missing).with_columns(certain=certain)
    for gap in gaps.sort(~pl.col("certain"), "chance", "start", "zone").head(1).to_dicts():
        when = (
            "from the camera {camera!r} while other cameras or runs raised {n:,} in a row"
            if witness.camera
            else "at all in the zone {zone!r} while {n:,} of the crowd were counted, from row "
            "{row} of {file}"
            if witness.file
            else "at all in the zone {zone!r} during {n:,} passes in a row, from row {row} of the "
            "passes"
        )
        note = for_board(
            "silence",
            "{table} has a gap: no alert " + when + ". If the log does not cover that time, misses "
            "are overstated and false alerts understated.",
            "Export the whole log again, or leave that time out of the other tables.",
            table=name,
            zone=gap["zone"],
            n=gap["n"],
            row=gap[ROW],
            camera=witness.camera,
            file=witness.file,
        )
        # One camera may have been switched off, while the others kept watch.
        yield Slip(note, certain=gap["certain"] and not witness.camera)


def _quiet_stretches(log: pl.DataFrame, witness: _Witness) -> pl.DataFrame:
    """Each run of windows with no alert, and the ``chance`` that a whole log would have one."""
    placed = _alerts_within(witness.rows, log)
    quiet, n, alerts = pl.col("quiet"), pl.col("n"), pl.col("alerts")
    zones = placed.group_by("zone").agg(total=n.sum(), alerts=(~quiet).sum())
    # Someone who is missed once tends to be missed again, so people are counted and not passes.
    chances = pl.col("who").n_unique()
    if witness.alerts is not None:
        zones = zones.drop("alerts").join(witness.alerts, on="zone", how="left").fill_null(0)
        chances = n.sum() / 2  # A crowd's rate of alerts varies, so allow it to halve.
    stretches = (
        placed.filter(quiet)
        .group_by("zone", "after")
        .agg(
            n.sum(),
            pl.col(ROW).sort_by("start", ROW).first(),
            pl.col("start").min(),
            pl.col("end").max(),
            chances=chances,
        )
        .join(zones, on="zone")
    )
    # A zone with nothing to go by is held to half the rate of the others.
    own = (alerts > 0) & (n < pl.col("total"))
    raised, rest, silent = (
        stretches.select(
            pl.when(own).then(alerts).otherwise(zones["alerts"].sum()).cast(float),
            pl.when(own).then("total").otherwise(zones["total"].sum()) - n,
            pl.when(own).then("chances").otherwise(pl.col("chances") / 2),
        )
        .to_numpy()
        .T
    )
    # The hypergeometric chance that every alert falls elsewhere, for each place the gap could be.
    unanswered = np.maximum(rest - raised, 0) + 1
    elsewhere = np.exp(
        betaln(unanswered + silent, raised + 1e-9) - betaln(unanswered, raised + 1e-9)
    )
    return stretches.with_columns(chance=np.minimum(raised + 1, placed.height) * elsewhere)


def _alerts_within(windows: pl.DataFrame, log: pl.DataFrame) -> pl.DataFrame:
    """Windows with how many of their zone's alerts each came ``after``, and if it is ``quiet``."""
    before, until = np.zeros((2, windows.height), np.int64)
    for (zone,), alerts in log.select("zone", "time").group_by("zone"):
        times, here = alerts["time"].sort().to_numpy(), (windows["zone"] == zone).to_numpy()
        before[here] = np.searchsorted(times, windows["start"].to_numpy()[here])
        until[here] = np.searchsorted(times, windows["end"].to_numpy()[here], "right")
    return windows.with_columns(after=before, quiet=before == until)


def unlisted_passes(options: LiveOptions, counter: AlertCounter) -> Iterator[Slip]:
    """False alerts that score as hits do, and name people who seem to be volunteers."""
    trial, runs = counter.trial, counter.runs
    raised = counter.logs[MAIN, "alerts"].filter(runs.sign * runs.thresholds[0] <= CLOSENESS)
    near = ((pl.col("_nearest") - _TIME).abs() <= options.drift_seconds * SECOND).fill_null(False)
    seen = raised.group_by(SIGHTING).agg(CLOSENESS.max(), OWN.any(), near=near.any())
    hits = seen.filter(OWN)["_closeness"]
    if len(hits) < 5:
        return
    false = seen.filter(~OWN, ~pl.col("near")).with_columns(strong=hits.quantile(0.2) <= CLOSENESS)
    subjects = read_subjects(options.subjects, Problems())
    listed = subjects.frame["subject"] if subjects else trial.passes["subject"]
    who, walks = pl.col("candidate"), is_volunteer(trial)
    known = who.is_in(listed.implode()) & ~walks
    again = (pl.col("strong").sum().over(who) >= 2) & (pl.col("strong").mean().over(who) >= 0.5)
    for suspect, fewest, sure, words in (
        (known, 2, 8, "volunteers who have no passes"),
        (walks, 4, 20, "volunteers far from any of their passes"),
        (again & ~walks & ~known, 6, np.inf, "people who have no passes, each several times"),
    ):
        found, rest = false.filter(suspect), false.filter(~(known | walks | again))
        strong = int(found["strong"].sum())
        usual = (int(rest["strong"].sum()) + 0.1) / (rest.height + 1)
        if strong >= max(fewest, found.height / 2) and usual < (0.55 if sure < np.inf else 0.3):
            yield Slip(
                for_board(
                    "unlisted_passes",
                    "{n:false alert/false alerts} name {whom}, and most score as hits do.",
                    "Check that the passes cover every volunteer, day and zone. Add those that are "
                    "missing, or mark these alerts as mated in the corrections.",
                    n=found.height,
                    whom=words,
                ),
                certain=strong >= sure and usual < 0.4,
            )
