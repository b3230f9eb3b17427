"""Siemens mosaics, and the objects without pixels that Philips puts in a series."""

import gzip
import struct
import subprocess
from pathlib import Path

import dcm2niix
import nibabel
import numpy as np
import pytest
from pydicom import dcmread, uid

import faceaudit
from faceaudit.errors import InputError


def sample():
    """nibabel's mosaic, which has 48 slices in 7 x 7 tiles."""
    path = Path(nibabel.__file__).parent / "nicom/tests/data/siemens_dwi_0.dcm.gz"
    with gzip.open(path) as stream:
        return dcmread(stream)


def mosaics(folder, slices, spacing=(2, 3), gap=3, frames=2, is_reversed=False, spare=0):
    folder.mkdir()
    _, rows, columns = slices.shape
    tiles = np.concatenate([slices, spare * slices[:1]]).reshape(7, 7, rows, columns)
    for frame in range(frames):
        image = sample()
        picture = tiles.swapaxes(1, 2).reshape(7 * rows, -1).astype("u2")
        image.set_pixel_data(picture, "MONOCHROME2", 16)
        image.PixelSpacing, image.SpacingBetweenSlices = list(spacing), gap
        image.SliceThickness, image.InstanceNumber = gap, frame + 1
        image.AcquisitionNumber = frame + 1
        if is_reversed:
            csa = bytearray(image[0x29, 0x1010].value)
            at = csa.index(b"SliceNormalVector") + 84
            for _ in range(3):
                (length,) = struct.unpack_from("<i", csa, at + 4)
                value = -float(csa[at + 16 : at + 16 + length].strip(b"\0"))
                csa[at + 16 : at + 16 + length] = f"{value:.6f}".encode().ljust(length, b"\0")
                at += 16 + -(-length // 4) * 4
            image[0x29, 0x1010].value = bytes(csa)
        image.save_as(folder / f"{frame}.dcm", enforce_file_format=True)
    return folder


def converted(folder):
    """The first frame as dcm2niix reads it, in RAS order."""
    (out := folder.with_name(f"{folder.name}-nifti")).mkdir()
    subprocess.run([dcm2niix.bin, "-f", "a", "-o", out, folder], check=True, capture_output=True)
    image = nibabel.as_closest_canonical(nibabel.load(out / "a.nii"))
    return image.get_fdata().reshape(*image.shape[:3], -1)[..., 0], image.affine


@pytest.mark.parametrize("is_reversed", [False, True])
def test_a_mosaic_is_the_volume_that_dcm2niix_makes(tmp_path, opened, is_reversed):
    slices = np.random.default_rng(0).integers(1, 999, (48, 10, 10))
    slices[:, [0, -1]] = slices[:, :, [0, -1]] = 0
    scan = opened(mosaics(tmp_path / "in", slices, is_reversed=is_reversed))
    ours = nibabel.as_closest_canonical(nibabel.Nifti1Image(scan.volume().values, scan.affine))
    values, affine = converted(tmp_path / "in")
    assert scan.frames == 2
    np.testing.assert_array_equal(ours.get_fdata(), values)
    np.testing.assert_allclose(ours.affine, affine, atol=0.01)


def test_a_mosaic_of_a_head_is_cut_and_still_converts(made_head, tmp_path):
    values, _, brain = made_head
    slices, brain = (
        np.pad(part, [(0, 0), (0, 0), (96, 0)])[::-1, ::-1, -96::2].T for part in (values, brain)
    )
    raw, out = mosaics(tmp_path / "in", slices, (3, 3), 6), tmp_path / "out"
    assert "tissue where a face" in faceaudit.check_scans(raw).faults["reason"][0]
    assert [scan.status for scan in faceaudit.deface(raw, out).scans] == ["defaced"]
    assert faceaudit.check_scans(out).passed
    (before, affine), (after, same) = converted(raw), converted(out)
    np.testing.assert_array_equal(affine, same)
    assert (before != after).sum() > 1000
    assert (before == after)[brain.T[::-1, ::-1]].all()
    np.testing.assert_array_equal(*(dcmread(path).pixel_array for path in out.iterdir()))


def test_a_mosaic_with_a_picture_in_a_spare_tile_is_refused(tmp_path, opened):
    slices = np.random.default_rng(0).integers(1, 999, (48, 10, 10))
    with pytest.raises(InputError, match="more slices than"):
        opened(mosaics(tmp_path / "in", slices, spare=1)).volume()


@pytest.mark.parametrize(
    "kind",
    [
        uid.RawDataStorage,
        uid.MRSpectroscopyStorage,
        uid.GrayscaleSoftcopyPresentationStateStorage,
        "1.3.46.670589.11.0.0.12.2",
    ],
)
def test_an_object_with_rows_and_no_pixels_is_left_out_of_its_series(tmp_path, kind):
    raw = mosaics(tmp_path / "in", np.pad(np.ones((2, 2, 2)), [(23, 23), (4, 4), (4, 4)]))
    other = dcmread(raw / "0.dcm")
    del other.PixelData, other.BitsAllocated
    other.SOPClassUID = other.file_meta.MediaStorageSOPClassUID = kind
    other.save_as(raw / "XX_0001")
    (decisions := tmp_path / "d.csv").write_text("path,decision,reason\nXX_0001,pass,Seen")
    result = faceaudit.deface(raw, out := tmp_path / "out", decisions=decisions)
    assert [one.status for one in (*result.scans, *result.others)] == ["uncut", "left_out"]
    assert sorted(path.name for path in out.iterdir()) == ["0.dcm", "1.dcm"]
    assert faceaudit.check_scans(out).passed
