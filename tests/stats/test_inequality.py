import math
from dataclasses import astuple

import numpy as np
import pytest
from scipy.stats import beta

from faceaudit.errors import InputError
from faceaudit.stats import contrast, interaction, rate, spread_change, summaries

NULLS = {"spread": 0, "worst_over_best": 1, "worst_over_geometric_mean": 1, "gini": 0}


def once_each(errors, people=100):
    return rate(np.arange(people) < errors, np.ones(people))


def separate(rng, means, people, conditions=1, correlation=0.1):
    """Groups of their own people, aligned, with ten attempts each under each condition."""
    groups = len(means) // conditions
    trials = np.tile(10 * np.repeat(np.eye(groups, dtype=int), people, axis=1), (conditions, 1))
    highest, size = max(means), 1 / correlation - 1
    risk = rng.beta(highest * size, (1 - highest) * size, trials.shape[1]) / highest
    return list(map(rate, rng.binomial(trials, np.outer(means, risk)), trials))


def test_values_worked_by_hand():
    found = summaries([once_each(4), once_each(16), once_each(1)])
    assert {name: each.value for name, each in found.items()} == pytest.approx(
        {
            "spread": 0.15,
            "worst_over_best": 16,
            "worst_over_geometric_mean": 16 / 4,
            "gini": 2 * (3 + 12 + 15) / (2 * 3 * 2 * 7),
        }
    )


@pytest.mark.parametrize("groups", [2, 5, 12])
def test_gini_of_evenly_stepped_rates_is_a_third(groups):
    """The mean difference of 1, 2, ..., n is (n + 1) / 3, and their mean is (n + 1) / 2."""
    found = summaries([once_each(errors + 1) for errors in range(groups)])
    assert found["gini"].value == pytest.approx(1 / 3)


def test_spread_limits_worked_from_clopper_pearson():
    spread = summaries([once_each(40), once_each(20), once_each(10)])["spread"]
    tail = 0.025 / 3
    below = math.hypot(0.4 - beta.ppf(tail, 40, 61), beta.isf(tail, 11, 90) - 0.1)
    above = math.hypot(beta.isf(0.025, 41, 60) - 0.4, 0.1 - beta.ppf(0.025, 10, 91))
    assert (spread.low, spread.high) == pytest.approx((0.3 - below, 0.3 + above))


@pytest.mark.parametrize("paired", [False, True])
def test_two_groups_give_their_comparison(paired):
    a, b = once_each(30), once_each(10)
    gap, found = contrast(a, b, paired=paired), summaries([b, a], paired=paired)
    assert astuple(found["spread"])[:3] == pytest.approx(astuple(gap)[:3])
    assert astuple(found["worst_over_best"])[:3] == pytest.approx(astuple(gap)[3:6])
    assert found["gini"].low == pytest.approx((gap.ratio_low - 1) / (gap.ratio_low + 1))


def test_no_errors_at_all():
    found = summaries([once_each(0), once_each(0), once_each(0, 13)])
    assert astuple(found["spread"])[:3] == pytest.approx((0, 0, 1 - 0.025 ** (1 / 13)))
    for name, high in [("worst_over_best", math.inf), ("worst_over_geometric_mean", math.inf)]:
        assert astuple(found[name])[:3] == pytest.approx((math.nan, 1, high), nan_ok=True)
    assert astuple(found["gini"])[:3] == pytest.approx((math.nan, 0, 1), nan_ok=True)


def test_a_group_with_no_errors_leaves_ratios_a_lower_limit():
    found = summaries([once_each(40), once_each(0), once_each(0)])
    for name in ("worst_over_best", "worst_over_geometric_mean"):
        assert 2 < found[name].low < found[name].value == found[name].high == math.inf
    assert 0.5 < found["gini"].low < found["gini"].value == found["gini"].high == 1


def test_a_vague_group_does_not_hide_a_clear_gap():
    found = summaries([once_each(0, 5), *(once_each(n, 5000) for n in (100, 100, 100, 400))])
    assert all(found[name].low > null for name, null in NULLS.items())


def test_limits_hold_the_value_and_ignore_the_order_of_groups(rng):
    for _ in range(60):
        shape = rng.integers(2, 6), rng.choice([1, 3, 40])
        trials = rng.integers(1, rng.choice([2, 20, 3000]), shape)
        means = rng.choice([0, 0.001, 0.1, 0.5, 1], (shape[0], 1))
        rates, paired = list(map(rate, rng.binomial(trials, means), trials)), rng.random() < 0.5
        backwards = summaries(rates[::-1], paired=paired)
        for name, each in summaries(rates, paired=paired).items():
            assert NULLS[name] <= each.low <= each.high
            assert math.isnan(each.value) or each.low <= each.value <= each.high
            assert astuple(each) == pytest.approx(astuple(backwards[name]), nan_ok=True)


