"""How unequal the error rates of many groups are, and whether that changes between conditions.

Each summary is the largest of a family of contrasts: over the pairs of groups, the groups, or their
orderings. Chance alone lifts the largest, so the lower limit is the best of limits that hold for
the whole family at once. The upper limit is the largest of the plain 95% limits: it need only hold
for the one contrast that is truly largest (Berger 1982, Technometrics 24:295).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, permutations

import numpy as np
from scipy.special import chdtri

from faceaudit.errors import refuse
from faceaudit.stats.comparisons import Interaction
from faceaudit.stats.estimates import Estimate, Method
from faceaudit.stats.intervals import ALPHA, Floats
from faceaudit.stats.mover import SignedSum, Terms, correlations, pooled, reaches, smallest_alpha

MOST_GROUPS = 60


@dataclass(frozen=True)
class Summary:
    """A summary of several groups' rates and its 95% limits. ``method`` names the interval.

    A value of 0 / 0 is NaN, and a value or limit with no bound is infinite.
    """

    value: float
    low: float
    high: float
    method: str


def summaries(rates: Sequence[Estimate], *, paired: bool = False) -> dict[str, Summary]:
    """Four summaries of the error rates of 2 to 60 groups, of which the highest is the worst.

    They are ``spread`` (worst minus best), ``worst_over_best``, ``worst_over_geometric_mean`` and
    ``gini``, which is sum |x_i - x_j| / (2 n (n - 1) mean). Equal rates give 0, 1, 1 and 0. Where
    groups share people, pass ``paired=True`` and list everyone in the same order in each, with 0
    trials where someone is absent.
    """
    check_group_count(len(rates))
    matrix = correlations(rates) if paired else np.eye(len(rates))
    spread, worst_over_best = _worst_against_best(rates, paired)
    rates = pooled(rates)
    return {
        "spread": spread,
        "worst_over_best": worst_over_best,
        "worst_over_geometric_mean": _worst_over_geometric_mean(rates, matrix),
        "gini": _gini(rates, matrix),
    }


def check_group_count(groups: int) -> None:
    if not 2 <= groups <= MOST_GROUPS:
        raise refuse(
            f"A summary is of 2 to {MOST_GROUPS} groups, not {groups}.",
            "Give one rate for each group, and merge groups if there are too many.",
        )


def _worst_against_best(rates: Sequence[Estimate], paired: bool) -> tuple[Summary, Summary]:
    """The largest difference and the largest ratio, from those of every pair of groups."""
    pairs = list(combinations(rates, 2))
    lows, highs = [(0.0, 1.0)], []
    # Separate groups with the same counts give the same limits.
    for a, b in pairs if paired else {(a.limits, b.limits): (a, b) for a, b in pairs}.values():
        shared = paired and bool(a.counts.trials @ b.counts.trials)
        plain = SignedSum((a, b), (+1, -1), shared)
        (low, high), (ratio_low, ratio_high) = plain.interval(), plain.ratio_interval()
        highs += [(high, ratio_high), (-low, _ratio(1, ratio_low))]
        if low > 0 or high < 0:  # Otherwise the wider interval cannot exclude "no gap" either.
            worse_first = (a, b) if low > 0 else (b, a)
            joint = SignedSum(worse_first, (+1, -1), shared, ALPHA / len(pairs))
            lows.append((joint.interval()[0], joint.ratio_interval()[0]))
    (low, ratio_low), (high, ratio_high) = np.max(lows, 0).tolist(), np.max(highs, 0).tolist()
    worst, best = max(each.value for each in rates), min(each.value for each in rates)
    return (
        Summary(worst - best, low, min(high, 1.0), Method.MOVER_BONFERRONI.value),
        Summary(_ratio(worst, best), ratio_low, ratio_high, Method.MOVER_BONFERRONI.value),
    )


def _worst_over_geometric_mean(rates: Sequence[Estimate], matrix: Floats) -> Summary:
    """On the log scale, this is the largest of each group's rate less the mean of all."""
    groups = len(rates)
    weights = np.eye(groups) - 1 / groups
    # Each group is a one-sided test, and a limit takes half of its alpha.
    low = math.exp(max(_lowest_in_logs(weights, rates, matrix, 2 * ALPHA / groups).max(), 0.0))
    high = math.inf
    if all(each.limits.low(ALPHA) for each in rates):
        high = math.exp(-_lowest_in_logs(-weights, rates, _without_credit(matrix), ALPHA).min())
    worst = max(each.value for each in rates)
    value = math.prod(_ratio(worst, each.value) ** (1 / groups) for each in rates)
    return Summary(value, low, high, Method.LOG_MOVER_BONFERRONI.value)


def _lowest_in_logs(
    weights: Floats, rates: Sequence[Estimate], matrix: Floats, alpha: float
) -> Floats:
    """MOVER's lower limit for each row's weighted sum of log rates.

    The log of a rare rate is biased, and that of 0 is not finite. So each move starts not from the
    rate but from its one-sided 50% limit, about half an event to the cautious side.
    """

    def log_limits(alpha: float) -> Floats:
        terms = Terms.at(alpha, rates, matrix)
        limits = np.where(weights > 0, terms.lows, terms.highs)
        return np.log(np.maximum(limits, np.finfo(np.float64).tiny))

    start = log_limits(1.0)
    sums: Floats = (weights * start).sum(axis=1)
    return sums - reaches(weights, start - log_limits(alpha), matrix)


