"""The live audit's reports: of a trial with volunteers, and of a deployment without them."""

from dataclasses import replace
from functools import partial

import polars as pl

from faceaudit.core.groups import ALL, NOT_GIVEN
from faceaudit.core.metrics import Measure
from faceaudit.core.record import MAIN
from faceaudit.notes import count, listing
from faceaudit.report import defaults, figures, headlines, objectives, tables, thresholds
from faceaudit.report.findings import some_of
from faceaudit.report.page import Page
from faceaudit.report.parts import Answer, Block, Point, Section, TextTable
from faceaudit.report.phrases import about, amount, percent, span, whole
from faceaudit.report.view import Row, View
from faceaudit.studies.live.alert_rates import ALERTS, Deployment, LiveRecord
from faceaudit.studies.live.options import FALSE_SHARE, UNCORRECTED, USUAL_FOOTFALL
from faceaudit.studies.live.review import LOOKS_MATED, NEAR_PASS

_FLAGS = {
    LOOKS_MATED: "scored as such a close match that the system may have been right",
    NEAR_PASS: "named a volunteer just before or after their recorded walk",
}
"""The flags of review.csv, in plain words."""
_LIMITS = [
    "How it does at another site, or with a larger watchlist, which gives more false alerts.",
    "Who the crowd were: their groups are perceived, not self-defined, and someone who passed "
    "twice counts as two people.",
]
_DEPLOYED_LIMITS = [
    "Whether the outcomes and the count of the crowd are right: both are taken as recorded.",
    *_LIMITS,
    "Whether the same people were flagged again and again. If so, the ranges are too narrow.",
]


def _deployment(view: View) -> Deployment:
    return view.own(LiveRecord).deployment


def _false_alerts(view: View) -> Row:
    """Everyone's estimate, which has the count of false alerts even where it has no rate."""
    return view.estimates(view.false_match.measure, ALL)[0]


def _in_use(view: View, table: str, **key: str) -> list[Row]:
    """The rows of one of the study's own tables that are for the operating threshold."""
    operating = pl.col("threshold").eq_missing(view.analysis.threshold)
    return view.result.tables[table].filter(operating, **key).to_dicts()


def _facts_of(view: View, watched: pl.DataFrame, *own: Point) -> list[Point]:
    """The facts of either page. The watchlist's size is that of the attempts in ``watched``."""
    point = "Not used: every alert counts"
    if (threshold := view.analysis.threshold) is not None:
        point = f"A likeness score of {about(threshold)} or {view.closer} raises an alert"
    return [
        Point("System", defaults.system(view)),
        *own,
        Point("Threshold", point),
        Point("Watchlist", defaults.gallery(watched) or "Size not given"),
    ]


def _no_rate(view: View, question: str) -> Answer:
    """Why the false alerts have a count and no rate."""
    found = _false_alerts(view)
    why = "exceed the crowd" if found["trials"] else "have no crowd count to be set against"
    counted = _deployment(view).crowd == "counted"
    fix = "The crowd table counts too few people." if counted else "Nobody counted the crowd."
    answer = f"Not estimated: the false alerts, {found['events']:,} in all, {why}."
    if points := _for_whom(view):
        fix += " A group's share of the false alerts must be set against its share of the crowd."
    return Answer(question, answer, fix, points)


def _for_whom(view: View, *, a_day: bool = False) -> list[Point]:
    """How the false alerts fell, beside how the crowd was made up."""
    points = []
    for term in (term for term in view.analysis.terms if ":" not in term):
        rows = [row for row in _in_use(view, "daily_alerts", factor=term) if row["share_of_alerts"]]
        if all(row["group"] == NOT_GIVEN for row in rows):
            continue
        said = []
        for row in sorted(rows, key=lambda r: (r["group"] == NOT_GIVEN, -r["share_of_alerts"])):
            share = f"{percent(row['share_of_alerts'])} of the false alerts"
            if row["value"] is not None:
                share = f"{amount(row['value'])} a day" if a_day else share
                share += f", from {percent(row['share_of_crowd'])} of the crowd"
            said.append(f"{view.named(term, row['group'])} ({share})")
        perceived = "" if view.is_condition(term) else ", as perceived"
        points.append(Point(f"{view.title(term)}{perceived}:", f"{some_of(said)}."))
    return points


# A trial with volunteers


def _rates(view: View) -> list[Point]:
    found = _false_alerts(view)
    counted = f"{found['events']:,} in this test. A daily figure takes a full count of the crowd."
    false = counted if found["value"] is None else _daily_alerts(view)
    return [headlines.error_line(view, view.miss), Point("False alerts:", false)]


def _daily_alerts(view: View) -> str:
    (day,) = _in_use(view, "daily_alerts", factor=ALL)
    low, value, high = (amount(day[end]) for end in ("low", "value", "high"))
    rough = f"About {value} a day (95% range {low} to {high})"
    rough = rough if day["value"] else f"None seen, but there could be up to {high} a day"
    return f"{rough}, assuming that {view.record.settings['daily_footfall']:,} people pass."


