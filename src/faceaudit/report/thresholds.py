"""What the report says of other thresholds than the operating one, and of who bore the errors."""

from dataclasses import dataclass
from itertools import groupby, product
from typing import NamedTuple

from faceaudit.core.groups import ALL
from faceaudit.notes import count, listing
from faceaudit.report.findings import Gap
from faceaudit.report.parts import Answer, Block, Explorer, Point, Section, TextTable
from faceaudit.report.phrases import NONE, about, amount, counted, percent
from faceaudit.report.tables import rate_and_count, rate_and_count_columns, with_range
from faceaudit.report.view import ErrorKind, Row, View

_TOO_FEW = "too few errors left to tell"
_MARKED = 1.5
"""A group is said to bear the errors only if its rate is so many times that of the rest."""


class Burden(NamedTuple):
    group: str
    errors: int
    total: int
    share: float
    """Of the trials."""
    words: str
    """As in: “A” bore 8 of the 10 false matches, though it had 100 of the 400 searches."""


def burden(view: View, error: ErrorKind, term: str, at: float | None = None) -> Burden | None:
    """The group with more than half of the errors, if its share of the trials cannot explain it.

    ``at`` is a threshold of the sweep, in place of the operating one.
    """
    groups, everyone = (
        view.rates(error.measure, one) if at is None else view.swept(error, at, one)
        for one in (term, ALL)
    )
    if len(rated := view.compared(groups)) < 2:
        return None
    *rest, most = sorted(rated, key=lambda row: row["events"])
    # Not everyone's rate: that takes in pairs across groups, which are easier to tell apart.
    others = sum(row["events"] for row in rest) / sum(row["trials"] for row in rest)
    total, trials = everyone[0]["events"], everyone[0]["trials"]
    if not total or not trials or most["value"] < _MARKED * others:
        return None
    if most["events"] / total <= max(0.5, share := most["trials"] / trials):
        return None
    bore = f"{most['events']:,} of the {total:,}"
    if most["events"] == total:
        bore = "the only one of the" if total == 1 else f"all {total:,}"
    words = (
        f"{view.named(term, most['group'])} bore {bore} {error.name.lower()}, though it had "
        f"{most['trials']:,} of the {trials:,} {error.trials}"
    )
    return Burden(most["group"], most["events"], total, share, words)


def findings(view: View) -> list[Answer]:
    """For the first page: who bore the errors, and any gap at another requested threshold."""
    return [answer for answer in (_who_bore(view), _other_thresholds(view)) if answer]


def _who_bore(view: View) -> Answer | None:
    """Only of a crowd whose make-up is known. Elsewhere, the gaps in the rates say it better."""
    error, said, unproven, nouns = view.false_match, [], [], set()
    for term in view.analysis.primary if error.of_crowd else []:
        if borne := burden(view, error, term):
            said.append(Point(f"By {view.name(term)},", f"{borne.words}."))
            nouns.add(view.noun(term))
            worse = (error.worse_first(pair)[0] for pair in Gap(view, error, term).differ)
            if borne.group not in worse:
                unproven.append(f"{error.name.lower()} by {view.name(term)}")
    if not said:
        return None
    detail = "That is not just chance: this test shows a real gap, though not its cause."
    if unproven:
        detail = f"This test cannot rule out chance in {listing(unproven)}."
    one = listing(sorted(nouns, reverse=True), "or")
    yes = "Yes, though it could be chance." if len(unproven) == len(said) else "Yes."
    answer = f"{yes} {said[0].lead} {said[0].text}"
    return Answer(f"Did most of the false alerts fall on one {one}?", answer, detail, said[1:])


def _other_thresholds(view: View) -> Answer | None:
    """The clearest pair that differs in each error and term, at each other requested threshold."""
    points, shown = [], []
    for error, term in product(view.errors, view.analysis.primary):
        sure, doubtful, sweep = list[str](), list[str](), _sweep(view, error, term)
        for at in view.analysis.thresholds[1:]:
            pair = min(view.comparisons(error.at(at), term), key=lambda row: row["p"], default=None)
            if pair is None or pair["verdict"] != "differs":
                continue
            rates = {row["group"]: row for row in view.rates(error.at(at), term)}
            sides = sorted((rates[pair["group"]], rates[pair["versus"]]), key=lambda r: -r["value"])
            counts = " against ".join(f"{view.rate_for(row)} ({counted(row)})" for row in sides)
            if at in sweep.where("differs"):
                sure.append(f"At {about(at)}, {counts}.")
            else:
                doubtful.append(f"At {about(at)}, {counts}, which could be chance.")
        if said := sure + doubtful:
            more = [f"They also differ at {count(len(said) - 3, 'other')}."] * (len(said) > 3)
            points.append(Point(f"{view.by(error, term)}.", " ".join(said[:3] + more)))
        if sure:
            shown.append(sweep.subject)
    answer = "Perhaps. With so many checks, it could be chance."
    answer = f"Yes, in {listing(shown)}." if shown else answer
    question = "Do groups differ at the other thresholds tested?"
    return Answer(question, answer, points=points) if points else None


