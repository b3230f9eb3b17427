"""A rate or a mean count, with its confidence interval.

The plain rates come first. After them are rates over pairs of people, rates at a given mix of
strata, and rates at a threshold that the data chose.
"""

import math
import re
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

from faceaudit.errors import refuse
from faceaudit.stats.intervals import (
    ALPHA,
    BetaInterval,
    Clustering,
    Counts,
    Floats,
    GammaInterval,
    Limits,
    read_counts,
    z_of,
)


class Method(StrEnum):
    """One step in making an interval. ``{}`` stands for a count.

    The column ``method`` of a saved table holds the steps in order, with commas between them.
    """

    CLOPPER_PEARSON = "clopper-pearson"
    KORN_GRAUBARD = "korn-graubard"
    TWO_WAY = "two-way korn-graubard"
    FAY_FEUER = "fay-feuer"
    STANDARDISED_CLOPPER_PEARSON = "standardised clopper-pearson"
    STANDARDISED_KORN_GRAUBARD = "standardised korn-graubard"
    STANDARDISED_TWO_WAY = "standardised two-way korn-graubard"
    DELONG = "delong-newcombe"
    PAIRED_DELONG = "paired delong-newcombe"
    WIDER_ERROR = "wider of fnmr and fmr"
    NO_GROUP = "widened for {} with no group"
    NO_OUTCOME = "widened for {} with no outcome"
    NO_OUTCOME_OR_GROUP = "widened for {} with no outcome or group"
    CHOSEN_THRESHOLD = "widened for the threshold"
    FOLDS = "{} folds"
    MOVER_BONFERRONI = "mover-bonferroni"
    LOG_MOVER_BONFERRONI = "log-mover-bonferroni"
    MOVER_SCHEFFE = "mover-scheffe"
    FROM_RATIOS = "from the limits of worst_over_best"
    FROM_GINIS = "from the limits of gini"
    FROM_SPREADS = "from the limits of spread"

    def after(self, method: str, count: int | None = None) -> str:
        """``method`` with this step added. A step for a ``count`` of 0 was not taken."""
        return method if count == 0 else f"{method}, {self.format(count)}"

    @classmethod
    def read(cls, method: str) -> list["Method"]:
        """The steps that a cell of the column names."""
        steps = re.sub(r"\d+", "{}", method).split(", ")
        return [step for step in cls if step in steps]


@dataclass(frozen=True)
class Estimate:
    """``value`` is ``events / trials``, and ``low`` and ``high`` are its confidence limits.

    ``subjects`` counts those with at least one trial, and ``method`` names the interval.
    """

    value: float
    low: float
    high: float
    events: int
    trials: int
    subjects: int
    method: str
    counts: Counts = field(repr=False, compare=False)
    limits: Limits = field(repr=False, compare=False)
    poolable: bool = field(default=True, repr=False, compare=False)
    """Whether a comparison may take its clustering together with that of other estimates."""

    def with_limits(self, limits: Limits, value: float | None = None) -> "Estimate":
        """The estimate as a term of a comparison, with limits that are final."""
        term = object.__new__(Estimate)  # dataclasses.replace would take a third of a comparison.
        vars(term).update(vars(self), limits=limits, poolable=False)
        if value is not None:
            vars(term).update(value=value)
        return term

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """The confidence limits at any level."""
        alpha = _alpha(level)
        return self.limits.low(alpha), self.limits.high(alpha)


