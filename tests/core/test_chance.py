"""Ranks as a whole, against guessing."""

import numpy as np
import polars as pl
import pytest

from faceaudit.studies.mri.verdict import Matches, mean_rank


def attempts(ranks, pool):
    return pl.DataFrame({"rank": ranks}).with_columns(gallery_size=pool)


def test_someone_untested_comes_last():
    mean, chance, p = mean_rank(attempts([1, 2, None], 6))
    assert (mean, chance) == (3, 3.5)
    assert p == pytest.approx(81 / 216, abs=0.01)  # Three dice sum to 9 or less.


@pytest.mark.parametrize("people", [3, 6, 22])
def test_guessing_beats_chance_once_in_forty_at_most(people):
    ways = np.ones(1)
    for _ in range(people):
        ways = np.convolve(ways, np.full(people, 1 / people))
    for extra, exact in enumerate(ways.cumsum()):
        if 0.005 < exact < 0.1:
            ranks = [1 + (extra + at) // people for at in range(people)]
            found = Matches(*[0] * 7, *mean_rank(attempts(ranks, people)))
            assert found.ranks_beat_chance == (exact < 0.025)