@dataclass(frozen=True)
class _Sweep:
    """The gap in one kind of error among one term's groups, as the threshold moves."""

    view: View
    error: ErrorKind
    term: str
    gaps: dict[float, Row]
    """Its rows of ``threshold_gaps`` by threshold, lenient ones first."""

    @property
    def subject(self) -> str:
        return f"{self.error.name.lower()} by {self.view.name(self.term)}"

    def where(self, verdict: str) -> list[float]:
        return [at for at, gap in self.gaps.items() if gap["verdict"] == verdict]

    def _has_few_errors(self, at: float) -> bool:
        """Whether an error that is judged by ratios has become too rare to judge."""
        overall = _overall(self.view, self.error, at)
        is_rare = overall is not None and (overall["value"] or 0) < 0.05
        return is_rare and self.error.metric.margin == "ratio"

    def _state(self, at: float) -> str:
        """A few words on the gap at one threshold."""
        if (gap := self.gaps[at])["worse"] is not None:
            return f"{self.view.named(self.term, gap['worse'])} fares worse"
        if gap["may_differ"]:
            return "a gap that may be chance"
        overall = _overall(self.view, self.error, at)
        if overall and overall["value"] == (0 if self.error.as_success else 1):
            return "every attempt is an error"
        if gap["verdict"] == "within_margin":
            return "shown to be alike"
        return _TOO_FEW if self._has_few_errors(at) else "cannot tell"

    def states(self) -> Point:
        """Each run of thresholds that have the same state."""
        spans = []
        for state, span in groupby(self.gaps, self._state):
            first, *rest = map(about, span)
            spans.append(f"{f'from {first} to {rest[-1]}' if rest else f'at {first}'}, {state}")
        return Point(f"{self.view.by(self.error, self.term)}:", f"{'; '.join(spans)}.")

    def ending(self) -> str:
        """Where a gap that was shown ends, on the side where its errors grow fewer."""
        view, error = self.view, self.error
        order = list(self.gaps)[:: -1 if error.is_miss else 1]
        way, end = ("more lenient", "most lenient") if error.is_miss else ("stricter", "strictest")
        last, end = max(self.where("differs"), key=order.index), f"the {end} threshold looked at"
        if not (beyond := order[order.index(last) + 1 :]):
            return f"The gap in {self.subject} is still there at {about(last)}, {end}."
        if doubtful := [at for at in beyond if self.gaps[at]["may_differ"]]:
            beyond = beyond[beyond.index(doubtful[-1]) + 1 :]
        if not beyond:
            return f"The gap in {self.subject} may still be there at {end}."
        at, in_use = beyond[0], view.analysis.threshold in beyond
        text = f"No gap in {self.subject} is shown at {about(at)} or {way}"
        # Where groups share people, their own ranges do not say what one audit would show.
        text += ", allowing for the many thresholds tried" * view.is_condition(self.term)
        text += " (which takes in the threshold in use)" * in_use
        alike = [one for one in beyond if one in self.where("within_margin")]
        if at in alike:
            text += ", and at that threshold the groups are shown to be alike."
        else:
            why = f"there are {_TOO_FEW}" if self._has_few_errors(at) else "this test cannot tell"
            left = None if error.as_success else burden(view, error, self.term, at)
            text += f", but {why} whether the groups are alike{f': {left.words}' if left else ''}."
            text += f" They are shown to be alike at {about(alike[0])}." if alike else ""
        return text if in_use else text + self._cost(at)

    def _cost(self, at: float) -> str:
        """What moving the threshold there does to the other kind of error."""
        view, other = self.view, self.view.false_match if self.error.is_miss else self.view.miss
        if not (text := cost_at(view, other, at)):
            return ""
        if worse := _sweep(view, other, self.term).gaps.get(at, {}).get("worse"):
            text += f" {view.named(self.term, worse)} then fares worse."
        return f" {text}"


def _sweep(view: View, error: ErrorKind, term: str) -> _Sweep:
    rows = view.result.tables["threshold_gaps"].filter(metric=error.metric.name, factor=term)
    return _Sweep(view, error, term, {row["threshold"]: row for row in rows.to_dicts()})


def _overall(view: View, error: ErrorKind, threshold: float) -> Row | None:
    """Everyone's rate at a threshold of the sweep, if the error was counted there."""
    return next((row for row in view.swept(error, threshold) if row["events"] is not None), None)


def cost_at(view: View, error: ErrorKind, threshold: float) -> str:
    """A sentence on everyone's error at a threshold of the sweep, if it has a rate there."""
    if not (there := _overall(view, error, threshold)) or there["value"] is None:
        return ""
    text = f"At {about(threshold)}, {error.name.lower()} are {with_range(there)}"
    if view.analysis.threshold is not None and (now := view.rate(error)):
        text += f", against {percent(now['value'])} at the threshold in use"
    return f"{text}."


