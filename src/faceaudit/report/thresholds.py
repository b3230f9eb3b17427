"""What the report says of other thresholds than the operating one, and of who bore the errors."""

import math
from dataclasses import replace
from itertools import groupby, permutations, product
from typing import NamedTuple

from faceaudit.core.groups import ALL
from faceaudit.report.findings import Gap
from faceaudit.report.parts import Answer, Block, Explorer, Point, Section, TextTable
from faceaudit.report.phrases import NONE, about, amount, percent, whole
from faceaudit.report.tables import with_range
from faceaudit.report.view import Error, Row, View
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
    """Only of a crowd whose make-up is known. Elsewhere, the gaps in the rates say it better."""
    error, said, unproven, kinds = view.false_match, [], [], set()
    for term in view.analysis.primary if error.of_crowd else []:
        if borne := burden(view, error, term, view.analysis.threshold):
            said.append(Point(f"By {view.name(term)},", f"{borne.words}{borne.exposure}."))
            kinds.add("condition" if view.is_condition(term) else "group")
            if not Gap(view, error, term).is_against(borne.group):
                unproven.append(f"{error.name.lower()} by {view.name(term)}")
    if not said:
        return None
    detail = "That is not just chance: this test shows a real gap, though not its cause."
    if unproven:
        detail = f"This test cannot rule out chance in {listing(unproven)}."
    one = listing(sorted(kinds, reverse=True), "or")
    yes = "Yes, though it could be chance." if len(unproven) == len(said) else "Yes."
    answer = f"{yes} {said[0].lead} {said[0].text}"
    return Answer(f"Did most of the false alerts fall on one {one}?", answer, detail, said[1:])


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
    """Of the trials."""
    words: str
    """As in: “A” bore 8 of the 10 false matches."""
    exposure: str
    """Its share of the trials, to follow ``words``."""


def burden(view: View, error: Error, term: str, threshold: float | None) -> Burden | None:
    """The group with more than half of the errors, if its share of the trials cannot explain it."""
    look_up = _requested if threshold == view.analysis.threshold else _swept
    rows = look_up(view, error, term, threshold)
    rated = [
        row
        for row in rows
        if row["value"] is not None and view.analysis.compares(term, row["group"])
    ]
    if len(rated) < 2:
        return None
    (overall,) = look_up(view, error, ALL, threshold)
    *rest, most = sorted(rated, key=lambda row: row["events"])
    # Not everyone's rate: that takes in pairs across groups, which are easier to tell apart.
    others = sum(row["events"] for row in rest) / sum(row["trials"] for row in rest)
    if not (total := overall["events"]) or not overall["trials"]:
        return None
    share = most["trials"] / overall["trials"]
    if most["events"] / total <= max(0.5, share) or most["value"] < _MARKED * others:
        return None
    errors = error.name.lower()
    if total == 1:
        bore = f"the only one of the {errors}"
    elif most["events"] == total:
        bore = f"all {total:,} {errors}"
    else:
        bore = f"{most['events']:,} of the {total:,} {errors}"
    of = f", though it had {most['trials']:,} of the {overall['trials']:,} {error.trials}"
    words = f"{view.named(term, most['group'])} bore {bore}"
    return Burden(most["group"], most["events"], total, share, words, of)


def _runs(view: View) -> dict[tuple[str, str], Run]:
    """The table ``threshold_gaps``, by metric and term."""
    runs: dict[tuple[str, str], Run] = {}
    for row in view.result.tables["threshold_gaps"].iter_rows(named=True):
        runs.setdefault((row["metric"], row["factor"]), {})[row["threshold"]] = row
    return runs


