"""The audits as a notebook runs them: from data frames, arrays and functions."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image
from polars.testing import assert_frame_equal

from faceaudit import (
    InputError,
    audit_equity,
    audit_inclusion,
    audit_live,
    audit_mri,
    embed,
    load_result,
)
from faceaudit.simulate.head import simulate_head

_watchers = []


def _watch(event, arguments):
    if _watchers and event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        _watchers[-1].append(str(arguments[0]))


sys.addaudithook(_watch)


@contextmanager
def files_written():
    """Every file that Python opens for writing, a nameless temporary one included."""
    _watchers.append([])
    try:
        yield _watchers[-1]
    finally:
        _watchers.pop()


class Arrow:
    def __init__(self, file):
        self.__arrow_c_stream__ = pl.read_csv(file).__arrow_c_stream__


def in_memory(options, read=pd.read_csv):
    readers = {".csv": read, ".npy": np.load}
    return {
        name: readers[value.suffix](value) if isinstance(value, Path) else value
        for name, value in options.items()
    }


def test_london_from_the_command_line_and_from_a_data_frame(london, cli, tmp_path, monkeypatch):
    manifest, subjects, store = london.values()
    flags = ("--subjects", subjects, "--store", store, "--threshold", 0.6, "--by", "ethnicity,age")
    assert cli("equity", manifest, *flags, "--no-report", "-o", tmp_path / "out")[0] == 0
    monkeypatch.chdir(manifest.parent)
    result = audit_equity(
        pd.read_csv(manifest),  # pandas makes 1 of the id 001, in both tables.
        subjects=pd.read_csv(subjects, index_col="subject"),
        store=store,
        threshold=0.6,
        by="ethnicity,age",
    )
    counts = ["metric", "condition", "factor", "group", "rank", "threshold", "events", "trials"]
    assert_frame_equal(result.estimates[counts], load_result(tmp_path / "out").estimates[counts])
    assert result.estimates["trials"].max() == 408


@pytest.fixture(scope="module")
def from_files(small_study):
    return audit_equity(**small_study)


def test_every_library_gives_the_files_result_and_one_record(small_study, from_files):
    records = []
    for read in (pd.read_csv, pl.read_csv, Arrow):
        result = audit_equity(**in_memory(small_study, read))
        assert_frame_equal(result.estimates, from_files.estimates)
        assert_frame_equal(result.comparisons, from_files.comparisons)
        records.append(result.record)
    assert records[0].inputs == records[1].inputs == records[2].inputs
    assert {one.option for one in records[0].inputs if one.in_memory} == {
        one.option for one in from_files.record.inputs
    }
    assert not any(one.in_memory for one in from_files.record.inputs)
    assert from_files.record.command.startswith("faceaudit equity")
    assert not records[0].command.startswith("faceaudit")


def test_nothing_is_written_and_nothing_is_changed(from_files):
    vectors = np.array([[9, 0], [8, 1], [0, 9], [9, 2]], np.int8)
    fillers, frame = np.array([[-9, 0], [1, 9]]), pd.DataFrame({"subject": [" a", "a", 7, 7.0]})
    before = vectors.copy(), fillers.copy(), frame.copy()
    with files_written() as written:
        result = audit_equity(frame, embeddings=vectors, fillers=fillers, metric="l2")
    assert [file for file in written if "__pycache__" not in file] == []
    assert all(map(np.array_equal, before, (vectors, fillers, frame)))
    # Subject 7's probe is 11.4 from its reference, 2 from a's, and 10.6 from the second filler.
    assert result.transactions.filter("mated")["rank"].to_list() == [1, 3]
    assert any("first image is the reference" in note for note in result.record.notes)


def test_a_saved_result_holds_no_input_and_verifies(small_study, cli, tmp_path):
    audit_equity(**in_memory(small_study), output=tmp_path)
    assert "in memory" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "result.json").stat().st_size < 50_000
    assert cli("verify", tmp_path)[0] == 0


def test_transactions_scores_and_truth(pick):
    done = {"subject": [1, 2, 1], "mated": [True, True, False], "score": [0.9, 0.4, np.nan]}
    result = audit_equity(transactions=pd.DataFrame(done), threshold=0.5)
    assert result.estimates.filter(metric="tpir", threshold=0.5)["events", "trials"].row(0) == (
        1,
        2,
    )
    scores = pd.DataFrame({"probe": [1, 1, 2], "candidate": [7, 8, 8], "score": [0.9, 0.2, 0.6]})
    truth = pd.DataFrame({"probe": [1, 2], "subject": [7, 9], "mate": [7, None]})
    for given in (scores, [scores[:2], scores[2:]]):
        table = audit_equity(
            scores=given, truth=truth, format="candidates", threshold=0.5
        ).estimates
        assert pick(table, "fpir", threshold=0.5)["events"] == 1
        assert pick(table, "tpir", rank=1)["events"] == 1


def shade(images):
    return np.array([[image.mean()] for image in images])


def red(images):
    return [image[0, 0, :1] for image in images]


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Twelve people told apart by shade. Each has one image whose red is a filler's."""
    monkeypatch.chdir(tmp_path)
    rows = []
    for person, shot in np.ndindex(12, 2):
        colour = (250 - person if shot else 10 + 9 * person, 0, 0)
        green = (270 + 20 * person - colour[0] + shot) // 2
        Image.new("RGB", (4, 4), (colour[0], green, green)).save(path := f"{person}-{shot}.png")
        rows.append((person, Path(path), person % 2 == 0))
    for at, level in enumerate((245, 60)):
        Image.new("RGB", (4, 4), (level, 0, at)).save(f"filler-{at}.png")
    return {
        "manifest": pd.DataFrame(rows, columns=["subject", "path", "in_training"]),
        "fillers": pd.DataFrame({"path": ["filler-0.png", "filler-1.png"]}),
        "system": shade,
        "metric": "l2",
    }


