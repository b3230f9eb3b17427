"""From attempts to cells: the counts of each person in each group, from which all rates are made.

``Cell.of`` makes every cell of every study. It alone decides which groups are withheld, and which
are set aside.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.core.groups import ALL, EITHER, NOT_GIVEN, group_of, groups_of, in_a_group
from faceaudit.core.metrics import Measure, Metric, Unit, metrics_of
from faceaudit.core.record import ACQUIRED_ONLY, MAIN, Analysis
from faceaudit.core.transactions import ACQUIRED, Transactions
from faceaudit.stats import Estimate
from faceaudit.stats.estimates import clustered

Counts = NDArray[np.int64]


class NoEstimate(NamedTuple):
    """Why a cell has no estimate. As text, it stands in the column ``method``."""

    reason: str
    detail: str | int = ""

    def __str__(self) -> str:
        return self.reason.format(self.detail)


NO_ATTEMPTS = NoEstimate("not estimated: no attempts")
_TOO_FEW = "withheld: fewer than {} people"


def withheld(analysis: Analysis) -> NoEstimate:
    """The status of a group that is too small to be shown."""
    return NoEstimate(_TOO_FEW, analysis.min_group)


def status_of(size: int, term: str, analysis: Analysis) -> NoEstimate | None:
    """Why a group of so many people may have no rate. Everyone together is never withheld."""
    if not size:
        return NO_ATTEMPTS
    return withheld(analysis) if term != ALL and size < analysis.min_group else None


class Tally(NamedTuple):
    """Events and trials, one of each for every person."""

    people: Counts
    """Their ascending codes. A person has the same code everywhere, and nobody known is -1."""
    events: Counts
    trials: Counts

    @classmethod
    def of(cls, person: Any, events: Any, trials: Any) -> Self:
        """From rows, of which a person may have many."""
        people, place = np.unique(person, return_inverse=True)
        return cls(people, *(np.bincount(place, one).astype(np.int64) for one in (events, trials)))


@dataclass(frozen=True, eq=False)
class Cell:
    """One measure, in one group, under one condition. Make it with ``of``."""

    metric: Metric
    measure: Measure
    factor: str
    group: str
    people: Counts
    events: Counts
    trials: Counts
    size: int
    """How many people it rests on; or trials, where people are not known."""
    status: NoEstimate | None
    set_aside: bool
    """Whether its group is one that the analysis shows and does not compare."""
    common: Measure
    """The baseline's matching measure. Thresholds are matched by position, as values may differ."""
    condition: str = MAIN
    gallery_size: int | None = None
    within: tuple[str, str] | None = None
    """A second factor and its group, for a cell that only an interaction needs."""
    subjects: int | None = None
    """How many people there were, where that was stated and cannot be counted."""
    attempts_each: float | None = None
    """The attempts that each of those made."""
    shifts: Sequence[tuple[float, float]] = ()
    """Against each system before its own, how far its value would move at the most
    lenient and the strictest threshold that matches as well."""
    unlabelled: int = 0
    """The events that have no group, and may be this group's."""
    unresolved: int = 0
    """The trials that have no outcome, and may be events of this group's."""
    given: Estimate | None = None
    """An estimate that the counts alone do not give, such as an adjusted rate's."""
    effect: float = 1.0
    """What the variance is multiplied by, beyond what the counts show."""
    scored: "Cell | None" = None
    """The same cell over only the attempts that were acquired."""
    own_threshold: bool = False
    """Whether each group has a threshold of its own, so that groups meet under ``common``."""

    @classmethod
    def of(
        cls,
        analysis: Analysis,
        metric: Metric,
        measure: Measure,
        term: str,
        group: str,
        tally: Tally,
        **more: Any,
    ) -> Self:
        """The cell of these counts. ``more`` are any of the other fields."""
        size = int(tally.trials.sum())
        if metric.unit.has_people:
            tally = Tally(*(column[tally.trials > 0] for column in tally))
            size = len(tally.people)
        size = min(size, more.get("subjects") or size)
        status = status_of(size, term, analysis)
        groups = [(term, group), *filter(None, [more.get("within")])]
        set_aside = not all(analysis.compares(*one) for one in groups)
        more = {"common": measure} | more
        return cls(metric, measure, term, group, *tally, size, status, set_aside, **more)

    @property
    def has_people(self) -> bool:
        return self.metric.unit.has_people

    @property
    def is_withheld(self) -> bool:
        return self.status is not None and self.status.reason == _TOO_FEW

    @property
    def comparable(self) -> bool:
        return self.status is None and self.group != NOT_GIVEN and not self.set_aside

    @cached_property
    def estimate(self) -> Estimate:
        plain = self.given or self.metric.unit.estimate(self)
        return plain if self.effect == 1 else clustered(plain, self.effect)

    def scaled(self, by: float) -> "Cell":
        """The cell with its variance multiplied, as by clustering or in a smaller test."""
        return replace(self, effect=self.effect * by, scored=self.scored and self.scored.scaled(by))

    def without(self, part: "Cell") -> "Cell":
        """The rest of this cell's attempts, of which ``part`` holds some."""
        rest = Tally.of(
            np.concatenate([self.people, part.people]),
            np.concatenate([self.events, -part.events]),
            np.concatenate([self.trials, -part.trials]),
        )
        rest = Tally(*(column[rest.trials > 0] for column in rest))
        return replace(self, **rest._asdict(), given=None, effect=max(self.effect, part.effect))

    @property
    def key(self) -> dict[str, Any]:
        """The columns that say what a row of any table is about."""
        about = {"condition": self.condition, "factor": self.factor, "group": self.group}
        return vars(self.measure) | about

    @cached_property
    def members(self) -> int:
        """Its people as the bits of one number, so that an overlap is found at once."""
        present = np.zeros(self.people.max(initial=-1) + 1, bool)
        present[self.people] = True
        return int.from_bytes(np.packbits(present, bitorder="little"), "little")

    def over(self, people: Counts) -> Estimate:
        """Its estimate with a place for each of ``people``, so that it pairs with another."""
        if len(people) == len(self.people):
            return self.estimate
        own, (events, trials) = self.estimate.counts, np.zeros((2, len(people)))
        places = np.searchsorted(people, self.people)
        events[places], trials[places] = own.events, own.trials
        return replace(self.estimate, counts=replace(own, events=events, trials=trials))


