"""Signs that a live trial's logs do not fit each other, or the study file.

A deployment's records, put through the checks of a trial that has no passes.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import betaln, gammainc, ndtr

from faceaudit.core.record import MAIN
from faceaudit.core.slips import Slip
from faceaudit.core.transactions import MATED, Transactions
from faceaudit.errors import Problems, refuse
from faceaudit.inputs.subjects import read_subjects
from faceaudit.inputs.tables import ROW, Table
from faceaudit.inputs.values import DAY, TOTAL, are_totals
from faceaudit.notes import Note, for_board
from faceaudit.studies.live.clock import SECOND
from faceaudit.studies.live.counting import CLOSENESS, KEY, OWN, assign
from faceaudit.studies.live.deployment_records import COLUMNS
from faceaudit.studies.live.logs import ALERT, WINDOW, Site
from faceaudit.studies.live.metrics import ALERTS, OUTCOME
from faceaudit.studies.live.options import Doubt, LiveOptions
from faceaudit.studies.live.transactions import AlertCounter
from faceaudit.studies.live.trial import Run, Trial
from faceaudit.text import listing

_BY_CHANCE, _NEVER = 1e-4, 1e-6
"""What sound logs would show less often than this is warned of, and refused."""
_MINUTE, _HOUR = 60 * SECOND, 3600 * SECOND
_BUSY = 20
_SIGHTING = "zone", "candidate", (pl.col("time") // _MINUTE).alias("_minute")
"""Frames of one face are not separate pieces of evidence."""
_TIME = pl.col("time")

Times = NDArray[np.int64]


def log_slips(options: LiveOptions, trial: Trial, logs: Mapping[Run, Table]) -> list[Slip]:
    """What spoils every count, and so is sought in a vendor's logs before anything is counted."""
    found: list[Slip] = []
    for (_, kind), log in logs.items():
        if log.frame.is_empty():
            continue
        alerts = assign(log.frame.select("zone", *ALERT), trial.passes)
        found += doubt(options, "totals", _spare_alerts(log))
        clocks = list(_clocks(alerts, trial, log.path.name))
        if trial.crowd and not alerts["_own"].any() and not clocks:
            clocks += clock_by_crowd(alerts, trial, trial.crowd, log.path.name)
        found += doubt(options, "clocks", clocks)
        if kind != "cohort_alerts":
            found += score_slips(options, log, trial, kind)
    return found


def live_slips(
    options: LiveOptions, counter: AlertCounter, transactions: Transactions, factors: list[str]
) -> list[Slip]:
    """The slips of `log_slips`, and those that show once the alerts are counted."""
    trial, alerts = counter.trial, counter.logs[MAIN, "alerts"]
    found = list(counter.runs.slips)
    if not options.alerts:
        clocks = (replace(slip, certain=False) for slip in _clocks(alerts, trial, "the video"))
        found += clocks
    elif not found:  # A wrong clock or scale would be mistaken for these.
        found += doubt(options, "passes", _unlisted_passes(options, counter))
    found += doubt(options, "totals", _spare_passes(options, trial))
    if options.alerts:
        found += doubt(options, "coverage", _gaps(options, counter))
    if trial.crowd:
        _check_crowd(transactions, trial.crowd)
        found += doubt(options, "coverage", _uncounted(counter, transactions, trial.crowd))
        found += doubt(options, "totals", counted_twice(trial.crowd))
        perceived = [factor for factor in factors if factor not in trial.occasion]
        found += doubt(options, "labels", other_codes(transactions, perceived))
    return found


def label_notes(transactions: Transactions, factors: list[str]) -> Iterator[Note]:
    """Labels that review left empty. They are no slip, and the ranges allow for them."""
    strangers = transactions.table.filter(~MATED)
    for factor in factors:
        counted = strangers.filter(pl.col("crowd_passes") > 0)[factor]
        if 0 < counted.count() < len(counted):
            yield (
                for_board(
                    "unlabelled_crowd",
                    "Part of the crowd has no {factor}, which can overstate a group's false alert "
                    "rate.",
                    factor=factor,
                )
            )
        groups = strangers.filter(transactions.accepts(transactions.thresholds[0]))[factor]
        if counted.count() and 0 < groups.count() < len(groups):
            yield (
                for_board(
                    "unlabelled_alerts",
                    "{n:false alert/false alerts} had no {factor}. Each group's range allows for "
                    "all of them being its own.",
                    n=groups.null_count(),
                    factor=factor,
                )
            )


def doubt(options: LiveOptions, kind: Doubt, slips: Iterable[Slip]) -> Iterator[Slip]:
    """Every refusal has a way on, for someone who means it."""
    for slip in slips:
        if slip.certain and kind not in options.confirmed:
            advice = (
                slip.note.advice
                + ' If it is right as it is, add confirmed = ["{check}"] to the study file.'
            )
            facts = {**slip.note.facts, "check": kind}
            yield replace(slip, note=replace(slip.note, advice=advice, facts=facts))
        else:
            yield replace(slip, certain=False)


