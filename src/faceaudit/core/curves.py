"""Rates over every rank and threshold: what reports draw, and what a threshold is chosen by.

Groups that are too small for a rate of their own are left out here too. A threshold that the data
choose is always an observed score, or a rung on which pairs were counted. A score at it passes.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.core.groups import ALL, NOT_GIVEN, factors_of, group_of, groups_of
from faceaudit.core.metrics import Measure
from faceaudit.core.record import Analysis
from faceaudit.core.transactions import ACQUIRED, COUNTED, MATCHED, MATED, Transactions, passes
from faceaudit.errors import refuse

Floats = NDArray[np.float64]


def split(
    attempts: pl.DataFrame, term: str, analysis: Analysis, *columns: str
) -> dict[str, pl.DataFrame]:
    """Some columns of the attempts, for each group of ``term`` that is large enough to be shown."""
    if term == ALL:
        return {ALL: attempts} if attempts.height else {}
    # A group may have enough people for one kind of search and too few for the other.
    enough = pl.col("subject").n_unique().over("_group", "mated") >= analysis.min_group
    labelled = attempts.lazy().with_columns(_group=group_of(term)).filter(enough)
    parts = labelled.select("_group", *columns).collect().partition_by("_group", as_dict=True)
    return {
        group: parts[group,]
        for group in groups_of(attempts, term, analysis.groups)
        if (group,) in parts
    }


def rank_curve(mated: pl.DataFrame, deepest: int) -> Floats:
    """``tpir`` with no threshold at each rank from 1 to ``deepest``."""
    ranks = mated.select("rank", "acquired").filter(ACQUIRED, pl.col("rank") <= deepest)["rank"]
    found = np.bincount(ranks.to_numpy(), minlength=deepest + 1)[1:]
    return np.cumsum(found) / mated.height


def losses(mated: pl.DataFrame, term: str, analysis: Analysis) -> dict[str, dict[str, int]]:
    """For each group, how many mated attempts were lost for each reason."""
    reason = pl.col("reason").cast(pl.String).fill_null("not acquired")
    return {
        group: dict(part.filter(~ACQUIRED).group_by(reason).len().sort("reason").iter_rows())
        for group, part in split(mated, term, analysis, "acquired", "reason").items()
    }


def false_matches(
    attempts: pl.DataFrame, term: str, analysis: Analysis
) -> dict[str, tuple[int, dict[str, int]]]:
    """For each group: its non-mated searches, and its false matches by the candidate's group.

    Only the best candidate counts. Empty where the candidates' groups are not known.
    """
    matched = [MATCHED + factor for factor in factors_of([term])]
    if analysis.threshold is None or not set(matched) <= set(attempts.columns):
        return {}
    false = passes(analysis.threshold, analysis.lower_is_closer)
    candidate = group_of(term, MATCHED).alias("_candidate")
    return {
        group: (part.height, dict(part.filter(false).group_by(candidate).len().iter_rows()))
        for group, part in split(attempts.filter(~MATED), term, analysis, "score", *matched).items()
        if group != NOT_GIVEN
    }


class Scores:
    """One group's mated attempts, or its others, with higher scores closer, in rising order.

    A row of pairs that were counted and not listed weighs as many as it stands for.
    """

    def __init__(self, rows: pl.DataFrame, sign: float) -> None:
        person, trials = rows["_person"].to_numpy(), rows["trials"].to_numpy()
        totals = np.bincount(person + 1, trials).astype(np.int64)
        self.people = np.flatnonzero(totals) - 1
        self.trials, self.total = totals[self.people + 1], int(totals.sum())
        scored = rows.select("_person", pl.col("score") * sign, f"^{COUNTED}$").drop_nulls("score")
        scores, self._person = scored["score"].to_numpy(), scored["_person"].to_numpy()
        self._before: NDArray[np.int64] | None = None
        """Where rows have weights: the sum of those before each row, and last that of all."""
        if len(self.people) > 1 or COUNTED in scored.columns:
            order = np.argsort(scores)
            self.scores, self._person = scores[order], self._person[order]
            if COUNTED in scored.columns:
                self._before = np.append(0, scored[COUNTED].fill_null(1).to_numpy()[order].cumsum())
        else:
            self.scores = np.sort(scores)

    @property
    def scored(self) -> int:
        """How many attempts have a score."""
        return len(self.scores) if self._before is None else int(self._before[-1])

    def closest(self, n: int) -> float:
        """The score of the ``n``th closest attempt, from 1 to ``scored``."""
        if self._before is None:
            return float(self.scores[-n])
        return float(self.scores[np.searchsorted(self._before, self.scored - n, "right") - 1])

    def passing(self, thresholds: Any) -> Any:
        failing = np.searchsorted(self.scores, thresholds)
        return self.scored - (failing if self._before is None else self._before[failing])

    def passing_each(self, threshold: float) -> NDArray[np.int64]:
        first = np.searchsorted(self.scores, threshold)
        weights = None if self._before is None else np.diff(self._before[first:])
        counts = np.bincount(self._person[first:] + 1, weights, self.people.max(initial=-1) + 2)
        return counts[self.people + 1].astype(np.int64)


@dataclass(frozen=True, eq=False)
class TradeOff:
    """One group's two errors, at any threshold. Thresholds here have higher scores closer."""

    mates: Scores
    others: Scores
    floor: float
    """Non-mated attempts that score less than this were counted, and not listed.

    Below it, false matches are known only at the rungs among the ``others``' scores.
    """

    @classmethod
    def of(cls, transactions: Transactions, rows: pl.DataFrame | None = None) -> "TradeOff":
        """Of some of the ``rows`` by person, or of all."""
        rows = transactions.by_person.table if rows is None else rows
        metric = transactions.kind.false_match
        trials = metric.unit.trials(transactions, Measure(metric.name))
        rows = rows.with_columns(trials=pl.when(MATED).then(1).otherwise(trials))
        if "_person" not in rows.columns:
            rows = rows.with_columns(_person=pl.lit(-1))
        rows = rows.select("_person", "mated", "score", "trials", f"^{COUNTED}$")
        sign = transactions.sign
        floor = -math.inf if transactions.scored_from is None else sign * transactions.scored_from
        return cls(Scores(rows.filter(MATED), sign), Scores(rows.filter(~MATED), sign), floor)

    def misses(self, thresholds: Any) -> Any:
        return 1 - self.mates.passing(thresholds) / self.mates.total

    def false_matches(self, thresholds: Any) -> Any:
        return self.others.passing(thresholds) / self.others.total

    def threshold_for(self, target: float) -> float | None:
        """The most lenient non-mated score that keeps false matches to ``target``, if any does."""
        scores = self.others.scores
        allowed = math.floor(target * self.others.total * (1 + 1e-12))
        if allowed >= self.others.scored:
            return float(scores[0]) if len(scores) and self.floor == -math.inf else None
        place = np.searchsorted(scores, self.others.closest(allowed + 1), side="right")
        return float(scores[place]) if place < len(scores) else None

    def best_at(self, target: float) -> float | None:
        """The most lenient score of either kind that keeps to ``target``: a point of the ROC."""
        others, mates = self.others.scores, self._mates_in_range
        allowed = math.floor(target * self.others.total * (1 + 1e-12))
        if allowed >= self.others.scored:
            return self.threshold_for(target)
        rejected = self.others.closest(allowed + 1)
        above = [each[np.searchsorted(each, rejected, "right") :][:1] for each in (others, mates)]
        found = np.concatenate(above)
        return (
            float(found.min())
            if len(found) and self.others.passing(others[-1]) <= allowed
            else None
        )

    @property
    def _mates_in_range(self) -> Floats:
        """The mated scores at which false matches are known."""
        return self.mates.scores[np.searchsorted(self.mates.scores, self.floor) :]

    @cached_property
    def crossing(self) -> float | None:
        """The score at which the two rates are closest; of two such, the more lenient."""
        if not (self.mates.total and self.others.total):
            return None
        near = []
        for known in (self._mates_in_range, self.others.scores):
            first, last = 0, len(known)
            while first < last:
                middle = (first + last) // 2
                below = self.false_matches(known[middle]) > self.misses(known[middle])
                first, last = (middle + 1, last) if below else (first, middle)
            near += known[max(first - 1, 0) : first + 1].tolist()
        thresholds = np.unique(near)
        gaps = self.false_matches(thresholds) - self.misses(thresholds)
        if not len(gaps) or (gaps.max() < 0 and self.floor > -math.inf):
            return None
        return float(thresholds[np.abs(gaps).round(12).argmin()])


