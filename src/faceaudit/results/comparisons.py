"""The table of comparisons: every pair of groups, corrected for their number and judged."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from faceaudit.results.estimates import key_of
from faceaudit.results.measures import headline
from faceaudit.results.record import Analysis, Unsettled
from faceaudit.results.tally import Cell
from faceaudit.results.transactions import MAIN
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


def comparisons_of(cells: Iterable[Cell], analysis: Analysis) -> pl.DataFrame:
    """Primary comparisons form one family; the rest, one for each factor and measure."""
    families: dict[object, list[dict[str, Any]]] = defaultdict(list)
    for key, groups in _side_by_side(cells).items():
        primary = _is_primary(groups[0], analysis)
        for a, b in combinations(sorted(groups, key=lambda cell: cell.group), 2):
            (first, second), paired = aligned([a, b])
            found = contrast(first, second, paired=paired)
            numbers = {name: getattr(found, name) for name in _NUMBERS}
            row = key_of(a) | numbers | {"versus": b.group, "primary": primary}
            families["primary" if primary else key].append(row)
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


def _side_by_side(cells: Iterable[Cell]) -> dict[object, list[Cell]]:
    groups: dict[object, list[Cell]] = defaultdict(list)
    for cell in cells:
        if cell.comparable:
            groups[cell.condition, cell.factor, cell.measure].append(cell)
    return groups


def _is_primary(cell: Cell, analysis: Analysis) -> bool:
    return (
        cell.condition == MAIN
        and cell.factor in analysis.primary
        and cell.measure in headline(analysis)
    )
