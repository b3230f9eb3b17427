import math
from itertools import permutations

import numpy as np
import pytest
from scipy import stats

from faceaudit.stats import mean_of_people, rank_correlation


@pytest.mark.parametrize("people", [2, 7, 500])
def test_the_mean_agrees_with_scipy(rng, people):
    values = rng.normal(0.6, 0.1, people)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean_of_people(values) == pytest.approx((values.mean(), *expected))


def test_one_person_sets_no_limits():
    assert mean_of_people([0.4]) == (0.4, -math.inf, math.inf)


def test_rank_correlation_worked_by_hand():
    # Ranks differ by 1, 1, 0, 1, 1, 0, 0, so r = 1 - 6 * 4 / 336 = 13/14 and z = ln(27) / 2.
    found = rank_correlation([1, 2, 4, 8, 16, 32, 64], [2, 1, 3, 5, 4, 6, 700])
    z, error = math.log(27) / 2, math.sqrt((1 + 169 / 392) / 4)
    limits = np.tanh(stats.norm(z, error).interval(0.95))
    assert (found.value, found.low, found.high) == pytest.approx((13 / 14, *limits))
    assert found.p == pytest.approx(2 * stats.norm.sf(z / error))


@pytest.mark.parametrize("x", [[1, 2, 3, 4, 5], [0, 0, 0, 1, 2], [0, 0, 1, 1, 2, 2]])
def test_at_most_one_order_in_twenty_is_called_a_correlation(x):
    found = [rank_correlation(x, y) for y in permutations(range(len(x)))]
    assert np.mean([each.p < 0.05 for each in found]) <= 0.05
    assert all(each.low <= each.value <= each.high for each in found)
    assert all((each.p < 0.05) == (not each.low <= 0 <= each.high) for each in found)


def test_a_perfect_order_of_five_people_leaves_doubt():
    found = rank_correlation(range(5), range(5, 0, -1))
    assert (found.value, found.low) == pytest.approx((-1, -1))
    assert -0.5 < found.high < 0
    assert found.p >= 2 / math.factorial(5)


@pytest.mark.parametrize(
    ("x", "y"), [([], []), (range(4), range(4)), ([3] * 9, range(9)), (range(9), [0.1] * 9)]
)
def test_no_correlation_from_few_people_or_a_constant(x, y):
    assert rank_correlation(x, y) is None


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (mean_of_people, [[]], "no values"),
        (mean_of_people, [[1, math.nan]], r"values\[1\] is nan"),
        (rank_correlation, [[1, 2], [1, math.inf]], r"y\[1\] is inf"),
        (rank_correlation, [[1, 2], [1]], "x has 2 values but y has 1"),
    ],
)
def test_impossible_values_are_refused(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
