"""The threshold sweep: both errors by group at round thresholds, and where the groups differ."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import count, product
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.core.comparisons import aligned
from faceaudit.core.counting import (
    Cell,
    Counts,
    Summed,
    Sums,
    gallery_sizes,
    groups_in,
    people_of,
    person_code,
)
from faceaudit.core.groups import ALL
from faceaudit.core.metrics import Metric, errors_of, metrics_of
from faceaudit.core.record import MAIN, Analysis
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


def swept_thresholds(transactions: Transactions, analysis: Analysis) -> list[float]:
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
    # A deployment logs only alerts, right and wrong together, and the wrong ones are the weakest.
    ends += [] if mates.size or transactions.kind.has_every_score else [least]
    room = (max(ends) - min(ends)) / 10 or np.inf
    low, high = max(min(ends) - room, least), min(max(ends) + room, most)
    for limit in (transactions.scored_from, analysis.scored_from):
        low = low if limit is None else max(low, sign * limit)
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


def swept(conditions: Mapping[str, Transactions], analysis: Analysis) -> list[list[Cell]]:
    """For each kind of error and each term, its groups at each threshold, lenient ones first.

    Only the main condition is swept.
    """
    if not (main := conditions.get(MAIN)) or not main.kind.has_scores:
        return []
    thresholds = sorted(swept_thresholds(main, analysis), reverse=main.lower_is_closer)
    errors = [one for one in metrics_of(analysis).values() if one.error and one.by_threshold]
    people = people_of({MAIN: main})
    return [
        cells
        for metric in errors
        if thresholds and metric.is_known(main)
        for cells in cells_at(main, people, analysis, metric, thresholds)
    ]


def cells_at(
    transactions: Transactions,
    people: pl.Enum,
    analysis: Analysis,
    metric: Metric,
    thresholds: list[float],
) -> Iterator[list[Cell]]:
    """For each term, an error's cells at ``thresholds``, which run from lenient to strict."""
    sums = _sums(transactions, people, analysis, metric, thresholds)
    for term in [ALL, *analysis.terms]:
        yield from sums.cells(analysis, term)


def _sums(
    transactions: Transactions,
    people: pl.Enum,
    analysis: Analysis,
    metric: Metric,
    thresholds: list[float],
) -> Sums:
    """The counts at every threshold from one pass: a row is an event over a run of thresholds."""
    groups, transactions = groups_in({MAIN: transactions}, analysis), transactions.by_person
    sign, keys = transactions.sign, ["subject", *analysis.groups]
    levels = pl.lit(sign * pl.Series(thresholds, dtype=pl.Float64))

    def passed(column: str) -> pl.Expr:
        return levels.search_sorted((sign * pl.col(column)).fill_null(-np.inf), side="right")

    at_any = replace(metric.at_operating_point(analysis), threshold=None)
    events, start, stop = metric.counted(transactions, at_any), pl.lit(0), passed("score")
    if lapses_at := transactions.kind.lapses_at:
        start = pl.min_horizontal(passed(lapses_at), stop)
    if metric.counts_rejections:
        events, start, stop = pl.lit(True), stop, pl.lit(len(thresholds))
    unresolved = metric.unit.unresolved(transactions, at_any)
    runs = (
        transactions.table.lazy()
        .filter(metric.rows)
        .with_columns(
            _events=events,
            _unresolved=pl.lit(False) if unresolved is None else unresolved,
            _trials=metric.unit.trials(transactions, at_any),
            _start=start,
            _stop=stop,
        )
        .group_by(*keys, "_start", "_stop")
        .agg(pl.col("_events", "_trials", "_unresolved").sum().cast(pl.Int64))
        .collect()
    )
    own = runs.group_by(keys).agg(pl.sum("_trials")).with_row_index("_place")
    runs = runs.join(own.drop("_trials"), on=keys, nulls_equal=True)
    place, first, last = (runs[name].to_numpy() for name in ("_place", "_start", "_stop"))

    def at_each(column: str) -> Counts:
        steps = np.zeros((len(thresholds) + 1, own.height), np.int64)
        np.add.at(steps, (first, place), runs[column].to_numpy())
        np.subtract.at(steps, (last, place), runs[column].to_numpy())
        return np.cumsum(steps, axis=0, out=steps)

    counted, trials = at_each("_events"), own["_trials"].to_numpy()
    unknown = [None] * len(thresholds) if unresolved is None else at_each("_unresolved")
    measures = (replace(at_any, threshold=threshold) for threshold in thresholds)
    return Sums(
        own.select(*analysis.groups, _person=person_code(people)),
        [Summed(metric, at, at, counted[i], trials, unknown[i]) for i, at in enumerate(measures)],
        gallery_sizes(transactions),
        groups,
    )


THRESHOLD_GAPS = pl.Schema(
    {
        **dict.fromkeys(["metric", "factor"], pl.String()),
        "threshold": pl.Float64(),
        **dict.fromkeys(["verdict", "worse"], pl.String()),
        "may_differ": pl.Boolean(),
    }
)
"""Where groups differ, ``worse`` is the one with more errors in the clearest such pair.

``may_differ`` is whether an audit at that threshold alone might show a gap, with its fewer checks.
"""

