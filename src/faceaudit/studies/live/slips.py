"""Slips: signs that a live study's tables do not fit each other, or the study file.

A wrong clock or a gap in a log would read as a system that missed people. Each check has a name
(``options.Check``). A slip that is certain is refused, unless the study file confirms that check.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import gammainc, ndtr

from faceaudit.core.record import MAIN
from faceaudit.core.slips import Slip
from faceaudit.core.transactions import MATED, Transactions
from faceaudit.inputs.tables import ROW, Table, without_missing
from faceaudit.inputs.values import DAY, TOTAL, are_totals
from faceaudit.notes import Note, for_board
from faceaudit.stats.coincidence import agreement
from faceaudit.studies.live.alerts import KEY, OWN, AlertCounter, assign
from faceaudit.studies.live.clock import HOUR, MINUTE, SECOND
from faceaudit.studies.live.coverage import (
    BY_CHANCE,
    NEVER,
    SIGHTING,
    check_crowd,
    deployment_coverage,
    empty_passes,
    is_volunteer,
    log_gaps,
    uncounted_alerts,
    unlisted_passes,
)
from faceaudit.studies.live.logs import ALERT, DEPLOYMENT_COLUMNS, WINDOW
from faceaudit.studies.live.metrics import ALERTS, OUTCOME
from faceaudit.studies.live.options import Check, LiveOptions
from faceaudit.studies.live.trial import Run, Trial
from faceaudit.text import listing

_TIME = pl.col("time")

Times = NDArray[np.int64]


def log_slips(options: LiveOptions, trial: Trial, logs: Mapping[Run, Table]) -> list[Slip]:
    """What spoils every count, and so is sought in a vendor's logs before anything is counted."""
    found: list[Slip] = []
    for (_, kind), log in logs.items():
        if log.frame.is_empty():
            continue
        alerts = assign(log.frame.select("zone", *ALERT), trial.passes)
        found += _unless_confirmed(
            options, "totals", [*_total_row(log, "candidate"), *_pasted_twice(log)]
        )
        found += _unless_confirmed(options, "clocks", _clocks(alerts, trial, log.path.name))
        if kind != "cohort_alerts":
            found += _score_slips(options, log, is_volunteer(trial), is_main=kind == "alerts")
    return found


def trial_slips(
    options: LiveOptions, counter: AlertCounter, transactions: Transactions, factors: list[str]
) -> list[Slip]:
    """The slips of `log_slips`, and those that show once the alerts are counted."""
    trial, alerts = counter.trial, counter.logs[MAIN, "alerts"]
    found = list(counter.runs.slips)
    if not options.alerts:
        clocks = (replace(slip, certain=False) for slip in _clocks(alerts, trial, "the video"))
        found += clocks
    elif not found:  # A wrong clock or scale would be mistaken for these.
        found += _unless_confirmed(options, "passes", unlisted_passes(options, counter))
    assert options.passes is not None
    found += _unless_confirmed(
        options, "totals", _total_row(Table(options.passes, trial.passes), "subject")
    )
    if options.alerts:
        found += _unless_confirmed(options, "coverage", log_gaps(options, counter))
    if trial.crowd:
        check_crowd(transactions, trial.crowd)
        found += _unless_confirmed(
            options, "coverage", uncounted_alerts(counter, transactions, trial.crowd)
        )
        found += _crowd_slips(options, trial.crowd)
        perceived = [factor for factor in factors if factor not in trial.occasion]
        found += label_slips(options, transactions, perceived)
    return found


