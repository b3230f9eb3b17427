"""Nothing is lost, a person can always finish, and a study keeps what it needs."""

import json
from datetime import datetime

import nibabel
import numpy as np
import pytest
from PIL import Image

import faceaudit


def stored(path):
    return np.asarray(nibabel.load(path).dataobj)


def table(path, *rows):
    path.write_text("\n".join(["Path,Decision,Reason,Using", *rows]))
    return path


@pytest.mark.parametrize("output", ["b", "b/T1.nii"])
@pytest.mark.parametrize("pair", [False, True])
def test_another_scan_of_the_same_name_is_not_replaced(output, pair, mask, tmp_path):
    ending, kind = (".img", nibabel.Nifti1Pair) if pair else (".nii", nibabel.Nifti1Image)
    a, b = (tmp_path / folder / f"T1{ending}" for folder in "ab")
    for path, values in ((a, mask), (b, 2 * mask)):
        path.parent.mkdir()
        nibabel.save(kind(values, np.eye(4)), path)
    output = tmp_path / output.replace(".nii", ending)
    with pytest.raises(faceaudit.InputError, match="would be replaced"):
        faceaudit.deface(a, output)
    assert stored(b).max() == 2
    for file in b.parent.iterdir():
        file.unlink()
    for _ in range(2):
        faceaudit.deface(a, output)
    assert len(list(b.parent.iterdir())) == 1 + pair


