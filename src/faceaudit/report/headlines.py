"""What leads a report: the four lines, and how often each error is made."""

from faceaudit.core.environment import adjusted_for
from faceaudit.core.metrics import Measure
from faceaudit.core.record import ACQUIRED_ONLY, ADJUSTED, AT_TARGET
from faceaudit.notes import count, listing
from faceaudit.report import thresholds
from faceaudit.report.conditions import in_words, shown_within
from faceaudit.report.findings import Gap
from faceaudit.report.parts import Answer, Point
from faceaudit.report.phrases import RARE, counted, one_in, percent, span
from faceaudit.report.view import ErrorKind, Row, View

NO_OUTCOME = "Not known: no alert has an outcome."
_FEWEST_ERRORS = 5
"""With no gap shown, a group with fewer errors is named further down, not under the title."""


def how_often(view: View, error: ErrorKind, also: str = "") -> Answer:
    """How often it makes one kind of error. ``also`` is what a study adds after the range."""
    words, row = error.words, view.rate(error)
    question = words.question or f"How often is someone {words.verb}?"
    if row is None and not error.is_miss and view.analysis.threshold is None:
        why = "With no cut-off, every search returns somebody, however unlike the person sought."
        return Answer(question, "Not measured: no threshold was set.", why * view.has_gallery)
    if row is None:
        return Answer(question, f"Not measured: there were no {error.among}.")
    if all(error.metric is not one.metric for one in view.errors):
        tried = count(row["trials"], f"such {words.trial}", f"such {words.trials}")
        return Answer(question, f"Not measured: in {tried} there was no {_usable(view)}.")
    if row["events"]:
        rare = f", or about {one_in(row['value'])}" if row["value"] <= RARE else ""
        did = words.did or f"{words.verb} someone"
        answer = f"It {did} in {percent(row['value'])} of {words.trials} ({counted(row)}{rare})."
        expected = f"is likely {span(row)}"
    else:
        tried = count(row["trials"], words.trial, words.trials)
        answer = f"It {words.never or f'{words.verb} nobody'} in {tried}."
        expected = f"could still be up to {percent(row['high'])}"
    narrowest = ", at its narrowest" * view.is_narrowest
    detail = f"For other people like these, the true rate {expected} (95% range{narrowest})."
    if wider := view.rate(error, AT_TARGET):
        detail += (
            " That range is for the threshold that was chosen. At the target rate of false "
            "matches, for which other people might need another threshold, it is "
            f"{span(wider)}."
        )
    unscored = _unscored(view, error, row) if view.kind.has_scores else []
    return Answer(question, answer, " ".join(filter(None, [detail, also, *unscored])))


def false_share(view: View, share: Row | None, unknown: int = 0) -> Answer:
    """How many of a live system's alerts were false. ``unknown`` more had no outcome recorded."""
    question = "When it raised an alert, how often was it the wrong person?"
    if share is None:
        return Answer(question, NO_OUTCOME if unknown else "Not known: there was no alert.")
    alerts = count(share["trials"], "alert") + " with a known outcome" * bool(unknown)
    detail = f"The 95% range is {span(share)}{', at its narrowest' * view.is_narrowest}."
    detail += f" It allows for the {count(unknown, 'alert')} with no outcome." * bool(unknown)
    detail += " The share would be higher where fewer of those passing are on the watchlist."
    return Answer(question, f"{share['events']:,} of {alerts} ({percent(share['value'])}).", detail)


def _usable(view: View) -> str:
    """What a lost attempt lacked. Of one made elsewhere, only that it gave nothing is known."""
    return "usable face" if view.record.intake or not view.kind.has_every_score else "result"


def _unscored(view: View, error: ErrorKind, row: Row) -> list[str]:
    """How many of a rate's trials could not be scored, and the rate without them."""
    rest = view.rate(error, ACQUIRED_ONLY)
    lost = row["trials"] - rest["trials"] if rest else 0
    if error.is_miss and (fta := view.overall(Measure("fta"))):
        lost = fta["events"]
    if not lost:
        return []
    which = "the misses" if error.is_miss else f"these {error.trials}"
    said = [f"In {lost:,} of {which} it had no {_usable(view)}."]
    if error.is_miss and (fte := view.overall(Measure("fte"))) and fte["events"]:
        people = f"{fte['events']:,} of the {fte['trials']:,} people"
        said.append(f"It could not add {people} to its list at all.")
    if rest:
        others = count(rest["trials"], error.words.trial, error.trials)
        rate = percent(rest["value"])
        said.append(f"Counting only the {others} that had a {_usable(view)}, the rate was {rate}.")
    return said


def rate_lines(view: View) -> list[Point]:
    """The first two lines under the title."""
    return [error_line(view, error) for error in (view.miss, view.false_match)]


def error_line(view: View, error: ErrorKind) -> Point:
    """How often it makes one kind of error, for everyone together."""
    lead, row, trials = f"{error.name}:", view.rate(error), error.among
    if row is None or error not in view.errors:
        return Point(lead, "Not measured in this test.")
    if not row["events"]:
        most = percent(row["high"]) + ", or more if people recur" * view.is_narrowest
        seen = f"None in {row['trials']:,} {trials}."
        return Point(lead, f"{seen} The true rate could be up to {most}.")
    narrowest = " at its narrowest" * view.is_narrowest
    return Point(lead, f"{percent(row['value'])} of {trials} (95% range {span(row)}{narrowest}).")


