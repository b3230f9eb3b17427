"""The report on published totals: what they show, and how much rests on independence."""

from dataclasses import replace
from functools import partial

import polars as pl

from faceaudit.core.metrics import Measure
from faceaudit.core.record import ADJUSTED, MAIN
from faceaudit.notes import count, listing
from faceaudit.report import defaults, headlines, objectives, tables
from faceaudit.report.findings import adjusted_gap, gaps
from faceaudit.report.page import Page
from faceaudit.report.parts import Answer, Point, Section, TextTable
from faceaudit.report.phrases import NONE, amount, exactly, whole
from faceaudit.report.view import ErrorKind, Row, View
from faceaudit.studies.counts.metrics import FALSE_SHARE

_RARE = 1e-4
"""A rate below this is given in a million."""
_LIMITS = ["Whether the totals are right, or which attempts their publisher left out."]
_WORST = (
    "At worst, each person got the same result every time, so that their repeated attempts add no "
    "evidence. Each finding was checked against that case, assuming that everyone made equally "
    "many attempts. It stands up to the number of attempts a person in the last column."
)


def _findings(view: View) -> list[Answer | None]:
    findings = [*(_rate(view, error) for error in view.errors), _false_share(view)]
    for error in view.errors:
        split = [term for term in view.analysis.terms if view.estimates(error.measure, term)]
        if split:
            does = error.words.does
            question = f"Does it {does} some groups more than others{_which(view, error)}?"
            findings.append(gaps(view, error, question, split))
    return [*findings, adjusted_gap(view), *_only_counts(view)]


def _false_share(view: View) -> Answer | None:
    at = None if FALSE_SHARE in view.analysis.no_threshold else view.analysis.threshold
    if not (share := view.overall(Measure(FALSE_SHARE, None, at))):
        return None
    question = f"How many of its alerts are false ({FALSE_SHARE})?"
    return replace(headlines.false_share(view, share), question=question)


def _only_counts(view: View) -> list[Answer]:
    """Counts by group that have no denominators, with what they cannot show."""
    parts = view.result.tables["group_counts"].partition_by(
        "metric", "threshold", "factor", as_dict=True
    )
    return [
        Answer(
            f"What was counted by {view.name(factor)} ({metric}"
            f"{'' if at is None else f', at threshold {exactly(at)}'})?",
            "; ".join(f"{group}: {n:,}" for group, n in rows["group", "events"].rows()) + ".",
            "These are counts, not rates. Nobody said how many of each group were seen, so they "
            "cannot show that one group fares worse, nor that the groups fare alike: a group may "
            "have more only because more of it passed by.",
        )
        for (metric, at, factor), rows in parts.items()
    ]


def _facts(view: View) -> list[Point]:
    facts = [Point("System", defaults.system(view)), Point("Data", "Published totals")]
    if (threshold := view.analysis.threshold) is not None:
        facts.append(Point("Threshold", f"{defaults.CUT_OFF}: {exactly(threshold)}"))
    return facts


def _method(view: View) -> str:
    return (
        f"Published totals of {listing(view.analysis.metrics)} were analysed, each threshold "
        "apart. Each row of totals was checked against its parts, and no attempt was counted twice."
    )


def _evidence(view: View) -> list[Section]:
    return [
        Section("The rates, as they were named", [_rates(view)]),
        Section("Inequity in one figure", [tables.inequity(view)]),
        *_clustering(view),
    ]


def _which(view: View, error: ErrorKind) -> str:
    """The metric's name, where two of them are of one kind of error."""
    alike = sum(other.is_miss == error.is_miss for other in view.errors)
    return f" ({error.metric.name})" if alike > 1 else ""


def _is_rare(row: Row) -> bool:
    return row["value"] is not None and (row["value"] or row["high"]) < _RARE


def _millionths(rate: float | None) -> str:
    return amount(1e6 * (rate or 0))


def _rate(view: View, error: ErrorKind) -> Answer:
    """How often an error was made, with the name and the form in which it was published."""
    given = view.overall(error.measure)
    assert given is not None
    found, name, also = error.of(given), error.metric.name, []
    if _is_rare(found):
        value, low, high = (_millionths(found[end]) for end in ("value", "low", "high"))
        also.append(
            f"The rate is {value} in a million, and its range {low} to {high} in a million."
        )
    if error.metric.is_success:
        also.append(f"As it was given, {name} is {tables.with_range(given)}.")
        name = f"1 \N{MINUS SIGN} {name}"
    if view.analysis.thresholds and error.measure.threshold is None:
        also.append("The table gives no threshold for it.")
    does = "miss the right person" if error.is_miss else "match the wrong person"
    answer = headlines.how_often(view, error, " ".join(also))
    return replace(answer, question=f"How often does it {does} ({name})?")


def _rates(view: View) -> TextTable:
    rows = []
    for row in view.result.estimates.filter(pl.col("condition") != ADJUSTED).to_dicts():
        people, counted, rate = tables.rate_cells(row)
        if _is_rare(row):
            rate = f"{tables.with_range(row, _millionths)} in a million"
        labels = tables.measure_name(row), *tables.labels(view, row)
        rows.append([*labels, people, counted, rate])
    columns = ["Measure", "Factor", "Group", *tables.RATE_COLUMNS]
    return TextTable("Each metric at each threshold", columns, rows, 3)


def _clustering(view: View) -> list[Section]:
    every = [*view.result.comparisons.to_dicts(), *view.result.requirements.to_dicts()]
    if not every:
        return []
    rows = [
        [
            row.get("requirement") or tables.measure_name(row),
            row.get("condition", MAIN),
            view.name(row["factor"]),
            view.label(row),
            row.get("versus", NONE),
            # Earlier releases saved the independent verdict as the verdict.
            (row.get("independent_verdict") or row["verdict"]).replace("_", " "),
            (row.get("worst_verdict") or NONE).replace("_", " "),
            whole(row.get("stands_up_to")),
        ]
        for row in every[: tables.MOST_COMPARISONS]
    ]
    columns = ["Measure", "Condition", "Factor", "Group", "Versus", "If nobody recurs", "At worst"]
    caption = f"{len(rows):,} of {count(len(every), 'verdict')}, as in the saved tables"
    table = TextTable(caption, [*columns, "Stands up to"], rows, 7)
    return [Section("If the same people recur (the worst clustering)", [_WORST, table])]


PAGE = Page(
    "What do these totals show of how often the system is wrong, and for whom?",
    facts=_facts,
    findings=_findings,
    limits=partial(defaults.limits, own=_LIMITS),
    evidence=_evidence,
    objectives=objectives.answers,
    method=_method,
)
