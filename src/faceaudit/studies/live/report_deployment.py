"""The report of a deployment without volunteers, for those who oversee it."""

import polars as pl

from faceaudit.core.groups import ALL, NOT_GIVEN
from faceaudit.core.metrics import Measure
from faceaudit.core.record import MAIN
from faceaudit.report import common, headlines, thresholds
from faceaudit.report.findings import Gap, gaps, some_of
from faceaudit.report.parts import Answer, FirstPage, Point, Section, TextTable
from faceaudit.report.phrases import exactly, named, percent, span, term_title, whole
from faceaudit.report.view import Row, View
from faceaudit.studies.live.metrics import OUTCOME
from faceaudit.studies.live.options import FALSE_SHARE
from faceaudit.studies.live.record import LiveRecord
from faceaudit.text import count

_TERMS = [
    Point("Crowd pass", "One face in view. Someone who passes twice is counted twice."),
    Point("False alert", "An alert for someone who was found not to be the person sought."),
    Point("Perceived group", "What an officer or a survey took a person to be."),
]


def summary(view: View) -> FirstPage:
    (rate,) = view.estimates(view.false_match.measure, ALL)
    findings = [_how_often(view, rate), _share(view), _who(view, rate)]
    if view.analysis.terms and view.errors:
        question = "Is it more likely to wrongly flag some people, or in some places or conditions?"
        findings.append(gaps(view, view.false_match, question))
    findings.append(
        Answer(
            "How often did it miss someone on the watchlist?",
            "Not measured.",
            "Nobody knows who walked by unnoticed. Only a trial with volunteers can tell.",
        )
    )
    limits = [
        "Whether the outcomes and the count of the crowd are right: both are taken as recorded.",
        "How it would do elsewhere, or with a larger watchlist, which gives more false alerts.",
        "Who the crowd were: groups are perceived, and someone who passed twice counts as two "
        "people. If the same people were flagged again and again, the ranges are too narrow.",
        *common.limits(view),
    ]
    return FirstPage(
        "How often did this live system flag the wrong person?",
        _facts(view, rate),
        [finding for finding in findings if finding],
        limits,
        [],
        lines=_lines(view, rate),
    )


def _lines(view: View, rate: Row) -> list[Point]:
    right, wrong, unknown = _outcomes(view, view.analysis.threshold)
    text = f"{wrong:,} of {count(right + wrong, 'alert')} named the wrong person."
    if unknown:
        text += f" Another {unknown:,} had no outcome recorded."
    if unknown and not (right or wrong):
        text = "Not known: no alert has an outcome."
    often = "Not known: it takes a full count of the crowd."
    if rate["value"] is not None:
        known = " are known to have been" * bool(unknown)
        often = (
            f"{percent(rate['value'])} of the people who passed{known} (95% range {span(rate)})."
        )
    return [
        Point("False alerts:", text),
        Point("Wrongly flagged:", often),
        headlines.worst_line(view),
        Point("Not known:", "How often it missed someone on the watchlist who walked by."),
    ]


def sections(view: View) -> list[Section]:
    method = (
        "The alerts of a deployment were counted by their recorded outcomes. Timed alerts for one "
        f"candidate at one site within {view.record.settings['merge_seconds']:g} s of the last "
        "were merged, unless their outcomes were opposite. Crowd passes and alerts were taken as "
        "independent, with exact Clopper-Pearson intervals. Alerts with no outcome were taken as "
        "correct for each lower limit, and as false for each upper one."
    )
    swept = view.result.thresholds["threshold"].drop_nulls().unique()
    rows = [
        ["none" if at is None else exactly(at), *map(whole, _outcomes(view, at))]
        for at in swept.sort(descending=view.analysis.lower_is_closer).to_list() or [None]
    ]
    columns = ["Threshold", "Right person", "Wrong person", "No outcome"]
    logged = (
        f"The log has {count(view.own(LiveRecord).deployment.alerts, 'row')}, before any merging."
    )
    return [
        Section("From alerts to counts", [logged, TextTable("Alerts by outcome", columns, rows)]),
        *(Section("Thresholds", blocks) for blocks in [thresholds.blocks(view)] if blocks),
        common.every_number(view),
        *common.method(view, method, common.definitions(view, _TERMS)),
    ]


