"""The threshold sweep: both errors by group at round thresholds, and where the groups differ."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import count
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.core.comparisons import aligned
from faceaudit.core.counting import Cell, person_code, why_withheld, with_crowds
from faceaudit.core.groups import ALL, group_of, groups_of, in_a_group
from faceaudit.core.metrics import Metric, metrics_of
from faceaudit.core.record import MAIN, Analysis, Record
from faceaudit.core.transactions import MATED, Transactions
from faceaudit.stats import Verdict
from faceaudit.stats.intervals import ALPHA, BetaInterval
from faceaudit.stats.mover import SignedSum

Floats = NDArray[np.float64]

_MOST_THRESHOLDS = 25
_SAMPLE = 100_000
"""About how many scores are enough to place the range."""
_FENCE = 4
"""A score this many interquartile ranges outside the quartiles is an outlier or a placeholder."""


def round_thresholds(low: float, high: float, *, whole: bool = False) -> list[float]:
    """Up to 25 evenly spaced short decimals from ``low`` to ``high``; integers if ``whole``."""
    size = max(abs(low), abs(high))
    if not (1e-100 < size < 1e100 and high - low > 1e-9 * size):
        return []
    ends = [Decimal(repr(float(end))) for end in (low, high)]
    steps = (
        Decimal(digits).scaleb(power)
        for power in count(math.floor(math.log10(high - low)) - 3)
        for digits in (10, 20, 25, 40, 50)
    )
    spans = (
        (step, range(math.ceil(ends[0] / step), math.floor(ends[1] / step) + 1))
        for step in steps
        if not whole or step == int(step)
    )
    step, multiples = next(span for span in spans if len(span[1]) <= _MOST_THRESHOLDS)
    return [float(step * multiple) for multiple in multiples]


def swept_thresholds(transactions: Transactions, record: Record) -> list[float]:
    """Round thresholds over the range where the errors trade, and the requested ones.

    The round ones lie within the scores seen, so none is more lenient than a threshold that a
    system had already applied to its lists.
    """
    sign = transactions.sign
    scored = transactions.table.select("mated", "score").drop_nulls()
    mates, others = (
        _usual(sign * scored.filter(rows)["score"].to_numpy()) for rows in (MATED, ~MATED)
    )
    if not (seen := [scores for scores in (mates, others) if scores.size]):
        return list(transactions.thresholds)
    least, most = min(scores.min() for scores in seen), max(scores.max() for scores in seen)
    ends = [*np.quantile(_sample(mates), [0.01, 0.5])] if mates.size else []
    ends += [np.median(_sample(others)), others.max()] if others.size else []
    room = (max(ends) - min(ends)) / 10 or np.inf
    low, high = max(min(ends) - room, least), min(max(ends) + room, most)
    if transactions.scored_from is not None:
        low = max(low, sign * transactions.scored_from)
    if record.deployment:
        low = max(low, sign * record.deployment.logged_from)
    whole = all((_sample(scores) % 1 == 0).all() for scores in seen)
    grid = [sign * at + 0.0 for at in round_thresholds(low, high, whole=whole)]
    return list({*grid, *transactions.thresholds})


def _sample(scores: Floats) -> Floats:
    return scores[:: len(scores) // _SAMPLE + 1]


def _usual(scores: Floats) -> Floats:
    """Without outliers. The quartiles are of distinct values, so a placeholder counts once."""
    scores = scores[np.abs(scores) < 1e100]
    distinct = np.unique(_sample(scores))
    if len(distinct) < 5:
        return scores
    first, third = distinct[len(distinct) // 4], distinct[-1 - len(distinct) // 4]
    reach = _FENCE * (third - first)
    return scores.compress((first - reach <= scores) & (scores <= third + reach))


def sweep(
    transactions: Transactions, analysis: Analysis, thresholds: Sequence[float], terms: list[str]
) -> Iterator[list[Cell]]:
    """For each kind of error and each term, its groups at each threshold, lenient ones first."""
    ordered = sorted(thresholds, reverse=transactions.lower_is_closer)
    for metric in metrics_of(analysis).values():
        if ordered and metric.error and metric.by_threshold and metric.is_known(transactions):
            sums = _sums(transactions.counted, analysis, metric, ordered)
            for term in terms:
                yield from _cells(sums, analysis, metric, ordered, term)


def _sums(
    transactions: Transactions, analysis: Analysis, metric: Metric, thresholds: list[float]
) -> pl.DataFrame:
    """Each person's trials and possible events, by the run of thresholds at which they count."""
    sign, table = transactions.sign, transactions.table
    levels = pl.lit(sign * pl.Series(thresholds, dtype=pl.Float64))

    def passed(column: str) -> pl.Expr:
        if column not in table.columns:
            return pl.lit(0)
        return levels.search_sorted((sign * pl.col(column)).fill_null(-np.inf), side="right")

    start, stop = pl.min_horizontal(passed("merged_at"), passed("score")), passed("score")
    at_any = replace(metric.at_operating_point(analysis), threshold=None)
    events = metric.events(transactions, at_any)
    if metric.counts_rejections:
        events, start, stop = pl.lit(True), stop, pl.lit(len(thresholds))
    sums = (
        table.lazy()
        .filter(metric.rows)
        .with_columns(
            _events=events,
            _open=metric.unresolved(transactions, at_any),
            _trials=metric.trials,
            _start=start,
            _stop=stop,
        )
        .group_by("subject", *analysis.groups, "_start", "_stop")
        .agg(
            pl.col("_events", "_trials", "_open").sum().cast(pl.Int64), pl.col("gallery_size").max()
        )
        .collect()
    )
    people = pl.Enum(sums["subject"].unique().drop_nulls().cast(pl.String).sort())
    return sums.with_columns(_person=person_code(people))


