"""Objectives (a) to (f) of the NPL study's Table 1, as any audit of error rates answers them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

from faceaudit.core.record import DEGRADED
from faceaudit.notes import count, listing
from faceaudit.report import thresholds
from faceaudit.report.findings import Gap, Tests, changes, headline_tests
from faceaudit.report.headlines import how_often
from faceaudit.report.parts import Answer, Point, Section
from faceaudit.report.phrases import number, points, signed
from faceaudit.report.tables import with_range
from faceaudit.report.view import ErrorKind, View

TITLE = "The NPL study's objectives"
QUESTIONS = {
    "a": "(a) How accurate is it?",
    "b": "(b) How much does accuracy vary between groups?",
    "c": "(c) Is that variation statistically significant?",
    "d": "(d) Is the variation alike across uses?",
    "e": "(e) Does the environment change the variation?",
    "f": "(f) Do the threshold or the gallery change the variation?",
}
CANNOT = "These data cannot answer this."
EXPLORATORY = (
    "The tests under (d) to (f) are exploratory: each line is corrected on its own, so among many "
    "lines one may show a change by chance."
)
USE = "image_type"
"""The factor that stands in for uses, where a result has only one."""
_VERDICTS = {
    "differs": "significant",
    "within_margin": "within the margin",
    "inconclusive": "inconclusive",
}

Answers = Mapping[str, Sequence[Answer | None]]
"""What one result says of each objective, by its letter."""


def answers(view: View) -> Answers:
    """An objective that the result has no evidence for is answered with what it would take."""
    # A use with no threshold has none to move.
    swept = thresholds.no_gap_from(view) if view.analysis.thresholds else None
    return {
        "a": [how_often(view, error) for error in view.errors],
        "b": [_variation(view)],
        "c": [_significance(view)],
        "d": [_uses(view)],
        "e": [_environment(view)],
        "f": [_system_factors(view), swept],
    }


def section(every: Answers, letters: str = "abcdef") -> Section:
    """A report's own section on some objectives. A dossier sets all its results' together."""
    terms = (
        "Terms are those of ISO/IEC 19795-1, with the study's in brackets. Ranges are 95% "
        "intervals."
    )
    said = [terms] * ("a" in letters) + [EXPLORATORY]
    return Section(TITLE, [*said, *(every[letter][0] for letter in letters)], in_dossier=False)


def _cannot(letter: str, it_takes: str) -> Answer:
    return Answer(QUESTIONS[letter], CANNOT, it_takes, has_evidence=False)


def _variation(view: View) -> Answer:
    details, widest = [], []
    for error, term in product(view.errors, view.analysis.terms):
        if not (found := view.summaries(error.measure, term)):
            continue
        spread, ratio = found["spread"], found["worst_over_best"]
        where = f"in {error.name.lower()} by {view.name(term)}"
        widest.append((spread["value"], where, bool(Gap(view, error, term).differ)))
        rates = sorted(view.compared(view.rates(error.measure, term)), key=lambda r: r["value"])
        best, *_, worst = map(view.rate_for, rates)
        text = f"from {best} to {worst}, a spread of {with_range(spread, _points)} points."
        if ratio["value"] is not None:
            text += f" The worst rate over the best is {with_range(ratio, number)}."
        details.append(Point(f"{_iso(error)} by {view.name(term)}:", text))
    if not details:
        least = view.analysis.min_group
        return _cannot("b", f"It takes a --by factor with two groups of {least} people.")
    size, where, shown = max(widest)
    chance = "That is more than chance would explain." if shown else "That could be chance."
    answer = f"The widest gap between two groups is {points(size)}, {where}. {chance}"
    return Answer(QUESTIONS["b"], answer, points=details)


def _points(value: float | None) -> str:
    return signed(value and min(value, 1)).removeprefix("+")


def _iso(error: ErrorKind) -> str:
    names = {"tpir": "FNIR (1 \N{MINUS SIGN} TRR)", "fpir": "FPIR (FAR)"}
    return names.get(error.metric.name, error.name)


def _significance(view: View) -> Answer:
    primary = view.result.comparisons.filter("primary")
    if primary.is_empty():
        return _cannot("c", "No comparison was named up front with --by, or none could be made.")
    details = []
    for error, term in product(view.errors, view.analysis.primary):
        gap = Gap(view, error, term)
        if seen := Counter(row["verdict"] for row in gap.pairs):
            said = listing(f"{seen[one]} {word}" for one, word in _VERDICTS.items() if seen[one])
            if gap.differ:
                worse, better = map(gap.name, gap.widest_pair())
                said += f". The widest gap shown has {worse} faring worse than {better}"
            details.append(Point(f"{_iso(error)} by {view.name(term)}:", f"{said}."))
    differ = primary.filter(verdict="differs").height
    total = count(primary.height, "primary comparison")
    answer = f"Yes, in {differ:,} of {total}." if differ else f"Not in any of {total}."
    detail = "The level is 5%, after Holm's correction. An inconclusive gap may still be real."
    return Answer(QUESTIONS["c"], answer, detail, details)


def _uses(view: View) -> Answer:
    if view.false_match.of_crowd:
        it_takes = "To set these gaps beside those of still images, give both results to"
        return _cannot("d", f"{it_takes} faceaudit compare --own-thresholds.")
    how = (
        "To set retrospective beside operator-initiated search, audit each use and give both "
        "results to faceaudit compare --own-thresholds."
    )
    if tests := headline_tests(view, USE):
        no = "No, a gap changes with image type"
        found = changes(view, QUESTIONS["d"], tests, "image type", no)
        return replace(found, detail=f"Image types stand in for uses here. {found.detail} {how}")
    why = (
        "It takes two ways of using the system, such as two kinds of photograph, and groups of "
        "people to compare in each."
    )
    return _cannot("d", f"{why} {how}")


def _changes_with(view: View, letter: str, tests: dict[str, Tests], the: str = "") -> Answer | None:
    """Whether a gap changes with any of several things, from each one's tests, by its name."""
    every = {
        f"{lead} (with {the}{name})": test for name in tests for lead, test in tests[name].items()
    }
    names = [name for name in tests if tests[name]]
    return changes(view, QUESTIONS[letter], every, the + listing(names, "or")) if names else None