def _other_thresholds(view: View) -> Answer | None:
    """The clearest pair that differs in each error and term, at each other requested threshold."""
    runs, analysis = _runs(view), view.analysis
    said: dict[tuple[str, str], list[tuple[bool, str]]] = {}
    for threshold, error, term in product(analysis.thresholds[1:], view.errors, analysis.primary):
        pairs = view.comparisons(replace(error.measure, threshold=threshold), term)
        pair = min(pairs, key=lambda row: row["p"], default=None)
        if pair is None or pair["verdict"] != "differs":
            continue
        gap = runs.get((error.metric.name, term), {}).get(threshold)
        sure = gap is not None and gap["verdict"] == "differs"
        measure = replace(error.measure, threshold=threshold)
        rows = {row["group"]: error.shown(row) for row in view.estimates(measure, term)}
        sides = sorted((rows[pair["group"]], rows[pair["versus"]]), key=lambda row: -row["value"])
        counts = " against ".join(
            f"{percent(row['value'])} for {view.named(term, row['group'])} "
            f"({row['events']:,} of {row['trials']:,})"
            for row in sides
        )
        caveat = "" if sure else ", which could be chance"
        text = f"At {about(threshold)}, {counts}{caveat}."
        said.setdefault((error.name, term), []).append((sure, text))
    if not said:
        return None
    points = []
    for (name, term), found in said.items():
        texts = [text for _, text in sorted(found, key=lambda one: not one[0])]
        more = [f"They also differ at {count(len(texts) - 3, 'other')}."] * (len(texts) > 3)
        points.append(Point(f"{name} by {view.name(term)}.", " ".join([*texts[:3], *more])))
    shown = [
        f"{name.lower()} by {view.name(term)}"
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
    thresholds, found = view.swept_thresholds, _runs(view)
    if len(thresholds) < 2:
        return []
    errors = [e for e in (view.miss, view.false_match) if _overall(view, e, thresholds[0])]
    runs = {
        (error, term): run
        for error in errors
        for term in view.analysis.primary
        if (run := found.get((error.metric.name, term)))
    }
    rows = [
        [
            about(at),
            *(with_range(_shown(view, error, at)) for error in errors),
            *(_state(view, error, term, at, run.get(at)) for (error, term), run in runs.items()),
        ]
        for at in thresholds
    ]
    columns = [
        "Threshold",
        *(f"{error.name} (95% range)" for error in errors),
        *(f"{error.name} by {view.name(term)}" for error, term in runs),
    ]
    caption = "Rates from lenient to strict; thresholds.csv has each group's"
    return [_no_gap_from(view, runs) if runs else None, TextTable(caption, columns, rows)]


def _overall(view: View, error: Error, threshold: float) -> Row | None:
    rows = _swept(view, error, ALL, threshold)
    return rows[0] if rows and rows[0]["events"] is not None else None


def _shown(view: View, error: Error, threshold: float) -> Row:
    return error.shown(view.swept(replace(error.measure, threshold=threshold), ALL)[0])


def rates_at(view: View, threshold: float) -> list[str]:
    """A sentence for each of everyone's errors, at a threshold of the sweep and as it is now."""
    return [
        f"There, {error.name.lower()} are {percent(_shown(view, error, threshold)['value'])}, "
        f"against {percent(error.shown(now)['value'])} now."
        for error in view.errors
        if _overall(view, error, threshold) and (now := view.overall(error.measure))
    ]


def _state(view: View, error: Error, term: str, threshold: float, gap: Row | None) -> str:
    if gap is None:
        return "not compared"
    if gap["worse"] is not None:
        return f"{view.named(term, gap['worse'])} fares worse"
    if _may_differ(view, error, term, threshold):
        return "a gap that may be chance"
    overall = _overall(view, error, threshold)
    if overall and overall["value"] == 1:
        return "every attempt is an error"
    if gap["verdict"] == "within_margin":
        return "shown to be alike"
    return _TOO_FEW if _few_errors(view, error, threshold) else "cannot tell"


def _may_differ(view: View, error: Error, term: str, threshold: float) -> bool:
    """Whether an audit at this threshold alone might show a gap, as it makes fewer checks.

    It can only where the 95% range of some gap, combined from the groups' ranges, excludes zero.
    """
    if threshold == view.analysis.threshold:  # This is that audit.
        return False
    rows = [
        row
        for row in _swept(view, error, term, threshold)
        if row["value"] is not None and view.analysis.compares(term, row["group"])
    ]
    return any(
        a["value"] - b["value"] > math.hypot(a["value"] - a["low"], b["high"] - b["value"])
        for a, b in permutations(rows, 2)
    )


def _few_errors(view: View, error: Error, threshold: float) -> bool:
    """Whether an error that is judged by ratios has become too rare to judge."""
    overall = _overall(view, error, threshold)
    return error.metric.margin == "ratio" and overall is not None and (overall["value"] or 0) < 0.05


def _no_gap_from(view: View, runs: dict[tuple[Error, str], Run]) -> Answer:
    points = []
    for (error, term), run in runs.items():
        spans = []
        states = {at: _state(view, error, term, at, gap) for at, gap in run.items()}
        for state, span in groupby(states, states.__getitem__):
            first, *rest = map(about, span)
            spans.append(f"{f'from {first} to {rest[-1]}' if rest else f'at {first}'}, {state}")
        points.append(Point(f"{error.name} by {view.name(term)}:", f"{'; '.join(spans)}."))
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
        if any(_may_differ(view, *key, at) for key, run in runs.items() for at in run):
            why = "the same people may recur" if view.is_narrowest else "it may be chance"
            return [f"At some thresholds a gap was seen, but {why}."]
        if all(one["verdict"] == "within_margin" for run in runs.values() for one in run.values()):
            return ["The groups are shown to be alike at every threshold looked at."]
        return ["No gap is shown at any threshold tried, though the test may have overlooked one."]
    said = [_ending(view, error, term, runs, found) for (error, term), found in gaps.items()]
    return said[::-1]


def _ending(
    view: View, error: Error, term: str, runs: dict[tuple[Error, str], Run], gaps: list[float]
) -> str:
    """Where one gap ends, on the side where its errors grow fewer."""
    run, gap_in = runs[error, term], f"{error.name.lower()} by {view.name(term)}"
    order = list(run)[:: -1 if error.is_miss else 1]
    last = gaps[0 if error.is_miss else -1]
    way, end = ("more lenient", "most lenient") if error.is_miss else ("stricter", "strictest")
    if not (beyond := order[order.index(last) + 1 :]):
        return (
            f"The gap in {gap_in} is still there at {about(last)}, the {end} threshold looked at."
        )
    if doubtful := [at for at in beyond if _may_differ(view, error, term, at)]:
        beyond = beyond[beyond.index(doubtful[-1]) + 1 :]
    if not beyond:
        return f"The gap in {gap_in} may still be there at the {end} threshold looked at."
    at, in_use = beyond[0], view.analysis.threshold in beyond
    text = f"No gap in {gap_in} is shown at {about(at)} or {way}"
    # Where groups share people, their own ranges do not say what one audit would show.
    text += ", allowing for the many thresholds tried" * view.is_condition(term)
    text += " (which takes in the threshold in use)" * in_use
    if run[at]["verdict"] == "within_margin":
        text += ", and at that threshold the groups are shown to be alike."
    else:
        why = f"there are {_TOO_FEW}" if _few_errors(view, error, at) else "this test cannot tell"
        left = None if error.as_success else burden(view, error, term, at)
        text += f", but {why} whether the groups are alike"
        text += f": {left.words}{left.exposure}." if left else "."
        if alike := [one for one in beyond if run[one]["verdict"] == "within_margin"]:
            text += f" They are shown to be alike at {about(alike[0])}."
    other = view.false_match if error.is_miss else view.miss
    if not in_use and (cost := _overall(view, other, at)) and cost["value"] is not None:
        text += f" At {about(at)}, {other.name.lower()} are {with_range(_shown(view, other, at))}"
        operating = view.analysis.threshold
        if operating not in (None, at) and (now := view.overall(other.measure)):
            text += f", against {percent(other.shown(now)['value'])} at the threshold in use"
        worse = runs.get((other, term), {}).get(at, {}).get("worse")
        text += "." if worse is None else f", and {view.named(term, worse)} fares worse."
    return text


def explorer(view: View) -> list[Section]:
    """Each group's errors at every threshold of the sweep. No section if there was no sweep."""
    thresholds = view.swept_thresholds
    if len(thresholds) < 2:
        return []
    errors = [
        error
        for error in dict.fromkeys([view.miss, view.false_match, *view.errors])
        if any(_groups(view, error, at, ALL) for at in thresholds)
    ]
    if not errors:
        return []
    settings, operating = view.record.settings, view.analysis.threshold
    has_day = view.false_match.of_crowd and view.false_match in errors
    footfall = settings.get("daily_footfall") if has_day else None
    text = (
        "The threshold is the score at which the system calls two faces a match. A stricter one "
        "gives fewer false matches, and fewer correct ones. A dash means that a group has no "
        "rate, as when it has too few people. Confirm any threshold chosen here on new data."
    )
    if footfall:
        text += f" False alerts a day assume that {footfall:,} people pass, mixed as in this crowd."
        text += " That number is a setting (daily_footfall), not a count."
    tables = [_table(view, errors, at, footfall) for at in thresholds]
    start = thresholds.index(operating) if operating in thresholds else len(thresholds) // 2
    return [Section("Try another threshold", [text, Explorer(tables, start)])]


def _groups(view: View, error: Error, threshold: float, term: str) -> dict[str, Row]:
    rows = view.swept(replace(error.measure, threshold=threshold), term)
    return {view.label(row): error.shown(row) for row in rows}


def _table(view: View, errors: list[Error], threshold: float, footfall: int | None) -> TextTable:
    columns = ["Factor", "Group"]
    for error in errors:
        columns += [f"{error.name} (95% range)", f"{error.name} counted"]
    everyone = next(iter(_groups(view, view.false_match, threshold, ALL).values()), None)
    rows = []
    for term in [ALL, *view.analysis.terms]:
        found = {error: _groups(view, error, threshold, term) for error in errors}
        for group in dict.fromkeys(group for groups in found.values() for group in groups):
            cells = [cell for groups in found.values() for cell in _cells(groups.get(group))]
            if footfall:
                cells.append(_a_day(found[view.false_match].get(group), everyone, footfall))
            rows.append([view.title(term), group, *cells])
    if footfall:
        columns.append("False alerts a day (95% range)")
    used = ", the one audited" if threshold == view.analysis.threshold else ""
    return TextTable(f"Threshold {about(threshold)}{used}", columns, rows, labels=2)


def _cells(row: Row | None) -> list[str]:
    if row is None or row["events"] is None:
        return [NONE, NONE]
    of = f" of {whole(row['trials'])}" if row["trials"] else ""
    return [with_range(row), whole(row["events"]) + of]


def _a_day(row: Row | None, everyone: Row | None, footfall: int) -> str:
    """A group's false alerts among the day's passers-by, of whom it has its share of the crowd."""
    if not row or not everyone or everyone["value"] is None or not row["trials"]:
        return NONE
    passing = footfall * row["trials"] / everyone["trials"]
    return with_range(row, lambda rate: amount((rate or 0) * passing))
