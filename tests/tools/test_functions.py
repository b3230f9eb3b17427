"""The tools as Python functions: they take data from memory, print nothing, and name arguments."""

import nibabel
import numpy as np
import polars as pl
import pytest
from PIL import Image

import faceaudit
from faceaudit.systems.store import open_store


@pytest.fixture(autouse=True)
def silent(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    yield
    assert capsys.readouterr() == ("", "")


class Corner:
    name, metric, provenance = "corner", "l2", {"revision": "1"}

    def embed(self, images):
        return np.array([im[0, 0] if im.any() else [np.nan] * 3 for im in images], float)


def test_embed_counts_what_it_stored_and_forget_says_what_it_erased():
    for red in (0, 1, 2):
        Image.new("RGB", (4, 4), (red, 0, 0)).save(f"{red}.png")
    manifest = pl.DataFrame({"subject": ["a", "a", "b"], "path": ["0.png", "1.png", "2.png"]})
    faceaudit.embed(manifest[1:], system=Corner(), output="store")
    done = faceaudit.embed(manifest, system=Corner(), output="store")
    assert (done.images, done.new, done.reused, done.failures) == (3, 1, 2, {"no face found": 1})
    heard = []
    assert faceaudit.forget("a", "store", log=heard.append).lines == heard
    assert heard == ["store: erased 2 images; 1 left."]
    assert open_store(done.store).vectors().tolist() == [[2, 0, 0]]
    with pytest.raises(faceaudit.InputError, match="not text"):
        faceaudit.forget(7, "store")


def test_overlap_and_check_scans_write_nothing_unless_told(tmp_path):
    people = pl.DataFrame({"name": ["Ann Lee", "Bo Ray"], "gender": ["f", "m"]})
    table = faceaudit.overlap(people, people[:1], keep="gender").table
    assert table["in_training", "gender"].rows() == [("yes", "f"), ("no", "m")]
    mask = nibabel.Nifti1Image(np.pad(np.ones((3, 3, 3), "u1"), 5), np.eye(4))
    nibabel.save(mask, "mask.nii")
    checked = faceaudit.check_scans("mask.nii")
    assert (checked.passed, checked.table["path"].to_list()) == (True, ["mask.nii"])
    assert [file.name for file in tmp_path.iterdir()] == ["mask.nii"]
    faceaudit.check_scans("mask.nii", output="checked")
    assert pl.read_csv("checked/check.csv").equals(checked.table)


def test_check_inputs_finds_a_fault_in_an_array():
    manifest = pl.DataFrame({"subject": ["a", "a"], "role": ["reference", "probe"]})
    assert faceaudit.check_inputs(manifest, embeddings=np.eye(2)).summary.startswith("1 subject:")
    with pytest.raises(faceaudit.InputError, match="3 rows"):
        faceaudit.check_inputs(manifest, embeddings=np.eye(3))


def test_an_error_names_the_argument_and_not_the_flag():
    with pytest.raises(faceaudit.InputError, match="Check `inputs`"):
        faceaudit.verify(".", inputs="absent")
