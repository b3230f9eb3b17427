"""The equity audit's report: how often the system is wrong, and for whom."""

from faceaudit.core.metrics import Measure
from faceaudit.core.record import ACQUIRED_ONLY
from faceaudit.core.transactions import MATED
from faceaudit.report import adjustment, common, figures, tables, thresholds
from faceaudit.report.findings import gaps, how_often
from faceaudit.report.page import Page
from faceaudit.report.parts import Answer, FirstPage, Point, Section
from faceaudit.report.phrases import exactly, percent, term_name
from faceaudit.report.view import Row, View
from faceaudit.studies.equity import report_galleries as galleries
from faceaudit.studies.equity import report_objectives as objectives
from faceaudit.text import count, listing

chart = figures.by_group

TERMS = [
    Point(
        "Gallery",
        "The enrolled people whom a search compares the probe image with. Fillers are gallery "
        "entries who are never searched for.",
    ),
    Point("Mated search", "A search for someone who is in the gallery. That entry is the mate."),
    Point(
        "Non-mated search",
        "A search for someone who is not in the gallery, so that any match is false.",
    ),
    Point(
        "Rank",
        "The mate's place on the list. A tie counts against the mate, and a person with several "
        "references is one candidate.",
    ),
]


def summary(view: View) -> FirstPage:
    findings = [_misses(view), _false_matches(view)]
    if view.miss in view.errors:
        findings.append(gaps(view, view.miss, "Does it miss some groups more than others?"))
    if view.false_match in view.errors:
        question = "Does it falsely match some groups more than others?"
        findings.append(gaps(view, view.false_match, question))
    findings += filter(None, [adjustment.finding(view)])
    findings += thresholds.findings(view)
    if expected := galleries.deployment(view):
        findings.append(expected)
    limits = [
        "How it does on other photographs, or with a larger gallery. A larger one gives more "
        "false matches.",
        *common.limits(view),
    ]
    if view.record.settings.get("target_fpir"):
        limits.append(
            "Whether the threshold will meet its target in use. It was chosen on these same "
            "searches, which flatters it."
        )
    return FirstPage(
        "How often is this system wrong, and for whom?",
        _facts(view),
        findings,
        limits,
        [],
        tables.planted(view),
    )


def sections(view: View) -> list[Section]:
    return [
        objectives.section(view),
        common.flow(view),
        Section("Ranks", [figures.rank_curves(view)]),
        Section(
            "Thresholds",
            [*thresholds.blocks(view), figures.trade_off(view), figures.against_threshold(view)],
        ),
        Section("False matches", [figures.false_match_map(view) or _no_map(view)]),
        Section("Galleries", galleries.blocks(view)),
        common.every_number(view),
        *common.method(view, _method(view), common.definitions(view, TERMS)),
    ]


def _facts(view: View) -> list[Point]:
    analysis = view.analysis
    if analysis.threshold is None:
        threshold = "None. No cut-off was set for how alike two faces must be to match."
    else:
        threshold = common.cut_off(view)
        if target := view.record.settings.get("target_fpir"):
            threshold += f", set for at most {100 * target:g}% false matches"
    people = count(view.attempts["subject"].n_unique(), "person", "people")
    probes = sum(role.listed for role in view.record.intake if role.role == "probe")
    searches = (
        f"{count(probes, 'image')} searched"
        if probes
        else count(view.attempts.height, "search", "searches")
    )
    return [
        Point("System", common.system(view)),
        Point("Data", f"{people}, {searches}"),
        Point("Threshold", threshold),
        Point("Gallery", f"The list that it searches: {_gallery(view) or 'size not given'}"),
    ]


def _gallery(view: View) -> str | None:
    return common.gallery(view.mated) or common.gallery(view.attempts)


def _misses(view: View) -> Answer:
    question = "How often does it miss someone who is enrolled (on its list)?"
    found = view.overall(view.miss.measure)
    if found is None:
        return Answer(question, "Not measured: no search was for someone in the gallery.")
    answer, expect = how_often(view.miss.of(found), "missed the right person", "missed nobody")
    rank, needs = view.analysis.rank, []
    if rank:
        needs.append("is its first choice" if rank == 1 else f"is among its first {rank:,} choices")
    if view.analysis.threshold is not None:
        needs.append("scores well enough to pass the threshold")
    detail = f"{expect} A search succeeds only if the right person {listing(needs)}."
    lost, rest = view.overall(Measure("fta")), view.overall(view.miss.measure, ACQUIRED_ONLY)
    if lost and lost["events"]:
        detail += f" In {lost['events']:,} of the misses it had no {_usable(view)}."
        if (unenrolled := view.overall(Measure("fte"))) and unenrolled["events"]:
            detail += (
                f" It could not add {unenrolled['events']:,} of the {unenrolled['trials']:,} "
                "people to its list at all."
            )
        if rest:
            detail += _among_usable(view, view.miss.of(rest), "missed the right person")
    return Answer(question, answer, detail)


def _false_matches(view: View) -> Answer:
    question = "How often does it match someone who is not enrolled?"
    if view.analysis.threshold is None:
        return Answer(
            question,
            "Not measured: no threshold was set.",
            "With no cut-off, every search returns somebody, however unlike the person sought.",
        )
    found = view.overall(view.false_match.measure)
    if found is None:
        why = "nobody else was enrolled" if view.record.intake else "no such search was given"
        return Answer(question, f"Not measured: {why}.")
    rest = view.overall(view.false_match.measure, ACQUIRED_ONLY)
    if rest is None:
        tried = count(found["trials"], "such search", "such searches")
        return Answer(question, f"Not measured: in {tried} there was no {_usable(view)}.")
    answer, detail = how_often(found, "matched a wrong person", "made no false match")
    if size := common.gallery(view.attempts.filter(~MATED)):
        detail += f" Each search compared one face with a list of {size} of other people."
    if percent(rest["value"]) != percent(found["value"]):
        detail += _among_usable(view, rest, "matched a wrong person")
    return Answer(question, answer, detail)


def _usable(view: View) -> str:
    """What a lost search lacked. Of a search run elsewhere, only that it gave nothing is known."""
    return "usable face" if view.record.intake else "result"


def _among_usable(view: View, row: Row, did: str) -> str:
    searches = count(row["trials"], "search", "searches")
    return (
        f" Counting only the {searches} that had a {_usable(view)}, it {did} in "
        f"{percent(row['value'])}."
    )


def _no_map(view: View) -> str | None:
    found = view.overall(view.false_match.measure)
    if found and found["events"] and view.analysis.terms:
        return "Who is mistaken for whom cannot be shown: the candidates' groups were not given."
    return None


def _method(view: View) -> str:
    analysis, mated = view.analysis, view.mated.height
    people = count(view.attempts["subject"].n_unique(), "person", "people")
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
    point = [f"rank {analysis.rank}"] if analysis.rank else []
    point += [f"a threshold of {exactly(threshold)}" for threshold in analysis.thresholds[:1]]
    text += f" The operating point was {listing(point)}."
    if analysis.primary:
        text += (
            f" The primary comparisons were of {listing(e.measure.metric for e in view.errors)} "
            "for every pair of groups "
            f"{listing(f'by {term_name(term)}' for term in analysis.primary)}."
        )
    return text


PAGE = Page(summary, chart, sections)
