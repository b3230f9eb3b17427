"""The report of results on the same people."""

from itertools import product
from operator import itemgetter
from typing import NamedTuple

from faceaudit.core.groups import ALL
from faceaudit.core.metrics import metrics_of
from faceaudit.core.record import METHODS, SYSTEM
from faceaudit.notes import listing
from faceaudit.report import defaults, figures
from faceaudit.report.findings import (
    changes,
    false_matches_needed,
    held_back,
    some_of,
    stands_unless,
    why_held_back,
)
from faceaudit.report.objectives import QUESTIONS
from faceaudit.report.page import Page
from faceaudit.report.parts import Answer, Figure, Point
from faceaudit.report.phrases import about, counted, likely, percent, quoted, widest
from faceaudit.report.tables import swapped
from faceaudit.report.view import ErrorKind, Row, View


class _Pair(NamedTuple):
    """The comparison of two results in one group, and their estimates."""

    test: Row
    better: Row
    worse: Row

    @property
    def differs(self) -> bool:
        return bool(self.test["verdict"] == "differs")

    @property
    def rates(self) -> str:
        return f"{percent(self.better['value'])} against {percent(self.worse['value'])}"


def _rows(view: View, table: str, error: ErrorKind, factor: str) -> list[Row]:
    return view.at_operating_point(view.result.tables[table].filter(factor=factor), error.metric)


def _factor(term: str) -> str:
    return SYSTEM if term == ALL else f"{term}:{SYSTEM}"


def _estimates(view: View, error: ErrorKind, term: str = ALL) -> list[Row]:
    """Estimates as errors, each with its result, as ``side``, and the group it is ``within``."""
    rows = []
    for row in _rows(view, "estimates", error, _factor(term)):
        _, group, side = view.analysis.without_system(row["factor"], row["group"])
        rows.append(error.of(row) | {"side": side, "within": view.group(term, group)})
    return rows


def _measured(view: View, error: ErrorKind) -> list[Row]:
    """Each result's rate for everyone, if it has one."""
    return [row for row in _estimates(view, error) if row["value"] is not None]


def _pairs(view: View, error: ErrorKind, term: str = ALL) -> list[_Pair]:
    """Each comparison of like with like, the widest first."""
    tests = _rows(view, "comparisons", error, _factor(term))
    tests = [test for test in tests if _is_like_for_like(view, test)]
    return _paired(tests, _estimates(view, error, term))


def _paired(tests: list[Row], estimates: list[Row]) -> list[_Pair]:
    rates = {row["group"]: row for row in estimates}
    return [
        _Pair(test, *sorted((rates[test["group"]], rates[test["versus"]]), key=itemgetter("value")))
        for test in sorted(tests, key=lambda test: -abs(test["difference"]))
    ]


def _errors(view: View) -> list[ErrorKind]:
    """Those measured on two sides or more. Searches that all failed do not win on false matches."""
    non_mated_conditions = view.attempts.filter(mated=False, acquired=True)["condition"]
    return [
        error
        for error in (view.miss, view.false_match)
        if _rows(view, "comparisons", error, SYSTEM)
        and (error.is_miss or non_mated_conditions.n_unique() == len(view.analysis.conditions))
    ]


def _trials(view: View, error: ErrorKind, side: str) -> str:
    """What one side's rate is a share of, such as searches or crowd passes."""
    words = metrics_of(view.analysis.under(side))[error.measure.metric].error
    assert words is not None
    return words.trials


def _is_like_for_like(view: View, test: Row) -> bool:
    """False where a test sets false matches per search against those per passer-by."""
    if test["metric"] != view.false_match.metric.name or len(view.kinds) == 1:
        return True
    if "level" in test:
        sides = [test["level"], test["versus_level"]]
    elif test["factor"].endswith(SYSTEM):
        sides = [view.result_in(test[end]) for end in ("group", "versus")]
    else:
        return True
    return len({_trials(view, view.false_match, side) for side in sides}) == 1


def _has_ids(view: View) -> bool:
    return all(metric.unit.has_people for metric in view.metrics if metric.mated)


def _is_of_pairs(view: View) -> bool:
    return "fmr" in view.analysis.metrics


def _is_of_two(view: View) -> bool:
    return len(view.analysis.conditions) == 2


def _title(view: View) -> str:
    results = "two" if _is_of_two(view) else len(view.analysis.conditions)
    return f"How do these {results} compare{' on the same people' * _has_ids(view)}?"


