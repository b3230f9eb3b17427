"""The equity audit's report: how often the system is wrong, and for whom."""

from collections import Counter
from dataclasses import replace

from faceaudit.core.metrics import Measure
from faceaudit.core.transactions import MATED
from faceaudit.report import defaults, figures
from faceaudit.report.findings import Gap, changes, headline_tests
from faceaudit.report.page import Page
from faceaudit.report.parts import Answer, Point, Section
from faceaudit.report.phrases import number, percent, points, signed
from faceaudit.report.tables import with_range
from faceaudit.report.view import Error, View
from faceaudit.studies.equity import report_galleries as galleries
from faceaudit.text import count, listing

_CANNOT = "These data cannot answer this."
_USE = "image_type"


def _findings(view: View) -> list[Answer | None]:
    return [*defaults.findings(view, _what_counts), galleries.deployment(view)]


def _what_counts(view: View, error: Error) -> str:
    """What a search had to do, to follow each rate."""
    if not error.is_miss:
        size = defaults.gallery(view.attempts.filter(~MATED))
        return (
            f"Each search compared one face with a list of {size} of other people." if size else ""
        )
    rank, needs = view.analysis.rank, []
    if rank:
        needs.append("is its first choice" if rank == 1 else f"is among its first {rank:,} choices")
    if view.analysis.threshold is not None:
        needs.append("scores well enough to pass the threshold")
    return f"A search succeeds only if the right person {listing(needs)}."


def _limits(view: View) -> list[str]:
    limits = [
        "How it does on other photographs, or with a larger gallery. A larger one gives more "
        "false matches.",
        *defaults.limits(view),
    ]
    if view.record.settings.get("target_fpir"):
        limits.append(
            "Whether the threshold will meet its target in use. It was chosen on these same "
            "searches, which flatters it."
        )
    return limits


def _evidence(view: View) -> list[Section]:
    return [
        _objectives(view),
        *defaults.evidence(view),
        Section("False matches", [figures.false_match_map(view) or _no_map(view)]),
        Section("Galleries", galleries.blocks(view)),
    ]


def _facts(view: View) -> list[Point]:
    probes = sum(role.listed for role in view.record.intake if role.role == "probe")
    data = f"{defaults.people(view)}, {count(probes, 'image')} searched" if probes else None
    return [
        *defaults.facts(view, data, view.record.settings.get("target_fpir")),
        Point("Gallery", f"The list that it searches: {_gallery(view) or 'size not given'}"),
    ]


def _gallery(view: View) -> str | None:
    return defaults.gallery(view.mated) or defaults.gallery(view.attempts)


def _no_map(view: View) -> str | None:
    found = view.overall(view.false_match.measure)
    if found and found["events"] and view.analysis.terms:
        return "Who is mistaken for whom cannot be shown: the candidates' groups were not given."
    return None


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


def _objectives(view: View) -> Section:
    """Objectives (a) to (f) of the NPL study's Table 1, each answered or said to be out of "
    "reach."""
    return Section(
        "The NPL study's objectives",
        [
            "Terms are those of ISO/IEC 19795-1, with the study's in brackets. Ranges are 95% "
            "intervals.",
            "The tests under (d) to (f) are exploratory: each line is corrected on its own, so "
            "among many lines one may show a change by chance.",
            _accuracy(view),
            _variation(view),
            _significance(view),
            _uses(view),
            _environment(view),
            _system_factors(view),
        ],
    )


def _accuracy(view: View) -> Answer:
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
        row = view.overall(measure)
        show = percent if view.is_share(vars(measure)) else number
        details.append(
            Point(f"{name}:", f"{with_range(row, show)}." if row else _why_not(view, measure))
        )
    ranks = [rank for rank in view.ranks if rank in (1, 10, 200, tpir.rank)]
    if by_rank := [
        f"{percent(row['value'])} at rank {rank:,}"
        for rank in ranks
        if (row := view.overall(Measure("tpir", rank)))
    ]:
        details.append(
            Point("TPIR with no threshold (the study's threshold 0):", f"{listing(by_rank)}.")
        )
    rates = [
        f"{error.measure.metric.upper()} is {percent(row['value'])}"
        for error in view.errors
        if (row := view.overall(error.measure))
    ]
    answer = f"At the operating point, {listing(rates)}." if rates else _CANNOT
    return Answer("(a) How accurate is it?", answer, points=details)


def _why_not(view: View, measure: Measure) -> str:
    if measure.metric == "fte" and not view.mated.is_empty():
        return "not measured: the people were enrolled elsewhere."
    if measure.metric in ("tpir", "fta", "fte"):
        return "not measured, with no mated searches."
    if measure.threshold is None:
        return "not measured, with no threshold. Give --threshold or --target-fpir to measure it."
    if view.false_match in view.errors:
        return "not measured: the input gives only each search's best score."
    return "not measured, with no non-mated searches."


