import gzip
import json
import subprocess
import tarfile
from pathlib import Path

import dcm2niix
import gdcm
import nibabel
import numpy as np
import pytest
from pydicom import Dataset, dcmread, uid
from pydicom.dataset import FileMetaDataset
from scipy import ndimage

from faceaudit.errors import InputError
from faceaudit.studies.mri.metadata.dicom_tags import Header
from faceaudit.studies.mri.metadata.fields import Clearing
from faceaudit.studies.mri.scans.scan import find_scans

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
        private = image.private_block(0x29, "SIEMENS TEST", create=True)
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
        "PatientID",
        "PatientName",
        "SeriesInstanceUID",
        "StudyDate",
        "StudyInstanceUID",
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
    assert (dcmread(path).get("AdmissionID"), dcmread(path).ProtocolName) == (None, "t1")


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


def edit(paths, change):
    for path in paths:
        image = dcmread(path)
        change(image)
        image.save_as(path)


PERSONAL = {
    "PatientID": "MRN0012345",
    "AccessionNumber": "A99887766",
    "PatientAddress": "4 Elm Row, Leeds",
    "PatientTelephoneNumbers": "0113 496 0123",
    "PlacerOrderNumberImagingServiceRequest": "P5544332",
    "Occupation": "Piano tuner",
    "CurrentPatientLocation": "Ward 7 bed 2",
    "ReferringPhysicianAddress": "9 Oak Lane",
    "ImageComments": "ask kim@example.org",
    "PatientAge": "094Y",
}


@pytest.mark.parametrize("is_nested", [False, True])
def test_each_personal_element_fails_and_is_cleared(tmp_path, opened, copied, is_nested):
    paths = copied(opened(made(tmp_path / "in")))
    item = Dataset()
    item.update(PERSONAL)
    edit(paths[2:3], lambda i: i.update({"SourceImageSequence": [item]} if is_nested else PERSONAL))
    scan = opened(paths[0])
    assert {name.split()[0] for name in scan.identifiers()} == set(PERSONAL)
    again = copied(scan, folder="again")
    content = again[2].read_bytes()
    assert [text for text in PERSONAL.values() if text.encode() in content] == []
    assert b"090Y" in content
    assert opened(again[0]).identifiers() == []


def test_a_study_keeps_clears_and_shifts(tmp_path, opened, copied):
    changes = {"PatientID": "TRIAL_00417", "PatientSex": "F", "ProtocolName": "t1 Okafor"}
    scan = opened(made(tmp_path / "in", InstitutionName="Mercy", **changes))
    keep, clear = frozenset({"PatientID"}), frozenset({"PatientSex"})
    scan.clearing = Clearing(keep, clear, frozenset({"Okafor"}), shift_days=-14)
    assert scan.personal_values() == {"Doe^Jane"}
    assert scan.dropped() == ["InstitutionName"]
    paths = copied(scan, PIXELS.T > 700)
    image = dcmread(paths[0])
    assert [image.get(keyword) for keyword in changes] == ["TRIAL_00417", "", ""]
    assert (image.StudyDate, image.PatientBirthDate) == ("20190228", "")
    assert image.ReferencedImageSequence[0].AcquisitionDateTime == "20190228101500"
    assert (image.PatientIdentityRemoved, image.RecognizableVisualFeatures) == ("YES", "NO")
    codes = {item.CodeValue for item in image.DeidentificationMethodCodeSequence}
    assert codes >= {"113100", "113102", "113107"}
    copy = opened(paths[0])
    assert copy.identifiers() == ["PatientID"]
    copy.clearing = scan.clearing
    assert copy.identifiers() == []
    edit(paths, lambda image: image.pop("LongitudinalTemporalInformationModified"))
    assert copy.identifiers() == ["AcquisitionDateTime", "StudyDate"]


def test_protocols_lose_only_their_identifiers(tmp_path, opened, copied):
    lines = [b"lSize = 20010203", b'tProtocolName = ""t1""', b'tNote = ""%s""', b'tFile = ""%s""']
    protocol = b"\n".join(lines)
    personal = protocol % (b"for jane doe", rb"C:\Users\kim\a")
    blanked = protocol % (b"X" * 12, b"X" * 14)

    def add(image):
        image.private_block(0x21, "SIEMENS MR SDS 01", create=True).add_new(0x19, "OB", personal)
        packed = gzip.compress(personal)
        packed = len(packed).to_bytes(4, "little") + packed
        image.private_block(0x25, "GEMS_SERS_01", create=True).add_new(0x1B, "OB", packed)
        image.private_block(0x09, "GEMS_IDEN_01", create=True).add_new(0x27, "SL", 1552558500)
        image.private_block(0x11, "SOME ARCHIVE", create=True).add_new(1, "LO", "Ward 7")

    edit(list(made(tmp_path / "in").iterdir()), add)
    scan = opened(tmp_path / "in")
    assert {"private tag (0021,1019)", "private tag (0025,101B)"} <= set(scan.identifiers())
    image = dcmread(copied(scan)[0])
    assert image[0x00211019].value.rstrip(b"\0") == blanked
    assert gzip.decompress(image[0x0025101B].value[4:]) == blanked
    assert 0x00091027 not in image
    assert not image.group_dataset(0x11)
    assert "RecognizableVisualFeatures" not in image