def _is_volunteer(trial: Trial) -> pl.Expr:
    return pl.col("candidate").is_in(trial.passes["subject"].unique().implode())


# Scores


def score_slips(options: LiveOptions, log: Table, trial: Trial, kind: str) -> Iterator[Slip]:
    slips = list(_scale(options, log)) or _direction(options, log, trial, kind)
    return doubt(options, "scores", slips)


def _scale(options: LiveOptions, log: Table) -> Iterator[Slip]:
    """Quantiles are used, since a placeholder for a failed comparison can be 0 or enormous."""
    size = pl.col("score").abs()
    usual = pl.len(), size.quantile(0.25, "higher").alias("low"), size.quantile(0.8, "higher")
    cameras = log.frame.group_by("camera").agg(*usual).filter(pl.col("len") >= 5).sort("camera")
    for camera, _, low, high in [(None, *log.frame.select(usual).row(0)), *cameras.rows()]:
        for threshold in filter(None, options.threshold):
            if high and (apart := max(low / abs(threshold), abs(threshold) / high)) > 6:
                yield Slip(
                    for_board(
                        "threshold_scale",
                        "A threshold of {threshold:g} is on the wrong scale: most scores in {table}"
                        + (" on the camera {camera!r}" if camera else "")
                        + " lie from {low:g} to {high:g}.",
                        "Give the thresholds and every score in one unit.",
                        threshold=threshold,
                        table=log.path.name,
                        camera=camera or "",
                        low=low,
                        high=high,
                    ),
                    certain=apart > 20,
                )
                return


def _direction(options: LiveOptions, log: Table, trial: Trial, kind: str) -> Iterator[Slip]:
    """True alerts score better than false ones, and a log holds what came near to passing."""
    sign = -1 if options.lower_is_closer else 1
    mated = _is_volunteer(trial)
    if trial.passes.is_empty() and "outcome" in log.frame.columns:
        outcome = pl.col("outcome").str.to_lowercase()
        mated = pl.when(outcome.is_in(["mated", "false"])).then(outcome == "mated")
    seen = log.frame.group_by(_SIGHTING).agg(
        pl.col("score").median() * sign, best=(sign * pl.col("score")).max(), mated=mated.max()
    )
    closer = "Lower" if sign < 0 else "Higher"
    fix = (
        "If they are similarities, set lower_is_closer = false."
        if sign < 0
        else "If they are distances, set lower_is_closer = true."
    )
    known = seen.drop_nulls("mated")
    true, false = known.filter(MATED).height, known.filter(~MATED).height
    judged = seen.filter(MATED) if true >= 5 else seen
    better = 0.5
    if true and false:  # Mann and Whitney's test.
        ranks = known.select(pl.col("score").rank().filter(MATED).sum()).item()
        better = (ranks - true * (true + 1) / 2) / (true * false)
        chance = ndtr((better - 0.5) * np.sqrt(12 * true * false / (true + false + 1)))
        if better < 0.3 and chance < 30 * _BY_CHANCE:
            yield Slip(
                for_board(
                    "scores_reversed",
                    "{closer} scores were taken as closer, but in {table} true alerts score worse "
                    "than false ones.",
                    fix,
                    closer=closer,
                    table=log.path.name,
                ),
                certain=better < 0.15 and chance < _BY_CHANCE,
            )
            return
    if not options.threshold:
        return
    passed = judged.filter(pl.col("best") >= sign * options.threshold[0]).height
    few = 0.1 * judged.height if true >= 5 else 0
    if kind == "alerts" and judged.height >= 5 and passed <= few and better < 0.7:
        yield Slip(
            for_board(
                "few_alerts_pass",
                "{closer} scores were taken as closer, and {few} of those in {table} pass the "
                "threshold {threshold:g}.",
                fix,
                closer=closer,
                few="few" if passed else "none",
                table=log.path.name,
                threshold=options.threshold[0],
            )
        )


# Clocks


class _Shift(NamedTuple):
    ahead: int
    chance: float


