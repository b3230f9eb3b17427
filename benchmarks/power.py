"""The power that ``faceaudit plan`` promises, against that of simulated audits of its size.

    python benchmarks/power.py [--runs 1000]

Each simulated study goes through the audit's own ``rate``, ``contrast`` and ``holm``. The first two
groups have the stated rates, and any others lie halfway between, where Holm's method helps least.
"""

import argparse
from itertools import combinations
from math import comb

import numpy as np

from faceaudit.stats import contrast, holm, rate
from faceaudit.stats.power import Design, people_needed, power

# Rates, attempts, correlation, groups and the power asked for.
SETTINGS = [
    ((0.12, 0.08), 1, 0, 2, 0.8),
    ((0.12, 0.08), 1, 0, 3, 0.8),
    ((0.12, 0.08), 10, 0, 2, 0.8),
    ((0.12, 0.08), 10, 0.1, 2, 0.8),
    ((0.12, 0.08), 10, 0.3, 2, 0.8),
    ((0.08, 0.12), 10, 0.3, 4, 0.8),
    ((0.12, 0.08), 10, 0.8, 2, 0.9),
    ((0.45, 0.55), 5, 0.3, 2, 0.8),
    ((0.002, 0.001), 20, 0.05, 2, 0.8),
    ((0.01, 0.0001), 1, 0, 2, 0.8),
    ((0.999, 0.99), 10, 0.3, 2, 0.8),
    ((0.95, 0.99), 10, 0.1, 3, 0.95),
    ((0.3, 0.05), 1, 0, 2, 0.8),
    ((0.3, 0.05), 10, 0.3, 2, 0.8),
    ((0.2, 0.8), 1, 0, 2, 0.8),
    ((0.6, 0.3), 10, 0.1, 3, 0.8),
    ((0.12, 0.08), 100, 0, 2, 0.8),
    ((0.1, 0.02), 2450, 0.1, 2, 0.8),
    ((0.1, 0.02), 2450, 0.3, 2, 0.5),
]


def group(rng, design, people, mean):
    """One simulated group's estimate. A beta risk makes one person's attempts correlate."""
    size = 1 / design.correlation - 1 if design.correlation else None
    risks = rng.beta(mean * size, (1 - mean) * size, people) if size else np.full(people, mean)
    return rate(rng.binomial(design.attempts, risks), np.full(people, design.attempts))


def finds_gap(rng, design, people, groups):
    """Whether one simulated audit says that the first two groups differ, the right way round."""
    a, b = design.rates
    means = [a, b] + [(a + b) / 2] * (groups - 2)
    estimates = [group(rng, design, people, mean) for mean in means]
    gaps = [contrast(*pair) for pair in combinations(estimates, 2)]
    return holm([gap.p for gap in gaps])[0] < 0.05 and gaps[0].difference * (a - b) > 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    print("| Rates | Attempts | Correlation | Groups | People a group | Promised | Simulated |")
    print("|---" * 7 + "|")
    for seed, (rates, attempts, correlation, groups, target) in enumerate(SETTINGS):
        rng = np.random.default_rng(seed)
        design = Design(rates, attempts, correlation, comb(groups, 2))
        people = people_needed(design, target)
        found = np.mean([finds_gap(rng, design, people, groups) for _ in range(runs)])
        print(
            f"| {rates[0]}, {rates[1]} | {attempts:,} | {correlation} | {groups} | {people:,} "
            f"| {power(design, people):.1%} | {found:.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
