"""The equity audit's report: how often searches go wrong, for whom, and in which galleries."""

from collections.abc import Callable
from functools import partial
from itertools import product
from operator import itemgetter

import numpy as np

from faceaudit.core.comparisons import SPREAD_CHANGE
from faceaudit.core.groups import ALL
from faceaudit.core.metrics import Measure
from faceaudit.core.record import DEGRADED, MAIN
from faceaudit.core.transactions import MATED
from faceaudit.notes import count, listing
from faceaudit.report import conditions, defaults, drawing, figures, objectives
from faceaudit.report.drawing import Scale
from faceaudit.report.page import Page
from faceaudit.report.parts import Answer, Block, Figure, Point, Section, TextTable
from faceaudit.report.phrases import (
    amount,
    counted,
    number,
    p_value,
    percent,
    quoted,
    rounded,
    signed,
    whole,
)
from faceaudit.report.tables import by_condition, labels, verdict, with_range
from faceaudit.report.view import ErrorKind, Row, View
from faceaudit.stats.extrapolation import MOST_TIMES, PEOPLE_A_TIME, Floats
from faceaudit.studies.equity.projection import EquityRecord, Projection, extrapolation_of

_LIMITS = [
    "How it does on other photographs, or with a larger gallery. A larger one gives more false "
    "matches."
]


def _facts(view: View) -> list[Point]:
    probes = sum(role.listed for role in view.record.intake if role.role == "probe")
    data = f"{defaults.people(view)}, {count(probes, 'image')} searched" if probes else None
    return [
        *defaults.facts(view, data),
        Point("Gallery", f"The list that it searches: {_gallery(view) or 'size not given'}"),
    ]


def _gallery(view: View) -> str | None:
    return defaults.gallery(view.mated) or defaults.gallery(view.attempts)


def _what_counts(view: View, error: ErrorKind) -> str:
    """What a search had to do, to follow each rate."""
    if not error.is_miss:
        size = defaults.gallery(view.attempts.filter(~MATED))
        return f"Each search compared one face with a list of {size} of other people." * bool(size)
    rank, needs = view.analysis.rank, []
    if rank:
        needs.append("is its first choice" if rank == 1 else f"is among its first {rank:,} choices")
    if view.analysis.threshold is not None:
        needs.append("scores well enough to pass the threshold")
    return f"A search succeeds only if the right person {listing(needs)}."


def _evidence(view: View) -> list[Section]:
    false, no_map = view.overall(view.false_match.measure), None
    if false and false["events"] and view.analysis.terms:
        no_map = "Who is mistaken for whom cannot be shown: the candidates' groups were not given."
    return [
        objectives.section(_objectives(view)),
        *defaults.evidence(view),
        Section("False matches", [figures.false_match_map(view) or no_map]),
        Section("Galleries", [*_by_make_up(view), _by_size(view), projected(view)]),
        conditions.degraded(view),
    ]


def _method(view: View) -> str:
    mated, people = view.mated.height, defaults.people(view)
    gallery = f" in a gallery of {size}" if (size := _gallery(view)) else ""
    text = (
        "Identification was evaluated offline, after the still-image tests of the NPL equitability "
        f"study (Mansfield 2022), with {mated:,} mated and {view.attempts.height - mated:,} "
        f"non-mated searches of {people}{gallery}."
    )
    if view.record.intake:
        fillers = any(role.role == "filler" for role in view.record.intake)
        against = "the fillers" if fillers else "the references of everyone else"
        text += f" Searches were exhaustive, and a non-mated search ran a probe against {against}."
    if view.record.rounds > 1:
        text += " References came from one session and probes from another, both ways round."
    return f"{text} {defaults.design(view)}"


def _objectives(view: View) -> objectives.Answers:
    return {**objectives.answers(view), "a": [_accuracy(view)]}


def _accuracy(view: View) -> Answer:
    """Objective (a), in the terms of the standard and of the NPL study."""
    tpir, fpir = view.miss.measure, view.false_match.measure
    measures = {
        "True positive identification rate, TPIR (true recognition rate, TRR)": tpir,
        "False positive identification rate, FPIR (false alert rate, FAR)": fpir,
        "Selectivity, SEL": Measure("selectivity", None, fpir.threshold),
        "Failure-to-acquire rate, FTAR": Measure("fta"),
        "Failure-to-enrol rate, FTER": Measure("fte"),
    }
    details = []
    for name, measure in measures.items():
        row, show = view.overall(measure), percent if view.is_share(vars(measure)) else number
        text = with_range(row, show) if row else f"not measured{_why_not(view, measure)}"
        details.append(Point(f"{name}:", f"{text}."))
    if by_rank := [
        f"{percent(row['value'])} at rank {rank:,}"
        for rank in view.ranks
        if rank in (1, 10, 200, tpir.rank) and (row := view.overall(Measure("tpir", rank)))
    ]:
        lead = "TPIR with no threshold (the study's threshold 0):"
        details.append(Point(lead, f"{listing(by_rank)}."))
    rates = [
        f"{error.metric.name.upper()} is {percent(row['value'])}"
        for error in view.errors
        if (row := view.overall(error.measure))
    ]
    answer = f"At the operating point, {listing(rates)}." if rates else objectives.CANNOT
    return Answer(objectives.QUESTIONS["a"], answer, points=details, has_evidence=bool(rates))


