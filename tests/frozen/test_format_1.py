"""Simulated files of format version 1, which every later release must open. Never remake them."""

import shutil
from pathlib import Path

import pytest

import faceaudit
from faceaudit.systems.store import open_store


@pytest.fixture
def frozen(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "format-1")


def test_the_store_opens_whole(frozen):
    store = open_store(frozen / "store")
    found, subjects, hashes = store.everything()
    assert (store.name, store.metric, store.provenance) == ("simulated", "l2", {"revision": "1"})
    assert hashes == [letter * 64 for letter in "abcd"]
    assert subjects == ["007", "Zoë", None, "007"]
    assert (found.rows.tolist(), found.reasons) == ([0, 1, 2, -1], {3: "no face found"})
    assert found.vectors.tolist() == [[0, 1], [2, 3], [4, 5]]
    assert store.second == {"b" * 64}


@pytest.mark.parametrize(
    ("audit", "heights", "logs"),
    [("equity", [48, 48, 96, 43, 2, 24], []), ("live", [181, 0, 20, 8, 2, 24], ["review"])],
)
def test_a_result_opens_whole_and_is_drawn_again(audit, heights, logs, frozen, cli, undrawn):
    result = faceaudit.load_result(frozen / audit)
    names = ("transactions", "variants", "estimates", "comparisons", "interactions", "summaries")
    assert (result.record.audit, result.record.format_version) == (audit, 1)
    assert [getattr(result, name).height for name in names] == heights
    assert list(result.logs) == logs
    code, said = cli("verify", frozen / audit)
    assert (code, "unchecked: transactions.parquet (saved before" in said) == (0, True)
    assert cli("report", frozen / audit)[0] == 0
    code, said = cli("verify", frozen / audit)
    assert (code, "same: report.html" in said, "same: estimates.csv" in said) == (0, True, True)
