"""Comparisons as plain sentences: gaps between groups, and what changes or explains them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from faceaudit.core.environment import adjusted_for
from faceaudit.core.grouping import are_bands
from faceaudit.core.groups import NOT_GIVEN
from faceaudit.core.record import ACQUIRED_ONLY, ADJUSTED, MAIN, SYSTEM, Unsettled
from faceaudit.core.recurrence import OPEN
from faceaudit.notes import count, listing
from faceaudit.report.parts import Answer, Point, Section
from faceaudit.report.phrases import amount, likely, percent, points, quoted, signed, upward, widest
from faceaudit.report.view import ErrorKind, Row, View
from faceaudit.stats.intervals import ALPHA

_NAMED = 3
_FEW_PAIRS = 10
_FAR_MORE = 4  # times the people, as for a difference of half the size that matters
_TELLING_RATIO = 100
"""A larger bound on a ratio says only that one group had next to no errors."""
_UNTESTED = "Not tested: too few groups had enough people."
_FINDINGS = {
    "differs": ("The gap", "The clearest gap"),
    "within_margin": ("The finding that any gap is small", "Where a gap looks small, that"),
    "met": ("The finding that it is met", "For those who seem to meet it, that"),
    "not_met": ("The finding that it is not met", "For the clearest failure, the finding"),
}
"""Each verdict as the subject of a sentence: when it is that of every row, and of only some."""

Tests = dict[str, tuple[ErrorKind, list[Row]]]
"""Rows of the interactions table with the error that they are about, under short headings."""


def some_of(names: list[str], joiner: str = "and", rest: str = "other") -> str:
    """The first few of ``names``, and how many more there are."""
    more = [count(len(names) - _NAMED, rest)] if len(names) > _NAMED else []
    return listing([*names[:_NAMED], *more], joiner)


def held_back(rows: Sequence[Row]) -> list[Row]:
    """The comparisons or requirements that are open only because people with no ids may recur."""
    return [
        row
        for row in rows
        if row["verdict"] in OPEN and row.get("independent_verdict") not in (None, *OPEN)
    ]


def why_held_back(rows: Sequence[Row]) -> str:
    if any(row["worst_low"] is None for row in rows):
        return "nobody said how often the same people recur"
    return "the same people may recur too often"


def stands_unless(rows: Sequence[Row]) -> list[str]:
    """For each kind of finding among ``rows``, the attempts a person at which it would fall."""
    said = []
    for verdict, (of_all, of_some) in _FINDINGS.items():
        own = [row for row in rows if row.get("independent_verdict") == verdict]
        if not (stands := [row["stands_up_to"] for row in own if row["stands_up_to"]]):
            continue
        # One pair is enough for a gap, or one group for a failure. An all-clear needs them all.
        last = max(stands) if verdict in ("differs", "not_met") else min(stands)
        is_of_all = len(own) == len(rows) and (len(own) == 1 or verdict != "differs")
        finding = of_all if is_of_all else of_some
        said.append(f"{finding} stands unless each person made more than {count(last, 'attempt')}.")
    return said


def gaps(view: View, error: ErrorKind, question: str, terms: list[str] | None = None) -> Answer:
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
    answer += [gap.but_may_recur() for gap in undecided if gap.held_back]
    if open_ := [f"by {view.name(gap.term)}" for gap in undecided if not gap.held_back]:
        answer.append(f"This test cannot tell whether there is a gap {listing(open_, 'or')}.")
    if not undecided and not any(gap.differ for gap in found):
        some = " among those that could be judged" * any(gap.unjudged for gap in found)
        answer.insert(0, f"No gap was shown{some}.")
    return Answer(question, " ".join(answer), points=details)


@dataclass(frozen=True)
class Gap:
    """The comparisons of one kind of error among the groups of one term."""

    view: View
    error: ErrorKind
    term: str

    @property
    def primary(self) -> bool:
        return self.term in self.view.analysis.primary

    @cached_property
    def pairs(self) -> list[Row]:
        return self.view.comparisons(self.error.measure, self.term)

    @cached_property
    def differ(self) -> list[Row]:
        """The pairs that were shown to differ, the widest gap first."""
        return sorted(self._with("differs"), key=lambda row: -abs(row["difference"]))

    @property
    def settled(self) -> bool:
        """Whether every pair that was compared is within the margin."""
        return {row["verdict"] for row in self.pairs} == {"within_margin"}

    @property
    def unjudged(self) -> bool:
        """Whether it seems to cover a group that could not be judged."""
        wanted = self.error.metric.name, self.term
        return any((one.metric, one.factor) == wanted for one in self.view.record.uncovered)

    @property
    def held_back(self) -> list[Row]:
        """The pairs that would show a gap, or together rule one out, if nobody recurred."""
        held = held_back(self.pairs)
        differing = [row for row in held if row["independent_verdict"] == "differs"]
        return differing or (held if held == self._with("inconclusive") else [])

    def name(self, group: str) -> str:
        return self.view.named(self.term, group)

    def rates(self, condition: str = MAIN) -> dict[str, float | None]:
        """How often each group met the error, whichever way the page gives it."""
        rows = self.view.estimates(self.error.measure, self.term, condition)
        return {row["group"]: self.error.of(row)["value"] for row in rows}

    def is_worst(self, group: str) -> bool:
        """A small group may have a higher rate that proves nothing, or a rate that is withheld."""
        rates = self.rates()
        others = (r for name, r in rates.items() if self.view.analysis.compares(self.term, name))
        return all(r is not None and r <= (rates[group] or 0) for r in others)

    def widest_pair(self) -> tuple[str, str]:
        """The groups on either side of the widest gap that was shown, the worse one first."""
        return self.error.worse_first(self.differ[0])

    def but_may_recur(self) -> str:
        """The short answer, for a term that is open only because people may recur."""
        is_gap = self.held_back[0]["independent_verdict"] == "differs"
        seen = "a gap was seen" if is_gap else "any gap looks small"
        return f"By {self.view.name(self.term)}, {seen}, but {why_held_back(self.held_back)}."

    def all_clear(self) -> str:
        """The short answer, for a term that is settled."""
        is_partial = self.unjudged or bool(self._left_out())
        return self._margin() + f", among the {self._noun}s compared" * is_partial

    def headline(self) -> str:
        """The short answer, for a term that differs."""
        by, pair = f"by {self.view.name(self.term)}", self.widest_pair()
        lost_faces, is_worst = self._lost_faces(*pair), self.is_worst(pair[0])
        if lost_faces and not self.error.is_miss:
            return f"A gap {by} comes mainly from faces that were not found."
        worse, better = map(self.name, pair)
        who = f"{worse} fares worst" if is_worst else f"{worse} fares worse than {better}"
        if self._noun == "condition":
            how = f"worst in {worse}" if is_worst else f"worse in {worse} than in {better}"
            who = f"it does {how}"
        start = "Yes," if self.primary else "There seems to be a gap"
        return f"{start} {by}: {who}{', mainly because no face was found' * lost_faces}."

    def detail(self) -> str:
        """The rates, then the pairs of each verdict, then the groups that were left out."""
        if not self.pairs:
            return self._why_not_compared()
        sentences = self._differences() if self.differ else [self._seen()]
        if within := self._with("within_margin"):
            sentences.append(self._about(within, f"{self._margin()}."))
        held = held_back(self.pairs)
        if held and (self.differ or not self.held_back):
            sentences.append(self._about(held, f"{why_held_back(held)}."))
        sentences += stands_unless(self.pairs)
        if open_ := [row for row in self._with("inconclusive") if row not in held]:
            too_little = "there is too little evidence to tell a real gap from chance"
            more = ", or more if people recur" * self.view.is_narrowest
            sentences.append(self._about(open_, f"{too_little}. {self._possible(open_)}{more}."))
        # People with no value have a note of their own, which only an all-clear need repeat.
        if names := [name for name in self._left_out() if self.settled or name != NOT_GIVEN]:
            sentences.append(f"Not compared: {some_of([self.name(name) for name in names])}.")
        return " ".join(sentences)

    @property
    def _noun(self) -> str:
        return self.view.noun(self.term)

    def _with(self, verdict: str) -> list[Row]:
        return [row for row in self.pairs if row["verdict"] == verdict]

    def _left_out(self) -> list[str]:
        compared = {row[side] for row in self.pairs for side in ("group", "versus")}
        return [group for group in self.rates() if group not in compared]

    def _why_not_compared(self) -> str:
        if self.error.of_crowd and self._noun == "condition":
            return "Not compared: it takes a crowd count in each of two conditions."
        if self.error.of_crowd:
            return "Not compared: it takes a crowd count split this way, and groups from review."
        if not any(row["trials"] for row in self.view.estimates(self.error.measure, self.term)):
            return f"Not compared: {self.error.name.lower()} were not counted this way."
        least = f"{self.view.analysis.min_group} {self.error.units}"
        return f"Fewer than two {self._noun}s have {least}, so none are compared."

    def _shown(self, condition: str = MAIN) -> dict[str, str]:
        """Each group's rate as the page prints it."""
        rows = self.view.rates(self.error.measure, self.term, condition)
        return {
            row["group"]: "too few left" if row["value"] is None else percent(row["value"])
            for row in rows
        }

    def _seen(self) -> str:
        """The rates at either end, where no gap between them was shown."""
        rates, shown, left_out = self.rates(), self._shown(), self._left_out()
        compared = [group for group in rates if group not in left_out]
        best, worst = (end(compared, key=lambda group: rates[group] or 0) for end in (min, max))
        if shown[best] == shown[worst]:
            return f"The rate was {shown[best]} in each {self._noun} compared."
        first, last = (f"{shown[group]} for {self.name(group)}" for group in (best, worst))
        if len(compared) == 2:
            return f"The rate was {first} and {last}."
        return f"The rates ran from {first} to {last}."

    def _lost_faces(self, worse: str, better: str) -> bool:
        """Whether at least half of a gap goes when failures to acquire are set aside."""

        def gap(rates: dict[str, float | None]) -> float:
            high, low = rates[worse], rates[better]
            return 0.0 if high is None or low is None else high - low

        acquired = self.rates(ACQUIRED_ONLY)
        return bool(acquired) and gap(acquired) <= gap(self.rates()) / 2

    def _about(self, some: list[Row], text: str) -> str:
        """A sentence that starts with the pairs that it is about, unless that is all of them."""
        if len(some) == len(self.pairs):
            return text[0].upper() + text[1:]
        if len(some) == 1:
            one, other = self.name(some[0]["group"]), self.name(some[0]["versus"])
            return f"Between {one} and {other}, {text}"
        which = f"{len(some):,} of the {len(self.pairs):,} comparisons"
        return f"In {which} of one {self._noun} with another, {text}"

    def _margin(self) -> str:
        analysis = self.view.analysis
        if self.error.is_miss:
            return f"any gap is likely under {points(analysis.margin)}"
        return f"the highest rate is likely under {analysis.fpir_margin:g} times the lowest"

    def _differences(self) -> list[str]:
        """The gaps around the group that stands out most, and a count of the others."""
        sides: dict[tuple[str, bool], list[Row]] = defaultdict(list)
        for pair in self.differ:
            worse, better = self.error.worse_first(pair)
            sides[worse, True].append(pair)
            sides[better, False].append(pair)
        (group, is_worse), pairs = max(sides.items(), key=lambda item: len(item[1]))
        others = [pair["versus"] if pair["group"] == group else pair["group"] for pair in pairs]
        shown = self._shown()
        rated = some_of([f"{self.name(name)} ({shown[name]})" for name in others])
        often = f"{self.error.verb} {'less' if is_worse == self.error.as_success else 'more'} often"
        sentences = [
            f"People were {often} in {self.name(group)} ({shown[group]}) than in {rated}."
            if self._noun == "condition"
            else f"The group {self.name(group)} was {often} ({shown[group]}) than {rated}."
        ]
        if self._lost_faces(*self.error.worse_first(pairs[0])):
            shown = self._shown(ACQUIRED_ONLY)
            seen = listing(f"{self.name(name)} had {shown[name]}" for name in (group, others[0]))
            sentences.append(f"Counting only {self.error.trials} with a usable face, {seen}.")
        else:
            which = "widest gap" if len(pairs) > 1 else "gap"
            narrowest = ", at the narrowest" * self.view.is_narrowest
            sentences.append(f"The {which} is {likely(pairs[0])}{narrowest}.")
        if len(more := [pair for pair in self.differ if pair not in pairs]) == 1:
            worse, better = map(self.name, self.error.worse_first(more[0]))
            sentences.append(f"Also, {worse} fares worse than {better}.")
        elif more:
            sentences.append(f"{len(more):,} other comparisons of {self._noun}s show a gap too.")
        return sentences

    def _possible(self, pairs: list[Row]) -> str:
        """The widest gap that some open comparisons allow."""
        ratio = max(
            max(row["ratio_high"], 1 / row["ratio_low"])
            if row["ratio_low"] and row["ratio_high"]
            else math.inf
            for row in pairs
        )
        if self.error.is_miss or ratio > _TELLING_RATIO:
            return f"There could still be a gap of up to {widest(pairs)}"
        return f"One {self._noun}'s rate could still be {amount(upward(ratio))} times another's"