Finding = tuple[Verdict, str | None]
"""A row's ``verdict`` and ``worse``."""


def gaps_of(
    sweep: Sequence[list[Cell]], rates: pl.DataFrame, comparisons: pl.DataFrame, analysis: Analysis
) -> pl.DataFrame:
    """Whether the groups of each primary term differ, at each threshold.

    The 5% chance of a false alarm is divided among all pairs, errors, terms and thresholds
    (Bonferroni). A threshold that repeats the last one's counts, or at which every trial has the
    same outcome, is no further look. A gap that ``comparisons`` shows stands here too.
    ``rates`` are the sweep's saved estimates.
    """
    looks: list[tuple[list[Cell], list[float | None]]] = []  # Counts, and where they are so.
    for every in sweep:
        cells = [cell for cell in every if cell.comparable and cell.factor in analysis.primary]
        if len(cells) < 2:
            continue
        if not (looks and _same_counts(cells, looks[-1][0])):
            looks.append((cells, []))
        looks[-1][1].append(cells[0].measure.threshold)

    tests = 0
    for cells, _ in looks:
        events, trials = _totals(cells).sum(axis=1)
        tests += math.comb(len(cells), 2) if 0 < events < trials else 0
    shown, rows = _shown_gaps(comparisons, analysis), list[tuple[Any, ...]]()
    for cells, thresholds in looks:
        about = [(cells[0].metric.name, cells[0].factor, at) for at in thresholds]
        found = next((shown[key] for key in about if key in shown), None)
        found = found or _finding(cells, analysis, ALPHA / max(tests, 1))
        rows += [(*key, *found) for key in about]
    covered = {row[:3] for row in rows}  # Totals have comparisons, and no sweep.
    rows += [(*key, *found) for key, found in shown.items() if key not in covered]
    apart = set(_ranges_apart(rates, analysis))
    rows = [(*row, row[:3] in apart) for row in rows]
    return pl.DataFrame(rows, schema=THRESHOLD_GAPS, orient="row")


def _ranges_apart(rates: pl.DataFrame, analysis: Analysis) -> Iterator[tuple[str, str, float]]:
    """The metrics, terms and thresholds at which some gap's plain 95% range excludes zero.

    That range is combined from the two groups' own. The operating threshold is left out, since its
    audit is this one.
    """
    others = rates.filter(
        pl.col("factor").is_in(analysis.primary),
        pl.col("threshold").ne_missing(analysis.threshold),
        pl.col("value").is_not_null(),
    )
    looks = others.group_by("metric", "factor", "threshold").agg("group", "value", "low", "high")
    for metric, term, at, groups, *ends in looks.iter_rows():
        value, low, high = np.array(ends)[:, [analysis.compares(term, one) for one in groups]]
        if (value[:, None] - value > np.hypot((value - low)[:, None], high - value)).any():
            yield metric, term, at


def _shown_gaps(comparisons: pl.DataFrame, analysis: Analysis) -> dict[Any, Finding]:
    """The gaps shown at the operating threshold, or at a requested one allowing for the others."""
    clearest = []
    for metric, threshold, term in product(
        errors_of(analysis), analysis.thresholds, analysis.primary
    ):
        at = vars(replace(metric.at_operating_point(analysis), threshold=threshold))
        same = (pl.col(name).eq_missing(value) for name, value in at.items())
        rows = comparisons.filter(*same, condition=MAIN, factor=term).to_dicts()
        clearest += [(metric, min(rows, key=lambda row: row["p"]))] if rows else []
    return {
        (metric.name, row["factor"], row["threshold"]): (
            "differs",
            row["group" if (row["difference"] < 0) == metric.is_success else "versus"],
        )
        for metric, row in clearest
        if row["p_adjusted"] * (1 if row["primary"] else len(clearest)) < ALPHA
    }


def _same_counts(cells: list[Cell], others: list[Cell]) -> bool:
    return len(cells) == len(others) and all(
        (a.metric, a.factor, a.group) == (b.metric, b.factor, b.group)
        and np.array_equal(a.events, b.events)
        for a, b in zip(cells, others, strict=True)
    )


def _totals(cells: list[Cell]) -> Floats:
    return np.array([(cell.events.sum(), cell.trials.sum()) for cell in cells], np.float64).T


def _finding(cells: list[Cell], analysis: Analysis, alpha: float) -> Finding:
    """Whether some two groups differ at this level, or all are within the margin."""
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
    shared = cells[0].has_people and not analysis.is_personal(cells[0].factor)
    possible = np.flatnonzero(gaps > (0 if shared else reach))

    def difference(pair: int) -> SignedSum:
        estimates, paired = aligned([cells[higher[pair]], cells[lower[pair]]])
        return SignedSum(estimates, (+1, -1), paired)

    for pair in possible[np.argsort(-gaps[possible] / reach[possible], kind="stable")]:
        if difference(pair).overshoot(alpha) < 0:
            return "differs", cells[(lower if metric.is_success else higher)[pair]].group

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
    return "within_margin" if alike else "inconclusive", None
