"""Each kind of input is found unchanged, and then caught when one part of it changes."""

import json
import shutil
import struct

import numpy as np
import polars as pl
import pytest

import faceaudit
from faceaudit.core.provenance import Origin, digest, provenance
from faceaudit.core.study import study_named
from faceaudit.files import sha256_of
from faceaudit.studies.live.options import LiveOptions
from faceaudit.studies.mri.options import RiskOptions
from faceaudit.studies.mri.people import read_people
from faceaudit.systems.batches import Photo
from faceaudit.systems.embed import embed_photos
from faceaudit.tools.verify import check_recorded_inputs


@pytest.fixture
def states(tmp_path):
    """What is not found to be the same, by its name within the test's folder."""

    def of(record):
        findings = list(check_recorded_inputs(record, tmp_path / "out", [tmp_path]))
        assert len(findings) >= len(record.inputs)
        named = {one.name.replace(f"{tmp_path}/", ""): one.state for one in findings}
        return {name: state for name, state in named.items() if state != "same"}

    return of


@pytest.fixture
def recorded(saved):
    """The record that an audit with these options would have, without running it."""

    def of(audit, options, hashes):
        record = faceaudit.load_result(saved / audit).record
        fields = dict(record) | provenance(audit, options, Origin(hashes=hashes))
        return study_named(audit).record.model_construct(**fields)

    return of


@pytest.fixture
def study(picture, write):
    """Four people of three images, of whom one is left out as unsure, and three fillers."""
    rows = [
        f"p{n // 3},{picture(10 + n).name},{['yes', 'unsure', 'no', 'no'][n // 3]}"
        for n in range(12)
    ]
    fillers = [picture(red).name for red in (100, 150, 200)]
    return {
        "manifest": write("manifest.csv", "\n".join(["subject,path,in_training", *rows])),
        "fillers": write("fillers.csv", "\n".join(["path", *fillers])),
    }


class Shifted:
    """Under the name of the system of the fixture, another embedding of one picture."""

    def __init__(self, system, red):
        self.system, self.red = system, red
        self.name, self.metric, self.provenance = system.name, system.metric, system.provenance

    def embed(self, images):
        vectors = self.system.embed(images)
        return vectors + (vectors[:, :1] == self.red)


@pytest.fixture
def fill(system, picture, tmp_path):
    def store(name, reds, shifted=None):
        for file in (tmp_path / name).glob("*"):
            file.unlink()
        photos = [Photo(picture(red), sha256_of(picture(red)), None) for red in reds]
        embed_photos(Shifted(system, shifted), photos, tmp_path / name)
        return tmp_path / name

    return store


EVERY = [*range(10, 22), 100, 150, 200]


def test_of_images_and_stores_just_the_part_that_was_read(study, fill, picture, states):
    stores = {name: fill(name, EVERY) for name in ("store", "control")}
    record = faceaudit.audit_inclusion(**study, **stores).record
    assert record.rows_read == "2-4,8-13"
    fill("store", [99, *EVERY[::-1]], shifted=13)
    picture(1, "14.png")
    assert states(record) == {}
    for name, red in (("store", 10), ("store", 150), ("control", 21), ("control", 200)):
        fill(name, EVERY, shifted=red)
        assert states(record) == {name: "changed"}
        fill(name, EVERY)

    older = record.model_copy(update={"rows_read": None})
    assert set(states(older).values()) == {"unchecked"}
    images = "the images that manifest.csv lists"
    changed = picture(2, "21.png")
    assert states(record) == {images: "changed", "store": "unchecked", "control": "unchecked"}
    changed.unlink()
    assert states(record)[images] == "missing"


def test_stores_of_fillers(study, fill, states):
    fillers = {name: fill(name, [100, 150]) for name in ("fillers", "control_fillers")}
    stores = dict.fromkeys(("store", "control"), fill("store", EVERY[:12]))
    record = faceaudit.audit_inclusion(**study | fillers, **stores).record
    assert states(record) == {}
    for name in fillers:
        fill(name, [100, 150], shifted=150)
        assert states(record) == {name: "changed"}
        fill(name, [100, 150])


