"""Coverage and false alarms of the intervals for pairs, by seeded simulation.

    python benchmarks/pair_intervals.py [--runs 4000] [PART ...]

A pair's score has a term for each of its people, one for the two together, and noise. The part
`cimat` needs that package (Fogliato, Patil and Perona 2024).
"""

from itertools import product

import numpy as np
from intervals import holds, main, row, worst
from scipy.special import ndtr, ndtri

from faceaudit.stats.estimates import pair_rate, rate_of_sides
from faceaudit.stats.mover import SignedSum

RATES = (0.0001, 0.001, 0.01, 0.05)
# The shares of a score's variance that come from each person, and from the two together.
SPREADS = ((0, 0), (0.05, 0.2), (0.2, 0.2))


def protocol(rng, people, sparse):
    """Pairs of people and their trials: all pairs with 9 each, or 10 pairs a person with one."""
    if not sparse:
        return *np.triu_indices(people, 1), 9
    first = rng.integers(people, size=5 * people)
    return first, (first + rng.integers(1, people, len(first))) % people, 1


def matches(rng, people, pairs, mean, spread):
    first, second, trials = pairs
    person, both = spread
    own = rng.normal(0, person**0.5, people).astype(np.float32)
    shift = own[first] + own[second] + both**0.5 * rng.standard_normal(len(first), np.float32)
    return rng.binomial(trials, ndtr((ndtri(mean) + shift) / (1 - 2 * person - both) ** 0.5))


def estimates(rng, runs, people, sparse, mean, spread):
    pairs = first, second, trials = protocol(rng, people, sparse)

    def sides(counts):
        return np.bincount(first, counts, people) + np.bincount(second, counts, people)

    tried = sides(np.full(len(first), trials))
    return [
        rate_of_sides(sides(matches(rng, people, pairs, mean, spread)), tried) for _ in range(runs)
    ]


def coverage(rng, runs):
    """The worst over rates and spreads. All pairs of 200 and 1,000 people get fewer runs."""
    row("People", "Protocol", "Runs", "Coverage (rate, spread)", "Equal groups differ")
    for people, sparse in product((30, 200, 1000), (False, True)):
        studies = runs if sparse else runs // {30: 1, 200: 4, 1000: 40}[people]
        covered, alarms = [], []
        for setting in product(RATES, SPREADS):
            found = estimates(rng, studies, people, sparse, *setting)
            covered.append((np.mean([holds((e.low, e.high), setting[0]) for e in found]), setting))
            gaps = (
                SignedSum(two, (+1, -1), False)
                for two in zip(found, found[1:] + found[:1], strict=True)
            )
            alarms.append((np.mean([gap.overshoot(0.05) < 0 for gap in gaps]), setting))
        row(
            people,
            "sparse" if sparse else "all pairs",
            studies,
            worst(covered, min),
            worst(alarms, max),
        )


def cimat(rng, runs):
    """Both tools on the same studies: 50 people, all pairs, and the middle spread."""
    from cimat import UncertaintyEstimator

    row("Rate", "Runs", "Our coverage", "cimat's", "Our width over cimat's")
    pairs = first, second, trials = protocol(rng, 50, sparse=False)
    for mean in RATES[1:]:
        found = []
        for _ in range(runs // 20):
            events = matches(rng, 50, pairs, mean, SPREADS[1])
            scores = {person: {person: [1.0, 0.0]} for person in range(50)}
            for a, b, count in zip(first, second, events, strict=True):
                scores[a][b] = scores[b][a] = [1.0] * count + [0.0] * (trials - count)
            theirs = UncertaintyEstimator(scores).get_binerror_ci(threshold=0.5)[1]
            ours = pair_rate(events, np.full(len(events), trials), first, second)
            widths = (ours.high - ours.low) / (theirs[1] - theirs[0])
            found.append((holds((ours.low, ours.high), mean), holds(theirs, mean), widths))
        ours, theirs, _ = np.mean(found, axis=0)
        row(
            mean,
            len(found),
            f"{ours:.1%}",
            f"{theirs:.1%}",
            f"{np.nanmedian(found, axis=0)[2]:.2f}",
        )


if __name__ == "__main__":
    main([coverage, cimat], __doc__)
