"""Comparisons as plain sentences: gaps between groups, and what changes or explains them."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from faceaudit.core.environment import adjusted_for
from faceaudit.core.grouping import are_bands
from faceaudit.core.groups import NOT_GIVEN
from faceaudit.core.record import ACQUIRED_ONLY, ADJUSTED, MAIN, SYSTEM
from faceaudit.report import recurrence
from faceaudit.report.parts import Answer, Point, Section
from faceaudit.report.phrases import (
    likely,
    percent,
    points,
    quoted,
    rounded,
    signed,
    upward,
    widest,
)
from faceaudit.report.view import Error, Row, View
from faceaudit.stats.intervals import ALPHA
from faceaudit.text import count, listing

_NAMED = 3
_FEW_PAIRS = 10
_FAR_MORE = 4  # times the people, as for a difference of half the size that matters
_TELLING_RATIO = 100
"""A larger bound on a ratio says only that one group had next to no errors."""


_UNTESTED = "Not tested: too few groups had enough people."

Tests = dict[str, tuple[Error, list[Row]]]
"""Rows of the interactions table with the error that they are about, under short headings."""


def gaps(view: View, error: Error, question: str, terms: list[str] | None = None) -> Answer:
    """What the comparisons of one kind of error show, term by term."""
    found = [Gap(view, error, term) for term in (view.analysis.terms if terms is None else terms)]
    found.sort(key=lambda gap: (not gap.primary, not gap.differ))
    if not found:
        return Answer(
            question,
            "Not tested: this audit did not sort people into groups.",
            "The figures for everyone together could hide a group that fares much worse.",
        )
    extra = " (an extra check, not planned in advance)"
    details = [
        Point(f"{view.title(gap.term)}{'' if gap.primary else extra}.", gap.detail())
        for gap in found
    ]
    planned = [gap for gap in found if gap.primary] or found
    answer = [gap.headline() for gap in found if gap.differ]
    small: dict[str, list[str]] = defaultdict(list)
    for gap in planned:
        if gap.settled:
            small[gap.all_clear()].append(view.name(gap.term))
    answer += [f"By {listing(names)}, {words}." for words, names in small.items()]
    undecided = [gap for gap in planned if not gap.differ and not gap.settled]
    answer += [gap.why_held_back() for gap in undecided if gap.held_back]
    if open_ := [gap for gap in undecided if not gap.held_back]:
        by = listing((f"by {view.name(gap.term)}" for gap in open_), "or")
        answer.append(f"This test cannot tell whether there is a gap {by}.")
    if not undecided and not any(gap.differ for gap in found):
        some = " among those that could be judged" * any(gap.unjudged for gap in found)
        answer.insert(0, f"No gap was shown{some}.")
    return Answer(question, " ".join(answer), points=details)


@dataclass(frozen=True)
class Gap:
    """The comparisons of one kind of error among the groups of one term."""

    view: View
    error: Error
    term: str

    @property
    def primary(self) -> bool:
        return self.term in self.view.analysis.primary

    @property
    def _kind(self) -> str:
        return "condition" if self.view.is_condition(self.term) else "group"

    @cached_property
    def pairs(self) -> list[Row]:
        return self.view.comparisons(self.error.measure, self.term)

    @property
    def differ(self) -> list[Row]:
        return self._with("differs")

    @property
    def settled(self) -> bool:
        """Whether every pair that was compared is within the margin."""
        return bool(self.pairs) and self._with("within_margin") == self.pairs

    @property
    def unjudged(self) -> bool:
        """Whether it seems to cover a group that could not be judged."""
        wanted = self.error.metric.name, self.term
        return any((one.metric, one.factor) == wanted for one in self.view.record.uncovered)

    @property
    def held_back(self) -> list[Row]:
        """The pairs that would show a gap, or together rule one out, if nobody recurred."""
        held = recurrence.held_back(self.pairs)
        differing = [row for row in held if row["independent_verdict"] == "differs"]
        return differing or (held if held == self._with("inconclusive") else [])

    def why_held_back(self) -> str:
        """The short answer, for a term that is open only because people may recur."""
        is_gap = self.held_back[0]["independent_verdict"] == "differs"
        seen = "a gap was seen" if is_gap else "any gap looks small"
        return f"By {self.view.name(self.term)}, {seen}, but {recurrence.reason(self.held_back)}."

    def name(self, group: str) -> str:
        return self.view.named(self.term, group)

    def is_against(self, group: str) -> bool:
        """Whether a group was shown to fare worse than some other."""
        return any(self._worse_first(pair)[0] == group for pair in self.differ)

    def widest_pair(self) -> tuple[str, str]:
        """The groups on either side of the widest gap that was shown, the worse one first."""
        return self._worse_first(max(self.differ, key=lambda row: abs(row["difference"])))

    def all_clear(self) -> str:
        """The short answer, for a term that is settled."""
        is_partial = self.unjudged or bool(self._left_out())
        return self._margin() + f", among the {self._kind}s compared" * is_partial

    def headline(self) -> str:
        """The short answer, for a term that differs."""
        by = f"by {self.view.name(self.term)}"
        worse, better = self.widest_pair()
        lost_faces = self._lost_faces(worse, better)
        if lost_faces and not self.error.is_miss:
            return f"A gap {by} comes mainly from faces that were not found."
        start = f"Yes, {by}" if self.primary else f"There seems to be a gap {by}"
        why = ", mainly because no face was found" if lost_faces else ""
        worst = self.is_worst(worse)
        if self._kind == "condition":
            than = "" if worst else f" than in {self.name(better)}"
            how = "worst" if worst else "worse"
            return f"{start}: it does {how} in {self.name(worse)}{than}{why}."
        how = "worst" if worst else f"worse than {self.name(better)}"
        return f"{start}: {self.name(worse)} fares {how}{why}."

    def detail(self) -> str:
        if not self.pairs and self.error.of_crowd:
            if self._kind == "condition":
                return "Not compared: it takes a crowd count in each of two conditions."
            return "Not compared: it takes a crowd count split this way, and groups from review."
        rows = self.view.estimates(self.error.measure, self.term)
        if not self.pairs and not any(row["trials"] for row in rows):
            return f"Not compared: {self.error.name.lower()} were not counted this way."
        if not self.pairs:
            least = f"{self.view.analysis.min_group} {self.error.units}"
            return f"Fewer than two {self._kind}s have {least}, so none are compared."
        sentences = self._differences() if self.differ else [self._seen()]
        if within := self._with("within_margin"):
            sentences.append(self._about(within, f"{self._margin()}."))
        held = recurrence.held_back(self.pairs)
        if held and (self.differ or not self.held_back):
            sentences.append(self._about(held, f"{recurrence.reason(held)}."))
        sentences += recurrence.falls(self.pairs)
        if open_ := [row for row in self._with("inconclusive") if row not in held]:
            possible = self._still_possible(open_)
            possible += ", or more if people recur" * self.view.is_narrowest
            sentences.append(
                self._about(
                    open_,
                    f"there is too little evidence to tell a real gap from chance. {possible}.",
                )
            )
        # People with no value have a note of their own, which only an all-clear need repeat.
        if names := [name for name in self._left_out() if self.settled or name != NOT_GIVEN]:
            sentences.append(f"Not compared: {some_of([self.name(name) for name in names])}.")
        return " ".join(sentences)

    def _with(self, verdict: str) -> list[Row]:
        return [row for row in self.pairs if row["verdict"] == verdict]

    def rates(self, condition: str = MAIN) -> dict[str, float | None]:
        rows = self.view.estimates(self.error.measure, self.term, condition)
        return {row["group"]: self.error.of(row)["value"] for row in rows}

    def _shown(self, group: str, condition: str = MAIN) -> str:
        """A group's rate in the page's direction."""
        rate = self.rates(condition)[group]
        if rate is None:
            return "too few left"
        return percent(1 - rate if self.error.as_success else rate)

    def _seen(self) -> str:
        """The rates at either end, where no gap between them was shown."""
        rates, left_out = self.rates(), self._left_out()
        compared = [group for group in rates if group not in left_out]
        ends = (end(compared, key=lambda group: rates[group] or 0) for end in (min, max))
        (low, first), (high, last) = ((self._shown(group), self.name(group)) for group in ends)
        if low == high:
            return f"The rate was {low} in each {self._kind} compared."
        if len(compared) == 2:
            return f"The rate was {low} for {first} and {high} for {last}."
        return f"The rates ran from {low} for {first} to {high} for {last}."

    def _left_out(self) -> list[str]:
        compared = {row[side] for row in self.pairs for side in ("group", "versus")}
        return [group for group in self.rates() if group not in compared]

    def is_worst(self, group: str) -> bool:
        """A small group may have a higher rate that proves nothing, or a rate that is withheld."""
        rates = self.rates()
        own = rates[group] or 0
        others = (r for name, r in rates.items() if self.view.analysis.compares(self.term, name))
        return all(r is not None and r <= own for r in others)

    def _worse_first(self, pair: Row) -> tuple[str, str]:
        group_is_worse = (pair["difference"] < 0) == self.error.metric.is_success
        return (
            (pair["group"], pair["versus"]) if group_is_worse else (pair["versus"], pair["group"])
        )

    def _lost_faces(self, worse: str, better: str) -> bool:
        """Whether at least half of a gap goes when failures to acquire are set aside."""
        if not self.rates(ACQUIRED_ONLY):
            return False

        def gap(condition: str) -> float:
            rates = self.rates(condition)
            high, low = rates[worse], rates[better]
            return 0.0 if high is None or low is None else high - low

        return gap(ACQUIRED_ONLY) <= gap(MAIN) / 2

    def _about(self, some: list[Row], text: str) -> str:
        """A sentence that starts with the pairs that it is about, unless that is all of them."""
        if len(some) == len(self.pairs):
            return text[0].upper() + text[1:]
        if len(some) == 1:
            return (
                f"Between {self.name(some[0]['group'])} and {self.name(some[0]['versus'])}, {text}"
            )
        return (
            f"In {len(some):,} of the {len(self.pairs):,} comparisons of one {self._kind} with "
            f"another, {text}"
        )

    def _margin(self) -> str:
        analysis = self.view.analysis
        if self.error.is_miss:
            return f"any gap is likely under {points(analysis.margin)}"
        return f"the highest rate is likely under {analysis.fpir_margin:g} times the lowest"

    def _differences(self) -> list[str]:
        """The gaps around the group that stands out most, and a count of the others."""
        sides: dict[tuple[str, str], list[Row]] = defaultdict(list)
        for pair in sorted(self.differ, key=lambda row: -abs(row["difference"])):
            worse, better = self._worse_first(pair)
            sides[worse, "more"].append(pair)
            sides[better, "less"].append(pair)
        (group, side), pairs = max(sides.items(), key=lambda item: len(item[1]))
        others = [pair["versus"] if pair["group"] == group else pair["group"] for pair in pairs]
        rated = some_of([f"{self.name(name)} ({self._shown(name)})" for name in others])
        if self.error.as_success:
            side = "less" if side == "more" else "more"
        often, rate = f"{self.error.verb} {side} often", self._shown(group)
        sentences = [
            f"People were {often} in {self.name(group)} ({rate}) than in {rated}."
            if self._kind == "condition"
            else f"The group {self.name(group)} was {often} ({rate}) than {rated}."
        ]
        if self._lost_faces(*self._worse_first(pairs[0])):
            seen = listing(
                f"{self.name(name)} had {self._shown(name, ACQUIRED_ONLY)}"
                for name in (group, others[0])
            )
            sentences.append(f"Counting only {self.error.trials} with a usable face, {seen}.")
        else:
            which = "widest gap" if len(pairs) > 1 else "gap"
            narrowest = ", at the narrowest" * self.view.is_narrowest
            sentences.append(f"The {which} is {likely(pairs[0])}{narrowest}.")
        if len(more := [pair for pair in self.differ if pair not in pairs]) == 1:
            worse, better = map(self.name, self._worse_first(more[0]))
            sentences.append(f"Also, {worse} fares worse than {better}.")
        elif more:
            sentences.append(f"{len(more):,} other comparisons of {self._kind}s show a gap too.")
        return sentences

    def _still_possible(self, pairs: list[Row]) -> str:
        ratios = [
            max(row["ratio_high"], 1 / row["ratio_low"])
            if row["ratio_low"] and row["ratio_high"]
            else math.inf
            for row in pairs
        ]
        if not self.error.is_miss and max(ratios) <= _TELLING_RATIO:
            times = rounded(upward(max(ratios))).removesuffix(".0")
            return f"One {self._kind}'s rate could still be {times} times another's"
        return f"There could still be a gap of up to {widest(pairs)}"


def larger_test(view: View) -> Section:
    """For whoever plans the next test: what would settle each question that this one left open."""
    said = []
    for term in dict.fromkeys(pair.factor for pair in view.record.unsettled):
        each = f" in each {'condition' if view.is_condition(term) else 'group'}"
        for error in dict.fromkeys([view.miss, view.false_match, *view.errors]):
            if sizes := _people_needed(view, error, term, "" if term == SYSTEM else each):
                said.append(f"{error.name} by {view.name(term)}. {' '.join(sizes)}")
    return Section("How large a test would settle it", said)


def false_matches_needed(view: View, error: Error, term: str) -> list[str]:
    """Says so, where only the doubt in a matched threshold leaves an answer open."""
    needed = [pair.false_matches for pair in view.unsettled(error, term) if pair.false_matches]
    if not needed:
        return []
    return [
        "There were too few false matches to be sure of the matched threshold. A test with about "
        f"{upward(max(needed)):,.0f} would probably settle it."
    ]


def _people_needed(view: View, error: Error, term: str, each: str) -> list[str]:
    """The sizes of test that would confirm the gap that was seen, and rule out one that matters."""
    pairs, analysis = view.unsettled(error, term), view.analysis
    sentences = false_matches_needed(view, error, term)
    pairs = [pair for pair in pairs if not pair.false_matches]
    ruling_out = [pair.to_rule_out for pair in pairs if pair.to_rule_out]
    # The clearest of many differences is mostly luck, and a test planned on it would be too small.
    if len(pairs) <= _FEW_PAIRS and (confirming := [p.to_confirm for p in pairs if p.to_confirm]):
        which = "clearest difference seen" if len(pairs) > 1 else "difference seen"
        size = f"about {upward(min(confirming)):,.0f} {error.units}{each}"
        sentences.append(
            f"The {which} is so small that it would take {size} to confirm it."
            if ruling_out and min(confirming) > _FAR_MORE * max(ruling_out)
            else f"If the {which} is real, a new test with {size} would probably confirm it."
        )
    if ruling_out:
        gap = f"any gap is under {points(analysis.margin)}"
        if error.metric.margin == "ratio":
            gap = f"no rate is more than {analysis.fpir_margin:g} times another"
        about = "about" if len(ruling_out) == len(pairs) else "at least"
        sentences.append(
            f"If there is no real gap, it would take {about} {upward(max(ruling_out)):,.0f} "
            f"{error.units}{each} to show that {gap}."
        )
    if pairs and not any(pair.people for pair in pairs):
        sentences.append("There were too few errors to say how large a test would settle it.")
    return sentences


def some_of(names: list[str], joiner: str = "and", rest: str = "other") -> str:
    """The first few of ``names``, and how many more there are."""
    more = [count(len(names) - _NAMED, rest)] if len(names) > _NAMED else []
    return listing([*names[:_NAMED], *more], joiner)


def headline_tests(view: View, across: str) -> Tests:
    """Each factor's gaps in each kind of error, against ``across``."""
    return {
        f"{error.name} by {view.name(term)}": (
            error,
            view.interactions(error.measure, term, across),
        )
        for error in view.errors
        for term, other in view.analysis.crossed
        if other == across
    }