def rate(events: ArrayLike, trials: ArrayLike, *, level: float = 0.95) -> Estimate:
    """The share of trials that were events, from one count of each per subject.

    The interval is Clopper-Pearson at the effective sample size (Korn and Graubard 1998), so it
    allows for one subject's trials being alike. With one trial each it is plain Clopper-Pearson.

    So ``rate([10], [3147436])`` is one person's three million attempts, and shows next to nothing.
    For totals over many people, use `audit_counts`.

    Parameters
    ----------
    events, trials : array_like of int
        One count for each subject. Subjects with no trials are ignored.
    level : float, default 0.95
        The interval's confidence level.

    Returns
    -------
    Estimate
        ``value``, ``low`` and ``high``; the totals ``events``, ``trials`` and ``subjects``; and
        the interval's ``method``.

    Raises
    ------
    InputError
        For counts that cannot be right.

    Examples
    --------
    Most of these six misses are one person's, so they say less than 40 separate people would.

    >>> import faceaudit
    >>> found = faceaudit.rate([0, 0, 1, 5], [10, 10, 10, 10])
    >>> found.value, found.subjects
    (0.15, 4)
    >>> found.high > faceaudit.rate([1] * 6 + [0] * 34, [1] * 40).high
    True
    """
    counts = read_counts(events, trials)
    excess = counts.events > counts.trials
    if excess.any():
        first = excess.argmax()
        raise refuse(
            f"events[{first}] is {counts.events[first]:.0f}, "
            f"more than that subject's {counts.trials[first]:.0f} trials.",
            "Give events first and trials second, with at most one event per trial.",
        )
    method = Method.CLOPPER_PEARSON if counts.trials.max() == 1 else Method.KORN_GRAUBARD
    return _estimate(counts, BetaInterval.fit(counts), method, level)


def crowd_rate(events: float, trials: float, unsure: int = 0, unresolved: int = 0) -> Estimate:
    """The exact rate among strangers with one trial each.

    The upper limit allows for ``unsure`` more events, which may or may not have been theirs,
    and for ``unresolved`` alerts, which may or may not have been false.
    """
    counts = Counts(np.array([1.0, 0.0]), np.ones(2), np.array([events, trials - events], float))
    limits = BetaInterval.fit(counts)._replace(
        unsure=min(unsure + unresolved, int(trials - events))
    )
    method = Method.NO_GROUP.after(Method.CLOPPER_PEARSON, unsure)
    return _estimate(counts, limits, Method.NO_OUTCOME.after(method, unresolved), 0.95)


def share_of_known(events: int, known: int, unknown: int) -> Estimate:
    """The share among ``known`` trials. The limits take ``unknown`` more as all going each way."""
    counts = crowd_rate(events, known).counts
    limits = BetaInterval.independent(events, known + unknown)._replace(unsure=unknown)
    method = Method.NO_OUTCOME_OR_GROUP.after(Method.CLOPPER_PEARSON, unknown)
    return _estimate(counts, limits, method, 0.95).with_limits(limits)


def independent_rate(events: ArrayLike, trials: ArrayLike) -> Estimate:
    """The exact rate of all the trials, each taken to be another person's."""
    return crowd_rate(int(np.sum(events)), int(np.sum(trials)))


def mean_count(totals: ArrayLike, trials: ArrayLike) -> Estimate:
    """The mean count per trial, from each subject's total count and number of trials.

    One trial may count many events. The 95% interval is a gamma one (after Fay and Feuer 1997).
    """
    counts = read_counts(totals, trials, "totals")
    stray = (counts.events > 0) & (counts.trials == 0)
    if stray.any():
        raise refuse(
            f"totals[{stray.argmax()}] is above 0, but that subject has no trials.",
            "Give totals first and trials second, in the same order of subjects.",
        )
    return _estimate(counts, GammaInterval.fit(counts), Method.FAY_FEUER, 0.95)


def _estimate(counts: Counts, limits: Limits, method: str, level: float) -> Estimate:
    alpha = _alpha(level)
    return Estimate(
        value=counts.mean,
        low=limits.low(alpha),
        high=limits.high(alpha),
        events=round(counts.all_events),
        trials=round(counts.all_trials),
        subjects=round(counts.people),
        method=str(method),
        counts=counts,
        limits=limits,
    )


def _alpha(level: float) -> float:
    if not 0 < level < 1:
        raise refuse(f"level is {level}.", "Give a fraction between 0 and 1, such as 0.95.")
    return 1 - level


# A rate over pairs of people, each of whom is in many pairs.


