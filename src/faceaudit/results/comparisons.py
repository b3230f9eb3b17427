"""The table of comparisons: every pair of groups, corrected for their number and judged."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from faceaudit.results.estimates import key_of
from faceaudit.results.groups import ALL
from faceaudit.results.measures import headline
from faceaudit.results.record import MAIN, Analysis, Unsettled
from faceaudit.results.tally import Cell
from faceaudit.stats import Estimate, contrast, holm, people_to_settle, verdict

_NUMBERS = ["difference", "low", "high", "ratio", "ratio_low", "ratio_high", "p"]

COMPARISONS = pl.Schema(
    {
        **dict.fromkeys(["metric", "condition", "factor", "group", "versus"], pl.String()),
        "rank": pl.Int64(),
        **dict.fromkeys(["threshold", *_NUMBERS, "p_adjusted"], pl.Float64()),
        "primary": pl.Boolean(),
        "verdict": pl.String(),
    }
)

RATIO_METRICS = ("fpir", "selectivity")
"""False matches are rare, so their margin is a ratio; that of the other metrics is a difference."""


def comparisons_of(cells: Sequence[Cell], analysis: Analysis) -> pl.DataFrame:
    """Primary comparisons form one family; the rest, one for each factor and measure."""
    families: dict[object, list[dict[str, Any]]] = defaultdict(list)
    for a, b in [*_pairs_of_groups(cells), *_pairs_of_conditions(cells, analysis)]:
        (first, second), paired = aligned([a, b])
        primary = _is_primary(a, analysis)
        row = key_of(a) | vars(contrast(first, second, paired=paired))
        family = "primary" if primary else (a.condition, a.factor, a.measure)
        families[family].append(row | {"versus": b.group, "primary": primary})
    rows = [row for family in families.values() for row in judged(family, analysis)]
    table = pl.DataFrame(rows, schema=COMPARISONS).fill_nan(None)
    return table.sort("primary", descending=True, maintain_order=True)


def judged(family: list[dict[str, Any]], analysis: Analysis) -> list[dict[str, Any]]:
    """One family's rows with Holm's correction and the verdicts added."""
    rows = []
    for row, adjusted in zip(family, holm([row["p"] for row in family]), strict=True):
        if row["metric"] in RATIO_METRICS:
            margin = analysis.fpir_margin
            bounds = row["ratio_low"], row["ratio_high"], 1 / margin, margin
        else:
            bounds = row["low"], row["high"], -analysis.margin, analysis.margin
        rows.append(row | {"p_adjusted": float(adjusted), "verdict": verdict(adjusted, *bounds)})
    return rows


def aligned(cells: Sequence[Cell]) -> tuple[list[Estimate], bool]:
    """The cells' estimates, and whether they are paired: they are if anyone is in two of them."""
    people = reduce(np.union1d, (cell.people for cell in cells))
    if len(people) == sum(len(cell.people) for cell in cells):
        return [cell.estimate for cell in cells], False
    return [cell.over(people) for cell in cells], True


def unsettled(
    cells: Iterable[Cell], comparisons: pl.DataFrame, analysis: Analysis
) -> list[Unsettled]:
    primary = {
        (cell.measure.metric, cell.factor, cell.group): cell
        for cell in cells
        if _is_primary(cell, analysis)
    }
    rows = comparisons.filter("primary", verdict="inconclusive")
    found = []
    for metric, factor, group, versus in rows.select("metric", "factor", "group", "versus").rows():
        (a, b), paired = aligned([primary[metric, factor, name] for name in (group, versus)])
        ratio = metric in RATIO_METRICS
        margin = analysis.fpir_margin if ratio else analysis.margin
        people = people_to_settle(a, b, margin, ratio=ratio, paired=paired)
        found.append(
            Unsettled(metric=metric, factor=factor, group=group, versus=versus, people=people)
        )
    return found


def _pairs_of_groups(cells: Sequence[Cell]) -> Iterator[tuple[Cell, Cell]]:
    side_by_side: dict[object, list[Cell]] = defaultdict(list)
    for cell in cells:
        if cell.comparable:
            side_by_side[cell.condition, cell.factor, cell.measure].append(cell)
    for groups in side_by_side.values():
        yield from combinations(sorted(groups, key=lambda cell: cell.group), 2)


def _pairs_of_conditions(cells: Sequence[Cell], analysis: Analysis) -> Iterator[tuple[Cell, Cell]]:
    """Everyone under each condition and the baseline, as groups of a factor ``condition``."""
    overall = {
        (cell.condition, cell.measure): replace(
            cell, condition=MAIN, factor="condition", group=cell.condition
        )
        for cell in cells
        if cell.factor == ALL and cell.comparable
    }
    for (condition, measure), cell in overall.items():
        if condition in analysis.conditions and (base := overall.get((analysis.baseline, measure))):
            yield (cell, base) if cell.group < base.group else (base, cell)


def _is_primary(cell: Cell, analysis: Analysis) -> bool:
    return (
        cell.condition == MAIN
        and cell.factor in analysis.primary
        and cell.measure in headline(analysis)
    )
