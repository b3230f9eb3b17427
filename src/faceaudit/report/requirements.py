"""What a report says of the limits that were required, and of what would show an open one."""

from collections.abc import Callable
from functools import partial

from faceaudit.core.groups import ALL
from faceaudit.core.record import ACQUIRED_ONLY, AT_TARGET, SYSTEM
from faceaudit.core.requirements import OVERALL, Requirement, closing
from faceaudit.report import recurrence
from faceaudit.report.findings import some_of
from faceaudit.report.parts import Answer, Point, Section, TextTable
from faceaudit.report.phrases import (
    about,
    number,
    percent,
    points,
    quoted,
    rounded,
    signed,
    upward,
)
from faceaudit.report.tables import with_range
from faceaudit.report.thresholds import rates_at
from faceaudit.report.view import Row, View
from faceaudit.text import listing

_SIGNS = {"<=": "at most", "<": "under", ">=": "at least", ">": "over"}
_RATES = {
    "fnir": "Misses",
    "tpir": "People found",
    "tmr": "True matches",
    "eer": "Equal error rate",
    "accuracy": "Accuracy",
    "fpir": "False matches",
    "false_alert_share": "The share of alerts that are false",
    "selectivity": "Wrong people returned in each search",
    "fta": "Attempts with no usable face",
    "fte": "People who could not be put on the list",
}


def answer_of(view: View) -> Answer | None:
    """The verdict on the limits that were required of the rates."""
    table = view.result.requirements
    if table.is_empty():
        return None
    closed = closing(table, view.analysis).to_dicts()
    unmeasured = [note.statement for note in view.record.remarks if note.closes_gates]
    if any(row["verdict"] == "not_met" for row in closed):
        answer = "No."
    elif closed and recurrence.held_back(closed) == closed:
        answer = f"Not shown: {recurrence.reason(closed)}."
    elif closed:
        answer = "Not shown: this test cannot confirm it, or rule it out."
    elif unmeasured:
        answer = "Not shown: some of what it covers was not measured, as the notes say."
    else:
        whom = ["everyone"] * any(factor in (ALL, view.analysis.axis) for factor in table["factor"])
        answer = (
            f"Yes, for {' and for '.join(whom + ['each group'] * bool(view.analysis.primary))}."
        )
    limits = []
    for text in view.analysis.requirements:
        words, show = _in_words(view, text)
        rows = [
            row
            for row in table.filter(requirement=text).to_dicts()
            if row in closed or view.analysis.compares(row["factor"], row["group"])
        ]
        said = [_outcome(view, rows, show), *recurrence.falls(rows), *_judged_by(view, text)]
        limits.append(Point(f"{words}.", " ".join([*said, *_remedies(view, text, rows)])))
    several = "s" if len(limits) > 1 else ""
    detail = (
        "A limit counts as met only if the whole 95% range keeps to it. “Not shown” means that "
        "the test cannot tell either way."
    )
    return Answer(f"Does it meet the requirement{several}?", answer, detail, limits)


def _judged_by(view: View, text: str) -> list[str]:
    """Where a limit's figures may not be those of the headline."""
    required = Requirement.read(text)
    metric = required.metric_in(view.analysis)
    if required.against:
        unit = ", in percentage points" * metric.is_share
        return [f"Each figure is the rate less {_reference(view, required)}{unit}."]
    measure = metric.at_operating_point(view.analysis)
    if view.overall(measure, AT_TARGET):
        return ["These are the ranges at the target rate of false matches."]
    every, scored = view.overall(measure), view.overall(measure, ACQUIRED_ONLY)
    if not metric.mated and every and (scored or every)["trials"] < every["trials"]:
        return [
            "It must also hold among the scored attempts, whose rate is given where it does not."
        ]
    return []


def section_of(view: View) -> list[Section]:
    rows = []
    for row in view.result.requirements.iter_rows(named=True):
        words, show = _in_words(view, row["requirement"])
        verdict = row["verdict"].replace("_", " ")
        rows.append(
            [words, view.title(row["factor"]), view.label(row), verdict, with_range(row, show)]
        )
    columns = ["Requirement", "Factor", "Group", "Verdict", "Value (95% range)"]
    table = TextTable("Each limit and group, as in requirements.csv", columns, rows, 4)
    return [Section("Requirements", [table])] if rows else []


