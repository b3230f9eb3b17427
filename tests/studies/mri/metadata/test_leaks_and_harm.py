"""Faces that could leave in metadata, and science that clearing metadata could spoil."""

import base64
import gzip
import json
import struct
from datetime import datetime, timedelta

import nibabel
import numpy as np
import pytest
from pydicom import Dataset, dcmread, uid
from pydicom.datadict import keyword_for_tag, tag_for_keyword
from pydicom.dataset import FileMetaDataset
from scipy import ndimage

import faceaudit
from faceaudit.studies.mri.metadata import bulk, dicom_tags, free_text
from faceaudit.studies.mri.metadata.fields import Clearing
from faceaudit.studies.mri.metadata.other_files import inspect_file
from faceaudit.studies.mri.metadata.sidecars import scrub

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(1, 256, (64, 64)).astype("u1")
BASE64 = base64.b64encode(PIXELS.tobytes()).decode()
DIRECTIONS = RNG.normal(size=(600, 3))
DIRECTIONS = (DIRECTIONS / np.linalg.norm(DIRECTIONS, axis=1, keepdims=True)).round(5)


@pytest.fixture(scope="module")
def scalp(made_head):
    """3,000 points of the simulated head's skin, in millimetres, as a stylus would miss them."""
    values, affine, _ = made_head
    head = ndimage.binary_fill_holes(
        ndimage.binary_closing(values > values.max() / 8, iterations=2)
    )
    rng = np.random.default_rng(1)
    voxels = rng.permutation(np.argwhere(head & ~ndimage.binary_erosion(head)))[:3000]
    return nibabel.affines.apply_affine(affine, voxels) + rng.normal(0, 1, (3000, 3))


def rows(table, form):
    return "".join(form.format(*row, n=n) + "\n" for n, row in enumerate(table))


LAYOUTS = {
    "a_headshape.pos": lambda p: "3000\n" + rows(p / 10, "{n}\t\t{:.3f}\t{:.3f}\t{:.3f}"),
    "a.hsp": lambda p: rows(p / 1000, "{:e} {:e} {:e}"),
    "german.csv": lambda p: rows(p, "P{n};{:.2f};{:.2f};{:.2f}").replace(".", ","),
    "whole.csv": lambda p: rows(p, "{:.0f},{:.0f},{:.0f}"),
    "axes.txt": lambda p: "\n".join(" ".join(map(str, axis)) for axis in p.T),
    "mesh.asc": lambda p: rows(p, "{:f} {:f} {:f} 0") + rows(p, "{n} 1 2 0"),
    "mesh.dat": lambda p: rows(p, "v {:f} {:f} {:f}\nvn 0.1 0.2 0.{n}"),
    "points.txt.gz": lambda p: json.dumps([dict(zip("xyz", q, strict=True)) for q in p], indent=1),
    "sub-01_samples.tsv": lambda p: "x\ty\tz\n" + rows(p, "{:f}\t{:f}\t{:f}"),
}


def test_a_head_shape_in_any_layout_fails_and_is_not_copied(labels_only, tmp_path, scalp):
    for name, layout in LAYOUTS.items():
        content = layout(scalp).encode()
        (labels_only / name).write_bytes(gzip.compress(content) if ".gz" in name else content)
    sidecar = labels_only / "coordsystem.json"
    sidecar.write_text(json.dumps({"Points": scalp[:600].tolist(), "NAS": [0, 9, 0]}))
    assert set(faceaudit.check_scans(labels_only).faults["path"]) == {*LAYOUTS, sidecar.name}
    faceaudit.deface(labels_only, tmp_path / "out")
    assert not [name for name in LAYOUTS if (tmp_path / "out" / name).exists()]
    assert json.loads((tmp_path / "out" / sidecar.name).read_text()) == {"NAS": [0, 9, 0]}
    assert faceaudit.check_scans(tmp_path / "out").passed


def test_points_that_fill_a_head_are_left_out(tmp_path, made_head):
    values, affine, _ = made_head
    voxels = np.argwhere(values > values.max() / 8)[::20]
    np.savetxt(tmp_path / "a.txt", nibabel.affines.apply_affine(affine, voxels), "%.1f")
    assert "cloud of points" in inspect_file(tmp_path / "a.txt", "a.txt").what


