"""Statistics of one measurement or score per person.

There are a mean, a correlation, a permutation test, and the ROC curve of two groups of people.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from math import factorial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import bdtr, ndtr, ndtri, stdtrit

from faceaudit.errors import refuse
from faceaudit.stats.estimates import Estimate, rate
from faceaudit.stats.intervals import ALPHA, Floats, read_numbers, z_of

_FEWEST_TO_CORRELATE = 5

SHUFFLES = 20_000
_SEED = 2019
_AT_ONCE = 1000


@dataclass(frozen=True)
class Correlation:
    """A correlation and its 95% limits, which exclude 0 exactly when ``p`` is below 0.05."""

    value: float
    low: float
    high: float
    p: float


def mean_of_people(values: ArrayLike) -> tuple[float, float, float]:
    """The mean of one value per person, and the low and high limits of Student's 95% interval.

    One person says nothing of the spread between people, so the limits are then infinite.
    """
    sample = _measurements(values, "values")
    people = len(sample)
    if not people:
        raise refuse("There are no values.", "Give a value for at least one subject.")
    mean, half_width = float(sample.mean()), math.inf
    if people > 1:
        half_width = float(
            stdtrit(people - 1, 1 - ALPHA / 2) * sample.std(ddof=1) / math.sqrt(people)
        )
    return mean, mean - half_width, mean + half_width


def rank_correlation(x: ArrayLike, y: ArrayLike) -> Correlation | None:
    """Spearman's correlation of two values per person, with an interval on Fisher's z scale.

    The variance of z is (1 + r^2 / 2) / (n - 3) (Bonett and Wright 2000, Psychometrika 65:23).
    None means that it cannot be estimated: there are fewer than 5 people, or a side is constant.
    """
    from scipy.stats import spearmanr  # Slow to import, and seldom needed.

    first, second = _measurements(x, "x"), _measurements(y, "y")
    people = len(first)
    if people != len(second):
        raise refuse(
            f"x has {people} values but y has {len(second)}.",
            "Give one of each per subject, in the same order.",
        )
    if people < _FEWEST_TO_CORRELATE or not (np.ptp(first) and np.ptp(second)):
        return None
    value = float(spearmanr(first, second).statistic)
    # Fisher's z is infinite at +-1, which a few people reach by chance. Such a value is read as
    # half way to the next possible one, in which two neighbours swap ranks.
    largest = 1 - 6 / (people**3 - people)
    z = math.atanh(min(max(value, -largest), largest))
    error = math.sqrt((1 + value**2 / 2) / (people - 3))
    half_width = float(ndtri(1 - ALPHA / 2)) * error
    low, high = min(value, math.tanh(z - half_width)), max(value, math.tanh(z + half_width))
    return Correlation(value, low, high, float(2 * ndtr(-abs(z) / error)))


def _measurements(given: ArrayLike, name: str) -> Floats:
    """A caller's values as a flat array, refused unless all are finite."""
    fix = "Give a flat list with one finite number per subject."
    values = read_numbers(given, name, fix)
    finite = np.isfinite(values)
    if not finite.all():
        raise refuse(f"{name}[{finite.argmin()}] is {values[finite.argmin()]}.", fix)
    return values


# Whether people are nearer their own scans than chance allows, by permuting the scans.


def own_match_p(scores: NDArray[np.float64], shuffles: int = SHUFFLES) -> float:
    """The one-sided p that the diagonal of a square table of scores is no better than chance.

    Rows are people, columns are their scans, and higher is closer. A permutation uses each scan
    once, so a scan that attracts everyone adds the same to all of them. There are two statistics:
    the number of people whose own scan is first, which finds a few who are easy to recognise, and
    the total score, which finds a slight likeness in everyone.

    The smaller p is doubled. Anyone whose own score is not finite is left out.
    """
    tested = np.isfinite(np.diag(scores))
    scores = scores[np.ix_(tested, tested)]
    if (people := len(scores)) < 2:
        return 1.0
    best = scores == scores.max(axis=1, keepdims=True)
    first = best & (best.sum(axis=1, keepdims=True) == 1)
    rounding = 1e-12 * people * np.abs(scores).max()
    as_good, tried, rows = np.zeros(2), 0, np.arange(people)
    for orders in _permutations(people, shuffles):
        tried += len(orders)
        as_good += (
            np.count_nonzero(first[rows, orders].sum(axis=1) >= first.trace()),
            np.count_nonzero(scores[rows, orders].sum(axis=1) >= scores.trace() - rounding),
        )
    return min(1.0, 2 * float(as_good.min()) / tried)


