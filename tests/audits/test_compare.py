"""Two results on the same people."""

import polars as pl
import pytest

from faceaudit import audit_equity, load_result

PEOPLE = 40


@pytest.fixture
def results(write, tmp_path):
    """``old`` gives similarities; ``new`` gives distances, and finds group y, which old misses."""
    groups = ["x", "y"] * (PEOPLE // 2)
    subjects = write(
        "s.csv", "subject,site\n" + "".join(f"{i},{g}\n" for i, g in enumerate(groups))
    )

    def audit(name, mates, others, **options):
        rows = [f"{i},yes,{mates[group]},1\n" for i, group in enumerate(groups)]
        rows += [f"{i},no,{score},\n" for i, score in enumerate(others)]
        table = write(f"{name}.csv", "subject,mated,score,rank\n" + "".join(rows))
        output = tmp_path / name
        audit_equity(transactions=table, subjects=subjects, by="site", output=output, **options)
        return output

    return (
        audit("old", {"x": 90, "y": 30}, range(PEOPLE), threshold=36),
        audit("new", {"x": 1, "y": 2}, range(10, 10 + PEOPLE), threshold=1, lower_is_closer=True),
    )


def test_systems_are_paired_at_a_matched_false_match_rate(cli, results, pick, tmp_path):
    code, printed = cli("compare", *results, "-o", tmp_path / "both")
    assert (code, "“new”: 0% against 50.0%" in printed) == (0, True)
    both = load_result(tmp_path / "both")
    # Four of old's forty non-mated scores reach 36; new's fourth closest is 13.
    false = both.estimates.filter(metric="fpir", factor="system")
    assert false["group", "threshold", "events"].rows() == [("old", 36, 4), ("new", 13, 4)]

    hits = both.comparisons.filter("primary", metric="tpir")
    assert hits["group", "versus", "difference"].rows() == [
        ("new", "old", 0.5),
        ("x:new", "x:old", 0),
        ("y:new", "y:old", 1),
    ]
    assert hits["verdict"].eq("differs").to_list() == [True, False, True]
    changed = both.interactions.filter(pl.col("threshold").is_not_null(), metric="tpir")
    assert changed["difference", "verdict"].rows() == [(-1, "differs")]


@pytest.mark.usefixtures("undrawn")
def test_two_uses_keep_their_own_thresholds(cli, results, tmp_path):
    names = ("--names", "desk,street")
    assert cli("compare", *results, "--own-thresholds", *names, "-o", tmp_path / "uses")[0] == 0
    false = load_result(tmp_path / "uses").estimates.filter(metric="fpir", factor="system")
    assert false["group", "threshold", "events"].rows() == [("desk", 36, 4), ("street", 1, 0)]


@pytest.mark.usefixtures("undrawn")
def test_results_with_nobody_in_common_are_refused(cli, results, write, tmp_path):
    table = write("t.csv", "subject,mated,score,rank\nzed,yes,1,1\n")
    audit_equity(transactions=table, output=tmp_path / "other")
    code, printed = cli("compare", results[0], tmp_path / "other", "-o", tmp_path / "both")
    assert (code, "no subject in common" in printed) == (2, True)


@pytest.mark.usefixtures("undrawn")
def test_a_result_does_not_differ_from_itself(cli, write, tmp_path):
    # The mate at 5 lies between the threshold and the nearest non-mate that passes it.
    table = write("t.csv", "subject,mated,score,rank\na,yes,5,1\na,no,6,\nb,no,1,\n")
    audit_equity(transactions=table, threshold=4, output=tmp_path / "one")
    assert cli("compare", tmp_path / "one", tmp_path / "one", "-o", tmp_path / "both")[0] == 0
    assert load_result(tmp_path / "both").comparisons["difference"].eq(0).all()


@pytest.mark.usefixtures("undrawn")
def test_a_rate_that_cut_lists_cannot_reach_is_refused(cli, results, write, tmp_path):
    rows = [f"{i},yes,90,1\n{i},no,{50 if i < 2 else ''},\n" for i in range(PEOPLE)]
    table = write("t.csv", "subject,mated,score,rank\n" + "".join(rows))
    audit_equity(transactions=table, threshold=40, output=tmp_path / "cut")
    for target in ([], ["--target-fpir", 0.3]):
        code, printed = cli("compare", results[0], tmp_path / "cut", *target, "-o", tmp_path / "b")
        assert (code, "only 2 of 40" in printed, "0.05 or less" in printed) == (2, True, True)
