import tarfile

import numpy as np
import pytest
from pydicom import Dataset, dcmread, uid
from pydicom.dataset import FileMetaDataset
from scipy import ndimage

from faceaudit.errors import InputError
from faceaudit.scans.files import find_scans

ROOT = "1.3.12.2.1107.5.2.43.20190314101500"
PIXELS = np.random.default_rng(0).integers(1, 999, (5, 6, 8)).astype("u2")
PIXELS[:, [0, -1]] = PIXELS[:, :, [0, -1]] = 0
SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.RLELossless]


def made(folder, syntax=uid.ExplicitVRLittleEndian, series=1, **changes):
    """Five sagittal slices, named against their order."""
    folder.mkdir(exist_ok=True)
    for place, pixels in enumerate(PIXELS):
        image = Dataset()
        image.file_meta = FileMetaDataset()
        image.set_pixel_data(pixels, "MONOCHROME2", 12)
        reference = Dataset()
        reference.ReferencedSOPInstanceUID = f"{ROOT}.{series}.0"
        reference.AcquisitionDateTime = "20190314101500"
        values = {
            "SOPClassUID": uid.MRImageStorage,
            "SOPInstanceUID": f"{ROOT}.{series}.{place}",
            "SeriesInstanceUID": f"{ROOT}.{series}",
            "StudyInstanceUID": ROOT,
            "SeriesNumber": series,
            "Modality": "MR",
            "PatientName": "Doe^Jane",
            "PatientID": "H7654321",
            "PatientBirthDate": "19610203",
            "StudyDate": "20190314",
            "ImageComments": "Mrs Doe moved",
            "StudyDescription": "Head^Routine",
            "ReferencedImageSequence": [reference],
            "ImageOrientationPatient": [0, 1, 0, 0, 0, -1],
            "ImagePositionPatient": [10 - 3 * place, 20, 30],
            "PixelSpacing": [2, 1],
        }
        image.update(values | changes)
        private = image.private_block(0x29, "MAKER", create=True)
        private.add_new(1, "OB", f"\0source {ROOT}.1.0\0".encode())
        private.add_new(2, "LO", "2019-03-14")
        if syntax.is_compressed:
            image.compress(syntax, generate_instance_uid=False)
        image.file_meta.TransferSyntaxUID = syntax
        image.save_as(folder / f"{series}-{9 - place}.dcm", enforce_file_format=True)
    return folder


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_a_series_is_stacked_by_position(tmp_path, opened, syntax):
    volume = opened(made(tmp_path / "in", syntax)).volume()
    np.testing.assert_array_equal(volume.values, PIXELS.T)
    # Column 4, row 2 of slice 1 is at (7, 24, 26) in DICOM's left, back, up.
    np.testing.assert_allclose(volume.affine @ [4, 2, 1, 1], [-7, -24, 26, 1])


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_a_copy_keeps_its_pixels_and_loses_its_identifiers(tmp_path, opened, copied, syntax):
    scan = opened(made(tmp_path / "in", syntax))
    assert scan.identifiers() == [
        "AcquisitionDateTime",
        "ImageComments",
        "PatientBirthDate",
        "PatientName",
        "StudyDate",
        "private tag (0029,1002)",
    ]
    removed = PIXELS > 700
    paths = copied(scan, removed.T)[::-1]
    images = [dcmread(path) for path in paths]
    np.testing.assert_array_equal([image.pixel_array for image in images], PIXELS * ~removed)
    assert {image.file_meta.TransferSyntaxUID for image in images} == {syntax}
    assert images[0].StudyDescription == "Head^Routine"
    content = b"".join(path.read_bytes() for path in paths)
    for text in (b"Doe", b"Jane", b"H7654321", b"19610203", b"20190314", b"2019-03-14"):
        assert text not in content
    assert opened(paths[0]).identifiers() == []


def test_the_hospitals_numbers_go_wherever_they_are_repeated(tmp_path, opened, copied):
    repeats = {"RequestedProcedureID": "H7654321", "SeriesDescription": "t1 h7654321"}
    scan = opened(made(tmp_path / "in", AdmissionID="A55123", ProtocolName="t1", **repeats))
    path = copied(scan)[0]
    assert b"7654321" not in path.read_bytes()
    assert (dcmread(path).AdmissionID, dcmread(path).ProtocolName) == ("", "t1")


