"""The live audit from alert logs: counts worked by hand, and the contract run literally."""

import re

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest

from faceaudit import InputError, audit_equity, audit_live, load_result
from faceaudit.report.view import View
from faceaudit.simulate.scores import TrialDesign, save_trial
from faceaudit.studies.live import report as live

PASSES = "a,north,10,20; b,north,100,110"
CROWD = "north,0,1000,100"


def counts(result, threshold=0.6, condition="main"):
    rows = result.estimates.filter(condition=condition, factor="all", threshold=threshold)
    return tuple(rows.filter(metric=metric)["events"].item() for metric in ("tpir", "fpir"))


@pytest.mark.parametrize(
    ("alerts", "hits", "false"),
    [
        pytest.param("11,n1,a,.7; 12,n1,a,.8; 13,n1,a,.9", 1, 0, id="repeated"),
        pytest.param("11,n1,a,.7; 11,n2,a,.7; 50,n1,x,.7; 51,n2,x,.7", 1, 1, id="two cameras"),
        pytest.param("11,s1,a,.7; 50,n1,x,.7; 50,s1,x,.7", 0, 3, id="another zone"),
        pytest.param("15,n1,b,.9", 0, 1, id="wrong volunteer"),
        pytest.param("", 0, 0, id="no alert"),
        pytest.param("10,n1,a,.6; 110,n1,b,.6", 2, 0, id="on the edges"),
        pytest.param("9.999,n1,a,.7; 110.001,n1,b,.7; 15,n1,a,.599", 0, 2, id="past the edges"),
        pytest.param("30,n1,x,.7; 40,n1,x,.7; 50,n1,x,.7; 60.1,n1,x,.7", 0, 2, id="a chain"),
        pytest.param("30,n1,x,.7; 38,n1,x,.5; 46,n1,x,.7", 0, 2, id="a weak link"),
        pytest.param("9,n1,a,.7; 15,n1,a,.7; 21,n1,a,.7", 1, 2, id="a hit is no link"),
    ],
)
def test_counts_worked_by_hand(study, alerts, hits, false):
    result = audit_live(study(passes=PASSES, crowd=CROWD, alerts=alerts))
    assert counts(result) == (hits, false)
    assert result.estimates["trials"].to_list() == [2, 100]
    assert result.estimates["rank"].is_null().all()


@pytest.mark.parametrize("seed", range(4))
def test_every_threshold_counts_as_the_rules_do_one_at_a_time(study, seed):
    rng, sign = np.random.default_rng(seed), (-1) ** seed
    zones = {"n1": "north", "n2": "north", "s1": "south"}
    passes = {
        (rng.choice(list("abc")), rng.choice(["north", "south"]), start, start + rng.integers(30))
        for start in rng.integers(400, size=15)
    }
    alerts = [
        (time, rng.choice(list(zones)), rng.choice(list("abxy")), sign * rng.integers(10))
        for time in sorted(rng.integers(400, size=400))
    ]
    thresholds = [int(sign * level) for level in range(10)]
    result = audit_live(
        study(
            f"thresholds = {thresholds}\nlower_is_closer = {str(sign < 0).lower()}",
            passes=";".join(",".join(map(str, row)) for row in passes),
            alerts=";".join(",".join(map(str, row)) for row in alerts),
        )
    )
    for threshold in thresholds:
        hit, last, false = set(), {}, 0
        for time, camera, who, score in alerts:
            if sign * score >= sign * threshold:
                own = {p for p in passes if p[:2] == (who, zones[camera]) and p[2] <= time <= p[3]}
                hit |= own
                if not own:
                    false += time - last.get((zones[camera], who), -99) > 10
                    last[zones[camera], who] = time
        assert counts(result, threshold) == (len(hit), false)


