"""Seeded simulation on a small grid. benchmarks/coverage.py runs the full one."""

import numpy as np
import pytest

from faceaudit.stats import contrast, mean_count, rate

RUNS = 2000
ONE, TEN, MIXED = (1, 1), (10, 10), (1, 20)


def share_different(first, second, paired=False):
    pairs = zip(first, second, strict=True)
    return np.mean([contrast(a, b, paired=paired).p < 0.05 for a, b in pairs])


def share_covering(estimates, truth):
    return np.mean([found.low <= truth <= found.high for found in estimates])


@pytest.fixture
def groups(rng, study):
    def draw(*setting):
        risks, trials = study(RUNS, *setting)
        return list(map(rate, rng.binomial(trials, risks), trials))

    return draw


@pytest.mark.parametrize("attempts", [ONE, TEN, MIXED], ids=["1", "10", "1-20"])
@pytest.mark.parametrize(
    ("people", "mean", "correlation"),
    [(13, 0.02, 0.3), (13, 0.25, 0.1), (67, 0.1, 0.3), (200, 0.02, 0.1), (1000, 0.002, 0.3)],
)
def test_coverage_and_false_alarms(groups, attempts, people, mean, correlation):
    first, second = (groups(people, attempts, mean, correlation) for _ in "ab")
    assert share_covering(first + second, mean) >= 0.935
    assert share_different(first, second) <= 0.055


def test_power_for_twelve_against_eight_percent(groups):
    assert share_different(groups(200, TEN, 0.12, 0.1), groups(200, TEN, 0.08, 0.1)) >= 0.8


@pytest.mark.parametrize(("people", "present"), [(3, 1), (13, 1), (100, 1), (100, 0.7)])
def test_paired_false_alarms(rng, study, people, present):
    risks, trials = study(RUNS, people, MIXED, 0.2, 0.3)
    sides = (trials * (rng.random(trials.shape) < present) for _ in "ab")
    first, second = (map(rate, rng.binomial(side, risks), side) for side in sides)
    assert share_different(first, second, paired=True) <= 0.055


def test_pairing_finds_a_gap_that_the_spread_between_people_hides(rng, study):
    risks, trials = study(500, 133, TEN, 0.12, 0.3)
    first, second = (list(map(rate, rng.binomial(trials, r), trials)) for r in (risks, risks / 1.5))
    assert share_different(first, second, paired=True) >= 0.85
    assert share_different(first, second) <= 0.5


@pytest.mark.parametrize(("people", "mean"), [(13, 0.01), (13, 1), (67, 0.05), (200, 20)])
def test_mean_count_covers_skewed_clustered_counts(rng, people, mean):
    trials = rng.integers(1, 21, (RUNS, people))
    totals = rng.poisson(trials * mean * rng.lognormal(-0.5, 1, trials.shape))
    assert share_covering(map(mean_count, totals, trials), mean) >= 0.935
