"""Groups set against each other: the tables of comparisons, interactions and summaries.

A comparison is of two cells. An interaction asks whether their gap changes with something else,
which two verdicts side by side cannot show. A summary says how unequal all of a factor's groups
are. Each is corrected for the number of tests in its family.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from faceaudit.core.counting import Cell
from faceaudit.core.groups import NOT_GIVEN, with_axis
from faceaudit.core.metrics import Measure, Metric, headline
from faceaudit.core.record import (
    ACQUIRED_ONLY,
    ADJUSTED,
    AT_TARGET,
    CONTROL,
    MAIN,
    NET_OF_CONTROL,
    Analysis,
    Uncovered,
    Unsettled,
)
from faceaudit.stats import (
    Comparison,
    Estimate,
    Interaction,
    contrast,
    holm,
    interaction,
    net_gap,
    people_to_settle,
    spread_change,
    summaries,
    verdict,
)
from faceaudit.stats.comparisons import says_something
from faceaudit.stats.mover import NO_FURTHER, Further, SignedSum
from faceaudit.stats.power import PeopleNeeded, people_for_change
from faceaudit.stats.verdicts import LARGE_FAMILY, clearest_and_widest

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


class Pair(NamedTuple):
    """Two cells that are compared."""

    a: Cell
    b: Cell
    primary: bool = False
    """Whether the comparison was planned, and so may open or close a gate."""
    equal_by_design: bool = False
    """Whether the two were made equal, so that they are no test among the planned ones."""


class Change(NamedTuple):
    """A test of whether the gap between two groups is the same at two levels of ``across``."""

    cells: list[Cell]
    """The two groups at one level, and then at the other."""
    across: str
    test: Interaction
    bounds: tuple[float, ...]
    family: int
    """How many tests its family has, with any that were not worked out."""

    @property
    def reversed(self) -> Interaction:
        """The second level's gap less the first's."""
        return Interaction(-self.test.difference, -self.test.high, -self.test.low, self.test.p)


def paired_up(
    cells: Iterable[tuple[Cell, Cell]], terms: Sequence[str], analysis: Analysis
) -> list[Pair]:
    """The pairs, of which those of the headline errors by these ``terms`` are primary.

    Rates of unlike trials, such as crowd passes and searches, are never primary.
    """
    errors = headline(analysis)

    def is_primary(a: Cell, b: Cell) -> bool:
        named = a.factor in terms or (a.factor, a.group) == (analysis.axis, analysis.treated)
        units = a.metric.unit, b.metric.unit
        alike = units[0] == units[1] or any(one.may_recur for one in units)  # Pairs, ids or none.
        at_point = a.common in errors and a.common == a.metric.at_operating_point(analysis)
        return a.condition == MAIN and at_point and named and alike

    return [Pair(a, b, is_primary(a, b)) for a, b in cells]


def families_of(pairs: Sequence[Pair]) -> dict[object, list[Pair]]:
    """Primary comparisons form one family; the rest, one for each factor and measure."""
    families: dict[object, list[Pair]] = defaultdict(list)
    for pair in pairs:
        is_tested, a = pair.primary and not pair.equal_by_design, pair.a
        families["primary" if is_tested else (a.condition, a.factor, a.common)].append(pair)
    return families


def comparisons_of(
    pairs: Sequence[Pair], analysis: Analysis, net: Change | None = None
) -> pl.DataFrame:
    """A row for each pair: the primary ones first, and otherwise family by family."""
    families: dict[object, list[dict[str, Any]]] = defaultdict(list)
    if net:
        (no, yes), gap = net.cells[2:], net.reversed
        about = no.key | {"condition": NET_OF_CONTROL, "versus": yes.group, "primary": True}
        bounds = gap.low, gap.high, -analysis.margin, analysis.margin
        families["primary"].append(about | vars(gap) | {"bounds": bounds})
    known: dict[object, Comparison] = {}  # Many measures have the same counts, such as none.
    for name, family in families_of(pairs).items():
        families[name] += [_row(pair, analysis, known) for pair in family]
    rows = [row for family in families.values() for row in judged(family)]
    table = pl.DataFrame(rows, schema=COMPARISONS).fill_nan(None)
    return table.sort("primary", descending=True, maintain_order=True)


def _row(pair: Pair, analysis: Analysis, known: dict[object, Comparison]) -> dict[str, Any]:
    a, b = pair.a, pair.b
    (first, second), paired = aligned([a, b])
    further = threshold_doubt([a, b], (+1, -1))
    key = (a, b) if paired else (first.limits, second.limits, further)
    if (found := known.get(key)) is None:
        found = known[key] = contrast(first, second, paired=paired, further=further)
    row = a.key | vars(found) | {"versus": b.group, "primary": pair.primary}
    if a.own_threshold:
        row["threshold"] = None
    if further != NO_FURTHER:  # Added to the rates' own doubt, it can reach past what is possible.
        row |= {"low": max(found.low, -1.0), "high": min(found.high, 1.0)}
    return row | {"bounds": _bounds(row, a.metric, analysis)}


def compared(a: Cell, b: Cell, analysis: Analysis) -> dict[str, Any]:
    """The row of two cells, ready to be ``judged``."""
    return _row(Pair(a, b), analysis, {})


def threshold_doubt(
    cells: Sequence[Cell], signs: Sequence[float], earlier: int | None = None
) -> Further:
    """How far a sum of two systems' cells could move with the later one's matched threshold."""
    # A system has shifts against each one before it, so their number is its place in the order.
    earlier = min(len(cell.shifts) for cell in cells) if earlier is None else earlier
    if not (moved := [i for i, cell in enumerate(cells) if len(cell.shifts) > earlier]):
        return NO_FURTHER
    ends = [sum(signs[i] * cells[i].shifts[earlier][end] for i in moved) for end in (0, 1)]
    return Further(-min(*ends, 0.0), max(*ends, 0.0), moved[0])


def judged(family: list[dict[str, Any]], size: int = 0) -> list[dict[str, Any]]:
    """One family's rows with Holm's correction and the verdicts added.

    A row's ``bounds`` are the two ends of its interval, then its two margins. A ``size`` larger
    than the family counts further tests, as if they showed no gap.
    """
    p = [*(row["p"] for row in family), *[1.0] * (size - len(family))]
    return [
        row | {"p_adjusted": float(adjusted), "verdict": verdict(adjusted, *row["bounds"])}
        for row, adjusted in zip(family, holm(p), strict=False)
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
        if not cell.has_people:
            return [cell.estimate for cell in cells], False
        shared |= everyone & cell.members
        everyone |= cell.members
    if not (always or shared):
        return [cell.estimate for cell in cells], False
    # np.unique hashes before it sorts, which took a tenth of a comparison of ten results.
    listed = np.sort(np.concatenate([cell.people for cell in cells]))
    people = np.append(listed[:1], listed[1:][listed[1:] != listed[:-1]])
    return [cell.over(people) for cell in cells], True


def unsettled(
    pairs: Sequence[Pair], comparisons: pl.DataFrame, analysis: Analysis, net: Change | None
) -> list[Unsettled]:
    """How many people would settle each primary comparison that is inconclusive."""
    columns, primary = ("metric", "factor", "group", "versus"), comparisons.filter("primary")
    still_open = set(primary.filter(verdict="inconclusive").select(columns).rows())
    needed: dict[tuple[str, ...], PeopleNeeded] = {}
    if net:
        (no, yes), gap = net.cells[2:], net.reversed
        key = no.measure.metric, no.factor, no.group, yes.group
        if key in still_open and says_something(gap.low, gap.high):
            people = min(len(no.people), len(yes.people))
            needed[key] = people_for_change(gap, people, analysis.margin)
    for a, b, is_planned, _ in pairs:
        key = a.measure.metric, a.factor, a.group, b.group
        if key in still_open and is_planned:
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


def uncovered(
    cells: Sequence[Cell], terms: Sequence[str], fewest: int, analysis: Analysis
) -> list[Uncovered]:
    """What the primary comparisons seem to cover, and do not.

    That is each compared group of these ``terms``, for each kind of error that was measured at all,
    and any term that lacks the ``fewest`` groups that a comparison needs.
    """
    counted = [cell for cell in cells if cell.condition in analysis.primary_conditions]
    usable = Counter(
        (cell.common, cell.factor, cell.group)
        for cell in counted
        # Attempts that all failed show nothing of false matches.
        if not cell.status and (cell.metric.mated or not (cell.scored and cell.scored.status))
    )
    measured = {cell.metric.name for cell in counted}
    found = []
    for measure in (one for one in headline(analysis) if one.metric in measured):
        for term in terms:
            named = dict.fromkeys(cell.group for cell in counted if cell.factor == term)
            groups = [group for group in named if analysis.compares(term, group)]
            lacking: list[str | None] = [
                group
                for group in groups
                if usable[measure, term, group] < len(analysis.primary_conditions)
            ]
            lacking += [None] * (len(groups) < fewest)
            found += [Uncovered(metric=measure.metric, factor=term, group=one) for one in lacking]
    return found


def as_factor(cell: Cell, axis: str) -> Cell:
    """The same cell with its condition as a group of the factor ``axis``."""
    factor, group = with_axis(cell.factor, cell.group, axis, cell.condition)
    return replace(cell, condition=MAIN, factor=factor, group=group)


def of_groups(cells: Sequence[Cell]) -> Iterator[tuple[Cell, Cell]]:
    """Every two groups of a term, under one condition."""
    side_by_side: dict[object, list[Cell]] = defaultdict(list)
    for cell in cells:
        if cell.comparable and cell.condition != AT_TARGET:  # Those gaps are the main ones.
            measure = cell.common if cell.own_threshold else cell.measure
            side_by_side[cell.condition, cell.factor, measure].append(cell)
    for groups in side_by_side.values():
        yield from combinations(sorted(groups, key=lambda cell: cell.group), 2)


def of_conditions(cells: Sequence[Cell], analysis: Analysis) -> Iterator[tuple[Cell, Cell]]:
    """Each group under two conditions."""
    side_by_side: dict[object, dict[str, Cell]] = defaultdict(dict)
    for cell in cells:
        if cell.comparable:
            side_by_side[cell.factor, cell.group, cell.common][cell.condition] = cell
    sizes = [(name, analysis.baseline) for name in analysis.of_kind("size")]
    for under, names in product(side_by_side.values(), [*analysis.condition_pairs, *sizes]):
        if all(name in under for name in names):
            a, b = (as_factor(under[name], analysis.axis) for name in sorted(names))
            yield a, b


_LABELS = ["metric", "condition", "factor", "group", "versus", "across", "level", "versus_level"]
_CHANGES = ["threshold", "gap", "versus_gap", "difference", "low", "high", "p", "p_adjusted"]

INTERACTIONS = pl.Schema(
    {
        **dict.fromkeys(_LABELS, pl.String()),
        "rank": pl.Int64(),
        **dict.fromkeys(_CHANGES, pl.Float64()),
        "verdict": pl.String(),
    }
)

Levels = dict[str, dict[str, Cell]]
"""One measure's cells, by the level of what the gap may change with, then by group."""


