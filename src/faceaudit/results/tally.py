"""Counts for each person in each group: the one step from attempts to statistics."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.results.groups import ALL, NOT_GIVEN, group_of, groups_of
from faceaudit.results.measures import Measure, measures_for
from faceaudit.results.record import Analysis
from faceaudit.results.transactions import ACQUIRED, MAIN, MATED, in_condition
from faceaudit.stats import Estimate, mean_count, rate

ACQUIRED_ONLY = "acquired_only"

Counts = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Cell:
    """One measure, in one group, under one condition."""

    measure: Measure
    condition: str
    factor: str
    group: str
    gallery_size: int | None
    people: Counts
    """Ascending codes of the people with a trial; the same person has the same code everywhere."""
    events: Counts
    trials: Counts
    withheld: str | None
    """Why there is no estimate, if there is none."""

    @property
    def comparable(self) -> bool:
        return self.withheld is None and self.group != NOT_GIVEN

    @cached_property
    def estimate(self) -> Estimate:
        return self._estimate(self.events, self.trials)

    def over(self, people: Counts) -> Estimate:
        """The same estimate, with its counts laid out along ``people``, which include its own."""
        counts = np.zeros((2, len(people)), np.int64)
        counts[:, np.searchsorted(people, self.people)] = self.events, self.trials
        return self._estimate(*counts)

    def _estimate(self, events: Counts, trials: Counts) -> Estimate:
        return (mean_count if self.measure.metric == "selectivity" else rate)(events, trials)


def tally(transactions: pl.DataFrame, analysis: Analysis) -> list[Cell]:
    """Every measure for everyone and for each group, under every condition."""
    people = transactions["subject"].unique().sort()
    code = pl.col("subject").cast(pl.Enum(people)).to_physical().cast(pl.Int64)
    coded = transactions.with_columns(_person=code)
    cells: list[Cell] = []
    for condition in coded["condition"].unique(maintain_order=True):
        attempts = in_condition(coded, condition)
        measures = measures_for(attempts, analysis)
        cells += _cells(attempts, analysis, measures, condition, pl.lit(True))
        if condition == MAIN:
            rates = [measure for measure in measures if measure.metric != "fta"]
            cells += _cells(attempts, analysis, rates, ACQUIRED_ONLY, ACQUIRED)
    return cells


def _cells(
    attempts: pl.DataFrame,
    analysis: Analysis,
    measures: list[Measure],
    condition: str,
    counted: pl.Expr,
) -> Iterator[Cell]:
    factors = list(analysis.groups)
    is_trial = [counted & (MATED if measure.mated else ~MATED) for measure in measures]
    # The attempts are summed once, as finely as any term needs; each term then sums those sums.
    finest = (
        attempts.lazy()
        .group_by("_person", *factors)
        .agg(
            *(trial.sum().alias(f"_trials{i}") for i, trial in enumerate(is_trial)),
            *(
                (measure.events(analysis) * trial.cast(pl.Int32)).sum().alias(f"_events{i}")
                for i, (measure, trial) in enumerate(zip(measures, is_trial, strict=True))
            ),
        )
        .collect()
    )
    gallery = dict(attempts.group_by("mated").agg(pl.col("gallery_size").max()).iter_rows())
    for term in [ALL, *analysis.terms]:
        by_group = (
            finest.group_by(group_of(term).alias("_group"), "_person")
            .agg(pl.exclude(factors).sum().cast(pl.Int64))
            .sort("_person")
            .partition_by("_group", as_dict=True)
        )
        groups = groups_of(finest, term, analysis)
        for i, measure in enumerate(measures):
            for group in groups:
                counts = by_group[group,]
                people, events, trials = (
                    counts[name].to_numpy() for name in ("_person", f"_events{i}", f"_trials{i}")
                )
                tried = trials > 0
                yield Cell(
                    measure,
                    condition,
                    term,
                    group,
                    gallery[measure.mated],
                    people[tried],
                    events[tried],
                    trials[tried],
                    _withheld(int(tried.sum()), term, analysis.min_group),
                )


def _withheld(people: int, term: str, min_group: int) -> str | None:
    if not people:
        return "not estimated: no attempts"
    if term != ALL and people < min_group:
        return f"withheld: fewer than {min_group} people"
    return None