@pytest.mark.parametrize(
    ("settings", "second", "time"),
    [
        ("", "", "2022-07-17T10:00:15"),
        ("", "", "17/07/2022 10:00:15"),
        ("", "", "7/17/22 10:00:15 AM"),
        ("", "", '"17.07.2022 10:00:14,5"'),
        ("", "", "17 Jul 2022 10:00:15"),
        ("", "", "20220717T100015"),
        ("", "clock_offset = 60", "2022-07-17 10:01:15"),
        ("start = 2022-07-17T10:00:00", "", "15"),
        ("start = 2022-07-17T09:00:00", "", "10:00:15"),
        ('timezone = "Europe/London"', "", "2022-07-17T09:00:15Z"),
        ('timezone = "Europe/London"', "", "2022-07-17T04:30:15-04:30"),
        ('timezone = "Europe/London"', "", "1658048415"),
        ('timezone = "Europe/London"', 'timezone = "UTC"', "2022-07-17 09:00:15"),
    ],
)
def test_times_in_any_spelling_zone_or_offset(study, settings, second, time):
    passes = "a,North,2022-07-17T10:00:14,2022-07-17T10:00:16"
    file = study(f"threshold = 0.6\n{settings}", second, passes=passes, alerts=f"{time},N2,a,.6")
    assert counts(audit_live(file)) == (1, 0)


DATED = "a,north,2022-10-30T00:10:00,2022-10-30T00:10:20"


@pytest.mark.parametrize(
    ("tables", "said"),
    [
        ({"passes": "a,north,20,10"}, r"passes.csv, row 2: This ends \(10\) before"),
        ({"passes": "a,west,10,20"}, "zone 'west' is unknown"),
        ({"passes": "a,north,soon,20"}, "'soon' is not a time"),
        ({"alerts": "15,n9,a,.6"}, "camera 'n9' is unknown"),
        ({"alerts": "15,n1,a,"}, "no score"),
        ({"alerts": "15,n1,A,.6"}, "only in letter case"),
        ({"alerts": "15,n1,a,70"}, "wrong scale"),
        ({"alerts": "7200,n1,a,.6"}, "never overlap"),
        ({"alerts": "30,n1,x,.6; 30,n1,y,.6", "crowd": "north,0,99,1"}, "more false alerts"),
        ({"filler_alerts": "15,n1,a,.6"}, "fillers only"),
        ({"corrections": "16,n1,a,false,why"}, "No alert has this time"),
        ({"corrections": "15,n1,a,false,"}, "no reason"),
        ({"conditions": "zone,start,end,sky | north,0,50,sun; north,40,99,fog"}, "different sky"),
        ({"settings": "threshold = 0.5\nlogged_from = 0.6"}, "cannot be reported"),
        ({"passes": DATED}, "study's start"),
        ({"passes": DATED, "alerts": "2022-10-30T00:10:05Z,n1,a,.6"}, "Name the time zone"),
        ({"passes": DATED, "alerts": "03/10/2022 00:10:05,n1,a,.6"}, "day or the month"),
        ({"passes": DATED, "alerts": "30/10/2022 00:10,n1,a,.6"}, "cut the seconds"),
        (
            {
                "settings": 'threshold = 0.6\ntimezone = "Europe/London"',
                "passes": DATED,
                "alerts": "2022-10-30T01:30:00,n1,a,.6",
            },
            "came twice",
        ),
        ({"second": 'video = "rtsp://camera.invalid/1"'}, "stream address"),
        ({"second": "video = 0"}, "stream address"),
    ],
)
def test_bad_input_names_its_cause(study, tables, said):
    with pytest.raises(InputError, match=said):
        audit_live(study(**{"passes": PASSES, "alerts": "15,n1,a,.6"} | tables))


def test_a_threshold_below_the_log_is_not_reported(study):
    result = audit_live(study("thresholds = [0.6, 0.4]", passes=PASSES, alerts="15,n1,a,.55"))
    assert result.estimates["threshold"].unique().to_list() == [0.6]
    assert any("0.4 cannot be reported" in note for note in result.record.notes)
    assert result.estimates.filter(metric="fpir")["value"].item() is None


def test_the_three_runs_and_another_watchlist(study, pick, write):
    write("skewed.csv", "time,camera,candidate,score\n30,n1,x,.7\n60,n1,x,.7\n90,n1,x,.7")
    result = audit_live(
        study(
            'threshold = 0.6\n[watchlists.imbalanced]\nfiller_alerts = "skewed.csv"',
            passes=f"{PASSES}; c,north,200,210",
            crowd=CROWD,
            alerts="15,n1,a,.6; 30,n1,x,.7",
            filler_alerts="15,n1,y,.6; 30,n1,x,.7",
            cohort_alerts="15,n1,a,.6; 105,n1,b,.1; 205,n1,a,.1",
        )
    )
    assert counts(result) == (1, 2)
    assert pick(result.estimates, "fta")["events"] == 1
    found = result.estimates.filter(metric="fpir").select("condition", "events").rows()
    assert found == [("main", 2), ("with_cohort", 1), ("imbalanced", 3)]
    acquired = pick(result.estimates, "tpir", condition="acquired_only", threshold=0.6)
    assert (acquired["events"], acquired["trials"]) == (1, 2)