def changes_of(cells: Sequence[Cell], analysis: Analysis) -> list[list[Change]]:
    """The families of tests: one for each factor, ``across`` and measure.

    A gap net of a control is a family of its own.
    """
    usable = [cell for cell in cells if cell.comparable and cell.metric.error]
    families = []
    for term, across in analysis.crossed:
        for levels in _families(
            [one for one in usable if one.factor == term], across, analysis.axis
        ):
            steps = list(_steps(levels, across, analysis))
            for net in (False, True):
                family = [step for step in steps if _is_net(step[0], analysis) == net]
                size = sum(math.comb(len(step), 2) for step in family)
                fours = (four for step in family for four in _fours(step, size))
                families.append([_change(four, across, size, analysis) for four in fours])
    return families


def _is_net(cells: Sequence[Cell], analysis: Analysis) -> bool:
    return cells[0].condition == CONTROL and cells[0].factor == analysis.controlled


def _change(four: list[Cell], across: str, family: int, analysis: Analysis) -> Change:
    (a, b, c, d), paired = aligned(four)
    net = _is_net(four, analysis)
    further = threshold_doubt(four, (+1, -1, -1, +1))
    test = net_gap(d, c, b, a) if net else interaction(a, b, c, d, paired=paired, further=further)
    bounds = bounds_of_change(test, four[0].metric, (a, b, c, d), analysis)
    return Change(four, across, test, bounds, family)


