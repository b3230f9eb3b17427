"""What is worked out for pairs beside their rates: crossings, folds, the matrix and inequity.

A threshold that the data choose is always an observed score, and a score at it is accepted.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.core.counting import Cell, people_of, person_code, why_withheld
from faceaudit.core.groups import ALL, NOT_GIVEN, group_of, groups_of
from faceaudit.core.metrics import Measure, Metric, metrics_of
from faceaudit.core.record import ACQUIRED_ONLY, MAIN, Analysis
from faceaudit.core.transactions import ACQUIRED, MATED, Transactions
from faceaudit.stats import Estimate
from faceaudit.stats.crossing import equal_error_rate, widened
from faceaudit.studies.pairs.sides import EITHER, MATCHED, OWN

Floats = NDArray[np.float64]

FIXED_FMRS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
EQUAL_FMR = "equal_fmr"

FMR_MATRIX = pl.Schema(
    {
        **dict.fromkeys(["factor", "group", "versus"], pl.String()),
        "threshold": pl.Float64(),
        **dict.fromkeys(["events", "trials"], pl.Int64()),
        **dict.fromkeys(["value", "low", "high"], pl.Float64()),
    }
)


def has_pairs(analysis: Analysis) -> bool:
    return "fmr" in metrics_of(analysis)


def at_fmr(fmr: float) -> str:
    """The condition under which each group has the threshold that gives it this ``fmr``."""
    return f"fmr_{fmr:.6f}".rstrip("0")


class Scores:
    """One kind of one group's pairs, with higher scores closer, in rising order."""

    def __init__(self, rows: pl.DataFrame, sign: float) -> None:
        person, trials = rows["_person"].to_numpy(), rows["trials"].to_numpy()
        totals = np.bincount(person + 1, trials).astype(np.int64)
        self.people = np.flatnonzero(totals) - 1
        self.trials, self.total = totals[self.people + 1], int(totals.sum())
        scored = rows.select("_person", pl.col("score") * sign).drop_nulls()
        scores, self._person = scored["score"].to_numpy(), scored["_person"].to_numpy()
        if len(self.people) > 1:
            order = np.argsort(scores)
            self.scores, self._person = scores[order], self._person[order]
        else:
            self.scores = np.sort(scores)

    def passing(self, thresholds: Any) -> Any:
        return len(self.scores) - np.searchsorted(self.scores, thresholds)

    def passing_each(self, threshold: float) -> NDArray[np.int64]:
        person = self._person[len(self.scores) - self.passing(threshold) :]
        counts = np.bincount(person + 1, minlength=self.people.max(initial=-1) + 2)
        return counts[self.people + 1].astype(np.int64)


@dataclass(frozen=True, eq=False)
class TradeOff:
    """One group's two errors, at any threshold. Thresholds here have higher scores closer."""

    mates: Scores
    others: Scores
    floor: float
    """Non-mated pairs that score less than this were counted, and not listed."""

    @classmethod
    def of(cls, transactions: Transactions, rows: pl.DataFrame | None = None) -> "TradeOff":
        """Of some of the counted ``rows``, or of all."""
        rows = transactions.counted.table if rows is None else rows
        if "_person" not in rows.columns:
            rows = rows.with_columns(_person=pl.lit(-1))
        sign, rows = transactions.sign, rows.select("_person", "mated", "score", "trials")
        floor = -math.inf if transactions.scored_from is None else sign * transactions.scored_from
        return cls(Scores(rows.filter(MATED), sign), Scores(rows.filter(~MATED), sign), floor)

    def fnmr(self, thresholds: Any) -> Any:
        return 1 - self.mates.passing(thresholds) / self.mates.total

    def fmr(self, thresholds: Any) -> Any:
        return self.others.passing(thresholds) / self.others.total

    def threshold_for(self, fmr: float) -> float | None:
        """The most lenient non-mated score whose ``fmr`` does not exceed this, if there is one."""
        scores = self.others.scores
        allowed = math.floor(fmr * self.others.total * (1 + 1e-12))
        if allowed >= len(scores):
            return float(scores[0]) if len(scores) and self.floor == -math.inf else None
        place = np.searchsorted(scores, scores[-allowed - 1], side="right")
        return float(scores[place]) if place < len(scores) else None

    def best_at(self, fmr: float) -> float | None:
        """The most lenient score of either kind that keeps to this ``fmr``: a point of the ROC."""
        others, mates = self.others.scores, self.mates.scores
        allowed = math.floor(fmr * self.others.total * (1 + 1e-12))
        if allowed >= len(others):
            return self.threshold_for(fmr)
        rejected = others[-allowed - 1]
        above = [each[np.searchsorted(each, rejected, "right") :][:1] for each in (others, mates)]
        found = np.concatenate(above)
        return (
            float(found.min())
            if len(found) and self.others.passing(others[-1]) <= allowed
            else None
        )

    @cached_property
    def crossing(self) -> float | None:
        """The score at which the two rates are closest; of two such, the more lenient."""
        if not (self.mates.total and self.others.total):
            return None
        near = []
        for scores in (self.mates.scores, self.others.scores):
            known = scores[np.searchsorted(scores, self.floor) :]
            first, last = 0, len(known)
            while first < last:
                middle = (first + last) // 2
                below = self.fmr(known[middle]) > self.fnmr(known[middle])
                first, last = (middle + 1, last) if below else (first, middle)
            near += known[max(first - 1, 0) : first + 1].tolist()
        thresholds = np.unique(near)
        gaps = self.fmr(thresholds) - self.fnmr(thresholds)
        if not len(gaps) or (gaps.max() < 0 and self.floor > -math.inf):
            return None
        return float(thresholds[np.abs(gaps).round(12).argmin()])


