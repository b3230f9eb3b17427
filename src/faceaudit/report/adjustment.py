"""What is left of a gap once other factors are allowed for."""

from faceaudit.core.adjusted import adjusted_for
from faceaudit.core.record import ADJUSTED
from faceaudit.report.parts import Answer, Point
from faceaudit.report.phrases import named, points, signed, term_name
from faceaudit.report.view import Error, Row, View
from faceaudit.stats.intervals import ALPHA
from faceaudit.text import listing


def finding(view: View) -> Answer | None:
    analysis = view.analysis
    if not analysis.adjust_for:
        return None
    question = f"Is a gap left after allowing for {listing(map(term_name, analysis.adjust_for))}?"
    found = [
        (error, term, pair)
        for error in view.errors
        for term in analysis.primary
        if (pair := _plainest(view, error, term))
    ]
    if not found:
        return Answer(question, "Not tested: no two groups have an adjusted rate.")
    found.sort(key=lambda one: [row["verdict"] != "differs" for row in one[2]])
    first, *rest = (_sentences(view, *one) for one in found)
    detail = (
        f"{first[1]} Allowing for something means comparing the groups as if they were alike in "
        "it. That can explain a gap. It does not excuse it: people still meet the whole gap."
    )
    if view.false_match.of_crowd and view.false_match in view.errors:
        detail += " False alerts in a crowd are not adjusted."
    leads = [f"{error.name} by {term_name(term)}." for error, term, _ in found[1:]]
    others = [Point(lead, " ".join(said)) for lead, said in zip(leads, rest, strict=True)]
    return Answer(question, first[0], detail, others)


def _plainest(view: View, error: Error, term: str) -> tuple[Row, Row] | None:
    """One pair's raw and adjusted comparison: the widest gap that was shown, or else the widest."""
    raw = {(row["group"], row["versus"]): row for row in view.comparisons(error.measure, term)}
    pairs = [
        (raw[row["group"], row["versus"]], row)
        for row in view.comparisons(error.measure, term, ADJUSTED)
    ]

    def weight(pair: tuple[Row, Row]) -> tuple[bool, bool, float]:
        before, after = pair
        return (
            after["verdict"] == "differs",
            before["verdict"] == "differs",
            abs(before["difference"]),
        )

    return max(pairs, key=weight, default=None)


def _sentences(view: View, error: Error, term: str, pair: tuple[Row, Row]) -> tuple[str, str]:
    raw, adjusted = pair
    sign = -1 if raw["difference"] < 0 else +1
    worse, better = raw["group"], raw["versus"]
    if (sign > 0) == error.metric.is_success:
        worse, better = better, worse
    before, after = (points(row["difference"]) for row in pair)
    if sign * adjusted["difference"] < -1e-12:
        after += " the other way"
    low, high = map(signed, sorted(sign * adjusted[end] for end in ("low", "high")))
    factors = listing(map(term_name, adjusted_for(term, view.analysis)))
    verdict = {
        "differs": "A gap remains." if sign * adjusted["difference"] > 0 else "The gap reverses.",
        "within_margin": "Any gap that is left is likely small.",
        "inconclusive": "No gap is shown after that, though one is still possible.",
    }[adjusted["verdict"]]
    if adjusted["verdict"] == "differs" and raw["verdict"] != "differs":
        verdict = "A gap appears that was hidden before."
    if adjusted["verdict"] == "inconclusive" and adjusted["p"] < ALPHA:
        verdict = "A gap may remain. Among so many comparisons, this one could be chance."
    banded = [
        term_name(factor)
        for factor in adjusted_for(term, view.analysis)
        if any(group.startswith("under ") for group in view.analysis.groups[factor])
    ]
    if banded and adjusted["verdict"] == "differs":
        verdict += f" Part of it may be due to differences within the bands of {listing(banded)}."
    return (
        f"The gap in {error.name.lower()} between {named(term, worse)} and {named(term, better)} "
        f"is {before} as measured, and {after} after allowing for {factors}. {verdict}",
        f"The 95% range of the gap that is left is {low} to {high} percentage points, where more "
        f"than 0 means that {named(term, worse)} fares worse.",
    )
