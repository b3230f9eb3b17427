"""How published totals become rates.

A row of the table is many attempts. Those of one metric, threshold and ``BREAKDOWN`` hold every
attempt once, so a cell is summed from a single breakdown.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from faceaudit.core.counting import Cell, Tally
from faceaudit.core.environment import adjusted_cells, adjusted_for
from faceaudit.core.groups import ALL, NOT_GIVEN, group_of, groups_of
from faceaudit.core.metrics import (
    FMR,
    FNMR,
    FPIR,
    INDEPENDENT,
    TPIR,
    Independent,
    Measure,
    Metric,
    metrics_of,
)
from faceaudit.core.record import MAIN, Analysis, Part, Record
from faceaudit.core.tables import JOINT_SUMMARIES, STANDARD, SavedTable, Workings
from faceaudit.core.transactions import Kind, Transactions

FALSE_SHARE = "false_alert_share"
BREAKDOWN = "_breakdown"
"""The columns that a row is split by, joined by colons."""
COHORT = "_cohort"
"""Equal for rows that may be of the same people, such as one group's at two sites."""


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


def _cells(counts: Transactions, analysis: Analysis) -> Iterator[Cell]:
    """Each metric at each threshold, for everyone and each group, raw and adjusted."""
    for metric in metrics_of(analysis).values():
        of_metric = counts.table.filter(metric=metric.name)
        for threshold in [*analysis.thresholds, None]:
            rows = of_metric.filter(pl.col("threshold").eq_missing(threshold))
            measure = Measure(metric.name, None, threshold)
            for term in [ALL, *analysis.terms] if rows.height else []:
                part = breakdown(rows, term.split(":"))
                raw = list(_raw(counts.table, part, metric, measure, term, analysis))
                yield from raw
                finer = breakdown(rows, [*term.split(":"), *analysis.adjust_for])
                if analysis.adjust_for and finer is not None:
                    yield from _adjusted(raw, counts.with_table(finer), analysis)


def _raw(
    table: pl.DataFrame,
    part: pl.DataFrame | None,
    metric: Metric,
    measure: Measure,
    term: str,
    analysis: Analysis,
) -> Iterator[Cell]:
    """A cell for each group in the whole ``table``, from the ``part`` that is split by them."""
    rows = table.clear() if part is None else part
    named = [one for one in groups_of(table, term, analysis.groups) if one != NOT_GIVEN]
    for group in dict.fromkeys([*named, *groups_of(rows, term, analysis.groups)]):
        own = rows.filter(group_of(term) == group)
        events, trials, people = int(own["events"].sum()), int(own["trials"].sum()), people_in(own)
        tally = Tally(np.array([-1]), np.array([events]), np.array([trials]))
        stated = {"subjects": people, "attempts_each": _attempts_each(own)}
        yield Cell.of(analysis, metric, measure, term, group, tally, **stated)


def _attempts_each(rows: pl.DataFrame) -> float | None:
    """Attempts over people, if the rows say how many people there were."""
    people = people_in(rows)
    return people and max(int(rows["trials"].sum()) / people, 1.0)


def _adjusted(raw: list[Cell], counts: Transactions, analysis: Analysis) -> Iterator[Cell]:
    """A stratum of few people may weigh heavily, so the most clustered one is taken for all."""
    term = raw[0].factor
    factors = adjusted_for(term, analysis)
    for cell in adjusted_cells({MAIN: counts}, raw, analysis):
        own = counts.table.drop_nulls(factors).filter(
            group_of(term) == cell.group, pl.col("trials") > 0
        )
        each = [cell.attempts_each, *map(_attempts_each, own.partition_by(factors))]
        yield replace(cell, attempts_each=None if None in each else max(filter(None, each)))


class Totals(Kind):
    """A row is many attempts, which come counted and have no scores to sweep."""

    has_scores = has_every_score = False
    is_pairable = False
    tables = (
        JOINT_SUMMARIES,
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
    Metric(
        FALSE_SHARE,
        "The share of alerts that were false. It rises as fewer passers-by are on the list.",
        mated=False,
        events=None,
        by_threshold=True,
    ),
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


class PasserBy(Independent):
    """A face in a deployment's crowd. Passers-by are taken to be different people."""

    may_recur = False


def _of_a_crowd(metric: Metric) -> Metric:
    if metric.name not in ("fpir", FALSE_SHARE):
        return metric
    faces = {"trials": "faces seen", "trial": "face seen", "among": "faces seen"}
    words = metric.error and replace(metric.error, **faces)
    return replace(metric, unit=PasserBy(), error=words)


DEPLOYMENTS = Totals("deployments", [_of_a_crowd(one) for one in COUNTS.metrics])


class GroupCount(Part):
    """A group's events, published with no trials."""

    metric: str
    threshold: float | None
    factor: str
    group: str
    events: int


class CountsRecord(Record):
    """With the counts that are in no rate, and so in no transaction."""

    group_counts: list[GroupCount] = []


_GROUP_COUNTS = pl.Schema(
    {"metric": str, "threshold": float, "factor": str, "group": str, "events": int}
)


def _group_counts(work: Workings) -> pl.DataFrame:
    assert isinstance(work.record, CountsRecord)
    return pl.DataFrame([one.model_dump() for one in work.record.group_counts], _GROUP_COUNTS)


GROUP_COUNTS = SavedTable(
    "group_counts", "Counts by group that have no denominators.", _GROUP_COUNTS, _group_counts
)
