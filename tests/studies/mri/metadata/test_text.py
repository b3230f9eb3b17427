"""Names, ids and dates in text of any kind, and what must not be taken for them."""

import gzip
import json
from datetime import date, timedelta

import nibabel as nib
import numpy as np
import pytest
from pydicom import Dataset

from faceaudit.studies.mri.metadata.fields import Clearing
from faceaudit.studies.mri.metadata.free_text import has_contact, holds_known
from faceaudit.studies.mri.metadata.sidecars import personal_values, scrub
from faceaudit.studies.mri.release.check import judge_other
from faceaudit.studies.mri.scans.scan import find_scans, open_scan

KNOWN = frozenset({"Müller^Jane", "RX4471902", "May^Will", "Anonymous", "sub-01", "12", "000000"})
DUMPS = [
    "0010,0010\t{}\n0008,0060\tMR\n",
    "(0010,0010) PN [{}]                 #   8, 1 PatientName",
    "(0010,0020) ?? (LO) [{} ]    # 8,1 Patient ID",
    "(0x0010,0x0010) PN Patient's Name \t VR=<PN>   VL=<0x0008>  <{}> ",
    "0010 0010        8 [738     ] //       PAT Patient Name//{}",
    "0010,0010  Patient's Name: {}",
    '<element tag="0010,0020" vr="LO" vm="1" len="8" name="PatientID">{}</element>',
    '<DicomAttribute tag="00100010" vr="PN">\n<PersonName number="1">\n<Alphabetic>\n'
    "<FamilyName>{}</FamilyName>",
    "<PatientID>{}</PatientID>",
    "PatientName {}",
    "Modality\tMR\nPatientName\t{}",
    ".    Patient name        :   {}",
]
ORDINARY = {
    "README": "Contact: Ann Roe <ann@example.org>, +44 20 7946 0000\nSee Müller et al. (2019).\n",
    "LICENSE": "You may copy it, and will not be sued.\nAddress: 51 Franklin Street\n",
    "code/a.py": "patient_name = row.name\nds.PatientID = f'{label}'\nd = {(0x0010, 0x0010): x}\n",
    "code/fit.m": "y = alpha^beta;\n",
    "bert/scripts/recon-all.log": "subject name: bert\nDate: 2021-03-14\nfreesurfer@example.org\n",
    "sub-01_dwi.bval": "0 1000 1000 2000\n",
    "sub-01_events.tsv": "onset\tduration\ttrial_type\n1\t2\tface\n",
    "example_func2highres.mat": "1 0 0 0\n0 1 0 0\n",
    "empty": "",
}


def judged(path, name, known=frozenset()):
    return judge_other(path, name, Clearing(known=known), None)


def verdict(folder, name, content, known=frozenset()):
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return row.verdict if (row := judged(path, name, known)) else "pass"


@pytest.mark.parametrize(
    "text", ["JANE_MULLER", "t1 müller", "janemuller", "(rx4471902)", "Will May"]
)
def test_a_known_name_or_id_is_found_however_it_is_written(text):
    assert holds_known(text, KNOWN)


@pytest.mark.parametrize("text", ["janet", "it may", "sub-RX4471902", "RX44719021", "anonymous 12"])
def test_look_alikes_and_placeholders_are_not(text):
    assert not holds_known(text, KNOWN)


def test_contact_details_are_told_from_numbers():
    assert all(map(has_contact, ["a@b.org.", "tel: 5550100123", "(617) 555-0100", "020 7946 0000"]))
    assert not any(
        map(has_contact, ["256 256 1024", "+1.25 -3.5", "me@host.org:/data", "a@2x.png"])
    )


@pytest.mark.parametrize("dump", DUMPS)
def test_a_dump_of_a_header_fails_unless_it_is_anonymous(tmp_path, dump):
    assert verdict(tmp_path, "1.dcm.nfo", dump.format("Okafor")) == "fail"
    assert verdict(tmp_path, "1.dcm.nfo", dump.format("Anonymous")) == "pass"


@pytest.mark.parametrize("name", ["dump", "dump.json"])
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("PatientName", "Okafor"),
        ("PatientID", "4471902"),
        ("PatientBirthDate", "19610702"),
        ("StudyDate", "20190314"),
        ("Occupation", "Baker"),
        ("AdmittingDiagnosesDescription", "Glioma"),
        ("ReferringPhysicianAddress", "1 High Street"),
        ("PatientAge", "093Y"),
    ],
)
def test_pydicoms_own_dumps_fail(tmp_path, name, key, value):
    header = Dataset()
    setattr(header, key, value)
    assert verdict(tmp_path, name, header.to_json()) == "fail"
    assert verdict(tmp_path, "printed", str(header)) == "fail"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "latin-1"])
