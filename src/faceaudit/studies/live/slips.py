"""Slips: signs that a live study's tables do not fit each other, or the study file.

A wrong clock or a gap in a log would read as a system that missed people. Each check has a name
(``options.Check``). A slip that is certain is refused, unless the study file confirms that check.
The rules for gaps, and for a crowd that is counted twice, are in ``coverage``.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import gammainc, ndtr

from faceaudit.core.record import MAIN
from faceaudit.core.slips import Slip, share_above, warnings_of
from faceaudit.core.transactions import MATED, Transactions
from faceaudit.errors import Problems
from faceaudit.inputs.subjects import read_subjects
from faceaudit.inputs.tables import ROW, Table
from faceaudit.inputs.values import DAY, SECOND, TOTAL
from faceaudit.notes import Note, for_board
from faceaudit.studies.live.alert_counts import CLOSENESS, KEY, OWN, AlertCounter, assign, near_pass
from faceaudit.studies.live.alert_rates import ALERTS, OUTCOME
from faceaudit.studies.live.coverage import (
    BY_CHANCE,
    NEVER,
    SIGHTING,
    counted_twice,
    deployment_coverage,
    empty_passes,
    trial_coverage,
)
from faceaudit.studies.live.logs import ALERT, Trial
from faceaudit.studies.live.options import Check, LiveOptions, Run
from faceaudit.studies.live.site import HOUR, MINUTE, TIME

Times = NDArray[np.int64]


def log_slips(options: LiveOptions, trial: Trial, logs: Mapping[Run, Table]) -> list[Slip]:
    """What spoils every count, and so is sought in a vendor's logs before anything is counted."""
    found: list[tuple[Check, Iterable[Slip]]] = []
    for (_, kind), log in logs.items():
        alerts = log.frame.select("zone", *ALERT)
        found += [
            ("totals", _total_row(log, "candidate")),
            ("totals", _pasted_twice(alerts, log.path.name, fewest=3)),
            ("clocks", _clocks(assign(alerts, trial.passes), trial, log.path.name)),
        ]
        if kind != "cohort_alerts":
            found.append(("scores", _scores(options, log, trial.is_volunteer, kind == "alerts")))
    return _settled(options, found)


def trial_slips(
    options: LiveOptions,
    counter: AlertCounter,
    main: Transactions,
    factors: list[str],
    earlier: list[Slip],
) -> list[Slip]:
    """The ``earlier`` slips of `log_slips`, and those that show once the alerts are counted."""
    trial, found = counter.trial, list[tuple[Check, Iterable[Slip]]]()
    assert options.passes is not None
    if not options.alerts:
        clocks = _clocks(counter.logs[MAIN, "alerts"], trial, "the video")
        earlier = [replace(slip, certain=False) for slip in clocks]
    elif not earlier:  # A wrong clock or scale would be mistaken for these.
        found.append(("passes", _unlisted_passes(options, counter)))
    found += [
        ("totals", _total_row(Table(options.passes, trial.passes), "subject")),
        ("coverage", trial_coverage(options, counter, main)),
    ]
    if trial.crowd:
        found.append(("totals", counted_twice(trial.crowd)))
        found.append(
            ("labels", _other_codes(main, [f for f in factors if f not in trial.occasion]))
        )
    return [*earlier, *_settled(options, found)]


