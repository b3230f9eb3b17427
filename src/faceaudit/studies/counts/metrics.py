"""Cells from published totals, and what is left of each verdict under the worst clustering.

A row of the table is many attempts. Those of one metric, threshold and ``BREAKDOWN`` hold every
attempt once, so a cell is summed from a single breakdown.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import polars as pl

from faceaudit.core.adjusted import adjusted_cells, adjusted_for
from faceaudit.core.comparisons import COMPARISONS, comparisons_of, pairs_of
from faceaudit.core.counting import Cell, Tally, estimates_of
from faceaudit.core.gates import REQUIREMENTS, Requirement, requirements_of
from faceaudit.core.groups import ALL, group_of, groups_of
from faceaudit.core.metrics import INDEPENDENT, Measure, Metric, metrics_of
from faceaudit.core.record import MAIN, Analysis
from faceaudit.core.searches import FMR, FNMR, FPIR, TPIR
from faceaudit.core.tables import STANDARD, Workings
from faceaudit.core.transactions import Kind, Transactions
from faceaudit.stats import crowd_rate

BREAKDOWN = "_breakdown"
"""The columns that a row is split by, joined by colons."""
COHORT = "_cohort"
"""Equal for rows that may be of the same people, such as one group's at two sites."""

AT_WORST = pl.Schema(
    {
        "worst_low": pl.Float64(),
        "worst_high": pl.Float64(),
        "worst_verdict": pl.String(),
        "survives": pl.Boolean(),
    }
)
"""The last columns of the comparisons and the requirements. They are empty without ``people``."""


@dataclass(frozen=True, eq=False)
class Total(Cell):
    """A cell whose ``subjects`` are the fewest people that the rows allow, if they say."""

    worth: float | None = None
    """How many independent attempts they are worth if each person's are all alike."""


def breakdown(rows: pl.DataFrame, factors: Sequence[str]) -> pl.DataFrame | None:
    """Of one measure's rows, the coarsest that are split by ``factors``, with people if any are."""
    found = [
        (part["people"].has_nulls(), len(split), name, part)
        for (name,), part in rows.partition_by(BREAKDOWN, as_dict=True).items()
        if set(factors) <= (split := {*name.split(":"), ALL} - {""})
    ]
    return min(found, key=lambda one: one[:3])[-1] if found else None


def people_in(rows: pl.DataFrame) -> int | None:
    rows = rows.filter(pl.col("trials") > 0)
    if rows.is_empty() or rows["people"].has_nulls():
        return None
    return int(rows.group_by(COHORT).agg(pl.max("people"))["people"].sum())


def _cells(counts: Transactions, analysis: Analysis) -> Iterator[Total]:
    """Each metric at each threshold, for everyone and each group, raw and adjusted."""
    for metric in metrics_of(analysis).values():
        of_metric = counts.table.filter(metric=metric.name)
        for threshold in [*analysis.thresholds, None]:
            rows = of_metric.filter(pl.col("threshold").eq_missing(threshold))
            measure = Measure(metric.name, None, threshold)
            for term in [ALL, *analysis.terms]:
                if (part := breakdown(rows, term.split(":"))) is None:
                    continue
                raw = list(_raw(part, metric, measure, term, analysis))
                yield from raw
                finer = breakdown(rows, [*term.split(":"), *analysis.adjust_for])
                if analysis.adjust_for and finer is not None:
                    yield from _adjusted(raw, counts.with_table(finer), analysis)


def _raw(
    rows: pl.DataFrame, metric: Metric, measure: Measure, term: str, analysis: Analysis
) -> Iterator[Total]:
    for group in groups_of(rows, term, analysis.groups):
        own = rows.filter(group_of(term) == group)
        events, trials, people = int(own["events"].sum()), int(own["trials"].sum()), people_in(own)
        tally = Tally(np.array([-1]), np.array([events]), np.array([trials]))
        worth = people and min(people, trials)
        yield Total.of(analysis, metric, measure, term, group, tally, subjects=people, worth=worth)