def pair_rate(
    events: ArrayLike, trials: ArrayLike, subject_a: ArrayLike, subject_b: ArrayLike
) -> Estimate:
    """The share of non-mated pairs that matched, from one count for each pair of people.

    The 95% interval allows for each person being in many pairs, and for some people matching more
    easily than others.

    Parameters
    ----------
    events, trials : array_like of int
        One count for each pair of people. A pair may be listed more than once, in either order.
    subject_a, subject_b : array_like
        The ids of the two people.

    Returns
    -------
    Estimate
        ``value``, ``low`` and ``high``; the totals ``events``, ``trials`` and ``subjects``; and
        the interval's ``method``.

    Raises
    ------
    InputError
        For counts that cannot be right, or a person paired with themselves.

    Examples
    --------
    >>> import faceaudit
    >>> found = faceaudit.pair_rate([2, 0, 1], [25, 25, 25], ["a", "a", "b"], ["b", "c", "c"])
    >>> found.value, found.events, found.subjects
    (0.04, 3, 3)
    """
    counts = rate(events, trials).counts
    first, second = np.asarray(subject_a), np.asarray(subject_b)
    if not first.shape == second.shape == counts.trials.shape:
        raise refuse("The four lists are not of one length.", "Give one entry each for a pair.")
    if first.dtype.kind != second.dtype.kind or first.dtype == object:
        first, second = first.astype(str), second.astype(str)
    if (same := first == second).any():
        raise refuse(
            f"Pair {same.argmax()} has one person on both sides.",
            "Mated pairs go to `rate`, with one count for each person.",
        )
    person = np.unique(np.concatenate([first, second]), return_inverse=True)[1]
    sums = (np.bincount(person, np.tile(each, 2)) for each in (counts.events, counts.trials))
    return rate_of_sides(*sums)


def rate_of_sides(events: ArrayLike, trials: ArrayLike) -> Estimate:
    """The same from each person's totals, in which every pair counts for both its people."""
    given = read_counts(events, trials)
    return pair_estimate(Counts(given.events, given.trials, whole_people=False))


def pair_estimate(
    counts: Counts, rarer: ArrayLike | None = None, weighting: float = 1.0, heaviest: float = 1.0
) -> Estimate:
    """From people's totals, which may have weights as ``BetaInterval`` describes."""
    events, trials = counts.all_events / 2, counts.all_trials / 2
    share, people = counts.mean, counts.people
    if rarer is None:
        rarer = counts.events if share <= 0.5 else counts.trials - counts.events
    evidence, observed = counts.effective_people(np.asarray(rarer, float)), 1.0
    # With few errors to go by, a person is taken to bring the root of their pairs as one lump.
    prior = counts.attempts**0.5
    if evidence and people > 2:
        both_sides = people / (people - 2) * counts.total(counts.residuals**2)
        # Each pair's own variance is in the sums of both its people, and should count once.
        observed = max(both_sides / (weighting * trials * share * (1 - share)) - 1, 1.0)
        student = float(stdtrit(max(evidence / 4, 3), 1 - ALPHA / 2)) / z_of(ALPHA)
        observed = 1 + (observed - 1) * student**2
    seen = Clustering.of(counts, observed, counts.attempts, evidence / 2)
    seen = seen._replace(attempts=max(prior, 1.0))
    limits = BetaInterval(
        events, trials - events, seen, seen.shrunk(prior), 0.0, weighting, heaviest
    )
    return Estimate(
        value=share,
        low=limits.low(ALPHA),
        high=limits.high(ALPHA),
        events=round(events),
        trials=round(trials),
        subjects=round(people),
        method=Method.TWO_WAY.value,
        counts=counts,
        limits=limits,
    )


# A group's rate at a given mix of strata: direct standardisation, with an interval over people.


class Strata(NamedTuple):
    """One place for each person in each stratum where they have a trial. Both count from 0."""

    person: NDArray[np.int64]
    stratum: NDArray[np.int64]
    events: NDArray[np.int64]
    trials: NDArray[np.int64]
    mix: Floats
    """Each stratum's share of the standard. Each must have a trial. One more stratum may follow
    them, of the trials whose stratum is not known: those keep the share that they have."""


