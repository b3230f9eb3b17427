"""Intervals for sums and ratios of estimates, built from the estimates' own intervals.

This is the method of variance estimates recovery, MOVER (Zou and Donner 2008, Statistics in
Medicine 27:1693). It keeps the skew of a rare rate's interval, which a standard error loses.

``SignedSum`` is the method. The parts after it allow for people whom the estimates share, pool
their clustering, and work out many sums at once.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from typing import NamedTuple, Self

import numpy as np

from faceaudit.errors import refuse
from faceaudit.stats.estimates import Estimate
from faceaudit.stats.intervals import ALPHA, PRIOR_PEOPLE, BetaInterval, Floats, GammaInterval, z_of

# A p-value is sought between neighbours here. With ALPHA among them, p < ALPHA exactly when the
# reported interval excludes 0. The last is the smallest p reported: far below it, scipy's beta
# quantiles can be NaN.
_BRACKETS = (1.0, ALPHA, 1e-4, 1e-12, 1e-50)
_Z_BRACKETS = {z_of(alpha): alpha for alpha in _BRACKETS}

SquaredReach = list[list[float]]
"""A matrix that sums to the square of an interval's reach to one side."""

_FADE = 4
"""One person's excess of errors counts half once their group has this many times as many. If it
faded faster, one more error could lower a limit."""
_BORROWED = 10
"""A group that clusters less than the worst gets half the credit with this many clusters."""

Fitted = BetaInterval | GammaInterval


class Further(NamedTuple):
    """How far a sum could move for a reason that its terms' intervals leave out, at 95%."""

    down: float = 0.0
    up: float = 0.0
    term: int = 0
    """The one that would move."""

    def reach(self, direction: int, alpha: float) -> float:
        move = self.up if direction > 0 else self.down
        return move and move * z_of(alpha) / z_of(ALPHA)


NO_FURTHER = Further()


