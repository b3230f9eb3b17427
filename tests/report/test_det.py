"""The curves drawn from scores, against a case worked by hand and against the saved sweep."""

from pathlib import Path

import polars as pl
import pytest

from faceaudit import audit_equity, load_result
from faceaudit.core.curves import trade_offs

SAVED = Path(__file__).parents[1] / "frozen" / "release-0.3.0"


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


@pytest.mark.parametrize("name", ["equity", "equity-l2", "pairs", "live"])
def test_each_groups_curves_pass_through_its_swept_rates(name):
    result = load_result(SAVED / name)
    main, rank = result.conditions["main"], result.record.analysis.rank
    swept = result.thresholds.drop_nulls("value").partition_by("factor", "group", as_dict=True)
    assert len(swept) > 2
    for (term, group), rows in swept.items():
        curves = trade_offs(main, rank, term, [group])[group]
        for metric, at, value in rows["metric", "threshold", "value"].rows():
            rate = curves.misses if metric in ("tpir", "fnmr") else curves.false_matches
            assert rate(main.sign * at) == pytest.approx(1 - value if metric == "tpir" else value)


def test_a_false_alert_leaves_the_curve_where_it_joins_a_stronger_one():
    main = load_result(SAVED / "live").conditions["main"]
    rows = {
        "mated": [True, False, False, False],
        "score": [0.9, None, 0.8, 0.7],
        "merged_at": [None, None, None, 0.6],
        "crowd_passes": [0, 100, 0, 0],
    }
    (curves,) = trade_offs(main.with_table(pl.DataFrame(rows)), None, "all", ["all"]).values()
    assert curves.false_matches([0.85, 0.75, 0.65, 0.6]).tolist() == [0, 0.01, 0.02, 0.01]
