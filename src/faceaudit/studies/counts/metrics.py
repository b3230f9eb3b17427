"""Cells from published totals, and what is left of each verdict under the worst clustering.

A row of the table is many attempts. Those of one metric, threshold and ``BREAKDOWN`` hold every
attempt once, so a cell is summed from a single breakdown.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import polars as pl

from faceaudit.core.adjusted import adjusted_cells, adjusted_for
from faceaudit.core.comparisons import comparisons_of, pairs_of
from faceaudit.core.counting import Cell, estimates_of, why_withheld
from faceaudit.core.groups import ALL, group_of, groups_of
from faceaudit.core.metrics import Measure, Metric, metrics_of
from faceaudit.core.record import MAIN, Analysis
from faceaudit.core.requirements import Requirement, requirements_of
from faceaudit.core.transactions import Transactions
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
    subjects: int | None = None
    """The fewest people that the rows allow, if they say."""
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


def cells(counts: Transactions, analysis: Analysis) -> Iterator[Total]:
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
        yield Total(
            metric,
            measure,
            measure,
            MAIN,
            term,
            group,
            gallery_size=None,
            people=np.array([-1]),
            events=np.array([events]),
            trials=np.array([trials]),
            withheld=why_withheld(people or trials, term, analysis.min_group),
            set_aside=not analysis.compares(term, group),
            subjects=people,
            worth=people and min(people, trials),
        )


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


def with_worst_clustering(
    totals: Sequence[Total], comparisons: pl.DataFrame, required: pl.DataFrame, analysis: Analysis
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Both tables, with each verdict given again as if each person had made a single attempt."""
    known = {(c.measure, c.condition, c.factor, c.group) for c in totals if c.worth}
    worst = [_at_worst(cell) for cell in totals]

    def judged(row: dict[str, Any], other: dict[str, Any], measure: Measure) -> dict[str, Any]:
        about = measure, row.get("condition", MAIN), row["factor"]
        if any((*about, row[side]) not in known for side in ("group", "versus") if side in row):
            return row
        again = {f"worst_{name}": other[name] for name in ("low", "high", "verdict")}
        return row | again | {"survives": row["verdict"] == other["verdict"]}

    def limited(text: str) -> Measure:
        metric = Requirement.read(text).metric(metrics_of(analysis).values())
        assert metric is not None
        return metric.at_operating_point(analysis)

    # The same cells in the same order give the same rows in the same order.
    gaps_again = comparisons_of(pairs_of(worst, analysis), analysis) if known else comparisons
    gaps = [
        judged(row, other, Measure(row["metric"], None, row["threshold"]))
        for row, other in zip(comparisons.to_dicts(), gaps_again.to_dicts(), strict=True)
    ]
    limits_again = requirements_of(estimates_of(worst), analysis)
    limits = [
        judged(row, other, limited(row["requirement"]))
        for row, other in zip(required.to_dicts(), limits_again.to_dicts(), strict=True)
    ]
    return (
        pl.DataFrame(gaps, schema=comparisons.schema | AT_WORST),
        pl.DataFrame(limits, schema=required.schema | AT_WORST),
    )


def _at_worst(cell: Total) -> Total:
    if cell.withheld or not cell.worth:
        return cell
    return replace(cell, given=crowd_rate(cell.estimate.value * cell.worth, cell.worth))