def _line(view: View, error: ErrorKind) -> str:
    """One of the first two lines: the results' rates of one error."""
    if error not in _errors(view):
        return "Not compared."
    rates, pairs = _measured(view, error), _pairs(view, error)
    if not error.is_miss and len({_trials(view, error, row["side"]) for row in rates}) > 1:
        which = "Not all comparable" if pairs else "Not comparable"
        return f"{which}: one result counts passers-by, and another counts searches."
    low, *_, high = sorted(rates, key=itemgetter("value"))
    if len(rates) == 2:  # The later against the first.
        low, high = sorted(rates, key=lambda row: row["side"] == view.analysis.baseline)
    ends = [
        f"{percent(row['value'])} for {quoted(row['side'])}"
        + _moved(view, row["side"], briefly=True) * error.is_miss
        for row in (low, high)
    ]
    said = " against ".join(ends) if len(rates) == 2 else f"From {' to '.join(ends)}"
    if not error.is_miss and view.analysis.matched_fpir is not None:
        return f"{said}. Each was tuned to this rate, so that their misses compare fairly."
    if any(pair.differs for pair in pairs):
        return f"{said}. That is more difference than chance would explain."
    return f"{said}. {_undecided(pairs)}"


def _moved(view: View, side: str, *, briefly: bool = False) -> str:
    """What stands beside a figure, if its result is not at the rank or threshold of its audit."""
    now, before = view.analysis.under(side), view.analysis.conditions[side].audited_at
    if before is None or before == (now.rank, now.threshold):
        return ""
    (rank, threshold), was, changed = before, [], []
    if briefly:
        return f" (not at its own {'threshold' if rank == now.rank else 'rank'})"
    if rank != now.rank:
        was.append(f"rank {rank}" if rank else "no rank")
        changed.append(f"rank {now.rank}" if now.rank else "any rank")
    if threshold != now.threshold:
        was.append(_threshold(threshold))
        changed.append(_threshold(now.threshold))
    return f", with {listing(changed)} where its own audit had {listing(was)}"


def _threshold(at: float | None) -> str:
    return "no threshold" if at is None else f"threshold {about(at)}"


def _largest_difference(view: View) -> Point:
    """The third line."""
    every = product(_errors(view), view.analysis.terms)
    found = [(error, pair) for error, term in every for pair in _pairs(view, error, term)]
    if not found:
        return Point("By group:", "No groups were compared.")
    error, pair = max(found, key=lambda one: (one[1].differs, abs(one[1].test["difference"])))
    if not pair.differs:
        return Point("By group:", _undecided([pair for _, pair in found]) + _unjudged(view))
    low, high = (f"{percent(row['value'])} with {quoted(row['side'])}" for row in pair[1:])
    text = f"{error.name} for {quoted(pair.better['within'])} are {low}, against {high}."
    return Point("Largest difference for a group:", text)


def _facts(view: View) -> list[Point]:
    analysis = view.analysis
    setting = "Each has its own." if analysis.thresholds else "None was set."
    if analysis.matched_fpir is not None:
        setting = f"Each was set to give {percent(analysis.matched_fpir)} false matches."
    facts = [
        *(Point(name, _describe(view, name)) for name in analysis.conditions),
        Point(
            "Data", f"The same {defaults.people(view)}" if _has_ids(view) else "Pairs without ids"
        ),
        Point("Threshold", f"{defaults.CUT_OFF}. {setting}"),
    ]
    ranks = {name: rank for name in analysis.conditions if (rank := analysis.under(name).rank)}
    places = [
        ("comes first" if rank == 1 else f"is in the first {rank:,}")
        + f" for {quoted(name)}" * (len(set(ranks.values())) > 1)
        for name, rank in ranks.items()
    ]
    if places:
        facts.append(Point("Found if", f"The right person {listing(dict.fromkeys(places))}"))
    return facts


def _describe(view: View, name: str) -> str:
    """One result: its system, its attempts, its gallery and its threshold."""
    own, system = view.analysis.under(name), view.analysis.conditions[name].description
    attempts = view.attempts.filter(condition=name)
    made = (attempts["mated"] | attempts["subject"].is_not_null()).sum()
    if _is_of_pairs(view):  # Not every pair has a row.
        both = _estimates(view, view.miss) + _estimates(view, view.false_match)
        made = sum(row["trials"] or 0 for row in both if row["side"] == name)
    parts = [system * (system != name), f"{made:,} {_trials(view, view.miss, name)}"]
    if size := defaults.gallery(attempts.filter("mated")):
        parts.append(f"a list of {size}")
    if own.thresholds or (own.rank and view.analysis.thresholds):
        parts.append(_threshold(own.threshold))
    return "; ".join(filter(None, parts))


def _findings(view: View) -> list[Answer | None]:
    another = "the other" if _is_of_two(view) else "another"
    question = f"Do the gaps between groups change from one to {another}?"
    overall = (_overall(view, error) for error in _errors(view))
    return [*overall, _equal_errors(view), _by_group(view), _change_in_gaps(view, question, "Yes")]