@dataclass(frozen=True, eq=False)
class _Group:
    """One group's cells at thresholds of its own."""

    errors: TradeOff
    term: str
    name: str
    sign: float
    analysis: Analysis

    def cell(self, metric: str, condition: str, threshold: float | None) -> Cell:
        """Its false matches for ``fmr``, and otherwise its false non-matches."""
        metrics = metrics_of(self.analysis)
        scores = self.errors.others if metric == "fmr" else self.errors.mates
        events = scores.passing_each(math.inf if threshold is None else threshold)
        size = scores.total if metrics["fnmr"].has_no_people else len(scores.people)
        return Cell(
            metrics[metric],
            Measure(metric, None, None if threshold is None else self.sign * threshold + 0.0),
            Measure(metric),
            condition,
            self.term,
            self.name,
            None,
            scores.people,
            events if metric == "fmr" else scores.trials - events,
            scores.trials,
            why_withheld(size, self.term, self.analysis.min_group),
            own_threshold=True,
            set_aside=not self.analysis.compares(self.term, self.name),
        )

    def eer(self, condition: str) -> Cell:
        threshold = self.errors.crossing
        misses, matches = (self.cell(name, condition, threshold) for name in ("fnmr", "fmr"))
        cell = self.cell("eer", condition, threshold)
        why = misses.withheld or matches.withheld
        if why or threshold is None:
            beyond = "not estimated: the rates do not cross among the pairs that were listed"
            return replace(cell, measure=cell.common, withheld=why or beyond)
        return replace(cell, given=equal_error_rate(misses.estimate, matches.estimate))

    def at(self, fmr: float, condition: str) -> list[Cell]:
        """Its two rates at the threshold that gives it ``fmr``; none if the pairs do not reach."""
        errors = self.errors
        if (threshold := errors.best_at(fmr)) is None or not errors.mates.total:
            return []
        misses, matches = (self.cell(name, condition, threshold) for name in ("fnmr", "fmr"))
        if misses.withheld or matches.withheld:
            return []
        # Had chance put the fmr at either of its limits, another threshold would have been needed.
        seen, own = matches.estimate, misses.estimate
        strict = errors.best_at(fmr * seen.value / seen.high)
        lenient = errors.best_at(min(fmr * seen.value / seen.low, 1.0)) if seen.low else None
        up = (1.0 if strict is None else errors.fnmr(strict)) - own.value
        down = own.value - (0.0 if lenient is None else errors.fnmr(lenient))
        method = f"{own.method}, widened for the threshold"
        return [replace(misses, given=widened(own, down, up, method, own.value)), matches]


