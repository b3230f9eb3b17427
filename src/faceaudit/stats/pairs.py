"""A rate over pairs of people, each of whom is in many pairs."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from faceaudit.errors import refuse
from faceaudit.stats.counts import Counts, read_counts
from faceaudit.stats.estimates import Estimate, rate
from faceaudit.stats.intervals import ALPHA, BetaInterval, Clustering, z_of
from faceaudit.stats.methods import Method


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
