"""The audit of published totals, against exact intervals and cases worked by hand."""

import polars as pl
import pytest
from scipy.stats import binomtest

import faceaudit
from faceaudit import InputError, audit_counts

HEAD = "metric,ethnicity,gender,events,trials"
BY_ETHNICITY = ["fnir,Asian,all,30,1000", "fnir,Black,all,90,1000"]
BY_GENDER = ["fnir,all,Female,70,1100", "fnir,all,Male,50,900"]


def table(head, *rows):
    cells = [[cell or None for cell in row.split(",")] for row in rows]
    return pl.DataFrame(cells, dict.fromkeys(head.split(","), pl.String), orient="row")


def counted(result):
    return result.estimates.filter(condition="main")["group", "events", "trials"].rows()


def exact(events, trials):
    return pytest.approx(tuple(binomtest(events, trials).proportion_ci()), rel=1e-4)


def test_a_rare_rate_has_the_exact_interval():
    found = audit_counts({"metric": ["FPIR"], "events": ["10"], "trials": ["3,147,436"]})
    assert found.estimates["metric", "trials"].rows() == [("fpir", 3_147_436)]
    assert found.estimates["low", "high"].row(0) == exact(10, 3_147_436)


@pytest.mark.parametrize("everyone", ["all", ""])
def test_attempts_given_three_times_count_once(everyone):
    rows = [*BY_ETHNICITY, *BY_GENDER, "fnir,all,all,120,2000"]
    given = table(HEAD, *(row.replace("all", everyone) for row in rows))
    assert counted(audit_counts(given, by="gender")) == [
        ("all", 120, 2000),
        ("Female", 70, 1100),
        ("Male", 50, 900),
    ]


def test_a_small_row_with_no_group_counts_overall():
    found = audit_counts(table(HEAD, *BY_ETHNICITY, "fnir,,all,1,40"), by="ethnicity")
    assert counted(found)[::3] == [("all", 121, 2040), ("(not given)", 1, 40)]


def test_a_column_of_rates_does_not_hide_a_total():
    rows = ["fpir,a,1,100,0.01", "fpir,b,2,200,0.01", "fpir,c,3,700,0.004", "fpir,,6,1000,0.006"]
    found = audit_counts(table("metric,site,events,trials,far", *rows))
    assert counted(found) == [("all", 6, 1000)]


def test_thresholds_are_kept_apart():
    given = table("metric,threshold,events,trials", "fpir,0.6,9,500", "fpir,0.64,2,500")
    found = audit_counts(given, threshold=0.64)
    assert found.estimates["threshold", "events", "trials"].rows() == [
        (0.64, 2, 500),
        (0.6, 9, 500),
    ]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["fpir,a,b,1 in 6000,6000"], "a rate and not a count"),
        (["fpir,a,b,50,6"], "50 events in only 6 trials"),
        ([*BY_ETHNICITY, "fnir,Total,all,121,2000"], "add up to 120 in 2,000"),
        ([*BY_ETHNICITY, BY_GENDER[0]], "add up to 70 in 1,100"),
        (BY_ETHNICITY * 2, "repeats row"),
    ],
)
def test_a_slip_is_refused_with_its_cause(rows, cause):
    with pytest.raises(InputError, match=cause):
        audit_counts(table(HEAD, *rows))


def test_more_people_than_trials_are_refused():
    with pytest.raises(InputError, match="11 people for only 10"):
        audit_counts(table("metric,events,trials,people", "fnir,1,10,11"))


@pytest.mark.parametrize(("people", "survives"), [(100, False), (1000, True)])
def test_verdicts_under_the_worst_clustering(people, survives):
    given = table(f"{HEAD},people", *(f"{row},{people}" for row in BY_ETHNICITY))
    with pytest.raises(faceaudit.RequirementNotMet) as gate:
        audit_counts(given, by="ethnicity", require="fnir<=0.05")
    (gap,) = gate.value.result.comparisons.to_dicts()
    _, asian, _ = gate.value.result.requirements.to_dicts()
    assert (gap["independent_verdict"], gap["verdict"] == "differs") == ("differs", survives)
    assert (asian["independent_verdict"], asian["verdict"] == "met") == ("met", survives)
    assert gap["survives"] == asian["survives"] == survives
    assert (asian["worst_low"], asian["worst_high"]) == exact(3 * people // 100, people)


@pytest.mark.thorough
def test_a_gap_due_to_the_mix_goes_and_the_result_verifies(tmp_path):
    rows = ["a,day,891,900", "a,night,80,100", "b,day,99,100", "b,night,720,900"]
    given = table("metric,group,light,events,trials,people", *(f"tpir,{row},50" for row in rows))
    found = audit_counts(given, by="group", adjust_for="light", output=tmp_path / "out")
    adjusted = found.estimates.filter(condition="adjusted", factor="group")["value"]
    assert found.differs
    assert adjusted.to_list() == pytest.approx([0.895, 0.895])
    assert faceaudit.verify(tmp_path / "out").passed
    assert "taken as independent" in (tmp_path / "out" / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    "rows",
    [
        [*BY_ETHNICITY, "fnir,Cohort,all,120,2000"],
        [*BY_ETHNICITY, "fnir,F,all,70,1100", "fnir,M,all,50,900"],
        ["fnir,A,F,1,10", "fnir,B,F,2,30", "fnir,Cohort,F,3,40", "fnir,A,M,5,70"],
        ["fnir,A,all,10,1000", "fnir,B,all,20,2000", "fnir,C,all,30,3000"],
    ],
)
def test_sums_that_agree_are_warned_of_and_not_refused(rows):
    [warning] = audit_counts(table(HEAD, *rows)).record.warnings
    assert "has the same sums as the other rows" in str(warning)
