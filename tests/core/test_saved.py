"""Saving a result and opening it again."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

from faceaudit import InputError, audit_equity, load_result
from faceaudit.core import folder
from faceaudit.inputs.tables import from_csv, to_csv


@pytest.fixture(scope="module")
def first(small_study, tmp_path_factory):
    out = tmp_path_factory.mktemp("saved") / "out"
    return audit_equity(**small_study, output=out), out


@pytest.fixture
def saved(first, tmp_path):
    return first[0], shutil.copytree(first[1], tmp_path / "out")


def test_a_saved_result_is_whole_private_and_holds_no_paths(first, small_study):
    result, out = first
    opened = load_result(out)
    assert opened.record == result.record
    for table in ("transactions", "variants", "estimates", "comparisons", "interactions"):
        assert getattr(opened, table).equals(getattr(result, table))
    for path in [out, *out.rglob("*")]:
        assert path.stat().st_mode & 0o077 == 0
        if path.is_file():
            assert str(small_study["manifest"].parent).encode() not in path.read_bytes()
    assert (out / "estimates.csv").read_text().splitlines()[0] == (
        "metric,condition,factor,group,rank,threshold,gallery_size,events,trials,subjects,"
        "value,low,high,method"
    )
    assert (out / "comparisons.csv").read_text().splitlines()[0] == (
        "metric,condition,factor,group,versus,rank,threshold,difference,low,high,ratio,"
        "ratio_low,ratio_high,p,p_adjusted,primary,verdict"
    )


def test_a_damaged_or_newer_result_is_named(saved):
    _, out = saved
    (out / "estimates.csv").write_text("something,else\n1,2\n")
    with pytest.raises(InputError, match=r"estimates\.csv"):
        load_result(out)
    (out / "result.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="newer faceaudit"):
        load_result(out)


def test_labels_stay_text_in_a_spreadsheet_and_read_back():
    labels = ["=1+1", "+44", "-x", "@a", "'quoted", "-3", "007", "NA", "null", 'a,"b"\nc']
    content = to_csv(pl.DataFrame({"group": labels, "low": -0.5}))
    assert content.decode().splitlines()[1:7] == [
        f"{cell},-0.5" for cell in ("'=1+1", "'+44", "'-x", "'@a", "''quoted", "-3")
    ]
    schema = pl.Schema({"group": pl.String, "low": pl.Float64})
    assert from_csv(content, schema)["group"].to_list() == labels


def test_saving_never_replaces_an_input_or_a_strangers_file(saved, small_study, tmp_path):
    _, out = saved
    with pytest.raises(InputError, match="replace this input"):
        audit_equity(transactions=out / "transactions.parquet", output=out)
    (tmp_path / "figures").mkdir()
    with pytest.raises(InputError, match="no earlier result"):
        audit_equity(**small_study, output=tmp_path)


@pytest.mark.parametrize("dies_at", range(10))
def test_a_run_that_dies_while_saving_leaves_the_old_or_the_new(tmp_path, monkeypatch, dies_at):
    names = ["estimates.csv", "figures/a-1.svg", "result.json"]
    folder.save_files(tmp_path, dict.fromkeys(names, b"old"))
    (tmp_path / "figures/notes.txt").write_text("mine")
    moves, replace = iter(range(99)), Path.replace

    def die_in_time(source, target):
        if next(moves) == dies_at:
            raise OSError("killed")
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", die_in_time)
        try:
            folder.save_files(tmp_path, dict.fromkeys(names, b"new"))
        except OSError:
            assert dies_at < 9
    folder.SAVE.recover(tmp_path)
    assert {(tmp_path / name).read_bytes() for name in names} == {b"old" if dies_at < 4 else b"new"}
    assert (tmp_path / "figures/notes.txt").read_text() == "mine"
