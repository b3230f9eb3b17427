"""The table of comparisons: every pair of groups, corrected for their number and judged."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import combinations, product
from typing import Any

import numpy as np
import polars as pl

from faceaudit.results.estimates import key_of
from faceaudit.results.groups import ALL
from faceaudit.results.measures import Measure, headline
from faceaudit.results.record import MAIN, SYSTEM, Analysis, Unsettled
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


Pair = tuple[Cell, Cell]
Bounds = Callable[[dict[str, Any]], tuple[float, float, float, float]]
"""A row's interval, then the margins that it is held against."""


def pairs_of(cells: Sequence[Cell], analysis: Analysis) -> list[Pair]:
    """The groups within each factor, and the conditions; for two systems, only those."""
    across = list(_pairs_of_conditions(cells, analysis))
    return across if analysis.axis == SYSTEM else [*_pairs_of_groups(cells), *across]


def comparisons_of(pairs: Iterable[Pair], analysis: Analysis) -> pl.DataFrame:
    """Primary comparisons form one family; the rest, one for each factor and measure."""
    families: dict[object, list[dict[str, Any]]] = defaultdict(list)
    for a, b in pairs:
        (first, second), paired = aligned([a, b])
        primary = _is_primary(a, analysis)
        row = key_of(a) | vars(contrast(first, second, paired=paired))
        family = "primary" if primary else (a.condition, a.factor, a.common)
        families[family].append(row | {"versus": b.group, "primary": primary})
    bounds = partial(_stated_margin, analysis)
    rows = [row for family in families.values() for row in judged(family, bounds)]
    table = pl.DataFrame(rows, schema=COMPARISONS).fill_nan(None)
    return table.sort("primary", descending=True, maintain_order=True)


def judged(family: list[dict[str, Any]], bounds: Bounds) -> list[dict[str, Any]]:
    """One family's rows with Holm's correction and the verdicts added."""
    return [
        row | {"p_adjusted": float(adjusted), "verdict": verdict(adjusted, *bounds(row))}
        for row, adjusted in zip(family, holm([row["p"] for row in family]), strict=True)
    ]


def own_margin(row: dict[str, Any]) -> tuple[float, float, float, float]:
    """The ``Bounds`` of a change in a gap, whose row holds its ``difference_margin``."""
    return row["low"], row["high"], -row["margin"], row["margin"]


def _stated_margin(analysis: Analysis, row: dict[str, Any]) -> tuple[float, float, float, float]:
    if row["metric"] in RATIO_METRICS:
        return row["ratio_low"], row["ratio_high"], 1 / analysis.fpir_margin, analysis.fpir_margin
    return row["low"], row["high"], -analysis.margin, analysis.margin


def difference_margin(measure: Measure, rates: Sequence[Estimate], analysis: Analysis) -> float:
    """The margin for a change in a gap. That of a ratio is scaled to the rates at hand."""
    if measure.metric not in RATIO_METRICS:
        return analysis.margin
    return (analysis.fpir_margin - 1) * sum(rate.value for rate in rates) / len(rates)


def aligned(cells: Sequence[Cell], *, always: bool = False) -> tuple[list[Estimate], bool]:
    """The cells' estimates, and whether they are paired: they are if anyone is in two of them.

    Nobody in a crowd is known, so a crowd is never paired. That errs toward wider intervals.
    """
    if any(cell.of_crowd for cell in cells):
        return [cell.estimate for cell in cells], False
    people = reduce(np.union1d, (cell.people for cell in cells))
    if not always and len(people) == sum(len(cell.people) for cell in cells):
        return [cell.estimate for cell in cells], False
    return [cell.over(people) for cell in cells], True


def unsettled(
    pairs: Iterable[Pair], comparisons: pl.DataFrame, analysis: Analysis
) -> list[Unsettled]:
    columns = ("metric", "factor", "group", "versus")
    still_open = set(comparisons.filter("primary", verdict="inconclusive").select(columns).rows())
    found = []
    for a, b in pairs:
        key = a.measure.metric, a.factor, a.group, b.group
        if key in still_open and _is_primary(a, analysis):
            (first, second), paired = aligned([a, b])
            ratio = a.measure.metric in RATIO_METRICS
            margin = analysis.fpir_margin if ratio else analysis.margin
            people = people_to_settle(first, second, margin, ratio=ratio, paired=paired)
            found.append(Unsettled(**dict(zip(columns, key, strict=True)), people=people))
    return found


def as_factor(cell: Cell, axis: str) -> Cell:
    """The same cell with its condition as a group of the factor ``axis``."""
    if cell.factor == ALL:
        return replace(cell, condition=MAIN, factor=axis, group=cell.condition)
    return replace(
        cell, condition=MAIN, factor=f"{cell.factor}:{axis}", group=f"{cell.group}:{cell.condition}"
    )


def _pairs_of_groups(cells: Sequence[Cell]) -> Iterator[Pair]:
    side_by_side: dict[object, list[Cell]] = defaultdict(list)
    for cell in cells:
        if cell.comparable:
            side_by_side[cell.condition, cell.factor, cell.measure].append(cell)
    for groups in side_by_side.values():
        yield from combinations(sorted(groups, key=lambda cell: cell.group), 2)


def _pairs_of_conditions(cells: Sequence[Cell], analysis: Analysis) -> Iterator[Pair]:
    """Everyone under two conditions; for two systems, each group as well."""
    side_by_side: dict[object, dict[str, Cell]] = defaultdict(dict)
    for cell in cells:
        if cell.comparable and (cell.factor == ALL or analysis.axis == SYSTEM):
            side_by_side[cell.factor, cell.group, cell.common][cell.condition] = cell
    sizes = [(name, analysis.baseline) for name in analysis.of_kind("size")]
    for under, names in product(side_by_side.values(), [*analysis.condition_pairs, *sizes]):
        if all(name in under for name in names):
            a, b = (as_factor(under[name], analysis.axis) for name in sorted(names))
            yield a, b


def _is_primary(cell: Cell, analysis: Analysis) -> bool:
    named = analysis.primary
    if analysis.axis == SYSTEM:
        if not cell.measure.mated and analysis.mixes_live:
            return False
        named = [SYSTEM, *(f"{term}:{SYSTEM}" for term in named)]
    asked = cell.factor in named or (cell.factor, cell.group) == (analysis.axis, analysis.treated)
    return cell.condition == MAIN and asked and cell.common in headline(analysis)
