"""The table of summaries: how unequal a factor's groups are, and whether a condition changes it.

All are of error rates at the operating point, so for ``tpir`` they are of its misses.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from faceaudit.core.comparisons import aligned, bounds_of_change, judged
from faceaudit.core.counting import Cell, key_of
from faceaudit.core.metrics import Measure, headline
from faceaudit.core.record import Analysis
from faceaudit.stats import spread_change, summaries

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
    found: dict[tuple[str, Measure], Conditions] = defaultdict(lambda: defaultdict(dict))
    for cell in cells:
        if cell.comparable and cell.common in headline(analysis):
            errors = cell.trials - cell.events if cell.metric.is_success else cell.events
            found[cell.factor, cell.common][cell.condition][cell.group] = replace(
                cell, events=errors
            )
    rows = []
    for conditions in found.values():
        for groups in conditions.values():
            if len(groups) > 1:
                rates, paired = aligned(list(groups.values()))
                about = key_of(next(iter(groups.values()))) | {"groups": len(groups)}
                rows += [
                    about | vars(one) | {"summary": name}
                    for name, one in summaries(rates, paired=paired).items()
                ]
        rows += judged(list(_changes(conditions, analysis)))
    return pl.DataFrame(rows, schema=SUMMARIES).fill_nan(None)


def _changes(conditions: Conditions, analysis: Analysis) -> Iterator[dict[str, Any]]:
    for here, there in analysis.condition_pairs:
        groups = sorted(conditions.get(here, {}).keys() & conditions.get(there, {}).keys())
        cells = [conditions[name][group] for name in (here, there) for group in groups]
        if len(groups) > 1 and not any(cell.of_crowd for cell in cells):
            rates, _ = aligned(cells, always=True)
            change = spread_change(rates[: len(groups)], rates[len(groups) :])
            yield key_of(cells[0]) | vars(change) | {
                "summary": SPREAD_CHANGE,
                "versus": there,
                "groups": len(groups),
                "value": change.difference,
                "bounds": bounds_of_change(change, cells[0].metric, rates, analysis),
            }  # fmt: skip
