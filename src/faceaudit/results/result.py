"""An audit's result: its record, its attempts, and the tables worked out from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from faceaudit.results.chance import judged
from faceaudit.results.comparisons import as_factor, comparisons_of, pairs_of, unsettled
from faceaudit.results.estimates import estimates_of
from faceaudit.results.interactions import interactions_of
from faceaudit.results.projection import projections_of
from faceaudit.results.record import SYSTEM, Record
from faceaudit.results.summaries import summaries_of
from faceaudit.results.tally import tally


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """What an audit found. Each table is a polars DataFrame, laid out as its saved file is."""

    record: Record
    transactions: pl.DataFrame
    variants: pl.DataFrame
    """The attempts again, under each condition beside the main one."""
    estimates: pl.DataFrame
    comparisons: pl.DataFrame
    interactions: pl.DataFrame
    summaries: pl.DataFrame
    logs: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """A live audit's alert logs and review sheets, by name."""

    @property
    def differs(self) -> bool:
        """Whether any primary comparison found a difference. False does not mean equal."""
        return self.comparisons.filter("primary", verdict="differs").height > 0

    def __repr__(self) -> str:
        return (
            f"<Result of the {self.record.audit} audit: {self.transactions.height:,} transactions, "
            f"{self.estimates.height:,} estimates, {self.comparisons.height:,} comparisons>"
        )


def analyse(
    record: Record, transactions: pl.DataFrame, variants: Sequence[pl.DataFrame] = ()
) -> Result:
    """Work out the tables. Each of ``variants`` is the attempts under one other condition."""
    analysis = record.analysis
    systems = analysis.axis == SYSTEM
    tables = transactions.partition_by("condition") if systems else [transactions]
    every_cell = tally([*tables, *variants], analysis)
    cells = [cell for cell in every_cell if cell.within is None]
    pairs = pairs_of(cells, analysis)
    comparisons = comparisons_of(pairs, analysis)
    estimates = estimates_of(as_factor(cell, SYSTEM) if systems else cell for cell in cells)
    derived: dict[str, object] = {
        "unsettled": unsettled(pairs, comparisons, analysis),
        "projections": projections_of(cells, analysis),
    }
    if record.scans:
        derived["scans"] = judged(record.scans, estimates, pl.concat([transactions, *variants]))
    return Result(
        record.model_copy(update=derived),
        transactions,
        pl.concat([transactions.clear(), *variants], how="diagonal"),
        estimates,
        comparisons,
        interactions_of(every_cell, analysis),
        summaries_of(cells, analysis),
    )


def recomputed(result: Result) -> Result:
    """The same attempts, with the tables worked out afresh."""
    variants = result.variants.partition_by("condition")
    return replace(analyse(result.record, result.transactions, variants), logs=result.logs)
