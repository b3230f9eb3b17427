"""A result of every kind, as each release saved it. Never remake them.

All are simulated, with their inputs under ``inputs``. Only one was saved with its report.
"""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import faceaudit
from faceaudit.core.grouping import are_bands
from faceaudit.core.result import completed, recomputed
from faceaudit.systems.store import open_store

HERE = Path(__file__).parent
AUDITS = {
    "0.2.0": {
        "equity": "equity",
        "unranked": "equity",
        "inclusion": "inclusion",
        "live": "live",
        "compare": "compare",
        "compare-live": "compare",
        "mri": "mri",
    },
    "0.3.0": {
        "equity": "equity",
        "equity-l2": "equity",
        "warned": "equity",
        "pairs": "pairs",
        "pairs-other": "pairs",
        "pairs-unnamed": "pairs",
        "pairs-all": "pairs",
        "counts": "counts",
        "live": "live",
        "deployment": "live",
        "inclusion": "inclusion",
        "mri": "mri",
        "compare": "compare",
        "compare-pairs": "compare",
    },
}
RESULTS = [(release, name) for release, names in AUDITS.items() for name in names]
NAMING_NOBODY = ("pairs-unnamed", "counts", "deployment")
PERSON = "v0001"
"""In release 0.3.0's results, the only one whose ethnicity is "Prefer not to say"."""


@pytest.fixture
def thaw(tmp_path, monkeypatch):
    """Give a copy of what a release saved."""
    monkeypatch.chdir(tmp_path)
    return lambda release: shutil.copytree(HERE / f"release-{release}", tmp_path / "frozen")


def tables_in(folder, pattern="*"):
    files = [*folder.glob(f"{pattern}.csv"), *folder.glob(f"{pattern}.parquet")]
    return {file.relative_to(folder): read(file) for file in files}


def read(file):
    if file.suffix == ".parquet":
        return pl.read_parquet(file)
    return pl.read_csv(file, infer_schema_length=None)


def people_in(folder):
    """The one or two people in each attempt."""
    attempts = faceaudit.load_result(folder).transactions
    return attempts.select(pl.col("^subject(_b)?$")).rows()


def assert_verifies(folder, cli):
    code, said = cli("verify", folder, "--inputs", folder.parent)
    assert (code, said.endswith("0 changed, 0 unchecked.")) == (0, True), said


@pytest.mark.parametrize(("release", "name"), RESULTS)
def test_a_result_opens_whole_is_drawn_again_and_verifies_with_its_inputs(release, name, thaw, cli):
    folder = thaw(release) / name
    result = faceaudit.load_result(folder)
    assert (result.record.audit, result.record.format_version) == (AUDITS[release][name], 1)
    assert result.record.notes == json.loads((folder / "result.json").read_bytes())["notes"]
    for file, saved in tables_in(folder).items():
        assert getattr(result, file.stem).height == saved.height
        assert set(saved.columns) <= set(getattr(result, file.stem).columns)
    assert cli("report", folder)[0] == 0
    assert "<svg" in (folder / "report.html").read_text("utf-8")
    assert_verifies(folder, cli)


@pytest.mark.parametrize(
    ("release", "name"), [result for result in RESULTS if result[1] not in NAMING_NOBODY]
)
def test_a_result_loses_a_person_and_still_verifies(release, name, thaw, cli):
    folder = thaw(release) / name
    before = people_in(folder)
    others = [people for people in before if PERSON not in people]
    assert others != before
    assert cli("forget", PERSON, folder)[0] == 0
    assert people_in(folder) == others
    assert not (folder / "report.html").exists()
    assert_verifies(folder, cli)


@pytest.mark.parametrize("name", ["warned", "live"])
def test_a_table_that_has_since_gained_a_column_is_drawn_and_verified(name, thaw, cli):
    """The first results of 0.4.0 lack ``may_differ``. They are of 0.3.0's inputs."""
    folder = shutil.copytree(HERE / "release-0.4.0" / name, thaw("0.3.0") / "later")
    result = faceaudit.load_result(folder)
    gaps = [one.tables["threshold_gaps"] for one in (completed(result), recomputed(result))]
    assert_frame_equal(*gaps)
    assert_frame_equal(read(folder / "threshold_gaps.csv"), gaps[0].drop("may_differ"))
    assert cli("report", folder)[0] == 0
    assert_verifies(folder, cli)
    assert cli("forget", PERSON, folder)[0] == 0
    assert_verifies(folder, cli)


