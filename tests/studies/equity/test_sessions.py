"""The day swap, on faces along a line."""

import numpy as np
import pytest

from faceaudit import audit_equity

ROWS = [
    ("a", "reference", "mon", 10),
    ("a", "reference", "tue", 13),
    ("a", "probe", "mon", 10.5),
    ("a", "probe", "tue", 14),
    ("b", "reference", "wed", 50),
    ("b", "reference", "thu", 57),
    ("b", "probe", "Wed", 51),
    ("b", "probe", "thu", 57.25),
]


@pytest.fixture
def study(write):
    def of(rows):
        text = "subject,role,session\n" + "".join(",".join(row[:3]) + "\n" for row in rows)
        vectors = np.array([[row[3]] for row in rows], float)
        return {"manifest": write("m.csv", text), "embeddings": write("e.npy", vectors)}

    return of


def mate_scores(result):
    return sorted(result.transactions.filter("mated")["score"])


def test_each_probe_meets_only_the_other_day_s_reference(study):
    result = audit_equity(**study(ROWS), metric="l2")
    assert mate_scores(result) == [2.5, 4, 6, 7.25]
    assert not any("same session" in note for note in result.record.notes)


def test_without_the_swap_same_day_pairs_flatter_and_are_warned_of(study):
    result = audit_equity(**study(ROWS), metric="l2", no_day_swap=True)
    assert mate_scores(result) == [0.25, 0.5, 1, 1]
    assert any("4 probes met a reference from the same session" in n for n in result.record.notes)


def test_someone_enrolled_on_one_day_only_is_kept_with_a_warning(study, cli):
    files = study([row for row in ROWS if row[3] != 57])
    result = audit_equity(**files, metric="l2")
    assert mate_scores(result) == [1, 2.5, 4, 7.25]
    assert any("1 probe met a reference from the same session" in n for n in result.record.notes)
    assert "same session" in cli("check", files["manifest"], "--embeddings", files["embeddings"])[1]


@pytest.mark.parametrize(
    ("days", "doubted"),
    [
        (["2022-07-30", "2022-07-31", "2022-08-01"], False),
        (["7/9/2022", "7/10/2022", "7/30/2022"], False),
        (["30/06/2022", "02/07/2022", "01/08/2022"], False),
        (["3 June 2022", "2 Jul 2022 09:00", "2 Jul 2022 2:00 PM"], False),
        (["day 2", "day 9", "day 10"], False),
        (["03/06/2022", "02/07/2022", "01/08/2022"], True),
    ],
)
def test_a_probe_meets_the_next_session_however_it_is_spelt(study, days, doubted):
    rows = [("a", "reference", day, place) for day, place in zip(days, (10, 20, 40), strict=True)]
    rows += [("a", "probe", day, place) for day, place in zip(days, (1, 2, 3), strict=True)]
    result = audit_equity(**study(rows), metric="l2")
    assert mate_scores(result) == [10 - 3, 20 - 1, 40 - 2]
    assert any("day or the month first" in note for note in result.record.notes) == doubted