def deployment_slips(options: LiveOptions, log: Table, crowd: Table | None) -> list[Slip]:
    """What shows in a deployment's records before anything is counted."""
    # A row that has no candidate, or only a day, is a sighting of its own.
    who = pl.when("_timed").then(pl.col("candidate") + pl.col("outcome").fill_null(""))
    alerts = log.frame.with_columns(
        camera=pl.coalesce(log.text("camera"), "zone"),
        candidate=who.fill_null(pl.format("row {}", ROW)),
        time=pl.when("_timed").then("time").otherwise(TIME + DAY // 2),
    )
    scored, name = log.with_frame(alerts.drop_nulls("score")), log.path.name
    found: list[tuple[Check, Iterable[Slip]]] = [
        # Rows with only a day may rightly be alike, so it takes more of them.
        ("totals", _pasted_twice(log.frame.drop(ROW), name, fewest=10)),
        ("scores", _scores(options, scored, pl.col("outcome") == "mated", must_pass=True)),
        ("totals", counted_twice(crowd) if crowd else ()),
        ("coverage", deployment_coverage(name, alerts, crowd)),
    ]
    return _settled(options, found)


def label_slips(options: LiveOptions, main: Transactions) -> list[Slip]:
    """What shows once a deployment's alerts and crowd are grouped."""
    return _settled(options, [("labels", _other_codes(main, main.personal))])


def _settled(options: LiveOptions, checks: Iterable[tuple[Check, Iterable[Slip]]]) -> list[Slip]:
    """Refuse the slips that are certain. Those of a ``confirmed`` check only ever warn."""
    found = []
    for check, slips in checks:
        way_on = f' If it is right as it is, add confirmed = ["{check}"] to the study file.'
        for slip in slips:
            if check in options.confirmed:
                found.append(Slip(replace(slip.note, closes_gates=False)))
            elif slip.certain or slip.note.closes_gates:
                note = replace(slip.note, advice=slip.note.advice + way_on)
                found.append(Slip(note, slip.certain))
            else:
                found.append(slip)
    warnings_of(found)
    return found


# Scores


def _scores(options: LiveOptions, log: Table, mated: pl.Expr, must_pass: bool) -> list[Slip]:
    """``mated`` picks the true alerts. In a run with fillers only, none need pass the threshold."""
    return list(_scale(options, log)) or list(_direction(options, log, mated, must_pass))


def _scale(options: LiveOptions, log: Table) -> Iterator[Slip]:
    """A threshold in another unit than the scores of the log, or of one camera.

    Quantiles are used, since a placeholder for a failed comparison can be 0 or enormous.
    """
    size = pl.col("score").abs()
    usual = pl.len(), size.quantile(0.25, "higher").alias("low"), size.quantile(0.8, "higher")
    cameras = log.frame.group_by("camera").agg(*usual).filter(pl.col("len") >= 5).sort("camera")
    for camera, _, low, high in [("", *log.frame.select(usual).row(0)), *cameras.rows()]:
        for threshold in filter(None, options.threshold):
            if high and (apart := max(low / abs(threshold), abs(threshold) / high)) > 6:
                what = "A threshold of {threshold:g} is on the wrong scale: most scores in {table}"
                what += " on the camera {camera!r}" if camera else ""
                what += " lie from {low:g} to {high:g}."
                fix = "Give the thresholds and every score in one unit."
                facts = {"table": log.path.name, "camera": camera, "low": low, "high": high}
                note = for_board("threshold_scale", what, fix, threshold=threshold, **facts)
                yield Slip(note, certain=apart > 20)
                return


def _direction(options: LiveOptions, log: Table, mated: pl.Expr, must_pass: bool) -> Iterator[Slip]:
    """True alerts score better than false ones, and a log holds what came near to passing."""
    closeness = options.sign * pl.col("score")
    seen = log.frame.group_by(SIGHTING).agg(
        usual=closeness.median(), best=closeness.max(), mated=mated.max()
    )
    true, false = seen.filter(MATED), seen.filter(~MATED)
    better = chance = 0.5
    if true.height and false.height:  # Mann and Whitney's test.
        better = share_above(true["usual"], false["usual"])
        pairs = true.height * false.height
        chance = ndtr((better - 0.5) * np.sqrt(12 * pairs / (true.height + false.height + 1)))
    judged, few = (true, 0.1 * true.height) if true.height >= 5 else (seen, 0)
    if better < 0.3 and chance < 30 * BY_CHANCE:
        sign = "true alerts score worse than false ones"
    elif must_pass and options.threshold and judged.height >= 5 and better < 0.7:
        if (passed := (judged["best"] >= options.sign * options.threshold[0]).sum()) > few:
            return
        sign = f"{'few' if passed else 'no'} alerts pass the threshold {options.threshold[0]:g}"
    else:
        return
    what = "Higher scores were taken as closer, but in {table} {sign}."
    fix = "If they are distances, set lower_is_closer = true."
    if options.lower_is_closer:
        what = "Lower scores were taken as closer, but in {table} {sign}."
        fix = "If they are similarities, set lower_is_closer = false."
    certain = better < 0.15 and chance < BY_CHANCE
    yield Slip.of("scores_reversed", what, fix, certain=certain, table=log.path.name, sign=sign)


# Clocks


def _clocks(alerts: pl.DataFrame, trial: Trial, name: str) -> Iterator[Slip]:
    """Cameras whose alerts would fall in the passes that they miss, were their clocks moved.

    Each camera is tried alone, and then all that are ``left`` together.
    """
    named = alerts.drop_nulls("_nearest").select(*KEY, "camera", "time", OWN)
    everyone, left = set(named["camera"].unique()), set(named["camera"].unique())
    strays = named.group_by("camera").agg((~OWN).sum()).filter(OWN >= 3)["camera"].sort()
    for cameras in [*({camera} for camera in strays), left]:
        part = pl.col("camera").is_in(list(cameras & left))
        ahead, chance = _best_offset(named.filter(part), trial.passes)
        if not ahead:
            continue
        moved = assign(named.with_columns(TIME - ahead).rename({"_own": "was"}), trial.passes)
        hits = moved.group_by("camera").agg(pl.col("was", "_own").sum())
        mended = left & set(hits.filter(pl.col("was") < OWN)["camera"])
        counts = pl.col("was").sum(), OWN.sum(), (OWN & pl.col("was")).sum().alias("kept")
        before, after, kept = moved.filter(part).select(counts).row(0)
        by = f"{abs(ahead) / SECOND:,.0f} s"
        if is_round := ahead % (15 * MINUTE) == 0:
            by = f"{abs(ahead) / HOUR:g} hour{'s' * (abs(ahead) != HOUR)}"
        by += " late" if ahead > 0 else " early"
        # Hits that the move would lose were timed rightly, so only the others are off.
        if is_round and before > 0.2 * after and kept < 0.6 * before:
            what = "Part of {table} is {by} on the camera {cameras:few}."
            fix = "If the clocks changed, give that camera the timezone that it logs in."
            yield Slip.of("clock_changed", what, fix, cameras=sorted(cameras), table=name, by=by)
            left -= cameras
        elif mended and (is_round or after > 1.5 * before):
            offsets = [
                f"{(trial.site.cameras[camera].ahead + ahead) / SECOND:.12g} for {camera!r}"
                for camera in sorted(trial.site.cameras if mended == everyone else mended)
            ]
            what = (
                "In {table}, the camera {cameras:few} is {by}: moved by that, its alerts fall in "
                "the volunteers' passes."
            )
            fix = "Set clock_offset = {to}."
            certain = chance < NEVER and after > 2 * before
            facts = {"table": name, "by": by, "cameras": sorted(mended), "to": offsets}
            yield Slip(for_board("clock_offset", what, fix, **facts), certain)
            left -= mended


def _best_offset(alerts: pl.DataFrame, passes: pl.DataFrame) -> tuple[int, float]:
    """The offset that fills most empty passes, and the chance that it would; 0 if none stands out.

    Whole hours, then halves and quarters, go first.
    """
    strays = alerts.filter(~OWN).filter(pl.struct(SIGHTING).is_first_distinct())
    if strays.height < 3:
        return 0, 1.0
    strays = strays.gather_every(1 + strays.height // 500)
    pairs = strays.join(empty_passes(alerts, passes), on=KEY).select(
        low=TIME - pl.col("end"), high=TIME - pl.col("start")
    )
    pairs = pairs.filter(pl.col("low") < 26 * HOUR, pl.col("high") > -26 * HOUR)
    if pairs.height < 3:
        return 0, 1.0
    low, high = np.sort(pairs["low"].to_numpy()), np.sort(pairs["high"].to_numpy())

    def filled(offsets: Times) -> Times:
        return np.searchsorted(low, offsets, "right") - np.searchsorted(high, offsets)

    start, most = low[filled(low).argmax()], filled(low).max()
    free = round((start + high[np.searchsorted(high, start)]) / 2 / SECOND) * SECOND
    tries = [(np.arange(-26 * n, 26 * n + 1) * (HOUR // n), 0.6, 10) for n in (1, 2, 4)]
    for offsets, enough, looks in [*tries, (np.array([free]), 0, pairs.height)]:
        ahead, found = int(offsets[filled(offsets).argmax()]), filled(offsets).max()
        if ahead and found >= max(3, enough * most, 0.2 * strays.height):
            # What offsets up to half an hour either side fill is what chance does.
            near = np.clip([low, high], ahead - HOUR // 2, ahead + HOUR // 2)
            chance = looks * gammainc(found, float((near[1] - near[0]).sum()) / HOUR + 1e-3)
            if chance < 10 * BY_CHANCE:
                return ahead, float(chance)
    return 0, 1.0


# Passes


def _unlisted_passes(options: LiveOptions, counter: AlertCounter) -> Iterator[Slip]:
    """False alerts that score as hits do, and name people who seem to be volunteers."""
    trial, runs = counter.trial, counter.runs
    raised = counter.logs[MAIN, "alerts"].filter(runs.sign * runs.thresholds[0] <= CLOSENESS)
    seen = raised.group_by(SIGHTING).agg(CLOSENESS.max(), OWN.any(), near=near_pass(options).any())
    hits = seen.filter(OWN)["_closeness"]
    if len(hits) < 5:
        return
    false = seen.filter(~OWN, ~pl.col("near")).with_columns(strong=hits.quantile(0.2) <= CLOSENESS)
    subjects = read_subjects(options.subjects, Problems())
    listed = subjects.frame["subject"] if subjects else trial.passes["subject"]
    who, walks = pl.col("candidate"), trial.is_volunteer
    known = who.is_in(listed.implode()) & ~walks
    again = (pl.col("strong").sum().over(who) >= 2) & (pl.col("strong").mean().over(who) >= 0.5)
    rest = false.filter(~(known | walks | again))
    usual = (int(rest["strong"].sum()) + 0.1) / (rest.height + 1)
    what = "{n:false alert/false alerts} name {whom}, and most score as hits do."
    fix = (
        "Check that the passes cover every volunteer, day and zone. Add those that are missing, or "
        "mark these alerts as mated in the corrections."
    )
    # For each kind of suspect, how many strong alerts are warned of, and how many refused.
    for suspect, fewest, sure, whom in (
        (known, 2, 8, "volunteers who have no passes"),
        (walks, 4, 20, "volunteers far from any of their passes"),
        (again & ~walks & ~known, 6, np.inf, "people who have no passes, each several times"),
    ):
        found = false.filter(suspect)
        strong = int(found["strong"].sum())
        if strong >= max(fewest, found.height / 2) and usual < (0.55 if sure < np.inf else 0.3):
            certain = strong >= sure and usual < 0.4
            yield Slip.of("unlisted_passes", what, fix, certain=certain, n=found.height, whom=whom)


# Labels


def _other_codes(main: Transactions, factors: Sequence[str]) -> Iterator[Slip]:
    """Alerts or volunteers whose groups are written in other codes than the crowd's."""
    table, is_trial = main.table, main.kind is not ALERTS
    logged = table.filter(~MATED, pl.col("score" if is_trial else OUTCOME).is_not_null())
    counted = table.filter(pl.col("crowd_passes") > 0)
    for factor in factors:
        if not (crowd := set(counted[factor].drop_nulls())):
            continue
        alerts, volunteers = logged[factor].drop_nulls(), table.filter(MATED)[factor].drop_nulls()
        if strange := set(alerts) - crowd:
            what = "False alerts" if is_trial else "Alerts"
            what += " have the {factor} {labels:few}, and the crowd has only {groups:few}."
            what += " They count towards no group's rate."
            fix = "Label the alerts and the crowd alike, "
        elif crowd.isdisjoint(volunteers) and (strange := set(volunteers)):
            what = "The crowd and the volunteers have no {factor} in common."
            what += " So no group has both its rates."
            fix = "Label them alike, "
        else:
            continue
        fix += "or join their codes in the study file: under [groups.{key}], give each group a "
        fix += 'line such as {group} = ["{code}"].'
        facts = {"factor": factor, "labels": sorted(set(alerts) - crowd), "groups": sorted(crowd)}
        example = {"key": _key(factor), "group": _key(min(crowd)), "code": _escaped(min(strange))}
        note = for_board("labels_not_in_crowd", what, fix, **facts, **example)
        yield Slip(note, certain=len(alerts) >= 3 and crowd.isdisjoint(alerts))


def _escaped(text: str) -> str:
    """Text as it is written between quotation marks in a study file."""
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _key(name: str) -> str:
    """A name as it is written before an equals sign in a study file."""
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else f'"{_escaped(name)}"'


def label_notes(main: Transactions, factors: list[str]) -> Iterator[Note]:
    """Labels that were left empty. They are no slip, and the ranges allow for them."""
    strangers = main.table.filter(~MATED)
    crowd = strangers.filter(pl.col("crowd_passes") > 0)
    alerts = strangers.filter(main.accepts(main.thresholds[0] if main.thresholds else None))
    unlabelled = "{n:false alert/false alerts} had no {factor}."
    if deployed := main.kind is ALERTS:
        alerts = alerts.filter(pl.col(OUTCOME).is_in(["false", "unknown"]))
        unlabelled = "There is no {factor} for {n:alert/alerts} that may have been false."
    unlabelled += " Each group's range allows for all of them being its own."
    for factor in factors:
        if 0 < crowd[factor].count() < crowd.height:
            what = "Part of the crowd has no {factor}, which can overstate a group's rate."
            yield for_board("unlabelled_crowd", what, factor=factor)
        lacking = alerts[factor].null_count()
        # A trial has rates by group only if the crowd and some alerts have groups.
        if lacking and (deployed or (crowd[factor].count() and alerts[factor].count())):
            yield for_board("unlabelled_alerts", unlabelled, n=lacking, factor=factor)


# Rows to spare


def _total_row(table: Table, column: str) -> Iterator[Slip]:
    for row in table.frame.filter(pl.col(column).str.contains(TOTAL))[ROW].head(1):
        what, name = "Row {row} of {table} looks like a total.", table.path.name
        yield Slip.of("row_is_total", what, "Remove it.", certain=True, row=row, table=name)


def _pasted_twice(rows: pl.DataFrame, name: str, fewest: int) -> Iterator[Slip]:
    """A log of at least ``fewest`` different rows, whose numbers of copies share a factor."""
    copies = rows.group_by(pl.all()).len("_copies")["_copies"].to_numpy()
    if len(copies) >= fewest and np.gcd.reduce(copies) > 1:
        what = "Every row of {table} comes twice."
        fix = "If it was pasted twice, keep one copy, and check that no other log was meant."
        yield Slip.of("pasted_twice", what, fix, table=name)
