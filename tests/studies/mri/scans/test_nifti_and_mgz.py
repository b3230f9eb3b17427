import gzip
import struct

import nibabel as nib
import numpy as np
import pytest

from faceaudit.errors import InputError
from faceaudit.studies.mri.formats import holds_images
from faceaudit.studies.mri.scans.scan import find_scans

FORMATS = [
    "anatomical.nii",
    "derived_4d.nii.gz",
    "derived_LIA.mgz",
    "derived_nifti2.nii.gz",
    "derived_qform_only.nii.gz",
    "derived_slope_inter.nii.gz",
    "example4d.nii.gz",
]
OBLIQUE = np.array([[0, 0.6, -2.4, 9], [-1, 0, 0, 5], [0, 0.8, 1.8, -7], [0, 0, 0, 1]])


def block(dtype="i2"):
    values = np.zeros((12, 14, 16), dtype)
    values[3:9, 3:11, 3:13] = np.random.default_rng(0).integers(50, 120, (6, 8, 10))
    return values


def saved(path, values=None, extension=None, **fields):
    image = nib.Nifti1Image(block() if values is None else values, OBLIQUE)
    if extension:
        image.header.extensions.append(nib.nifti1.Nifti1Extension(*extension))
    nib.save(image, path)
    if fields:  # Past nibabel's writer, which mends headers.
        content = path.read_bytes()
        header = nib.Nifti1Header(content[:348])
        for field, value in fields.items():
            header[field] = value
        path.write_bytes(header.binaryblock + content[348:])
    return path


def stored(path):
    return nib.load(path).dataobj.get_unscaled()


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_reads_as_in_nibabel(data, opened, name):
    path = data / "heads" / "formats" / name
    scan, image = opened(path), nib.load(path)
    expected = image.get_fdata().reshape(*image.shape[:3], -1)
    assert (*scan.shape, scan.frames) == expected.shape
    np.testing.assert_allclose(scan.affine, image.affine, atol=1e-4)
    air = image.dataobj.inter
    np.testing.assert_allclose(scan.volume().values, np.abs(expected - air).max(3), atol=1e-2)


@pytest.mark.parametrize("name", FORMATS)
def test_a_copy_changes_only_the_masked_values(data, opened, copied, name):
    path = data / "heads" / "formats" / name
    scan = opened(path)
    removed = np.zeros(scan.shape, bool)
    removed[: scan.shape[0] // 2, 5:, : scan.shape[2] // 3] = True
    (copy,) = copied(scan, removed)
    np.testing.assert_array_equal(stored(copy)[~removed], stored(path)[~removed])
    assert stored(path)[removed].any()
    assert not stored(copy)[removed].any()
    before, after = nib.load(path), nib.load(copy)
    assert type(after) is type(before)
    assert (after.dataobj.slope, after.dataobj.inter) == (
        before.dataobj.slope,
        before.dataobj.inter,
    )
    assert after.header.binaryblock == before.header.binaryblock
    assert copy.stat().st_size <= path.stat().st_size
    assert copy.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("level", [1, 6])
def test_a_copy_is_packed_as_tightly_as_its_source(tmp_path, opened, copied, level):
    values = (np.indices((40, 40, 40)) ** 2).sum(0).astype("i2") // 90
    path = tmp_path / "a.nii.gz"
    path.write_bytes(gzip.compress(nib.Nifti1Image(values, OBLIQUE).to_bytes(), level))
    assert copied(opened(path))[0].stat().st_size <= path.stat().st_size


@pytest.mark.parametrize("name", ["a.nii", "a.nii.bz2", "a.hdr", "a.hdr.gz", "a.mgh", "a.mgz"])
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
def test_an_oblique_scan_in_each_container(tmp_path, opened, copied, name, dtype):
    scan = opened(saved(tmp_path / name, block(dtype)))
    np.testing.assert_allclose(scan.affine, OBLIQUE, atol=1e-5)
    np.testing.assert_array_equal(scan.volume().values, block())
    removed = block() > 100
    np.testing.assert_array_equal(stored(copied(scan, removed)[0]), block() * ~removed)


def test_values_that_are_not_finite_read_as_air_and_are_kept(tmp_path, opened, copied):
    values = block("f4")
    values[0, 0, :2] = np.nan, np.inf
    scan = opened(saved(tmp_path / "a.nii", values))
    np.testing.assert_array_equal(scan.volume().values, block())
    np.testing.assert_array_equal(stored(copied(scan, np.zeros(scan.shape, bool))[0]), values)


def test_a_face_in_any_frame_is_in_the_volume(tmp_path, opened):
    values = np.stack([block(), block(), block()], axis=-1)
    values[1, 1, 1, 2] = 90
    assert opened(saved(tmp_path / "a.nii", values)).volume().values[1, 1, 1] == 90


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"sform_code": 0, "qform_code": 0}, "no usable orientation"),
        ({"srow_x": 0}, "singular"),
        ({"srow_x": np.nan}, "not finite"),
        ({"magic": b""}, "ANALYZE"),
        ({"dim": [3, 30000, 30000, 30000, 1, 1, 1, 1]}, "limit is 200,000,000"),
        ({"dim": [4, 500, 500, 500, 30000, 1, 1, 1]}, "limit is 200,000,000"),
        ({"dim": [3, 500, 500, 500, 1, 1, 1, 1]}, "cut short"),
        ({"dim": [3, 0, 14, 16, 1, 1, 1, 1]}, "damaged"),
        ({"datatype": 77}, "damaged"),
        ({"vox_offset": np.nan}, "damaged"),
    ],
)
def test_a_bad_header_is_refused_before_any_value_is_read(tmp_path, opened, fields, message):
    with pytest.raises(InputError, match=message):
        opened(saved(tmp_path / "a.nii", **fields))