@pytest.mark.parametrize("seed", range(5))
def test_other_tables_of_numbers_stay(tmp_path, scalp, seed):
    rng, time = np.random.default_rng(seed), np.arange(3000) / 50
    motion = rng.normal(0, 0.02, (1200, 6)).cumsum(axis=0)
    x = motion[:, 0]
    tables = {
        "electrodes": scalp[:346],
        "bvec": DIRECTIONS.T,
        "gradients": DIRECTIONS,
        "motion": motion,
        "noise": rng.normal(0, 40, (3000, 3)),
        "drift": ndimage.gaussian_filter1d(motion, 5, axis=0),
        "confounds": np.c_[x, np.gradient(x) * 10, x**2],
        "physio": np.c_[np.sin(7 * time), np.sin(1.7 * time), time % 2 < 0.5],
        "pulse": np.sin(7 * time) + np.sin(1.7 * time),
        "events": np.c_[time, rng.uniform(0, 60, (3000, 2))],
    }
    for name, table in tables.items():
        np.savetxt(tmp_path / name, table, "%.5f", "\t")
        assert inspect_file(tmp_path / name, name) is None, name


ORDINARY = {
    "EchoTime": 0.03,
    "SliceTiming": RNG.uniform(0, 2, 200).tolist(),
    "FrameTimesStart": list(range(900)),
    "VolumeTiming": list(range(3000)),
    "bvecs": DIRECTIONS.tolist(),
    "IntendedFor": [f"ses-01/func/sub-01_task-rest_run-{n}_bold.nii.gz" for n in range(200)],
    "PulseSequenceDetails": "N4_VE11C_LATEST_20150607",
}
DUMPS = {
    "base64": {"Note": BASE64},
    "base85": {"Note": base64.b85encode(PIXELS.tobytes()).decode()},
    "hex": {"Note": PIXELS.tobytes().hex(" ")},
    "nested": {"a": {"b": [{"row": row} for row in PIXELS.tolist()]}},
    "ordinary key": {"RepetitionTimes": PIXELS.tolist()},
    "text": {"Note": str(PIXELS.tolist())},
    "rows": {f"row{n}": row for n, row in enumerate(PIXELS.tolist())},
    "pieces": {f"k{n}": BASE64[n : n + 20] for n in range(0, len(BASE64), 20)},
}


@pytest.mark.parametrize("kind", DUMPS)
def test_a_sidecar_loses_bulk_data_and_keeps_its_long_fields(write, kind):
    done = scrub(write("a.json", json.dumps(ORDINARY | DUMPS[kind])))
    assert done.changes
    assert json.loads(done.content) == ORDINARY
    assert not scrub(write("b.json", done.content.decode())).changes


ENCODED = {
    "raw": [PIXELS.tobytes()],
    "16 bits": [PIXELS.astype("u2").tobytes()],
    "base64": [b"<data>" + BASE64.encode() + b"</data>"],
    "json": [json.dumps({"data": BASE64}).encode()],
    "split": [row.tobytes() for row in PIXELS],
}


@pytest.mark.parametrize("kind", ENCODED)
@pytest.mark.parametrize("suffix", ["nii", "mgh", "dcm"])
def test_a_header_loses_bulk_data(tmp_path, mask, opened, copied, suffix, kind):
    path, pieces = tmp_path / "in" / f"a.{suffix}", ENCODED[kind]
    path.parent.mkdir()
    if suffix == "nii":
        image = nibabel.Nifti1Image(mask, np.eye(4))
        image.header.extensions.extend(nibabel.nifti1.Nifti1Extension(6, p) for p in pieces)
        nibabel.save(image, path)
    elif suffix == "mgh":
        nibabel.save(nibabel.MGHImage(mask, np.eye(4)), path)
        tags = b"".join(struct.pack(">iq", 99, len(piece)) + piece for piece in pieces)
        path.write_bytes(path.read_bytes() + tags)
    else:
        extra = Dataset()
        for n, piece in enumerate(pieces):
            extra.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(
                0x80 + n, "OB", piece
            )
        path = series(path.parent, extra)
    assert opened(path).identifiers()
    copy = copied(opened(path))[0]
    assert not [piece for piece in pieces if piece[20:60] in copy.read_bytes()]
    assert opened(copy).identifiers() == []


def series(folder, elements, syntax=uid.ExplicitVRLittleEndian):
    for place in range(2):
        image = Dataset()
        image.file_meta = FileMetaDataset()
        image.set_pixel_data(PIXELS.T.copy(), "MONOCHROME2", 8)
        image.SOPClassUID, image.SeriesInstanceUID = uid.MRImageStorage, "2.25.1"
        image.ImageOrientationPatient, image.PixelSpacing = [1, 0, 0, 0, 1, 0], [1, 1]
        image.ImagePositionPatient = [0, 0, place]
        image.update(elements)
        image.file_meta.TransferSyntaxUID = syntax
        image.save_as(folder / f"{place}.dcm", enforce_file_format=True)
    return folder