@pytest.mark.parametrize(
    ("means", "people", "truths"),
    [
        ([0.1] * 4, 200, NULLS.values()),
        ([0.01] * 4, 13, NULLS.values()),
        ([0.04, 0.01, 0.01], 13, (0.03, 4, 4 ** (2 / 3), 0.5)),
        ([0.2, 0.1, 0.05], 200, (0.15, 4, 2, 3 / 7)),
    ],
)
def test_simulated_coverage(rng, means, people, truths):
    found = [summaries(separate(rng, means, people)) for _ in range(200)]
    for name, truth in zip(NULLS, truths, strict=True):
        assert np.mean([each[name].low <= truth <= each[name].high for each in found]) >= 0.92


def test_pairing_shows_a_gap_that_the_spread_between_people_hides():
    errors, trials = np.arange(60) % 9, np.full(60, 10)
    rates = [rate(errors + extra, trials) for extra in (0, 0, 1)]
    apart, paired = summaries(rates), summaries(rates, paired=True)
    assert apart["spread"].low == 0
    assert all(paired[name].low > apart[name].low + 0.03 for name in NULLS)


def test_one_bad_group_of_sixty_is_found(rng):
    found = summaries(separate(rng, [0.4] + [0.05] * 59, 50))
    assert found["spread"].low > 0.15
    assert found["worst_over_geometric_mean"].low > 4


def test_change_of_a_clear_gap_is_the_difference_of_differences(rng):
    four = separate(rng, [0.4, 0.05, 0.3, 0.05], 200, conditions=2)
    change, expected = spread_change(four[:2], four[2:]), interaction(*four, paired=True)
    assert astuple(change) == pytest.approx(astuple(expected))


def test_change_limit_worked_from_clopper_pearson():
    """Six separate groups of 100: the gap of 60 - 10 errors, less that of 30 - 20."""
    errors = np.array([60, 30, 10, 30, 25, 20])
    trials = np.repeat(np.eye(6, dtype=int), 100, axis=1)
    six = list(map(rate, trials * (np.arange(600) % 100 < errors[:, None]), trials))
    tail = 0.025 / 3
    down = [x / 100 - beta.ppf(tail, x, 101 - x) for x in (60, 20)]
    up = [beta.isf(tail, x + 1, 100 - x) - x / 100 for x in (10, 30)]
    change = spread_change(six[:3], six[3:])
    assert (change.difference, change.low) == pytest.approx((0.4, 0.4 - math.hypot(*down, *up)))


def test_a_gap_that_only_changes_sides_is_no_change():
    low, high = once_each(5), once_each(40)
    change = spread_change([low, high], [high, low])
    assert change.low < change.difference == 0 < change.high
    assert change.p == 1


def test_change_with_no_errors():
    change = spread_change([once_each(0)] * 3, [once_each(0)] * 3)
    assert -0.1 < change.low < change.difference == 0 < change.high < 0.1
    assert change.p == 1


@pytest.mark.parametrize(
    ("here", "there", "fewest", "most"),
    [
        ([0.03] * 3, [0.03] * 3, 0, 0.05),
        ([0.3] * 3, [0.002] * 3, 0, 0.07),
        ([0.2, 0.05, 0.05], [0.05, 0.12, 0.2], 0, 0.07),
        ([0.06, 0.015, 0.015], [0.03] * 3, 0.7, 1),
    ],
    ids=["equal", "equal but higher", "worst swaps", "wider"],
)
def test_simulated_change(rng, here, there, fewest, most):
    studies = (separate(rng, here + there, 130, 2, correlation=0.001) for _ in range(150))
    found = [spread_change(six[:3], six[3:]) for six in studies]
    assert fewest <= np.mean([each.p < 0.05 for each in found]) <= most
    assert np.mean([each.low <= np.ptp(here) - np.ptp(there) <= each.high for each in found]) > 0.92
    for each in found:
        assert each.low <= each.difference <= each.high
        assert (each.p < 0.05) == (each.low > 0 or each.high < 0)


@pytest.mark.parametrize("groups", [0, 1, 61])
def test_too_few_or_too_many_groups(groups):
    rates = [once_each(3)] * groups
    with pytest.raises(InputError, match=f"2 to 60 groups, not {groups}"):
        summaries(rates)
    with pytest.raises(InputError, match=f"2 to 60 groups, not {groups}"):
        spread_change(rates, rates)


def test_conditions_that_do_not_match():
    with pytest.raises(InputError, match="2 groups under one condition and 3"):
        spread_change([once_each(3)] * 2, [once_each(3)] * 3)
    with pytest.raises(InputError, match="100 subjects on one side, 50"):
        spread_change([once_each(3)] * 2, [once_each(3, 50)] * 2)