def blocks(view: View) -> list[Block | None]:
    """The sweep, for a page that does not draw it."""
    return [no_gap_from(view), table_of(view)]


def _swept_errors(view: View) -> list[ErrorKind]:
    """The errors that were counted at each threshold, if there were several."""
    if len(thresholds := view.swept_thresholds) < 2:
        return []
    return [one for one in (view.miss, view.false_match) if _overall(view, one, thresholds[0])]


def table_of(view: View) -> TextTable:
    """Everyone's errors at each threshold of the sweep."""
    errors = _swept_errors(view)
    rows = [
        [about(at), *(with_range(view.swept(error, at)[0]) for error in errors)]
        for at in view.swept_thresholds
        if errors
    ]
    columns = ["Threshold", *(f"{error.name} (95% range)" for error in errors)]
    return TextTable("Rates from lenient to strict; thresholds.csv has each group's", columns, rows)


def at_a_few(view: View) -> TextTable:
    """Each group's errors at the threshold in use, and near round rates of false matches."""
    errors, rows = _swept_errors(view), []
    swept = ((at, _overall(view, view.false_match, at)) for at in view.swept_thresholds)
    rates = {at: row["value"] for at, row in swept if errors and row and row["value"] is not None}
    near = [
        min(rates, key=lambda at: abs(rates[at] - aim), default=None) for aim in (0.1, 0.01, 0.001)
    ]
    for at in rates:
        if at in (view.analysis.threshold, *near):
            table = _table(view, errors, at, None)
            rows += [[table.caption, *row] for row in table.rows]
    columns = ["Threshold", "Factor", "Group", *rate_and_count_columns(errors)]
    return TextTable("Both errors at a few thresholds", columns, rows, 3)


def no_gap_from(view: View) -> Answer | None:
    """From which threshold no gap is left, and what that costs."""
    every = (_sweep(view, *one) for one in product(_swept_errors(view), view.analysis.primary))
    if not (sweeps := [sweep for sweep in every if sweep.gaps]):
        return None
    # A stricter threshold can end a gap in false matches, so those lead.
    if endings := [sweep.ending() for sweep in reversed(sweeps) if sweep.where("differs")]:
        answer = endings[0]
    elif any(gap["may_differ"] for sweep in sweeps for gap in sweep.gaps.values()):
        why = "the same people may recur" if view.is_narrowest else "it may be chance"
        answer = f"At some thresholds a gap was seen, but {why}."
    elif all(sweep.where("within_margin") == list(sweep.gaps) for sweep in sweeps):
        answer = "The groups are shown to be alike at every threshold looked at."
    else:
        answer = "No gap is shown at any threshold tried, though the test may have overlooked one."
    detail = (
        "Many thresholds were checked, so a gap counts here only if it is too large to be chance "
        "among so many checks, or if the first page shows it. Groups are called alike if every "
        "gap's 95% range is within the margin. Confirm any threshold chosen here on new data."
    )
    question = "Would another threshold remove the gap, and at what cost?"
    states = [sweep.states() for sweep in sweeps]
    return Answer(question, answer, " ".join([*endings[1:], detail]), states)


def explorer(view: View) -> list[Section]:
    """Each group's errors at every threshold of the sweep. No section if there was no sweep."""
    thresholds, operating = view.swept_thresholds, view.analysis.threshold
    errors = [one for one in view.every_error if any(view.swept(one, at) for at in thresholds)]
    if len(thresholds) < 2 or not errors:
        return []
    has_day = view.false_match.of_crowd and view.false_match in errors
    footfall = view.record.settings.get("daily_footfall") if has_day else None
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
    return [Section("Try another threshold", [text, Explorer(tables, start)], in_dossier=False)]


def _table(view: View, errors: list[ErrorKind], at: float, footfall: int | None) -> TextTable:
    columns = ["Factor", "Group", *rate_and_count_columns(errors)]
    if footfall:
        columns.append("False alerts a day (95% range)")
    rows = []
    for term in [ALL, *view.analysis.terms]:
        found = {e: {view.label(row): row for row in view.swept(e, at, term)} for e in errors}
        daily = view.rates(view.false_match.at(at), term, table="daily_alerts") if footfall else []
        a_day = {view.label(row): row for row in daily}
        for group in dict.fromkeys(group for groups in found.values() for group in groups):
            cells = [
                cell for groups in found.values() for cell in rate_and_count(groups.get(group))
            ]
            if footfall:
                cells.append(with_range(a_day[group], amount) if group in a_day else NONE)
            rows.append([view.title(term), group, *cells])
    used = ", the one audited" * (at == view.analysis.threshold)
    return TextTable(f"Threshold {about(at)}{used}", columns, rows, labels=2)