def _cells(
    sums: pl.DataFrame, analysis: Analysis, metric: Metric, thresholds: list[float], term: str
) -> Iterator[list[Cell]]:
    sums = sums.filter(in_a_group(term))
    if not (groups := groups_of(sums, term, analysis.groups)) or sums.is_empty():
        return
    labels = sums.select(group_of(term).cast(pl.Enum(groups)).to_physical()).to_series().to_numpy()
    person, events, trials, start, stop = (
        sums[name].to_numpy().astype(np.int64, copy=False)
        for name in ("_person", "_events", "_trials", "_start", "_stop")
    )
    # One place for each person in each group; a crowd is the person -1.
    width = int(person.max()) + 2
    keys, place = np.unique(labels.astype(np.int64) * width + person + 1, return_inverse=True)
    people, tried = keys % width - 1, np.bincount(place, trials).astype(np.int64)
    counted = np.zeros((len(thresholds) + 1, len(keys)), np.int64)
    np.add.at(counted, (start, place), events)
    np.subtract.at(counted, (stop, place), events)
    np.cumsum(counted, axis=0, out=counted)

    unresolved = np.zeros((len(thresholds) + 1, len(groups)), np.int64)
    if metric.of_alerts:
        np.add.at(unresolved, (start, labels), sums["_open"].to_numpy())
        np.subtract.at(unresolved, (stop, labels), sums["_open"].to_numpy())

    bounds = np.searchsorted(keys, width * np.arange(len(groups) + 1)).tolist()
    gallery = sums.select(pl.col("gallery_size").max()).item()
    for threshold, found, open_ in zip(thresholds, counted, unresolved.cumsum(0), strict=False):
        measure = replace(metric.at_operating_point(analysis), threshold=threshold)
        cells = [
            Cell(
                metric,
                measure,
                measure,
                MAIN,
                term,
                group,
                gallery,
                people[first:last],
                found[first:last],
                tried[first:last],
                why_withheld(
                    int(
                        tried[first:last].sum()
                        if metric.has_no_people
                        else np.count_nonzero(tried[first:last])
                    ),
                    term,
                    analysis.min_group,
                ),
                set_aside=not analysis.compares(term, group),
                unresolved=int(own),
            )
            for group, own, first, last in zip(groups, open_, bounds, bounds[1:], strict=False)
        ]
        yield list(with_crowds(cells, analysis)) if metric.unit == "crowd" else cells


def swept_cells(conditions: Mapping[str, Transactions], record: Record) -> Iterator[Cell]:
    """The cells of ``thresholds.csv``. Only the main condition is swept."""
    if main := conditions.get(MAIN):
        thresholds, terms = swept_thresholds(main, record), [ALL, *record.analysis.terms]
        for cells in sweep(main, record.analysis, thresholds, terms):
            yield from cells


