"""Errors against the share of pictures that are discarded for their quality.

This is the error-versus-discard characteristic of Grother and Tabassi (2007). The threshold stays
where it was, and the attempts of the lowest quality are taken away.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from faceaudit.core.counting import ESTIMATES, Cell, Tally, count, estimates_of
from faceaudit.core.metrics import Measure, headline
from faceaudit.core.privacy import Groups, renamed
from faceaudit.core.record import MAIN, Analysis
from faceaudit.core.transactions import MATED, QUALITY, Transactions

DISCARD = pl.Schema({**ESTIMATES, "discarded": pl.Float64()})
DISCARD_RATE = Measure("discard_rate")
"""The share of a group's mated attempts that were discarded."""

PER_CENTS = range(0, 51, 5)


def discard_of(main: Transactions, analysis: Analysis, hidden: Groups) -> pl.DataFrame:
    """Both errors among the attempts that are kept, and who lost theirs, at each step.

    A step's cut is the highest that discards no more than its share of the mated attempts, so equal
    qualities go together or stay together. No quality at all is the lowest.
    """
    quality = pl.col(QUALITY).fill_null(-np.inf)
    ordered = main.table.select(quality.filter(MATED | ~MATED.any()).sort()).to_series()
    steps = {
        str(step): main.with_table(
            main.table.filter(quality >= ordered[len(ordered) * step // 100])
        )
        for step in PER_CENTS
    }
    errors = headline(analysis)
    only = {"metrics": [one.metric for one in errors], "conditions": {}}
    cells = [one for one in count(steps, analysis.model_copy(update=only)) if one.measure in errors]
    whole = [cell for cell in cells if cell.condition == "0" and cell.metric.mated]
    parts = []
    for step in steps:
        kept = [cell for cell in cells if cell.condition == step]
        mated = {(cell.factor, cell.group): cell for cell in kept if cell.metric.mated}
        lost = [_discarded(cell, mated.get((cell.factor, cell.group))) for cell in whole]
        rows = estimates_of(renamed(cell, hidden) for cell in [*kept, *lost])
        parts.append(rows.with_columns(condition=pl.lit(MAIN), discarded=int(step) / 100))
    # What is left of a withheld group would tell how good its few people's pictures were.
    is_told = pl.col("value").is_not_null() | (pl.col("discarded") == 0)
    return pl.concat(parts).with_columns(pl.when(is_told).then(pl.col("trials", "subjects")))


def _discarded(whole: Cell, kept: Cell | None) -> Cell:
    """A group's mated attempts, with those that were discarded as the events."""
    events = whole.trials
    if kept is not None:
        people = np.concatenate([whole.people, kept.people])
        left = np.concatenate([whole.trials, -kept.trials])
        events = Tally.of(people, left, left).events
    return replace(whole, measure=DISCARD_RATE, events=events)