def _facts(view: View) -> list[Point]:
    site = _deployment(view)
    passes = count(view.mated.height, "pass", "passes")
    data = f"{_volunteers(view)}, who made {passes} in front of the cameras"
    if site.crowd:
        rough = "an estimated " if site.crowd == "tracks" else ""
        data += f"; {rough}{view.attempts['crowd_passes'].sum():,} other passers-by"
    cameras = f"{count(site.cameras, 'camera')}, covering {count(site.zones, 'zone')}"
    return _facts_of(view, view.mated, Point("Data", data), Point("Site", cameras))


def _volunteers(view: View) -> str:
    return count(view.mated["subject"].n_unique(), "volunteer")


def _findings(view: View) -> list[Answer | None]:
    misses = headlines.how_often(view, view.miss)
    by_group = defaults.group_findings(view) if view.analysis.terms else []
    return [_a_day(view), misses, _corrections(view), *by_group]


def _a_day(view: View) -> Answer:
    question, settings = "How many false alerts would a day bring?", view.record.settings
    if _false_alerts(view)["value"] is None:
        return _no_rate(view, question)
    (day,), (wider,) = _in_use(view, "daily_alerts", factor=ALL), _in_use(view, "crowd_ranges")
    doubt = "The count of passers-by in this test is not exact."
    if _deployment(view).crowd == "tracks":
        doubt = "The crowd count is an estimate from the video's tracks, which lacks unseen faces."
    elif settings["crowd_uncertainty"] is None:
        doubt = "Nobody stated how exact the crowd count is."
    detail = (
        f"{headlines.how_often(view, view.false_match).answer} {doubt} If it is off by up to "
        f"{100 * wider['crowd_uncertainty']:g}%, the range is {amount(day['miscounted_low'])} to "
        f"{amount(day['miscounted_high'])} a day."
    )
    if settings["daily_footfall"] == USUAL_FOOTFALL:
        detail += (
            f" The {USUAL_FOOTFALL:,} a day is a standard assumption, not a count at this site."
        )
    return Answer(question, _daily_alerts(view), detail, _for_whom(view, a_day=True))


def _corrections(view: View) -> Answer | None:
    site = _deployment(view)
    flagged = [f"{n:,} {_FLAGS.get(flag, flag)}" for flag, n in site.flagged.items()]
    listed = f"Of the false alerts, {listing(flagged)}." if flagged else ""
    if not site.corrections:
        answer = "Not yet. Until someone checks them, they count as false alerts."
        return Answer("Were doubtful alerts reviewed?", answer, listed) if listed else None
    said = []
    for error in (view.miss, view.false_match):
        rows = (error.of(view.estimates(error.measure, ALL, one)[0]) for one in (MAIN, UNCORRECTED))
        after, before = (f"{row['events']:,} ({percent(row['value'])})" for row in rows)
        said.append(Point(f"{error.name}:", f"{after} with the corrections, and {before} without."))
    made = count(sum(site.corrections.values()), "correction")
    return Answer("What did review change?", f"It made {made}.", listed, said)


def _evidence(view: View) -> list[Section]:
    swept = figures.Curves(view).against_threshold("trade-off") or thresholds.table_of(view)
    runs = {MAIN: "The headline figures"} | view.described
    by_run = tables.by_condition(view, runs, "Each run, watchlist and threshold")
    return [
        Section("From alerts to counts", _flow(view)),
        Section("Thresholds", [thresholds.no_gap_from(view), swept, by_run]),
        objectives.section(objectives.answers(view), "def"),
    ]


def _flow(view: View) -> list[Block | None]:
    site = _deployment(view)
    counts = {
        "Alerts logged, at any score": site.alerts,
        "Passes logged": view.mated.height + site.lost,
        "Passes with no footage, left out": site.lost,
        **{f"Tracks on the camera {name}": n for name, n in site.tracks.items()},
        **{f"False alerts that {_FLAGS.get(flag, flag)}": n for flag, n in site.flagged.items()},
        **{f"Corrected to: {outcome}": n for outcome, n in site.corrections.items()},
    }
    fta = view.overall(Measure("fta"))
    return [
        TextTable("Counts", ["What", "Number"], [[what, whole(n)] for what, n in counts.items()]),
        "Doubtful alerts are listed in review.csv, and any corrections in corrections.csv. For "
        "false alerts a day, the study file takes a crowd table and the site's daily_footfall.",
        tables.intake(view),
        f"Failure to acquire: {tables.with_range(fta)} of passes."
        if fta
        else "Failure to acquire was not estimated: it takes a run with the cohort alone.",
        tables.losses(view) if fta else None,
    ]