def _why_not(view: View, measure: Measure) -> str:
    if measure.metric == "fte" and not view.mated.is_empty():
        return ": the people were enrolled elsewhere"
    if measure.metric in ("tpir", "fta", "fte"):
        return ", with no mated searches"
    if measure.threshold is None:
        return ", with no threshold"
    if view.false_match in view.errors:
        return ": the input gives only each search's best score"
    return ", with no non-mated searches"


def _by_make_up(view: View) -> list[Block | None]:
    """What the make-up of the gallery does to the rates, if a study file varied it."""
    if not (recipes := view.analysis.of_kind("gallery")):
        return []
    names = {MAIN: "all the fillers"} | {name: view.described[name] for name in recipes}
    overall = by_condition(view, names, "The galleries, with everyone's rates")
    changes = view.result.summaries.filter(summary=SPREAD_CHANGE).to_dicts()
    changes = [row for row in changes if row["condition"] not in view.analysis.of_kind(DEGRADED)]
    finding = _spread_finding(view, changes) if changes else None
    return [overall, finding, *_by_gallery(view, list(names)), _spreads(view, changes)]


def _spread_finding(view: View, changes: list[Row]) -> Answer:
    errors = {error.metric.name: error for error in view.every_error}
    details = [
        Point(
            f"{view.by(errors[row['metric']], row['factor'])}:",
            f"the spread is {rounded(100 * abs(row['value']))} points "
            f"{'wider' if row['value'] > 0 else 'narrower'} in {quoted(row['condition'])} than in "
            f"{quoted(row['versus'])}.",
        )
        for row in changes
        if row["verdict"] == "differs"
    ]
    answer = "Yes." if details else "No change was shown, and one cannot be ruled out."
    if all(row["verdict"] == "within_margin" for row in changes):
        answer = "Any change is likely small."
    detail = (
        "The spread is the worst group's rate minus the best group's. A larger gallery gives more "
        "errors whoever is in it, so compare galleries of the same size."
    )
    question = "Does the gallery's make-up change the spread between groups?"
    return Answer(question, answer, detail, details)


def _by_gallery(view: View, names: list[str]) -> tuple[Figure, TextTable]:
    """Each group's errors in each gallery, and the spread between them."""
    rates, rows, terms = [], [], [term for term in view.analysis.primary if ":" not in term]
    for error, term, name in product(view.errors, terms, names):
        title, found = view.by(error, term), view.rates(error.measure, term, name)
        rates += [figures.Placed(error, title, name, view.label(row), row) for row in found]
        if summary := view.summaries(error.measure, term, name):
            ratio = with_range(summary["worst_over_best"], number)
            rows.append([title, name, with_range(summary["spread"]), ratio])
    title, columns = "Each group's errors in each gallery", ["Measure", "Gallery"]
    figure = Figure(
        "by-gallery",
        title,
        "Look for a group whose false matches rise with its share of the gallery. The same "
        "searches are repeated in each, so a change can be sure even where the bars overlap.",
        *figures.dot_chart(view, rates, title, [*columns, "Group"]),
    )
    columns += ["Worst minus best", "Worst over best"]
    return figure, TextTable("The spread under each gallery", columns, rows, 2)


def _spreads(view: View, changes: list[Row]) -> TextTable:
    rows = []
    for row in changes:
        about = f"{row['metric']} by {view.name(row['factor'])}", row["condition"], row["versus"]
        rows.append([*about, verdict(row), with_range(row, signed), p_value(row["p_adjusted"])])
    columns = ["Measure", "Gallery", "Versus", "Verdict", "Change, in points (95%)", "Adjusted p"]
    return TextTable("Changes in the spread of errors (the study's Table 19)", columns, rows, 4)


def _by_size(view: View) -> Figure | None:
    names, panels, rows = [*view.analysis.of_kind("size"), MAIN], [], []
    for error in view.errors:
        found = (view.rate(error, name) for name in names)
        rated = sorted(
            (row for row in found if row and row["gallery_size"]), key=itemgetter("gallery_size")
        )
        rows += [[error.name, whole(row["gallery_size"]), with_range(row)] for row in rated]
        if len(sizes := [row["gallery_size"] for row in rated]) < 2:
            continue
        series = {"Measured": (np.array(sizes), np.array([row["value"] for row in rated]))}
        if not error.is_miss:
            series |= _extrapolated(view, sizes)
        x = Scale("Candidates in the gallery", log=True)
        y, marked = Scale(f"Share {error.verb}", percent=True, anchor=0), range(len(sizes))
        panels.append(drawing.Lines(error.name, x, y, series, marked={"Measured": marked}))
    if not panels:
        return None
    return Figure(
        "by-size",
        "How do errors grow with the gallery?",
        "Everyone's rates as more faces are added to the same gallery. Where broken lines are "
        "drawn, they are the 95% range for other sizes, worked out from the largest gallery "
        "tested. They stop where the data can say no more.",
        panels,
        TextTable("Errors by gallery size", ["Error", "Candidates", "Rate (95% range)"], rows, 2),
    )


