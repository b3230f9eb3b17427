"""Results on the same people."""

import hashlib

import polars as pl
import pytest

from faceaudit import InputError, audit_equity, compare_results, load_result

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
        audit_equity(
            transactions=table,
            subjects=subjects,
            by="site",
            no_report=True,
            output=output,
            **options,
        )
        return output

    return (
        audit("old", {"x": 90, "y": 30}, range(PEOPLE), threshold=31),
        audit("new", {"x": 1, "y": 2}, range(10, 10 + PEOPLE), threshold=1, lower_is_closer=True),
    )


def test_systems_are_paired_at_a_matched_fpir(cli, results, pick, tmp_path):
    code, printed = cli("compare", *results, "-o", tmp_path / "both")
    assert (code, "“new”: 0% against 50.0%" in printed) == (0, True)
    both = load_result(tmp_path / "both")
    # Nine of old's forty non-mated scores reach 31; new's ninth closest is 18.
    false = both.estimates.filter(metric="fpir", factor="system")
    assert false["group", "threshold", "events"].rows() == [("old", 31, 9), ("new", 18, 9)]

    hits = both.comparisons.filter("primary", metric="tpir")
    assert hits["group", "versus", "difference"].rows() == [
        ("new", "old", 0.5),
        ("x:new", "x:old", 0),
        ("y:new", "y:old", 1),
    ]
    assert hits["verdict"].eq("differs").to_list() == [True, False, True]
    changed = both.interactions.filter(pl.col("threshold").is_not_null(), metric="tpir")
    assert changed["difference", "verdict"].rows() == [(-1, "differs")]


def test_two_uses_keep_their_own_thresholds(cli, results, tmp_path):
    names = ("--names", "desk,street")
    assert (
        cli(
            "compare", *results, "--own-thresholds", *names, "--no-report", "-o", tmp_path / "uses"
        )[0]
        == 0
    )
    false = load_result(tmp_path / "uses").estimates.filter(metric="fpir", factor="system")
    assert false["group", "threshold", "events"].rows() == [("desk", 31, 9), ("street", 1, 0)]


def test_results_with_nobody_in_common_are_refused(cli, results, write, tmp_path):
    table = write("t.csv", "subject,mated,score,rank\nzed,yes,1,1\n")
    audit_equity(transactions=table, no_report=True, output=tmp_path / "other")
    code, printed = cli("compare", results[0], tmp_path / "other", "-o", tmp_path / "both")
    assert (code, "no subject in common" in printed) == (2, True)


def test_a_result_does_not_differ_from_itself(cli, write, tmp_path):
    # The mate at 5 lies between the threshold and the nearest non-mate that passes it.
    table = write("t.csv", "subject,mated,score,rank\na,yes,5,1\na,no,6,\nb,no,1,\n")
    audit_equity(transactions=table, threshold=4, no_report=True, output=tmp_path / "one")
    assert (
        cli("compare", tmp_path / "one", tmp_path / "one", "--no-report", "-o", tmp_path / "both")[
            0
        ]
        == 0
    )
    assert load_result(tmp_path / "both").comparisons["difference"].eq(0).all()


def test_a_rate_that_cut_lists_cannot_reach_is_refused(cli, results, write, tmp_path):
    rows = [f"{i},yes,90,1\n{i},no,{50 if i < 2 else ''},\n" for i in range(PEOPLE)]
    table = write("t.csv", "subject,mated,score,rank\n" + "".join(rows))
    audit_equity(transactions=table, threshold=40, no_report=True, output=tmp_path / "cut")
    for target in ([], ["--target-fpir", 0.3]):
        code, printed = cli("compare", results[0], tmp_path / "cut", *target, "-o", tmp_path / "b")
        assert (code, "only 2 of 40" in printed, "0.05 or less" in printed) == (2, True, True)


@pytest.fixture
def case(data):
    def audit(file, **options):
        table = data / "cases" / f"{file}.csv"
        return audit_equity(
            transactions=table, threshold=0.6, name=file, **{"by": "group"} | options
        )

    return audit


