"""A missing extra is named, with the command that installs it."""

import pytest

STUDY = """
passes = "passes.csv"
threshold = 0.6
system = "dlib"
watchlist = "passes.csv"
[[camera]]
name = "one"
zone = "gate"
video = "passes.csv"
"""


@pytest.mark.parametrize(
    ("extra", "arguments"),
    [
        ("mri", ["mri", "deface", "passes.csv"]),
        ("mri", ["mri", "check", "passes.csv"]),
        ("mri", ["mri", "render", "passes.csv"]),
        ("mri", ["mri", "risk", "passes.csv", "--system", "dlib"]),
        ("video", ["live", "study.toml"]),
        ("cluster", ["live", "study.toml", "--workers", "2"]),
        ("mtcnn", ["embed", "passes.csv", "--system", "dlib", "--detector", "mtcnn"]),
        ("azure", ["equity", "passes.csv", "--system", "azure", "--allow-upload"]),
    ],
)
def test_a_missing_extra_prints_its_install_command(
    cli, write, models, monkeypatch, extra, arguments
):
    write("passes.csv", "subject,zone,start,end\na,gate,0,1")
    monkeypatch.chdir(write("study.toml", STUDY).parent)
    monkeypatch.setenv("FACEAUDIT_MODELS", str(models))
    monkeypatch.setattr("faceaudit.extras.find_spec", lambda package: package == "dlib")
    code, printed = cli(*arguments, "-o", "out")
    assert (code, f'pip install ".[{extra}]"' in printed) == (2, True)
