"""MOVER for many weighted sums of the same estimates at once: one sum for each row of weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from faceaudit.stats.counts import Floats
from faceaudit.stats.estimates import Estimate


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
