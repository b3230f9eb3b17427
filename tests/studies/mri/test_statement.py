"""The statement for a board: the verdict and the first page speak for the whole copy."""

import json
import shutil
import tarfile
from types import SimpleNamespace

import nibabel
import numpy as np
import polars as pl
import pytest
from scipy import ndimage

import faceaudit
from faceaudit.core.result import analyse
from faceaudit.simulate.head import simulate_head
from faceaudit.studies.mri.report import _clearance
from faceaudit.studies.mri.scans.scan import only_scan, open_scan
from faceaudit.studies.mri.statement import compare, gap_between, linking_fields
from faceaudit.studies.mri.verdict import Clearance


class Outline:
    name, metric, provenance = "outline", "l2", {}

    def embed(self, images):
        squares = np.array([image[::2, ::2, 0] > 0 for image in images]).reshape(-1, 15, 10, 15, 10)
        return squares.mean(axis=(2, 4)).reshape(len(images), -1)


def scan_of(root, person, kind="T1w"):
    return root / f"sub-0{person}" / "anat" / f"sub-0{person}_{kind}.nii"


@pytest.fixture(scope="module")
def released(tmp_path_factory, save_scan):
    """Five simulated people, and their defaced copy."""
    root = tmp_path_factory.mktemp("released")
    for at in range(5):
        volume, _ = simulate_head(np.random.default_rng(at), voxel=3.0)
        save_scan(scan_of(root / "raw", at), volume.values.astype(np.int16), volume.affine)
    sidecar = {"DeviceSerialNumber": "SN77", "InstitutionName": "", "EchoTime": 0.003}
    scan_of(root / "raw", 0).with_suffix(".json").write_text(json.dumps(sidecar))
    rows = "".join(f"sub-0{at}\t{61 + at}\tn/a\n" for at in range(5))
    (root / "raw" / "participants.tsv").write_text(f"participant_id\tage\tsex\n{rows}")
    faceaudit.deface(root / "raw", root / "cut")
    return root


@pytest.fixture
def trees(released, tmp_path):
    """The originals and the copy of three of them, to be spoilt."""
    others = shutil.ignore_patterns("sub-0[34]")
    return [shutil.copytree(released / n, tmp_path / n, ignore=others) for n in ("raw", "cut")]


def add_untouched(raw, cut, people):
    for at in people:
        image = nibabel.load(scan_of(raw, at))
        flair = nibabel.Nifti1Image(np.asarray(image.dataobj) * 2, image.affine)
        for root in (raw, cut):
            nibabel.save(flair, scan_of(root, at, "FLAIR"))


def test_untouched_flairs_beside_defaced_t1s_are_tried_and_recognised(released, tmp_path):
    raw, cut = (shutil.copytree(released / name, tmp_path / name) for name in ("raw", "cut"))
    add_untouched(raw, cut, range(5))
    result = faceaudit.audit_mri(raw, system=Outline(), defaced=cut, output=tmp_path / "out")
    copy = result.record.scans.whole_copy
    assert result.record.scans.verdict == "recognisable"
    assert result.record.scans.enrolled["defaced_every_view"].renders == 2 * 5 * 81
    assert (copy.scans, copy.scans_failed) == ({"cut": 5, "uncut": 5}, 5)
    assert (copy.tried_first, copy.tried_further) == ({"T1w": 5}, {"FLAIR": 5})
    assert copy.files == sum(path.is_file() for path in cut.rglob("*"))
    assert copy.linking_fields == {"age": ["age"], "device": ["DeviceSerialNumber"]}
    page = (tmp_path / "out" / "report.html").read_text()
    assert "It fails the check" in page
    assert "5 FLAIR" in page
    assert not any(text in page for text in ("sub-0", "SN77", str(tmp_path)))

    # With a good control and a test that found nothing, only a sound copy would get not_shown.
    def verdict(**changes):
        scans = result.record.scans
        update = {
            "every_view": scans.every_view.model_copy(update={"p": 0.5}),
            "whole_copy": copy.model_copy(update={"scans_failed": 0} | changes),
        }
        record = result.record.model_copy(update={"scans": scans.model_copy(update=update)})
        matched = result.variants.with_columns(pl.col("rank").clip(upper_bound=1))
        return analyse(record, result.transactions, matched).record.scans.verdict

    assert verdict() == "not_shown"
    for fault in ("scans_failed", "others_failed", "untried"):
        assert verdict(**{fault: 1}) == "uninformative"

    assert "defaced copy" in " ".join(faceaudit.forget("sub-04", tmp_path / "out").lines)
    assert faceaudit.verify(tmp_path / "out", inputs=tmp_path).passed
    scan_of(cut, 0, "FLAIR").unlink()
    assert not faceaudit.verify(tmp_path / "out", inputs=tmp_path).passed