def larger_test(view: View) -> Section:
    """For whoever plans the next test: what would settle each question that this one left open."""
    said = [
        f"{view.by(error, term)}. {' '.join(sizes)}"
        for term in dict.fromkeys(pair.factor for pair in view.record.unsettled)
        for error in view.every_error
        if (sizes := [*false_matches_needed(view, error, term), *_people_needed(view, error, term)])
    ]
    return Section("How large a test would settle it", said)


def _unsettled(view: View, error: ErrorKind, term: str) -> list[Unsettled]:
    wanted = error.metric.name, term
    return [pair for pair in view.record.unsettled if (pair.metric, pair.factor) == wanted]


def false_matches_needed(view: View, error: ErrorKind, term: str) -> list[str]:
    """Says so, where only the doubt in a matched threshold leaves an answer open."""
    needed = [pair.false_matches for pair in _unsettled(view, error, term) if pair.false_matches]
    if not needed:
        return []
    return [
        "There were too few false matches to be sure of the matched threshold. A test with about "
        f"{upward(max(needed)):,.0f} would probably settle it."
    ]


def _people_needed(view: View, error: ErrorKind, term: str) -> list[str]:
    """The sizes of test that would confirm the gap that was seen, and rule out one that matters."""
    pairs = [pair for pair in _unsettled(view, error, term) if not pair.false_matches]
    ruling_out = [pair.to_rule_out for pair in pairs if pair.to_rule_out]
    each, sentences = error.units + f" in each {view.noun(term)}" * (term != SYSTEM), []
    # The clearest of many differences is mostly luck, and a test planned on it would be too small.
    if len(pairs) <= _FEW_PAIRS and (confirming := [p.to_confirm for p in pairs if p.to_confirm]):
        which = "clearest difference seen" if len(pairs) > 1 else "difference seen"
        size = f"about {upward(min(confirming)):,.0f} {each}"
        sentences.append(
            f"The {which} is so small that it would take {size} to confirm it."
            if ruling_out and min(confirming) > _FAR_MORE * max(ruling_out)
            else f"If the {which} is real, a new test with {size} would probably confirm it."
        )
    if ruling_out:
        gap = f"any gap is under {points(view.analysis.margin)}"
        if error.metric.margin == "ratio":
            gap = f"no rate is more than {view.analysis.fpir_margin:g} times another"
        about = "about" if len(ruling_out) == len(pairs) else "at least"
        size = f"{about} {upward(max(ruling_out)):,.0f} {each}"
        sentences.append(f"If there is no real gap, it would take {size} to show that {gap}.")
    if pairs and not any(pair.people for pair in pairs):
        sentences.append("There were too few errors to say how large a test would settle it.")
    return sentences


