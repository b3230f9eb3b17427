"""A rate or a mean count, with its confidence interval."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from faceaudit.errors import refuse
from faceaudit.stats.counts import Counts, read_counts
from faceaudit.stats.intervals import BetaInterval, GammaInterval, Limits
from faceaudit.stats.methods import Method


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
