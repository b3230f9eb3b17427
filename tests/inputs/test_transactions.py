import polars as pl
import pytest

from faceaudit.studies.equity.recorded import read_transactions

HEADER = "subject,mated,acquired,score,rank,list_length,gallery_size\n"


def test_what_vendors_do_harmlessly(write):
    rows = "a,yes,,0.9,2,10,99\na,no,y,,-1,0,\nb,yes,yes,,,10,\nb,yes,no,FAIL,,,\n"
    attempts = read_transactions(write(HEADER + rows), write("subject,sex\nb,f\na,m\n", "s.csv"))
    assert attempts.frame.rows() == [
        ("a", None, True, True, 0.9, 2, 10, 99, 2, "m"),
        ("a", None, False, True, None, None, 0, None, 3, "m"),
        ("b", None, True, True, None, None, 10, None, 4, "f"),
        ("b", None, True, False, None, None, None, None, 5, "f"),
    ]
    assert (attempts.attributes, attempts.ranked, attempts.notes) == (["sex"], True, [])


def test_least_table_and_its_parquet_copy(write, tmp_path):
    attempts = read_transactions(write("subject;mated;score\n007;Y;0,5\n7;N;0,25\n"), None)
    assert not attempts.ranked
    assert attempts.frame["score"].to_list() == [0.5, 0.25]
    assert attempts.frame.dtypes[:8] == [
        *[pl.String] * 2,
        *[pl.Boolean] * 2,
        pl.Float64,
        *[pl.Int64] * 3,
    ]
    saved = attempts.frame.drop("_row")
    saved.with_columns(top=pl.lit([0.1, 0.2])).write_parquet(tmp_path / "t.parquet")
    assert read_transactions(tmp_path / "t.parquet", None).frame.drop("_row").equals(saved)


@pytest.mark.parametrize("row", ["a;yes;0.5;180,000", "a;yes;0,5;180.000"])
def test_the_scores_show_which_mark_parts_thousands(write, row):
    attempts = read_transactions(write(f"subject;mated;score;gallery_size\n{row}"), None)
    assert attempts.frame["gallery_size"].to_list() == [180_000]


def test_ranks_without_any_score(write):
    assert read_transactions(write(HEADER + "a,yes,,,3,,\n"), None).frame["rank"].to_list() == [3]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,yes,,0.5,0,,", "best rank is 1"),
        ("a,yes,,0.5,11,10,", "past the list_length"),
        ("a,yes,,0.5,11,,10", "past the gallery_size"),
        ("a,no,,0.5,,,0", "gallery_size is 0"),
        ("a,no,,-inf,,,", "infinite"),
        ("a,yes,no,,1,,", "not acquired"),
        ("a,yes,,,1,,", "no score"),
        ("a,yes,,high,1,,", "not a number"),
        ("a,yes,,0.5,1.5,,", "whole number"),
        ("a,,,0.5,,,", "'mated' is empty"),
        (",no,,0.5,,,", "has no subject"),
        ("z,no,,0.5,,,", "not in s.csv"),
    ],
)
def test_each_contradiction_is_one_problem(write, problems_of, row, cause):
    path = write(f"{HEADER}a,yes,,0.9,1,,\n{row}\n")
    [problem] = problems_of(read_transactions, path, write("subject\na\n", "s.csv"))
    assert problem.row == 3
    assert cause in problem.what


def test_missing_columns_hide_no_other_problem(write, problems_of):
    found = problems_of(read_transactions, write("mated,rank\nperhaps,0\n"), None)
    assert [problem.row for problem in found] == [1, 1, 2, 2]
