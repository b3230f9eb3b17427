"""What the report says of the limits that were required of the rates."""

from collections.abc import Callable

from faceaudit.core.gates import Requirement
from faceaudit.core.groups import ALL
from faceaudit.core.metrics import metrics_of
from faceaudit.report.findings import some_of
from faceaudit.report.parts import Answer, Point, Section, TextTable
from faceaudit.report.phrases import named, number, percent, term_name, term_title
from faceaudit.report.tables import group_name, with_range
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


def finding(view: View) -> Answer | None:
    """For the first page."""
    table = view.result.requirements
    if table.is_empty():
        return None
    verdicts = set(table["verdict"])
    if "not_met" in verdicts:
        answer = "No."
    elif "not_shown" in verdicts:
        answer = "Not shown: this test cannot confirm it, or rule it out."
    else:
        answer = f"Yes, for everyone{' and for each group' if view.analysis.primary else ''}."
        if "survives" in table.columns and not table["survives"].all():
            answer += " That might not hold if the same people were tested many times."
    points = []
    for text in view.analysis.requirements:
        words, show = _in_words(view, text)
        points.append(Point(f"{words}.", _outcome(table.filter(requirement=text).to_dicts(), show)))
    several = "s" if len(points) > 1 else ""
    detail = (
        "A limit counts as met only if the whole 95% range keeps to it. “Not shown” means that "
        "the test cannot tell either way."
    )
    return Answer(f"Does it meet the requirement{several}?", answer, detail, points)


def sections(view: View) -> list[Section]:
    rows = []
    for row in view.result.requirements.iter_rows(named=True):
        words, show = _in_words(view, row["requirement"])
        verdict = row["verdict"].replace("_", " ")
        rows.append(
            [words, term_title(row["factor"]), group_name(row), verdict, with_range(row, show)]
        )
    columns = ["Requirement", "Factor", "Group", "Verdict", "Value (95% range)"]
    table = TextTable("Each limit and group, as in requirements.csv", columns, rows, 4)
    return [Section("Requirements", [table])] if rows else []


def _in_words(view: View, text: str) -> tuple[str, Callable[[float | None], str]]:
    """A requirement as a phrase, and how its rate is written."""
    required = Requirement.read(text)
    metric = required.metric(metrics_of(view.analysis).values())
    assert metric is not None
    name = _RATES.get(required.rate, "Rate")
    if metric.error and metric.is_success == (required.rate == metric.complement):
        name = metric.error.title
    limit = f"{required.limit.scaleb(2):f}%" if metric.is_share else f"{required.limit:f}"
    words = f"{name} ({required.rate}) {_SIGNS[required.sign]} {limit}"
    return words, percent if metric.is_share else number


def _outcome(rows: list[Row], show: Callable[[float | None], str]) -> str:
    def who(row: Row) -> str:
        group = f"{term_name(row['factor'])} {named(row['factor'], row['group'])}"
        return "everyone together" if row["factor"] == ALL else group

    def rated(verdict: str) -> list[str]:
        return [
            f"{who(row)} at {with_range(row, show)}"
            for row in rows
            if row["verdict"] == verdict and row["value"] is not None
        ]

    said = []
    if failed := rated("not_met"):
        said.append(f"Not met for {some_of(failed)}.")
    if len(unsure := rated("not_shown")) > 3:
        said.append(f"Not shown for {len(unsure):,} groups, whose ranges cross the limit.")
    elif unsure:
        said.append(f"Not shown for {some_of(unsure)}.")
    if unrated := [who(row) for row in rows if row["value"] is None]:
        said.append(f"Not shown for {some_of(unrated)}: not measured, or too few people.")
    overall, *groups = rows
    met = rated("met")[:1] if overall["verdict"] == "met" else []
    passed = [who(row) for row in groups if row["verdict"] == "met"]
    met += passed if len(passed) <= 2 else [f"{len(passed):,} of {len(groups):,} groups"]
    return " ".join([*said, f"Met for {listing(met)}."] if met else said)
