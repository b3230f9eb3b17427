"""A custodian's whole job on real heads: deface, check both sets, and measure the risk."""

import csv

import nibabel
import numpy as np
import polars as pl
import pytest

import faceaudit


@pytest.fixture
def journey(data, models, cli, tmp_path):
    """Asserts that every face goes and no brain does; gives the risk and what was printed."""

    def run(originals, listed, people, command="deface"):
        cut = tmp_path / "cut"
        assert cli("mri", command, originals, "-o", cut)[0] == 0
        for scan in originals.iterdir():
            (labels,) = (data / "heads" / "ixi-labels").glob(f"{scan.name[:6]}*")
            before, after, brain = (
                np.asarray(nibabel.load(file).dataobj) for file in (scan, cut / scan.name, labels)
            )
            assert np.array_equal(before[brain > 0], after[brain > 0])

        for folder, code, verdict in ((originals, 3, "fail"), (cut, 0, "pass")):
            assert cli("mri", "check", folder, "-o", tmp_path / verdict)[0] == code
            with (tmp_path / verdict / "check.csv").open(encoding="utf-8-sig") as table:
                scans = [row for row in csv.DictReader(table) if ".nii" in row["path"]]
            assert [row["verdict"] for row in scans] == [verdict] * people

        system, out = ("--system", "dlib", "--models", models), tmp_path / "risk"
        code, printed = cli("mri", "risk", listed, *system, "--defaced", cut, "-o", out)
        result = faceaudit.load_result(out)
        assert code == 0
        assert result.record.scans.enrolled["defaced"].lost == 0
        return result, printed

    return run


def test_three_hard_heads_from_originals_to_the_boards_page(data, journey, pick, tmp_path):
    """So few cannot show whether defacing helps, and the page must say so."""
    originals = tmp_path / "originals"
    originals.mkdir()
    for number in ("012", "013", "451"):  # 013 is wrapped, and 451 pitched.
        (scan,) = (data / "heads" / "ixi").glob(f"IXI{number}*")
        (originals / scan.name).symlink_to(scan)
    result, printed = journey(originals, originals, 3)
    assert pick(result.estimates, "tpir", rank=1)["events"] == 3
    assert (result.record.scans.verdict, result.record.scans.repaired) == ("uninformative", 1)
    assert result.record.scans.enrolled["defaced"].by_geometry > 0
    assert "Guessing would match 33" in printed


@pytest.mark.thorough
@pytest.mark.usefixtures("all_cores")
def test_real_heads_from_originals_to_the_boards_page(data, journey, pick):
    result, printed = journey(data / "heads" / "ixi", data / "heads" / "ixi.csv", 22)
    assert result.record.scans.verdict == "not_shown"
    assert result.record.scans.every_view.p > 0.05
    assert pick(result.estimates, "tpir", condition="every_view", rank=1)["events"] == 22
    assert pick(result.estimates, "tpir", rank=1)["events"] >= 20
    assert pick(result.estimates, "tpir", condition="defaced_every_view", rank=1)["events"] <= 3
    assert result.comparisons.filter(pl.col("primary"))["verdict"].to_list() == ["differs"]
    assert "Guessing would match 4.5%" in printed


@pytest.mark.thorough
@pytest.mark.usefixtures("all_cores")
def test_real_heads_are_refaced_and_not_recognised(data, journey):
    result, _ = journey(data / "heads" / "ixi", data / "heads" / "ixi.csv", 22, "reface")
    assert result.record.scans.verdict == "not_shown"
