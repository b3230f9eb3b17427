"""A data set that loses scans stays valid BIDS."""

import json
import shutil
import subprocess

import nibabel as nib
import numpy as np
import pytest

import faceaudit
from faceaudit.studies.mri.release.bids import dangling, record_defacing, remove_references

KEPT = "sub-a/ses-1/anat/sub-a_ses-1_T1w.nii.gz"
ABSENT = [
    "sub-a/ses-1/anat/sub-a_ses-1_T2w.nii.gz",
    "sub-a/ses-2/anat/sub-a_ses-2_T1w.nii.gz",
    "sub-b/ses-1/anat/sub-b_ses-1_T1w.nii.gz",
]
FIELD_MAP = "sub-a/ses-1/fmap/sub-a_ses-1_fieldmap"


@pytest.fixture
def study(tmp_path):
    root = tmp_path / "study"
    image = nib.Nifti1Image(np.ones((4, 4, 4), "i2"), np.eye(4))
    image.header.set_xyzt_units("mm", "sec")
    for name in [
        KEPT,
        *ABSENT,
        f"{FIELD_MAP}.nii.gz",
        "sub-a/ses-1/fmap/sub-a_ses-1_magnitude.nii",
    ]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        nib.save(image, root / name)
        subject, session, inner = name.split("/", 2)
        table = root / subject / session / f"{subject}_{session}_scans.tsv"
        table.write_text((table.read_text() if table.exists() else "filename\n") + f"{inner}\n")
    targets = [f"bids::{KEPT}", f"bids::{ABSENT[0]}", ABSENT[1].removeprefix("sub-a/")]
    for name, text in {
        "dataset_description.json": '{"Name": "A study", "BIDSVersion": "1.10.0"}',
        "T2w.json": '{"EchoTime": 0.1}',
        "T1w.json": '{"EchoTime": 0.003}',
        "participants.tsv": "participant_id\tage\nsub-a\t30\nsub-b\t40\n",
        "sub-a/sub-a_sessions.tsv": "session_id\nses-1\nses-2\n",
        "sub-b/sub-b_sessions.tsv": "session_id\nses-1\n",
        f"{FIELD_MAP}.json": json.dumps({"Units": "Hz", "IntendedFor": targets}),
    }.items():
        (root / name).write_text(text)
    return root


def lose_scans(root):
    for name in ABSENT:
        (root / name).unlink()


def test_references_to_absent_scans_are_found_and_taken_out(study):
    assert list(dangling(study)) == []
    lose_scans(study)
    assert len(list(dangling(study))) == 4
    remove_references(study, study.rglob("*"), [study / name for name in ABSENT])
    assert list(dangling(study)) == []
    assert (study / "participants.tsv").read_text() == "participant_id\tage\nsub-a\t30\n"
    assert (study / "sub-a/sub-a_sessions.tsv").read_text() == "session_id\nses-1\n"
    assert json.loads((study / f"{FIELD_MAP}.json").read_text())["IntendedFor"] == [f"bids::{KEPT}"]
    assert [(study / n).exists() for n in ("sub-b", "T2w.json", "T1w.json")] == [False, False, True]


def test_references_that_already_led_nowhere_are_taken_out_of_the_copy_alone(study, tmp_path):
    lose_scans(study)
    (out := tmp_path / "out").mkdir()
    (out / "mine.json").write_text(mine := '{"IntendedFor": "elsewhere.nii"}')
    assert f"{FIELD_MAP}.json" in faceaudit.deface(study, out).notes[-1]
    assert json.loads((out / f"{FIELD_MAP}.json").read_text())["IntendedFor"] == [f"bids::{KEPT}"]
    assert (out / "mine.json").read_text() == mine
    assert faceaudit.check_scans(out).faults["path"].to_list() == ["mine.json"]


def test_a_scan_withdrawn_in_a_later_run_leaves_the_earlier_runs_sidecars(study, tmp_path):
    (decisions := tmp_path / "decisions.csv").write_text("path,decision,reason\n*T2w*,leave_out,x")
    faceaudit.deface(study, out := tmp_path / "out")
    faceaudit.deface(study, out, kinds="T2w", decisions=decisions)
    assert faceaudit.check_scans(out).passed
    faceaudit.deface(study, out)  # The edited sidecar is still known as ours.
    assert len(json.loads((out / f"{FIELD_MAP}.json").read_text())["IntendedFor"]) == 3


@pytest.mark.parametrize("part", ["sub-a", "sub-a/ses-1", ".."])
def test_links_hold_in_a_copy_of_part_of_a_data_set_or_of_more(study, tmp_path_factory, part):
    links = [f"bids::{KEPT}", KEPT.removeprefix("sub-a/")]
    (study / f"{FIELD_MAP}.json").write_text(json.dumps({"IntendedFor": [*links, "anat/no.nii"]}))
    faceaudit.deface((study / part).resolve(), out := tmp_path_factory.mktemp("copy") / "out")
    (sidecar,) = out.rglob("*_fieldmap.json")
    assert json.loads(sidecar.read_text())["IntendedFor"] == links
    assert faceaudit.check_scans(out).passed


def test_the_defacing_is_recorded_once(study):
    for _ in range(2):
        record_defacing(study, {study / KEPT: False})
    sidecar = json.loads((study / KEPT.replace(".nii.gz", ".json")).read_text())
    description = json.loads((study / "dataset_description.json").read_text())
    assert len(sidecar["DeidentificationMethod"]) == 1
    assert [step["Name"] for step in description["GeneratedBy"]] == ["faceaudit"]


@pytest.mark.thorough
@pytest.mark.skipif(not shutil.which("bids-validator-deno"), reason="needs bids-validator-deno")
def test_the_validator_agrees(study):
    def errors():
        command = ["bids-validator-deno", "--json", study]
        report = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
        return {one["code"] for one in report["issues"]["issues"] if one["severity"] == "error"}

    assert errors() == set()
    lose_scans(study)
    assert errors()
    remove_references(study, study.rglob("*"), [study / name for name in ABSENT])
    record_defacing(study, {study / KEPT: False})
    assert errors() == set()