def headline_tests(view: View, across: str) -> Tests:
    """Each factor's gaps in each kind of error, against ``across``."""
    return {
        view.by(error, term): (error, view.interactions(error.measure, term, across))
        for error in view.errors
        for term, other in view.analysis.crossed
        if other == across
    }


def changes(view: View, question: str, tests: Tests, about: str, yes: str = "Yes") -> Answer:
    """Whether gaps change with ``about``, as "the gallery". ``yes`` opens the answer if so."""
    if not any(rows for _, rows in tests.values()):
        return Answer(question, _UNTESTED)
    said = [Point(f"{lead}.", _change(view, error, rows)) for lead, (error, rows) in tests.items()]
    verdicts = {lead: {row["verdict"] for row in rows} for lead, (_, rows) in tests.items()}
    if moved := [lead.lower() for lead, found in verdicts.items() if "differs" in found]:
        answer = f"{yes}." if len(tests) == 1 else f"{yes}: {listing(moved)}."
    elif all(found == {"within_margin"} for found in verdicts.values()):
        answer = f"The gaps between groups likely change little with {about}."
    else:
        answer = f"This test cannot tell whether a gap changes with {about}."
    if len(said) == 1:
        return Answer(question, answer, said[0].text)
    return Answer(question, answer, points=said)


