import json

import pytest

from faceaudit.errors import InputError
from faceaudit.studies.mri.metadata.fields import Clearing
from faceaudit.studies.mri.metadata.sidecars import (
    is_sidecar,
    personal_columns,
    scrub,
)

SIDECAR = {
    "Modality": "MR",
    "ManufacturersModelName": "Prisma_fit",
    "InstitutionName": "University Hospital",
    "StationName": "MRC35177",
    "PatientPosition": "HFS",
    "SeriesDescription": "Head^t1_mprage",
    "ProtocolName": "t1_mprage_sag",
    "AcquisitionTime": "15:24:51.565000",
    "InstitutionAddress": "1 High Street",
    "ProcedureStepDescription": "Neuro^Ageing^Adults",
    "IntendedFor": ["ses-20190314/func/a.nii"],
    "SliceTiming": [0, 0.5],
    "ConversionSoftwareVersion": "v1.0.20230411",
    "ImageComments": "Unaliased MB4/PE3",
}
ORDINARY = {
    "sub-01_T1w.json": json.dumps(SIDECAR),
    "dataset_description.json": json.dumps(
        {"Name": "Ageing Brains", "Authors": ["Jane Doe"], "GeneratedBy": [{"Name": "fMRIPrep"}]}
        | {"EthicsApprovals": ["Granted on 2019-03-14"]}
    ),
    "participants.json": '{"birth_date": {"Description": "Shifted to 1900-01-01"}}',
    "participants.tsv": 'participant_id\tage\tnote\nsub-01\t34\t"left" handed\n',
    "sub-01_scans.tsv": "filename\tacq_time\na.nii\t1925-03-14T10:15:00\nb.nii\tn/a\n",
    "anonymous.json": '{"PatientName": "sub-01", "PatientBirthDate": "1900-01-01"}',
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_bids_files_do_not_alarm_and_do_not_change(write, name):
    path = write(name, ORDINARY[name])
    assert is_sidecar(path)
    assert sorted(scrub(path).changes) == []
    assert scrub(path).content == path.read_bytes()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("PatientName", "Doe^Jane"),
        ("PatientName", "山田"),
        ("OperatorsName", ["Roe"]),
        ("PatientBirthDate", "1921-02-03"),
        ("AcquisitionDateTime", "2019-03-14T10:15:00"),
        ("AcquisitionDate", 20190314),
        ("ScanDate", "14 March 2019"),
        ("StudyComments", "rescan of 14/03/2019"),
        ("Notes", ["scanned 2019-03-14"]),
        ("PatientID", "RX4471902"),
        ("AccessionNumber", 7788120),
        ("PatientAddress", "12 Acacia Avenue"),
        ("SeriesInstanceUID", "1.3.12.2.1107.5.2.43.66044.2019031410111234567.0.0.0"),
    ],
)
def test_a_key_is_found_at_any_depth_and_the_rest_is_kept(write, key, value):
    path = write("a.json", json.dumps(SIDECAR | {key: value, "global": [{key: value}]}))
    assert sorted(scrub(path).changes) == [key]
    assert json.loads(scrub(path).content) == SIDECAR | {"global": [{}]}


@pytest.mark.parametrize("mark", ["\t", ",", ";"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_only_the_identifying_cells_of_a_table_change(tmp_path, mark, end):
    def table(name, date):
        rows = f'\nid|note|Name|acq_time\n1|"a|b"|{name}|{date}\n\n2| 5\'10" |n/a|{date}'
        return rows.replace("|", mark).replace("\n", end).encode()

    path = tmp_path / "participants.tsv"
    path.write_bytes(b"\xef\xbb\xbf" + table('"Doe, Jane"', "2019-03-14T10:15:00"))
    assert sorted(scrub(path).changes) == ["Name", "acq_time"]
    assert scrub(path).content == table("n/a", "n/a")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b'{\n"PatientName": "Doe",\n}', "row 3.*not valid JSON"),
        ("participants.tsv", "name\nDoe\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_sidecar_that_cannot_be_searched_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        scrub(tmp_path / name)


@pytest.mark.parametrize(
    ("column", "cell", "innocent"),
    [
        ("NHS number", "943 476 5919", "n/a"),
        ("PatientID", "4471902", "sub-4471902"),
        ("E-mail", "jane@example.org", "none"),
        ("phone", "020 7946 0000", "yes"),
        ("operator", "Roe", "3"),
        ("consent_date", "01/03/2021", "1925-03-01"),
        ("notes", "rescanned 15/03/2021", "20210315.5"),
        ("notes", "ask jane@example.org", "sub-01/ses-20210315/a.nii"),
        ("", "Doe^Jane", "mm^2"),
    ],
)
def test_personal_cells_go_whatever_their_column(write, column, cell, innocent):
    table = f"participant_id\t{column}\tage\nsub-01\t{{}}\t3\nsub-02\t{innocent}\t4\n"
    assert (
        scrub(write("participants.tsv", table.format(cell))).content == table.format("n/a").encode()
    )


def test_a_cell_beyond_the_last_heading_is_searched(write):
    path = write("participants.tsv", "participant_id\tage\nsub-01\t34\tborn 2 July 1961\n")
    assert sorted(scrub(path).changes) == ["column 3"]


def test_a_table_of_regions_or_events_is_not_taken_for_one_of_people():
    assert personal_columns("index\tname\n1\tAmygdala\n") == []
    assert personal_columns("onset,duration,stim_file\n20190314,1,a.png\n") == []
    assert personal_columns("") == []
    assert personal_columns("Subject;Name\n1;Doe\n") == ["Name"]


def test_a_known_name_goes_from_a_description_but_not_from_its_credits(write):
    given = {"Name": "Scan of Marta Quill", "Authors": ["Marta Quill"], "Version": "Quill^Marta"}
    path = write("dataset_description.json", json.dumps(given))
    _, content = scrub(path, Clearing(known=frozenset({"Quill^Marta"})))
    assert json.loads(content) == {"Name": "n/a", "Authors": ["Marta Quill"]}