def test_false_alerts_by_perceived_group_and_by_light(study, pick):
    tables = {
        "passes": PASSES,
        "subjects": "subject,sex | a,F; b,M",
        "crowd": "zone,start,end,people,sex | north,0,1000,400,f; north,0,1000,600,M",
        "conditions": "zone,start,end,light | ,0,250,sun; north,250,1000,dusk",
    }
    alerts = (
        "time,camera,candidate,score,sex | 30,n1,x,.9,; 31,n1,x,.6,F; 300,n1,y,.7,F; 400,n1,z,.7,"
    )
    result = audit_live(study(**tables, alerts=alerts), by="sex")

    def row(factor, group):
        return pick(result.estimates, "fpir", threshold=0.6, factor=factor, group=group)

    exact = binomtest(3, 1000).proportion_ci()
    assert (row("all", "all")["low"], row("all", "all")["high"]) == pytest.approx(exact)
    assert (row("sex", "F")["events"], row("sex", "F")["trials"]) == (2, 400)
    # The alert with no group may have been a man's.
    assert row("sex", "M")["high"] == pytest.approx(binomtest(1, 600).proportion_ci().high)
    assert (row("light", "sun")["events"], row("light", "sun")["trials"]) == (1, 250)

    result = audit_live(study(**tables, alerts="30,n1,x,.6"), by="sex")
    assert row("sex", "F")["value"] is None


def test_review_flags_doubtful_alerts_and_its_corrections_are_reported(study, cli, tmp_path):
    logs = {
        "passes": PASSES,
        "crowd": CROWD,
        "alerts": "15,n1,a,.8; 112,n1,b,.7; 300,n1,x,.95; 305,n2,x,.7; 500,n1,y,.6",
    }
    assert cli("live", study(**logs), "--no-report", "-o", tmp_path / "out")[0] == 0
    sheet = load_result(tmp_path / "out").logs["review"]
    flags = [("b", "just outside their pass"), ("x", "looks mated"), ("y", None)]
    assert sheet.select("candidate", "flag").rows() == flags

    filled = sheet.with_columns(outcome=pl.Series(["hit", "mated", None]), reason=pl.lit("seen"))
    filled.write_csv(fixes := tmp_path / "fixes.csv")
    code, printed = cli(
        "live", study(**logs), "--corrections", fixes, "--no-report", "-o", tmp_path / "out"
    )
    result = load_result(tmp_path / "out")
    assert (code, counts(result), counts(result, condition="uncorrected")) == (0, (2, 1), (1, 3))
    assert result.logs["corrections"]["outcome"].to_list() == ["hit", "mated"]
    assert "1 (1.0%) with the corrections, and 3 (3.0%) without" in printed
    assert "About 80 a day (95% range 2 to 440), assuming that 8,000 people pass" in printed


@pytest.mark.parametrize("threshold", [0.5, None])
@pytest.mark.thorough
def test_a_gap_that_only_live_use_has_is_found_by_compare(cli, tmp_path, threshold):
    design = TrialDesign(people=90, crowd=3000, misses={"A": 0.05, "B": 0.05, "C": 0.6})
    live = audit_live(
        save_trial(design, tmp_path, np.random.default_rng(0)),
        no_report=True,
        output=tmp_path / "live",
    )
    people = pl.read_csv(tmp_path / "subjects.csv").join(
        pl.DataFrame({"n": range(10)}), how="cross"
    )
    people.with_columns(mated=pl.col("n") > 0, rank=1, score=pl.col("n") / 10 + 0.4).drop(
        "n"
    ).write_csv(tmp_path / "t.csv")
    audit_equity(
        transactions=tmp_path / "t.csv",
        by="ethnicity",
        threshold=threshold,
        no_report=True,
        output=tmp_path / "still",
    )
    for order in (["live", "still"], ["still", "live"]):
        code, printed = cli(
            "compare", *(tmp_path / n for n in order), "--no-report", "-o", tmp_path / "both"
        )
        assert (code, "These rates cannot say" in printed) == (0, threshold is not None)
        both = load_result(tmp_path / "both")
        assert set(both.comparisons.filter("primary")["metric"]) == {"tpir"}
        changed = both.interactions.filter(metric="tpir", verdict="differs")
        assert changed.select("group", "versus").rows() == [("A", "C"), ("B", "C")]
        own = both.estimates.filter(pl.col("metric") != "fta", factor="system", group="live")
        assert tuple(own["events"]) == counts(live)


