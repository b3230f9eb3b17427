import html
import os
import re
import shutil
from pathlib import Path

import polars as pl
import pytest

import faceaudit
from faceaudit import InputError

FROZEN = Path(__file__).parents[1] / "frozen"


@pytest.fixture(autouse=True)
def no_drawings(request, monkeypatch):
    """Painting takes most of the time, and the test of the PDF does it."""
    if "pdf" not in request.node.name:
        monkeypatch.setattr(
            "faceaudit.report.parts.start_svgs", lambda panels: lambda: [""] * len(panels)
        )


@pytest.fixture
def trial(tmp_path):
    """By hand: 2 of the 20 in A are missed at 0.5, and 10 of the 20 in B."""
    scores = [0.1] * 2 + [0.9] * 18 + [0.1] * 10 + [0.9] * 10
    people = [f"person{number}" for number in range(40)]
    searches = pl.DataFrame(
        {"subject": people, "mated": True, "score": scores, "site": ["A"] * 20 + ["B"] * 20}
    )
    folder = tmp_path / "trial"
    faceaudit.audit_equity(
        transactions=searches, threshold=0.5, by="site", output=folder, no_report=True
    )
    return folder


def words(folder):
    page = (folder / "dossier.html").read_text("utf-8").partition("<body>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def test_it_answers_each_objective_once_and_saves_its_figures(trial, tmp_path):
    other, out = shutil.copytree(trial, tmp_path / "other"), tmp_path / "out"
    faceaudit.dossier(trial, other, output=out)
    said = words(out)
    assert said.count("Name and role") == said.count("(b) How much does accuracy vary") == 1
    assert said.count("Zou and Donner") == 1
    assert "from 10.0% for “A” to 50.0% for “B”" in said
    assert "(e) Does the environment change the variation? These data cannot answer" in said
    assert re.search(r"Tested at: (Rank 1 and t|T)hreshold 0\.5\.", said)
    assert "gallery was never varied in “trial” and “other”" in said
    assert "person1" not in said
    assert str(tmp_path) not in said
    saved = pl.read_csv(out / "dossier.csv", infer_schema_length=None)
    assert saved.columns == ["result", *faceaudit.load_result(trial).estimates.columns]
    found = saved.filter(metric="tpir", condition="main", group="B", threshold=0.5)
    assert found["result", "events", "trials"].rows() == [("trial", 10, 20), ("other", 10, 20)]
    assert os.name == "nt" or not any(file.stat().st_mode & 0o077 for file in out.iterdir())


@pytest.mark.parametrize(
    "release",
    [
        "release-0.3.0",
        *(pytest.param(one, marks=pytest.mark.thorough) for one in ("release-0.2.0", "format-1")),
    ],
)
def test_it_takes_every_kind_that_a_release_saved(release, tmp_path):
    results = [file.parent for file in sorted((FROZEN / release).glob("*/result.json"))]
    faceaudit.dossier(*results, output=tmp_path)
    assert all(f"“{result.name}”: " in words(tmp_path) for result in results)


def test_the_labs_words_stay_text_in_the_page_and_the_pdf(trial, tmp_path):
    pytest.importorskip("weasyprint")
    from pypdf import PdfReader

    (text := tmp_path / "lab.md").write_text(
        "# Café trial\n\n## Recruitment\n\nWe *paid* them. <b>raw</b> ![face](face.png)\n",
        "utf-8-sig",
    )
    faceaudit.dossier(trial, text=text, pdf=True, output=(out := tmp_path / "out"))
    page = (out / "dossier.html").read_text("utf-8")
    assert "<title>Café trial</title>" in page
    assert "<em>paid</em> them. &lt;b&gt;raw&lt;/b&gt; ![face](face.png)" in page
    pages = [one.extract_text() for one in PdfReader(out / "dossier.pdf").pages]
    listed = int(re.search(r"laboratory's account[ .]*(\d+)", pages[0])[1])
    assert "<b>raw</b>" in pages[listed - 1]
    assert f"Page {listed} of {len(pages)}" in pages[listed - 1]
    faceaudit.dossier(trial, output=out)
    assert not (out / "dossier.pdf").exists()


def test_bad_input_is_refused_and_nothing_is_written(trial, tmp_path):
    twin, out = shutil.copytree(trial, tmp_path / "again" / "trial"), tmp_path / "out"
    with pytest.raises(InputError, match="Two results are named 'trial'"):
        faceaudit.dossier(trial, twin, output=out)
    with pytest.raises(InputError, match=r"no result\.json"):
        faceaudit.dossier(tmp_path, output=out)
    with pytest.raises(InputError, match="cannot be opened"):
        faceaudit.dossier(trial, text=tmp_path / "absent.md", output=out)
    file = twin / "estimates.csv"
    file.write_bytes(file.read_bytes().replace(b",28,40,", b",29,40,"))
    with pytest.raises(InputError, match=r"has changed.*estimates\.csv"):
        faceaudit.dossier(twin, output=out)
    assert not out.exists()


@pytest.mark.parametrize("earlier", [False, True])
def test_it_replaces_no_file_of_the_users(trial, tmp_path, earlier):
    (out := tmp_path / "out").mkdir()
    if earlier:
        faceaudit.dossier(trial, output=out)
    (out / "dossier.csv").write_text("mine")
    with pytest.raises(InputError, match="would replace this"):
        faceaudit.dossier(trial, output=out)
    assert (out / "dossier.csv").read_text() == "mine"
    assert not earlier or [one.name for one in faceaudit.verify(out).failures] == ["dossier.csv"]


@pytest.mark.parametrize("later", [False, True])
def test_forget_deletes_a_dossier_that_it_outdates(trial, tmp_path, later):
    faceaudit.dossier(trial, output=(out := tmp_path / "out"))
    (out / "dossier.pdf").write_text("mine")
    assert {check.state for check in faceaudit.verify(out).checks} == {"same"}
    if later:
        faceaudit.forget("person0", trial)
        assert [one.name for one in faceaudit.verify(out).failures] == ["the result 'trial'"]
    faceaudit.forget("person0", [trial, out])
    assert [file.name for file in out.glob("dossier.*")] == ["dossier.pdf"]
