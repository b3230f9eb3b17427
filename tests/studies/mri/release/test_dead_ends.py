"""Ordinary files that a release must get through, and the faces that must not go with them."""

import nibabel
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

import faceaudit
from faceaudit.studies.mri.head.examination import examine, why_faceless
from faceaudit.studies.mri.head.registration import after_movement
from faceaudit.studies.mri.head.template import load_template
from faceaudit.studies.mri.scans.volume import Volume

KEY = "MD5E-s9--0123456789abcdef0123456789abcdef.nii.gz"
POINTERS = {
    f"/annex/objects/{KEY}\n": "git annex get",
    f"../../.git/annex/objects/Xx/Yy/{KEY}/{KEY}": "git annex get",
    f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 9\n": "git lfs pull",
    None: "git annex get",
}


def outcomes(*args, **options):
    try:
        result = faceaudit.deface(*args, **options)
    except faceaudit.NotDefaced as error:
        result = error.result
    return {one.name: one for one in (*result.scans, *result.others)}


def table(path, *rows):
    path.write_text("\n".join(["path,decision,reason,using", *rows]))
    return path


def volume(values, affine):
    return Volume(np.ascontiguousarray(values, np.float32), affine)


def slab(values, affine, axis, start, count):
    affine = affine.copy()
    affine[:, 3] += start * affine[:, axis]
    return values.take(range(start, start + count), axis), affine


def clusters(brain):
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=brain.shape), 1.5)
    field /= field.std()
    return (field * brain * (abs(field) > 2)).astype(np.float32)


@pytest.fixture(scope="module")
def ixi(data):
    def read(number):
        head, labels = (
            nibabel.load(sorted((data / "heads" / folder).iterdir())[number])
            for folder in ("ixi", "ixi-labels")
        )
        return head.get_fdata(dtype=np.float32), head.affine, np.asarray(labels.dataobj) > 0

    return read


@pytest.mark.parametrize("text", POINTERS)
def test_a_file_that_was_not_fetched_says_how_to_fetch_it(text, labels_only, tmp_path):
    names = ["a.nii.gz", "b.dcm", "c.mgz", "IM0001", "d.json"]
    for path in (labels_only / name for name in names):
        path.write_text(text) if text else path.symlink_to(f".git/annex/objects/{KEY}")
    found = outcomes(labels_only, tmp_path / "out")
    faults = dict(faceaudit.check_scans(labels_only).faults.select("path", "reason").rows())
    for name in names:
        assert (found[name].status, POINTERS[text] in found[name].fix) == ("refused", True)
        assert POINTERS[text] in faults[name]


def test_maps_and_brains_pass_by_their_voxels_and_heads_do_not(made_head, save_scan, tmp_path):
    values, affine, brain = made_head
    raw, out = tmp_path / "raw", tmp_path / "out"
    save_scan(raw / "a/T1w.nii", clusters(brain))
    save_scan(raw / "b/brain_pet.nii", values * brain)
    heads = {
        "c/statmap.nii": values,
        "d/brain_pet.nii": values * (values > values.mean() / 2),
        "e/statmap_pet.nii": clusters(values > values.mean() / 2),
    }
    for name, head in heads.items():
        save_scan(raw / name, head)
    small = np.diag([0.5, 0.5, 0.5, 1]) @ affine
    save_scan(raw / "f/small_pet.nii", heads["d/brain_pet.nii"], small)
    statuses = [one.status for one in outcomes(raw, out).values()]
    assert statuses == ["uncut", "uncut", "defaced", "refused", "refused", "refused"]
    assert faceaudit.check_scans(out).passed
    assert [*faceaudit.check_scans(raw).faults["path"]] == [*heads, "f/small_pet.nii"]


def test_a_map_in_scanner_space_passes_beside_its_head(made_head, save_scan, tmp_path):
    _, affine, brain = made_head
    moved = nibabel.affines.from_matvec(np.eye(3), [0, 40, 50]) @ affine
    scan = save_scan(tmp_path / "raw/z.nii", clusters(brain), moved)
    assert not faceaudit.check_scans(scan).passed
    save_scan(tmp_path / "raw/t1.nii", affine=moved)
    assert outcomes(tmp_path / "raw", tmp_path / "out")["z.nii"].is_written
    assert faceaudit.check_scans(tmp_path / "out").passed


@pytest.mark.parametrize("skin", [1, 0.15])
def test_a_slab_passes_above_the_brow_and_nowhere_on_the_face(ixi, skin):
    values, affine, brain = ixi(6)
    template = load_template(None)
    marks = examine(volume(values, affine), template).placement.landmarks()
    eye, _, nose, mouth, _ = nibabel.affines.apply_affine(np.linalg.inv(affine), marks).astype(int)
    values = ndimage.gaussian_filter(np.where(brain, values, skin * values), 0.7)
    assert why_faceless(volume(*slab(values, affine, 1, eye[1] + 22, 14)), template, [])
    faces = [slab(values, affine, 1, at, 14) for at in range(max(mouth[1] - 7, 0), eye[1], 3)]
    faces += [slab(values, affine, 0, 0, nose[0] + 25), slab(values, affine, 2, nose[2] - 7, 14)]
    faces += [(values[::2, ::2, ::2], affine @ np.diag([2, 2, 2, 1]))]
    for face in faces:
        assert why_faceless(volume(*face), template, []) is None


