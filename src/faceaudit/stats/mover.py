"""Intervals for sums and ratios of estimates, built from the estimates' own intervals.

This is the method of variance estimates recovery, MOVER (Zou and Donner 2008, Statistics in
Medicine 27:1693). It keeps the skew of a rare rate's interval, which a standard error loses.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from faceaudit.stats.counts import Floats
from faceaudit.stats.estimates import Estimate
from faceaudit.stats.intervals import ALPHA, z_of
from faceaudit.stats.pairing import correlations, unseen_moves
from faceaudit.stats.pooling import pooled

# A p-value is sought between neighbours here. With ALPHA among them, p < ALPHA exactly when the
# reported interval excludes 0. The last is the smallest p reported: far below it, scipy's beta
# quantiles can be NaN.
_BRACKETS = (1.0, ALPHA, 1e-4, 1e-12, 1e-50)
_Z_BRACKETS = {z_of(alpha): alpha for alpha in _BRACKETS}

Spread = list[list[float]]
"""A matrix that sums to the square of an interval's reach to one side."""


@dataclass(eq=False)
class SignedSum:
    """The sum of ``signs[i] * terms[i]``, with limits at the confidence level 1 - ``alpha``.

    If ``paired``, the terms' counts list the same people. An audit makes tens of thousands of
    these, of a few terms each, so the arithmetic is on plain numbers and not on arrays.
    """

    terms: Sequence[Estimate]
    signs: Sequence[int]
    paired: bool
    alpha: float = ALPHA
    _found: dict[tuple[int, float], list[float]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.terms = pooled(self.terms)
        self.value = sum(s * term.value for s, term in zip(self.signs, self.terms, strict=True))
        self._correlations = correlations(self.terms) if self.paired else None
        self._spreads: dict[int, Spread] = {}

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
        return unseen_moves(self.terms, [sign * direction for sign in self.signs])

    def _moves(self, direction: int, alpha: float) -> list[float]:
        """Each term's move to its own limit, as it takes the sum down (-1) or up (+1)."""
        if (direction, alpha) not in self._found:
            self._found[direction, alpha] = [
                sign * abs((t.limits.high if sign == direction else t.limits.low)(alpha) - t.value)
                for sign, t in zip(self.signs, self.terms, strict=True)
            ]
        return self._found[direction, alpha]

    def _reach(self, direction: int, alpha: float) -> float:
        """MOVER's distance to a limit: the terms' moves, added in quadrature."""
        moves = self._moves(direction, alpha)
        if self._correlations is None:
            return math.hypot(*moves)
        return _distance(float(self._correlations @ moves @ moves))

    def _spread(self, direction: int) -> Spread:
        if direction not in self._spreads:
            moves = self._moves(direction, self.alpha)
            if self._correlations is None:
                places = range(len(moves))
                spread = [[(i == j) * moves[i] ** 2 for j in places] for i in places]
            else:
                seen = np.outer(moves, moves) * self._correlations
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


def _lowest_ratio(a: Estimate, b: Estimate, spread: Spread, alpha: float) -> float:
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
