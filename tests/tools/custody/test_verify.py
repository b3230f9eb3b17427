import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import faceaudit
from faceaudit.core.folder import save_files
from faceaudit.core.result import files_of


@pytest.mark.parametrize("audit", ["equity", "inclusion", "compare", "live"])
def test_a_fresh_result_verifies_byte_for_byte(audit, results, cli):
    code, said = cli("verify", results / audit)
    assert (code, said.endswith("0 changed, 0 unchecked.")) == (0, True)
    assert "though not byte for byte" not in said


def test_a_changed_table_is_named_with_its_row(results, cli):
    file = results / "plain" / "estimates.csv"
    table = pl.read_csv(file)
    table[1, "low"] += 1e-6
    table.write_csv(file)
    code, said = cli("verify", file.parent)
    assert (code, "changed: estimates.csv (row 3 has low" in said) == (3, True)
    file.write_text("not a table")
    code, said = cli("verify", file.parent)
    assert (code, "changed: estimates.csv" in said) == (3, True)


def test_windows_line_endings_are_told_from_an_edit(results):
    edits = {"estimates.csv": b"", "inputs/manifest.csv": b"", "inputs/subjects.csv": b"x"}
    for name, edit in edits.items():
        file = results / "plain" / name
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n") + edit)
    changed = [one for one in faceaudit.verify(results / "plain").checks if one.state == "changed"]
    assert ["line endings" in one.detail for one in changed] == [True, True, False]


def test_changed_transactions_show_in_the_tables(results, cli):
    file = results / "plain" / "transactions.parquet"
    pl.read_parquet(file.read_bytes())[1:].write_parquet(file)
    code, said = cli("verify", file.parent)
    assert (code, "changed: estimates.csv" in said) == (3, True)


def test_inputs_are_sought_where_told_and_a_changed_one_is_named(results, cli, tmp_path):
    folder, elsewhere = results / "plain", tmp_path / "kept"
    elsewhere.mkdir()
    moved = (folder / "inputs").rename(elsewhere / "deep")
    code, said = cli("verify", folder)
    assert code == 0
    assert said.endswith("3 unchecked. Not checked: manifest.csv, subjects.csv and embeddings.npy.")
    code, said = cli(
        "verify", folder, "--inputs", moved, "--inputs", results / "live" / "alert-logs"
    )
    assert (code, said.endswith("0 changed, 0 unchecked.")) == (0, True)
    (moved / "manifest.csv").rename(results / "manifest.csv")
    (moved / "embeddings.npy").rename("embeddings.npy")
    assert "manifest.csv (found outside --inputs)" in cli("verify", folder, "--inputs", moved)[1]
    assert cli("verify", folder, "--inputs", elsewhere)[1].endswith("0 changed, 0 unchecked.")
    (moved / "subjects.csv").write_text("subject\n")
    code, said = cli("verify", folder, "--inputs", elsewhere)
    assert (code, f"changed: {moved / 'subjects.csv'}" in said) == (3, True)


def test_images_are_checked_in_folders_and_behind_tables(system, picture, write, cli, tmp_path):
    for red, name in enumerate(["a/1", "a/2", "b/1", "b/2"], 1):
        picture(red, f"people/{name}.png")
    fillers = write("fillers.csv", f"path\n{picture(9).name}\n")
    out = tmp_path / "out"
    faceaudit.audit_equity(
        tmp_path / "people", system=system, fillers=fillers, output=out, no_report=True
    )
    assert cli("verify", out)[1].endswith("14 same, 0 changed, 0 unchecked.")
    picture(8, "9.png")
    picture(7, "people/a/1.png")
    code, said = cli("verify", out)
    assert (code, "2 changed" in said) == (3, True)


