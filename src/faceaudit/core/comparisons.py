"""The table of comparisons: every pair of groups, corrected for their number and judged."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np
import polars as pl

from faceaudit.core.counting import Cell, key_of
from faceaudit.core.groups import ALL
from faceaudit.core.metrics import Metric, headline
from faceaudit.core.record import (
    CONTROL,
    IN_TRAINING,
    MAIN,
    NET_OF_CONTROL,
    SYSTEM,
    Analysis,
    Unsettled,
)
from faceaudit.stats import (
    Comparison,
    Estimate,
    Interaction,
    contrast,
    holm,
    net_gap,
    people_to_settle,
    verdict,
)
from faceaudit.stats.control import says_something
from faceaudit.stats.study_size import PeopleNeeded, people_for_change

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

Pair = tuple[Cell, Cell]


def pairs_of(cells: Sequence[Cell], analysis: Analysis) -> list[Pair]:
    """The groups within each factor, and the conditions; for systems, only those."""
    across = list(_pairs_of_conditions(cells, analysis))
    return across if analysis.axis == SYSTEM else [*_pairs_of_groups(cells), *across]


def comparisons_of(pairs: Sequence[Pair], analysis: Analysis) -> pl.DataFrame:
    """Primary comparisons form one family; the rest, one for each factor and measure."""
    families: dict[object, list[dict[str, Any]]] = defaultdict(list)
    if net := _net_of_control(pairs, analysis):
        no, yes, gap = net
        about = key_of(no) | {"condition": NET_OF_CONTROL, "versus": yes.group, "primary": True}
        bounds = gap.low, gap.high, -analysis.margin, analysis.margin
        families["primary"].append(about | vars(gap) | {"bounds": bounds})
    known: dict[object, Comparison] = {}  # Many measures have the same counts, such as none.
    for a, b in pairs:
        (first, second), paired = aligned([a, b])
        key = (a, b) if paired else (first.limits, second.limits)
        if (found := known.get(key)) is None:
            found = known[key] = contrast(first, second, paired=paired)
        primary = is_primary(a, b, analysis)
        row = key_of(a) | vars(found) | {"versus": b.group, "primary": primary}
        if a.own_threshold:
            row["threshold"] = None
        row["bounds"] = _bounds(row, a.metric, analysis)
        families["primary" if primary else (a.condition, a.factor, a.common)].append(row)
    rows = [row for family in families.values() for row in judged(family)]
    table = pl.DataFrame(rows, schema=COMPARISONS).fill_nan(None)
    return table.sort("primary", descending=True, maintain_order=True)


def _net_of_control(
    pairs: Sequence[Pair], analysis: Analysis
) -> tuple[Cell, Cell, Interaction] | None:
    """The two groups' cells and their net gap. The control has a threshold of its own."""
    if not analysis.has_control:
        return None
    wanted = IN_TRAINING, headline(analysis)[0]
    under = {a.condition: (a, b) for a, b in pairs if (a.factor, a.common) == wanted}
    if not {MAIN, CONTROL} <= under.keys():
        return None
    no, yes, control_no, control_yes = aligned([*under[MAIN], *under[CONTROL]], always=True)[0]
    gain = net_gap(yes, no, control_yes, control_no)
    return *under[MAIN], Interaction(-gain.difference, -gain.high, -gain.low, gain.p)


