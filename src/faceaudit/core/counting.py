"""Counts for each person in each group: the one step from attempts to statistics.

The table of estimates: one row for each cell of the tally.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.core.groups import ALL, NOT_GIVEN, group_of, groups_of
from faceaudit.core.metrics import Measure, Metric, metrics_of
from faceaudit.core.record import ACQUIRED_ONLY, MAIN, METHODS, SYSTEM, Analysis
from faceaudit.core.transactions import ACQUIRED, Transactions
from faceaudit.stats import Estimate, crowd_rate
from faceaudit.stats.estimates import by_first_methods, share_of_known

Counts = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Cell:
    """One measure, in one group, under one condition."""

    metric: Metric
    measure: Measure
    common: Measure
    """The baseline's matching measure. Thresholds are matched by position, as values may differ."""
    condition: str
    factor: str
    group: str
    gallery_size: int | None
    people: Counts
    """Ascending codes of the people with a trial; the same person has the same code everywhere."""
    events: Counts
    trials: Counts
    withheld: str | None
    """Why there is no estimate, if there is none."""
    within: tuple[str, str] | None = None
    """A second factor and its group, for a cell that only an interaction needs."""
    unsure: int = 0
    """For a crowd, which has totals and no ``people``: the false alerts that have no group."""
    methods: int = METHODS
    given: Estimate | None = None
    """An estimate that the counts alone do not give, such as an adjusted rate's."""
    unresolved: int = 0
    """The alerts that have no outcome, and may be this group's."""
    own_threshold: bool = False
    """Whether each group has a threshold of its own, so that groups meet under ``common``."""
    set_aside: bool = False
    """Whether its group is one that the analysis shows and does not compare."""

    @property
    def of_crowd(self) -> bool:
        return self.metric.has_no_people

    @property
    def comparable(self) -> bool:
        return self.withheld is None and self.group != NOT_GIVEN and not self.set_aside

    @cached_property
    def estimate(self) -> Estimate:
        if self.given:
            return self.given
        if self.metric.of_alerts:
            totals = int(self.events.sum()), int(self.trials.sum())
            if self.metric.unit == "alert":
                return share_of_known(*totals, self.unsure + self.unresolved)
            found = crowd_rate(*totals, self.unsure, self.unresolved)
        else:
            found = self.metric.estimator(self.events, self.trials)
        return found if self.methods > 1 else by_first_methods(found)

    @cached_property
    def members(self) -> int:
        """Its people as the bits of one number, so that an overlap is found at once."""
        present = np.zeros(self.people.max(initial=-1) + 1, bool)
        present[self.people] = True
        return int.from_bytes(np.packbits(present, bitorder="little"), "little")

    def over(self, people: Counts) -> Estimate:
        if len(people) == len(self.people):
            return self.estimate
        own, (events, trials) = self.estimate.counts, np.zeros((2, len(people)))
        places = np.searchsorted(people, self.people)
        events[places], trials[places] = own.events, own.trials
        return replace(self.estimate, counts=replace(own, events=events, trials=trials))


Wanted = list[tuple[Metric, Measure, Measure]]
"""Measures to count, each after its metric and before the baseline's matching measure."""


def tally(conditions: Mapping[str, Transactions], analysis: Analysis) -> list[Cell]:
    """Every measure under every condition, for everyone and for each group."""
    people = people_of(conditions)
    conditions = {name: one.counted for name, one in conditions.items()}
    cells: list[Cell] = []
    for condition, transactions in conditions.items():
        metrics = [m for m in metrics_of(analysis.under(condition)).values() if m.is_tallied]
        repeats = []
        # Metrics of one unit are counted together, over the rows that are trials of any of them.
        for unit in dict.fromkeys(metric.unit for metric in metrics):
            alike = [metric for metric in metrics if metric.unit == unit]
            if not (wanted := _wanted(alike, transactions, analysis, condition)):
                continue
            rows = transactions
            if len({metric.mated for metric in alike}) == 1:
                rows = transactions.with_table(transactions.table.filter(alike[0].rows))
            found = _cells(rows, people, analysis, wanted, condition)
            cells += with_crowds(found, analysis) if alike[0].of_alerts else found
            if condition == MAIN:
                known = {m for m in alike if m.has_acquired_only and m.is_known(rows, "acquired")}
                again = [(metric, at, at) for metric, at, _ in wanted if metric in known]
                repeats += list(_cells(rows, people, analysis, again, ACQUIRED_ONLY))
        cells += repeats
    return cells


