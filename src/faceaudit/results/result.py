"""An audit's result: its record, its attempts, and the tables worked out from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from faceaudit.results.comparisons import comparisons_of, unsettled
from faceaudit.results.estimates import estimates_of
from faceaudit.results.interactions import interactions_of
from faceaudit.results.record import Record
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
    analysis = record.analysis
    others = pl.concat([transactions.clear(), *variants], how="diagonal")
    every_cell = tally([transactions, *variants], analysis)
    cells = [cell for cell in every_cell if cell.within is None]
    comparisons = comparisons_of(cells, analysis)
    return Result(
        record.model_copy(update={"unsettled": unsettled(cells, comparisons, analysis)}),
        transactions,
        others,
        estimates_of(cells),
        comparisons,
        interactions_of(every_cell, analysis),
    )
