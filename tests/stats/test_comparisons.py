import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.proportion import confint_proportions_2indep

from faceaudit.stats import compare, contrast, mean_count, rate


def one_each(events, people):
    return np.arange(people) < events, np.ones(people, dtype=int)


def test_difference_worked_by_hand_from_published_limits():
    # 81/263 lies in (0.2527, 0.3676) and 15/148 in (0.0578, 0.1617).
    a, b = 81 / 263, 15 / 148
    gap = compare(*one_each(81, 263), *one_each(15, 148))
    assert gap.difference == pytest.approx(a - b)
    assert gap.low == pytest.approx(a - b - math.hypot(a - 0.2527, 0.1617 - b), abs=1e-4)
    assert gap.high == pytest.approx(a - b + math.hypot(0.3676 - a, b - 0.0578), abs=1e-4)


def test_large_groups_agree_with_statsmodels():
    counts = (2400, 20_000, 2200, 20_000)
    gap = compare(*one_each(*counts[:2]), *one_each(*counts[2:]))
    difference = confint_proportions_2indep(*counts, method="newcomb")
    ratio = confint_proportions_2indep(*counts, compare="ratio", method="log")
    assert (gap.low, gap.high) == pytest.approx(difference, abs=1e-4)
    assert (gap.ratio_low, gap.ratio_high) == pytest.approx(ratio, rel=1e-3)


def test_ratio_limits_are_where_the_scaled_difference_reaches_zero():
    a, b = rate(*one_each(9, 40)), rate(*one_each(3, 50))
    gap = contrast(a, b)
    low, high = gap.ratio_low, gap.ratio_high
    assert a.value - low * b.value == pytest.approx(
        math.hypot(a.value - a.low, low * (b.high - b.value))
    )
    assert high * b.value - a.value == pytest.approx(
        math.hypot(a.high - a.value, high * (b.value - b.low))
    )


@pytest.mark.parametrize("people", [3, 10, 40, 80])
def test_p_is_exact_far_into_the_tail(people):
    # For all against none, each limit is (p / 2)^(1 / n) from the far end, and the interval
    # touches 0 when each has moved 1 / sqrt(2).
    gap = compare(*one_each(people, people), *one_each(0, people))
    assert gap.p == pytest.approx(2 * (1 - math.sqrt(0.5)) ** people, rel=1e-6, abs=0)


def test_p_never_reaches_zero():
    assert compare(*one_each(5000, 5000), *one_each(0, 5000)).p == 1e-50


def test_ratios_with_no_events():
    none, some = one_each(0, 50), one_each(10, 50)
    undefined, unbounded, zero = compare(*none, *none), compare(*some, *none), compare(*none, *some)
    assert math.isnan(undefined.ratio)
    assert (undefined.ratio_low, undefined.ratio_high, undefined.p) == (0, math.inf, 1)
    assert unbounded.ratio == unbounded.ratio_high == math.inf
    assert zero.ratio == zero.ratio_low == 0
    assert 1 < unbounded.ratio_low == pytest.approx(1 / zero.ratio_high)


def test_paired_large_sample_agrees_with_the_paired_t_interval(rng, study):
    (risks,), (trials,) = study(1, 5000, (10, 10), 0.2, 0.3)
    a, b = rng.binomial(trials, risks), rng.binomial(trials, 0.9 * risks)
    gap = compare(a, trials, b, trials, paired=True)
    expected = stats.ttest_rel(a / 10, b / 10).confidence_interval()
    assert (gap.low, gap.high) == pytest.approx(tuple(expected), abs=2e-4)


def test_pairing_changes_nothing_where_no_one_is_shared():
    counts = ([1, 4, 0, 0], [9, 9, 0, 0], [0, 0, 2, 7], [0, 0, 9, 9])
    assert compare(*counts, paired=True) == compare(*counts)


def test_pairing_changes_nothing_where_one_side_has_no_events():
    counts = ([1, 4, 0], [9] * 3, [0] * 3, [9] * 3)
    assert compare(*counts, paired=True) == compare(*counts)


@pytest.mark.parametrize("people", [10, 100, 1000])
def test_identical_sides_still_allow_for_unseen_disagreement(people):
    counts = one_each(people // 5, people)
    gap = compare(*counts, *counts, paired=True)
    assert (gap.difference, gap.ratio, gap.p) == (0, 1, 1)
    # With no discordant pair seen, the exact 95% bound on their share is about 3 / n.
    assert 3 / people < gap.high == -gap.low < 5 / people


def test_a_perfect_correlation_among_three_people_proves_nothing():
    assert compare([2, 4, 6], [10] * 3, [1, 3, 5], [10] * 3, paired=True).p > 0.2


def test_paired_sides_must_list_the_same_people():
    with pytest.raises(ValueError, match="2 subjects on one side, 3 on the other"):
        compare([1, 0], [2, 2], [1, 0, 0], [2, 2, 2], paired=True)


def test_paired_ratio_of_one_event_each_among_very_many_attempts():
    trials = [10, *[5000] * 12]
    gap = compare([1] + [0] * 12, trials, [2] + [0] * 12, trials, paired=True)
    assert 0 <= gap.ratio_low < 0.5 < 1 < gap.ratio_high


@st.composite
def two_sides(draw):
    people, most = draw(st.integers(1, 30)), draw(st.sampled_from([1, 10, 2450]))
    sides = []
    for _ in "ab":
        trials = draw(st.lists(st.integers(0, most), min_size=people, max_size=people).filter(any))
        sides.append(([draw(st.integers(0, count)) for count in trials], trials))
    return sides


@given(two_sides(), st.sampled_from([rate, mean_count]), st.booleans())
def test_difference_ratio_and_p_tell_one_story_in_either_order(sides, estimate, paired):
    a, b = (estimate(*side) for side in sides)
    gap, mirror = contrast(a, b, paired=paired), contrast(b, a, paired=paired)
    assert gap.low < gap.difference < gap.high or abs(gap.difference) == 1
    assert math.isnan(gap.ratio) or gap.ratio_low <= gap.ratio <= gap.ratio_high
    assert (gap.p < 0.05) == (not gap.low <= 0 <= gap.high)
    assert (gap.p < 0.05) == (not gap.ratio_low <= 1 <= gap.ratio_high)
    assert (mirror.low, mirror.high, mirror.p) == pytest.approx((-gap.high, -gap.low, gap.p))
