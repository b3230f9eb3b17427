"""The plan command, as a user meets it."""

import json
from xml.etree import ElementTree

import pytest

import faceaudit

RATES = ("--rates", 0.12, 0.08)


@pytest.fixture
def plan(cli):
    def run(*arguments):
        code, printed = cli("plan", *arguments, "--json")
        assert code == 0, printed
        return json.loads(printed)

    return run


def test_the_npl_gap_needs_a_little_more_than_the_textbook_says(plan, cli):
    found = plan(*RATES)
    assert found["textbook_trials"] == 882
    assert 882 <= found["trials_per_group"] == found["people_per_group"] <= 970
    assert 0.8 <= found["power"] < 0.81
    code, printed = cli("plan", *RATES)
    assert code == 0
    assert f"{found['trials_per_group']} trials a group" in printed
    repeated = plan(*RATES, "--attempts", 10, "--correlation", 0.3)
    people = repeated["people_per_group"]
    assert people == pytest.approx(882 * (1 + 9 * 0.3) / 10, rel=0.1)
    assert repeated["trials_per_group"] == 10 * people
    assert f"10 attempts a person, correlation 0.3: {people} people" in printed


@pytest.mark.thorough
def test_more_groups_and_both_errors_enlarge_holms_family(plan):
    three, four = plan(*RATES, "--groups", 3), plan(*RATES, "--groups", 4)
    assert (three["comparisons"], four["comparisons"]) == (3, 6)
    assert three["people_per_group"] < four["people_per_group"]
    assert three["with_both_errors"]["people_per_group"] == four["people_per_group"]
    assert plan(*RATES, "--comparisons", 6)["people_per_group"] == four["people_per_group"]


@pytest.mark.thorough
def test_a_cohort_is_told_its_power_and_its_smallest_gap(plan, cli):
    cohort = plan(*RATES, "--attempts", 10, "--people", 200)["cohort"]
    assert cohort["power"] == pytest.approx(0.56, abs=0.03)  # From a separate simulation.
    needed = plan("--rates", 0.08 + cohort["smallest_gap"], 0.08, "--attempts", 10)
    assert needed["people_per_group"] in (200, 201)
    assert "No gap from these rates" in cli("plan", "--rates", 0.5, 0.4, "--people", 5)[1]


def test_a_crowd_is_planned_without_rates(plan, cli):
    found = plan("--fpir", 0.0005, "--fpir-bound", 0.001)
    assert found["people_per_group"] is None
    assert found["crowd"]["passes_if_no_alert"] == 3688  # 0.999 ** 3688 is just below 0.025.
    assert "no false alert occurs: 3,688 passes" in cli("plan", "--fpir", 0.0005)[1]
    assert "over 1,000,000,000 passes" in cli("plan", "--fpir", 1e-9)[1]


def test_a_study_file_is_planned_and_its_curve_drawn(plan, write, tmp_path):
    study = write("plan.toml", 'rates = [0.12, 0.08]\npower = 0.5\noutput = "curve.svg"\n')
    found = plan("--study", study, "--power", 0.9)
    curve = {point["people_per_group"]: point["power"] for point in found["curve"]}
    assert curve[found["people_per_group"]] == pytest.approx(0.9, abs=0.005)
    assert "12% against 8%" in "".join(
        ElementTree.parse(tmp_path / "curve.svg").getroot().itertext()
    )


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((), "nothing to plan for"),
        (("--rates", 12, 8), "such as 0.12 for 12%"),
        (("--rates", "nan", 0.1), "--rates cannot take nan"),
        (("--rates", 0.1, 0.1), "no gap to find"),
        (("--rates", 0.1, 0.1000001), "further apart"),
        ((*RATES, "--attempts", 0), "--attempts cannot take 0"),
        ((*RATES, "--correlation", 1.5), "--correlation cannot take 1.5"),
        ((*RATES, "--groups", 1), "--groups cannot take 1"),
        ((*RATES, "--power", 80), "--power cannot take 80"),
        ((*RATES, "-o", "curve.png"), "End its name with .svg"),
        ((*RATES, "-o", "absent/curve.svg"), "cannot be written"),
        (("--people", 200), "--people needs --rates"),
        (("--people", 200, "--fpir", 0.01), "--rates 0.12 0.08"),
        (("--fpir", 0.01, "--fpir-bound", 0.001), "not above --fpir"),
        ((*RATES, "--study", "audit.toml"), "'margin' is not an option of this command"),
    ],
)
def test_a_bad_value_is_refused_with_a_fix(cli, write, monkeypatch, arguments, said):
    monkeypatch.chdir(write("audit.toml", "margin = 0.02\n").parent)
    code, printed = cli("plan", *arguments)
    assert code == 2
    assert said in printed
    assert "Fix:" in printed


@pytest.mark.parametrize("rates", [0.12, [0.12], [0.12, 0.08, 0.04]])
def test_the_function_says_how_many_rates_it_takes(rates):
    with pytest.raises(faceaudit.InputError, match=r"`rates` cannot take .* Give two rates"):
        faceaudit.plan(rates=rates)