def _permutations(people: int, shuffles: int) -> Iterator[NDArray[np.int64]]:
    """Batches of permutations: all if they are few, or else the true one and a fixed sample."""
    if factorial(people) <= shuffles:
        yield np.array(list(permutations(range(people))))
        return
    rng, true = np.random.default_rng(_SEED), np.arange(people)
    yield true[None]
    for done in range(1, shuffles, _AT_ONCE):
        yield rng.permuted(np.tile(true, (min(_AT_ONCE, shuffles - done), 1)), axis=1)


# How well one score a person tells two groups apart: the ROC curve's area, and points on it.
#
# Everywhere, ``inside`` marks the people of the group that is expected to score higher.

Flags = NDArray[np.bool_]


class Interval(NamedTuple):
    """An estimate with its 95% limits."""

    value: float
    low: float
    high: float


def auc(scores: Floats, inside: Flags) -> Interval:
    """The chance that someone inside outscores someone outside, with ties as a half.

    The interval is that of DeLong and others (1988), which needs two people in each group. It
    shrinks to nothing as the area nears 0 or 1, or as scores tie, so each limit goes at least as
    far as that of Newcombe's (2006) score interval.
    """
    value, low, high = _area(*_placements(scores, inside))
    return Interval(value, max(low, 0.0), min(high, 1.0))


def auc_difference(first: Floats, second: Floats, inside: Flags) -> Interval:
    """The area of one score less that of another, for the same people.

    The two intervals are joined by MOVER with DeLong's correlation. Where neither was widened,
    that is DeLong's paired interval.
    """
    ours, theirs = _placements(first, inside), _placements(second, inside)
    covariance = sum(np.cov(a, b) / len(a) for a, b in zip(ours, theirs, strict=True))
    (own, shared), (_, other) = np.asarray(covariance)
    correlation = shared / np.sqrt(own * other) if min(own, other) > 1e-20 else 0.0

    def joined(a: float, b: float) -> float:
        return float(np.sqrt(max(a * a + b * b - 2 * correlation * a * b, 0)))

    a, b = _area(*ours), _area(*theirs)
    value = a.value - b.value
    below, above = (
        joined(a.value - a.low, b.high - b.value),
        joined(a.high - a.value, b.value - b.low),
    )
    return Interval(value, max(value - below, -1.0), min(value + above, 1.0))


def tpr_at(scores: Floats, inside: Flags, fpr: float) -> tuple[int, Interval]:
    """How many of those inside, and what share, pass a bar that at most ``fpr`` of the rest pass.

    The bar is itself an estimate. The outsiders' order statistics give its limits, and how far
    the share moves between them is added in quadrature to its Clopper-Pearson interval.
    """
    bars = np.r_[np.inf, np.sort(scores[~inside])[::-1], -np.inf]
    outside = len(bars) - 2

    def passing(bar: float) -> Estimate:
        return rate((scores[inside] > bar).astype(int), np.ones(inside.sum(), int))

    found = passing(bars[int(fpr * outside + 1e-9) + 1])
    chances = bdtr(np.arange(outside + 1), outside, fpr)
    fewest, most = np.searchsorted(chances, [ALPHA / 2, 1 - ALPHA / 2])
    value, strict, lenient = found.value, passing(bars[fewest]), passing(bars[most + 1])
    low = value - float(np.hypot(value - found.low, value - strict.value))
    high = value + float(np.hypot(found.high - value, lenient.value - value))
    return found.events, Interval(value, max(low, 0.0), min(high, 1.0))


def _placements(scores: Floats, inside: Flags) -> tuple[Floats, Floats]:
    """For each person inside, and each outside: the share of their pairs that the insider wins."""

    def beaten(own: Floats, others: Floats) -> Floats:
        others = np.sort(others)
        twice = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")
        return twice / (2 * len(others))

    return beaten(scores[inside], scores[~inside]), 1 - beaten(scores[~inside], scores[inside])


def _area(insiders: Floats, outsiders: Floats) -> Interval:
    """From the placements. The limits are not yet held between 0 and 1."""
    value, m, n = float(insiders.mean()), len(insiders), len(outsiders)
    half = z_of(ALPHA) * float(np.sqrt(insiders.var(ddof=1) / m + outsiders.var(ddof=1) / n))
    low, high = _score_limit(value, m, n), 1 - _score_limit(1 - value, m, n)
    return Interval(value, min(value - half, low), max(value + half, high))


def _score_limit(value: float, m: int, n: int) -> float:
    """The lowest area that could give ``value``, by Newcombe's model of its variance."""

    from scipy.optimize import brentq  # Slow to import, and seldom needed.

    def excess(area: float) -> float:
        shape = (1 - area) / (2 - area) + area / (1 + area)
        variance = area * (1 - area) * (1 + ((m + n) / 2 - 1) * shape) / (m * n)
        return value - area - z_of(ALPHA) * float(np.sqrt(variance))

    return float(brentq(excess, 0, min(value, 1 - 1e-12))) if value > 0 else 0.0
