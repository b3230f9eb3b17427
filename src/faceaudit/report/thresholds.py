"""What the report says of other thresholds than the operating one, and of who bore the errors."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from faceaudit.core.groups import ALL
from faceaudit.report.findings import Gap
from faceaudit.report.parts import Answer, Block, Point, TextTable
from faceaudit.report.phrases import exactly, named, percent, term_name
from faceaudit.report.tables import with_range
from faceaudit.report.view import Error, Row, View
from faceaudit.stats.intervals import ALPHA
from faceaudit.text import count, listing

Run = dict[float, Row]
"""One error's rows of ``threshold_gaps`` for one term, by threshold, lenient ones first."""

_TOO_FEW = "too few errors left to tell"
_MARKED = 1.5
"""A group is said to bear the errors only if its rate is so many times that of the rest."""


def findings(view: View) -> list[Answer]:
    """For the first page: who bore the errors, and any gap at another requested threshold."""
    return [answer for answer in (_who_bore(view), _other_thresholds(view)) if answer]


def _who_bore(view: View) -> Answer | None:
    said, unproven, kinds = [], [], set()
    for error in (error for error in (view.false_match, view.miss) if not error.as_success):
        for term in view.analysis.primary:
            if borne := burden(view, error, term, view.analysis.threshold):
                said.append(Point(f"By {term_name(term)},", f"{borne.words}{borne.exposure}."))
                kinds.add("condition" if view.is_condition(term) else "group")
                if not Gap(view, error, term).is_against(borne.group):
                    unproven.append(f"{error.name.lower()} by {term_name(term)}")
    if not said:
        return None
    detail = "That is not just chance: this test shows a real gap, though not its cause."
    if unproven:
        detail = f"This test cannot rule out chance in {listing(unproven)}."
    one = listing(sorted(kinds, reverse=True), "or")
    yes = "Yes, though it could be chance." if len(unproven) == len(said) else "Yes."
    answer = f"{yes} {said[0].lead} {said[0].text}"
    return Answer(f"Did most of the errors fall on one {one}?", answer, detail, said[1:])


def _requested(view: View, error: Error, term: str, threshold: float | None) -> list[Row]:
    rows = view.estimates(replace(error.measure, threshold=threshold), term)
    return [error.of(row) for row in rows]


def _swept(view: View, error: Error, term: str, threshold: float | None) -> list[Row]:
    return [error.of(row) for row in view.swept(replace(error.measure, threshold=threshold), term)]


class Burden(NamedTuple):
    group: str
    errors: int
    total: int
    share: float
    """Of the trials, or 0 if that is not known."""
    words: str
    """As in: “A” bore 8 of the 10 false matches."""
    exposure: str
    """Its share of the trials, to follow ``words``. Empty if that is not known."""


def burden(view: View, error: Error, term: str, threshold: float | None) -> Burden | None:
    """The group with more than half of the errors, if its share of the trials cannot explain it."""
    look_up = _requested if threshold == view.analysis.threshold else _swept
    rows = look_up(view, error, term, threshold)
    erring = [row for row in rows if row["events"] and view.analysis.compares(term, row["group"])]
    if not erring or len(rows) < 2:
        return None
    (overall,) = look_up(view, error, ALL, threshold)
    most, total = max(erring, key=lambda row: row["events"]), overall["events"]
    share = most["trials"] / overall["trials"] if most["trials"] and overall["trials"] else 0
    if not total or (borne := most["events"] / total) <= max(0.5, share):
        return None
    if borne * (1 - share) < _MARKED * share * (1 - borne):
        return None
    errors = error.name.lower()
    if total == 1:
        bore = f"the only one of the {errors}"
    elif most["events"] == total:
        bore = f"all {total:,} {errors}"
    else:
        bore = f"{most['events']:,} of the {total:,} {errors}"
    of = ""
    if share:
        of = f", though it had {most['trials']:,} of the {overall['trials']:,} {error.trials}"
    words = f"{named(term, most['group'])} bore {bore}"
    return Burden(most["group"], most["events"], total, share, words, of)