def people_of(conditions: Mapping[str, Transactions]) -> pl.Enum:
    """Everyone's id, in the order of their codes."""
    subjects = pl.concat([one.by_person.table["subject"].unique() for one in conditions.values()])
    return pl.Enum(subjects.unique().drop_nulls().cast(pl.String).sort())


def groups_in(conditions: Mapping[str, Transactions], analysis: Analysis) -> pl.DataFrame:
    """Every mix of groups that an attempt, or one side of a pair, has under any condition."""
    factors = list(analysis.groups)
    sides = [
        one.table.select(pl.col(prefix + factor).alias(factor) for factor in factors).unique()
        for one in conditions.values()
        for prefix in one.kind.people.values()
    ]
    return pl.concat(sides).select(pl.all().cast(pl.String).replace(EITHER, None)).unique()


def person_code(people: pl.Enum, column: str = "subject") -> pl.Expr:
    """Each row's person, or -1 for nobody known."""
    code = pl.col(column).cast(pl.String).cast(people).to_physical()
    return code.cast(pl.Int64).fill_null(-1)


class Summed(NamedTuple):
    """One measure's counts, with a place for each row of the ``Sums`` that holds it."""

    metric: Metric
    measure: Measure
    common: Measure
    events: Counts
    trials: Counts
    unresolved: Counts | None


