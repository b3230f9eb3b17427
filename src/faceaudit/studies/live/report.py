"""The live audit's report: what a deployment would see, and who would bear it."""

import numpy as np

from faceaudit.core import curves
from faceaudit.core.groups import ALL, NOT_GIVEN
from faceaudit.core.metrics import Measure
from faceaudit.core.record import MAIN
from faceaudit.core.sweep import round_thresholds
from faceaudit.core.transactions import MATED
from faceaudit.report import adjustment, common, drawing, figures, headlines, tables, thresholds
from faceaudit.report.drawing import MOST_LINES, Scale
from faceaudit.report.findings import changes, gaps, headline_tests, how_often, some_of
from faceaudit.report.page import Page
from faceaudit.report.parts import Answer, Block, Figure, FirstPage, Point, Section, TextTable
from faceaudit.report.phrases import (
    NONE,
    exactly,
    named,
    percent,
    rounded,
    span,
    term_name,
    term_title,
    whole,
)
from faceaudit.report.view import Row, View
from faceaudit.studies.live import report_deployment as deployment
from faceaudit.studies.live.metrics import ALERTS
from faceaudit.studies.live.options import UNCORRECTED, LiveOptions
from faceaudit.studies.live.record import Deployment, LiveRecord
from faceaudit.text import count, listing

chart = figures.by_group

_UNSTATED_DOUBT = 0.1

_DOUBTS = {
    "looks mated": "scored as such a close match that the system may have been right",
    "just outside their pass": "named a volunteer just before or after their recorded walk",
}
"""The flags of review.csv, in plain words."""

TERMS = [
    Point("Pass", "One walk of a volunteer through a zone: one chance to be recognised."),
    Point(
        "False alert",
        "An alert that is not for a volunteer during their own pass. Those for one candidate in "
        "one zone count once while each closely follows the last.",
    ),
    Point(
        "Perceived group",
        "What a reviewer or a survey took a crowd member to be. Volunteers define their own.",
    ),
]


def summary(view: View) -> FirstPage:
    if view.kind is ALERTS:
        return deployment.summary(view)
    findings = [_a_day(view), _misses(view), _corrections(view)]
    if view.analysis.terms:
        findings.append(gaps(view, view.miss, _question(view, "miss", "groups")))
        if view.false_match in view.errors:
            question = _question(view, "wrongly flag", "perceived groups")
            findings.append(gaps(view, view.false_match, question))
    findings += filter(None, [adjustment.finding(view)])
    findings += thresholds.findings(view)
    limits = [
        "How it does at another site, or with a larger watchlist, which gives more false alerts.",
        "Who the crowd were: their groups are perceived, not self-defined, and someone who passed "
        "twice counts as two people.",
        *common.limits(view),
    ]
    return FirstPage(
        "What would this live system do in the street?",
        _facts(view),
        [finding for finding in findings if finding],
        limits,
        [],
        tables.planted(view),
        _lines(view),
    )


def _lines(view: View) -> list[Point]:
    (false,) = view.estimates(view.false_match.measure, ALL)
    found = view.overall(view.miss.measure)
    assert found is not None
    missed = view.miss.of(found)
    return [
        Point(
            "Misses:",
            f"It missed someone on the watchlist {percent(missed['value'])} of the times they "
            f"walked by (95% range {span(missed)}).",
        ),
        Point(
            "False alerts:",
            f"{false['events']:,} in this test. A daily figure takes a full count of the crowd."
            if false["value"] is None
            else _daily_alerts(view, false),
        ),
        headlines.worst_line(view),
        headlines.unknown_line(view),
    ]


def sections(view: View) -> list[Section]:
    if view.kind is ALERTS:
        return deployment.sections(view)
    method = (
        "Live recognition was evaluated after the NPL equitability study (Mansfield 2022), with "
        f"{count(view.mated.height, 'pass', 'passes')} of {_volunteers(view)}. For each threshold, "
        "alerts that did not pass were dropped, the rest were assigned to passes, and false ones "
        f"within {view.record.settings['merge_seconds']:g} s of the last were merged. Crowd passes "
        "were taken as independent, with exact Clopper-Pearson intervals and the count as given."
    )
    return [
        Section("From alerts to counts", _flow(view)),
        Section("Thresholds", [*thresholds.blocks(view), _trade_off(view), _by_threshold(view)]),
        Section("Conditions and watchlists", _changes_in_gaps(view)),
        common.every_number(view),
        *common.method(view, method, common.definitions(view, TERMS)),
    ]


def _question(view: View, verb: str, groups: str) -> str:
    conditions = [view.is_condition(term) for term in view.analysis.terms]
    if all(conditions):
        return f"Does it {verb} people more in some conditions than in others?"
    also = ", or more in some conditions" if any(conditions) else ""
    return f"Does it {verb} some {groups} more than others{also}?"


def _volunteers(view: View) -> str:
    return count(view.mated["subject"].n_unique(), "volunteer")


