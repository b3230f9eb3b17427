"""The audit of published totals, against exact intervals and cases worked by hand."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest

import faceaudit
from faceaudit import InputError, audit_counts
from faceaudit.stats.coincidence import agreement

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
    with pytest.raises(InputError, match="11 people for 10"):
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
        ["fnir,A,F,11,107", "fnir,B,F,2,30", "fnir,Cohort,F,13,137", "fnir,A,M,5,70"],
        [*BY_ETHNICITY, "fnir,F,all,70,1100", "fnir,M,all,50,900", "fnir,Cohort,all,120,2000"],
        ["fnir,A,all,10,1000", "fnir,B,all,20,2000", "fnir,C,all,30,3000"],
    ],
)
def test_an_unmarked_total_or_second_split_is_refused(rows):
    with pytest.raises(InputError, match="has the same sums as other rows"):
        audit_counts(table(HEAD, *rows))
    assert not audit_counts(table(HEAD, *rows), add_up="ethnicity").record.warnings


def blocks(rng, number, size):
    trials = rng.integers(size // 2, 2 * size, (number, 4))
    pairs = np.stack([rng.binomial(trials, 0.05), trials], axis=-1)
    return [[tuple(row) for row in block] for block in pairs.tolist()]


@pytest.mark.parametrize("size", [20, 300, 5000])
@pytest.mark.parametrize("number", [1, 10, 200])
def test_chance_is_told_from_totals(number, size):
    rng, sound, doubled = np.random.default_rng(size + number), 0, 0
    for _ in range(100):
        rows = blocks(rng, number, size)
        sound += bool((found := agreement(rows)) and found.beyond_chance)
        totals = [[*own, tuple(map(sum, zip(*own, strict=True)))] for own in rows]
        doubled += agreement(totals).beyond_chance
    assert (sound <= 3, doubled >= 97) == (True, True)


def test_many_sound_rows_agree_here_and_there():
    found = agreement(blocks(np.random.default_rng(0), 9000, 100))
    assert (found.beyond_chance, found.everywhere) == (False, False)


def case(columns, rows):
    return table(f"metric,{columns}events,trials", *rows.split())


def gated(given, **options):
    return audit_counts(given, attempts_each=1, **options)


@pytest.mark.parametrize(
    ("columns", "rows", "cause"),
    [
        ("Match threshold,", "fpir,0.56,110,11000 fpir,0.6,9,11000", "match_threshold"),
        ("t,", "fpir,0.56,110,11000 fpir,0.6,9,11000", "same attempts again"),
        ("notes,", "fpir,old,110,11000 fpir,new,9,11000", "same attempts again"),
        ("Algorithm,", "fpir,a,110,11000 fpir,b,9,10990", "same attempts again"),
        ("threshold,race,", "fnir,0.6,A,10,1100 fnir,,B,275,1100", "threshold is empty"),
        ("race,sex,", "fnir,A,F,1,90 fnir,,M,30,80 fnir,B,F,2,70 fnir,,M,3,95", "merged"),
        ("threshold,", "tpir,0.5,9,10 fpir,,9,90 tpir,0.6,8,10 fpir,,1,90", "merged"),
        ("", "tpir,880,1100 fnir,10,1100", "contradict"),
        ("threshold,", "tpir,0.6,880,1100 fnir,,10,1100", "contradict"),
        ("race,", "tpir,A,80,100 tpir,B,99,100 fnir,A,1,100 fnir,B,20,100", "contradict"),
    ],
)
def test_a_table_that_would_mislead_is_refused(columns, rows, cause):
    with pytest.raises(InputError, match=cause):
        gated(case(columns, rows))


def test_what_was_not_judged_closes_the_gate():
    no_group = case("race,", "fnir,A,100,11000 fnir,B,100,11000 fnir,,150,300")
    with pytest.raises(faceaudit.RequirementNotMet, match="not given"):
        gated(no_group, by="race", require="fnir<=0.03")
    rows = "tpir,0.6,A,1000,1100 tpir,0.6,B,1000,1100 fpir,0.56,A,1,11000 fpir,0.56,B,200,11000"
    with pytest.raises(faceaudit.DifferenceFound, match="fpir"):
        gated(case("threshold,race,", rows), by="race", fail_on_difference=True)


def test_a_strange_column_closes_the_gate_until_it_is_named():
    rows = "fnir,a,10,1100 fnir,b,9,1300 tpir,a,1090,1100 tpir,b,1291,1300"
    with pytest.raises(faceaudit.RequirementNotMet, match="batch"):
        gated(case("batch,", rows), require="fnir<=0.05")
    for column, named in [("batch", {"add_up": "batch"}), ("batch", {"by": "batch"}), ("site", {})]:
        found = gated(case(f"{column},", rows), require="fnir<=0.05", **named)
        assert ("all", 19, 2400) in counted(found)


def test_the_board_is_told_when_people_made_more_attempts_than_stated():
    given = table("metric,events,trials,people", "fnir,1,1000,50")
    assert any("up to 20 each" in str(note) for note in gated(given).record.remarks)
    remarks = audit_counts(given, attempts_each=20).record.remarks
    assert "more_attempts_each" not in {note.kind for note in remarks}


def test_rows_of_nearly_one_size_often_agree_by_chance():
    sizes = np.random.default_rng(0).integers(90, 110, (3000, 4)).tolist()
    assert not agreement([(0, size) for size in own] for own in sizes).beyond_chance