def _overall(view: View, error: ErrorKind) -> Answer:
    """Which result makes one kind of error least, for everyone together."""
    of_pairs, pairs, measured = _is_of_pairs(view), _pairs(view, error), _measured(view, error)
    question = f"Which makes fewer {error.name.lower()}?"
    if error.is_miss and not of_pairs:
        question = "Which misses fewer people?"
    if not (error.is_miss or of_pairs) and len(view.kinds) > 1:
        rates = listing(
            f"{quoted(row['side'])} {error.verb} in {counted(row)} "
            + _trials(view, error, row["side"])
            for row in measured
        )
        answer = "These rates cannot say: one counts passers-by, and another counts searches."
        return Answer(question, answer, f"{rates}.")
    rates = listing(
        f"{quoted(row['side'])} {error.verb} {percent(row['value'])} "
        f"({counted(row)}{_moved(view, row['side'])})"
        for row in sorted(measured, key=itemgetter("value"))
    )
    whose = f"pairs of {'one person' if error.is_miss else 'two people'}"
    detail = f"Of the {whose if of_pairs else error.trials}, {rates}."
    if not error.is_miss and view.analysis.matched_fpir is not None:
        matched = f"{'Neither' if len(pairs) == 1 else 'None'}: their thresholds were set to match."
        tied = "Tied scores kept the thresholds from matching, which bears on the misses too."
        return Answer(question, tied if any(pair.differs for pair in pairs) else matched, detail)
    if len(pairs) == 1:
        answer, bounds = _verdict(pairs[0])
        needed = false_matches_needed(view, error, SYSTEM)
        return Answer(question, answer, " ".join([detail, bounds, *needed]))
    said = [
        Point(f"{listing(quoted(row['side']) for row in pair[1:])}.", " ".join(_verdict(pair)))
        for pair in pairs
    ]
    return Answer(question, _best_of(pairs, len(measured)), detail, said)


def _equal_errors(view: View) -> Answer | None:
    """The comparison that no choice of threshold bears on. Only pairs have it."""
    if not (tests := view.result.comparisons.filter(metric="eer", factor=SYSTEM).to_dicts()):
        return None
    found = view.result.estimates.filter(metric="eer", factor=SYSTEM).drop_nulls("value")
    rates = found.sort("value").with_columns(side="group").to_dicts()
    pairs = _paired(tests, rates)
    answer, bounds = _verdict(pairs[0]) if len(pairs) == 1 else (_best_of(pairs, len(rates)), "")
    each = listing(f"{percent(row['value'])} for {quoted(row['side'])}" for row in rates)
    detail = f"With each set so that its two errors are equally common, they are {each}. {bounds}"
    question = "Which is better when misses and false matches count the same?"
    return Answer(question, answer, detail.strip())


def _verdict(pair: _Pair) -> tuple[str, str]:
    """One comparison's short answer, and its range."""
    test = pair.test
    falls = "".join(f" {one}" for one in stands_unless([test]))
    if pair.differs:
        answer = f"{quoted(pair.better['side'])}: {pair.rates}."
        return answer, f"The difference is {likely(test)}.{falls}"
    more = ", or more if people recur" * (test.get("worst_high", test["high"]) != test["high"])
    return _undecided([pair]), f"They could differ by up to {widest([test])}{more}.{falls}"


def _undecided(pairs: list[_Pair]) -> str:
    if all(pair.test["verdict"] == "within_margin" for pair in pairs):
        return "Any difference is likely small."
    if held := held_back([pair.test for pair in pairs]):
        return f"Not settled: {why_held_back(held)}."
    return "This test cannot tell which is better."


def _unjudged(view: View) -> str:
    """To follow an answer that would otherwise seem to cover every group."""
    return " Not every group could be judged." * bool(view.record.uncovered)


def _best_of(pairs: list[_Pair], sides: int) -> str:
    """The short answer for three results or more."""
    beaten: dict[str, list[str]] = {}
    for pair in pairs:
        if pair.differs:
            beaten.setdefault(pair.better["side"], []).append(quoted(pair.worse["side"]))
    if not beaten:
        return _undecided(pairs)
    if best := [side for side, others in beaten.items() if len(others) == sides - 1]:
        return f"{quoted(best[0])}, which does better than each of the others."
    wins = (f"{quoted(side)} does better than {listing(others)}" for side, others in beaten.items())
    return f"{'; '.join(wins)}. None was shown to be the best."