def test_new_uids_keep_a_study_together(tmp_path, opened, copied):
    made(made(tmp_path / "in"), series=2)
    files = find_scans(tmp_path / "in").scans
    assert [file.name for file in files] == ["in (series 1)", "in (series 2)"]
    images = [dcmread(path) for file in files for path in copied(opened(file.path))]
    for keyword, count in {"Study": 1, "Series": 2, "SOP": 10}.items():
        uids = {image[f"{keyword}InstanceUID"].value for image in images}
        assert len(uids) == count
        assert all(new.is_valid and ROOT not in new for new in uids)
    first = images[4]
    assert images[0].ReferencedImageSequence[0].ReferencedSOPInstanceUID == first.SOPInstanceUID
    assert first.file_meta.MediaStorageSOPInstanceUID == first.SOPInstanceUID
    assert first.SOPClassUID == uid.MRImageStorage
    other = dcmread(copied(opened(files[0].path), salt=b"other", folder="other")[0])
    assert other.StudyInstanceUID != first.StudyInstanceUID


def test_an_enhanced_file_reads_as_its_slices(tmp_path, opened, copied):
    slices = opened(made(tmp_path / "in"))
    image = dcmread(slices.file.path)
    image.set_pixel_data(PIXELS, "MONOCHROME2", 12)
    image.PerFrameFunctionalGroupsSequence = [Dataset() for _ in PIXELS]
    for place, groups in enumerate(image.PerFrameFunctionalGroupsSequence):
        groups.PlanePositionSequence = [Dataset()]
        groups.PlanePositionSequence[0].ImagePositionPatient = [10 - 3 * place, 20, 30]
    image.save_as(tmp_path / "enhanced")
    scan = opened(tmp_path / "enhanced")
    np.testing.assert_array_equal(scan.affine, slices.affine)
    (copy,) = copied(scan, PIXELS.T > 700)
    np.testing.assert_array_equal(dcmread(copy).pixel_array, PIXELS * (PIXELS <= 700))


@pytest.mark.parametrize(("code", "modality"), [("MR", "MR"), ("CT", "CT"), ("PT", "PET")])
def test_the_modality_is_named(tmp_path, opened, code, modality):
    assert opened(made(tmp_path / "in", Modality=code)).modality == modality


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ImageOrientationPatient": None}, "no usable orientation"),
        ({"ImageOrientationPatient": [0] * 6}, "no usable orientation"),
        ({"ImagePositionPatient": [0, 0, 0]}, "one slice"),
        ({"ImageType": ["ORIGINAL", "MOSAIC"]}, "mosaic"),
        ({"Rows": 60000, "Columns": 60000}, "limit"),
    ],
)
def test_a_series_that_makes_no_volume_is_refused(tmp_path, opened, changes, message):
    with pytest.raises(InputError, match=message):
        opened(made(tmp_path / "in", **changes))


def test_a_missing_slice_is_refused(tmp_path, opened):
    (made(tmp_path / "in") / "1-7.dcm").unlink()
    with pytest.raises(InputError, match="missing"):
        opened(tmp_path / "in")


def test_a_cut_slice_is_named(tmp_path, opened):
    path = made(tmp_path / "in") / "1-7.dcm"
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(InputError, match=r"1-7\.dcm.*cut short"):
        opened(tmp_path / "in").volume()


def test_three_positions_in_the_scanner_give_one_upright_head(data, tmp_path, opened):
    heads = []
    grid = np.mgrid[-70:71:5, -110:111:5, -110:111:5].reshape(3, -1)
    for position in ("HFS", "HFP", "HFDL"):
        with tarfile.open(data / "heads" / "dicom" / f"{position}.tar.xz") as archive:
            archive.extractall(tmp_path / position, filter="data")
        volume = opened(tmp_path / position).volume()
        smooth = ndimage.gaussian_filter(volume.values, 4 / volume.voxel_size)
        index = (
            np.linalg.solve(volume.affine[:3, :3], grid) + np.c_[[*ndimage.center_of_mass(smooth)]]
        )
        heads.append(ndimage.map_coordinates(smooth, index, order=1).reshape(29, 45, 45))
    for head in heads[1:]:
        turns = [head, head[:, ::-1], head[:, :, ::-1], head[:, ::-1, ::-1], head.swapaxes(1, 2)]
        likeness = [np.corrcoef(heads[0].ravel(), turn.ravel())[0, 1] for turn in turns]
        assert np.argmax(likeness) == 0, likeness
