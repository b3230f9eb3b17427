import math

import numpy as np
import pytest

from faceaudit.stats import contrast, mean_count, people_to_settle, rate

A = np.array([0, 0, 0, 1, 0, 4, 2, 0, 1, 3])
B = np.array([0, 1, 0, 0, 0, 3, 1, 0, 0, 3])
TEN = np.full(10, 10)


@pytest.mark.parametrize("estimate", [rate, mean_count])
@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize(("margin", "ratio"), [(0.04, False), (1.5, True)])
def test_that_many_copies_of_the_people_are_just_enough(estimate, paired, margin, ratio):
    def narrow_enough(copies):
        sides = (estimate(np.tile(events, copies), np.tile(TEN, copies)) for events in (A, B))
        gap = contrast(*sides, paired=paired)
        return (gap.ratio_high / gap.ratio_low if ratio else gap.high - gap.low) <= margin

    a, b = estimate(A, TEN), estimate(B, TEN)
    copies = math.ceil(people_to_settle(a, b, margin, ratio=ratio, paired=paired) / 10)
    assert narrow_enough(copies)
    assert not narrow_enough(copies - 1)


def test_unequal_groups_agree_with_the_textbook_formula():
    a, b = rate([1, 0] * 10, [1] * 20), rate([1, 0, 0, 0] * 500, [1] * 2000)
    textbook = 1.96**2 * (0.5 * 0.5 + 0.25 * 0.75) / 0.02**2
    assert people_to_settle(a, b, 0.04) == pytest.approx(textbook, rel=0.03)


def test_with_no_events_a_difference_can_be_settled_but_not_a_ratio():
    none = rate(0 * TEN, TEN)
    assert people_to_settle(none, none, 0.04) == math.ceil(math.log(0.025) / math.log(0.98))
    assert people_to_settle(none, rate(A, TEN), 1.5, ratio=True) is None


@pytest.mark.parametrize("margin", [0, 1e-9, 0.9])
def test_no_answer_where_no_study_would_do_or_this_one_already_does(margin):
    assert people_to_settle(rate(A, TEN), rate(B, TEN), margin) is None