def _variation(view: View) -> Answer:
    question = "(b) How much does accuracy vary between groups?"
    details, widest = [], []
    for error in view.errors:
        for term in view.analysis.terms:
            if found := view.summaries(error.measure, term):
                spread, ratio = found["spread"], found["worst_over_best"]
                where = f"in {error.name.lower()} by {view.name(term)}"
                widest.append((spread["value"], where, bool(Gap(view, error, term).differ)))
                times = (
                    ""
                    if ratio["value"] is None
                    else f" The worst rate over the best is {with_range(ratio, number)}."
                )
                text = (
                    f"{_extremes(view, error, term)}, a spread of {with_range(spread, _points)} "
                    f"points.{times}"
                )
                details.append(Point(f"{_iso(error)} by {view.name(term)}:", text))
    if not details:
        return Answer(
            question,
            _CANNOT,
            f"It takes a --by factor with two groups of {view.analysis.min_group} people.",
        )
    size, where, shown = max(widest)
    chance = "That is more than chance would explain." if shown else "That could be chance."
    answer = f"The widest gap between two groups is {points(size)}, {where}. {chance}"
    return Answer(question, answer, points=details)


def _points(value: float | None) -> str:
    return signed(value and min(value, 1)).removeprefix("+")


def _iso(error: Error) -> str:
    return "FNIR (1 \N{MINUS SIGN} TRR)" if error.is_miss else "FPIR (FAR)"


def _extremes(view: View, error: Error, term: str) -> str:
    rows = [error.of(row) for row in view.estimates(error.measure, term)]
    rated = [
        row
        for row in rows
        if row["value"] is not None and view.analysis.compares(term, row["group"])
    ]
    best, *_, worst = sorted(rated, key=lambda row: row["value"])
    return "from " + " to ".join(
        f"{percent(row['value'])} for {view.named(term, row['group'])}" for row in (best, worst)
    )


def _significance(view: View) -> Answer:
    question = "(c) Is that variation statistically significant?"
    primary = view.result.comparisons.filter("primary")
    if primary.is_empty():
        return Answer(
            question, _CANNOT, "No comparison was named up front with --by, or none could be made."
        )
    words = {
        "differs": "significant",
        "within_margin": "within the margin",
        "inconclusive": "inconclusive",
    }
    details = []
    for error in view.errors:
        for term in view.analysis.primary:
            if seen := Counter(row["verdict"] for row in view.comparisons(error.measure, term)):
                said = listing(
                    f"{seen[verdict]} {word}" for verdict, word in words.items() if seen[verdict]
                )
                details.append(Point(f"{_iso(error)} by {view.name(term)}:", f"{said}."))
    differ = primary.filter(verdict="differs").height
    total = count(primary.height, "primary comparison")
    answer = f"Yes, in {differ:,} of {total}." if differ else f"Not in any of {total}."
    detail = "The level is 5%, after Holm's correction. An inconclusive gap may still be real."
    return Answer(question, answer, detail, details)


def _uses(view: View) -> Answer:
    question = "(d) Is the variation alike across uses?"
    how = (
        "To set retrospective beside operator-initiated search, audit each use and give both "
        "results to faceaudit compare --own-thresholds."
    )
    if tests := headline_tests(view, _USE):
        found = changes(view, question, tests, "image type", "No, a gap changes with image type")
        detail = f"Image types stand in for uses here. {found.detail} {how}"
        return replace(found, detail=detail)
    why = (
        "It takes two ways of using the system, such as two kinds of photograph, and groups of "
        "people to compare in each."
    )
    return Answer(question, _CANNOT, f"{why} {how}")


def _environment(view: View) -> Answer:
    question = "(e) Does the environment change the variation?"
    factors = [f for f in view.analysis.groups if f != _USE and headline_tests(view, f)]
    if not factors:
        return Answer(
            question,
            _CANNOT,
            "Record light, weather or the like for each image, and name the columns with "
            "--environment.",
        )
    tests = {
        f"{lead} (with {view.name(factor)})": test
        for factor in factors
        for lead, test in headline_tests(view, factor).items()
    }
    return changes(view, question, tests, listing(map(view.name, factors), "or"))


def _system_factors(view: View) -> Answer:
    question = "(f) Do the threshold or the gallery change the variation?"
    needs = {"threshold": "a second --threshold", "gallery": "galleries in a study file"}
    found = {
        "threshold": headline_tests(view, "threshold"),
        "gallery": headline_tests(view, "condition"),
    }
    untested = " ".join(
        f"To test the {what}, give {needs[what]}." for what in found if not found[what]
    )
    tests = {
        f"{lead} (with the {what})": test for what in found for lead, test in found[what].items()
    }
    if not tests:
        return Answer(
            question,
            _CANNOT,
            untested
            if view.analysis.primary
            else "It takes groups to compare. Name a column of them with --by.",
        )
    answer = changes(
        view, question, tests, "the " + listing((what for what in found if found[what]), "or")
    )
    return replace(answer, detail=f"{answer.detail} {untested}".strip())


PAGE = Page(
    "How often is this system wrong, and for whom?",
    facts=_facts,
    findings=_findings,
    limits=_limits,
    evidence=_evidence,
    method=_method,
)
