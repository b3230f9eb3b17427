"""Thresholds that the data chose, and the doubt that this adds to the misses.

A threshold set to give some rate of false matches rests on a few scores. Other people would have
needed another, at which other mates are missed. So each method here finds the most lenient and the
strictest threshold that could as well have been right, and takes the change in misses to each.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from faceaudit.core.counting import Cell, Tally, people_of, person_code
from faceaudit.core.curves import TradeOff
from faceaudit.core.groups import ALL, NOT_GIVEN, group_of, groups_of
from faceaudit.core.metrics import Measure, Metric, errors_of
from faceaudit.core.record import AT_TARGET, MAIN, Analysis
from faceaudit.core.sweep import cells_at
from faceaudit.core.transactions import COUNTED, Transactions
from faceaudit.stats import Estimate
from faceaudit.stats.estimates import Method, widened

Ends = tuple[float, float]
"""A lenient and a strict threshold, with higher scores closer; or a rate's change at each."""


@dataclass(frozen=True, eq=False)
class GroupErrors:
    """One group's two errors, at any threshold. Thresholds here have higher scores closer."""

    errors: TradeOff
    term: str
    name: str
    sign: float
    analysis: Analysis

    def cell(self, metric: Metric, condition: str, threshold: float | None) -> Cell:
        """A metric's cell, at a threshold that is the group's own."""
        scores = self.errors.mates if metric.mated else self.errors.others
        events = scores.passing_each(math.inf if threshold is None else threshold)
        if metric.mated and not metric.is_success:
            events = scores.trials - events
        common = Measure(metric.name, self.analysis.rank if metric.by_rank else None)
        return Cell.of(
            self.analysis,
            metric,
            common if threshold is None else replace(common, threshold=self.sign * threshold + 0.0),
            self.term,
            self.name,
            Tally(scores.people, events, scores.trials),
            common=common,
            condition=condition,
            own_threshold=True,
        )

    def false_matches(self, threshold: float | None = None) -> Cell:
        """At the operating threshold, unless another is given."""
        at = self.sign * self.analysis.thresholds[0] if threshold is None else threshold
        return self.cell(errors_of(self.analysis)[1], MAIN, at)

    def at(self, target: float, condition: str) -> list[Cell]:
        """Its two errors at a ``target`` rate of false matches; none if that is not reached."""
        errors = self.errors
        if (threshold := errors.best_at(target)) is None or not errors.mates.total:
            return []
        misses, matches = (self.cell(one, condition, threshold) for one in errors_of(self.analysis))
        if misses.status or matches.status:
            return [replace(misses, status=misses.status or matches.status)]
        ends = self.ends(target, matches.estimate)
        changes = [errors.misses(end) - errors.misses(threshold) for end in ends]
        sign = -1 if misses.metric.is_success else +1
        return [_widened(misses, (sign * changes[0], sign * changes[1])), matches]

    def ends(self, target: float, seen: Estimate) -> Ends:
        """The thresholds for ``target``, had chance put the rate at either of its limits."""
        best_at = self.errors.best_at
        lenient = best_at(min(target * seen.value / seen.low, 1.0)) if seen.low else None
        strict = best_at(target * seen.value / seen.high)
        if 0 < seen.events < _FEW:  # So few scores say little of how high the next could be.
            strict = best_at(target * seen.low / seen.value)
        return -FAR if lenient is None else lenient, math.inf if strict is None else strict


_FEW = 10
FAR = float(np.finfo(np.float64).max)
"""Every score is above minus this, and an attempt with no score is not."""


def _widened(cell: Cell, changes: Ends) -> Cell:
    own = cell.estimate
    down, up = -min(*changes, 0.0), max(*changes, 0.0)
    method = Method.CHOSEN_THRESHOLD.after(own.method)
    return replace(cell, given=widened(own, down, up, method, own.value))


def parts(rows: pl.DataFrame, term: str, analysis: Analysis) -> Iterator[tuple[str, pl.DataFrame]]:
    """The rows of each group that has a name."""
    if term == ALL:
        yield ALL, rows
        return
    # One group's rows are copied at a time, since there may be tens of millions in all.
    numbered = rows.with_row_index("_at").group_by(term.split(":")).agg("_at")
    names, places = numbered.select(group_of(term), "_at")
    by_group = dict(zip(names, places, strict=True))
    for name in groups_of(rows, term, analysis.groups):
        if name != NOT_GIVEN:
            yield name, rows[by_group[name]]


def group_errors(
    transactions: Transactions, people: pl.Enum, analysis: Analysis, *where: pl.Expr
) -> Iterator[GroupErrors]:
    """Everyone's errors, and then each group's."""
    rows = transactions.by_person.table.filter(*where) if where else transactions.by_person.table
    missed = pl.col("mated") & ~transactions.within_rank(analysis.rank)
    rows = rows.select(
        pl.col("mated", "^trials$", f"^{COUNTED}$", *analysis.groups),
        pl.when(~missed).then("score"),
        _person=person_code(people).cast(pl.Int32),
    )
    for term in [ALL, *analysis.terms]:
        for name, part in parts(rows, term, analysis):
            errors = TradeOff.of(transactions, part)
            yield GroupErrors(errors, term, name, transactions.sign, analysis)


def at_rate(metric: Metric, rate: float) -> str:
    """The condition under which each group has the threshold that gives it this rate."""
    return f"{metric.name}_{rate:.6f}".rstrip("0")


def at_fixed_rates(conditions: Mapping[str, Transactions], analysis: Analysis) -> list[Cell]:
    """Each group's misses at each of the analysis's fixed rates of false matches."""
    if not analysis.fixed_rates or not (main := conditions.get(MAIN)):
        return []
    return [
        cell
        for group in group_errors(main, people_of(conditions), analysis)
        for rate in analysis.fixed_rates
        for cell in group.at(rate, at_rate(main.kind.false_match, rate))[:1]
    ]


def at_target(
    conditions: Mapping[str, Transactions], cells: Sequence[Cell], analysis: Analysis
) -> list[Cell]:
    """The misses again, with the doubt in an operating threshold that a target set."""
    miss, main = errors_of(analysis)[0], conditions.get(MAIN)
    if analysis.matched_fpir is None or not main or not miss.is_known(main):
        return []
    people = people_of(conditions)
    everyone = next(group_errors(main, people, analysis))
    ends = everyone.ends(analysis.matched_fpir, everyone.false_matches().estimate)
    moves, point = changes_to(ends, main, people, analysis), miss.at_operating_point(analysis)
    again = (
        cell if cell.status else _widened(cell, moves[cell.factor, cell.group])
        for cell in cells
        if cell.common == point and cell.condition == MAIN and not cell.within
    )
    return [replace(cell, condition=AT_TARGET) for cell in again]


def changes_to(
    ends: Ends, transactions: Transactions, people: pl.Enum, analysis: Analysis
) -> dict[tuple[str, str], Ends]:
    """How each group's headline mated rate changes, from the threshold to each end."""
    sign, metric = transactions.sign, errors_of(analysis)[0]
    at = sign * analysis.thresholds[0]
    thresholds = [sign * one for one in (min(ends[0], at), at, max(ends[1], at))]
    rates: dict[tuple[str, str], list[float]] = {}
    for cells in cells_at(transactions, people, analysis, metric, thresholds):
        for cell in cells:
            rate = cell.events.sum() / max(cell.trials.sum(), 1)
            rates.setdefault((cell.factor, cell.group), []).append(float(rate))
    return {key: (lenient - own, strict - own) for key, (lenient, own, strict) in rates.items()}
