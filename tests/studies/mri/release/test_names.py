"""File names and sidecar keys stay text wherever deface and check show them."""

import csv
import json
import re
from html import unescape

import pytest

import faceaudit

# Each name, and how it is shown.
NAMES = {
    "<img src=x onerror=alert(1)>{{7*7}}": "<img src=x onerror=alert(1)>{{7*7}}",
    "=SUM(A1)": "=SUM(A1)",
    "@cmd|calc": "@cmd|calc",
    "a\x1b[2J\x9b31m\u202e": "a [2J 31m ",
    'b\r\n=1+1,"c"': 'b  =1+1,"c"',
    "[bold red]c:smile:": "[bold red]c:smile:",
    "d\\..\\..\\up": "d\\..\\..\\up",
    "e\udcff": "e ",  # A byte that is not UTF-8.
}
KEY = "<b>\x1b[2J/../PatientName"
STEERING = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.fixture
def tree(tmp_path, mask, save_scan):
    """Under each name, a scan that is fine and one that is damaged."""
    raw = tmp_path / "a" / "raw"
    for name in NAMES:
        save_scan(tmp_path / "plain.nii", mask)
        raw.mkdir(parents=True, exist_ok=True)
        (tmp_path / "plain.nii").rename(raw / f"{name}.nii")
        (raw / f"{name}.mgz").write_bytes(b"cut")
    (raw / "keys.json").write_text(json.dumps({KEY: "Doe^Jane"}))
    return raw


def assert_shown(printed, ending):
    assert not STEERING.search(printed)
    for shown in NAMES.values():
        assert " ".join(f"{shown}{ending}".split()) in printed


def test_in_the_checks_table_and_terminal(tree, tmp_path, cli):
    code, printed = cli("mri", "check", tree, "-o", tmp_path)
    assert code == 3
    assert_shown(printed, ".mgz")

    table = (tmp_path / "check.csv").read_bytes().decode()
    assert not STEERING.search(table)
    rows = {row["path"]: row for row in csv.DictReader(table.splitlines())}
    cells = [f"'{shown}" if shown[0] in "=@" else shown for shown in NAMES.values()]
    assert {path: row["verdict"] for path, row in rows.items()} == {
        **{f"{cell}.nii": "pass" for cell in cells},
        **{f"{cell}.mgz": "unreadable" for cell in cells},
        "keys.json": "fail",
    }
    assert "<b> [2J/../PatientName" in rows["keys.json"]["reason"]


def test_in_the_copy_the_review_sheet_and_the_terminal(tree, tmp_path, cli):
    out, sheet = tree.with_name("out"), tmp_path / "review.html"
    code, printed = cli("mri", "deface", tree, "-o", out, "--review", sheet)
    assert code == 3
    assert_shown(printed, ".nii")
    assert_shown(printed, ".mgz")
    assert {path.name for path in out.iterdir()} == {"keys.json", *(f"{n}.nii" for n in NAMES)}
    assert {path.name for path in out.parent.iterdir()} == {"raw", "out", ".out.faceaudit"}

    page = sheet.read_text(encoding="utf-8")
    assert not STEERING.search(page)
    headings = {unescape(heading) for heading in re.findall("<h2>([^<]*)</h2>", page)}
    assert headings == {f"{shown}{end}" for shown in NAMES.values() for end in (".nii", ".mgz")}


def test_in_the_error_that_python_prints(tree, tmp_path):
    with pytest.raises(faceaudit.NotDefaced) as raised:
        faceaudit.deface(tree, tmp_path / "out")
    assert not STEERING.search(str(raised.value))
