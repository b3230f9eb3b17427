"""From p-values and intervals to what may be said of a gap."""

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
