"""Checking a corpus, and erasing a person from it and from what was made of it."""

import hashlib
import shutil

import polars as pl
import pytest

import faceaudit
from faceaudit.systems.store import open_store


@pytest.fixture
def corpus(cli, picture, write, tmp_path):
    """Ann and bob each have an empty file too, and cy a broken one."""
    people = {"ann": 10, "bob": 40, "cy": 70}
    rows = [
        f"{name},{picture(red + n).name},{role}"
        for name, red in people.items()
        for n, role in enumerate(["reference", "probe"])
    ]
    rows += [f"{name},{write(f'{name}.png', 'x' * (name == 'cy')).name},probe" for name in people]
    manifest = write(
        "manifest.csv", "\n".join(["subject,path,role", *rows, f",{picture(99).name},filler"])
    )
    subjects = write("subjects.csv", "subject,gender\nann,=f\nbob,m\ncy,x\n")
    assert cli("corpus", manifest, "--subjects", subjects, "-o", tmp_path / "corpus")[0] == 0
    return tmp_path / "corpus"


def pseudonyms(key):
    return dict(pl.read_csv(key).drop_nulls().select("subject", "corpus_subject").rows())


def test_a_lost_table_of_subjects_is_a_failure_like_any_other(corpus, cli):
    (corpus / "subjects.csv").unlink()
    code, said = cli("verify", corpus)
    assert (code, "missing: subjects.csv" in said) == (3, True)


def test_a_changed_an_added_and_a_missing_file_are_each_named(corpus, cli):
    code, said = cli("verify", corpus)
    assert (code, "same: 9 files in images/" in said) == (0, True)
    first, second, third = sorted((corpus / "images").iterdir())[:3]
    first.write_bytes(b"other")
    second.rename(corpus / ".hidden")
    third.unlink()
    sums = (corpus / "SHA256SUMS").read_text().splitlines()
    (corpus / "SHA256SUMS").write_text("\r\n".join(line for line in sums if third.name not in line))
    code, said = cli("verify", corpus)
    assert (code, "2 changed, 2 missing" in said) == (3, True)
    for line in (
        f"changed: images/{first.name}",
        "changed: .hidden",
        f"missing: images/{second.name}",
        f"missing: images/{third.name}",
    ):
        assert line in said
    (corpus / "SHA256SUMS").unlink()
    assert cli("verify", corpus)[0] == 3


@pytest.mark.parametrize("by_pseudonym", [False, True])
def test_a_person_leaves_the_corpus_its_key_and_all_that_was_made(
    by_pseudonym, corpus, system, cli, contents, tmp_path
):
    made, key = tmp_path / "made", (tmp_path / "corpus.key.csv").rename(tmp_path / "kept.csv")
    for name, root in (("old", tmp_path), ("new", corpus)):
        faceaudit.audit_equity(
            root / "manifest.csv",
            system=system,
            store=made / f"{name}-store",
            output=made / name,
            no_report=True,
        )
    alias = pseudonyms(key)["cy"]
    folders = [corpus, *made.iterdir()]
    code, said = cli("forget", alias if by_pseudonym else "cy", *folders, "--key", key)
    assert (code, f"{corpus}: erased 3 images" in said, f"{key}: erased 3 rows" in said) == (
        0,
        True,
        True,
    )

    assert list(pseudonyms(key)) == ["ann", "bob"]
    assert pl.read_csv(key).height == 7
    assert not any(alias.encode() in content for content in contents(tmp_path).values())
    for name in ("old", "new"):
        assert faceaudit.load_result(made / name).transactions["subject"].n_unique() == 2
        assert sorted(open_store(made / f"{name}-store").vectors()[:, 0]) == [10, 11, 40, 41, 99]
    assert cli("verify", made / "new", "--inputs", corpus)[0] == 0
    assert cli("verify", made / "old", "--inputs", tmp_path)[0] == 0

    files = {file.relative_to(corpus).as_posix(): held for file, held in contents(corpus).items()}
    files.pop(".lock", None)
    sums = dict(line.split("  ")[::-1] for line in files.pop("SHA256SUMS").decode().splitlines())
    assert sums == {name: hashlib.sha256(held).hexdigest() for name, held in files.items()}
    assert sorted(pl.read_csv(corpus / "subjects.csv")["gender"]) == ["'=f", "m"]
    sheet = files["README.md"].decode()
    assert "2 subjects in 7 rows: 1 filler, 4 probes and 2 references." in sheet
    assert "| `subjects.csv` | `gender` | 2 | 0 |" in sheet
    assert "could not be read: 2." in sheet


def test_the_key_keeps_its_rows_until_its_corpus_is_reached(corpus, system, cli, tmp_path):
    key = tmp_path / "corpus.key.csv"
    faceaudit.audit_equity(corpus / "manifest.csv", system=system, store=tmp_path / "store")
    handed_over, names = shutil.copytree(corpus, tmp_path / "copy"), pseudonyms(key)
    assert "their rows were kept" in cli("forget", "ann", tmp_path / "store", "--key", key)[1]
    assert cli("forget", "ann", handed_over)[0] == 2
    assert "its key was not reached" in cli("forget", names["ann"], handed_over)[1]
    assert pseudonyms(key) == names
    assert "erased 2 images" in cli("forget", "ann", corpus)[1]  # Bob shares the empty one.
    assert "ann" not in pseudonyms(key)
    assert cli("verify", corpus)[0] == 0
    assert cli("forget", "bob", corpus)[0] == 0
    code, said = cli("forget", "cy", corpus)
    assert (code, "last person" in said, list(pseudonyms(key))) == (2, True, ["cy"])
    code, said = cli("forget", "cy", corpus, "--key", tmp_path / "manifest.csv")
    assert (code, "corpus_subject" in said) == (2, True)


def test_erasure_keeps_additions_hides_no_edit_and_stays_in_the_folder(
    corpus, cli, write, tmp_path
):
    alias, outside = pseudonyms(tmp_path / "corpus.key.csv")["ann"], write("mine.png", "mine")
    with (corpus / "manifest.csv").open("a") as manifest, (corpus / "README.md").open("a") as sheet:
        manifest.write(f"{alias},../mine.png,probe\n")
        sheet.write("Consent was given.\n")
    assert cli("forget", "ann", corpus)[0] == 0
    assert outside.exists()
    assert (corpus / "README.md").read_text().endswith("Consent was given.\n")
    assert "changed: manifest.csv" in cli("verify", corpus)[1]