def net_of_control(changes: Sequence[list[Change]], analysis: Analysis) -> Change | None:
    """The test that nets the headline gap in misses against the control's."""
    found = (one for family in changes for one in family if _is_net(one.cells, analysis))
    return next((one for one in found if one.cells[2].common == headline(analysis)[0]), None)


def interactions_of(changes: Sequence[list[Change]], analysis: Analysis) -> pl.DataFrame:
    def row(change: Change) -> dict[str, Any]:
        a, b, c, d = change.cells
        return a.key | vars(change.test) | {
            "versus": b.group,
            "across": change.across,
            "level": _level(a, change.across, analysis.axis),
            "versus_level": _level(c, change.across, analysis.axis),
            "gap": a.estimate.value - b.estimate.value,
            "versus_gap": c.estimate.value - d.estimate.value,
            "bounds": change.bounds,
        }  # fmt: skip

    rows = [one for own in changes if own for one in judged(list(map(row, own)), own[0].family)]
    return pl.DataFrame(rows, schema=INTERACTIONS)


def _level(cell: Cell, across: str, axis: str) -> str | None:
    """Where a cell lies along ``across``; None if it has no place there."""
    if cell.within:
        factor, level = cell.within
        return level if factor == across and level != NOT_GIVEN else None
    if across == axis and cell.condition != ACQUIRED_ONLY:
        return cell.condition
    if across == "threshold" and cell.condition == MAIN and cell.measure.threshold is not None:
        return repr(cell.measure.threshold)
    return None