def cells(conditions: Mapping[str, Transactions], analysis: Analysis) -> list[Cell]:
    """``eer``; and for a single system ``fnmr`` at fixed and at equal ``fmr``, and ``accuracy``."""
    people, found = people_of(conditions), []
    for condition, transactions in conditions.items():
        rows = transactions.counted.table.with_columns(_person=person_code(people))
        common = None
        for group in _groups(transactions, rows, analysis.under(condition)):
            found.append(group.eer(condition))
            if condition != MAIN:
                continue
            for fmr in FIXED_FMRS:
                found += group.at(fmr, at_fmr(fmr))[:1]
            if group.term != ALL and common:
                found += group.at(common, EQUAL_FMR)
            elif group.errors.others.total and analysis.threshold is not None:
                common = group.errors.fmr(transactions.sign * analysis.threshold)
        if condition == MAIN:
            if not rows["acquired"].all():
                groups = _groups(transactions, rows.filter(ACQUIRED), analysis)
                found += [group.eer(ACQUIRED_ONLY) for group in groups]
            found += _accuracies(transactions, people, analysis)
    return found


def _groups(transactions: Transactions, rows: pl.DataFrame, analysis: Analysis) -> Iterator[_Group]:
    for term in [ALL, *analysis.terms]:
        for name, part in _parts(rows, term, analysis):
            yield _Group(TradeOff.of(transactions, part), term, name, transactions.sign, analysis)


def _parts(rows: pl.DataFrame, term: str, analysis: Analysis) -> Iterator[tuple[str, pl.DataFrame]]:
    if term == ALL:
        yield ALL, rows
        return
    parts = rows.with_columns(_group=group_of(term)).partition_by("_group", as_dict=True)
    for name in groups_of(rows, term, analysis.groups):
        if name != NOT_GIVEN:
            yield name, parts[name,]


def _accuracies(transactions: Transactions, people: pl.Enum, analysis: Analysis) -> Iterator[Cell]:
    """As LFW defines it: the mean over folds, each at the threshold that is best on the others."""
    table, metric = transactions.table, metrics_of(analysis)["accuracy"]
    if "fold" not in table.columns or table["fold"].n_unique() < 2:
        return
    rows = table.drop_nulls("fold").with_columns(
        *(pl.when(pl.col(f) == pl.col(MATCHED + f)).then(f) for f in analysis.groups),
        _person=person_code(people),
        _other=person_code(people, "subject_b"),
    )
    for term in [ALL, *analysis.terms]:
        for name, part in _parts(rows, term, analysis):
            folds, fold = np.unique(part["fold"].to_physical().to_numpy(), return_inverse=True)
            if len(folds) > 1:
                right = _right(part, fold, transactions.sign)
                mean = float((np.bincount(fold, right) / np.bincount(fold)).mean())
                person = np.concatenate(
                    [part[side] for side in ("_person", "_other")[: metric.sides]]
                )
                cell = _counted(metric, term, name, person, np.tile(right, metric.sides), analysis)
                method = f"{cell.estimate.method}, {len(folds)} folds"
                yield replace(cell, given=widened(cell.estimate, 0, 0, method, mean))


def _right(rows: pl.DataFrame, fold: NDArray[np.intp], sign: float) -> NDArray[np.bool_]:
    """Whether each pair is judged rightly, at the most lenient best score of the other folds."""
    scores, mated = (sign * rows["score"]).fill_null(-np.inf).to_numpy(), rows["mated"].to_numpy()
    order = np.argsort(scores, kind="stable")
    right = np.zeros(len(scores), bool)
    for left_out in range(fold.max() + 1):
        rest = order[(fold[order] != left_out) & np.isfinite(scores[order])]
        values, starts = np.unique(scores[rest], return_index=True)
        # Raising the threshold past a pair gains one if it is not mated, and loses one if it is.
        gains = np.append(0, np.cumsum(np.where(mated[rest], -1, 1)))[[*starts, len(rest)]]
        threshold, own = np.append(values, np.inf)[gains.argmax()], fold == left_out
        right[own] = (scores[own] >= threshold) == mated[own]
    return right


def _counted(
    metric: Metric, term: str, group: str, person: Any, events: Any, analysis: Analysis
) -> Cell:
    people, place = np.unique(person, return_inverse=True)
    counts = np.bincount(place, events).astype(np.int64), np.bincount(place).astype(np.int64)
    size = len(person) if metric.has_no_people else len(people)
    measure, why = Measure(metric.name), why_withheld(size, term, analysis.min_group)
    aside = not analysis.compares(term, group)
    return Cell(
        metric, measure, measure, MAIN, term, group, None, people, *counts, why, set_aside=aside
    )


