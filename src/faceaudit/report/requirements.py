"""What a report says of the limits that were required, and of what would show an open one."""

from collections.abc import Callable, Iterator

from faceaudit.core.groups import ALL
from faceaudit.core.record import ACQUIRED_ONLY, AT_TARGET
from faceaudit.core.requirements import OVERALL, Requirement, closing
from faceaudit.notes import listing
from faceaudit.report.findings import held_back, some_of, stands_unless, why_held_back
from faceaudit.report.parts import Answer, Point, TextTable
from faceaudit.report.phrases import about, number, percent, points, quoted, rounded, signed, upward
from faceaudit.report.tables import labels, verdict, with_range
from faceaudit.report.thresholds import cost_at
from faceaudit.report.view import Row, View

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
    if any(row["verdict"] == "not_met" for row in closed):
        answer = "No."
    elif closed and held_back(closed) == closed:
        answer = f"Not shown: {why_held_back(closed)}."
    elif closed:
        answer = "Not shown: this test cannot confirm it, or rule it out."
    elif any(note.closes_gates for note in view.record.remarks):
        answer = "Not shown: some of what it covers was not measured, as the notes say."
    else:
        whom = ["everyone"] * any(factor in (ALL, view.analysis.axis) for factor in table["factor"])
        whom += ["each group"] * bool(view.analysis.primary)
        answer = f"Yes, for {' and for '.join(whom)}."
    limits = []
    for text in view.analysis.requirements:
        words, show = _in_words(view, text)
        rows = [
            row
            for row in table.filter(requirement=text).to_dicts()
            if row in closed or view.analysis.compares(row["factor"], row["group"])
        ]
        said = [*_outcome(view, rows, show), *stands_unless(rows), _judged_by(view, text)]
        said += _remedies(view, text, rows)
        limits.append(Point(f"{words}.", " ".join(filter(None, said))))
    detail = (
        "A limit counts as met only if the whole 95% range keeps to it. “Not shown” means that "
        "the test cannot tell either way."
    )
    return Answer(f"Does it meet the requirement{'s' * (len(limits) > 1)}?", answer, detail, limits)


def _judged_by(view: View, text: str) -> str | None:
    """Where a limit's figures may not be those of the headline."""
    required = Requirement.read(text)
    metric = required.metric_in(view.analysis)
    if required.against:
        unit = ", in percentage points" * metric.is_share
        return f"Each figure is the rate less {_reference(view, required)}{unit}."
    measure = metric.at_operating_point(view.analysis)
    if view.overall(measure, AT_TARGET):
        return "These are the ranges at the target rate of false matches."
    every, scored = view.overall(measure), view.overall(measure, ACQUIRED_ONLY)
    if not metric.mated and every and scored and scored["trials"] < every["trials"]:
        return "It must also hold among the scored attempts, whose rate is given where it does not."
    return None


def table_of(view: View) -> TextTable:
    rows = []
    for row in view.result.requirements.iter_rows(named=True):
        words, show = _in_words(view, row["requirement"])
        rows.append([words, *labels(view, row), verdict(row), with_range(row, show)])
    columns = ["Requirement", "Factor", "Group", "Verdict", "Value (95% range)"]
    return TextTable("Each limit and group, as in requirements.csv", columns, rows, 4)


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
    term, group, result = view.analysis.without_system(row["factor"], row["group"])
    whom = "everyone together" if term == ALL else f"{view.name(term)} {view.named(term, group)}"
    return f"{whom} with {quoted(result)}" if result else whom


def _remedies(view: View, text: str, judged: list[Row]) -> Iterator[str]:
    """At which threshold these data would show a limit, and how large a test would."""
    measured = {(row["factor"], row["group"]) for row in judged if row["value"] is not None}
    rows = view.result.tables["remedies"].filter(requirement=text).to_dicts()
    rows = [row for row in rows if (row["factor"], row["group"]) in measured]
    metric = Requirement.read(text).metric_in(view.analysis)
    if for_all := [at for row in rows if (at := row["threshold_for_all"]) is not None]:
        yield (
            f"These data would show it for all at a threshold of {about(for_all[0])}, which would "
            "change both errors and need confirming on new data."
        )
        yield from (cost_at(view, error, for_all[0]) for error in view.errors)
    elif rows and metric.by_threshold and len(view.swept_thresholds) > 1:
        own = [
            f"{_who(view, row)} at {about(row['threshold'])}"
            for row in rows
            if row["threshold"] is not None
        ]
        but = f", though they would for {some_of(own)}" if own else ""
        yield f"These data would not show it for all at any threshold tried{but}."
    if larger := [
        f"about {rounded(upward(row['trials_needed']))} for {_who(view, row)} "
        f"(there were {row['trials']:,})"
        for row in sorted(rows, key=lambda row: -(row["trials_needed"] or 0))
        if row["trials_needed"]
    ]:
        yield f"If the rates held, more attempts by more people would show it: {some_of(larger)}."


def _outcome(view: View, rows: list[Row], show: Callable[[float | None], str]) -> Iterator[str]:
    """For whom one limit was not met, was not shown and why, and was met."""
    held = held_back(rows)
    judged = [row for row in rows if row["value"] is not None and row not in held]
    groups = [row for row in rows if row["factor"] not in (ALL, view.analysis.axis)]

    def rated(some: list[Row], outcome: str) -> list[str]:
        found = (row for row in some if row["verdict"] == outcome)
        return [f"{_who(view, row)} at {with_range(row, show)}" for row in found]

    if failed := rated(judged, "not_met"):
        yield f"Not met for {some_of(failed)}."
    if len(unsure := rated(judged, "not_shown")) > 3:
        yield f"Not shown for {len(unsure):,} groups, whose ranges cross the limit."
    elif unsure:
        yield f"Not shown for {some_of(unsure)}."
    if held:
        yield f"Not shown for {some_of([_who(view, row) for row in held])}: {why_held_back(held)}."
    passed = [row for row in groups if row["verdict"] == "met"]
    if nameless := [row["factor"] for row in passed if not view.compared([row])]:
        names = listing(map(view.name, dict.fromkeys(nameless)))
        yield f"Not shown by {names}, which names no group."
    if unrated := [_who(view, row) for row in rows if row["value"] is None]:
        yield f"Not shown for {some_of(unrated)}: not measured, or too few people."
    each = [_who(view, row) for row in passed]
    each = each if len(each) <= 2 else [f"{len(each):,} of {len(groups):,} groups"]
    if met := rated([row for row in rows if row not in groups], "met") + each:
        yield f"Met for {listing(met)}."