def judged(family: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """One family's rows with Holm's correction and the verdicts added.

    A row's ``bounds`` are the two ends of its interval, then its two margins.
    """
    return [
        row | {"p_adjusted": float(adjusted), "verdict": verdict(adjusted, *row["bounds"])}
        for row, adjusted in zip(family, holm([row["p"] for row in family]), strict=True)
    ]


def _bounds(row: dict[str, Any], metric: Metric, analysis: Analysis) -> tuple[float, ...]:
    if metric.margin == "ratio":
        return row["ratio_low"], row["ratio_high"], 1 / analysis.fpir_margin, analysis.fpir_margin
    return row["low"], row["high"], -analysis.margin, analysis.margin


def bounds_of_change(
    change: Interaction, metric: Metric, rates: Sequence[Estimate], analysis: Analysis
) -> tuple[float, ...]:
    """The bounds of a change in a gap. A margin that is a ratio is scaled to the rates at hand."""
    margin = analysis.margin
    if metric.margin == "ratio":
        margin = (analysis.fpir_margin - 1) * sum(rate.value for rate in rates) / len(rates)
    return change.low, change.high, -margin, margin


def aligned(cells: Sequence[Cell], *, always: bool = False) -> tuple[list[Estimate], bool]:
    """The cells' estimates, and whether they are paired: they are if anyone is in two of them.

    Nobody in a crowd is known, so a crowd is never paired. That errs toward wider intervals.
    """
    everyone = shared = 0
    for cell in cells:
        if cell.of_crowd:
            return [cell.estimate for cell in cells], False
        shared |= everyone & cell.members
        everyone |= cell.members
    if not (always or shared):
        return [cell.estimate for cell in cells], False
    people = np.unique(np.concatenate([cell.people for cell in cells]))
    return [cell.over(people) for cell in cells], True


def unsettled(
    pairs: Sequence[Pair], comparisons: pl.DataFrame, analysis: Analysis
) -> list[Unsettled]:
    """How many people would settle each primary comparison that is inconclusive."""
    columns, primary = ("metric", "factor", "group", "versus"), comparisons.filter("primary")
    still_open = set(primary.filter(verdict="inconclusive").select(columns).rows())
    needed: dict[tuple[str, ...], PeopleNeeded] = {}
    if net := _net_of_control(pairs, analysis):
        no, yes, gap = net
        key = no.measure.metric, no.factor, no.group, yes.group
        if key in still_open and says_something(gap.low, gap.high):
            people = min(len(no.people), len(yes.people))
            needed[key] = people_for_change(gap, people, analysis.margin)
    for a, b in pairs:
        key = a.measure.metric, a.factor, a.group, b.group
        if key in still_open and is_primary(a, b, analysis):
            (first, second), paired = aligned([a, b])
            ratio = a.metric.margin == "ratio"
            margin = analysis.fpir_margin if ratio else analysis.margin
            needed[key] = people_to_settle(
                first, second, margin, ratio=ratio, paired=paired, comparisons=primary.height
            )
    return [
        Unsettled(
            **dict(zip(columns, key, strict=True)),
            **both._asdict(),
            people=min(filter(None, both), default=None),
        )
        for key, both in needed.items()
    ]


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
            measure = cell.common if cell.own_threshold else cell.measure
            side_by_side[cell.condition, cell.factor, measure].append(cell)
    for groups in side_by_side.values():
        yield from combinations(sorted(groups, key=lambda cell: cell.group), 2)


def _pairs_of_conditions(cells: Sequence[Cell], analysis: Analysis) -> Iterator[Pair]:
    """Everyone under two conditions; for systems, each group as well."""
    side_by_side: dict[object, dict[str, Cell]] = defaultdict(dict)
    for cell in cells:
        if cell.comparable and (cell.factor == ALL or analysis.axis == SYSTEM):
            side_by_side[cell.factor, cell.group, cell.common][cell.condition] = cell
    sizes = [(name, analysis.baseline) for name in analysis.of_kind("size")]
    for under, names in product(side_by_side.values(), [*analysis.condition_pairs, *sizes]):
        if all(name in under for name in names):
            a, b = (as_factor(under[name], analysis.axis) for name in sorted(names))
            yield a, b


def is_primary(cell: Cell, versus: Cell, analysis: Analysis) -> bool:
    """Rates of unlike trials, such as crowd passes and searches, are never primary.

    Nor is a raw gap that a control's is netted against: the net gap takes its place.
    """
    at_point = cell.common == cell.metric.at_operating_point(analysis)
    if cell.condition != MAIN or not cell.metric.error or not at_point:
        return False
    terms = analysis.primary
    if analysis.axis == SYSTEM:
        terms = [SYSTEM, *(f"{term}:{SYSTEM}" for term in terms)]
    elif analysis.has_control:
        terms = [term for term in terms if IN_TRAINING not in term.split(":")]
    named = cell.factor in terms or (cell.factor, cell.group) == (analysis.axis, analysis.treated)
    alike = cell.metric.unit == versus.metric.unit
    return named and alike and cell.common in headline(analysis)