def _families(cells: list[Cell], across: str, axis: str) -> list[Levels]:
    families: dict[object, Levels] = defaultdict(lambda: defaultdict(dict))
    for cell in cells:
        if (level := _level(cell, across, axis)) is not None:
            key = cell.measure.metric if across == "threshold" else cell.common
            families[key][level][cell.group] = cell
    return list(families.values())


def _steps(levels: Levels, across: str, analysis: Analysis) -> Iterator[list[tuple[Cell, Cell]]]:
    """For each two levels, every group's two cells. A threshold meets only the operating one."""
    if across == analysis.axis:
        pairs = analysis.condition_pairs
    elif across == "threshold":
        pairs = [(repr(other), repr(analysis.threshold)) for other in analysis.thresholds[1:]]
    else:
        pairs = list(combinations(sorted(levels), 2))
    for here, there in pairs:
        if groups := sorted(levels[here].keys() & levels[there].keys()):
            yield [(levels[here][group], levels[there][group]) for group in groups]


def _fours(step: list[tuple[Cell, Cell]], family: int) -> list[list[Cell]]:
    """Each pair of groups at both levels; in a large ``family``, the clearest and widest."""
    pairs = list(combinations(range(len(step)), 2))
    if family > LARGE_FAMILY:
        moves = [SignedSum(rates, (+1, -1), paired) for rates, paired in map(aligned, step)]
        pairs = clearest_and_widest([(move.value, *move.interval()) for move in moves])
    return [[step[group][level] for level in (0, 1) for group in pair] for pair in pairs]


SUMMARIES = pl.Schema(
    {
        **dict.fromkeys(["metric", "condition", "versus", "factor", "summary"], pl.String()),
        "rank": pl.Int64(),
        "threshold": pl.Float64(),
        "groups": pl.Int64(),
        **dict.fromkeys(["value", "low", "high", "p", "p_adjusted"], pl.Float64()),
        **dict.fromkeys(["verdict", "method"], pl.String()),
    }
)

SPREAD_CHANGE = "spread_change"

Conditions = dict[str, dict[str, Cell]]
"""One factor's cells for one measure, as counts of errors, by condition and then by group."""


def summaries_of(cells: Sequence[Cell], analysis: Analysis) -> pl.DataFrame:
    """All are of error rates at the operating point, so for ``tpir`` they are of its misses."""
    found: dict[tuple[str, Measure], Conditions] = defaultdict(lambda: defaultdict(dict))
    for cell in cells:
        is_derived = cell.own_threshold or cell.condition in (ADJUSTED, AT_TARGET)
        if cell.comparable and not is_derived and cell.common in headline(analysis):
            errors = cell.trials - cell.events if cell.metric.is_success else cell.events
            found[cell.factor, cell.common][cell.condition][cell.group] = replace(
                cell, events=errors
            )
    rows = []
    for conditions in found.values():
        for groups in conditions.values():
            if len(groups) > 1:
                rates, paired = aligned(list(groups.values()))
                about = next(iter(groups.values())).key | {"groups": len(groups)}
                rows += [
                    about | vars(one) | {"summary": name}
                    for name, one in summaries(rates, paired=paired).items()
                ]
        rows += judged(list(_spread_changes(conditions, analysis)))
    return pl.DataFrame(rows, schema=SUMMARIES).fill_nan(None)


def _spread_changes(conditions: Conditions, analysis: Analysis) -> Iterator[dict[str, Any]]:
    for here, there in analysis.condition_pairs:
        groups = sorted(conditions.get(here, {}).keys() & conditions.get(there, {}).keys())
        cells = [conditions[name][group] for name in (here, there) for group in groups]
        if len(groups) > 1 and all(cell.has_people for cell in cells):
            rates, _ = aligned(cells, always=True)
            change = spread_change(rates[: len(groups)], rates[len(groups) :])
            yield cells[0].key | vars(change) | {
                "summary": SPREAD_CHANGE,
                "versus": there,
                "groups": len(groups),
                "value": change.difference,
                "bounds": bounds_of_change(change, cells[0].metric, rates, analysis),
            }  # fmt: skip