def worst_line(view: View) -> Point:
    """The widest gaps shown over all attempts, and then the widest within any condition."""
    gaps = _gaps(view)
    shown = [gap for gap in gaps if gap.differ]
    text = _widest_gaps(shown) if shown else _no_gap(view, gaps)
    if within := shown_within(view):
        # A gap between groups says more than an unplanned one between conditions.
        is_kept = any(gap.primary or not view.is_condition(gap.term) for gap in shown)
        text = f"{text} " * is_kept + in_words(view, within[0])
    return Point("Who fares worst:", text)


def _widest_gaps(shown: list[Gap]) -> str:
    """For each kind of error, the widest gap shown. Those planned in advance come first."""
    shown = [gap for gap in shown if gap.primary] or shown
    sides = ([gap for gap in shown if gap.error.is_miss == is_miss] for is_miss in (True, False))
    said = " ".join(_gap_words(max(side, key=_weight)) for side in sides if side)
    return said + " This needs confirming." * (not shown[0].primary)


def _no_gap(view: View, gaps: list[Gap]) -> str:
    """The third line where no gap was shown: an all-clear, or else the strongest hint of one."""
    compared = [gap for gap in gaps if gap.pairs]
    if compared and all(gap.settled for gap in compared):
        margin = f"In {compared[0].error.name.lower()}, {compared[0].all_clear()}."
        is_partial = view.record.uncovered or any(gap.primary and not gap.pairs for gap in gaps)
        but = ", but not every group could be judged" * bool(is_partial)
        return f"No gap was shown{but}. {margin}"
    if held := [gap for gap in gaps if gap.primary and gap.held_back]:
        gap = min(held, key=lambda gap: gap.held_back[0]["independent_verdict"] != "differs")
        return f"Not settled for {gap.error.name.lower()}. {gap.but_may_recur()}"
    for gap in reversed([gap for gap in gaps if gap.primary and not gap.settled]):
        borne = thresholds.burden(view, gap.error, gap.term)
        if borne and borne.errors >= _FEWEST_ERRORS:
            return f"{view.noun(gap.term).capitalize()} {borne.words}. That could be chance."
    if not compared:
        return "Not known: no groups were compared."
    return "This test cannot tell. It showed no gap, but may have overlooked one."


def _weight(gap: Gap) -> tuple[bool, float]:
    """Groups of people come before conditions, such as light."""
    worse, better = (gap.rates()[name] or 0 for name in gap.widest_pair())
    return not gap.view.is_condition(gap.term), worse - better


def _crowd_burden(gap: Gap) -> str | None:
    """Says so, if the group that was shown to be flagged most often also bore most false alerts."""
    view = gap.view
    if not gap.error.of_crowd or not gap.differ or view.is_condition(gap.term):
        return None
    borne = thresholds.burden(view, gap.error, gap.term)
    if not borne or borne.group != gap.widest_pair()[0] or not gap.is_worst(borne.group):
        return None
    return (
        f"Most false alerts ({borne.errors:,} of {borne.total:,}) fell on the group "
        f"{gap.name(borne.group)}, which was {percent(borne.share)} of the crowd."
    )


def _gap_words(gap: Gap) -> str:
    if said := _crowd_burden(gap):
        return said
    (worse, better), rates = gap.widest_pair(), gap.rates()
    who = f"Group {gap.name(worse)} was"
    if gap.view.is_condition(gap.term):
        factor = gap.view.name(gap.term)
        lead = "With" if factor in gap.name(worse) else f"With {factor}"
        who = f"{lead} {gap.name(worse)}, people were"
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
            factors = map(gap.view.name, adjusted_for(gap.term, gap.view.analysis))
            return f" The {listing(factors)} may explain it."
    return ""


def unknown(view: View, elsewhere: str = "how it does with other people, cameras or places") -> str:
    """The gaps that were left open, and then what no test of this kind can show."""
    terms: dict[str, list[str]] = {}
    # A gap within some condition is known. One in lost faces is a gap in misses.
    false_match = view.false_match.metric.name
    known = {(row["metric"] != false_match, row["factor"]) for row in shown_within(view)}
    for gap in _gaps(view):
        is_open = not gap.differ and (gap.unjudged or not gap.settled)
        if gap.primary and is_open and (gap.error.is_miss, gap.term) not in known:
            terms.setdefault(gap.error.name.lower(), []).append(view.name(gap.term))
    if not terms:
        return f"{elsewhere.capitalize()}."
    errors: dict[str, list[str]] = {}
    for name, open_ in terms.items():
        by = listing([*open_[:2], *["other factors"] * (len(open_) > 2)], "or")
        errors.setdefault(by, []).append(name)
    said = (f"{listing(names, 'or')} differ by {by}" for by, names in errors.items())
    return f"Whether {', whether '.join(said)}, and {elsewhere}."


def _gaps(view: View) -> list[Gap]:
    terms = view.analysis.terms
    found = [Gap(view, error, term) for error in view.errors for term in terms]
    return [gap for gap in found if view.estimates(gap.error.measure, gap.term)]
