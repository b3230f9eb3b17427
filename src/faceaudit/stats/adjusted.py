"""A group's rate at a given mix of strata: direct standardisation, with an interval over people."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from faceaudit.stats.counts import Counts, Floats
from faceaudit.stats.estimates import Estimate
from faceaudit.stats.intervals import ALPHA, BetaInterval, Clustering
from faceaudit.stats.methods import Method
from faceaudit.stats.pairs import pair_estimate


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
