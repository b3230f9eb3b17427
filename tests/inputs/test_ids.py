"""Ids that a spreadsheet made dates of are named as the cause wherever they fail to join."""

from datetime import date

import polars as pl
import pytest

from faceaudit.inputs.subjects import with_near
from faceaudit.studies.equity.options import EquityOptions
from faceaudit.studies.equity.recorded import read_scores, read_transactions


def near(one, *others):
    return with_near(pl.DataFrame({"id": [one]}), "id", pl.Series(others, dtype=str))["near"][0]


@pytest.mark.parametrize(
    ("typed", "saved"),
    [
        ("1-2", "02-Jan"),
        ("1/2", "1-Feb"),
        ("MAR1", "1-Mar"),
        ("SEPT2", "Sep-02"),
        ("12-45", "Dec-45"),
        ("01-02", "2024-02-01 00:00:00"),
        ("3-4", "03/04/2025"),
    ],
)
def test_an_id_and_its_date_find_each_other(typed, saved):
    assert (near(typed, "6-7", saved), near(saved, "6-7", typed)) == (saved, typed)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("1-2", "2-1"),
        ("1-2", "03-Jan"),
        ("01-Feb", "02-Jan"),
        ("mark-01", "1-3"),
        ("2020-01-05", "05/01/2021"),
        ("1-302", "02-Jan"),
    ],
)
def test_other_ids_are_strangers(one, other):
    assert near(one, other) is near(other, one) is near(one) is None


def test_a_date_cell_among_the_subjects(write, tmp_path, problems_of):
    pl.DataFrame({"subject": [date(2024, 3, 1)]}).write_excel(people := tmp_path / "people.xlsx")
    [problem] = problems_of(read_transactions, write("subject,mated,score\nMAR1,y,1"), people)
    assert "'2024-03-01': a spreadsheet seems to have made a date" in problem.fix


@pytest.mark.parametrize("truth", ["02-Jan,s,3-4", "1-2,s,04-Mar"])
def test_a_date_in_the_truth(write, problems_of, truth):
    scores = write("probe,candidate,score\n1-2,3-4,0.9", "scores.csv")
    given = {"truth": write(f"probe,subject,mate\n{truth}"), "subjects": None}
    [problem] = problems_of(
        read_scores, EquityOptions(scores=[scores], format="candidates", **given)
    )
    assert "made a date" in problem.fix
