"""The commands, as a user meets them."""

import shutil
import subprocess
import sys
from functools import partial
from inspect import signature

import numpy as np
import polars as pl
import pytest

import faceaudit
from faceaudit import load_result
from faceaudit.cli import command_for, plan
from faceaudit.simulate import demo
from faceaudit.simulate.embeddings import InclusionDesign
from faceaudit.studies.equity.options import EquityOptions
from faceaudit.studies.inclusion.options import InclusionOptions
from faceaudit.studies.live.options import LiveOptions
from faceaudit.studies.mri.options import RiskOptions
from faceaudit.systems.store import open_store
from faceaudit.tools.plan_options import PlanOptions


@pytest.mark.parametrize("fillers", [3000, pytest.param(180_000, marks=pytest.mark.thorough)])
def test_the_demo_finds_what_was_planted_and_nothing_else(cli, tmp_path, monkeypatch, fillers):
    if fillers != demo.StudyDesign.fillers:
        monkeypatch.setattr(demo, "StudyDesign", partial(demo.StudyDesign, fillers=fillers))
        monkeypatch.setattr(
            demo, "InclusionDesign", lambda **_: InclusionDesign(1200, 10, 3000, 32)
        )
    code, printed = cli("demo", "-o", tmp_path / "demo")
    assert code == 0
    assert "True rate" in printed
    result = load_result(tmp_path / "demo" / "equity")
    assert result.transactions.filter("mated")["gallery_size"].to_list() == [400 + fillers] * 4000
    differing = result.comparisons.filter("primary", verdict="differs")
    assert differing.select("metric", "group", "versus").rows() == [
        ("tpir", "A", "C"),
        ("tpir", "B", "C"),
    ]
    assert load_result(tmp_path / "demo" / "inclusion").differs
    live = load_result(tmp_path / "demo" / "live").comparisons.filter("primary", verdict="differs")
    assert live.select("metric", "group", "versus").sort(pl.all()).rows() == [
        ("fpir", "A", "B"),
        ("fpir", "B", "C"),
        ("tpir", "A", "C"),
        ("tpir", "B", "C"),
    ]
    pairs = load_result(tmp_path / "demo" / "pairs").comparisons
    assert pairs.filter("primary", verdict="differs")["metric", "group", "versus"].rows() == [
        ("fnmr", "A", "C"),
        ("fnmr", "B", "C"),
        ("fmr", "A", "B"),
        ("fmr", "B", "C"),
    ]
    uses = load_result(tmp_path / "demo" / "uses")
    everyone = uses.estimates.filter(metric="tpir", factor="system")
    assert set(everyone["subjects"]) == {400}
    assert "as one document" in printed
    page = (tmp_path / "demo" / "dossier" / "dossier.html").read_text("utf-8")
    assert "Everything here is simulated" in page
    annex = page[page.index("(a) Accuracy in each use") : page.index("6. Independent tests")]
    assert "None in these results" not in annex
    head = tmp_path / "demo" / "mri"
    assert len(list((head / "renders").glob("*.png"))) == 81
    assert cli("mri", "check", head / "inputs", "-o", tmp_path / "before")[0] == 3
    assert cli("mri", "check", head / "defaced.nii", "-o", tmp_path / "after")[0] == 0


def test_a_study_file_holds_the_options_and_flags_win(cli, small_study, tmp_path, monkeypatch):
    study = small_study["manifest"].with_name("study.toml")
    study.write_text(
        'manifest = "manifest.csv"\nsubjects = "subjects.csv"\nembeddings = "embeddings.npy"\n'
        'metric = "cosine"\nthresholds = [0.55, 0.6]\nby = ["ethnicity"]\nrank = 5\n'
        'fail-on-difference = true\n[groups.ethnicity]\nAB = ["A", "B"]\n'
    )
    monkeypatch.chdir(tmp_path)
    code, printed = cli("equity", "--study", study, "--rank", 2, "-o", "out")
    assert code == 3
    assert "“C” was missed more often" in printed
    analysis = load_result("out").record.analysis
    assert (analysis.rank, analysis.thresholds) == (2, [0.55, 0.6])
    assert analysis.groups == {"ethnicity": ["AB", "C"]}

    page = (tmp_path / "out" / "report.html").read_bytes()
    (tmp_path / "out" / "report.html").unlink()
    assert cli("report", "out")[0] == 0
    assert (tmp_path / "out" / "report.html").read_bytes() == page


