"""Defacing a data set: what is covered, what is left out, and runs that are cut short."""

import errno
import json
import re
import shutil
import subprocess
import sys
import zipfile

import nibabel
import numpy as np
import pytest
from PIL import Image

import faceaudit
from faceaudit.compute import current
from faceaudit.files import sole_writer
from faceaudit.studies.mri.release.destination import UNFINISHED

ANAT = "sub-01/anat/sub-01"


def contents(root):
    return {p.relative_to(root).as_posix(): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def stored(path):
    return np.asarray(nibabel.load(path).dataobj)


@pytest.fixture(scope="module")
def release(tmp_path_factory, made_head, save_scan):
    """A data set with one of everything, defaced once: its folder, and the result."""
    root = tmp_path_factory.mktemp("release")
    raw, (values, affine, brain) = root / "raw", made_head
    rng = np.random.default_rng(0)
    phase = 1 + (300 * np.indices(values.shape).sum(0) + rng.integers(0, 500, values.shape)) % 4096
    moved = affine.copy()
    moved[:3, 3] += 40
    save_scan(raw / f"{ANAT}_part-mag_T1w.nii", values + 1, descrip=b"Scanned 2019-03-04")
    save_scan(raw / f"{ANAT}_part-phase_T1w.nii", phase.astype(np.int16))
    save_scan(raw / f"{ANAT}_run-2_T1w.nii", values + rng.integers(1, 30, values.shape, np.int16))
    save_scan(raw / "sourcedata/sub-01/<b>moved.nii.gz", values + 1, moved)
    save_scan(raw / "derivatives/sub-01/sub-01_mask.nii.gz", brain.astype(np.uint8))
    save_scan(raw / "sub-02/pet/sub-02_pet.nii")
    save_scan(raw / ".git/annex/original.nii")
    (raw / "sub-02/pet/sub-02_pet.json").write_text("{}")
    sidecar = {"EchoTime": 0.003, "PatientBirthDate": "1970-02-03"}
    (raw / f"{ANAT}_part-mag_T1w.json").write_text(json.dumps(sidecar))
    (raw / "README").write_text("A study.")
    Image.new("L", (4, 4)).save(raw / f"{ANAT}_photo.jpg")
    with zipfile.ZipFile(raw / "sourcedata/dicom.zip", "w") as archive:
        archive.writestr("a", "b")
    with pytest.raises(faceaudit.NotDefaced) as raised:
        faceaudit.deface(raw, root / "out", review=root / "review.html")
    return root, raised.value.result


def test_every_file_is_accounted_for_and_only_the_safe_ones_are_written(release):
    root, result = release
    written = {
        f"{ANAT}_part-mag_T1w.nii": "defaced",
        f"{ANAT}_part-phase_T1w.nii": "defaced",
        f"{ANAT}_run-2_T1w.nii": "defaced",
        "sourcedata/sub-01/<b>moved.nii.gz": "defaced",
        "derivatives/sub-01/sub-01_mask.nii.gz": "uncut",
        f"{ANAT}_part-mag_T1w.json": "scrubbed",
        "README": "copied",
    }
    assert {one.name: one.status for one in (*result.scans, *result.others)} == written | {
        "sub-02/pet/sub-02_pet.nii": "refused",
        "sub-02/pet/sub-02_pet.json": "left_out",
        "sourcedata/dicom.zip": "refused",
        f"{ANAT}_photo.jpg": "left_out",
        ".git": "left_out",
    }
    copy = contents(root / "out")
    recorded = {f"{ANAT}_{name}_T1w.json" for name in ("part-phase", "run-2")}
    assert copy.keys() == written.keys() | recorded
    sidecar = json.loads(copy[f"{ANAT}_part-mag_T1w.json"])
    assert sidecar.keys() == {"EchoTime", "DeidentificationMethod"}
    assert b"2019" not in copy[f"{ANAT}_part-mag_T1w.nii"][:352]
    assert {path.stat().st_mode & 0o077 for path in (root / "out").rglob("*.*")} == {0}
    assert (root / "out").stat().st_mode & 0o077 == 0


def test_a_subjects_scans_are_cut_alike_unless_the_head_moved(release, made_head):
    out = release[0] / "out"
    first = stored(out / f"{ANAT}_part-mag_T1w.nii") == 0
    assert first.any()
    assert np.array_equal(stored(out / f"{ANAT}_run-2_T1w.nii") == 0, first)
    assert np.array_equal(stored(out / f"{ANAT}_part-phase_T1w.nii") == 0, first)
    moved = stored(out / "sourcedata/sub-01/<b>moved.nii.gz") == 0
    assert not moved[made_head[2]].any()
    assert moved[first].mean() > 0.9


def test_what_was_written_passes_the_check(release, cli, tmp_path):
    code, printed = cli("mri", "check", release[0] / "out", "-o", tmp_path)
    assert (code, "5 pass, 0 fail, 0 unreadable" in printed) == (0, True), printed


def test_the_review_sheet_is_marked_self_contained_and_starts_with_the_doubtful(release):
    page = (release[0] / "review.html").read_text()
    assert page.count('<label><input type="checkbox">') == page.count("<img") > 0
    assert "IDENTIFIABLE" in page
    assert re.findall("<h2>(.*)</h2>", page)[0] == "sub-02/pet/sub-02_pet.nii"
    assert "&lt;b&gt;moved" in page
    assert page.count('alt="After, front"') >= 3
    assert page.count('alt="Through the ears"') >= 3
    assert "Confidence" not in page
    assert set(re.findall(r'(?:src|href)="(\w+):', page)) == {"data"}


@pytest.mark.parametrize("place", ["out/review.html", "raw/review.html", "review.nii"])
def test_the_review_sheet_stays_out_of_both_trees(place, labels_only, tmp_path):
    with pytest.raises(faceaudit.InputError, match="review sheet"):
        faceaudit.deface(labels_only, tmp_path / "out", review=tmp_path / place)
    assert list(tmp_path.iterdir()) == [labels_only]


@pytest.mark.parametrize("output", ["raw", "raw/derivatives/defaced", ".", "link/new", "joined"])
def test_the_output_and_the_input_are_kept_apart(output, labels_only, tmp_path):
    (tmp_path / "link").symlink_to(labels_only)
    (tmp_path / "joined").mkdir()
    (tmp_path / "joined" / "sub-01").symlink_to(labels_only / "sub-02")
    before = contents(labels_only)
    with pytest.raises(faceaudit.InputError, match="outside the input"):
        faceaudit.deface(labels_only, tmp_path / output)
    assert contents(labels_only) == before


def test_swapping_input_and_output_does_not_replace_the_originals(labels_only, tmp_path):
    faceaudit.deface(labels_only, tmp_path / "out")
    with pytest.raises(faceaudit.InputError, match="would be replaced"):
        faceaudit.deface(tmp_path / "out", labels_only)


def test_a_bad_number_of_workers_is_refused_before_anything_is_written(labels_only, tmp_path):
    with pytest.raises(faceaudit.InputError, match="`workers`"):
        faceaudit.deface(labels_only, tmp_path / "out", workers=0)
    assert list(tmp_path.iterdir()) == [labels_only]


def test_the_workers_that_cut_also_draw_the_review_sheet(labels_only, tmp_path):
    places = {}

    def note(step, done, total):
        places[step] = current()

    faceaudit.deface(labels_only, tmp_path / "out", review=tmp_path / "a.html", progress=note)
    assert places["Drawing"] is places["Defacing"]


@pytest.mark.usefixtures("all_cores")
def test_subjects_are_cut_in_other_processes(labels_only, mask, save_scan, tmp_path):
    for subject in ("sub-03", "sub-04"):
        save_scan(labels_only / subject / f"{subject}_mask.nii", mask)
    faceaudit.deface(labels_only, tmp_path / "out")
    assert contents(tmp_path / "out") == contents(labels_only)


def test_a_second_run_on_one_output_is_refused(labels_only, tmp_path):
    state = tmp_path / ".out.faceaudit"
    state.mkdir()
    with sole_writer(state), pytest.raises(faceaudit.InputError, match="Another run"):
        faceaudit.deface(labels_only, tmp_path / "out")


def test_only_what_changed_is_redone(labels_only, mask, save_scan, tmp_path):
    out, name = tmp_path / "out", "sub-01/sub-01_mask.nii"
    assert [faceaudit.deface(labels_only, out).resumed for _ in range(2)] == [0, 2]

    save_scan(labels_only / name, 2 * mask)
    assert faceaudit.deface(labels_only, out).resumed == 1
    (out / name).write_bytes(b"")
    assert faceaudit.deface(labels_only, out).resumed == 1
    assert stored(out / name).max() == 2

    (labels_only / name).write_bytes(b"no longer a scan")
    with pytest.raises(faceaudit.NotDefaced, match="damaged"):
        faceaudit.deface(labels_only, out)
    assert not (out / "sub-01").exists()

    shutil.rmtree(labels_only / "sub-02")
    save_scan(labels_only / name, mask)
    assert "also holds 2 files" in faceaudit.deface(labels_only, out).notes[0]


KILLED_AT_A_RENAME = """
import os, sys, faceaudit
rename = os.replace
os.replace = lambda a, b: os._exit(9) if str(b).endswith("sub-02_mask.nii") else rename(a, b)
faceaudit.deface(*sys.argv[1:])
"""


def test_a_killed_run_fails_the_check_and_resumes_to_the_same_tree(labels_only, tmp_path, cli):
    out = tmp_path / "out"
    command = [sys.executable, "-c", KILLED_AT_A_RENAME, labels_only, out]
    assert subprocess.run(command, check=False).returncode == 9
    assert not (out / "sub-02" / "sub-02_mask.nii").exists()
    code, printed = cli("mri", "check", out, "-o", tmp_path / "checked")
    assert (code, "did not finish" in printed) == (3, True)

    assert faceaudit.deface(labels_only, out).resumed == 1
    assert contents(out) == contents(labels_only)


def test_a_full_disk_stops_the_run_and_it_resumes(labels_only, tmp_path, cli, monkeypatch):
    def fill_up(pieces, draft, *_):
        draft.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    out = tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr("faceaudit.studies.mri.scans.scan.write_pieces", fill_up)
        code, printed = cli("mri", "deface", labels_only, "-o", out)
    assert (code, "No space left" in printed) == (1, True)
    assert list(contents(out)) == [UNFINISHED]
    assert cli("mri", "deface", labels_only, "-o", out)[0] == 0
    assert contents(out) == contents(labels_only)
