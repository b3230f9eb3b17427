"""How well one score a person tells two groups apart: the ROC curve's area, and points on it.

Everywhere, ``inside`` marks the people of the group that is expected to score higher.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr

from faceaudit.stats.estimates import Estimate, rate
from faceaudit.stats.intervals import ALPHA, z_of

Scores = NDArray[np.float64]
Flags = NDArray[np.bool_]


class Interval(NamedTuple):
    """An estimate with its 95% limits."""

    value: float
    low: float
    high: float


def auc(scores: Scores, inside: Flags) -> Interval:
    """The chance that someone inside outscores someone outside, with ties as a half.

    The interval is that of DeLong and others (1988), which needs two people in each group. It
    shrinks to nothing as the area nears 0 or 1, or as scores tie, so each limit goes at least as
    far as that of Newcombe's (2006) score interval.
    """
    value, low, high = _area(*_placements(scores, inside))
    return Interval(value, max(low, 0.0), min(high, 1.0))


def auc_difference(first: Scores, second: Scores, inside: Flags) -> Interval:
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


def tpr_at(scores: Scores, inside: Flags, fpr: float) -> tuple[int, Interval]:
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


def _placements(scores: Scores, inside: Flags) -> tuple[Scores, Scores]:
    """For each person inside, and each outside: the share of their pairs that the insider wins."""

    def beaten(own: Scores, others: Scores) -> Scores:
        others = np.sort(others)
        twice = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")
        return twice / (2 * len(others))

    return beaten(scores[inside], scores[~inside]), 1 - beaten(scores[~inside], scores[inside])


def _area(insiders: Scores, outsiders: Scores) -> Interval:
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
