"""Groups within each condition, such as the dark: their rates there, and the gaps between them.

A gap in one condition can vanish from the rates over all of them. The conditions are the levels of
each factor of the occasion, and the degraded copies of the probes.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import polars as pl

from faceaudit.core.comparisons import COMPARISONS, compared, judged
from faceaudit.core.counting import Cell, estimates_of
from faceaudit.core.groups import NOT_GIVEN, joined
from faceaudit.core.metrics import Measure, headline
from faceaudit.core.privacy import renamed, too_few_to_name
from faceaudit.core.record import DEGRADED, MAIN, Analysis
from faceaudit.stats.families import LARGE_FAMILY, clearest_and_widest

NO_FACE = Measure("fta")

WITHIN_GAPS = pl.Schema(
    {name: dtype for name, dtype in COMPARISONS.items() if name != "primary"}
    | dict.fromkeys(["across", "level"], pl.String())
)


def has_conditions(analysis: Analysis) -> bool:
    """Whether there are groups of people, and conditions to compare them in."""
    is_degraded = bool(analysis.of_kind(DEGRADED) and analysis.personal)
    return is_degraded or any(_is_occasion(across, analysis) for _, across in analysis.crossed)


def _is_occasion(factor: str, analysis: Analysis) -> bool:
    return factor in analysis.groups and factor not in analysis.personal


def _placed(cells: Sequence[Cell], analysis: Analysis) -> Iterator[tuple[str, str, Cell]]:
    """The cells of each error and of lost faces, each after its condition's factor and level."""
    measures, degraded = [*headline(analysis), NO_FACE], analysis.of_kind(DEGRADED)
    for cell in cells:
        if cell.common not in measures or cell.group == NOT_GIVEN:
            continue
        if cell.within and cell.condition == MAIN and _is_occasion(cell.within[0], analysis):
            if cell.within[1] != NOT_GIVEN:
                yield *cell.within, cell
        elif cell.condition in degraded and analysis.is_personal(cell.factor):
            yield "condition", cell.condition, cell


def rates_within(cells: Sequence[Cell], analysis: Analysis) -> pl.DataFrame:
    """Each group's rates in each condition, under a term such as ``ethnicity:light``."""
    found = []
    for across, level, cell in _placed(cells, analysis):
        term, group = joined(cell.factor, cell.group, across, level)
        found.append(replace(cell, condition=MAIN, factor=term, group=group, within=None))
    terms = list({cell.factor for cell in found})
    hidden = too_few_to_name(found, analysis.model_copy(update={"exploratory": terms}))
    return estimates_of(renamed(cell, hidden) for cell in found)


def gaps_within(cells: Sequence[Cell], analysis: Analysis, planned: int) -> pl.DataFrame:
    """Every two groups in every condition, corrected as one family.

    Any of them can reach the first page, so the family also counts the ``planned`` comparisons.
    In a large family, only the clearest and widest gaps of each condition are worked out.
    """
    side_by_side: dict[tuple[str, str, str, Measure], list[Cell]] = defaultdict(list)
    for across, level, cell in _placed(cells, analysis):
        if cell.comparable:
            side_by_side[across, level, cell.factor, cell.common].append(cell)
    tested = [
        ({"across": across, "level": level}, sorted(groups, key=lambda cell: cell.group))
        for (across, level, _, measure), groups in side_by_side.items()
        if measure != NO_FACE or any(cell.events.any() for cell in groups)
    ]
    size, rows = sum(math.comb(len(groups), 2) for _, groups in tested), []
    for where, groups in tested:
        pairs = list(combinations(range(len(groups)), 2))
        if size > LARGE_FAMILY:
            rates = [cell.estimate for cell in groups]
            pairs = clearest_and_widest([(rate.value, rate.low, rate.high) for rate in rates])
        rows += [
            compared(groups[a], groups[b], analysis) | {"condition": MAIN} | where for a, b in pairs
        ]
    family = judged(rows, size + planned)
    return pl.DataFrame(family, schema=WITHIN_GAPS).fill_nan(None)