def _adjusted(raw: list[Total], counts: Transactions, analysis: Analysis) -> Iterator[Total]:
    term = raw[0].factor
    factors = adjusted_for(term, analysis)
    rows = counts.table.drop_nulls(factors).filter(pl.col("trials") > 0)
    for cell in cast(list[Total], adjusted_cells({MAIN: counts}, raw, analysis)):
        strata = [
            (
                int(part["trials"].sum()) / int(rows["trials"].sum()),
                people_in(part.filter(group_of(term) == cell.group)),
            )
            for part in rows.partition_by(factors)
        ]
        worth = None
        if cell.worth and strata and all(people for _, people in strata):
            # Kish's size for the weights, and no more than the people, who may be in every stratum.
            worth = min(cell.worth, 1 / sum(share**2 / n for share, n in strata if n))
        yield replace(cell, worth=worth)


def _comparisons(work: Workings) -> pl.DataFrame:
    table, analysis = STANDARD["comparisons"].make(work), work.analysis
    worst = comparisons_of(pairs_of(_at_worst(work), analysis), analysis)
    measures = [Measure(*row) for row in table.select("metric", "rank", "threshold").rows()]
    return _beside(table, worst, measures, work)


def _requirements(work: Workings) -> pl.DataFrame:
    def limited(text: str) -> Measure:
        metric = Requirement.read(text).metric(metrics_of(work.analysis).values())
        assert metric is not None
        return metric.at_operating_point(work.analysis)

    table = STANDARD["requirements"].make(work)
    worst = requirements_of(estimates_of(_at_worst(work)), work.analysis)
    return _beside(table, worst, list(map(limited, table["requirement"])), work)


def _beside(
    table: pl.DataFrame, worst: pl.DataFrame, measures: list[Measure], work: Workings
) -> pl.DataFrame:
    """A table with each verdict at its worst. The same cells gave the same rows in both."""
    totals = cast(list[Total], work.cells)
    known = {(c.measure, c.condition, c.factor, c.group) for c in totals if c.worth}

    def judged(row: dict[str, Any], other: dict[str, Any], measure: Measure) -> dict[str, Any]:
        about = measure, row.get("condition", MAIN), row["factor"]
        if any((*about, row[side]) not in known for side in ("group", "versus") if side in row):
            return row
        again = {f"worst_{name}": other[name] for name in ("low", "high", "verdict")}
        return row | again | {"survives": row["verdict"] == other["verdict"]}

    rows = list(map(judged, table.to_dicts(), worst.to_dicts(), measures))
    return pl.DataFrame(rows, schema=table.schema | AT_WORST)


def _at_worst(work: Workings) -> list[Total]:
    """The cells as if each person had made a single attempt."""
    return [
        replace(cell, given=crowd_rate(cell.estimate.value * cell.worth, cell.worth))
        if cell.worth and not cell.status
        else cell
        for cell in cast(list[Total], work.cells)
    ]


class Totals(Kind):
    """A row is many attempts, which come counted and have no scores to sweep."""

    has_scores = has_every_score = False
    is_pairable = False
    tables = (
        replace(STANDARD["comparisons"], schema=COMPARISONS | AT_WORST, make=_comparisons),
        replace(STANDARD["requirements"], schema=REQUIREMENTS | AT_WORST, make=_requirements),
        replace(
            STANDARD["thresholds"],
            make=lambda work: (
                work.table("estimates").filter(condition=MAIN).drop_nulls("threshold")
            ),
        ),
    )

    def cells(self, conditions: Mapping[str, Transactions], analysis: Analysis) -> list[Cell]:
        return list(_cells(conditions[MAIN], analysis))


_METRICS = (
    replace(TPIR, definition="True positive identification rate: the share of mates found."),
    replace(
        TPIR,
        name="fnir",
        definition="False negative identification rate: the share of mates missed.",
        is_success=False,
        complement="tpir",
    ),
    FPIR,
    replace(FNMR, definition="False non-match rate: the share of mated pairs that do not match."),
    replace(FMR, definition="False match rate: the share of non-mated pairs that match."),
)
COUNTS = Totals(
    "counts",
    [
        replace(one, events=lambda *_: pl.col("events"), unit=INDEPENDENT, by_rank=False)
        for one in _METRICS
    ],
)