def _facts(view: View) -> list[Point]:
    analysis, site = view.analysis, _deployment(view)
    passes = count(view.mated.height, "pass", "passes")
    data = f"{_volunteers(view)}, who made {passes} in front of the cameras"
    if site.crowd:
        about = "an estimated " if site.crowd == "tracks" else ""
        data += f"; {about}{view.attempts['crowd_passes'].sum():,} other passers-by"
    closer = "lower" if analysis.lower_is_closer else "higher"
    return [
        Point("System", common.system(view)),
        Point("Data", data),
        Point("Site", f"{count(site.cameras, 'camera')}, covering {count(site.zones, 'zone')}"),
        Point(
            "Threshold",
            f"A likeness score of {exactly(analysis.thresholds[0])} or {closer} raises an alert",
        ),
        Point("Watchlist", common.gallery(view.mated) or "Size not given"),
    ]


def _daily(rate: float, people: float) -> str:
    return rounded(rate * people).removesuffix(".0")


def _daily_alerts(view: View, found: Row) -> str:
    footfall = view.record.settings["daily_footfall"]
    low, value, high = (_daily(found[end], footfall) for end in ("low", "value", "high"))
    about = f"About {value} a day (95% range {low} to {high})"
    about = about if found["events"] else f"None seen, but there could be up to {high} a day"
    return f"{about}, assuming that {footfall:,} people pass."


def _a_day(view: View) -> Answer:
    question = "How many false alerts would a day bring?"
    (found,) = view.estimates(view.false_match.measure, ALL)
    if found["value"] is None:
        why = "exceed the crowd" if found["trials"] else "have no crowd count to be set against"
        answer = f"Not estimated: the false alerts, {found['events']:,} in all, {why}."
        counted = _deployment(view).crowd == "counted"
        fix = "The crowd table counts too few people." if counted else "Nobody counted the crowd."
        return Answer(question, answer, fix, _for_whom(view, found))
    footfall = view.record.settings["daily_footfall"]
    rate, _ = how_often(found, "raised a false alert", "raised no false alert", "crowd passes")
    stated = view.record.settings["crowd_uncertainty"]
    doubt = _UNSTATED_DOUBT if stated is None else stated
    off = f"off by up to {100 * doubt:g}%,"
    if _deployment(view).crowd == "tracks":
        caveat = (
            "The crowd count is an estimate from the video's tracks, which lacks unseen faces; "
            f"if it is {off}"
        )
    elif stated is None:
        caveat = f"Nobody stated how exact the crowd count is. Assuming that it is {off}"
    else:
        caveat = f"The count of passers-by in this test may be {off} and then"
    fewest = _daily(found["low"] / (1 + doubt), footfall)
    most = _daily(found["high"] / (1 - doubt), footfall)
    detail = f"{rate} {caveat} the range is {fewest} to {most} a day."
    if footfall == LiveOptions.model_fields["daily_footfall"].default:
        detail += f" The {footfall:,} a day is a standard assumption, not a count at this site."
    return Answer(question, _daily_alerts(view, found), detail, _for_whom(view, found))


def _for_whom(view: View, overall: Row) -> list[Point]:
    """How the false alerts fell, beside how the crowd was made up."""
    points = []
    for term in view.analysis.primary:
        rows = [
            row
            for row in view.estimates(view.false_match.measure, term)
            if row["events"] is not None
        ]
        if ":" in term or not any(row["events"] for row in rows if row["group"] != NOT_GIVEN):
            continue
        said = []
        for row in sorted(rows, key=lambda row: -row["events"]):
            share = f"{row['events']:,} of the {overall['events']:,}"
            if row["value"] is not None and overall["value"] is not None:
                a_day = _daily(
                    row["events"] / overall["trials"], view.record.settings["daily_footfall"]
                )
                share = (
                    f"{a_day} a day, from {percent(row['trials'] / overall['trials'])} of the crowd"
                )
            said.append(f"{named(term, row['group'])} ({share})")
        perceived = "" if view.is_condition(term) else ", as perceived"
        points.append(Point(f"{term_title(term)}{perceived}:", f"{some_of(said)}."))
    return points


def _misses(view: View) -> Answer:
    found = view.overall(view.miss.measure)
    assert found is not None
    answer, detail = how_often(
        view.miss.of(found), "missed the volunteer", "missed nobody", "passes"
    )
    if (lost := view.overall(Measure("fta"))) and lost["events"]:
        detail += (
            f" In {count(lost['events'], 'pass', 'passes')} it did not pick out their face at all."
        )
    return Answer("How often does it miss someone on the watchlist?", answer, detail)


