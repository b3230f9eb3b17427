"""An average face in place of the cut, and how a check tells it from a real one."""

import json
import shutil
import tarfile
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
from scipy import ndimage

import faceaudit
from faceaudit.simulate.head import simulate_head
from faceaudit.studies.mri.head.average import RunningAverage, fill_from, kind_of
from faceaudit.studies.mri.head.face import Placement
from faceaudit.studies.mri.head.template import fsaverage
from faceaudit.studies.mri.scans.volume import Volume


def name(number, kind="T1w"):
    return f"sub-{number:02}/anat/sub-{number:02}_{kind}.nii"


def stored(path):
    return np.asarray(nibabel.load(path, mmap=False).dataobj.get_unscaled())


def add_person(root, number):
    """A simulated head with a face and a brain of its own, stored with a slope."""
    rng = np.random.default_rng(number)
    head, brain = simulate_head(rng, voxel=3.0)
    texture = ndimage.gaussian_filter(rng.standard_normal(brain.shape), 1.5)
    values = head.values * (1 + 0.15 * texture / texture.std() * brain)
    image = nibabel.Nifti1Image((2 * values).astype(np.int16), head.affine)
    image.header.set_slope_inter(0.5, 0)
    (path := root / name(number)).parent.mkdir(parents=True)
    nibabel.save(image, path)
    return path


@pytest.fixture(scope="module")
def release(tmp_path_factory, one_process):
    """Twenty people, one of whom has a FLAIR too. Gives their folder and the run's result."""
    top = tmp_path_factory.mktemp("reface")
    first, *_ = [add_person(top / "raw", number) for number in range(20)]
    shutil.copy(first, top / "raw" / name(0, "FLAIR"))
    first.with_suffix(".json").write_text(
        '{"AnatomicalLandmarkCoordinates": {"NAS": [26, 53, 30]}}'
    )
    (top / "raw" / "dataset_description.json").write_text('{"Name": "x", "BIDSVersion": "1.9.0"}')
    return top, faceaudit.reface(top / "raw", top / "out", masks=top / "masks")


@pytest.fixture
def kept(release):
    return release[0] / ".out.faceaudit" / "averages" / "average_T1w.nii"


def test_only_the_cut_changes_and_it_holds_a_face(release):
    top, _ = release
    before, after = (stored(top / side / name(3)) for side in ("raw", "out"))
    cut = stored(top / "masks" / name(3).replace(".nii", "_defacemask.nii.gz")) > 0
    assert np.array_equal(before[~cut], after[~cut])
    assert (top / "raw" / name(3)).read_bytes()[:148] == (top / "out" / name(3)).read_bytes()[:148]
    assert np.mean(before[cut] == after[cut]) < 0.1
    assert after[cut].mean() == pytest.approx(before[cut].mean(), rel=0.2)


def test_a_kind_that_few_people_have_is_only_cut_and_the_run_says_so(release):
    top, result = release
    assert [one.name for one in result.scans if not one.is_refaced] == [name(0, "FLAIR")]
    assert any("Only cut" in note and "20 people" in note for note in result.notes)
    assert any("give away those people's faces" in note for note in result.notes)
    t1, flair = (
        json.loads((top / "out" / name(0, kind)).with_suffix(".json").read_text())
        for kind in ("T1w", "FLAIR")
    )
    assert "not the person's" in t1["DeidentificationMethod"][-1]
    assert t1["AnatomicalLandmarkCoordinates"] == {"NAS": [26, 53, 30]}
    assert flair["DeidentificationMethod"] == ["Face and ears removed by faceaudit"]


def test_the_average_outlives_arrivals_and_withdrawals(release, kept, tmp_path):
    top, _ = release
    average, copy = kept.read_bytes(), (top / "out" / name(5)).read_bytes()
    (top / "out" / name(5)).unlink()
    add_person(top / "raw", 20)
    result = faceaudit.reface(top / "raw", top / "out", participants="05,20")
    assert [one.is_refaced for one in result.scans] == [True, True]
    assert (kept.read_bytes(), (top / "out" / name(5)).read_bytes()) == (average, copy)

    kept.rename(tmp_path / "lost")
    with pytest.raises(faceaudit.InputError, match="lost or changed"):
        faceaudit.reface(top / "raw", top / "out")
    (tmp_path / "lost").rename(kept)


def test_a_given_average_is_used_in_place_of_a_kept_one(release, kept, tmp_path):
    raw, given = release[0] / "raw", tmp_path / "published_T1w.nii"
    image = nibabel.load(kept)
    values = image.get_fdata()
    nibabel.save(nibabel.Nifti1Image(ndimage.gaussian_filter(values, 0.7), image.affine), given)
    shutil.copytree(kept.parent, tmp_path / ".again.faceaudit" / "averages")
    for output in ("again", "fresh"):
        faceaudit.reface(raw, tmp_path / output, participants="05", average=given)
    again, fresh = (stored(tmp_path / output / name(5)) for output in ("again", "fresh"))
    assert np.array_equal(again, fresh)
    assert not np.array_equal(fresh, stored(release[0] / "out" / name(5)))


def test_a_real_face_fails_among_refaced_ones_whatever_its_sidecar_says(release, tmp_path):
    top, _ = release
    for number in range(1, 6):
        shutil.copytree(top / "out" / f"sub-{number:02}", tmp_path / f"sub-{number:02}")
    shutil.copy(top / "raw" / name(2), tmp_path / name(2))
    result = faceaudit.check_scans(tmp_path)
    assert result.faults["path"].to_list() == [name(2)]
    assert list(result.treatments.values()) == ["refaced", "uncut", *["refaced"] * 3]


