"""Intervals for sums and ratios of estimates, built from the estimates' own intervals.

This is the method of variance estimates recovery, MOVER (Zou and Donner 2008, Statistics in
Medicine 27:1693). It keeps the skew of a rare rate's interval, which a standard error loses.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np
from scipy.optimize import brentq

from faceaudit.errors import refuse
from faceaudit.stats.counts import PRIOR_PEOPLE, Floats
from faceaudit.stats.estimates import Estimate
from faceaudit.stats.intervals import ALPHA

# A p-value is sought between neighbours here. With ALPHA among them, p < ALPHA exactly when the
# reported interval excludes 0. The last is the smallest p reported: far below it, scipy's beta
# quantiles can be NaN.
_BRACKETS = (1.0, ALPHA, 1e-4, 1e-12, 1e-50)


@dataclass(frozen=True, eq=False)
class SignedSum:
    """The sum of ``signs[i] * terms[i]``, given the matrix of the terms' correlations."""

    terms: Sequence[Estimate]
    signs: Sequence[int]
    correlations: Floats

    @property
    def value(self) -> float:
        return sum(sign * term.value for sign, term in zip(self.signs, self.terms, strict=True))

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        return self.value - self._reach(-1, alpha), self.value + self._reach(+1, alpha)

    def p_value(self) -> float:
        """The smallest ``alpha`` at which the interval excludes 0."""
        size = abs(self.value)
        toward_zero = -1 if self.value > 0 else +1

        def overshoot(log_alpha: float) -> float:
            return self._reach(toward_zero, math.exp(log_alpha)) - size

        if overshoot(0.0) >= 0:
            return 1.0
        for larger, smaller in pairwise(map(math.log, _BRACKETS)):
            if overshoot(smaller) >= 0:
                return math.exp(brentq(overshoot, smaller, larger, xtol=1e-10))
        return _BRACKETS[-1]

    def _reach(self, direction: int, alpha: float) -> float:
        """How far the interval extends above (+1) or below (-1) the value."""
        moves = np.array(
            [
                (term.limits.high if sign == direction else term.limits.low)(alpha) - term.value
                for sign, term in zip(self.signs, self.terms, strict=True)
            ]
        )
        signed = np.abs(moves) * self.signs
        return math.sqrt(max(signed @ self.correlations @ signed, 0.0))


def ratio_interval(a: Estimate, b: Estimate, correlation: float) -> tuple[float, float]:
    """Limits for a / b: the ratios R for which MOVER's interval for a - R b just reaches 0.

    This is MOVER-R (Donner and Zou 2012, Statistical Methods in Medical Research 21:347).
    """
    inverse_low = _lowest_ratio(b, a, correlation)
    return _lowest_ratio(a, b, correlation), 1 / inverse_low if inverse_low else math.inf


def _lowest_ratio(a: Estimate, b: Estimate, correlation: float) -> float:
    """The root of square R^2 - 2 linear R + constant that lies between 0 and a / b."""
    if not a.value:
        return 0.0
    low, high = a.limits.low(ALPHA), b.limits.high(ALPHA)
    square = high * (2 * b.value - high)
    linear = a.value * b.value - correlation * (a.value - low) * (high - b.value)
    constant = low * (2 * a.value - low)
    radical = math.sqrt(max(linear**2 - square * constant, 0.0))
    # Two forms of the same root: each avoids subtracting nearly equal numbers, or dividing by 0.
    return constant / (linear + radical) if linear > 0 else (linear - radical) / square


def correlations(terms: Sequence[Estimate], *, paired: bool) -> Floats:
    """The correlation matrix of estimates from separate people or, if paired, the same people."""
    matrix = np.eye(len(terms))
    if paired:
        for i, j in combinations(range(len(terms)), 2):
            matrix[i, j] = matrix[j, i] = _correlation(terms[i], terms[j])
    return matrix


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