def fmr_matrix(conditions: Mapping[str, Transactions], analysis: Analysis) -> pl.DataFrame:
    """False matches for every pair of groups of each term, once, at each requested threshold."""
    main = conditions.get(MAIN)
    rows = [row for term in analysis.terms if main for row in _matrix(main, term, analysis)]
    return pl.DataFrame(rows, schema=FMR_MATRIX)


def _matrix(main: Transactions, term: str, analysis: Analysis) -> Iterator[dict[str, Any]]:
    metric, counted = metrics_of(analysis)["fmr"], main.counted
    keys = [side + factor for side in (OWN, MATCHED) for factor in term.split(":")]
    events = {f"_{i}": counted.accepts(at).sum() for i, at in enumerate(analysis.thresholds)}
    sums = (
        counted.table.lazy()
        .filter(~MATED)
        .group_by("subject", *keys)
        .agg(pl.sum("trials"), **events)
    )
    own, other = _side_group(term, OWN, MATCHED), _side_group(term, MATCHED, OWN)
    parts = (
        sums.group_by("subject", _own=own, _other=other)
        .agg(pl.col("trials", *events).sum().cast(pl.Int64))
        .with_columns(
            group=pl.min_horizontal("_own", "_other"), versus=pl.max_horizontal("_own", "_other")
        )
        .sort(pl.col("subject").cast(pl.String), "_own")
        .collect()
        .partition_by("group", "versus", as_dict=True)
    )
    names = sorted({name for both in parts for name in both})
    for key in combinations_with_replacement(names, 2):
        part = parts.get(key)
        for i, threshold in enumerate(analysis.thresholds):
            row = {"factor": term, "group": key[0], "versus": key[1], "threshold": threshold}
            yield row | ({"trials": 0} if part is None else _entry(part, f"_{i}", metric, analysis))


def _side_group(term: str, side: str, other: str) -> pl.Expr:
    """One side's group. A reference takes its probe's value of a factor that only probes have."""

    def column(factor: str) -> pl.Expr:
        own = pl.col(side + factor)
        return pl.when(own == EITHER).then(pl.col(other + factor)).otherwise(own)

    return group_of(term, column=column)


def _entry(part: pl.DataFrame, events: str, metric: Metric, analysis: Analysis) -> dict[str, Any]:
    people = part.group_by("subject", maintain_order=True).agg(pl.sum(events, "trials"))
    trials = int(people["trials"].sum()) // metric.sides
    fewest = part.group_by("_own").len()["len"].to_numpy().min()
    if (trials if metric.has_no_people else fewest) < analysis.min_group or not trials:
        return {"trials": trials}
    found: Estimate = metric.estimator(people[events].to_numpy(), people["trials"].to_numpy())
    return {name: getattr(found, name) for name in ("events", "trials", "value", "low", "high")}


def summaries(of_each_error: pl.DataFrame) -> pl.DataFrame:
    """The summaries that join both errors. Their limits join the two errors' limits."""
    joined: dict[str, tuple[str, Callable[[pl.Expr, pl.Expr], pl.Expr]]] = {
        "inequity_rate": ("worst_over_best", lambda a, b: (a * b).sqrt()),
        "garbe": ("gini", lambda a, b: (a + b) / 2),
        "fdr": ("spread", lambda a, b: 1 - (a + b) / 2),
    }
    key, parts = ["condition", "factor", "summary"], []
    matches, misses = (of_each_error.filter(metric=name) for name in ("fmr", "fnmr"))
    both = matches.join(misses, on=key, maintain_order="left")
    for name, (source, join) in joined.items():
        value, *ends = (
            join(pl.col(end), pl.col(f"{end}_right")) for end in ("value", "low", "high")
        )
        low, high = ends[::-1] if name == "fdr" else ends
        parts.append(
            both.filter(summary=source).with_columns(
                metric=pl.lit("fmr,fnmr"),
                summary=pl.lit(name),
                value=value,
                low=low,
                high=high,
                method=pl.lit(f"from the limits of {source}"),
            )
        )
    return pl.concat([of_each_error, *(part.select(of_each_error.columns) for part in parts)])
