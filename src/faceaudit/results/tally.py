"""Counts for each person in each group: the one step from attempts to statistics."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.results.groups import ALL, NOT_GIVEN, group_of, groups_of
from faceaudit.results.measures import Measure, headline, measures_for
from faceaudit.results.record import MAIN, Analysis
from faceaudit.results.transactions import ACQUIRED, MATED
from faceaudit.stats import Estimate, crowd_rate, mean_count, rate

ACQUIRED_ONLY = "acquired_only"

Counts = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Cell:
    """One measure, in one group, under one condition."""

    measure: Measure
    common: Measure
    """The measure that this one answers to under the baseline, whose thresholds may be others."""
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
    within: tuple[str, str] | None = None
    """A second factor and its group, for a cell that only an interaction needs."""
    unsure: int | None = None
    """Set for a crowd, which has totals and no ``people``: false alerts that have no group."""

    @property
    def of_crowd(self) -> bool:
        return self.unsure is not None

    @property
    def comparable(self) -> bool:
        return self.withheld is None and self.group != NOT_GIVEN

    @cached_property
    def estimate(self) -> Estimate:
        if self.unsure is not None:
            return crowd_rate(int(self.events.sum()), int(self.trials.sum()), self.unsure)
        return self._estimate(self.events, self.trials)

    def along(self, people: Counts) -> Counts:
        """Its events and its trials, laid out along ``people``, which include its own."""
        counts = np.zeros((2, len(people)), np.int64)
        counts[:, np.searchsorted(people, self.people)] = self.events, self.trials
        return counts

    def over(self, people: Counts) -> Estimate:
        return self._estimate(*self.along(people))

    def _estimate(self, events: Counts, trials: Counts) -> Estimate:
        return (mean_count if self.measure.metric == "selectivity" else rate)(events, trials)


def tally(tables: Sequence[pl.DataFrame], analysis: Analysis) -> list[Cell]:
    """Every measure for everyone and for each group. Each table is one condition's attempts."""
    subjects = pl.concat([table["subject"].unique() for table in tables]).unique().drop_nulls()
    people = pl.Enum(subjects.cast(pl.String).sort())
    cells: list[Cell] = []
    for attempts in (table for table in tables if table.height):
        condition = attempts["condition"][0]
        own = analysis.under(condition)
        baseline: dict[float | None, float] = dict(
            zip(own.thresholds, analysis.thresholds, strict=False)
        )
        measures = {
            measure: replace(measure, threshold=baseline.get(measure.threshold))
            for measure in measures_for(attempts, own)
        }
        measures |= {m: headline(analysis)[0] for m in headline(own)[:1] if m in measures}
        if own.live:
            crowd = {
                measure: measures.pop(measure) for measure in list(measures) if not measure.mated
            }
            cells += _cells(attempts.filter(MATED), people, own, measures, condition)
            cells += _with_crowds(
                _cells(attempts.filter(~MATED), people, own, crowd, condition), own
            )
        else:
            cells += _cells(attempts, people, own, measures, condition)
        if condition == MAIN and (Measure("fta") in measures or not own.live):
            rates = {measure: measure for measure in measures if measure.metric != "fta"}
            counted = attempts.filter(MATED) if own.live else attempts
            cells += _cells(counted, people, own, rates, ACQUIRED_ONLY)
    return cells


def _cells(
    attempts: pl.DataFrame,
    people: pl.Enum,
    analysis: Analysis,
    measures: dict[Measure, Measure],
    condition: str,
) -> Iterator[Cell]:
    if not measures:
        return
    # The attempts are summed once, as finely as any term needs; each term then sums those sums.
    finest = _sums(
        attempts, analysis, list(measures), ACQUIRED if condition == ACQUIRED_ONLY else pl.lit(True)
    )
    code = pl.col("subject").cast(pl.String).cast(people).to_physical().cast(pl.Int64)
    finest = finest.with_columns(_person=code.fill_null(-1))
    slices: list[tuple[str, tuple[str, str] | None, pl.DataFrame]] = [
        (term, None, finest) for term in [ALL, *analysis.terms]
    ]
    if condition == MAIN:
        slices += [
            (term, (across, level), finest.filter(group_of(across) == level))
            for term, across in analysis.crossed
            if across in analysis.groups
            for level in groups_of(finest, across, analysis)
        ]
    gallery = dict(attempts.group_by("mated").agg(pl.col("gallery_size").max()).iter_rows())
    for term, within, sums in slices:
        by_group = (
            sums.group_by(group_of(term).alias("_group"), "_person")
            .agg(pl.col(r"^_(events|trials)\d+$").sum().cast(pl.Int64))
            .sort("_person")
            .partition_by("_group", as_dict=True)
        )
        for (i, measure), group in product(enumerate(measures), groups_of(sums, term, analysis)):
            person, events, trials = (
                by_group[group,][name].to_numpy()
                for name in ("_person", f"_events{i}", f"_trials{i}")
            )
            tried = (trials > 0) | (person < 0)
            yield Cell(
                measure,
                measures[measure],
                condition,
                term,
                group,
                gallery[measure.mated],
                person[tried],
                events[tried],
                trials[tried],
                _withheld(int(tried.sum()), term, analysis.min_group),
                within,
            )


def _sums(
    attempts: pl.DataFrame, analysis: Analysis, measures: list[Measure], counted: pl.Expr
) -> pl.DataFrame:
    """Each measure's events and trials, for each person in each combination of groups."""
    columns = {}
    for i, measure in enumerate(measures):
        is_trial = counted & (MATED if measure.mated else ~MATED)
        of_crowd = analysis.live and not measure.mated
        columns[f"_trials{i}"] = (pl.col("crowd_passes") if of_crowd else is_trial).sum()
        columns[f"_events{i}"] = pl.when(is_trial).then(measure.events(analysis)).sum()
    return attempts.lazy().group_by("subject", *analysis.groups).agg(**columns).collect()


def _with_crowds(totals: Iterable[Cell], analysis: Analysis) -> Iterator[Cell]:
    """Cells of false alerts over crowd passes. Either may lack a group where the other has one."""
    families: dict[object, list[Cell]] = defaultdict(list)
    for cell in totals:
        families[cell.measure, cell.factor, cell.within].append(cell)
    for family in families.values():
        alerts = {cell.group: int(cell.events.sum()) for cell in family}
        unsure = alerts.get(NOT_GIVEN, 0)
        for cell in family:
            crowd = int(cell.trials.sum())
            why: str | None
            if not crowd:
                why = "not estimated: no count of this crowd"
            elif alerts[cell.group] > crowd:
                why = "not estimated: more false alerts than crowd"
            elif cell.group == NOT_GIVEN or 0 < unsure == sum(alerts.values()):
                why = "not estimated: review gave no groups"
            else:
                why = _withheld(crowd, cell.factor, analysis.min_group)
            yield replace(cell, withheld=why, unsure=unsure)


def _withheld(people: int, term: str, min_group: int) -> str | None:
    if not people:
        return "not estimated: no attempts"
    if term != ALL and people < min_group:
        return f"withheld: fewer than {min_group} people"
    return None
