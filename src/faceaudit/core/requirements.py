"""Limits on rates: reading them, judging them by their intervals, and what would show one.

A limit is a number, as in ``fnir<=0.05``; or is set by everyone's rate, as in
``fnmr<=1.25*overall``; or by the first result of a comparison, as in ``fnmr<=baseline+0.02``.
"""

import math
import operator
import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property, partial
from typing import NamedTuple, Self

import polars as pl

from faceaudit.core.comparisons import aligned, threshold_doubt
from faceaudit.core.counting import Cell
from faceaudit.core.groups import ALL, NOT_GIVEN, with_axis
from faceaudit.core.metrics import Measure, Metric, metrics_of
from faceaudit.core.record import AT_TARGET, MAIN, Analysis
from faceaudit.stats.mover import NO_FURTHER, SignedSum

REQUIREMENTS = pl.Schema(
    {
        **dict.fromkeys(["requirement", "factor", "group"], pl.String()),
        **dict.fromkeys(["value", "low", "high"], pl.Float64()),
        "verdict": pl.String(),
    }
)


_HOLDS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt}


_SPELLINGS = {"=<": "<=", "=>": ">="} | dict.fromkeys("≤≦⩽", "<=") | dict.fromkeys("≥≧⩾", ">=")


_NUMBER = r"(?:\d{1,20}[.,]?\d{0,30}|[.,]\d{1,30})(?:e[-+]?\d\d?)?"
_FORM = re.compile(
    rf"(?P<rate>[a-z_]+)(?P<sign>[<>]=?|=[<>]|[≤≦⩽≥≧⩾])"
    rf"(?:(?:(?P<times>{_NUMBER})[*x\N{{MULTIPLICATION SIGN}}]?)?(?P<of>overall|baseline)"
    rf"(?:\*(?P<times_after>{_NUMBER}))?(?=$|[-+]))?"
    rf"(?:(?P<limit>(?(of)[-+]){_NUMBER})(?P<per_cent>%?)|(?(of)|(?!)))"
)

OVERALL, BASELINE = "overall", "baseline"


@dataclass(frozen=True)
class Requirement:
    """That ``rate``, less ``times`` the rate that it is set ``against``, keeps to ``limit``."""

    rate: str
    sign: str
    limit: Decimal
    against: str | None = None
    times: Decimal = Decimal(1)

    @classmethod
    def read(cls, text: str) -> Self:
        """From text as a person types it. Raises ValueError, with the fix."""
        plain = unicodedata.normalize("NFKC", text).lower().strip().strip("\"'“”")
        plain = re.sub(r"(?<=\D)\s+|\s+(?=\D)", "", plain.replace("\N{MINUS SIGN}", "-"))
        if not (found := _FORM.fullmatch(plain)) or (found["times"] and found["times_after"]):
            raise ValueError(
                'Write one rate, then <=, <, >= or >, then a number, in quotes: "fnir<=0.05". In '
                'place of the number you may write the likes of "1.25*overall" or "baseline+0.02"'
            )
        limit, times = (
            Decimal(number.replace(",", "."))
            for number in (found["limit"] or "0", found["times"] or found["times_after"] or "1")
        )
        limit = limit.scaleb(-2 if found["per_cent"] else 0).normalize()
        sign = _SPELLINGS.get(found["sign"], found["sign"])
        return cls(found["rate"], sign, limit, found["of"], times.normalize())

    def __str__(self) -> str:
        if not self.against:
            return f"{self.rate}{self.sign}{self.limit:f}"
        times = "" if self.times == 1 else f"{self.times:f}*"
        return f"{self.rate}{self.sign}{times}{self.against}{f'{self.limit:+f}' * bool(self.limit)}"

    def metric(self, metrics: Iterable[Metric]) -> Metric | None:
        """The one that it limits, or whose complement it limits."""
        found = (one for one in metrics if self.rate in (one.name, one.complement))
        return min(found, key=lambda one: one.name != self.rate, default=None)

    def metric_in(self, analysis: Analysis) -> Metric:
        """The same, for a requirement that an analysis has accepted."""
        if (metric := self.metric(metrics_of(analysis).values())) is None:
            raise ValueError(f"This analysis has no {self.rate}.")
        return metric

    def verdict(self, low: float | None, high: float | None) -> str:
        if low is None or high is None:
            return "not_shown"
        ends = [_HOLDS[self.sign](end, float(self.limit)) for end in (low, high)]
        return "met" if all(ends) else "not_shown" if any(ends) else "not_met"