def test_a_misspelt_study_key_is_named(cli, write):
    code, printed = cli("equity", "--study", write("s.toml", "treshold = 0.5\nrank = 0\n"))
    assert code == 2
    assert "Did you mean 'threshold'?" in printed
    assert "rank cannot take 0" in printed


def test_check_lists_every_problem_at_once(cli, write):
    manifest = write("m.csv", "subject,path,role\n007,a.jpg,reference\n008,b.jpg,prob\n")
    code, printed = cli("check", manifest, "--subjects", write("s.csv", "subject\n7\n008\n"))
    assert code == 2
    for said in ("row 2: There is no image file 'a.jpg'", "Did you mean 'probe'?", "leading zeros"):
        assert said in printed


def test_check_passes_good_inputs_and_tests_embeddings(cli, write, data):
    code, printed = cli(
        "check", data / "london/manifest.csv", "--subjects", data / "london/subjects.csv"
    )
    assert (code, "102 subjects: 102 references and 408 probes" in printed) == (0, True)
    manifest = write("m.csv", "subject,role\na,reference\na,probe\n")
    code, printed = cli("check", manifest, "--embeddings", write("e.npy", np.array([[1.0], [0.0]])))
    assert (code, "zero" in printed) == (2, True)


def test_a_second_embed_does_nothing_new(cli, london, models):
    options = ("--system", "dlib", "--models", models, "-o", london["store"])
    code, printed = cli("embed", london["manifest"], *options)
    assert code == 0
    assert "510 images: 0 new, 510 already in the store" in printed


def test_a_flat_folder_is_embedded_as_fillers(cli, data, models, tmp_path):
    (tmp_path / "crowd").mkdir()
    shutil.copy(data / "images" / "clean.png", tmp_path / "crowd")
    command = ["embed", tmp_path / "crowd", "--system", "dlib", "--models", models]
    code, printed = cli(*command, "-o", tmp_path / "store")
    assert (code, "--as-fillers" in printed) == (2, True)
    assert cli(*command, "-o", tmp_path / "store", "--as-fillers")[0] == 0
    found, subjects, _ = open_store(tmp_path / "store").everything()
    assert (found.vectors.shape, subjects) == ((1, 128), [None])


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["equity", "-o", "out"], "Give a MANIFEST"),
        (["equity", "absent.csv", "-o", "out"], "No system was named"),
        (["equity", "--transactions", "absent.csv"], "Add -o DIR"),
        (["report", "."], "no result.json"),
    ],
)
def test_bad_input_exits_with_2(cli, tmp_path, monkeypatch, arguments, said):
    monkeypatch.chdir(tmp_path)
    code, printed = cli(*arguments)
    assert (code, said in printed) == (2, True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("model", "function", "command"),
    [
        (EquityOptions, faceaudit.audit_equity, command_for("equity")),
        (LiveOptions, faceaudit.audit_live, command_for("live")),
        (InclusionOptions, faceaudit.audit_inclusion, command_for("inclusion")),
        (RiskOptions, faceaudit.audit_mri, command_for("mri")),
        (PlanOptions, faceaudit.plan, plan),
    ],
)
def test_the_study_file_the_function_and_the_command_take_the_same_options(
    model, function, command
):
    flags, arguments = (set(signature(one).parameters) - {"as_json"} for one in (command, function))
    assert flags == set(model.flags()) <= arguments <= set(model.model_fields)
    assert all(f" {name}" in function.__doc__ for name in arguments)


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "faceaudit", "--help"]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "equity" in ran.stdout
    assert "numpy" not in ran.stderr
    assert "polars" not in ran.stderr
