"""Defacing one scan: each fault that users of other defacers have met."""

import tarfile

import nibabel
import numpy as np
import pydicom
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

import faceaudit


def stored(path):
    return np.asarray(nibabel.load(path).dataobj.get_unscaled())


def face_of(made_head):
    """The simulated head's tissue in front of the brain and below it, by its own coordinates."""
    values, affine, _ = made_head
    _, y, z = nibabel.affines.apply_affine(affine, np.indices(values.shape).T).T
    return (values > 100) & (y > 65) & (z < -40) & (z > -100)


def test_a_real_head_keeps_its_brain_crown_and_back(data, tmp_path, cli):
    name = "IXI262-HH-1861_T1"  # Its head is pitched.
    original, copy = data / "heads" / "ixi" / f"{name}.nii.gz", tmp_path / "copy.nii.gz"
    assert cli("mri", "deface", original, "-o", copy)[0] == 0
    assert list(tmp_path.iterdir()) == [copy]

    changed = stored(original) != stored(copy)
    brain = stored(data / "heads" / "ixi-labels" / f"{name}_DLMUSE.nii.gz") > 0
    assert not changed[brain].any()
    changed &= stored(original) > stored(original).mean()
    affine = nibabel.load(copy).affine
    cut, kept = (nibabel.affines.apply_affine(affine, np.argwhere(m)) for m in (changed, brain))
    assert cut[:, 2].max() < kept[:, 2].max()
    assert cut[:, 1].min() > kept[:, 1].min()


def test_the_dim_tip_of_a_wrapped_nose_goes_and_the_neck_beside_it_stays(data, tmp_path):
    original = data / "heads" / "ixi" / "IXI165-HH-1589_T1.nii.gz"
    faceaudit.deface(original, tmp_path / "copy.nii.gz")
    before, after = (
        nibabel.as_closest_canonical(nibabel.load(file)).get_fdata()[:, :30, :60]
        for file in (original, tmp_path / "copy.nii.gz")
    )
    # Behind the neck, the tip is the only piece apart from the head that is brighter than air.
    parts, _ = ndimage.label(before > 0.3 * np.percentile(before, 99))
    head = parts == np.bincount(parts[parts > 0]).argmax()
    tip = (parts > 0) & ~head & (np.arange(30) < 6)[:, None]
    assert tip.sum() >= 15
    assert not after[tip].any()
    head[:12] = head[-12:] = False  # The rims of the ears reach as far back.
    assert np.array_equal(before[head], after[head])


def test_a_tilted_head_loses_its_face_and_keeps_its_brain(made_head, save_scan, tmp_path):
    _, affine, brain = made_head
    tilt = np.eye(4)
    tilt[:3, :3] = Rotation.from_euler("xz", [25, 12], degrees=True).as_matrix()
    scan = save_scan(tmp_path / "tilted.nii", affine=tilt @ affine)
    faceaudit.deface(scan, tmp_path / "out")

    copy = stored(tmp_path / "out" / "tilted.nii")
    assert face_of(made_head).sum() > 500
    assert not copy[face_of(made_head)].any()
    assert np.array_equal(copy[brain], made_head[0][brain])


