import math

import pytest
from statsmodels.stats.multitest import multipletests

from faceaudit.stats import holm, verdict


def test_holm_worked_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert list(holm([0.6, 0.7])) == [1, 1]
    assert len(holm([])) == 0


def test_holm_agrees_with_statsmodels_with_ties(rng):
    p = rng.choice(rng.random(30) ** 6, 50)
    assert holm(p) == pytest.approx(multipletests(p, method="holm")[1])


@pytest.mark.parametrize("p", [math.nan, -0.1, 1.1])
def test_holm_refuses_what_is_no_p_value(p):
    with pytest.raises(ValueError, match="between 0 and 1"):
        holm([0.01, p])


@pytest.mark.parametrize(
    ("p", "interval", "margins", "expected"),
    [
        (0.01, (0.01, 0.02), (-0.04, 0.04), "differs"),
        (0.05, (0.01, 0.02), (-0.04, 0.04), "within_margin"),
        (0.9, (-0.04, 0.04), (-0.04, 0.04), "within_margin"),
        (0.9, (-0.05, 0.01), (-0.04, 0.04), "inconclusive"),
        (0.9, (-0.01, 0.05), (-0.04, 0.04), "inconclusive"),
        (0.9, (0.7, 1.4), (1 / 1.5, 1.5), "within_margin"),
        (1.0, (0, math.inf), (1 / 1.5, 1.5), "inconclusive"),
        (1.0, (math.nan, math.nan), (1 / 1.5, 1.5), "inconclusive"),
    ],
)
def test_verdicts(p, interval, margins, expected):
    assert verdict(p, *interval, *margins) == expected
