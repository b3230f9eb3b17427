import errno
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import faceaudit
from faceaudit.core.erasure import without
from faceaudit.core.folder import save_files
from faceaudit.core.record import InputFile
from faceaudit.files import sha256_of, sole_writer
from faceaudit.systems.batches import Photo
from faceaudit.systems.embed import embed_photos
from faceaudit.systems.store import open_store


@pytest.fixture
def store(system, picture, tmp_path):
    """Ann has 0 (no face) and 11, and had 22 until it was filed under bob."""
    for filings in ({0: "ann", 11: "ann", 22: "ann", 33: "bob", 44: "cy"}, {22: "bob", 44: "di"}):
        photos = [Photo(picture(red), sha256_of(picture(red)), who) for red, who in filings.items()]
        embed_photos(system, photos, tmp_path / "store")
    return tmp_path / "store"


def reds(store):
    found, subjects, _ = open_store(store).everything()
    return dict(zip(found.vectors[found.rows, 0].tolist(), subjects, strict=True))


@pytest.mark.parametrize("audit", ["equity", "inclusion", "compare", "mri", "live"])
def test_a_person_leaves_every_file_and_the_result_still_verifies(audit, results, cli, contents):
    folder = results / audit
    before = faceaudit.load_result(folder)
    person = min(before.transactions["subject"].drop_nulls())
    save_files(folder, {"report.html": person.encode(), "figures/old-1.svg": person.encode()})
    (folder / ".draft").mkdir()
    (folder / ".draft" / "review.csv").write_text(person)

    code, said = cli("forget", person, folder)
    assert code == 0
    theirs = before.transactions.filter(subject=person)
    assert f"erased {theirs.height} transaction" in said
    assert "old gallery" in said
    for file, content in contents(folder).items():
        if file.suffix == ".parquet":
            content = pl.read_parquet(content).write_json().encode()
        assert person.encode() not in content or file.parent.name == "inputs", file

    after = faceaudit.load_result(folder)
    assert after.transactions.rows() == [
        row for row in before.transactions.rows() if row[1] != person
    ]
    first = [result.estimates.row(0, named=True)["subjects"] for result in (before, after)]
    assert first[1] == first[0] - 1
    assert "Someone was erased" in (folder / "report.html").read_text()
    code, said = cli("verify", folder)
    assert (code, "1 person was erased after the audit" in said) == (0, True)


def test_logs_a_lone_group_and_a_file_named_after_the_person_go_too(saved):
    result = faceaudit.load_result(saved / "equity")
    person, analysis = "S000001", result.record.analysis
    gender = pl.when(subject=person).then(pl.lit("rare", pl.Categorical)).otherwise("gender")
    names = [f"{person}.csv", f"{person}0.csv"]
    record = {
        "analysis": analysis.model_copy(update={"groups": {"gender": ["female", "male", "rare"]}}),
        "inputs": [InputFile(option="scores", name=name, sha256="0") for name in names],
        "command": f"faceaudit equity --scores {names[0]} --scores {names[1]}",
    }
    log = pl.DataFrame({"candidate": [person, "x"], "reason": ["", f"is {person}, not {person}0"]})
    left, _ = without(
        replace(
            result,
            record=result.record.model_copy(update=record),
            transactions=result.transactions.with_columns(gender=gender),
            logs={"corrections": log},
        ),
        {person},
        "0",
    )
    assert left.record.analysis.groups == {"gender": ["female", "male"]}
    assert [file.name for file in left.record.inputs] == names[1:]
    assert left.record.command == f"faceaudit equity --scores (erased) --scores {names[1]}"
    assert left.logs["corrections"].rows() == [("x", f"is (erased), not {person}0")]


def test_a_store_loses_every_image_ever_filed_under_them(store, cli, contents, picture):
    with (store / "entries.jsonl").open("a") as cut_short:
        cut_short.write('["0", "ann"')
    code, said = cli("forget", "ann", store, store)
    assert code == 0
    assert "erased 3 images; 2 left. Of those erased, 1 were last filed under another" in said
    assert reds(store) == {33: "bob", 44: "di"}
    assert np.fromfile(store / "vectors.f32", "<f4").tolist() == [33, 0, 0, 44, 0, 0]
    everything = b"".join(contents(store).values())
    for trace in ("ann", *(sha256_of(picture(red)) for red in (0, 11, 22))):
        assert trace.encode() not in everything

    assert cli("forget", "cy", store)[0] == 0  # Earlier filings outlast an erasure.
    assert cli("forget", "bob", store)[0] == 0
    assert reds(store) == {}


def test_a_copy_under_another_id_is_named(store, system, cli, picture, tmp_path):
    copy = tmp_path / "copy.png"
    copy.write_bytes(picture(11).read_bytes() + b"\0")
    embed_photos(system, [Photo(copy, sha256_of(copy), "P7")], store)
    assert "same embeddings for 1 image filed under 'P7'" in cli("forget", "ann", store)[1]
    assert "same embeddings" not in cli("forget", "bob", store)[1]


def test_a_store_or_review_file_that_was_not_reached_is_named(results, store, cli):
    folder = results / "inclusion"
    record = json.loads((folder / "result.json").read_text())
    record["settings"] |= {"store": "store", "review": "suspects.csv"}
    record["settings"]["control"] = "other"
    record["inclusion"]["control"] = {"name": "another model", "metric": "l2"}
    (folder / "result.json").write_text(json.dumps(record))
    person = faceaudit.load_result(folder).transactions["subject"][0]
    assert "used the store 'store', the store 'other' and" in cli("forget", person, folder)[1]
    assert "used the store 'other' and 'suspects.csv'" in cli("forget", "ann", folder, store)[1]