def _corrections(view: View) -> Answer | None:
    site = _deployment(view)
    flagged = [f"{n:,} {_DOUBTS.get(flag, flag)}" for flag, n in site.flagged.items()]
    listed = f"Of the false alerts, {listing(flagged)}." if flagged else ""
    if not site.corrections:
        answer = "Not yet. Until someone checks them, they count as false alerts."
        return Answer("Were doubtful alerts reviewed?", answer, listed) if listed else None
    said = []
    for error in (view.miss, view.false_match):
        ((before,), (after,)) = (
            [error.of(row) for row in view.estimates(error.measure, ALL, *condition)]
            for condition in ([UNCORRECTED], [])
        )
        with_, without = (f"{row['events']:,} ({percent(row['value'])})" for row in (after, before))
        said.append(
            Point(f"{error.name}:", f"{with_} with the corrections, and {without} without.")
        )
    made = count(sum(site.corrections.values()), "correction")
    return Answer("What did review change?", f"It made {made}.", listed, said)


def _deployment(view: View) -> Deployment:
    return view.own(LiveRecord).deployment


def _flow(view: View) -> list[Block | None]:
    site = _deployment(view)
    counts = {
        "Alerts logged, at any score": site.alerts,
        "Passes logged": view.mated.height + site.lost,
        "Passes with no footage, left out": site.lost,
        **{f"Tracks on the camera {name}": n for name, n in site.tracks.items()},
        **{f"False alerts that {_DOUBTS.get(flag, flag)}": n for flag, n in site.flagged.items()},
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


def _trade_off(view: View) -> Figure | None:
    analysis, floor = view.analysis, _deployment(view).logged_from
    scores = view.attempts["score"].drop_nulls().to_numpy()
    strictest = (min if analysis.lower_is_closer else max)([*scores.tolist(), *analysis.thresholds])
    if not 1e-9 < abs(strictest - floor) < 1e100:
        return None
    grid = np.unique([*np.linspace(floor, strictest, 200), analysis.thresholds[0]])
    missed, false = curves.error_curves(view.attempts, grid, analysis)
    x = Scale(f"Threshold ({'lower' if analysis.lower_is_closer else 'higher'} is stricter)")
    y = Scale("Passes missed", percent=True, anchor=0)
    panels = []
    if np.any(false > 0):
        marked = {"Everyone": np.searchsorted(grid, analysis.thresholds[:1]).tolist()}
        rate = Scale("Crowd passes with a false alert", percent=True, log=True)
        panels.append(
            drawing.lines("Both errors", rate, y, {"Everyone": (false, missed)}, marked=marked)
        )
    for term in [ALL, *analysis.primary]:
        parts = curves.split(
            view.attempts.filter(MATED),
            term,
            analysis,
            "mated",
            "score",
            "merged_at",
            "crowd_passes",
        )
        series = {
            name: (grid, curves.error_curves(part, grid, analysis)[0])
            for name, part in parts.items()
        }
        if 0 < len(series) <= MOST_LINES:
            panels.append(drawing.lines(term_title(term), x, y, series, guide=analysis.threshold))
    shown = round_thresholds(grid[0], grid[-1])
    rates = curves.error_curves(view.attempts, np.array(shown), analysis)
    rows = [[exactly(at), *map(percent, both)] for at, *both in zip(shown, *rates, strict=True)]
    return Figure(
        "trade-off",
        "What does one kind of error cost in the other?",
        "A stricter threshold trades false alerts for misses. The marker and the upright line are "
        f"the threshold in use. The logs say nothing of scores weaker than {exactly(floor)}.",
        panels,
        TextTable("Both errors by threshold", ["Threshold", "Missed", "False alerts"], rows),
    )


def _both(view: View, threshold: float, condition: str) -> list[str]:
    cells = []
    for error in (view.miss, view.false_match):
        rows = view.estimates(Measure(error.measure.metric, None, threshold), ALL, condition)
        row = error.of(rows[0]) if rows else None
        cells += [whole(row["events"]), tables.with_range(row)] if row else [NONE] * 2
    return cells


def _by_threshold(view: View) -> TextTable:
    named = {name: condition.description for name, condition in view.analysis.conditions.items()}
    rows = [
        [f"{name}: {description}", exactly(threshold), *_both(view, threshold, name)]
        for name, description in ({MAIN: "The headline figures"} | named).items()
        for threshold in view.analysis.thresholds
    ]
    columns = ["Condition", "Threshold", "Misses", "Rate (95%)", "False alerts", "Rate (95%)"]
    return TextTable("Each run, watchlist and threshold", columns, rows, 2)


def _changes_in_gaps(view: View) -> list[Block | None]:
    names = {"condition": "the watchlist", "threshold": "the threshold"}
    blocks: list[Block | None] = []
    for across in dict.fromkeys(other for _, other in view.analysis.crossed):
        name = names.get(across, term_name(across))
        blocks.append(changes(f"Does {name} change a gap?", headline_tests(view, across), name))
    return [
        "These tests are exploratory: each is corrected on its own, so among many, one may show a "
        "change by chance. They need groups of people, and also recorded conditions, a second "
        "threshold or other watchlists. To set the gaps beside those of still images, "
        "use faceaudit compare.",
        *blocks,
    ]


PAGE = Page(summary, chart, sections)
