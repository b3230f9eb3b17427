"""The table of interactions: whether the gap between two groups changes with something else.

Each row tests a difference of two differences. Two verdicts side by side are no such test.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import polars as pl

from faceaudit.core.comparisons import aligned, bounds_of_change, judged
from faceaudit.core.counting import Cell, key_of
from faceaudit.core.groups import NOT_GIVEN
from faceaudit.core.record import ACQUIRED_ONLY, CONTROL, MAIN, SYSTEM, Analysis
from faceaudit.stats import interaction, net_gap

_LABELS = ["metric", "condition", "factor", "group", "versus", "across", "level", "versus_level"]
_NUMBERS = ["threshold", "gap", "versus_gap", "difference", "low", "high", "p", "p_adjusted"]

INTERACTIONS = pl.Schema(
    {
        **dict.fromkeys(_LABELS, pl.String()),
        "rank": pl.Int64(),
        **dict.fromkeys(_NUMBERS, pl.Float64()),
        "verdict": pl.String(),
    }
)

Levels = dict[str, dict[str, Cell]]
"""One measure's cells, by the level of what the gap may change with, then by group."""


def interactions_of(cells: Sequence[Cell], analysis: Analysis) -> pl.DataFrame:
    """Holm's correction runs over the rows of one factor, one ``across`` and one measure.

    A gap net of a control is a family of its own.
    """
    usable = [c for c in cells if c.comparable and c.metric.error]
    rows = []
    for term, across in analysis.crossed:
        for levels in _families([c for c in usable if c.factor == term], across):
            fours = list(_fours(levels, across, analysis))
            for net in (False, True):
                family = [four for four in fours if _is_net(four, analysis) == net]
                rows += judged([_row(four, across, analysis) for four in family])
    return pl.DataFrame(rows, schema=INTERACTIONS)


def _level(cell: Cell, across: str) -> str | None:
    """Where a cell lies along ``across``; None if it has no place there."""
    if cell.within:
        factor, level = cell.within
        return level if factor == across and level != NOT_GIVEN else None
    if across in ("condition", SYSTEM) and cell.condition != ACQUIRED_ONLY:
        return cell.condition
    if across == "threshold" and cell.condition == MAIN and cell.measure.threshold is not None:
        return repr(cell.measure.threshold)
    return None


def _families(cells: list[Cell], across: str) -> list[Levels]:
    families: dict[object, Levels] = defaultdict(lambda: defaultdict(dict))
    for cell in cells:
        if (level := _level(cell, across)) is not None:
            key = cell.measure.metric if across == "threshold" else cell.common
            families[key][level][cell.group] = cell
    return list(families.values())


def _fours(levels: Levels, across: str, analysis: Analysis) -> Iterator[list[Cell]]:
    """Each pair of groups at each pair of levels. A threshold meets only the operating one."""
    if across == analysis.axis:
        pairs = analysis.condition_pairs
    elif across == "threshold":
        pairs = [(repr(other), repr(analysis.threshold)) for other in analysis.thresholds[1:]]
    else:
        pairs = list(combinations(sorted(levels), 2))
    for here, there in pairs:
        for groups in combinations(sorted(levels[here].keys() & levels[there].keys()), 2):
            yield [levels[level][group] for level in (here, there) for group in groups]


def _is_net(four: list[Cell], analysis: Analysis) -> bool:
    return four[0].condition == CONTROL and analysis.has_control


def _row(four: list[Cell], across: str, analysis: Analysis) -> dict[str, Any]:
    (a, b, c, d), paired = aligned(four)
    change = (
        net_gap(d, c, b, a) if _is_net(four, analysis) else interaction(a, b, c, d, paired=paired)
    )
    return {
        **key_of(four[0]),
        **vars(change),
        "versus": four[1].group,
        "across": across,
        "level": _level(four[0], across),
        "versus_level": _level(four[2], across),
        "gap": a.value - b.value,
        "versus_gap": c.value - d.value,
        "bounds": bounds_of_change(change, four[0].metric, (a, b, c, d), analysis),
    }