@dataclass(eq=False)
class SignedSum:
    """The sum of ``signs[i] * terms[i]``, with limits at the confidence level 1 - ``alpha``.

    A sign may be any weight, except for a ratio.

    If ``paired``, the terms' counts list the same people. An audit makes tens of thousands of
    these, of a few terms each, so the arithmetic is on plain numbers and not on arrays.
    """

    terms: Sequence[Estimate]
    signs: Sequence[float]
    paired: bool
    alpha: float = ALPHA
    further: Further = NO_FURTHER
    _found: dict[tuple[int, float], list[float]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.terms = pooled(self.terms)
        self.value = sum(s * term.value for s, term in zip(self.signs, self.terms, strict=True))
        self._correlations = correlations(self.terms) if self.paired else None
        self._spreads: dict[int, SquaredReach] = {}

    def interval(self) -> tuple[float, float]:
        below, above = (_distance(sum(map(sum, self._spread(side)))) for side in (-1, +1))
        return self.value - below, self.value + above

    def ratio_interval(self) -> tuple[float, float]:
        """For a sum a - b, limits for a / b: the R at which the interval for a - R b reaches 0.

        This is MOVER-R (Donner and Zou 2012, Statistical Methods in Medical Research 21:347).
        """
        a, b = self.terms
        flipped = [row[::-1] for row in self._spread(+1)[::-1]]
        inverse_low = _lowest_ratio(b, a, flipped, self.alpha)
        low = _lowest_ratio(a, b, self._spread(-1), self.alpha)
        return low, 1 / inverse_low if inverse_low else math.inf

    def p_value(self) -> float:
        """The smallest ``alpha`` at which the interval excludes 0."""
        return smallest_alpha(self.overshoot)

    def overshoot(self, alpha: float) -> float:
        """How far past 0 the interval at ``alpha`` reaches. It is negative if that excludes 0.

        The allowance for unseen people never takes a limit across 0, so it plays no part.
        """
        return self._reach(-1 if self.value > 0 else +1, alpha) - abs(self.value)

    def mapped(
        self, rising: Callable[[float], float], error: float
    ) -> tuple[float, float, float, float]:
        """The value, limits and p of a function of a paired sum, which is 0 at 0 and is in rates.

        The sum has a further standard ``error``. The allowance for unseen people is in rates, so
        it is added after the function.
        """

        def reach(direction: int, alpha: float) -> float:
            return math.hypot(self._reach(direction, alpha), z_of(alpha) * error)

        value, limits = rising(self.value), []
        for direction in (-1, +1):
            seen = abs(rising(self.value + direction * reach(direction, self.alpha)) - value)
            unseen = _distance(self._unseen(direction).sum())
            weight = _unseen_weight(-direction * value, seen, unseen)
            limits.append(value + direction * math.sqrt(seen**2 + weight * unseen**2))
        toward_zero = -1 if self.value > 0 else +1
        p = smallest_alpha(lambda alpha: reach(toward_zero, alpha) - abs(self.value))
        return value, limits[0], limits[1], p

    def is_fragile(self) -> bool:
        """Whether the interval excludes 0, and would not if it allowed in full for the unseen."""
        if not self.paired or self.overshoot(self.alpha) >= 0:
            return False
        direction = -1 if self.value > 0 else +1
        unseen = _distance(self._unseen(direction).sum())
        return math.hypot(self._reach(direction, self.alpha), unseen) > abs(self.value)

    def _unseen(self, direction: int) -> Floats:
        """What unseen people could add to the squared reach, down (-1) or up (+1)."""
        directions = [1 if sign * direction > 0 else -1 for sign in self.signs]
        weights: Floats = np.abs(np.outer(self.signs, self.signs))
        return unseen_moves(self.terms, directions) * weights

    def _moves(self, direction: int, alpha: float) -> list[float]:
        """Each term's move to its own limit, as it takes the sum down (-1) or up (+1)."""
        if (direction, alpha) not in self._found:
            self._found[direction, alpha] = [
                sign
                * abs((t.limits.high if sign * direction > 0 else t.limits.low)(alpha) - t.value)
                for sign, t in zip(self.signs, self.terms, strict=True)
            ]
        return self._found[direction, alpha]

    def _reach(self, direction: int, alpha: float) -> float:
        """MOVER's distance to a limit: the terms' moves, added in quadrature."""
        moves = self._moves(direction, alpha)
        further = self.further.reach(direction, alpha)
        if self._correlations is None:
            return math.hypot(*moves, further)
        return _distance(float(self._correlations @ moves @ moves) + further**2)

    def _spread(self, direction: int) -> SquaredReach:
        """The squared reach to one limit, term by term, with any allowance for unseen people."""
        if direction not in self._spreads:
            moves = self._moves(direction, self.alpha)
            term, further = self.further.term, self.further.reach(direction, self.alpha)
            if self._correlations is None:
                places = range(len(moves))
                spread = [[(i == j) * moves[i] ** 2 for j in places] for i in places]
                spread[term][term] += further**2
            else:
                seen = np.outer(moves, moves) * self._correlations
                seen[term, term] += further**2
                spread = self._with_unseen(seen, direction).tolist()
            self._spreads[direction] = spread
        return self._spreads[direction]

    def _with_unseen(self, seen: Floats, direction: int) -> Floats:
        unseen = self._unseen(direction)
        reaches = _distance(seen.sum()), _distance(unseen.sum())
        return seen + unseen * _unseen_weight(-direction * self.value, *reaches)


def smallest_alpha(overshoot: Callable[[float], float]) -> float:
    """A p-value, from how far past 0 an interval reaches at each ``alpha``.

    The search is over the normal deviate, along which an interval grows nearly evenly.
    """
    from scipy.optimize import brentq  # Slow to import, and only groups need it.

    def at(z: float) -> float:
        return overshoot(_Z_BRACKETS.get(z) or math.erfc(z / math.sqrt(2)))

    if overshoot(1.0) >= 0:
        return 1.0
    for nearer, further in pairwise(_Z_BRACKETS):
        if at(further) >= 0:
            return math.erfc(brentq(at, nearer, further, xtol=1e-11) / math.sqrt(2))
    return _BRACKETS[-1]


def _distance(square: float) -> float:
    """A square root that takes a slightly negative square, from rounding, as 0."""
    return math.sqrt(max(square, 0.0))


def _unseen_weight(to_zero: float, seen: float, unseen: float) -> float:
    """How much of the unseen people's spread a limit takes, when 0 lies ``to_zero`` its way.

    With all of it, no gap under 3.7 / n could be shown, however many people shared in it. So the
    weight falls to nothing as MOVER's own limit nears 0, from either side.
    """
    if to_zero <= 0 or not unseen:
        return 1.0
    if seen >= to_zero:
        return 1 - (to_zero / seen) ** 2
    halfway = (seen + to_zero) / 2
    return min((halfway**2 - seen**2) / unseen**2, 1.0)


def _lowest_ratio(a: Estimate, b: Estimate, spread: SquaredReach, alpha: float) -> float:
    """The root of square R^2 - 2 linear R + constant that lies between 0 and a / b, or else 0."""
    square = b.value**2 - spread[1][1]
    linear = a.value * b.value + spread[0][1]
    # This is a^2 - spread[0][0], in a form that does not round away a lower limit close to 0.
    low = a.limits.low(alpha)
    drop = a.value - low
    constant = low * (a.value + drop) - (spread[0][0] - drop * drop)
    if constant <= 0:
        return 0.0
    radical = math.sqrt(max(linear**2 - square * constant, 0.0))
    # Two forms of the same root: each avoids subtracting nearly equal numbers, or dividing by 0.
    return constant / (linear + radical) if linear > 0 else (linear - radical) / square


# What changes when estimates share people: they move together, unless someone unseen differs.


def correlations(terms: Sequence[Estimate]) -> Floats:
    """The correlation matrix of estimates whose counts list the same people."""
    matrix = np.eye(len(terms))
    for i, j in combinations(range(len(terms)), 2):
        matrix[i, j] = matrix[j, i] = _correlation(terms[i], terms[j])
    return matrix


def unseen_moves(terms: Sequence[Estimate], directions: Sequence[int]) -> Floats:
    """The products of the moves, up (+1) or down (-1), that unseen people could give the terms.

    One person moves all the terms that they are in, so moves go together as far as terms overlap.
    A term that shares no one is left to its own interval.
    """
    trials = np.array([term.counts.trials for term in terms])
    trials /= np.linalg.norm(trials, axis=1, keepdims=True)
    overlap = trials @ trials.T
    shared = (overlap - np.diag(overlap.diagonal())).max(axis=1)
    moves = shared * list(map(_unseen_move, terms, directions))
    products: Floats = np.outer(moves, moves) * overlap
    return products


def _unseen_move(term: Estimate, direction: int) -> float:
    """How far people with an event in every trial (+1), or in none (-1), could move an estimate.

    MOVER already allows for unseen events in clusters the size of the design effect, so only the
    excess of whole people over that is counted. With one trial each there is none.
    """
    counts = term.counts
    if not counts.whole_people:
        return 0.0
    # A mean count has no bound, so the highest person's mean stands in for one.
    ceiling = max(1.0, counts.highest_mean)
    people = _missable_share(counts.all_trials / counts.attempts)
    clusters = _missable_share(counts.all_trials * ceiling / term.limits.effect)
    room = ceiling - counts.mean if direction > 0 else counts.mean
    return room * math.sqrt(max(people**2 - clusters**2, 0.0))


def _missable_share(size: float) -> float:
    """Clopper-Pearson's upper limit for something not seen in a sample: about 3.7 / size."""
    return -math.expm1(math.log(ALPHA / 2) / size)


def _correlation(a: Estimate, b: Estimate) -> float:
    """The correlation of two estimates, from that of each person's residuals in them.

    Someone with no trials on one side has a residual of 0 there, so partial overlap needs no case
    of its own. A positive correlation narrows the interval, and a few people can show a perfect
    one by chance, so it is shrunk toward 0 as the design effect is toward its worst.
    """
    first, second = a.counts.residuals, b.counts.residuals
    if len(first) != len(second):
        raise refuse(
            f"Paired counts are for {len(first)} subjects on one side, {len(second)} on the other.",
            "List the same subjects in the same order, with 0 trials where one is absent.",
        )
    spread = math.sqrt((first @ first) * (second @ second))
    if spread < 1e-6:  # Everyone on one side has the same rate, up to rounding.
        return 0.0
    observed = float(first @ second) / spread
    evidence = min(a.limits.evidence, b.limits.evidence)
    return min(observed, observed * evidence / (evidence + PRIOR_PEOPLE))


# Limits for estimates that are compared: those with few errors borrow clustering from the worst.
#
# Alone, a group with no errors must be supposed to fail in whole people. Beside a group with many
# errors that would waste what is known, and make a wider gap less sure than a narrower one. So the
# limits that face each other are taken at the clustering of the group with the most errors.
#
# Nothing flows the other way, and each part of a better group's limit grows with its errors. That
# is why taking an error from the better group does not weaken a verdict.


class PooledInterval(NamedTuple):
    """An estimate's ``own`` limits, but for the upper (``side`` +1) or the lower one (-1).

    That is the limit of ``facing``, with any ``further_variance`` added in quadrature.
    """

    value: float
    own: Fitted
    facing: Fitted
    side: int
    evidence: float
    further_variance: float = 0.0

    @property
    def effect(self) -> float:
        return min(self.own.effect, self.facing.effect)

    def low(self, alpha: float) -> float:
        if self.side > 0:
            return self.own.low(alpha)
        limit = self.facing.low(alpha)
        return max(self._widened(limit, alpha), 0.0) if self.further_variance else limit

    def high(self, alpha: float) -> float:
        if self.side < 0:
            return self.own.high(alpha)
        limit = self.facing.high(alpha)
        ceiling = 1.0 if isinstance(self.own, BetaInterval) else math.inf
        return min(self._widened(limit, alpha), ceiling) if self.further_variance else limit

    def _widened(self, limit: float, alpha: float) -> float:
        further = z_of(alpha) * math.sqrt(self.further_variance)
        return self.value + self.side * math.hypot(limit - self.value, further)


def pooled(estimates: Sequence[Estimate]) -> Sequence[Estimate]:
    """The estimates with the limits that a comparison of them uses. Pooling twice does nothing.

    "Errors" are the outcome that is the rarer on average, so hits and misses give one answer.
    """
    fitted = [each.limits for each in estimates if each.poolable]
    own = [limits for limits in fitted if isinstance(limits, Fitted)]
    if len(own) < len(estimates):
        return estimates
    values = [each.value for each in estimates]
    of_events = isinstance(own[0], GammaInterval) or 2 * sum(values) <= len(values)
    side, highest = (+1, max(values)) if of_events else (-1, min(values))
    worst = [limits for limits, value in zip(own, values, strict=True) if value == highest]
    return [
        each.with_limits(
            PooledInterval(each.value, limits, limits.at(_pool(limits)), -side, limits.evidence)
            if each.value == highest
            else _borrowed_limits(each.value, limits, worst, side)
        )
        for each, limits in zip(estimates, own, strict=True)
    ]


def _pool(limits: Fitted) -> float:
    """A design effect that is shrunk toward the cautious one, and not toward the worst."""
    return limits.clustering.shrunk(limits.effect)


def _borrowed_limits(value: float, own: Fitted, worst: list[Fitted], side: int) -> PooledInterval:
    """A better group's errors are taken to cluster as the worst's do, until they show otherwise."""
    seen = own.clustering
    excess, errors = seen.most, own.events
    if side < 0 and isinstance(own, BetaInterval):
        excess, errors = seen.fewest, own.others
    effect = max(own.effect_like(_pool(each), each.clustering.attempts) for each in worst)
    if seen.observed < effect:
        effect += (seen.observed - effect) * errors / (errors + _BORROWED * effect)
    if excess > effect:
        effect = max(effect, excess / (1 + errors / (_FADE * excess)))
    further = max(seen.observed - effect, 0.0) * own.independent_variance
    return PooledInterval(
        value, own, own.at(effect), side, min(own.evidence, errors / effect), further
    )


# MOVER for many weighted sums of the same estimates at once: one sum for each row of weights.


@dataclass(frozen=True, eq=False)
class Terms:
    """Some estimates' values, their limits at one level, and the correlations between them."""

    values: Floats
    lows: Floats
    highs: Floats
    correlations: Floats

    @classmethod
    def at(cls, alpha: float, estimates: Sequence[Estimate], correlations: Floats) -> Self:
        rows = [(each.value, each.limits.low(alpha), each.limits.high(alpha)) for each in estimates]
        values, lows, highs = np.array(rows).T
        return cls(values, lows, highs, correlations)

    def lowest(self, weights: Floats, stretch: float = 1.0) -> Floats:
        """Each sum's lower limit, ``stretch`` times as far from its value as MOVER puts it."""
        moves = self.values - np.where(weights > 0, self.lows, self.highs)
        return weights @ self.values - stretch * reaches(weights, moves, self.correlations)

    def highest(self, weights: Floats) -> Floats:
        """Each sum's upper limit."""
        return -self.lowest(-weights)


def reaches(weights: Floats, moves: Floats, correlations: Floats) -> Floats:
    """For each row, the terms' weighted moves to their limits, added in quadrature.

    A move takes its weight's sign, so terms that rise together cancel in a difference.
    """
    signed = weights * np.abs(moves)
    squares: Floats = ((signed @ correlations) * signed).sum(axis=1)
    return np.sqrt(np.maximum(squares, 0.0))