def standardised(strata: Strata, unit: str = "attempt") -> Estimate:
    """The sum of the strata's rates, weighted by the mix. ``events`` and ``trials`` stay raw.

    Each person's weighted residuals about their strata's rates are summed, so that someone who is
    in several strata counts once. The interval is that of ``rate``, with the weights allowed for.
    If the ``unit`` is ``pair``, each trial is there for two people; if ``independent``, for none.
    """
    person, stratum, events, trials, mix = strata

    def by_person(values: ArrayLike) -> Floats:
        return np.bincount(person, np.asarray(values)).astype(np.float64)

    sizes = np.bincount(stratum, trials)
    rates, total = np.bincount(stratum, events) / sizes, float(sizes.sum())
    known = np.arange(len(sizes)) < len(mix)
    weights, centres = np.ones(len(sizes)), rates.copy()
    weights[known] = mix / mix.sum() * sizes[known].sum() / sizes[known]
    centres[known] = mix @ rates[known] / mix.sum()
    value = float(sizes @ centres) / total
    offsets = centres - value  # The share that is not known varies by chance too.

    # A person's residual is smaller for their own part in the stratum's rate (Bell and McCaffrey
    # 2002). Someone alone in a stratum has none, and is taken to be as unlike others as can be.
    rest = 1 - trials / sizes[stratum]
    spread = value * (1 - value)
    about = np.divide(
        events - rates[stratum] * trials, np.sqrt(rest), trials * np.sqrt(spread), where=rest > 0
    )
    residuals = by_person(weights[stratum] * about + offsets[stratum] * trials)

    weighted = by_person(weights[stratum] * trials)
    raw = BetaInterval.fit(Counts(by_person(events), by_person(trials)))
    if spread > 1e-12:
        # A stratum whose few trials all went one way is not thereby without variance.
        smoothed = (rates * sizes + value) / (sizes + 1)
        variances = weights**2 * smoothed * (1 - smoothed) + offsets**2
        weighting = float(sizes @ variances) / (total * spread)
        observed = float(residuals @ residuals) / (total * spread * weighting)
    else:
        value, weighting, observed = round(value), float(weights**2 @ sizes) / total, 1.0
    seen = raw.clustering
    rarer = by_person(weights[stratum] * (events if value <= 0.5 else trials - events))
    counts = Counts((value - residuals.sum() / total) * weighted + residuals, weighted)
    if unit == "pair":
        found = pair_estimate(replace(counts, whole_people=False), rarer, weighting, weights.max())
        return replace(
            found, events=int(events.sum()) // 2, method=Method.STANDARDISED_TWO_WAY.value
        )
    method = Method.STANDARDISED_KORN_GRAUBARD
    if unit == "independent":
        method = Method.STANDARDISED_CLOPPER_PEARSON
        seen = seen._replace(attempts=1.0, most=1.0, fewest=1.0)
    evidence = counts.effective_people(rarer)
    effect = min(max(observed, 1.0), seen.attempts) if evidence else seen.attempts
    clustering = Clustering(effect, seen.attempts, evidence, seen.most, seen.fewest)
    limits = BetaInterval(
        value * total,
        (1 - value) * total,
        clustering,
        clustering.shrunk(seen.attempts),
        weighting=weighting,
        heaviest=float(weights.max()),
    )
    return Estimate(
        value=float(value),
        low=limits.low(ALPHA),
        high=limits.high(ALPHA),
        events=int(events.sum()),
        trials=int(total),
        subjects=int(total) if unit == "independent" else len(weighted),
        method=method.value,
        counts=counts,
        limits=limits,
    )


# Intervals for rates at a threshold that the data chose, and that is therefore uncertain too.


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


class _Unbounded(NamedTuple):
    """The limits of a rate about which nothing is known."""

    effect: float = math.inf
    evidence: float = 0.0

    def low(self, alpha: float) -> float:
        return 0.0

    def high(self, alpha: float) -> float:
        return 1.0


def clustered(estimate: Estimate, effect: float) -> Estimate:
    """The estimate with its design effect multiplied by ``effect``, which may be ``inf``."""

    def scaled(limits: Limits) -> Limits:
        if isinstance(limits, _Widened):
            down, up = (move * math.sqrt(effect) for move in (limits.down, limits.up))
            return limits._replace(own=scaled(limits.own), down=down, up=up)
        assert isinstance(limits, BetaInterval | GammaInterval)
        return limits.at(limits.effect * effect)

    limits = scaled(estimate.limits) if math.isfinite(effect) else _Unbounded()
    term = estimate.with_limits(limits)
    vars(term).update(low=limits.low(ALPHA), high=limits.high(ALPHA))
    return term