def test_mgh_with_no_orientation_is_refused(tmp_path, opened):
    path = saved(tmp_path / "a.mgh")
    path.write_bytes(path.read_bytes()[:28] + bytes(2) + path.read_bytes()[30:])
    with pytest.raises(InputError, match="no usable orientation"):
        opened(path)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.mgz"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.2, 0.9])
def test_a_cut_file_is_refused(tmp_path, opened, name, kept):
    path = saved(tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name}.*cut short"):
        opened(path)


def test_a_wrong_checksum_leaves_no_copy(tmp_path, opened, copied):
    path = saved(tmp_path / "a.nii.gz")
    path.write_bytes(path.read_bytes()[:-8] + bytes(4) + path.read_bytes()[-4:])
    with pytest.raises(InputError, match="damaged"):
        copied(opened(path))
    assert not list((tmp_path / "copy").iterdir())


def test_the_input_is_not_overwritten_even_by_another_name(tmp_path, opened):
    path = saved(tmp_path / "a.nii")
    (tmp_path / "link").symlink_to(tmp_path)
    with pytest.raises(InputError, match="input itself"):
        opened(path).write([tmp_path / "link" / "a.nii"], block() > 0, b"")
    np.testing.assert_array_equal(stored(path), block())


@pytest.mark.parametrize("field", ["descrip", "aux_file"])
@pytest.mark.parametrize(
    "text", ["Doe^Jane", "Jane Doe", "DOE, JANE", "dob=1961", "scan 2019-03-14", "T1\x0020190314"]
)
def test_a_name_or_date_in_the_header_is_found_and_cleared(tmp_path, opened, copied, field, text):
    scan = opened(saved(tmp_path / "a.nii", **{field: text.encode()}))
    assert scan.identifiers() == [field]
    assert nib.load(copied(scan)[0]).header[field] == b""


@pytest.mark.parametrize(
    "text",
    [
        "TE=2.3;Time=133625.745;phase=1",
        "FreeSurfer May 13 2013",
        "2203.12-dirty 2023-05-04T10:11:12+01:00",
        "xform matrices modified by FixHeaderApplyTransforms (niworkflows v1.8.1)",
        "SPM12 Tissue Probability Map",
    ],
)
def test_what_software_writes_does_not_alarm(tmp_path, opened, text):
    assert opened(saved(tmp_path / "a.nii", descrip=text.encode())).identifiers() == []


def test_an_extension_with_a_name_is_blanked(tmp_path, opened, copied):
    scan = opened(saved(tmp_path / "a.nii", extension=(6, b'{"PatientName": "Jane Doe"}')))
    assert scan.identifiers() == ["extensions"]
    (copy,) = copied(scan)
    assert b"Doe" not in copy.read_bytes()
    np.testing.assert_array_equal(stored(copy), block())


def test_a_command_line_in_mgh_is_dropped(tmp_path, opened, copied):
    path = saved(tmp_path / "a.mgh")
    clean, line = path.read_bytes(), b"mri_convert /scans/Doe^Jane/1.dcm a.mgh\0"
    path.write_bytes(clean + struct.pack(">iq", 3, len(line)) + line)
    assert opened(path).identifiers() == ["tags"]
    assert copied(opened(path))[0].read_bytes() == clean


def test_real_scans_are_mr_and_have_no_identifiers(data, opened):
    scans = [opened(file.path) for file in find_scans(data / "heads").scans]
    assert len(scans) > 50
    assert {(scan.modality, *scan.identifiers()) for scan in scans} == {("MR",)}


def test_ct_is_known_by_its_values_and_pet_by_its_name_or_sidecar(tmp_path, opened, write):
    hounsfield = np.where(block() > 0, block() - 50, -1000).astype("i2")
    assert opened(saved(tmp_path / "a.nii", hounsfield)).modality == "CT"
    assert opened(saved(tmp_path / "sub-1_pet.nii.gz")).modality == "PET"
    write("b.json", '{"Modality": "PT"}')
    assert opened(saved(tmp_path / "b.nii.gz")).modality == "PET"


def test_every_file_in_a_tree_is_accounted_for(tmp_path, write):
    for folder in ("sourcedata", ".git"):
        (tmp_path / folder).mkdir()
    saved(tmp_path / "sourcedata" / "a.nii.gz").rename(tmp_path / "sourcedata" / "a.bak")
    saved(tmp_path / "pair.hdr")
    (tmp_path / "gone.nii").symlink_to("nowhere")
    (tmp_path / "sourcedata" / "up").symlink_to(tmp_path)
    others = [write("README", "A study"), write("raw.zip", "PK")]
    found = find_scans(tmp_path)
    assert [scan.name for scan in found.scans] == ["gone.nii", "pair.hdr", "sourcedata/a.bak"]
    assert (found.others, found.hidden) == (others, [tmp_path / ".git"])
    assert list(map(holds_images, others)) == [False, True]