def changes(view: View, question: str, tests: Tests, about: str, yes: str = "Yes") -> Answer:
    """Whether gaps change with ``about``, as "the gallery". ``yes`` opens the answer if so."""
    if not any(rows for _, rows in tests.values()):
        return Answer(question, _UNTESTED)
    said = {lead: _change(view, error, rows) for lead, (error, rows) in tests.items()}
    verdicts = {lead: {row["verdict"] for row in rows} for lead, (_, rows) in tests.items()}
    if moved := [lead.lower() for lead, found in verdicts.items() if "differs" in found]:
        answer = f"{yes}." if len(tests) == 1 else f"{yes}: {listing(moved)}."
    elif all(found == {"within_margin"} for found in verdicts.values()):
        answer = f"The gaps between groups likely change little with {about}."
    else:
        answer = f"This test cannot tell whether a gap changes with {about}."
    if len(tests) == 1:
        return Answer(question, answer, " ".join(said.values()))
    details = [Point(f"{lead}.", text) for lead, text in said.items()]
    return Answer(question, answer, points=details)


def _unchanged(rows: list[Row]) -> str:
    """A sentence for each two results between which no gap was shown to change."""
    between: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        between[listing(quoted(row[end]) for end in ("level", "versus_level"))].append(row)
    return "".join(
        f" Between {names} no change was shown, though there could be one of up to {widest(own)}."
        for names, own in list(between.items())[:_FEW_PAIRS]
        if all(row["verdict"] != "differs" for row in own)
    )