def test_a_real_nose_in_an_average_face_fails(release, kept, tmp_path):
    image = nibabel.load(release[0] / "out" / name(4))
    values, own = image.get_fdata(), nibabel.load(release[0] / "raw" / name(4)).get_fdata()
    nose = np.s_[28:42, 66:, 22:38]
    values[nose] = own[nose]
    nibabel.save(nibabel.Nifti1Image(values, image.affine), tmp_path / "a.nii")
    assert not faceaudit.check_scans(tmp_path / "a.nii", average=kept).passed


def test_copies_of_one_real_head_do_not_vouch_for_each_other(release, tmp_path):
    for number in range(4):
        shutil.copy(release[0] / "raw" / name(1), tmp_path / f"sub-{number}_T1w.nii")
    assert faceaudit.check_scans(tmp_path).faults.height == 4


def test_one_scan_needs_the_average_for_reface_and_for_check(release, kept, cli, tmp_path):
    scan, copy = release[0] / "raw" / name(7), tmp_path / "copy.nii"
    assert "Only cut" in cli("mri", "reface", scan, "-o", tmp_path / "cut.nii")[1]
    assert "1 refaced" in cli("mri", "reface", scan, "-o", copy, "--average", kept)[1]
    check = ("mri", "check", "-o", tmp_path / "checked")
    assert cli(*check, copy)[0] == 3
    assert cli(*check, copy, "--average", kept)[0] == 0
    assert cli(*check, scan, "--average", kept)[0] == 3
    assert cli(*check, scan, "--average", scan)[0] == 2


def test_an_average_outside_mni_space_is_refused(tmp_path, save_scan, made_head):
    moved = made_head[1] + np.outer([0, 60, 0, 0], [0, 0, 0, 1])
    scan, average = save_scan(tmp_path / "a.nii"), save_scan(tmp_path / "b.nii", affine=moved)
    with pytest.raises(faceaudit.InputError, match="MNI space"):
        faceaudit.reface(scan, tmp_path / "out.nii", average=average)


@pytest.mark.parametrize(
    ("kind", "fluid_grey_white"),
    [
        ("T1w", (130, 470, 720)),
        ("T2w", (1000, 450, 320)),
        ("FLAIR", (80, 520, 400)),
        ("PDw", (750, 720, 620)),
    ],
)
def test_a_scan_with_no_bids_name_is_known_by_its_contrast(made_head, kind, fluid_grey_white):
    values, affine, brain = made_head
    values = values.copy()
    values[33:37][brain[33:37]] = 470  # The cortex between the hemispheres.
    scan = Volume(
        np.interp(values, (0, 130, 470, 720), (0, *fluid_grey_white)).astype("f4"), affine
    )
    assert kind_of(Path("a.nii"), "MR", scan, Placement(np.eye(4), fsaverage())) == kind


def test_a_voxel_needs_twenty_different_heads():
    running = RunningAverage()
    for value in (*range(1, 21), 20):
        share = np.full(running.total.shape, value, np.float32)
        share[0] = np.nan if value == 7 else value
        running.add(share)
    assert running.mean().values[:2, 0, 0].tolist() == [0, 10.5]


def test_the_fill_has_the_scans_noise_and_nothing_of_its_face(made_head):
    values, affine, _ = made_head
    placement = Placement(np.eye(4), fsaverage())
    cut, flat = placement.removed(values.shape, affine), np.full(values.shape, 1000, np.float32)
    own = np.random.default_rng(0).normal(500, 20, values.shape).astype(np.float32)
    one, other = (
        fill_from(Volume(flat, affine), Volume(scan, affine), placement, cut, b"")
        for scan in (own, np.where(cut, 3 * values, own))
    )
    assert np.array_equal(one, other)
    core = one[ndimage.binary_erosion(cut, iterations=2)]
    assert (core.mean(), core.std()) == pytest.approx((500, 20), rel=0.05)


def test_a_dicom_series_of_thick_slices_is_refaced(data, tmp_path):
    with tarfile.open(data / "heads" / "dicom" / "HFS.tar.xz") as archive:
        archive.extractall(series := tmp_path / "in", filter="data")
    average = data / "heads" / "template" / "MNI152_T1_2mmEXT.nii.gz"
    result = faceaudit.reface(series, tmp_path / "out", average=average, masks=tmp_path / "masks")
    assert result.scans[0].is_refaced
    header = pydicom.dcmread(next((tmp_path / "out").rglob("*.dcm")))
    assert "not the person's" in header.DeidentificationMethod[-1]
    assert faceaudit.check_scans(tmp_path / "out", average=average).passed
    assert not faceaudit.check_scans(tmp_path / "out").passed


def test_the_risk_audit_states_what_was_refaced(release, kept, tmp_path):
    for side in ("raw", "out"):
        for subject in ("sub-01", "sub-02"):
            shutil.copytree(release[0] / side / subject, tmp_path / side / subject)

    def audited(**more):
        given = {"system": lambda images: np.ones((len(images), 2)), "metric": "l2", **more}
        result = faceaudit.audit_mri(tmp_path / "raw", defaced=tmp_path / "out", **given)
        return result.record.scans.whole_copy

    known, unknown = audited(average=kept), audited()
    assert (known.scans, known.passes_check) == ({"refaced": 2}, True)
    assert (unknown.scans, unknown.passes_check) == ({"altered": 2}, False)
    assert known.clearance.least_mm > 3
