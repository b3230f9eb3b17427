"""The four lines under a report's title: the two errors, who fares worst, and what is not known."""

from faceaudit.core.adjusted import adjusted_for
from faceaudit.core.record import ADJUSTED
from faceaudit.report import thresholds
from faceaudit.report.findings import Gap
from faceaudit.report.parts import Point
from faceaudit.report.phrases import percent, span, term_name
from faceaudit.report.view import Error, View
from faceaudit.text import listing

_FEWEST_ERRORS = 5
"""With no gap shown, a group with fewer errors is named further down, not under the title."""


def four_lines(view: View) -> list[Point]:
    """Each is about twenty words at most, so that with the title they fit a phone's screen."""
    return [
        error_line(view, view.miss),
        error_line(view, view.false_match),
        worst_line(view),
        unknown_line(view),
    ]


def error_line(view: View, error: Error) -> Point:
    """How often it makes one kind of error, for everyone together."""
    lead, found = f"{error.name}:", view.overall(error.measure)
    if found is None or error not in view.errors:
        return Point(lead, "Not measured in this test.")
    row, trials = error.of(found), error.trials
    if trials == "searches":
        whom = "on" if error.is_miss else "not on"
        trials = f"searches for someone {whom} its list"
    elif trials == "passes":
        trials = "passes by someone on its watchlist"
    elif trials == "crowd passes":
        trials = "passers-by who were not on its watchlist"
    elif trials == "pairs":
        trials = f"image pairs of {'one person' if error.is_miss else 'two people'}"
    if not row["events"]:
        return Point(
            lead,
            f"None in {row['trials']:,} {trials}. The true rate could be up to "
            f"{percent(row['high'])}.",
        )
    return Point(lead, f"{percent(row['value'])} of {trials} (95% range {span(row)}).")


def worst_line(view: View) -> Point:
    """For each kind of error, the widest gap shown. Those planned in advance come first."""
    lead, gaps = "Who fares worst:", _gaps(view)
    shown = [gap for gap in gaps if gap.differ]
    if shown := [gap for gap in shown if gap.primary] or shown:
        sides = (
            [gap for gap in shown if gap.error.is_miss == is_miss] for is_miss in (True, False)
        )
        said = " ".join(_gap_words(max(side, key=_weight)) for side in sides if side)
        return Point(lead, said + " This needs confirming." * (not shown[0].primary))
    compared = [gap for gap in gaps if gap.pairs]
    if compared and all(gap.settled for gap in compared):
        margin = f"In {compared[0].error.name.lower()}, {compared[0].all_clear()}."
        return Point(lead, f"No gap was shown. {margin}")
    for gap in reversed([gap for gap in gaps if gap.primary and not gap.settled]):
        borne = thresholds.burden(view, gap.error, gap.term, view.analysis.threshold)
        if borne and borne.errors >= _FEWEST_ERRORS:
            kind = "Condition" if view.is_condition(gap.term) else "Group"
            return Point(lead, f"{kind} {borne.words}{borne.exposure}. That could be chance.")
    if not compared:
        return Point(lead, "Not known: no groups were compared.")
    return Point(lead, "This test cannot tell. It showed no gap, but may have overlooked one.")


def _weight(gap: Gap) -> tuple[bool, float]:
    """Groups of people come before conditions, such as light."""
    worse, better = (gap.rates()[name] or 0 for name in gap.widest_pair())
    return not gap.view.is_condition(gap.term), worse - better


def crowd_burden(gap: Gap) -> str | None:
    """Says so, if the group that was shown to be flagged most often also bore most false alerts."""
    view = gap.view
    if not gap.error.of_crowd or not gap.differ or view.is_condition(gap.term):
        return None
    borne = thresholds.burden(view, gap.error, gap.term, view.analysis.threshold)
    if not borne or borne.group != gap.widest_pair()[0] or not gap.is_worst(borne.group):
        return None
    return (
        f"Most false alerts ({borne.errors:,} of {borne.total:,}) fell on the group "
        f"{gap.name(borne.group)}, which was {percent(borne.share)} of the crowd."
    )


def _gap_words(gap: Gap) -> str:
    if said := crowd_burden(gap):
        return said
    (worse, better), rates = gap.widest_pair(), gap.rates()
    who = f"Group {gap.name(worse)} was"
    if gap.view.is_condition(gap.term):
        who = f"People in {gap.name(worse)} were"
    return (
        f"{who} {gap.error.verb} {'most' if gap.is_worst(worse) else 'more'}: "
        f"{percent(rates[worse])}, against {percent(rates[better])} for {gap.name(better)}."
        f"{_explanation(gap, worse, better)}"
    )


def _explanation(gap: Gap, worse: str, better: str) -> str:
    """Where allowing for other factors leaves no gap shown, and under half of the raw one."""
    measure, rates = gap.error.measure, gap.rates()
    raw = (rates[worse] or 0) - (rates[better] or 0)
    for row in gap.view.comparisons(measure, gap.term, ADJUSTED):
        same = {row["group"], row["versus"]} == {worse, better}
        if same and row["verdict"] != "differs" and abs(row["difference"]) < raw / 2:
            factors = map(term_name, adjusted_for(gap.term, gap.view.analysis))
            return f" The {listing(factors)} may explain it."
    return ""


def unknown_line(
    view: View, elsewhere: str = "how it does with other people, cameras or places"
) -> Point:
    """The gaps that were left open, and then what no test of this kind can show."""
    lead = "Not known:"
    terms: dict[str, list[str]] = {}
    for gap in _gaps(view):
        if gap.primary and not gap.differ and not gap.settled:
            terms.setdefault(gap.error.name.lower(), []).append(term_name(gap.term))
    if not terms:
        return Point(lead, f"{elsewhere.capitalize()}.")
    first = next(iter(terms.values()))[:2]
    errors = listing((name for name, open_ in terms.items() if set(first) <= set(open_)), "or")
    others = any(term not in first for open_ in terms.values() for term in open_)
    by = listing([*first, *["other factors"] * others], "or")
    return Point(lead, f"Whether {errors} differ by {by}, and {elsewhere}.")


def _gaps(view: View) -> list[Gap]:
    terms = view.analysis.terms
    found = [Gap(view, error, term) for error in view.errors for term in terms]
    return [gap for gap in found if view.estimates(gap.error.measure, gap.term)]