def _extrapolated(view: View, sizes: list[int]) -> dict[str, tuple[Floats, Floats]]:
    """The ends of everyone's range, out to the deployed size or as far as the data bear."""
    found, deployed = _everyone(view), view.analysis.deployed_size
    if not (found and found.largest_size and deployed):
        return {}
    furthest = max(sizes[-1], min(deployed, found.largest_size))
    along = np.union1d(np.geomspace(min(sizes[0], deployed), furthest, 30), sizes[-1:])
    low, high = extrapolation_of(view.result.conditions[MAIN], view.analysis.terms)[0].bounds(along)
    return {"At most": (along, high), "At least": (along, low)}


def deployment(view: View) -> Answer | None:
    """The first page's finding on a gallery of another size."""
    size, daily = view.analysis.deployed_size, view.record.settings.get("daily_searches")
    if size is None:
        return None
    question = f"How many false matches would a gallery of {size:,} give?"
    found, tested = _everyone(view), view.overall(view.false_match.measure)
    if view.own(EquityRecord).projections and not found:
        why = (
            "This result was saved by an earlier version, whose way of working that out was "
            "unsound. Run the audit again for a figure."
        )
        return Answer(question, "No figure is given.", why)
    if found is None or tested is None:
        return None
    seen = (
        f"The test had {count(tested['events'], 'false match', 'false matches')} from "
        f"{count(tested['subjects'], 'person', 'people')}, in a gallery of "
        f"{tested['gallery_size']:,}."
    )
    if found.low is None or found.high is None:
        people = -(-PEOPLE_A_TIME * size // tested["gallery_size"])
        enough = min(max(tested["subjects"], PEOPLE_A_TIME), PEOPLE_A_TIME * MOST_TIMES)
        gallery = -(-size * PEOPLE_A_TIME // enough)
        why = (
            f"{seen} That supports a figure for a gallery of up to {whole(found.largest_size)}. "
            f"Beyond that, the range is too wide to be of use. To reach {size:,}, test with "
            f"{people:,} people, or with a gallery of {gallery:,}."
        )
        return Answer(question, "This test is too small to say.", why)
    answer = (
        f"Extrapolated, not measured: {_span(found.low, found.high, percent)} of searches for "
        "someone who is not in the gallery would return a wrong person."
    )
    if daily:
        a_day = _span(daily * found.low, daily * found.high, amount)
        answer += f" That is {a_day} of {daily:,} such searches a day."
    detail = (
        f"This is a 95% range, and the best guess within it is {percent(found.value)}. {seen}"
        if found.value
        else f"{seen} So only an upper limit can be given, at 95% confidence."
    )
    detail += " It assumes a gallery of the same kinds of people and photographs."
    return Answer(question, answer, detail)


def projected(view: View) -> TextTable:
    """Each group's false matches in the gallery of that size."""
    rows = []
    for one in view.own(EquityRecord).projections if _everyone(view) else []:
        if one.low is not None and one.high is not None:
            tested = view.estimates(view.false_match.measure, one.factor)
            seen = next(row for row in tested if row["group"] == one.group)
            span = _span(one.low, one.high, percent)
            rows.append([*labels(view, seen), counted(seen), span, percent(one.value)])
    size = whole(view.analysis.deployed_size)
    caption = f"False matches in a gallery of {size}: extrapolated, not measured"
    columns = ["Factor", "Group", "Seen in the test", "95% range", "Best guess"]
    return TextTable(caption, columns, rows, 2)


def _everyone(view: View) -> Projection | None:
    """Everyone's extrapolation, if it says how far the data can be stretched, as sound ones do."""
    found = view.own(EquityRecord).projections
    return next((one for one in found if one.factor == ALL and one.largest_size is not None), None)


def _span(low: float, high: float, show: Callable[[float], str]) -> str:
    return f"{show(low)} to {show(high)}" if low else f"up to {show(high)}"


PAGE = Page(
    "How often is this system wrong, and for whom?",
    facts=_facts,
    findings=lambda view: [*defaults.findings(view, _what_counts), deployment(view)],
    limits=partial(defaults.limits, own=_LIMITS),
    evidence=_evidence,
    objectives=_objectives,
    method=_method,
)