def trade_offs(
    transactions: Transactions, rank: int | None, term: str, groups: Iterable[str]
) -> dict[str, TradeOff]:
    """Some groups' errors, for drawing. A mate beyond ``rank`` is missed whatever its score."""
    in_rank = ~MATED | transactions.within_rank(rank)
    rows = transactions.by_person.table.with_columns(pl.when(in_rank).then("score"))
    if lapses_at := transactions.kind.lapses_at:
        # From the score at which an alert joins a stronger one, it is taken off the count again.
        lapses = rows.drop_nulls(lapses_at).with_columns(pl.lit(-1).alias(COUNTED), score=lapses_at)
        rows = pl.concat([rows, lapses], how="diagonal")
    if term == ALL:
        return {ALL: TradeOff.of(transactions, rows)}
    rows = rows.select(pl.exclude(pl.Categorical, pl.List(pl.Int64)), _group=group_of(term))
    return {name: TradeOff.of(transactions, rows.filter(_group=name)) for name in groups}


def threshold_for(transactions: Transactions, target: float) -> float:
    """The most lenient non-mated score at which false matches keep to the rate that a user set."""
    errors, metric = TradeOff.of(transactions), transactions.kind.false_match
    assert metric.error is not None
    others, trials, flag = errors.others, metric.error.trials, f"--target-{metric.name}"
    if not len(others.scores):
        raise refuse(
            f"{flag} needs non-mated {trials} with a score, and there are none.",
            f"Add non-mated {trials}, or give --threshold.",
        )
    if (found := errors.threshold_for(target)) is None:
        least, total = (
            n // metric.unit.sides for n in (others.passing(others.scores[-1]), others.total)
        )
        raise refuse(
            f"No observed score gives an {metric.name} of {target:g} or less: the lowest that "
            f"{total:,} non-mated {trials} can show here is {least:,} in {total:,}.",
            f"Raise {flag}, add {trials}, or give --threshold.",
        )
    return transactions.sign * found + 0.0


def thresholds_for(
    attempts: Transactions, stated: list[float], target: float | None
) -> list[float]:
    """A run's thresholds: first the one for a ``target`` rate of false matches, if it has one."""
    found = [] if target is None else [threshold_for(attempts, target)]
    return list(dict.fromkeys([*found, *stated]))
