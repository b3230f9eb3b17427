"""Intervals for rates at a threshold that the data chose, and that is therefore uncertain too."""

import math
from typing import NamedTuple

from faceaudit.stats.estimates import Estimate
from faceaudit.stats.intervals import ALPHA, Limits, z_of
from faceaudit.stats.methods import Method


class _Widened(NamedTuple):
    """A rate's limits, with further 95% moves ``down`` and ``up`` added in quadrature."""

    value: float
    own: Limits
    own_value: float
    down: float
    up: float

    @property
    def effect(self) -> float:
        return self.own.effect

    @property
    def evidence(self) -> float:
        return 0.0  # The threshold moves apart from people's counts, so pairing gets no credit.

    def low(self, alpha: float) -> float:
        return max(self.value - self._move(self.own.low(alpha), self.down, alpha), 0.0)

    def high(self, alpha: float) -> float:
        return min(self.value + self._move(self.own.high(alpha), self.up, alpha), 1.0)

    def _move(self, limit: float, further: float, alpha: float) -> float:
        return math.hypot(limit - self.own_value, further * z_of(alpha) / z_of(ALPHA))


def widened(rate: Estimate, down: float, up: float, method: str, value: float) -> Estimate:
    """``rate`` moved to ``value``, with limits that reach further ``down`` and ``up``."""
    limits = _Widened(value, rate.limits, rate.value, down, up)
    term = rate.with_limits(limits, value)
    vars(term).update(low=limits.low(ALPHA), high=limits.high(ALPHA), method=method)
    return term


def equal_error_rate(fnmr: Estimate, fmr: Estimate) -> Estimate:
    """The mean of two rates where they cross.

    Its error is a weighted mean of theirs, by the curves' slopes. Those are not known, so it is
    given the larger of the two each way.
    """

    def excess(own: float, other: float) -> float:
        return math.sqrt(max(other**2 - own**2, 0.0))

    down = excess(fnmr.value - fnmr.low, fmr.value - fmr.low)
    up = excess(fnmr.high - fnmr.value, fmr.high - fmr.value)
    return widened(fnmr, down, up, Method.WIDER_ERROR.value, (fnmr.value + fmr.value) / 2)