def deployment_slips(options: LiveOptions, log: Table, crowd: Table | None) -> list[Slip]:
    """What shows in a deployment's records before anything is counted."""
    # A row that has no candidate, or only a day, is a sighting of its own.
    who = pl.when("_timed").then(pl.col("candidate") + pl.col("outcome").fill_null(""))
    alerts = log.frame.with_columns(
        camera=pl.coalesce(log.text("camera"), "zone"),
        candidate=who.fill_null(pl.format("row {}", ROW)),
        time=pl.when("_timed").then("time").otherwise(_TIME + DAY // 2),
    )
    found = list(_pasted_or_empty(log))
    if (scored := alerts.drop_nulls("score")).height:
        found += _score_slips(options, Table(log.path, scored), pl.col("outcome") == "mated")
    if crowd:
        found += _crowd_slips(options, crowd)
        if alerts.height:
            found += _unless_confirmed(
                options, "coverage", deployment_coverage(log.path.name, alerts, crowd)
            )
    return found


def label_slips(options: LiveOptions, main: Transactions, factors: list[str]) -> Iterator[Slip]:
    """Alerts, crowd and volunteers whose groups are written in different codes."""
    return _unless_confirmed(options, "labels", _other_codes(main, factors))


def label_notes(main: Transactions, factors: list[str]) -> Iterator[Note]:
    """Labels that were left empty. They are no slip, and the ranges allow for them."""
    strangers = main.table.filter(~MATED)
    crowd = strangers.filter(pl.col("crowd_passes") > 0)
    alerts = strangers.filter(main.accepts(main.thresholds[0] if main.thresholds else None))
    unlabelled = "{n:false alert/false alerts} had no {factor}."
    if deployed := main.kind is ALERTS:
        alerts = alerts.filter(pl.col(OUTCOME).is_in(["false", "unknown"]))
        unlabelled = "There is no {factor} for {n:alert/alerts} that may have been false."
    for factor in factors:
        if 0 < crowd[factor].count() < crowd.height:
            yield for_board(
                "unlabelled_crowd",
                "Part of the crowd has no {factor}, which can overstate a group's false alert "
                "rate.",
                factor=factor,
            )
        lacking = alerts[factor].null_count()
        # A trial has rates by group only if the crowd and some alerts have groups.
        if lacking and (deployed or (crowd[factor].count() and alerts[factor].count())):
            yield for_board(
                "unlabelled_alerts",
                unlabelled + " Each group's range allows for all of them being its own.",
                n=lacking,
                factor=factor,
            )


def _unless_confirmed(options: LiveOptions, check: Check, slips: Iterable[Slip]) -> Iterator[Slip]:
    """Refuse the input, unless the study file lists this check under ``confirmed``."""
    for slip in slips:
        if slip.certain and check not in options.confirmed:
            advice = (
                slip.note.advice
                + ' If it is right as it is, add confirmed = ["{check}"] to the study file.'
            )
            facts = {**slip.note.facts, "check": check}
            yield replace(slip, note=replace(slip.note, advice=advice, facts=facts))
        else:
            yield replace(slip, certain=False)


# Scores


def _score_slips(
    options: LiveOptions, log: Table, mated: pl.Expr, *, is_main: bool = True
) -> Iterator[Slip]:
    """``mated`` picks the true alerts. Only in the main run must some pass the threshold."""
    slips = list(_scale(options, log)) or _direction(options, log, mated, is_main)
    return _unless_confirmed(options, "scores", slips)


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


def _direction(options: LiveOptions, log: Table, mated: pl.Expr, is_main: bool) -> Iterator[Slip]:
    """True alerts score better than false ones, and a log holds what came near to passing."""
    sign = options.sign
    seen = log.frame.group_by(SIGHTING).agg(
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
        if better < 0.3 and chance < 30 * BY_CHANCE:
            yield Slip(
                for_board(
                    "scores_reversed",
                    "{closer} scores were taken as closer, but in {table} true alerts score worse "
                    "than false ones.",
                    fix,
                    closer=closer,
                    table=log.path.name,
                ),
                certain=better < 0.15 and chance < BY_CHANCE,
            )
            return
    if not options.threshold:
        return
    passed = judged.filter(pl.col("best") >= sign * options.threshold[0]).height
    few = 0.1 * judged.height if true >= 5 else 0
    if is_main and judged.height >= 5 and passed <= few and better < 0.7:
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
        whole = shift.ahead % (15 * MINUTE) == 0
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
                certain=shift.chance < NEVER and after > 2 * before,
            )
            left -= mended


def _keeps_hits(alerts: pl.DataFrame, trial: Trial, ahead: int) -> bool:
    """Whether hits stay hits when moved, as they do where volunteers walk to a timetable."""
    hits = alerts.filter(OWN).select(*KEY, _TIME - ahead)
    return bool(assign(hits, trial.passes)["_own"].sum() >= 0.6 * hits.height)


def _best_shift(alerts: pl.DataFrame, passes: pl.DataFrame) -> _Shift | None:
    """The offset that fills most empty passes. Whole hours, then halves and quarters, go first."""
    strays = alerts.filter(~OWN).filter(pl.struct(SIGHTING).is_first_distinct())
    if strays.height < 3:
        return None
    strays = strays.gather_every(1 + strays.height // 500)
    pairs = strays.join(empty_passes(alerts, passes), on=KEY).select(
        low=_TIME - pl.col("end"), high=_TIME - pl.col("start")
    )
    pairs = pairs.filter(pl.col("low") < 26 * HOUR, pl.col("high") > -26 * HOUR)
    if pairs.height < 3:
        return None
    low, high = np.sort(pairs["low"].to_numpy()), np.sort(pairs["high"].to_numpy())

    def filled(offsets: Times) -> Times:
        return np.searchsorted(low, offsets, "right") - np.searchsorted(high, offsets)

    start = low[filled(low).argmax()]
    free = round((start + high[np.searchsorted(high, start)]) / 2 / SECOND) * SECOND
    most = filled(low).max()
    tries = [(np.arange(-26 * n, 26 * n + 1) * (HOUR // n), 0.6, 10) for n in (1, 2, 4)]
    for offsets, enough, looks in [*tries, (np.array([free]), 0, pairs.height)]:
        ahead = int(offsets[filled(offsets).argmax()])
        found = int(filled(np.array([ahead]))[0])
        if ahead and found >= max(3, enough * most, 0.2 * strays.height):
            # What offsets up to half an hour either side fill is what chance does.
            near = np.clip([low, high], ahead - HOUR // 2, ahead + HOUR // 2)
            chance = looks * gammainc(found, float((near[1] - near[0]).sum()) / HOUR + 1e-3)
            if chance < 10 * BY_CHANCE:
                return _Shift(ahead, float(chance))
    return None


def _by(ahead: int) -> str:
    hours = abs(ahead) / HOUR
    amount = f"{hours:g} hour{'s' * (hours != 1)}"
    if ahead % (15 * MINUTE):
        amount = f"{abs(ahead) / SECOND:,.0f} s"
    return f"{amount} {'late' if ahead > 0 else 'early'}"


def _offsets(trial: Trial, cameras: Iterable[str], ahead: int) -> str:
    """The advice that puts these cameras' clocks right."""
    wanted: dict[int, list[str]] = {}
    for camera in sorted(cameras):
        wanted.setdefault(trial.site.cameras[camera].ahead + ahead, []).append(repr(camera))
    each = (f"{at / SECOND:.12g} for {listing(names)}" for at, names in wanted.items())
    return f"Set clock_offset = {', and '.join(each)}."


# Labels


def _other_codes(transactions: Transactions, factors: list[str]) -> Iterator[Slip]:
    table = transactions.table
    noun, logged = "False alerts", pl.col("score").is_not_null()
    if transactions.kind is ALERTS:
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


def _total_row(table: Table, column: str) -> Iterator[Slip]:
    for row in table.frame.filter(pl.col(column).str.contains(TOTAL))[ROW].head(1):
        what = "Row {row} of {table} looks like a total."
        yield Slip(
            for_board("row_is_total", what, "Remove it.", row=row, table=table.path.name), True
        )


def _pasted_twice(log: Table) -> Iterator[Slip]:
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


def _crowd_slips(options: LiveOptions, crowd: Table) -> Iterator[Slip]:
    """A crowd that may be counted twice is refused, or opens no gate, until it is confirmed."""
    slips = [*_counted_twice(crowd), *_split_twice(crowd), *_overlaps(crowd)]
    strongest = sorted(slips, key=lambda slip: not slip.certain)[:1]
    for slip in _unless_confirmed(options, "totals", strongest):
        if not slip.certain and "totals" not in options.confirmed:
            advice = ' If it is right as it is, add confirmed = ["totals"] to the study file.'
            note = replace(slip.note, advice=slip.note.advice + advice, closes_gates=True)
            yield replace(slip, note=note)
        else:
            yield slip


def _split_twice(crowd: Table) -> Iterator[Slip]:
    """One period's people in two breakdowns, such as by ethnicity and again by gender.

    With a column for each, no row has all the period's columns filled. However they are laid out,
    the two add up alike, more often than chance explains.
    """
    split = crowd.other_columns([*DEPLOYMENT_COLUMNS, "_typed"])
    window = [*WINDOW, *({"_typed"} & {*crowd.frame.columns})]
    # A tally may rightly have a row for each person, with whatever could be seen of them.
    frame = crowd.frame.filter(pl.col("people").max().over(window) > 1)
    filled = [(without_missing(pl.col(n)).is_not_null() & ~are_totals(pl.col(n))) for n in split]
    has_all = pl.all_horizontal(True, *(one | ~one.any().over(window) for one in filled))
    pattern = pl.concat_str(pl.lit(""), *filled) if split else pl.col("zone")
    frame = frame.with_columns(_all=has_all, _pattern=pattern)
    rows = frame.filter(~pl.col("_all").any().over(window))[ROW].to_list()
    certain = bool(rows)
    for order in ([ROW], ["_pattern", ROW]):
        periods = frame.sort(order).group_by(window, maintain_order=True).agg(ROW, "people")
        found = agreement([(0, n) for n in own] for own in periods["people"].to_list())
        if found and (found.beyond_chance or found.everywhere):
            certain |= found.beyond_chance
            rows.append(periods[ROW][found.block][found.row])
    if rows:
        yield Slip(
            for_board(
                "crowd_split_twice",
                "{table} seems to give the same people twice: rows repeat or total others, or "
                "split them in a second way, from row {row}. That understates the false alert "
                "rate.",
                "All rows are added up. Keep one breakdown, or give a row for each combination "
                "of groups.",
                table=crowd.path.name,
                row=min(rows),
            ),
            certain,
        )


def _counted_twice(crowd: Table) -> Iterator[Slip]:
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
    apart = [
        "zone",
        *crowd.other_columns(DEPLOYMENT_COLUMNS),
        *({"_typed"} & {*crowd.frame.columns}),
    ]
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
