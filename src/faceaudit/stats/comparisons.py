"""The gap between two estimates, the gap between two gaps, and a gap net of a control's."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from faceaudit.stats.estimates import Estimate, rate
from faceaudit.stats.intervals import Limits
from faceaudit.stats.mover import NO_FURTHER, Further, SignedSum, pooled

_PROBIT_EDGE = 1e-15
_LINK_ERROR = 0.07
"""Scores are not quite normal, so a gap in probits drifts with accuracy: in simulation, by about
this share for each probit between the models."""


@dataclass(frozen=True)
class Comparison:
    """``difference`` is a - b and ``ratio`` is a / b, each with its 95% limits.

    ``p`` is the smallest significance level at which the difference's interval excludes 0, and so
    the ratio's excludes 1; it stops at 1e-50. A ratio of 0 / 0 is NaN, and a ratio or limit with
    no bound is infinite.
    """

    difference: float
    low: float
    high: float
    ratio: float
    ratio_low: float
    ratio_high: float
    p: float


@dataclass(frozen=True)
class Interaction:
    """``difference`` is (a - b) - (c - d), with its 95% limits and ``p`` as in ``Comparison``."""

    difference: float
    low: float
    high: float
    p: float


def contrast(
    a: Estimate, b: Estimate, *, paired: bool = False, further: Further = NO_FURTHER
) -> Comparison:
    """Compare two estimates. If ``paired``, their counts list the same people in the same order."""
    difference = SignedSum((a, b), (+1, -1), paired, further=further)
    low, high = difference.interval()
    ratio = a.value / b.value if b.value else (math.inf if a.value else math.nan)
    ratio_low, ratio_high = difference.ratio_interval()
    return Comparison(
        difference.value, low, high, ratio, ratio_low, ratio_high, difference.p_value()
    )


def compare(
    events_a: ArrayLike,
    trials_a: ArrayLike,
    events_b: ArrayLike,
    trials_b: ArrayLike,
    *,
    paired: bool = False,
) -> Comparison:
    """Compare the rates of groups a and b, from one count of events and of trials per subject.

    The intervals are built from those of ``rate`` by MOVER (Zou and Donner 2008). The
    group with fewer errors borrows the other's clustering, so a gap in rare errors can be shown.

    Parameters
    ----------
    events_a, trials_a, events_b, trials_b : array_like of int
        One count for each subject of the group.
    paired : bool, default False
        The groups share people. List everyone in the same order on both sides, with 0 trials
        where someone is absent.

    Returns
    -------
    Comparison
        ``difference`` is a - b, with the 95% limits ``low`` and ``high``. ``ratio`` is a / b, with
        ``ratio_low`` and ``ratio_high``. ``p`` is two-sided, and not adjusted for other tests.

    Raises
    ------
    InputError
        For counts that cannot be right.

    Examples
    --------
    With one attempt each, 30 of 100 people are missed in one group and 10 of 100 in the other.

    >>> import faceaudit
    >>> gap = faceaudit.compare([1] * 30 + [0] * 70, [1] * 100, [1] * 10 + [0] * 90, [1] * 100)
    >>> round(gap.difference, 2), gap.low > 0, gap.p < 0.05
    (0.2, True, True)
    """
    return contrast(rate(events_a, trials_a), rate(events_b, trials_b), paired=paired)


def interaction(
    a: Estimate,
    b: Estimate,
    c: Estimate,
    d: Estimate,
    *,
    paired: bool = False,
    further: Further = NO_FURTHER,
) -> Interaction:
    """Whether the gap between a and b differs from the gap between c and d.

    Where any of the four share people, pass ``paired=True`` and list everyone in the same order in
    all four, with 0 trials where someone is absent.
    """
    difference = SignedSum((a, b, c, d), (+1, -1, -1, +1), paired, further=further)
    return Interaction(difference.value, *difference.interval(), difference.p_value())


# One model's gap between two groups, net of a control model's gap on the same people.
#
# Rates near 0 or 1 compress, so the same difference in the photographs makes fewer points of gap
# for a more accurate model. The two gaps are therefore subtracted on the probit scale, and what is
# left is turned back into points for the first group under the first model.


class _Probit(NamedTuple):
    """A rate's limits as probits."""

    limits: Limits

    @property
    def effect(self) -> float:
        return self.limits.effect

    @property
    def evidence(self) -> float:
        return self.limits.evidence

    def low(self, alpha: float) -> float:
        return _probit(self.limits.low(alpha))

    def high(self, alpha: float) -> float:
        return _probit(self.limits.high(alpha))


def net_gap(a: Estimate, b: Estimate, control_a: Estimate, control_b: Estimate) -> Interaction:
    """a, less what it would be if its gap to b were the control's.

    All four list the same people in the same order, with 0 trials where someone is absent.
    """
    terms = [
        each.with_limits(_Probit(each.limits), _probit(_off_the_edge(each)))
        for each in (*pooled([a, b]), *pooled([control_a, control_b]))
    ]
    net, own = SignedSum(terms, (+1, -1, -1, +1), paired=True), terms[0].value
    _, other, theirs, their_other = (term.value for term in terms)
    apart = abs(own + other - theirs - their_other) / 2
    error = _LINK_ERROR * apart * abs(theirs - their_other)
    value, low, high, p = net.mapped(lambda probits: float(ndtr(own) - ndtr(own - probits)), error)
    if not has_room(a.value - b.value, control_a.value, control_b.value):
        return Interaction(value, min(low, a.value - 1), max(high, a.value), 1.0)
    return Interaction(value, low, high, p)


def comparable_range(model: float) -> tuple[float, float]:
    """The accuracies of a control for which false alarms were measured, beside this model's."""
    probit = _probit(min(max(model, 0.005), 0.995))
    low, high = float(ndtr(probit - 0.5)), float(ndtr(probit + 0.5))
    return max(model - 0.10, low * (model > 0.005)), min(model + 0.05, 1 if model > 0.995 else high)


def says_something(low: float, high: float) -> bool:
    """Whether a net gap's limits are measured. Near 0 or 1, probits leave almost anything open."""
    return high - low < 0.5


def has_room(gap: float, control_a: float, control_b: float) -> bool:
    """Whether a control has enough of both outcomes to show half of the gap, however they fell."""
    return min(control_a + control_b, 2 - control_a - control_b) >= abs(gap) / 2


def _off_the_edge(rate: Estimate) -> float:
    """0 and 1 have no probit, so half a trial is taken to have gone the other way."""
    half = 0.5 / rate.trials
    return min(max(rate.value, half), 1 - half)


def _probit(rate: float) -> float:
    return float(ndtri(min(max(rate, _PROBIT_EDGE), 1 - _PROBIT_EDGE)))
