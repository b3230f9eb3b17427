"""The report on 1:1 verification: how often a pair of images is judged wrongly, and for whom."""

from functools import partial

import numpy as np

from faceaudit.core.groups import ALL
from faceaudit.core.metrics import Measure
from faceaudit.core.record import ACQUIRED_ONLY, MAIN
from faceaudit.notes import count
from faceaudit.report import conditions, defaults, drawing, figures, objectives, tables, thresholds
from faceaudit.report.drawing import MOST_LINES
from faceaudit.report.page import Page
from faceaudit.report.parts import Figure, Point, Section, TextTable
from faceaudit.report.phrases import NONE, counted, percent, span
from faceaudit.report.tables import at_own_thresholds, own_threshold, with_range
from faceaudit.report.view import ErrorKind, View
from faceaudit.studies.pairs.metrics import EQUAL_FMR, FIXED_FMRS

_AT_OWN_THRESHOLD = {
    "eer": ("Equal error rate", ", at the cut-off that makes both errors equally common"),
    "accuracy": ("Accuracy", " of pairs judged rightly, averaged over the test's folds"),
}
_LIMITS = [
    "How it does on other photographs, or against someone who sets out to fool it.",
    "How it does at picking one person out of many, which gives far more false matches.",
]


def _evidence(view: View) -> list[Section]:
    curves, both = figures.Curves(view), (view.miss, view.false_match)
    counts = [(one.is_miss, _pairs(view, one), _pairs(view, one, ACQUIRED_ONLY)) for one in both]
    fixed = tables.at_fixed_rates(view, FIXED_FMRS)
    eer = _rates(view, "eer", "Equal error rate, each group at its own threshold")
    accuracy = _rates(view, "accuracy", "Accuracy over the folds, as LFW defines it")
    return [
        defaults.flow(view, tables.attempts(view, counts), _rates(view, "fta", "Mated pairs lost")),
        Section("One error against the other", [curves.trade_off("det"), fixed, eer, accuracy]),
        Section("Thresholds", [*thresholds.blocks(view), _equal_fmr(view), curves.distributions()]),
        Section("False matches between groups", [_matrix(view)]),
        conditions.degraded(view),
        Section("Inequity in one figure", [tables.inequity(view)]),
    ]


def _pairs(view: View, error: ErrorKind, condition: str = MAIN) -> int:
    rows = view.estimates(error.measure, ALL, condition)
    return int(rows[0]["trials"] or 0) if rows else 0


def _data(view: View) -> str:
    mated, others = _pairs(view, view.miss), _pairs(view, view.false_match)
    pairs = f"{count(mated, 'same-person pair')} and {count(others, 'different-person pair')}"
    if not view.miss.metric.unit.has_people:
        return pairs
    return f"{pairs}, among {defaults.people(view)}"


def _facts(view: View) -> list[Point]:
    facts = defaults.facts(view, _data(view))
    for metric, (title, meaning) in _AT_OWN_THRESHOLD.items():
        row = at_own_thresholds(view, metric).get((ALL, ALL))
        if row and row["value"] is not None:
            facts.append(Point(title, f"{percent(row['value'])} (95% range {span(row)}){meaning}"))
    return facts


def _caveats(view: View, error: ErrorKind) -> str:
    """What makes a rate of pairs look better than it is."""
    if error.is_miss or not view.analysis.primary:
        return ""
    term = view.analysis.primary[0]
    within = sum(row["trials"] or 0 for row in view.estimates(error.measure, term))
    if not (across := _pairs(view, error) - within):
        return ""
    return (
        f"In {across:,} of the pairs, the two people differ in {view.name(term)}. Such pairs are "
        "usually easy to tell apart, which lowers the overall rate. Each group's own rate, below, "
        "leaves them out."
    )