def test_conditions_are_not_worded_as_groups_of_people(study):
    passes = ";".join(f"s{i},north,{10 * i},{10 * i + 5}" for i in range(40))
    file = study(
        passes=passes,
        crowd="north,0,400,100",
        conditions="zone,start,end,light | north,0,199,sun; north,199,400,dusk",
        alerts=";".join(["7,n1,x,.6", *(f"{10 * i},n1,s{i},.7" for i in range(20))]),
    )
    said = str(live.PAGE.first(View(audit_live(file, by="light"))).findings)
    assert "Does it miss people more in some conditions than in others?" in said
    assert "People were missed more often in “dusk” (100%) than in “sun” (0%)" in said
    assert not re.search("group|perceived", said)


def test_two_live_results_are_compared_by_their_false_alerts(study, cli, tmp_path):
    passes = ";".join(f"s{i % 5},north,{10 * i},{10 * i + 5}" for i in range(10))
    light = "zone,start,end,light | north,0,49,sun; north,49,1000,dusk"
    file = study(passes=passes, crowd=CROWD, alerts="1,n1,s0,.8; 70,n1,x,.6", conditions=light)
    for threshold in (0.6, 0.7):
        audit_live(file, threshold=threshold, no_report=True, output=tmp_path / str(threshold))
    code, printed = cli("compare", tmp_path / "0.6", tmp_path / "0.7", "-o", tmp_path / "both")
    assert (code, "Which makes fewer false alerts?" in printed) == (0, True)
    assert "Does either do better for some condition?" in printed
    assert not re.search("(?i)false(ly)? match", (tmp_path / "both/report.html").read_text())


def test_the_sweep_merges_alerts_at_each_threshold_and_stops_where_the_log_does(study):
    alerts = "11,n1,a,.9; 30,n1,x,.7; 38,n1,x,.5; 46,n1,x,.7; 70,n1,y,.2; 101,n1,b,.3"
    trial = study(
        "thresholds = [0.6]\nlogged_from = 0.4", passes=PASSES, crowd=CROWD, alerts=alerts
    )
    swept = audit_live(trial).thresholds
    assert swept["threshold"].min() == 0.4
    false = dict(swept.filter(metric="fpir")["threshold", "events"].rows())
    assert (false[0.5], false[0.6], false[0.7]) == (1, 2, 2)
    assert audit_live(trial, threshold=0.5).estimates.equals(swept.filter(threshold=0.5))


def test_false_alerts_a_day_are_saved_for_each_group(study):
    """8,000 people pass, so the 3 false alerts among 1,000 become 24, of which 16 are women's."""
    crowd = "zone,start,end,people,sex | north,0,1000,400,F; north,0,1000,600,M"
    alerts = "time,camera,candidate,score,sex | 30,n1,x,.9,F; 300,n1,y,.7,F; 400,n1,z,.6,M"
    subjects = "subject,sex | a,F; b,M"
    result = audit_live(
        study(passes=PASSES, subjects=subjects, crowd=crowd, alerts=alerts), by="sex"
    )
    day = result.tables["daily_alerts"].filter(threshold=0.6)
    assert day["group"].to_list() == ["all", "F", "M"]
    assert day["value"].to_list() == pytest.approx([24, 16, 8])
    assert day["share_of_alerts", "share_of_crowd"].row(1) == pytest.approx((2 / 3, 0.4))
    high = 8000 * binomtest(3, 1000).proportion_ci().high
    assert day["high", "miscounted_high"].row(0) == pytest.approx((high, high / 0.9))
