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