def test_any_encoding_is_read_packed_or_not(tmp_path, encoding):
    content = "Rescan for Müller\n".encode(encoding)
    assert verdict(tmp_path, "a.x", content) == "pass"
    assert verdict(tmp_path, "a.x.gz", gzip.compress(content), KNOWN) == "fail"


@pytest.mark.parametrize("lines", [10_000, 600_000])
def test_the_last_line_is_read(tmp_path, lines):
    assert verdict(tmp_path, "a.log", "step done\n" * lines + "Patient: Jo Roe") == "fail"
    assert verdict(tmp_path, "a.csv", "id,surname\n" + "1000,n/a\n" * lines + "2,Roe") == "fail"


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_text_passes(tmp_path, name):
    assert verdict(tmp_path, name, ORDINARY[name], KNOWN) == "pass"


def test_freesurfers_binary_files_pass_and_an_unknown_one_names_the_way_on(tmp_path):
    rng = np.random.default_rng(0)
    io = nib.freesurfer
    io.write_geometry(tmp_path / "lh.pial", rng.random((99, 3)), rng.integers(99, size=(50, 3)))
    io.write_morph_data(tmp_path / "lh.thickness", rng.random(99))
    io.write_annot(tmp_path / "lh.a.annot", np.zeros(99, int), np.ones((1, 5), int), ["pons"])
    assert [judged(path, path.name) for path in tmp_path.iterdir()] == [None] * 3
    (tmp_path / "a.txt").write_bytes(rng.bytes(999))
    row = judged(tmp_path / "a.txt", "a.txt")
    assert (row.verdict, "--decisions" in row.reason) == ("unreadable", True)


def test_each_row_moves_by_its_own_subjects_shift_and_ages_are_capped(write):
    rows = "sub-a\t93\t2019-03-01T10:15:00\t1930-01-02\nsub-b\t89\t2020-02-29\tn/a\n"
    path = write("participants.tsv", "participant_id\tage\tacq_time\tdob\n" + rows)
    rules = Clearing(date_key=b"secret")
    a, b = (timedelta(rules.of_person(person).shift_days) for person in ("sub-a", "sub-b"))
    done = scrub(path, rules)
    assert a != b
    assert done.content.decode().splitlines()[1:] == [
        f"sub-a\t89\t{date(2019, 3, 1) + a}T10:15:00\tn/a",
        f"sub-b\t89\t{date(2020, 2, 29) + b}\tn/a",
    ]
    assert done.summary() == "Capped at 89: age. Cleared: dob. Dates moved: acq_time."
    path.write_bytes(done.content)
    assert judged(path, path.name) is None


def test_an_age_in_days_is_not_capped(write):
    write("participants.json", '{"age": {"Units": "days"}}')
    assert (
        sorted(scrub(write("participants.tsv", "participant_id\tage\nsub-a\t120\n")).changes) == []
    )


def test_a_sidecar_follows_the_studys_rules(write):
    kept = {"B0FieldSource": "pepolar_20230101", "PatientID": "RX4471902", "EchoTime": 0.03}
    gone = {"StationName": "MR1", "SeriesDescription": "t1_muller", "PatientName": "Müller^Jane"}
    path = write("a.json", json.dumps(kept | gone))
    assert personal_values(path) == {"RX4471902", "Müller^Jane"}
    rules = Clearing(frozenset({"patient_id"}), frozenset({"StationName"}), KNOWN)
    assert json.loads(scrub(path, rules).content) == kept


def test_spectroscopy_keeps_all_but_its_identifiers(tmp_path, copied):
    kept = {"SpectrometerFrequency": [123.2], "ResonantNucleus": ["1H"], "dim_5": "DIM_COIL"}
    personal = {"PatientName": "Okafor", "PatientDoB": "19610702"}
    image = nib.Nifti2Image(np.ones((1, 1, 1, 64), "c8"), np.diag([20, 20, 20, 1]))
    image.header["intent_name"], image.header["aux_file"] = b"mrs_v0_9", b"lunch"
    content = json.dumps(kept | personal).encode()
    image.header.extensions.append(nib.nifti1.Nifti1Extension(44, content))
    nib.save(image, tmp_path / "svs.nii.gz")
    scan = open_scan(find_scans(tmp_path).scans[0])
    assert (scan.identifiers(), scan.personal_values()) == (["extensions"], {"Okafor"})
    assert scan.is_coarse_spectroscopy
    assert scan.dropped() == ["the header's aux_file"]
    (copy,) = copied(scan)
    header = nib.load(copy).header
    assert (header["intent_name"], header.extensions[0].json()) == (b"mrs_v0_9", kept)
    assert open_scan(find_scans(copy).scans[0]).identifiers() == []
