"""Estimates and comparisons as plain sentences."""

import math
from collections import defaultdict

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
from faceaudit.results.measures import Measure
from faceaudit.text import count, listing

_NAMED = 3


def how_often(error: Row, did: str, never: str) -> tuple[str, str]:
    """One sentence for a rate as "1 in N" with its counts, and one for its range."""
    events, total = error["events"], error["trials"]
    if not events:
        answer = f"It {never} in {count(total, 'search', 'searches')}."
        return (
            answer,
            f"For other people like these the rate could still be {one_in(error['high'])}.",
        )
    share = "all" if events == total else one_in(error["value"])
    answer = f"It {did} in {share} searches ({events:,} of {total:,}, {percent(error['value'])})."
    span = f"between {one_in(error['low'])} and {one_in(error['high'])}"
    return answer, f"For other people like these, expect {span}."


def gaps(view: View, error: Error, question: str) -> Finding:
    """What the comparisons of one kind of error show, term by term, those with a gap first."""
    compared = {term: view.comparisons(error.measure, term) for term in view.analysis.terms}
    verdicts = {term: {row["verdict"] for row in rows} for term, rows in compared.items()}
    details = [
        Point(
            term_title(term) + " (exploratory)" * (term not in view.analysis.primary) + ".",
            _gap(view, error, term, compared[term]),
        )
        for term in sorted(compared, key=lambda term: "differs" not in verdicts[term])
    ]
    answer = _answer({term: verdicts[term] for term in view.analysis.primary})
    return Finding(question, answer, points=details)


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
    differ, within, open_ = (
        [row for row in rows if row["verdict"] == verdict]
        for verdict in ("differs", "within_margin", "inconclusive")
    )

    def about(some: list[Row], text: str) -> str:
        """A sentence that starts with the pairs that it is about, unless that is all of them."""
        if len(some) == len(rows):
            return text[0].upper() + text[1:]
        if len(some) == 1:
            return f"Between {quoted(some[0]['group'])} and {quoted(some[0]['versus'])}, {text}"
        return f"For {len(some):,} of the {len(rows):,} pairs of groups, {text}"

    sentences = _differences(view, error, term, differ) if differ else []
    if within:
        bound = (
            f"any gap is at most {points(view.analysis.margin)}."
            if error.is_miss
            else f"no rate is more than {view.analysis.fpir_margin:g} times another."
        )
        sentences.append(about(within, bound))
    if open_:
        sentences.append(about(open_, f"no gap was shown, but {_still_possible(error, open_)}."))
        sentences += _to_settle(view, error, term)
    return " ".join(sentences)


def _differences(view: View, error: Error, term: str, rows: list[Row]) -> list[str]:
    """The gaps around the group that stands out most, and a count of the others."""
    rates = {row["group"]: error.of(row)["value"] for row in view.estimates(error.measure, term)}
    sides: dict[tuple[str, str], list[tuple[str, Row]]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: -abs(row["difference"])):
        better, worse = sorted((row["group"], row["versus"]), key=rates.__getitem__)
        sides[worse, "more"].append((better, row))
        sides[better, "less"].append((worse, row))
    (group, side), against = max(sides.items(), key=lambda item: len(item[1]))
    others = [f"{quoted(name)} ({percent(rates[name])})" for name, _ in against[:_NAMED]]
    if len(against) > _NAMED:
        others.append(count(len(against) - _NAMED, "other group"))
    near, far = sorted(abs(against[0][1][end]) for end in ("low", "high"))
    sentences = [
        f"The group {quoted(group)} was {error.verb} {side} often ({percent(rates[group])}) than "
        f"{listing(others)}.",
        f"The {'widest ' * (len(against) > 1)}gap is likely "
        f"{rounded(100 * near).removesuffix('.0')} to {points(far)}.",
    ]
    lost = {row["group"]: row["value"] for row in view.estimates(Measure("fta"), term)}
    if (lost.get(group) or 0) > 0.5:
        sentences[1] = f"It had no usable face in {percent(lost[group])} of that group's searches."
    if rest := len(rows) - len(against):
        sentences.append(f"{count(rest, 'other pair differs', 'other pairs differ')} too.")
    return sentences


def _still_possible(error: Error, rows: list[Row]) -> str:
    ratios = [
        max(row["ratio_high"], 1 / row["ratio_low"])
        if row["ratio_low"] and row["ratio_high"]
        else math.inf
        for row in rows
    ]
    if not error.is_miss and max(ratios) < math.inf:
        return f"one rate could still be {rounded(upward(max(ratios)))} times another"
    widest = max(abs(row[end]) for row in rows for end in ("low", "high"))
    return f"one of up to {points(upward(widest))} is still possible"


def _to_settle(view: View, error: Error, term: str) -> list[str]:
    needed = [
        pair.people
        for pair in view.record.unsettled
        if (pair.metric, pair.factor) == (error.measure.metric, term)
    ]
    if known := [people for people in needed if people]:
        about = "about" if len(known) == len(needed) else "at least"
        return [f"Settling that would take {about} {upward(max(known)):,.0f} people a group."]
    return ["Too few errors were seen to say how many people would settle it."] * bool(needed)
