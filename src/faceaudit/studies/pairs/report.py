"""The report on 1:1 verification: how often a pair of images is judged wrongly, and for whom."""

import math
from functools import partial

import numpy as np

from faceaudit.core.curves import TradeOff
from faceaudit.core.groups import ALL, group_of
from faceaudit.core.metrics import Measure
from faceaudit.core.record import ACQUIRED_ONLY, MAIN
from faceaudit.core.transactions import COUNTED
from faceaudit.report import conditions, defaults, drawing, figures, objectives, tables, thresholds
from faceaudit.report.drawing import MOST_LINES, Scale
from faceaudit.report.page import Page
from faceaudit.report.parts import Figure, Point, Section, TextTable
from faceaudit.report.phrases import NONE, counted, percent, score, span
from faceaudit.report.tables import own_threshold, with_range
from faceaudit.report.view import Error, Row, View
from faceaudit.studies.pairs.metrics import EQUAL_FMR, FIXED_FMRS, Floats
from faceaudit.text import count

Curves = dict[str, dict[str, TradeOff]]
"""By term, then by group."""


_AT_OWN_THRESHOLD = {
    "eer": ("Equal error rate", ", at the cut-off that makes both errors equally common"),
    "accuracy": ("Accuracy", " of pairs judged rightly, averaged over the test's folds"),
}


def _limits(view: View) -> list[str]:
    limits = [
        "How it does on other photographs, or against someone who sets out to fool it.",
        "How it does at picking one person out of many, which gives far more false matches.",
        *defaults.limits(view),
    ]
    if view.record.settings.get("target_fmr"):
        limits.append(
            "Whether the threshold meets its target on new data. It was chosen on these same pairs."
        )
    return limits


def _evidence(view: View) -> list[Section]:
    curves, both = _curves(view), (view.miss, view.false_match)
    counts = [(one.is_miss, _pairs(view, one), _pairs(view, one, ACQUIRED_ONLY)) for one in both]
    eer = _rates(view, "eer", "Equal error rate, each group at its own threshold")
    accuracy = _rates(view, "accuracy", "Accuracy over the folds, as LFW defines it")
    return [
        defaults.flow(view, tables.attempts(view, counts), _rates(view, "fta", "Mated pairs lost")),
        Section("One error against the other", [_det(view, curves), eer, accuracy]),
        Section("Thresholds", [*thresholds.blocks(view), _equal_fmr(view), _scores(view, curves)]),
        Section("False matches between groups", [_matrix(view)]),
        conditions.degraded(view),
        Section("Inequity in one figure", [tables.inequity(view)]),
    ]


def _pairs(view: View, error: Error, condition: str = MAIN) -> int:
    rows = view.estimates(error.measure, ALL, condition)
    return int(rows[0]["trials"] or 0) if rows else 0


def _data(view: View) -> str:
    mated, others = _pairs(view, view.miss), _pairs(view, view.false_match)
    pairs = f"{count(mated, 'same-person pair')} and {count(others, 'different-person pair')}"
    if not view.miss.metric.unit.has_people:
        return pairs
    return f"{pairs}, among {defaults.people(view)}"


def _facts(view: View) -> list[Point]:
    facts = defaults.facts(view, _data(view), view.record.settings.get("target_fmr"))
    for metric, (title, meaning) in _AT_OWN_THRESHOLD.items():
        if (row := _at_own(view, metric).get((ALL, ALL))) and row["value"] is not None:
            facts.append(Point(title, f"{percent(row['value'])} (95% range {span(row)}){meaning}"))
    return facts


def _caveats(view: View, error: Error) -> str:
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


def _at_own(view: View, metric: str, condition: str = MAIN) -> dict[tuple[str, str], Row]:
    """Estimates by factor and group, whatever threshold each has."""
    rows = view.result.estimates.filter(metric=metric, condition=condition).to_dicts()
    return {(row["factor"], row["group"]): row for row in rows}


def _rates(view: View, metric: str, caption: str) -> TextTable | None:
    found = _at_own(view, metric).values()
    if all(row["value"] is None or (metric == "fta" and not row["value"]) for row in found):
        return None
    columns, own = ["Factor", "Group", f"{metric} (95% range)"], metric == "eer"
    rows = [
        [*tables.labels(view, row), with_range(row), *[own_threshold(row)] * own] for row in found
    ]
    return TextTable(caption, columns + ["Threshold"] * own, rows, 2)


def _rated(view: View, error: Error, term: str) -> list[str]:
    """The groups whose rate of this error is not withheld."""
    return [row["group"] for row in view.compared(view.estimates(error.measure, term))]


def _curves(view: View) -> Curves:
    """For everyone, and for each term that has few enough groups to draw."""
    main = view.result.conditions[MAIN]
    curves = {ALL: {ALL: TradeOff.of(main)}}
    for term in view.analysis.terms:
        names = dict.fromkeys(name for error in view.errors for name in _rated(view, error, term))
        if 0 < len(names) <= MOST_LINES:
            rows = main.by_person.table.select(
                "mated", "score", "trials", f"^{COUNTED}$", _group=group_of(term)
            )
            curves[term] = {name: TradeOff.of(main, rows.filter(_group=name)) for name in names}
    return curves