def _outcomes(view: View, threshold: float | None) -> list[int]:
    """How many alerts were right, wrong, and never settled."""
    raised = view.attempts.filter(view.result.conditions[MAIN].accepts(threshold))
    return [raised.filter(pl.col(OUTCOME) == one).height for one in ("mated", "false", "unknown")]


def _facts(view: View, rate: Row) -> list[Point]:
    site, threshold = view.own(LiveRecord).deployment, view.analysis.threshold
    assert site is not None
    data = count(sum(_outcomes(view, threshold)), "alert")
    data += f"; {rate['trials']:,} passers-by" if rate["trials"] else ""
    data += f"; {count(site.zones, 'site')}" if site.zones else ""
    closer = "lower" if view.analysis.lower_is_closer else "higher"
    point = "Not used: every alert counts"
    if threshold is not None:
        point = f"A likeness score of {exactly(threshold)} or {closer} raises an alert"
    return [
        Point("System", common.system(view)),
        Point("Data", data),
        Point("Threshold", point),
        Point("Watchlist", common.gallery(view.attempts) or "Size not given"),
    ]


def _how_often(view: View, rate: Row) -> Answer:
    question = "How often was a passer-by wrongly flagged?"
    right, wrong, unknown = _outcomes(view, view.analysis.threshold)
    if rate["value"] is None:
        why = "exceed the crowd" if rate["trials"] else "have no count of the crowd to go with"
        answer = f"Not estimated: the false alerts, {wrong:,} in all, {why}."
        return Answer(question, answer, "It takes a crowd table that counts everyone who passed.")
    counts = f"{count(wrong, 'false alert')} among {rate['trials']:,} passers-by"
    if not wrong:
        answer = f"No alert was recorded as false, among {rate['trials']:,} passers-by."
        detail = f"The 95% range is up to {percent(rate['high'])}."
    else:
        answer = f"{percent(rate['value'])} ({counts}){', by the outcomes known' * bool(unknown)}."
        detail = f"The 95% range is {span(rate)}."
    if unknown:
        detail += f" It allows for {count(unknown, 'alert')} whose outcome was not recorded."
    if unknown and not (right or wrong):
        answer = "Not known: no alert has an outcome."
    if doubt := view.record.settings["crowd_uncertainty"]:
        wider = {"low": rate["low"] / (1 + doubt), "high": min(rate["high"] / (1 - doubt), 1)}
        detail += (
            f" If the count of the crowd is off by up to {100 * doubt:g}%, it is {span(wider)}."
        )
    return Answer(question, answer[0].upper() + answer[1:], detail)


def _share(view: View) -> Answer:
    question = "When it raised an alert, how often was it the wrong person?"
    right, wrong, unknown = _outcomes(view, view.analysis.threshold)
    share = view.overall(Measure(FALSE_SHARE, None, view.analysis.threshold))
    if share is None:
        why = "no alert has an outcome" if unknown else "there was no alert"
        return Answer(question, f"Not known: {why}.")
    known = " with a known outcome" if unknown else ""
    answer = f"{wrong:,} of {count(right + wrong, 'alert')}{known} ({percent(share['value'])})."
    detail = f"The 95% range is {percent(share['low'])} to {percent(share['high'])}."
    if unknown:
        detail += f" It allows for the {count(unknown, 'alert')} with no outcome."
    detail += " This share also depends on how many people on the watchlist came by."
    return Answer(question, answer, detail)


def _who(view: View, overall: Row) -> Answer | None:
    points = []
    for term in view.analysis.terms:
        rows = [row for row in view.estimates(view.false_match.measure, term) if row["events"]]
        said = []
        for row in sorted(rows, key=lambda row: (row["group"] == NOT_GIVEN, -row["events"])):
            share = f"{percent(row['events'] / overall['events'])} of them"
            if row["value"] is not None:
                share += f", from {percent(row['trials'] / overall['trials'])} of the crowd"
            said.append(f"{named(term, row['group'])} ({share})")
        perceived = "" if view.is_condition(term) else ", as perceived"
        points += [Point(f"{term_title(term)}{perceived}:", f"{some_of(said)}.")] if said else []
    if not points:
        return None
    detail = "A group's share of the false alerts must be set against its share of the crowd."
    answer = f"The {count(overall['events'], 'false alert')} fell as follows."
    borne = (headlines.crowd_burden(Gap(view, view.false_match, t)) for t in view.analysis.primary)
    return Answer("Who bore the false alerts?", next(filter(None, borne), answer), detail, points)