def test_a_function_with_a_revision_fills_a_store_that_refuses_the_next(photos):
    given = {name: photos[name] for name in ("manifest", "system", "metric")} | {"output": "store"}
    first = embed(**given, revision="1")
    assert embed(**given, revision="1").reused == first.images > 0
    with pytest.raises(InputError, match="revision"):
        embed(**given, revision="2")


def test_a_function_is_a_system_but_gets_no_store(photos, pick):
    result = audit_equity(**photos)
    assert (result.record.system.name, pick(result.estimates, "tpir", rank=1)["events"]) == (
        "shade",
        12,
    )
    assert audit_equity(**photos, name="mine").record.system.name == "mine"
    with pytest.raises(InputError, match="'shade' has no provenance"):
        audit_equity(**photos, store="store")
    with pytest.raises(InputError, match="'shade' does not say how"):
        audit_equity(**photos | {"metric": None})


class Red:
    name, metric, provenance, embed = "red", "l2", {"revision": "1"}, staticmethod(red)


def test_a_control_is_a_function_an_object_a_plugin_or_an_array(photos, cli, monkeypatch):
    def ranks(result):
        rows = result.estimates.filter(metric="tpir", factor="all", rank=1)
        return dict(rows["condition", "events"].rows())

    def reds(table):
        return red([np.array(Image.open(path)) for path in table["path"]])

    Path("my_models.py").write_text(
        "shade = lambda images: [[image.mean()] for image in images]\n"
        "red = lambda images: [image[0, 0, :1] for image in images]\n"
    )
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("manifest", "fillers"):
        photos[name].to_csv(f"{name}.csv", index=False)
    code, said = cli(
        *("inclusion", "manifest.csv", "--fillers", "fillers.csv", "--no-report", "-o", "out"),
        *("--system", "my_models:shade", "--metric", "l2"),
        *("--control", "my_models:red", "--control-metric", "l2"),
    )
    del sys.modules["my_models"]
    assert code == 0, said
    results = [
        load_result("out"),
        audit_inclusion(**photos, control=red, control_metric="l2"),
        audit_inclusion(**photos, control=Red()),
        audit_inclusion(
            **photos, control=reds(photos["manifest"]), control_fillers=reds(photos["fillers"])
        ),
    ]
    # By red alone, each image is nearer to a filler than to its mate.
    assert [(ranks(one)["main"], ranks(one)["control"]) for one in results] == [(24, 0)] * 4
    assert "--control my_models:red" in results[0].record.command
    assert results[2].record.inclusion.control.provenance == {"revision": "1"}
    with pytest.raises(InputError, match="control_metric"):
        audit_inclusion(**photos, control=red)
    with pytest.raises(InputError, match="no such store or file"):
        audit_inclusion(**photos, control="absent.npy")


