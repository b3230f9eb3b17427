"""Tables as vendors export them, and labels as people type them."""

import numpy as np
import polars as pl
import pytest

import faceaudit
from faceaudit.core.erasure import without
from faceaudit.core.grouping import fit_grouping
from faceaudit.core.option_groups import GroupOptions
from faceaudit.errors import InputError, Problems
from faceaudit.inputs.grid import MAX_LINE
from faceaudit.inputs.tables import read_table
from faceaudit.memory import Export, exported_as

HEADERS = {"subject": "Person No", "mated": "On list", "score": "Match Score"}
EXPORT = (
    "Export;of;Monday;a;b\nPerson No;On list;Match Score;Score;région\n"
    "a;yes;86,3%;1;Côte\nPerson No;On list;Match Score;Score;région\nb;yes;86,2 %;2;Côte\n"
)


@pytest.fixture
def export(tmp_path):
    (path := tmp_path / "log.csv").write_text(EXPORT, encoding="cp1252")
    return path


def audit(path, **changes):
    told = {"columns": {"transactions": HEADERS}, "encoding": "cp1252", "threshold": "86.3%"}
    return faceaudit.audit_equity(transactions=path, **told | changes)


def test_an_export_is_read_as_it_is(export):
    result = audit(export)
    assert result.transactions["score"].to_list() == [0.863, 0.862]
    assert result.record.analysis.thresholds == [0.863]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"encoding": None}, "not UTF-8 text.*name its encoding"),
        ({"encoding": "ascii"}, "not ascii text"),
        ({"encoding": "hex"}, "Name an encoding"),
        ({"threshold": 86.3}, '"86.3%" or 0.863'),
        ({"columns": {}}, r"under \[columns.transactions\]"),
        ({"columns": {"transaction": HEADERS}}, "names no table"),
        ({"columns": {"transactions": HEADERS | {"score": "Sim"}}}, "no such column"),
        ({"columns": {"transactions": HEADERS | {"rank": "On list"}}}, "so is mated"),
    ],
)
def test_what_does_not_fit_the_export_is_refused(export, changes, said):
    with pytest.raises(InputError, match=said):
        audit(export, **changes)


def test_a_column_may_not_mix_per_cents_with_bare_numbers(tmp_path):
    (path := tmp_path / "t.csv").write_text("score\n50%\n0\n0.9\n")
    read_table(path).numbers("score", problems := Problems())
    assert [problem.row for problem in problems] == [4]


def test_a_mapping_reaches_parquet_and_goes_with_its_input_alone(tmp_path):
    pl.DataFrame({"Sim": [0.5]}).write_parquet(path := tmp_path / "t.parquet")
    mapped = exported_as(path, Export(table="scores", headers={"score": "sim"}))
    assert read_table(mapped, ["score"]).frame["score"].to_list() == ["0.5"]
    assert "sim" in read_table(path).frame.columns


def test_a_mapping_reaches_the_files_of_a_folder(tmp_path):
    (tmp_path / "1.csv").write_text("Côté,B,Sim\na,a,9\na,b,1\n", encoding="cp1252")
    columns = {"scores": {"subject_a": "Côté", "subject_b": "B", "score": "Sim"}}
    result = faceaudit.audit_pairs(scores=tmp_path, columns=columns, encoding="cp1252", threshold=5)
    assert set(result.transactions["score"]) == {1, 9}


def test_verify_reads_a_manifest_as_the_audit_did(tmp_path):
    from PIL import Image

    for shade in range(4):
        Image.new("RGB", (8, 8), (shade, 9, 99)).save(tmp_path / f"{shade}.png")
    rows = "Nº,File\n" + "".join(f"{'aabb'[at]},{at}.png\n" for at in range(4))
    (path := tmp_path / "m.csv").write_text(rows, encoding="cp1252")
    faceaudit.audit_equity(
        path,
        system=lambda images: np.array([np.asarray(image, float)[0, 0] for image in images]),
        metric="cosine",
        columns={"manifest": {"subject": "Nº", "path": "File"}},
        encoding="cp1252",
        output=tmp_path / "out",
        no_report=True,
    )
    checks = faceaudit.verify(tmp_path / "out").checks
    assert [check.state for check in checks if "the images" in check.name] == ["same"]


@pytest.mark.parametrize(("above", "row"), [("", 1), ("a,b\n" * 150, 151)])
def test_an_endless_line_is_refused(tmp_path, above, row):
    (path := tmp_path / "t.csv").write_text(above + "x," * 2 * MAX_LINE)
    with pytest.raises(InputError, match="This line is past the limit") as caught:
        read_table(path)
    assert caught.value.problems[0].row == row


def grouped(values, **options):
    people = pl.DataFrame({"subject": map(str, range(len(values))), "age": map(str, values)})
    return fit_grouping(people, ["age"], GroupOptions(by="age", **options))


def test_open_ends_join_the_band_that_holds_them():
    labels = grouped([*range(20, 50), "65+", "<18", "90 or over"]).labels["age"]
    assert labels["65+"] == labels["90 or over"] == labels["49"] == "40 and over"
    assert labels["<18"] == labels["20"] == "under 30"
    with pytest.raises(InputError, match="more than one band"):
        grouped([20, 80, "65+"], bands={"age": [40, 70]})


def test_no_band_or_note_gives_the_oldest_or_the_youngest():
    found = grouped([11, 12, 13, 14, 31, 32, 33, 34, 61, 62, 63, 97])
    assert found.groups["age"] == ["under 30", "30 to 59", "60 and over"]
    assert [(note.kind, note.facts["factor"]) for note in found.notes] == [("banded", "age")]


def test_labels_that_name_no_group_are_set_aside():
    vague = ["Prefer not to say", "UNKNOWN", "Not stated", "<NA>", "#DIV/0!", "Don't know/refused"]
    labels = [*vague, "Other", "None", "Black or unknown"]
    assert set(grouped(labels).set_aside["age"]) == set(vague)
    assert grouped(labels, set_aside={"age": []}).set_aside == {}
    assert grouped(labels, set_aside={"age": "other"}).set_aside == {"age": ["Other"]}


def test_groups_set_aside_are_shown_never_compared_and_erased():
    rows = {"subject": list("abcde"), "mated": [True] * 5, "score": [0.9, 0.1, 0.9, 0.1, 0.9]}
    rows |= {"kind": ["A", "A", "B", "B", "Unknown"], "site": ["x:y"] * 5}
    result = faceaudit.audit_equity(
        transactions=rows, threshold=0.5, by="kind,site:kind", min_group=1
    )
    assert result.estimates.filter(group="Unknown")["value"].count()
    assert {*result.comparisons["group"], *result.comparisons["versus"]} == {
        *("A", "B", r"x\:y:A", r"x\:y:B")
    }
    assert "“Unknown”" in " ".join(result.record.notes)
    record = without(result, {"e"}, "")[0].record
    assert "Unknown" not in record.model_dump_json()
