import math
import pickle

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from faceaudit.stats import mean_count, rate


def one_each(events, people):
    return np.arange(people) < events, np.ones(people, dtype=int)


@pytest.mark.parametrize(
    ("events", "people", "limits"),
    [
        (81, 263, (0.2527, 0.3676)),
        (15, 148, (0.0578, 0.1617)),
        (0, 20, (0.0, 0.1684)),
        (1, 29, (0.0009, 0.1776)),
    ],
)
def test_one_attempt_each_gives_published_clopper_pearson_limits(events, people, limits):
    """Newcombe 1998, Statistics in Medicine 17:857, the 'exact' method."""
    found = rate(*one_each(events, people))
    assert (found.low, found.high) == pytest.approx(limits, abs=5e-5)
    assert found.method == "clopper-pearson"


@pytest.mark.parametrize("level", [0.5, 0.9, 0.999])
@pytest.mark.parametrize("events", [0, 1, 17, 39, 40])
def test_any_level_agrees_with_scipy(events, level):
    expected = tuple(stats.binomtest(events, 40).proportion_ci(level))
    found = rate(*one_each(events, 40), level=level)
    assert (found.low, found.high) == pytest.approx(expected)
    assert rate(*one_each(events, 40)).interval(level) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("events", "trials", "effect"),
    [
        # Squared residuals sum to 17, so d = (4/3) 17 / 5.1 = 40/9; k = 36/26; m = 10.
        ([0, 0, 1, 5], [10] * 4, (40 / 9) ** (9 / 22) * 10 ** (13 / 22)),
        # The same, with successes as the rarer outcome.
        ([10, 10, 9, 5], [10] * 4, (40 / 9) ** (9 / 22) * 10 ** (13 / 22)),
        # No spread: d is clipped up to 1; k = 4.
        ([2] * 4, [10] * 4, 10 ** (1 / 3)),
        # All or nothing: d is clipped down to m.
        ([10, 0, 0], [10] * 3, 10),
        # One outcome only, or one person only: d = m = (4 + 36) / 8, and 10.
        ([0, 0], [2, 6], 5),
        ([2, 6], [2, 6], 5),
        ([3], [10], 10),
    ],
)
def test_design_effects_worked_by_hand(events, trials, effect):
    found = rate(events, trials)
    expected = proportion_confint(sum(events) / effect, sum(trials) / effect, method="beta")
    assert (found.low, found.high) == pytest.approx(expected)
    assert found.method == "korn-graubard"


@pytest.mark.parametrize("estimate", [rate, mean_count])
def test_subjects_without_trials_are_ignored(estimate):
    assert estimate([0, 1, 0, 5, 0], [0, 10, 10, 10, 0]) == estimate([1, 0, 5], [10, 10, 10])


def test_an_estimate_holds_plain_numbers_and_its_own_counts():
    events = np.array([1.0, 2.0])
    found = rate(events, np.array([200, 200], dtype=np.uint8))
    events[0] = 100
    numbers = (found.value, found.low, found.high, found.events, found.trials, found.subjects)
    assert [type(number) for number in numbers] == [float] * 3 + [int] * 3
    assert (found.value, found.events, found.trials, found.subjects) == (3 / 400, 3, 400, 2)
    assert list(found.counts.events) == [1, 2]
    assert pickle.loads(pickle.dumps(found)).interval(0.9) == found.interval(0.9)


@pytest.mark.parametrize(
    ("events", "trials", "message"),
    [
        ([1, -1], [2, 2], r"events\[1\] is -1"),
        ([1, 3], [2, 2], r"events\[1\] is 3, more than that subject's 2 trials"),
        ([math.nan], [2], r"events\[0\] is nan"),
        ([1], [math.inf], r"trials\[0\] is inf"),
        ([0.5], [2], r"events\[0\] is 0.5"),
        ([1, 1], [2], "events has 2 counts but trials has 1"),
        ([], [], "no trials"),
        ([0], [0], "no trials"),
        (3, 10, "0 dimensions"),
        ([[1]], [[2]], "2 dimensions"),
        (["one"], [2], "not a list of numbers"),
        ([[1], [1, 2]], [2, 2], "not a list of numbers"),
    ],
)
def test_impossible_counts_are_refused(events, trials, message):
    with pytest.raises(ValueError, match=message):
        rate(events, trials)


@pytest.mark.parametrize("level", [0, 1, 95, math.nan])
def test_a_level_must_be_a_fraction(level):
    with pytest.raises(ValueError, match="between 0 and 1"):
        rate([1], [2], level=level)


def test_a_total_needs_a_trial():
    with pytest.raises(ValueError, match=r"totals\[1\]"):
        mean_count([7, 1], [2, 0])


def test_all_zero_counts_are_bounded_by_people_and_not_by_attempts():
    found = mean_count([0] * 200, [10] * 200)
    assert (found.value, found.low) == (0, 0)
    assert found.high == pytest.approx(-math.log(0.025) / 200)


def test_unclustered_counts_give_the_exact_poisson_limits():
    found = mean_count([1] * 10 + [0] * 10, [1] * 20)
    assert (found.low * 20, found.high * 20) == pytest.approx((4.795, 18.390), abs=5e-4)


def test_one_heavy_person_worked_by_hand():
    # Mean 2 and variance 2^2, as for one event of weight 2; the step is 2 (80 - 20) / 40 = 3.
    found = mean_count([80, 0, 0, 0], [10] * 4)
    assert found.value == 2
    assert found.low == pytest.approx(stats.expon(scale=2).ppf(0.025))
    assert found.high == pytest.approx(stats.gamma(25 / 13, scale=13 / 5).ppf(0.975))