@pytest.mark.parametrize(
    "name", ["out/sub-01/sub-01_mask.json", "masks/sub-01/sub-01_mask_defacemask.nii.gz", "a.html"]
)
def test_what_someone_wrote_after_a_run_is_not_replaced(name, labels_only, tmp_path):
    options = {"masks": tmp_path / "masks", "participants": "01"}
    faceaudit.deface(labels_only, tmp_path / "out", **options)
    (mine := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    mine.write_text("Mine")
    with pytest.raises(faceaudit.InputError, match="would be replaced"):
        faceaudit.deface(labels_only, tmp_path / "out", review=tmp_path / "a.html", **options)
    assert mine.read_text() == "Mine"


def test_a_check_does_not_replace_a_table_of_decisions(labels_only, tmp_path):
    mine = table(tmp_path / "check.csv", "a.png,pass,Seen")
    with pytest.raises(faceaudit.InputError, match="would be replaced"):
        faceaudit.check_scans(labels_only, output=tmp_path, decisions=mine)


def test_pet_takes_the_cut_of_its_session_unless_the_head_moved(made_head, save_scan, tmp_path):
    values, affine, brain = made_head
    raw, out = tmp_path / "raw", tmp_path / "out"
    uptake = (1 + values // 4 + 500 * brain).astype(np.int16)
    save_scan(raw / "sub-01/anat/sub-01_T1w.nii")
    save_scan(raw / (still := "sub-01/pet/sub-01_run-1_pet.nii"), uptake)
    shift = nibabel.affines.from_matvec(np.eye(3), [0, 25, 0])
    save_scan(raw / (moved := "sub-01/pet/sub-01_run-2_pet.nii"), uptake, shift @ affine)
    (raw / "sub-01/sub-01_scans.tsv").write_text(f"filename\n{still[7:]}\n{moved[7:]}\n")
    with pytest.raises(faceaudit.NotDefaced) as raised:
        faceaudit.deface(raw, out, masks=tmp_path / "masks")

    assert [one.name for one in raised.value.result.having("refused")] == [moved]
    assert "run-2" not in (out / "sub-01/sub-01_scans.tsv").read_text()
    removed = stored(tmp_path / "masks" / still.replace(".nii", "_defacemask.nii.gz")) == 1
    assert np.array_equal(removed, stored(out / still) != uptake)
    assert not removed[brain].any()
    assert faceaudit.check_scans(out).passed


def test_a_person_finishes_with_another_scan_or_a_mask(made_head, save_scan, tmp_path):
    values, _, brain = made_head
    pet, t1 = save_scan(tmp_path / "a_pet.nii", values + 1), save_scan(tmp_path / "t1.nii")
    faceaudit.deface(pet, tmp_path / "like.nii", cut_like=t1, masks=tmp_path)
    region = tmp_path / "a_pet_defacemask.nii.gz"
    turned = nibabel.load(region).as_reoriented([[1, -1], [2, 1], [0, -1]])
    nibabel.save(turned, tmp_path / "turned.nii")
    faceaudit.deface(pet, copy := tmp_path / "out" / pet.name, mask=tmp_path / "turned.nii")

    assert np.array_equal(stored(copy), stored(tmp_path / "like.nii"))
    assert np.array_equal(stored(copy) != values + 1, stored(region) == 1)
    assert np.array_equal(stored(copy)[brain], values[brain] + 1)
    decisions = table(tmp_path / "d.csv", "a_pet.nii,mask,Drawn,turned.nii")
    assert not faceaudit.check_scans(copy).passed
    assert not faceaudit.check_scans(pet, decisions=decisions).passed
    assert faceaudit.check_scans(copy, decisions=decisions).passed
    inverse = save_scan(tmp_path / "inverse.nii", 1 - stored(region))
    with pytest.raises(faceaudit.InputError, match="into the brain"):
        faceaudit.deface(pet, tmp_path / "lost.nii", mask=inverse)


def test_decisions_pass_files_but_never_a_header(labels_only, mask, save_scan, tmp_path):
    out = tmp_path / "out"
    save_scan(labels_only / "a_pet.nii", mask, descrip=b"1970-02-03")
    (labels_only / "born.json").write_text(json.dumps({"PatientBirthDate": "1970-02-03"}))
    Image.new("L", (4, 4)).save(labels_only / "plot.png")
    rows = ["./a_pet.nii,Keep,Seen", "born.json,OK,Seen", ".\\plot.png,pass,A plot"]
    decisions = table(tmp_path / "d.csv", *rows, "sub-02/,Leave out,Withdrew", "typo,pass,Seen")
    (note,) = faceaudit.deface(labels_only, out, decisions=decisions).notes

    assert "row 6, typo" in note
    assert [(out / name).exists() for name in ("plot.png", "sub-02")] == [True, False]
    assert b"1970" not in (out / "a_pet.nii").read_bytes() + (out / "born.json").read_bytes()
    assert faceaudit.check_scans(out, decisions=decisions).passed
    faults = faceaudit.check_scans(labels_only, decisions=decisions).faults["path"]
    assert {path.partition("/")[0] for path in faults} == {"a_pet.nii", "born.json", "sub-02"}


@pytest.mark.parametrize(
    ("row", "fault"),
    [("a,maybe,Seen", "not a decision"), ("a,pass,", "reason is empty"), ("a,mask,Seen", "a file")],
)
def test_a_bad_decision_is_refused_by_its_row(row, fault, labels_only, tmp_path):
    with pytest.raises(faceaudit.InputError, match=f"row 2: .*{fault}"):
        faceaudit.deface(labels_only, tmp_path / "out", decisions=table(tmp_path / "d.csv", row))
    assert not (tmp_path / "out").exists()


def test_shifted_dates_keep_their_intervals_from_run_to_run(labels_only, tmp_path):
    out, study = tmp_path / "out", tmp_path / "study.toml"
    study.write_text('shift-dates = true\nclear = ["Type"]')

    def shifted(subject, date):
        name = f"{subject}/{subject}_scans.tsv"
        (labels_only / name).write_text(f"filename\tacq_time\n{subject}_mask.nii\t{date}\n")
        faceaudit.deface(labels_only, out, study=study, participants=subject)
        return datetime.fromisoformat((out / name).read_text().split()[-1])

    first, later = (shifted("sub-01", f"{year}-03-04T10:00:00") for year in (2021, 2022))
    assert ((later - first).days, later.year <= 1925) == (365, True)
    assert not (out / "sub-02").exists()
    assert "Type" not in (out / "sub-01/sub-01_mask.json").read_text()
    assert faceaudit.check_scans(out, study=study).passed


def test_a_name_from_one_header_is_sought_in_all_text(labels_only, tmp_path):
    (labels_only / "sub-01/sub-01_mask.json").write_text('{"PatientName": "Quillfeather^Ada"}')
    (labels_only / "sub-02/notes.txt").write_text("Came with Ada Quillfeather.")
    assert "sub-02/notes.txt" in faceaudit.check_scans(labels_only).faults["path"]
    faceaudit.deface(labels_only, tmp_path / "out", participants=["sub-02"])
    assert {path.suffix for path in (tmp_path / "out").rglob("*.*")} == {".nii", ".json"}