def test_every_tag_of_the_profile_is_known():
    assert [tag for tag in dicom_tags._ACTIONS if not keyword_for_tag(tag)] == []
    assert [keyword for keyword in dicom_tags._RETAINED if not tag_for_keyword(keyword)] == []


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_newer_tags_follow_the_profile(tmp_path, opened, copied, syntax):
    extra, name = Dataset(), Dataset()
    name.add_new(0x00100012, "LT", "Okafor")
    extra.add_new(0x00100011, "SQ", [name])
    extra.add_new(0x00102162, "UC", "Igbo")
    extra.ImageComments = "Okafor moved"
    scan = opened(series(tmp_path, extra, syntax))
    assert {"ImageComments", "NameToUse"} <= set(scan.identifiers())
    copy = copied(scan)[0]
    assert b"Okafor" not in copy.read_bytes()
    assert dcmread(copy)[0x00102162].value == "Igbo"


@pytest.mark.parametrize("shift", [None, -43_000])
@pytest.mark.parametrize("hours", [1, 73])
def test_the_time_since_an_injection_is_kept(tmp_path, write, opened, copied, shift, hours):
    scanned, gap, form = datetime(2019, 3, 1, 0, 30), timedelta(hours=hours), "%Y%m%d%H%M%S"
    dose = Dataset()
    dose.RadiopharmaceuticalStartDateTime = (scanned - gap).strftime(form)
    days = dict.fromkeys(["StudyDate", "SeriesDate", "AcquisitionDate"], "20190301")
    scan = opened(series(tmp_path, days | {"RadiopharmaceuticalInformationSequence": [dose]}))
    scan.clearing = Clearing(shift_days=shift)
    copy = dcmread(path := copied(scan)[0])
    injected = copy.RadiopharmaceuticalInformationSequence[0].RadiopharmaceuticalStartDateTime
    for day in (copy.SeriesDate, copy.AcquisitionDate):
        assert datetime.strptime(day + "003000", form) - datetime.strptime(injected, form) == gap
    assert opened(path).identifiers() == []

    times = {"AcquisitionDateTime": scanned, "InjectionDateTime": scanned - gap}
    done = scrub(write("a.json", json.dumps(times, default=datetime.isoformat)), scan.clearing)
    late, early = map(datetime.fromisoformat, json.loads(done.content).values())
    assert (late - early, late.year < 1926) == (gap, True)
    assert not scrub(write("b.json", done.content.decode())).changes


@pytest.mark.parametrize(
    ("sidecar", "column", "unit", "ages", "shared"),
    [
        ("sessions.json", "age", "months", ["126", "1100"], ["126", "1068"]),
        ("sub-01/sub-01_sessions.json", "age_at_scan", "month", ["126", "1100"], ["126", "1068"]),
        ("sessions.json", "age", "days", ["900", "34000"], ["900", "32507"]),
        ("scans.json", "age", "months", ["50", "126"], ["50", "89"]),
        ("sub-02_sessions.json", "age", "months", ["50", "126"], ["50", "89"]),
        ("scans.json", "age_weeks", "", ["126", "5000"], ["126", "4643"]),
    ],
)
def test_an_age_is_capped_in_its_own_unit(
    labels_only, tmp_path, sidecar, column, unit, ages, shared
):
    (labels_only / sidecar).write_text(json.dumps({column: {"Units": unit}}))
    name = "sub-01/sub-01_sessions.tsv"
    (labels_only / name).write_text("\n".join([column, *ages]))
    assert faceaudit.check_scans(labels_only).faults["path"].to_list() == [name]
    faceaudit.deface(labels_only, tmp_path / "out", shift_dates=True)
    assert (tmp_path / "out" / name).read_text().split() == [column, *shared]
    assert faceaudit.check_scans(tmp_path / "out").passed


def test_a_build_stamp_is_no_date_but_a_date_beside_it_is():
    stamp = "N4_VE11C_LATEST_20150607"
    assert not free_text.has_date(stamp)
    assert free_text.has_date(f"{stamp}_20190314")
    assert free_text.shifted(f"{stamp}_20190314", 1) == f"{stamp}_20190315"


@pytest.mark.parametrize("level", [30, 80, 110, 200])
def test_pixels_are_weighed_even_if_they_are_letters(level):
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(46, 46)), 1)
    picture = np.pad((level + 8 * field / field.std()).clip(1, 255).astype("u1"), 5)
    assert bulk.weigh_bytes(picture.tobytes()) == pytest.approx(46 * 46, rel=0.05)