def people_of(conditions: Mapping[str, Transactions]) -> pl.Enum:
    """Everyone's id, in the order of their codes."""
    subjects = pl.concat([one.counted.table["subject"].unique() for one in conditions.values()])
    return pl.Enum(subjects.unique().drop_nulls().cast(pl.String).sort())


def person_code(people: pl.Enum, column: str = "subject") -> pl.Expr:
    """Each row's person, or -1 for a crowd."""
    code = pl.col(column).cast(pl.String).cast(people).to_physical()
    return code.cast(pl.Int64).fill_null(-1)


def _wanted(
    metrics: list[Metric], transactions: Transactions, analysis: Analysis, condition: str
) -> Wanted:
    own = analysis.under(condition)
    matching: dict[float | None, float] = dict(
        zip(own.thresholds, analysis.thresholds, strict=False)
    )

    # Systems meet at their own operating points. A variant with no threshold has no such point.
    meets = own.thresholds or analysis.axis == SYSTEM or analysis.methods == 1

    def common(metric: Metric, measure: Measure) -> Measure:
        if meets and metric.error and measure == metric.at_operating_point(own):
            return metric.at_operating_point(analysis)
        return replace(measure, threshold=matching.get(measure.threshold))

    return [
        (metric, measure, common(metric, measure))
        for metric in metrics
        if metric.is_known(transactions)
        for measure in metric.measures(transactions, own.rank)
    ]


def _cells(
    transactions: Transactions, people: pl.Enum, analysis: Analysis, wanted: Wanted, condition: str
) -> Iterator[Cell]:
    if not wanted:
        return
    # The attempts are summed once, as finely as any term needs; each term then sums those sums.
    finest = _sums(transactions, analysis, wanted, acquired_only=condition == ACQUIRED_ONLY)
    finest = finest.with_columns(_person=person_code(people))

    of_people = wanted[0][0].unit == "person"
    slices: list[tuple[str, tuple[str, str] | None, pl.DataFrame]] = [
        (term, None, finest)
        for term in [ALL, *analysis.terms]
        if not of_people or term == ALL or analysis.is_personal(term)
    ]
    if condition == MAIN and not of_people:
        slices += [
            (term, (across, level), finest.filter(group_of(across) == level))
            for term, across in analysis.crossed
            if across in analysis.groups
            for level in groups_of(finest, across, analysis.groups)
        ]

    sizes = transactions.table.group_by("mated").agg(pl.col("gallery_size").max())
    gallery = dict(sizes.iter_rows())
    for term, within, sums in slices:
        by_group = (
            sums.group_by(group_of(term).alias("_group"), "_person")
            .agg(pl.col(r"^_(events|trials|open)\d+$").sum().cast(pl.Int64))
            .sort("_person")
            .partition_by("_group", as_dict=True)
        )
        for (i, (metric, measure, common)), group in product(
            enumerate(wanted), groups_of(sums, term, analysis.groups)
        ):
            person, events, trials = (
                by_group[group,][name].to_numpy()
                for name in ("_person", f"_events{i}", f"_trials{i}")
            )
            tried = (trials > 0) | (person < 0)
            size = trials.sum() if metric.unit == "independent" else tried.sum()
            if of_people:
                events, trials = (events == trials).astype(np.int64), np.sign(trials)
            yield Cell(
                metric,
                measure,
                common,
                condition,
                term,
                group,
                gallery[metric.mated],
                person[tried],
                events[tried],
                trials[tried],
                why_withheld(int(size), term, analysis.min_group),
                within,
                methods=analysis.methods,
                unresolved=int(by_group[group,][f"_open{i}"].sum()) if metric.of_alerts else 0,
                set_aside=not analysis.compares(term, group)
                or (within is not None and not analysis.compares(*within)),
            )