def test_a_folder_that_lacks_the_inputs_fails_though_copies_lie_near(results, cli, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    code, said = cli("verify", results / "plain", "--inputs", empty)
    assert (code, "0 changed, 3 missing, 0 unchecked. Not checked:" in said) == (3, True)
    (results / "plain/inputs/manifest.csv").rename(empty / "manifest.csv")
    (results / "plain/inputs/subjects.csv").unlink()
    code, said = cli("verify", results / "plain", "--inputs", empty)
    assert (code, said.endswith("Not checked: subjects.csv.")) == (3, True)


def test_an_edit_that_moves_no_rate_is_caught_and_no_command_hides_it(results, cli):
    file = results / "plain" / "transactions.parquet"
    edited = pl.read_parquet(file.read_bytes()).with_columns(pl.col("score") + 1e-12)
    edited.write_parquet(file)
    code, said = cli("verify", file.parent)
    assert (code, "changed: transactions.parquet" in said, "1 changed" in said) == (3, True, True)
    assert "transactions.parquet had been changed" in cli("forget", "S000001", file.parent)[1]
    assert "changed: transactions.parquet" in cli("verify", file.parent)[1]
    (file.parent / "result.sha256").unlink()
    code, said = cli("verify", file.parent)
    assert (code, "missing: result.sha256" in said) == (3, True)


def test_the_report_and_logs_are_checked_and_only_the_report_can_be_mended(results, cli):
    folder = results / "live"
    (folder / "report.html").write_text("All is well.")
    (folder / "alert-logs" / "alerts.csv").write_text("candidate\n")
    (folder / "alert-logs" / "my notes.csv").write_text("Not the audit's.")
    (folder / "alert-logs" / "review.csv").unlink()
    (folder / "result.json").write_text((folder / "result.json").read_text() + " ")
    faults = {"alert-logs/alerts.csv", "alert-logs/review.csv", "result.json"}

    def failing():
        return {check.name for check in faceaudit.verify(str(folder)).failures}

    assert failing() == faults | {"report.html"}
    assert cli("report", folder)[0] == 0
    assert failing() == faults
    for name in ("report.html", figure := f"figures/{min((folder / 'figures').iterdir()).name}"):
        (folder / name).write_bytes((folder / name).read_bytes() + b" ")
    assert failing() == faults | {"report.html", figure}
    (folder / "result.json").write_text("{")
    code, said = cli("verify", folder)
    assert (code, "changed: result.json" in said) == (3, True)


def test_a_comparison_outlasts_erasure_from_its_sources(results, cli):
    assert cli("forget", "S000001", results / "equity")[0] == 0
    code, said = cli("verify", results / "compare")
    assert (code, "someone was erased from it" in said) == (0, True)


def test_other_package_versions_are_told(results, cli):
    file = results / "plain" / "result.json"
    record = json.loads(file.read_text())
    record["versions"]["scipy"] = "0.1"
    table = pl.read_csv(file.parent / "estimates.csv")
    table[1, "low"] += 1e-6
    then = {"result.json": json.dumps(record).encode(), "estimates.csv": table.write_csv().encode()}
    save_files(file.parent, files_of(faceaudit.load_result(file)) | then)
    code, said = cli("verify", file.parent)
    assert (code, "note: scipy (the audit ran with 0.1," in said) == (0, True)
    assert "under other versions row 3 has low" in said
    assert said.endswith("Not checked: estimates.csv.")


def test_an_input_from_memory_is_unchecked_whatever_files_lie_near(results, tmp_path):
    inputs, out = results / "plain" / "inputs", tmp_path / "out"
    options = {"metric": "cosine", "output": out, "no_report": True}
    manifest = pl.read_csv(inputs / "manifest.csv")
    result = faceaudit.audit_equity(manifest, embeddings=inputs / "embeddings.npy", **options)
    (name,) = (file.name for file in result.record.inputs if file.in_memory)
    (inputs / name).write_text("Another file of the same name.")
    done = faceaudit.verify(out, inputs=inputs)
    (check,) = (check for check in done.checks if check.state != "same")
    assert (done.passed, check.state, "given in memory" in check.detail) == (
        True,
        "unchecked",
        True,
    )


def test_a_third_result_of_a_comparison_is_checked(results, cli):
    third, out = shutil.copytree(results / "equity", results / "third"), results / "three"
    sources = [results / "equity", results / "other", third]
    assert cli("compare", *sources, "--no-report", "-o", out)[0] == 0
    assert faceaudit.verify(out).summary.endswith("0 changed, 0 unchecked.")
    shutil.copy(results / "plain" / "variants.parquet", third / "transactions.parquet")
    assert [Path(check.name).name for check in faceaudit.verify(out).failures] == ["third"]


def test_a_result_saved_again_without_a_report_loses_the_old_one(results):
    folder = results / "plain"
    save_files(folder, {"report.html": b"Old", "figures/old-1.svg": b"Old"})
    save_files(folder, files_of(faceaudit.load_result(folder)))
    assert not [*folder.glob("report.html"), *folder.glob("figures/*")]
    assert faceaudit.verify(folder).passed