def _change(view: View, error: Error, rows: list[Row]) -> str:
    if not rows:
        return _UNTESTED
    differing = [row for row in rows if row["verdict"] == "differs"]
    if not differing:
        if all(row["verdict"] == "within_margin" for row in rows):
            return f"Any gap likely changes by less than {widest(rows)}."
        if max(max(-row["low"], row["high"]) for row in rows) > 0.5:
            return "There were too few people to tell."
        return f"This test cannot tell. A gap could change by up to {widest(rows)}."
    row = max(differing, key=lambda row: abs(row["difference"]))
    # The wider gap is said first, and as an excess of errors.
    (wide, here), (narrow, there) = sorted(
        [(row["gap"], row["level"]), (row["versus_gap"], row["versus_level"])],
        key=lambda side: -abs(side[0]),
    )
    pair = [view.named(row["factor"], row[side]) for side in ("group", "versus")]
    worse, better = pair if (wide < 0) == error.metric.is_success else reversed(pair)
    other = "there was no gap"
    if narrow:
        other = f"the gap was {points(narrow)}{'' if wide * narrow > 0 else ' the other way'}"
    more = f" This is the largest of {len(differing)} such differences." * (len(differing) > 1)
    if row["across"] == SYSTEM:
        more += _unchanged(rows)
    kind = "" if row["across"] in ("condition", SYSTEM) else f"{view.name(row['across'])} "
    return (
        f"For {kind}{quoted(here)}, it {error.verb} {worse} more often than {better}, by "
        f"{points(wide)}. For {quoted(there)}, {other}. The difference between these two gaps is "
        f"{likely(row)}.{more}"
    )