def _requested_gaps(view: View) -> Iterator[tuple[Error, str, float, Row, bool]]:
    """The clearest pair that differs in each error and term, at each requested threshold.

    Last comes whether it is sure: at the operating threshold, or allowing for all the others.
    """
    looks = [
        (error, term, threshold, min(pairs, key=lambda row: row["p"]))
        for threshold in view.analysis.thresholds
        for error in view.errors
        for term in view.analysis.primary
        if (pairs := view.comparisons(replace(error.measure, threshold=threshold), term))
    ]
    for error, term, threshold, pair in looks:
        if pair["verdict"] == "differs":
            sure = pair["primary"] or pair["p_adjusted"] * len(looks) < ALPHA
            yield error, term, threshold, pair, sure


def _other_thresholds(view: View) -> Answer | None:
    said: dict[tuple[str, str], list[tuple[bool, str]]] = {}
    for error, term, threshold, pair, sure in _requested_gaps(view):
        if threshold == view.analysis.threshold:
            continue
        measure = replace(error.measure, threshold=threshold)
        rows = {row["group"]: error.shown(row) for row in view.estimates(measure, term)}
        sides = sorted((rows[pair["group"]], rows[pair["versus"]]), key=lambda row: -row["value"])
        counts = " against ".join(
            f"{percent(row['value'])} for {named(term, row['group'])} "
            f"({row['events']:,} of {row['trials']:,})"
            for row in sides
        )
        doubt = "" if sure else ", which could be chance"
        text = f"At {exactly(threshold)}, {counts}{doubt}."
        said.setdefault((error.name, term), []).append((sure, text))
    if not said:
        return None
    points = []
    for (name, term), found in said.items():
        texts = [text for _, text in sorted(found, key=lambda one: not one[0])]
        more = [f"They also differ at {count(len(texts) - 3, 'other')}."] * (len(texts) > 3)
        points.append(Point(f"{name} by {term_name(term)}.", " ".join([*texts[:3], *more])))
    shown = [
        f"{name.lower()} by {term_name(term)}"
        for (name, term), found in said.items()
        if any(sure for sure, _ in found)
    ]
    answer = (
        f"Yes, in {listing(shown)}."
        if shown
        else "Perhaps. With so many checks, it could be chance."
    )
    return Answer("Do groups differ at the other thresholds tested?", answer, points=points)


def blocks(view: View) -> list[Block | None]:
    """The sweep: from which threshold no gap is left, and both errors at each."""
    thresholds = view.result.thresholds["threshold"].unique().to_list()
    if len(thresholds) < 2:
        return []
    thresholds.sort(reverse=view.analysis.lower_is_closer)
    found: dict[tuple[str, str], Run] = {}
    for row in view.result.tables["threshold_gaps"].iter_rows(named=True):
        found.setdefault((row["metric"], row["factor"]), {})[row["threshold"]] = row
    errors = [e for e in (view.miss, view.false_match) if _overall(view, e, thresholds[0])]
    runs = {
        (error, term): run
        for error in errors
        for term in view.analysis.primary
        if (run := found.get((error.metric.name, term)))
    }
    rows = [
        [
            exactly(at),
            *(with_range(_shown(view, error, at)) for error in errors),
            *(_state(view, error, term, at, run.get(at)) for (error, term), run in runs.items()),
        ]
        for at in thresholds
    ]
    columns = [
        "Threshold",
        *(f"{error.name} (95% range)" for error in errors),
        *(f"{error.name} by {term_name(term)}" for error, term in runs),
    ]
    caption = "Rates from lenient to strict; thresholds.csv has each group's"
    return [_no_gap_from(view, runs) if runs else None, TextTable(caption, columns, rows)]


def _overall(view: View, error: Error, threshold: float) -> Row | None:
    rows = _swept(view, error, ALL, threshold)
    return rows[0] if rows and rows[0]["events"] is not None else None


def _shown(view: View, error: Error, threshold: float) -> Row:
    return error.shown(view.swept(replace(error.measure, threshold=threshold), ALL)[0])