def _clocks(alerts: pl.DataFrame, trial: Trial, name: str) -> Iterator[Slip]:
    """Cameras whose alerts would fall in the passes that they miss, were their clocks moved."""
    named = alerts.drop_nulls("_nearest").select(*KEY, "camera", "time", OWN)
    left = set(named["camera"].unique())
    everyone = set(left)
    strays = named.group_by("camera").agg((~OWN).sum()).filter(OWN >= 3)["camera"].sort()
    for cameras in [*({camera} for camera in strays), left]:
        part = named.filter(pl.col("camera").is_in(list(cameras & left)))
        if not (shift := _best_shift(part, trial.passes)):
            continue
        moved = named.with_columns(_TIME - shift.ahead, before=OWN).drop("_own")
        sums = assign(moved, trial.passes).group_by("camera").agg(pl.col("before", "_own").sum())
        mended = left & set(sums.filter(pl.col("before") < OWN)["camera"])
        before, after = sums.filter(pl.col("camera").is_in(list(cameras))).sum().row(0)[1:]
        whole = shift.ahead % (15 * _MINUTE) == 0
        if whole and before > 0.2 * after and not _keeps_hits(part, trial, shift.ahead):
            yield Slip(
                for_board(
                    "clock_changed",
                    "Part of {table} is {by} on the camera {cameras:few}.",
                    "If the clocks changed, give that camera the timezone that it logs in.",
                    table=name,
                    by=_by(shift.ahead),
                    cameras=sorted(cameras),
                )
            )
            left -= cameras
        elif mended and (whole or after > 1.5 * before):
            yield Slip(
                for_board(
                    "clock_offset",
                    "In {table}, the camera {cameras:few} is {by}: moved by that, its alerts fall "
                    "in the volunteers' passes.",
                    "{offsets}",
                    table=name,
                    cameras=sorted(mended),
                    by=_by(shift.ahead),
                    offsets=_offsets(
                        trial, trial.site.cameras if mended == everyone else mended, shift.ahead
                    ),
                ),
                certain=shift.chance < _NEVER and after > 2 * before,
            )
            left -= mended


def _keeps_hits(alerts: pl.DataFrame, trial: Trial, ahead: int) -> bool:
    """Whether hits stay hits when moved, as they do where volunteers walk to a timetable."""
    hits = alerts.filter(OWN).select(*KEY, _TIME - ahead)
    return bool(assign(hits, trial.passes)["_own"].sum() >= 0.6 * hits.height)


