"""The permutation test of a table of scores: by hand, against SciPy, and with nothing to find."""

import numpy as np
import pytest
from scipy import stats

from faceaudit.stats.people import own_match_p


def test_by_hand():
    assert own_match_p(np.eye(5)) == pytest.approx(2 / 120)
    assert own_match_p(np.eye(4)) > 0.05
    assert own_match_p(np.ones((9, 9))) == 1

    untested = np.eye(7)
    untested[0], untested[1:, 1] = np.nan, -np.inf
    assert own_match_p(untested) == pytest.approx(2 / 120)


def test_a_scan_that_attracts_everyone_hides_nothing():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(6, 6)) + np.eye(6)
    scores[:, 0] += 100
    peer = stats.permutation_test(
        (np.arange(6),),
        lambda deal: scores[np.arange(6), deal].sum(),
        permutation_type="pairings",
        alternative="greater",
    )
    assert own_match_p(scores) == pytest.approx(2 * peer.pvalue)
    assert peer.pvalue < 0.1


def test_a_few_who_are_plain_to_see_are_found_among_many():
    scores = np.random.default_rng(0).normal(size=(100, 100))
    np.fill_diagonal(scores, [9] * 6 + [-0.6] * 94)  # In total, no better than chance.
    assert own_match_p(scores, 2000) < 0.01


@pytest.mark.thorough
@pytest.mark.parametrize("people", [6, 22])
@pytest.mark.parametrize("hubs", [0, 1, 5])
def test_guessing_is_recognisable_once_in_twenty_at_most(people, hubs):
    rng, alarms = np.random.default_rng(people + hubs), 0
    for _ in range(1000):
        pull = hubs * rng.exponential(size=people)
        kinds = rng.normal(size=(people, 2)) @ rng.normal(size=(2, people))
        scores = pull + kinds + rng.standard_t(3, (people, people)) * (1 + pull / 3)
        alarms += own_match_p(scores, 1000) <= 0.05
    assert stats.binomtest(alarms, 1000, 0.05, alternative="greater").pvalue > 0.01
