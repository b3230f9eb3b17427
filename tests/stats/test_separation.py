"""Areas under the ROC curve, against literal loops, scipy, and simulations with known answers."""

import numpy as np
import pytest
from scipy.stats import mannwhitneyu, norm

from faceaudit.stats.people import auc, auc_difference, tpr_at

Z = norm.ppf(0.975)


def wins(scores, inside):
    return np.array([[(a > b) + (a == b) / 2 for b in scores[~inside]] for a in scores[inside]])


def delong(table):
    """The area and half the interval, from the table of wins or a difference of two."""
    variance = 0
    for side in (table, table.T):
        squares = sum((row.mean() - table.mean()) ** 2 for row in side)
        variance += squares / (len(side) - 1) / len(side)
    return table.mean(), Z * variance**0.5


@pytest.mark.parametrize("decimals", [8, 0])
def test_it_is_delongs_interval_where_that_is_the_wider(decimals):
    rng = np.random.default_rng(0)
    inside = np.arange(120) < 30
    first = rng.normal(size=120) * np.where(inside, 4, 1)
    first, second = first.round(decimals), (first + rng.normal(size=120)).round(decimals)
    value, half = delong(wins(first, inside))
    assert value == pytest.approx(mannwhitneyu(first[inside], first[~inside]).statistic / 2700)
    assert auc(first, inside) == pytest.approx((value, value - half, value + half))
    value, half = delong(wins(first, inside) - wins(second, inside))
    found = auc_difference(first, second, inside)
    assert found == pytest.approx((value, value - half, value + half))


def test_no_interval_is_a_point_where_delongs_is():
    inside, apart = np.arange(10) >= 5, np.arange(10.0)
    value, low, high = auc(apart, inside)
    assert (value, high) == (1, 1)
    assert 0.5 < low < 0.7
    assert auc(-apart, inside) == pytest.approx((0, 0, 1 - low))
    value, low, high = auc(np.ones(10), inside)
    assert value == 0.5
    assert low < 0.3
    assert high > 0.7
    value, low, high = auc_difference(apart, apart, inside)
    assert value == 0
    assert low < -0.3
    assert high > 0.3


@pytest.mark.parametrize(
    ("m", "n", "area", "tied"),
    [(5, 5, 0.5, False), (5, 40, 0.8, False), (10, 10, 0.97, False), (34, 34, 0.99, False),
     (8, 8, 0.7, True), (34, 34, 0.6, False)],
)  # fmt: skip
def test_coverage_with_few_people_ties_and_areas_near_one(m, n, area, tied):
    rng, inside = np.random.default_rng(0), np.arange(m + n) < m
    shift, held = 2**0.5 * norm.ppf(area), []
    # Cut at 0, the scores have two values.
    truths = [norm.cdf(s) / 2 + 0.25 if tied else norm.cdf(s / 2**0.5) for s in (shift, shift / 2)]
    for _ in range(400):
        noise = 0.8 * rng.normal(size=m + n) + 0.6 * rng.normal(size=(2, m + n))
        scores = noise + np.outer([shift, shift / 2], inside)
        first, second = (scores > 0) * 1.0 if tied else scores
        one, both = auc(first, inside), auc_difference(first, second, inside)
        held.append(
            [one.low <= truths[0] <= one.high, both.low <= truths[0] - truths[1] <= both.high]
        )
    assert np.mean(held, axis=0).min() >= 0.92


def test_a_tie_with_the_bar_is_not_picked_out():
    scores = np.r_[np.arange(20.0), 17, 17.5, 25, 3]
    events, found = tpr_at(scores, np.arange(24) >= 20, 0.1)
    assert (events, found.value) == (2, 0.5)


@pytest.mark.parametrize(("m", "n", "fpr"), [(200, 10, 0.1), (60, 60, 0.1), (300, 100, 0.01)])
def test_a_true_positive_rate_allows_for_its_bar(m, n, fpr):
    rng, inside, truth = np.random.default_rng(0), np.arange(m + n) < m, norm.sf(norm.isf(fpr) - 1)
    found = [tpr_at(rng.normal(size=m + n) + inside, inside, fpr)[1] for _ in range(150)]
    assert np.mean([one.low <= truth <= one.high for one in found]) >= 0.93
