"""After ``forget``, nothing tells of the person: no note, no lone group and no page drawn late."""

import json
import shutil
import threading
from pathlib import Path

import polars as pl
import pytest

import faceaudit
from faceaudit.core import result as results

RELEASED = Path(__file__).parents[2] / "frozen"


def text_of(folder):
    """Everything that a result's files say, with the attempts as text."""
    return "".join(
        pl.read_parquet(file).drop("passing").write_csv()
        if file.suffix == ".parquet"
        else file.read_text("utf-8")
        for file in sorted(folder.rglob("*"))
        if file.is_file() and "inputs" not in file.relative_to(folder).parts
    )


def audit(output, lone, **options):
    """The last of 13 people is alone in a group, and is everyone else's closest stranger."""
    vectors = [[float(n == axis) for axis in range(12)] for n in range(12)] + [[0.1] * 12]
    manifest = {"subject": [f"p{n}" for n in range(13)] * 2}
    return faceaudit.audit_equity(
        manifest | {"origin": (["north", "south"] * 6 + [lone]) * 2},
        embeddings=vectors * 2,
        metric="cosine",
        threshold=0.2,
        by="origin",
        output=output,
        **options,
    )


@pytest.mark.parametrize(
    ("lone", "options"),
    [
        ("Atlantis", {}),
        ("Prefer not to say", {}),
        ("Atlantis", {"set_aside": {"origin": ["atlantis"]}}),
        ("Atlantis", {"groups": {"origin": {"Atlantis": ["ATL"]}}}),
    ],
)
def test_a_lone_group_leaves_a_result_and_a_comparison_of_it(lone, options, tmp_path):
    first = audit(tmp_path / "first", lone, **options)
    assert lone in first.transactions.filter(pl.col("subject") != "p12")["matched_origin"]
    faceaudit.compare_results(first, first, names="a,b", output=tmp_path / "both")
    faceaudit.forget("p12", [tmp_path / "first", tmp_path / "both"])
    assert lone.lower() not in text_of(tmp_path).lower()
    assert all(faceaudit.verify(tmp_path / name).passed for name in ("first", "both"))


def test_a_comparison_does_not_take_in_a_group_that_it_does_not_hold(tmp_path):
    first = audit(None, "Prefer not to say")
    rows = {"subject": [f"p{n}" for n in range(12)], "mated": [True] * 12, "score": [0.9] * 12}
    second = faceaudit.audit_equity(transactions=rows, threshold=0.2)
    faceaudit.compare_results(first, second, output=tmp_path)
    assert "Prefer not to say" not in text_of(tmp_path)


@pytest.mark.parametrize("name", ["equity", "pairs", "compare", "compare-pairs"])
def test_a_set_aside_label_leaves_a_result_whose_notes_were_sentences(name, tmp_path):
    folder = shutil.copytree(RELEASED / "release-0.3.0" / name, tmp_path / name)
    assert "Prefer not to say" in " ".join(faceaudit.load_result(folder).record.notes)
    faceaudit.forget("v0001", folder)
    assert "Prefer not to say" not in text_of(folder)


def test_a_result_of_earlier_methods_says_so_until_it_is_worked_out_again(tmp_path, cli):
    folder = shutil.copytree(RELEASED / "release-0.2.0" / "equity", tmp_path / "equity")
    saved = json.loads((folder / "result.json").read_text())
    saved["notes"].append("The values of age, 18 to 97, were banded in thirds of the fillers.")
    (folder / "result.json").write_text(json.dumps(saved))
    assert "its ranges and verdicts are of earlier methods" in cli("verify", folder)[1]
    assert "now made by today's" in cli("forget", "v0001", folder)[1]
    assert "18 to 97" not in text_of(folder)
    assert "ranges and verdicts are of earlier" not in cli("verify", folder)[1]


def test_a_changed_count_is_caught_in_a_result_of_earlier_methods_with_no_checksums(tmp_path):
    folder = shutil.copytree(RELEASED / "format-1" / "equity", tmp_path / "equity")
    estimates = pl.read_csv(folder / "estimates.csv", infer_schema=False)
    estimates[0, "events"] = "999"
    estimates.write_csv(folder / "estimates.csv")
    assert [check.name for check in faceaudit.verify(folder).failures] == ["estimates.csv"]


def test_nobody_can_be_erased_between_reading_a_result_and_drawing_it(tmp_path, cli, monkeypatch):
    audit(tmp_path, "Atlantis", no_report=True)
    load, refusals = results.load_result, []

    def erase():
        with pytest.raises(faceaudit.InputError) as refused:
            faceaudit.forget("p12", tmp_path)
        refusals.append(refused.value)

    def load_and_then_erase(folder):
        result, other = load(folder), threading.Thread(target=erase)
        other.start()
        other.join()
        return result

    monkeypatch.setattr(results, "load_result", load_and_then_erase)
    assert cli("report", tmp_path)[0] == 0
    assert len(refusals) == 1
    assert "p12" in load(tmp_path).transactions["subject"]


def test_a_note_stays_when_its_group_is_only_spelled_like_the_id(tmp_path):
    searches = {
        "subject": [str(n) for n in range(1, 19)],
        "mated": ["yes"] * 18,
        "rank": [1, 2] * 9,
        "score": [0.9, 0.4] * 9,
        "site": ["1"] * 6 + ["2"] * 6 + ["9"] * 6,
    }
    faceaudit.audit_equity(
        transactions=searches, by="site", set_aside={"site": ["9"]}, output=tmp_path, no_report=True
    )
    faceaudit.forget("9", tmp_path)
    notes = faceaudit.load_result(tmp_path).record.remarks
    assert [note.facts["groups"] for note in notes if note.kind == "set_aside"] == [["9"]]