@dataclass(frozen=True, eq=False)
class Sums:
    """Attempts summed as finely as any term needs: for each person in each mix of groups."""

    keys: pl.DataFrame
    """The column ``_person``, and one for each factor."""
    measures: Sequence[Summed]
    gallery_size: Mapping[bool, int | None]
    """That of the mated rows, and that of the others."""
    groups: pl.DataFrame
    """Every mix of groups in the data. Each group has a cell, even if it has no rows here."""

    def cells(
        self,
        analysis: Analysis,
        term: str,
        condition: str = MAIN,
        within: tuple[str, str] | None = None,
    ) -> Iterator[list[Cell]]:
        """For each measure, the cells of a term's groups."""
        keys = self.keys.with_row_index("_row").filter(in_a_group(term))
        keys = keys.filter(group_of(within[0]) == within[1]) if within else keys
        present = groups_of(keys, term, analysis.groups)
        if keys.is_empty() and (within or term == ALL):
            return
        every = present if within else groups_of(self.groups, term, analysis.groups)
        groups = [*(one for one in every if one != NOT_GIVEN), *{NOT_GIVEN} & set(present)]
        if not groups:
            return
        rows = keys["_row"].to_numpy()
        group = keys.select(group_of(term).cast(pl.Enum(groups)).to_physical()).to_series()
        # One place for each person in each group, with the groups end to end.
        person = keys["_person"].to_numpy() + 1
        width = int(person.max(initial=0)) + 1
        codes, place = np.unique(
            group.to_numpy().astype(np.int64) * width + person, return_inverse=True
        )
        starts = np.searchsorted(codes, width * np.arange(1, len(groups)))

        def split(values: Counts) -> list[Counts]:
            return np.split(np.bincount(place, values[rows]).astype(np.int64), starts)

        people = np.split(codes % width - 1, starts)
        for metric, measure, common, events, trials, unresolved in self.measures:
            about = {"common": common, "condition": condition, "within": within}
            about |= {"gallery_size": self.gallery_size[metric.mated]}
            tallies = list(map(Tally, people, split(events), split(trials)))
            if metric.unit.once_a_person:
                tallies = [Tally(p, (e == t).astype(np.int64), np.sign(t)) for p, e, t in tallies]
            unknown = [0] * len(groups)
            if unresolved is not None:
                unknown = [int(own.sum()) for own in split(unresolved)]
            cells = [
                Cell.of(analysis, metric, measure, term, name, tally, **about, unresolved=n)
                for name, tally, n in zip(groups, tallies, unknown, strict=True)
            ]
            yield list(metric.unit.together(cells))


def count(conditions: Mapping[str, Transactions], analysis: Analysis) -> list[Cell]:
    """Every measure under every condition, for everyone and for each group."""
    people, cells = people_of(conditions), list[Cell]()
    groups = groups_in(conditions, analysis)
    for condition, transactions in conditions.items():
        by_unit: dict[Unit, list[Metric]] = defaultdict(list)
        for metric in metrics_of(analysis.under(condition)).values():
            by_unit[metric.unit] += [metric] if metric.events else []
        repeats: list[Cell] = []
        # Metrics of one unit are counted together, over the rows that are trials of any of them.
        for metrics in by_unit.values():
            rows = transactions.by_person
            wanted = _wanted(metrics, rows, analysis, condition)
            if len({metric.mated for metric in metrics}) == 1:
                rows = rows.with_table(rows.table.filter(metrics[0].rows))
            scored = {}
            if condition in analysis.primary_conditions:
                known = {m for m in metrics if m.has_acquired_only and m.is_known(rows, "acquired")}
                again = [one for one in wanted if one[0] in known]
                found = _cells(rows, people, groups, analysis, again, ACQUIRED_ONLY)
                scored = {(one.measure, one.factor, one.group, one.within): one for one in found}
            cells += [
                replace(one, scored=scored.get((one.measure, one.factor, one.group, one.within)))
                for one in _cells(rows, people, groups, analysis, wanted, condition)
            ]
            repeats += scored.values() if condition == MAIN else ()
        cells += repeats
    return cells


Wanted = list[tuple[Metric, Measure, Measure]]
"""Measures to count, each after its metric and before the baseline's matching measure."""


def _wanted(
    metrics: list[Metric], transactions: Transactions, analysis: Analysis, condition: str
) -> Wanted:
    own = analysis.under(condition)
    matching: dict[float | None, float] = dict(
        zip(own.thresholds, analysis.thresholds, strict=False)
    )
    # Systems meet at their own operating points. A variant with no threshold has no such point.
    meets = own.thresholds or condition in analysis.primary_conditions

    wanted: Wanted = []
    for metric in (one for one in metrics if one.is_known(transactions)):
        point, common_point = (metric.at_operating_point(one) for one in (own, analysis))
        for measure in metric.measures(transactions, own.rank):
            common = replace(measure, threshold=matching.get(measure.threshold))
            if meets and metric.error and measure == point:
                wanted.append((metric, measure, common_point))
            elif not (meets and metric.error and common == common_point):  # That place is taken.
                wanted.append((metric, measure, common))
    return wanted


