"""The chance that a study finds a gap, and the size of study that makes it likely.

This is the power of the test that an audit runs (``compare``, then ``holm``), not the textbook's.
It is integrated over what each group may show, not simulated, so it is smooth in every argument.

The last part asks the same of a study that has been run: how many people would settle it.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, betainccinv, betaincinv, gammaincinv, ndtr, ndtri

from faceaudit.stats.comparisons import Interaction
from faceaudit.stats.estimates import Estimate
from faceaudit.stats.intervals import ALPHA, PRIOR_PEOPLE, Floats, GammaInterval, z_of
from faceaudit.stats.mover import PooledInterval, correlations, pooled

FEWEST_PEOPLE = 5
"""An audit compares no smaller group, unless told to."""
LARGEST = 10**9
"""No study of more people a group, or of more passes, is planned."""

_EDGE = 1e-12  # How near to 1 a rate is taken.
_REACH, _STEPS = 5.0, 80  # A group's rate is followed this many deviations each way, in steps.
# Three-point Gauss-Hermite quadrature, for the chance in a group's observed design effect.
_NOISE, _NOISE_WEIGHTS = (-(3**0.5), 0.0, 3**0.5), (1 / 6, 2 / 3, 1 / 6)

CHANCE = 0.8

_MOST_PEOPLE = 1e9
_ONE_SEEN = 5.57
"""The upper 95% limit of a count of one. A margin must have room for so many whole people."""

_Z, _Z_ONE_END, _Z_BOTH_ENDS = z_of(ALPHA), z_of(2 * (1 - CHANCE)), z_of(1 - CHANCE)


@dataclass(frozen=True)
class Design:
    """Two equal, separate groups with true ``rates``, in a family of so many ``comparisons``.

    Everyone makes ``attempts`` attempts. People's risks follow a beta distribution, which gives
    one person's attempts the ``correlation``.
    """

    rates: tuple[float, float]
    attempts: int = 1
    correlation: float = 0.0
    comparisons: int = 1


def power(design: Design, people: int) -> float:
    """The chance that the gap is found, the right way round, with so many people a group.

    The level is Holm's strictest, which applies when no other comparison shows a larger gap.
    """
    alpha = ALPHA / design.comparisons
    rare, common = _from_nearer_edge(design.rates)
    scores = np.linspace(-_REACH, _REACH, _STEPS + 1)
    unit = 1 / (people * design.attempts)

    # Events are whole, so a study can fall up to half of one short of what a smooth count shows.
    higher, observed = _outcomes(design, people, common, scores, short=0.5)
    pool = _pooled_effect(design, people, higher, observed)
    size = 1 / (unit * pool)
    low = np.where(higher > 0, betaincinv(size * higher, size * (1 - higher) + 1, alpha / 2), 0.0)
    drop = higher - low

    # The lower group borrows the higher one's clustering, here that of its middle outcome.
    lower, own = _outcomes(design, people, rare, (scores[1:] + scores[:-1]) / 2)
    effect = float(pool[_STEPS // 2, 1])
    events, others = lower / (unit * effect), (1 - lower) / (unit * effect)
    high = np.where(lower < 1, betainccinv(events + 1, others, alpha / 2), 1.0)
    further = (own - effect).clip(0) * lower * (1 - lower) * unit
    rise = np.sqrt((high - lower) ** 2 + z_of(alpha) ** 2 * further)

    # MOVER's lower limit. Its axes are the higher group's rate and noise, then the lower group's.
    limit = np.subtract.outer(higher, lower) - np.hypot.outer(drop, rise)
    before, after = limit[:-1], limit[1:]
    above_zero = (before.clip(0) + after.clip(0)) / (np.abs(before) + np.abs(after))
    weights = np.outer(np.diff(ndtr(scores)), _NOISE_WEIGHTS).ravel()
    return float(weights @ above_zero.reshape(len(weights), -1) @ weights)


def people_needed(design: Design, target: float) -> int | None:
    """The fewest people a group with a power of ``target``; None if that is past ``LARGEST``."""
    return _fewest(lambda people: power(design, people) >= target, FEWEST_PEOPLE)


def nearest_rates(design: Design, people: int, target: float) -> tuple[float, float] | None:
    """The closest two rates that so many people tell apart with a power of ``target``, if any.

    Of the design's rates, the one nearer to 0 or 1 is kept, and comes second; the other moves.
    """
    rare, _ = _from_nearer_edge(design.rates)
    mirrored = sum(design.rates) > 1

    def shortfall(common: float) -> float:
        return target - power(replace(design, rates=(common, rare)), people)

    if shortfall(1 - _EDGE) > 0:
        return None
    from scipy.optimize import brentq  # Slow to import, and an audit of scores does without it.

    common = float(brentq(shortfall, rare, 1 - _EDGE, xtol=1e-14, rtol=1e-9))
    return (1 - common, max(design.rates)) if mirrored else (common, rare)


def textbook_trials(rates: tuple[float, float], target: float) -> int:
    """Trials a group for one two-proportion z-test of independent trials, with pooled variance.

    >>> textbook_trials((0.12, 0.08), 0.8)
    882
    """
    a, b = rates
    mean = (a + b) / 2
    if_equal = -ndtri(ALPHA / 2) * math.sqrt(2 * mean * (1 - mean))
    if_apart = ndtri(target) * math.sqrt(a * (1 - a) + b * (1 - b))
    return math.ceil(float((if_equal + if_apart) / (a - b)) ** 2)


def expected_limits(rate: float, trials: int) -> tuple[float, float]:
    """The 95% Clopper-Pearson limits if independent trials show just their expected events."""
    events = rate * trials
    return float(betaincinv(events, trials - events + 1, ALPHA / 2)), _upper(events, trials)


def trials_for_precision(rate: float, precision: float) -> int | None:
    """The fewest trials whose ``expected_limits`` are within ``rate * precision`` of the rate."""

    def narrow(trials: int) -> bool:
        low, high = expected_limits(rate, trials)
        return max(rate - low, high - rate) <= precision * rate

    return _fewest(narrow, 1)


def trials_to_bound(events: int, bound: float) -> int | None:
    """The fewest trials in which so many events put the upper 95% limit below ``bound``."""
    return _fewest(lambda trials: _upper(events, trials) < bound, events + 1)


def bounding_study(rate: float, bound: float, target: float) -> tuple[int, int] | None:
    """The trials, and most events, that show ``rate`` below ``bound`` with chance ``target``."""

    def likely(events: int) -> bool:
        trials = trials_to_bound(events, bound)
        return trials is None or bool(bdtr(events, trials, rate) >= target)

    events = _fewest(likely, 0)
    if events is None or (trials := trials_to_bound(events, bound)) is None:
        return None
    return trials, events


def _upper(events: float, trials: int) -> float:
    return float(betainccinv(events + 1, trials - events, ALPHA / 2))


def _fewest(enough: Callable[[int], bool], least: int) -> int | None:
    """The first whole number from ``least`` to ``LARGEST`` that is enough, as all above it are."""
    most = least
    while not enough(most):
        if most >= LARGEST:
            return None
        least, most = most + 1, min(2 * most + 1, LARGEST)
    return bisect_left(range(most), True, least, key=enough)


def _from_nearer_edge(rates: tuple[float, float]) -> tuple[float, float]:
    """The rates in rising order, as misses if they are mostly hits: the test is the same."""
    low, high = sorted(rates)
    return (1 - high, 1 - low) if low + high > 1 else (low, high)


def _outcomes(
    design: Design, people: int, rate: float, scores: Floats, *, short: float = 0.0
) -> tuple[Floats, Floats]:
    """The rate that a group shows at each normal score, and the design effect with it.

    There is a column for each level of noise. The group is ``short`` of so many effective events.
    """
    attempts, trials = design.attempts, people * design.attempts
    effect = 1 + (attempts - 1) * design.correlation
    spread, skew, kurtosis = _moments(design, rate)
    seen = rate + _deviations(scores, skew / math.sqrt(people)) * spread / math.sqrt(people)
    seen = (seen - short * effect / trials).clip(0, 1)[:, None]

    # The design effect that the group shows is log-normal about the true one, by the delta method.
    # It moves with the rate, because a high count is often a few people's doing, and by chance.
    slope = (skew - (1 - 2 * rate) * spread / (rate * (1 - rate))) / math.sqrt(people)
    slope /= math.hypot(1, slope)
    noise = math.log1p(max(kurtosis - 1 - skew**2, 0) / (people - 1))
    logs = np.add.outer(slope * scores, math.sqrt(noise) * np.array(_NOISE))
    observed = (effect * np.exp(logs - (slope**2 + noise) / 2)).clip(1, attempts)
    return np.broadcast_to(seen, observed.shape), observed


def _pooled_effect(design: Design, people: int, seen: Floats, observed: Floats) -> Floats:
    """The effect that ``pooled`` takes from the group with more errors, for each outcome."""
    rarer, trials = np.minimum(seen, 1 - seen), people * design.attempts
    evidence = people * trials * rarer / (trials * rarer + (people - 1) * observed * (1 - rarer))
    caution = (PRIOR_PEOPLE / (evidence + PRIOR_PEOPLE)) ** 2
    effect: Floats = observed * (design.attempts / observed) ** caution
    return effect


def _moments(design: Design, rate: float) -> tuple[float, float, float]:
    """The standard deviation, skewness and kurtosis of one person's rate: a beta-binomial's."""
    m, alike, apart = design.attempts, design.correlation, 1 - design.correlation
    both = rate * (1 - rate)
    variance = m * both * (1 + (m - 1) * alike)
    skew = (1 - 2 * rate) * (apart + 2 * m * alike) / ((1 + alike) * math.sqrt(variance))
    fourth = apart * (apart + (6 * m - 1) * alike) + 6 * (m * alike) ** 2 * (1 - 3 * both)
    fourth += 3 * both * apart * (apart * (m - 2) + alike * m * (m - 6))
    return math.sqrt(variance) / m, skew, fourth / (variance * (1 + alike) * (1 + 2 * alike))


def _deviations(scores: Floats, skew: float) -> Floats:
    """The quantiles at these normal scores of a standardised gamma (Pearson type III)."""
    sign = math.copysign(1, skew)
    shape = 4 / max(skew**2, 1e-5)  # Past this it is as good as normal, and scipy loses digits.
    return sign * (gammaincinv(shape, ndtr(sign * scores)) - shape) / math.sqrt(shape)


# How many people would answer a question that a study left open.
#
# Both numbers suppose the attempts and clustering that were seen, and have an 80% chance. They are
# normal approximations, with a step of one cluster for the exact limits that an audit uses.


class PeopleNeeded(NamedTuple):
    """People in each group. None means that no study of a feasible size would do."""

    to_confirm: int | None
    """To show the gap that was seen, if it is the true one."""
    to_rule_out: int | None
    """To show that any gap is inside the margin, if the groups are in truth alike."""


def people_to_settle(
    a: Estimate,
    b: Estimate,
    margin: float,
    *,
    ratio: bool = False,
    paired: bool = False,
    comparisons: int = 1,
) -> PeopleNeeded:
    """The sizes of study that would settle the comparison of a with b, one way or the other.

    If ``ratio``, the margin is a ratio above 1. A gap must pass the correction for so many
    ``comparisons``. Neither number is as small as the smaller group is now.
    """
    steps = [_step(each) for each in pooled([a, b])]
    correlation = correlations([a, b])[0, 1] if paired else 0.0

    def people(distance: float, z: float, rates: tuple[float, float], least: float) -> int | None:
        """Where z standard errors and one step come to ``distance``."""
        first, second = (
            step * rate * (1 if isinstance(a.limits, GammaInterval) else 1 - rate)
            for step, rate in zip(steps, rates, strict=True)
        )
        spread = z * math.sqrt(first + second - 2 * correlation * math.sqrt(first * second))
        if not distance:
            return None
        root = (spread + math.sqrt(spread**2 + 4 * distance * max(steps))) / (2 * distance)
        needed = max(root**2, least / distance, min(a.subjects, b.subjects) + 1)
        return math.ceil(needed) if needed <= _MOST_PEOPLE else None

    common = (a.value * a.trials + b.value * b.trials) / (a.trials + b.trials)
    return PeopleNeeded(
        people(
            abs(a.value - b.value), z_of(ALPHA / comparisons) + _Z_ONE_END, (a.value, b.value), 0
        ),
        people(
            common * math.log(margin) if ratio else margin,
            _Z + _Z_BOTH_ENDS,
            (common, common),
            _ONE_SEEN * (max(steps) if ratio else 1),
        ),
    )


def people_for_change(change: Interaction, people: int, margin: float) -> PeopleNeeded:
    """The same for a difference of gaps among so many ``people`` a group, from its p and limits."""
    seen, error = z_of(change.p), (change.high - change.low) / (2 * _Z)
    times = (
        ((_Z + _Z_ONE_END) / seen) ** 2 if seen else math.inf,
        ((_Z + _Z_BOTH_ENDS) * error / margin) ** 2,
    )
    needed = [max(people * each, people + 1) for each in times]
    return PeopleNeeded(*(math.ceil(each) if each <= _MOST_PEOPLE else None for each in needed))


def _step(estimate: Estimate) -> float:
    """A cluster of errors, as a share of one person's attempts."""
    limits, effect = estimate.limits, estimate.limits.effect
    if isinstance(limits, PooledInterval):
        own = limits.own.clustering
        effect = max(limits.facing.effect, own.observed if own.evidence else 1.0)
    return effect * estimate.subjects / estimate.trials
