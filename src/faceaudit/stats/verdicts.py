"""From p-values and intervals to what may be said of a gap, within its family of tests."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from faceaudit.stats.intervals import ALPHA, Floats

Verdict = Literal["differs", "within_margin", "inconclusive"]


def holm(p: Sequence[float] | Floats) -> Floats:
    """One family's p-values, in the order given, adjusted so that 5% bounds any false alarm.

    The step-down method of Holm (1979, Scandinavian Journal of Statistics 6:65).
    """
    values = np.asarray(p, dtype=np.float64)
    if not ((values >= 0) & (values <= 1)).all():
        raise ValueError("Every p-value must be between 0 and 1.")
    order = np.argsort(values)
    adjusted = np.empty_like(values)
    adjusted[order] = np.maximum.accumulate(values[order] * np.arange(len(values), 0, -1))
    return np.minimum(adjusted, 1.0)


def verdict(
    p_adjusted: float, low: float, high: float, lower_margin: float, upper_margin: float
) -> Verdict:
    """Whether a gap was shown, was shown to be small, or neither.

    Pass a difference's interval with the margins (-m, m), or a ratio's with (1 / m, m).
    """
    if p_adjusted < ALPHA:
        return "differs"
    if lower_margin <= low and high <= upper_margin:
        return "within_margin"
    return "inconclusive"


LARGE_FAMILY = 500
"""A family of up to so many tests is worked out whole."""
_KEPT = 5


def clearest_and_widest(rates: Sequence[tuple[float, float, float]]) -> list[tuple[int, int]]:
    """The places of the five clearest gaps, and of the five that could be widest.

    Each rate is a value with its two limits, and a gap's limits are found as if its groups shared
    nobody. The order of the rates plays no part: gaps that tie for a place are all kept.

    A large exploratory family works out only these in full. The data may choose them because Holm's
    correction still counts every pair, with those left out as if they showed nothing. So no
    adjusted p is lower than it would be with all of them.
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