def test_other_spellings_of_the_id_are_erased_or_named(store, system, cli, picture):
    files = {name: picture(red) for red, name in enumerate(["007", "7", "Zo\u00eb"], 201)}
    embed_photos(
        system, [Photo(file, sha256_of(file), name) for name, file in files.items()], store
    )
    assert "it holds '7'. If that is the same person" in cli("forget", "007", store)[1]
    assert cli("forget", "Zoe\u0308", store)[0] == 0
    assert files.keys() & open_store(store).subjects.values() == {"7"}


@pytest.mark.parametrize("moves", range(4))
def test_a_store_is_whole_wherever_erasure_stops(moves, store, cli, monkeypatch):
    move, allowed = Path.replace, iter(range(moves))

    def failing(path, target):
        if next(allowed, None) is None:
            raise OSError(errno.EIO, "cut off")
        return move(path, target)

    with monkeypatch.context() as patched:
        patched.setattr(Path, "replace", failing)
        assert cli("forget", "ann", store)[0] == 1
    assert ("ann" in open_store(store).subjects.values()) == (moves == 0)
    cli("forget", "ann", store)
    assert reds(store) == {33: "bob", 44: "di"}
    assert not [path for path in store.iterdir() if path.is_dir()]


@pytest.mark.usefixtures("windows")
def test_a_store_with_a_tail_is_erased_from_under_windows_rules(store):
    with (store / "vectors.f32").open("ab") as file:
        file.write(b"left by a killed run")
    faceaudit.forget("ann", store)
    assert reds(store) == {33: "bob", 44: "di"}


@pytest.mark.usefixtures("windows")
def test_under_windows_rules_erasure_is_finished_once_a_reader_has_gone(store):
    reader = open_store(store)
    with pytest.raises(faceaudit.InputError, match=r"vectors\.f32.*Close any program"):
        faceaudit.forget("ann", store)
    del reader
    assert reds(store) == {33: "bob", 44: "di"}


@pytest.mark.usefixtures("windows")
def test_under_windows_rules_a_reader_left_in_a_cycle_does_not_stop_erasure(store):
    reader = open_store(store)
    reader.cycle = reader
    del reader
    faceaudit.forget("ann", store)
    assert reds(store) == {33: "bob", 44: "di"}


def test_a_reader_keeps_the_store_that_it_opened(store, cli):
    reader = open_store(store)
    assert cli("forget", "ann", store)[0] == 0
    assert reader.vectors()[:, 0].tolist() == [11, 22, 33, 44]


def test_nothing_changes_unless_every_folder_is_ready(store, results, cli, contents, tmp_path):
    before = contents(tmp_path)
    code, said = cli("forget", "ann", store, results)
    assert (code, "neither a store nor a result" in said) == (2, True)
    with sole_writer(results / "equity"):
        code, said = cli("forget", "ann", store, results / "equity")
    assert (code, "Another run is writing" in said) == (2, True)
    code, said = cli("forget", "Ann", store, results / "equity")
    assert (code, "holds the subject 'Ann'. Fix: Did you mean 'ann'?" in said) == (2, True)
    assert contents(tmp_path) == before


def test_the_last_person_is_refused_with_the_way_out(write, cli, tmp_path, contents):
    table = write("t.csv", "subject,mated,rank,score\nann,true,1,0.9\n")
    faceaudit.audit_equity(transactions=table, output=tmp_path / "out", no_report=True)
    before = contents(tmp_path)
    code, said = cli("forget", "ann", tmp_path / "out")
    assert (code, "last person" in said, "Delete the folder" in said) == (2, True, True)
    assert contents(tmp_path) == before


def test_non_mated_searches_alone_still_make_a_result(write, cli, tmp_path):
    table = write("t.csv", "subject,mated,rank,score\nann,true,1,0.9\nbob,false,,0.2\n")
    faceaudit.audit_equity(
        transactions=table, threshold=0.5, output=tmp_path / "out", no_report=True
    )
    assert cli("forget", "ann", tmp_path / "out")[0] == 0
    assert set(faceaudit.load_result(tmp_path / "out").estimates["metric"]) == {"fpir"}


def test_the_list_of_suspect_labels_loses_their_rows(results, cli):
    folder = results / "inclusion"
    record = json.loads((folder / "result.json").read_text())
    record["settings"]["review"] = "suspects.csv"
    (folder / "result.json").write_text(json.dumps(record))
    others = "suspicion,subject,image,score\nodd,bob,2.png,0.2\n"
    (folder / "suspects.csv").write_text(others + "odd,ann,1.png,0.1\n")
    assert cli("forget", "ann", folder)[0] == 0
    assert (folder / "suspects.csv").read_text() == others

    # As a spreadsheet saves it, with a column of the reader's own.
    checked = "\ufeffsuspicion,subject,image,score,seen\r\nfiller is this subject,bob,9.png,1,x\r\n"
    (folder / "suspects.csv").write_bytes(checked.encode())
    assert "still among the fillers: '9.png'" in cli("forget", "bob", folder)[1]
    assert (folder / "suspects.csv").read_text() == "suspicion,subject,image,score,seen\n"

    (folder / "suspects.csv").write_bytes((others + "odd,Zo\u00eb,3.png,0.3\n").encode("cp1252"))
    code, said = cli("forget", faceaudit.load_result(folder).transactions["subject"][0], folder)
    assert (code, "no row of it was erased" in said) == (0, True)