def _environment(view: View) -> Answer:
    tests = {view.name(f): headline_tests(view, f) for f in view.analysis.groups if f != USE}
    tests["simulated degradation"] = _across_conditions(view, DEGRADED)
    each = "pass" if view.false_match.of_crowd else "image"
    how = f"Record light, weather or the like for each {each}, and name the columns with"
    return _changes_with(view, "e", tests) or _cannot("e", f"{how} --environment.")


def _across_conditions(view: View, kind: str) -> Tests:
    """The tests of whether gaps change under the conditions of one kind."""
    if not (names := set(view.analysis.of_kind(kind))):
        return {}
    return {
        lead: (error, [row for row in rows if names & {row["level"], row["versus_level"]}])
        for lead, (error, rows) in headline_tests(view, "condition").items()
    }


def _system_factors(view: View) -> Answer:
    searched = "watchlist" if view.false_match.of_crowd else "gallery"
    needs = {
        "threshold": "a second --threshold",
        "gallery": "galleries in a study file",
        "watchlist": "watchlists in a study file",
    }
    tests = {"threshold": headline_tests(view, "threshold")}
    if view.has_gallery or view.false_match.of_crowd:
        tests[searched] = _across_conditions(view, "gallery")
    how = " ".join(f"To test the {what}, give {needs[what]}." for what in tests if not tests[what])
    if answer := _changes_with(view, "f", tests, "the "):
        return replace(answer, detail=f"{answer.detail} {how}".strip())
    no_groups = "It takes groups to compare. Name a column of them with --by."
    return _cannot("f", how if view.analysis.primary else no_groups)