def sidecar(folder, out):
    out.mkdir()
    command = [dcm2niix.bin, "-b", "o", "-f", "scan", "-o", out, folder]
    subprocess.run(command, check=True, capture_output=True)
    (path,) = out.glob("*.json")
    return json.loads(path.read_text())


def assert_same_sidecar(old, new, tmp_path):
    before, after = sidecar(old, tmp_path / "before"), sidecar(new, tmp_path / "after")
    assert len(before) > 30
    changed = {key for key in before | after if before.get(key) != after.get(key)}
    assert {key for key in changed if not key.startswith(("Institution", "Deident"))} == set()


@pytest.mark.parametrize(
    "name",
    ["heads/dicom/HFS", pytest.param("harder-heads/prisma_mprage", marks=pytest.mark.thorough)],
)
def test_dcm2niix_gives_the_same_sidecar(data, tmp_path, opened, copied, name):
    with tarfile.open(data / f"{name}.tar.xz") as archive:
        archive.extractall(tmp_path / "in", filter="data")
    scan = opened(tmp_path / "in")
    paths = copied(scan)
    assert_same_sidecar(tmp_path / "in", paths[0].parent, tmp_path)
    assert dcmread(scan.file.path).StudyDate.encode() not in paths[0].read_bytes()
    assert opened(paths[0]).identifiers() == []


@pytest.mark.parametrize(
    "name", ["siemens_dwi_1000", pytest.param("philips_mprage", marks=pytest.mark.thorough)]
)
def test_dcm2niix_reads_the_same_from_private_headers(tmp_path, name):
    """nibabel's samples: a mosaic with CSA headers, and an enhanced Philips file."""
    with gzip.open(Path(nibabel.__file__).parent / f"nicom/tests/data/{name}.dcm.gz") as stream:
        image = dcmread(stream)
    image.PatientName, image.PatientID = "Doe^Jane", "H7654321"
    for folder in ("old", "new"):
        (tmp_path / folder).mkdir()
        image.save_as(tmp_path / folder / "1.dcm", enforce_file_format=True)
        Header(image, Clearing()).clean(b"salt", is_defaced=False)
    assert_same_sidecar(tmp_path / "old", tmp_path / "new", tmp_path)
    assert list(Header(dcmread(tmp_path / "new/1.dcm"), Clearing()).identifiers()) == []


@pytest.mark.parametrize("name", ["JPEGLosslessProcess14_1", "JPEGLSLossless", "JPEG2000Lossless"])
def test_a_compressed_series_is_cut(tmp_path, opened, copied, name):
    pixels = np.kron(PIXELS, np.ones((1, 8, 8), "u2"))
    for path in made(tmp_path / "in").iterdir():
        picture = pixels[9 - int(path.stem[-1])]
        edit([path], lambda image, p=picture: image.set_pixel_data(p, "MONOCHROME2", 12))
        reader, writer = gdcm.ImageReader(), gdcm.ImageWriter()
        reader.SetFileName(str(path))
        assert reader.Read()
        change = gdcm.ImageChangeTransferSyntax()
        change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, name)))
        change.SetInput(reader.GetImage())
        assert change.Change()
        writer.SetFileName(str(path))
        writer.SetFile(reader.GetFile())
        writer.SetImage(change.GetOutput())
        assert writer.Write()
        assert dcmread(path).file_meta.TransferSyntaxUID.is_compressed
    paths = copied(opened(tmp_path / "in"), pixels.T > 700)[::-1]
    np.testing.assert_array_equal([dcmread(p).pixel_array for p in paths], pixels * (pixels <= 700))


def test_a_tilted_ct_with_padding_and_two_spacings_gets_air(tmp_path, opened, copied):
    for path in made(tmp_path / "in", Modality="CT", RescaleIntercept=-1024).iterdir():
        place, image = 9 - int(path.stem[-1]), dcmread(path)
        pixels = PIXELS[place].copy()
        pixels[0, 0] = 4000
        image.PixelData, image.RescaleSlope = pixels.tobytes(), 1 + place
        image.add_new("PixelPaddingValue", "US", 4000)
        along = [0, 2, 4, 10, 16][place]
        image.ImagePositionPatient = [10 - along, 20 + along / 4, 30]
        image.save_as(path)
    scan = opened(tmp_path / "in")
    assert scan.shape == (8, 6, 9)
    np.testing.assert_allclose(scan.affine @ [0, 0, 8, 1], [6, -24, 30, 1])
    assert not scan.volume().values[0, 0].any()
    images = [dcmread(path).pixel_array for path in copied(scan, np.ones(scan.shape, bool))[::-1]]
    assert [(p[0, 0], p[3, 3]) for p in images] == [(4000, air) for air in (24, 12, 8, 6, 5)]