def test_a_slab_that_the_cut_misses_passes_beside_its_head(ixi, save_scan, tmp_path):
    values, affine, brain = ixi(8)
    save_scan(tmp_path / "raw/t1.nii", values, affine)
    start = int(ndimage.center_of_mass(brain)[1]) + 10
    save_scan(tmp_path / "raw/bold.nii", *slab(values, affine, 1, start, 15))
    faceaudit.deface(tmp_path / "raw", tmp_path / "out")
    assert faceaudit.check_scans(tmp_path / "out").passed


def test_a_scan_that_moved_takes_its_sessions_placement(ixi, save_scan, tmp_path):
    values, affine, brain = ixi(8)
    centre = nibabel.affines.apply_affine(affine, ndimage.center_of_mass(brain))
    turn = Rotation.from_euler("x", 6, degrees=True).as_matrix()
    moved = nibabel.affines.from_matvec(turn, centre - turn @ centre + (2, 4, 7)) @ affine
    mean = values[brain].mean()
    flair = np.where(brain, mean * np.exp(-(((values / mean - 0.85) / 0.5) ** 2)), 0.4 * values) + 1
    start = int(ndimage.center_of_mass(brain)[1]) - 22
    flair, moved = slab(flair, moved, 1, start, 24)
    raw, out = tmp_path / "raw", tmp_path / "out"
    save_scan(raw / "t1.nii", values, affine)
    save_scan(raw / "flair.nii", flair, moved)
    assert "movement" in outcomes(raw, out)["flair.nii"].reason

    cut = nibabel.load(out / "flair.nii").get_fdata() == 0
    placement = examine(volume(values, affine), load_template(None)).placement
    right = placement.removed(values.shape, affine)[:, start : start + 24]
    assert (cut & right).sum() > 0.97 * (cut | right).sum()
    assert not (cut & brain[:, start : start + 24]).any()
    assert faceaudit.check_scans(out).passed
    (out / "flair.nii").write_bytes((raw / "flair.nii").read_bytes())
    assert not faceaudit.check_scans(out).passed

    other, where, its_brain = ixi(6)
    where = where.copy()
    where[:3, 3] += centre - nibabel.affines.apply_affine(where, ndimage.center_of_mass(its_brain))
    assert after_movement(volume(other, where), volume(values, affine), placement) is None


def test_the_narrowest_decision_wins_and_a_withdrawal_stands(labels_only, tmp_path):
    for name in ("sub-01/a.png", "sub-01/b.png", "sub-01/qc/c.png", "sub-02/a.png", "d[1].png"):
        (labels_only / name).parent.mkdir(exist_ok=True)
        (labels_only / name).write_bytes(b"\x89PNG")
    rows = ["**/*.png,pass,Plots", "sub-01/b.png,leave_out,A face", "sub-0?/qc,leave_out,Faces"]
    rows += ["sub-02,leave_out,Withdrew", "*.svg,pass,Plots"]
    decisions = table(tmp_path / "d.csv", *rows)
    result = faceaudit.deface(labels_only, out := tmp_path / "out", decisions=decisions)
    assert {p.relative_to(out).as_posix() for p in out.rglob("*.png")} == {
        "sub-01/a.png",
        "d[1].png",
    }
    assert "row 6, *.svg" in result.notes[0]
    assert faceaudit.check_scans(out, decisions=decisions).passed

    table(decisions, "sub-01,leave_out,Unsure", "sub-01/qc/*.png,pass,Plots")
    assert outcomes(labels_only, tmp_path / "b", decisions=decisions)["sub-01/qc/c.png"].is_written
    table(decisions, "sub-01,pass,Seen", "*_mask.nii,uncut,Seen")
    with pytest.raises(faceaudit.InputError, match="row 3: An earlier row"):
        faceaudit.deface(labels_only, tmp_path / "c", decisions=decisions)


def test_a_folders_decision_passes_no_face_or_name_that_is_found(mask, save_scan, tmp_path):
    raw, decisions = tmp_path / "raw", table(tmp_path / "d.csv", "maps,uncut,All are maps")
    save_scan(raw / "maps/head.nii")
    save_scan(raw / "maps/x/a_pet.nii", mask)
    (raw / "maps/log.txt").write_text("PatientName: Doe^Jane")
    found = outcomes(raw, tmp_path / "out", decisions=decisions)
    assert [one.status for one in found.values()] == ["defaced", "uncut", "left_out"]
    faults = faceaudit.check_scans(raw, decisions=decisions).faults["path"]
    assert [*faults] == ["maps/head.nii", "maps/log.txt"]


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("skin", [0.1, 0.3])
def test_a_coarse_epi_of_a_whole_head_does_not_pass(ixi, save_scan, tmp_path, skin, is_masked):
    values, affine, brain = ixi(8)
    mean = values[brain].mean()
    epi = np.where(brain, (1.9 * mean - values).clip(0.3 * mean), skin * values)
    epi = ndimage.gaussian_filter(epi, 0.8) * (values > 0.15 * mean * is_masked)
    scan = save_scan(tmp_path / "statmap.nii", epi[::2, ::2, ::2], affine @ np.diag([2, 2, 2, 1]))
    assert not faceaudit.check_scans(scan).passed
