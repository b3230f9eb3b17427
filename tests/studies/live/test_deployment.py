"""A deployment without volunteers, against counts made by hand and scipy's exact intervals."""

import re
from collections.abc import Sequence
from pathlib import Path

import pytest
from scipy.stats import binomtest

import faceaudit

ALERTS = """time,site,candidate,score,outcome,ethnicity
2024-03-01T10:00:04,Market,WL-771,0.66,Incorrect,Black
2024-03-01T10:00:08,market,WL-771,0.90,TRUE,White
2024-03-01T12:00:00,Market,WL-772,0.80,confirmed,White
2024-03-02T11:00:00,Station,WL-773,0.62,false alert,Black
2024-03-02T12:00:00,Station,WL-774,0.64,False,White
2024-03-02T13:00:00,Station,WL-775,0.65,,Black
2024-03-02T14:00:00,Station,WL-776,0.85,correct,Black
2024-03-02T14:00:03,Station,WL-776,0.88,,
"""
CROWD = """date,site,ethnicity,people
2024-03-01,Market,Black,1000
2024-03-01,Market,White,3000
2024-03-02,Station,Black,2000
2024-03-02,Station,White,4000
"""


def study(folder: Path, alerts: str = ALERTS, crowd: str = CROWD, keys: str = "") -> Path:
    folder.mkdir(exist_ok=True)
    (folder / "alerts.csv").write_text(alerts)
    (folder / "crowd.csv").write_text(crowd)
    (folder / "study.toml").write_text(f'alerts = "alerts.csv"\ncrowd = "crowd.csv"\n{keys}')
    return folder / "study.toml"


def limits(false: int, unknown: int, trials: int) -> object:
    low, high = (binomtest(k, trials).proportion_ci() for k in (false, false + unknown))
    return pytest.approx((low.low, high.high))


def test_alerts_are_counted_by_outcome_and_name_nobody(tmp_path: Path) -> None:
    out = tmp_path / "out"
    result = faceaudit.audit_live(study(tmp_path), by="ethnicity", output=out, no_report=True)
    for table, metric, group, false, trials, unknown, of in [
        (result.estimates, "fpir", "all", 3, 10_000, 1, 10_000),
        (result.estimates, "fpir", "Black", 2, 3000, 1, 3000),
        (result.estimates, "fpir", "Market", 1, 4000, 0, 4000),
        (result.estimates, "false_alert_share", "all", 3, 6, 1, 7),
        (result.thresholds.filter(threshold=0.64), "fpir", "all", 2, 10_000, 1, 10_000),
        (result.thresholds.filter(threshold=0.66), "fpir", "all", 1, 10_000, 0, 10_000),
    ]:
        row = table.filter(metric=metric, group=group)
        assert row["events", "trials"].row(0) == (false, trials)
        assert row["low", "high"].row(0) == limits(false, unknown, of)
    assert set(result.estimates["metric"]) == {"fpir", "false_alert_share"}
    assert not result.record.warnings
    assert "WL-" not in str(result.transactions.rows())
    assert not any(b"WL-77" in path.read_bytes() for path in out.rglob("*.*"))


def test_days_alone_are_never_merged_and_take_the_crowds_conditions(tmp_path: Path) -> None:
    alerts = "date,candidate,outcome\n2024-03-01,a,false\n2024-03-01,a,false\n2024-03-02,b,Held\n"
    crowd = "date,light,people\n2024-03-01,dusk,100\n2024-03-02,day,300\n"
    path = study(tmp_path, alerts, crowd, 'outcomes = {mated = ["held"]}')
    found = faceaudit.audit_live(path, by="light").estimates.filter(metric="fpir")
    assert found["group", "events", "trials"].rows() == [
        ("all", 2, 400),
        ("day", 0, 300),
        ("dusk", 2, 100),
    ]