def _unlisted(view: View) -> str:
    """The end of a caption, where only the best of the non-mated pairs have a score."""
    if (last := view.result.conditions[MAIN].scored_from) is None:
        return ""
    if COUNTED in view.result.conditions[MAIN].table.columns:
        return (
            f" Non-mated pairs that score worse than {score(last)} were counted in steps, as far "
            "as the most lenient threshold. A score or threshold given there is one of those steps."
        )
    return (
        f" Non-mated pairs that score worse than {score(last)} were counted but not listed, so "
        "their curves stop there."
    )


def _det(view: View, curves: Curves) -> Figure | None:
    """Detection error trade-off."""
    if len(view.errors) < 2:
        return None
    operating = view.result.conditions[MAIN].sign * view.analysis.thresholds[0]
    x = Scale("False match rate (fmr)", percent=True, deviate=True)
    y = Scale("False non-match rate (fnmr)", percent=True, deviate=True)
    panels = []
    for term, groups in curves.items():
        series = {}
        for name, one in groups.items():
            if all(name in _rated(view, error, term) for error in view.errors):
                grid = np.unique([*_tails(one.mates.scores), *_tails(one.others.scores), operating])
                grid = grid[(grid >= one.floor) | np.isin(grid, one.others.scores)]
                series[name] = one.false_matches(grid), one.misses(grid), grid == operating
        panels += drawing.det(view.title(term), x, y, series)
    return Figure(
        "det",
        "What does one kind of error cost in the other?",
        "Detection error trade-off (DET) curves, on normal-deviate axes. Each follows one group as "
        "the threshold moves. Lower and further left is better. The marker is the operating "
        "threshold: groups can share a curve and still sit at different places on it. A rate of "
        "0% or 100% is off the scale." + _unlisted(view) + figures.left_out(view),
        panels,
        tables.at_fixed_rates(view, FIXED_FMRS)
        or TextTable("No fixed fmr was reached", ["Group"], []),
    )


def _tails(scores: Floats) -> Floats:
    """A few hundred of some sorted scores, closest together at the ends."""
    if not len(scores):
        return scores
    places = np.geomspace(1, len(scores), 120).round().astype(int)
    return np.asarray(scores[np.append(places - 1, -places)])


def _scores(view: View, curves: Curves) -> Figure | None:
    """Distributions of scores, as shares of all the pairs of their kind."""
    everyone, sign = curves[ALL][ALL], view.result.conditions[MAIN].sign
    ends = np.append(_tails(everyone.mates.scores), _tails(everyone.others.scores))
    if not figures.has_spread(ends):
        return None
    edges = np.linspace(ends.min(), ends.max(), 41)
    bounds = np.append(edges[:-1], math.inf)
    x = Scale(f"Score ({view.closer} is closer)")
    y, guide = Scale("Share of pairs", percent=True, anchor=0), view.analysis.threshold
    panels, rows = [], []
    for term, groups in curves.items():
        drawn: dict[str, dict[str, tuple[Floats, Floats]]] = {}
        for kind, error in (("Mated", view.miss), ("Non-mated", view.false_match)):
            for name in _rated(view, error, term) if error in view.errors else []:
                one = groups[name]
                scores, floor = (one.mates, -math.inf) if error.is_miss else (one.others, one.floor)
                shares = np.append(-np.diff(scores.passing(bounds)), 0) / scores.total
                title = "Everyone" if term == ALL else f"{view.title(term)}: {kind.lower()} pairs"
                curve = sign * edges[edges >= floor], shares[edges >= floor]
                drawn.setdefault(title, {})[kind if term == ALL else name] = curve
                # Counted from the closest score, since the worst may not be listed.
                places = [math.ceil(share * scores.total) for share in (0.99, 0.5, 0.01)]
                reached = [
                    score(sign * scores.closest(n)) if n <= scores.scored else NONE for n in places
                ]
                rows.append([view.title(term), "Everyone" if term == ALL else name, kind, *reached])
        panels += [drawing.Lines(t, x, y, s, guide=guide, steps=True) for t, s in drawn.items()]
    columns = ["Factor", "Group", "Pairs", "99% reach", "Half reach", "1% reach"]
    return Figure(
        "scores",
        "How far apart are the two kinds of score?",
        "The less that mated and non-mated scores overlap, the better. A group whose non-mated "
        "scores lie nearer the mated ones has more false matches at any one threshold. The upright "
        "line is the operating threshold." + _unlisted(view) + figures.left_out(view),
        panels,
        TextTable("The score that a share of the pairs reach", columns, rows, 3),
    )


def _equal_fmr(view: View) -> TextTable | None:
    misses, own = (_at_own(view, metric, EQUAL_FMR) for metric in ("fnmr", "fmr"))
    if not own:
        return None
    rows = []
    for term in view.analysis.terms:
        for row in view.estimates(view.false_match.measure, term):
            there = [NONE] * 3
            if (key := (term, row["group"])) in own:
                fmr, fnmr = own[key], misses[key]
                there = [own_threshold(fmr), percent(fmr["value"]), with_range(fnmr)]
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
    limits=_limits,
    evidence=_evidence,
    objectives=objectives.answers,
    method=_method,
)
