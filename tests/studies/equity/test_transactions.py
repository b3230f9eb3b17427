"""The equity audit from a table of finished attempts: rates, groups, families and verdicts."""

import numpy as np
import polars as pl
import pytest
from statsmodels.stats.multitest import multipletests

from faceaudit import DifferenceFound, InputError, audit_equity, compare, load_result


@pytest.fixture
def attempts(tmp_path):
    def save(**columns):
        size = max(len(c) for c in columns.values() if not isinstance(c, str))
        filled = {
            "subject": [f"s{i}" for i in range(size)],
            "mated": "yes",
            "score": "0.9",
        } | columns
        frame = pl.DataFrame(
            {k: [v] * size if isinstance(v, str) else v for k, v in filled.items()}
        )
        frame.write_csv(tmp_path / "t.csv")
        return tmp_path / "t.csv"

    return save


def test_the_published_interval(attempts, pick):
    result = audit_equity(transactions=attempts(rank=[1] * 15 + [2] * 133))
    row = pick(result.estimates, "tpir", rank=1)
    assert (row["low"], row["high"]) == pytest.approx((0.0578, 0.1617), abs=5e-5)


@pytest.mark.parametrize(
    ("columns", "deepest"),
    [
        ({"rank": [1, 7, None], "list_length": "20"}, 20),
        ({"rank": [1, 7, 3], "list_length": "20"}, 20),
        ({"rank": [1, 7, None], "list_length": [50, 50, 10]}, 10),
        ({"rank": [1, 7, None]}, 5),
        ({"rank": [1, 7, 3]}, 200),
        ({"rank": [1, 7, 3], "gallery_size": "60"}, 50),
    ],
)
def test_no_rate_is_given_past_what_the_lists_show(attempts, columns, deepest):
    assert audit_equity(transactions=attempts(**columns)).estimates["rank"].max() == deepest


def test_without_ranks_only_the_threshold_decides(attempts, pick):
    path = attempts(score=[0.2, 0.5, 0.7, 0.4], mated=["yes", "yes", "yes", "no"])
    result = audit_equity(transactions=path, threshold=0.5, lower_is_closer=True)
    assert pick(result.estimates, "tpir", rank=None, threshold=0.5)["events"] == 2
    assert pick(result.estimates, "fpir", threshold=0.5)["events"] == 1
    assert not result.record.warnings  # One non-mate is too few to doubt the direction.
    with pytest.raises(InputError, match="only a threshold"):
        audit_equity(transactions=path)
    with pytest.raises(InputError, match="wrong scale"):
        audit_equity(transactions=path, threshold=50)


def test_small_and_unlabelled_groups_keep_their_rows_and_enter_no_comparison(attempts, pick):
    path = attempts(rank=[1] * 19, site=["x"] * 5 + ["y"] * 5 + ["z"] * 4 + [None] * 5)
    result = audit_equity(transactions=path, by="site")
    small = pick(result.estimates, "tpir", rank=1, factor="site", group="(withheld)")
    assert [small[name] for name in ("events", "value", "low", "high")] == [None] * 4
    assert pick(result.estimates, "tpir", rank=1, factor="site", group="(not given)")["trials"] == 5
    assert pick(result.estimates, "tpir", rank=1)["trials"] == 19
    assert result.comparisons.select("group", "versus").unique().rows() == [("x", "y")]


def test_groups_that_share_people_are_paired(attempts, pick):
    before = np.array([1] * 30 + [0] * 30)
    after = np.array([1] * 38 + [0] * 22)
    path = attempts(
        subject=[f"s{i}" for i in range(60)] * 2,
        rank=2 - np.concatenate([before, after]),
        image_type=["before"] * 60 + ["after"] * 60,
    )
    row = pick(audit_equity(transactions=path).comparisons, "tpir", rank=1, factor="image_type")
    ones = np.ones(60, int)
    assert (row["group"], row["versus"], row["primary"]) == ("after", "before", False)
    assert row["difference"] == pytest.approx(8 / 60)
    assert row["p"] == pytest.approx(compare(after, ones, before, ones, paired=True).p)
    assert row["p"] < 0.05 < compare(after, ones, before, ones).p


