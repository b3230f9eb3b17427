"""The equity audit's report: how often the system is wrong, and for whom."""

from faceaudit.core.metrics import Measure
from faceaudit.core.transactions import MATED
from faceaudit.report import defaults, degraded, figures, objectives
from faceaudit.report.page import Page
from faceaudit.report.parts import Answer, Point, Section
from faceaudit.report.phrases import number, percent
from faceaudit.report.tables import with_range
from faceaudit.report.view import Error, View
from faceaudit.studies.equity import report_galleries as galleries
from faceaudit.text import count, listing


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
        *degraded.sections(view),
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
        objectives.TITLE,
        [
            "Terms are those of ISO/IEC 19795-1, with the study's in brackets. Ranges are 95% "
            "intervals.",
            objectives.EXPLORATORY,
            *(some[0] for some in _answers(view).values()),
        ],
    )


def _answers(view: View) -> objectives.Answers:
    return {**objectives.answers(view), "a": [_accuracy(view)]}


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
    answer = f"At the operating point, {listing(rates)}." if rates else objectives.CANNOT
    return Answer(objectives.QUESTIONS["a"], answer, points=details)


def _why_not(view: View, measure: Measure) -> str:
    if measure.metric == "fte" and not view.mated.is_empty():
        return "not measured: the people were enrolled elsewhere."
    if measure.metric in ("tpir", "fta", "fte"):
        return "not measured, with no mated searches."
    if measure.threshold is None:
        return "not measured, with no threshold."
    if view.false_match in view.errors:
        return "not measured: the input gives only each search's best score."
    return "not measured, with no non-mated searches."


PAGE = Page(
    "How often is this system wrong, and for whom?",
    facts=_facts,
    findings=_findings,
    limits=_limits,
    evidence=_evidence,
    objectives=_answers,
    method=_method,
)