@pytest.mark.parametrize("listed", [False, True])
def test_folders_of_features(listed, study, write, states, tmp_path):
    def feature(name, value):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(struct.pack("<4i2f", 2, 1, 4, 5, value, 1))

    for red in EVERY:
        feature(f"{'features' if red < 100 else 'crowd'}/{red}.png.bin", red)
    fillers = {"fillers": tmp_path / "crowd"}
    if listed:
        paths = write("list.json", json.dumps({"path": ["100.png", "150.png"]}))
        fillers = {"fillers": paths, "filler_features": tmp_path / "crowd"}
    features = {"embeddings": tmp_path / "features", "metric": "l2"}
    record = faceaudit.audit_inclusion(**study | fillers, **features).record
    assert states(record) == {}
    feature("features/21.png.bin", 0)
    feature("crowd/150.png.bin", 0)
    assert states(record) == {"features": "changed", fillers["fillers"].name: "changed"}


def test_a_folder_of_scores_to_any_depth(write, states, tmp_path):
    (tmp_path / "scores" / "day").mkdir(parents=True)
    write("scores/day/1.txt", "a a a1 0.9\nb a a1 0.1\n")
    record = faceaudit.audit_equity(scores=tmp_path / "scores", format="bob").record
    assert states(record) == {}
    write("scores/day/2.txt", "b b b1 0.9\na b b1 0.1\n")
    assert states(record) == {"scores": "changed"}


@pytest.mark.parametrize("given", ["scans", "scans.csv"])
def test_scans_their_defaced_copies_and_a_template(given, recorded, write, states, tmp_path):
    nibabel = pytest.importorskip("nibabel")

    def scan(name, value):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        nibabel.save(
            nibabel.Nifti1Image(np.full((9, 9, 9), value, "u1"), np.eye(4)), tmp_path / name
        )

    names = ["scans/a.nii", "scans/b.nii", "cut/scans/a.nii", "cut/scans/b.nii", "head/t.nii"]
    for value, name in enumerate(names):
        scan(name, value)
    write("scans.csv", "subject,path\na,scans/a.nii\nb,scans/b.nii\n")
    folders = {"input": given, "defaced": "cut/scans", "template": "head"}
    options = RiskOptions(**{option: tmp_path / name for option, name in folders.items()})
    tried = digest(pl.Series([sha256_of(tmp_path / name) for name in names[2:4]]))
    hashes = read_people(options.input, options.defaced).hashes() | {"defaced": tried}
    record = recorded("mri", options, hashes)
    assert states(record) == {}
    scan("cut/scans/b.nii", 9)
    scan("head/t.nii", 9)
    assert states(record) == {"scans or cut/scans": "changed", "head": "changed"}

    originals = read_people(options.input, None)
    as_once = {"images": digest(pl.Series(originals.sha256))}
    older = recorded("mri", RiskOptions(input=options.input), as_once)
    older.inputs[:] = [file for file in older.inputs if file.name != "scans"]
    assert states(older) == {}
    shutil.rmtree(tmp_path / "cut")
    record = recorded("mri", RiskOptions(input=options.input), originals.hashes())
    scan("scans/b.nii", 8)
    assert states(older)[f"the scans that {given} lists"] == "changed"
    named = "scans" if given == "scans" else "the scans that scans.csv lists"
    assert states(record)[named] == "changed"


def test_video_is_found_where_the_study_file_says(recorded, write, tmp_path):
    (tmp_path / "day" / "1").mkdir(parents=True)
    write("passes.csv", "subject\n")
    video = write("day/1/gate.mp4", "frames")
    camera = '[[camera]]\nname = "gate"\nzone = "a"\nvideo = "day/1/gate.mp4"'
    study = write("study.toml", f'passes = "passes.csv"\n{camera}')
    record = recorded("live", LiveOptions.gather({"study": study}), {})
    for state in ("same", "changed"):
        assert list(check_recorded_inputs(record, tmp_path / "out", []))[-1][:2] == (
            state,
            str(video),
        )
        video.write_text("other frames")


def test_weights_are_checked_where_they_are_found(study, system, write, states):
    system.provenance = {"net.onnx": sha256_of(weights := write("net.onnx", "weights"))}
    record = faceaudit.audit_inclusion(**study, system=system).record
    assert states(record) == {}
    weights.write_text("others")
    assert states(record) == {"net.onnx": "changed"}
    weights.unlink()
    assert states(record) == {"net.onnx": "unchecked"}