def _gini(rates: Sequence[Estimate], matrix: Floats) -> Summary:
    """Gini is the largest sum(w x) / sum(x) over orderings, with w from -1 (best) to 1 (worst).

    As in Fieller's method, a limit is the g at which the limit of sum((w - g) x) is 0.
    """
    terms = Terms.at(ALPHA, rates, matrix)
    cautious = Terms.at(ALPHA, rates, _without_credit(matrix))
    values, others = terms.values, len(rates) - 1

    # Scheffe's multiplier holds for every contrast at once, so the data may choose the weights.
    # Counting only the pairs that are clearly apart keeps a vague group from hiding the others.
    stretch = math.sqrt(chdtri(others, ALPHA) / chdtri(1, ALPHA))
    above = np.array([values[:, None] > values, terms.lows[:, None] > terms.highs])
    seen = (above.sum(axis=2) - above.sum(axis=1)) / others
    low = _zero_crossing(lambda g: terms.lowest(seen - g, stretch).max())

    # A vague group may truly be the best or the worst, so the limits order the groups too.
    keys = (values, terms.lows, terms.highs)
    # Ties go by the correlations, not by the order in which the groups were given.
    orders = [np.lexsort((*np.sort(matrix).T, *keys, first)) for first in keys]
    possible = 2 * np.argsort(orders) / others - 1
    high = _zero_crossing(lambda g: cautious.highest(possible - g).max())

    value = np.abs(values[:, None] - values).sum() / (2 * others)
    return Summary(
        min(_ratio(float(value), float(values.sum())), 1.0), low, high, Method.MOVER_SCHEFFE.value
    )


def _without_credit(matrix: Floats) -> Floats:
    """Correlations without the positive ones: groups that agree may not for someone unseen."""
    return np.minimum(matrix, np.eye(len(matrix)))


def _zero_crossing(falling: Callable[[float], float]) -> float:
    """Where a falling function reaches 0, kept within [0, 1]."""
    from scipy.optimize import brentq  # Slow to import, and only groups need it.

    if falling(1.0) >= 0:
        return 1.0
    return float(brentq(falling, 0.0, 1.0)) if falling(0.0) > 0 else 0.0


def _ratio(a: float, b: float) -> float:
    return a / b if b else (math.inf if a else math.nan)


# Whether the spread between groups is the same under two conditions.
#
# A spread is the largest difference over the pairs of groups. So the spread is wider here than
# there when some pair here differs by more than every pair there, which is a set of differences of
# differences.


def spread_change(here: Sequence[Estimate], there: Sequence[Estimate]) -> Interaction:
    """The spread (worst minus best) of 2 to 60 groups' error rates ``here``, less that ``there``.

    Every estimate's counts list the same people in the same order, with 0 trials where someone is
    absent. ``p`` is below 0.05 exactly when the 95% limits exclude 0.
    """
    if len(here) != len(there):
        raise refuse(
            f"There are {len(here)} groups under one condition and {len(there)} under the other.",
            "Give the same groups under both.",
        )
    check_group_count(len(here))
    difference = float(np.ptp([e.value for e in here]) - np.ptp([e.value for e in there]))
    both = pooled([*here, *there])
    here, there = both[: len(here)], both[len(here) :]
    wider, narrower = _Excess(here, there), _Excess(there, here)
    p = (wider if difference > 0 else narrower).p_value()
    return Interaction(difference, wider.low(), -narrower.low(), p)


class _Excess:
    """The clearest gap between two groups of ``first``, less each gap in ``second``.

    The gap is chosen by the data, so it takes Bonferroni's correction for the number of pairs.
    Having to beat every gap in ``second`` needs none (Berger 1982, Technometrics 24:295).
    """

    def __init__(self, first: Sequence[Estimate], second: Sequence[Estimate]) -> None:
        self.groups = len(first)
        self.rates = [*first, *second]
        self.correlations = correlations(self.rates)
        self.pairs = math.comb(self.groups, 2)

    def low(self) -> float:
        """The lower 95% limit: that of the least difference, allowing for people not seen."""
        weights = self._weights[self._terms(ALPHA).lowest(self._weights).argmin()]
        used = np.flatnonzero(weights)
        terms, signs = [self.rates[i] for i in used], [int(weights[i]) for i in used]
        return max(SignedSum(terms, signs, True, ALPHA / self.pairs).interval()[0], -1.0)

    def p_value(self) -> float:
        return smallest_alpha(lambda alpha: -self._terms(alpha).lowest(self._weights).min())

    def _terms(self, alpha: float) -> Terms:
        return Terms.at(alpha / self.pairs, self.rates, self.correlations)

    @cached_property
    def _weights(self) -> Floats:
        """One row for each ordered pair of groups in ``second``."""
        gaps = np.array([a - b for a, b in permutations(np.eye(self.groups), 2)])
        zeros = np.zeros_like(gaps)
        in_first, in_second = np.hstack([gaps, zeros]), np.hstack([zeros, gaps])
        weights: Floats = in_first[self._terms(ALPHA).lowest(in_first).argmax()] - in_second
        return weights
