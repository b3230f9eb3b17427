"""The plan's power, against simulated audits and against other libraries' arithmetic."""

import math
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import binom, binomtest
from statsmodels.stats.proportion import samplesize_proportions_2indep_onetail

from faceaudit import compare
from faceaudit.stats import holm
from faceaudit.stats.power import (
    Design,
    bounding_study,
    nearest_rates,
    people_needed,
    power,
    textbook_trials,
    trials_for_precision,
    trials_to_bound,
)

RUNS = 400


def simulated_power(design, people, groups):
    """The share of audits that find the gap. Any further groups lie halfway between the two."""
    rng = np.random.default_rng(0)
    a, b = design.rates
    means = np.array([a, b] + [(a + b) / 2] * (groups - 2))[:, None]
    risks = np.broadcast_to(means, (RUNS, groups, people))
    if design.correlation:
        size = 1 / design.correlation - 1
        risks = rng.beta(risks * size, (1 - risks) * size)
    trials, found = np.full(people, design.attempts), 0
    for events in rng.binomial(design.attempts, risks):
        gaps = [compare(x, trials, y, trials) for x, y in combinations(events, 2)]
        found += holm([gap.p for gap in gaps])[0] < 0.05 and gaps[0].difference * (a - b) > 0
    return found / RUNS


@pytest.mark.parametrize(
    ("rates", "attempts", "correlation", "groups"),
    [((0.12, 0.08), 1, 0, 2), ((0.12, 0.08), 10, 0.3, 2), ((0.88, 0.92), 10, 0.1, 3)],
)
def test_audits_of_the_planned_size_have_the_promised_power(rates, attempts, correlation, groups):
    design = Design(rates, attempts, correlation, math.comb(groups, 2))
    people = people_needed(design, 0.8)
    assert power(design, people - 1) < 0.8 <= power(design, people)
    assert simulated_power(design, people, groups) == pytest.approx(0.8, abs=0.06)  # 3 errors.


def test_a_tiny_study_has_at_least_the_promised_power_summed_over_every_outcome():
    design = Design((0.8, 0.2))
    people = people_needed(design, 0.8)
    order, ones = np.arange(people), np.ones(people, int)
    exact = sum(
        binom.pmf(more, people, 0.8) * binom.pmf(fewer, people, 0.2)
        for fewer, more in combinations(range(people + 1), 2)
        if compare(1 * (order < more), ones, 1 * (order < fewer), ones).p < 0.05
    )
    assert 0.8 <= exact < 0.9


def test_attempts_that_are_all_alike_count_as_one():
    once = people_needed(Design((0.12, 0.08)), 0.8)
    assert people_needed(Design((0.12, 0.08), 10, 1.0), 0.8) == pytest.approx(once, rel=0.02)


@pytest.mark.parametrize("rates", [(0.12, 0.08), (0.88, 0.92)])
def test_the_smallest_gap_of_the_planned_cohort_is_the_planned_gap(rates):
    design = Design(rates, 10, 0.3, 3)
    assert nearest_rates(design, people_needed(design, 0.8), 0.8) == pytest.approx(rates, abs=1e-4)


def test_five_people_a_group_can_show_no_gap_from_a_rate_of_40_percent():
    assert nearest_rates(Design((0.5, 0.4)), 5, 0.8) is None


@pytest.mark.parametrize(("a", "b", "target"), [(0.12, 0.08, 0.8), (0.5, 0.3, 0.95)])
def test_the_textbook_figure_is_that_of_statsmodels(a, b, target):
    expected = samplesize_proportions_2indep_onetail(a - b, b, target)
    assert textbook_trials((a, b), target) == math.ceil(expected)


def test_a_run_without_events_bounds_a_rate_as_worked_by_hand():
    assert trials_to_bound(0, 0.001) == math.ceil(math.log(0.025) / math.log(0.999))


def test_a_crowd_of_the_planned_size_shows_the_bound_as_often_as_promised():
    passes, alerts = bounding_study(0.001, 0.002, 0.8)
    assert binomtest(alerts, passes).proportion_ci().high < 0.002
    assert binomtest(alerts, passes - 1).proportion_ci().high >= 0.002
    assert 0.8 <= binom.cdf(alerts, passes, 0.001) < 0.85


def test_a_crowd_of_the_planned_size_measures_the_rate_as_closely_as_promised():
    passes = trials_for_precision(0.001, 0.25)
    seen = binomtest(round(passes / 1000), passes)
    assert seen.proportion_ci().high / seen.statistic == pytest.approx(1.25, abs=0.002)