@pytest.mark.parametrize("order", [1, -1])
def test_a_result_without_ranks_is_not_judged_by_them(case, order):
    perfect = [case("perfect-unranked"), case("perfect-ranked")][::order]
    both = compare_results(perfect)
    found = both.estimates.filter(metric="tpir", factor="system")
    assert found["rank", "events", "trials"].rows() == [(None, 120, 120)] * 2
    assert any("perfect-unranked had no ranks" in note for note in both.record.notes)
    with pytest.raises(InputError, match="'perfect-unranked' has no ranks, so `rank` cannot"):
        compare_results(perfect, rank=1)


@pytest.mark.parametrize("named", [{"environment": "light"}, {"by": "light"}])
def test_people_who_changed_conditions_keep_each_results_own(case, named):
    both = compare_results(case("light-1", **named), case("light-2", **named))
    found = both.estimates.filter(metric="tpir", factor="light:system", threshold=0.6)
    assert dict(found["group", "value"].rows()) == {
        "day:light-1": 1,
        "day:light-2": 1,
        "night:light-1": 0,
        "night:light-2": 0,
    }
    assert "light" not in both.record.analysis.personal


def test_bands_that_fell_differently_follow_the_first_result(write):
    rows = "".join(f"{age},yes,{age},{age}\n" for age in range(20, 60))
    table = write("t.csv", "subject,mated,score,age\n" + rows)
    one, other = (
        audit_equity(transactions=table, threshold=30, by="age", bands={"age": [cut]})
        for cut in (40, 50)
    )
    found = compare_results(one, other).estimates.filter(metric="tpir", factor="age:system")
    assert found["group", "events", "trials"].rows() == [
        (f"{band}:{side}", hits, 20)
        for side in ("first", "second")
        for band, hits in (("under 40", 10), ("40 and over", 20))
    ]


def test_three_results_are_called_by_their_names_and_each_pair_is_compared(cli, write, tmp_path):
    for folder, (name, found) in enumerate({"Acme 1": 10, "Acme 2": 25, "Other": 40}.items()):
        rows = "".join(f"{i},yes,{int(i < found)}\n" for i in range(PEOPLE))
        table = write("t.csv", "subject,mated,score\n" + rows)
        audit_equity(
            transactions=table,
            threshold=1,
            name=name,
            no_report=True,
            output=tmp_path / str(folder),
        )
    code, printed = cli("compare", *(tmp_path / str(n) for n in range(3)), "-o", tmp_path / "all")
    assert (code, "“Other”, which does better than each of the others" in printed) == (0, True)
    pairs = load_result(tmp_path / "all").comparisons.filter("primary")
    assert sorted(pairs["group", "versus", "difference"].rows()) == [
        ("Acme 1", "Acme 2", -15 / 40),
        ("Acme 1", "Other", -30 / 40),
        ("Acme 2", "Other", -15 / 40),
    ]
    code, printed = cli("verify", tmp_path / "all")
    assert (code, "0 changed, 0 unchecked" in printed) == (0, True)


def test_results_in_memory_are_known_by_the_hash_that_their_saved_attempts_have(tmp_path):
    tables = [{"subject": list("abc"), "mated": [True] * 3, "score": [n, 5, 9]} for n in (1, 2, 3)]
    results = [audit_equity(transactions=table, threshold=4) for table in tables]
    record = compare_results(results).record
    results[2].save(tmp_path, no_report=True)
    saved = hashlib.sha256((tmp_path / "transactions.parquet").read_bytes()).hexdigest()
    assert [(one.option, one.in_memory) for one in record.inputs] == [
        ("first", True),
        ("second", True),
        ("more", True),
    ]
    assert record.inputs[2].sha256 == saved != record.inputs[1].sha256


def test_an_unranked_result_s_attempts_read_back_give_the_same_misses():
    table = {"subject": list("abc"), "mated": [True] * 3, "score": [1, 5, 9]}
    first = audit_equity(transactions=table, threshold=4)
    again = audit_equity(transactions=first.transactions.drop("passing"), threshold=4)
    assert again.estimates.filter(metric="tpir")["events"].unique().to_list() == [2]
    assert any("no rank in its rank column" in note for note in again.record.notes)