def adjusted_gap(view: View) -> Answer | None:
    """What is left of a gap once other factors are allowed for."""
    analysis = view.analysis
    if not analysis.adjust_for:
        return None
    question = f"Is a gap left after allowing for {listing(map(view.name, analysis.adjust_for))}?"
    found = [
        (error, term, pair)
        for error in view.errors
        for term in analysis.primary
        if (pair := _clearest_adjusted(view, error, term))
    ]
    if not found:
        return Answer(question, "Not tested: no two groups have an adjusted rate.")
    found.sort(key=lambda one: [row["verdict"] != "differs" for row in one[2]])
    first, *rest = (_before_and_after(view, *one) for one in found)
    detail = (
        f"{first[1]} Allowing for something means comparing the groups as if they were alike in "
        "it. That can explain a gap. It does not excuse it: people still meet the whole gap."
    )
    if view.false_match.of_crowd and view.false_match in view.errors:
        detail += " False alerts in a crowd are not adjusted."
    leads = [f"{error.name} by {view.name(term)}." for error, term, _ in found[1:]]
    others = [Point(lead, " ".join(said)) for lead, said in zip(leads, rest, strict=True)]
    return Answer(question, first[0], detail, others)


def _clearest_adjusted(view: View, error: Error, term: str) -> tuple[Row, Row] | None:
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


