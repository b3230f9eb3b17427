"""The DET plot of searches, against a case worked by hand."""

import pytest

from faceaudit import audit_equity


@pytest.mark.filterwarnings("error")
def test_searches_have_both_errors_on_logarithmic_axes():
    scores = [0.4] * 4 + [0.9] * 36 + [0.7] * 2 + [0.2] * 38
    searches = {
        "subject": [f"s{i}" for i in range(80)],
        "mated": [True] * 40 + [False] * 40,
        "rank": [1] * 40 + [None] * 40,
        "score": scores,
    }
    (axes,) = audit_equity(transactions=searches, threshold=0.5).plot("trade-off").axes
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "log")
    curve = axes.lines[0]
    assert curve.get_xydata()[curve.get_markevery()].round(9).tolist() == [[2 / 40, 4 / 40]]
