"""Which pairs of groups to work out in full, when an exploratory family has very many.

The data may choose them because Holm's correction still counts every pair, with those left out as
if they showed nothing. So no adjusted p is lower than it would be with all of them.
"""

from collections.abc import Sequence

import numpy as np

LARGE_FAMILY = 500
"""A family of up to so many tests is worked out whole."""
_KEPT = 5


def clearest_and_widest(rates: Sequence[tuple[float, float, float]]) -> list[tuple[int, int]]:
    """The places of the five clearest gaps, and of the five that could be widest.

    Each rate is a value with its two limits, and a gap's limits are found as if its groups shared
    nobody. The order of the rates plays no part: gaps that tie for a place are all kept.
    """
    first, second = np.triu_indices(len(rates), 1)
    kept = np.ones(len(first), bool)
    if len(first) > 2 * _KEPT:
        value, low, high = np.array(rates).T
        gap, down, up = value[first] - value[second], value - low, high - value
        below, above = np.hypot(down[first], up[second]), np.hypot(up[first], down[second])
        clearness = np.abs(gap) / np.where(gap > 0, below, above).clip(1e-12)
        width = np.maximum(below - gap, gap + above)
        kept[:] = False
        for score in (clearness.round(9), width.round(12)):  # Rounding error must not break a tie.
            kept |= (score >= np.sort(score)[-_KEPT]) & (score > 0)
    return list(zip(first[kept].tolist(), second[kept].tolist(), strict=True))