def _cells(
    transactions: Transactions,
    people: pl.Enum,
    groups: pl.DataFrame,
    analysis: Analysis,
    wanted: Wanted,
    condition: str,
) -> Iterator[Cell]:
    """The cells of each term, and then those within each factor that a gap may change with."""
    if not wanted:
        return
    sums = _sums(
        transactions, people, groups, analysis, wanted, acquired_only=condition == ACQUIRED_ONLY
    )
    of_people = wanted[0][0].unit.once_a_person
    slices: list[tuple[str, tuple[str, str] | None]] = [
        (term, None)
        for term in [ALL, *analysis.terms]
        if not of_people or term == ALL or analysis.is_personal(term)
    ]
    if condition == MAIN and not of_people:
        slices += [
            (term, (across, level))
            for term, across in analysis.crossed
            if across in analysis.groups
            for level in groups_of(sums.keys, across, analysis.groups)
        ]
    for term, within in slices:
        for cells in sums.cells(analysis, term, condition, within):
            yield from cells


def _sums(
    transactions: Transactions,
    people: pl.Enum,
    groups: pl.DataFrame,
    analysis: Analysis,
    wanted: Wanted,
    *,
    acquired_only: bool,
) -> Sums:
    columns: dict[str, pl.Expr] = {}
    for i, (metric, measure, _) in enumerate(wanted):
        rows, unit = metric.rows & ACQUIRED if acquired_only else metric.rows, metric.unit
        counts = (
            metric.counted(transactions, measure),
            unit.trials(transactions, measure),
            unit.unresolved(transactions, measure),
        )
        columns |= {
            f"_{i}.{j}": pl.when(rows).then(each).sum().cast(pl.Int64)
            for j, each in enumerate(counts)
            if each is not None
        }
    sums = transactions.table.lazy().group_by("subject", *analysis.groups).agg(**columns).collect()
    summed: dict[str, Any] = {name: sums[name].to_numpy() for name in columns}
    return Sums(
        sums.select(*analysis.groups, _person=person_code(people)),
        [
            Summed(*about, summed[f"_{i}.0"], summed[f"_{i}.1"], summed.get(f"_{i}.2"))
            for i, about in enumerate(wanted)
        ],
        gallery_sizes(transactions),
        groups,
    )


def gallery_sizes(transactions: Transactions) -> dict[bool, int | None]:
    """The largest gallery that mated rows met, and the largest that the others did."""
    return dict(transactions.table.group_by("mated").agg(pl.max("gallery_size")).iter_rows())


ESTIMATES = pl.Schema(
    {
        **dict.fromkeys(["metric", "condition", "factor", "group"], pl.String()),
        "rank": pl.Int64(),
        "threshold": pl.Float64(),
        **dict.fromkeys(["gallery_size", "events", "trials", "subjects"], pl.Int64()),
        **dict.fromkeys(["value", "low", "high"], pl.Float64()),
        "method": pl.String(),
    }
)
ESTIMATE_KEY = ["metric", "condition", "factor", "group", "rank", "threshold"]
"""The columns that tell one estimate from another."""


def estimates_of(cells: Iterable[Cell]) -> pl.DataFrame:
    """The table with one row for each cell."""
    return pl.DataFrame([_row(cell) for cell in cells], schema=ESTIMATES)


def _row(cell: Cell) -> dict[str, Any]:
    metric = cell.metric
    row = cell.key | {"gallery_size": cell.gallery_size} | metric.unit.counts(cell)
    if cell.status:
        return row | {"method": str(cell.status)}
    shown = ("events", "value", "low", "high", "method")
    row |= {name: getattr(cell.estimate, name) for name in shown}
    # An equal error rate, say, is no share of one count, though its people and threshold are known.
    return row if metric.events or metric.is_success else row | {"events": None, "trials": None}
