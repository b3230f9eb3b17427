"""The report of results on the same people."""

from dataclasses import replace
from itertools import product

import polars as pl

from faceaudit.core.groups import ALL
from faceaudit.core.metrics import metrics_of
from faceaudit.core.record import METHODS, SYSTEM, Analysis
from faceaudit.report import defaults, figures, recurrence
from faceaudit.report.drawing import Dot
from faceaudit.report.findings import changes, false_matches_needed, some_of
from faceaudit.report.objectives import QUESTIONS
from faceaudit.report.page import Page
from faceaudit.report.parts import Answer, Figure, Point, Section, TextTable
from faceaudit.report.phrases import about, likely, percent, quoted, widest
from faceaudit.report.tables import RATE_COLUMNS, rate_cells
from faceaudit.report.view import Error, Row, View
from faceaudit.text import listing


def _title(view: View) -> str:
    results = len(view.analysis.conditions)
    whom = "" if _unnamed(view) else " on the same people"
    return f"How do these {'two' if results == 2 else results} compare{whom}?"


def _facts(view: View) -> list[Point]:
    analysis = view.analysis
    sides = [Point(name, _describe(view, name)) for name in analysis.conditions]
    data = f"The same {defaults.people(view)}"
    if _unnamed(view):
        data = "Pairs without ids"
    if analysis.matched_fpir is not None:
        setting = f"Each was set to give {percent(analysis.matched_fpir)} false matches."
    else:
        setting = "Each has its own." if analysis.thresholds else "None was set."
    facts = [
        *sides,
        Point("Data", data),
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


def _moved(view: View, side: str, *, briefly: bool = False) -> str:
    """What stands beside a figure, if its result is not at the rank or threshold of its audit."""
    now, before = view.analysis.under(side), view.analysis.conditions[side].audited_at
    if before is None:
        return ""
    was, changed = [], []
    if before[0] != now.rank:
        was.append(f"rank {before[0]}" if before[0] else "no rank")
        changed.append(f"rank {now.rank}" if now.rank else "any rank")
    if before[1] != now.threshold:
        for said, at in ((was, before[1]), (changed, now.threshold)):
            said.append("no threshold" if at is None else f"threshold {about(at)}")
    if not was:
        return ""
    if briefly:
        return f" (not at its own {'threshold' if before[0] == now.rank else 'rank'})"
    return f", with {listing(changed)} where its own audit had {listing(was)}"


def _findings(view: View) -> list[Answer | None]:
    errors = _errors(view)
    another = "the other" if len(view.analysis.conditions) == 2 else "another"
    question = f"Do the gaps between groups change from one to {another}?"
    return [
        *(_overall(view, error) for error in errors),
        _equal_errors(view),
        _by_group(view, errors),
        _change_in_gaps(view, question, "Yes"),
    ]


def _change_in_gaps(view: View, question: str, yes: str) -> Answer | None:
    alike = {
        f"{error.name} by {view.name(term)}": (error, rows)
        for error in _errors(view)
        for term, _ in view.analysis.crossed
        for every in [_rows(view.result.interactions, error, term, view)]
        if (rows := [row for row in every if _is_like_for_like(view, row)]) or not every
    }
    return changes(view, question, alike, "the system or use", yes) if alike else None


def _is_like_for_like(view: View, row: Row) -> bool:
    """False where a row sets false matches per search against those per passer-by."""
    if row["metric"] != view.false_match.metric.name or len(view.kinds) == 1:
        return True
    if "level" in row:
        sides = [row["level"], row["versus_level"]]
    elif row["factor"].endswith(SYSTEM):
        sides = [view.result_in(row[end]) for end in ("group", "versus")]
    else:
        return True
    return len({_trials(view, view.false_match, side) for side in sides}) == 1


def _numbers(view: View) -> Section:
    tables = dict(view.result.tables)
    for name in ("comparisons", "interactions"):
        kept = [_is_like_for_like(view, row) for row in tables[name].iter_rows(named=True)]
        tables[name] = tables[name].filter(pl.Series(kept, dtype=pl.Boolean))
    return defaults.every_number(View(replace(view.result, tables=tables)))


def _limits(view: View) -> list[str]:
    limits = [
        "Which is better on other photographs, or at another threshold.",
        "Why they differ: anything that differs between the audits may be the cause.",
        *defaults.withheld(view),
    ]
    if view.analysis.matched_fpir is not None:
        trials = "pairs" if has_pairs(view.analysis) else "searches"
        limits.append(
            f"Whether the thresholds would still match on new data. They were set on these same "
            f"{trials}"
            + (
                ", and the ranges do not allow for that."
                if view.analysis.methods < METHODS
                else "."
            )
        )
    return limits


def _rates(view: View) -> list[Point]:
    errors = _errors(view)
    return [
        Point(f"{error.name}:", _line(view, error) if error in errors else "Not compared.")
        for error in (view.miss, view.false_match)
    ]


def _largest_difference(view: View) -> Point:
    pairs = [
        (error, *three)
        for error, term in product(_errors(view), view.analysis.terms)
        for three in _pairs(view, error, term)
    ]
    if differ := [found for found in pairs if found[1]["verdict"] == "differs"]:
        error, _, better, worse = max(differ, key=lambda found: abs(found[1]["difference"]))
        text = (
            f"{error.name} for {quoted(better['within'])} are {percent(better['value'])} with "
            f"{quoted(better['side'])}, against {percent(worse['value'])} with "
            f"{quoted(worse['side'])}."
        )
    else:
        text = _undecided([found[1] for found in pairs]) if pairs else "No groups were compared."
        text += _unjudged(view) * bool(pairs)
    return Point("Largest difference for a group:" if differ else "By group:", text)


def _line(view: View, error: Error) -> str:
    if not (pairs := _pairs(view, error, ALL)):
        return "Not comparable: one result counts passers-by, and another counts searches."
    rates = [row for row in _estimates(view, error, ALL) if row["value"] is not None]
    low, *_, high = sorted(rates, key=lambda row: row["value"])
    if len(rates) == 2:  # The later against the first.
        low, high = sorted(rates, key=lambda row: row["side"] == view.analysis.baseline)
    ends = [
        f"{percent(row['value'])} for {quoted(row['side'])}"
        + _moved(view, row["side"], briefly=True) * error.is_miss
        for row in (low, high)
    ]
    said = " against ".join(ends) if len(rates) == 2 else f"From {' to '.join(ends)}"
    if len({_trials(view, error, row["side"]) for row in rates}) > 1 and not error.is_miss:
        return "Not all comparable: one result counts passers-by, and another counts searches."
    if not error.is_miss and view.analysis.matched_fpir is not None:
        return f"{said}. Each was tuned to this rate, so that their misses compare fairly."
    if any(pair["verdict"] == "differs" for pair, _, _ in pairs):
        return f"{said}. That is more difference than chance would explain."
    return f"{said}. {_undecided([pair for pair, _, _ in pairs])}"


def _chart(view: View) -> Figure | None:
    panels, rows = [], []
    for error in _errors(view):
        blocks: dict[str, list[Dot]] = {}
        for term in [ALL, *view.analysis.terms]:
            found = sorted(_estimates(view, error, term), key=lambda row: row["order"])
            for row in found:
                heading = "Everyone" if term == ALL else f"{view.title(term)}: {row['within']}"
                blocks.setdefault(heading, []).append(figures.dot(view, row, row["side"]))
                rows.append([error.name, heading, row["side"], *rate_cells(row)])
        panels += figures.error_panels(error, error.name, blocks)
    caption = "Further left is better, and a bar is a 95% range."
    if not _unnamed(view):
        caption += (
            " The same people are behind each result's dot, so a difference can be sure even "
            "where the bars overlap."
        )
    table = TextTable("Errors by group", ["Error", "Group", "Result", *RATE_COLUMNS], rows, 3)
    return Figure("errors-by-group", "Errors by group", caption, panels, table) if panels else None


def _method(view: View) -> str:
    rate = "false match" if has_pairs(view.analysis) else "false positive identification"
    matched = f" Thresholds were set to give the same {rate} rate."
    matched += (view.analysis.methods >= METHODS) * (
        " Intervals for differences in misses allow for the doubt in that match: they take in, in "
        "quadrature, the change to each threshold whose false matches cannot be told from the "
        "earlier result's."
    )
    matched = "" if view.analysis.matched_fpir is None else matched
    how = "as independent" if _unnamed(view) else "on the people that they share"
    return (
        f"The results {listing(map(quoted, view.analysis.conditions))} were compared {how}, "
        f"overall and within each group.{matched} Gaps between groups "
        "were compared as differences of differences."
    )


def _trials(view: View, error: Error, side: str) -> str:
    """What one side's rate is a share of, such as searches or crowd passes."""
    words = metrics_of(view.analysis.under(side))[error.measure.metric].error
    assert words is not None
    return words.trials


def _describe(view: View, name: str) -> str:
    own = view.analysis.under(name)
    attempts, system = (
        view.attempts.filter(condition=name),
        view.analysis.conditions[name].description,
    )
    made = (attempts["mated"] | attempts["subject"].is_not_null()).sum()
    if has_pairs(own):  # Not every pair has a row.
        both = (_estimates(view, error, ALL) for error in (view.miss, view.false_match))
        made = sum(row["trials"] or 0 for rows in both for row in rows if row["side"] == name)
    parts = [
        None if system == name else system,
        f"{made:,} {_trials(view, view.miss, name)}",
        (size := defaults.gallery(attempts.filter("mated"))) and f"a list of {size}",
        None if own.threshold is None else f"threshold {about(own.threshold)}",
        "no threshold" * bool(own.threshold is None and own.rank and view.analysis.thresholds),
    ]
    return "; ".join(filter(None, parts))


def _rows(table: pl.DataFrame, error: Error, factor: str, view: View) -> list[Row]:
    """The rows for one error at the operating point, where each side has a point of its own."""
    points = {
        name: error.metric.at_operating_point(view.analysis.under(name))
        for name in view.analysis.conditions
    }
    return [
        row
        for row in table.filter(metric=error.measure.metric, factor=factor).to_dicts()
        for own in [points[row.get("level") or view.result_in(row["group"])]]
        if (row["rank"], row["threshold"]) == (own.rank, own.threshold)
    ]


def _factor(term: str) -> str:
    return SYSTEM if term == ALL else f"{term}:{SYSTEM}"


def _estimates(view: View, error: Error, term: str) -> list[Row]:
    """Estimates as errors, each with its ``side``, the group it is ``within``, and an ``order``."""
    rows, seen = [], dict[str, int]()
    for row in _rows(view.result.estimates, error, _factor(term), view):
        side = view.result_in(row["group"])
        within = view.group(term, row["group"].removesuffix(side).removesuffix(":"))
        rows.append(
            error.of(row)
            | {"side": side, "within": within, "order": seen.setdefault(within, len(seen))}
        )
    return rows


def _errors(view: View) -> list[Error]:
    """Those measured on two sides or more. Searches that all failed do not win on false matches."""
    non_mated_conditions = view.attempts.filter(mated=False, acquired=True)["condition"]
    return [
        error
        for error in (view.miss, view.false_match)
        if _rows(view.result.comparisons, error, SYSTEM, view)
        and (error.is_miss or non_mated_conditions.n_unique() == len(view.analysis.conditions))
    ]


def _pairs(view: View, error: Error, term: str) -> list[tuple[Row, Row, Row]]:
    """Each comparison of like with like, then its better and its worse estimate."""
    rates = {row["group"]: row for row in _estimates(view, error, term)}
    found = []
    for pair in _rows(view.result.comparisons, error, _factor(term), view):
        ends = (rates[pair["group"]], rates[pair["versus"]])
        better, worse = sorted(ends, key=lambda row: row["value"])
        if error.is_miss or len({_trials(view, error, row["side"]) for row in ends}) == 1:
            found.append((pair, better, worse))
    return sorted(found, key=lambda three: -abs(three[0]["difference"]))


def _overall(view: View, error: Error) -> Answer:
    of_pairs = has_pairs(view.analysis)
    fewer = f"makes fewer {error.name.lower()}"
    fewer = "misses fewer people" if error.is_miss and not of_pairs else fewer
    question, pairs = f"Which {fewer}?", _pairs(view, error, ALL)
    measured = [row for row in _estimates(view, error, ALL) if row["value"] is not None]
    if not (error.is_miss or of_pairs) and len(view.kinds) > 1:
        rates = listing(
            f"{quoted(row['side'])} {error.verb} in {row['events']:,} of {row['trials']:,} "
            f"{_trials(view, error, row['side'])}"
            for row in measured
        )
        answer = "These rates cannot say: one counts passers-by, and another counts searches."
        return Answer(question, answer, f"{rates}.")

    rates = listing(
        f"{quoted(row['side'])} {error.verb} {percent(row['value'])} "
        f"({row['events']:,} of {row['trials']:,}{_moved(view, row['side'])})"
        for row in sorted(measured, key=lambda row: row["value"])
    )
    whose = f"pairs of {'one person' if error.is_miss else 'two people'}"
    detail = f"Of the {whose if of_pairs else error.trials}, {rates}."
    differ = [three for three in pairs if three[0]["verdict"] == "differs"]
    if not error.is_miss and view.analysis.matched_fpir is not None:
        matched = f"{'Neither' if len(pairs) == 1 else 'None'}: their thresholds were set to match."
        tied = "Tied scores kept the thresholds from matching, which bears on the misses too."
        return Answer(question, tied if differ else matched, detail)
    if len(pairs) > 1:
        said = [
            Point(
                f"{quoted(better['side'])} and {quoted(worse['side'])}.",
                " ".join(_verdict(pair, better, worse)),
            )
            for pair, better, worse in pairs
        ]
        return Answer(question, _best_of(pairs, len(measured)), detail, said)

    answer, bounds = _verdict(*pairs[0])
    bounds = " ".join([bounds, *false_matches_needed(view, error, SYSTEM)])
    return Answer(question, answer, f"{detail} {bounds}")


def _equal_errors(view: View) -> Answer | None:
    """The comparison that no choice of threshold bears on. Only pairs have it."""
    found = view.result.estimates.filter(metric="eer", factor=SYSTEM).drop_nulls("value")
    rates = {row["group"]: row | {"side": row["group"]} for row in found.sort("value").to_dicts()}
    pairs = []
    for pair in view.result.comparisons.filter(metric="eer", factor=SYSTEM).to_dicts():
        better, worse = (
            row for name, row in rates.items() if name in (pair["group"], pair["versus"])
        )
        pairs.append((pair, better, worse))
    if not pairs:
        return None
    answer, bounds = _verdict(*pairs[0]) if len(pairs) == 1 else (_best_of(pairs, len(rates)), "")
    each = listing(f"{percent(row['value'])} for {quoted(name)}" for name, row in rates.items())
    detail = f"With each set so that its two errors are equally common, they are {each}. {bounds}"
    return Answer(
        "Which is better when misses and false matches count the same?", answer, detail.strip()
    )


def _verdict(pair: Row, better: Row, worse: Row) -> tuple[str, str]:
    """One comparison's short answer, and its range."""
    falls = "".join(f" {one}" for one in recurrence.falls([pair]))
    if pair["verdict"] == "differs":
        rates = f"{percent(better['value'])} against {percent(worse['value'])}"
        return f"{quoted(better['side'])}: {rates}.", f"The difference is {likely(pair)}.{falls}"
    more = ", or more if people recur" * (
        "worst_low" in pair and pair["worst_high"] != pair["high"]
    )
    return _undecided([pair]), f"They could differ by up to {widest([pair])}{more}.{falls}"


def _undecided(pairs: list[Row]) -> str:
    if all(pair["verdict"] == "within_margin" for pair in pairs):
        return "Any difference is likely small."
    if held := recurrence.held_back(pairs):
        return f"Not settled: {recurrence.reason(held)}."
    return "This test cannot tell which is better."


def _unjudged(view: View) -> str:
    """To follow an answer that would otherwise seem to cover every group."""
    return " Not every group could be judged." * bool(view.record.uncovered)


def _best_of(pairs: list[tuple[Row, Row, Row]], sides: int) -> str:
    """The short answer for three results or more."""
    beaten: dict[str, list[str]] = {}
    for pair, better, worse in pairs:
        if pair["verdict"] == "differs":
            beaten.setdefault(better["side"], []).append(quoted(worse["side"]))
    if not beaten:
        return _undecided([pair for pair, _, _ in pairs])
    if best := [side for side, others in beaten.items() if len(others) == sides - 1]:
        return f"{quoted(best[0])}, which does better than each of the others."
    wins = (f"{quoted(side)} does better than {listing(others)}" for side, others in beaten.items())
    return f"{'; '.join(wins)}. None was shown to be the best."


def _by_group(view: View, errors: list[Error]) -> Answer | None:
    details, compared = [], []
    kinds = {
        term: "condition" if view.is_condition(term) else "group" for term in view.analysis.terms
    }
    for error, (term, kind) in product(errors, kinds.items()):
        if not (pairs := _pairs(view, error, term)):
            continue
        said = [
            f"{quoted(better['within'])} with {quoted(better['side'])}"
            + ("" if len(view.analysis.conditions) == 2 else f" than with {quoted(worse['side'])}")
            + f" ({percent(better['value'])} against {percent(worse['value'])})"
            for pair, better, worse in pairs
            if pair["verdict"] == "differs"
        ]
        rows = [pair for pair, _, _ in pairs]
        compared += rows
        text = (
            f"No difference was shown for any {kind}. There could be one of up to {widest(rows)}."
        )
        if held := recurrence.held_back(rows):
            text = _undecided(held)
        text = f"Fewer for {some_of(said)}." if said else text
        lead = f"{error.name} by {view.name(term)}."
        details.append(Point(lead, " ".join([text, *recurrence.falls(rows)])))
    if not details:
        return None
    moved = any(pair["verdict"] == "differs" for pair in compared)
    some = listing(sorted(set(kinds.values()), reverse=True), "or")
    either = "either" if len(view.analysis.conditions) == 2 else "any"
    answer = "Yes." if moved else _undecided(compared) + _unjudged(view)
    return Answer(f"Does {either} do better for some {some}?", answer, points=details)


def _unnamed(view: View) -> bool:
    return any(not one.unit.has_people for kind in view.kinds for one in kind.metrics if one.mated)


def has_pairs(analysis: Analysis) -> bool:
    return "fmr" in metrics_of(analysis)


PAGE = Page(
    _title,
    rates=_rates,
    worst=_largest_difference,
    unknown="Which is better at other settings, or with other people and cameras.",
    facts=_facts,
    findings=_findings,
    chart=_chart,
    limits=_limits,
    evidence=lambda _: (),
    objectives=lambda view: {"d": [_change_in_gaps(view, QUESTIONS["d"], "No, a gap changes")]},
    numbers=_numbers,
    method=_method,
)
