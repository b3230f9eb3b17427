import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.proportion import confint_proportions_2indep

from faceaudit.stats import compare, contrast, interaction, mean_count, rate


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


def test_pairing_single_attempts_changes_nothing_where_one_side_has_no_events():
    counts = (*one_each(3, 20), *one_each(0, 20))
    assert vars(compare(*counts, paired=True)) == pytest.approx(vars(compare(*counts)), rel=1e-12)


@pytest.mark.parametrize("people", [10, 100, 1000])
def test_identical_sides_still_allow_for_unseen_disagreement(people):
    counts = one_each(people // 5, people)
    gap = compare(*counts, *counts, paired=True)
    assert (gap.difference, gap.ratio, gap.p) == (0, 1, 1)
    # With no discordant pair seen, the exact 95% bound on their share is about 3 / n.
    assert 3 / people < gap.high == -gap.low < 5 / people


@pytest.mark.parametrize("estimate", [rate, mean_count])
@pytest.mark.parametrize("attempts", [10, 2450])
@pytest.mark.parametrize("people", [30, 67, 1000])
def test_more_attempts_do_not_rule_out_unseen_people(rng, estimate, attempts, people):
    side = estimate(rng.binomial(attempts, 0.1, people), [attempts] * people)
    gap = contrast(side, side, paired=True)
    assert gap.low == pytest.approx(-gap.high)
    assert 3 / people < gap.high < 5 / people
    # Three more people who always fail on b's side alone must remain possible.
    assert gap.ratio_low < side.value / (side.value + 3 / people * (1 - side.value))


@pytest.mark.parametrize("shared_events", [0, 10, 26, 52])
def test_eight_of_sixty_discordant_one_way_is_a_gap(shared_events):
    gap = compare(*one_each(shared_events + 8, 60), *one_each(shared_events, 60), paired=True)
    assert stats.binomtest(0, 8).pvalue / 2 < gap.p < 0.05  # The lower bound is McNemar's mid-p.


def test_a_small_gap_that_everyone_shares_is_shown_but_not_bounded_tightly(rng):
    trials = np.full(67, 2450)
    b = rng.binomial(trials, 0.05)
    gap = compare(b + rng.binomial(trials, 0.01), trials, b, trials, paired=True)
    assert gap.p < 1e-10
    assert 0 < gap.low < gap.difference / 2
    assert gap.high > gap.difference + 3 / 67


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


def test_interaction_worked_by_hand_from_published_limits():
    # Limits: 81/263 (0.2527, 0.3676), 15/148 (0.0578, 0.1617), 0/20 (0, 0.1684) and
    # 1/29 (0.0009, 0.1776).
    counts = [(81, 263), (15, 148), (0, 20), (1, 29)]
    a, b, c, d = (events / people for events, people in counts)
    found = interaction(*(rate(*one_each(*cell)) for cell in counts))
    below = math.hypot(a - 0.2527, 0.1617 - b, 0.1684 - c, d - 0.0009)
    above = math.hypot(0.3676 - a, b - 0.0578, c - 0, 0.1776 - d)
    value = (a - b) - (c - d)
    assert (found.difference, found.low, found.high) == pytest.approx(
        (value, value - below, value + above), abs=1e-4
    )


def test_interaction_within_people_agrees_with_the_t_interval(rng, study):
    (risks,), (trials,) = study(1, 20_000, (10, 10), 0.2, 0.3)
    a, b, c, d = (rng.binomial(trials, share * risks) for share in (1, 0.9, 0.8, 0.75))
    found = interaction(*(rate(events, trials) for events in (a, b, c, d)), paired=True)
    expected = stats.ttest_rel((a - b) / 10, (c - d) / 10).confidence_interval()
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=1e-4)


def test_interaction_of_two_groups_measured_twice_agrees_with_welch(rng, study):
    (risks,), (trials,) = study(1, 20_000, (10, 10), 0.2, 0.3)
    before = rng.binomial(trials, risks)
    after = rng.binomial(before, 0.7)
    first = np.arange(20_000) < 8000
    cells = (rate(x * group, trials * group) for x in (before, after) for group in (first, ~first))
    found = interaction(*cells, paired=True)
    change = (before - after) / 10
    expected = stats.ttest_ind(change[first], change[~first], equal_var=False)
    assert (found.low, found.high) == pytest.approx(tuple(expected.confidence_interval()), abs=2e-4)


@given(two_sides(), st.booleans())
def test_interaction_and_its_p_tell_one_story_in_any_order(sides, paired):
    a, b = (rate(*side) for side in sides)
    c, d = (rate(np.array(events) // 2, trials) for events, trials in sides)
    found = interaction(a, b, c, d, paired=paired)
    mirror = interaction(c, a, d, b, paired=paired)
    assert found.low < found.difference < found.high
    assert (found.p < 0.05) == (not found.low <= 0 <= found.high)
    assert (mirror.low, mirror.high, mirror.p) == pytest.approx((-found.high, -found.low, found.p))