@pytest.mark.parametrize(
    ("alerts", "keys", "message"),
    [
        (ALERTS.replace("confirmed", "yes"), "", r"row 4.*'yes'"),
        (ALERTS.replace("2024-03", "2024-04"), "", "crowd was not counted"),
        ("date,outcome\n45352,false\n", "", "is a number"),
        (ALERTS, 'require = ["fnir<0.1"]', "misses are not measured"),
        (ALERTS, "thresholds = [60]", "wrong scale"),
    ],
)
def test_refusals(tmp_path: Path, alerts: str, keys: str, message: str) -> None:
    with pytest.raises(faceaudit.InputError, match=message):
        faceaudit.audit_live(study(tmp_path, alerts, keys=keys))


def test_a_group_that_the_crowd_lacks_is_warned_of(tmp_path: Path) -> None:
    path = study(tmp_path, ALERTS.replace("alert,Black", "alert,IC3"))
    (warning,) = faceaudit.audit_live(path, by="ethnicity", min_group=1).record.warnings
    assert "'IC3'" in warning


def ten_days(
    days: Sequence[int] = range(10),
    hour: int = 10,
    scores: tuple[float, float] = (0.8, 0.65),
    codes: Sequence[str] = "AB",
    total: str | None = None,
) -> tuple[str, str]:
    """Four true and two false alerts a day, among 10,000 faces counted from 10:00 to 16:00."""
    alerts = "time,camera,candidate,score,outcome,ethnicity\n" + "".join(
        f"2024-03-1{day}T{hour + n:02}:30:00,one,p{day}{n},{scores[n > 3]},{n < 4},{codes[n % 2]}\n"
        for day in days
        for n in range(6)
    )
    groups = [("A", 4000), ("B", 6000), *([] if total is None else [(total, 10_000)])]
    crowd = "zone,start,end,ethnicity,people\n" + "".join(
        f"gate,2024-03-1{day}T10:00:00,2024-03-1{day}T16:00:00,{group},{people}\n"
        for day in range(10)
        for group, people in groups
    )
    return alerts, crowd


KEYS = 'thresholds = [0.6]\nby = ["ethnicity"]\ncamera = [{name = "one", zone = "gate"}]\n'


@pytest.mark.parametrize(
    ("tables", "kind", "message"),
    [
        (ten_days(days=[0, 9]), "coverage", "no alert at all .* 80,000"),
        *((ten_days(total=t), "totals", "repeat or total") for t in ("All groups", "", "Total")),
        (ten_days(codes=["IC1", "IC3"]), "labels", r'\[groups.ethnicity\].* A = \["IC1"\]'),
        (ten_days(scores=(0.2, 0.62)), "scores", "lower_is_closer = true"),
        (ten_days(scores=(80, 65)), "scores", "wrong scale"),
    ],
    ids=["gap", "all", "blank", "total", "codes", "distances", "per cent"],
)
def test_slips_are_refused_unless_confirmed(
    tmp_path: Path, tables: tuple[str, str], kind: str, message: str
) -> None:
    with pytest.raises(faceaudit.InputError, match=message):
        faceaudit.check_inputs(study=study(tmp_path, *tables, KEYS))
    path = study(tmp_path, *tables, f'{KEYS}confirmed = ["{kind}"]\nlogged_from = 0.6')
    assert re.search(message, " ".join(faceaudit.check_inputs(study=path).warnings))


def test_alerts_outside_the_crowds_hours_point_to_the_clock(tmp_path: Path) -> None:
    (warning,) = faceaudit.check_inputs(study=study(tmp_path, *ten_days(hour=9), KEYS)).warnings
    assert "crowd was not counted" in warning
    assert "clock_offset" in warning


def test_sound_records_get_no_warning(tmp_path: Path) -> None:
    alerts, crowd = ten_days(codes=["IC1", "IC3"])
    keys = KEYS + '[groups.ethnicity]\nA = ["IC1"]\nB = ["IC3"]'
    checked = faceaudit.check_inputs(study=study(tmp_path, alerts, crowd, keys))
    assert checked.summary.endswith("60 alerts and 100,000 crowd passes.")
    quiet = "".join(ten_days()[0].splitlines(keepends=True)[i] for i in (0, 1, 5, 60))
    assert not checked.warnings
    assert not faceaudit.check_inputs(study=study(tmp_path, quiet, crowd, KEYS)).warnings


