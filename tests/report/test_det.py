"""The curves drawn from scores, against a case worked by hand and against the saved sweep."""

from pathlib import Path

import polars as pl
import pytest

from faceaudit import audit_equity, load_result
from faceaudit.core.curves import trade_offs
from faceaudit.report.page import Page
from faceaudit.report.parts import Figure, TextTable, filled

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


def tables_of(result):
    """The tables of the evidence, those under figures too, by the first words of their captions."""
    page, view = Page.of(result).read(result)
    blocks = [block for section in filled(page.evidence(view)) for block in section.blocks]
    tables = [one.table if isinstance(one, Figure) else one for one in blocks]
    return {" ".join(one.caption.split()[:2]): one for one in tables if isinstance(one, TextTable)}


def test_every_group_is_drawn_and_has_a_row_in_each_table():
    groups = ["A"] * 200 + ["B"] * 20 + ["Unknown"] * 20
    searches = {
        "subject": [f"s{i}" for i in range(240)] * 2,
        "group": groups * 2,
        "mated": [True] * 240 + [False] * 240,
        "score": [0.4 + i % 20 / 40 for i in range(240)]
        + [i % 20 / 30 + i / 1e4 for i in range(240)],
    }
    result = audit_equity(transactions=searches, by="group", threshold=0.5, allow_slips=True)
    assert len(result.plot("trade-off").axes[1].lines) == 3
    tables = tables_of(result)
    # A fifth of the mates score under 0.5, and a quarter of the others reach it.
    counts = [[row[2], row[4], row[6]] for row in tables["Both errors"].rows if "audited" in row[0]]
    assert counts[1:] == [
        ["A", "40 of 200", "50 of 200"],
        ["B", "4 of 20", "5 of 20"],
        ["Unknown", "4 of 20", "5 of 20"],
    ]
    fixed = {row[2]: row[4] for row in tables["Misses at"].rows if row[0] == "fpir 1%"}
    assert [name for name in fixed if fixed[name] == "\N{EM DASH}"] == ["B", "Unknown"]
    assert tables["The score"].rows[0][2:] == ["Mated", "0.4", "0.65", "0.875"]


def test_the_table_at_equal_fmr_gives_the_rate_that_each_group_reached():
    result = load_result(SAVED / "pairs")
    own = result.estimates.filter(condition="equal_fmr", metric="fmr").row(0, named=True)
    table = tables_of(result)["The threshold"]
    row = dict(zip(table.columns, table.rows[0], strict=True))
    assert float(row["fmr there"].rstrip("%")) == pytest.approx(100 * own["value"], abs=0.05)
    groups = result.estimates.filter(condition="main", metric="fmr").remove(factor="all")
    assert len(table.rows) == groups.select("factor", "group").n_unique()


def test_a_live_page_does_not_speak_of_photographs():
    result = load_result(SAVED / "live")
    page, view = Page.of(result).read(result)
    (uses,) = page.objectives(view)["d"]
    assert "still images" in uses.detail
    assert "photograph" not in uses.detail


def test_a_comparisons_table_sets_each_groups_results_together():
    lines = load_result(SAVED / "compare").table("markdown").splitlines()[2:-2]
    groups = [line.split("|")[2] for line in lines]
    assert groups[::2] == groups[1::2]