def _rates(view: View, metric: str, caption: str) -> TextTable | None:
    found = at_own_thresholds(view, metric).values()
    if all(row["value"] is None or (metric == "fta" and not row["value"]) for row in found):
        return None
    columns, own = ["Factor", "Group", f"{metric} (95% range)"], metric == "eer"
    rows = [
        [*tables.labels(view, row), with_range(row), *[own_threshold(row)] * own] for row in found
    ]
    return TextTable(caption, columns + ["Threshold"] * own, rows, 2)


def _equal_fmr(view: View) -> TextTable:
    misses, own = (at_own_thresholds(view, metric, EQUAL_FMR) for metric in ("fnmr", "fmr"))
    rows = []
    for term in view.analysis.terms if own else []:
        for row in view.estimates(view.false_match.measure, term):
            there = [NONE] * 3
            if found := own.get(key := (term, row["group"])):
                there = [own_threshold(found), percent(found["value"]), with_range(misses[key])]
            rows.append([*tables.labels(view, row), with_range(row), *there])
    columns = ["fmr at the common threshold", "Own threshold", "fmr there", "fnmr there"]
    caption = "The threshold that would give each group everyone's fmr, where its pairs reach it"
    return TextTable(caption, ["Factor", "Group", *columns], rows, 2)


def _matrix(view: View) -> Figure:
    matrix = view.result.fmr_matrix.filter(threshold=view.analysis.threshold).drop_nulls("value")
    panels, rows = [], []
    for (term,), part in matrix.partition_by("factor", as_dict=True).items():
        names = sorted({*part["group"], *part["versus"]})
        if len(names) <= MOST_LINES:
            grid = np.full((len(names), len(names)), np.nan)
            one, other = (np.searchsorted(names, part[side]) for side in ("group", "versus"))
            grid[one, other] = grid[other, one] = part["value"]
            axes = "Rows: one person's group. Columns: the other's."
            panels.append(drawing.HeatMap(view.title(term), names, names, grid, axes))
        for row in part.sort("value", descending=True, maintain_order=True).head(64).to_dicts():
            rows.append([*tables.labels(view, row), row["versus"], counted(row), with_range(row)])
    caption = "False matches by pair of groups, highest first"
    if len(rows) < matrix.height:
        caption += f": {len(rows):,} of the {matrix.height:,} in fmr_matrix.csv"
    return Figure(
        "false-match-map",
        "Who is mistaken for whom?",
        "The false match rate of pairs with one person from each of two groups. The diagonal holds "
        "each group's own rate. A dash means no such pairs, or too few people to give a rate."
        + figures.left_out(view),
        panels,
        TextTable(caption, ["Factor", "Group", "With", "Count", "Rate (95% range)"], rows, 3),
    )


def _method(view: View) -> str:
    text = (
        f"One-to-one verification was evaluated offline, on {_data(view)}. A score equal to the "
        f"threshold was a match. {defaults.design(view)}"
    )
    if view.false_match in view.errors:
        text += " A group's fmr was over the pairs with both people in it."
        if view.false_match.metric.unit.has_people:
            text += (
                " Its effective sample size came from a two-way variance, which counts each pair "
                "for both its people, widened by Student's t."
            )
    if len(view.errors) > 1:
        text += (
            " The equal error rate was the mean of fnmr and fmr at the observed score where they "
            "are closest, with the wider of their two intervals on each side. The interval of fnmr "
            "at a fixed fmr was widened for the uncertainty of its threshold. Those of "
            "inequity_rate, garbe and fdr join the limits for the two errors."
        )
    if view.overall(Measure("accuracy")):
        text += " Accuracy's interval is that of the share of pairs judged rightly, about the mean."
    return text


PAGE = Page(
    "How often does this system judge a pair of images wrongly, and for whom?",
    facts=_facts,
    findings=partial(defaults.findings, also=_caveats),
    limits=partial(defaults.limits, own=_LIMITS),
    evidence=_evidence,
    objectives=objectives.answers,
    method=_method,
)