@dataclass(frozen=True)
class Standing:
    """What can be said of one error among one term's groups, at one threshold."""

    verdict: Verdict
    worse: str | None = None
    """Where they differ, the group with more errors in the clearest such pair."""


Standings = dict[tuple[str, str], dict[Any, Standing]]
"""By metric and term, then by threshold, lenient ones first."""


def standings(
    transactions: Transactions, analysis: Analysis, thresholds: Sequence[float]
) -> Standings:
    """Whether the groups of each primary term differ, at each threshold.

    The 5% chance of a false alarm is divided among all pairs, errors, terms and thresholds
    (Bonferroni). A threshold that repeats the last one's counts, or at which every trial has the
    same outcome, is no further look.
    """
    runs: dict[tuple[str, str], dict[Any, list[Cell]]] = defaultdict(dict)
    tests, last = 0, list[Cell]()
    for every in sweep(transactions, analysis, thresholds, analysis.primary):
        if len(cells := [cell for cell in every if cell.comparable]) < 2:
            continue
        run = runs[cells[0].metric.name, cells[0].factor]
        if not run or not _same_counts(cells, last):
            last = cells
            events, trials = _totals(cells).sum(axis=1)
            tests += math.comb(len(cells), 2) if 0 < events < trials else 0
        run[cells[0].measure.threshold] = last

    found: Standings = {}
    for key, run in runs.items():
        looks = {id(cells): cells for cells in run.values()}
        judged = {i: _standing(c, analysis, ALPHA / max(tests, 1)) for i, c in looks.items()}
        found[key] = {threshold: judged[id(cells)] for threshold, cells in run.items()}
    return found


def _same_counts(cells: list[Cell], others: list[Cell]) -> bool:
    return len(cells) == len(others) and all(
        a.group == b.group and np.array_equal(a.events, b.events)
        for a, b in zip(cells, others, strict=True)
    )


def _totals(cells: list[Cell]) -> Floats:
    return np.array([(cell.events.sum(), cell.trials.sum()) for cell in cells], np.float64).T


def _standing(cells: list[Cell], analysis: Analysis, alpha: float) -> Standing:
    metric = cells[0].metric
    events, trials = _totals(cells)
    rates = events / trials
    # No interval is narrower than that of independent trials. So unless two groups share people,
    # a gap smaller than either one's reach to such a limit cannot differ, and is not tested.
    plain = [BetaInterval.independent(e, n) for e, n in zip(events, trials, strict=True)]
    down = rates - np.array([limits.low(alpha) for limits in plain])
    up = np.array([limits.high(alpha) for limits in plain]) - rates
    higher, lower = np.triu_indices(len(cells), 1)
    swap = rates[higher] < rates[lower]
    higher, lower = np.where(swap, lower, higher), np.where(swap, higher, lower)
    gaps, reach = rates[higher] - rates[lower], np.maximum(down[higher], up[lower])
    shared = not cells[0].of_crowd and not analysis.is_personal(cells[0].factor)
    possible = np.flatnonzero(gaps > (0 if shared else reach))

    def difference(pair: int) -> SignedSum:
        estimates, paired = aligned([cells[higher[pair]], cells[lower[pair]]])
        return SignedSum(estimates, (+1, -1), paired)

    for pair in possible[np.argsort(-gaps[possible] / reach[possible], kind="stable")]:
        if difference(pair).overshoot(alpha) < 0:
            return Standing("differs", cells[(lower if metric.is_success else higher)[pair]].group)

    def within_margin(pair: int) -> bool:
        if metric.margin == "ratio":
            margin = analysis.fpir_margin
            if rates[higher[pair]] >= margin * rates[lower[pair]]:
                return False
            low, high = difference(pair).ratio_interval()
            return 1 / margin <= low and high <= margin
        if gaps[pair] > analysis.margin:
            return False
        return max(map(abs, difference(pair).interval())) <= analysis.margin

    alike = all(map(within_margin, np.argsort(-gaps - reach)))
    return Standing("within_margin" if alike else "inconclusive")