def _by_group(view: View) -> Answer | None:
    details, compared = [], []
    for error, term in product(_errors(view), view.analysis.terms):
        if not (pairs := _pairs(view, error, term)):
            continue
        compared += pairs
        tests = [pair.test for pair in pairs]
        if fewer := [
            f"{quoted(pair.better['within'])} with {quoted(pair.better['side'])}"
            + f" than with {quoted(pair.worse['side'])}" * (not _is_of_two(view))
            + f" ({pair.rates})"
            for pair in pairs
            if pair.differs
        ]:
            text = f"Fewer for {some_of(fewer)}."
        elif held_back(tests):
            text = _undecided(pairs)
        else:
            text = f"No difference was shown for any {view.noun(term)}."
            text += f" There could be one of up to {widest(tests)}."
        details.append(Point(f"{view.by(error, term)}.", " ".join([text, *stands_unless(tests)])))
    if not details:
        return None
    some = listing(sorted({view.noun(term) for term in view.analysis.terms}, reverse=True), "or")
    question = f"Does {'either' if _is_of_two(view) else 'any'} do better for some {some}?"
    moved = any(pair.differs for pair in compared)
    answer = "Yes." if moved else _undecided(compared) + _unjudged(view)
    return Answer(question, answer, points=details)


def _change_in_gaps(view: View, question: str, yes: str) -> Answer | None:
    tests = {}
    for error, (term, _) in product(_errors(view), view.analysis.crossed):
        every = _rows(view, "interactions", error, term)
        if (alike := [row for row in every if _is_like_for_like(view, row)]) or not every:
            tests[view.by(error, term)] = error, alike
    return changes(view, question, tests, "the system or use", yes) if tests else None


def _chart(view: View) -> Figure:
    rates = []
    for error, term in product(_errors(view), [ALL, *view.analysis.terms]):
        for row in _estimates(view, error, term):
            heading = "Everyone" if term == ALL else f"{view.title(term)}: {row['within']}"
            rates.append(figures.Placed(error, error.name, heading, row["side"], row))
    caption = "Further left is better, and a bar is a 95% range."
    if _has_ids(view):
        caption += (
            " The same people are behind each result's dot, so a difference can be sure even "
            "where the bars overlap."
        )
    drawn = figures.dot_chart(view, rates, "Errors by group", ["Error", "Group", "Result"])
    return Figure("errors-by-group", "Errors by group", caption, *drawn)


def _limits(view: View) -> list[str]:
    limits = [
        "Which is better on other photographs, or at another threshold.",
        "Why they differ: anything that differs between the audits may be the cause.",
        *defaults.withheld(view),
    ]
    if view.analysis.matched_fpir is not None:
        unallowed = ", and the ranges do not allow for that" * (view.analysis.methods < METHODS)
        limits.append(
            "Whether the thresholds would still match on new data. They were set on these same "
            f"{'pairs' if _is_of_pairs(view) else 'searches'}{unallowed}."
        )
    return limits


def _listed(view: View, row: Row) -> Row | None:
    """Only like with like, and the later result against the earlier, whatever their names."""
    if "versus" in row and not _is_like_for_like(view, row):
        return None
    if "ratio" not in row:  # An estimate, or a test of whether a gap changes.
        return row
    sides = [view.result_in(row[end]) for end in ("group", "versus")]
    place, versus = map(list(view.analysis.conditions).index, sides)
    if place > versus:
        return row
    own = view.analysis.under(sides[1])
    is_operating = row["threshold"] is not None and row["rank"] in (None, own.rank)
    return swapped(row) | {"threshold": own.threshold if is_operating else row["threshold"]}


def _method(view: View) -> str:
    names = listing(map(quoted, view.analysis.conditions))
    how = "on the people that they share" if _has_ids(view) else "as independent"
    text = f"The results {names} were compared {how}, overall and within each group."
    if view.analysis.matched_fpir is not None:
        rate = "false match" if _is_of_pairs(view) else "false positive identification"
        text += f" Thresholds were set to give the same {rate} rate."
        text += (view.analysis.methods >= METHODS) * (
            " Intervals for differences in misses allow for the doubt in that match: they take in, "
            "in quadrature, the change to each threshold whose false matches cannot be told from "
            "the earlier result's."
        )
    return f"{text} Gaps between groups were compared as differences of differences."


PAGE = Page(
    _title,
    rates=lambda view: [Point(f"{e.name}:", _line(view, e)) for e in (view.miss, view.false_match)],
    worst=_largest_difference,
    unknown="Which is better at other settings, or with other people and cameras.",
    facts=_facts,
    findings=_findings,
    chart=_chart,
    limits=_limits,
    evidence=lambda _: (),
    objectives=lambda view: {"d": [_change_in_gaps(view, QUESTIONS["d"], "No, a gap changes")]},
    listed=_listed,
    method=_method,
)