@pytest.mark.parametrize("name", NAMING_NOBODY)
def test_a_result_that_names_nobody_is_left_as_it_is(name, thaw, cli):
    folder = thaw("0.3.0") / name
    checksums = (folder / "result.sha256").read_bytes()
    cli("forget", PERSON, folder)
    assert (folder / "result.sha256").read_bytes() == checksums
    assert_verifies(folder, cli)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.thorough) if name == "mri" else name
        for name in AUDITS["0.3.0"]
    ],
)
def test_the_same_audit_gives_the_same_counts_and_ranges_today(name, run_again):
    """Verdicts may have become more careful, small groups unnamed, and default bands rounder."""
    today = faceaudit.load_result(run_again(name))
    saved = faceaudit.load_result(HERE / "release-0.3.0" / name)
    same = [f for f, own in saved.record.analysis.groups.items() if not are_bands(own)]
    assert_frame_equal(
        *(one.transactions.select("subject", "mated", "score", *same) for one in (today, saved)),
        categorical_as_str=True,
    )
    about = ["metric", "condition", "factor", "group", "rank", pl.col("threshold").round(6)]
    columns = ["events", "trials", "value", "low", "high"]
    then, now = (one.estimates.select(*about, *columns) for one in (saved, today))
    terms = pl.col("factor").str.split(":").list.set_difference(["all", "system", *same])
    then = then.drop_nulls("value").filter(terms.list.len() == 0)
    # The ends of a chosen threshold are now more careful, and two unnamed groups are one.
    then = then.filter(~pl.col("condition").str.contains("fmr"))
    then = then.remove(metric="fmr", condition="adjusted")
    key = then.columns[: len(about)]
    again = then.select(key).join(now, key, "left", nulls_equal=True, maintain_order="left")
    assert then.height
    assert_frame_equal(again, then, rel_tol=1e-6, abs_tol=1e-9)


@pytest.mark.parametrize(
    ("release", "name", "file"),
    [
        ("0.2.0", "equity", "inputs/equity/embeddings.npy"),
        ("0.2.0", "inclusion", "inputs/inclusion/0-0.png"),
        ("0.2.0", "inclusion", "inputs/inclusion/filler-0.png"),
        ("0.2.0", "live", "inputs/live/alerts.csv"),
        ("0.2.0", "mri", "inputs/mri/scans/v0002.nii.gz"),
        ("0.2.0", "compare", "equity-l2/transactions.parquet"),
        ("0.3.0", "pairs", "inputs/pairs/scores.csv"),
        ("0.3.0", "counts", "inputs/counts/totals.csv"),
        ("0.3.0", "counts", "counts/report.html"),
        ("0.3.0", "live", "inputs/live/corrections.csv"),
        ("0.3.0", "inclusion", "inputs/inclusion/control.npy"),
        ("0.3.0", "mri", "inputs/mri/defaced/v0002.nii.gz"),
    ],
)
def test_a_changed_file_is_caught(release, name, file, thaw, cli):
    frozen = thaw(release)
    with (frozen / file).open("ab") as grown:
        grown.write(b"\0")
    code, said = cli("verify", frozen / name, "--inputs", frozen)
    assert (code, "1 changed" in said) == (3, True), said


def test_a_store_opens_whole_and_loses_a_person(thaw, cli):
    frozen = thaw("0.2.0")
    store = open_store(frozen / "store")
    found, subjects, _ = store.everything()
    assert (store.name, store.metric, found.vectors.shape) == ("Simulated 3 by 3", "l2", (13, 9))
    assert subjects == [*(f"v{n // 2:04}" for n in range(10)), None, None, None]
    others = [row for row, subject in enumerate(subjects) if subject != PERSON]
    kept = found.vectors[others].tolist()
    folders = [frozen / name for name in ("store", "control-store", "inclusion")]
    assert cli("forget", PERSON, *folders)[0] == 0
    assert open_store(frozen / "store").vectors().tolist() == kept
    code, said = cli("verify", frozen / "inclusion", "--inputs", frozen)
    assert (code, "someone was erased from it" in said) == (0, True)


@pytest.mark.parametrize(
    ("name", "ready", "unmoved"),
    [
        ("equity", ".ready", ["estimates.csv", "result.json"]),
        ("store", ".rewritten", ["store.json", "vectors.f32"]),
    ],
)
def test_a_folder_that_was_left_half_committed_is_finished(name, ready, unmoved, thaw):
    folder = thaw("0.2.0") / name
    whole = {file.name: file.read_bytes() for file in folder.iterdir()}
    (folder / ready).mkdir()
    for file in unmoved:
        (folder / file).rename(folder / ready / file)
        (folder / file).write_text("The file that it replaces.")
    (open_store if name == "store" else faceaudit.load_result)(folder)
    (folder / ".lock").unlink(missing_ok=True)
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == whole