def test_a_pass_with_no_end_takes_the_stated_length(tmp_path: Path) -> None:
    (tmp_path / "passes.csv").write_text("subject,zone,start\na,gate,0\nb,gate,100\n")
    alerts = "time,camera,candidate,score\n20,one,a,0.9\n121,one,b,0.9\n"
    keys = 'passes = "passes.csv"\ncamera = [{name = "one", zone = "gate"}]\nthresholds = [0.6]\n'
    crowd = "zone,start,end,people\ngate,0,200,50\n"
    with pytest.raises(faceaudit.InputError, match="pass_seconds"):
        faceaudit.audit_live(study(tmp_path, alerts, crowd, keys))
    result = faceaudit.audit_live(study(tmp_path, alerts, crowd, keys + "pass_seconds = 20"))
    assert result.estimates.filter(metric="tpir")["events", "trials"].row(0) == (1, 2)
    assert any("2 passes with no end" in note for note in result.record.notes)


@pytest.mark.thorough
@pytest.mark.parametrize("alerts", [ALERTS, ALERTS.replace("score", "other")])
def test_it_is_reported_and_compared(tmp_path: Path, alerts: str) -> None:
    one, two = tmp_path / "one", tmp_path / "two"
    faceaudit.audit_live(study(tmp_path / "a"), by="ethnicity", output=one)
    faceaudit.audit_live(study(tmp_path / "b", alerts), by="ethnicity", output=two)
    page = (two / "report.html").read_text()
    assert "Not measured." in page
    assert "3 of 6 alerts with a known outcome" in page
    assert "WL-77" not in page
    both = faceaudit.compare_results(one, two, output=tmp_path / "both")
    assert both.estimates.filter(metric="fpir", factor="system")["events"].to_list() == [3, 3]


@pytest.mark.parametrize(
    ("columns", "rows"),
    [
        ("ethnicity,gender", "Black,,33000 White,,99000 ,F,55000 ,M,77000"),
        ("ethnicity,gender", "Black,all,33000 White,all,99000 all,F,55000 all,M,70000"),
        ("ethnicity", "Black,3301 White,9900 F,5500 M,7701"),
    ],
)
def test_a_crowd_in_two_breakdowns_is_refused(tmp_path: Path, columns: str, rows: str) -> None:
    crowd = "".join(f"2024-03-01,2024-03-02,{row}\n" for row in rows.split())
    with pytest.raises(faceaudit.InputError, match="same people twice"):
        faceaudit.audit_live(study(tmp_path, crowd=f"start,end,{columns},people\n{crowd}"))


def test_a_crowd_that_may_be_counted_twice_opens_no_gate(tmp_path: Path) -> None:
    crowd, limit = CROWD + "2024-03-02,Station,White,4000\n", 'require = "fpir<=0.01"\n'
    with pytest.raises(faceaudit.RequirementNotMet, match="counted twice"):
        faceaudit.audit_live(study(tmp_path, crowd=crowd, keys=limit))
    faceaudit.audit_live(study(tmp_path, crowd=crowd, keys=limit + 'confirmed = ["totals"]'))


def test_one_cameras_conditions_hold_only_there(tmp_path: Path) -> None:
    alerts = "date,camera,outcome\n2024-03-01,gate,false\n2024-03-01,mall,false\n"
    crowd = "date,camera,people\n2024-03-01,gate,100\n2024-03-01,mall,300\n"
    (tmp_path / "light.csv").write_text("date,camera,light\n2024-03-01,gate,dusk\n")
    path = study(tmp_path, alerts, crowd, 'conditions = "light.csv"')
    dusk = faceaudit.audit_live(path).estimates.filter(metric="fpir", group="dusk")
    assert dusk["events", "trials"].rows() == [(1, 100)]


@pytest.mark.parametrize("name", ["alert_outcome", "crowd_passes", "mated"])
def test_a_factor_under_a_name_of_the_results_own_is_refused(tmp_path: Path, name: str) -> None:
    alerts = f"date,{name},outcome\n2024-03-01,a,false\n"
    path = study(tmp_path, alerts, f"date,{name},people\n2024-03-01,a,100\n")
    with pytest.raises(faceaudit.InputError, match=f"'{name}' cannot be a factor"):
        faceaudit.audit_live(path, by=name)
