"""The threshold sweep and requirements, against counts made by hand and against second runs."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest

import faceaudit
from faceaudit import InputError, RequirementNotMet, audit_equity
from faceaudit.core.sweep import round_thresholds
from faceaudit.report import headlines, thresholds
from faceaudit.report.view import View


def searches(people=40, shift=0.0, seed=0):
    """Three of each kind a person. Group B's non-mates score ``shift`` higher; C is one person."""
    rng = np.random.default_rng(seed)
    person = np.arange(2 * people + 1).repeat(6)
    mated, group = np.arange(len(person)) % 2 == 0, np.array(list("ABC"))[person // people]
    score = np.where(mated, 0.8, 0.35 + shift * (group == "B")) + rng.normal(0, 0.07, len(person))
    return pl.DataFrame({"subject": person, "mated": mated, "score": score, "group": group})


def strangers(**false):
    """So many of each group's 200 people, searched once each, score 0.7. The rest score 0.3."""
    rows = [
        (f"{group}{i}", False, 0.7 if i < errors else 0.3, group)
        for group, errors in false.items()
        for i in range(200)
    ]
    return pl.DataFrame(rows, ["subject", "mated", "score", "group"], orient="row")


SCORE = pl.col("score")


@pytest.mark.parametrize(
    ("scale", "lower"),
    [
        (SCORE.round(2), False),
        ((1000 - 900 * SCORE).round(), True),
        (SCORE * 1e-6 - 3e-7, False),
        (pl.when(pl.col("subject") < 9).then(-9999).otherwise(SCORE), False),
    ],
)
def test_a_swept_row_is_a_plain_count_and_its_threshold_gives_it_again(scale, lower):
    table = searches().with_columns(score=scale)
    options = {"transactions": table, "by": "group", "lower_is_closer": lower}
    swept = audit_equity(**options, threshold=table["score"][-2]).thresholds
    grid = swept["threshold"].unique().sort().to_list()
    assert 13 <= len(grid) <= 26
    assert grid[0] > -1
    for row in swept.filter(group="B").iter_rows(named=True):
        own = table.filter(group="B", mated=row["metric"] == "tpir")["score"]
        passing = own <= row["threshold"] if lower else own >= row["threshold"]
        assert row["events"] == passing.sum()
    assert swept.filter(group="C")["events"].is_null().all()

    again = audit_equity(**options, threshold=grid[7]).estimates.filter(condition="main")
    assert {*again.filter(threshold=grid[7]).rows()} == {*swept.filter(threshold=grid[7]).rows()}


def test_round_thresholds_are_short_decimals():
    assert round_thresholds(0.29, 0.71)[:4] == [0.3, 0.32, 0.34, 0.36]
    assert round_thresholds(1, 5, whole=True) == [1, 2, 3, 4, 5]
    assert round_thresholds(0.5, 0.5) == []


def test_the_report_says_where_a_gap_ends_and_that_too_few_errors_are_left():
    table = searches(100, shift=0.1)
    view = View(audit_equity(transactions=table, by="group", threshold=[0.7, 0.48]))
    answer, _ = thresholds.blocks(view)
    assert "No gap in false matches by group is shown at 0.5" in answer.answer
    assert "too few errors left to tell" in answer.answer
    assert "“B” fares worse" in answer.points[1].text
    assert "shown to be alike" in answer.points[0].text
    assert thresholds.findings(view)[-1].answer == "Yes, in false matches by group."


def test_the_group_that_bore_the_errors_is_named_though_no_gap_is_shown():
    view = View(audit_equity(transactions=strangers(A=6, B=1), by="group", threshold=0.6))
    assert headlines.worst_line(view).text == (
        "Group “A” bore 6 of the 7 false matches, though it had 200 of the 400 searches. "
        "That could be chance."
    )
    even = audit_equity(transactions=strangers(A=11, B=10), by="group", threshold=0.6)
    assert "bore" not in headlines.worst_line(View(even)).text


def test_nineteen_false_matches_against_none(data):
    view = View(audit_equity(transactions=data / "cases/rare-0.csv", by="group", threshold=0.6))
    assert thresholds.findings(view) == []  # The gap is said once, as a gap in rates.
    assert headlines.worst_line(view).text.startswith("Group “A” was falsely matched most: ")
    assert "alike" not in thresholds.blocks(view)[0].points[0].text


def test_requirements_are_judged_by_the_interval_and_saved_before_the_gate(tmp_path):
    typed = ["FPIR ≤ 5,0 %", "fpir<=.05", "fnir < 0.1"]
    with pytest.raises(RequirementNotMet, match=r"Not met: fpir<=0\.05") as gate:
        audit_equity(
            transactions=strangers(A=0, B=10, C=40),
            by="group",
            threshold=0.6,
            require=typed,
            output=tmp_path,
            no_report=True,
        )
    found = faceaudit.load_result(tmp_path).requirements
    assert found.equals(gate.value.result.requirements)
    false = found.filter(requirement="fpir<=0.05")
    assert false["verdict"].to_list() == ["not_met", "met", "not_shown", "not_met"]
    assert false["low", "high"].row(2) == pytest.approx(tuple(binomtest(10, 200).proportion_ci()))
    assert set(found.filter(requirement="fnir<0.1")["verdict"]) == {"not_shown"}

    faceaudit.forget("C0", tmp_path)
    left = faceaudit.load_result(tmp_path)
    assert left.requirements["value"][3] == 39 / 199
    assert left.thresholds.filter(group="C", threshold=0.6)["events"].item() == 39
    assert faceaudit.verify(tmp_path).passed


def test_a_withheld_group_fails_the_gate_from_a_study_file(cli, tmp_path):
    searches().write_csv(tmp_path / "s.csv")
    study = tmp_path / "study.toml"
    study.write_text('transactions = "s.csv"\nthreshold = 0.55\nrequire = "fnir<=20%"')
    command = ("equity", "--study", study, "--no-report", "-o", tmp_path / "out")
    assert cli(*command)[0] == 0
    code, printed = cli(*command, "--by", "group")
    assert code == 3
    assert "Misses (fnir) at most 20%. Not shown for group “(withheld)”" in " ".join(
        printed.split()
    )


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("fpir<=0.01", "without a threshold"),
        ("fnri<=0.05", "fnir"),
        ("fnir<=5", "5%"),
        ("fnir=0.05", "Write one rate"),
    ],
)
def test_a_requirement_that_cannot_apply_is_refused_before_any_file_is_read(text, says):
    with pytest.raises(InputError, match=says):
        audit_equity(transactions="absent.csv", require=text)


def test_a_users_own_file_beside_a_result_of_the_first_release_is_left_alone(tmp_path):
    old = shutil.copytree(Path(__file__).parents[1] / "frozen/release-0.2.0/equity", tmp_path / "r")
    (old / "requirements.csv").write_text("mine")
    assert faceaudit.load_result(old).thresholds.is_empty()
    assert "requirements.csv" not in [check.name for check in faceaudit.verify(old).checks]
    with pytest.raises(InputError, match="no part of the earlier result"):
        audit_equity(transactions=searches(), threshold=0.5, output=old)
