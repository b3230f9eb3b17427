"""What is counted: each metric as events over trials, in terms of the transactions."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

from faceaudit.results.record import Analysis
from faceaudit.results.transactions import ACQUIRED, MATED, alerts_at, passes, reach

RANKS = (1, 5, 10, 20, 50, 100, 200)

MetricName = Literal["tpir", "fpir", "selectivity", "fta"]


@dataclass(frozen=True)
class Measure:
    metric: MetricName
    rank: int | None = None
    threshold: float | None = None

    @property
    def mated(self) -> bool:
        """Whether its trials are the mated attempts or the non-mated ones."""
        return self.metric in ("tpir", "fta")

    def events(self, analysis: Analysis) -> pl.Expr:
        """Each attempt's number of events, given that it is one of this measure's trials."""
        if self.metric == "fta":
            return ~ACQUIRED
        if self.metric == "selectivity":
            return pl.col("passing").list.get(analysis.thresholds.index(self.threshold or 0.0))
        if analysis.live:
            return alerts_at(self.threshold or 0.0, analysis.lower_is_closer)
        event = ACQUIRED
        if self.rank is not None:
            event &= (pl.col("rank") <= self.rank).fill_null(False)
        if self.threshold is not None:
            event &= passes(self.threshold, analysis.lower_is_closer)
        return event


def headline(analysis: Analysis) -> tuple[Measure, Measure]:
    """The two measures of the primary comparisons: ``tpir``, then ``fpir``."""
    return (
        Measure("tpir", analysis.rank, analysis.threshold),
        Measure("fpir", None, analysis.threshold),
    )


def ranks_reported(transactions: pl.DataFrame, analysis: Analysis) -> list[int]:
    if analysis.rank is None:
        return []
    deepest = reach(transactions)
    return sorted(rank for rank in {*RANKS, analysis.rank} if deepest is None or rank <= deepest)


def measures_for(transactions: pl.DataFrame, analysis: Analysis) -> list[Measure]:
    """Every measure that one condition's attempts can support."""
    mated, non_mated, counted = transactions.select(
        mated=MATED.any(), non_mated=(~MATED).any(), counted=pl.col("passing").is_not_null().any()
    ).row(0)
    measures = []
    if mated:
        ranks = ranks_reported(transactions, analysis)
        measures += [Measure("tpir", rank) for rank in ranks]
        if analysis.rank is None or analysis.rank in ranks:
            measures += [Measure("tpir", analysis.rank, at) for at in analysis.thresholds]
    if non_mated:
        measures += [Measure("fpir", None, at) for at in analysis.thresholds]
    if counted:
        measures += [Measure("selectivity", None, at) for at in analysis.thresholds]
    # A live audit knows of failures to acquire only from a run with the cohort alone.
    known = transactions.select((MATED & ACQUIRED.is_not_null()).any()).item()
    return [*measures, Measure("fta")] if known else measures