def _before_and_after(
    view: View, error: Error, term: str, pair: tuple[Row, Row]
) -> tuple[str, str]:
    raw, adjusted = pair
    sign = -1 if raw["difference"] < 0 else +1
    worse, better = raw["group"], raw["versus"]
    if (sign > 0) == error.metric.is_success:
        worse, better = better, worse
    before, after = (points(row["difference"]) for row in pair)
    if sign * adjusted["difference"] < -1e-12:
        after += " the other way"
    low, high = map(signed, sorted(sign * adjusted[end] for end in ("low", "high")))
    factors = listing(map(view.name, adjusted_for(term, view.analysis)))
    verdict = {
        "differs": "A gap remains." if sign * adjusted["difference"] > 0 else "The gap reverses.",
        "within_margin": "Any gap that is left is likely small.",
        "inconclusive": "No gap is shown after that, though one is still possible.",
    }[adjusted["verdict"]]
    if adjusted["verdict"] == "differs" and raw["verdict"] != "differs":
        verdict = "A gap appears that was hidden before."
    if adjusted["verdict"] == "inconclusive" and adjusted["p"] < ALPHA:
        verdict = "A gap may remain. Among so many comparisons, this one could be chance."
    if held := recurrence.held_back([adjusted]):
        seen = (
            "A gap seems to remain"
            if adjusted["independent_verdict"] == "differs"
            else "Any gap that is left looks small"
        )
        verdict = f"{seen}, but {recurrence.reason(held)}."
    banded = [
        view.name(factor)
        for factor in adjusted_for(term, view.analysis)
        if are_bands(view.analysis.groups[factor])
    ]
    if banded and adjusted["verdict"] == "differs":
        verdict += f" Part of it may be due to differences within the bands of {listing(banded)}."
    return (
        f"The gap in {error.name.lower()} between {view.named(term, worse)} and "
        f"{view.named(term, better)} "
        f"is {before} as measured, and {after} after allowing for {factors}. {verdict}",
        f"The 95% range of the gap that is left is {low} to {high} percentage points, where more "
        f"than 0 means that {view.named(term, worse)} fares worse.",
    )