def _change(view: View, error: ErrorKind, rows: list[Row]) -> str:
    """The largest change that was shown, or else how large one could be."""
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
    sides = ("gap", "level"), ("versus_gap", "versus_level")
    (wide, here), (narrow, there) = sorted(sides, key=lambda side: -abs(row[side[0]]))
    worse, better = (view.named(row["factor"], group) for group in error.worse_first(row, wide))
    other = f"the gap was {points(row[narrow])}" if row[narrow] else "there was no gap"
    other += " the other way" * (row[wide] * row[narrow] < 0)
    more = f" This is the largest of {len(differing)} such differences." * (len(differing) > 1)
    if row["across"] == SYSTEM:
        more += _unchanged(rows)
    kind = "" if row["across"] in ("condition", SYSTEM) else f"{view.name(row['across'])} "
    return (
        f"For {kind}{quoted(row[here])}, it {error.verb} {worse} more often than {better}, by "
        f"{points(row[wide])}. For {quoted(row[there])}, {other}. The difference between these two "
        f"gaps is {likely(row)}.{more}"
    )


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


def adjusted_gap(view: View) -> Answer | None:
    """What is left of a gap once other factors are allowed for."""
    if not (factors := view.analysis.adjust_for):
        return None
    question = f"Is a gap left after allowing for {listing(map(view.name, factors))}?"
    found = []
    for gap in (Gap(view, error, term) for error in view.errors for term in view.analysis.primary):
        raw = {(row["group"], row["versus"]): row for row in gap.pairs}
        adjusted = view.comparisons(gap.error.measure, gap.term, ADJUSTED)
        # Of each term, the widest gap that was shown, or else the widest.
        pairs = [(gap, row, raw[row["group"], row["versus"]]) for row in adjusted]
        found += sorted(pairs, key=lambda one: (_not_shown(one), -abs(one[2]["difference"])))[:1]
    if not found:
        return Answer(question, "Not tested: no two groups have an adjusted rate.")
    first, *rest = sorted(found, key=lambda one: _not_shown(one)[::-1])
    answer, detail = _before_and_after(*first)
    detail += (
        " Allowing for something means comparing the groups as if they were alike in it. That can "
        "explain a gap. It does not excuse it: people still meet the whole gap."
    )
    if view.false_match.of_crowd and view.false_match in view.errors:
        detail += " False alerts in a crowd are not adjusted."
    others = [
        Point(f"{view.by(gap.error, gap.term)}.", " ".join(_before_and_after(gap, *rows)))
        for gap, *rows in rest
    ]
    return Answer(question, answer, detail, others)