def test_decisions_strangers_and_people_left_out_are_each_counted(trees, write):
    raw, cut = trees
    add_untouched(raw, cut, [0])
    shutil.move(cut / "sub-02" / "anat" / "sub-02_T1w.nii", cut / "stranger.nii")
    shutil.rmtree(cut / "sub-02")
    scan_of(cut, 1, "T2w").write_bytes(b"damaged")
    rows = "sub-00/anat/sub-00_FLAIR.nii,uncut,Looked\nsub-02,leave_out,Withdrew\n"
    decisions = write("decisions.csv", f"path,decision,reason\n{rows}")
    result = faceaudit.audit_mri(raw, system=Outline(), defaced=cut, decisions=decisions)
    copy = result.record.scans.whole_copy
    assert sorted(result.transactions["subject"]) == ["sub-00", "sub-01"]
    assert (copy.left_out, copy.people_left_out, copy.without_original) == (1, 1, 2)
    assert (copy.scans_decided, copy.scans_failed, copy.tried_further) == (1, 1, {"FLAIR": 1})
    assert copy.scans == {"cut": 3, "uncut": 1, "not_compared": 1}
    assert copy.untried == 2  # The stranger, and the damaged file.


@pytest.mark.parametrize("mm", [0, 15])
def test_the_distance_to_the_brain_is_measured_for_any_tool(made_head, save_scan, tmp_path, mm):
    """This tool clears all beyond a known distance, and also mirrors and rescales the grid."""
    values, affine, brain = made_head
    kept = ndimage.distance_transform_edt(~brain, 3.0) < mm if mm else ndimage.binary_erosion(brain)
    mirror = np.diag([-1.0, 1, 1, 1])
    mirror[0, 3] = len(values) - 1
    cut = save_scan(tmp_path / "cut.nii", (values * kept * 0.5)[::-1], affine @ mirror)
    change = compare(None, (only_scan(cut), only_scan(save_scan(tmp_path / "head.nii"))))
    # Muscle touches the base of this brain, so the estimate may be up to two voxels too near.
    assert max(mm - 6, 0) <= change.mm <= mm


@pytest.mark.parametrize("seed", range(8))
def test_the_gap_between_masks_is_that_of_a_distance_transform(seed):
    rng, size = np.random.default_rng(seed), np.array([0.9, 1.2, 3.0])
    field = ndimage.gaussian_filter(rng.standard_normal((30, 24, 20)), 4)
    first, second = field > np.quantile(field, 0.9), field < np.quantile(field, 0.2 + seed / 9)
    expected = ndimage.distance_transform_edt(~first, size)[second].min()
    assert gap_between(first, second, size) == pytest.approx(expected)


def test_a_dicom_uid_links_only_if_it_is_the_originals(data, copied, tmp_path):
    with tarfile.open(data / "heads" / "dicom" / "HFS.tar.xz") as archive:
        archive.extractall(tmp_path / "raw", filter="data")
    original = only_scan(tmp_path / "raw")
    copy = only_scan(copied(open_scan(original))[0])
    assert "StudyInstanceUID" in linking_fields([], {original: original})["uid"]
    kept = linking_fields([], {copy: original})
    assert "uid" not in kept
    assert kept["sex"] == ["PatientSex"]


@pytest.mark.parametrize(("mm", "shown", "warns"), [(2.6, 2, True), (7.9, 7, False)])
def test_the_page_does_not_overstate_the_gap(mm, shown, warns):
    near = Clearance(scans=1, least_mm=mm, median_mm=mm, touched=0)
    text = _clearance(SimpleNamespace(scans={"cut": 1}, clearance=near))
    assert text.startswith(f"An estimated {shown} mm; the median is {shown} mm")
    assert "true gap may be smaller" in text
    assert ("may have been reached" in text) == warns