def test_all_three_verdicts(attempts):
    sizes = {"a": (3000, 150), "b": (3000, 150), "c": (3000, 600), "d": (10, 1)}
    rank = [r for n, missed in sizes.values() for r in [2] * missed + [1] * (n - missed)]
    site = [name for name, (n, _) in sizes.items() for _ in range(n)]
    result = audit_equity(transactions=attempts(rank=rank, site=site), by="site")
    verdicts = {
        (a, b): v
        for a, b, v in result.comparisons.filter("primary")
        .select("group", "versus", "verdict")
        .rows()
    }
    assert verdicts["a", "b"] == "within_margin"
    assert verdicts["a", "c"] == "differs"
    assert verdicts["a", "d"] == "inconclusive"


def test_primary_comparisons_are_one_holm_family(small_study):
    result = audit_equity(**small_study | {"by": "ethnicity,gender,ethnicity:gender"})
    primary = result.comparisons.filter("primary")
    assert primary.height == 2 * (3 + 1 + 15)
    assert set(primary["condition"]) == {"main"}
    expected = multipletests(primary["p"].to_numpy(), method="holm")[1]
    assert primary["p_adjusted"].to_numpy() == pytest.approx(expected)
    others = result.comparisons.filter(metric="tpir", rank=5, factor="ethnicity", condition="main")
    expected = multipletests(others["p"].to_numpy(), method="holm")[1]
    assert others["p_adjusted"].to_numpy() == pytest.approx(expected)
    assert "A:female" in result.estimates["group"]


def test_saved_transactions_read_back_to_the_same_rates(small_study, tmp_path):
    first = audit_equity(**small_study, no_report=True, output=tmp_path / "first")
    again = audit_equity(
        transactions=tmp_path / "first" / "transactions.parquet",
        threshold=small_study["threshold"],
        by=small_study["by"],
    )
    kept = (
        ~pl.col("metric").is_in(["selectivity", "fte"]),
        pl.col("condition").is_in(["main", "acquired_only"]),
    )
    assert again.estimates.filter(kept).equals(first.estimates.filter(kept))


def test_the_gate_raises_once_the_result_is_saved(small_study, tmp_path):
    with pytest.raises(DifferenceFound) as gate:
        audit_equity(
            **small_study, fail_on_difference=True, no_report=True, output=tmp_path / "out"
        )
    assert gate.value.result.differs
    assert load_result(tmp_path / "out").differs
    assert not audit_equity(**small_study | {"by": "gender"}, fail_on_difference=True).differs


@pytest.mark.parametrize(
    ("values", "options", "groups"),
    [
        (range(21, 33), {}, {"under 25": 4, "25 to 29": 5, "30 and over": 3}),
        (range(21, 33), {"bands": {"x": [30]}}, {"under 30": 9, "30 and over": 3}),
        (range(21, 33), {"bands": {"x": 2}}, {"under 30": 9, "30 and over": 3}),
        ([1, 2, 10, 10], {}, {"1": 1, "2": 1, "10": 2}),
        (
            [*(f"1,{n}" for n in range(60, 72)), "not said"],
            {},
            {"under 1.65": 5, "1.65 to under 1.7": 5, "1.7 and over": 2, "not said": 1},
        ),
        (
            ["W1", "a1", "A2", "M1"],
            {"groups": {"X": {"White": ["W1"], "Asian": ["A1", "A2"]}}},
            {"White": 1, "Asian": 2, "M1": 1},
        ),
    ],
)
def test_values_become_groups(attempts, values, options, groups):
    table = attempts(x=list(values), rank="1")
    result = audit_equity(transactions=table, by="x", min_group=1, **options)
    rows = result.estimates.filter(metric="fta", factor="x")
    assert rows.select("group", "subjects").rows() == list(groups.items())


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"x": [f"g{i}" for i in range(61)] * 2}, {}, "61 groups"),
        ({"x": [f"Name {i}" for i in range(20)]}, {}, "as a name or an id would"),
        ({"x": [*map(str, range(900, 912)), "1,790"]}, {}, "thousands mark"),
        ({"x": ["a", "b"]}, {"bands": {"x": 2}}, "no numbers to band"),
        ({"x": ["a", "b"]}, {"fail_on_difference": True}, "nothing to judge"),
        ({"x": "a", "score": [40, 90]}, {"threshold": 0.6}, "wrong scale"),
        ({"x": "a", "score": [-3e38, *[0.9] * 20]}, {"threshold": 60}, "wrong scale"),
    ],
)
def test_refusals(attempts, columns, options, message):
    with pytest.raises(InputError, match=message):
        audit_equity(transactions=attempts(**columns, rank="1"), by="x", **options)


def test_a_column_named_condition_drops_no_attempt(attempts):
    path = attempts(condition=["main", "dusk"], rank="1")
    assert audit_equity(transactions=path).transactions.height == 2