class Judgement(NamedTuple):
    """The last columns of a row. For a relative limit, ``value`` is the excess of the rate."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: str = "not_shown"


@dataclass(frozen=True, eq=False)
class Limit:
    """One requirement, as it bears on one group."""

    required: Requirement
    factor: str
    group: str
    cell: Cell | None
    """None where the group lacks the rate."""
    against: Cell | None = None
    """Everyone's cell, or the group's own in the first result."""

    @cached_property
    def judgement(self) -> Judgement:
        found = self._judged(self.cell, self.against)
        # An attempt with no score cannot match, so a limit must hold among the others too.
        if self.cell and self.cell.scored and not self.cell.metric.mated:
            scored = self._judged(self.cell.scored, self.against and self.against.scored)
            if found.verdict == "met" != scored.verdict or scored.value is None:
                return scored
        return found

    def _judged(self, cell: Cell | None, against: Cell | None) -> Judgement:
        required = self.required
        cells = [cell, against] if required.against else [cell]
        if cell is None or any(one is None or one.status for one in cells):
            return Judgement()
        if any(one and math.isinf(one.effect) for one in cells):
            return Judgement()
        value, low, high = _excess(required, cell, against)
        if required.rate == cell.metric.complement:
            whole = 1 - float(required.times) * bool(required.against)
            value, low, high = whole - value, whole - high, whole - low
            if not required.against:  # From the counts, so that 5 of 100 is 0.05 to the last bit.
                value = (cell.estimate.trials - cell.estimate.events) / cell.estimate.trials
        return Judgement(value, low, high, required.verdict(low, high))

    def changed(self, change: Callable[[Cell], Cell]) -> "Limit":
        """The same limit, with ``change`` made to each of its cells."""
        cell, against = (one and change(one) for one in (self.cell, self.against))
        return replace(self, cell=cell, against=against)


def _excess(required: Requirement, cell: Cell, against: Cell | None) -> tuple[float, float, float]:
    """A cell's rate, less any multiple of another's, with its 95% limits (MOVER)."""
    times = float(required.times)
    if against is None:
        own = cell.estimate
        down, up, _ = threshold_doubt([cell], [1], earlier=0)
        low = own.value - math.hypot(own.value - own.low, down) if down else own.low
        high = own.value + math.hypot(own.high - own.value, up) if up else own.high
        return own.value, max(low, 0.0), min(high, 1.0) if up else high
    cells, weights = [cell, against], [1, -times]
    if required.against == OVERALL:
        # Everyone's rate is a weighted sum of the group's and the rest's.
        share = float(cell.trials.sum() / against.trials.sum())
        cells, weights = [cell, against.without(cell)], [1 - times * share, -times * (1 - share)]
        cells, weights = (cells, weights) if share < 1 else (cells[:1], weights[:1])
    estimates, paired = aligned(cells)
    further = NO_FURTHER if required.against == OVERALL else threshold_doubt(cells, weights)
    excess = SignedSum(estimates, weights, paired, further=further)
    return excess.value, *excess.interval()


def limits_of(cells: Sequence[Cell], analysis: Analysis) -> list[Limit]:
    """Each requirement at the operating point, for everyone and each group of a primary term.

    In a comparison these are of each result after the first.
    """
    if not analysis.requirements:
        return []
    by_key = {(c.common, c.condition, c.factor, c.group): c for c in cells if not c.own_threshold}
    groups = {
        term: list(dict.fromkeys(cell.group for cell in cells if cell.factor == term)) or [ALL]
        for term in [ALL, *analysis.primary]
    }
    first, *later = analysis.primary_conditions
    return [
        limit
        for required in map(Requirement.read, analysis.requirements)
        for condition in later or [first]
        for term, names in groups.items()
        for limit in _limits(required, condition, term, names, by_key, analysis)
    ]


def _limits(
    required: Requirement,
    condition: str,
    term: str,
    groups: list[str],
    cells: Mapping[tuple[Measure, str, str, str], Cell],
    analysis: Analysis,
) -> Iterator[Limit]:
    """One for each of a term's groups, whether or not it has this rate."""
    metric = required.metric_in(analysis)
    if metric.unit.once_a_person and term != ALL and not analysis.is_personal(term):
        return  # A rate of people has no value for an occasion, such as light.
    if required.against == OVERALL and term == ALL:
        return
    at = metric.at_operating_point(analysis) if metric.by_threshold else Measure(metric.name)
    for group in groups:
        cell, against = cells.get((at, condition, term, group)), None
        if required.against == OVERALL:
            against = cells.get((at, condition, ALL, ALL))
        elif required.against == BASELINE:
            against = cells.get((at, analysis.baseline, term, group))
        else:  # A threshold that the data chose adds to the doubt in the misses.
            cell = cells.get((at, AT_TARGET, term, group), cell)
        if cell or group != NOT_GIVEN:
            named = with_axis(term, group, analysis.axis, condition)
            yield Limit(required, *(term, group) if condition == MAIN else named, cell, against)