def _method(view: View) -> str:
    return (
        "Live recognition was evaluated after the NPL equitability study (Mansfield 2022), with "
        f"{count(view.mated.height, 'pass', 'passes')} of {_volunteers(view)}. For each threshold, "
        "alerts that did not pass were dropped, the rest were assigned to passes, and false ones "
        f"within {view.record.settings['merge_seconds']:g} s of the last were merged. Crowd passes "
        "were taken as independent, with exact Clopper-Pearson intervals and the count as given."
    )


# A deployment without volunteers


def _outcomes(view: View) -> tuple[int, int, int]:
    """How many alerts were right, wrong, and never settled."""
    (row,) = _in_use(view, "outcomes")
    return row["mated"], row["false"], row["unknown"]


def _deployed_rates(view: View) -> list[Point]:
    rate, (right, wrong, unknown) = _false_alerts(view), _outcomes(view)
    text = f"{wrong:,} of {count(right + wrong, 'alert')} named the wrong person."
    if unknown:
        text += f" Another {unknown:,} had no outcome recorded."
    if unknown and not (right or wrong):
        text = headlines.NO_OUTCOME
    often = "Not known: it takes a full count of the crowd."
    if rate["value"] is not None:
        known = " are known to have been" * bool(unknown)
        often = (
            f"{percent(rate['value'])} of the people who passed{known} (95% range {span(rate)})."
        )
    return [Point("False alerts:", text), Point("Wrongly flagged:", often)]


def _deployed_facts(view: View) -> list[Point]:
    rate, sites = _false_alerts(view), _deployment(view).zones
    data = count(sum(_outcomes(view)), "alert")
    data += f"; {rate['trials']:,} passers-by" if rate["trials"] else ""
    data += f"; {count(sites, 'site')}" if sites else ""
    return _facts_of(view, view.attempts, Point("Data", data))


def _deployed_findings(view: View) -> list[Answer | None]:
    share = view.overall(Measure(FALSE_SHARE, None, view.analysis.threshold))
    rates = _wrongly_flagged(view), headlines.false_share(view, share, _outcomes(view)[2])
    by_group = defaults.group_findings(view) if view.analysis.terms else []
    why = "Nobody knows who walked by unnoticed. Only a trial with volunteers can tell."
    misses = Answer("How often did it miss someone on the watchlist?", "Not measured.", why)
    return [*rates, *by_group, misses]


def _wrongly_flagged(view: View) -> Answer:
    error, (right, wrong, unknown), also = view.false_match, _outcomes(view), []
    if _false_alerts(view)["value"] is None:
        return _no_rate(view, error.words.question)
    if unknown:
        also.append(f"It allows for {count(unknown, 'alert')} whose outcome was not recorded.")
        did, never = "is known to have raised a false alert", "raised no alert recorded as false"
        error = replace(error, words=replace(error.words, did=did, never=never))
    if off := view.record.settings["crowd_uncertainty"]:
        wider = span(_in_use(view, "crowd_ranges")[0])
        also.append(f"If the count of the crowd is off by up to {100 * off:g}%, it is {wider}.")
    found = replace(headlines.how_often(view, error, " ".join(also)), points=_for_whom(view))
    return (
        replace(found, answer=headlines.NO_OUTCOME) if unknown and not (right or wrong) else found
    )


def _deployed_evidence(view: View) -> list[Section]:
    rows = [
        ["none" if at is None else about(at), *map(whole, counts)]
        for at, *counts in view.result.tables["outcomes"].rows()
    ]
    columns = ["Threshold", "Right person", "Wrong person", "No outcome"]
    logged = f"The log has {count(_deployment(view).alerts, 'row')}, before any merging."
    return [
        Section("From alerts to counts", [logged, TextTable("Alerts by outcome", columns, rows)]),
        Section("Thresholds", thresholds.blocks(view)),
    ]


def _deployed_method(view: View) -> str:
    return (
        "The alerts of a deployment were counted by their recorded outcomes. Timed alerts for one "
        f"candidate at one site within {view.record.settings['merge_seconds']:g} s of the last "
        "were merged, unless their outcomes were opposite. Crowd passes and alerts were taken as "
        "independent, with exact Clopper-Pearson intervals. Alerts with no outcome were taken as "
        "correct for each lower limit, and as false for each upper one."
    )


_DEPLOYMENT = Page(
    "How often did this live system flag the wrong person?",
    rates=_deployed_rates,
    unknown="How often it missed someone on the watchlist who walked by.",
    facts=_deployed_facts,
    findings=_deployed_findings,
    limits=partial(defaults.limits, own=_DEPLOYED_LIMITS),
    evidence=_deployed_evidence,
    objectives=objectives.answers,
    method=_deployed_method,
)
PAGE = Page(
    "What would this live system do in the street?",
    rates=_rates,
    facts=_facts,
    findings=_findings,
    limits=partial(defaults.limits, own=_LIMITS),
    evidence=_evidence,
    objectives=objectives.answers,
    method=_method,
    for_kinds={ALERTS.name: _DEPLOYMENT},
)