def _best_shift(alerts: pl.DataFrame, passes: pl.DataFrame) -> _Shift | None:
    """The offset that fills most empty passes. Whole hours, then halves and quarters, go first."""
    strays = alerts.filter(~OWN).filter(pl.struct(_SIGHTING).is_first_distinct())
    if strays.height < 3:
        return None
    strays = strays.gather_every(1 + strays.height // 500)
    pairs = strays.join(_empty_passes(alerts, passes), on=KEY).select(
        low=_TIME - pl.col("end"), high=_TIME - pl.col("start")
    )
    pairs = pairs.filter(pl.col("low") < 26 * _HOUR, pl.col("high") > -26 * _HOUR)
    if pairs.height < 3:
        return None
    low, high = np.sort(pairs["low"].to_numpy()), np.sort(pairs["high"].to_numpy())

    def filled(offsets: Times) -> Times:
        return np.searchsorted(low, offsets, "right") - np.searchsorted(high, offsets)

    start = low[filled(low).argmax()]
    free = round((start + high[np.searchsorted(high, start)]) / 2 / SECOND) * SECOND
    most = filled(low).max()
    tries = [(np.arange(-26 * n, 26 * n + 1) * (_HOUR // n), 0.6, 10) for n in (1, 2, 4)]
    for offsets, enough, looks in [*tries, (np.array([free]), 0, pairs.height)]:
        ahead = int(offsets[filled(offsets).argmax()])
        found = int(filled(np.array([ahead]))[0])
        if ahead and found >= max(3, enough * most, 0.2 * strays.height):
            # What offsets up to half an hour either side fill is what chance does.
            near = np.clip([low, high], ahead - _HOUR // 2, ahead + _HOUR // 2)
            chance = looks * gammainc(found, float((near[1] - near[0]).sum()) / _HOUR + 1e-3)
            if chance < 10 * _BY_CHANCE:
                return _Shift(ahead, float(chance))
    return None


def clock_by_crowd(alerts: pl.DataFrame, trial: Trial, crowd: Table, name: str) -> Iterator[Slip]:
    """With no volunteer to go by, alerts should at least come while the crowd was counted."""
    seen = alerts.filter(pl.struct("camera", *_SIGHTING).is_first_distinct())
    seen = seen.select("zone", "camera", "time")
    stray = seen.filter(outside_of(seen, crowd.frame))["camera"].value_counts()
    cameras = stray.filter(pl.col("count") >= 2)["camera"]
    seen = seen.filter(pl.col("camera").is_in(cameras.implode()))
    seen = seen.gather_every(1 + seen.height // 2000)
    if (now := outside_of(seen, crowd.frame).sum()) < 4:
        return
    halves = sorted(range(-28, 29), key=lambda n: (n % 2, abs(n)))
    moved = seen.join(pl.DataFrame({"by": halves}) * (_HOUR // 2), how="cross")
    moved = moved.with_columns(_TIME - pl.col("by"))
    out = dict(moved.filter(outside_of(moved, crowd.frame))["by"].value_counts().rows())
    ahead = min((n * _HOUR // 2 for n in halves), key=lambda by: out.get(by, 0))
    if out.get(ahead, 0) <= now / 10:
        yield Slip(
            for_board(
                "clock_by_crowd",
                "In {table}, the camera {cameras:few} seems {by}: moved by that, its alerts come "
                "while the crowd was counted.",
                "Check the crowd's hours. If they are right: {offsets}",
                table=name,
                cameras=sorted(cameras),
                by=_by(ahead),
                offsets=_offsets(trial, cameras, ahead),
            )
        )


def _by(ahead: int) -> str:
    hours = abs(ahead) / _HOUR
    amount = f"{hours:g} hour{'s' * (hours != 1)}"
    if ahead % (15 * _MINUTE):
        amount = f"{abs(ahead) / SECOND:,.0f} s"
    return f"{amount} {'late' if ahead > 0 else 'early'}"


def _offsets(trial: Trial, cameras: Iterable[str], ahead: int) -> str:
    wanted: dict[int, list[str]] = {}
    for camera in sorted(cameras):
        if camera not in trial.site.cameras:
            return (
                "Correct the timezone, or list the log's cameras under [[camera]] with "
                f"clock_offset = {ahead / SECOND:.12g}."
            )
        wanted.setdefault(trial.site.cameras[camera].ahead + ahead, []).append(repr(camera))
    each = (f"{at / SECOND:.12g} for {listing(names)}" for at, names in wanted.items())
    return f"Set clock_offset = {', and '.join(each)}."


# Times, places and people that one table has and another lacks


def outside_of(alerts: pl.DataFrame, windows: pl.DataFrame) -> pl.Series:
    """Whether each alert is over a minute from all of its zone's windows."""
    spans = windows.sort("start").select(
        "zone", pl.col("start") - _MINUTE, pl.col("end").cum_max().over("zone") + _MINUTE
    )
    ordered = alerts.select("zone", "time").with_row_index().sort("time")
    found = ordered.join_asof(
        spans, left_on="time", right_on="start", by="zone", check_sortedness=False
    ).sort("index")
    return (found["time"] > found["end"]).fill_null(True)


def _check_crowd(transactions: Transactions, table: Table) -> None:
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


def _uncounted(counter: AlertCounter, transactions: Transactions, crowd: Table) -> Iterator[Slip]:
    false = counter.false(counter.false_run())
    raised = transactions.accepts(transactions.thresholds[0])
    outside = false.filter(outside_of(false, crowd.frame))
    if (counted := outside.filter(raised).height) or outside.height >= 5:
        yield Slip(
            for_board(
                "alerts_outside_crowd",
                ("{n:false alert/false alerts}" if counted else "{n:weak alert/weak alerts}")
                + " came where or when the crowd was not counted, in the zone {zones:few}. That "
                "can overstate the false alert rate.",
                "Make {crowd} and the log cover the same zones and hours, on one clock.",
                n=counted or outside.height,
                zones=sorted(outside["zone"].unique()),
                crowd=crowd.path.name,
            ),
            certain=counted >= max(5, false.filter(raised).height / 5),
        )


def _gaps(options: LiveOptions, counter: AlertCounter) -> Iterator[Slip]:
    trial, logs = counter.trial, counter.runs.logs
    for (watchlist, kind), log in logs.items():
        name = getattr(options.watchlists.get(watchlist, options), kind).name
        if log.height and kind != "filler_alerts" and trial.passes.height:
            yield from _never_named(name, counter.logs[watchlist, kind], trial.passes)
            yield from _silent_passes(name, log, trial.passes)
        if log.height and kind != "cohort_alerts":
            if trial.crowd:
                yield from silent_crowd(name, log, trial, trial.crowd)
            yield from _silent_cameras(name, log, trial, absent=kind == "alerts")
        if kind == "filler_alerts" and (both := logs.get((watchlist, "alerts"))) is not None:
            yield from _silent_fillers(name, log, both.filter(~_is_volunteer(trial)))


def _never_named(name: str, log: pl.DataFrame, passes: pl.DataFrame) -> Iterator[Slip]:
    """More volunteers than chance would hide, though some people are missed again and again."""
    candidates = log["candidate"].unique()
    people = passes.group_by("subject").len()
    is_named = pl.col("subject").is_in(candidates.implode())
    named, unnamed = people.filter(is_named), people.filter(~is_named)
    if unnamed.is_empty():
        return
    walked = int(named["len"].sum())
    missed = _empty_passes(log, passes.filter(is_named)).height
    rate = min(0.9, (missed + 1) / (walked - named.height + 2))
    a, b = 6 * rate, 6 * (1 - rate)
    expected = np.exp(betaln(a + people["len"].to_numpy(), b) - betaln(a, b)).sum()
    prefixed = candidates.str.extract(r"[\W_](.+)$").is_in(unnamed["subject"].implode()).any()
    rare = gammainc(unnamed.height, expected) < 20 * _BY_CHANCE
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


def _empty_passes(log: pl.DataFrame, passes: pl.DataFrame) -> pl.DataFrame:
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


def _times_by_zone(log: pl.DataFrame) -> dict[str, Times]:
    parts = log.select("zone", "time").sort("time").partition_by("zone")
    return {part["zone"][0]: part["time"].to_numpy() for part in parts}


def _between_alerts(windows: pl.DataFrame, log: pl.DataFrame) -> pl.DataFrame:
    """Windows with how many of their zone's alerts each came ``after``, and if it is ``quiet``."""
    times, parts = _times_by_zone(log), []
    for part in windows.partition_by("zone"):
        own = times.get(part["zone"][0], np.empty(0, np.int64))
        before = np.searchsorted(own, part["start"].to_numpy())
        until = np.searchsorted(own, part["end"].to_numpy(), "right")
        parts.append(part.with_columns(after=pl.Series(before), quiet=pl.Series(before == until)))
    return pl.concat(parts)


def _silent_passes(name: str, log: pl.DataFrame, passes: pl.DataFrame) -> Iterator[Slip]:
    """A stretch with no alert in a zone, while too many volunteers passed to be missed by chance.

    People are counted and not passes, since someone who is missed once tends to be missed again.
    """
    placed = _between_alerts(passes.select(ROW, "subject", *WINDOW), log)
    quiet = placed.filter("quiet")
    if quiet.is_empty():
        return
    stretches = quiet.group_by("zone", "after").agg(
        pl.len(),
        people=pl.col("subject").n_unique(),
        first=pl.col(ROW).sort_by("start", ROW).first(),
        lasts=pl.col("end").max() - pl.col("start").min(),
    )
    longest = stretches.sort("people", "first", descending=[True, False]).row(0, named=True)
    elsewhere = (quiet.height - longest["len"] + 1) / (placed.height - longest["len"] + 2)
    if (chance := placed.height * elsewhere ** longest["people"]) < _BY_CHANCE:
        yield Slip(
            for_board(
                "silent_passes",
                "{table} has no alert at all in the zone {zone!r} during {n:,} passes in a row, "
                "from row {row} of the passes. They count as misses.",
                "If the log lacks that time, export it again or leave those passes and that crowd "
                "out.",
                table=name,
                zone=longest["zone"],
                n=longest["len"],
                row=longest["first"],
            ),
            certain=chance < _NEVER**2 and longest["lasts"] > _HOUR,
        )


def silent_crowd(name: str, log: pl.DataFrame, trial: Trial, crowd: Table) -> Iterator[Slip]:
    """A stretch with no alert in a zone, while so many people passed that some would raise one."""
    rows = crowd.frame.select(ROW, *WINDOW, "people").filter(pl.col("people") > 0)
    if rows.is_empty():
        return
    placed = _between_alerts(rows, log)
    false = log.filter(~_is_volunteer(trial)).select(_SIGHTING).unique()["zone"].value_counts()
    people, raised, everyone = pl.col("people"), pl.col("count"), int(rows["people"].sum())
    zones = rows.group_by("zone").agg(whole=people.sum()).join(false, on="zone", how="left")
    # The rate varies, so allow the stretch half its zone's, or a quarter of other zones'.
    odds = people / (pl.col("whole") - people) / 2
    abroad = (people / (everyone - people) / 4).log1p() * int(false["count"].sum())
    surprise = pl.when(raised.is_null() | (people == pl.col("whole"))).then(abroad)
    stretches = (
        placed.filter("quiet")
        .group_by("zone", "after")
        .agg(people.sum(), pl.col(ROW, "start").min(), pl.col("end").max())
        .join(zones, on="zone")
        .with_columns(surprise=surprise.otherwise(odds.log1p() * raised).fill_nan(0))
        .sort("surprise", ROW, descending=[True, False])
    )
    if stretches.is_empty():
        return
    # A day apart from all the others, on which nothing else was logged either.
    around = stretches.with_columns(pl.col("start") - 6 * _HOUR, pl.col("end") + 6 * _HOUR)
    others = pl.concat([log.select("zone", "time"), trial.passes.select("zone", time="start")])
    alone = _between_alerts(around, others).filter("quiet")[ROW]
    worst = stretches.row(0, named=True)
    chance = np.sqrt(placed.height) * np.exp(-worst["surprise"])
    if chance >= 10 * _BY_CHANCE:
        large = stretches.filter(pl.col(ROW).is_in(alone.implode()), people >= everyone / 8)
        if large.is_empty() or not log.select(_is_volunteer(trial).any()).item():
            return
        worst = large.row(0, named=True)
    yield Slip(
        for_board(
            "silent_crowd",
            "{table} has no alert at all in the zone {zone!r} while {n:,} of the crowd were "
            "counted, from row {row} of {crowd}. If the log does not cover that time, the false "
            "alert rate is understated.",
            "Export the log for that time, or remove those rows of the crowd.",
            table=name,
            zone=worst["zone"],
            n=worst["people"],
            row=worst[ROW],
            crowd=crowd.path.name,
        ),
        certain=chance < _BY_CHANCE and worst[ROW] in alone,
    )


def _longest_absence(sightings: pl.DataFrame, present: pl.Expr) -> int:
    """The longest run of sightings that lack something, or 0 if chance could explain it."""
    has = sightings.select(present).to_series().to_numpy()
    at, n = np.flatnonzero(has), len(has)
    edges = np.concatenate([[-1], at, [n]])
    longest = int(np.diff(edges).argmax())
    run = sightings["candidate"][int(edges[longest]) + 1 : int(edges[longest + 1])]
    # Any order is as likely as another. One person's sightings may go together, so count people.
    places = np.arange(min(len(run), 2 * run.n_unique()))
    chance = (len(at) + 1) * np.prod(1 - len(at) / (n - places))
    return len(run) if chance < _BY_CHANCE else 0


def _silent_cameras(name: str, log: pl.DataFrame, trial: Trial, *, absent: bool) -> Iterator[Slip]:
    """A camera that logs nothing for a while, or at all, as the others in its zone go on."""
    posts: dict[str, list[str]] = {}
    for camera, post in trial.site.cameras.items():
        posts.setdefault(post.zone, []).append(camera)
    shared = log.filter(pl.col("zone").is_in([z for z, names in posts.items() if len(names) > 1]))
    seen = shared.group_by(_SIGHTING).agg("camera", _TIME.min()).sort("time", *KEY)
    fix = "Check that every camera's log was exported whole."
    for part in seen.filter(pl.len().over("zone") >= _BUSY).partition_by("zone"):
        for camera in posts[part["zone"][0]]:
            present = pl.col("camera").list.contains(camera)
            if absent and not part.select(present.any()).item():
                yield Slip(
                    for_board(
                        "silent_camera",
                        "{table} has no alert from the camera {camera!r}, and many from others in "
                        "the same zone.",
                        fix,
                        table=name,
                        camera=camera,
                    )
                )
            elif run := _longest_absence(part, present):
                yield Slip(
                    for_board(
                        "camera_gap",
                        "{table} has a gap on the camera {camera!r}: nothing while others in its "
                        "zone raised {n:,} alerts in a row. That overstates misses and understates "
                        "false alerts.",
                        fix,
                        table=name,
                        camera=camera,
                        n=run,
                    )
                )


def _silent_fillers(name: str, log: pl.DataFrame, both: pl.DataFrame) -> Iterator[Slip]:
    """Fillers are on both watchlists, so the run with fillers only should name them as often."""
    columns = "zone", "camera", "candidate", "time"
    runs = pl.concat([log.select(*columns, own=True), both.select(*columns, own=False)])
    seen = runs.group_by("camera", *_SIGHTING).agg(pl.col("own").any(), _TIME.min())
    seen = seen.sort("time", "camera", "candidate")
    for part in chain([seen], seen.filter(pl.len().over("camera") >= 10).partition_by("camera")):
        whole = part.height if part.height >= 10 and not part["own"].any() else 0
        if run := whole or _longest_absence(part, pl.col("own")):
            yield Slip(
                for_board(
                    "filler_gap",
                    "{table} has a gap"
                    + ("" if part is seen else " on the camera {camera!r}")
                    + ": nothing while the run with the volunteers named {n:,} fillers in a row. "
                    "That understates false alerts.",
                    "Check that the run with fillers only was exported whole.",
                    table=name,
                    camera="" if part is seen else part["camera"][0],
                    n=run,
                )
            )
            return


def _unlisted_passes(options: LiveOptions, counter: AlertCounter) -> Iterator[Slip]:
    """False alerts that score as hits do, and name people who seem to be volunteers."""
    trial, runs = counter.trial, counter.runs
    raised = counter.logs[MAIN, "alerts"].filter(runs.sign * runs.thresholds[0] <= CLOSENESS)
    near = ((pl.col("_nearest") - _TIME).abs() <= options.drift_seconds * SECOND).fill_null(False)
    seen = raised.group_by(_SIGHTING).agg(CLOSENESS.max(), OWN.any(), near=near.any())
    hits = seen.filter(OWN)["_closeness"]
    if len(hits) < 5:
        return
    false = seen.filter(~OWN, ~pl.col("near")).with_columns(strong=hits.quantile(0.2) <= CLOSENESS)
    subjects = read_subjects(options.subjects, Problems())
    listed = subjects.frame["subject"] if subjects else trial.passes["subject"]
    who, walks = pl.col("candidate"), _is_volunteer(trial)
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


def other_codes(transactions: Transactions, factors: list[str]) -> Iterator[Slip]:
    table = transactions.table
    noun, logged = "False alerts", pl.col("score").is_not_null()
    if transactions.kind is ALERTS and table[OUTCOME].count():
        noun, logged = "Alerts", pl.col(OUTCOME).is_not_null()
    for factor in factors:
        crowd = set(table.filter(pl.col("crowd_passes") > 0)[factor].drop_nulls())
        alerts = table.filter(~MATED, logged)[factor].drop_nulls()
        volunteers = set(table.filter(MATED)[factor].drop_nulls())
        if crowd and (strange := set(alerts) - crowd):
            yield Slip(
                for_board(
                    "labels_not_in_crowd",
                    "{alerts} have the {factor} {labels:few}, and the crowd has only {groups:few}. "
                    "They count towards no group's rate.",
                    "Label the alerts and the crowd alike, " + _JOINING,
                    alerts=noun,
                    factor=factor,
                    labels=sorted(strange),
                    groups=sorted(crowd),
                    key=_toml_key(factor),
                    group=_toml_key(min(crowd)),
                    code=_toml_text(min(strange)),
                ),
                certain=len(alerts) >= 3 and crowd.isdisjoint(alerts),
            )
        elif crowd and volunteers and crowd.isdisjoint(volunteers):
            yield Slip(
                for_board(
                    "no_common_labels",
                    "The crowd and the volunteers have no {factor} in common, so no group has both "
                    "its rates.",
                    "Label them alike, " + _JOINING,
                    factor=factor,
                    key=_toml_key(factor),
                    group=_toml_key(min(crowd)),
                    code=_toml_text(min(volunteers)),
                )
            )


_JOINING = (
    "or join their codes in the study file: under [groups.{key}], give each group a line "
    'such as {group} = ["{code}"].'
)


def _toml_text(text: str) -> str:
    """Text as it is written between quotation marks in a study file."""
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _toml_key(key: str) -> str:
    return key if re.fullmatch(r"[\w-]+", key, re.ASCII) else f'"{_toml_text(key)}"'


# Rows to spare


def _spare_alerts(log: Table) -> Iterator[Slip]:
    totals = log.frame.filter(pl.col("candidate").str.contains(TOTAL))[ROW]
    if len(totals):
        what = "Row {row} of {table} looks like a total, not an alert."
        yield Slip(
            for_board("alert_is_total", what, "Remove it.", row=totals[0], table=log.path.name),
            certain=True,
        )
    copies = log.frame.group_by(ALERT).len()["len"]
    if len(copies) >= 3 and (copies > 1).all():
        yield Slip(
            for_board(
                "log_twice",
                "Every row of {table} is there twice. Copies merge, so the rates hold.",
                "Check that no other log was meant.",
                table=log.path.name,
            )
        )


def _spare_passes(options: LiveOptions, trial: Trial) -> Iterator[Slip]:
    totals = trial.passes.filter(pl.col("subject").str.contains(TOTAL))[ROW]
    if len(totals):
        what = "Row {row} of the passes looks like a total, not a pass."
        yield Slip(
            for_board("pass_is_total", what, "Remove it.", row=totals[0]),
            certain=True,
            file=options.passes,
        )


def counted_twice(crowd: Table) -> Iterator[Slip]:
    """Rows are added up, so a pasted copy or a row of totals would flatter the system."""
    split, frame = crowd.other_columns([*WINDOW, "people"]), crowd.frame
    # A deployment's hours may have been widened to days, and its sites made one.
    window = [*WINDOW, *({"_typed"} & {*frame.columns})]
    people, row = pl.col("people"), pl.struct(*window, "people", *split)
    # A tally may rightly have a row for each person.
    again = ~row.is_first_distinct() & (people > 1)
    pasted = again & row.is_duplicated().all() & (again.sum() >= 2)
    total = pl.any_horizontal(False, *(are_totals(pl.col(name)) for name in split))
    largest_part = people.filter(~total.fill_null(False)).max().over(window) if split else people
    named = total & (people >= largest_part)
    # A site may be called All Saints, so its name alone is not enough.
    twice, site = 2 * people.sum().over("zone"), are_totals(pl.col("zone"))
    all_sites = site & ~site.all() & (twice >= people.sum())
    named |= all_sites & (twice == people.sum())
    adds_up = ((2 * people == people.sum()) & (pl.len() > 2) & (people >= 20)).over(window)
    frame = frame.with_columns(_adds_up=adds_up)
    always = pl.col("_adds_up").all().over(split or "zone")
    repeatedly = always & (pl.len().over(split or "zone") >= 3)
    parts = _parts_summed(frame, split)
    sure = pasted | named | repeatedly | (parts >= 3)
    found = frame.with_columns(_sure=sure.fill_null(False), _parts=parts)
    found = found.filter(pl.col("_sure") | again | always | all_sites | (pl.col("_parts") > 0))
    if found.height:
        yield Slip(
            for_board(
                "crowd_counted_twice",
                "{table} has {n:row/rows} that may repeat or total others, from row {row}. People "
                "counted twice understate the false alert rate.",
                "Remove totals and copies: all rows are added up.",
                table=crowd.path.name,
                n=found.height,
                row=found[ROW][0],
            ),
            certain=found["_sure"].any(),
        )


def _parts_summed(crowd: pl.DataFrame, split: list[str]) -> pl.Expr:
    """For each row, how many shorter rows within its window it is the sum of, or 0."""
    start, end, people = (crowd[name].to_numpy() for name in ("start", "end", "people"))
    zone = crowd["zone"].rank("dense").to_numpy()
    group = crowd.select(pl.struct("zone", *split).rank("dense")).to_series().to_numpy()
    windows = crowd.select(WINDOW).unique().sort("end", "start", descending=[False, True])
    spanning = windows.filter(pl.col("start") <= pl.col("start").cum_max().shift().over("zone"))
    rows = crowd.select(WINDOW).with_row_index().join(spanning, on=WINDOW, how="semi")["index"]
    parts = np.zeros(crowd.height, int)
    for at in rows.sort().head(500):
        within = (start >= start[at]) & (end <= end[at]) & (end - start < end[at] - start[at])
        for same in (within & (group == group[at]), within & (zone == zone[at]), within):
            if same.sum() >= 2 and people[same].sum() == people[at] > 0:
                parts[at] = same.sum()
    return pl.lit(pl.Series(parts))


_PASSES = {"subject": pl.String, "zone": pl.String, "start": pl.Int64, "end": pl.Int64}


def record_slips(options: LiveOptions, site: Site, log: Table, crowd: Table | None) -> list[Slip]:
    """What shows before anything is counted."""
    trial = Trial(site, pl.DataFrame(schema=_PASSES), [], [], crowd, None, None, [])
    # A row that has no candidate, or only a day, is a sighting of its own.
    who = pl.when("_timed").then(pl.col("candidate") + pl.col("outcome").fill_null(""))
    alerts = log.frame.with_columns(
        camera=pl.coalesce(log.text("camera"), "zone"),
        candidate=who.fill_null(pl.format("row {}", ROW)),
        time=pl.when("_timed").then("time").otherwise(pl.col("time") + DAY // 2),
    )
    found = list(_pasted_or_empty(log))
    if (scored := alerts.drop_nulls("score")).height:
        found += score_slips(options, Table(log.path, scored), trial, "alerts")
    if crowd:
        found += doubt(options, "totals", list(counted_twice(crowd)) or _overlaps(crowd))
        if alerts.height:
            found += doubt(options, "coverage", _coverage(log.path.name, alerts, trial, crowd))
    return found


def label_slips(options: LiveOptions, main: Transactions) -> Iterator[Slip]:
    return doubt(options, "labels", other_codes(main, list(main.personal)))


def _pasted_or_empty(log: Table) -> Iterator[Slip]:
    """Unlike a trial's, these copies may not merge."""
    name = log.path.name
    if log.frame.is_empty():
        yield Slip(
            for_board(
                "empty_log",
                "{table} holds no alerts.",
                "Check that the whole log was exported.",
                table=name,
            )
        )
    copies = log.frame.drop(ROW).group_by(pl.all()).len("_copies")["_copies"]
    if len(copies) >= 10 and (copies % 2 == 0).all():
        yield Slip(
            for_board(
                "pasted_twice",
                "Every row of {table} comes twice.",
                "If it was pasted twice, keep one copy.",
                table=name,
            )
        )


def _overlaps(crowd: Table) -> Iterator[Slip]:
    # An hour may end as the next begins, and a tally may have a row for each person.
    apart = ["zone", *crowd.other_columns(COLUMNS), *({"_typed"} & {*crowd.frame.columns})]
    early = (pl.col("start") < pl.col("end").cum_max().shift()).over(apart)
    rows = crowd.frame.sort("start").filter(early, pl.col("people") > 1)[ROW].sort()
    if len(rows):
        yield Slip(
            for_board(
                "crowd_overlaps",
                "{table} has {n:row/rows} for a time that others cover, from row {row}.",
                "All rows are added up, and people counted twice understate the false alert rate.",
                table=crowd.path.name,
                n=len(rows),
                row=rows[0],
            )
        )


def _coverage(name: str, alerts: pl.DataFrame, trial: Trial, crowd: Table) -> Iterator[Slip]:
    outside = alerts.filter(outside_of(alerts, crowd.frame))
    if outside.height:
        clock = next(clock_by_crowd(alerts.filter("_timed"), trial, crowd, name), None)
        most = 2 * outside.height > alerts.height
        note = for_board(
            "alerts_outside_crowd",
            "{table} has {n:alert/alerts} where or when {crowd} counts nobody, from row {row} "
            "({zone!r}). That can overstate the false alert rate.",
            "Check the sites' names, the dates and the timezone; a camera is put at a site by "
            "[[camera]].",
            table=name,
            n=outside.height,
            crowd=crowd.path.name,
            row=outside[ROW][0],
            zone=outside["zone"][0],
        )
        if clock:
            advice = clock.note.wording + " " + clock.note.advice
            note = replace(note, advice=advice, facts={**clock.note.facts, **note.facts})
        yield Slip(note, certain=most)
        if clock or most:  # The silences would have the same cause.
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
    yield from silent_crowd(name, alerts, trial, crowd)