def _state(view: View, error: Error, term: str, threshold: float, gap: Row | None) -> str:
    if gap is None:
        return "not compared"
    if gap["worse"] is not None:
        return f"{named(term, gap['worse'])} fares worse"
    overall = _overall(view, error, threshold)
    if overall and overall["value"] == 1:
        return "every attempt is an error"
    if gap["verdict"] == "within_margin":
        return "shown to be alike"
    rare = error.metric.margin == "ratio" and overall and (overall["value"] or 0) < 0.05
    return _TOO_FEW if rare else "cannot tell"


def _no_gap_from(view: View, runs: dict[tuple[Error, str], Run]) -> Answer:
    points = []
    for (error, term), run in runs.items():
        spans = []
        states = {at: _state(view, error, term, at, gap) for at, gap in run.items()}
        for state, span in groupby(states, states.__getitem__):
            first, *rest = map(exactly, span)
            spans.append(f"{f'from {first} to {rest[-1]}' if rest else f'at {first}'}, {state}")
        points.append(Point(f"{error.name} by {term_name(term)}:", f"{'; '.join(spans)}."))
    detail = (
        "Many thresholds were checked, so a gap counts here only if it is too large to be chance "
        "among so many checks, or if the first page shows it. Groups are called alike if every "
        "gap's 95% range is within the margin. Confirm any threshold chosen here on new data."
    )
    question = "Would another threshold remove the gap, and at what cost?"
    answer, *more = _answers(view, runs)
    return Answer(question, answer, " ".join([*more, detail]), points)


def _answers(view: View, runs: dict[tuple[Error, str], Run]) -> list[str]:
    """A stricter threshold can end a gap in false matches, so those lead."""
    gaps = {
        key: found
        for key, run in runs.items()
        if (found := [at for at, gap in run.items() if gap["verdict"] == "differs"])
    }
    if not gaps:
        if all(one["verdict"] == "within_margin" for run in runs.values() for one in run.values()):
            return ["The groups are shown to be alike at every threshold looked at."]
        return ["No gap is shown at any threshold tried, though the test may have overlooked one."]
    said = [_ending(view, error, term, runs, found) for (error, term), found in gaps.items()]
    return said[::-1]


def _ending(
    view: View, error: Error, term: str, runs: dict[tuple[Error, str], Run], gaps: list[float]
) -> str:
    """Where one gap ends, on the side where its errors grow fewer."""
    run, about = runs[error, term], f"{error.name.lower()} by {term_name(term)}"
    order = list(run)[:: -1 if error.is_miss else 1]
    last = gaps[0 if error.is_miss else -1]
    way, end = ("more lenient", "most lenient") if error.is_miss else ("stricter", "strictest")
    if not (beyond := order[order.index(last) + 1 :]):
        return (
            f"The gap in {about} is still there at {exactly(last)}, the {end} threshold looked at."
        )
    at, in_use = beyond[0], view.analysis.threshold in beyond
    text = f"No gap in {about} is shown at {exactly(at)} or {way}"
    text += " (which takes in the threshold in use)" * in_use
    if run[at]["verdict"] == "within_margin":
        text += ", and at that threshold the groups are shown to be alike."
    else:
        few = _state(view, error, term, at, run[at]) == _TOO_FEW
        why = f"there are {_TOO_FEW}" if few else "this test cannot tell"
        left = None if error.as_success else burden(view, error, term, at)
        text += f", but {why} whether the groups are alike"
        text += f": {left.words}{left.exposure}." if left else "."
        if alike := [one for one in beyond if run[one]["verdict"] == "within_margin"]:
            text += f" They are shown to be alike at {exactly(alike[0])}."
    other = view.false_match if error.is_miss else view.miss
    if not in_use and (cost := _overall(view, other, at)) and cost["value"] is not None:
        text += f" At {exactly(at)}, {other.name.lower()} are {with_range(_shown(view, other, at))}"
        operating = view.analysis.threshold
        if operating not in (None, at) and (now := view.overall(other.measure)):
            text += f", against {percent(other.shown(now)['value'])} at the threshold in use"
        worse = runs.get((other, term), {}).get(at, {}).get("worse")
        text += "." if worse is None else f", and {named(term, worse)} fares worse."
    return text
