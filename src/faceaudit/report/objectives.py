"""Objectives (a) to (f) of the NPL study's Table 1, as any audit of error rates answers them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from faceaudit.core.record import DEGRADED
from faceaudit.report import thresholds
from faceaudit.report.findings import Gap, Tests, changes, headline_tests
from faceaudit.report.headlines import how_often
from faceaudit.report.parts import Answer, Point
from faceaudit.report.phrases import number, percent, points, signed
from faceaudit.report.tables import with_range
from faceaudit.report.view import Error, View
from faceaudit.text import count, listing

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
_USE = "image_type"

Answers = Mapping[str, Sequence[Answer | None]]
"""What one result says of each objective, by its letter."""


def answers(view: View) -> Answers:
    """An objective that the result has no evidence for is answered with ``CANNOT``."""
    return {
        "a": [how_often(view, error, "") for error in view.errors],
        "b": [_variation(view)],
        "c": [_significance(view)],
        "d": [_uses(view)],
        "e": [_environment(view)],
        "f": [_system_factors(view), *at_other_thresholds(view)],
    }


def at_other_thresholds(view: View) -> list[Answer]:
    """What the sweep shows of (f). A use with no threshold has none to move."""
    if view.analysis.threshold is None:
        return []
    return [block for block in thresholds.blocks(view) if isinstance(block, Answer)]


def _variation(view: View) -> Answer:
    question = QUESTIONS["b"]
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
            CANNOT,
            f"It takes a --by factor with two groups of {view.analysis.min_group} people.",
        )
    size, where, shown = max(widest)
    chance = "That is more than chance would explain." if shown else "That could be chance."
    answer = f"The widest gap between two groups is {points(size)}, {where}. {chance}"
    return Answer(question, answer, points=details)


def _points(value: float | None) -> str:
    return signed(value and min(value, 1)).removeprefix("+")


def _iso(error: Error) -> str:
    names = {"tpir": "FNIR (1 \N{MINUS SIGN} TRR)", "fpir": "FPIR (FAR)"}
    return names.get(error.metric.name, error.name)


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
    question = QUESTIONS["c"]
    primary = view.result.comparisons.filter("primary")
    if primary.is_empty():
        return Answer(
            question, CANNOT, "No comparison was named up front with --by, or none could be made."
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
                if (gap := Gap(view, error, term)).differ:
                    worse, better = map(gap.name, gap.widest_pair())
                    said += f". The widest gap shown has {worse} faring worse than {better}"
                details.append(Point(f"{_iso(error)} by {view.name(term)}:", f"{said}."))
    differ = primary.filter(verdict="differs").height
    total = count(primary.height, "primary comparison")
    answer = f"Yes, in {differ:,} of {total}." if differ else f"Not in any of {total}."
    detail = "The level is 5%, after Holm's correction. An inconclusive gap may still be real."
    return Answer(question, answer, detail, details)


def _uses(view: View) -> Answer:
    question = QUESTIONS["d"]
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
    return Answer(question, CANNOT, f"{why} {how}")


def _environment(view: View) -> Answer:
    question = QUESTIONS["e"]
    found = {view.name(f): headline_tests(view, f) for f in view.analysis.groups if f != _USE}
    found["simulated degradation"] = _across_conditions(view, DEGRADED)
    if not (names := [name for name in found if found[name]]):
        return Answer(
            question,
            CANNOT,
            "Record light, weather or the like for each image, and name the columns with "
            "--environment.",
        )
    tests = {f"{lead} (with {name})": test for name in names for lead, test in found[name].items()}
    return changes(view, question, tests, listing(names, "or"))


def _across_conditions(view: View, kind: str) -> Tests:
    """The tests of whether gaps change under the conditions of one kind."""
    if not (names := set(view.analysis.of_kind(kind))):
        return {}
    return {
        lead: (error, [row for row in rows if names & {row["level"], row["versus_level"]}])
        for lead, (error, rows) in headline_tests(view, "condition").items()
    }


def _system_factors(view: View) -> Answer:
    question = QUESTIONS["f"]
    needs = {"threshold": "a second --threshold", "gallery": "galleries in a study file"}
    found = {
        "threshold": headline_tests(view, "threshold"),
        "gallery": _across_conditions(view, "gallery"),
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
            CANNOT,
            untested
            if view.analysis.primary
            else "It takes groups to compare. Name a column of them with --by.",
        )
    answer = changes(
        view, question, tests, "the " + listing((what for what in found if found[what]), "or")
    )
    return replace(answer, detail=f"{answer.detail} {untested}".strip())
