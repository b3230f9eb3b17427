"""Estimates and comparisons as plain sentences."""

import math

from faceaudit.report.parts import Finding, Point
from faceaudit.report.phrases import (
    one_in,
    percent,
    points,
    quoted,
    rounded,
    term_name,
    term_title,
    upward,
)
from faceaudit.report.view import Error, Row, View
from faceaudit.text import count, listing

_PAIRS_SPELLED_OUT = 2


def how_often(error: Row, did: str, never: str, trials: str = "searches") -> tuple[str, str]:
    """One sentence for a rate as "1 in N" with its counts, and one for its range."""
    events, total = error["events"], error["trials"]
    if not events:
        answer = f"It {never} in {total:,} {trials}."
        return (
            answer,
            f"For other people like these the rate could still be {one_in(error['high'])}.",
        )
    share = f"all {total:,}" if events == total else one_in(error["value"])
    answer = f"It {did} in {share} {trials} ({events:,} of {total:,}, {percent(error['value'])})."
    span = f"between {one_in(error['low'])} and {one_in(error['high'])}"
    return answer, f"For other people like these, expect {span}."


def gaps(view: View, error: Error, question: str) -> Finding:
    """What the comparisons of one kind of error show, term by term."""
    compared = {term: view.comparisons(error.measure, term) for term in view.analysis.terms}
    details = [
        Point(
            term_title(term) + ("" if term in view.analysis.primary else " (exploratory)") + ".",
            _gap(view, error, term, rows),
        )
        for term, rows in compared.items()
    ]
    verdicts = {term: {row["verdict"] for row in compared[term]} for term in view.analysis.primary}
    return Finding(question, _answer(verdicts), points=details)


def _answer(verdicts: dict[str, set[str]]) -> str:
    if not verdicts:
        return "No factor was named for testing."
    differ, alike, open_ = list[str](), list[str](), list[str]()
    for term, found in verdicts.items():
        if "differs" in found:
            differ.append(f"by {term_name(term)}")
        else:
            (alike if found == {"within_margin"} else open_).append(f"by {term_name(term)}")
    sentences = []
    if differ:
        sentences.append(f"Yes, {listing(differ)}.")
    if alike:
        sentences.append(f"Any gap {listing(alike, 'or')} is within the margin.")
    if open_:
        sentences.append(f"This test cannot tell whether there is a gap {listing(open_, 'or')}.")
    return " ".join(sentences)


def _gap(view: View, error: Error, term: str, rows: list[Row]) -> str:
    if not rows:
        return f"Fewer than two groups have {view.analysis.min_group} people, so none are compared."
    by_verdict: dict[str, list[Row]] = {"differs": [], "within_margin": [], "inconclusive": []}
    for row in rows:
        by_verdict[row["verdict"]].append(row)
    differ, within, open_ = by_verdict.values()

    def among(some: list[Row]) -> str:
        """Which pairs a sentence is about, unless it is about all of them."""
        if len(some) == len(rows):
            return ""
        if len(some) == 1:
            return f" between {quoted(some[0]['group'])} and {quoted(some[0]['versus'])}"
        return f" for {len(some):,} of the {len(rows):,} pairs of groups"

    sentences = _differences(view, error, term, differ)
    if within:
        margin = (
            points(view.analysis.margin)
            if error.is_miss
            else f"a ratio of {view.analysis.fpir_margin:g}"
        )
        sentences.append(f"Any gap{among(within)} is at most {margin}.")
    if open_:
        sentences.append(
            f"No gap was shown{among(open_)}, but {_still_possible(error, open_)} is still possible"
            f"{_to_settle(view, error, term)}."
        )
    return " ".join(sentences)


def _differences(view: View, error: Error, term: str, rows: list[Row]) -> list[str]:
    """The largest gaps. Those that share their worst-off group are said in one breath."""
    if not rows:
        return []
    rates = {row["group"]: error.of(row)["value"] for row in view.estimates(error.measure, term)}
    pairs = []
    for row in sorted(rows, key=lambda row: -abs(row["difference"])):
        better, worse = sorted((row["group"], row["versus"]), key=rates.__getitem__)
        pairs.append((worse, better, row))
    sentences = []
    worst_off = list(dict.fromkeys(worse for worse, _, _ in pairs))
    for worse in worst_off[:_PAIRS_SPELLED_OUT]:
        against = [(better, row) for group, better, row in pairs if group == worse]
        others = [f"{quoted(better)} ({percent(rates[better])})" for better, _ in against[:3]]
        if len(against) > 3:
            others.append(count(len(against) - 3, "other group"))
        widest = against[0][1]
        near, far = sorted(abs(widest[end]) for end in ("low", "high"))
        sentences.append(
            f"{quoted(worse)} was {error.verb} more often ({percent(rates[worse])}) than "
            f"{listing(others)}; the {'widest ' * (len(against) > 1)}gap is likely "
            f"{rounded(100 * near).removesuffix('.0')} to {points(far)}."
        )
    if rest := sum(worse in worst_off[_PAIRS_SPELLED_OUT:] for worse, _, _ in pairs):
        sentences.append(f"{count(rest, 'other pair differs', 'other pairs differ')} too.")
    return sentences


def _still_possible(error: Error, rows: list[Row]) -> str:
    widest = points(upward(max(abs(row[end]) for row in rows for end in ("low", "high"))))
    ratios = [
        max(row["ratio_high"], 1 / row["ratio_low"]) if row["ratio_low"] else math.inf
        for row in rows
        if row["ratio_high"] is not None
    ]
    if error.is_miss or len(ratios) < len(rows) or math.inf in ratios:
        return f"one of up to {widest}"
    return f"one group's rate being {rounded(upward(max(ratios)))} times another's"


def _to_settle(view: View, error: Error, term: str) -> str:
    needed = [
        pair.people
        for pair in view.record.unsettled
        if (pair.metric, pair.factor) == (error.measure.metric, term)
    ]
    known = [people for people in needed if people]
    if not known:
        return "; too few errors were seen to say how many people would settle it" * bool(needed)
    most = "" if len(known) == len(needed) else " at least"
    return f"; settling it would take{most} about {rounded(upward(max(known)))} people a group"
