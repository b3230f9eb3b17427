"""Uses of one system, compared as they are run."""

import polars as pl
import pytest

import faceaudit


def searches(kinds):
    """One mated search a person, from (how many, rank, score)."""
    rows = [(rank, score) for n, rank, score in kinds for _ in range(n)]
    table = pl.DataFrame(rows, schema=["rank", "score"], orient="row").with_row_index("subject")
    return table.with_columns(mated=True, list_length=200, group=pl.col("subject") % 2)


def use(name, kinds, **options):
    return faceaudit.audit_equity(transactions=searches(kinds), name=name, by="group", **options)


RETROSPECTIVE = [(10, 2, 0.5), (20, 1, 0.5), (70, 1, 0.9)]
OPERATOR = [(20, 3, 0.5), (80, 1, 0.9)]


def missed(result):
    """Each result's misses in the primary comparison, by the page's own table."""
    lines = [line.split("|") for line in result.table().splitlines() if "Everyone" in line]
    return [(cells[3].strip(), cells[5].strip()) for cells in lines]


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
@pytest.mark.parametrize(("threshold", "misses"), [(0.6, 30), (None, 10)])
def test_each_use_keeps_its_rank_and_threshold(order, threshold, misses, tmp_path):
    uses = [use("rfr", RETROSPECTIVE, threshold=threshold), use("oifr", OPERATOR, rank=6)]
    both = faceaudit.compare_results(uses[order], own_thresholds=True, output=tmp_path)
    assert sorted(missed(both)) == [("oifr", "0 of 100"), ("rfr", f"{misses} of 100")]
    (row,) = both.comparisons.filter("primary", factor="system").to_dicts()
    assert abs(row["difference"]) == pytest.approx(misses / 100)
    assert "its own audit had" not in (tmp_path / "report.html").read_text()
    assert faceaudit.verify(tmp_path).passed


def test_three_uses_are_each_listed_once():
    uses = [
        use("a", RETROSPECTIVE, threshold=0.6),
        use("b", OPERATOR, rank=5),
        use("c", OPERATOR),
    ]
    found = missed(faceaudit.compare_results(uses, own_thresholds=True))
    assert found == [("a", "30 of 100"), ("b", "0 of 100"), ("c", "20 of 100")]


def test_a_changed_rank_or_threshold_stands_beside_the_figure(tmp_path):
    uses = use("rfr", RETROSPECTIVE, threshold=0.6), use("oifr", OPERATOR, rank=6)
    faceaudit.compare_results(*uses, output=tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "(10 of 100, with no threshold where its own audit had threshold 0.6)" in page
    assert "(20 of 100, with rank 1 where its own audit had rank 6)" in page