def _not_shown(found: tuple[Gap, Row, Row]) -> list[bool]:
    """A key that puts first a gap that was shown once adjusted, and next one shown as measured."""
    return [row["verdict"] != "differs" for row in found[1:]]


def _before_and_after(gap: Gap, adjusted: Row, raw: Row) -> tuple[str, str]:
    """One pair's gap as measured and once adjusted, and then the range of what is left."""
    view, sign = gap.view, -1 if raw["difference"] < 0 else +1
    worse, better = map(gap.name, gap.error.worse_first(raw))
    factors, left = adjusted_for(gap.term, view.analysis), sign * adjusted["difference"]
    if held := held_back([adjusted]):
        remains = adjusted["independent_verdict"] == "differs"
        seen = "A gap seems to remain" if remains else "Any gap that is left looks small"
        verdict = f"{seen}, but {why_held_back(held)}."
    elif adjusted["verdict"] == "differs":
        verdict = "A gap remains." if left > 0 else "The gap reverses."
        if raw["verdict"] != "differs":
            verdict = "A gap appears that was hidden before."
        if bands := [view.name(one) for one in factors if are_bands(view.analysis.groups[one])]:
            verdict += (
                f" Part of it may be due to differences within the bands of {listing(bands)}."
            )
    elif adjusted["verdict"] == "within_margin":
        verdict = "Any gap that is left is likely small."
    elif adjusted["p"] < ALPHA:
        verdict = "A gap may remain. Among so many comparisons, this one could be chance."
    else:
        verdict = "No gap is shown after that, though one is still possible."
    low, high = map(signed, sorted(sign * adjusted[end] for end in ("low", "high")))
    return (
        f"The gap in {gap.error.name.lower()} between {worse} and {better} is "
        f"{points(raw['difference'])} as measured, and {points(left)}"
        f"{' the other way' * (left < -1e-12)} after allowing for "
        f"{listing(map(view.name, factors))}. {verdict}",
        f"The 95% range of the gap that is left is {low} to {high} percentage points, where more "
        f"than 0 means that {worse} fares worse.",
    )