def _in_words(view: View, text: str) -> tuple[str, Callable[[float | None], str]]:
    """A requirement as a phrase, and how its rate is written."""
    required = Requirement.read(text)
    metric = required.metric_in(view.analysis)
    name = _RATES.get(required.rate, "Rate")
    if metric.error and metric.is_success == (required.rate == metric.complement):
        name = metric.error.title
    words = f"{name} ({required.rate}) {_SIGNS[required.sign]}"
    if not required.against:
        limit = f"{required.limit.scaleb(2):f}%" if metric.is_share else f"{required.limit:f}"
        return f"{words} {limit}", percent if metric.is_share else number
    words += f" {_reference(view, required)}"
    if required.limit:
        size = points(float(required.limit)) if metric.is_share else f"{abs(required.limit):f}"
        words += f" {'plus' if required.limit > 0 else 'less'} {size}"
    return words, signed if metric.is_share else number


def _reference(view: View, required: Requirement) -> str:
    """What a relative limit is set by, as in "1.25 times everyone's rate"."""
    rate = f"the rate with {quoted(view.analysis.baseline)}"
    rate = "everyone's rate" if required.against == OVERALL else rate
    return rate if required.times == 1 else f"{required.times:f} times {rate}"


def _who(view: View, row: Row) -> str:
    """Whom a row is about. In a comparison, its last factor is the result."""
    term, group, result = row["factor"], row["group"], ""
    if view.analysis.axis == SYSTEM:
        term, group, name = view.without_result(term, group)
        result = f" with {quoted(name)}"
    whom = "everyone together" if term == ALL else f"{view.name(term)} {view.named(term, group)}"
    return whom + result


def _remedies(view: View, text: str, judged: list[Row]) -> list[str]:
    """At which threshold these data would show a limit, and how large a test would."""
    measured = {(row["factor"], row["group"]) for row in judged if row["value"] is not None}
    rows = view.result.tables["remedies"].filter(requirement=text).to_dicts()
    rows = [row for row in rows if (row["factor"], row["group"]) in measured]
    metric = Requirement.read(text).metric_in(view.analysis)
    said = []
    if for_all := [at for row in rows if (at := row["threshold_for_all"]) is not None]:
        said.append(
            f"These data would show it for all at a threshold of {about(for_all[0])}, which would "
            "change both errors and need confirming on new data."
        )
        said += rates_at(view, for_all[0])
    elif rows and metric.by_threshold and len(view.swept_thresholds) > 1:
        own = [
            f"{_who(view, row)} at {about(row['threshold'])}"
            for row in rows
            if row["threshold"] is not None
        ]
        but = f", though they would for {some_of(own)}" if own else ""
        said.append(f"These data would not show it for all at any threshold tried{but}.")
    if larger := [
        f"about {rounded(upward(row['trials_needed']))} for {_who(view, row)} "
        f"(there were {row['trials']:,})"
        for row in sorted(rows, key=lambda row: -(row["trials_needed"] or 0))
        if row["trials_needed"]
    ]:
        said.append(
            f"If the rates held, more attempts by more people would show it: {some_of(larger)}."
        )
    return said


def _outcome(view: View, rows: list[Row], show: Callable[[float | None], str]) -> str:
    who = partial(_who, view)
    held = recurrence.held_back(rows)

    def rated(verdict: str) -> list[str]:
        return [
            f"{who(row)} at {with_range(row, show)}"
            for row in rows
            if row["verdict"] == verdict and row["value"] is not None and row not in held
        ]

    said = []
    if failed := rated("not_met"):
        said.append(f"Not met for {some_of(failed)}.")
    if len(unsure := rated("not_shown")) > 3:
        said.append(f"Not shown for {len(unsure):,} groups, whose ranges cross the limit.")
    elif unsure:
        said.append(f"Not shown for {some_of(unsure)}.")
    if held:
        said.append(
            f"Not shown for {some_of([who(row) for row in held])}: {recurrence.reason(held)}."
        )
    if nameless := [
        view.name(row["factor"])
        for row in rows
        if row["verdict"] == "met" and not view.analysis.compares(row["factor"], row["group"])
    ]:
        said.append(f"Not shown by {listing(dict.fromkeys(nameless))}, which names no group.")
    if unrated := [who(row) for row in rows if row["value"] is None]:
        said.append(f"Not shown for {some_of(unrated)}: not measured, or too few people.")
    groups = [row for row in rows if row["factor"] not in (ALL, view.analysis.axis)]
    overall = [row for row in rows if row not in groups and row["verdict"] == "met"]
    met = [f"{who(row)} at {with_range(row, show)}" for row in overall]
    passed = [who(row) for row in groups if row["verdict"] == "met"]
    met += passed if len(passed) <= 2 else [f"{len(passed):,} of {len(groups):,} groups"]
    return " ".join([*said, f"Met for {listing(met)}."] if met else said)