def test_checksums_paths_and_surfaces_are_not_bulk_data(tmp_path, write):
    path = "sub-NDARINV0{0}/ses-01/func/sub-NDARINV0{0}_ses-01_task-rest_run-1_bold.nii.gz"
    lines = [f"{row.tobytes().hex()[:64]}  {path.format(n)}" for n, row in enumerate(PIXELS)]
    assert inspect_file(write("SHA256SUMS", "\n".join(lines)), "SHA256SUMS") is None
    thickness = nibabel.gifti.GiftiDataArray(RNG.random(5000, "f4"))
    nibabel.save(nibabel.GiftiImage(darrays=[thickness]), tmp_path / "a.shape.gii")
    assert inspect_file(tmp_path / "a.shape.gii", "a.shape.gii") is None


def test_a_data_set_with_every_leak_goes_through_the_commands(cli, tmp_path, made_head, scalp):
    raw, out = tmp_path / "raw", tmp_path / "out"
    scan, pet = "sub-01/anat/sub-01_T1w", "sub-01/pet/sub-01_pet.json"
    times = {"AcquisitionDateTime": "2019-03-04T01:00", "InjectionDateTime": "2019-03-01T00:00"}
    settings = {key: value for key, value in ORDINARY.items() if key != "IntendedFor"}
    left_out = {
        "sub-01/meg/sub-01_headshape.pos": LAYOUTS["a_headshape.pos"](scalp),
        "sub-01/anat/dump.txt": base64.encodebytes(PIXELS.tobytes()).decode(),
        "sub-01/anat/dump.log": PIXELS.tobytes().hex("\n", 32),
        "sub-01/func/sub-01_events.tsv": f"onset\tnote\n0\t{BASE64}\n",
    }
    mended = {
        f"{scan}.json": json.dumps(settings | DUMPS["base64"]),
        pet: json.dumps(times),
        "participants.tsv": f"participant_id\tsex\tthumb\nsub-01\tF\t{BASE64}\n",
    }
    kept = {
        "sessions.json": json.dumps({"age_at_scan": {"Units": "months"}}),
        "sub-01/sub-01_sessions.tsv": "age_at_scan\n126\n",
        "sub-01/eeg/sub-01_electrodes.tsv": "x\ty\tz\n" + rows(scalp[:64], "{:f}\t{:f}\t{:f}"),
    }
    for name, text in (left_out | mended | kept).items():
        (raw / name).parent.mkdir(parents=True, exist_ok=True)
        (raw / name).write_text(text)
    values, affine, brain = made_head
    image = nibabel.Nifti1Image(values, affine)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension(6, PIXELS.tobytes()))
    nibabel.save(image, raw / f"{scan}.nii")
    extra, person = Dataset(), Dataset()
    person.add_new(0x00100012, "LT", "Okafor")
    extra.add_new(0x00100011, "SQ", [person])
    extra.add_new(0x00102162, "UC", "Igbo")
    extra.ImageComments = "Okafor moved"
    (raw / "sourcedata").mkdir()
    series(raw / "sourcedata", extra)
    decisions = tmp_path / "decisions.csv"
    decisions.write_text("path,decision,reason\nsourcedata,uncut,noise\n")

    assert {*left_out, *mended, f"{scan}.nii"} <= set(faceaudit.check_scans(raw).faults["path"])
    assert cli("mri", "deface", raw, "-o", out, "--decisions", decisions)[0] == 0
    code, said = cli("mri", "check", out, "-o", tmp_path / "checked", "--decisions", decisions)
    assert code == 0, said

    assert not [name for name in left_out if (out / name).exists()]
    assert {name: (out / name).read_text() for name in kept} == kept
    assert (out / "participants.tsv").read_text().split()[3:] == ["sub-01", "F", "n/a"]
    assert json.loads((out / f"{scan}.json").read_text()).items() >= settings.items()
    late, early = map(datetime.fromisoformat, json.loads((out / pet).read_text()).values())
    assert late - early == timedelta(hours=73)
    assert dcmread(out / "sourcedata/0.dcm")[0x00102162].value == "Igbo"
    everything = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    for leak in (b"Okafor", b"2019-03", BASE64[:60].encode(), PIXELS[0].tobytes()):
        assert leak not in everything
    after = np.asarray(nibabel.load(out / f"{scan}.nii").dataobj)
    assert (after != values).any()
    assert (after == values)[brain].all()