def _sums(
    transactions: Transactions, analysis: Analysis, wanted: Wanted, *, acquired_only: bool
) -> pl.DataFrame:
    """Each measure's events and trials, for each person in each combination of groups."""
    columns = {}
    for i, (metric, measure, _) in enumerate(wanted):
        counted = metric.rows & ACQUIRED if acquired_only else metric.rows
        columns[f"_trials{i}"] = (
            pl.when(counted).then(metric.trials_at(transactions, measure)).sum()
        )
        if metric.of_alerts:
            columns[f"_open{i}"] = (counted & metric.unresolved(transactions, measure)).sum()
        columns[f"_events{i}"] = pl.when(counted).then(metric.events(transactions, measure)).sum()
    return transactions.table.lazy().group_by("subject", *analysis.groups).agg(**columns).collect()


def with_crowds(totals: Iterable[Cell], analysis: Analysis) -> Iterator[Cell]:
    """Cells of false alerts over crowd passes. Either may lack a group where the other has one."""
    families: dict[object, list[Cell]] = defaultdict(list)
    for cell in totals:
        families[cell.measure, cell.factor, cell.within].append(cell)
    for family in families.values():
        alerts = {cell.group: int(cell.events.sum()) for cell in family}
        unsure = alerts.get(NOT_GIVEN, 0)
        ungrouped = [cell for cell in family if cell.group == NOT_GIVEN]
        if of_share := family[0].metric.unit == "alert":
            unsure = sum(int(cell.trials.sum()) for cell in ungrouped)
        for cell in family:
            crowd = int(cell.trials.sum())
            why: str | None
            if of_share and (not crowd or cell.group == NOT_GIVEN):
                why = f"not estimated: no {'group' if crowd else 'alert with an outcome'}"
            elif of_share:
                why = why_withheld(crowd, cell.factor, analysis.min_group)
            elif not crowd:
                why = "not estimated: no count of this crowd"
            elif alerts[cell.group] > crowd:
                why = "not estimated: more false alerts than crowd"
            elif cell.group == NOT_GIVEN or 0 < unsure == sum(alerts.values()):
                why = "not estimated: review gave no groups"
            else:
                why = why_withheld(crowd, cell.factor, analysis.min_group)
            unresolved = sum(one.unresolved for one in {cell, *ungrouped})
            yield replace(cell, withheld=why, unsure=unsure, unresolved=unresolved)


def why_withheld(people: int, term: str, min_group: int) -> str | None:
    if not people:
        return "not estimated: no attempts"
    if term != ALL and people < min_group:
        return f"withheld: fewer than {min_group} people"
    return None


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


def estimates_of(cells: Iterable[Cell]) -> pl.DataFrame:
    return pl.DataFrame([_row(cell) for cell in cells], schema=ESTIMATES)


def key_of(cell: Cell) -> dict[str, Any]:
    """The columns that say what a row of any table is about."""
    return {
        **vars(cell.measure),
        "condition": cell.condition,
        "factor": cell.factor,
        "group": cell.group,
    }


def _row(cell: Cell) -> dict[str, Any]:
    row = key_of(cell) | {
        "gallery_size": cell.gallery_size,
        "trials": int(cell.trials.sum()) // cell.metric.sides,
        "subjects": len(cell.people),
    }
    if cell.metric.unit in ("independent", "alert"):
        row["subjects"] = None
    if cell.metric.unit == "crowd":
        row["trials"] = row["subjects"] = row["trials"] or None
        if cell.withheld and not cell.withheld.startswith("withheld"):
            row["events"] = int(cell.events.sum())
    if cell.withheld:
        return row | {"method": cell.withheld}
    shown = ("events", "value", "low", "high", "method")
    row |= {name: getattr(cell.estimate, name) for name in shown}
    # Such a value is no share of one count, though its people and threshold are known.
    return (
        row
        if cell.metric.is_tallied or cell.metric.is_success
        else row | {"events": None, "trials": None}
    )