def test_every_frame_is_cut_and_type_scaling_and_size_stay(made_head, tmp_path):
    values, affine, brain = made_head
    frames = np.stack([values, values // 2], axis=-1)
    image = nibabel.Nifti1Image(frames, affine)
    image.header.set_slope_inter(0.37, 0)
    scan, copy = tmp_path / "4d.nii", tmp_path / "copy.nii"
    nibabel.save(image, scan)
    content = scan.read_bytes()
    faceaudit.deface(scan, copy)

    assert scan.read_bytes() == content
    assert copy.read_bytes()[:352] == content[:352]
    assert copy.stat().st_size == len(content)
    assert not stored(copy)[face_of(made_head)].any()
    assert np.array_equal(stored(copy)[brain], frames[brain])


@pytest.mark.parametrize("gain", [0.1, -1])
def test_a_face_that_is_dim_or_negated_is_cut_all_the_same(gain, made_head, save_scan, tmp_path):
    values, affine, brain = made_head
    _, y, z = nibabel.affines.apply_affine(affine, np.indices(values.shape).T).T
    faint = np.where((y > 50) & (z < -25) & ~brain, values * gain, values).astype(np.int16)
    copy = stored(faceaudit.deface(save_scan(tmp_path / "a.nii", faint), tmp_path / "out").output)
    assert len(np.unique(copy[face_of(made_head)])) == 1
    assert np.array_equal(copy[brain], values[brain])


def test_a_head_that_cannot_be_placed_is_not_written(made_head, save_scan, tmp_path, cli):
    # Shuffled slices have a head's values and no head's shape.
    rng = np.random.default_rng(0)
    values = rng.permutation(rng.permutation(made_head[0], axis=1), axis=2)
    scan = save_scan(tmp_path / "scan.nii", values)
    code, printed = cli("mri", "deface", scan, "-o", tmp_path / "copy.nii")
    assert code == 3
    assert "Not written: scan.nii" in printed
    assert "noise" not in printed
    assert list(tmp_path.iterdir()) == [scan]


def test_a_uniform_image_is_cut_alone_or_with_its_inversion(data, save_scan, tmp_path, cli):
    """MP2RAGE, simulated from a real head as Marques and others (2010) combine its inversions."""
    name, rng = "IXI329-HH-1908_T1", np.random.default_rng(0)
    head = nibabel.load(data / "heads" / "ixi" / f"{name}.nii.gz")
    brain = stored(data / "heads" / "ixi-labels" / f"{name}_DLMUSE.nii.gz") > 0
    t1 = head.get_fdata() / np.percentile(head.get_fdata()[brain], 95)
    density = (4 * t1 - 0.3).clip(0, 1)
    first, second = (
        signal + rng.normal(0, 0.03, t1.shape) + 1j * rng.normal(0, 0.03, t1.shape)
        for signal in (density * (1.8 * t1 - 1.3).clip(-1, 1), density)
    )
    ratio = (first.conj() * second).real / (abs(first) ** 2 + abs(second) ** 2)
    uniform = (1 + 4094 * (ratio + 0.5)).astype(np.int16)
    raw, out = tmp_path / "raw", tmp_path / "out"
    alone = save_scan(raw / "sub-01_UNIT1.nii", uniform, head.affine)

    assert cli("mri", "deface", alone, "-o", tmp_path / "alone.nii")[0] == 0
    assert (stored(tmp_path / "alone.nii") == uniform)[brain].all()

    save_scan(
        raw / "sub-01_inv-2_MP2RAGE.nii", (1 + 999 * abs(second)).astype(np.int16), head.affine
    )
    assert cli("mri", "deface", raw, "-o", out)[0] == 0
    cut = stored(out / alone.name) != uniform
    assert np.array_equal(cut, stored(out / "sub-01_inv-2_MP2RAGE.nii") == 0)
    assert not cut[brain].any()
    assert cli("mri", "check", out, "-o", tmp_path / "checked")[0] == 0


def test_pet_alone_is_refused_with_a_way_on(save_scan, tmp_path, cli):
    scan = save_scan(tmp_path / "sub-01_pet.nii")
    code, printed = cli("mri", "deface", scan, "-o", tmp_path / "copy.nii")
    assert (code, "PET" in printed, "--cut-like" in printed) == (3, True, True)
    assert list(tmp_path.iterdir()) == [scan]


@pytest.mark.parametrize("output", ["in/scan.nii", "in", "link/scan.nii", "hard.nii", "scan.mgz"])
def test_the_input_is_never_the_output(output, save_scan, tmp_path):
    scan = save_scan(tmp_path / "in" / "scan.nii")
    (tmp_path / "link").symlink_to(scan.parent)
    (tmp_path / "hard.nii").hardlink_to(scan)
    content = scan.read_bytes()
    with pytest.raises(faceaudit.InputError, match=r"input itself|keeps the format"):
        faceaudit.deface(scan, tmp_path / output)
    assert scan.read_bytes() == content


@pytest.mark.parametrize("stem", ["b", "İ.1"])  # In lower case, İ is two characters.
def test_a_pair_stays_a_pair(stem, made_head, mask, tmp_path):
    nibabel.save(nibabel.Nifti1Pair(mask, made_head[1]), tmp_path / "a.img")
    faceaudit.deface(tmp_path / "a.img", tmp_path / f"{stem}.img")
    assert np.array_equal(stored(tmp_path / f"{stem}.hdr"), mask)


def test_a_series_gets_new_uids_that_repeat_and_no_key_lies_in_the_copy(data, tmp_path, cli):
    with tarfile.open(data / "heads" / "dicom" / "HFS.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    names = sorted(path.name for path in (tmp_path / "HFS").iterdir())
    result = faceaudit.deface(tmp_path / "HFS", tmp_path / "a")
    faceaudit.deface(tmp_path / "HFS" / names[0], tmp_path / "b")

    assert [outcome.status for outcome in result.scans] == ["defaced"]
    assert sorted(path.name for path in (tmp_path / "a").iterdir()) == names
    old, new = ([pydicom.dcmread(tmp_path / f / name) for name in names] for f in ("HFS", "a"))
    for key, count in {"SOPInstanceUID": len(names), "SeriesInstanceUID": 1}.items():
        uids = {one.get(key) for one in new}
        assert len(uids) == count
        assert not uids & {one.get(key) for one in old}
    assert any(a.PixelData != b.PixelData for a, b in zip(old, new, strict=True))
    for name in names:
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()
    assert cli("mri", "check", tmp_path / "a", "-o", tmp_path / "checked")[0] == 0
