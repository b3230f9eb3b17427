"""The gate before release."""

import csv
import json

import nibabel
import numpy as np
import pytest
from PIL import Image

import faceaudit


def verdicts(folder):
    with (folder / "check.csv").open(encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["path", "verdict", "reason"]
    assert all(reason for _, _, reason in rows)
    return {path: verdict for path, verdict, _ in rows}


def test_a_head_with_only_its_nose_removed_fails_and_a_defaced_one_passes(data, tmp_path, cli):
    head = nibabel.as_closest_canonical(nibabel.load(data / "heads/ixi/IXI049-HH-1358_T1.nii.gz"))
    values = head.get_fdata(dtype="f4")
    tissue = np.argwhere(values > values.mean())
    tip = tissue[tissue[:, 1].argmax()]
    nose = np.linalg.norm(np.indices(values.shape).T - tip, axis=-1).T < 15
    assert values[nose].sum() > 500 * values.mean()
    tree = tmp_path / "tree"
    tree.mkdir()
    nibabel.save(nibabel.Nifti1Image(values * ~nose, head.affine), tree / "nose.nii")
    (tree / "done.nii.gz").symlink_to(data / "heads/scans/studyforrest_defaced_T1_2mm.nii.gz")

    assert cli("mri", "check", tree, "-o", tmp_path)[0] == 3
    assert verdicts(tmp_path) == {"nose.nii": "fail", "done.nii.gz": "pass"}


def test_every_place_is_searched_and_no_name_is_quoted(labels_only, mask, save_scan, tmp_path, cli):
    assert cli("mri", "check", labels_only, "-o", tmp_path)[0] == 0
    save_scan(labels_only / "sourcedata" / ".old" / "head.nii")
    save_scan(labels_only / "derivatives" / "dated.nii", mask, descrip=b"1970-02-03")
    save_scan(labels_only / "sub-01_ct.nii", mask)
    (labels_only / "=cut.nii.gz").write_bytes(b"\x1f\x8b\x08")
    (labels_only / "lost.nii").symlink_to("nowhere")
    (labels_only / "raw.tar").write_bytes(bytes(600))
    (labels_only / "born.json").write_text(json.dumps({"PatientBirthDate": "1970-02-03"}))
    (labels_only / "broken.json").write_text("{")
    (labels_only / "stimuli").mkdir()
    for name in ("render.png", "stimuli/cross.png"):
        Image.new("L", (4, 4)).save(labels_only / name)

    code, printed = cli("mri", "check", labels_only, "-o", tmp_path)
    assert code == 3
    assert verdicts(tmp_path) == {
        "sub-01/sub-01_mask.nii": "pass",
        "sub-02/sub-02_mask.nii": "pass",
        "sourcedata/.old/head.nii": "fail",
        "derivatives/dated.nii": "fail",
        "born.json": "fail",
        "sub-01_ct.nii": "pass",
        "'=cut.nii.gz": "unreadable",
        "lost.nii": "unreadable",
        "raw.tar": "unreadable",
        "broken.json": "unreadable",
        "render.png": "unreadable",
    }
    assert "3 pass, 3 fail, 5 unreadable" in printed
    assert "1970" not in printed + (tmp_path / "check.csv").read_text()


def test_a_folder_with_no_scan_is_no_pass(tmp_path, cli):
    code, printed = cli("mri", "check", tmp_path, "-o", tmp_path / "checked")
    assert (code, "no scan here" in printed) == (2, True)


def test_stray_files_that_name_people_fail_and_are_left_out(labels_only, tmp_path, cli):
    strays = {
        "participants.tsv.bak": b"participant_id\tname\nsub-01\tDoe\n",
        "key.csv": b"id,surname\nsub-01,Doe\n",
        "export.txt": "subject\tname\r\nsub-01\tDoe\r\n".encode("utf-16"),
        "sub-01/notes.txt": b"Patient: Jane Doe\n",
        "visits.xlsx": b"PK\x03\x04Doe",
        "Thumbs.db": b"\xd0\xcf\x11\xe0",
    }
    kept = {"dseg.tsv": b"index\tname\n1\tPons\n", "run_2021-03-14.log": b"Done on 2021-03-14\n"}
    for name, content in (strays | kept).items():
        (labels_only / name).write_bytes(content)
    assert cli("mri", "check", labels_only, "-o", tmp_path)[0] == 3
    assert {path for path, verdict in verdicts(tmp_path).items() if verdict != "pass"} == {*strays}

    out = tmp_path / "out"
    code, printed = cli("mri", "deface", labels_only, "-o", out)
    assert (code, printed.count("Left out"), "Doe" in printed) == (0, len(strays), False)
    assert {name for name in strays | kept if (out / name).exists()} == {*kept}
    code, printed = cli("mri", "check", out, "-o", tmp_path)
    assert (code, "run_2021-03-14.log" in printed) == (0, True)


def test_the_result_says_which_scans_were_cut(tmp_path, save_scan, mask):
    faceaudit.deface(save_scan(tmp_path / "whole.nii"), tmp_path / "cut.nii")
    save_scan(tmp_path / "brain.nii", mask)
    treatments = faceaudit.check_scans(tmp_path).treatments
    assert treatments == {"whole.nii": "uncut", "cut.nii": "cut", "brain.nii": "uncut"}


@pytest.mark.parametrize(
    ("earlier", "is_replaced"),
    [
        ("", True),
        ("\ufeffpath,verdict,reason\r\na,pass,\r\n", True),
        ("path,verdict,reason,my notes\n", False),
        ("\nmy notes\n", False),
    ],
)
def test_only_an_earlier_check_is_replaced(cli, tmp_path, earlier, is_replaced):
    mask = np.pad(np.ones((3, 3, 3), np.uint8), 5)
    nibabel.save(nibabel.Nifti1Image(mask, np.eye(4)), scan := tmp_path / "mask.nii")
    (file := tmp_path / "check.csv").write_bytes(earlier.encode())
    code, _ = cli("mri", "check", scan, "-o", tmp_path)
    assert (code != 2, file.read_bytes() != earlier.encode()) == (is_replaced, is_replaced)