def test_a_live_trials_subjects_and_corrections(write):
    write("passes.csv", "subject,zone,start,end\n1,north,10,20\n2,north,100,110\n")
    write("alerts.csv", "time,camera,candidate,score\n15,n,1,.7\n112,n,2,.7\n")
    study = write(
        "study.toml",
        'passes="passes.csv"\nalerts="alerts.csv"\nthresholds=[0.6]\n'
        '[[camera]]\nname="n"\nzone="north"\n',
    )
    late = {"time": [112.0], "camera": "n", "candidate": 2, "outcome": "hit", "reason": "slow"}
    subjects = pl.DataFrame({"subject": [1, 2], "gender": ["f", "m"]})
    result = audit_live(study, subjects=subjects, corrections=pd.DataFrame(late), by="gender")
    rows = result.estimates.filter(metric="tpir", factor="all", threshold=0.6)
    assert dict(rows["condition", "events"].rows()) == {"main": 2, "uncorrected": 1}


def test_a_manifest_of_scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    for seed in range(2):
        volume, _ = simulate_head(np.random.default_rng(seed), voxel=4.0)
        nibabel.save(nibabel.Nifti1Image(volume.values, volume.affine), f"{seed}.nii")
    scans = pd.DataFrame({"subject": [0, 1], "path": ["0.nii", "1.nii"]})
    result = audit_mri(
        scans, subjects={"subject": [0, 1], "sex": ["f", "m"]}, system=shade, metric="l2"
    )
    assert set(result.transactions["subject"]) == {"0", "1"}
    assert {one.option for one in result.record.inputs if one.in_memory} == {"input", "subjects"}


PEOPLE = pd.DataFrame({"subject": list("aabb")})
VECTORS = np.array([[1, 0], [2, 1], [0, 1], [1, 3]])


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"embeddings": VECTORS[:3]}, "embeddings: This array has 3 rows, but manifest has 4"),
        ({"embeddings": VECTORS * [[1], [0], [1], [1]]}, "for row 1 of manifest, is all zeros"),
        ({"subjects": PEOPLE[:1]}, "manifest, row 2 (counting from 0): Subject 'b' is not in subj"),
        ({"subjects": VECTORS}, "subjects: This ndarray is not a table"),
        ({"manifest": 3}, "manifest: This int is not a table"),
        ({"fillers": np.ones((2, 3))}, "fillers: The fillers' embeddings have 3 values each"),
        ({"fillers": VECTORS.tolist()}, "fillers: The fillers are the manifest's own"),
        (
            {"fillers": VECTORS + 5, "filler_attributes": PEOPLE[:1]},
            "filler_attributes: This table",
        ),
    ],
)
def test_bad_input_names_its_argument(change, said):
    with pytest.raises(InputError) as caught:
        audit_equity(**{"manifest": PEOPLE, "embeddings": VECTORS, "metric": "cosine"} | change)
    assert said in str(caught.value)