def requirements_of(limits: Iterable[Limit]) -> pl.DataFrame:
    rows = [(str(one.required), one.factor, one.group, *one.judgement) for one in limits]
    return pl.DataFrame(rows, schema=REQUIREMENTS, orient="row")


def terms_with_groups(requirements: pl.DataFrame, analysis: Analysis) -> set[str]:
    """The terms that have a row for some label that names a group."""
    rows = requirements.select("factor", "group").rows()
    return {term for term, group in rows if analysis.compares(term, group)}


def closing(requirements: pl.DataFrame, analysis: Analysis) -> pl.DataFrame:
    """The rows of the requirements that close the gate.

    A label that names no group does so only when ``not_met``, unless its factor has no other.
    """
    rows = requirements.select("factor", "group", "verdict").rows()
    with_groups = terms_with_groups(requirements, analysis)
    closes = [
        verdict == "not_met"
        or term not in with_groups
        or (verdict != "met" and analysis.compares(term, group))
        for term, group, verdict in rows
    ]
    return requirements.filter(pl.Series(closes, dtype=pl.Boolean))


REMEDIES = pl.Schema(
    {
        **dict.fromkeys(["requirement", "factor", "group"], pl.String()),
        **dict.fromkeys(["threshold", "threshold_for_all"], pl.Float64()),
        **dict.fromkeys(["trials", "trials_needed"], pl.Int64()),
    }
)
_MOST_TIMES = 10_000
"""No test that is so many times larger is worth naming."""


def remedies_of(
    limits: Sequence[Limit], sweep: Sequence[list[Cell]], analysis: Analysis
) -> pl.DataFrame:
    """What would show each limit that closes the gate.

    ``threshold`` is the nearest of the sweep at which these data meet it for this group, and
    ``threshold_for_all`` the nearest at which they meet it for every group. ``trials_needed`` is
    how many would meet it, if they went as these did.
    """
    closed = {row[:3] for row in closing(requirements_of(limits), analysis).rows()}
    at_threshold: dict[float, list[Cell]] = defaultdict(list)
    for swept in (one for cells in sweep for one in cells if closed):
        at_threshold[swept.measure.threshold or 0.0].append(swept)
    tables = {
        at: requirements_of(limits_of(cells, analysis.model_copy(update={"thresholds": [at]})))
        for at, cells in sorted(
            at_threshold.items(), key=lambda item: abs(item[0] - (analysis.threshold or 0))
        )
        if at != analysis.threshold
    }
    met = {at: {row[:3] for row in one.filter(verdict="met").rows()} for at, one in tables.items()}
    unmet = {at: set(closing(one, analysis)["requirement"]) for at, one in tables.items()}
    rows = []
    for limit in limits:
        if (key := (str(limit.required), limit.factor, limit.group)) not in closed:
            continue
        cell = limit.cell
        # The sweep does not count the scored attempts apart, so it cannot speak for those.
        by_scored = (
            cell
            and cell.scored
            and not cell.metric.mated
            and cell.scored.trials.sum() < cell.trials.sum()
        )
        own = [at for at in tables if key in met[at] and not by_scored]
        for_all = (at for at in own if key[0] not in unmet[at])
        trials = cell and int(cell.trials.sum()) // cell.metric.unit.sides
        times = _times_larger(limit)
        needed = math.ceil(times * trials) if times and trials else None
        rows.append((*key, next(iter(own), None), next(for_all, None), trials, needed))
    return pl.DataFrame(rows, schema=REMEDIES, orient="row")


def _times_larger(limit: Limit) -> float | None:
    """How much larger a test with the same rates would have to be, to within 2%."""

    def is_met(step: int) -> bool:
        return limit.changed(partial(Cell.scaled, by=1.02**-step)).judgement.verdict == "met"

    steps = range(1, int(math.log(_MOST_TIMES, 1.02)))
    if limit.judgement.verdict != "not_shown" or not is_met(steps[-1]):
        return None
    return float(1.02 ** steps[bisect_left(steps, True, key=is_met)])
