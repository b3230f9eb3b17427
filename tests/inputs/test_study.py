from pathlib import Path

import pytest

from faceaudit import check_inputs
from faceaudit.files import read_study
from faceaudit.studies.equity.options import EquityOptions
from faceaudit.studies.live.options import LiveOptions


def test_only_top_level_keys_are_normalised(write):
    path = write('\ufeffTarget-FPIR = 0.01\r\n[Groups]\r\n"East Asian" = ["A1"]\r\n')
    assert read_study(path) == {"target_fpir": 0.01, "groups": {"East Asian": ["A1"]}}


@pytest.mark.parametrize(
    ("content", "cause", "row"),
    [
        ("seed = 1\n\nthreshold = 0,6\n", "not valid TOML", 3),
        ("seed = 1\nby = [\n", "not valid TOML", 2),
        ("min-group = 1\nmin_group = 2\n", "one setting", None),
        ("seed = 1".encode("utf-16"), "not UTF-8", None),
        pytest.param("by = " + "[" * 5000, "nested", None, id="nested"),
    ],
)
def test_faults(write, problems_of, content, cause, row):
    [problem] = problems_of(read_study, write(content))
    assert cause in problem.what
    assert problem.row == row


def test_a_tilde_that_names_no_user_is_part_of_a_files_name(write):
    path = write('transactions = "~old.csv"\nsubjects = "~/people.csv"', "study.toml")
    options = EquityOptions.gather({"study": path})
    assert options.transactions == path.parent / "~old.csv"
    assert options.subjects == Path.home() / "people.csv"


def test_check_reads_a_manifest_by_the_study_s_own_columns(write):
    write("Who,role\nann,reference\nann,probe\n", "manifest.csv")
    study = write('manifest = "manifest.csv"\n[columns.manifest]\nsubject = "Who"', "study.toml")
    assert check_inputs(study=study).summary == "1 subject: 1 reference and 1 probe."


@pytest.mark.parametrize(
    ("setting", "fix"),
    [
        ('[camera]\nname = "a"\nzone = "z"', "Head each with [[camera]]."),
        ("merge_seconds = 1e6", "It should be at most 86400."),
    ],
)
def test_a_setting_that_is_refused_says_what_to_write(write, problems_of, setting, fix):
    [problem] = problems_of(LiveOptions.gather, {"study": write(setting)})
    assert problem.fix == fix


def test_a_column_may_be_named_by_a_bare_date(write):
    assert EquityOptions.gather({"study": write("by = 2024-03-01")}).by == ["2024_03_01"]
